"""Halving, composed from the k-means kernels, so that it serves any backend and kind of rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastcluster_engine.kernels.protocol.kmeans import Centres, LloydState, Sums
from fastcluster_engine.kernels.protocol.rows import Array, Rows

_ROUNDING = 1e-9
"""Distances that differ by a larger share have the same order whether or not they are rounded."""


@dataclass(frozen=True)
class _Halves:
    labels: Array


class ComposedHalving:
    """Implements `HalvingKernels` in a class that has `KMeansKernels`."""

    def halve(
        self: Any,
        rows: Rows,
        weights: Array | None,
        groups: Array,
        centres: Centres,
        sums: Sums | None,
        state: LloydState | None,
    ) -> LloydState:
        xp, none = self.xp, np.int32(-1)
        firsts, grouped = 2 * xp.maximum(groups, 0), groups >= 0
        a, b = (self.rounded_distances(rows, centres, firsts + side) for side in (0, 1))
        if (grouped & (xp.abs(a - b) <= _ROUNDING * a)).any():
            a, b = (self.distances(rows, centres, firsts + side) for side in (0, 1))
        labels = xp.where(grouped, firsts + (b < a), none)
        if sums is not None:
            old = firsts if state is None else state.labels
            moved, own = (
                grouped & (old != labels),
                xp.ones(len(old)) if weights is None else weights,
            )
            self.add_rows(rows, -own, xp.where(moved, old, none), sums)
            self.add_rows(rows, own, xp.where(moved, labels, none), sums)
        return _Halves(labels)
