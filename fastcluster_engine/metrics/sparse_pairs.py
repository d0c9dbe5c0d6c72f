"""Distances between sparse rows, from the products of the entries that share a column."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastcluster_engine.kernels.runtime.jit import device_function, kernel
from fastcluster_engine.kernels.runtime.simd import item, put

_MIN_TRUSTED_SHARE = 2.0**-8
"""A squared distance below this share of the two squared lengths may have lost digits to
cancellation, so it is measured again directly."""


class Compressed(NamedTuple):
    """A matrix compressed by row or by column, with each line's entries in order."""

    starts: np.ndarray
    indices: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, matrix: Any) -> "Compressed":
        return cls(
            starts=matrix.indptr.astype(np.int64),
            indices=matrix.indices.astype(np.int64),
            values=matrix.data,
        )


class SparsePairs(NamedTuple):
    """Rows, and what finds the pairs of them that meet."""

    rows: Compressed
    columns: Compressed
    squares: np.ndarray
    """Each row's squared length."""
    root: bool

    @classmethod
    def of(cls, rows: Any, root: bool) -> "SparsePairs":
        """For float64 CSR rows with sorted indices. Without `root`, distances are squared."""
        n = rows.shape[0]
        row_of_entry = np.arange(n).repeat(np.diff(rows.indptr))
        squares = np.bincount(row_of_entry, rows.data * rows.data, n).astype(np.float64)
        return cls(
            rows=Compressed.of(rows),
            columns=Compressed.of(rows.tocsc()),
            squares=squares,
            root=root,
        )

    @property
    def cost(self) -> float:
        """Roughly the cycles that a pair takes."""
        shared = np.diff(self.columns.starts) / len(self.squares)
        return 4 + 3 * float(np.square(shared).sum())


@device_function
def _careful_square(rows: Compressed, i: int, j: int) -> float:
    """The squared distance between two rows, with nothing cancelled."""
    starts, indices, values = rows.starts, rows.indices, rows.values
    a, b, square = starts[i], starts[j], 0.0
    while a < starts[i + 1] or b < starts[j + 1]:
        mine = a < starts[i + 1] and (b == starts[j + 1] or indices[a] <= indices[b])
        theirs = b < starts[j + 1] and (a == starts[i + 1] or indices[b] <= indices[a])
        square += ((values[a] if mine else 0.0) - (values[b] if theirs else 0.0)) ** 2
        a, b = a + mine, b + theirs
    return square


@kernel
def fill_sparse_strip(pairs: SparsePairs, strip: np.ndarray, start: int, stop: int) -> None:
    """Fill the lines `start:stop` of an upper strip, right of the diagonal."""
    rows, columns, squares = pairs.rows, pairs.columns, pairs.squares
    n = len(squares)
    first = n - strip.shape[1]
    for i in range(first + start, first + stop):
        origin = (i - first) * strip.shape[1] - first
        for j in range(i + 1, n):
            put(strip, origin + j, item(squares, i) + item(squares, j))
        for entry in range(rows.starts[i], rows.starts[i + 1]):
            factor, at = -2 * rows.values[entry], columns.starts[rows.indices[entry] + 1] - 1
            while item(columns.indices, at) > i:  # It stops at this row's own entry.
                place = origin + item(columns.indices, at)
                put(strip, place, item(strip, place) + factor * item(columns.values, at))
                at -= 1
        for j in range(i + 1, n):
            if item(strip, origin + j) < _MIN_TRUSTED_SHARE * (item(squares, i) + item(squares, j)):
                put(strip, origin + j, _careful_square(rows, i, j))
        if pairs.root:
            for j in range(i + 1, n):
                put(strip, origin + j, math.sqrt(item(strip, origin + j)))
