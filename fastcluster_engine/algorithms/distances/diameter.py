"""The two rows that are farthest apart, found exactly and without a matrix."""

from typing import NamedTuple

import numpy as np

from fastcluster_engine.algorithms.distances.radii import gaps_from, mean_of, widest_pair
from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.kernels.protocol.distance import Metric, Points

_TOO_FEW_TO_PRUNE = 10**6
"""Pairs times their width that take no longer than one call of a backend."""
_FIRST_QUERIES = 128
"""The outermost rows, which nearly always find the diameter, and so prune the rest."""
_SAFELY_SHORT = 1 - 1e-9
"""Rounding cannot make the triangle inequality fail by this much."""


class Diameter(NamedTuple):
    """A greatest gap. Of the pairs that have it, `first` is the lowest, and then `second`."""

    gap: float
    first: int
    second: int


def diameter(kernels: Kernels, points: Points, metric: Metric) -> Diameter:
    """The greatest gap among `points`, which are plain rows. `metric` is not EUCLIDEAN.

    No gap exceeds the sum of two radii about the mean. So rows are taken from the outside in, and
    each meets only those with which it could beat the best so far.
    """
    if len(points.numbers) ** 2 * (points.values.shape[1] + 8) < _TOO_FEW_TO_PRUNE:
        return Diameter(*widest_pair(points.values, points.numbers, metric))
    lowest, middle = int(points.numbers.min()), mean_of(points.values, points.numbers)
    radii = gaps_from(middle, points.values, points.numbers, metric)
    length = np.sqrt if metric == Metric.SQUARED else np.abs
    order = np.argsort(-radii)
    radii, numbers = length(radii[order]), points.numbers[order]
    best, start, step = Diameter(0.0, lowest, lowest), 0, _FIRST_QUERIES
    while start < len(radii) and radii[start] > 0:
        needed = length(best.gap) * _SAFELY_SHORT - radii[start]
        reach = int(np.searchsorted(-radii, -needed, side="right"))
        if reach <= start + 1:
            break
        asked, among = numbers[start : min(start + step, reach)], points.only(numbers[start:reach])
        found, gaps = kernels.neighbours(points.only(asked), among, metric, 1, farthest=True)
        ends = np.sort(np.column_stack((asked, found))[gaps[:, 0] == gaps.max()], axis=1)
        first, second = ends[np.lexsort(ends.T[::-1])[0]].tolist()
        rival = Diameter(float(gaps.max()), first, second)
        best = min(best, rival, key=lambda pair: (-pair.gap, pair.first, pair.second))
        start, step = start + step, min(2 * step, max(step, len(radii) // 8))
    return best
