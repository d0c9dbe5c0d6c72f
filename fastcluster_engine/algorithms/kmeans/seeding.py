"""Greedy k-means++ (Arthur and Vassilvitskii, 2007) on a coreset, in a few passes whatever k is.

*Rough* centres are first seeded on rows drawn by weight. The coreset is a sensitivity sample
(Feldman and Langberg, 2011) against them. Half of it is drawn by cost (weight times squared
distance), which finds the clusters that they missed, and half equally from each of their clusters,
which shows the small ones that they found. Both halves are priority samples (`sampling`).

One missed cluster can be so costly that it fills the draw and hides another. The seeds then cost
far less than the rough centres did, and become the rough centres of another round.

Every constant here changes the seeds.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastcluster_engine.algorithms.kmeans.assignment import costs
from fastcluster_engine.algorithms.kmeans.greedy import choose_greedily
from fastcluster_engine.algorithms.sampling import by_share, draw_by_weight, new_key, threshold_of
from fastcluster_engine.blocks.arrays import dense
from fastcluster_engine.blocks.protocol import Block, Blocks
from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.kernels.protocol.distance import Centres
from fastcluster_engine.kernels.protocol.kmeans import Draw
from fastcluster_engine.kernels.protocol.rows import Array

_MIN_ROWS_PER_CENTRE, _MAX_ROWS_PER_CENTRE, _AMPLE_ROWS = 32, 128, 8192
"""A draw has 128 rows a centre up to 8,192 rows, and never under 32 a centre."""
_DRAW_VALUES, _WIDE_SHARE, _MIN_WIDE_ROWS = 2**21, 12, 512
"""A draw holds at most 2**21 values (16 MB), or twice that while it stays under n / 12 rows. This
cap is never below 512 rows, or two for each centre."""
_WHOLE_ROWS, _WHOLE_VALUES = 8192, 2**18
"""Data within both limits is its own coreset."""
_ROUGH_TRIALS = 2
_CHEAP_WORK = 2**27
"""Multiply-adds that take a millisecond or two."""
_MAX_COST_RATIO = 4
"""A coreset is trusted if its rough centres cost at most this many times what its seeds cost."""
_MAX_ROUNDS = 8
_CENTRES_PER_STEP = 2
"""A batch of trials adds one centre for every two chosen so far, so that few are rejected."""
_MAX_BATCH_TRIALS = 1024


@dataclass(frozen=True)
class Seeds:
    """Rows chosen as centres."""

    centres: np.ndarray
    numbers: np.ndarray


class _Coreset(NamedTuple):
    """Rows in host memory that stand for all of the rows."""

    numbers: np.ndarray
    rows: Any
    """As `Blocks.fetch` gives them."""
    weights: np.ndarray
    """The rows' own sample weights."""
    importance: np.ndarray
    """The weight that each stands for: its own, over its chance of being drawn."""


def random_rows(blocks: Blocks, k: int, rng: np.random.Generator) -> Seeds:
    """`k` different rows, drawn by weight. Rows repeat only if too few have any weight."""
    numbers = np.resize(draw_by_weight(blocks, new_key(rng), k).rows, k)
    return Seeds(blocks.take(numbers)[0], numbers)


def plusplus(
    blocks: Blocks,
    k: int,
    rng: np.random.Generator,
    trials: int | None = None,
    size: int | None = None,
) -> Seeds:
    """Greedy k-means++: each centre is the best of `trials` rows drawn by cost.

    Each draw for the coreset has `size` rows.
    """
    kernels, (n, d), size = blocks.kernels, blocks.shape, size or _draw_size(*blocks.shape, k)
    if n <= max(2 * size, min(_WHOLE_ROWS, _WHOLE_VALUES // d)):
        rows, weights = blocks.fetch(numbers := np.arange(n))
        coreset = _Coreset(numbers, rows, weights, weights)
        chosen, _ = _greedy(kernels, coreset, k, trials or _default_trials(n, d, k, n), rng)
    else:
        key, trials = new_key(rng), trials or _default_trials(n, d, k, 2 * size)
        coreset = _sample_by_weight(blocks, key, size)
        chosen, _ = _greedy(kernels, coreset, k, _ROUGH_TRIALS, rng)
        for _ in range(_MAX_ROUNDS):
            rough, shares = _clusters_of(kernels, coreset, chosen)
            del coreset
            coreset, rough_cost = _sample_by_sensitivity(blocks, rough, shares, key, size)
            chosen, cost = _greedy(kernels, coreset, k, trials, rng)
            if rough_cost <= _MAX_COST_RATIO * cost:
                break
    return Seeds(dense(coreset.rows[chosen]), coreset.numbers[chosen])


def _draw_size(n: int, d: int, k: int) -> int:
    """The rows in one draw.

    A cluster of under n / size rows is seen once at most in a draw by weight. From a size of
    sqrt(n k), its equal share of the next draw has room for all of its rows.
    """
    wanted = max(min(_MAX_ROWS_PER_CENTRE * k, _AMPLE_ROWS), _MIN_ROWS_PER_CENTRE * k)
    most = max(_DRAW_VALUES // d, min(2 * _DRAW_VALUES // d, n // _WIDE_SHARE))
    return min(max(wanted, math.isqrt(n * k)), max(most, _MIN_WIDE_ROWS, 2 * k))


def usual_trials(k: int) -> int:
    """The rows to try for each of `k` centres."""
    return 2 + int(math.log(k))


def _default_trials(n: int, d: int, k: int, coreset_rows: int) -> int:
    """The usual number, or up to twice that where they cost little beside a pass or two.

    More trials miss fewer small clusters, and leave fewer iterations to do.
    """
    usual, affordable = usual_trials(k), max(2 * n, _CHEAP_WORK // (k * d)) // coreset_rows
    return min(max(usual, affordable), 2 * usual)


def _sample_by_weight(blocks: Blocks, key: int, size: int) -> _Coreset:
    numbers, threshold = threshold_of(draw_by_weight(blocks, key, size + 1))
    rows, weights = blocks.fetch(numbers)
    return _Coreset(numbers, rows, weights, np.maximum(weights, threshold))


def _clusters_of(
    kernels: Kernels, coreset: _Coreset, chosen: np.ndarray
) -> tuple[Centres, np.ndarray]:
    """The chosen rows as centres, and each cluster's *share*: the least weight over its own."""
    centres = kernels.prepare_points(coreset.rows[chosen])
    labels = kernels.to_host(kernels.nearest(kernels.prepare(coreset.rows), centres))
    weights = np.bincount(labels, coreset.importance, len(chosen))
    lightest = weights[weights > 0].min()
    return centres, lightest / np.maximum(weights, lightest)


def _sample_by_sensitivity(
    blocks: Blocks, rough: Centres, shares: np.ndarray, key: int, size: int
) -> tuple[_Coreset, float]:
    """One pass. Returns the coreset, and what the `rough` centres cost on it."""
    kernels = blocks.kernels
    step = partial(_draw_twice, rough=rough, shares=shares, key=key, size=size + 1)
    draws = blocks.fold(step, _merge_each)
    (costly, cost_threshold), (even, even_threshold) = map(threshold_of, draws)
    rows, weights = blocks.fetch(numbers := np.union1d(costly, even))
    prepared = kernels.prepare(rows)
    labels = kernels.nearest(prepared, rough)
    distances = kernels.to_host(kernels.distances(prepared, rough, labels))
    # The draws share their uniform numbers, so a row's chance is the larger of its two.
    with np.errstate(all="ignore"):
        least = np.fmin(
            cost_threshold / distances, even_threshold / shares[kernels.to_host(labels)]
        )
    importance = np.fmax(weights, least)
    return _Coreset(numbers, rows, weights, importance), float((importance * distances).sum())


def _draw_twice(
    block: Block, rough: Centres, shares: np.ndarray, key: int, size: int
) -> tuple[Draw, Draw]:
    """A draw by cost, and one by weight times the share of the row's cluster."""
    kernels = block.kernels
    labels = kernels.nearest(block.rows, rough)
    costly = kernels.draw(costs(block, rough, labels), block.first, key, size)
    scores: Array = kernels.to_device(shares).take(labels)
    if block.weights is not None:
        scores *= block.weights
    return costly, kernels.draw(scores, block.first, key, size)


def _merge_each(first: tuple[Draw, Draw], second: tuple[Draw, Draw]) -> tuple[Draw, Draw]:
    return first[0].merge(second[0]), first[1].merge(second[1])


def _greedy(
    kernels: Kernels, coreset: _Coreset, k: int, per_step: int, rng: np.random.Generator
) -> tuple[np.ndarray, float]:
    """The indices in the coreset of `k` centres, and their cost.

    The backend measures the trials of many steps at once, in batches that grow with the centres.
    """
    rows, importance, chosen = coreset.rows, coreset.importance, np.empty(k, np.int64)
    chosen[:1] = by_share(importance.cumsum(), rng.random(1))
    prepared, first = kernels.prepare(rows), kernels.prepare_points(rows[chosen[:1]])
    labels = kernels.xp.zeros(len(importance), np.int32)
    nearest, count = kernels.to_host(kernels.distances(prepared, first, labels)), 1
    while (running := (importance * nearest).cumsum())[-1] > 0 and count < k:
        steps = min(count // _CENTRES_PER_STEP + 1, k - count)
        batch = min(per_step * (steps + (steps > 1)), max(per_step, _MAX_BATCH_TRIALS))
        trials, thresholds = by_share(running, rng.random(batch)), rng.random(batch)
        thresholds *= nearest[trials]
        pairs = kernels.radius(prepared, kernels.prepare_points(rows[trials]), nearest)
        listed, weights = (pairs.starts, pairs.rows, pairs.distances), (importance, coreset.weights)
        count += choose_greedily(
            trials, thresholds, listed, weights, per_step, nearest, chosen[count:]
        )
    if count < k:  # Every row is a centre's copy.
        unused = np.setdiff1d(np.flatnonzero(coreset.weights), chosen[:count])
        chosen[count:] = np.resize(np.concatenate((unused, chosen[:count])), k - count)
    return chosen, float(running[-1])
