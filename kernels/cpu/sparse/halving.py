"""2-means on sparse rows, one group at a time, on just the columns that its rows use.

A row x is nearer to a than to b if its score, (|b|^2 - |a|^2) / 2 - x.(b - a), is above zero. With
b - a in float32, the product is off by 2^-23 of its terms' magnitudes. All other rounding, and
that of both deciding distances, is within `share` of |x|^2 + |a|^2 + |b|^2. The two distances
differ by at least the score over |x| + max(|a|, |b|), and the row keeps its side until the centres
have moved so far in all (Hamerly).
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastcluster_engine.kernels.cpu import crew, pool
from fastcluster_engine.kernels.cpu.atomics import add_to
from fastcluster_engine.kernels.cpu.halving.groups import PASSES, by_size, list_by_group
from fastcluster_engine.kernels.cpu.halving.walk import advance, constants_of, make_walk, weights_of
from fastcluster_engine.kernels.cpu.simd import (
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
from fastcluster_engine.kernels.cpu.sparse.distances import decide, doubt, measure, measure_rows
from fastcluster_engine.kernels.cpu.sparse.points import Dense, Points
from fastcluster_engine.kernels.cpu.sparse.rows import (
    ALL,
    ROWS_AHEAD,
    Piece,
    SparseRows,
    Stored,
    entry_or,
    load_entries,
    open_row,
    prefetch_rows,
    spread_rows,
)
from fastcluster_engine.kernels.cpu.sparse.search import UNDECIDED
from fastcluster_engine.kernels.cpu.sparse.sums import move_rows
from fastcluster_engine.kernels.cpu.target import DOUBLES
from fastcluster_engine.kernels.jit import inlined, kernel
from fastcluster_engine.kernels.protocol.halving import Rule, Splits

_TINY = 1e-150
"""Covers a length whose square has underflowed; its own square covers a score that has."""
_FLUSHED = 2.0**-120
"""Times |x|, covers what b - a loses to underflow in float32."""
_QUEUE = 512
"""Doubtful rows that are listed before they are read, so that they can be prefetched."""
_ROW_COST, _VALUE_COST = 40.0, 2.0
"""Cycles to score a row, and each of its values."""
_WORTH_LISTING = 6
"""With more stored values than this for each column, a group is taken to use them all."""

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


def _choose(job: Any, seat: int, start: int, stop: int) -> None:
    """Renew the sides of the members `start:stop`, and the distances up to which they hold.

    The tally counts the rows that were read, those that changed, and those left UNDECIDED.
    """
    stored, members, plane, limits, sides, queues, tally = crew.opened(job)
    queue = queues[seat]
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
def _decide(piece: Piece, dense: Dense, listed: Piece, sides: np.ndarray) -> None:
    """Put ordered rows on the side of the nearer of two points."""
    for row in range(len(sides)):
        a = measure(piece, piece.columns, row, dense, 0, 1.0)
        b = measure(piece, piece.columns, row, dense, 1, 1.0)
        if not abs(a - b) > doubt(a, dense, 0) + doubt(b, dense, 1):
            a, b = decide(piece, row, listed, 0), decide(piece, row, listed, 1)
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


@kernel
def _spread(centres: np.ndarray, columns: np.ndarray, out: np.ndarray) -> None:
    for side in range(2):
        for j in range(centres.shape[1]):
            put(out, side * out.shape[1] + entry_or(columns, j, j), centres[side, j])


class _Scratch(NamedTuple):
    """A thread's own, with room for all columns."""

    normal: np.ndarray
    slots: np.ndarray
    columns: np.ndarray
    points: np.ndarray
    words: np.ndarray

    @classmethod
    def of(cls, width: int, depth: int) -> "_Scratch":
        lists = np.empty(width, np.int32), np.empty(width + 1, np.int32)
        tables = np.empty(4 * width), np.empty(2 * depth * (width + 1), np.int64)
        return cls(np.empty(width, np.float32), *lists, *tables)


class _Group:
    """Some rows, each on the side of the nearer of two centres that have only the `columns`."""

    def __init__(self, rows: SparseRows, members: np.ndarray, normal: Any, threads: int) -> None:
        self.members, self.columns, self.slots = members, ALL, ALL
        self.sides = np.full(len(members), -1, np.int32)
        self._rows, self._normal, self._threads = rows, normal, threads
        self._limits, self._travelled = np.zeros(len(members) + DOUBLES), 0.0
        self._queues = np.empty((threads, _QUEUE + DOUBLES), np.int64)
        self._share, self._read = (rows.shape[1] + 32) * 2.0**-49, 1.0

    def follow(self, centres: np.ndarray, distance: float) -> int:
        """Renew the sides for centres that have moved so far. Returns about how many changed."""
        self._travelled = (self._travelled + distance + _TINY) * (1 + self._share)
        rows, count, squares = (
            self._rows,
            len(self.members),
            _aim(centres, self.columns, self._normal),
        )
        plane = self._normal, *squares, self._share, self._travelled
        cost, tally = 1 + _row_cost(rows) * self._read, np.zeros(3, np.int64)
        job = rows.stored, self.members, plane, self._limits, self.sides, self._queues, tally
        crew.run(_choose, job, range(count), cost, crew.seats_for(count, cost, self._threads))
        read, changed, undecided = tally.tolist()
        self._read = read / count
        if undecided:
            self._settle(np.flatnonzero(self.sides == UNDECIDED), Points(centres, self._threads))
        return changed

    def _settle(self, places: np.ndarray, points: Points) -> None:
        def task(_: Any, start: int, stop: int) -> None:
            some = places[start:stop]
            for span, piece in self._rows.chosen(self.members[some], ordered=True):
                columns = self.slots.take(piece.columns) if len(self.slots) else piece.columns
                sides = np.empty(span.stop - span.start, np.int32)
                _decide(piece._replace(columns=columns), points.dense, listed, sides)
                self.sides[some[span]] = sides

        listed, cost = points.listed(), 10 * _row_cost(self._rows)
        pool.run(task, pool.spans(len(places), cost, self._threads), self._threads)

    def narrow(self, starts: np.ndarray, own: _Scratch) -> np.ndarray:
        """Keep to the columns of the rows and of two points or rows. Returns the means' room.

        The means are set to those starts, and are followed by room for the centres.
        """
        rows, width = self._rows, self._rows.shape[1]
        if len(self.members) * rows.row_length < _WORTH_LISTING * width:
            marks = np.zeros(width, np.uint8)
            _mark(rows.stored, self.members, marks)
            if starts.ndim == 1:
                _mark(rows.stored, starts.astype(self.members.dtype), marks)
            else:
                marks |= starts.any(axis=0)
            marks[0] = 1  # An empty list would stand for all.
            width = _list_marked(marks, own.slots, own.columns)
            self.columns, self.slots = own.columns[:width], own.slots
        points = own.points[: 4 * width].reshape(2, 2, width)
        if starts.ndim == 1:
            points[0] = 0
            spread_rows(rows.stored, starts, self.slots, points[0])
        else:
            points[0] = self.narrowed(starts)
        points[1] = points[0]
        return points

    def narrowed(self, values: np.ndarray) -> np.ndarray:
        """Those of a table's columns that the centres have."""
        return values.take(self.columns, axis=-1) if len(self.columns) and values.size else values


def _row_cost(rows: SparseRows) -> float:
    return _ROW_COST + _VALUE_COST * rows.row_length


def _each_group(
    rows: SparseRows, groups: np.ndarray, count: int, depth: int, threads: int, task: Any
) -> None:
    """`task(g, group, own, threads)` for each of the groups that have rows."""
    order, edges = list_by_group(groups, count)

    def run(some: list[int], threads: int) -> None:
        try:
            own = rows.idle.pop()
        except IndexError:
            own = None
        if own is None or len(own.words) < 2 * depth * (rows.shape[1] + 1):
            own = _Scratch.of(rows.shape[1], depth)
        for g in some:
            if len(members := order[edges[g] : edges[g + 1]]):
                task(g, _Group(rows, members, own.normal, threads), own, threads)
        rows.idle.append(own)

    large, rest = by_size(edges, _row_cost(rows), threads)
    run(large, threads)
    cuts = [(0, len(rest))]
    if edges[-1] * _row_cost(rows) * PASSES > pool.WORTH_SHARING:
        cuts = [(place, place + 1) for place in range(len(rest))]
    pool.run(lambda _, start, stop: run(rest[start:stop].tolist(), 1), cuts, threads)


def sides(rows: SparseRows, groups: np.ndarray, centres: np.ndarray, threads: int) -> np.ndarray:
    """The labels of `HalvingKernels.halve`."""
    labels = np.full(len(groups), -1, np.int32)

    def task(g: int, group: _Group, *_: Any) -> None:
        group.follow(centres[2 * g : 2 * g + 2], 0.0)
        labels[group.members] = group.sides + 2 * g

    _each_group(rows, groups, len(centres) // 2, 0, threads, task)
    return labels


def split(
    rows: SparseRows,
    weights: np.ndarray | None,
    groups: np.ndarray,
    starts: np.ndarray,
    rule: Rule,
    squares: np.ndarray,
    threads: int,
) -> Splits:
    """`HalvingKernels.split`. Only its result is as wide as the rows for each group."""
    scale, constants = rule.scale, constants_of(rule)
    splits = Splits(np.zeros((len(starts), rows.shape[1]), rule.dtype), np.zeros(len(starts)), None)

    def task(g: int, group: _Group, own: _Scratch, threads: int) -> None:
        pair, members = slice(2 * g, 2 * g + 2), group.members
        means, centres = group.narrow(starts[pair], own)
        factors = np.concatenate((group.narrowed(scale.factors[:-1]), scale.factors[-1:]))
        words = own.words[: 2 * scale.words * len(factors)].reshape(2, scale.words, -1)
        words[:], before = 0, group.sides.copy()
        walk = make_walk(rule, words, factors, group.narrowed(constants), means, centres)
        ledger = words, group.slots, factors, walk.base
        distance, iteration, going = 0.0, 0, rule.limit > 0
        while True:
            if moves := group.follow(centres, distance):
                move_rows(rows, weights, (before, group.sides), ledger, moves, threads, members)
                before[:] = group.sides
            if not going:
                break
            distance, going = advance(walk, 0, iteration := iteration + 1)
        _spread(centres, group.columns, splits.centres[pair])
        splits.weights[pair], groups[members] = weights_of(walk), group.sides + 2 * g
        dense = Points(centres, 1).dense._replace(values=splits.centres[pair])
        measure_rows(rows, members, dense, group.sides, squares, threads)

    _each_group(rows, groups, len(starts) // 2, scale.words, threads, task)
    return splits
