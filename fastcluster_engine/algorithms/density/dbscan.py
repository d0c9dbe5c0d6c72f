"""DBSCAN, in memory linear in the number of rows.

Ester, Kriegel, Sander and Xu, "A density-based algorithm for discovering clusters in large spatial
databases with noise" (1996).

A row is *core* if the rows within eps of it, itself included, weigh at least `min_samples`. Core
rows within eps of each other are in one cluster. Any other row joins its nearest core row within
eps, or is noise. One pass weighs and a second links, and neither holds the graph.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import combinations_with_replacement
from typing import Protocol

import numpy as np

from fastcluster_engine.algorithms.density.dbscan_edges import (
    EdgeNeighbourhoods,
    Links,
    keep_nearer,
)
from fastcluster_engine.algorithms.density.dbscan_kdtree import TreeNeighbourhoods
from fastcluster_engine.algorithms.density.strips import Strips
from fastcluster_engine.algorithms.distances.metric_space import MetricSpace
from fastcluster_engine.algorithms.neighbours.kdtree import KDTree, suits_kdtree
from fastcluster_engine.algorithms.neighbours.kdtree_radius import ENDLESS
from fastcluster_engine.algorithms.neighbours.union_find import flatten, unite
from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.kernels.protocol.distance import Edges, Metric, Points
from fastcluster_engine.kernels.runtime.jit import kernel
from fastcluster_engine.kernels.runtime.progress import announce
from fastcluster_engine.kernels.runtime.simd import item, put

_MIN_SLAB_BYTES, _SLAB_BYTES_PER_ROW = 2**26, 8
"""Speed knobs: a slab of a file takes 64 MB, or 8 bytes for each of the file's rows."""
_WORK_BYTES = 32
"""What a row of a slab takes beside its float64 values."""


class Neighbourhoods(Protocol):
    """The pairs within eps among the rows of one slab, or between those of two."""

    def weigh(self, weights: np.ndarray, needs: np.ndarray) -> np.ndarray:
        """The weight of each row's neighbours, or any part of it that meets its need. All int64."""

    def link(self, core: np.ndarray) -> Links: ...


Jobs = Callable[[], Iterable[tuple[np.ndarray | slice, Neighbourhoods]]]
"""Gives each `Neighbourhoods` with the numbers of its rows, which ascend within each slab or side.
Together they cover each pair once."""


def dbscan(
    jobs: Jobs, n: int, min_samples: int, weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's label, in the order of the clusters' first core rows, and whether it is core."""
    weights, goal = _as_integers(weights, n, min_samples)
    needs, may_stop = goal - weights, weights.min() >= 0
    announce("Finding core rows")
    if needs.max() > 0 or not may_stop:
        for rows, job in jobs():
            enough = needs[rows] if may_stop else np.full_like(needs[rows], ENDLESS)
            needs[rows] -= job.weigh(weights[rows], enough)
            del job  # Before the next one is read.
    core = needs <= 0

    announce("Linking them")
    links = Links.empty(n)
    for rows, job in jobs():
        if isinstance(rows, slice):
            links = job.link(core)
        else:
            _merge(job.link(core[rows]), rows, links)
        del job
    flatten(links.parents)
    _label(links, core, labels := np.empty(n, np.intp))
    return labels, core


def _as_integers(weights: np.ndarray | None, n: int, min_samples: int) -> tuple[np.ndarray, int]:
    """The weights and `min_samples` in fixed point, so that no sum depends on its order.

    Weights are rounded up: ten of 0.1 make one.
    """
    if weights is None:
        return np.ones(n, np.int64), min(min_samples, n + 1)
    weights = np.maximum(weights, -np.maximum(weights, 0).sum())  # For no neighbour to be core.
    enough = min_samples - np.minimum(weights, 0).sum()  # For any neighbour to be core.
    weights = np.minimum(weights, enough)
    scale = 2.0 ** (61 - math.frexp(np.abs(weights).sum() + min_samples)[1])
    return np.ceil(weights * scale).astype(np.int64), math.ceil(min_samples * scale)


@kernel
def _merge(part: Links, rows: np.ndarray, links: Links) -> None:
    for i, row in enumerate(rows):
        unite(links.parents, row, item(rows, item(part.parents, i)))
        if item(part.nearest, i) >= 0:
            keep_nearer(links, row, item(rows, item(part.nearest, i)), item(part.distances, i))


@kernel
def _label(links: Links, core: np.ndarray, labels: np.ndarray) -> None:
    count = 0
    for row in range(len(core)):
        root = item(links.parents, row)
        if core[row]:
            put(labels, row, count if root == row else item(labels, root))
            count += root == row
    for row in range(len(core)):
        if not core[row]:
            nearest = item(links.nearest, row)
            put(labels, row, item(labels, nearest) if nearest >= 0 else -1)


def dbscan_edges(
    edges: Callable[[], Iterator[Edges]], n: int, min_samples: int, weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """`dbscan`, where `edges()` gives each unordered pair within eps once."""
    job = EdgeNeighbourhoods(lambda _: edges(), n)
    return dbscan(lambda: [(slice(None), job)], n, min_samples, weights)


def slab_rows_for(shape: tuple[int, int]) -> int:
    """The rows of a file to hold in one slab. Two are held at a time."""
    size = max(_MIN_SLAB_BYTES, _SLAB_BYTES_PER_ROW * shape[0])
    return size // (8 * shape[1] + _WORK_BYTES) + 1


def dbscan_rows(
    kernels: Kernels,
    read: Callable[[int, int], MetricSpace],
    shape: tuple[int, int],
    eps: float,
    min_samples: int,
    weights: np.ndarray | None,
    threads: int | None,
    slab_rows: int | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """`dbscan` of the rows that `read(start, stop)` gives, at most `slab_rows` at a time."""
    n, of = shape[0], partial(_neighbourhoods, kernels, eps, threads)
    if slab_rows is None or n <= 2 * slab_rows:
        job = of(read(0, n), 0)
        return dbscan(lambda: [(slice(None), job)], n, min_samples, weights)
    slabs = [(start, min(n, start + slab_rows)) for start in range(0, n, slab_rows)]

    def beside(held: MetricSpace, slab: tuple[int, int]) -> MetricSpace:
        return replace(held, values=np.vstack((held.values, read(*slab).values)))

    def jobs() -> Iterator[tuple[np.ndarray, Neighbourhoods]]:
        for first, second in combinations_with_replacement(slabs, 2):
            if first == second:
                held = read(*first)
                yield np.arange(*first), of(held, 0)
            else:
                yield np.r_[slice(*first), slice(*second)], of(beside(held, second), slab_rows)

    def each_slab() -> Iterator[tuple[int, MetricSpace]]:
        return ((start, read(start, stop)) for start, stop in slabs)

    narrow = suits_kdtree(slab_rows, shape[1])
    strips = Strips.of(each_slab, n, eps, 2 * slab_rows) if narrow else None
    return dbscan(partial(_in_strips, strips, of) if strips else jobs, n, min_samples, weights)


def _in_strips(
    strips: Strips, of: Callable[[MetricSpace, int], Neighbourhoods]
) -> Iterator[tuple[np.ndarray, Neighbourhoods]]:
    for numbers, space, split in strips.pieces():
        yield numbers, of(space, split)
        del space  # Before the next one is read.


def _neighbourhoods(
    kernels: Kernels, eps: float, threads: int | None, space: MetricSpace, split: int
) -> Neighbourhoods:
    """Those between the rows before `split` and the rest, or if it is 0 among all rows."""
    values, metric, limit = space.values, space.reduced_metric, space.reduced_limit(eps)
    if metric != Metric.SQUARED or suits_kdtree(*values.shape):
        return TreeNeighbourhoods(KDTree.of(values, metric, threads), limit, split, threads)

    def edges(labels: np.ndarray) -> Iterator[Edges]:
        rows = replace(Points.of(values), labels=labels)
        if split:
            first, second = map(rows.only, np.split(rows.numbers, [split]))
            return kernels.join(first, second, limit)
        return kernels.join(rows, None, limit)

    return EdgeNeighbourhoods(edges, len(values))
