"""Flat search: a few rows against points as they lie in a user's array, with nothing packed.

A tile of rows would be mostly padding, and packed points can be trusted only after the array and a
copy of it have been read, to see that it has not changed. Here it is read once, and workers share
the points rather than the rows. That is how a fitted model answers one row quickly.

A *score* is the sum of (x - c)^2 in float32 or float64, in any order. Nothing cancels, so with u
the unit roundoff it errs by at most about (d + 2) u of itself, plus d times the least normal number
for underflow. So does the deciding distance. Rounding a row to float32 moves the root of each of
its scores by at most r, the length of that rounding. So if m points score at most s, a point that
scores above (sqrt(s) + 2 r)^2, widened by four such errors, is not among the m nearest. The others
are rechecked.

Both searches give None for what they leave to the other kernels: many rows, values that are huge or
not finite, and under the cosine metric points that are not plainly of length one.
"""

import math
from typing import Any

import numpy as np

from fastcluster_engine.kernels.cpu.distance.flat_microkernel import squared_distances
from fastcluster_engine.kernels.cpu.distance.measure import store_first
from fastcluster_engine.kernels.generic.exact_distance import SQUARED, distances_to, enlist
from fastcluster_engine.kernels.protocol.rows import UNIT_SLACK, Columns
from fastcluster_engine.kernels.runtime.arena import arena_array
from fastcluster_engine.kernels.runtime.jit import device_function, inlined, kernel, read_only
from fastcluster_engine.kernels.runtime.loads import address_of
from fastcluster_engine.kernels.runtime.parallel import parallel_for
from fastcluster_engine.kernels.runtime.pool import default_threads
from fastcluster_engine.kernels.runtime.simd import bits, item, load, lowest_bit, put, sqrt
from fastcluster_engine.kernels.runtime.spin_scheduler import load_args, worker_count
from fastcluster_engine.kernels.runtime.target import DOUBLES, FLOATS, LINE

# Constants of the proof.
_MAX_SQUARE = 2.0**120
"""Of a score and of a row's length, so that neither float32 nor any point is out of range."""
_MAX_WIDTH = 2**20
"""Keeps (d + 2) u at most about 1/16."""

# Speed knobs. Costs are rough counts of processor cycles.
_SHORT_CYCLES = 300_000
"""What the other kernels spend in Python. A job this short is taken, however many its rows."""
_FEW_ROWS = 32
"""Beyond this many rows in float32, or half as many in float64, kept tiles are faster."""
_MAX_MATRIX_ROWS = 400
"""A matrix takes one more row for each column, up to this, since nothing stays packed for one."""
_UNSHARED_CYCLES = 100_000
"""A shorter job would not repay counting the threads."""

_TYPES = _SINGLE, _DOUBLE = np.dtype(np.float32), np.dtype(np.float64)
_LISTED = FLOATS + DOUBLES
"""Room for the points that wait to be rechecked."""
_LISTS_BYTES = 2 * (8 * _LISTED + LINE)

Scored = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
"""The float64 rows, the same rounded, the points, and the scores by row and then by point."""


def flat_knn(
    block: np.ndarray | Columns,
    points: Any,
    unit: bool,
    count: int | None,
    measure: bool,
    threads: int | None,
) -> tuple[np.ndarray, np.ndarray] | None:
    """`DistanceKernels.knn` by deciding distances, which are not defined unless `measure`.

    With no `count`, the results are one-dimensional and are those of the nearest point.
    """
    (n, d), m = block.shape, count or 1
    if not _suits(points, d):
        return None
    each = 3 * unit * d + measure * (m + DOUBLES) * d // 4 + m * m
    if n > 1 and n > _most_rows(points, points.dtype, _FEW_ROWS, each):
        return None
    if scored := _scored(block, points, unit, points.dtype, threads):
        found, squares = np.empty((n, m), np.int32), np.empty((n, m))
        if _select(*scored, unit, measure, np.empty(_LISTS_BYTES, np.uint8), found, squares):
            return (found, squares) if count else (found.ravel(), squares.ravel())
    return None


def flat_matrix(
    block: np.ndarray | Columns, points: Any, unit: bool, dtype: np.dtype, threads: int | None
) -> np.ndarray | None:
    """`PairKernels.distance_matrix`: roots, or with `unit` squares."""
    n, d = block.shape
    if not _suits(points, d):
        return None
    arithmetic = _SINGLE if dtype == points.dtype == _SINGLE and not unit else _DOUBLE
    if n > _most_rows(points, arithmetic, min(_FEW_ROWS + d, _MAX_MATRIX_ROWS), 3 * unit * d):
        return None
    scored = _scored(block, points, unit, arithmetic, threads)
    out = np.empty((n, len(points)), dtype)
    return out if scored and _store(*scored, unit, out) else None


def _suits(points: Any, width: int) -> bool:
    if type(points) is not np.ndarray or points.shape[1:] != (width,) or width > _MAX_WIDTH:
        return False
    flags = points.flags
    return flags.c_contiguous and flags.aligned and points.dtype in _TYPES and len(points) > 0


def _pair_cost(width: int, arithmetic: np.dtype) -> float:
    return 3 + 0.2 * width * arithmetic.itemsize / FLOATS


def _most_rows(points: np.ndarray, arithmetic: np.dtype, few: int, row_cost: float) -> float:
    """The rows beyond which tiles are faster, if each takes `row_cost` beside its scores."""
    k, d = points.shape
    short = _SHORT_CYCLES / (100 + d + row_cost + k * _pair_cost(d, arithmetic))
    return max(few * 4 // arithmetic.itemsize, short)


def _scored(
    block: np.ndarray | Columns,
    points: np.ndarray,
    unit: bool,
    dtype: np.dtype,
    threads: int | None,
) -> Scored | None:
    """With `unit`, a last rounded row of zeros scores the points' squared lengths."""
    rows, points, (k, d) = np.array(block, _DOUBLE, order="C"), read_only(points), points.shape
    rounded = np.zeros((n := len(rows) + unit, d), dtype)
    if not _round(rows, unit, rounded):
        return None
    scores, cost = np.empty(n * k + FLOATS, dtype), (n + 2) * _pair_cost(d, dtype)
    if k * cost < _UNSHARED_CYCLES:
        _score(rounded, points, scores, 0, k)
    else:
        workers = worker_count(k, cost, threads or default_threads())
        job = rounded, points, scores
        parallel_for(_score_task, range(k), cost, workers, FLOATS, args=job)
    return rows, rounded, points, scores


@kernel
def _round(rows: np.ndarray, unit: bool, rounded: np.ndarray) -> bool:
    """Scale the rows in place as `prepare` does, and copy them. False if any is out of range."""
    width, wild = rows.shape[1], False
    for at in range(0, rows.size, width):
        if unit:
            square = 0.0
            for j in range(at, at + width):
                square += item(rows, j) * item(rows, j)
            factor = 1 / math.sqrt(square)
            wild |= not factor > 0
            for j in range(at, at + width):
                put(rows, j, item(rows, j) * factor)
        for j in range(at, at + width):
            put(rounded, j, item(rows, j))
            wild |= not item(rows, j) * item(rows, j) < _MAX_SQUARE
    return not wild


@kernel
def _score(
    rounded: np.ndarray, points: np.ndarray, scores: np.ndarray, start: int, stop: int
) -> None:
    """Fill the scores of the points `start:stop`. Fewer than a panel are taken one at a time."""
    n, (k, width) = len(rounded), points.shape
    panel, stride = (DOUBLES, width) if k >= DOUBLES else (1, 0)
    for begin in range(start, stop, panel):
        first = min(begin, k - panel)  # The last panel may overlap another, with equal scores.
        at = first * width
        for row in range(0, n - 1, 2):
            upper, lower = squared_distances(rounded, row, 2, points, at, stride)
            store_first(scores, row * k + first, upper, panel)
            store_first(scores, (row + 1) * k + first, lower, panel)
        if n & 1:
            (only,) = squared_distances(rounded, n - 1, 1, points, at, stride)
            store_first(scores, (n - 1) * k + first, only, panel)


def _score_task(job: Any, _: int, start: int, stop: int) -> None:
    rounded, points, scores = load_args(job)
    _score(rounded, points, scores, start, stop)


@inlined
def _present(left: int) -> int:
    """The mask of a vector's lanes, when this many scores are left in the row."""
    return (1 << min(left, FLOATS)) - 1


@device_function
def _are_unit(scores: np.ndarray, at: int, k: int) -> bool:
    """Whether the k squared lengths from `at` are one, with half of the slack to spare."""
    off = False
    for c in range(at, at + k):
        off |= not abs(item(scores, c) - 1) <= UNIT_SLACK / 2
    return not off


@kernel
def _select(
    rows: np.ndarray,
    rounded: np.ndarray,
    points: np.ndarray,
    scores: np.ndarray,
    unit: bool,
    measure: bool,
    scratch: np.ndarray,
    found: np.ndarray,
    squares: np.ndarray,
) -> bool:
    """Fill (n, m) `found` and `squares`. False if a score or a length is out of range."""
    (n, m), k = found.shape, len(points)
    if unit and not _are_unit(scores, n * k, k):
        return False
    numbers, end = arena_array(address_of(scratch, 0), (_LISTED,), np.int64)
    exact, _ = arena_array(end, (_LISTED,), np.float64)
    for row in range(n):
        if not _list_lowest(scores, row, k, found, squares):
            return False
        limit, count = _limit(rows, rounded, row, item(squares, row * m + m - 1)), 0
        squares[row] = np.inf
        for first in range(0, k, FLOATS):
            hits = bits(load(scores, row * k + first, FLOATS) <= limit) & _present(k - first)
            while hits:
                put(numbers, count, first + lowest_bit(hits))
                count, hits = count + 1, hits & (hits - 1)
            last = first + FLOATS >= k
            if last and count == 1 and not measure and item(squares, row * m) == np.inf:
                break  # The lowest score has no rival.
            if count >= DOUBLES or (last and count):
                distances_to(SQUARED, rows, row, points, numbers, count, exact)
                for i in range(count):
                    enlist(squares, found, row, item(exact, i), item(numbers, i))
                count = 0
    return True


@inlined
def _list_lowest(
    scores: np.ndarray, row: int, k: int, found: np.ndarray, lowest: np.ndarray
) -> bool:
    """List a row's lowest scores. False if any is out of range."""
    lowest[row] = last = np.inf
    for first in range(0, k, FLOATS):
        run, present = load(scores, row * k + first, FLOATS), _present(k - first)
        if present & ~bits(run < _MAX_SQUARE):
            return False
        hits = bits(run < last) & present
        while hits:
            c, hits = first + lowest_bit(hits), hits & (hits - 1)
            enlist(lowest, found, row, item(scores, row * k + c), c)
            last = item(lowest, (row + 1) * lowest.shape[1] - 1)
    return True


@inlined
def _limit(rows: np.ndarray, rounded: np.ndarray, row: int, score: float) -> float:
    """The score above which a point is farther from the row than one that has this `score`."""
    width, arithmetic, lost = rows.shape[1], np.finfo(rounded.dtype), 0.0
    for j in range(row * width, (row + 1) * width):
        lost = max(lost, abs(item(rows, j) - item(rounded, j)))
    underflow = 4.0 * width * arithmetic.tiny
    root = math.sqrt(score + underflow) + 2 * lost * math.sqrt(width)
    return root * root * (1 + 4.0 * (width + 8) * arithmetic.eps) + underflow


@kernel
def _store(
    rows: np.ndarray,
    rounded: np.ndarray,
    points: np.ndarray,
    scores: np.ndarray,
    unit: bool,
    out: np.ndarray,
) -> bool:
    """Fill (n, k) `out` from scores of rows that lost nothing. False if one is out of range."""
    (n, k), width, arithmetic = out.shape, rows.shape[1], np.finfo(rounded.dtype)
    if unit and not _are_unit(scores, n * k, k):
        return False
    for at in range(0, out.size, FLOATS):
        run, present = load(scores, at, FLOATS), _present(out.size - at)
        if present & ~bits(run < _MAX_SQUARE):
            return False
        store_first(out, at, run if unit else sqrt(run), out.size - at)
        underflown = bits(run < width * arithmetic.tiny / arithmetic.eps) & present
        while underflown:
            place, underflown = at + lowest_bit(underflown), underflown & (underflown - 1)
            square = 0.0
            for j in range(width):
                square += (rows[place // k, j] - points[place % k, j]) ** 2
            put(out, place, square if unit else math.sqrt(square))
    return True
