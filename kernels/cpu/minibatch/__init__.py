"""Mini-batch steps on dense rows."""

from typing import Any

import numpy as np

from fastcluster_engine.kernels.cpu import pool
from fastcluster_engine.kernels.cpu.rows import CpuRows, DenseRows, read_cost
from fastcluster_engine.kernels.cpu.simd import accumulate, fma, item, load, put, splat, total
from fastcluster_engine.kernels.cpu.source import decide, prefetch_row, read_rows
from fastcluster_engine.kernels.cpu.target import DOUBLES
from fastcluster_engine.kernels.host.running import RunningMeans
from fastcluster_engine.kernels.jit import inlined, kernel
from fastcluster_engine.kernels.protocol.kmeans import Centres

_WORTH_SCREENING = 150_000
"""Cycles of deciding distances that take as long as it does to set up a screen."""
_TRIED = 64
"""Rows that meet each centre at a time."""
_ONES = np.empty(0)

_Model = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]
"""The centres and the origin; and for each centre its sums, their weight and its rows' inertia."""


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
            decide(source, some, count, centres, tried, distances)
            for i in range(count):
                distance, least = item(distances, i), item(distances, _TRIED + i)
                nearer = (distance < least) | (c == 0)
                put(distances, _TRIED + i, distance if nearer else least)
                put(labels, first + i, c if nearer else item(labels, first + i))


def _adder(lanes: int) -> Any:
    @inlined
    def add(
        batch: np.ndarray, i: int, weight: float, model: _Model, c: int, start: int, stop: int
    ) -> float:
        """Add these columns of a row to sum c, and return their share of its squared distance."""
        centres, origin, sums, _, _ = model
        width, squares = len(origin), splat(0.0, lanes)
        for j in range(start, stop, lanes):
            x = load(batch, i * width + j, lanes)
            gap = x - load(centres, c * width + j, lanes)
            squares = fma(gap, gap, squares)
            accumulate(sums, c * width + j, (x - load(origin, j, lanes)) * weight)
        return total(squares)

    return add


_add_most, _add_rest = _adder(DOUBLES), _adder(1)


@kernel
def _add(
    source: np.ndarray,
    weights: np.ndarray,
    numbers: np.ndarray,
    labels: np.ndarray,
    emphasis: float,
    model: _Model,
    scratch: tuple[np.ndarray, np.ndarray],
    low: int,
    high: int,
) -> None:
    """Add the rows whose labels are in `low:high`, in order."""
    (listed, batch), (_, origin, _, gained, costs), count = scratch, model, 0
    whole = len(origin) & -DOUBLES
    for place in range(len(numbers)):
        if low <= item(labels, place) < high:
            put(listed, count, item(numbers, place))
            put(listed, DOUBLES + count, item(labels, place))
            prefetch_row(source, item(numbers, place))
            count += 1
        if count == DOUBLES or (count and place == len(numbers) - 1):
            for i in range(count, DOUBLES):
                put(listed, i, item(listed, 0))
            read_rows(source, listed, 0, count, batch)
            for i in range(count):
                c, own = (
                    item(listed, DOUBLES + i),
                    weights[item(listed, i)] if len(weights) else 1.0,
                )
                square = _add_most(batch, i, own * emphasis, model, c, 0, whole)
                square += _add_rest(batch, i, own * emphasis, model, c, whole, len(origin))
                put(gained, c, item(gained, c) + own * emphasis)
                put(costs, c, item(costs, c) + own * square)
            count = 0


class CpuBatches(CpuRows):
    """Implements `BatchKernels` in a class that has `KMeansKernels`."""

    def absorb(
        self: Any,
        rows: DenseRows,
        weights: np.ndarray | None,
        numbers: np.ndarray | None,
        emphasis: float,
        means: RunningMeans,
    ) -> float:
        centres, (k, width) = means.centres, means.start.shape
        chosen = np.arange(rows.shape[0]) if numbers is None else numbers
        if len(chosen) * k * (width + 3) < _WORTH_SCREENING:
            lists = np.empty(_TRIED, np.int64), np.empty(_TRIED, np.int32), np.empty(2 * _TRIED)
            _try_all(rows.source, chosen, centres, lists, labels := np.empty(len(chosen), np.int32))
        else:
            labels = self.nearest(self._copied(rows, numbers, means), Centres(centres))
        model = centres, means.origin, means.sums, means.gained, (costs := np.zeros(k))
        given = rows.source, _ONES if weights is None else weights, chosen, labels, emphasis, model
        parts = min(k, len(pool.spans(len(chosen), 2 * read_cost(width), self.threads)))
        parts = min(parts, 2 * self.threads - 1)
        pool.run(
            lambda own, *owned: _add(*given, own, *owned),
            [(k * part // parts, k * (part + 1) // parts) for part in range(parts)],
            self.threads,
            lambda: (np.empty(2 * DOUBLES, np.int64), np.empty((DOUBLES, width))),
        )
        means.known = None
        return float(costs.sum())

    def _copied(self, rows: DenseRows, numbers: np.ndarray | None, means: RunningMeans) -> Any:
        """The chosen rows side by side, in memory that the next batch uses again."""
        if numbers is None:
            return rows
        block, factors = rows.block, None if rows.factors is None else rows.factors[numbers]
        # `take` is the faster, but would first copy any other array whole.
        if not (isinstance(block, np.ndarray) and block.flags.c_contiguous and block.flags.aligned):
            return DenseRows(block[numbers], factors)
        shape = len(numbers), block.shape[1]
        if means.packed is None or (means.packed.shape, means.packed.dtype) != (shape, block.dtype):
            means.packed = np.empty(shape, block.dtype)
        pool.run(
            lambda _, start, stop: block.take(
                numbers[start:stop], 0, means.packed[start:stop], "clip"
            ),
            pool.spans(len(numbers), read_cost(shape[1]), self.threads),
            self.threads,
        )
        return DenseRows(means.packed, factors)
