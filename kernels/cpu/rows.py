"""Prepared rows, and the kernels that read each of them once."""

import math
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np

from fastcluster_engine.kernels.cpu import pool
from fastcluster_engine.kernels.cpu.frame import Frame, frame_of
from fastcluster_engine.kernels.cpu.simd import (
    fabs,
    fma,
    item,
    load,
    maximum,
    minimum,
    put,
    store,
    where,
)
from fastcluster_engine.kernels.cpu.source import (
    WIDTH,
    WORTH_ROUGH_SUMS,
    decide,
    make_source,
    prefetch_row,
    read_rows,
)
from fastcluster_engine.kernels.cpu.target import DOUBLES
from fastcluster_engine.kernels.jit import kernel
from fastcluster_engine.kernels.protocol.rows import Columns, Survey

_SAMPLE = 255
"""The most rows from which a frame is set."""
_BATCH = 32
"""Rows read at a time: a multiple of DOUBLES that stays in the first-level cache."""


@dataclass(frozen=True)
class DenseRows:
    """A block, and the factor that scales each row to length one if it was asked for."""

    block: np.ndarray | Columns
    factors: np.ndarray | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.block.shape

    @cached_property
    def row_bytes(self) -> int:
        if isinstance(self.block, Columns):
            return sum(array.itemsize for array in self.block.arrays)
        return self.block.itemsize * self.block.shape[1]

    @cached_property
    def frame(self) -> Frame:
        n = self.shape[0]
        return frame_of(self.take(slice(None, None, n // min(_SAMPLE, n // 64 + 7) + 1)))

    @cached_property
    def source(self) -> np.ndarray:
        """What kernels read the rows through, in float32 tiles. Valid while this object lives."""
        return make_source(self.block, self.factors, np.float32)

    @cached_property
    def source64(self) -> np.ndarray:
        """The same, for float64 tiles."""
        return make_source(self.block, self.factors, np.float64)

    def take(self, numbers: slice | np.ndarray) -> np.ndarray:
        """Some of the rows, as a new float64 array."""
        values = np.array(
            self.block[numbers], np.float64, order="C", copy=isinstance(numbers, slice) or None
        )
        if self.factors is not None:
            with np.errstate(all="ignore"):
                values *= self.factors[numbers, None]
        return values

    def __reduce__(self) -> tuple[Any, ...]:
        # A source holds addresses, which mean nothing in another process.
        return DenseRows, (self.block, self.factors)


def read_cost(width: int) -> float:
    """Roughly the cycles that it takes to read a row from memory and convert it."""
    return 8.0 + width


@kernel
def _survey(
    source: np.ndarray,
    start: int,
    stop: int,
    numbers: np.ndarray,
    batch: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fold rows into `out`: first row, largest, smallest, and the sums of deviations and squares.

    Deviations are from the first row. `out` is (5, period), for a period that is a multiple of both
    the width and DOUBLES, so that narrow rows fill the vectors too.
    """
    period = out.shape[1]
    for at in range(period):
        put(out, 2 * period + at, np.inf)
    for first in range(start - _BATCH, stop, _BATCH):
        for i in range(_BATCH):  # The first row is also the padding: it deviates by nothing.
            put(numbers, i, first + i if start <= first + i < stop else start)
        read_rows(source, numbers, 0, _BATCH, batch)
        for at in range(0, period, DOUBLES):
            if first < start:
                store(out, at, load(batch, at, DOUBLES))
            origin, largest = load(out, at, DOUBLES), load(out, period + at, DOUBLES)
            smallest, sums = (
                load(out, 2 * period + at, DOUBLES),
                load(out, 3 * period + at, DOUBLES),
            )
            squares = load(out, 4 * period + at, DOUBLES)
            for offset in range(at, batch.size, period):
                x = load(batch, offset, DOUBLES)
                size, deviation = fabs(x), x - origin
                largest = maximum(size, largest)
                smallest = minimum(where(size > 0, size, np.inf), smallest)
                sums, squares = sums + deviation, fma(deviation, deviation, squares)
            store(out, period + at, largest)
            store(out, 2 * period + at, smallest)
            store(out, 3 * period + at, sums)
            store(out, 4 * period + at, squares)


@kernel
def _distances(
    source: np.ndarray,
    start: int,
    stop: int,
    points: np.ndarray,
    labels: np.ndarray,
    roughly: bool,
    scratch: tuple[np.ndarray, np.ndarray, np.ndarray],
    out: np.ndarray,
) -> None:
    """Set `out[start:stop]` to each row's distance from its point; with no labels, point 0."""
    numbers, which, found = scratch
    wide = item(source, WIDTH) >= WORTH_ROUGH_SUMS
    roughly, abreast = roughly and wide, wide and not roughly
    for first in range(start, stop, DOUBLES if abreast else _BATCH):
        count = min(DOUBLES if abreast else _BATCH, stop - first)
        for i in range(count):
            put(numbers, i, first + i)
            put(which, i, item(labels, first + i) if len(labels) else 0)
            if abreast:  # Rows read side by side defeat the hardware's own prefetching.
                prefetch_row(source, first + i + 2 * DOUBLES)
        decide(source, numbers, count, points, which, found, roughly)
        for i in range(count):
            put(out, first + i, item(found, i))


class CpuRows:
    """Implements `RowKernels`."""

    name = "cpu"
    xp = np

    def __init__(self, threads: int | None = None) -> None:
        self.threads = pool.default_threads() if threads is None else threads

    def to_device(self, array: np.ndarray) -> np.ndarray:
        return array

    def to_host(self, array: np.ndarray) -> np.ndarray:
        return array

    def prepare(self, block: Any, unit: bool = False) -> DenseRows:
        rows = DenseRows(block)
        if not unit:
            return rows
        factors = self.distances_from(rows, np.zeros((1, block.shape[1])), np.empty(0, np.int32))
        with np.errstate(all="ignore"):
            return DenseRows(block, np.divide(1, np.sqrt(factors, out=factors), out=factors))

    def take(self, rows: DenseRows, numbers: np.ndarray) -> np.ndarray:
        return rows.take(numbers)

    def survey(self, rows: DenseRows) -> Survey:
        (n, d), source = rows.shape, rows.source

        @np.errstate(all="ignore")
        def task(scratch: tuple[np.ndarray, np.ndarray], start: int, stop: int) -> Survey:
            out = np.zeros((5, math.lcm(d, DOUBLES)))
            _survey(source, start, stop, *scratch, out)
            parts, count = out.reshape(5, -1, d), stop - start
            sums, squares = parts[3:].sum(axis=1)
            step = sums / count
            sizes = parts[1].max(axis=0), parts[2].min(axis=0)
            return Survey(count, *sizes, parts[0, 0] + step, squares - sums * step)

        def scratch() -> tuple[np.ndarray, np.ndarray]:
            return np.empty(_BATCH, np.int64), np.empty((_BATCH, d))

        cuts = pool.even_spans(n, read_cost(d), _BATCH)
        return reduce(Survey.merge, pool.run(task, cuts, self.threads, scratch))

    def distances_from(
        self, rows: DenseRows, points: np.ndarray, labels: np.ndarray, roughly: bool = False
    ) -> np.ndarray:
        """Each row's deciding distance from the point that its label names; see `decide`."""
        (n, d), source = rows.shape, rows.source
        out = np.empty(n)
        pool.run(
            lambda own, start, stop: _distances(
                source, start, stop, points, labels, roughly, own, out
            ),
            pool.spans(n, read_cost(d), self.threads),
            self.threads,
            lambda: (np.empty(_BATCH, np.int64), np.empty(_BATCH, np.int32), np.empty(_BATCH)),
        )
        return out
