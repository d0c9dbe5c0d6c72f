"""Mini-batch steps on dense rows."""

from typing import Any

import numpy as np

from fastcluster_engine.kernels.cpu.rows.prepared import CpuRows, DenseRows, read_cost
from fastcluster_engine.kernels.cpu.rows.row_reader import (
    PLAIN,
    exact_sqdist,
    plain_address,
    read_rows,
)
from fastcluster_engine.kernels.generic.running_means import RunningMeans
from fastcluster_engine.kernels.protocol.distance import Centres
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

_WORTH_SCREENING = 150_000
"""Cycles of deciding distances that take as long as it does to set up a screen."""
_TRIED = 64
"""Rows that meet each centre at a time."""
_WORTH_SHARING = 32
"""Columns from which threads gain by adding to sums of their own."""
_STRIP = 512
"""Columns of wide rows that are added at a time, so that their sums stay in the cache."""
_AHEAD = 8
"""Rows by which a copy prefetches; and the lines of a row that are prefetched."""
_ONES = np.empty(0)

_Model = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]
"""The centres and the origin; each centre's sums and their weight; and its inertia by strip."""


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
    for first in range(0, len(numbers), _TRIED):
        count = min(_TRIED, len(numbers) - first)
        for i in range(count):
            put(some, i, item(numbers, first + i))
        for c in range(len(centres)):
            for i in range(count):
                put(tried, i, c)
            exact_sqdist(source, some, count, centres, tried, distances)
            for i in range(count):
                distance, least = item(distances, i), item(distances, _TRIED + i)
                nearer = (distance < least) | (c == 0)
                put(distances, _TRIED + i, distance if nearer else least)
                put(labels, first + i, c if nearer else item(labels, first + i))


@inlined
def _add_row(
    single: bool, address: int, weight: float, model: _Model, c: int, start: int, stop: int
) -> float:
    """Add these columns of a float32 or float64 row to sum c. Returns their squared distance."""
    centres, origin, sums, _, _ = model
    first, last, squares, square = c * len(origin), stop & -DOUBLES, splat(0.0, DOUBLES), 0.0
    for j in range(start, last, DOUBLES):
        x = load_plain(single, address, j, DOUBLES)
        gap = x - load(centres, first + j, DOUBLES)
        squares = fma(gap, gap, squares)
        accumulate(sums, first + j, (x - load(origin, j, DOUBLES)) * weight)
    rest = load_plain(single, address, last, stop - last)
    for j in range(last, stop):
        value = lane(rest, j - last)
        square += (value - item(centres, first + j)) ** 2
        put(sums, first + j, item(sums, first + j) + (value - item(origin, j)) * weight)
    return total(squares) + square


def _add(job: Any, worker: int, first: int, last: int) -> None:
    """Add rows in order. An item is one share of the centres in one strip of the columns."""
    source, numbers, weights, labels, batch_weight, model, shares, strip, scratch = load_args(job)
    (_, origin, _, gained, costs), listed, staged = model, scratch[0][worker], scratch[1][worker]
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
                prefetch_bytes(ahead, min((stop - start) * plain, _AHEAD * LINE))
            if not plain:
                read_rows(source, listed, 0, count, staged)
            for i in range(count):
                row, own = item(listed, i), item(listed, DOUBLES + i)
                at = plain_address(source, row) if plain else address_of(staged, i * len(origin))
                c, weight = item(labels, own), item(weights, own) if len(weights) else 1.0
                square = _add_row(plain == 4, at, weight * batch_weight, model, c, start, stop)
                costs[task // shares, c] += weight * square
                if start == 0:
                    put(gained, c, item(gained, c) + weight * batch_weight)
            count = 0


def _copy(job: Any, _: int, start: int, stop: int) -> None:
    """Copy the bytes of the rows with these numbers."""
    rows, numbers, out = load_args(job)
    size = out.shape[1]
    for i in range(start, stop):
        ahead = item(numbers, min(i + _AHEAD, stop - 1)) * size
        prefetch_bytes(address_of(rows, ahead), min(size, _AHEAD * LINE))
        first = item(numbers, i) * size
        for j in range(size):
            put(out, i * size + j, item(rows, first + j))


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
        centres, (k, width) = means.centres, means.start.shape
        count = rows.shape[0] if numbers is None else len(numbers)
        weights = _ONES if weights is None else weights if numbers is None else weights[numbers]
        if count * k * (width + 3) < _WORTH_SCREENING:
            numbers = np.arange(count) if numbers is None else numbers
            lists = np.empty(_TRIED, np.int64), np.empty(_TRIED, np.int32), np.empty(2 * _TRIED)
            _try_all(rows.source, numbers, centres, lists, labels := np.empty(count, np.int32))
        else:
            rows, numbers = self._copied(rows, numbers, means), np.arange(count)
            labels = self.nearest(rows, Centres(centres))
        strip = _STRIP if rows.source[PLAIN] else width
        strips, cost = -(-width // strip), 2 * read_cost(width)
        workers = worker_count(count, cost, self.threads if width >= _WORTH_SHARING else 1)
        shares = 1 if workers == 1 else min(k, -(-2 * workers // strips))
        model = centres, means.origin, means.sums, means.gained, (costs := np.zeros((strips, k)))
        scratch = np.empty((workers, 4 * DOUBLES), np.int64), np.empty((workers, DOUBLES, width))
        job = rows.source, numbers, weights, labels, batch_weight, model, shares, strip, scratch
        parallel_for(
            _add, range(strips * shares), count * cost / (strips * shares), workers, args=job
        )
        means.known = None
        return float(costs.sum())

    def _copied(self, rows: DenseRows, numbers: np.ndarray | None, means: RunningMeans) -> Any:
        """The chosen rows side by side, in memory that the next batch uses again."""
        if numbers is None:
            return rows
        block, factors = rows.block, None if rows.factors is None else rows.factors[numbers]
        if not (isinstance(block, np.ndarray) and block.flags.c_contiguous):
            return DenseRows(block[numbers], factors)
        shape, cost = (len(numbers), block.shape[1]), read_cost(block.shape[1])
        if means.packed is None or (means.packed.shape, means.packed.dtype) != (shape, block.dtype):
            means.packed = np.empty(shape, block.dtype)
        job = np.frombuffer(block.data.toreadonly(), np.uint8), numbers, means.packed.view(np.uint8)
        parallel_for(
            _copy, range(shape[0]), cost, worker_count(shape[0], cost, self.threads), args=job
        )
        return DenseRows(means.packed, factors)
