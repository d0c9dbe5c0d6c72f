"""Moving rows between fixed-point centroid sums.

Where the sums are small beside the rows, each seat adds to a copy of its own, padded to whole
vectors, and the copies are then gathered. Otherwise a seat owns some of the clusters.
"""

from typing import Any, NamedTuple

import numpy as np

from fastcluster_engine.kernels.cpu.distance.scratch import QUEUED
from fastcluster_engine.kernels.cpu.rows.prepared import DenseRows, read_cost
from fastcluster_engine.kernels.cpu.rows.row_reader import (
    IN_PLACE,
    factor_of,
    plain_address,
    prefetch_row,
    read_rows,
)
from fastcluster_engine.kernels.protocol.kmeans import Sums
from fastcluster_engine.kernels.runtime import pool, spin_scheduler
from fastcluster_engine.kernels.runtime.arena import carve, memory_for, round_up, seat_address
from fastcluster_engine.kernels.runtime.jit import anywhere, inlined, part
from fastcluster_engine.kernels.runtime.loads import address_of, load_plain
from fastcluster_engine.kernels.runtime.simd import (
    accumulate,
    accumulate_first,
    bits,
    iota,
    item,
    load,
    put,
    reinterpret,
    where,
)
from fastcluster_engine.kernels.runtime.target import DOUBLES, LANES

ROUNDER = 1.5 * 2.0**52
"""Adding it rounds to an integer, which then stands in the low bits."""
ROUNDER_BITS = int(np.float64(ROUNDER).view(np.int64))
BATCH = LANES
"""Moves that wait before they are carried out."""
_CAPACITY = BATCH + 2 * LANES + QUEUED + DOUBLES
_MOST_COPIED, _ROWS_A_COPY = 2**21, 8
"""Sums are copied up to so many bytes, if each seat has so many rows for each cluster."""
_NO_WEIGHTS = np.empty(0)


class Books(NamedTuple):
    """The sums of one pass, and what its seats need to change them."""

    words: np.ndarray
    factors: np.ndarray
    base: float
    weights: np.ndarray
    """Empty for ones."""
    copies: int
    """The clusters in a seat's copy: all or none."""
    memory: np.ndarray
    """Each seat's bytes."""
    begun: np.ndarray
    """Whether each seat has cleared its copy."""


class Ledger(NamedTuple):
    """Where a seat adds rows, and its list of those that are waiting to move."""

    words: np.ndarray
    factors: np.ndarray
    base: float
    weights: np.ndarray
    moves: np.ndarray
    """(3, _CAPACITY) int64: row numbers, their old labels and their new ones. -1 is none."""
    batch: np.ndarray
    """(DOUBLES, d) float64, for rows that cannot be read where they are."""


def make_books(sums: Sums, weights: np.ndarray | None, n: int, seats: int) -> Books:
    words, scale = sums.words, sums.scale
    k, depth, columns = words.shape
    copies = k if words.nbytes <= _MOST_COPIED and n >= _ROWS_A_COPY * seats * k else 0
    memory = memory_for(seats, _lay_out, copies, depth, columns)
    weights = _NO_WEIGHTS if weights is None else weights
    begun = np.zeros(seats, np.uint8)
    return Books(words, scale.factors, 2.0**scale.bits, weights, copies, memory, begun)


def close_books(books: Books) -> None:
    """Add the seats' copies to the sums."""
    seats, size = books.memory.shape
    if k := books.copies:
        cost = seats * size / (8 * k)
        spin_scheduler.run(
            gather_copies, books, range(k), cost, spin_scheduler.seats_for(k, cost, seats)
        )


@anywhere
def _lay_out(at: int, copies: int, depth: int, columns: int) -> tuple[Any, Any, Any, int]:
    copy, at = carve(at, (copies, depth, round_up(columns, DOUBLES)), np.int64)
    moves, at = carve(at, (3, _CAPACITY), np.int64)
    batch, at = carve(at, (DOUBLES, columns - 1), np.float64)
    return copy, moves, batch, at


@inlined
def _share(books: Books, seat: int) -> tuple[Any, Any, Any, int]:
    at = seat_address(books.memory, seat)
    return _lay_out(at, books.copies, books.words.shape[1], books.words.shape[2])


@inlined
def open_ledger(books: Books, seat: int) -> Ledger:
    words, moves, batch, _ = _share(books, seat)
    if not books.copies:
        words = books.words
    elif not item(books.begun, seat):
        put(books.begun, seat, 1)
        for at in range(words.size):
            put(words, at, 0)
    return Ledger(words, books.factors, books.base, books.weights, moves, batch)


def gather_copies(job: Any, _: int, start: int, stop: int) -> None:
    """The task of `close_books`, whose items are clusters."""
    books = spin_scheduler.opened(job)
    depth, columns = books.words.shape[1], books.words.shape[2]
    for seat in range(len(books.begun)):
        copy = _share(books, seat)[0]
        for row in range(start * depth, stop * depth if item(books.begun, seat) else 0):
            for j in range(0, columns, DOUBLES):
                digits = load(copy, row * copy.shape[2] + j, DOUBLES)
                _add(books.words, row * columns + j, digits, columns - j)


@inlined
def _add(words: np.ndarray, at: int, digits: Any, room: int) -> None:
    if room >= DOUBLES:
        accumulate(words, at, digits)
    else:
        accumulate_first(words, at, digits, room)


@inlined
def _add_digits(ledger: Ledger, rest: Any, old: int, new: int, j: int, room: int) -> None:
    _, depth, stride = ledger.words.shape
    for _ in range(depth):
        rounded = rest + ROUNDER
        digits = reinterpret(rounded, np.int64) - ROUNDER_BITS
        if old >= 0:
            _add(ledger.words, old + j, 0 - digits, room)
        if new >= 0:
            _add(ledger.words, new + j, digits, room)
        rest = rest - (rounded - ROUNDER)
        if not bits(rest != 0):  # One word holds most float32 values.
            break
        rest, j = rest * ledger.base, j + stride


@part
def settle(source: np.ndarray, ledger: Ledger, count: int) -> None:
    """Carry out the first `count` moves."""
    batch, factors, moves, size = ledger.batch, ledger.factors, ledger.moves, item(source, IN_PLACE)
    (_, depth, stride), width, single = ledger.words.shape, batch.shape[1], size == 4
    last = width & -DOUBLES  # Its vector ends with a one, which sums the weights.
    last_factors = load_plain(False, address_of(factors, 0), last, width + 1 - last)
    for i in range(count, (count + DOUBLES - 1) & -DOUBLES):
        put(moves, i, item(moves, 0))
    for i in range(count):
        row, staged = item(moves, i), i & (DOUBLES - 1)
        if not size and staged == 0:
            read_rows(source, moves, i, min(DOUBLES, count - i), batch)
        address = plain_address(source, row) if size else address_of(batch, staged * width)
        factor = factor_of(source, row) if size else 1.0
        weight = item(ledger.weights, row) if len(ledger.weights) else 1.0
        old = item(moves, _CAPACITY + i) * depth * stride
        new = item(moves, 2 * _CAPACITY + i) * depth * stride
        for j in range(0, last, DOUBLES):
            terms = load_plain(single, address, j, DOUBLES) * factor * weight
            _add_digits(ledger, terms * load(factors, j, DOUBLES), old, new, j, DOUBLES)
        values = load_plain(single, address, last, width - last) * factor
        terms = where(iota(DOUBLES) == width - last, 1.0, values) * weight
        _add_digits(ledger, terms * last_factors, old, new, last, stride - last)


@inlined
def note_move(ledger: Ledger, waiting: int, row: int, before: int, after: int) -> int:
    """List a row's move, if it is one, and return how many are now waiting."""
    put(ledger.moves, waiting, row)
    put(ledger.moves, _CAPACITY + waiting, before)
    put(ledger.moves, 2 * _CAPACITY + waiting, after)
    return waiting + (before != after)


def _move(job: Any, seat: int, start: int, stop: int) -> None:
    """The items are rows if the sums are copied, and otherwise each seat's share of clusters."""
    source, before, after, books, first, end = spin_scheduler.opened(job)
    ledger, waiting, low, high = open_ledger(books, seat), 0, 0, len(books.words)
    if books.copies:
        first, end = first + start, first + stop
    else:
        low, high = high * start // len(books.begun), high * stop // len(books.begun)
    for row in range(first, end):
        old, new = item(before, row) if len(before) else -1, item(after, row)
        if old != new:
            old, new = old if low <= old < high else -1, new if low <= new < high else -1
            if old != new:
                prefetch_row(source, row)
                waiting = note_move(ledger, waiting, row, old, new)
        if waiting == BATCH or row == end - 1:
            settle(source, ledger, waiting)
            waiting = 0


def move_rows(
    rows: DenseRows,
    weights: np.ndarray | None,
    before: np.ndarray,
    after: np.ndarray,
    sums: Sums,
    threads: int,
) -> None:
    """Move rows between sums; from none if `before` is empty."""
    n, cost = rows.shape[0], 2 * read_cost(rows.shape[1])
    seats = spin_scheduler.seats_for(n, cost, threads)
    books = make_books(sums, weights, n, seats)
    for first, end in pool.spans(n, cost / seats, 1):
        count = end - first if books.copies else seats
        job = rows.source, before, after, books, first, end
        spin_scheduler.run(_move, job, range(count), cost * (end - first) / count, seats)
    close_books(books)
