"""Products with tall blocks of vectors, on our threads and with the same bits for any number.

A block is an (n, width) float64 array in C order, whose width is a multiple of `LANES`. BLAS would
do the dense ones, but its threads then spin, and halve the speed of the sparse ones between them.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastcluster_engine.kernels.runtime import pool
from fastcluster_engine.kernels.runtime.jit import kernel
from fastcluster_engine.kernels.runtime.parallel import parallel_for, parallel_reduce
from fastcluster_engine.kernels.runtime.simd import fma, item, load, splat, store

LANES = 8
# Speed knobs: how much of a block is used at a time, to stay in the first and second-level caches.
_CACHED_ROWS, _MIXED_VALUES = 64, 2**14


class Csr(NamedTuple):
    """A sparse matrix, in the types that the kernels are compiled for."""

    starts: np.ndarray
    columns: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, matrix: Any) -> "Csr":
        """A view of SciPy's float64 CSR, where its types allow."""
        starts, columns = matrix.indptr.astype(np.int64), np.asarray(matrix.indices, np.int32)
        return cls(starts, columns, matrix.data)


def sparse_product(
    matrix: Csr,
    x: np.ndarray,
    threads: int,
    times: float = 1.0,
    plus: Sequence[tuple[Any, np.ndarray]] = (),
    out: np.ndarray | None = None,
) -> np.ndarray:
    """`times * matrix @ x`, plus up to two blocks, each with a factor or one for each column.

    `out` may be one of those two, but not `x`.
    """
    n, width = len(matrix.starts) - 1, x.shape[1]
    out = np.empty((n, width)) if out is None else out
    factors, blocks = np.zeros((2, width)), [out, out]
    for term, (factor, block) in enumerate(plus):
        factors[term], blocks[term] = factor, block
    task = partial(_sparse_rows, *matrix, x, float(times), len(plus), factors, *blocks, out)
    parallel_for(task, range(n), width * (2 + len(matrix.values) / n) / 2, threads)
    return out


@kernel
def _sparse_rows(
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    x: np.ndarray,
    times: float,
    terms: int,
    factors: np.ndarray,
    y: np.ndarray,
    z: np.ndarray,
    out: np.ndarray,
    start: int,
    stop: int,
) -> None:
    width = x.shape[1]
    for i in range(start, stop):
        for j in range(0, width, LANES):
            total, at = splat(0.0, LANES), i * width + j
            for entry in range(item(starts, i), item(starts, i + 1)):
                row = load(x, item(columns, entry) * width + j, LANES)
                total = fma(row, item(values, entry), total)
            total *= times
            if terms > 0:
                total = fma(load(y, at, LANES), load(factors, j, LANES), total)
            if terms > 1:
                total = fma(load(z, at, LANES), load(factors, width + j, LANES), total)
            store(out, at, total)


def inner_products(blocks: Sequence[np.ndarray], right: np.ndarray, threads: int) -> np.ndarray:
    """`hstack(blocks).T @ right`."""
    n, width = right.shape

    def task(_: Any, start: int, stop: int) -> np.ndarray:
        sums = np.zeros((len(blocks), width, width))
        for block, out in zip(blocks, sums, strict=True):
            _multiply_add(block[start:stop], 1, width, right[start:stop], out, True)
        return sums.reshape(-1, width)

    size = len(blocks) * width * width
    spans = pool.summing_spans(n, size / 4, size)
    return parallel_reduce(task, spans, threads, merge=pool.add_in_place)


def mix(
    blocks: Sequence[np.ndarray], mixes: np.ndarray, outs: Sequence[np.ndarray], threads: int
) -> None:
    """Overwrite `hstack(outs)` with `hstack(blocks) @ mixes`. They may be the same blocks."""
    n, width = blocks[0].shape
    parts = mixes.reshape(len(blocks), width, len(outs), width).transpose(2, 0, 1, 3).copy()
    step = _MIXED_VALUES // width + 1

    def task(start: int, stop: int) -> None:
        for first in range(start, stop, step):
            rows = slice(first, min(first + step, stop))
            sums = np.empty((len(outs), rows.stop - first, width))
            for total, part in zip(sums, parts, strict=True):
                for number, block in enumerate(blocks):
                    _multiply_add(block[rows], width, 1, part[number], total, number > 0)
            for out, total in zip(outs, sums, strict=True):
                out[rows] = total

    parallel_for(task, range(n), mixes.size / 4, threads)


@kernel
def _multiply_add(
    left: np.ndarray, down: int, across: int, right: np.ndarray, out: np.ndarray, add: bool
) -> None:
    """Set `out` to A @ right, or `add` that. A[i, t] is `i * down + t * across` into `left`."""
    last, (depth, width) = len(out) - 1, right.shape
    for first in range(0, depth, _CACHED_ROWS):
        for a in range(0, last + 1, 4):
            b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
            for j in range(0, width, LANES):
                p = q = r = s = splat(0.0, LANES)
                if add or first:
                    p, q = load(out, a * width + j, LANES), load(out, b * width + j, LANES)
                    r, s = load(out, c * width + j, LANES), load(out, d * width + j, LANES)
                for t in range(first, min(first + _CACHED_ROWS, depth)):
                    row, at = load(right, t * width + j, LANES), t * across
                    p = fma(row, item(left, a * down + at), p)
                    q = fma(row, item(left, b * down + at), q)
                    r = fma(row, item(left, c * down + at), r)
                    s = fma(row, item(left, d * down + at), s)
                store(out, a * width + j, p)
                store(out, b * width + j, q)
                store(out, c * width + j, r)
                store(out, d * width + j, s)
