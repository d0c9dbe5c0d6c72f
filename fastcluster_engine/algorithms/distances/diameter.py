"""The two rows that are farthest apart, found exactly and without a matrix."""

from typing import NamedTuple

import numpy as np

from fastcluster_engine.algorithms.distances.listed import distances_from, padded_list
from fastcluster_engine.kernels.generic.exact_distance import distances_to
from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.kernels.protocol.distance import Metric, Points
from fastcluster_engine.kernels.runtime.jit import kernel
from fastcluster_engine.kernels.runtime.target import DOUBLES

_BRUTE_FORCE_MAX_TERMS = 10**6
"""Speed knob: below this n²(d + 8), trying all pairs beats a call of the backend.
Without it, the whole "diameter" tree of 5,000 x 32 rows takes 0.7 s instead of 0.08 s."""
_FIRST_QUERIES = 128
"""Speed knob: the outermost rows, which nearly always find the diameter, and so prune the rest."""
_TRIANGLE_MARGIN = 1 - 1e-9
"""For the proof: rounding cannot make the triangle inequality fail by this factor."""


class Diameter(NamedTuple):
    """A greatest distance. Of the pairs that have it, `first` is the lowest, and then `second`."""

    distance: float
    first: int
    second: int


def diameter(kernels: Kernels, points: Points, metric: Metric) -> Diameter:
    """The greatest reduced distance among `points`, which are plain rows.

    No distance exceeds the sum of two radii about the mean. So rows are taken from the outside in,
    and each meets only those with which it could beat the best so far.
    """
    values, numbers = points.values, points.numbers
    if len(numbers) ** 2 * (values.shape[1] + 8) < _BRUTE_FORCE_MAX_TERMS:
        return Diameter(*_brute_force(int(metric), values, *padded_list(np.sort(numbers))))
    _add_rows(values, numbers, sums := np.zeros(values.shape[1]))
    radii = distances_from(sums / len(numbers), values, numbers, metric)
    length = np.sqrt if metric == Metric.SQUARED else np.abs
    order, lowest = np.argsort(-radii), int(numbers.min())
    radii, numbers = length(radii[order]), numbers[order]
    best, start, step = Diameter(0.0, lowest, lowest), 0, _FIRST_QUERIES
    while start < len(radii) and radii[start] > 0:
        needed = length(best.distance) * _TRIANGLE_MARGIN - radii[start]
        stop = int(np.searchsorted(-radii, -needed, side="right"))
        if stop <= start + 1:
            break
        queries, among = numbers[start : min(start + step, stop)], points.only(numbers[start:stop])
        found, distances = kernels.neighbours(points.only(queries), among, metric, 1, farthest=True)
        greatest = float(distances.max())
        ends = np.sort(np.column_stack((queries, found))[distances[:, 0] == greatest], axis=1)
        first, second = ends[np.lexsort(ends.T[::-1])[0]].tolist()
        new = Diameter(greatest, first, second)
        best = min(best, new, key=lambda pair: (-pair.distance, pair.first, pair.second))
        start, step = start + step, min(2 * step, max(step, len(radii) // 8))
    return best


@kernel
def _add_rows(values: np.ndarray, numbers: np.ndarray, out: np.ndarray) -> None:
    for number in numbers:
        for j in range(len(out)):
            out[j] += values[np.uintp(number), j]


@kernel
def _brute_force(
    metric: int, values: np.ndarray, numbers: np.ndarray, out: np.ndarray
) -> tuple[float, int, int]:
    count = len(numbers) - DOUBLES
    best, first, second = 0.0, numbers[0], numbers[0]
    for i in range(count - 1):
        distances_to(metric, values, numbers[i], values, numbers[i + 1 :], count - i - 1, out)
        for j in range(count - i - 1):
            if out[j] > best:
                best, first, second = out[j], numbers[i], numbers[i + 1 + j]
    return best, first, second
