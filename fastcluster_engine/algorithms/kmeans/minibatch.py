"""Mini-batch k-means (Sculley, 2010): each centre is a running mean of the rows it was given."""

import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import count

import numpy as np

from fastcluster_engine.algorithms.kmeans import assignment
from fastcluster_engine.algorithms.kmeans.clusters import neighbours, round_to_24_bits
from fastcluster_engine.algorithms.kmeans.lloyd import Clustering, Lloyd
from fastcluster_engine.algorithms.kmeans.tolerance import Tolerance
from fastcluster_engine.algorithms.sampling import by_share, new_key, require_resident
from fastcluster_engine.algorithms.survey import DataStats
from fastcluster_engine.blocks.protocol import Block, Blocks
from fastcluster_engine.kernels.generic.means import huge_columns
from fastcluster_engine.kernels.generic.running_means import centres_of
from fastcluster_engine.kernels.protocol.distance import Centres
from fastcluster_engine.kernels.protocol.kmeans import Draw
from fastcluster_engine.kernels.protocol.minibatch import RunningMeans
from fastcluster_engine.kernels.protocol.rows import Array, ColumnStats, Rows

# These change seeded results.
_ROWS_BETWEEN_CHECKS = 10
"""Starved centres are looked for after every 10 rows a centre, as in scikit-learn."""
_COLUMNS_PER_ROW = 4
"""On wide sparse rows a look costs many batches, so it waits for a row for every 4 columns."""
_MAX_FETCHED_VALUES, _MIN_FETCHED_BATCHES = 2**22, 8
"""Fetching may cost a pass over files, so batches are fetched 8 at once, then 16 and so on, up to
2**22 values (32 MB)."""
_MIN_USEFUL_SHARE = 0.05
"""The share of an average cluster's error below which a centre's saving is not worth keeping.

Fitted on Gaussians, whose poor seeds must go, and image patches, whose rare kinds must stay.
"""
_SETTLING_ROWS = 400
"""A fit does not stall before 400 rows a centre. By then its inertia is below scikit-learn's."""
_RESTART_ROWS, _RESTART_ROWS_PER_CENTRE = 128, 16
"""Starved centres draw their new rows from 128 of a batch, and 16 more for each of them."""
_MAX_REFILLS = 5

_ERROR_PER_ROW = 2.0**-52
"""A bound: twice the relative error of one addition, since the moved centre is rounded too."""

_BatchSums = tuple[np.ndarray, np.ndarray, float]
"""What rows add to the sums and to their weights, and the rows' inertia."""


@dataclass(frozen=True)
class Batch:
    """The rows of `blocks` that have these numbers, each with the weight one; or else all."""

    blocks: Blocks
    numbers: np.ndarray | None = None
    rows: Rows = None
    """The resident block's rows, which `numbers` index."""

    @property
    def size(self) -> int:
        return self.blocks.shape[0] if self.numbers is None else len(self.numbers)

    def some(self, count: int) -> Blocks:
        """The first rows, or all if they have no numbers."""
        if self.numbers is None:
            return self.blocks
        return self.blocks.subset(self.numbers[:count], np.ones(min(count, self.size)))

    def give(self, means: RunningMeans, batch_weight: float) -> float:
        """Give each row to its nearest centre. Returns their inertia over their weight."""
        if self.numbers is not None:
            update = self.blocks.kernels.minibatch_update
            return update(self.rows, None, self.numbers, batch_weight, means) / self.size
        step = partial(
            _sum_batch, centres=centres_of(means), origin=means.origin, batch_weight=batch_weight
        )
        sums, gained, inertia = self.blocks.fold(step, _merge)
        means.sums = means.sums + sums if means.gained.any() else sums
        means.gained, means.known = means.gained + gained, None
        return inertia * batch_weight / gained.sum()


@dataclass
class MiniBatch:
    """The model between batches."""

    means: RunningMeans
    ratio: float
    """The share of the largest count below which a centre may be starved."""
    huge: bool
    """Whether the rows have values so large that an ulp of one matters."""
    unchecked: int = 0
    """Rows since the last look for starved centres."""

    @classmethod
    def at(
        cls, start: np.ndarray, counts: np.ndarray, columns: ColumnStats, unit: bool, ratio: float
    ) -> "MiniBatch":
        """Centres that have had `counts` rows, and are to get rows with these `columns`."""
        means = RunningMeans.at(start, counts, origin_of(columns), unit)
        return cls(means, ratio, not unit and len(huge_columns(columns)) > 0)

    @property
    def centres(self) -> np.ndarray:
        return centres_of(self.means)

    def update(self, batch: Batch, batch_weight: float, rng: np.random.Generator) -> float:
        """Give each row to its centre, `batch_weight` times over, and restart starved centres.

        Returns the batch's inertia before the move, over its weight.
        """
        mean_cost = float(round_to_24_bits(batch.give(self.means, batch_weight)))
        k, d = self.means.start.shape
        if self.huge:
            self._drop_rounding(batch.size)
        self.unchecked += batch.size
        if self.ratio and self.unchecked >= max(_ROWS_BETWEEN_CHECKS * k, d / _COLUMNS_PER_ROW):
            self.unchecked = 0
            if len(starved := self._starved(batch, mean_cost)):
                candidates = batch.some(_RESTART_ROWS + _RESTART_ROWS_PER_CENTRE * len(starved))
                self._restart(candidates, starved, batch_weight, rng)
        return mean_cost

    def _drop_rounding(self, rows: int) -> None:
        """Undo each move that is within the rounding error of this batch's sums, and empty them.

        A centre whose rows share a huge value then stays exactly on it.
        """
        means, counts = self.means, self.means.counts
        share = np.divide(means.gained, counts, out=np.zeros(len(counts)), where=counts > 0)
        error = (rows + 2) * _ERROR_PER_ROW * share[:, None] * abs(means.start - means.origin)
        centres = np.where(abs(self.centres - means.start) <= error, means.start, self.centres)
        self.means = RunningMeans.at(centres, counts, means.origin, means.unit)

    def _starved(self, batch: Batch, mean_cost: float) -> np.ndarray:
        """The centres with under `ratio` of the largest count that would not be missed."""
        counts = self.means.counts
        small = (counts < self.ratio * counts[largest := counts.argmax()]).nonzero()[0]
        if not len(small):
            return small
        centres, allowed = self.centres, _MIN_USEFUL_SHARE * mean_cost * counts.mean()
        # The distance to any other centre bounds that to the nearest, which is dear to find.
        runs = np.array_split(small, len(small) * centres.shape[1] // 2**16 + 1)  # To stay cached.
        squares = round_to_24_bits(
            np.concatenate([((centres[run] - centres[largest]) ** 2).sum(axis=1) for run in runs])
        )
        far = (counts[small] * squares > allowed) | (small == largest)
        if far.any() and len(counts) > 1:
            squares[far] = neighbours(centres, small[far], 1, batch.blocks.kernels)[1]
        small = small[counts[small] * squares <= allowed]
        most = min(batch.size // 2, len(counts) - 1)
        return small[np.argsort(counts[small], kind="stable")[:most]]

    def _restart(
        self, batch: Blocks, starved: np.ndarray, batch_weight: float, rng: np.random.Generator
    ) -> None:
        """Put those centres on rows drawn by cost."""
        centres, counts, key = self.centres, self.means.counts, new_key(rng)
        placed = batch.kernels.prepare_points(centres)
        drawn = batch.fold(partial(_draw, centres=placed, key=key, size=len(starved)), Draw.merge)
        if len(drawn.rows):
            moved = starved[: len(drawn.rows)]
            centres[moved], weights = batch.take(drawn.rows)
            counts[moved] = weights * batch_weight
            self.means = RunningMeans.at(centres, counts, self.means.origin, self.means.unit)


def origin_of(columns: ColumnStats) -> np.ndarray:
    """A value from each column that is far from zero beside its spread, and zero for the rest.

    One row of zero, or of the other sign, would add about the squared mean to the scatter. The
    factor is one that no whole numbers tie with, so that rounding does not decide.
    """
    narrow = np.pi * columns.scatter < columns.mean**2
    return np.copysign(columns.largest * narrow, columns.mean)


def batches(
    blocks: Blocks, weights: np.ndarray | None, size: int, rng: np.random.Generator
) -> Iterator[Batch]:
    """Endless batches of rows of weight one, drawn by `weights` with replacement."""
    n, d = blocks.shape
    most = max(1, min(_MAX_FETCHED_VALUES // d, max(n // 4, _MIN_FETCHED_BATCHES * size)) // size)
    running = None if weights is None or weights.min() == weights.max() else weights.cumsum()
    for turn in count():
        drawn = min(most, _MIN_FETCHED_BATCHES << min(turn, 30)) * size
        if running is None:
            numbers = rng.integers(n, size=drawn)
        else:
            numbers = by_share(running, rng.random(drawn))
        held = blocks
        if blocks.resident() is None:
            held, numbers = blocks.subset(numbers), np.arange(drawn)
        rows = require_resident(held).rows
        for some in numbers.reshape(-1, size):
            yield Batch(held, some, rows)


@dataclass
class Progress:
    """The batches' mean cost, smoothed over about half an epoch, and how long it has not fallen."""

    rate: float
    settling: int
    """The batches before which the average is too noisy for a low to mean anything."""
    steps: int = 0
    average: float = 0.0
    least: float = math.inf
    stalled: int = 0
    cheapest: float = math.inf
    """The least mean cost of any one batch."""

    @classmethod
    def of(cls, n: int, size: int, k: int) -> "Progress":
        """For batches of `size` of `n` rows, and `k` centres."""
        return cls(min(1.0, 2 * size / (n + 1)), min(n, _SETTLING_ROWS * k) // size)

    def add(self, cost: float) -> None:
        self.steps, self.cheapest = self.steps + 1, min(self.cheapest, cost)
        self.average += max(self.rate, 3 / (self.steps + 2)) * (cost - self.average)
        if self.steps > self.settling:
            self.stalled = 0 if self.average < self.least else self.stalled + 1
            self.least = min(self.least, self.average)


def label(blocks: Blocks, centres: np.ndarray) -> Clustering:
    """Label the rows against centres of their own type."""
    placed = blocks.kernels.prepare_points(centres.astype(np.float64, copy=False))
    labels = blocks.map(partial(assignment.nearest, centres=placed, unit=blocks.unit))
    totals = blocks.beside(labels).summarise(partial(_totals, centres=placed), operator.add)
    return Clustering(centres, labels, float(totals[-1]), 0, totals[:-1])


def without_empty(blocks: Blocks, result: Clustering, stats: DataStats) -> Clustering:
    """Give rows to the clusters that have none, by iterations of Lloyd's algorithm."""
    for _ in range(_MAX_REFILLS):
        if result.weights.all() or result.inertia == 0:
            break
        run = Lloyd(blocks, result.centres, stats.fixed_point(blocks), Tolerance(0))
        next(run.iterate())
        result = run.finish()
    return result


def _sum_batch(
    block: Block, centres: np.ndarray, origin: np.ndarray, batch_weight: float
) -> _BatchSums:
    means = RunningMeans.at(centres, np.zeros(len(centres)), origin, unit=False)
    inertia = block.kernels.minibatch_update(block.rows, block.weights, None, batch_weight, means)
    return block.kernels.to_host(means.sums), means.gained, inertia


def _merge(first: _BatchSums, second: _BatchSums) -> _BatchSums:
    return first[0] + second[0], first[1] + second[1], first[2] + second[2]


def _draw(block: Block, centres: Centres, key: int, size: int) -> Draw:
    costs = assignment.rounded_costs(block, centres, block.kernels.nearest(block.rows, centres))
    return block.kernels.draw(costs, block.first, key, size)


def _totals(block: Block, labels: Array, centres: Centres) -> np.ndarray:
    """Each cluster's weight, and then the inertia."""
    weights = block.kernels.sum_by_label(labels, None, block.weights, len(centres.values))[:, 0]
    return np.append(weights, assignment.total_cost(block, centres, labels))
