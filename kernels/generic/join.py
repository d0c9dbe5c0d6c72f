"""All pairs within a limit, composed from `radius` on one block of pairs at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fastcluster_engine.kernels.protocol.distance import Edges, Points
from fastcluster_engine.kernels.runtime.progress import advance

_SIDE = 4096
"""Speed knob: a block is at most this many queries by this many points."""


class ComposedJoin:
    """Implements `PairKernels.join` in a class that has `DistanceKernels`."""

    def join(self: Any, queries: Points, points: Points | None, limit: float) -> Iterator[Edges]:
        among = points or queries
        runs = [among.numbers[at : at + _SIDE] for at in range(0, len(among.numbers), _SIDE)]
        prepared = [self.prepare_points(among.values[run]) for run in runs]
        for block, start in enumerate(range(0, len(queries.numbers), _SIDE)):
            advance(start, len(queries.numbers))
            asked = queries.numbers[start : start + _SIDE].astype(np.int32)
            rows = self.prepare(queries.values[asked])
            limits = np.full(len(asked), np.nextafter(limit, np.inf))
            for at in range(0 if points else block, len(runs)):
                labels = np.append(queries.labels[asked], among.labels[runs[at]])
                if labels.min() == labels.max():
                    continue
                pairs = self.radius(rows, prepared[at], limits)
                first = asked[pairs.rows]
                second = np.repeat(runs[at].astype(np.int32), np.diff(pairs.starts))
                kept = queries.labels[first] != among.labels[second]
                if not points and at == block:
                    kept &= first < second
                yield Edges(first[kept], second[kept], pairs.distances[kept])
