"""2-means a pass at a time, for any backend and for rows that are in many blocks."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastcluster_engine.kernels.generic.means import means_of
from fastcluster_engine.kernels.protocol.distance import Centres
from fastcluster_engine.kernels.protocol.halving import (
    MAX_MOMENTUM_STEP,
    MOMENTUM,
    MOMENTUM_ITERATIONS,
    Splits,
    TwoMeansOptions,
)
from fastcluster_engine.kernels.protocol.kmeans import Sums
from fastcluster_engine.kernels.protocol.rows import Array


def two_means(
    kernels: Any,
    assign: Callable[[Centres, Sums], Sums],
    starts: np.ndarray,
    sums: Sums,
    rule: TwoMeansOptions,
) -> Splits:
    """Lloyd's algorithm for each pair of centres. `assign` moves rows between the sums."""
    means = centres = starts
    placed, live = kernels.prepare_points(centres), np.ones((len(starts), 1), bool)
    sums = assign(placed, sums)
    for iteration in range(1, rule.limit + 1):
        found = kernels.to_host(
            means_of(kernels, sums, kernels.to_device(means), rule.unit).centres
        )
        stride, gap = found - means, (found[::2] - found[1::2]).repeat(2, axis=0)
        going = (_squared(found - centres) > rule.tolerance) & (iteration < rule.limit)
        hasty = (_squared(stride) < MAX_MOMENTUM_STEP / 2 * _squared(gap)) & (
            iteration <= MOMENTUM_ITERATIONS
        )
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


def unsplit(kernels: Any, count: int, totals: Sequence[Array], rule: TwoMeansOptions) -> Sums:
    """The sums of `count` halves, with each group's total, if any, in the first of its two."""
    words = kernels.xp.zeros((count, rule.scale.words, len(rule.scale.factors)), np.int64)
    for group, total in enumerate(totals):
        words[2 * group] = total
    return Sums(words, rule.scale)
