"""Which calls of `GroupKernels` the CPU answers with compiled loops, and not the generic one."""

from typing import Any

import numpy as np

from fastcluster_engine.kernels.cpu.kmeans.short_iterations import short_iterations
from fastcluster_engine.kernels.cpu.rows.prepared import DenseRows
from fastcluster_engine.kernels.cpu.two_means import CpuTwoMeans
from fastcluster_engine.kernels.generic.groups import ComposedGroups
from fastcluster_engine.kernels.generic.means import HugeScale
from fastcluster_engine.kernels.protocol.distance import Centres
from fastcluster_engine.kernels.protocol.groups import GroupClusters, Groups, LloydOptions
from fastcluster_engine.kernels.protocol.kmeans import LloydState, Sums
from fastcluster_engine.kernels.protocol.rows import Rows


class CpuGroups(CpuTwoMeans, ComposedGroups):
    """Implements `GroupKernels`. Compiled loops do not correct the means of a `HugeScale`."""

    def lloyd_groups(
        self,
        rows: Rows,
        weights: np.ndarray | None,
        groups: Groups | None,
        starts: np.ndarray,
        options: LloydOptions,
    ) -> GroupClusters:
        if groups is None or starts.shape[1] != 2 or isinstance(options.scale, HugeScale):
            return super().lloyd_groups(rows, weights, groups, starts, options)
        return self.two_means(rows, weights, groups, starts, options)

    def assign_groups(
        self,
        rows: Rows,
        weights: np.ndarray | None,
        groups: np.ndarray,
        k: int,
        centres: Centres,
        sums: Sums | None,
        state: LloydState | None,
    ) -> LloydState:
        if k != 2:
            return super().assign_groups(rows, weights, groups, k, centres, sums, state)
        return self.assign_sides(rows, weights, groups, centres, sums, state)

    def short_iterations(
        self,
        rows: DenseRows,
        weights: np.ndarray | None,
        centres: Centres,
        sums: Sums,
        state: Any,
        options: LloydOptions,
        limit: int,
    ) -> tuple[Centres, int]:
        if isinstance(options.scale, HugeScale):
            return centres, 0
        return short_iterations(rows, weights, centres, sums, state, options, limit, self.threads)
