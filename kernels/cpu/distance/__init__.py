"""All pairs of rows on the CPU: one way to measure tiles, and a file for each reduction."""

from functools import partial

import numpy as np

from fastcluster_engine.kernels.cpu.distance.store import distance_matrix
from fastcluster_engine.kernels.cpu.distance.sum_by_group import group_distances
from fastcluster_engine.kernels.cpu.distance.sum_by_label import mean_distances
from fastcluster_engine.kernels.cpu.distance.top_k import find, screen_then_decide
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
        finder = partial(find, self.threads)
        return screen_then_decide(finder, queries, points, metric, count, farthest)

    def mean_distances(
        self, values: np.ndarray, labels: np.ndarray, metric: Metric, dtype: np.dtype
    ) -> tuple[np.ndarray, np.ndarray]:
        return mean_distances(values, labels, metric, dtype, self.threads)

    def group_distances(
        self, values: np.ndarray, starts: np.ndarray, shares: np.ndarray | None, metric: Metric
    ) -> np.ndarray:
        return group_distances(values, starts, shares, metric, self.threads)
