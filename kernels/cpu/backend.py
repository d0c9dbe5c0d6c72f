"""The `cpu` backend, assembled from its families of kernels."""

from collections.abc import Sequence

import numpy as np

from fastcluster_engine.kernels.cpu.distance.family import CpuPairs
from fastcluster_engine.kernels.cpu.halving import CpuHalving
from fastcluster_engine.kernels.cpu.kmeans import CpuKMeans
from fastcluster_engine.kernels.cpu.minibatch import CpuBatches
from fastcluster_engine.kernels.cpu.moments import CpuMoments
from fastcluster_engine.kernels.cpu.sparse import CpuSparse
from fastcluster_engine.kernels.generic.halving import ComposedHalving
from fastcluster_engine.kernels.generic.means import HugeScale
from fastcluster_engine.kernels.protocol.halving import Splits, TwoMeansOptions
from fastcluster_engine.kernels.protocol.rows import Rows


class CpuKernels(CpuSparse, CpuKMeans, CpuHalving, CpuBatches, CpuMoments, CpuPairs):
    """The `cpu` backend."""

    def split(
        self,
        rows: Rows,
        weights: np.ndarray | None,
        groups: np.ndarray,
        starts: np.ndarray,
        totals: Sequence[np.ndarray | None],
        rule: TwoMeansOptions,
        squares: np.ndarray,
    ) -> Splits:
        given = rows, weights, groups, starts, totals, rule, squares
        if isinstance(rule.scale, HugeScale):  # The compiled loops do not correct their means.
            return ComposedHalving.split(self, *given)
        return super().split(*given)
