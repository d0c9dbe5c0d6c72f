"""Sums over the stored values: by cluster in fixed point, and by column for the survey."""

from functools import reduce
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numba import types

from fastcluster_engine.kernels.cpu.kmeans.sums import ROUNDER, ROUNDER_BITS
from fastcluster_engine.kernels.cpu.sparse.points import unfilled
from fastcluster_engine.kernels.cpu.sparse.rows import (
    ALL,
    ONES,
    SparseRows,
    Stored,
    entry_or,
    load_entries,
    open_row,
    prefetch_rows,
    value_at,
)
from fastcluster_engine.kernels.protocol.rows import ColumnStats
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
    reinterpret,
    splat,
)
from fastcluster_engine.kernels.runtime.spin_scheduler import load_args, worker_count
from fastcluster_engine.kernels.runtime.target import DOUBLES, FLOATS

_COUNT, _ORIGIN, _SUM, _SQUARES, _LARGEST, _SMALLEST = range(6)
_FACTS = 6
_MOST_TALLIES = 16
_AHEAD = 24
"""Stored values by which a table of the columns is prefetched."""
_ADDING = 6.0
"""Cycles to add a stored value to a sum."""
_SCANNING = 20
"""Cycles of adding for each row that make it worth scanning the labels once more."""
_QUEUE = 256
"""Moving rows that are listed before they are read, so that they can be prefetched."""

Ledger = tuple[np.ndarray, np.ndarray, np.ndarray, float]
"""The words of sums, each column's slot in them, and the scale's factors by slot and its base."""


class _Moves(NamedTuple):
    """The arguments of `move_rows`, for the places `start:stop` among its numbers and labels."""

    stored: Stored
    weights: np.ndarray
    numbers: np.ndarray
    old: np.ndarray
    new: np.ndarray
    ledger: Ledger
    start: int
    stop: int


@inlined
def _add(ledger: Ledger, label: int, slots: Any, terms: Any) -> None:
    words, _, factors, base = ledger
    rest, first = terms * gather(factors, slots), label * words.shape[1] * len(factors)
    for word in range(first, first + words.shape[1] * len(factors), len(factors)):
        rounded = rest + ROUNDER
        _scatter_add(words, word, slots, reinterpret(rounded, np.int64) - ROUNDER_BITS)
        rest = (rest - (rounded - ROUNDER)) * base
        if not bits(rest != 0):  # The next word would be more cache misses.
            break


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
def _add_row(stored: Stored, row: int, weight: float, ledger: Ledger, label: int) -> None:
    (start, stop, factor), (_, slots, factors, _) = open_row(stored, row), ledger
    for at in range(start, stop, DOUBLES):
        columns, values, _ = load_entries(stored, at, stop, factor)
        places = gather(slots, columns) if len(slots) else convert(columns, np.int32)
        _add(ledger, label, places, values * weight)
    _add(ledger, label, splat(len(factors) - 1, 1), splat(weight, 1))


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
    k = len(moves.ledger[0])
    for share in range(start, stop):
        _move_owned(moves, queues[worker], k * share // shares, k * (share + 1) // shares)


@inlined
def _move_owned(moves: _Moves, queue: np.ndarray, low: int, high: int) -> None:
    (stored, weights, numbers, old, new, ledger, start, stop), count = moves, 0
    for first in range(start, stop, FLOATS):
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
                _add_row(stored, row, -entry_or(weights, row, 1.0), ledger, before)
            if before != after and low <= after < high:
                _add_row(stored, row, entry_or(weights, row, 1.0), ledger, after)
        count = 0


def move_rows(
    rows: SparseRows,
    weights: np.ndarray | None,
    labels: tuple[np.ndarray, np.ndarray],
    ledger: Ledger,
    moves: int,
    threads: int,
    numbers: np.ndarray = ALL,
) -> None:
    """Move the rows with these int32 numbers from their old labels' sums to their new ones'.

    The label -1 names no sum, nor do empty old labels. About so many `moves` are expected. A task
    owns some of the sums; long rows get more tasks, whose sums then stay in the cache.
    """
    n, k = len(labels[1]), len(ledger[0])
    cost = 1 + _ADDING * (rows.row_length + 4) * moves / n
    workers = min(k, worker_count(n, cost, threads))
    shares = min(k, max(workers, int(cost / _SCANNING)))
    queues = np.empty((workers, _QUEUE + FLOATS), np.int64)
    given = rows.stored, ONES if weights is None else weights, numbers, *labels, ledger
    for start, stop in pool.spans(n, cost, 1, FLOATS):
        job = _Moves(*given, start, stop), queues, shares
        parallel_for(_move, range(shares), cost * (stop - start) / shares, workers, args=job)


@kernel
def _tally(stored: Stored, facts: np.ndarray, start: int, stop: int) -> None:
    """Fold these rows' values that are not zero into (d, _FACTS) `facts`, which start as zeros.

    Sums are of deviations from the column's first such value, so that they do not cancel.
    """
    last = len(stored.columns) - 1
    for row in range(start, stop):
        first, end, factor = open_row(stored, row)
        for i in range(first, end):
            later = np.int64(item(stored.columns, min(i + _AHEAD, last))) * _FACTS
            prefetch(address_of(facts, later))
            prefetch(address_of(facts, later + _FACTS - 1))
            x, at = value_at(stored, i, factor), item(stored.columns, i) * _FACTS
            if x == 0:
                continue
            count = item(facts, at + _COUNT)
            origin, smallest = item(facts, at + _ORIGIN), item(facts, at + _SMALLEST)
            origin, smallest = origin if count else x, smallest if count else np.inf
            put(facts, at + _COUNT, count + 1)
            put(facts, at + _ORIGIN, origin)
            put(facts, at + _SUM, item(facts, at + _SUM) + (x - origin))
            put(facts, at + _SQUARES, item(facts, at + _SQUARES) + (x - origin) * (x - origin))
            put(facts, at + _LARGEST, max(item(facts, at + _LARGEST), abs(x)))
            put(facts, at + _SMALLEST, min(smallest, abs(x)))


@kernel
def _with_zeros(facts: np.ndarray, rows: int, out: np.ndarray) -> None:
    """Fill `out` with `ColumnStats`'s arrays: Chan's update of the tallies with the zeros."""
    for j in range(len(facts)):
        count, sums = facts[j, _COUNT], facts[j, _SUM]
        step, share = sums / max(count, 1), count / rows
        mean = facts[j, _ORIGIN] + step
        out[0, j], out[1, j] = facts[j, _LARGEST], facts[j, _SMALLEST] if count else np.inf
        out[2, j] = mean * share
        out[3, j] = facts[j, _SQUARES] - sums * step + mean * mean * (rows - count) * share


def survey(rows: SparseRows, threads: int) -> ColumnStats:
    def task(_: Any, start: int, stop: int) -> ColumnStats:
        (facts := unfilled((width, _FACTS), np.float64)).fill(0)
        _tally(rows.stored, facts, start, stop)
        _with_zeros(facts, stop - start, out := np.empty((4, width)))
        return ColumnStats(stop - start, *out)

    # Each tally costs some passes over the columns. Their number must not follow the threads.
    n, width = rows.shape
    worth = int(n * rows.row_length) // (6 * width + 2**15)
    tallies = min(2 ** (worth // 2).bit_length(), _MOST_TALLIES, n)
    cuts = list(pairwise(n * part // tallies for part in range(tallies + 1)))
    return reduce(ColumnStats.merge, parallel_reduce(task, cuts, threads))
