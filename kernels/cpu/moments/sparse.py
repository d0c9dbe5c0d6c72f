"""Products with sparse rows, in float64. Centring is a correction of rank one, made afterwards."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np

from fastcluster_engine.kernels.cpu import pool
from fastcluster_engine.kernels.cpu.moments.folding import fold, summing_spans
from fastcluster_engine.kernels.cpu.scratch import aligned, round_up
from fastcluster_engine.kernels.cpu.simd import accumulate, fma, item, load, put, splat, store
from fastcluster_engine.kernels.cpu.sparse.rows import SparseRows
from fastcluster_engine.kernels.cpu.target import DOUBLES
from fastcluster_engine.kernels.host.blas import serial_blas
from fastcluster_engine.kernels.jit import kernel
from fastcluster_engine.kernels.protocol.moments import Moments

_RUN = 4096
"""Rows whose dense results are held in scratch at a time."""
_STORED = (np.float32, np.float64)
"""Types that the kernels read where they are, since converting them costs as much as a product."""


@cache
def _kernels(lanes: int) -> tuple[Any, Any, Any]:
    """The kernels for dense matrices whose rows are a multiple of `lanes` long."""

    def project(csr: Any, first: int, table: Any, origin: Any, out: Any) -> None:
        """Set `out` to origin + csr[first:] @ table."""
        (starts, columns, values), m = csr, table.shape[1]
        for i in range(len(out)):
            begin, end = item(starts, first + i), item(starts, first + i + 1)
            for j in range(0, m, lanes):
                even, odd = load(origin, j, lanes), splat(0.0, lanes)
                for at in range(begin, end - 1, 2):  # Two sums, to hide each one's latency.
                    one, other = item(columns, at) * m + j, item(columns, at + 1) * m + j
                    even = fma(load(table, one, lanes), item(values, at), even)
                    odd = fma(load(table, other, lanes), item(values, at + 1), odd)
                if (end - begin) & 1:
                    last = load(table, item(columns, end - 1) * m + j, lanes)
                    odd = fma(last, item(values, end - 1), odd)
                store(out, i * m + j, even + odd)

    def combine(csr: Any, first: int, coefficients: Any, out: Any) -> None:
        """Add csr[first:].T @ coefficients to `out`, and their sum to its spare last row."""
        (starts, columns, values), m = csr, out.shape[1]
        for i in range(len(coefficients)):
            for j in range(0, m, lanes):
                row = load(coefficients, i * m + j, lanes)
                accumulate(out, out.size - m + j, row)
                for at in range(item(starts, first + i), item(starts, first + i + 1)):
                    accumulate(out, item(columns, at) * m + j, row * item(values, at))

    def recentre(centre: Any, out: Any) -> None:
        """Subtract from each row of `out` its value of `centre` times the spare last row."""
        m = out.shape[1]
        for j in range(0, m, lanes):
            row = load(out, out.size - m + j, lanes)
            for i in range(len(centre)):
                accumulate(out, i * m + j, row * -item(centre, i))

    return kernel(project), kernel(combine), kernel(recentre)


@kernel
def _scatter(piece: Any, out: np.ndarray) -> None:
    """Add each product of two of a row's values to one side of `out`, and the values to row d."""
    (starts, columns, values), d = piece, out.shape[1]
    for i in range(len(starts) - 1):
        for one in range(item(starts, i), item(starts, i + 1)):
            column, value = item(columns, one), item(values, one)
            put(out, d * d + column, item(out, d * d + column) + value)
            for other in range(one, item(starts, i + 1)):
                at = column * d + item(columns, other)
                put(out, at, item(out, at) + value * item(values, other))


def _lanes(m: int) -> int:
    return DOUBLES if m > 4 else 4


def _padded(matrix: np.ndarray) -> np.ndarray:
    height, m = matrix.shape
    if m % _lanes(m) == 0 and matrix.ctypes.data % (8 * _lanes(m)) == 0:
        return np.require(matrix, np.float64, ["C", "W"])
    padded = aligned((height, round_up(m, _lanes(m))), np.float64)
    padded[:, :m] = matrix
    return padded


def _runs(rows: SparseRows, start: int, stop: int) -> Iterator[tuple[slice, Any, int]]:
    """Runs of the rows, each with CSR arrays and the place in those of its first row."""
    arrays = rows.matrix.indptr, rows.matrix.indices, rows.matrix.data
    if arrays[2].dtype in _STORED and all(array.flags.carray for array in arrays):
        for at in range(start, stop, _RUN):
            yield slice(at, min(stop, at + _RUN)), arrays, at
    else:
        for span, piece in rows.pieces(start, stop):
            yield span, tuple(piece), 0


def _cost(rows: SparseRows, m: int) -> float:
    return (4 + rows.row_length) * (1 + 2 * m / DOUBLES)


@serial_blas()
@np.errstate(all="ignore")
def project(
    rows: SparseRows, centre: np.ndarray, matrix: np.ndarray, dtype: np.dtype, threads: int
) -> np.ndarray:
    """Implements `MomentKernels.project`."""
    (n, _), m, table = rows.shape, matrix.shape[1], _padded(matrix)
    origin, out, multiply = -(centre @ table), np.empty((n, m), dtype), _kernels(_lanes(m))[0]

    @np.errstate(all="ignore")
    def task(_: Any, start: int, stop: int) -> None:
        for span, csr, first in _runs(rows, start, stop):
            sums = np.empty((span.stop - span.start, table.shape[1]))
            multiply(csr, first, table, origin, sums)
            out[span] = sums[:, :m]

    pool.run(task, pool.spans(n, _cost(rows, m), threads), threads)
    return out


def combine(
    rows: SparseRows, centre: np.ndarray, coefficients: np.ndarray, threads: int
) -> np.ndarray:
    """Implements `MomentKernels.combine`."""
    (n, d), m = rows.shape, coefficients.shape[1]
    _, multiply, recentre = _kernels(_lanes(m))

    def task(_: Any, start: int, stop: int) -> np.ndarray:
        out = aligned((d + 1, round_up(m, _lanes(m))), np.float64)
        for span, csr, first in _runs(rows, start, stop):
            multiply(csr, first, _padded(coefficients[span]), out)
        return out

    sums = fold(task, summing_spans(n, _cost(rows, m), d * m), threads)
    recentre(np.require(centre, requirements=["C", "W"]), sums)
    return sums[:d, :m]


@np.errstate(all="ignore")
def moments(rows: SparseRows, threads: int) -> Moments:
    """Implements `MomentKernels.moments`, with rounding relative to the values themselves."""
    n, d = rows.shape

    def task(_: Any, start: int, stop: int) -> np.ndarray:
        out = np.zeros((d + 1, d))
        for _, piece in rows.pieces(start, stop):
            _scatter(piece, out)
        return out

    sums = fold(task, summing_spans(n, (3 + rows.row_length) ** 2, d * d), threads)
    products = sums[:d] + sums[:d].T
    np.fill_diagonal(products, sums.diagonal())
    return Moments.about(np.zeros((1, d)), np.array([float(n)]), sums[d:], products[None])
