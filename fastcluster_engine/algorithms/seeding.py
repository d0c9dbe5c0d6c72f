"""Starting centres, in a number of passes that does not grow with k.

Greedy k-means++ runs on weighted candidates. On small data these are all the rows. Otherwise half
are drawn by weight and half by cost against a rough solution, so that small far clusters are among
them. Both draws are priority samples (Duffield, Lund and Thorup): the rows of highest score over a
uniform number, each standing for its weight over its chance of being drawn.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from fastcluster_engine.algorithms.assignment import costs
from fastcluster_engine.blocks.arrays import dense
from fastcluster_engine.blocks.protocol import Block, Blocks
from fastcluster_engine.kernels.host.greedy import choose_directly, choose_greedily
from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.kernels.protocol.kmeans import Centres, Draw

_PER_CENTRE, _PER_CENTRE_OF_FEW, _AMPLE = 32, 128, 8192
"""Rows in each draw for each centre; more, until they are ample. Fitted so that the seeds cost
within 1% of those chosen from all rows."""
_ALL_ROWS, _ALL_VALUES = 8192, 2**18
"""So few are sooner used than drawn from."""
_VALUES, _SHARE = 2**21, 12
"""To bound their memory, wide rows are drawn down to two for each centre: so many values, or up to
twice that while they are one row in so many."""
_FEWEST_WIDE = 512
_ROUGH_TRIALS = 2
_GROWTH = 2
"""A batch of trials adds one centre for every so many chosen, so that few are rejected."""
_MOST_TRIALS = 1024
_DIRECT_VALUES, _DIRECT_WORK = 2**19, 3e7
"""Up to so many values, and so many for all trials, one thread is done before a backend starts."""


@dataclass(frozen=True)
class Seeds:
    """Rows chosen as centres."""

    centres: np.ndarray
    numbers: np.ndarray


def random_rows(blocks: Blocks, k: int, rng: np.random.Generator) -> Seeds:
    """`k` different rows, drawn by weight. Rows repeat only if too few have any weight."""
    numbers = np.resize(_draw(blocks, None, _key(rng), k).rows, k)
    return Seeds(blocks.take(numbers)[0], numbers)


def plusplus(blocks: Blocks, k: int, rng: np.random.Generator, trials: int | None = None) -> Seeds:
    """Greedy k-means++: each centre is the best of `trials` rows drawn by cost."""
    kernels, (n, d) = blocks.kernels, blocks.shape
    affordable = max(_VALUES // d, min(2 * _VALUES // d, n // _SHARE), _FEWEST_WIDE, 2 * k)
    size = min(max(min(_PER_CENTRE_OF_FEW * k, _AMPLE), _PER_CENTRE * k), affordable)
    if n <= max(2 * size, min(_ALL_ROWS, _ALL_VALUES // d)):
        numbers = np.arange(n)
        rows, weights = blocks.fetch(numbers)
        standing = weights
    else:
        numbers, rows, weights, standing = _candidates(blocks, k, size, rng)
    chosen = _greedy(kernels, rows, standing, weights, k, trials or 2 + int(math.log(k)), rng)
    return Seeds(dense(rows[chosen]), numbers[chosen])


def _candidates(
    blocks: Blocks, k: int, size: int, rng: np.random.Generator
) -> tuple[np.ndarray, ...]:
    """Their numbers, the rows, their own weights, and the weight that each stands for."""
    kernels, key = blocks.kernels, _key(rng)
    heavy, heavy_cut = _sample(_draw(blocks, None, key, size + 1))
    rows, weights = blocks.fetch(heavy)
    standing = np.maximum(weights, heavy_cut)
    picked = _greedy(kernels, rows, standing, weights, k, _ROUGH_TRIALS, rng)
    rough = Centres(kernels.to_device(rows[picked]))
    del rows
    costly, costly_cut = _sample(_draw(blocks, rough, key, size + 1))

    numbers = np.union1d(heavy, costly)
    rows, weights = blocks.fetch(numbers)
    prepared = kernels.prepare(rows)
    distances = kernels.distances(prepared, rough, kernels.nearest(prepared, rough))
    # The draws share their uniform numbers, so a row's chance is the larger of its two.
    with np.errstate(all="ignore"):
        by_cost = costly_cut / kernels.to_host(distances)
    return numbers, rows, weights, np.maximum(weights, np.fmin(heavy_cut, by_cost))


def _greedy(
    kernels: Kernels,
    rows: np.ndarray,
    standing: np.ndarray,
    own: np.ndarray,
    k: int,
    per_step: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """The places in `rows` of `k` centres."""
    (n, d), chosen = rows.shape, np.empty(k, np.int64)
    chosen[:1] = by_share(standing.cumsum(), rng.random(1))
    if n * d <= _DIRECT_VALUES and n * (d + 2) * k * per_step <= _DIRECT_WORK:
        count = choose_directly(dense(rows), (standing, own), rng.random((k, per_step)), chosen)
    else:
        count = _choose_in_batches(kernels, rows, standing, own, per_step, rng, chosen)
    if count < k:  # Every row is a centre's copy.
        unused = np.setdiff1d(np.flatnonzero(own), chosen[:count])
        chosen[count:] = np.resize(np.concatenate((unused, chosen[:count])), k - count)
    return chosen


def _choose_in_batches(
    kernels: Kernels,
    rows: np.ndarray,
    standing: np.ndarray,
    own: np.ndarray,
    per_step: int,
    rng: np.random.Generator,
    chosen: np.ndarray,
) -> int:
    """The backend measures the trials, in batches that grow with the centres chosen."""
    prepared, k = kernels.prepare(rows), len(chosen)
    first = Centres(kernels.to_device(rows[chosen[:1]]))
    labels = kernels.xp.zeros(len(own), np.int32)
    nearest, count = kernels.to_host(kernels.distances(prepared, first, labels)), 1
    while count < k and (shares := (standing * nearest).cumsum())[-1] > 0:
        steps = min(count // _GROWTH, k - count) + 1
        draws = rng.random((2, min(per_step * steps, max(per_step, _MOST_TRIALS))))
        trials = by_share(shares, draws[0])
        pairs = kernels.closer(prepared, Centres(kernels.to_device(rows[trials])), nearest)
        listed = pairs.starts, pairs.rows, pairs.distances
        thresholds = draws[1] * nearest[trials]
        count += choose_greedily(
            trials, thresholds, listed, (standing, own), per_step, nearest, chosen[count:]
        )
    return count


def by_share(running: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
    return running.searchsorted(np.maximum((1 - uniforms) * running[-1], 5e-324))


def _key(rng: np.random.Generator) -> int:
    return int(rng.integers(2**63))


def _sample(draw: Draw) -> tuple[np.ndarray, float]:
    """A draw's rows, and the priority that a row had to pass; zero if none was left out."""
    if len(draw.rows) < draw.size:
        return draw.rows, 0.0
    return draw.rows[:-1], draw.priorities[-1]


def _draw(blocks: Blocks, centres: Centres | None, key: int, size: int) -> Draw:
    return blocks.fold(partial(_draw_block, centres=centres, key=key, size=size), Draw.merge)


def _draw_block(block: Block, centres: Centres | None, key: int, size: int) -> Draw:
    kernels, scores = block.kernels, block.weights
    if centres is not None:
        scores = costs(block, centres, kernels.nearest(block.rows, centres))
    elif scores is None:
        scores = kernels.xp.ones(block.rows.shape[0])
    return kernels.draw(scores, block.first, key, size)
