"""The E-step on a slab of rows."""

from dataclasses import dataclass

import numpy as np

from fastcluster_engine.kernels.cuda.moments.screen import SCREEN_WIDTHS, HalfGaussians
from fastcluster_engine.kernels.cuda.program import Kernel, Program, blocks_for, record
from fastcluster_engine.kernels.cuda.rows import CudaRows, DeviceRows
from fastcluster_engine.kernels.protocol.moments import Gaussians
from fastcluster_engine.kernels.protocol.rows import Array

_PROGRAM = Program("moments/densities.cu", DOUBLE=(0, 1))
THREADS, _TILE = 256, 128
NARROW_WIDTHS = 4, 16
"""The columns of the kernels that hold a whole row in registers."""
_MIN_SCREENED_COMPONENTS = 8
"""With fewer components, the one or two that each row needs exactly are much of the work."""
_MIN_SEGMENT_ROWS = 1024


def segments(kernels: CudaRows, n: int, others: int) -> int:
    """Into how many runs to cut `n` rows to fill the card, if each run has `others` blocks."""
    return min(blocks_for(kernels.full_grid // 2, others), blocks_for(n, _MIN_SEGMENT_ROWS))


def screen_width(gaussians: Gaussians) -> int | None:
    """The variant of the tensor-core screen, if that gains."""
    k, d = gaussians.means.shape
    gains = (
        gaussians.precision_cholesky.ndim == 3
        and k >= _MIN_SCREENED_COMPONENTS
        and NARROW_WIDTHS[-1] < d <= SCREEN_WIDTHS[-1]
    )
    if not (gains and gaussians.arithmetic == np.float32):
        return None
    return next(width for width in SCREEN_WIDTHS if width >= d)


@dataclass(frozen=True)
class DeviceGaussians:
    """Gaussians on the card."""

    log_scales: Array
    means: Array
    precision_cholesky: Array
    dtype: np.dtype
    screen: HalfGaussians | None

    @classmethod
    def of(cls, kernels: CudaRows, gaussians: Gaussians) -> "DeviceGaussians":
        screen = HalfGaussians.of(kernels, gaussians) if screen_width(gaussians) else None
        return cls(
            log_scales=kernels.in_order(gaussians.log_scales),
            means=kernels.in_order(gaussians.means),
            precision_cholesky=kernels.in_order(gaussians.precision_cholesky),
            dtype=gaussians.arithmetic,
            screen=screen,
        )

    def kernel(self, name: str) -> Kernel:
        return _PROGRAM.kernel(name, DOUBLE=self.dtype == np.float64)

    def logs(self, kernels: CudaRows, rows: DeviceRows, cutoffs: Array) -> Array:
        """The (k, n) weighted log densities.

        One that is further below its row's greatest than its component's `cutoffs` may be -inf.
        """
        (n, d), k = rows.shape, len(self.means)
        logs = kernels.xp.empty((k, n), self.dtype)
        given = rows.view, record(self.log_scales, self.means, self.precision_cholesky, k)
        if self.precision_cholesky.ndim == 2:
            self.kernel("diagonal")(blocks_for(n, _TILE), THREADS, *given, logs)
        elif d <= NARROW_WIDTHS[-1]:
            narrow = self.kernel(f"narrow{next(width for width in NARROW_WIDTHS if width >= d)}")
            narrow(blocks_for(n, THREADS), THREADS, *given, logs)
        else:
            lows = self.screen and self.screen.bound(kernels, rows, logs)
            self.kernel("wide")((k, segments(kernels, n, k)), THREADS, *given, lows, cutoffs, logs)
        return logs
