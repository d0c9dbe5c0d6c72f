"""Centres in the forms that sparse rows are measured against."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastcluster_engine.kernels.cpu.sparse.rows import ALL, Stored
from fastcluster_engine.kernels.protocol.rows import ONES
from fastcluster_engine.kernels.runtime import spin_scheduler
from fastcluster_engine.kernels.runtime.arena import round_up
from fastcluster_engine.kernels.runtime.jit import inlined, kernel
from fastcluster_engine.kernels.runtime.loads import address_of, load_column, load_four_columns
from fastcluster_engine.kernels.runtime.parallel import parallel_for
from fastcluster_engine.kernels.runtime.simd import (
    bit_count,
    bits,
    convert,
    iota,
    item,
    lane,
    load,
    minimum,
    put,
    splat,
    store,
)
from fastcluster_engine.kernels.runtime.spin_scheduler import load_args, worker_count
from fastcluster_engine.kernels.runtime.target import DOUBLES, FLOATS, LINE

# Constants of the proof in `search`.
_MAX_SQNORM = 1e30
"""A screen gives up on a squared length beyond this, so that nothing in float32 overflows."""
_MAX_FINITE_SQNORM = 1e306
"""Beyond this squared length, the deciding distances of a row may overflow."""
_MAX_SCALE_EXPONENT = 480
"""Keeps the deciding distance's underflow below the screen's absolute error."""

# Speed knobs.
_MIN_COLUMNS_PER_ENTRY = 8
"""A block with under one stored value for every 8 columns gets a table of its own columns."""
_HUGE_PAGE = 2**21
_TRANSPOSED_COLUMNS = 512
"""Columns that are transposed at a time: a page of each point."""
NARROW = 8
"""Up to 8 points get a table of that width, which halves what a screen fetches."""


class DensePoints(NamedTuple):
    """Points, on all columns or only on those that any of them uses."""

    values: np.ndarray
    high: np.ndarray
    low: np.ndarray
    """`high + low` is the sum of a point's float64 squares, to twice the precision."""
    counts: np.ndarray
    """How many of its values are not zero."""
    width: int
    """The number of all columns."""
    slots: np.ndarray
    """Each column's place in `values`."""


class ScreenTable(NamedTuple):
    """Points times `scale` in float32. Their places are padded to whole vectors."""

    table: np.ndarray
    """(columns, places)."""
    half_squares: np.ndarray
    """Half of each squared length, or NaN where that is too large, and in the padding."""
    lengths: np.ndarray
    scale: float
    share: np.float32
    """A bound on the relative error of a few float32 steps and of a deciding distance."""
    max_sqnorm: np.float32
    """The squared length of a scaled row below which the bounds hold."""


class PackedPoints:
    """Dense or CSR centres, packed on demand by the thread that owns the call."""

    def __init__(self, centres: Any, threads: int) -> None:
        self._threads, self._columns, slots, (k, width) = threads, None, ALL, centres.shape
        self._screen: ScreenTable | None = None
        self._listed: Stored | None = None
        if sparse.issparse(centres):  # All the columns that none uses share a last one, of zeros.
            used = np.zeros(width, bool)
            used[centres.indices] = True
            self._columns = used.nonzero()[0]
            slots = np.full(width, len(self._columns), np.int32)
            slots[self._columns] = np.arange(len(self._columns))
            values = np.zeros((k, len(self._columns) + 1))
            owners = np.arange(k).repeat(np.diff(centres.indptr))
            values[owners, slots[centres.indices]], centres = centres.data, values
        self.dense = DensePoints(
            centres, np.empty(k), np.empty(k), np.empty(k, np.int64), width, slots
        )
        self._run(_sum_squares, self.dense, k, 8 + centres.shape[1])

    def screen(self, columns: np.ndarray) -> tuple[DensePoints, ScreenTable]:
        """The points for rows whose entries have these columns; on just those, if they are few."""
        few = _MIN_COLUMNS_PER_ENTRY * len(columns) < self.dense.width
        if few and self._screen is None and self._columns is None:
            slots = np.zeros(self.dense.width, np.int32)
            slots[columns] = np.arange(len(columns))
            dense = self.dense._replace(values=self.dense.values.take(columns, 1), slots=slots)
            return dense, self._screen_of(dense)
        self._screen = self._screen or self._screen_of(self.dense)
        return self.dense, self._screen

    def table(self) -> np.ndarray:
        """The points in float64, one in each column, padded to whole vectors."""
        return self._transposed(self.dense.values, np.float64, DOUBLES, 1.0)

    def listed(self) -> Stored:
        """The values that are not zero, in order."""
        if self._listed is None:
            k, width = self.dense.values.shape
            starts = np.zeros(k + 1, np.int64)
            self.dense.counts.cumsum(out=starts[1:])
            listed = Stored(starts, np.empty(starts[-1], np.int32), np.empty(starts[-1]), ONES)
            self._run(_list, (self.dense.values, listed), k, 8 + width)
            if self._columns is not None:
                listed.columns[:] = self._columns[listed.columns]
            self._listed = listed
        return self._listed

    def _screen_of(self, dense: DensePoints) -> ScreenTable:
        squares = dense.high
        typical = float(np.sort(squares)[len(squares) // 2] or squares.max())
        scale = math.ldexp(1.0, min(-(math.frexp(typical)[1] // 2), _MAX_SCALE_EXPONENT))
        sizes = np.empty((2, round_up(len(squares), FLOATS)), np.float32)
        _fill_sizes(squares, scale, sizes)
        share = np.float32(2.0**-20 + dense.width * 2.0**-50)
        max_sqnorm = np.float32(min(_MAX_SQNORM, _MAX_FINITE_SQNORM * scale * scale))
        table = self._transposed(dense.values, np.float32, FLOATS, scale)
        return ScreenTable(table, sizes[0], sizes[1], scale, share, max_sqnorm)

    def _transposed(self, values: np.ndarray, kind: type, lanes: int, scale: float) -> np.ndarray:
        k, width = values.shape
        places = NARROW if k <= NARROW else round_up(k, max(lanes, NARROW))
        table = unfilled((width, places), kind)
        self._run(_transpose, (values, scale, table), width, places, 4)
        return table

    def _run(
        self, task: spin_scheduler.Task, job: Any, count: int, cost: float, multiple: int = 1
    ) -> None:
        workers = worker_count(count, cost, self._threads)
        parallel_for(task, range(count), cost, workers, multiple, args=job)


def listed_points(points: Any) -> Stored:
    """`PackedPoints.listed` for CSR points, with no dense table."""
    points = points if points.has_sorted_indices else points.sorted_indices()
    starts, columns = points.indptr.astype(np.int64), points.indices.astype(np.int32)
    return Stored(starts, columns, points.data.astype(np.float64), ONES)


@kernel
def _fill_sizes(squares: np.ndarray, scale: float, sizes: np.ndarray) -> None:
    """Set its two rows to a screen's `half_squares` and `lengths`."""
    for c in range(sizes.shape[1]):
        square = squares[c] * scale * scale if c < len(squares) else np.nan
        sizes[0, c], sizes[1, c] = square / 2 if square < _MAX_SQNORM else np.nan, math.sqrt(square)


def unfilled(shape: tuple[int, ...], kind: type) -> np.ndarray:
    """An array that starts on a cache line, or on a huge page if it can fill one.

    Zeroing it would take one thread as long as filling it takes all.
    """
    size = math.prod(shape) * np.dtype(kind).itemsize
    alignment = _HUGE_PAGE if size >= _HUGE_PAGE else LINE
    memory = np.empty(round_up(size, alignment) + alignment, np.uint8)
    return np.ndarray(shape, kind, memory, -memory.ctypes.data % alignment)


@inlined
def add_exactly(high: Any, low: Any, term: Any) -> tuple[Any, Any]:
    """Add to a sum whose rounding errors are collected in `low` (Knuth's two-sum)."""
    total = high + term
    share = total - high
    return total, low + ((high - (total - share)) + (term - share))


def _sum_squares(job: Any, _: int, start: int, stop: int) -> None:
    dense = load_args(job)
    values, width = dense.values, dense.values.shape[1]
    whole = width & -FLOATS
    for c in range(start, stop):
        highs, lows, count = splat(0.0, FLOATS), splat(0.0, FLOATS), 0
        for j in range(0, whole, FLOATS):
            x = load(values, c * width + j, FLOATS)
            highs, lows = add_exactly(highs, lows, x * x)
            count += bit_count(bits(x != 0))
        high, low = 0.0, 0.0
        for i in range(FLOATS):
            high, low = add_exactly(high, low + lane(lows, i), lane(highs, i))
        for j in range(whole, width):
            value = item(values, c * width + j)
            high, low = add_exactly(high, low, value * value)
            count += value != 0
        put(dense.high, c, high)
        put(dense.low, c, low)
        put(dense.counts, c, count)


def _transpose(job: Any, _: int, start: int, stop: int) -> None:
    """Fill `table[start:stop]`. The padding repeats the last point."""
    values, scale, table = load_args(job)
    (k, width), places = values.shape, table.shape[1]
    for low in range(start, stop, _TRANSPOSED_COLUMNS):
        high = min(low + _TRANSPOSED_COLUMNS, stop)
        whole = high - (high - low) % 4
        for place in range(0, places, NARROW):
            points = convert(minimum(iota(NARROW) + place, k - 1), np.int64)
            addresses = points * (8 * width) + address_of(values, 0)
            for j in range(low, whole, 4):
                four = load_four_columns(values, addresses, j)
                for i in range(4):
                    scaled = four[i] * scale
                    store(table, (j + i) * places + place, convert(scaled, table.dtype.type))
            for j in range(whole, high):
                column = load_column(values, addresses, j)
                store(table, j * places + place, convert(column * scale, table.dtype.type))


def _list(job: Any, _: int, start: int, stop: int) -> None:
    values, listed = load_args(job)
    width = values.shape[1]
    for c in range(start, stop):
        at, end, j = item(listed.starts, c), item(listed.starts, c + 1), 0
        while at < end:
            if j + DOUBLES <= width and not bits(load(values, c * width + j, DOUBLES) != 0):
                j += DOUBLES
                continue
            for column in range(j, min(width, j + DOUBLES)):
                if at < end:
                    put(listed.columns, at, column)
                    put(listed.values, at, item(values, c * width + column))
                    at += item(values, c * width + column) != 0
            j += DOUBLES
