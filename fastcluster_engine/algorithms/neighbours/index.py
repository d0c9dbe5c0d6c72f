"""The nearest of many known rows to each new one; among equals, the first."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastcluster_engine.algorithms.counting import number_rows
from fastcluster_engine.algorithms.distances.metric_space import MetricSpace
from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.kernels.protocol.distance import Metric, Points
from fastcluster_engine.kernels.runtime.parallel import parallel_for

_POWERS = {Metric.SQUARED: 2, Metric.MANHATTAN: 1, Metric.CHEBYSHEV: np.inf}
# Speed knobs. SciPy's k-d tree repays building it from 2,000 new rows and 2^(d + 10) known ones.
# With 100,000 of each in two columns, `predict` takes 0.06 s instead of 1 s.
_KDTREE_MIN_QUERIES = 2000
_KDTREE_LOG2_MIN_ROWS = 10
_QUERY_CYCLES = 3000
_TIE_MARGIN = 1 + 1e-9
"""For the proof: the tree's rounding cannot make a tied second nearest seem this much farther."""


@dataclass(frozen=True)
class NeighbourIndex:
    """Rows to search. In few columns SciPy's k-d tree screens, and the backend settles ties."""

    points: Points
    metric: Metric
    tree: Any
    threads: int | None

    @classmethod
    def of(cls, space: MetricSpace, asked: int, threads: int | None) -> "NeighbourIndex":
        """Ready for `asked` new rows in all."""
        (n, d), points, tree = space.values.shape, Points.of(space.values), None
        if asked >= _KDTREE_MIN_QUERIES and n.bit_length() > d + _KDTREE_LOG2_MIN_ROWS:
            from scipy.spatial import KDTree

            points = points.only(number_rows(space.values)[1])  # Equal rows would always tie.
            tree = KDTree(space.values[points.numbers], balanced_tree=False, compact_nodes=False)
        return cls(points, space.reduced_metric, tree, threads)

    def nearest(self, kernels: Kernels, rows: np.ndarray) -> np.ndarray:
        """The number of each row's nearest."""
        found, doubtful = np.empty(len(rows), np.intp), np.ones(len(rows), bool)

        def screen(start: int, stop: int) -> None:
            distances, places = self.tree.query(rows[start:stop], 2, p=_POWERS[self.metric])
            found[start:stop] = self.points.numbers.take(places[:, 0], mode="clip")
            doubtful[start:stop] = ~(distances[:, 1] > _TIE_MARGIN * distances[:, 0])

        if self.tree is not None:
            parallel_for(screen, range(len(rows)), _QUERY_CYCLES, self.threads)
        if len(asked := np.flatnonzero(doubtful)):
            no_label = np.full(len(rows), -1, np.int32)
            queries = replace(Points.of(rows), numbers=asked, labels=no_label)
            found[asked] = kernels.neighbours(queries, self.points, self.metric, 1)[0][:, 0]
        return found
