"""Top-down clustering: always split the cluster of greatest diameter.

"diana" splits off a splinter group: Macnaughton-Smith and others, "Dissimilarity analysis" (1964),
as in chapter 6 of Kaufman and Rousseeuw, "Finding Groups in Data" (1990). "diameter" gives each
member to the nearer of the two farthest: Hubert, "Monotone invariant clustering procedures" (1973).
"""

import heapq
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from fastcluster_engine.algorithms.distances.diameter import Diameter, diameter
from fastcluster_engine.algorithms.distances.listed import distances_from
from fastcluster_engine.algorithms.distances.metric_space import MetricSpace
from fastcluster_engine.algorithms.hierarchy.tree import Merges
from fastcluster_engine.algorithms.interrupts import steps_per_call
from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.kernels.protocol.distance import Points
from fastcluster_engine.kernels.runtime.jit import inlined, kernel
from fastcluster_engine.kernels.runtime.simd import item

METHODS = ("diameter", "diana")
_MAX_CANCELLATION = 8
"""A sum that subtraction has shrunk by this factor is added up afresh."""


class Splitter(Protocol):
    """A way to measure and split clusters of two or more `members`: int64 rows, ascending."""

    count: int
    """All of the rows."""

    def diameter(self, members: np.ndarray) -> Diameter:
        """The cluster's greatest distance, and its two ends."""

    def split(self, members: np.ndarray, ends: Diameter) -> np.ndarray:
        """The mask of one of the two parts."""


@dataclass(frozen=True)
class Division:
    """Clusters, numbered by their first rows, and the splits that made them."""

    labels: np.ndarray
    diameters: np.ndarray
    merges: Merges
    """Between clusters: the splits, last first."""


class _Waiting(NamedTuple):
    """A cluster in the heap, which has the widest on top, and among equals the first."""

    negated_diameter: float
    first_row: int
    ends: Diameter
    members: np.ndarray


def divide(splitter: Splitter, n_clusters: int, threshold: float = -np.inf) -> Division:
    """Split until there are `n_clusters`, or until no diameter exceeds `threshold`."""
    heap: list[_Waiting] = []
    pairs: list[tuple[int, int]] = []
    heights: list[float] = []

    def add(members: np.ndarray, all_equal: bool = False) -> None:
        if len(members) > 1:
            ends = Diameter(0.0, 0, 0) if all_equal else splitter.diameter(members)
            heapq.heappush(heap, _Waiting(-ends.distance, int(members[0]), ends, members))

    add(np.arange(splitter.count))
    while len(pairs) + 1 < n_clusters and heap and heap[0].ends.distance > threshold:
        widest = heapq.heappop(heap)
        members, all_equal = widest.members, widest.ends.distance <= 0
        if all_equal:  # They have no best split, and halving them is quickest.
            left, right = members[: len(members) // 2], members[len(members) // 2 :]
        else:
            leaving = splitter.split(members, widest.ends)
            left, right = members[~leaving], members[leaving]
        pairs.append((left[0], right[0]))
        heights.append(max(widest.ends.distance, 0.0))
        add(left, all_equal)
        add(right, all_equal)

    firsts, diameters = np.arange(splitter.count), np.zeros(splitter.count)
    for cluster in heap:
        firsts[cluster.members] = cluster.first_row
        diameters[cluster.first_row] = cluster.ends.distance
    names, labels = np.unique(firsts, return_inverse=True)
    merges = Merges(np.array(pairs[::-1], np.int32).reshape(-1, 2), np.array(heights[::-1]))
    return Division(labels, diameters[names], merges.renamed(labels))


class RowSplitter:
    """The diameter method, with no matrix."""

    def __init__(self, kernels: Kernels, space: MetricSpace) -> None:
        self._kernels, self._space, self._points = kernels, space, Points.of(space.values)
        self._metric, self.count = space.reduced_metric, len(space.values)

    def diameter(self, members: np.ndarray) -> Diameter:
        ends = diameter(self._kernels, self._points.only(members), self._metric)
        return Diameter(float(self._space.distances(ends.distance)), ends.first, ends.second)

    def split(self, members: np.ndarray, ends: Diameter) -> np.ndarray:
        values = self._space.values
        to_first = distances_from(values[ends.first], values, members, self._metric)
        return distances_from(values[ends.second], values, members, self._metric) < to_first


class _RowSummaries(NamedTuple):
    """What each row of a matrix found when it last scanned its cluster."""

    matrix: np.ndarray
    clusters: np.ndarray
    """The first row of each row's cluster."""
    farthest: np.ndarray
    eccentricities: np.ndarray
    """The distance of `farthest`, which is only an upper bound once that row has left."""
    sums: np.ndarray
    """The sum of its distances to the rest of its cluster, kept up to date by subtraction."""
    scanned_sums: np.ndarray
    """That sum when it was last added up."""


class MatrixSplitter:
    """Either method, on a symmetric matrix with zeros on its diagonal."""

    def __init__(self, matrix: np.ndarray, method: str) -> None:
        n = self.count = len(matrix)
        self._method = method
        self._rows = _RowSummaries(
            matrix=matrix,
            clusters=np.zeros(n, np.int64),
            farthest=np.zeros(n, np.int64),
            eccentricities=np.zeros(n),
            sums=np.zeros(n),
            scanned_sums=np.full(n, np.inf),
        )

    def diameter(self, members: np.ndarray) -> Diameter:
        row, scans = -1, 1 + steps_per_call(2 * len(members))
        while row < 0:
            row = _most_eccentric(self._rows, members, scans)
        return Diameter(float(self._rows.eccentricities[row]), row, int(self._rows.farthest[row]))

    def split(self, members: np.ndarray, ends: Diameter) -> np.ndarray:
        if self._method == "diana":
            leaving, to_group = np.zeros(len(members), bool), np.zeros(len(members))
            finished, scans = False, steps_per_call(2 * len(members))
            while not finished:
                finished = _grow_splinter_group(self._rows, members, leaving, to_group, scans)
        else:
            matrix = self._rows.matrix
            leaving = matrix[ends.second, members] < matrix[ends.first, members]
        for part in members[leaving], members[~leaving]:
            self._rows.clusters[part] = part[0]
        return leaving


@inlined
def _scan(rows: _RowSummaries, members: np.ndarray, row: int) -> None:
    total, eccentricity, farthest = 0.0, -np.inf, row
    for other in members:
        if other != row:
            distance = item(rows.matrix, row * len(rows.matrix) + other)
            total += distance
            if distance > eccentricity:
                eccentricity, farthest = distance, other
    rows.sums[row] = rows.scanned_sums[row] = total
    rows.eccentricities[row], rows.farthest[row] = eccentricity, farthest


@kernel
def _most_eccentric(rows: _RowSummaries, members: np.ndarray, scans: int) -> int:
    """The first member that is an end of the diameter, or -1 if that takes more `scans`."""
    for row in members:
        if rows.scanned_sums[row] > _MAX_CANCELLATION * abs(rows.sums[row]):
            if not scans:
                return -1
            _scan(rows, members, row)
            scans -= 1
    for _ in range(scans):
        best = members[0]
        for row in members:
            best = row if item(rows.eccentricities, row) > item(rows.eccentricities, best) else best
        if rows.clusters[rows.farthest[best]] == rows.clusters[best]:
            return best
        _scan(rows, members, best)
    return -1


@kernel
def _grow_splinter_group(
    rows: _RowSummaries, members: np.ndarray, leaving: np.ndarray, to_group: np.ndarray, scans: int
) -> bool:
    """DIANA's split. Returns whether it is finished, or else needs more `scans`.

    `leaving` marks the members of the splinter group, and `to_group` sums each member's distances
    to it; both start as zeros. The member that is on average farthest from the rest founds the
    group. Then the one whose mean distance would fall most moves over, while any would fall.
    """
    count = 0
    for flag in leaving:
        count += flag
    for _ in range(scans):
        mover, best_gain, others = -1, 0.0 if count else -np.inf, len(members) - count - 1
        if others:
            for i in range(len(members)):
                to_rest = item(rows.sums, members[i]) - to_group[i]
                gain = to_rest / others - to_group[i] / max(count, 1)
                if gain > best_gain and not leaving[i]:
                    mover, best_gain = i, gain
        if mover < 0:
            for i in range(len(members)):
                if leaving[i]:
                    rows.sums[members[i]] = rows.scanned_sums[members[i]] = to_group[i]
                else:
                    rows.sums[members[i]] -= to_group[i]
            return True
        leaving[mover], count, start = True, count + 1, members[mover] * len(rows.matrix)
        for i in range(len(members)):
            to_group[i] += item(rows.matrix, start + members[i])
    return False
