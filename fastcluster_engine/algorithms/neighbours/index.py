"""Exact k nearest and radius search among known rows, on a k-d tree or by the backend's screens.

Both give the same numbers and bits, so the choice between them is for speed alone.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import numpy as np

from fastcluster_engine.algorithms.counting import number_rows
from fastcluster_engine.algorithms.distances.listed import distances_from
from fastcluster_engine.algorithms.distances.metric_space import MetricSpace
from fastcluster_engine.algorithms.neighbours import kdtree_knn, kdtree_radius
from fastcluster_engine.algorithms.neighbours.given import GivenIndex
from fastcluster_engine.algorithms.neighbours.graph import Graph, graph_of, require_graph
from fastcluster_engine.algorithms.neighbours.kdtree import KDTree, suits_kdtree
from fastcluster_engine.cached import cached_property
from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.kernels.protocol.distance import Centres, Metric, Points
from fastcluster_engine.memory import require_memory

_KDTREE_MIN_QUERIES = 500
"""Speed knob: fewer queries than this do not repay building a tree."""
_SAMPLED_QUERIES = 64
"""These estimate the size of a radius graph before it is searched for."""
_SELECTED_MIN_K, _SELECTION_COLUMNS = 512, 32
"""Speed knobs: sorted lists take time in k², so from here a query may instead measure all rows and
select. Selecting costs about as much as measuring 32 more columns. It finds 2,000 neighbours of 600
queries among 5,000 x 32 rows in 0.1 s instead of 0.8 s."""


@dataclass(frozen=True)
class NeighbourIndex(ABC):
    """Rows to search, which are prepared on first use.

    `queries` are float64 rows in C order, mapped as those of `space` are. None stands for the
    index's own rows, each of which then is not its own neighbour.
    """

    kernels: Kernels
    space: MetricSpace
    threads: int | None

    def knn(self, queries: np.ndarray | None, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Each query's k nearest, in order: (n, k) int32 numbers, and distances.

        The lowest number wins a tie. Where rows run out the number is -1.
        """
        found, reduced = self.reduced_knn(queries, k)
        return found, self.space.distances(reduced, out=reduced)

    def reduced_knn(self, queries: np.ndarray | None, k: int) -> tuple[np.ndarray, np.ndarray]:
        """`knn`, with reduced distances."""
        n = len(self.space.values if queries is None else queries)
        require_memory(12 * n * k, f"Listing {k:,} neighbours of {n:,} rows", "Ask for fewer.")
        m, d = self.space.values.shape
        is_large = k >= _SELECTED_MIN_K and 2 * k * k > m * (d + _SELECTION_COLUMNS)
        if is_large and k <= m - (queries is None):
            return GivenIndex(self.space.values, self._to_all, self.threads).knn(queries, k)
        return self._knn(queries, k)

    def _to_all(self, queries: np.ndarray) -> np.ndarray:
        """The matrix of reduced distances from the queries to all rows."""
        values, metric = self.space.values, self.space.reduced_metric
        numbers = np.arange(len(values))
        return np.array([distances_from(query, values, numbers, metric) for query in queries])

    def radius(self, queries: np.ndarray | None, radius: float) -> Graph:
        """The rows at most `radius` from each query."""
        limit = self.space.reduced_limit(radius)
        rows = self.space.values if queries is None else queries
        if len(rows) > _SAMPLED_QUERIES**2:
            sample = rows[:: len(rows) // _SAMPLED_QUERIES].copy()
            counts = np.diff(self._radius(sample, limit).starts)
            usual = np.sort(counts)[:-2]  # Or one crowded query could refuse a graph that fits.
            require_graph(usual.sum() / len(sample) * len(rows))
        graph = self._radius(queries, limit)
        self.space.distances(graph.distances, out=graph.distances)
        return graph

    @abstractmethod
    def _knn(self, queries: np.ndarray | None, k: int) -> tuple[np.ndarray, np.ndarray]: ...

    @abstractmethod
    def _radius(self, queries: np.ndarray | None, limit: float) -> Graph: ...


def index_rows(
    kernels: Kernels, space: MetricSpace, threads: int | None, asked: float = np.inf
) -> NeighbourIndex:
    """The index that suits the shape of the rows, and `asked` queries in all."""
    on_tree = asked >= _KDTREE_MIN_QUERIES and suits_kdtree(*space.values.shape)
    return (TreeIndex if on_tree else ScreenIndex)(kernels, space, threads)


class TreeIndex(NeighbourIndex):
    """For few columns. Queries get a tree of their own, so that each leaf of them is compact."""

    @cached_property
    def tree(self) -> KDTree:
        return KDTree.of(self.space.values, self.space.reduced_metric, self.threads)

    @cached_property
    def _references(self) -> kdtree_knn.References:
        return kdtree_knn.References.of(self.tree, self.tree.numbers)

    def _query_tree(self, queries: np.ndarray | None) -> KDTree:
        return self.tree if queries is None else KDTree.of(queries, self.tree.metric, self.threads)

    def _knn(self, queries: np.ndarray | None, k: int) -> tuple[np.ndarray, np.ndarray]:
        query_tree = self._query_tree(queries)
        bounds = kdtree_knn.kth_bounds(self.tree, query_tree, k, self.threads)
        return kdtree_knn.knn(self._references, query_tree, bounds, k, self.threads)

    def _radius(self, queries: np.ndarray | None, limit: float) -> Graph:
        return kdtree_radius.radius(self.tree, self._query_tree(queries), limit, self.threads)


class ScreenIndex(NeighbourIndex):
    """For many columns, or few rows."""

    @cached_property
    def _points(self) -> Centres:
        return self.kernels.prepare_points(self.space.values)

    @cached_property
    def _unscreened(self) -> TreeIndex:
        return TreeIndex(self.kernels, self.space, self.threads)

    def _knn(self, queries: np.ndarray | None, k: int) -> tuple[np.ndarray, np.ndarray]:
        kernels, values, metric = self.kernels, self.space.values, self.space.reduced_metric
        if queries is None:
            rows = Points.of(values)
            return kernels.neighbours(rows, rows.only(_first_copies(values, k + 1)), metric, k)
        found, reduced = kernels.knn(kernels.prepare(queries), self._points, k, metric)
        return kernels.to_host(found), kernels.to_host(reduced)

    def _radius(self, queries: np.ndarray | None, limit: float) -> Graph:
        if self.space.reduced_metric != Metric.SQUARED:
            return self._unscreened._radius(queries, limit)
        points = Points.of(self.space.values)
        if queries is None:
            return graph_of(self.kernels.join(points, None, limit), len(points.numbers), True)
        apart = replace(Points.of(queries), labels=np.full(len(queries), -1, np.int32))
        return graph_of(self.kernels.join(apart, points, limit), len(queries), False)


def _first_copies(values: np.ndarray, most: int) -> np.ndarray:
    """The numbers of all rows but the copies of one after its `most` first, which win no tie."""
    codes = number_rows(values)[0]
    sizes = np.bincount(codes)
    if sizes.max() <= most:
        return np.arange(len(codes))
    order = np.argsort(codes, kind="stable")
    return np.sort(order[np.arange(len(codes)) - (sizes.cumsum() - sizes)[codes[order]] < most])
