"""The distance core's kernels, as members of the `cpu` backend."""

from collections.abc import Iterator

import numpy as np

from fastcluster_engine.kernels.cpu.distance.join import join
from fastcluster_engine.kernels.cpu.distance.knn import knn
from fastcluster_engine.kernels.cpu.distance.layout import PointLayout
from fastcluster_engine.kernels.cpu.distance.partition import in_cells
from fastcluster_engine.kernels.cpu.distance.radius import radius
from fastcluster_engine.kernels.cpu.distance.screens import Screens
from fastcluster_engine.kernels.cpu.distance.store import distance_matrix
from fastcluster_engine.kernels.cpu.distance.sum_by_group import group_distances
from fastcluster_engine.kernels.cpu.distance.sum_by_label import mean_distances
from fastcluster_engine.kernels.cpu.distance.top_k_points import KeyTerms, KnnPoints
from fastcluster_engine.kernels.cpu.rows.prepared import CpuRows, DenseRows
from fastcluster_engine.kernels.protocol.distance import (
    LASTING_ROWS,
    Centres,
    Edges,
    Metric,
    Pairs,
    Points,
)
from fastcluster_engine.kernels.protocol.rows import Rows

_DENSE_VALUES = 2**21


class CpuPairs(CpuRows):
    """Implements `PairKernels`, and `knn` and `radius` of `DistanceKernels`."""

    def knn(
        self, rows: Rows, points: Centres, k: int, metric: Metric
    ) -> tuple[np.ndarray, np.ndarray]:
        if not isinstance(rows, DenseRows):  # Sparse rows are made dense, a few at a time.
            n, width = rows.shape
            runs = np.array_split(np.arange(n), min(n, n * width // _DENSE_VALUES + 1))
            parts = (self.knn(DenseRows(self.take(rows, run)), points, k, metric) for run in runs)
            found, distances = map(np.concatenate, zip(*parts, strict=True))
            return found, distances
        queries = KeyTerms.plain(rows.shape[0], label=-1)
        distances, found = self._knn(rows, queries, self._packed(points), metric, k)
        return found, distances

    def radius(self, rows: DenseRows, points: Centres, limits: np.ndarray) -> Pairs:
        if not isinstance(screens := points.packed, Screens):
            layout = PointLayout.of(rows.shift_scale, np.arange(m := len(points.values)), m)
            screens = points.packed = Screens(points.values, layout, self.threads)
        return radius(rows, points.values, screens, limits, self.threads)

    def distance_matrix(
        self, rows: DenseRows, points: np.ndarray, dtype: np.dtype, root: bool
    ) -> np.ndarray:
        return distance_matrix(rows, points, dtype, root, self.threads)

    def neighbours(
        self, queries: Points, points: Points, metric: Metric, count: int, farthest: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        packed = KnnPoints(
            points.values, KeyTerms.of(points), -1.0 if farthest else 1.0, self.threads
        )
        keys, found = self._knn(
            DenseRows(queries.values), KeyTerms.of(queries), packed, metric, count
        )
        return found, np.negative(keys, out=keys) if farthest else keys

    def join(self, queries: Points, points: Points | None, limit: float) -> Iterator[Edges]:
        return join(queries, points, limit, self.threads)

    def mean_distances(
        self, values: np.ndarray, labels: np.ndarray, metric: Metric, dtype: np.dtype
    ) -> tuple[np.ndarray, np.ndarray]:
        return mean_distances(values, labels, metric, dtype, self.threads)

    def group_distances(
        self, values: np.ndarray, starts: np.ndarray, shares: np.ndarray | None, metric: Metric
    ) -> np.ndarray:
        return group_distances(values, starts, shares, metric, self.threads)

    def _knn(
        self, rows: DenseRows, queries: KeyTerms, points: KnnPoints, metric: Metric, k: int
    ) -> tuple[np.ndarray, np.ndarray]:
        order = np.arange(len(queries.numbers))
        if metric == Metric.SQUARED and points.sign > 0:
            points, order, _ = in_cells(rows, queries.numbers, points, self.threads)
        return knn(rows, queries, order, points, metric, k, self.threads)

    def _packed(self, points: Centres) -> KnnPoints:
        if not isinstance(points.packed, KnnPoints):
            key_terms = KeyTerms.plain(len(points.values), label=0)
            points.packed = packed = KnnPoints(points.values, key_terms, 1.0, self.threads)
            packed.later_queries = points.lasting * LASTING_ROWS
        return points.packed
