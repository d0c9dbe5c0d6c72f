"""Single linkage, which is a minimum spanning tree, by Borůvka's algorithm."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fastcluster_engine.algorithms.hierarchy.components import Edges, Offers, collect, connect
from fastcluster_engine.algorithms.hierarchy.kdtree_search import Nearby
from fastcluster_engine.algorithms.neighbours.union_find import Merges
from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.kernels.protocol.distance import Metric, Points

_LISTED = 6
"""Neighbours that a row lists at first: enough that the early rounds need no other search."""
_LEAST_FOR_TREE = 700
"""Rows that repay building a tree, however few their columns."""
_FEW = 40
"""Components that are few enough, if they average as many rows, to be measured one by one."""
_WORTH_A_ROUND = 0.25
"""The share of components that must be sure of their edge for a round to skip the search."""


def suits_tree(n: int, d: int) -> bool:
    """Whether a k-d tree prunes enough to beat measuring all pairs, even on uniform rows."""
    return n >= _LEAST_FOR_TREE and n >= 2 ** (min(d, 64) + 7)


def span_by_tree(values: np.ndarray, metric: Metric, threads: int | None) -> Merges:
    """The spanning tree's edges, in few dimensions."""
    nearby = Nearby.of(values, metric, threads)
    return _boruvka(nearby.edges, nearby.search).renamed(nearby.rows)


def span_by_pairs(kernels: Kernels, values: np.ndarray, metric: Metric) -> Merges:
    """The spanning tree's edges, on a backend."""
    n = len(values)
    lists = np.full((n, _LISTED), -1, np.int32), np.zeros((n, _LISTED))
    edges = Edges(np.arange(n, dtype=np.int32), *lists)
    points = replace(Points.of(values), groups=edges.components)
    nearest = partial(kernels.neighbours, metric=metric)
    merges = _boruvka(edges, partial(_search, nearest, points, edges))
    return merges.then(_bridges(nearest, points))


def _boruvka(edges: Edges, search: Callable[[np.ndarray], bool]) -> Merges:
    """Join components along their shortest edges until one is left, or `search` declines."""
    n = len(edges.found)
    merges, done = Merges.empty(n - 1), 0
    while (count := n - done) > 1:
        collect(edges, offers := Offers.none(count))
        if np.count_nonzero(offers.shortest <= offers.floors) < _WORTH_A_ROUND * count:
            if not search(offers.shortest):
                break
            offers.floors.fill(np.inf)
            collect(edges, offers)
        done = connect(edges, offers, np.arange(count, dtype=np.int32), merges, done)
    return merges.first(done)


def _search(
    nearest: Callable[..., Any], points: Points, edges: Edges, shortest: np.ndarray
) -> bool:
    """Renew the spent lists that could hold a shorter edge, unless `_bridges` would cost less."""
    n, sizes = len(edges.found), np.bincount(edges.components)
    spent = (edges.found.max(axis=1) < 0) & (edges.gaps[:, -1] <= shortest[edges.components])
    rows = np.flatnonzero(spent & (edges.components != sizes.argmax()))  # The largest can wait.
    if len(sizes) <= min(_FEW, n // _FEW) and n * n - sizes @ sizes < 2 * n * len(rows):
        return False
    if len(rows):
        # Once components are large, a row's near rows would all be in the same one.
        count = _LISTED if len(sizes) == n else 1
        edges.found[rows], edges.gaps[rows] = nearest(points.only(rows), points, count=count)
    return True


def _bridges(nearest: Callable[..., Any], points: Points) -> Merges:
    """The edges that span a few groups, by Prim's algorithm: each pair of rows is measured once."""
    gaps, partners = np.full(len(points.groups), np.inf), np.empty(len(points.groups), np.int32)
    merges = Merges.empty(points.groups.max())
    outside, row = points.numbers, 0
    for step in range(len(merges.heights)):
        joined = points.groups[outside] == points.groups[row]
        newest, outside = outside[joined], outside[~joined]
        found, new = nearest(points.only(outside), points.only(newest), count=1)
        closer = new[:, 0] < gaps[outside]
        gaps[outside[closer]], partners[outside[closer]] = new[closer, 0], found[closer, 0]
        row = outside[gaps[outside].argmin()]
        merges.pairs[step], merges.heights[step] = (row, partners[row]), gaps[row]
    return merges
