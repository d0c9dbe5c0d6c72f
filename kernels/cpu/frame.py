"""A frame in which rows are near the origin and of about length one, so that float32 suits them."""

import math
from typing import NamedTuple

import numpy as np

_LARGEST_SCALE = 480
"""As an exponent. Keeps the deciding distance's underflow below a screen's absolute error."""


class Frame(NamedTuple):
    """A screen sees (x - origin) * scale. Only its speed depends on the choice."""

    origin: np.ndarray
    scale: float
    """A power of two."""
    length: float
    """A typical row's length in the frame."""


@np.errstate(all="ignore")
def frame_of(sample: np.ndarray) -> Frame:
    """Set by medians, so that outliers cannot spoil it."""
    middle = len(sample) // 2
    origin = np.partition(sample, middle, axis=0)[middle]
    if not math.isfinite(origin.sum()):
        origin = np.zeros_like(origin)
    moved = sample - origin
    squares = np.sort(np.einsum("ij,ij->i", moved, moved))
    size = math.sqrt(squares[middle] or squares[-1]) or np.abs(origin).max()
    length, exponent = math.frexp(size if 0 < size < np.inf else 1.0)
    return Frame(origin, math.ldexp(1.0, min(-exponent, _LARGEST_SCALE)), length)
