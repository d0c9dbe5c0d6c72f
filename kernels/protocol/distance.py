"""The distance core: rows against points, and what is kept of their distances."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any, NamedTuple, Protocol

import numpy as np

from fastcluster_engine.kernels.protocol.rows import Array, RowKernels, Rows

LASTING_ROWS = 2**15
"""Speed knob: lasting centres are packed as for this many rows. More repay a pack of their own."""


class Metric(IntEnum):
    """A distance between two rows: float64, folded in column order with no FMA."""

    SQUARED = 0
    """The deciding distance."""
    EUCLIDEAN = 1
    """Its root."""
    MANHATTAN = 2
    CHEBYSHEV = 3


@dataclass(slots=True)
class Centres:
    """Prepared points to measure rows against: finite centres, or any other rows."""

    values: Array
    """(k, d) float64, C order; against sparse rows, also what `to_device` makes of CSR."""
    previous: Array | None = None
    """The `values` of the last `lloyd` step, from which its bounds are carried over."""
    packed: Any = None
    """A backend's own form of them, made on first use and shared by all blocks."""
    lasting: bool = False
    """Whether they will serve many calls of one search, on any rows and from several threads."""


@dataclass(frozen=True)
class Pairs:
    """Rows listed by centre: those of centre c are at `starts[c]:starts[c + 1]`, ascending."""

    starts: np.ndarray
    rows: np.ndarray
    """int32."""
    distances: np.ndarray


class Edges(NamedTuple):
    """Pairs of rows, in no particular order: two int32 numbers and a float64 distance each."""

    first: np.ndarray
    second: np.ndarray
    distances: np.ndarray


@dataclass(slots=True)
class DeviceCopy:
    """The values of some `Points` on a GPU, which fills them in as it needs them."""

    stale: np.ndarray
    """(n,) bool: the rows that have not been sent since they last changed."""
    values: Array | None = None


@dataclass(frozen=True)
class Points:
    """Some rows of a table on the host. Each row may stand for a cluster.

    Rows a and b are ranked by their metric distance D, adjusted as

        (D + (variances[a] + variances[b])) / (half_inverse_size[a] + half_inverse_size[b])

    and raised to `floors[b]` where b is the point. By default that is D.
    """

    values: np.ndarray
    """(n, d) float64, finite, in C order."""
    numbers: np.ndarray
    """The int64 numbers of the rows that are meant."""
    labels: np.ndarray
    """(n,) int32. Rows with one label are not each other's neighbours."""
    half_inverse_size: np.ndarray
    """(n,) float64. Half the reciprocal of a cluster's size gives the square of Ward's distance."""
    variances: np.ndarray
    """(n,) float64. A cluster's variance gives the mean squared distance between members."""
    floors: np.ndarray
    """(n,) float64, for the nearest only. Core distances give the mutual reachability."""
    copy: DeviceCopy | None = None

    @classmethod
    def of(cls, values: np.ndarray) -> "Points":
        """Every row, each with a label of its own."""
        n = len(values)
        return cls(
            values,
            numbers=np.arange(n),
            labels=np.arange(n, dtype=np.int32),
            half_inverse_size=np.full(n, 0.5),
            variances=np.zeros(n),
            floors=np.full(n, -np.inf),
        )

    def only(self, numbers: np.ndarray) -> "Points":
        """Other rows of the same table."""
        return replace(self, numbers=np.ascontiguousarray(numbers, np.int64))

    def lasting(self) -> "Points":
        """The same for many searches, between which `values` may change only as `changed` says."""
        return (
            self if self.copy else replace(self, copy=DeviceCopy(np.ones(len(self.values), bool)))
        )

    def changed(self, numbers: np.ndarray) -> None:
        """Say that these rows' values have been overwritten."""
        if self.copy:
            self.copy.stale[numbers] = True

    @property
    def table(self) -> tuple[np.ndarray, ...]:
        """The arrays that have an entry for each row."""
        return self.values, self.labels, self.half_inverse_size, self.variances, self.floors


class DistanceKernels(RowKernels, Protocol):
    """A block of rows against prepared points, by deciding distances unless a metric is named.

    Every backend gives the same bits. Only `nearest` and `distances` take rows that are not finite.
    """

    def prepare_points(self, values: Any) -> Centres:
        """Points from a float64 matrix in C order on the host, or from a few CSR rows.

        Each search packs them as it needs on first use, and all later blocks share that.
        """

    def nearest(self, rows: Rows, centres: Centres) -> Array:
        """Each row's nearest centre as int32, or -1 where no distance is finite."""

    def distances(self, rows: Rows, centres: Centres, labels: Array) -> Array:
        """Each row's distance from the centre that its int32 label names, in a new array."""

    def rounded_distances(self, rows: Rows, centres: Centres, labels: Array) -> Array:
        """`distances` to rounding, which for sparse rows saves a walk over all of the columns."""

    def knn(self, rows: Rows, points: Centres, k: int, metric: Metric) -> tuple[Array, Array]:
        """Each row's `k` nearest dense points, in order: (n, k) int32 numbers, and distances.

        The lowest number wins a tie. Where points run out the number is -1 and the distance is
        infinite. `metric` is not EUCLIDEAN: rank by SQUARED.
        """

    def radius(self, rows: Rows, points: Centres, limits: np.ndarray) -> Pairs:
        """Every pair of a row and a point whose squared distance is below the row's limit."""


class PairKernels(RowKernels, Protocol):
    """Distances between pairs of rows, and their reductions.

    `values` is an (n, d) float64 matrix on the host, finite and in C order. "To rounding" is a
    relative error in each distance, wherever the origin is: about 1e-6 in float32 and 1e-13 in
    float64.
    """

    def distance_matrix(self, rows: Rows, points: Array, dtype: np.dtype, root: bool) -> Array:
        """The (n, k) deciding distances to float64 `points`, or their roots, to rounding."""

    def neighbours(
        self, queries: Points, points: Points, metric: Metric, count: int, farthest: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each query's `count` nearest or farthest points, in order: int32 numbers, and distances.

        Exact, with the lowest number winning a tie. Where points run out the number is -1, and the
        distance is infinite (negative if `farthest`). `metric` is not EUCLIDEAN: rank by SQUARED.
        """

    def join(self, queries: Points, points: Points | None, limit: float) -> Iterator[Edges]:
        """Every pair of a query and a point whose deciding distance is at most `limit`.

        With no `points` they are the pairs of queries, each once. They come in batches of bounded
        size, between which the caller may change the labels: a pair whose labels are equal when it
        is reached is left out.
        """

    def mean_distances(
        self, values: np.ndarray, labels: np.ndarray, metric: Metric, dtype: np.dtype
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each row's mean distance to the rest of its cluster, and its least to another.

        They are 0 and infinity where there is no such row. `labels` uses each of 0 to k - 1. The
        results are float64, to the rounding of `dtype`.
        """

    def group_distances(
        self, values: np.ndarray, starts: np.ndarray, shares: np.ndarray | None, metric: Metric
    ) -> np.ndarray:
        """A symmetric float64 matrix between groups of rows, g being `starts[g]:starts[g + 1]`.

        An entry sums each distance times both rows' `shares`, to rounding; with no shares it is the
        greatest distance. The diagonal is not defined. Fastest when groups are small and sorted by
        size.
        """
