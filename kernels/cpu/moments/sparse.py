"""Products with sparse rows, in float64. Centring is a correction of rank one, made afterwards.

That would cancel the digits of a column whose mean is far above its spread, such as a timestamp.
Nearly every row stores such a column, so it is centred first and multiplied as a dense one.
"""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from fastcluster_engine.kernels.cpu.moments.registers import as_float64, store_some
from fastcluster_engine.kernels.cpu.sparse.rows import SparseRows
from fastcluster_engine.kernels.generic.lapack import unthreaded_product
from fastcluster_engine.kernels.protocol.moments import Moments
from fastcluster_engine.kernels.runtime import spin_scheduler
from fastcluster_engine.kernels.runtime.arena import aligned, round_up
from fastcluster_engine.kernels.runtime.jit import inlined, kernel
from fastcluster_engine.kernels.runtime.loads import address_of, prefetch
from fastcluster_engine.kernels.runtime.parallel import parallel_for, parallel_reduce
from fastcluster_engine.kernels.runtime.pool import add_in_place, summing_spans
from fastcluster_engine.kernels.runtime.simd import (
    accumulate,
    fma,
    item,
    lane,
    load,
    put,
    splat,
    store,
)
from fastcluster_engine.kernels.runtime.spin_scheduler import load_args, worker_count
from fastcluster_engine.kernels.runtime.target import LINE

_MAX_UNMERGED_VALUES = 2**18
"""Partial sums that may wait to be merged, beyond those of one piece for each thread."""
_PREFETCH_BYTES = 16 * LINE
"""Bytes by which the prefetching of entries leads their use."""
_MAX_MEAN_RATIO = 256
"""A column is centred first if |mean| > 256 |x - mean| in a product, or mean**2 > 256 variances in
the scatter. This bounds the digits that the other columns lose to cancellation."""


@inlined
def _entries(
    starts: np.ndarray, columns: np.ndarray, values: np.ndarray, i: int
) -> tuple[int, int]:
    """Where row i's entries begin and end. Those of later rows are prefetched."""
    begin, end = item(starts, i), item(starts, i + 1)
    for at in range(begin, end, LINE // values.itemsize):
        prefetch(address_of(columns, at) + _PREFETCH_BYTES)
        prefetch(address_of(values, at) + _PREFETCH_BYTES)
    return begin, end


class _Tasks(NamedTuple):
    project: spin_scheduler.Task
    rmatmul: spin_scheduler.Task
    merge: spin_scheduler.Task


@cache
def _tasks(lanes: int) -> _Tasks:
    """The tasks for dense matrices that are taken `lanes` columns at a time."""

    def project(args: Any, worker: int, start: int, stop: int) -> None:
        """Set rows of `out` to origin + csr @ table."""
        (starts, columns, values), table, origin, out = load_args(args)
        step, m = table.shape[1], out.shape[1]
        for i in range(start, stop):
            begin, end = _entries(starts, columns, values, i)
            for j in range(0, m, lanes):
                a = b = c = splat(0.0, lanes)  # Four sums take turns, to hide each one's latency.
                d = load(origin, j, lanes)
                for at in range(begin, end - 3, 4):
                    four = as_float64(load(values, at, 4))
                    for turn in range(4):
                        row = as_float64(load(table, item(columns, at + turn) * step + j, lanes))
                        a, b, c, d = b, c, d, fma(row, lane(four, turn), a)
                for at in range(end - (end - begin & 3), end):
                    row = as_float64(load(table, item(columns, at) * step + j, lanes))
                    a = fma(row, item(values, at), a)
                store_some(out, i * m + j, a + b + (c + d), m - j)

    def rmatmul(args: Any, worker: int, start: int, stop: int) -> None:
        """Set each of `sums` to csr.T @ coefficients for its rows, and then their sum."""
        (starts, columns, values), coefficients, bounds, sums = load_args(args)
        for piece in range(start, stop):
            out = sums[piece]
            for at in range(0, out.size, lanes):
                store(out, at, splat(0.0, lanes))
            for i in range(item(bounds, piece), item(bounds, piece + 1)):
                row = load(coefficients, i * lanes, lanes)
                accumulate(out, out.size - lanes, row)
                begin, end = _entries(starts, columns, values, i)
                for at in range(begin, end):
                    to = item(columns, at) * lanes
                    store(out, to, fma(row, item(values, at), load(out, to, lanes)))

    def merge(args: Any, worker: int, start: int, stop: int) -> None:
        """Add each of `sums`, less the centre times its last row, to `out` from `column`."""
        sums, centre, column, fresh, out = load_args(args)
        size, m = sums.shape[1] * lanes, out.shape[1]
        for piece in range(len(sums)):
            weights = 0 - load(sums, (piece + 1) * size - lanes, lanes)
            for i in range(start, stop):
                row = fma(weights, item(centre, i), load(sums, piece * size + i * lanes, lanes))
                if piece or not fresh:
                    row += load(out, i * m + column, lanes)
                store(out, i * m + column, row)

    return _Tasks(project=project, rmatmul=rmatmul, merge=merge)


@kernel
def _scatter(csr: Any, start: int, stop: int, out: np.ndarray) -> None:
    """Add each product of two of a row's values to one side of `out`, and the values to row d."""
    (starts, columns, values), d = csr, out.shape[1]
    for i in range(start, stop):
        end = item(starts, i + 1)
        for one in range(item(starts, i), end):
            column, value = item(columns, one), np.float64(item(values, one))
            put(out, d * d + column, item(out, d * d + column) + value)
            for other in range(one, end):
                at = column * d + item(columns, other)
                put(out, at, item(out, at) + value * item(values, other))


def _csr(rows: SparseRows) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    stored = rows.stored
    return stored.starts, stored.columns, stored.values


def _lanes(m: int, dtype: Any) -> int:
    """A power of two of columns, which take at most a cache line."""
    return min(max(1 << (m - 1).bit_length(), 2), LINE // np.dtype(dtype).itemsize)


def _padded(matrix: np.ndarray, lanes: int, dtype: Any) -> np.ndarray:
    """The matrix with rows of whole vectors, none of which straddles two cache lines."""
    (height, m), flags = matrix.shape, matrix.flags
    fits = matrix.dtype == dtype and flags.c_contiguous and flags.writeable and m % lanes == 0
    if fits and matrix.ctypes.data % (lanes * matrix.itemsize) == 0:
        return matrix
    padded = aligned((height, round_up(m, lanes)), dtype)
    padded[:, :m] = matrix
    return padded


def _empty_aligned(*shape: int) -> np.ndarray:
    """Float64 `aligned`, without the zeros: writing those would take as long as a merge."""
    memory = np.empty(8 * math.prod(shape) + LINE, np.uint8)
    return np.ndarray(shape, np.float64, memory, -memory.ctypes.data % LINE)


def _cost(rows: SparseRows) -> float:
    """For a row and a vector of columns."""
    return 20 + 3 * rows.row_length


@np.errstate(all="ignore")
def project(
    rows: SparseRows,
    centre: np.ndarray,
    matrix: np.ndarray,
    shift: Any,
    out: np.ndarray,
    threads: int,
) -> None:
    """Set `out` to (rows - centre) @ matrix + shift."""
    if len(far := _far_columns(rows, centre)):
        near = matrix.copy()
        near[far] = 0
        _project(rows, centre, near, shift, out, threads)
        out += unthreaded_product(_centred_columns(rows, centre, far, threads), matrix[far])
    else:
        _project(rows, centre, matrix, shift, out, threads)


def _far_columns(rows: SparseRows, centre: np.ndarray) -> np.ndarray:
    """The columns whose mean is far above their spread, as judged by the middle row."""
    (starts, columns, values), middle = _csr(rows), rows.shape[0] // 2
    span = slice(starts[middle], starts[middle + 1])
    means = centre[columns[span]]
    return columns[span][_MAX_MEAN_RATIO * abs(values[span] - means) < abs(means)]


def _centred_columns(
    rows: SparseRows, centre: np.ndarray, columns: np.ndarray, threads: int
) -> np.ndarray:
    """These columns of rows - centre, dense."""
    (n, d), count = rows.shape, len(columns)
    units, out = np.zeros((d, count)), np.empty((n, count))
    units[columns, np.arange(count)] = 1
    _project(rows, centre, units, 0.0, out, threads)
    return out


def _project(
    rows: SparseRows,
    centre: np.ndarray,
    matrix: np.ndarray,
    shift: Any,
    out: np.ndarray,
    threads: int,
) -> None:
    (n, m), lanes = out.shape, _lanes(out.shape[1], matrix.dtype)
    table = _padded(matrix, lanes, matrix.dtype)
    origin = -unthreaded_product(centre[None], table)[0]
    cost = _cost(rows) * max(table.shape[1] // lanes, 1)
    origin[:m] += shift
    args = _csr(rows), table, origin, out
    parallel_for(_tasks(lanes).project, range(n), cost, worker_count(n, cost, threads), args=args)


def rmatmul(
    rows: SparseRows, centre: np.ndarray, coefficients: np.ndarray, threads: int
) -> np.ndarray:
    """Implements `MomentKernels.rmatmul`."""
    out = _rmatmul(rows, centre, coefficients, threads)
    if len(far := _far_columns(rows, centre)):
        out[far] = unthreaded_product(_centred_columns(rows, centre, far, threads).T, coefficients)
    return out


def _rmatmul(
    rows: SparseRows, centre: np.ndarray, coefficients: np.ndarray, threads: int
) -> np.ndarray:
    """Pieces of rows are summed apart, and merged in order."""
    (n, d), m, csr = rows.shape, coefficients.shape[1], _csr(rows)
    lanes, centre = _lanes(m, np.float64), np.require(centre, requirements=["C", "W"])
    multiply, merge = _tasks(lanes).rmatmul, _tasks(lanes).merge
    cuts = summing_spans(n, _cost(rows), d * lanes)
    bounds, cost = np.array([*(start for start, _ in cuts), n]), cuts[0][1] * _cost(rows)
    workers = worker_count(len(cuts), cost, threads)
    held = min(len(cuts), max(workers, _MAX_UNMERGED_VALUES // (d * lanes)))
    sums, out = _empty_aligned(held, d + 1, lanes), _empty_aligned(d, round_up(m, lanes))
    for j in range(0, m, lanes):
        strip = _padded(coefficients[:, j : j + lanes], lanes, np.float64)
        for first in range(0, len(cuts), held):
            count = min(held, len(cuts) - first)
            parallel_for(
                multiply, range(count), cost, workers, args=(csr, strip, bounds[first:], sums)
            )
            parallel_for(
                merge,
                range(d),
                count * lanes,
                workers,
                args=(sums[:count], centre, j, first == 0, out),
            )
    return out[:, :m]


@np.errstate(all="ignore")
def moments(rows: SparseRows, threads: int) -> Moments:
    """Implements `MomentKernels.moments`."""
    n, d = rows.shape

    def task(_: Any, start: int, stop: int) -> np.ndarray:
        out = np.zeros((d + 1, d))
        _scatter(_csr(rows), start, stop, out)
        return out

    sums = parallel_reduce(
        task, summing_spans(n, (3 + rows.row_length) ** 2, d * d), threads, merge=add_in_place
    )
    products = sums[:d] + sums[:d].T
    np.fill_diagonal(products, sums.diagonal())
    mean, about = sums[d] / n, np.zeros(d)
    far = np.flatnonzero(_MAX_MEAN_RATIO * (products.diagonal() / n - mean**2) < mean**2)
    if len(far):
        about[far] = rows.take(np.array([n // 2]))[0, far]
        about[far] += _centred_columns(rows, about, far, threads).mean(axis=0)
        centred = _centred_columns(rows, about, far, threads)
        across = _rmatmul(rows, about, centred, threads)
        across[far] = centred.T @ centred
        products[:, far], products[far], sums[d, far] = across, across.T, centred.sum(axis=0)
    return Moments.about(about[None], np.array([float(n)]), sums[d:], products[None])
