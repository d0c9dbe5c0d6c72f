"""Sums over the stored values: by cluster in fixed point, and by column for the survey."""

from functools import reduce
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numba import types

from fastcluster_engine.kernels.cpu.fixed_point import split_digit
from fastcluster_engine.kernels.cpu.sparse.points import unfilled
from fastcluster_engine.kernels.cpu.sparse.rows import (
    ALL,
    SparseRows,
    Stored,
    entry_or,
    load_entries,
    open_row,
    prefetch_rows,
    value_at,
)
from fastcluster_engine.kernels.protocol.rows import ONES, ColumnStats
from fastcluster_engine.kernels.runtime import pool
from fastcluster_engine.kernels.runtime.emit import I32, Index, instruction, pointer
from fastcluster_engine.kernels.runtime.jit import device_function, inlined, kernel
from fastcluster_engine.kernels.runtime.loads import address_of, prefetch
from fastcluster_engine.kernels.runtime.parallel import parallel_for, parallel_reduce
from fastcluster_engine.kernels.runtime.simd import (
    bits,
    convert,
    gather,
    item,
    load,
    lowest_bit,
    put,
    splat,
)
from fastcluster_engine.kernels.runtime.spin_scheduler import load_args, worker_count
from fastcluster_engine.kernels.runtime.target import DOUBLES, FLOATS

_COUNT, _ORIGIN, _SUM, _SQUARES, _LARGEST, _SMALLEST = range(6)
_STATS = 6
"""The statistics that the survey keeps for each column, and their places."""
_MAX_SURVEY_PARTS = 16

# Speed knobs.
_PREFETCH_VALUES = 24
"""Stored values by which a table of the columns is prefetched."""
_ADD_CYCLES = 6.0
"""Cycles to add a stored value to a sum."""
_CYCLES_PER_SCAN = 20
"""Each share of the sums scans all labels, so there is one share for every 20 cycles a row."""
_QUEUE = 256
"""Moving rows that are listed before they are read, so that they can be prefetched."""


class SlottedSums(NamedTuple):
    """Fixed-point sums that may have only some of the columns."""

    words: np.ndarray
    slots: np.ndarray
    """Each column's place in the sums, or ALL."""
    factors: np.ndarray
    """The scale's, by slot."""
    base: float


class _Moves(NamedTuple):
    """The arguments of `move_rows`, for the places `start:stop` among its numbers and labels."""

    stored: Stored
    weights: np.ndarray
    numbers: np.ndarray
    old: np.ndarray
    new: np.ndarray
    sums: SlottedSums
    start: int
    stop: int


@inlined
def _add(sums: SlottedSums, label: int, slots: Any, terms: Any) -> None:
    words, width = sums.words, len(sums.factors)
    digits, rest = split_digit(terms, gather(sums.factors, slots))
    for word in range(label * words.shape[1], (label + 1) * words.shape[1]):
        _scatter_add(words, word * width, slots, digits)
        if not bits(rest != 0):  # The next word would be more cache misses.
            break
        digits, rest = split_digit(rest, sums.base)


@instruction
def _scatter_add(array: Any, at: Index, offsets: Any, vector: Any) -> Any:
    """Add each integer lane in turn to the element at its offset from `at`."""

    def emit(context: Any, builder: Any, values: Any, at: Any, places: Any, terms: Any) -> None:
        for lane in map(I32, range(vector.lanes)):
            place = builder.extract_element(places, lane)
            place = builder.add(at, context.cast(builder, place, offsets.dtype, types.intp))
            where = pointer(context, builder, array, values, place)
            term = builder.extract_element(terms, lane)
            builder.store(builder.add(builder.load(where), term), where)

    return types.void, emit


@device_function
def _add_row(stored: Stored, row: int, weight: float, sums: SlottedSums, label: int) -> None:
    (start, stop, factor), slots = open_row(stored, row), sums.slots
    for at in range(start, stop, DOUBLES):
        columns, values, _ = load_entries(stored, at, stop, factor)
        places = gather(slots, columns) if len(slots) else convert(columns, np.int32)
        _add(sums, label, places, values * weight)
    _add(sums, label, splat(len(sums.factors) - 1, 1), splat(weight, 1))


@inlined
def _owned(labels: np.ndarray, at: int, low: int, high: int) -> int:
    """A mask of the FLOATS labels from `at` that are in `low:high`, or that may be."""
    if at + FLOATS > len(labels):
        return (1 << max(len(labels) - at, 0)) - 1
    own = load(labels, at, FLOATS)
    return bits((own >= low) & (own < high))


def _move(job: Any, worker: int, start: int, stop: int) -> None:
    """The items are shares of the sums."""
    moves, queues, shares = load_args(job)
    k = len(moves.sums.words)
    for share in range(start, stop):
        _move_owned(moves, queues[worker], k * share // shares, k * (share + 1) // shares)


@inlined
def _move_owned(moves: _Moves, queue: np.ndarray, low: int, high: int) -> None:
    stored, weights, numbers, sums = moves.stored, moves.weights, moves.numbers, moves.sums
    old, new, stop, count = moves.old, moves.new, moves.stop, 0
    for first in range(moves.start, stop, FLOATS):
        moving = _owned(old, first, low, high) | _owned(new, first, low, high)
        if first + FLOATS <= len(old):
            moving &= bits(load(old, first, FLOATS) != load(new, first, FLOATS))
        while moving:
            put(queue, count, first + lowest_bit(moving))
            moving, count = moving & (moving - 1), count + 1
        if count < _QUEUE and first + FLOATS < stop:
            continue
        for i in range(count):
            near, far = item(queue, min(i + 4, count - 1)), item(queue, min(i + 8, count - 1))
            prefetch_rows(stored, entry_or(numbers, near, near), entry_or(numbers, far, far))
            place = item(queue, i)
            row = entry_or(numbers, place, place)
            before, after = entry_or(old, place, -1), item(new, place)
            if before != after and low <= before < high:
                _add_row(stored, row, -entry_or(weights, row, 1.0), sums, before)
            if before != after and low <= after < high:
                _add_row(stored, row, entry_or(weights, row, 1.0), sums, after)
        count = 0


def move_rows(
    rows: SparseRows,
    weights: np.ndarray | None,
    labels: tuple[np.ndarray, np.ndarray],
    sums: SlottedSums,
    moves: int,
    threads: int,
    numbers: np.ndarray = ALL,
) -> None:
    """Move the rows with these int32 numbers from their old labels' sums to their new ones'.

    The label -1 names no sum, nor do empty old labels. `moves` is about how many rows move. A task
    owns some of the sums; long rows get more tasks, whose sums then stay in the cache.
    """
    n, k = len(labels[1]), len(sums.words)
    cost = 1 + _ADD_CYCLES * (rows.row_length + 4) * moves / n
    workers = min(k, worker_count(n, cost, threads))
    shares = min(k, max(workers, int(cost / _CYCLES_PER_SCAN)))
    queues = np.empty((workers, _QUEUE + FLOATS), np.int64)
    every = _Moves(
        stored=rows.stored,
        weights=ONES if weights is None else weights,
        numbers=numbers,
        old=labels[0],
        new=labels[1],
        sums=sums,
        start=0,
        stop=n,
    )
    for start, stop in pool.spans(n, cost, 1, FLOATS):
        job = every._replace(start=start, stop=stop), queues, shares
        parallel_for(_move, range(shares), cost * (stop - start) / shares, workers, args=job)


@kernel
def _add_stats(stored: Stored, stats: np.ndarray, start: int, stop: int) -> None:
    """Fold these rows' values that are not zero into (d, _STATS) `stats`, which start as zeros.

    Sums are of deviations from the column's first such value, so that they do not cancel.
    """
    last = len(stored.columns) - 1
    for row in range(start, stop):
        first, end, factor = open_row(stored, row)
        for i in range(first, end):
            later = np.int64(item(stored.columns, min(i + _PREFETCH_VALUES, last))) * _STATS
            prefetch(address_of(stats, later))
            prefetch(address_of(stats, later + _STATS - 1))
            x, at = value_at(stored, i, factor), item(stored.columns, i) * _STATS
            if x == 0:
                continue
            count = item(stats, at + _COUNT)
            origin, smallest = item(stats, at + _ORIGIN), item(stats, at + _SMALLEST)
            origin, smallest = origin if count else x, smallest if count else np.inf
            put(stats, at + _COUNT, count + 1)
            put(stats, at + _ORIGIN, origin)
            put(stats, at + _SUM, item(stats, at + _SUM) + (x - origin))
            put(stats, at + _SQUARES, item(stats, at + _SQUARES) + (x - origin) * (x - origin))
            put(stats, at + _LARGEST, max(item(stats, at + _LARGEST), abs(x)))
            put(stats, at + _SMALLEST, min(smallest, abs(x)))


@kernel
def _with_zeros(stats: np.ndarray, rows: int, out: np.ndarray) -> None:
    """Fill `out` with `ColumnStats`'s arrays: Chan's update of `stats` with the zeros."""
    for j in range(len(stats)):
        count, sums = stats[j, _COUNT], stats[j, _SUM]
        step, share = sums / max(count, 1), count / rows
        mean = stats[j, _ORIGIN] + step
        out[0, j], out[1, j] = stats[j, _LARGEST], stats[j, _SMALLEST] if count else np.inf
        out[2, j] = mean * share
        out[3, j] = stats[j, _SQUARES] - sums * step + mean * mean * (rows - count) * share


def survey(rows: SparseRows, threads: int) -> ColumnStats:
    def task(_: Any, start: int, stop: int) -> ColumnStats:
        (stats := unfilled((width, _STATS), np.float64)).fill(0)
        _add_stats(rows.stored, stats, start, stop)
        _with_zeros(stats, stop - start, out := np.empty((4, width)))
        return ColumnStats(stop - start, *out)

    # Each part costs some passes over the columns. Their number must not follow the threads.
    n, width = rows.shape
    worth = int(n * rows.row_length) // (6 * width + 2**15)
    parts = min(2 ** (worth // 2).bit_length(), _MAX_SURVEY_PARTS, n)
    cuts = list(pairwise(n * part // parts for part in range(parts + 1)))
    return reduce(ColumnStats.merge, parallel_reduce(task, cuts, threads))
