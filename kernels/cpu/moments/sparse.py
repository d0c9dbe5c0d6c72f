"""Products with sparse rows, in float64. Centring is a correction of rank one, made afterwards."""

from typing import Any

import numpy as np

from fastcluster_engine.kernels.cpu import pool
from fastcluster_engine.kernels.cpu.moments.folding import fold, summing_spans
from fastcluster_engine.kernels.cpu.scratch import aligned, round_up
from fastcluster_engine.kernels.cpu.simd import accumulate, fma, item, load, put, store
from fastcluster_engine.kernels.cpu.sparse.rows import SparseRows
from fastcluster_engine.kernels.cpu.target import DOUBLES
from fastcluster_engine.kernels.jit import kernel
from fastcluster_engine.kernels.protocol.moments import Moments


@kernel
def _project(piece: Any, table: np.ndarray, origin: np.ndarray, out: np.ndarray) -> None:
    """Set `out` to origin + piece @ table. All three are a multiple of DOUBLES wide."""
    (starts, columns, values), m = piece, table.shape[1]
    for i in range(len(starts) - 1):
        for j in range(0, m, DOUBLES):
            sums = load(origin, j, DOUBLES)
            for at in range(item(starts, i), item(starts, i + 1)):
                sums = fma(load(table, item(columns, at) * m + j, DOUBLES), item(values, at), sums)
            store(out, i * m + j, sums)


@kernel
def _combine(piece: Any, coefficients: np.ndarray, out: np.ndarray) -> None:
    """Add piece.T @ coefficients to `out`, and the coefficients' sum to its spare last row."""
    (starts, columns, values), m = piece, out.shape[1]
    for i in range(len(starts) - 1):
        for j in range(0, m, DOUBLES):
            row = load(coefficients, i * m + j, DOUBLES)
            accumulate(out, out.size - m + j, row)
            for at in range(item(starts, i), item(starts, i + 1)):
                accumulate(out, item(columns, at) * m + j, row * item(values, at))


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


def _padded(matrix: np.ndarray) -> np.ndarray:
    padded = aligned((len(matrix), round_up(matrix.shape[1], DOUBLES)), np.float64)
    padded[:, : matrix.shape[1]] = matrix
    return padded


def _cost(rows: SparseRows, m: int) -> float:
    return (4 + rows.row_length) * (2 + 3 * m / DOUBLES)


@np.errstate(all="ignore")
def project(
    rows: SparseRows, centre: np.ndarray, matrix: np.ndarray, dtype: np.dtype, threads: int
) -> np.ndarray:
    """Implements `MomentKernels.project`."""
    (n, _), m, table = rows.shape, matrix.shape[1], _padded(matrix)
    origin, out = -np.einsum("j,jm->m", centre, table), np.empty((n, m), dtype)

    @np.errstate(all="ignore")
    def task(_: Any, start: int, stop: int) -> None:
        for span, piece in rows.pieces(start, stop):
            sums = np.empty((span.stop - span.start, table.shape[1]))
            _project(piece, table, origin, sums)
            out[span] = sums[:, :m]

    pool.run(task, pool.even_spans(n, _cost(rows, m)), threads)
    return out


@np.errstate(all="ignore")
def combine(
    rows: SparseRows, centre: np.ndarray, coefficients: np.ndarray, threads: int
) -> np.ndarray:
    """Implements `MomentKernels.combine`."""
    (n, d), m = rows.shape, coefficients.shape[1]

    def task(_: Any, start: int, stop: int) -> np.ndarray:
        out = aligned((d + 1, round_up(m, DOUBLES)), np.float64)
        for span, piece in rows.pieces(start, stop):
            _combine(piece, _padded(coefficients[span]), out)
        return out

    sums = fold(task, summing_spans(n, _cost(rows, m), d * m), threads)
    return sums[:d, :m] - centre[:, None] * sums[d, :m]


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
