"""The means that fixed-point sums imply."""

import math

import numpy as np

from fastcluster_engine.kernels.cpu.frame import squared_gap
from fastcluster_engine.kernels.cpu.simd import item, put
from fastcluster_engine.kernels.jit import kernel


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
        weight, at = 0.0, c * d
        for j in range(d):
            put(out, at + j, 0.0)
        for word in range((c * depth + depth - 1) * width, c * depth * width - 1, -width):
            weight = weight * step + item(words, word + d)
            for j in range(d):
                put(out, at + j, item(out, at + j) * step + item(words, word + j))
        weight /= item(factors, d)
        for j in range(d):
            put(out, at + j, item(out, at + j) / item(factors, j) / weight)
        square = 0.0 if unit else 1.0
        for j in range(d if unit else 0):
            square += item(out, at + j) * item(out, at + j)
        moved, factor = weight != 0 and square > 0, 1 / math.sqrt(square)
        for j in range(d):
            put(out, at + j, item(out, at + j) * factor if moved else item(before, at + j))
        shift += squared_gap(out, at, before, at, d)
        empty += weight == 0
    return shift, empty
