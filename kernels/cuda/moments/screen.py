"""The tensor-core screen for full covariances: see screen.cu."""

from dataclasses import dataclass

import numpy as np

from fastcluster_engine.kernels.cuda.program import Program, blocks_for, record
from fastcluster_engine.kernels.cuda.rows import CudaRows, DeviceRows
from fastcluster_engine.kernels.protocol.moments import Gaussians
from fastcluster_engine.kernels.protocol.rows import Array

SCREEN_WIDTHS = (64, 128, 256)
_PROGRAM = Program("moments/screen.cu", STEPS=[width // 16 for width in SCREEN_WIDTHS])
_THREADS = 128


@dataclass(frozen=True)
class HalfGaussians:
    """Gaussians as the tensor cores take them."""

    arrays: tuple[Array, ...]
    """The pointers of the struct of this name, in order."""
    k: int
    width: int

    @classmethod
    def of(cls, kernels: CudaRows, gaussians: Gaussians) -> "HalfGaussians":
        xp, (k, d), upper = kernels.xp, gaussians.means.shape, gaussians.precision_cholesky
        width = next(width for width in SCREEN_WIDTHS if width >= d)
        origin = gaussians.means.mean(axis=0).astype(np.float32)
        precisions = (upper * upper).sum(axis=2)
        inverse_scales = xp.sqrt(precisions.mean(axis=0)).astype(np.float32)
        scales = 1 / inverse_scales.astype(np.float64)
        lengths = xp.sqrt((precisions * scales**2).sum(axis=1))
        halves, biases = xp.zeros((k, width, width), np.float16), xp.zeros((k, width), np.float32)
        halves[:, :d, :d] = upper * (scales / lengths[:, None])[:, :, None]
        biases[:, :d] = ((gaussians.means - origin)[:, None] @ upper)[:, 0]
        # V's row 16 step + 8 half + 2 t + e, and its column 8 out + g, go to lane 4 g + t.
        parts = halves.reshape(k, width // 16, 2, 4, 2, width // 8, 8)
        fragments = kernels.in_order(parts.transpose(0, 5, 1, 6, 3, 2, 4))
        singles = lengths.astype(np.float32), gaussians.log_scales.astype(np.float32)
        return cls((fragments, biases, *singles, origin, inverse_scales), k, width)

    def bound(self, kernels: CudaRows, rows: DeviceRows, logs: Array) -> Array:
        """Fill float32 (k, n) `logs` with upper bounds. Returns one below each row's greatest."""
        n = rows.shape[0]
        lows, grid = kernels.xp.empty(n, np.float32), blocks_for(n, 64 if self.width > 128 else 128)
        launch = _PROGRAM.kernel("screen", STEPS=self.width // 16)
        launch(grid, _THREADS, rows.view, record(*self.arrays, self.k), logs, lows)
        return lows
