"""Top-down clustering: always split the cluster of greatest diameter."""

import heapq
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from fastcluster_engine.algorithms.distances.diameter import Diameter, diameter
from fastcluster_engine.algorithms.distances.metric_space import MetricSpace
from fastcluster_engine.algorithms.distances.radii import gaps_from
from fastcluster_engine.algorithms.hierarchy.splits import Tallies, splinter, widest_row
from fastcluster_engine.algorithms.neighbours.union_find import Merges
from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.kernels.protocol.distance import Points

METHODS = ("diameter", "diana")
_SPELL = 2**26
"""Distances read between chances for Ctrl-C."""


class Splitter(Protocol):
    """A way to measure and split clusters of two or more `members`, which ascend."""

    count: int
    """All of the rows."""

    def widest(self, members: np.ndarray) -> Diameter:
        """The cluster's diameter, as a distance, and its two ends."""

    def leavers(self, members: np.ndarray, ends: Diameter) -> np.ndarray:
        """The mask of one of the two parts."""


class RowSplitter:
    """The diameter method, with no matrix."""

    def __init__(self, kernels: Kernels, space: MetricSpace) -> None:
        self._kernels, self._space, self._points = kernels, space, Points.of(space.values)
        self._metric, self.count = space.ranking, len(space.values)

    def widest(self, members: np.ndarray) -> Diameter:
        gap, first, second = diameter(self._kernels, self._points.only(members), self._metric)
        return Diameter(float(self._space.distances(gap)), first, second)

    def leavers(self, members: np.ndarray, ends: Diameter) -> np.ndarray:
        values = self._space.values
        first, second = (gaps_from(values[end], values, members, self._metric) for end in ends[1:])
        return second < first


class MatrixSplitter:
    """Either method, on a symmetric matrix with zeros on its diagonal."""

    def __init__(self, matrix: np.ndarray, method: str) -> None:
        n = self.count = len(matrix)
        self._method = method
        names = np.zeros(n, np.int64), np.zeros(n, np.int64)
        self._tallies = Tallies(matrix, *names, np.zeros(n), np.zeros(n), np.full(n, np.inf))

    def widest(self, members: np.ndarray) -> Diameter:
        while (row := widest_row(self._tallies, members, 2 + _SPELL // len(members))) < 0:
            pass
        return Diameter(float(self._tallies.reach[row]), row, int(self._tallies.farthest[row]))

    def leavers(self, members: np.ndarray, ends: Diameter) -> np.ndarray:
        if self._method == "diana":
            gone, apart = np.zeros(len(members), bool), np.zeros(len(members))
            while not splinter(self._tallies, members, gone, apart, 1 + _SPELL // len(members)):
                pass
        else:
            matrix = self._tallies.matrix
            gone = matrix[ends.second, members] < matrix[ends.first, members]
        for part in members[gone], members[~gone]:
            self._tallies.clusters[part] = part[0]
        return gone


@dataclass(frozen=True)
class Division:
    """Clusters, numbered by their first rows, and the splits that made them."""

    labels: np.ndarray
    diameters: np.ndarray
    merges: Merges
    """Between clusters: the splits, last first."""


def divide(splitter: Splitter, n_clusters: int, threshold: float = -np.inf) -> Division:
    """Split until there are `n_clusters`, or until no diameter exceeds `threshold`."""
    waiting: list[tuple[float, int, Diameter, np.ndarray]] = []
    splits: list[tuple[int, int, float]] = []
    firsts, diameters = np.arange(splitter.count), np.zeros(splitter.count)

    def add(members: np.ndarray, flat: bool = False) -> None:
        if len(members) > 1:
            ends = Diameter(0.0, 0, 0) if flat else splitter.widest(members)
            heapq.heappush(waiting, (-ends.gap, int(members[0]), ends, members))

    add(firsts.copy())
    while len(splits) + 1 < n_clusters and waiting and waiting[0][2].gap > threshold:
        *_, ends, members = heapq.heappop(waiting)
        if flat := ends.gap <= 0:  # Equal rows have no best split, and halving them is quickest.
            parts = members[: len(members) // 2], members[len(members) // 2 :]
        else:
            gone = splitter.leavers(members, ends)
            parts = members[~gone], members[gone]
        splits.append((parts[0][0], parts[1][0], max(ends.gap, 0.0)))
        for part in parts:
            add(part, flat)
    for _, first, ends, members in waiting:
        firsts[members], diameters[first] = first, ends.gap
    names, labels = np.unique(firsts, return_inverse=True)
    table = np.array(splits[::-1]).reshape(-1, 3)
    merges = Merges(table[:, :2].astype(np.int32), table[:, 2].copy()).renamed(labels)
    return Division(labels, diameters[names], merges)
