"""How rows are packed for the kernels that measure all pairs, on the CPU and on a GPU."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastcluster_engine.kernels.generic.exact_distance import EUCLIDEAN
from fastcluster_engine.kernels.runtime.arena import aligned
from fastcluster_engine.kernels.runtime.target import FLOATS, PANEL

_GOLDEN = (math.sqrt(5) - 1) / 2
DIRECT_MAX_WIDTH = 4
"""Up to this width, direct distances are as fast as expanded ones and their checks."""
_SAMPLE = 31
"""Rows that place the origin."""
_TRUSTED = {4: (2.0**-4, 2.0**-100), 8: (2.0**-8, 2.0**-900)}
"""By item size: the least share of the two norms, and the least value, of an expanded distance
that has lost only a few digits to cancellation and none to underflow."""
_MILD = 2.0**40
"""Numbers within this factor of one have squares that float32 holds with ease."""
_ZEROS: dict[int, np.ndarray] = {4: np.zeros(PANEL, np.float32), 8: np.zeros(PANEL)}


class PairPacking(NamedTuple):
    """How rows are packed and measured: as (row - origin) * scale, in the type of `zeros`."""

    metric: int
    expanded: bool
    origin: np.ndarray
    scale: float
    """A power of two."""
    zeros: np.ndarray
    share: float
    floor: float

    @classmethod
    def direct(cls, metric: int, width: int) -> "PairPacking":
        """Rows as they are."""
        return cls(int(metric), False, np.zeros(width), 1.0, _ZEROS[8], 0.0, 0.0)

    @classmethod
    def around(
        cls, values: np.ndarray, numbers: np.ndarray, metric: int, dtype: Any
    ) -> "PairPacking":
        """The fastest packing for rows near `values[numbers]`, whatever outliers they have."""
        if metric > EUCLIDEAN or values.shape[1] <= DIRECT_MAX_WIDTH:
            return cls.direct(metric, values.shape[1])
        sample = values[numbers[:: -(-len(numbers) // _SAMPLE)]]
        sample.sort(axis=0)
        quarter, size = len(sample) // 4, np.dtype(dtype).itemsize
        origin = sample[quarter : len(sample) - quarter].mean(axis=0)
        exponent = math.frexp((sample[-1 - quarter] - sample[quarter]).max())[1]
        scale = 2.0 ** -min(max(exponent, -500), 500)
        return cls(int(metric), True, origin, scale, _ZEROS[size], *_TRUSTED[size])

    def if_within(self, reach: float) -> "PairPacking":
        """This packing if it can hold the squares of differences up to `reach`, or a direct one."""
        mild = 1 / _MILD < reach * self.scale < _MILD
        return self if mild else PairPacking.direct(self.metric, len(self.origin))

    def if_undoable(self) -> "PairPacking":
        """This packing if its scale can be undone in its own type, or a direct one."""
        return self.if_within(1.0)

    @property
    def lanes(self) -> int:
        """Rows in a tile."""
        return 8 * FLOATS // self.zeros.itemsize

    @property
    def cost(self) -> float:
        """Roughly the cycles that a pair takes."""
        return (len(self.origin) * (1 if self.expanded else 3) + 10) / self.lanes

    def empty(self, *shape: int) -> np.ndarray:
        """Scratch of the packed type."""
        return aligned(shape, self.zeros.dtype)


def scattered(numbers: np.ndarray) -> np.ndarray:
    """An order in which a query's list seldom improves, even if the rows were sorted."""
    step = int(len(numbers) * _GOLDEN)
    while math.gcd(step, len(numbers)) != 1:
        step += 1
    return numbers[np.arange(len(numbers)) * step % len(numbers)]
