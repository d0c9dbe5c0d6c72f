"""Two starting centres for each of many leaves: the better of two starts on a sample of its rows.

One Poisson sample serves all of the leaves. Each has an equal share of it, half drawn by weight
and half by cost, so that a leaf of many copies of one row still shows its other rows.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, TypeAlias

import numpy as np

from fastcluster_engine.algorithms.clusters import coarse, sum_rows
from fastcluster_engine.algorithms.halving import Halving, Place, Tree, measured
from fastcluster_engine.algorithms.sampling import only_block
from fastcluster_engine.algorithms.survey import survey
from fastcluster_engine.blocks.protocol import Block, Blocks, States
from fastcluster_engine.kernels.host.leaves import sample
from fastcluster_engine.kernels.protocol.kmeans import Centres, Sums

Seeding: TypeAlias = str | Callable[[Any], np.ndarray]
"""Either "random" or "k-means++", or a function from some of a leaf's rows to its two centres."""

# Fitted on Gaussians and image patches, where larger values cost more than they save.
_SAMPLE, _SHARE, _FEWEST = 2048, 40, 32
"""A round draws about so many rows, or one in so many if fewer, but at least so many a leaf."""
_TRIALS, _ITERATIONS = 2, 6
_WIDE = 1024
"""With more columns than this and than a leaf has rows, trials cost as much as the split itself."""
_LEAST = 1e-300
"""A leaf's weight or inertia counts as at least this, so that rates are finite."""
_UNLUCKY = 256
"""No draw has so many rows beyond twice those expected."""


@dataclass(frozen=True)
class LeafSample:
    """A copy of the sample for each trial. Trial t of leaf g is the group t * leaves + g."""

    blocks: Blocks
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
        totals: tuple[np.ndarray, np.ndarray],
        seeding: Seeding,
        rng: np.random.Generator,
    ) -> "LeafSample":
        """`totals` holds each node's weight and inertia."""
        rows = int(blocks.shape[0] * coarse(totals[0][leaves].sum() / totals[0][0]))
        size = max(min(_SAMPLE, rows // _SHARE), _FEWEST * len(leaves))
        rates = np.zeros((len(tree.centres), 2))
        amounts = np.maximum(coarse(np.stack(totals, axis=1)[leaves]), _LEAST)
        rates[leaves] = size / (2 * len(leaves)) / amounts
        step = partial(_draw, tree=tree, rates=rates, key=int(rng.integers(2**63)), size=size)
        drawn = zip(*states.summarise(step, operator.add), strict=True)
        numbers, nodes, weights = map(np.concatenate, drawn)
        hopeless = blocks.shape[1] > max(_WIDE, rows / len(leaves))
        trials = 1 if hopeless and not callable(seeding) else _TRIALS
        groups = tree.places(leaves)[nodes] + len(leaves) * np.arange(trials)[:, None]
        weights = np.tile(coarse(weights), trials)
        copies = blocks.subset(np.tile(numbers, trials), weights)
        return cls(copies, groups.astype(np.int32).ravel(), weights, len(leaves), trials)

    def starts(self, seeding: Seeding, rng: np.random.Generator) -> np.ndarray:
        """Two centres for each leaf, which are equal only if all of its rows are."""
        blocks, kernels, count = self.blocks, self.blocks.kernels, self.trials * self.leaves
        first = blocks.take(self._pick(self.weights, rng))[0]
        groups = kernels.to_device(self.groups)
        gaps = kernels.distances(only_block(blocks).rows, Centres(kernels.to_device(first)), groups)
        gaps = kernels.to_host(gaps)
        second = self._pick(self.weights * (gaps if seeding == "k-means++" else gaps > 0), rng)
        centres = np.stack((first, blocks.take(second)[0]), axis=1)
        if callable(seeding):
            for leaf in range(self.leaves):
                centres[leaf] = seeding(blocks.fetch(np.flatnonzero(self.groups == leaf))[0])
        centres = centres.reshape(2 * count, -1)
        if self.trials == 1:
            return centres
        states, rootless = blocks.states(), Tree(first, np.empty(0, int))
        states.fold(lambda *_: (Place(count, self.groups), 0), max, None)
        totals = self._totals
        run = Halving(blocks, states, rootless, np.arange(count), totals.words, totals.scale)
        centres = run.converge(centres, 0.0, _ITERATIONS)
        gains = run.gains(centres).reshape(self.trials, -1)
        if callable(seeding):  # The other trial only stands in for a start that splits nothing.
            gains[0, gains[0] > 0] = np.inf
        best = gains.argmax(axis=0) * self.leaves + np.arange(self.leaves)
        # The second centre's rows are the ones that get summed, so it should have the fewer.
        sides = run.weights()[best].argsort(axis=1, kind="stable")[:, ::-1]
        return centres[(2 * best[:, None] + sides).ravel()]

    @cached_property
    def _totals(self) -> Sums:
        blocks, labels = self.blocks, self.blocks.kernels.to_device(self.groups)
        scale = survey(blocks).fixed_point(blocks)
        return sum_rows(only_block(blocks), labels, self.trials * self.leaves, scale)

    def _pick(self, chances: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A row of each group, drawn by its chance: the winner of a race of exponential times."""
        speeds = chances / rng.standard_exponential(len(chances))
        fastest = np.zeros(self.trials * self.leaves)
        np.maximum.at(fastest, self.groups, speeds)
        picked, winners = (
            np.zeros(len(fastest), int),
            np.flatnonzero(speeds == fastest[self.groups]),
        )
        picked[self.groups[winners]] = winners
        return picked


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
