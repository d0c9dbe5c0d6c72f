"""Projecting rows, a tile of them at a time. A row has a lane, so few columns waste none."""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils

from fastcluster_engine.kernels.cpu.moments.products import two_registers
from fastcluster_engine.kernels.cpu.moments.registers import (
    Memory,
    fill_lanes,
    per_register,
    register_lanes,
    transposed,
)
from fastcluster_engine.kernels.cpu.rows.row_reader import (
    ROW_BYTES,
    STRIDE,
    plain_address,
    read_tile,
)
from fastcluster_engine.kernels.runtime.arena import aligned, round_up
from fastcluster_engine.kernels.runtime.emit import I64, Vector, instruction
from fastcluster_engine.kernels.runtime.loads import address_of
from fastcluster_engine.kernels.runtime.parallel import parallel_for
from fastcluster_engine.kernels.runtime.simd import item, put, store
from fastcluster_engine.kernels.runtime.spin_scheduler import load_args, worker_count
from fastcluster_engine.kernels.runtime.target import LINE, PANEL

_COLUMNS_AT_ONCE = 256
"""Few enough that their part of the tile stays in the first-level cache."""
_OUTPUTS_AT_ONCE = 48
"""A multiple of PANEL, and of any register's lanes."""


@np.errstate(all="ignore")
def project(
    source: np.ndarray,
    centre: np.ndarray,
    matrix: np.ndarray,
    shift: Any,
    out: np.ndarray,
    threads: int,
) -> None:
    """Set `out` to (rows - centre) @ matrix + shift. The source's tiles have the matrix's type."""
    (n, m), d, dtype = out.shape, len(matrix), matrix.dtype
    lanes, columns = 2 * per_register(dtype), np.zeros((round_up(m, PANEL), d), dtype)
    columns[:m] = matrix.T
    # Rows subtract the centre rounded to their type, and the remainder is projected once.
    origin, starts = centre.astype(dtype).astype(np.float64), np.zeros(len(columns))
    starts[:m] = shift
    if dtype != origin.dtype:
        starts += np.einsum("ij,j", columns, (origin - centre).astype(dtype))
    cost = 4 + (d + m) / 2 + columns.size / lanes
    workers = worker_count(n, cost, threads)
    scratch = (
        np.empty((workers, 2 * lanes), np.int64),
        aligned((workers, d + _OUTPUTS_AT_ONCE, lanes), dtype),
    )
    parallel_for(
        _project,
        range(n),
        cost,
        workers,
        lanes,
        args=(source, origin, columns, starts, *scratch, out),
    )


@instruction
def _store_transposed(sums: Any, out: Any, indices: Any) -> Any:
    """Store a square of `sums`, a register to a side, as rows of `out`.

    `indices` is (the square's start, its start in `out`, the step there, its rows and columns).
    """
    register = Vector(sums.dtype, per_register(sums.dtype))

    def emit(context: Any, b: Any, sums_: Any, out_: Any, indices_: Any) -> None:
        at, to, step, rows, columns = cgutils.unpack_tuple(b, indices_)
        found, result = Memory(context, b, sums, sums_), Memory(context, b, out, out_)
        vector, lanes = context.get_value_type(register), register.lanes
        square = [found.load(vector, at, 2 * lanes * j) for j in range(lanes)]
        for i, row in enumerate(transposed(b, square)):
            with cgutils.if_likely(b, b.icmp_signed("<", I64(i), rows)):
                result.store_some(row, b.add(to, b.mul(step, I64(i))), columns)

    return types.void, emit


def _project(args: Any, worker: int, start: int, stop: int) -> None:
    """A tile's sums follow its d columns. While it is multiplied, the next is fetched."""
    source, origin, columns, starts, lists, tiles, out = load_args(args)
    numbers, tile, m, d = lists[worker], tiles[worker], out.shape[1], columns.shape[1]
    half = register_lanes(tile)
    lanes, size = 2 * half, item(source, ROW_BYTES)
    pace = lanes * size * PANEL // max(columns.size, 1) + 1
    interleaved = size == item(source, STRIDE) and pace <= LINE + 1
    for first in range(start, stop, lanes):
        for i in range(2 * lanes):
            put(numbers, i, min(first + i, stop - 1))
        read_tile(source, numbers, 0, origin, 1.0, tile, not interleaved)
        soon = plain_address(source, first + lanes) if interleaved else address_of(tile, 0)
        for begin in range(0, m, _OUTPUTS_AT_ONCE):
            end = min(len(columns), begin + _OUTPUTS_AT_ONCE)
            for j in range(begin, end):
                store(tile, (d + j - begin) * lanes, fill_lanes(item(starts, j), tile))
            for t in range(0, d, _COLUMNS_AT_ONCE):
                depth = min(_COLUMNS_AT_ONCE, d - t)
                for j in range(begin, end, PANEL):
                    left, right = (columns, j * d + t, d, 1), (tile, t * lanes, lanes)
                    sums = tile, (d + j - begin) * lanes, lanes
                    two_registers(left, right, depth, sums, (soon, pace * interleaved))
                    soon += depth * pace * interleaved
            for i in range(0, min(lanes, stop - first), half):
                for j in range(begin, min(m, end), half):
                    at, to = (d + j - begin) * lanes + i, (first + i) * m + j
                    _store_transposed(tile, out, (at, to, m, stop - first - i, m - j))
