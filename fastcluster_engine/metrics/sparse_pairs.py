"""Distances between sparse rows, from the products of the entries that share a column."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastcluster_engine.kernels.runtime.jit import device_function, kernel
from fastcluster_engine.kernels.runtime.simd import item, put

_TRUSTED = 2.0**-8
"""The least share of two squared lengths that a gap may be, and have lost only a few digits."""


class Lines(NamedTuple):
    """A matrix compressed by row or by column, with each line's entries in order."""

    starts: np.ndarray
    places: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, matrix: Any) -> "Lines":
        return cls(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64), matrix.data)


class SparsePairs(NamedTuple):
    """Rows, and what finds the pairs of them that meet."""

    rows: Lines
    columns: Lines
    squares: np.ndarray
    """Each row's squared length."""
    root: bool

    @classmethod
    def of(cls, rows: Any, root: bool) -> "SparsePairs":
        """For float64 CSR rows with sorted indices. With `root`, gaps are Euclidean."""
        (n, _), owners = rows.shape, np.arange(rows.shape[0]).repeat(np.diff(rows.indptr))
        squares = np.bincount(owners, rows.data * rows.data, n).astype(np.float64)
        return cls(Lines.of(rows), Lines.of(rows.tocsc()), squares, root)

    @property
    def cost(self) -> float:
        """Roughly the cycles that a pair takes."""
        shared = np.diff(self.columns.starts) / len(self.squares)
        return 4 + 3 * float(np.square(shared).sum())


@device_function
def _careful_square(rows: Lines, i: int, j: int) -> float:
    """The squared distance between two rows, with nothing cancelled."""
    starts, places, values = rows
    a, b, square = starts[i], starts[j], 0.0
    while a < starts[i + 1] or b < starts[j + 1]:
        mine = a < starts[i + 1] and (b == starts[j + 1] or places[a] <= places[b])
        theirs = b < starts[j + 1] and (a == starts[i + 1] or places[b] <= places[a])
        square += ((values[a] if mine else 0.0) - (values[b] if theirs else 0.0)) ** 2
        a, b = a + mine, b + theirs
    return square


@kernel
def fill_sparse_strip(pairs: SparsePairs, strip: np.ndarray, start: int, stop: int) -> None:
    """Fill the lines `start:stop` of an upper strip, right of the diagonal."""
    rows, columns, squares, root = pairs
    n = len(squares)
    first = n - strip.shape[1]
    for i in range(first + start, first + stop):
        origin = (i - first) * strip.shape[1] - first
        for j in range(i + 1, n):
            put(strip, origin + j, item(squares, i) + item(squares, j))
        for entry in range(rows.starts[i], rows.starts[i + 1]):
            factor, at = -2 * rows.values[entry], columns.starts[rows.places[entry] + 1] - 1
            while item(columns.places, at) > i:  # It stops at this row's own entry.
                place = origin + item(columns.places, at)
                put(strip, place, item(strip, place) + factor * item(columns.values, at))
                at -= 1
        for j in range(i + 1, n):
            if item(strip, origin + j) < _TRUSTED * (item(squares, i) + item(squares, j)):
                put(strip, origin + j, _careful_square(rows, i, j))
        for j in range(i + 1, n if root else 0):
            put(strip, origin + j, math.sqrt(item(strip, origin + j)))
