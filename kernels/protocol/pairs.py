"""The kernels over all pairs of two sets of rows."""

from typing import Protocol

import numpy as np

from fastcluster_engine.kernels.protocol.rows import Array, RowKernels, Rows


class PairKernels(RowKernels, Protocol):
    """Distances between pairs of rows, and their reductions."""

    def distance_matrix(self, rows: Rows, points: Array, dtype: np.dtype, root: bool) -> Array:
        """The (n, k) deciding distances to float64 `points`, or their roots, to rounding."""
