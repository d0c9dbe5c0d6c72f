"""The min-plus (tropical) product of matrices, tiled and packed as a GEMM is."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np
from numba import float64

from fastcluster_engine.kernels.runtime.jit import entry_point, inlined
from fastcluster_engine.kernels.runtime.parallel import parallel_for
from fastcluster_engine.kernels.runtime.simd import item, load, minimum, put, splat, store
from fastcluster_engine.kernels.runtime.target import DOUBLES

_SIDE = 256
"""Speed knob: rows and columns of a packed block: 512 KB, which stays in the L2 cache."""
_HEIGHT, _WIDTH = 4, 2 * DOUBLES
"""Speed knobs: the part of the product that is held in registers."""


def min_plus(left: np.ndarray, right: np.ndarray, out: np.ndarray, threads: int | None) -> None:
    """Set `out[i, j]` to the least `left[i, p] + right[p, j]`. All are float64, of any strides."""
    (m, q), depth = out.shape, len(right)
    cycles = min(m, _SIDE) * depth * (2 + min(q, _SIDE) // DOUBLES)
    parallel_for(
        partial(_task, left, right, out), range(-(-m // _SIDE) * -(-q // _SIDE)), cycles, threads
    )


def _task(left: np.ndarray, right: np.ndarray, out: np.ndarray, start: int, stop: int) -> None:
    across, packed = -(-out.shape[1] // _SIDE), np.empty(_SIDE * _SIDE)
    panel, tile = np.empty(_SIDE * _WIDTH), np.empty(_HEIGHT * _WIDTH)
    multiply = _compiled()
    for block in range(start, stop):
        top, first = block // across * _SIDE, block % across * _SIDE
        rows, columns = slice(top, top + _SIDE), slice(first, first + _SIDE)
        multiply(left[rows], right[:, columns], out[rows, columns], packed, panel, tile)


@cache
def _compiled() -> Callable[..., None]:
    """`_block`, compiled once for every mix of strides."""
    return entry_point(_block, (float64[:, :],) * 3 + (float64[::1],) * 3)


@inlined
def _tile(packed: np.ndarray, at: int, panel: np.ndarray, depth: int, tile: np.ndarray) -> None:
    """The product of the four packed rows that begin `at` and a panel of `_WIDTH` columns."""
    a0 = a1 = b0 = b1 = c0 = c1 = d0 = d1 = splat(np.inf, DOUBLES)
    for p in range(depth):
        low, high = load(panel, p * _WIDTH, DOUBLES), load(panel, p * _WIDTH + DOUBLES, DOUBLES)
        a, b = item(packed, at + _HEIGHT * p), item(packed, at + _HEIGHT * p + 1)
        c, d = item(packed, at + _HEIGHT * p + 2), item(packed, at + _HEIGHT * p + 3)
        a0, a1 = minimum(low + a, a0), minimum(high + a, a1)
        b0, b1 = minimum(low + b, b0), minimum(high + b, b1)
        c0, c1 = minimum(low + c, c0), minimum(high + c, c1)
        d0, d1 = minimum(low + d, d0), minimum(high + d, d1)
    vectors = a0, a1, b0, b1, c0, c1, d0, d1
    for i in range(2 * _HEIGHT):
        store(tile, i * DOUBLES, vectors[i])


def _block(
    left: np.ndarray,
    right: np.ndarray,
    out: np.ndarray,
    packed: np.ndarray,
    panel: np.ndarray,
    tile: np.ndarray,
) -> None:
    """`min_plus` for an `out` of at most `_SIDE` rows. Padding repeats the last row or column."""
    m, q = out.shape
    for near in range(0, len(right), _SIDE):
        depth = min(_SIDE, len(right) - near)
        for top in range(0, m, _HEIGHT):
            for p in range(depth):
                for i in range(_HEIGHT):
                    put(packed, top * depth + _HEIGHT * p + i, left[min(top + i, m - 1), near + p])
        for first in range(0, q, _WIDTH):
            for p in range(depth):
                for j in range(_WIDTH):
                    put(panel, p * _WIDTH + j, right[near + p, min(first + j, q - 1)])
            for top in range(0, m, _HEIGHT):
                _tile(packed, top * depth, panel, depth, tile)
                for i in range(min(_HEIGHT, m - top)):
                    for j in range(min(_WIDTH, q - first)):
                        before = out[top + i, first + j] if near else np.inf
                        out[top + i, first + j] = min(before, item(tile, i * _WIDTH + j))
