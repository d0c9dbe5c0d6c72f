"""The kernel of mini-batch k-means."""

from typing import TYPE_CHECKING, Protocol

import numpy as np

from fastcluster_engine.kernels.protocol.rows import Array, RowKernels, Rows

if TYPE_CHECKING:  # It imports Numba, which reading a file must not wait for.
    from fastcluster_engine.kernels.generic.running_means import RunningMeans


class BatchKernels(RowKernels, Protocol):
    """Running means on the host, fed with a backend's rows."""

    def minibatch_update(
        self,
        rows: Rows,
        weights: Array | None,
        numbers: np.ndarray | None,
        batch_weight: float,
        means: "RunningMeans",
    ) -> float:
        """Give each of these finite rows to its nearest centre, and return their inertia.

        `numbers` is int64 and may repeat rows, or is None for all. The nearest centre is by the
        deciding distance from `means.centres`. A row then counts for `batch_weight` times its
        weight. Rows are added one after another, as (row - origin) * (weight * emphasis) with no
        FMA, so every backend gives the same sums. The inertia is right to rounding.
        """
