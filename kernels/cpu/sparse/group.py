"""Keeping sparse rows on the side of the nearer of two centres, on just the columns they use.

A row x is nearer to a than to b if its score, (|b|^2 - |a|^2) / 2 - x.(b - a), is above zero. With
b - a in float32, the product is off by 2^-23 of its terms' magnitudes. All other rounding, and
that of both deciding distances, is within `share` of |x|^2 + |a|^2 + |b|^2. The two distances
differ by at least the score over |x| + max(|a|, |b|), and the row keeps its side until the centres
have moved so far in all (Hamerly).
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastcluster_engine.kernels.cpu.sparse.distances import doubt, exact_sqdist, measure
from fastcluster_engine.kernels.cpu.sparse.points import Dense, Points, unfilled
from fastcluster_engine.kernels.cpu.sparse.rows import (
    ALL,
    ROWS_AHEAD,
    SparseRows,
    Stored,
    entry_or,
    load_entries,
    open_row,
    prefetch_rows,
    spread_rows,
)
from fastcluster_engine.kernels.cpu.sparse.search import UNDECIDED
from fastcluster_engine.kernels.runtime import pool
from fastcluster_engine.kernels.runtime.arena import round_up
from fastcluster_engine.kernels.runtime.atomics import add_to
from fastcluster_engine.kernels.runtime.jit import inlined, kernel
from fastcluster_engine.kernels.runtime.parallel import parallel_for, parallel_reduce
from fastcluster_engine.kernels.runtime.simd import (
    bits,
    convert,
    fabs,
    fma,
    gather,
    item,
    load,
    lowest_bit,
    put,
    splat,
    total,
    where,
)
from fastcluster_engine.kernels.runtime.spin_scheduler import load_args, worker_count
from fastcluster_engine.kernels.runtime.target import DOUBLES

_TINY = 1e-150
"""Covers a length whose square has underflowed; its own square covers a score that has."""
_FLUSHED = 2.0**-120
"""Times |x|, covers what b - a loses to underflow in float32."""
_QUEUE = 512
"""Doubtful rows that are listed before they are read, so that they can be prefetched."""
ROW_COST, VALUE_COST = 40.0, 2.0
"""Cycles to score a row, and each of its values."""
_DECIDING = 10
"""The cost of settling a tie, over that of a score."""
_NARROW, _MANY = 2048, 4
"""A group keeps all columns if there are so few, or if it has so many stored values for each."""

Plane = tuple[np.ndarray, float, float, float, float]
"""b - a in float32 on all columns, |a|^2, |b|^2, `share`, and how far the centres have moved."""


@kernel
def _aim(centres: np.ndarray, columns: np.ndarray, normal: np.ndarray) -> tuple[float, float]:
    """Set `normal` to b - a at these columns, and return |a|^2 and |b|^2."""
    width, firsts, seconds = centres.shape[1], splat(0.0, DOUBLES), splat(0.0, DOUBLES)
    for j in range(0, width & -DOUBLES, DOUBLES):
        a, b = load(centres, j, DOUBLES), load(centres, width + j, DOUBLES)
        firsts, seconds = fma(a, a, firsts), fma(b, b, seconds)
    first, second = total(firsts), total(seconds)
    for j in range(width & -DOUBLES, width):
        first, second = first + item(centres, j) ** 2, second + item(centres, width + j) ** 2
    for j in range(width):
        put(normal, entry_or(columns, j, j), item(centres, width + j) - item(centres, j))
    return first, second


@inlined
def _margin(stored: Stored, row: int, plane: Plane) -> tuple[float, bool]:
    """At most the difference of a row's two distances; and whether the second is the shorter."""
    (normal, first, second, share, _), (start, stop, factor) = plane, open_row(stored, row)
    products = sizes = squares = splat(0.0, DOUBLES)
    for at in range(start, stop, DOUBLES):
        columns, x, inside = load_entries(stored, at, stop, factor)
        terms = where(inside, convert(gather(normal, columns), np.float64), 0.0) * x
        products, sizes, squares = products + terms, sizes + fabs(terms), fma(x, x, squares)
    score, square = (second - first) / 2 - total(products), total(squares)
    length = math.sqrt(square) + _TINY
    error = 2.0**-23 * total(sizes) + _FLUSHED * length + share * (square + first + second)
    reach = (length + math.sqrt(max(first, second))) * (1 + share)
    return (abs(score) - error - _TINY * _TINY) / reach, score < 0


def _choose(job: Any, worker: int, start: int, stop: int) -> None:
    """Renew the sides of the members `start:stop`, and the distances up to which they hold.

    The tally counts the rows that were read, those that changed, and those left UNDECIDED.
    """
    stored, members, plane, limits, sides, queues, tally = load_args(job)
    queue = queues[worker]
    travelled, count, read, changed, undecided = plane[4], 0, 0, 0, 0
    for first in range(start, stop, DOUBLES):
        doubtful = bits(load(limits, first, DOUBLES) <= travelled)
        doubtful &= (1 << min(DOUBLES, stop - first)) - 1
        while doubtful:
            put(queue, count, first + lowest_bit(doubtful))
            doubtful, count = doubtful & (doubtful - 1), count + 1
        if count < _QUEUE and first + DOUBLES < stop:
            continue
        for i in range(count):
            near, far = min(i + ROWS_AHEAD, count - 1), min(i + 2 * ROWS_AHEAD, count - 1)
            prefetch_rows(stored, item(members, item(queue, near)), item(members, item(queue, far)))
            place = item(queue, i)
            margin, second = _margin(stored, item(members, place), plane)
            sure = (margin > 0) & (margin < np.inf)
            side = np.int64(second) if sure else UNDECIDED
            changed, undecided = changed + (side != item(sides, place)), undecided + (not sure)
            put(limits, place, (travelled + margin) * (1 - 2.0**-50) if sure else 0.0)
            put(sides, place, side)
        read, count = read + count, 0
    add_to(tally, 0, read)
    add_to(tally, 1, changed)
    add_to(tally, 2, undecided)


@kernel
def _decide(stored: Stored, dense: Dense, listed: Stored, sides: np.ndarray) -> None:
    """Put rows that are in order on the side of the nearer of two points."""
    for row in range(len(sides)):
        a, b = measure(stored, row, dense, 0), measure(stored, row, dense, 1)
        if not abs(a - b) > doubt(a, dense, 0) + doubt(b, dense, 1):
            a, b = exact_sqdist(stored, row, listed, 0), exact_sqdist(stored, row, listed, 1)
        put(sides, row, b < a)


@kernel
def _mark(stored: Stored, numbers: np.ndarray, marks: np.ndarray) -> None:
    last = len(numbers) - 1
    for i in range(len(numbers)):
        near, far = min(i + ROWS_AHEAD, last), min(i + 2 * ROWS_AHEAD, last)
        prefetch_rows(stored, item(numbers, near), item(numbers, far))
        start, stop, _ = open_row(stored, item(numbers, i))
        for at in range(start, stop):
            put(marks, item(stored.columns, at), 1)


@kernel
def _list_marked(marks: np.ndarray, slots: np.ndarray, columns: np.ndarray) -> int:
    """List the marked columns, note each one's slot in the list, and return how many there are."""
    count = 0
    for j in range(len(marks)):
        put(slots, j, count)
        put(columns, count, j)
        count += item(marks, j)
    return count


class Scratch(NamedTuple):
    """A thread's own, with room for all columns."""

    normal: np.ndarray
    slots: np.ndarray
    columns: np.ndarray
    points: np.ndarray
    words: np.ndarray

    @classmethod
    def of(cls, width: int, depth: int) -> "Scratch":
        """For sums of `depth` words, or none. One piece of memory lets them share huge pages."""
        size, points = round_up(width + 1, 2), 4 * width * (depth > 0)
        memory = unfilled((3 * size // 2 + points + 2 * depth * size,), np.int64)
        normal, slots, columns = memory[: 3 * size // 2].view(np.int32).reshape(3, size)
        means, words = np.split(memory[3 * size // 2 :], [points])
        return cls(normal.view(np.float32), slots, columns, means.view(np.float64), words)


class Group:
    """Some rows, each on the side of the nearer of two centres that have only the `columns`."""

    def __init__(
        self, rows: SparseRows, members: np.ndarray, values: float, own: Scratch, threads: int
    ) -> None:
        self.rows, self.members, self.values, self.threads = rows, members, values, threads
        self.own, self.columns, self.slots = own, ALL, ALL
        self.sides = np.full(len(members), -1, np.int32)
        self._limits, self._travelled = np.zeros(len(members) + DOUBLES), 0.0
        self._queues = np.empty((threads, _QUEUE + DOUBLES), np.int64)
        self._cost, self._read = ROW_COST + VALUE_COST * values / len(members), 1.0

    def follow(self, centres: np.ndarray, distance: float) -> int:
        """Renew the sides for centres that have moved so far. Returns about how many changed."""
        count, normal = len(self.members), self.own.normal
        share = (self.rows.shape[1] + 32) * 2.0**-49
        self._travelled = (self._travelled + distance + _TINY) * (1 + share)
        plane = normal, *_aim(centres, self.columns, normal), share, self._travelled
        cost, tally = 1 + self._cost * self._read, np.zeros(3, np.int64)
        job = self.rows.stored, self.members, plane, self._limits, self.sides, self._queues, tally
        parallel_for(_choose, range(count), cost, worker_count(count, cost, self.threads), args=job)
        read, changed, undecided = tally.tolist()
        self._read = read / count
        if undecided:
            self._settle((self.sides == UNDECIDED).nonzero()[0], Points(centres, self.threads))
        return changed

    def _settle(self, places: np.ndarray, points: Points) -> None:
        def task(_: Any, start: int, stop: int) -> None:
            some = places[start:stop]
            for span, run in self.rows.chosen(self.members[some], ordered=True):
                sides = np.empty(span.stop - span.start, np.int32)
                _decide(run, dense, listed, sides)
                self.sides[some[span]] = sides

        dense, listed = points.dense._replace(slots=self.slots), points.listed()
        if len(self.columns):
            listed = listed._replace(columns=self.columns.take(listed.columns))
        parallel_reduce(
            task, pool.spans(len(places), _DECIDING * self._cost, self.threads), self.threads
        )

    def narrow(self, starts: np.ndarray) -> np.ndarray:
        """Keep to the columns of the rows and of two starts. Returns two copies of the starts."""
        stored, own, width = self.rows.stored, self.own, self.rows.shape[1]
        if width > _NARROW and self.values < _MANY * width:
            marks = np.zeros(width, np.uint8)
            _mark(stored, self.members, marks)
            if starts.ndim == 1:
                _mark(stored, starts.astype(self.members.dtype), marks)
            else:
                marks |= starts.any(axis=0)
            marks[0] = 1  # An empty list would stand for all.
            width = _list_marked(marks, own.slots, own.columns)
            self.columns, self.slots = own.columns[:width], own.slots
        points = own.points[: 4 * width].reshape(2, 2, width)
        if starts.ndim == 1:
            points[0] = 0
            spread_rows(stored, starts, self.slots, points[0])
        else:
            points[0] = self.narrowed(starts)
        points[1] = points[0]
        return points

    def narrowed(self, values: np.ndarray) -> np.ndarray:
        """Those of a table's columns that the centres have."""
        return values.take(self.columns, axis=-1) if len(self.columns) and values.size else values
