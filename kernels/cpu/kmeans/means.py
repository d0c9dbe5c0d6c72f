"""The means that fixed-point sums imply."""

import math

import numpy as np

from fastcluster_engine.kernels.cpu.distance.shift_scale import rough_sqdist
from fastcluster_engine.kernels.cpu.fixed_point import decode_one, decode_vector
from fastcluster_engine.kernels.runtime.jit import inlined, kernel
from fastcluster_engine.kernels.runtime.simd import item, load, put, store, total
from fastcluster_engine.kernels.runtime.target import DOUBLES


@inlined
def _decoded(words: np.ndarray, factors: np.ndarray, base: float, c: int, j: int) -> float:
    return total(decode_one(words, base, c, j)) / item(factors, j)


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
    d, shift, empty = words.shape[2] - 1, 0.0, 0
    for c in range(start, stop):
        weight, at = _decoded(words, factors, base, c, d), c * d
        if d < DOUBLES:
            for j in range(d):
                put(out, at + j, _decoded(words, factors, base, c, j) / weight)
        else:
            for first in range(0, d, DOUBLES):
                j = min(first, d - DOUBLES)
                sums = decode_vector(words, base, c, j) / load(factors, j, DOUBLES)
                store(out, at + j, sums / weight)
        square = 1.0
        if unit:
            square = 0.0
            for j in range(d):
                square += item(out, at + j) * item(out, at + j)
        moved, factor = weight != 0 and square > 0, 1 / math.sqrt(square)
        if unit or not moved:
            for j in range(d):
                put(out, at + j, item(out, at + j) * factor if moved else item(before, at + j))
        shift += rough_sqdist(out, at, before, at, d)
        empty += weight == 0
    return shift, empty
