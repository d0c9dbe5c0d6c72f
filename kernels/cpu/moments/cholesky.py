"""The Cholesky factors of the precisions, by blocked elimination, one covariance to a thread.

LAPACK's threads would spin after each M-step, on the cores that the next pass needs. With it, ten
iterations on 10,000 x 256 rows with 8 full covariances take 0.40 s instead of 0.24 s.

Eliminating the rows of [A | I] in turn leaves [R | inverse(R).T], where R.T @ R is A.
"""

import math

import numpy as np

from fastcluster_engine.kernels.runtime.arena import aligned, round_up
from fastcluster_engine.kernels.runtime.jit import device_function, kernel
from fastcluster_engine.kernels.runtime.parallel import parallel_for
from fastcluster_engine.kernels.runtime.simd import fma, item, load, put, splat, store
from fastcluster_engine.kernels.runtime.target import DOUBLES

_BLOCK = max(2 * DOUBLES, 4)
"""The rows eliminated together, and the columns in a strip: two registers."""


def precision_cholesky(covariances: np.ndarray, threads: int) -> np.ndarray:
    """Implements `MomentKernels.precision_cholesky`."""
    (k, d, _), given = covariances.shape, np.ascontiguousarray(covariances)
    out, size = np.empty((k, d, d)), round_up(d, _BLOCK)

    def task(start: int, stop: int) -> None:
        work = aligned((2 * size // _BLOCK, size, _BLOCK), np.float64)
        _factorise(given[start:stop], work, np.empty(_BLOCK), out[start:stop])

    parallel_for(task, range(k), d * d * (4 + d / 32), threads)
    return out


@device_function
def _subtract_earlier(work: np.ndarray, strip: int, first: int, block: int) -> None:
    """In one strip, subtract from a block of rows their multiples of the rows from `first`."""
    size, top = work.shape[1], block * _BLOCK
    for i in range(0, _BLOCK, 4):
        a = b = c = d = splat(0.0, _BLOCK)
        for p in range(first, top):
            row = load(work, (strip * size + p) * _BLOCK, _BLOCK)
            at = (block * size + p) * _BLOCK + i
            a, b = fma(row, item(work, at), a), fma(row, item(work, at + 1), b)
            c, d = fma(row, item(work, at + 2), c), fma(row, item(work, at + 3), d)
        at = (strip * size + top + i) * _BLOCK
        for sums in (a, b, c, d):
            store(work, at, load(work, at, _BLOCK) - sums)
            at += _BLOCK


@device_function
def _eliminate(work: np.ndarray, strip: int, block: int, inverse_roots: np.ndarray) -> None:
    """Finish a block of rows in one strip. The pivots' strip is first, and sets `inverse_roots`."""
    size, top = work.shape[1], block * _BLOCK
    pivots, start = (block * size + top) * _BLOCK, (strip * size + top) * _BLOCK
    for i in range(_BLOCK):
        row = load(work, start + i * _BLOCK, _BLOCK)
        for p in range(i):
            row = fma(
                load(work, start + p * _BLOCK, _BLOCK), -item(work, pivots + p * _BLOCK + i), row
            )
        if strip == block:
            store(work, start + i * _BLOCK, row)
            pivot = item(work, pivots + i * _BLOCK + i)
            put(inverse_roots, i, 1 / math.sqrt(pivot) if 0 < pivot < math.inf else math.nan)
        store(work, start + i * _BLOCK, row * item(inverse_roots, i))


@kernel
def _factorise(
    covariances: np.ndarray, work: np.ndarray, inverse_roots: np.ndarray, out: np.ndarray
) -> None:
    """Overwrite the (k, d, d) `out`. `work` holds [A | I] as strips of _BLOCK columns.

    A is padded with the identity. The errors are those of LAPACK's dpotrf and dtrtri.
    """
    d, size, half = covariances.shape[1], work.shape[1], len(work) // 2
    for c in range(len(covariances)):
        for at in range(0, work.size, _BLOCK):
            store(work, at, splat(0.0, _BLOCK))
        for i in range(size):
            work[i // _BLOCK, i, i % _BLOCK] = work[half + i // _BLOCK, i, i % _BLOCK] = 1.0
            for j in range(i, d):
                work[j // _BLOCK, i, j % _BLOCK] = covariances[c, i, j]
        for block in range(half):
            for strip in range(block, half + block + 1):
                _subtract_earlier(work, strip, max(strip - half, 0) * _BLOCK, block)
                _eliminate(work, strip, block, inverse_roots)
        for i in range(d):
            for j in range(d):
                out[c, i, j] = work[half + i // _BLOCK, j, i % _BLOCK] if j >= i else 0.0
