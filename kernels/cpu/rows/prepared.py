"""Prepared rows, and the kernels that read each of them once."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastcluster_engine.cached import cached_property
from fastcluster_engine.kernels.cpu.distance.shift_scale import ShiftScale, shift_scale_of
from fastcluster_engine.kernels.cpu.rows.row_reader import (
    ROW_BYTES,
    exact_sqdist,
    make_source,
    prefetch_row,
)
from fastcluster_engine.kernels.cpu.rows.survey import survey_rows
from fastcluster_engine.kernels.generic.points import PreparesPoints
from fastcluster_engine.kernels.protocol.rows import Columns, ColumnStats, row_bytes
from fastcluster_engine.kernels.runtime import pool
from fastcluster_engine.kernels.runtime.arena import arena_array, arena_per_worker, worker_arena
from fastcluster_engine.kernels.runtime.jit import jitable
from fastcluster_engine.kernels.runtime.parallel import nested, parallel_for
from fastcluster_engine.kernels.runtime.simd import item, put
from fastcluster_engine.kernels.runtime.spin_scheduler import load_args, worker_count
from fastcluster_engine.kernels.runtime.target import DOUBLES

_SAMPLE = 255
"""The most rows from which a `ShiftScale` is set."""
_BATCH = 32
"""Narrow rows measured at a time."""
_WIDE = 64
"""Bytes from which rows that are read side by side defeat the hardware's own prefetching."""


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
        return row_bytes(self.block)

    @cached_property
    def shift_scale(self) -> ShiftScale:
        n = self.shape[0]
        return shift_scale_of(self.take(slice(None, None, n // min(_SAMPLE, n // 64 + 7) + 1)))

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
        block: Any = self.block
        run = isinstance(numbers, slice)
        plain = isinstance(block, np.ndarray) and block.flags.c_contiguous and block.flags.aligned
        # `take` is several times as fast on narrow rows, but first copies any other array whole.
        chosen = block.take(numbers, axis=0) if plain and not run else block[numbers]
        values = np.array(chosen, np.float64, order="C", copy=run or None)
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


@jitable
def _lists(at: int) -> tuple[Any, Any, Any, int]:
    numbers, at = arena_array(at, (_BATCH,), np.int64)
    which, at = arena_array(at, (_BATCH,), np.int32)
    found, at = arena_array(at, (_BATCH,), np.float64)
    return numbers, which, found, at


def _measure(job: Any, worker: int, start: int, stop: int) -> None:
    """Set `out[start:stop]` to each row's distance from its point; with no labels, point 0."""
    source, points, labels, roughly, memory, out = load_args(job)
    numbers, which, found, _ = _lists(worker_arena(memory, worker))
    wide = item(source, ROW_BYTES) >= _WIDE
    for first in range(start, stop, DOUBLES if wide else _BATCH):
        count = min(DOUBLES if wide else _BATCH, stop - first)
        for i in range(count):
            put(numbers, i, first + i)
            put(which, i, item(labels, first + i) if len(labels) else 0)
            if wide:
                prefetch_row(source, first + i + 2 * DOUBLES)
        exact_sqdist(source, numbers, count, points, which, found, roughly)
        for i in range(count):
            put(out, first + i, item(found, i))


class CpuRows(PreparesPoints):
    """Implements `RowKernels`."""

    name = "cpu"
    xp = np

    def __init__(self, threads: int | None = None) -> None:
        self._threads = threads

    @property
    def threads(self) -> int:
        self._threads = self._threads or pool.default_threads()
        return 1 if nested.get() else self._threads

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

    def survey(self, rows: DenseRows) -> ColumnStats:
        return survey_rows(rows.source, rows.shape[0], self.threads)

    def distances_from(
        self, rows: DenseRows, points: np.ndarray, labels: np.ndarray, roughly: bool = False
    ) -> np.ndarray:
        """Each row's deciding distance from the point that its label names; see `exact_sqdist`."""
        n, cost = rows.shape[0], read_cost(rows.shape[1])
        out, workers = np.empty(n), worker_count(n, cost, self.threads)
        job = rows.source, points, labels, roughly, arena_per_worker(workers, _lists), out
        parallel_for(_measure, range(n), cost, workers, _BATCH, args=job)
        return out
