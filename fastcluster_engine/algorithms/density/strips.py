"""Cutting rows that are not in memory into strips along one column.

Two rows are no nearer than their values in any column. So a pair within eps either lies in one
strip, or has both of its rows within eps of the cut above the lower one.

This second route saves over half of DBSCAN on a file of 10 million rows of 3 columns, where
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
_SAMPLED_PER_SLAB, _FULLNESS = 4096, 0.9
"""Speed knobs: the cuts come from a sample, and leave a tenth of the room for its error."""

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
        """Along the column of widest spread, unless some piece would have over `most_rows`."""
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

    def _sizes(self, space: MetricSpace) -> np.ndarray:
        """How many of these rows each piece has."""
        return np.array([np.count_nonzero(self._sides(space, *each)) for each in self._bounds()])

    def _bounds(self) -> Iterator[tuple[float, float, bool]]:
        """For each piece: a strip's edges, and whether it is the piece across the upper one."""
        for low, high in pairwise(self.edges):
            yield low, high, False
            if high < math.inf:
                yield low, high, True

    def _sides(self, space: MetricSpace, low: float, high: float, across: bool) -> list[np.ndarray]:
        """Which rows are in a strip; or `across` its upper cut, which are near it on each side."""
        values = np.ascontiguousarray(space.values[:, self.column])
        inside = (low <= values) & (values < high)
        if not across:
            return [inside]
        near = abs(values - high) <= self.reach
        return [near & inside, near & (values >= high)]

    def pieces(self) -> Iterator[tuple[np.ndarray, MetricSpace, int]]:
        """Numbers, their rows, and how many are below the cut, or 0 for a strip. Each is a pass."""
        for bounds in self._bounds():
            if piece := self._read(*bounds):
                yield piece
            del piece  # Before the next one is read.

    def _read(
        self, low: float, high: float, across: bool
    ) -> tuple[np.ndarray, MetricSpace, int] | None:
        numbers: list[list[np.ndarray]] = [[] for _ in range(1 + across)]
        rows: list[list[np.ndarray]] = [[] for _ in numbers]
        for first, space in self.slabs():
            sides = self._sides(space, low, high, across)
            for side, wanted in enumerate(map(np.flatnonzero, sides)):
                numbers[side].append(first + wanted)
                rows[side].append(space.values.take(wanted, axis=0))
        sizes = [sum(map(len, side)) for side in numbers]
        if not all(sizes):
            return None
        values = np.concatenate([part for side in rows for part in side])
        chosen = np.concatenate([part for side in numbers for part in side])
        return chosen, replace(space, values=values), sizes[0] * across
