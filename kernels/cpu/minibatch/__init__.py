"""Mini-batch steps on dense rows: label a batch, then add it to the running sums in order."""

from typing import Any, NamedTuple

import numpy as np

from fastcluster_engine.kernels.cpu.rows.prepared import CpuRows, DenseRows, read_cost
from fastcluster_engine.kernels.cpu.rows.row_reader import (
    PLAIN,
    exact_sqdist,
    plain_address,
    read_rows,
)
from fastcluster_engine.kernels.generic.running_means import centres_of
from fastcluster_engine.kernels.protocol.distance import Centres
from fastcluster_engine.kernels.protocol.minibatch import RunningMeans
from fastcluster_engine.kernels.protocol.rows import ONES
from fastcluster_engine.kernels.runtime.jit import inlined, kernel
from fastcluster_engine.kernels.runtime.loads import address_of, load_plain, prefetch_bytes
from fastcluster_engine.kernels.runtime.parallel import parallel_for
from fastcluster_engine.kernels.runtime.simd import (
    accumulate,
    fma,
    item,
    lane,
    load,
    put,
    splat,
    total,
)
from fastcluster_engine.kernels.runtime.spin_scheduler import load_args, worker_count
from fastcluster_engine.kernels.runtime.target import DOUBLES, LINE

# Speed knobs.
_MIN_SCREENED_CYCLES = 150_000
"""A batch whose deciding distances cost less is not worth setting up a screen for. Skipping it
saves 62% of an epoch of 300,000 x 8 rows in batches of 100 (0.2 s)."""
_TRIED_ROWS = 64
"""With no screen, each centre is measured against 64 rows at a time."""
_MIN_SHARED_WIDTH = 32
"""Columns from which threads gain by adding to sums of their own."""
_STRIP = 512
"""Columns of wide rows that are added at a time, so that their sums stay in the cache."""
_PREFETCH_LINES = 8
"""The most cache lines that are prefetched of a row."""


class _AddArgs(NamedTuple):
    source: np.ndarray
    numbers: np.ndarray
    weights: np.ndarray
    labels: np.ndarray
    """These two have an entry for each of `numbers`. The weights may be ONES."""
    batch_weight: float
    centres: np.ndarray
    origin: np.ndarray
    sums: np.ndarray
    gained: np.ndarray
    costs: np.ndarray
    """(strips, k): gains each centre's inertia in each strip of the columns."""
    shares: int
    strip: int
    """The parts that the centres are divided into, and the columns in a strip."""
    listed: np.ndarray
    staged: np.ndarray
    """For each worker: a vector of rows' numbers and places, and room for their values."""


@kernel
def _try_all(
    source: np.ndarray,
    numbers: np.ndarray,
    centres: np.ndarray,
    scratch: tuple[np.ndarray, np.ndarray, np.ndarray],
    labels: np.ndarray,
) -> None:
    """Label the rows by their deciding distances from every centre."""
    some, tried, distances = scratch
    for first in range(0, len(numbers), _TRIED_ROWS):
        count = min(_TRIED_ROWS, len(numbers) - first)
        for i in range(count):
            put(some, i, item(numbers, first + i))
        for c in range(len(centres)):
            for i in range(count):
                put(tried, i, c)
            exact_sqdist(source, some, count, centres, tried, distances)
            for i in range(count):
                distance, least = item(distances, i), item(distances, _TRIED_ROWS + i)
                nearer = (distance < least) | (c == 0)
                put(distances, _TRIED_ROWS + i, distance if nearer else least)
                put(labels, first + i, c if nearer else item(labels, first + i))


@inlined
def _add_row(
    single: bool, address: int, weight: float, args: _AddArgs, c: int, start: int, stop: int
) -> float:
    """Add these columns of a float32 or float64 row to sum c. Returns their squared distance."""
    centres, origin, sums = args.centres, args.origin, args.sums
    first, last, squares, square = c * len(origin), stop & -DOUBLES, splat(0.0, DOUBLES), 0.0
    for j in range(start, last, DOUBLES):
        x = load_plain(single, address, j, DOUBLES)
        difference = x - load(centres, first + j, DOUBLES)
        squares = fma(difference, difference, squares)
        accumulate(sums, first + j, (x - load(origin, j, DOUBLES)) * weight)
    rest = load_plain(single, address, last, stop - last)
    for j in range(last, stop):
        value = lane(rest, j - last)
        square += (value - item(centres, first + j)) ** 2
        put(sums, first + j, item(sums, first + j) + (value - item(origin, j)) * weight)
    return total(squares) + square


def _add(job: Any, worker: int, first: int, last: int) -> None:
    """Add rows in order. An item is one share of the centres in one strip of the columns."""
    args = load_args(job)
    source, numbers, weights, labels = args.source, args.numbers, args.weights, args.labels
    batch_weight, origin, gained = args.batch_weight, args.origin, args.gained
    shares, strip = args.shares, args.strip
    listed, staged = args.listed[worker], args.staged[worker]
    plain, k, count = item(source, PLAIN), len(gained), 0
    for task in range(first, last):
        low, high = k * (task % shares) // shares, k * (task % shares + 1) // shares
        start = task // shares * strip
        stop = min(start + strip, len(origin))
        for place in range(len(numbers)):
            put(listed, count, item(numbers, place))
            put(listed, DOUBLES + count, place)
            count += low <= item(labels, place) < high
            if count < DOUBLES and not (count and place == len(numbers) - 1):
                continue
            for i in range(DOUBLES):
                put(listed, i, item(listed, min(i, count - 1)))
                ahead = plain_address(source, item(listed, i)) + start * plain
                prefetch_bytes(ahead, min((stop - start) * plain, _PREFETCH_LINES * LINE))
            if not plain:
                read_rows(source, listed, 0, count, staged)
            for i in range(count):
                row, own = item(listed, i), item(listed, DOUBLES + i)
                at = plain_address(source, row) if plain else address_of(staged, i * len(origin))
                c, weight = item(labels, own), item(weights, own) if len(weights) else 1.0
                square = _add_row(plain == 4, at, weight * batch_weight, args, c, start, stop)
                args.costs[task // shares, c] += weight * square
                if start == 0:
                    put(gained, c, item(gained, c) + weight * batch_weight)
            count = 0


class CpuBatches(CpuRows):
    """Implements `BatchKernels` in a class that has `KMeansKernels`."""

    def minibatch_update(
        self: Any,
        rows: DenseRows,
        weights: np.ndarray | None,
        numbers: np.ndarray | None,
        batch_weight: float,
        means: RunningMeans,
    ) -> float:
        centres, (k, width) = centres_of(means), means.start.shape
        count = rows.shape[0] if numbers is None else len(numbers)
        weights = ONES if weights is None else weights if numbers is None else weights[numbers]
        if count * k * (width + 3) < _MIN_SCREENED_CYCLES:
            numbers = np.arange(count) if numbers is None else numbers
            lists = (
                np.empty(_TRIED_ROWS, np.int64),
                np.empty(_TRIED_ROWS, np.int32),
                np.empty(2 * _TRIED_ROWS),
            )
            _try_all(rows.source, numbers, centres, lists, labels := np.empty(count, np.int32))
        else:
            if numbers is not None:
                factors = None if rows.factors is None else rows.factors[numbers]
                rows = DenseRows(rows.block[numbers], factors)
            numbers = np.arange(count)
            labels = self.nearest(rows, Centres(centres))
        strip = _STRIP if rows.source[PLAIN] else width
        strips, cost = -(-width // strip), 2 * read_cost(width)
        workers = worker_count(count, cost, self.threads if width >= _MIN_SHARED_WIDTH else 1)
        shares = 1 if workers == 1 else min(k, -(-2 * workers // strips))
        args = _AddArgs(
            source=rows.source,
            numbers=numbers,
            weights=weights,
            labels=labels,
            batch_weight=batch_weight,
            centres=centres,
            origin=means.origin,
            sums=means.sums,
            gained=means.gained,
            costs=np.zeros((strips, k)),
            shares=shares,
            strip=strip,
            listed=np.empty((workers, 4 * DOUBLES), np.int64),
            staged=np.empty((workers, DOUBLES, width)),
        )
        tasks = strips * shares
        parallel_for(_add, range(tasks), count * cost / tasks, workers, args=args)
        means.known = None
        return float(args.costs.sum())
