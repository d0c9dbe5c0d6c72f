"""A shift and scale that bring rows near the origin and to about length one, to suit float32."""

import math
from typing import NamedTuple

import numpy as np

from fastcluster_engine.kernels.runtime.jit import device_function, kernel
from fastcluster_engine.kernels.runtime.simd import fma, item, load, put, splat, total
from fastcluster_engine.kernels.runtime.target import DOUBLES

_LARGEST_SCALE = 480
"""As an exponent. Keeps the deciding distance's underflow below a screen's absolute error."""
_NEAR = 100
"""Rows beyond this multiple of the median squared distance are outliers."""


class ShiftScale(NamedTuple):
    """A screen sees (x - origin) * scale. Only its speed depends on the choice."""

    origin: np.ndarray
    scale: float
    """A power of two."""
    length: float
    """A typical row's length, once shifted and scaled."""


def shift_scale_of(sample: np.ndarray) -> ShiftScale:
    """Set by the mean of the rows near a middling one, so that outliers cannot spoil it."""
    origin = np.zeros(sample.shape[1])
    size = _find_origin(sample, np.empty(len(sample)), origin) or np.abs(origin).max()
    length, exponent = math.frexp(size or 1.0)
    return ShiftScale(origin, math.ldexp(1.0, min(-exponent, _LARGEST_SCALE)), length)


@device_function
def rough_sqdist(a: np.ndarray, at: int, b: np.ndarray, to: int, width: int) -> float:
    """The squared distance of two runs of float64, to rounding."""
    sums, whole = splat(0.0, DOUBLES), width & -DOUBLES
    for j in range(0, whole, DOUBLES):
        difference = load(a, at + j, DOUBLES) - load(b, to + j, DOUBLES)
        sums = fma(difference, difference, sums)
    rest = total(sums)
    for j in range(whole, width):
        step = item(a, at + j) - item(b, to + j)
        rest += step * step
    return rest


@device_function
def _middling(sample: np.ndarray, pilot: int, squares: np.ndarray) -> int:
    """Set each row's squared distance from the pilot, and return a row that has the median."""
    n, width = sample.shape
    for i in range(n):
        square = rough_sqdist(sample, i * width, sample, pilot * width, width)
        put(squares, i, square if square < np.inf else np.inf)
    for i in range(n):
        below = within = 0
        for other in range(n):
            below += item(squares, other) < item(squares, i)
            within += item(squares, other) <= item(squares, i)
        if below <= n // 2 < within:
            break
    return i


@kernel
def _find_origin(sample: np.ndarray, squares: np.ndarray, origin: np.ndarray) -> float:
    """Fill `origin`, which is zeros, and return a typical row's distance from it."""
    (n, width), pilot = sample.shape, _middling(sample, 0, squares)
    square, near = item(squares, _middling(sample, pilot, squares)), 0
    if square == 0:
        for i in range(n):
            square = item(squares, i) if item(squares, i) > square else square
    if square == np.inf:
        return 1.0
    for i in range(n):
        if item(squares, i) <= _NEAR * square:
            near += 1
            for j in range(width):
                step = item(sample, i * width + j) - item(sample, pilot * width + j)
                put(origin, j, item(origin, j) + step)
    for j in range(width):
        mean = item(sample, pilot * width + j) + item(origin, j) / near
        single = np.float64(np.float32(mean))  # Such an origin lets tiles be read in float32.
        put(origin, j, single if (single - mean) * (single - mean) * width <= square else mean)
    return math.sqrt(square / 2)
