"""Getting rows into a backend and out of it."""

from dataclasses import dataclass
from types import ModuleType
from typing import Any, Protocol, TypeAlias

import numpy as np

Array: TypeAlias = Any
"""An array of the backend's `xp`. Arguments typed `np.ndarray` are on the host."""

Rows: TypeAlias = Any
"""What `prepare` returns. Outside its backend, only `shape` may be read."""

ONES = np.empty(0)
"""Weights or factors that are all one, for compiled code: None would compile it a second time."""

UNIT_SLACK = 1e-5
"""How far from one rounding may leave the squared length of a centre under "cosine"."""

_TILE_ROWS, _TILE_COLUMNS = 16_392, 16
"""A tile of `Columns.fill` stays in the cache, and its columns are no power of two apart.

Each of them is one release of the GIL, which is slow to get back, so they are long.
"""


@dataclass(frozen=True)
class Columns:
    """A block as one-dimensional NumPy arrays, each of its own type: a data frame, uncopied."""

    arrays: tuple[np.ndarray, ...]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.arrays[0]), len(self.arrays)

    def __getitem__(self, rows: slice | np.ndarray) -> "Columns":
        return Columns(tuple(array[rows] for array in self.arrays))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        dtype = np.result_type(*{a.dtype for a in self.arrays}) if dtype is None else dtype
        return self.fill(np.empty(self.shape, dtype))

    def fill(self, matrix: np.ndarray) -> np.ndarray:
        """Copy the values into `matrix`, and return it. `np.stack` is slow on many columns."""
        for left in range(0, len(self.arrays), _TILE_COLUMNS):
            across = slice(left, left + _TILE_COLUMNS)
            for top in range(0, len(matrix), _TILE_ROWS):
                down = slice(top, top + _TILE_ROWS)
                tile = np.array([array[down] for array in self.arrays[across]], matrix.dtype)
                matrix[down, across] = tile.T
        return matrix


def arithmetic_type(stored: np.dtype, on_card: bool) -> np.dtype:
    """The narrowest type for products of such rows that are right only to rounding.

    Float32 holds 8-bit and 16-bit values exactly. Only a GPU takes it for them, since most have
    float64 at a 32nd of its rate or less.
    """
    single = stored.type is np.float32 or (on_card and stored.itemsize < 4)
    return np.dtype(np.float32 if single else np.float64)


def row_bytes(block: Any) -> int:
    """What a row of the block takes in memory."""
    if isinstance(block, Columns):
        return sum(array.itemsize for array in block.arrays)
    return block.dtype.itemsize * block.size // block.shape[0]


@np.errstate(all="ignore")
def unit_rows(x: np.ndarray) -> np.ndarray:
    """Float64 rows scaled to length one, as `prepare` scales them."""
    return x * (1 / np.sqrt((x * x).cumsum(axis=1)[:, -1:]))  # Unlike `sum`, in column order.


@dataclass(frozen=True)
class ColumnStats:
    """What one pass learns about each column. `mean` is not finite if any value is not."""

    count: int
    largest: np.ndarray
    """The greatest magnitude."""
    smallest: np.ndarray
    """The least magnitude above zero; infinite for a column of zeros."""
    mean: np.ndarray
    scatter: np.ndarray
    """The sum of squared deviations from the mean."""

    def merge(self, other: "ColumnStats") -> "ColumnStats":
        """The survey of both sets of rows, by Chan's update."""
        count = self.count + other.count
        with np.errstate(all="ignore"):
            step, share = other.mean - self.mean, other.count / count
            return ColumnStats(
                count,
                np.maximum(self.largest, other.largest),
                np.minimum(self.smallest, other.smallest),
                self.mean + step * share,
                self.scatter + other.scatter + step * step * (self.count * share),
            )


class RowKernels(Protocol):
    """The part of a backend that every family of kernels builds on.

    The *deciding distance* of a row x and a point c is the sum of (x[j] - c[j])^2 in float64, added
    in column order with no FMA. Every comparison of distances is settled by it, and the lowest
    index wins a tie.
    """

    @property
    def name(self) -> str:
        """The backend's name, as users give it."""

    @property
    def xp(self) -> ModuleType:
        """NumPy, or the module that stands for it on the device."""

    def to_device(self, array: np.ndarray) -> Array:
        """`array` as an array of `xp`, copied only if it must be.

        It may be a few CSR rows that are to be `Centres`. A backend may make them dense.
        """

    def to_host(self, array: Array) -> np.ndarray:
        """An array of `xp` as a NumPy array, copied only if it must be."""

    def prepare(self, block: Any, unit: bool = False) -> Rows:
        """Wrap at least one row, without changing it or copying it on the host.

        `block` is a matrix of any real type, strides and byte order, or `Columns`, or a CSR
        matrix with no repeated entries, whose rows' columns need not be in order. Every kernel
        sees its values converted to float64. With `unit`, it sees each row times 1 / sqrt(the row's
        deciding distance from the origin), which is NaN for a row of zeros.
        """

    def take(self, rows: Rows, numbers: np.ndarray) -> np.ndarray:
        """The rows with these numbers, as float64."""

    def survey(self, rows: Rows) -> ColumnStats:
        """The range, mean and scatter of each column; the last two to rounding."""
