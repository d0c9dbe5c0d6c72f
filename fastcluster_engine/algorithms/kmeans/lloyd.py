"""Lloyd's algorithm (Lloyd, "Least squares quantization in PCM", 1982).

Label each row with its nearest centre, move each centre to its rows' mean, and repeat.
"""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from fastcluster_engine.algorithms.kmeans.assignment import costs, total_cost
from fastcluster_engine.algorithms.kmeans.tolerance import Tolerance
from fastcluster_engine.blocks.arrays import distinct
from fastcluster_engine.blocks.protocol import Block, Blocks, PerRow, Summary
from fastcluster_engine.kernels.fixed_point import FixedPoint
from fastcluster_engine.kernels.generic.means import means_of, no_sums, weights_of
from fastcluster_engine.kernels.protocol.distance import Centres
from fastcluster_engine.kernels.protocol.groups import GroupClusters, LloydOptions
from fastcluster_engine.kernels.protocol.kmeans import Draw, LloydState, Means, Sums
from fastcluster_engine.kernels.protocol.rows import Array

_CACHE_BYTES_PER_ROW = 20
"""A fit may use 32 bytes a row, of which distances take 8 and the best restart's labels 4."""

# These change results.
_SPARE_ROWS = 1024
"""Far rows fetched beyond one for each empty cluster, since some may be copies of others."""
_EARLY_ITERATIONS = 2
"""A run that converges in this many iterations may have too loose a tolerance."""
_SQUARED_REL_ERROR = 2.0**-96
"""Within this share of its squared length, a row differs from a mean only by rounding."""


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
        self._step = Step(Centres(self.centres), scale, 0, _CACHE_BYTES_PER_ROW - 8 * blocks.unit)
        self._sums: Sums | None = None

    def iterate(self) -> Iterator[float]:
        """Yield each iteration's squared shift of the centres, until that is within tolerance."""
        converged = False
        while not converged:
            shift, converged = self._move(self._assign(self.centres))
            yield shift

    def converge(self, limit: int) -> None:
        """`iterate` from the start, at most `limit` times; in the backend, for resident rows."""
        sums = self._run_resident(limit) or self._assign(self.centres)
        while not self._move(sums)[1] and self.iterations < limit:
            sums = self._assign(self.centres)

    def finish(self) -> Clustering:
        """Round the centres to the rows' type, and label the rows against those."""
        kernels = self._blocks.kernels
        centres = kernels.to_host(self.centres).astype(self._blocks.dtype)
        sums = self._assign(kernels.to_device(centres.astype(np.float64)))
        inertia = self._states.summarise(self._step.inertia, operator.add)
        return Clustering(centres, self.labels(), inertia, self.iterations, self._weights(sums))

    def labels(self) -> PerRow:
        """The labels of the last assignment."""
        return self._states.map(self._step.labels)

    def summarise(
        self, step: Callable[["Step", Block, "Kept"], Summary], merge: Callable[..., Summary]
    ) -> Summary:
        """Fold `step` over the blocks, giving it the last assignment and what that left."""
        return self._states.summarise(partial(step, self._step), merge)

    def _assign(self, centres: Array) -> Sums:
        last = self._step
        moved = Centres(centres, last.centres.values if last.number else None)
        self._step = type(last)(moved, self._scale, last.number + 1, last.cache_bytes_per_row)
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
        if shift <= self._tolerance.shift and self.iterations <= _EARLY_ITERATIONS:
            inertia = self._states.summarise(self._step.inertia, operator.add)
            within = inertia / self._weights(sums).sum() / self._blocks.shape[1]
            self._tolerance = self._tolerance.given(within)
        return shift <= self._tolerance.shift

    def _weights(self, sums: Sums) -> np.ndarray:
        return weights_of(self._blocks.kernels, sums)

    def _run_resident(self, limit: int) -> Sums | None:
        """Iterate in one call of `lloyd_groups`. Returns None if the rows are not resident.

        It stops short of a move that ends the run or has an empty cluster, and returns its sums.
        """
        kernels, step = self._blocks.kernels, self._step

        def run(block: Block, _: Kept) -> tuple[Kept, GroupClusters]:
            options = LloydOptions(
                self._scale,
                self._blocks.unit,
                tolerance=self._tolerance.shift,
                max_iter=limit,
                cache_bytes_per_row=step.cache_bytes_per_row + block.spare,
            )
            start = kernels.to_host(self.centres)[None]
            found = kernels.lloyd_groups(block.rows, block.weights, None, start, options)
            assert found.state is not None
            return (1, found.state), found

        if (found := self._states.on_resident(run)) is None:
            return None
        self.centres, self.iterations = kernels.to_device(found.centres), found.iterations
        self._step = Step(Centres(self.centres), self._scale, 1, step.cache_bytes_per_row)
        self._sums = Sums(found.totals, self._scale)
        return self._sums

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
            useful &= distances > _SQUARED_REL_ERROR * (rows * rows).sum(axis=1)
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


Kept = tuple[int, LloydState] | None
"""A block's state, with the number of the step that left it."""


@dataclass(frozen=True)
class Step:
    """One assignment, and what can be asked of a block after it."""

    centres: Centres
    scale: FixedPoint
    number: int
    cache_bytes_per_row: int

    def __call__(self, block: Block, kept: Kept, sums: Sums | None) -> tuple[Kept, Sums]:
        kernels, k, state = block.kernels, len(self.centres.values), None
        rows, weights, budget = block.rows, block.weights, self.cache_bytes_per_row + block.spare
        if kept is not None and kept[0] == self.number - 1:
            state = kept[1]
        elif self.centres.previous is not None:  # Lost, though its rows are in the sums.
            before, discarded = Centres(self.centres.previous), no_sums(kernels, k, self.scale)
            state = kernels.lloyd(rows, weights, before, discarded, None, budget)
        sums = sums or no_sums(kernels, k, self.scale)
        return (self.number, kernels.lloyd(rows, weights, self.centres, sums, state, budget)), sums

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
