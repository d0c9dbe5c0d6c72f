"""Mini-batch k-means (Sculley, 2010): each centre is a running mean of the rows it was given."""

import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import count

import numpy as np

from fastcluster_engine.algorithms import assignment
from fastcluster_engine.algorithms.clusters import coarse, neighbours, sum_by_label, sum_rows
from fastcluster_engine.algorithms.lloyd import Clustering, Lloyd
from fastcluster_engine.algorithms.means import keep_constants
from fastcluster_engine.algorithms.seeding import by_share
from fastcluster_engine.blocks.memory import MemoryBlocks
from fastcluster_engine.blocks.protocol import Block, Blocks
from fastcluster_engine.kernels.fixed_point import FixedPoint
from fastcluster_engine.kernels.host.blending import blend
from fastcluster_engine.kernels.protocol.kmeans import Centres, Draw, Sums
from fastcluster_engine.kernels.protocol.rows import Array
from fastcluster_engine.kernels.reference.rows import unit_rows

_ROWS_BETWEEN_CHECKS = 10
"""Rows for each centre between looks for starved ones, as in scikit-learn."""
_COLUMNS_PER_ROW = 16
"""On wide sparse rows a look costs many batches, so it waits for more rows."""
_FETCHED_VALUES, _FEWEST_FETCHED = 2**22, 8
"""Fetching may cost a pass over files, so batches are fetched many at a time."""
_USELESS = 0.05
"""The share of an average cluster's error below which a centre's saving is not worth keeping.

Fitted on Gaussians, whose poor seeds must go, and image patches, whose rare kinds must stay.
"""
_SETTLING_ROWS = 400
"""Rows for each centre, after which the inertia is below where scikit-learn stops."""
_REFILLS = 5


@dataclass(frozen=True)
class Update:
    """What one batch did."""

    mean_cost: float
    """Its inertia before the move, over its weight."""
    before: np.ndarray
    after: np.ndarray

    @property
    def shift(self) -> float:
        return float(((self.after - self.before) ** 2).sum())


@dataclass
class MiniBatch:
    """The model between batches."""

    centres: np.ndarray
    """float64. Each update makes a new array."""
    counts: np.ndarray
    """The weight that each centre has been given."""
    unchecked: int = 0
    """Rows since the last look for starved centres."""

    def update(
        self, batch: Blocks, scale: FixedPoint, ratio: float, rng: np.random.Generator
    ) -> Update:
        """Move the centres towards their rows of `batch`, and restart those that are starved."""
        kernels, before = batch.kernels, self.centres
        centres = Centres(kernels.to_device(before))
        sums, inertia = batch.fold(partial(_sum, centres=centres, scale=scale), _merge)
        words = kernels.to_host(sums.words)
        weights = scale.decode(words[:, :, -1:])[:, 0]
        self.counts = self.counts + weights
        self.centres = np.empty(before.shape)
        blend(words, scale.factors, 2.0**scale.bits, before, self.counts, self.centres)
        keep_constants(scale, before, self.centres)
        if batch.unit:  # Rows that cancel out leave their centre where it was.
            scaled = unit_rows(self.centres)
            self.centres = np.where(np.isfinite(scaled), scaled, before)
        mean_cost = float(coarse(inertia / weights.sum()))
        self.unchecked += batch.shape[0]
        k, d = before.shape
        if ratio > 0 and self.unchecked >= max(_ROWS_BETWEEN_CHECKS * k, d / _COLUMNS_PER_ROW):
            self._restart(batch, self._starved(batch, ratio, mean_cost), rng)
        return Update(mean_cost, before, self.centres)

    def discount(self, step: int) -> None:
        """Before each step, makes batch t count t times: early rows went to poor centres."""
        self.counts = self.counts * ((step - 1) / step)

    def _starved(self, batch: Blocks, ratio: float, mean_cost: float) -> np.ndarray:
        """The centres with under `ratio` of the largest count that would not be missed."""
        counts, small = self.counts, np.flatnonzero(self.counts < ratio * self.counts.max())
        if not len(small) or len(counts) == 1:
            return small[:0]
        _, gaps = neighbours(self.centres, small, 1, batch.kernels)
        small = small[counts[small] * gaps <= _USELESS * mean_cost * counts.mean()]
        most = min(batch.shape[0] // 2, len(counts) - 1)
        return small[np.argsort(counts[small], kind="stable")[:most]]

    def _restart(self, batch: Blocks, starved: np.ndarray, rng: np.random.Generator) -> None:
        """Put those centres on rows drawn by cost."""
        self.unchecked = 0
        if not len(starved):
            return
        centres, key = Centres(batch.kernels.to_device(self.centres)), int(rng.integers(2**63))
        drawn = batch.fold(partial(_draw, centres=centres, key=key, size=len(starved)), Draw.merge)
        if len(drawn.rows):
            moved = starved[: len(drawn.rows)]
            self.centres[moved], self.counts[moved] = batch.take(drawn.rows)


def batches(
    blocks: Blocks, weights: np.ndarray | None, size: int, rng: np.random.Generator
) -> Iterator[Blocks]:
    """Endless batches of rows of weight one, drawn by `weights` with replacement."""
    n, d = blocks.shape
    most = max(1, min(_FETCHED_VALUES // d, max(n // 4, _FEWEST_FETCHED * size)) // size)
    running = None if weights is None or weights.min() == weights.max() else weights.cumsum()
    for turn in count():
        drawn = min(most, _FEWEST_FETCHED << min(turn, 30)) * size
        if running is None:
            numbers = rng.integers(n, size=drawn)
        else:
            numbers = by_share(running, rng.random(drawn))
        source = blocks
        if not isinstance(blocks, MemoryBlocks):
            source, numbers = blocks.subset(numbers), np.arange(drawn)
        for batch in numbers.reshape(-1, size):
            yield source.subset(batch, None if weights is None else np.ones(size))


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

    @classmethod
    def of(cls, n: int, size: int, k: int) -> "Progress":
        """For batches of `size` of `n` rows, and `k` centres."""
        return cls(min(1.0, 2 * size / (n + 1)), min(n, _SETTLING_ROWS * k) // size)

    def add(self, cost: float) -> None:
        self.steps += 1
        self.average += max(self.rate, 3 / (self.steps + 2)) * (cost - self.average)
        if self.steps > self.settling:
            self.stalled = 0 if self.average < self.least else self.stalled + 1
            self.least = min(self.least, self.average)


def label(blocks: Blocks, centres: np.ndarray) -> Clustering:
    """Round the centres to the rows' type, and label the rows against those."""
    rounded = centres.astype(blocks.dtype)
    placed = Centres(blocks.kernels.to_device(rounded.astype(np.float64)))
    labels = blocks.map(partial(assignment.nearest, centres=placed, unit=blocks.unit))
    totals = blocks.beside(labels).summarise(partial(_totals, centres=placed), operator.add)
    return Clustering(rounded, labels, float(totals[-1]), 0, totals[:-1])


def without_empty(blocks: Blocks, result: Clustering, scale: FixedPoint) -> Clustering:
    """Give rows to the clusters that have none, by iterations of Lloyd's algorithm."""
    for _ in range(_REFILLS):
        if result.weights.all() or result.inertia == 0:
            break
        run = Lloyd(blocks, result.centres, scale)
        next(run.iterate(0.0))
        result = run.finish()
    return result


def _sum(block: Block, centres: Centres, scale: FixedPoint) -> tuple[Sums, float]:
    labels = block.kernels.nearest(block.rows, centres)
    sums = sum_rows(block, labels, len(centres.values), scale)
    return sums, assignment.total_cost(block, centres, labels)


def _merge(first: tuple[Sums, float], second: tuple[Sums, float]) -> tuple[Sums, float]:
    return first[0].merge(second[0]), first[1] + second[1]


def _draw(block: Block, centres: Centres, key: int, size: int) -> Draw:
    costs = assignment.costs(block, centres, block.kernels.nearest(block.rows, centres))
    return block.kernels.draw(costs, block.first, key, size)


def _totals(block: Block, labels: Array, centres: Centres) -> np.ndarray:
    """Each cluster's weight, and then the inertia."""
    weights = sum_by_label(block.kernels, labels, block.weights, len(centres.values))
    return np.append(weights, assignment.total_cost(block, centres, labels))
