"""A sparse row's distance from one point: to rounding, and by the deciding formula."""

from typing import Any

import numpy as np

from fastcluster_engine.kernels.cpu.sparse.points import DensePoints, add_exactly
from fastcluster_engine.kernels.cpu.sparse.rows import (
    ROWS_AHEAD,
    SparseRows,
    Stored,
    entry_or,
    load_entries,
    open_row,
    prefetch_rows,
    value_at,
)
from fastcluster_engine.kernels.runtime.jit import device_function, kernel
from fastcluster_engine.kernels.runtime.parallel import parallel_for
from fastcluster_engine.kernels.runtime.simd import (
    convert,
    fma,
    gather,
    item,
    lane,
    load,
    put,
    splat,
    store,
    total,
    where,
)
from fastcluster_engine.kernels.runtime.spin_scheduler import load_args, worker_count
from fastcluster_engine.kernels.runtime.target import DOUBLES, LANES

# Speed knobs.
TILE_COLUMNS = 128
"""Columns of a tile that are made dense at a time: they stay in the first-level cache."""
MERGE_COST, _MEASURE_COST = 7.0, 3.0
"""Cycles for each stored value in `exact_sqdist`, and in `measure_rows`."""
TILE_COLUMN_COST, TILE_VALUE_COST = 1 / 6, 20.0
"""Cycles in `decide_together` for each column of a row, and for each of its stored values."""

CANCELLED = 2.0**-8
"""A distance below this share of the squared lengths that it came from is measured with care."""


@device_function
def measure(stored: Stored, row: int, dense: DensePoints, c: int) -> float:
    """The sum of the deciding distance's terms, in another order, from the row's columns alone.

    The terms of the other columns are the point's squared length less its squares on the row's
    columns. That difference can cancel, so it is taken in twice the precision.
    """
    inside, high, low, met = 0.0, item(dense.high, c), item(dense.low, c), 0
    first, (start, stop, factor) = c * dense.values.shape[1], open_row(stored, row)
    for at in range(start, stop):
        column = item(stored.columns, at)
        value = np.float64(item(dense.values, first + entry_or(dense.slots, column, column)))
        difference = value_at(stored, at, factor) - value
        inside += difference * difference
        high, low = add_exactly(high, low, -(value * value))
        met += value != 0
    return inside if met == item(dense.counts, c) else inside + abs(high + low)


@device_function
def doubt(measured: float, dense: DensePoints, c: int) -> float:
    """How far the deciding distance can be from what `measure` gave.

    Both add the same terms, none negative, so each is within width * 2**-53 of their sum,
    relatively. The two-sums leave the square of twice that share of the point's squared length.
    """
    share = (dense.width + 32) * 2.0**-51
    return share * (measured + share * item(dense.high, c))


@device_function
def exact_sqdist(stored: Stored, row: int, listed: Stored, c: int) -> float:
    """The deciding distance of a row from a listed point, both in order.

    A column that is zero in both adds exactly nothing, so merging the lists gives the same bits.
    """
    (i, i_end, factor), (j, j_end, other) = open_row(stored, row), open_row(listed, c)
    square = 0.0
    while i < i_end and j < j_end:
        ours = item(stored.columns, i) <= item(listed.columns, j)
        theirs = item(listed.columns, j) <= item(stored.columns, i)
        # Products with 0 and 1 stand for branches, which could not be predicted.
        difference = value_at(stored, i, factor) * ours - value_at(listed, j, other) * theirs
        square += difference * difference
        i, j = i + ours, j + theirs
    for at in range(i, i_end):
        square += value_at(stored, at, factor) ** 2
    for at in range(j, j_end):
        square += value_at(listed, at, other) ** 2
    return square


def measure_rows(
    rows: SparseRows,
    numbers: np.ndarray,
    dense: DensePoints,
    labels: np.ndarray,
    out: np.ndarray,
    threads: int,
) -> None:
    """Set `out[numbers[i]]` to that row's distance from the point `labels[i]`, to rounding.

    The points have all columns.
    """
    n, cost = len(labels), _MEASURE_COST * (rows.row_length + DOUBLES)
    job = rows.stored, numbers, dense, labels, out
    parallel_for(_measure_each, range(n), cost, worker_count(n, cost, threads), args=job)


def _measure_each(job: Any, _: int, start: int, stop: int) -> None:
    stored, numbers, dense, labels, out = load_args(job)
    for i in range(start, stop):
        if len(numbers):
            near, far = min(i + ROWS_AHEAD, stop - 1), min(i + 2 * ROWS_AHEAD, stop - 1)
            prefetch_rows(stored, item(numbers, near), item(numbers, far))
        row, c = entry_or(numbers, i, i), item(labels, i)
        (first, end, factor), point = open_row(stored, row), dense.values[c]
        excess = splat(0.0, DOUBLES)
        for at in range(first, end, DOUBLES):
            columns, x, inside = load_entries(stored, at, end, factor)
            value = where(inside, convert(gather(point, columns), np.float64), 0.0)
            excess = fma(x, x - value * 2.0, excess)
        square = total(excess) + item(dense.high, c)
        if not CANCELLED * item(dense.high, c) < square < np.inf:
            square = measure(stored, row, dense, c)
        put(out, row, square)


@kernel
def decide_each(stored: Stored, listed: Stored, labels: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(out)):
        put(out, row, exact_sqdist(stored, row, listed, item(labels, row)))


@kernel
def decide_together(
    stored: Stored, point: np.ndarray, scratch: tuple[np.ndarray, np.ndarray], out: np.ndarray
) -> None:
    """The deciding distances of ordered rows from one dense point, with a row in each lane.

    Beside `decide_each`, it saves 79% of trimmed k-means on 5,000 documents (0.7 s).
    `scratch` is a (TILE_COLUMNS, LANES) tile of zeros, which is left so, and LANES int64 cursors.
    """
    tile, cursors = scratch
    for first in range(0, len(out), LANES):
        rows, square = min(LANES, len(out) - first), splat(0.0, LANES)
        for i in range(rows):
            put(cursors, i, item(stored.starts, first + i))
        for low in range(0, len(point), TILE_COLUMNS):
            high = min(low + TILE_COLUMNS, len(point))
            for i in range(rows):
                at, (_, end, factor) = item(cursors, i), open_row(stored, first + i)
                while at < end and item(stored.columns, at) < high:
                    j = item(stored.columns, at) - low
                    put(tile, j * LANES + i, value_at(stored, at, factor))
                    at += 1
                put(cursors, i, at)
            for j in range(high - low):
                difference = load(tile, j * LANES, LANES) - item(point, low + j)
                store(tile, j * LANES, splat(0.0, LANES))
                square += difference * difference
        for i in range(rows):
            put(out, first + i, lane(square, i))
