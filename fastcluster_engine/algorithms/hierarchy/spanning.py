"""Single linkage, which is a minimum spanning tree, by Borůvka's algorithm."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from fastcluster_engine.kernels.host.trees.components import Edges, Offers, collect, connect
from fastcluster_engine.kernels.host.trees.forest import Merges
from fastcluster_engine.kernels.host.trees.nearby import Nearby
from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.kernels.protocol.pairs import Metric, Points

_LISTED = 6
"""Neighbours that a row lists at first: enough that the early rounds need no other search."""
_WORTH_A_ROUND = 0.25
"""The share of components that must be sure of their edge for a round to skip the search."""


def suits_tree(n: int, d: int) -> bool:
    """Whether a k-d tree prunes enough to beat measuring all pairs, even on uniform rows."""
    return n >= 2 ** (min(d, 64) + 7)


def span_by_tree(values: np.ndarray, metric: Metric, threads: int) -> Merges:
    """The spanning tree's edges, in few dimensions."""
    nearby = Nearby.of(values, metric, threads)
    return _boruvka(nearby.edges, nearby.search).renamed(nearby.rows)


def span_by_pairs(kernels: Kernels, values: np.ndarray, metric: Metric) -> Merges:
    """The spanning tree's edges, on a backend."""
    n = len(values)
    edges = Edges(
        np.arange(n, dtype=np.int32), np.full((n, _LISTED), -1, np.int32), np.zeros((n, _LISTED))
    )
    points = replace(Points.of(values), groups=edges.components)
    return _boruvka(edges, partial(_search, kernels, points, metric, edges))


def _search(
    kernels: Kernels, points: Points, metric: Metric, edges: Edges, shortest: np.ndarray
) -> None:
    """Renew the spent lists that could hold a shorter edge. The largest component can wait."""
    spent = (edges.found.max(axis=1) < 0) & (edges.gaps[:, -1] <= shortest[edges.components])
    outside = edges.components != np.bincount(edges.components).argmax()
    if len(rows := np.flatnonzero(spent & outside)):
        # Once components are large, a row's near rows would all be in the same one.
        count = _LISTED if len(shortest) == len(spent) else 1
        near = kernels.neighbours(points.only(rows), points, metric, count)
        edges.found[rows], edges.gaps[rows] = near


def _boruvka(edges: Edges, search: Callable[[np.ndarray], None]) -> Merges:
    n = len(edges.found)
    merges, done = Merges.empty(n - 1), 0
    while (count := n - done) > 1:
        collect(edges, offers := Offers.none(count))
        if np.count_nonzero(offers.shortest <= offers.floors) < _WORTH_A_ROUND * count:
            search(offers.shortest)
            offers.floors.fill(np.inf)
            collect(edges, offers)
        done = connect(edges, offers, np.arange(count, dtype=np.int32), merges, done)
    return merges
