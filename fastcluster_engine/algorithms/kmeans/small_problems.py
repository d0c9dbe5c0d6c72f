"""Whole k-means runs in one kernel, for problems so small that Python would take most of the time.

This second route makes `kmeans_batch` of 10,000 problems of 100 rows some 25 times as fast. It
measures every pair by the deciding distance, on the host whatever the backend. A run that meets
anything unusual gives up, and is left to the ordinary route.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastcluster_engine.algorithms.kmeans.tolerance import CAPPED_VARIANCE_RATIO
from fastcluster_engine.algorithms.survey import SMALLEST
from fastcluster_engine.kernels.runtime.arena import (
    arena_array,
    arena_per_worker,
    round_up,
    worker_arena,
)
from fastcluster_engine.kernels.runtime.jit import device_function, inlined, jitable
from fastcluster_engine.kernels.runtime.parallel import parallel_for
from fastcluster_engine.kernels.runtime.simd import item, load, minimum, put, splat, store, where
from fastcluster_engine.kernels.runtime.spin_scheduler import load_args, worker_count
from fastcluster_engine.kernels.runtime.target import FLOATS

GAVE_UP = -1
_LARGEST = 1e70
"""For values and weights. No sum of their products then overflows."""
_CYCLES_PER_PRODUCT = 4
"""Over the whole of a usual run."""


class Problems(NamedTuple):
    """Problem p has the rows `starts[p]:starts[p + 1]`. The last four arrays are overwritten."""

    rows: np.ndarray
    weights: np.ndarray
    starts: np.ndarray
    uniforms: np.ndarray
    """(problems, k, trials), in (0, 1]."""
    unit: bool
    single: bool
    """Whether the last centres are rounded to float32."""
    tol: float
    max_iter: int
    centres: np.ndarray
    labels: np.ndarray
    inertias: np.ndarray
    iterations: np.ndarray
    """Or GAVE_UP."""


class _Scratch(NamedTuple):
    columns: np.ndarray
    """(d, rows): a problem's rows, transposed."""
    squares: np.ndarray
    """Each row's squared distance from its nearest centre."""
    tried: np.ndarray
    labels: np.ndarray
    sums: np.ndarray
    """(k, d + 1): each cluster's weighted deviations from its centre, and its weight."""


def solve_small(problems: Problems, threads: int) -> None:
    """Greedy k-means++ and Lloyd's algorithm on each."""
    (count, k, d), sizes = problems.centres.shape, np.diff(problems.starts)
    cost = float(_CYCLES_PER_PRODUCT * sizes.mean() * k * (d + 2))
    workers = worker_count(count, cost, threads)
    memory = arena_per_worker(workers, _lay_out, int(sizes.max()), k, d)
    parallel_for(_solve, range(count), cost, workers, args=(problems, memory))


@jitable
def _lay_out(at: int, n: int, k: int, d: int) -> tuple[_Scratch, int]:
    padded = round_up(n, FLOATS)
    columns, at = arena_array(at, (d, padded), np.float64)
    squares, at = arena_array(at, (padded,), np.float64)
    tried, at = arena_array(at, (padded,), np.float64)
    labels, at = arena_array(at, (padded,), np.int64)
    sums, at = arena_array(at, (k, d + 1), np.float64)
    return _Scratch(columns=columns, squares=squares, tried=tried, labels=labels, sums=sums), at


def _solve(job: Any, worker: int, start: int, stop: int) -> None:
    problems, memory = load_args(job)
    _, k, d = problems.centres.shape
    for p in range(start, stop):
        span = slice(problems.starts[p], problems.starts[p + 1])
        rows, weights, centres = problems.rows[span], problems.weights[span], problems.centres[p]
        work, _ = _lay_out(worker_arena(memory, worker), len(rows), k, d)
        variance, problems.iterations[p] = _survey(rows, weights, work), GAVE_UP
        if not variance >= 0:
            continue
        weight = 0.0
        for row in range(len(rows)):
            weight += item(weights, row)
        _seed(rows, weights, problems.uniforms[p], centres, work)
        for iteration in range(1, problems.max_iter + 1):
            _assign(centres, work)
            shift = _move(rows, weights, problems.unit, centres, work)
            if not shift >= 0:
                break
            within = _cost(weights, work.squares) / (weight * d)
            tolerance = problems.tol * min(variance, CAPPED_VARIANCE_RATIO * within)
            if shift <= tolerance or iteration == problems.max_iter:
                problems.iterations[p] = iteration
                break
        if problems.single:
            for at in range(centres.size):
                put(centres, at, np.float32(item(centres, at)))
        _assign(centres, work)
        problems.inertias[p] = _cost(weights, work.squares)
        for row in range(len(rows)):
            put(problems.labels, span.start + row, item(work.labels, row))


@inlined
def _survey(rows: np.ndarray, weights: np.ndarray, work: _Scratch) -> float:
    """Fill `work.columns`. Return their mean variance, or NaN for an extreme value or weight."""
    (n, d), padded = rows.shape, work.columns.shape[1]
    usual, largest, count, scatter = True, 0.0, 0, 0.0
    for row in range(n):
        usual &= (item(weights, row) == 0) | (1 / _LARGEST < item(weights, row) < _LARGEST)
        count += item(weights, row) > 0
    for j in range(d):
        mean = 0.0
        for row in range(padded):
            value = item(rows, row * d + j) if row < n else 0.0
            put(work.columns, j * padded + row, value)
            usual, largest = usual & (abs(value) < _LARGEST), max(largest, abs(value))
        for row in range(n):
            mean += item(work.columns, j * padded + row) * (item(weights, row) > 0)
        for row in range(n):
            step = item(work.columns, j * padded + row) - mean / count
            scatter += step * step * (item(weights, row) > 0)
    return scatter / (count * d) if usual and not 0 < largest < math.sqrt(SMALLEST) else np.nan


@inlined
def _distances(columns: np.ndarray, first: int, points: np.ndarray, point: int) -> Any:
    """The deciding distances of a vector of rows from a point."""
    (d, padded), sums = columns.shape, splat(0.0, FLOATS)
    for j in range(d):
        step = load(columns, j * padded + first, FLOATS) - item(points, point * d + j)
        sums += step * step
    return sums


@inlined
def _cost(weights: np.ndarray, squares: np.ndarray) -> float:
    cost = 0.0
    for row in range(len(weights)):
        cost += item(weights, row) * item(squares, row)
    return cost


@device_function
def _with_centre(rows: np.ndarray, row: int, work: _Scratch, out: np.ndarray) -> None:
    """Set `out` to what `work.squares` would be with that row as one more centre."""
    for first in range(0, len(out), FLOATS):
        squares = _distances(work.columns, first, rows, row)
        store(out, first, minimum(squares, load(work.squares, first, FLOATS)))


@inlined
def _seed(
    rows: np.ndarray, weights: np.ndarray, uniforms: np.ndarray, centres: np.ndarray, work: _Scratch
) -> None:
    """The first centre is drawn by weight, and each other is the best of trials drawn by cost."""
    (k, trials), d, best = uniforms.shape, rows.shape[1], 0
    for row in range(len(work.squares)):
        put(work.squares, row, 2.0**600)
    for c in range(k):
        cost, least = _cost(weights, work.squares), np.inf
        for trial in range(trials if c else 1):
            row, running, wanted = -1, 0.0, max(item(uniforms, c * trials + trial) * cost, 5e-324)
            while running < wanted <= cost:
                row += 1
                running += item(weights, row) * item(work.squares, row)
            if row >= 0:  # Otherwise every row is a centre, and the last is repeated.
                _with_centre(rows, row, work, work.tried)
                tried = _cost(weights, work.tried)
                best, least = (row, tried) if tried < least else (best, least)
        _with_centre(rows, best, work, work.squares)
        for j in range(d):
            put(centres, c * d + j, item(rows, best * d + j))


@device_function
def _assign(centres: np.ndarray, work: _Scratch) -> None:
    for first in range(0, len(work.squares), FLOATS):
        least, labels = splat(np.inf, FLOATS), splat(np.int64(0), FLOATS)
        for c in range(len(centres)):
            squares = _distances(work.columns, first, centres, c)
            least, labels = minimum(squares, least), where(squares < least, c, labels)
        store(work.squares, first, least)
        store(work.labels, first, labels)


@inlined
def _move(
    rows: np.ndarray, weights: np.ndarray, unit: bool, centres: np.ndarray, work: _Scratch
) -> float:
    """Move the centres to their means, and return the squared shift; NaN if one has no mean."""
    (k, d), sums, shift = centres.shape, work.sums, 0.0
    if _cost(weights, work.squares) == 0:
        return 0.0
    for at in range(sums.size):
        put(sums, at, 0.0)
    for row in range(len(rows)):
        c, weight = item(work.labels, row), item(weights, row)
        for j in range(d):
            step = item(rows, row * d + j) - item(centres, c * d + j)
            put(sums, c * (d + 1) + j, item(sums, c * (d + 1) + j) + weight * step)
        put(sums, c * (d + 1) + d, item(sums, c * (d + 1) + d) + weight)
    for c in range(k):
        at, square = c * (d + 1), 0.0
        for j in range(d):
            mean = item(centres, c * d + j) + item(sums, at + j) / item(sums, at + d)
            put(sums, at + j, mean)
            square += mean * mean
        for j in range(d):
            mean = item(sums, at + j) / (math.sqrt(square) if unit else 1.0)
            shift += (mean - item(centres, c * d + j)) * (mean - item(centres, c * d + j))
            put(centres, c * d + j, mean)
    return shift
