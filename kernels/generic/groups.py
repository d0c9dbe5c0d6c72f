"""Lloyd's algorithm (Lloyd, 1982) in many groups of rows, composed from the k-means kernels.

This is the definition of `lloyd_groups`. It serves any backend, and `lloyd_passes` serves rows that
are in many blocks.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import combinations
from typing import Any, TypeVar

import numpy as np

from fastcluster_engine.kernels.generic.means import means_of, no_sums, weights_of
from fastcluster_engine.kernels.protocol.distance import Centres
from fastcluster_engine.kernels.protocol.groups import GroupClusters, Groups, LloydOptions
from fastcluster_engine.kernels.protocol.kmeans import Labels, LloydState, Sums
from fastcluster_engine.kernels.protocol.rows import Array, Rows

_REL_ERROR = 1e-9
"""Distances that differ by a larger share have the same order whether or not they are rounded."""

Move = TypeVar("Move")


def alternate(
    update: Callable[[int], tuple[Move, bool]], assign: Callable[[Move], None], max_iter: int
) -> None:
    """Lloyd's loop, for rows that are assigned to their starting centres.

    `update(iteration)` moves the centres, and returns what `assign` must know of the move and
    whether another follows. `assign` then moves the rows.
    """
    for iteration in range(1, max_iter + 1):
        move, going = update(iteration)
        assign(move)
        if not going:
            return


def lloyd_passes(
    kernels: Any,
    assign_rows: Callable[[Centres, Sums], Sums],
    starts: np.ndarray,
    sums: Sums,
    options: LloydOptions,
) -> GroupClusters:
    """Run all groups in step from (groups, k, d) `starts`. `assign_rows` is a pass of the rows."""
    xp, flat = kernels.xp, (-1, starts.shape[2])
    means = centres = kernels.to_device(starts)
    live, previous = xp.ones((len(starts), 1, 1), bool), None

    def update(iteration: int) -> tuple[Array, bool]:
        nonlocal means, centres, live
        found = means_of(kernels, sums, means.reshape(flat), options.unit)
        before, means = means, found.centres.reshape(starts.shape)
        going = (_sum_squares(means - centres) > options.tolerance) & (iteration < options.max_iter)
        ahead, momentum = means, options.momentum
        if iteration <= momentum.iterations:
            strides = means - before
            short = _sum_squares(strides) < momentum.max_stride * _least_separation(xp, means)
            ahead = means + momentum.share * short * strides
        moved = xp.where(going, ahead, _rounded(xp, means, options.dtype))
        centres, live = xp.where(live, moved, centres), live & going
        return centres, bool(live.any())

    def assign(points: Array) -> None:
        nonlocal sums, previous
        placed = Centres(points.reshape(flat), previous)
        sums, previous = assign_rows(placed, sums), placed.values

    assign(centres)
    alternate(update, assign, options.max_iter)
    final = kernels.to_host(centres).reshape(flat).astype(options.dtype)
    return GroupClusters(final, weights_of(kernels, sums), sums.words)


def starting_sums(
    kernels: Any, totals: Sequence[Array | None], k: int, options: LloydOptions
) -> Sums:
    """The sums of `k` clusters in each group, with the group's total, if known, in the first."""
    sums = no_sums(kernels, k * len(totals), options.scale)
    if known := {k * group: total for group, total in enumerate(totals) if total is not None}:
        sums.words[np.array(list(known))] = kernels.xp.stack(list(known.values()))
    return sums


def starting_points(
    kernels: Any,
    rows: Rows,
    weights: Array | None,
    groups: Groups,
    starts: np.ndarray,
    options: LloydOptions,
) -> tuple[np.ndarray, Sums]:
    """`starts` as new (groups, k, d) points, and sums with each row in its group's first."""
    count, k = starts.shape[:2]
    sums = starting_sums(kernels, groups.totals, k, options)
    if groups.totals[0] is None:
        kernels.add_rows(rows, weights, kernels.xp.maximum(k * groups.labels, -1), sums)
    points = kernels.take(rows, starts.ravel()) if starts.ndim == 2 else starts.copy()
    return points.reshape(count, k, -1), sums


class ComposedGroups:
    """Implements `GroupKernels` in a class that has `KMeansKernels`."""

    def lloyd_groups(
        self: Any,
        rows: Rows,
        weights: Array | None,
        groups: Groups | None,
        starts: np.ndarray,
        options: LloydOptions,
    ) -> GroupClusters:
        if groups is None:
            start = self.take(rows, starts[0]) if starts.ndim == 2 else starts[0]
            return self._one_group(rows, weights, start, options)
        xp, k, state = self.xp, starts.shape[1], None

        def assign_rows(centres: Centres, sums: Sums) -> Sums:
            nonlocal state
            state = self.assign_groups(rows, weights, groups.labels, k, centres, sums, state)
            return sums

        points, sums = starting_points(self, rows, weights, groups, starts, options)
        found = lloyd_passes(self, assign_rows, points, sums, options)
        assert state is not None
        labels, centres = state.labels, self.prepare_points(found.centres.astype(np.float64))
        squares = self.rounded_distances(rows, centres, xp.maximum(labels, 0))
        groups.squares[:] = xp.where(labels >= 0, squares, groups.squares)
        groups.labels[:] = labels
        return found

    def assign_groups(
        self: Any,
        rows: Rows,
        weights: Array | None,
        groups: Array,
        k: int,
        centres: Centres,
        sums: Sums | None,
        state: LloydState | None,
    ) -> LloydState:
        xp, none, grouped = self.xp, np.int32(-1), groups >= 0
        firsts = k * xp.maximum(groups, 0)
        labels, close = _least(
            xp, lambda own: self.rounded_distances(rows, centres, own), firsts, k
        )
        if (grouped & close).any():
            labels, _ = _least(xp, lambda own: self.distances(rows, centres, own), firsts, k)
        labels = xp.where(grouped, labels, none)
        if sums is not None:
            old = firsts if state is None else state.labels
            moved = grouped & (old != labels)
            negated = xp.full(len(old), -1.0) if weights is None else -weights
            self.add_rows(rows, negated, xp.where(moved, old, none), sums)
            self.add_rows(rows, weights, xp.where(moved, labels, none), sums)
        return Labels(labels)

    def _one_group(
        self: Any, rows: Rows, weights: Array | None, start: np.ndarray, options: LloydOptions
    ) -> GroupClusters:
        """Plain k-means: `lloyd` and `means` in turn, with the centres kept on the device."""
        centres, sums = self.prepare_points(start), no_sums(self, len(start), options.scale)
        state, moves = None, 0
        while True:
            state = self.lloyd(rows, weights, centres, sums, state, options.cache_bytes_per_row)
            left = options.max_iter - 1 - moves
            centres, done = self.short_iterations(
                rows, weights, centres, sums, state, options, left
            )
            moves += done
            means = means_of(self, sums, centres.values, options.unit)
            if done == left or means.empty or means.shift <= options.tolerance:
                found = self.to_host(centres.values)
                return GroupClusters(found, weights_of(self, sums), sums.words, moves, state)
            centres, moves = Centres(means.centres, centres.values), moves + 1

    def short_iterations(
        self,
        rows: Rows,
        weights: Array | None,
        centres: Centres,
        sums: Sums,
        state: Any,
        options: LloydOptions,
        limit: int,
    ) -> tuple[Centres, int]:
        """A backend may make up to `limit` of `_one_group`'s iterations itself, in place.

        Returns the centres of the last `lloyd` step, and the iterations made.
        """
        return centres, 0


def _least(
    xp: Any, measure: Callable[[Array], Array], firsts: Array, k: int
) -> tuple[Array, Array]:
    """Each row's nearest of the k centres from its first, and whether rounding may change it."""
    labels, least, close = firsts, measure(firsts), xp.zeros(len(firsts), bool)
    for place in range(1, k):
        distances = measure(firsts + place)
        close |= xp.abs(distances - least) <= _REL_ERROR * least
        labels = xp.where(distances < least, firsts + place, labels)
        xp.minimum(least, distances, out=least)
    return labels, close


def _sum_squares(moves: Array) -> Array:
    """Each group's, as (groups, 1, 1)."""
    return (moves * moves).sum(axis=(1, 2), keepdims=True)


def _least_separation(xp: Any, means: Array) -> Array:
    """The least squared distance between two of each group's means, as (groups, 1, 1)."""
    pairs = combinations(range(means.shape[1]), 2)
    squares = (_sum_squares(means[:, a, None] - means[:, b, None]) for a, b in pairs)
    return reduce(xp.minimum, squares, np.inf)


def _rounded(xp: Any, values: Array, dtype: np.dtype) -> Array:
    """The nearest values of that type, as float64. CuPy's own cast would flush subnormals."""
    if dtype == np.float64:
        return values
    least, step = float(np.finfo(dtype).smallest_normal), float(np.finfo(dtype).smallest_subnormal)
    return xp.where(abs(values) < least, xp.rint(values / step) * step, values.astype(dtype))
