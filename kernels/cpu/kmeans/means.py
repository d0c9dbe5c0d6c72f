"""The means that fixed-point sums imply."""

import math

import numpy as np

from fastcluster_engine.kernels.cpu.distance.shift_scale import rough_sqdist
from fastcluster_engine.kernels.runtime.jit import inlined, kernel
from fastcluster_engine.kernels.runtime.simd import convert, item, load, put, splat, store
from fastcluster_engine.kernels.runtime.target import DOUBLES


@inlined
def _decoded(words: np.ndarray, factors: np.ndarray, base: float, c: int, j: int) -> float:
    (_, depth, width), total = words.shape, 0.0
    for word in range(c * depth + depth - 1, c * depth - 1, -1):
        total = total * (1 / base) + item(words, word * width + j)
    return total / item(factors, j)


@kernel
def find_means(
    words: np.ndarray,
    factors: np.ndarray,
    base: float,
    before: np.ndarray,
    unit: bool,
    out: np.ndarray,
    start: int,
    stop: int,
) -> tuple[float, int]:
    """Fill `out[start:stop]`, and return its squared shift and its count of empty clusters."""
    _, depth, width = words.shape
    d, shift, empty, step = width - 1, 0.0, 0, 1 / base
    for c in range(start, stop):
        weight, at = _decoded(words, factors, base, c, d), c * d
        for j in range(d if d < DOUBLES else 0):
            put(out, at + j, _decoded(words, factors, base, c, j) / weight)
        for first in range(0, 0 if d < DOUBLES else d, DOUBLES):
            j, totals = min(first, d - DOUBLES), splat(0.0, DOUBLES)
            for word in range(c * depth + depth - 1, c * depth - 1, -1):
                totals = totals * step + convert(load(words, word * width + j, DOUBLES), np.float64)
            store(out, at + j, totals / load(factors, j, DOUBLES) / weight)
        square = 0.0 if unit else 1.0
        for j in range(d if unit else 0):
            square += item(out, at + j) * item(out, at + j)
        moved, factor = weight != 0 and square > 0, 1 / math.sqrt(square)
        for j in range(d if unit or not moved else 0):
            put(out, at + j, item(out, at + j) * factor if moved else item(before, at + j))
        shift += rough_sqdist(out, at, before, at, d)
        empty += weight == 0
    return shift, empty
