"""The kernels of k-means and its seeding. Every backend gives the same bits from each."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from fastcluster_engine.kernels.fixed_point import FixedPoint
from fastcluster_engine.kernels.protocol.distance import Centres, DistanceKernels
from fastcluster_engine.kernels.protocol.rows import Array, Rows


class LloydState(Protocol):
    """What a backend keeps beside a block between iterations."""

    @property
    def labels(self) -> Array:
        """(n,) int32."""


@dataclass(frozen=True)
class Labels:
    """A `LloydState` that keeps nothing else."""

    labels: Array


@dataclass(frozen=True)
class Sums:
    """Weighted sums of rows by label, in fixed point: exact, and free of order."""

    words: Array
    """(k, scale.words, d + 1) int64. The last column sums the weights."""
    scale: FixedPoint

    def merge(self, other: "Sums") -> "Sums":
        return Sums(self.words + other.words, self.scale)


class Means(NamedTuple):
    """The centres that `Sums` imply."""

    centres: Array
    shift: float
    """The sum of their squared distances from the centres before, to rounding."""
    empty: int
    """How many clusters have no weight."""


@dataclass(frozen=True)
class Draw:
    """Rows by falling priority, and by rising number among equals. Priorities are above zero."""

    rows: np.ndarray
    priorities: np.ndarray
    size: int
    """The most rows that it may hold."""

    @classmethod
    def of(cls, rows: np.ndarray, priorities: np.ndarray, size: int) -> "Draw":
        """The `size` rows of highest priority among those given."""
        floor = np.partition(priorities, -size)[-size] if len(rows) > size else 0.0
        kept = (priorities >= floor) & (priorities > 0)
        rows, priorities = rows[kept], priorities[kept]
        order = np.argsort(-priorities)  # Ten times as fast as a stable sort, and ties are rare.
        if (priorities[order[1:]] == priorities[order[:-1]]).any():
            order = np.lexsort((rows, -priorities))
        return cls(rows[order[:size]], priorities[order[:size]], size)

    def merge(self, other: "Draw") -> "Draw":
        rows = np.concatenate((self.rows, other.rows))
        return Draw.of(rows, np.concatenate((self.priorities, other.priorities)), self.size)


class KMeansKernels(DistanceKernels, Protocol):
    """All distances here are deciding distances. `weights` is (n,) float64, or None for ones."""

    def add_rows(self, rows: Rows, weights: Array | None, labels: Array, sums: Sums) -> None:
        """Add each row to the sum that its int32 label names; -1 names none.

        A negated weight takes away exactly what the weight added.
        """

    def lloyd(
        self,
        rows: Rows,
        weights: Array | None,
        centres: Centres,
        sums: Sums,
        state: LloydState | None,
        cache_bytes_per_row: int,
    ) -> LloydState:
        """Label each row with its nearest centre, and move it from its old label's sum to that one.

        `state` is None when the rows are in no sum yet, or else the result of the step at
        `centres.previous`, which may be overwritten. It holds at most `cache_bytes_per_row`, or 12
        bytes a row if that is more. Rows are finite. They may be prepared anew for each step; the
        state outlives them.
        """

    def means(self, sums: Sums, before: Array, unit: bool) -> Means:
        """Each cluster's decoded sum over its decoded weight; `before` where it has no weight.

        With `unit` the mean is scaled as `prepare` scales a row, and is `before` where it is zero.
        """

    def draw(self, scores: Array, first: int, key: int | None, size: int) -> Draw:
        """The `size` rows of highest priority, where `scores` is float64 and starts at row `first`.

        A row's priority is its score over `draws.uniforms(key, its number)`, given a key.
        """
