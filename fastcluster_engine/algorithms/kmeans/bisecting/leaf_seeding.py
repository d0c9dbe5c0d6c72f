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

from fastcluster_engine.algorithms.kmeans.bisecting.leaves import race, sample
from fastcluster_engine.algorithms.kmeans.bisecting.splitting import Place, Tree, measured
from fastcluster_engine.algorithms.kmeans.clusters import round_to_24_bits
from fastcluster_engine.algorithms.sampling import only_block
from fastcluster_engine.blocks.protocol import Block, Blocks, States
from fastcluster_engine.kernels.protocol.halving import TwoMeansOptions

Seeding: TypeAlias = str | Callable[[Any], np.ndarray]
"""Either "random" or "k-means++", or a function from some of a leaf's rows to its two centres."""

# Fitted on Gaussians and image patches, where larger values cost more than they save.
_SAMPLE, _SHARE, _FEWEST = 2048, 40, 32
"""A round draws about so many rows, or one in so many if fewer, but at least so many a leaf."""
_TRIALS, _ITERATIONS = 2, 5
_WIDE = 128
"""With more columns than this and than a leaf has rows, trials find no better start."""
_LEAST = 1e-300
"""A leaf's weight or inertia counts as at least this, so that rates are finite."""
_UNLUCKY = 256
"""No draw has so many rows beyond twice those expected."""


@dataclass(frozen=True)
class LeafSample:
    """A copy of the sample for each trial. Trial t of leaf g is the group t * leaves + g."""

    blocks: Blocks
    numbers: np.ndarray
    """Those of its rows among all rows."""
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
        rule: TwoMeansOptions,
        rng: np.random.Generator,
    ) -> "LeafSample":
        """`totals` has a row for each node: its weight, and its inertia to 24 bits."""
        count, amounts = len(leaves), np.maximum(totals[leaves], _LEAST)
        rows = int(blocks.shape[0] * (amounts[:, 0].sum() / totals[0, 0]))
        size = max(min(_SAMPLE, rows // _SHARE), _FEWEST * count)
        rates = np.zeros(totals.shape)
        rates[leaves] = size / (2 * count) / amounts
        step = partial(_draw, tree=tree, rates=rates, key=int(rng.integers(2**63)), size=size)
        drawn = zip(*states.summarise(step, operator.add), strict=True)
        hopeless = blocks.shape[1] > max(_WIDE, rows / count)
        trials = 1 if hopeless and not callable(seeding) else _TRIALS
        numbers, nodes, weights = (np.concatenate(parts * trials) for parts in drawn)
        groups = tree.places(leaves)[nodes]
        for trial in range(1, trials):
            groups[trial * len(groups) // trials :] += count
        # The rule's sums have room for weights up to this, and for as many rows as there are.
        heaviest = 2.0 ** (rule.scale.bits - 1) / rule.scale.factors[-1]
        weights = round_to_24_bits(weights * (heaviest / weights.max()))
        return cls(blocks.subset(numbers, weights), numbers, groups, weights, count, trials)

    def starts(
        self, seeding: Seeding, rule: TwoMeansOptions, rng: np.random.Generator
    ) -> np.ndarray:
        """Two points for each leaf, or two rows' numbers. They differ if any of its rows do."""
        block, picked = only_block(self.blocks), np.zeros((2, self.trials * self.leaves), np.int64)
        self._pick(self.weights, rng, picked[0])
        gaps = block.kernels.distances_within(block.rows, picked[0], self.groups)
        self._pick(self.weights * (gaps if seeding == "k-means++" else gaps > 0), rng, picked[1])
        starts = picked.T.ravel()
        if self.trials == 1:
            return self.numbers[starts]
        if callable(seeding):
            starts = self.blocks.take(starts)[0]
            for leaf in range(self.leaves):
                rows = self.blocks.fetch(np.flatnonzero(self.groups == leaf))[0]
                starts[2 * leaf : 2 * leaf + 2] = seeding(rows)
        labels, squares = self.groups.copy(), np.empty(len(self.groups))
        brief = rule._replace(tolerance=0.0, limit=_ITERATIONS, dtype=np.dtype(np.float64))
        given = labels, starts, [None] * (len(starts) // 2), brief, squares
        tried = block.kernels.split(block.rows, block.weights, *given)
        sizes = tried.weights.reshape(-1, 2)
        errors = round_to_24_bits(np.bincount(self.groups, squares * self.weights, len(sizes)))
        if callable(seeding):  # The other trial only stands in for a start that splits nothing.
            errors[: self.leaves][sizes[: self.leaves].all(axis=1)] = -1
        best = errors.reshape(self.trials, -1).argmin(axis=0) * self.leaves + np.arange(self.leaves)
        # The second centre's rows are the ones that get summed, so it should have the fewer.
        larger = 2 * best + sizes[best].argmax(axis=1)
        return tried.centres[(larger[:, None] ^ (0, 1)).ravel()]

    def _pick(self, chances: np.ndarray, rng: np.random.Generator, out: np.ndarray) -> None:
        """A row of each group, drawn by its chance: the winner of a race of exponential times."""
        race(self.groups, chances / rng.standard_exponential(len(chances)), np.zeros(len(out)), out)


def _draw(
    block: Block, kept: Place | None, tree: Tree, rates: np.ndarray, key: int, size: int
) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """The numbers of the rows drawn, their nodes, and the weights that they stand for."""
    nodes, squares, weights = measured(tree, block, kept)
    rows = np.empty(2 * size + _UNLUCKY, np.int64)
    rows = rows[: sample(nodes, squares, weights, rates, key, block.first, rows)]
    own, nodes = weights[rows] if len(weights) else 1.0, nodes[rows]
    chances = rates[nodes, 0] + squares[rows] * rates[nodes, 1]
    return [(rows + block.first, nodes, np.maximum(own, 1 / chances))]
