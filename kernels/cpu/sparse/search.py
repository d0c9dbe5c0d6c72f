"""A sparse row against all points: screened in float32, then measured, then decided.

The screen scores a point c as |c|^2 / 2 - x.c, which is half the distance less |x|^2 / 2. With m
stored values, the float32 product is within (m + 4) * 2**-23 * |x| * |c| of the true one, by
Cauchy-Schwarz; the margin doubles that, since |x| is itself a float32 sum. The few other float32
steps, and the deciding distance's own rounding, are within `Screen.share` of (|x|^2 + |c|^2) / 2.
Underflow is within `_TINY` and the same share.
"""

import math
from typing import Any

import numpy as np

from fastcluster_engine.kernels.cpu.loads import address_of, prefetch
from fastcluster_engine.kernels.cpu.simd import (
    I32,
    bits,
    convert,
    fma,
    instruction,
    item,
    load,
    lowest_bit,
    minimum,
    put,
    shuffle,
    splat,
    store,
)
from fastcluster_engine.kernels.cpu.sparse.distances import CANCELLED, decide, doubt, measure
from fastcluster_engine.kernels.cpu.sparse.points import NARROW, Dense, Screen
from fastcluster_engine.kernels.cpu.sparse.rows import Piece
from fastcluster_engine.kernels.cpu.target import DOUBLES, FLOATS
from fastcluster_engine.kernels.jit import inlined, kernel

UNDECIDED = -2
"""The label of a row that only the deciding distance can settle."""
_TINY = 2.0**-80
_AHEAD = 64
"""Stored values by which the table is prefetched: fitted on tables that overflow the caches."""
_LONGEST = 2**22
"""The most stored values in a row for which the bound on a product holds."""

Scratch = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
"""A piece's values in float32; for each place a score, an int32 candidate and a float64 bound."""


@instruction
def _least(vector: Any) -> Any:
    """The lowest of lanes that are not NaN, found as a balanced tree."""

    def emit(_: Any, builder: Any, value: Any) -> Any:
        while (half := value.type.count // 2) > 0:
            a, b = (shuffle(builder, value, value, range(i, i + half)) for i in (0, half))
            value = builder.select(builder.fcmp_ordered("<", a, b), a, b)
        return builder.extract_element(value, I32(0))

    return vector.dtype, emit


def _multiplier(lanes: int) -> Any:
    """`multiply`, for a type of which so many values fill a vector."""

    @inlined
    def multiply(
        values: np.ndarray, slots: np.ndarray, start: int, stop: int, table: Any, out: np.ndarray
    ) -> Any:
        """Set `out` to the row's products with the table's columns. Returns its squared length."""
        places, last, zero = table.shape[1], len(slots) - 1, out.dtype.type(0)
        square = zero
        if places == NARROW:
            few = splat(zero, NARROW)
            for at in range(start, stop):
                prefetch(address_of(table, item(slots, min(at + _AHEAD, last)) * NARROW))
                x = item(values, at)
                few, square = (
                    fma(load(table, item(slots, at) * NARROW, NARROW), x, few),
                    square + x * x,
                )
            store(out, 0, few)
            return square
        for place in range(0, places, 4 * lanes):
            left, square = places - place, zero
            a = b = c = d = splat(zero, lanes)
            for at in range(start, stop):
                x, first = item(values, at), item(slots, at) * places + place
                later = item(slots, min(at + _AHEAD, last)) * places + place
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
def _narrow(piece: Piece, screen: Screen, scratch: Scratch) -> None:
    for at in range(0, len(piece.columns), DOUBLES):
        store(scratch[0], at, convert(load(piece.values, at, DOUBLES) * screen.scale, np.float32))


@inlined
def _candidates(
    piece: Piece,
    slots: np.ndarray,
    row: int,
    dense: Dense,
    screen: Screen,
    limit: float,
    scratch: Scratch,
) -> int:
    """List the points that may be within `limit`, or for NaN may be nearest.

    Returns how many, or -1 for the only point there is, when its distance may not be finite.
    """
    narrow, scores, found, _ = scratch
    start, stop = item(piece.starts, row), item(piece.starts, row + 1)
    square = _multiply_floats(narrow, slots, start, stop, screen.table, scores)
    error, share = np.float32(stop - start + 4) * np.float32(2.0**-22), screen.share
    reach, lowest = error * np.sqrt(square), splat(np.float32(np.inf), FLOATS)
    for place in range(0, len(screen.halves), FLOATS):
        halves = load(screen.halves, place, FLOATS)
        margin = fma(load(screen.lengths, place, FLOATS), reach, halves * share)
        score = halves - load(scores, place, FLOATS)
        store(scores, place, score - margin)
        lowest = minimum(score + margin, lowest)
    bound = _least(lowest)
    if not math.isnan(limit):
        within = limit * screen.scale * screen.scale * (0.5 + share)
        bound = np.float32(within - square * (0.5 - error))
    tame = square < screen.tame and stop - start < _LONGEST
    bound = bound + (square * share + np.float32(_TINY)) if tame else np.float32(np.inf)

    count, k = 0, len(dense.values)
    for place in range(0, k, FLOATS):
        left = ~bits(load(scores, place, FLOATS) > bound) & ((1 << min(FLOATS, k - place)) - 1)
        put(found, count, place + lowest_bit(left | 1 << FLOATS))  # No branch for none or one.
        count, left = count + (left != 0), left & (left - 1)
        while left:
            put(found, count, place + lowest_bit(left))
            count, left = count + 1, left & (left - 1)
    return count if tame or count != 1 else -1


@kernel
def find_nearest(
    piece: Piece,
    slots: np.ndarray,
    dense: Dense,
    screen: Screen,
    listed: Piece,
    scratch: Scratch,
    labels: np.ndarray,
) -> None:
    """Label each row, with -1 if no distance is finite.

    If no points are `listed`, a row that needs them is left UNDECIDED; else rows are ordered.
    """
    _, _, found, lows = scratch
    _narrow(piece, screen, scratch)
    for row in range(len(labels)):
        count = _candidates(piece, slots, row, dense, screen, np.nan, scratch)
        best, label, left = np.inf, item(found, 0), 0
        if count != 1:
            for i in range(abs(count)):
                measured = measure(piece, slots, row, dense, item(found, i), 1.0)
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
                distance = decide(piece, row, listed, item(found, i))
                if distance < best:
                    best, label = distance, item(found, i)
        put(labels, row, label)


@kernel
def find_closer(
    piece: Piece,
    slots: np.ndarray,
    dense: Dense,
    screen: Screen,
    listed: Piece,
    scratch: Scratch,
    limits: np.ndarray,
    pairs: tuple[np.ndarray, np.ndarray, np.ndarray],
    row: int,
) -> tuple[int, int]:
    """From `row` on, list (point, row, distance) below the row's limit while `pairs` has room.

    Rows are ordered. Returns the row that it reached, and the number of pairs.
    """
    count, found = 0, scratch[2]
    _narrow(piece, screen, scratch)
    while row < len(limits) and count + len(dense.values) <= len(pairs[0]):
        limit = item(limits, row)
        for i in range(abs(_candidates(piece, slots, row, dense, screen, limit, scratch))):
            distance = decide(piece, row, listed, item(found, i))
            put(pairs[0], count, item(found, i))
            put(pairs[1], count, row)
            put(pairs[2], count, distance)
            count += distance < limit
        row += 1
    return row, count


@kernel
def fill_matrix(
    piece: Piece, dense: Dense, table: np.ndarray, products: np.ndarray, out: np.ndarray
) -> None:
    """Set float64 `out` to each row's distance from every point, to rounding."""
    k = len(dense.values)
    for row in range(len(out)):
        start, stop = item(piece.starts, row), item(piece.starts, row + 1)
        square = multiply_doubles(piece.values, piece.columns, start, stop, table, products)
        doubtful = False
        for c in range(k):
            lengths = square + item(dense.high, c)
            put(out, row * k + c, lengths - 2 * item(products, c))
            doubtful |= not item(out, row * k + c) >= CANCELLED * lengths
        for c in range(k if doubtful else 0):
            if not item(out, row * k + c) >= CANCELLED * (square + item(dense.high, c)):
                put(out, row * k + c, measure(piece, piece.columns, row, dense, c, 1.0))


def screen_cost(places: int) -> float:
    """Cycles for each stored value, whose line of the table is outside the core's caches."""
    return 5 * (1 + places / FLOATS)


def make_scratch(piece: Piece, places: int) -> Scratch:
    narrow, scores = np.empty(len(piece.values), np.float32), np.empty(product_room(places), "f4")
    return narrow, scores, np.empty(places + 1, np.int32), np.empty(places)


def product_room(places: int) -> int:
    """For a row's products with a table, which are stored four vectors at a time."""
    return places + 4 * FLOATS
