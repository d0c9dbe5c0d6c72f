"""The E-step on a slab of rows."""

from dataclasses import dataclass

import numpy as np

from fastcluster_engine.kernels.cuda.moments.screen import WIDTHS, Screen
from fastcluster_engine.kernels.cuda.program import Kernel, Program, blocks_for, record
from fastcluster_engine.kernels.cuda.rows import CudaRows, DeviceRows
from fastcluster_engine.kernels.protocol.moments import Gaussians
from fastcluster_engine.kernels.protocol.rows import Array

_PROGRAM = Program("moments/densities.cu", DOUBLE=(0, 1))
THREADS, _TILE = 256, 128
NARROW = 4, 16
_FEWEST_SCREENED = 8
"""With fewer components, the one or two that each row needs exactly are much of the work."""
_SHORTEST_SEGMENT = 1024


def segments(kernels: CudaRows, n: int, others: int) -> int:
    """Into how many runs to cut `n` rows to fill the card, if each run has `others` blocks."""
    return min(blocks_for(kernels.full_grid // 2, others), blocks_for(n, _SHORTEST_SEGMENT))


def screen_width(gaussians: Gaussians) -> int | None:
    """The variant of the tensor-core screen, if that gains."""
    k, d = gaussians.means.shape
    gains = (
        gaussians.precision_cholesky.ndim == 3
        and k >= _FEWEST_SCREENED
        and NARROW[-1] < d <= WIDTHS[-1]
    )
    if not (gains and gaussians.arithmetic == np.float32):
        return None
    return next(width for width in WIDTHS if width >= d)


@dataclass(frozen=True)
class Model:
    """Gaussians on the card."""

    arrays: tuple[Array, Array, Array]
    dtype: np.dtype
    screen: Screen | None

    @classmethod
    def of(cls, kernels: CudaRows, gaussians: Gaussians) -> "Model":
        scales, means, factors = gaussians.log_scales, gaussians.means, gaussians.precision_cholesky
        arrays = kernels.in_order(scales), kernels.in_order(means), kernels.in_order(factors)
        screen = Screen.of(kernels, gaussians) if screen_width(gaussians) else None
        return cls(arrays, gaussians.arithmetic, screen)

    def kernel(self, name: str) -> Kernel:
        return _PROGRAM.kernel(name, DOUBLE=self.dtype == np.float64)

    def logs(self, kernels: CudaRows, rows: DeviceRows, cuts: Array) -> Array:
        """The (k, n) weighted log densities.

        One that is further below its row's greatest than its component's `cuts` may be -inf.
        """
        (n, d), k = rows.shape, len(self.arrays[0])
        logs, given = kernels.xp.empty((k, n), self.dtype), (rows.view, record(*self.arrays, k))
        if self.arrays[2].ndim == 2:
            self.kernel("diagonal")(blocks_for(n, _TILE), THREADS, *given, logs)
        elif d <= NARROW[-1]:
            narrow = self.kernel(f"narrow{next(width for width in NARROW if width >= d)}")
            narrow(blocks_for(n, THREADS), THREADS, *given, logs)
        else:
            lows = self.screen and self.screen.bound(kernels, rows, logs)
            self.kernel("wide")((k, segments(kernels, n, k)), THREADS, *given, lows, cuts, logs)
        return logs
