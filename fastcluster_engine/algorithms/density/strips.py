"""Cutting rows that are not in memory into strips along one column.

Two rows are no nearer than their values in any column. So a pair within eps either lies in one
strip, or has both of its rows within eps of the cut above the lower one.

This second route saves three quarters of DBSCAN on a file of 10 million rows of 3 columns, where
otherwise every slab meets every other.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from fastcluster_engine.algorithms.distances.metric_space import MetricSpace
from fastcluster_engine.kernels.protocol.distance import Metric

_REL_ERROR, _UNDERFLOW_ERROR = 2.0**-40, 2.0**-500
"""They cover the rounding of a difference and of its square, and a square that underflows."""
_SAMPLED_PER_SLAB, _FULLNESS = 4096, 0.8
"""Speed knobs: cuts come from a sample, and leave a fifth of the room for the rows just above."""

Slabs = Callable[[], Iterator[tuple[int, MetricSpace]]]
"""Reads all of the rows in runs, each after the number of its first."""


@dataclass(frozen=True)
class Strips:
    slabs: Slabs
    column: int
    edges: list[float]
    """Strip i has the values from `edges[i]` to below `edges[i + 1]`. The ends are infinite."""
    reach: float
    """The most by which the values of a pair within eps differ."""

    @classmethod
    def of(cls, slabs: Slabs, n: int, eps: float, most_rows: int) -> "Strips | None":
        """Along the column of widest spread, unless a pass would keep over `most_rows`."""
        samples = []
        for _, space in slabs():
            samples.append(space.values[:: most_rows // _SAMPLED_PER_SLAB + 1].copy())
        sample, limit = np.concatenate(samples), space.reduced_limit(eps)
        column = int(np.ptp(np.quantile(sample, [0.1, 0.9], axis=0), axis=0).argmax())
        shares = np.linspace(0, 1, math.ceil(n / (_FULLNESS * most_rows)) + 1)[1:-1]
        edges = [-math.inf, *np.unique(np.quantile(sample[:, column], shares)).tolist(), math.inf]
        reach = math.sqrt(limit) if space.reduced_metric == Metric.SQUARED else limit
        strips = cls(slabs, column, edges, reach * (1 + _REL_ERROR) + _UNDERFLOW_ERROR)
        sizes = sum(strips._sizes(space) for _, space in slabs())
        return strips if np.max(sizes) <= most_rows else None

    def pieces(self) -> Iterator[tuple[np.ndarray, MetricSpace, int]]:
        """For each strip, the rows near its upper cut and then its own, from one pass.

        A piece is numbers, their rows, and how many of them are below the cut, or 0 for a strip.
        """
        for low, high in pairwise(self.edges):
            numbers, space = self._read(low, high)
            inside = space.values[:, self.column] < high
            near = abs(space.values[:, self.column] - high) <= self.reach
            below, above = np.flatnonzero(near & inside), np.flatnonzero(~inside)
            if len(below) and len(above):
                yield *_only(numbers, space, np.r_[below, above]), len(below)
            numbers, space = _only(numbers, space, np.flatnonzero(inside))
            if len(numbers):
                yield numbers, space, 0
            del numbers, space  # Before the next strip is read.

    def _within(self, space: MetricSpace, low: float, high: float) -> np.ndarray:
        """Which rows are in a strip, or within reach above it."""
        values = space.values[:, self.column]
        return (low <= values) & (values - high <= self.reach)

    def _sizes(self, space: MetricSpace) -> np.ndarray:
        return np.array([self._within(space, *ends).sum() for ends in pairwise(self.edges)])

    def _read(self, low: float, high: float) -> tuple[np.ndarray, MetricSpace]:
        numbers, rows = [], []
        for first, space in self.slabs():
            wanted = np.flatnonzero(self._within(space, low, high))
            numbers.append(first + wanted)
            rows.append(space.values.take(wanted, axis=0))
        return np.concatenate(numbers), replace(space, values=np.concatenate(rows))


def _only(
    numbers: np.ndarray, space: MetricSpace, places: np.ndarray
) -> tuple[np.ndarray, MetricSpace]:
    return numbers[places], replace(space, values=space.values.take(places, axis=0))
