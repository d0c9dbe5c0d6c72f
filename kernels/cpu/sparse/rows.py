"""Sparse rows, which kernels read where they are stored."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastcluster_engine.cached import cached_property
from fastcluster_engine.kernels.protocol.rows import ONES
from fastcluster_engine.kernels.runtime.jit import inlined, kernel, read_only
from fastcluster_engine.kernels.runtime.loads import address_of, prefetch
from fastcluster_engine.kernels.runtime.simd import convert, iota, item, load, put, where
from fastcluster_engine.kernels.runtime.target import DOUBLES

_COPIED_VALUES = 2**17
"""Speed knob: stored values that are copied at a time."""
ROWS_AHEAD = 8
"""Speed knob: values are prefetched 8 scattered rows ahead, and where a row starts 16 ahead."""
ALL = np.empty(0, np.int32)
"""As a list of rows or a table of columns, it stands for all of them in order."""


class Stored(NamedTuple):
    """Rows in CSR form, in the matrix's own types. There are at least DOUBLES entries."""

    starts: np.ndarray
    """Row i has the entries `starts[i]:starts[i + 1]`, no column twice."""
    columns: np.ndarray
    """They ascend within a row only if the rows are said to be in order."""
    values: np.ndarray
    factors: np.ndarray
    """One for each row, by which its values are multiplied."""

    @classmethod
    def of(cls, starts: Any, columns: Any, values: Any, factors: np.ndarray = ONES) -> "Stored":
        if len(columns) < DOUBLES:
            columns, values = np.pad(columns, (0, DOUBLES)), np.pad(values, (0, DOUBLES))
        return cls(_frozen(starts), _frozen(columns), _frozen(values), factors)


def _frozen(array: np.ndarray) -> np.ndarray:
    kind = np.uint8 if array.dtype == bool else array.dtype
    return read_only(np.ascontiguousarray(array).view(kind))


@inlined
def entry_or(table: np.ndarray, at: int, default: Any) -> Any:
    """An entry of a table that may be ALL or ONES."""
    return item(table, at) if len(table) else default


@inlined
def open_row(stored: Stored, row: int) -> tuple[Any, Any, float]:
    """Where a row's entries start and stop, and its factor."""
    start, stop = np.int64(item(stored.starts, row)), np.int64(item(stored.starts, row + 1))
    return start, stop, entry_or(stored.factors, row, 1.0)


@inlined
def value_at(stored: Stored, at: int, factor: float) -> float:
    return np.float64(item(stored.values, at)) * factor


@inlined
def load_entries(stored: Stored, at: int, stop: int, factor: float) -> Any:
    """Vectors of columns and values, and the mask of lanes that are in `at:stop`.

    The other lanes hold a valid column and a zero.
    """
    first, lanes = min(at, len(stored.columns) - DOUBLES), iota(DOUBLES)
    inside = (lanes >= at - first) & (lanes < min(stop - first, DOUBLES))
    values = convert(load(stored.values, first, DOUBLES), np.float64) * factor
    return load(stored.columns, first, DOUBLES), where(inside, values, 0.0), inside


@inlined
def prefetch_rows(stored: Stored, near: int, far: int) -> None:
    """Start fetching the values of the row `near`, and the start of the row `far`."""
    prefetch(address_of(stored.starts, far))
    for at in (item(stored.starts, near), item(stored.starts, near + 1)):
        prefetch(address_of(stored.columns, at))
        prefetch(address_of(stored.values, at))


@kernel
def densify_rows(stored: Stored, numbers: np.ndarray, slots: np.ndarray, out: np.ndarray) -> None:
    """Write the values of these rows into `out`, each column at its slot."""
    for i in range(len(numbers)):
        start, stop, factor = open_row(stored, item(numbers, i))
        for at in range(start, stop):
            column = item(stored.columns, at)
            value = value_at(stored, at, factor)
            put(out, i * out.shape[1] + entry_or(slots, column, column), value)


@kernel
def _copy_rows(stored: Stored, numbers: np.ndarray, columns: Any, values: Any) -> None:
    last, count = len(numbers) - 1, 0
    for i in range(len(numbers)):
        near, far = min(i + ROWS_AHEAD, last), min(i + 2 * ROWS_AHEAD, last)
        prefetch_rows(stored, item(numbers, near), item(numbers, far))
        start, stop, _ = open_row(stored, item(numbers, i))
        for j in range(stop - start):
            put(columns, count + j, item(stored.columns, start + j))
            put(values, count + j, item(stored.values, start + j))
        count += stop - start


@dataclass(frozen=True)
class SparseRows:
    """A CSR matrix, and the factor that scales each row to length one if it was asked for."""

    matrix: sparse.csr_array
    factors: np.ndarray | None = None
    idle: dict[int, list[Any]] = field(default_factory=lambda: defaultdict(list), compare=False)
    """Scratch that is as wide as the rows, by its kind, kept between calls."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape

    @cached_property
    def row_length(self) -> float:
        """The mean number of stored values in a row."""
        return len(self.matrix.indices) / self.shape[0]

    @cached_property
    def stored(self) -> Stored:
        matrix, factors = self.matrix, ONES if self.factors is None else self.factors
        return Stored.of(matrix.indptr, matrix.indices, matrix.data, factors)

    def in_order(self, start: int, stop: int) -> Iterator[tuple[slice, Stored]]:
        """The rows `start:stop` in runs, which are copied and sorted unless the matrix is."""
        if self.matrix.has_sorted_indices:
            starts, columns, values, factors = self.stored
            run = Stored(starts[start : stop + 1], columns, values, factors[start:stop])
            yield slice(start, stop), run
            return
        for first in range(start, stop, _COPIED_VALUES):
            for span, run in self.chosen(np.arange(first, min(stop, first + _COPIED_VALUES)), True):
                yield slice(first + span.start, first + span.stop), run

    def chosen(self, numbers: np.ndarray, ordered: bool) -> Iterator[tuple[slice, Stored]]:
        """The rows with these numbers in runs, each as its place among the numbers and a copy."""
        ends, start = self._ends(numbers), 0
        while start < len(numbers):
            end = int(ends.searchsorted(ends[start] + _COPIED_VALUES))
            end = min(max(end, start + 1), len(numbers))
            starts = ends[start : end + 1] - ends[start]
            yield slice(start, end), self._copy(numbers[start:end], starts, ordered)
            start = end

    def subset(self, numbers: np.ndarray) -> "SparseRows":
        """A copy of the rows with these numbers."""
        factors = None if self.factors is None else self.factors[numbers]
        return SparseRows(self.matrix[numbers], factors)

    def take(self, numbers: np.ndarray) -> np.ndarray:
        """Some of the rows, as a new dense float64 array."""
        values = np.zeros((len(numbers), self.shape[1]))
        densify_rows(self.stored, np.ascontiguousarray(numbers, np.int64), ALL, values)
        return values

    def __reduce__(self) -> tuple[Any, ...]:
        return SparseRows, (self.matrix, self.factors)  # The rest would be copies and scratch.

    def _ends(self, numbers: np.ndarray) -> np.ndarray:
        """Where these rows would start, and the last one end, if they lay side by side."""
        starts, ends = self.matrix.indptr, np.zeros(len(numbers) + 1, np.int64)
        np.subtract(starts[1:].take(numbers), starts.take(numbers), out=ends[1:])
        return ends.cumsum(out=ends)

    def _copy(self, numbers: np.ndarray, starts: np.ndarray, ordered: bool) -> Stored:
        stored, count = self.stored, starts[-1]
        columns = np.empty(count, stored.columns.dtype)
        values = np.empty(count, stored.values.dtype)
        _copy_rows(stored, numbers.astype(np.int64, copy=False), columns, values)
        if ordered and not self.matrix.has_sorted_indices:
            row_of_entry = np.arange(len(numbers)).repeat(np.diff(starts))
            order = np.argsort(row_of_entry * self.shape[1] + columns)
            columns, values = columns.take(order), values.take(order)
        factors = ONES if self.factors is None else self.factors[numbers]
        starts = starts.astype(stored.starts.dtype if count < 2**31 else int)
        return Stored.of(starts, columns, values, factors)
