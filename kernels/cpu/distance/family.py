"""All pairs of rows on the CPU: one way to measure tiles, and a file for each reduction."""

import numpy as np

from fastcluster_engine.kernels.cpu.distance.knn import knn
from fastcluster_engine.kernels.cpu.distance.store import distance_matrix
from fastcluster_engine.kernels.cpu.distance.sum_by_group import group_distances
from fastcluster_engine.kernels.cpu.distance.sum_by_label import mean_distances
from fastcluster_engine.kernels.cpu.rows.prepared import CpuRows, DenseRows
from fastcluster_engine.kernels.protocol.pairs import Metric, Points


class CpuPairs(CpuRows):
    """Implements `PairKernels`."""

    def distance_matrix(
        self, rows: DenseRows, points: np.ndarray, dtype: np.dtype, root: bool
    ) -> np.ndarray:
        return distance_matrix(rows, points, dtype, root, self.threads)

    def neighbours(
        self, queries: Points, points: Points, metric: Metric, count: int, farthest: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        keys, found = knn(queries, points, metric, count, -1.0 if farthest else 1.0, self.threads)
        return found, np.negative(keys, out=keys) if farthest else keys

    def mean_distances(
        self, values: np.ndarray, labels: np.ndarray, metric: Metric, dtype: np.dtype
    ) -> tuple[np.ndarray, np.ndarray]:
        return mean_distances(values, labels, metric, dtype, self.threads)

    def group_distances(
        self, values: np.ndarray, starts: np.ndarray, shares: np.ndarray | None, metric: Metric
    ) -> np.ndarray:
        return group_distances(values, starts, shares, metric, self.threads)
