"""Keeping sparse rows on the side of the nearer of two centres, on just the columns they use.

A row x is nearer to a than to b if its score, (|b|^2 - |a|^2) / 2 - x.(b - a), is above zero. With
b - a in float32, the product is off by 2^-23 of its terms' magnitudes. All other rounding, and
that of both deciding distances, is within `share` of |x|^2 + |a|^2 + |b|^2. The two distances
differ by at least the score over |x| + max(|a|, |b|), and the row keeps its side until the centres
have moved that far in all (Hamerly, 2010).
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastcluster_engine.kernels.cpu.sparse.distances import doubt, exact_sqdist, measure
from fastcluster_engine.kernels.cpu.sparse.points import DensePoints, PackedPoints, unfilled
from fastcluster_engine.kernels.cpu.sparse.rows import (
    ALL,
    ROWS_AHEAD,
    SparseRows,
    Stored,
    densify_rows,
    entry_or,
    load_entries,
    open_row,
    prefetch_rows,
)
from fastcluster_engine.kernels.cpu.sparse.search import UNDECIDED
from fastcluster_engine.kernels.runtime.arena import round_up
from fastcluster_engine.kernels.runtime.atomics import add_to
from fastcluster_engine.kernels.runtime.jit import inlined, kernel
from fastcluster_engine.kernels.runtime.parallel import parallel_for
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

# Constants of the proof.
_UNDERFLOW_ERROR = 1e-150
"""Covers a length whose square has underflowed; its own square covers a score that has."""
_FLOAT32_UNDERFLOW_ERROR = 2.0**-120
"""Times |x|, covers what b - a loses to underflow in float32."""

# Speed knobs.
_QUEUE = 512
"""Doubtful rows that are listed before they are read, so that they can be prefetched."""
ROW_COST, VALUE_COST = 40.0, 2.0
"""Cycles to score a row, and each of its values."""
_RECHECK_COST_RATIO = 10
"""The cost of a recheck, over that of a score."""
_MIN_NARROWED_WIDTH, _MAX_NARROWED_VALUES_PER_COLUMN = 2048, 4
"""A group drops its unused columns if there are over 2,048, with under 4 stored values for each."""


class SparsePlane(NamedTuple):
    """What the screen needs of two centres, a and b."""

    normal: np.ndarray
    """b - a in float32, on all columns."""
    first: float
    second: float
    """|a|^2 and |b|^2."""
    share: float
    drift: float
    """At least the distance that the centres have moved, over all steps."""


class _ChooseArgs(NamedTuple):
    stored: Stored
    members: np.ndarray
    plane: SparsePlane
    limits: np.ndarray
    sides: np.ndarray
    queues: np.ndarray
    """A row for each worker."""
    counts: np.ndarray
    """Gains the rows that were read, those that changed, and those left UNDECIDED."""


@kernel
def _set_normal(
    centres: np.ndarray, columns: np.ndarray, normal: np.ndarray
) -> tuple[float, float]:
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
def _margin(stored: Stored, row: int, plane: SparsePlane) -> tuple[float, bool]:
    """At most the difference of a row's two distances; and whether the second is the shorter."""
    normal, first, second, share = plane.normal, plane.first, plane.second, plane.share
    start, stop, factor = open_row(stored, row)
    products = sizes = squares = splat(0.0, DOUBLES)
    for at in range(start, stop, DOUBLES):
        columns, x, inside = load_entries(stored, at, stop, factor)
        terms = where(inside, convert(gather(normal, columns), np.float64), 0.0) * x
        products, sizes, squares = products + terms, sizes + fabs(terms), fma(x, x, squares)
    score, square = (second - first) / 2 - total(products), total(squares)
    length = math.sqrt(square) + _UNDERFLOW_ERROR
    error = (
        2.0**-23 * total(sizes)
        + _FLOAT32_UNDERFLOW_ERROR * length
        + share * (square + first + second)
    )
    reach = (length + math.sqrt(max(first, second))) * (1 + share)
    return (abs(score) - error - _UNDERFLOW_ERROR * _UNDERFLOW_ERROR) / reach, score < 0


def _choose(job: Any, worker: int, start: int, stop: int) -> None:
    """Renew the sides of the members `start:stop`, and the distances up to which they hold."""
    args = load_args(job)
    stored, members, limits, sides = args.stored, args.members, args.limits, args.sides
    plane, queue = args.plane, args.queues[worker]
    drift, count, read, changed, undecided = plane.drift, 0, 0, 0, 0
    for first in range(start, stop, DOUBLES):
        doubtful = bits(load(limits, first, DOUBLES) <= drift)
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
            put(limits, place, (drift + margin) * (1 - 2.0**-50) if sure else 0.0)
            put(sides, place, side)
        read, count = read + count, 0
    add_to(args.counts, 0, read)
    add_to(args.counts, 1, changed)
    add_to(args.counts, 2, undecided)


@kernel
def _decide(stored: Stored, dense: DensePoints, listed: Stored, sides: np.ndarray) -> None:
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


class GroupScratch(NamedTuple):
    """A thread's own, with room for all columns."""

    normal: np.ndarray
    slots: np.ndarray
    columns: np.ndarray
    points: np.ndarray
    words: np.ndarray

    @classmethod
    def of(cls, width: int, depth: int) -> "GroupScratch":
        """For sums of `depth` words, or none. One piece of memory lets them share huge pages."""
        size, points = round_up(width + 1, 2), 4 * width * (depth > 0)
        memory = unfilled((3 * size // 2 + points + 2 * depth * size,), np.int64)
        normal, slots, columns = memory[: 3 * size // 2].view(np.int32).reshape(3, size)
        means, words = np.split(memory[3 * size // 2 :], [points])
        return cls(normal.view(np.float32), slots, columns, means.view(np.float64), words)


class Group:
    """One group of `lloyd_groups`, with each of its rows on the side of the nearer of two centres.

    The centres have only the `columns`. `values` estimates the rows' stored values.
    """

    def __init__(
        self, rows: SparseRows, members: np.ndarray, values: float, own: GroupScratch, threads: int
    ) -> None:
        self.rows, self.members, self.values, self.threads = rows, members, values, threads
        self.own, self.columns, self.slots = own, ALL, ALL
        self.sides = np.full(len(members), -1, np.int32)
        self._limits, self._drift = np.zeros(len(members) + DOUBLES), 0.0
        self._queues = np.empty((threads, _QUEUE + DOUBLES), np.int64)
        self._cost, self._read = ROW_COST + VALUE_COST * values / len(members), 1.0

    def follow(self, centres: np.ndarray, distance: float) -> int:
        """Renew the sides after the centres moved by `distance`. Returns about how many changed."""
        count, normal = len(self.members), self.own.normal
        share = (self.rows.shape[1] + 32) * 2.0**-49
        self._drift = (self._drift + distance + _UNDERFLOW_ERROR) * (1 + share)
        first, second = _set_normal(centres, self.columns, normal)
        plane = SparsePlane(normal, first=first, second=second, share=share, drift=self._drift)
        cost, counts = 1 + self._cost * self._read, np.zeros(3, np.int64)
        job = _ChooseArgs(
            stored=self.rows.stored,
            members=self.members,
            plane=plane,
            limits=self._limits,
            sides=self.sides,
            queues=self._queues,
            counts=counts,
        )
        parallel_for(_choose, range(count), cost, worker_count(count, cost, self.threads), args=job)
        read, changed, undecided = counts.tolist()
        self._read = read / count
        if undecided:
            places = np.flatnonzero(self.sides == UNDECIDED)
            self._recheck(places, PackedPoints(centres, self.threads))
        return changed

    def _recheck(self, places: np.ndarray, points: PackedPoints) -> None:
        def task(start: int, stop: int) -> None:
            some = places[start:stop]
            for span, run in self.rows.chosen(self.members[some], ordered=True):
                sides = np.empty(span.stop - span.start, np.int32)
                _decide(run, dense, listed, sides)
                self.sides[some[span]] = sides

        dense, listed = points.dense._replace(slots=self.slots), points.listed()
        if len(self.columns):
            listed = listed._replace(columns=self.columns.take(listed.columns))
        parallel_for(task, range(len(places)), _RECHECK_COST_RATIO * self._cost, self.threads)

    def narrow(self, starts: np.ndarray) -> np.ndarray:
        """Keep to the columns of the rows and of two starts. Returns two copies of the starts."""
        stored, own, width = self.rows.stored, self.own, self.rows.shape[1]
        if width > _MIN_NARROWED_WIDTH and self.values < _MAX_NARROWED_VALUES_PER_COLUMN * width:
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
            densify_rows(stored, starts, self.slots, points[0])
        else:
            points[0] = self.narrowed(starts)
        points[1] = points[0]
        return points

    def narrowed(self, values: np.ndarray) -> np.ndarray:
        """Those of a table's columns that the centres have."""
        return values.take(self.columns, axis=-1) if len(self.columns) and values.size else values
