"""All pairs of rows on the CPU."""

import numpy as np

from fastcluster_engine.kernels.cpu.rows import CpuRows, DenseRows
from fastcluster_engine.kernels.reference.pairs import ReferencePairs
from fastcluster_engine.kernels.reference.rows import PlainRows


class CpuPairs(CpuRows):
    """Implements `PairKernels`."""

    def distance_matrix(
        self, rows: DenseRows, points: np.ndarray, dtype: np.dtype, root: bool
    ) -> np.ndarray:
        plain = PlainRows(rows.block, rows.factors is not None)
        return ReferencePairs().distance_matrix(plain, points, dtype, root)
