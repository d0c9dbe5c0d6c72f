"""Two starting centres for each of many leaves: the better of two starts on a sample of its rows.

One Poisson sample serves all of the leaves. Each has an equal share of it, half drawn by weight
and half by cost, so that a leaf of many copies of one row still shows its other rows.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from fastcluster_engine.algorithms.kmeans.bisecting.splitting import BlockState, Tree, measured
from fastcluster_engine.algorithms.kmeans.clusters import round_to_24_bits
from fastcluster_engine.algorithms.sampling import new_key, require_resident
from fastcluster_engine.blocks.protocol import Block, Blocks, States
from fastcluster_engine.kernels.protocol.groups import Groups, LloydOptions
from fastcluster_engine.kernels.runtime.jit import kernel

Seeding: TypeAlias = str | Callable[[Any], np.ndarray]
"""Either "random" or "k-means++", or a function from some of a leaf's rows to its two centres."""

# These change the seeds. They were fitted on Gaussians and image patches, where larger values cost
# more than they save.
_SAMPLE_ROWS, _ROWS_PER_SAMPLED, _MIN_ROWS_PER_LEAF = 2048, 40, 32
"""A round draws about 2,048 rows, or one in 40 if that is fewer, but at least 32 for each leaf."""
_TRIALS, _TRIAL_ITERATIONS = 2, 5
_MAX_TRIAL_WIDTH = 128
"""Trials find no better start with over 128 columns, if a leaf has fewer rows than columns."""

_MIN_TOTAL = 1e-300
"""A leaf's weight or inertia counts as at least this, so that rates are finite."""
_SPARE_ROWS = 256
"""A draw has room for twice the expected rows plus 256, which chance never exceeds."""


@dataclass(frozen=True)
class LeafSample:
    """A copy of the sample for each trial. Trial t of leaf g is the group t * leaves + g."""

    blocks: Blocks
    numbers: np.ndarray
    """The sampled rows' numbers among all rows."""
    groups: np.ndarray
    weights: np.ndarray
    leaves: int
    trials: int

    @classmethod
    def of(
        cls,
        blocks: Blocks,
        states: States,
        tree: Tree,
        leaves: np.ndarray,
        totals: np.ndarray,
        seeding: Seeding,
        options: LloydOptions,
        rng: np.random.Generator,
    ) -> "LeafSample":
        """`totals` has a row for each node: its weight, and its inertia to 24 bits."""
        count, amounts = len(leaves), np.maximum(totals[leaves], _MIN_TOTAL)
        rows = int(blocks.shape[0] * (amounts[:, 0].sum() / totals[0, 0]))
        size = max(min(_SAMPLE_ROWS, rows // _ROWS_PER_SAMPLED), _MIN_ROWS_PER_LEAF * count)
        rates = np.zeros(totals.shape)
        rates[leaves] = size / (2 * count) / amounts
        step = partial(_draw, tree=tree, rates=rates, key=new_key(rng), size=size)
        drawn = zip(*states.summarise(step, operator.add), strict=True)
        hopeless = blocks.shape[1] > max(_MAX_TRIAL_WIDTH, rows / count)
        trials = 1 if hopeless and not callable(seeding) else _TRIALS
        numbers, nodes, weights = (np.concatenate(parts * trials) for parts in drawn)
        groups = tree.places(leaves)[nodes]
        for trial in range(1, trials):
            groups[trial * len(groups) // trials :] += count
        # The fit's sums have room for weights up to this, and for as many rows as there are.
        heaviest = 2.0 ** (options.scale.bits - 1) / options.scale.factors[-1]
        weights = round_to_24_bits(weights * (heaviest / weights.max()))
        return cls(blocks.subset(numbers, weights), numbers, groups, weights, count, trials)

    def starts(
        self, seeding: Seeding, options: LloydOptions, rng: np.random.Generator
    ) -> np.ndarray:
        """Two points or rows for each leaf, as in `lloyd_groups`. They differ if its rows do."""
        block, kernels = require_resident(self.blocks), self.blocks.kernels
        firsts = self._pick(self.weights, rng)
        centres = kernels.prepare_points(self.blocks.fetch(firsts)[0])
        labels = kernels.to_device(self.groups.copy())
        groups = Groups(
            labels, kernels.distances(block.rows, centres, labels), [None] * len(firsts)
        )
        squares = kernels.to_host(groups.squares)
        chances = self.weights * (squares if seeding == "k-means++" else squares > 0)
        starts = np.column_stack((firsts, self._pick(chances, rng)))
        if self.trials == 1:
            return self.numbers[starts]
        if callable(seeding):
            starts = self.blocks.take(starts.ravel())[0].reshape(*starts.shape, -1)
            for leaf in range(self.leaves):
                rows = self.blocks.fetch(np.flatnonzero(self.groups == leaf))[0]
                starts[leaf] = seeding(rows)
        brief = options._replace(
            tolerance=0.0, max_iter=_TRIAL_ITERATIONS, dtype=np.dtype(np.float64)
        )
        tried = kernels.lloyd_groups(block.rows, block.weights, groups, starts, brief)
        sizes, squares = tried.weights.reshape(-1, 2), kernels.to_host(groups.squares)
        errors = round_to_24_bits(np.bincount(self.groups, squares * self.weights, len(sizes)))
        if callable(seeding):  # The other trial only stands in for a start that splits nothing.
            errors[: self.leaves][sizes[: self.leaves].all(axis=1)] = -1
        best = errors.reshape(self.trials, -1).argmin(axis=0) * self.leaves + np.arange(self.leaves)
        # The second centre's rows are the ones that get summed, so it should have the fewer.
        larger = 2 * best + sizes[best].argmax(axis=1)
        return tried.centres[larger[:, None] ^ (0, 1)]

    def _pick(self, chances: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A row of each group, drawn by its chance: the winner of a race of exponential times."""
        out = np.zeros(self.trials * self.leaves, np.int64)
        _race(
            self.groups, chances / rng.standard_exponential(len(chances)), np.zeros(len(out)), out
        )
        return out


def _draw(
    block: Block, kept: BlockState | None, tree: Tree, rates: np.ndarray, key: int, size: int
) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """The numbers of the rows drawn, their nodes, and the weights that they stand for."""
    kernels, weights, (nodes, squares) = block.kernels, block.weights, measured(tree, block, kept)
    room = 2 * size + _SPARE_ROWS
    rows = kernels.sample_by_label(nodes, squares, weights, rates, key, block.first, room)
    drawn = kernels.to_device(rows)
    nodes, squares = kernels.to_host(nodes[drawn]), kernels.to_host(squares[drawn])
    own = 1.0 if weights is None else kernels.to_host(weights[drawn])
    chances = rates[nodes, 0] + squares * rates[nodes, 1]
    return [(rows + block.first, nodes, np.maximum(own, 1 / chances))]


@kernel
def _race(groups: np.ndarray, speeds: np.ndarray, fastest: np.ndarray, winners: np.ndarray) -> None:
    """Set `winners[g]` to the last fastest row of each group that has one. `fastest` is zeros."""
    for row in range(len(groups)):
        g = np.uintp(groups[row])
        if speeds[row] >= fastest[g]:
            fastest[g], winners[g] = speeds[row], row
