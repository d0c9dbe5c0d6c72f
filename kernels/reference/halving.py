"""Halving, composed from the k-means kernels, so that it serves any backend and kind of rows."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastcluster_engine.kernels.protocol.halving import HASTY, MOMENTUM, SHORT, Rule, Splits
from fastcluster_engine.kernels.protocol.kmeans import Centres, LloydState, Sums
from fastcluster_engine.kernels.protocol.rows import Array, Rows
from fastcluster_engine.kernels.reference.kmeans import Labels

_ROUNDING = 1e-9
"""Distances that differ by a larger share have the same order whether or not they are rounded."""


def two_means(
    kernels: Any,
    assign: Callable[[Centres, Sums], Sums],
    starts: np.ndarray,
    sums: Sums,
    rule: Rule,
) -> Splits:
    """Lloyd's algorithm for each pair of centres. `assign` moves rows between the sums."""
    means = centres = starts
    placed, live = Centres(kernels.to_device(centres)), np.ones((len(starts), 1), bool)
    sums = assign(placed, sums)
    for iteration in range(1, rule.limit + 1):
        found = kernels.to_host(kernels.means(sums, kernels.to_device(means), rule.unit).centres)
        found[:, rule.constants[0]] = rule.constants[1]
        stride, gap = found - means, (found[::2] - found[1::2]).repeat(2, axis=0)
        going = (_squared(found - centres) > rule.tolerance) & (iteration < rule.limit)
        hasty = (_squared(stride) < SHORT / 2 * _squared(gap)) & (iteration <= HASTY)
        moved = np.where(going, found + MOMENTUM * hasty * stride, found.astype(rule.dtype))
        means, centres, live = found, np.where(live, moved, centres), live & going
        placed = Centres(kernels.to_device(centres), placed.values)
        sums = assign(placed, sums)
        if not live.any():
            break
    weights = sums.scale.decode(kernels.to_host(sums.words[:, :, -1:]))
    return Splits(centres.astype(rule.dtype), weights[:, 0], sums.words)


def _squared(moves: np.ndarray) -> np.ndarray:
    """The sum of each pair's squares, in a column with an entry for each of the two."""
    pairs = moves.reshape(len(moves) // 2, -1)
    return np.einsum("ij,ij->i", pairs, pairs).repeat(2)[:, None]


def unsplit(kernels: Any, count: int, totals: Sequence[Array], rule: Rule) -> Sums:
    """The sums of `count` halves, with each group's total, if any, in the first of its two."""
    words = kernels.xp.zeros((count, rule.scale.words, len(rule.scale.factors)), np.int64)
    for group, total in enumerate(totals):
        words[2 * group] = total
    return Sums(words, rule.scale)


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
        rule: Rule,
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
        own = Centres(self.to_device(centres)), self.to_device(np.maximum(groups, 0))
        np.copyto(squares, self.to_host(self.rounded_distances(rows, *own)), where=groups >= 0)
        return splits

    def distances_within(
        self: Any, rows: Rows, numbers: np.ndarray, groups: np.ndarray
    ) -> np.ndarray:
        centres = Centres(self.to_device(self.take(rows, numbers)))
        return self.to_host(self.distances(rows, centres, self.to_device(groups)))

    def _begin(
        self: Any,
        rows: Rows,
        weights: Array | None,
        groups: np.ndarray,
        starts: np.ndarray,
        totals: Sequence[Array | None],
        rule: Rule,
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
