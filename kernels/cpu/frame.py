"""A frame in which rows are near the origin and of about length one, so that float32 suits them."""

import math
from typing import NamedTuple

import numpy as np

_LARGEST_SCALE = 480
"""As an exponent. Keeps the deciding distance's underflow below a screen's absolute error."""
_NEAR = 100
"""Rows beyond this multiple of the median squared distance are outliers."""


class Frame(NamedTuple):
    """A screen sees (x - origin) * scale. Only its speed depends on the choice."""

    origin: np.ndarray
    scale: float
    """A power of two."""
    length: float
    """A typical row's length in the frame."""


@np.errstate(all="ignore")
def frame_of(sample: np.ndarray) -> Frame:
    """Set by the mean of the rows near a middling one, so that outliers cannot spoil it."""
    middle = len(sample) // 2
    pilot = sample[sample.sum(axis=1).argsort()[middle]]
    moved = sample - pilot
    squares = np.einsum("ij,ij->i", moved, moved)
    ranked = np.sort(squares)
    square = ranked[middle] or ranked[-1]
    if math.isfinite(square):
        origin = pilot + moved[squares <= _NEAR * square].mean(axis=0)
        single = origin.astype(np.float32)  # Such an origin lets tiles be read in float32.
        origin = np.where(np.abs(single - origin) ** 2 * len(origin) <= square, single, origin)
        size = math.sqrt(square / 2) or np.abs(origin).max()
    else:
        origin, size = np.zeros_like(pilot), 1.0
    length, exponent = math.frexp(size or 1.0)
    return Frame(origin, math.ldexp(1.0, min(-exponent, _LARGEST_SCALE)), length)
