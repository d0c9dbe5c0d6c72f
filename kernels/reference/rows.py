"""Rows as float64, a piece at a time, and the deciding distance."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from scipy import sparse

from fastcluster_engine.kernels.generic.points import PreparesPoints
from fastcluster_engine.kernels.protocol.rows import ColumnStats, unit_rows

_PIECE = 2**17
"""Values in a piece of rows, or in its distances."""


@np.errstate(all="ignore")
def deciding_distances(x: np.ndarray, c: np.ndarray) -> np.ndarray:
    """The deciding distance along the last axis; the other axes broadcast."""
    total = np.zeros(np.broadcast_shapes(x.shape, c.shape)[:-1])
    for column in range(x.shape[-1]):
        difference = x[..., column] - c[..., column]
        total += difference * difference
    return total


@dataclass(frozen=True)
class PlainRows:
    """A block, converted where it is read."""

    block: Any
    unit: bool

    @property
    def shape(self) -> tuple[int, int]:
        return self.block.shape

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        part = self.block[rows]
        values = np.asarray(part.toarray() if sparse.issparse(part) else part, np.float64)
        return unit_rows(values) if self.unit else values

    def pieces(self, width: int = 1) -> Iterator[tuple[slice, np.ndarray]]:
        """Runs of rows, short enough that each row can have `width` results."""
        step = max(1, _PIECE // max(width, self.shape[1]))
        for start in range(0, self.shape[0], step):
            span = slice(start, start + step)
            yield span, self[span]


@np.errstate(all="ignore")
def _survey(x: np.ndarray) -> ColumnStats:
    sizes, mean = np.abs(x), x[0] + (x - x[0]).mean(axis=0)  # Exact in a constant column.
    smallest = sizes.min(axis=0, where=sizes > 0, initial=np.inf)
    return ColumnStats(len(x), sizes.max(axis=0), smallest, mean, ((x - mean) ** 2).sum(axis=0))


class ReferenceRows(PreparesPoints):
    """Implements `RowKernels`."""

    name = "reference"
    xp = np

    def to_device(self, array: Any) -> np.ndarray:
        return array.toarray() if sparse.issparse(array) else array

    def to_host(self, array: np.ndarray) -> np.ndarray:
        return array

    def prepare(self, block: Any, unit: bool = False) -> PlainRows:
        return PlainRows(block, unit)

    def take(self, rows: PlainRows, numbers: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(rows[numbers])

    def survey(self, rows: PlainRows) -> ColumnStats:
        return reduce(ColumnStats.merge, (_survey(x) for _, x in rows.pieces()))
