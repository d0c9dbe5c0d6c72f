"""Halving, composed from the k-means kernels, so that it serves any backend and kind of rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastcluster_engine.kernels.generic.two_means import two_means, unsplit
from fastcluster_engine.kernels.protocol.distance import Centres
from fastcluster_engine.kernels.protocol.halving import Splits, TwoMeansOptions
from fastcluster_engine.kernels.protocol.kmeans import Labels, LloydState, Sums
from fastcluster_engine.kernels.protocol.rows import Array, Rows

_ROUNDING = 1e-9
"""Distances that differ by a larger share have the same order whether or not they are rounded."""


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
        xp, none, labels = self.xp, np.int32(-1), self._sides(rows, groups, centres)
        if sums is not None:
            old = 2 * groups if state is None else state.labels
            moved = (groups >= 0) & (old != labels)
            negated = xp.full(len(old), -1.0) if weights is None else -weights
            self.add_rows(rows, negated, xp.where(moved, old, none), sums)
            self.add_rows(rows, weights, xp.where(moved, labels, none), sums)
        return Labels(labels)

    def split(
        self: Any,
        rows: Rows,
        weights: Array | None,
        groups: np.ndarray,
        starts: np.ndarray,
        totals: Sequence[Array | None],
        rule: TwoMeansOptions,
        squares: np.ndarray,
    ) -> Splits:
        placed, state = self.to_device(groups.copy()), None

        def assign(centres: Centres, sums: Sums) -> Sums:
            nonlocal state
            state = self.halve(rows, weights, placed, centres, sums, state)
            return sums

        points, sums = self._begin(rows, weights, groups, starts, totals, rule)
        splits = two_means(self, assign, points, sums, rule)
        assert state is not None
        groups[:], centres = self.to_host(state.labels), splits.centres.astype(np.float64)
        own = self.prepare_points(centres), self.to_device(np.maximum(groups, 0))
        np.copyto(squares, self.to_host(self.rounded_distances(rows, *own)), where=groups >= 0)
        return splits

    def distances_within(
        self: Any, rows: Rows, numbers: np.ndarray, groups: np.ndarray
    ) -> np.ndarray:
        centres = self.prepare_points(self.take(rows, numbers))
        return self.to_host(self.distances(rows, centres, self.to_device(groups)))

    def _begin(
        self: Any,
        rows: Rows,
        weights: Array | None,
        groups: np.ndarray,
        starts: np.ndarray,
        totals: Sequence[Array | None],
        rule: TwoMeansOptions,
    ) -> tuple[np.ndarray, Sums]:
        """The arguments of `split` as new points, and sums with each row in its first half."""
        sums = unsplit(self, len(starts), () if totals[0] is None else totals, rule)
        if totals[0] is None:
            self.add_rows(rows, weights, self.to_device(np.maximum(2 * groups, -1)), sums)
        return self.take(rows, starts) if starts.ndim == 1 else starts.copy(), sums

    def _sides(self: Any, rows: Rows, groups: Array, centres: Centres) -> Array:
        xp = self.xp
        firsts, grouped = 2 * xp.maximum(groups, 0), groups >= 0
        a, b = (self.rounded_distances(rows, centres, firsts + side) for side in (0, 1))
        if (grouped & (xp.abs(a - b) <= _ROUNDING * a)).any():
            a, b = (self.distances(rows, centres, firsts + side) for side in (0, 1))
        return xp.where(grouped, firsts + (b < a), np.int32(-1))
