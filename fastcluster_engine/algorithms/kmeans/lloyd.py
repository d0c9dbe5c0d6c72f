"""Lloyd's algorithm: label each row with its nearest centre, move each centre to its rows' mean."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from fastcluster_engine.algorithms.kmeans.assignment import costs, total_cost
from fastcluster_engine.algorithms.kmeans.tolerance import Tolerance
from fastcluster_engine.blocks.arrays import distinct
from fastcluster_engine.blocks.memory import MemoryBlocks
from fastcluster_engine.blocks.protocol import Block, Blocks, PerRow, Summary
from fastcluster_engine.kernels.fixed_point import FixedPoint
from fastcluster_engine.kernels.generic.means import HugeScale, means_of
from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.kernels.protocol.distance import Centres
from fastcluster_engine.kernels.protocol.kmeans import Draw, LloydState, Means, Rounds, Sums
from fastcluster_engine.kernels.protocol.rows import Array

_ROOM = 20
"""Of a fit's 32 bytes a row, those left by the distances and the best restart's labels."""
_SPARE_ROWS = 1024
"""Far rows fetched beyond one for each empty cluster, since some may be copies of others."""
_EARLY = 2
"""A run that converges in this many iterations may have too loose a tolerance."""
_ROUNDING = 2.0**-96
"""Within this squared share of its length, a row differs from a mean only by rounding."""


@dataclass(frozen=True)
class Clustering:
    """A finished run. Each label is the nearest of `centres`."""

    centres: np.ndarray
    labels: PerRow
    inertia: float
    iterations: int
    weights: np.ndarray
    """The total weight in each cluster."""


class Lloyd:
    """One run from given centres: `converge`, or `iterate` while you like; then `finish`."""

    def __init__(
        self, blocks: Blocks, start: np.ndarray, scale: FixedPoint, tolerance: Tolerance
    ) -> None:
        self.iterations, self._tolerance = 0, tolerance
        self.centres: Array = blocks.kernels.to_device(np.array(start, np.float64, order="C"))
        self._blocks, self._states, self._scale = blocks, blocks.states(), scale
        self._step = Step(Centres(self.centres), scale, 0, _ROOM - 8 * blocks.unit)
        self._sums: Sums | None = None

    def iterate(self) -> Iterator[float]:
        """Yield each iteration's squared shift of the centres, until that is within tolerance."""
        converged = False
        while not converged:
            shift, converged = self._move(self._assign(self.centres))
            yield shift

    def converge(self, limit: int) -> None:
        """`iterate`, up to `limit` iterations in all."""
        converged = False
        while not converged and self.iterations < limit:
            sums = self._assign(self.centres)
            left = limit - self.iterations - 1
            self._repeat(sums, Rounds(left, self._tolerance.shift, self._blocks.unit))
            _, converged = self._move(sums)

    def finish(self) -> Clustering:
        """Round the centres to the rows' type, and label the rows against those."""
        kernels = self._blocks.kernels
        centres = kernels.to_host(self.centres).astype(self._blocks.dtype)
        sums = self._assign(kernels.to_device(centres.astype(np.float64)))
        inertia = self._states.summarise(self._step.inertia, operator.add)
        return Clustering(centres, self.labels(), inertia, self.iterations, self._weights(sums))

    def labels(self) -> PerRow:
        """Those of the last assignment."""
        return self._states.map(self._step.labels)

    def summarise(
        self, step: Callable[["Step", Block, "Kept"], Summary], merge: Callable[..., Summary]
    ) -> Summary:
        """Fold `step` over the blocks, giving it the last assignment and what that left."""
        return self._states.summarise(partial(step, self._step), merge)

    def _assign(self, centres: Array) -> Sums:
        last = self._step
        moved = Centres(centres, last.centres.values if last.number else None)
        self._step = type(last)(moved, self._scale, last.number + 1, last.room)
        self._sums = self._states.fold(self._step, Sums.merge, self._sums)
        return self._sums

    def _move(self, sums: Sums) -> tuple[float, bool]:
        """Move the centres to their means. Return the shift, and whether it ends the run."""
        means = means_of(self._blocks.kernels, sums, self.centres, self._blocks.unit)
        refilled = self._refill(sums, means) if means.empty else None
        self.centres, shift, _ = refilled or means
        self.iterations += 1
        return shift, shift == 0 or (not refilled and self._is_small(shift, sums))

    def _is_small(self, shift: float, sums: Sums) -> bool:
        """Whether this shift ends the run. One that would end it early costs a pass to confirm."""
        if shift <= self._tolerance.shift and self.iterations <= _EARLY:
            inertia = self._states.summarise(self._step.inertia, operator.add)
            within = inertia / self._weights(sums).sum() / self._blocks.shape[1]
            self._tolerance = self._tolerance.given(within)
        return shift <= self._tolerance.shift

    def _weights(self, sums: Sums) -> np.ndarray:
        return self._scale.decode(self._blocks.kernels.to_host(sums.words[:, :, -1:]))[:, 0]

    def _repeat(self, sums: Sums, rounds: Rounds) -> None:
        """Let the backend run ahead by itself, if it has all rows and the means are plain ones."""
        if isinstance(self._blocks, MemoryBlocks) and not isinstance(self._scale, HugeScale):
            step = self._step
            centres, done = self._states.summarise(partial(step.repeat, sums, rounds), max)
            self._step = Step(centres, step.scale, step.number, step.room)
            self.centres, self.iterations = centres.values, self.iterations + done

    def _refill(self, sums: Sums, means: Means) -> Means | None:
        """Give each empty cluster one of the rows that cost most, as far as any cost anything."""
        blocks, kernels = self._blocks, self._blocks.kernels
        step = partial(self._step.costliest, size=means.empty + _SPARE_ROWS)
        rows, weights = blocks.fetch(self._states.summarise(step, Draw.merge).rows)
        if len(weights):
            prepared, centres = kernels.prepare(rows), self._step.centres
            old = kernels.nearest(prepared, centres)
            distances = kernels.to_host(kernels.distances(prepared, centres, old))
            useful = np.zeros(len(weights), bool)
            useful[distinct(rows)] = True
            useful &= distances > _ROUNDING * (rows * rows).sum(axis=1)
        if not (len(weights) and useful.any()):
            return Means(self.centres, 0.0, means.empty)  # Every row is on its centre already.
        taken = np.flatnonzero(useful)[: means.empty]
        empty = np.flatnonzero(~kernels.to_host(sums.words[:, :, -1]).any(axis=1))
        new = np.full(len(weights), -1, np.int32)
        new[taken] = empty[: len(taken)]
        lent = Sums(sums.words.copy(), sums.scale)
        kernels.add_rows(prepared, kernels.to_device(weights), kernels.to_device(new), lent)
        leaving = kernels.to_device(np.where(new >= 0, -weights, 0.0))
        kernels.add_rows(prepared, leaving, old, lent)
        return means_of(kernels, lent, self.centres, blocks.unit)


def no_sums(kernels: Kernels, k: int, scale: FixedPoint) -> Sums:
    """The sums of `k` empty clusters."""
    return Sums(kernels.xp.zeros((k, scale.words, len(scale.factors)), np.int64), scale)


Kept = tuple[int, LloydState] | None
"""A block's state, with the number of the step that left it."""


@dataclass(frozen=True)
class Step:
    """One assignment, and what can be asked of a block after it."""

    centres: Centres
    scale: FixedPoint
    number: int
    room: int

    def __call__(self, block: Block, kept: Kept, sums: Sums | None) -> tuple[Kept, Sums]:
        kernels, k, state = block.kernels, len(self.centres.values), None
        rows, weights, room = block.rows, block.weights, self.room + block.spare
        if kept is not None and kept[0] == self.number - 1:
            state = kept[1]
        elif self.centres.previous is not None:  # Lost, though its rows are in the sums.
            before, discarded = Centres(self.centres.previous), no_sums(kernels, k, self.scale)
            state = kernels.lloyd(rows, weights, before, discarded, None, room)
        sums = sums or no_sums(kernels, k, self.scale)
        return (self.number, kernels.lloyd(rows, weights, self.centres, sums, state, room)), sums

    def repeat(self, sums: Sums, rounds: Rounds, block: Block, kept: Kept) -> tuple[Centres, int]:
        assert kept is not None
        return block.kernels.repeat(block.rows, block.weights, self.centres, sums, kept[1], rounds)

    def labels(self, block: Block, kept: Kept) -> Array:
        if kept is not None and kept[0] == self.number:
            return kept[1].labels
        return block.kernels.nearest(block.rows, self.centres)

    def squares(self, block: Block, kept: Kept) -> Array:
        """Each row's squared distance from its centre, to rounding. Do not write to it."""
        return block.kernels.rounded_distances(block.rows, self.centres, self.labels(block, kept))

    def costs(self, block: Block, kept: Kept) -> Array:
        return costs(block, self.centres, self.labels(block, kept))

    def inertia(self, block: Block, kept: Kept) -> float:
        return total_cost(block, self.centres, self.labels(block, kept))

    def costliest(self, block: Block, kept: Kept, size: int) -> Draw:
        return block.kernels.draw(self.costs(block, kept), block.first, None, size)
