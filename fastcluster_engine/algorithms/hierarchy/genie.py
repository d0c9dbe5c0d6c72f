"""Genie: single linkage that does not let the clusters' sizes grow too unequal.

Gagolewski, Bartoszuk and Cena, "Genie: A new, fast, and outlier-resistant hierarchical clustering
algorithm" (2016).

Each merge takes the shortest unused edge of the minimum spanning tree. While the Gini index of the
sizes is above a threshold, only edges that touch a cluster of the smallest size are eligible.

Given the tree, it takes O(n log n) time:

- For k clusters, the index is the sum of |a - b| over pairs of sizes, divided by (k - 1) n. That
  sum is (k - 1) n less twice the sum of min(a, b), which is the sum over t of the pairs whose sizes
  both reach t. A merge changes twice as many of those terms as its smaller cluster has rows.
- The smallest size never falls. While it is m, no edge becomes eligible and fewer than n / m are
  left, so one pass over them serves.
"""

from typing import NamedTuple

import numpy as np

from fastcluster_engine.algorithms.distances.triangle import Triangle, origin_of
from fastcluster_engine.algorithms.hierarchy.tree import (
    Merges,
    linkage_matrix,
    record,
    stable_order,
)
from fastcluster_engine.algorithms.interrupts import steps_per_call
from fastcluster_engine.algorithms.neighbours.union_find import find_root
from fastcluster_engine.kernels.runtime.jit import inlined, kernel
from fastcluster_engine.kernels.runtime.simd import item, put

_USED = -1


class _Clusters(NamedTuple):
    """A union-find over the rows, and the distribution of its sets' sizes."""

    parents: np.ndarray
    sizes: np.ndarray
    at_least: np.ndarray
    """At t, how many clusters have t rows or more."""


def genie(edges: Merges, gini_threshold: float) -> np.ndarray:
    """SciPy's Z, from the edges of a minimum spanning tree in any order."""
    n = len(edges.heights) + 1
    clusters = _Clusters(
        parents=np.arange(n, dtype=np.int32),
        sizes=np.ones(n, np.int32),
        at_least=np.zeros(n + 2, np.int32),
    )
    clusters.at_least[1] = n
    merges, done, smallest, minima = Merges.empty(n - 1), 0, 1, n * (n - 1) // 2
    unused = stable_order(edges.heights)
    while len(unused):
        edges = Merges(edges.pairs.take(unused, axis=0), edges.heights[unused])
        stop = min(done + steps_per_call(128), n - 1)
        done, smallest, minima = _merge(
            clusters, edges, float(gini_threshold), merges, done, stop, smallest, minima
        )
        unused = np.flatnonzero(edges.pairs[:, 0] != _USED)
    return linkage_matrix(Merges(merges.pairs, _rising(merges.heights)), sort=False)


@kernel
def _merge(
    clusters: _Clusters,
    edges: Merges,
    threshold: float,
    merges: Merges,
    done: int,
    stop: int,
    smallest: int,
    minima: int,
) -> tuple[int, int, int]:
    """Merge along sorted `edges`, and mark them `_USED`, until `stop` or the smallest size rises.

    Takes and returns the merges done, the smallest size, and the sum of min(a, b) over pairs.
    """
    n, shortest, eligible = len(clusters.parents), 0, 0
    while item(clusters.at_least, smallest + 1) == n - done:
        smallest += 1
    while done < stop and item(clusters.at_least, smallest + 1) < n - done:
        while item(edges.pairs, 2 * shortest) == _USED:
            shortest += 1
        most = (n - done - 1) * n
        # Equal rows merge first in any case, as they would if the tree joined all to one of them.
        forced = (most - 2 * minima) / most > threshold and item(edges.heights, shortest) != 0
        at = max(shortest, eligible) if forced else shortest
        while True:
            row, other = item(edges.pairs, 2 * at), item(edges.pairs, 2 * at + 1)
            if row != _USED:
                a, b = find_root(clusters.parents, row), find_root(clusters.parents, other)
                if item(clusters.sizes, a) < item(clusters.sizes, b):
                    a, b = b, a
                if not forced or item(clusters.sizes, b) == smallest:
                    break
            at += 1
        eligible = max(eligible, at)
        record(merges, done, row, other, item(edges.heights, at))
        put(edges.pairs, 2 * at, _USED)
        minima += _absorb(clusters, a, b)
        done += 1
    return done, smallest, minima


@inlined
def _absorb(clusters: _Clusters, larger: int, smaller: int) -> int:
    """Unite two roots. Returns the change in the sum of min(a, b) over pairs of sizes."""
    a, b, change = item(clusters.sizes, larger), item(clusters.sizes, smaller), 0
    for t in range(1, b + 1):
        put(clusters.at_least, t, item(clusters.at_least, t) - 1)
        change += item(clusters.at_least, a + t) - item(clusters.at_least, t)
        put(clusters.at_least, a + t, item(clusters.at_least, a + t) + 1)
    put(clusters.parents, smaller, larger)
    put(clusters.sizes, larger, a + b)
    return change


def _rising(lengths: np.ndarray) -> np.ndarray:
    """Heights that never fall: a merge ahead of its turn is lowered to just below the next.

    Were it level with the next, a cut by height could not undo one of them alone.
    """
    backwards, places = lengths[::-1], np.arange(len(lengths))
    least = np.minimum.accumulate(backwards)
    ahead = places - np.maximum.accumulate(places * (backwards == least))
    return np.minimum.accumulate(least - ahead * np.spacing(np.abs(least)))[::-1].copy()


def edges_of_prim(triangle: Triangle, merges: Merges) -> Merges:
    """Overwrite the merges of `mst.prim` with the tree's own edges, and return them."""
    order = np.append(merges.pairs[:1, 0], merges.pairs[:, 1])
    step = steps_per_call(8 * triangle.size)
    for start in range(0, len(merges.heights), step):
        _attach(triangle, order, merges, start, min(start + step, len(merges.heights)))
    return merges


@kernel
def _attach(triangle: Triangle, order: np.ndarray, merges: Merges, start: int, stop: int) -> None:
    """Pair each new row with the latest before it in `order` that is at its merge's height."""
    for step in range(start, stop):
        row = item(order, step + 1)
        for earlier in range(step, -1, -1):
            other = item(order, earlier)
            at = origin_of(triangle, min(row, other)) + max(row, other)
            if item(triangle.values, at) == item(merges.heights, step):
                put(merges.pairs, 2 * step, other)
                break
