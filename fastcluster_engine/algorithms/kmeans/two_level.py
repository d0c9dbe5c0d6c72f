"""Centres for a large k by two levels of k-means, with no pass of every row against every centre.

The first step is hierarchical k-means (Nistér and Stewénius, "Scalable recognition with a
vocabulary tree", 2006).

1. A coarse k-means divides a sample of the rows into *parts*. Each part has a quota of the centres,
   in proportion to its weight, and is seeded and iterated on its own.
2. To repair the borders, the centres are clustered into other, larger parts. Each row goes with its
   centre, and each new part is iterated on its own, which can only lower the inertia. Where this
   is repeated the moves are over-relaxed, which about halves the iterations that are needed.

Every constant here changes the centres.
"""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fastcluster_engine.algorithms.kmeans import seeding
from fastcluster_engine.algorithms.kmeans.parts import map_parts, rows_that_fit
from fastcluster_engine.algorithms.kmeans.solver import Solver
from fastcluster_engine.algorithms.sampling import (
    draw_by_weight,
    host_weights,
    new_key,
    require_resident,
    threshold_of,
)
from fastcluster_engine.algorithms.survey import survey
from fastcluster_engine.blocks.inputs import as_input
from fastcluster_engine.blocks.protocol import Blocks
from fastcluster_engine.kernels.fixed_point import FixedPoint
from fastcluster_engine.kernels.generic.means import means_of, no_sums
from fastcluster_engine.kernels.protocol.distance import Centres
from fastcluster_engine.kernels.protocol.rows import unit_rows

_ROWS_PER_CENTRE = 256
"""The most rows in the sample for each centre."""
_POINTS_PER_PART = 128
"""The most rows or centres in a coarse k-means for each part."""
_MIN_CENTRES, _FLAT_ITERATIONS = 512, 10
"""Fewer centres than this are found by ordinary k-means of the sample."""
_PARTS_PER_REPAIR = 6
"""There are sqrt(k) parts at first, and this many times fewer in the repair."""
_COARSE_ITERATIONS, _FINE_ITERATIONS = 6, 3
_RELAXED_ITERATIONS, _RELAXATION = 2, 1.9
"""Of each repair but the last. A factor under 2 cannot raise the inertia."""
_FEW_ROWS_PER_CENTRE, _FEW_ITERATIONS = 6, 2
"""A part with fewer rows than this for each centre settles sooner."""


@dataclass(frozen=True)
class _Sample:
    """Rows of `blocks` that stand for all, with the scale for their sums."""

    blocks: Blocks
    numbers: np.ndarray
    weights: np.ndarray | None
    """For each row of `blocks`, or None for ones."""
    scale: FixedPoint

    def subset(self, numbers: np.ndarray) -> Blocks:
        return self.blocks.subset(numbers, None if self.weights is None else self.weights[numbers])


def two_level(blocks: Blocks, k: int, repairs: int, rng: np.random.Generator) -> np.ndarray:
    """`k` float64 centres, which repeat only if the sample has too few different rows."""
    sample = _draw(blocks, _ROWS_PER_CENTRE * k, rng)
    if k < _MIN_CENTRES:
        rows = sample.subset(sample.numbers)
        run = Solver.of(rows, 0, _FLAT_ITERATIONS).converge(seeding.plusplus(rows, k, rng).centres)
        return blocks.kernels.to_host(run.centres)
    count = math.isqrt(k)
    few = sample.subset(_some(sample.numbers, _POINTS_PER_PART * count, rng))
    parts = _nearest(sample, _coarse_centres(few, count, sample.scale, rng))
    centres, labels = _solve_parts(sample, parts, k, new_key(rng))
    for repair in range(1, repairs + 1):
        _repair(sample, centres, labels, repair == repairs, rng)
    if blocks.unit and repairs > 1:  # A centre that lost its rows is where over-relaxation left it.
        centres = unit_rows(centres)
    return centres if len(centres) == k else np.resize(centres, (k, blocks.shape[1]))


def _draw(blocks: Blocks, size: int, rng: np.random.Generator) -> _Sample:
    """Validate the rows, and take a priority sample, which is copied only if it fits easily."""
    stats, key, weights = survey(blocks), new_key(rng), host_weights(blocks)
    numbers = np.arange(blocks.shape[0]) if weights is None else np.flatnonzero(weights)
    if len(numbers) > size:
        numbers, threshold = threshold_of(draw_by_weight(blocks, key, size + 1))
        numbers = np.sort(numbers)
        if weights is not None:
            weights = np.maximum(weights, threshold)
            stats = replace(stats, heaviest=max(stats.heaviest, threshold))
    sample = _Sample(blocks, numbers, weights, stats.fixed_point(blocks))
    if blocks.resident() or len(numbers) > rows_that_fit(blocks):
        return sample
    own = None if weights is None else weights[numbers]
    return _Sample(sample.subset(numbers), np.arange(len(numbers)), own, sample.scale)


def _coarse_centres(
    rows: Blocks, count: int, scale: FixedPoint, rng: np.random.Generator
) -> np.ndarray:
    """From a random start, which follows the weight and so gives parts of like size."""
    start = seeding.random_rows(rows, count, rng).centres
    return _iterate(rows, start, scale, _COARSE_ITERATIONS)[0]


def _nearest(sample: _Sample, centres: np.ndarray) -> np.ndarray:
    """The part of each row of the sample. No part is empty."""
    blocks, numbers = sample.blocks, sample.numbers
    if 2 * len(numbers) > blocks.shape[0] and blocks.resident():
        labels = _labels(centres, 0, blocks)[numbers]
    else:
        pieces = np.array_split(numbers, len(centres))[: len(numbers)]
        job, work = partial(_labels, centres), np.full(len(pieces), len(centres))
        labels = np.concatenate(map_parts(blocks, None, job, pieces, work))
    return _without_gaps(labels)


def _labels(centres: np.ndarray, _: int, rows: Blocks) -> np.ndarray:
    kernels, block = rows.kernels, require_resident(rows)
    return kernels.to_host(kernels.nearest(block.rows, kernels.prepare_points(centres)))


def _solve_parts(
    sample: _Sample, parts: np.ndarray, k: int, key: int
) -> tuple[np.ndarray, np.ndarray]:
    """At most `k` centres, and each row's. A part with too few different rows passes some on."""
    members = _members(parts)
    weights = np.bincount(parts, None if sample.weights is None else sample.weights[sample.numbers])
    room, quotas = np.bincount(parts), np.zeros(len(members), np.int64)
    solved: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def solve(open_parts: np.ndarray, at: int, rows: Blocks) -> tuple[np.ndarray, np.ndarray]:
        part = int(open_parts[at])
        seeds = _seeds(rows, int(wanted[part]), np.random.default_rng([key, part]))
        few = rows.shape[0] < _FEW_ROWS_PER_CENTRE * len(seeds)
        return _iterate(rows, seeds, sample.scale, _FEW_ITERATIONS if few else _FINE_ITERATIONS)

    while len(changed := np.flatnonzero((wanted := _apportion(k, weights, room)) != quotas)):
        numbers, job = [sample.numbers[members[part]] for part in changed], partial(solve, changed)
        results = map_parts(sample.blocks, sample.weights, job, numbers, wanted[changed])
        solved.update(zip(changed.tolist(), results, strict=True))
        quotas[changed] = [len(centres) for centres, _ in results]
        room = np.where(quotas < wanted, quotas, room)
    labels, firsts = np.empty(len(parts), np.int64), quotas.cumsum() - quotas
    for part, (_, own) in solved.items():
        labels[members[part]] = own + firsts[part]
    return np.concatenate([centres for centres, _ in solved.values()]), labels


def _apportion(total: int, weights: np.ndarray, room: np.ndarray) -> np.ndarray:
    """Whole shares of `total`, in proportion to `weights` but from 1 up to `room`."""
    shares = np.ones(len(weights), np.int64)
    while (left := total - shares.sum()) and (wanting := weights * (shares < room)).any():
        running = wanting.cumsum()
        edges = np.rint(running / running[-1] * left).astype(np.int64)
        shares = np.minimum(shares + np.diff(edges, prepend=0), room)
    return shares


def _seeds(rows: Blocks, k: int, rng: np.random.Generator) -> np.ndarray:
    """`k` different rows drawn by weight, or as many as there are.

    k-means++ would lower the inertia, but it leaves dense regions with few centres and long lists.
    """
    key, size = new_key(rng), k
    while True:
        drawn = rows.take(draw_by_weight(rows, key, size).rows)[0]
        if len(set(drawn.sum(axis=1).tolist())) < len(drawn):  # Some may be equal.
            drawn = np.array(list({(row + 0.0).tobytes(): row for row in drawn}.values()))
        if len(drawn) >= k or size >= rows.shape[0]:
            return drawn[:k]
        size *= 2


def _repair(
    sample: _Sample, centres: np.ndarray, labels: np.ndarray, last: bool, rng: np.random.Generator
) -> None:
    """Iterate in new parts, and overwrite `centres` and the sample's `labels`."""
    count = math.ceil(math.isqrt(len(centres)) / _PARTS_PER_REPAIR)
    points = as_input(centres).blocks(sample.blocks.kernels)
    few = points.subset(_some(np.arange(len(centres)), _POINTS_PER_PART * count, rng))
    homes = _labels(_coarse_centres(few, count, survey(few).fixed_point(few), rng), 0, points)
    groups, members = _members(homes), _members(homes[labels])
    used = [part for part, places in enumerate(members) if len(places)]
    steps = (1, 1.0) if last else (_RELAXED_ITERATIONS, _RELAXATION)

    def improve(at: int, rows: Blocks) -> None:
        own = groups[used[at]]
        centres[own], nearest = _iterate(rows, centres[own], sample.scale, *steps)
        labels[members[used[at]]] = own[nearest]

    numbers = [sample.numbers[members[part]] for part in used]
    map_parts(sample.blocks, sample.weights, improve, numbers, np.bincount(homes)[used])


def _iterate(
    rows: Blocks, start: np.ndarray, scale: FixedPoint, iterations: int, relaxation: float = 1.0
) -> tuple[np.ndarray, np.ndarray]:
    """The centres after a few of Lloyd's iterations, and the labels of the last assignment.

    Each centre moves `relaxation` times the way to its mean. So few iterations would not repay
    groups of bounds, or a cache of quantised rows.
    """
    kernels, block = rows.kernels, require_resident(rows)
    centres, sums, state = kernels.prepare_points(start), no_sums(kernels, len(start), scale), None
    for _ in range(iterations):
        state = kernels.lloyd(block.rows, block.weights, centres, sums, state, 0)
        moved = means_of(kernels, sums, centres.values, rows.unit).centres
        if relaxation != 1:
            moved += (relaxation - 1) * (moved - centres.values)
        centres = Centres(moved, centres.values)
    assert state is not None
    return kernels.to_host(centres.values), kernels.to_host(state.labels)


def _some(numbers: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """At most `size` of the numbers, in order."""
    return np.sort(rng.choice(numbers, min(size, len(numbers)), replace=False, shuffle=False))


def _without_gaps(labels: np.ndarray) -> np.ndarray:
    """The labels, renumbered so that none below the highest is unused."""
    return ((np.bincount(labels) > 0).cumsum() - 1)[labels]


def _members(parts: np.ndarray) -> list[np.ndarray]:
    """The places that each part has in `parts`, in order."""
    sizes = np.bincount(parts)
    order = parts.astype(np.min_scalar_type(len(sizes))).argsort(kind="stable")  # A radix sort.
    return np.split(order, sizes.cumsum()[:-1])
