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
_SAMPLE, _SHARE, _FEWEST = 4096, 40, 32
"""A round draws so many rows, or one in so many if that is fewer, but at least so many a leaf."""
_TRIALS, _ITERATIONS = 2, 6
_UNLUCKY = 256
"""No draw has so many rows beyond twice those expected."""


@dataclass(frozen=True)
class LeafSample:
    """A copy of the sample for each trial. Trial t of leaf g is the group t * leaves + g."""

    blocks: Blocks
    groups: np.ndarray
    weights: np.ndarray
    leaves: int
    totals: Sums

    @classmethod
    def of(
        cls,
        blocks: Blocks,
        states: States,
        tree: Tree,
        leaves: np.ndarray,
        totals: tuple[np.ndarray, np.ndarray],
        rng: np.random.Generator,
    ) -> "LeafSample":
        """`totals` holds each node's weight and inertia."""
        rows = int(blocks.shape[0] * coarse(totals[0][leaves].sum() / totals[0][0]))
        size = max(min(_SAMPLE, rows // _SHARE), _FEWEST * len(leaves))
        units = np.full((len(tree.centres), 2), np.inf)
        units[leaves] = coarse(np.stack(totals, axis=1)[leaves]) * (2 * len(leaves) / size)
        step = partial(_draw, tree=tree, units=units, key=int(rng.integers(2**63)), size=size)
        drawn = zip(*states.summarise(step, operator.add), strict=True)
        numbers, nodes, weights = map(np.concatenate, drawn)
        found, weights = tree.places(leaves)[nodes], np.tile(coarse(weights), _TRIALS)
        copies = blocks.subset(np.tile(numbers, _TRIALS), weights)
        groups = (found + len(leaves) * np.arange(_TRIALS)[:, None]).astype(np.int32).ravel()
        scale, labels = survey(copies).fixed_point(copies), blocks.kernels.to_device(groups)
        sums = sum_rows(only_block(copies), labels, _TRIALS * len(leaves), scale)
        return cls(copies, groups, weights, len(leaves), sums)

    def starts(self, seeding: Seeding, rng: np.random.Generator) -> np.ndarray:
        """Two centres for each leaf, which are equal only if all of its rows are."""
        blocks, kernels, count = self.blocks, self.blocks.kernels, _TRIALS * self.leaves
        first = blocks.take(self._pick(self.weights, rng))[0]
        groups = kernels.to_device(self.groups)
        gaps = kernels.distances(only_block(blocks).rows, Centres(kernels.to_device(first)), groups)
        gaps = kernels.to_host(gaps)
        second = self._pick(self.weights * (gaps if seeding == "k-means++" else gaps > 0), rng)
        centres = np.stack((first, blocks.take(second)[0]), axis=1)
        if callable(seeding):
            for leaf in range(self.leaves):
                centres[leaf] = seeding(blocks.fetch(np.flatnonzero(self.groups == leaf))[0])
        states, rootless = blocks.states(), Tree(first, np.empty(0, int))
        states.fold(lambda *_: (Place(count, self.groups), 0), max, None)
        run = Halving(blocks, states, self.totals, rootless, np.arange(count))
        centres = run.converge(centres.reshape(2 * count, -1), 0.0, _ITERATIONS)
        gains = run.gains(centres).reshape(_TRIALS, -1)
        if callable(seeding):  # The other trial only stands in for a start that splits nothing.
            gains[0, gains[0] > 0] = np.inf
        best = gains.argmax(axis=0) * self.leaves + np.arange(self.leaves)
        return centres.reshape(count, 2, -1)[best].reshape(2 * self.leaves, -1)

    def _pick(self, chances: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A row of each group, drawn by its chance: the winner of a race of exponential times."""
        speeds = chances / rng.standard_exponential(len(chances))
        fastest = np.zeros(_TRIALS * self.leaves)
        np.maximum.at(fastest, self.groups, speeds)
        picked, winners = (
            np.zeros(len(fastest), int),
            np.flatnonzero(speeds == fastest[self.groups]),
        )
        picked[self.groups[winners]] = winners
        return picked


def _draw(
    block: Block, kept: Place | None, tree: Tree, units: np.ndarray, key: int, size: int
) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """The numbers of the rows drawn, their nodes, and the weights that they stand for."""
    nodes, squares, weights = measured(tree, block, kept)
    rows = np.empty(2 * size + _UNLUCKY, np.int64)
    rows = rows[: sample(nodes, squares, weights, units, key, block.first, rows)]
    own, nodes = weights[rows] if len(weights) else 1.0, nodes[rows]
    chances = 1 / units[nodes, 0] + squares[rows] / units[nodes, 1]
    return [(rows + block.first, nodes, np.maximum(own, 1 / chances))]
