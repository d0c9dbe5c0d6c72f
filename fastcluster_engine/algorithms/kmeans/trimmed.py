"""Trimmed k-means (Cuesta-Albertos, Gordaliza and Matrán, 1997): far rows move no centre.

Each iteration labels the rows, finds the *limit*, which is the least squared distance that has at
most the trimmed share of the weight beyond it, and takes the means of the rows within it.
"""

import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np

from fastcluster_engine.algorithms.kmeans.clusters import sum_rows
from fastcluster_engine.algorithms.kmeans.lloyd import Clustering, Kept, Lloyd, Step
from fastcluster_engine.algorithms.kmeans.tolerance import Tolerance
from fastcluster_engine.algorithms.sampling import Sample, require_resident
from fastcluster_engine.blocks.protocol import Block, Blocks
from fastcluster_engine.kernels.fixed_point import FixedPoint
from fastcluster_engine.kernels.generic.quantile import (
    Summarise,
    last_needed,
    pieces,
    quantile_by_passes,
)
from fastcluster_engine.kernels.protocol.distance import Centres
from fastcluster_engine.kernels.protocol.kmeans import Draw, LloydState, Sums
from fastcluster_engine.kernels.protocol.rows import Array

# These change results.
_SLACK = 1 + 1e-11
"""Lets 0.29 of 100 rows be 29, and keeps the order of a sum of weights from mattering."""
_TRIALS = 12
"""Rows tried for each starting centre: enough that they are not all outliers."""
_MIN_SAMPLE_ROWS, _SAMPLE_ROWS_PER_CENTRE = 4096, 16
"""The size of the sample that the starting centres are chosen from."""


@dataclass(frozen=True)
class TrimmedClustering(Clustering):
    """Rows whose squared distance is above `limit` have the label -1, and add to no total."""

    limit: float


class TrimmedLloyd(Lloyd):
    """`Lloyd`, without the `share` of the weight that is farthest from the centres."""

    _step: "_TrimmedStep"

    def __init__(
        self,
        blocks: Blocks,
        start: np.ndarray,
        scale: FixedPoint,
        tolerance: Tolerance,
        share: float,
    ) -> None:
        super().__init__(blocks, start, scale, tolerance)
        self._share = share
        self._step = _TrimmedStep(self._step.centres, scale, 0, self._step.cache_bytes_per_row - 8)

    @property
    def limit(self) -> float:
        return self._step.limit

    def finish(self) -> TrimmedClustering:
        return TrimmedClustering(**vars(super().finish()), limit=self.limit)

    def _assign(self, centres: Array) -> Sums:
        sums = super()._assign(centres)
        self._step = replace(self._step, limit=self._find_limit())
        return sums.merge(self._states.summarise(self._step.beyond, Sums.merge))

    def _run_resident(self, limit: int) -> None:
        """`lloyd_groups` does not trim."""

    def _is_small(self, shift: float, sums: Sums) -> bool:
        """`tol` is a share of the limit for each column, since outliers inflate a variance."""
        return shift <= self._tolerance.tol * self.limit / self._blocks.shape[1]

    def _find_limit(self) -> float:
        """In one call for resident rows, and otherwise in two passes."""
        step, states, share = self._step, self._states, self._share * _SLACK
        limit = states.on_resident(partial(step.quantile, share=share))
        if limit is None:
            limit = quantile_by_passes(
                lambda summarise: states.summarise(partial(step.on_host, summarise), operator.add),
                share,
            )
        return limit if self._blocks.unit else squared_limit(math.sqrt(limit))


def squared_limit(radius: float) -> float:
    """The largest float64 whose root is within `radius`, so that the two tests always agree."""
    limit = radius * radius
    while math.sqrt(limit) > radius:
        limit = math.nextafter(limit, 0)
    while limit < math.inf and math.sqrt(above := math.nextafter(limit, math.inf)) <= radius:
        limit = above
    return limit


@dataclass
class _Measured:
    """A backend's state, and each row's squared distance from its centre."""

    state: LloydState
    squares: Array | None
    """None once the next step has begun."""

    @property
    def labels(self) -> Array:
        return self.state.labels


@dataclass(frozen=True)
class _TrimmedStep(Step):
    """An assignment that also keeps each row's squared distance, to compare with the `limit`."""

    limit: float = math.inf

    def __call__(self, block: Block, kept: Any, sums: Sums | None) -> tuple[Kept, Sums]:
        if kept is not None:
            kept[1].squares, kept = None, (kept[0], kept[1].state)
        after, sums = super().__call__(block, kept, sums)
        assert after is not None
        squares = block.kernels.distances(block.rows, self.centres, after[1].labels)
        return (self.number, _Measured(after[1], squares)), sums

    def squares(self, block: Block, kept: Any) -> Array:
        if kept is not None and kept[0] == self.number and kept[1].squares is not None:
            return kept[1].squares
        return block.kernels.distances(block.rows, self.centres, super().labels(block, kept))

    def labels(self, block: Block, kept: Kept) -> Array:
        return self._labels(block, kept, block.kernels.xp.less_equal)

    def inertia(self, block: Block, kept: Kept) -> float:
        return sum(float(costs.sum()) for _, costs in self._costs(block, kept))

    def costliest(self, block: Block, kept: Kept, size: int) -> Draw:
        draw, parts = block.kernels.draw, self._costs(block, kept)
        return reduce(Draw.merge, (draw(costs, first, None, size) for first, costs in parts))

    def quantile(self, block: Block, kept: Kept, share: float) -> tuple[Kept, float]:
        return kept, block.kernels.upper_quantile(self.squares(block, kept), block.weights, share)

    def on_host(self, summarise: Summarise, block: Block, kept: Kept) -> Any:
        to_host, weights = block.kernels.to_host, block.weights
        squares = to_host(self.squares(block, kept))
        return summarise(squares, None if weights is None else to_host(weights))

    def beyond(self, block: Block, kept: Kept) -> Sums:
        """Minus the sums of the rows beyond the limit."""
        labels = self._labels(block, kept, block.kernels.xp.greater)
        sums = sum_rows(block, labels, len(self.centres.values), self.scale)
        return Sums(-sums.words, self.scale)

    def _labels(self, block: Block, kept: Kept, compare: Callable[..., Array]) -> Array:
        """A row's label if `compare(its squared distance, limit)`, and otherwise -1."""
        labels = super().labels(block, kept)
        out = compare(
            self.squares(block, kept), self.limit, out=block.kernels.xp.empty_like(labels)
        )
        out -= 1  # No bits or all of them, in place: there is no room for a mask as well.
        out |= labels
        return out

    def _costs(self, block: Block, kept: Kept) -> Iterator[tuple[int, Array]]:
        """Each piece's first row, and its rows' costs. There is no room for all of them at once."""
        for start, squares, weights in pieces(self.squares(block, kept), block.weights):
            costs = block.kernels.xp.where(squares <= self.limit, squares, 0.0)
            yield block.first + start, costs if weights is None else costs * weights


def trimmed_plusplus(blocks: Blocks, k: int, share: float, rng: np.random.Generator) -> np.ndarray:
    """Greedy k-means++ in which no row costs more than the limit, on rows drawn by weight alone.

    However far an outlier is, it is then no likelier to be tried than a row at the limit, and a
    centre on it gains one row's cost, where a centre in a cluster gains many.
    """
    kernels = blocks.kernels
    sample = Sample.of(blocks, max(_MIN_SAMPLE_ROWS, _SAMPLE_ROWS_PER_CENTRE * k), rng)
    block, weights = require_resident(sample.blocks), sample.weights
    allowed = share * weights.sum() * _SLACK

    def draw(scores: np.ndarray, count: int) -> Centres:
        places = rng.choice(len(scores), count, p=scores / scores.sum())
        return kernels.prepare_points(sample.blocks.take(places)[0])

    def capped(squares: np.ndarray) -> np.ndarray:
        order = np.argsort(squares, kind="stable")
        return np.minimum(squares, last_needed(squares[order], weights[order], allowed))

    # The first centre is tried like the rest: the distances from any row only set the first limit.
    zeros = kernels.xp.zeros(len(weights), np.int32)
    reach = capped(kernels.to_host(kernels.distances(block.rows, draw(weights, 1), zeros))).max()
    nearest, centres = np.full(len(weights), reach), np.empty((k, blocks.shape[1]))
    for count in range(k):
        trials = draw(costs if (costs := weights * nearest).any() else weights, _TRIALS)
        pairs = kernels.radius(block.rows, trials, nearest)
        gains = weights[pairs.rows] * (nearest[pairs.rows] - pairs.distances)
        owners = np.arange(_TRIALS).repeat(np.diff(pairs.starts))
        best = int(np.bincount(owners, gains, _TRIALS).argmax())
        won = slice(*pairs.starts[best : best + 2])
        nearest[pairs.rows[won]] = pairs.distances[won]
        nearest, centres[count] = capped(nearest), kernels.to_host(trials.values[best])
    return centres
