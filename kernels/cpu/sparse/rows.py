"""Sparse rows, handed to kernels a piece at a time in one set of types."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastcluster_engine.kernels.cpu.target import DOUBLES

_PIECE = 2**17
"""Stored values in a piece: few enough to stay in the second-level cache beside other data."""


class Piece(NamedTuple):
    """Rows in CSR form. Row i has the entries `starts[i]:starts[i + 1]`, no column twice."""

    starts: np.ndarray
    """int64, from zero."""
    columns: np.ndarray
    """int32. They ascend within a row only if the piece was asked for in order."""
    values: np.ndarray
    """float64, with DOUBLES zeros after the last, so that whole vectors can be loaded."""


def make_piece(matrix: Any, start: int, stop: int, factors: np.ndarray | None = None) -> Piece:
    """The rows `start:stop` of a CSR matrix, each times its factor."""
    starts = matrix.indptr[start : stop + 1].astype(np.int64)
    entries = slice(starts[0], starts[-1])
    values = np.empty(entries.stop - entries.start + DOUBLES)
    values[:-DOUBLES], values[-DOUBLES:] = matrix.data[entries], 0
    if factors is not None:
        with np.errstate(all="ignore"):
            values[:-DOUBLES] *= factors.repeat(np.diff(starts))
    columns = np.require(matrix.indices[entries], np.int32, ["C", "A", "W"])
    return Piece(starts - entries.start, columns, values)


@dataclass(frozen=True)
class SparseRows:
    """A CSR matrix, and the factor that scales each row to length one if it was asked for."""

    matrix: sparse.csr_array
    factors: np.ndarray | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape

    @property
    def row_length(self) -> float:
        """The mean number of stored values in a row."""
        return self.matrix.nnz / self.shape[0]

    def pieces(self, start: int, stop: int, ordered: bool = False) -> Iterator[tuple[slice, Piece]]:
        """The rows `start:stop` in runs. Ordering costs a sort unless the matrix is sorted."""
        ends = self.matrix.indptr
        while start < stop:
            full = ends.dtype.type(min(int(ends[start]) + _PIECE, int(ends[-1])))
            end = min(max(int(ends.searchsorted(full)), start + 1), stop)
            span = slice(start, stop if full == ends[-1] else end)
            if ordered and not self.matrix.has_sorted_indices:
                yield span, self._copied(span, ordered)
            else:
                yield span, make_piece(self.matrix, span.start, span.stop, self._factors(span))
            start = span.stop

    def chosen(self, numbers: np.ndarray, ordered: bool) -> Iterator[tuple[np.ndarray, Piece]]:
        """The rows with these numbers in runs, each as its numbers and a piece."""
        ends = self.matrix.indptr
        sizes = (ends[numbers + 1] - ends[numbers]).cumsum(dtype=np.int64) // _PIECE
        for run in np.split(numbers, np.flatnonzero(np.diff(sizes)) + 1):
            yield run, self._copied(run, ordered)

    @np.errstate(all="ignore")
    def take(self, numbers: np.ndarray) -> np.ndarray:
        """Some of the rows, as a new dense float64 array."""
        values = self.matrix[numbers].astype(np.float64, copy=False).toarray()
        if self.factors is not None:
            values *= self.factors[numbers, None]
        return values

    def _factors(self, numbers: slice | np.ndarray) -> np.ndarray | None:
        return None if self.factors is None else self.factors[numbers]

    def _copied(self, numbers: slice | np.ndarray, ordered: bool) -> Piece:
        copy = self.matrix[np.r_[numbers]]
        if ordered:
            copy.sort_indices()
        return make_piece(copy, 0, copy.shape[0], self._factors(numbers))
