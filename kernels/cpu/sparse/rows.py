"""Sparse rows, which kernels read where they are stored, or a piece at a time in float64."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastcluster_engine.kernels.cpu.loads import address_of, prefetch
from fastcluster_engine.kernels.cpu.simd import convert, iota, item, load, put, where
from fastcluster_engine.kernels.cpu.target import DOUBLES
from fastcluster_engine.kernels.jit import inlined, kernel

_PIECE = 2**17
"""Stored values in a piece: few enough to stay in the second-level cache beside other data."""
ROWS_AHEAD = 8
"""Scattered rows by which their values are prefetched; where they start, by twice as many."""
ALL = np.empty(0, np.int32)
"""As a list of rows or a table of columns, it stands for all of them in order."""
ONES = np.empty(0)
"""As weights or factors."""


class Piece(NamedTuple):
    """Rows in CSR form. Row i has the entries `starts[i]:starts[i + 1]`, no column twice."""

    starts: np.ndarray
    """int64, from zero."""
    columns: np.ndarray
    """int32. They ascend within a row only if the piece was asked for in order."""
    values: np.ndarray
    """float64, with DOUBLES zeros after the last, so that whole vectors can be loaded."""


class Stored(NamedTuple):
    """The same fields in the matrix's own types, with at least DOUBLES entries."""

    starts: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    factors: np.ndarray
    """One for each row, by which its values are multiplied."""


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
def spread_rows(stored: Stored, numbers: np.ndarray, slots: np.ndarray, out: np.ndarray) -> None:
    """Write the values of these rows into `out`, each column at its slot."""
    for i in range(len(numbers)):
        start, stop, factor = open_row(stored, item(numbers, i))
        for at in range(start, stop):
            column = item(stored.columns, at)
            value = np.float64(item(stored.values, at)) * factor
            put(out, i * out.shape[1] + entry_or(slots, column, column), value)


@kernel
def _copy_rows(stored: Stored, numbers: np.ndarray, piece: Piece) -> None:
    last = len(numbers) - 1
    for i in range(len(numbers)):
        near, far = min(i + ROWS_AHEAD, last), min(i + 2 * ROWS_AHEAD, last)
        prefetch_rows(stored, item(numbers, near), item(numbers, far))
        (start, stop, factor), first = open_row(stored, item(numbers, i)), item(piece.starts, i)
        for j in range(stop - start):
            put(piece.columns, first + j, item(stored.columns, start + j))
            put(piece.values, first + j, np.float64(item(stored.values, start + j)) * factor)


def make_piece(matrix: Any, start: int, stop: int, factors: np.ndarray | None = None) -> Piece:
    """The rows `start:stop` of a CSR matrix, each times its factor."""
    starts = matrix.indptr[start : stop + 1].astype(np.int64)
    entries = slice(starts[0], starts[-1])
    values = np.empty(entries.stop - entries.start + DOUBLES)
    values[:-DOUBLES], values[-DOUBLES:] = matrix.data[entries], 0
    if factors is not None:
        with np.errstate(all="ignore"):
            values[:-DOUBLES] *= factors[start:stop].repeat(np.diff(starts))
    columns = np.require(matrix.indices[entries], np.int32, ["C", "A", "W"])
    return Piece(starts - entries.start, columns, values)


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
        matrix = self.matrix
        arrays = [matrix.indptr, matrix.indices, matrix.data]
        if matrix.dtype == bool:
            arrays[2] = matrix.data.view(np.uint8)
        if len(matrix.indices) < DOUBLES:
            arrays[1:] = (np.pad(array, (0, DOUBLES)) for array in arrays[1:])
        starts, columns, values = (np.ascontiguousarray(array).view() for array in arrays)
        for view in (starts, columns, values):  # So read-only matrices compile nothing more.
            view.flags.writeable = False
        return Stored(starts, columns, values, ONES if self.factors is None else self.factors)

    def pieces(self, start: int, stop: int, ordered: bool = False) -> Iterator[tuple[slice, Piece]]:
        """The rows `start:stop` in runs. Ordering costs a sort unless the matrix is sorted."""
        ends = self.matrix.indptr
        while start < stop:
            end = stop
            if ends[stop] - ends[start] > _PIECE:
                end = max(int(ends.searchsorted(ends[start] + ends.dtype.type(_PIECE))), start + 1)
            piece = make_piece(self.matrix, start, end, self.factors)
            yield slice(start, end), self._in_order(piece) if ordered else piece
            start = end

    def chosen(self, numbers: np.ndarray, ordered: bool) -> Iterator[tuple[slice, Piece]]:
        """The rows with these numbers in runs, each as its place among the numbers and a piece."""
        ends, start = self._ends(numbers), 0
        while start < len(numbers):
            end = min(max(int(ends.searchsorted(ends[start] + _PIECE)), start + 1), len(numbers))
            yield slice(start, end), self.piece(numbers[start:end], ordered)
            start = end

    def piece(self, numbers: np.ndarray, ordered: bool) -> Piece:
        """The rows with these numbers."""
        starts = self._ends(numbers)
        piece = Piece(starts, np.empty(starts[-1], np.int32), np.empty(starts[-1] + DOUBLES))
        piece.values[-DOUBLES:] = 0
        _copy_rows(self.stored, numbers.astype(np.int64, copy=False), piece)
        return self._in_order(piece) if ordered else piece

    def subset(self, numbers: np.ndarray) -> "SparseRows":
        """A copy of the rows with these numbers."""
        factors = None if self.factors is None else self.factors[numbers]
        return SparseRows(self.matrix[numbers], factors)

    def take(self, numbers: np.ndarray) -> np.ndarray:
        """Some of the rows, as a new dense float64 array."""
        values = np.zeros((len(numbers), self.shape[1]))
        spread_rows(self.stored, np.ascontiguousarray(numbers, np.int64), ALL, values)
        return values

    def _ends(self, numbers: np.ndarray) -> np.ndarray:
        """`Piece.starts` for these rows."""
        starts, ends = self.matrix.indptr, np.zeros(len(numbers) + 1, np.int64)
        np.subtract(starts[1:].take(numbers), starts.take(numbers), out=ends[1:])
        return ends.cumsum(out=ends)

    def _in_order(self, piece: Piece) -> Piece:
        if self.matrix.has_sorted_indices:
            return piece
        owners = np.arange(len(piece.starts) - 1).repeat(np.diff(piece.starts))
        order = np.argsort(owners * self.shape[1] + piece.columns)
        piece.values[: len(order)] = piece.values.take(order)
        return piece._replace(columns=piece.columns.take(order))
