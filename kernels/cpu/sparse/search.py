"""A sparse row against all points: screened in float32, then measured, then decided.

The screen scores a point c as |c|^2 / 2 - x.c, which is half the distance less |x|^2 / 2. With m
stored values, the float32 product is within (m + 4) * 2**-23 * |x| * |c| of the true one, by
Cauchy-Schwarz; the margin doubles that, since |x| is itself a float32 sum. The few other float32
steps, and the deciding distance's own rounding, are within `ScreenTable.share` of
(|x|^2 + |c|^2) / 2. Underflow is within `_UNDERFLOW_ERROR` and the same share.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastcluster_engine.kernels.cpu.sparse.distances import CANCELLED, doubt, exact_sqdist, measure
from fastcluster_engine.kernels.cpu.sparse.points import NARROW, DensePoints, ScreenTable
from fastcluster_engine.kernels.cpu.sparse.rows import (
    SparseRows,
    Stored,
    entry_or,
    open_row,
    value_at,
)
from fastcluster_engine.kernels.runtime.jit import inlined, kernel
from fastcluster_engine.kernels.runtime.loads import address_of, prefetch
from fastcluster_engine.kernels.runtime.simd import (
    bits,
    fma,
    item,
    least_lane,
    load,
    lowest_bit,
    minimum,
    put,
    splat,
    store,
)
from fastcluster_engine.kernels.runtime.spin_scheduler import load_args
from fastcluster_engine.kernels.runtime.target import DOUBLES, FLOATS

UNDECIDED = -2
"""The label of a row that only the deciding distance can settle."""

# Constants of the proof.
_UNDERFLOW_ERROR = 2.0**-80
_MAX_ROW_VALUES = 2**22
"""The most stored values in a row for which the bound on a product holds."""

_PREFETCH_VALUES = 64
"""Speed knob: how far ahead the table is prefetched, fitted on tables that overflow the caches."""


class SearchScratch(NamedTuple):
    """For each worker and place: a float32 score, an int32 candidate and a float64 bound."""

    scores: np.ndarray
    found: np.ndarray
    lows: np.ndarray


class NearestArgs(NamedTuple):
    """The arguments of `find_nearest`."""

    stored: Stored
    dense: DensePoints
    screen: ScreenTable
    listed: Stored
    scratch: SearchScratch
    labels: np.ndarray


class MatrixArgs(NamedTuple):
    """The arguments of `fill_matrix`."""

    stored: Stored
    dense: DensePoints
    table: np.ndarray
    scratch: np.ndarray
    root: bool
    out: np.ndarray


@inlined
def _entry(stored: Stored, slots: np.ndarray, at: int, places: int) -> tuple[int, int]:
    """Where an entry's row of a table starts, and where that of a later entry does."""
    column = item(stored.columns, at)
    later = item(stored.columns, min(at + _PREFETCH_VALUES, len(stored.columns) - 1))
    return entry_or(slots, column, column) * places, entry_or(slots, later, later) * places


def _multiplier(lanes: int) -> Any:
    """`multiply`, for a type whose vectors have this length."""

    @inlined
    def multiply(
        stored: Stored, slots: np.ndarray, row: int, scale: float, table: Any, out: np.ndarray
    ) -> Any:
        """Set `out` to the scaled row's products with the table. Returns its squared length."""
        (start, stop, factor), places, kind = open_row(stored, row), table.shape[1], out.dtype.type
        square = zero = kind(0)
        if places == NARROW:
            few = splat(zero, NARROW)
            for at in range(start, stop):
                x = kind(value_at(stored, at, factor * scale))
                first, later = _entry(stored, slots, at, NARROW)
                prefetch(address_of(table, later))
                few, square = few + load(table, first, NARROW) * x, square + x * x
            store(out, 0, few)
            return square
        for place in range(0, places, 4 * lanes):
            left, square = places - place, zero
            a = b = c = d = splat(zero, lanes)
            for at in range(start, stop):
                x = kind(value_at(stored, at, factor * scale))
                first, later = _entry(stored, slots, at, places)
                first, later = first + place, later + place
                prefetch(address_of(table, later))
                a, square = fma(load(table, first, lanes), x, a), square + x * x
                if left > lanes:
                    prefetch(address_of(table, later + lanes))
                    b = fma(load(table, first + lanes, lanes), x, b)
                if left > 2 * lanes:
                    prefetch(address_of(table, later + 2 * lanes))
                    c = fma(load(table, first + 2 * lanes, lanes), x, c)
                if left > 3 * lanes:
                    prefetch(address_of(table, later + 3 * lanes))
                    d = fma(load(table, first + 3 * lanes, lanes), x, d)
            store(out, place, a)
            store(out, place + lanes, b)
            store(out, place + 2 * lanes, c)
            store(out, place + 3 * lanes, d)
        return square

    return multiply


_multiply_floats, multiply_doubles = _multiplier(FLOATS), _multiplier(DOUBLES)


@inlined
def _candidates(
    stored: Stored,
    row: int,
    dense: DensePoints,
    screen: ScreenTable,
    limit: float,
    scores: Any,
    found: Any,
) -> int:
    """List the points that may be within `limit`, or for NaN may be nearest.

    Returns how many, or -1 for the only point there is, when its distance may not be finite.
    """
    start, stop, _ = open_row(stored, row)
    square = _multiply_floats(stored, dense.slots, row, screen.scale, screen.table, scores)
    error, share = np.float32(stop - start + 4) * np.float32(2.0**-22), screen.share
    reach, lowest = error * np.sqrt(square), splat(np.float32(np.inf), FLOATS)
    for place in range(0, len(screen.half_squares), FLOATS):
        half_squares = load(screen.half_squares, place, FLOATS)
        margin = fma(load(screen.lengths, place, FLOATS), reach, half_squares * share)
        score = half_squares - load(scores, place, FLOATS)
        store(scores, place, score - margin)
        lowest = minimum(score + margin, lowest)
    bound = least_lane(lowest)
    if not math.isnan(limit):
        within = limit * screen.scale * screen.scale * (0.5 + share)
        bound = np.float32(within - square * (0.5 - error))
    bounded = square < screen.max_sqnorm and stop - start < _MAX_ROW_VALUES
    bound += square * share + np.float32(_UNDERFLOW_ERROR)
    bound = bound if bounded else np.float32(np.inf)

    count, k = 0, len(dense.values)
    for place in range(0, k, FLOATS):
        left = ~bits(load(scores, place, FLOATS) > bound) & ((1 << min(FLOATS, k - place)) - 1)
        put(found, count, place + lowest_bit(left | 1 << FLOATS))  # No branch for none or one.
        count, left = count + (left != 0), left & (left - 1)
        while left:
            put(found, count, place + lowest_bit(left))
            count, left = count + 1, left & (left - 1)
    return count if bounded or count != 1 else -1


def find_nearest(job: Any, worker: int, start: int, stop: int) -> None:
    """Label each row, with -1 if no distance is finite.

    If no points are `listed`, a row that needs them is left UNDECIDED; else rows are in order.
    """
    args = load_args(job)
    stored, dense, screen = args.stored, args.dense, args.screen
    listed, own = args.listed, args.scratch
    scores, found, lows = own.scores[worker], own.found[worker], own.lows[worker]
    for row in range(start, stop):
        count = _candidates(stored, row, dense, screen, np.nan, scores, found)
        best, label, left = np.inf, item(found, 0), 0
        if count != 1:
            for i in range(abs(count)):
                measured = measure(stored, row, dense, item(found, i))
                error = doubt(measured, dense, item(found, i))
                put(lows, i, measured - error)
                if measured + error < best:
                    best = measured + error
            for i in range(abs(count)):
                put(found, left, item(found, i))
                left += not item(lows, i) > best
            label = item(found, 0) if left == 1 and best < np.inf else UNDECIDED
        if label == UNDECIDED and len(listed.starts):
            best, label = np.inf, -1
            for i in range(left):
                distance = exact_sqdist(stored, row, listed, item(found, i))
                if distance < best:
                    best, label = distance, item(found, i)
        put(args.labels, row, label)


@kernel
def find_closer(
    stored: Stored,
    dense: DensePoints,
    screen: ScreenTable,
    listed: Stored,
    scratch: SearchScratch,
    limits: np.ndarray,
    pairs: tuple[np.ndarray, np.ndarray, np.ndarray],
    row: int,
) -> tuple[int, int]:
    """From `row` on, list (point, row, distance) below the row's limit while `pairs` has room.

    Rows are in order. Returns the row that it reached, and the number of pairs.
    """
    count, scores, found = 0, scratch.scores[0], scratch.found[0]
    while row < len(limits) and count + len(dense.values) <= len(pairs[0]):
        limit = item(limits, row)
        for i in range(abs(_candidates(stored, row, dense, screen, limit, scores, found))):
            distance = exact_sqdist(stored, row, listed, item(found, i))
            put(pairs[0], count, item(found, i))
            put(pairs[1], count, row)
            put(pairs[2], count, distance)
            count += distance < limit
        row += 1
    return row, count


def fill_matrix(job: Any, worker: int, start: int, stop: int) -> None:
    """Set `out` to each row's squared distance from every point, or its `root`, to rounding."""
    args = load_args(job)
    stored, dense, table, root, out = args.stored, args.dense, args.table, args.root, args.out
    k, squares = len(dense.values), args.scratch[worker]
    for row in range(start, stop):
        square, doubtful = multiply_doubles(stored, dense.slots, row, 1.0, table, squares), False
        for c in range(k):
            lengths = square + item(dense.high, c)
            put(squares, c, lengths - 2 * item(squares, c))
            doubtful |= not item(squares, c) >= CANCELLED * lengths
        if doubtful:
            for c in range(k):
                if not item(squares, c) >= CANCELLED * (square + item(dense.high, c)):
                    put(squares, c, measure(stored, row, dense, c))
        for c in range(k):
            put(out, row * k + c, math.sqrt(item(squares, c)) if root else item(squares, c))


def screen_cost(rows: SparseRows, places: int) -> float:
    """Cycles for a row, each of whose values leads to lines outside the core's caches."""
    return 40 + 3 * (1 + places / FLOATS) * (rows.row_length + 1)


def worker_rows(workers: int, places: int, kind: Any) -> np.ndarray:
    """A row for each worker, with room for products that are stored four vectors at a time.

    What is spare also keeps two workers from sharing a line of the cache.
    """
    return np.empty((workers, places + 6 * FLOATS), kind)


def make_scratch(workers: int, places: int) -> SearchScratch:
    scores, found = worker_rows(workers, places, np.float32), worker_rows(workers, places, np.int32)
    return SearchScratch(scores, found, worker_rows(workers, places, np.float64))
