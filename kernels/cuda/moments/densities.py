"""The E-step on a slab of rows, and when its screen may be trusted."""

import warnings
from dataclasses import dataclass, replace

import numpy as np

from fastcluster_engine.kernels.cuda.card import Card, SelfCheckWarning
from fastcluster_engine.kernels.cuda.moments.screen import WIDTHS, Screen
from fastcluster_engine.kernels.cuda.program import Kernel, Program, blocks_for, record
from fastcluster_engine.kernels.cuda.rows import CudaRows, DeviceRows
from fastcluster_engine.kernels.protocol.moments import Gaussians
from fastcluster_engine.kernels.protocol.rows import Array

_PROGRAM = Program("moments/densities.cu", DOUBLE=(0, 1))
THREADS, _TILE = 256, 128
_NARROW = 4, 16
_FEWEST_SCREENED = 8
"""With fewer components, the one or two that each row needs exactly are much of the work."""
_SHORTEST_SEGMENT = 1024

_verdicts: dict[tuple[Card, int], bool] = {}


def segments(kernels: CudaRows, n: int, others: int) -> int:
    """Into how many runs to cut `n` rows to fill the card, if each run has `others` blocks."""
    return min(blocks_for(kernels.full_grid // 2, others), blocks_for(n, _SHORTEST_SEGMENT))


@dataclass(frozen=True)
class Model:
    """Gaussians on the card."""

    arrays: tuple[Array, Array, Array]
    dtype: np.dtype
    screen: Screen | None = None

    @classmethod
    def plain(cls, kernels: CudaRows, gaussians: Gaussians) -> "Model":
        scales, means, factors = gaussians.log_scales, gaussians.means, gaussians.factors
        arrays = kernels.in_order(scales), kernels.in_order(means), kernels.in_order(factors)
        return cls(arrays, gaussians.arithmetic)

    @classmethod
    def of(cls, kernels: CudaRows, gaussians: Gaussians) -> "Model":
        """With a screen, if that gains and this card has shown that it is right."""
        model, (k, d) = cls.plain(kernels, gaussians), gaussians.means.shape
        gains = gaussians.factors.ndim == 3 and k >= _FEWEST_SCREENED and _NARROW[-1] < d
        if not (gains and model.dtype == np.float32 and d <= WIDTHS[-1]):
            return model
        screen = Screen.of(kernels, gaussians)
        if (key := (kernels.card, screen.width)) not in _verdicts:
            _verdicts[key] = _agrees(kernels, screen.width)
            if not _verdicts[key]:
                warnings.warn(
                    f"The tensor cores of {kernels.card.name} gave wrong bounds on a mixture's "
                    "densities, so all of them will be computed without. That takes longer.",
                    SelfCheckWarning,
                    stacklevel=2,
                )
        return replace(model, screen=screen) if _verdicts[key] else model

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
        elif d <= _NARROW[-1]:
            narrow = self.kernel(f"narrow{next(width for width in _NARROW if width >= d)}")
            narrow(blocks_for(n, THREADS), THREADS, *given, logs)
        else:
            lows = self.screen and self.screen.bound(kernels, rows, logs)
            self.kernel("wide")((k, segments(kernels, n, k)), THREADS, *given, lows, cuts, logs)
        return logs


def _agrees(kernels: CudaRows, d: int) -> bool:
    """Whether the screen's bounds hold on a tiny input, and are tight enough to mean something."""
    rng, k = np.random.default_rng(0), 2
    parameters = np.zeros(k), rng.normal(size=(k, d)), np.triu(rng.normal(size=(k, d, d))) / d
    scales, means, factors = map(kernels.to_device, parameters)
    gaussians = Gaussians(scales, means, factors, np.dtype(np.float32))
    rows = kernels.prepare(rng.standard_normal((32, d), np.float32))
    logs = Model.plain(kernels, gaussians).logs(kernels, rows, None)
    exact = logs.get()
    lows = Screen.of(kernels, gaussians).bound(kernels, rows, logs).get()
    ratios = np.append(exact / logs.get(), lows / exact.max(axis=0))
    return bool(((ratios >= 1) & (ratios < 1.2)).all())
