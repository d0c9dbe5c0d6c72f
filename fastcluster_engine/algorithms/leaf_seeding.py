"""Two starting centres for each of many leaves: the better of two starts on a sample of its rows.

One priority sample serves all of the leaves. Each has an equal share of it, half drawn by weight
and half by cost, so that a leaf of many copies of one row still shows its other rows.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from fastcluster_engine.algorithms.clusters import coarse, sum_rows
from fastcluster_engine.algorithms.halving import Halving, Place, Tree, measured
from fastcluster_engine.algorithms.sampling import host_weights, only_block
from fastcluster_engine.algorithms.survey import survey
from fastcluster_engine.blocks.protocol import Block, Blocks, States
from fastcluster_engine.kernels.protocol.kmeans import Centres, Draw, Sums

Seeding: TypeAlias = str | Callable[[Any], np.ndarray]
"""Either "random" or "k-means++", or a function from some of a leaf's rows to its two centres."""

# Fitted on Gaussians and image patches, where larger values cost more than they save.
_SAMPLE, _SHARE, _FEWEST = 4096, 40, 32
"""A round draws so many rows, or one in so many if that is fewer, but at least so many a leaf."""
_TRIALS, _ITERATIONS = 2, 6


@dataclass(frozen=True)
class _Drawn:
    """A draw, with the group of each row and its score over its weight."""

    draw: Draw
    groups: np.ndarray
    factors: np.ndarray

    def merge(self, other: "_Drawn") -> "_Drawn":
        draw, rows = self.draw.merge(other.draw), np.append(self.draw.rows, other.draw.rows)
        order = np.argsort(rows)
        kept = order[rows.searchsorted(draw.rows, sorter=order)]
        groups, factors = (
            np.append(self.groups, other.groups),
            np.append(self.factors, other.factors),
        )
        return _Drawn(draw, groups[kept], factors[kept])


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
        shares = np.full((2, len(tree.centres)), np.inf)
        shares[:, leaves] = coarse(np.stack(totals)[:, leaves])
        key, groups = int(rng.integers(2**63)), tree.places(leaves)
        step = partial(_draw, tree=tree, groups=groups, totals=shares, key=key, size=size + 1)
        drawn = states.summarise(step, _Drawn.merge)
        numbers, found, factors = drawn.draw.rows[:size], drawn.groups[:size], drawn.factors[:size]
        cut = drawn.draw.priorities[-1] if len(drawn.draw.rows) > size else 0.0
        subset = blocks.subset(numbers)
        own = host_weights(subset)
        weights = np.tile(coarse(np.maximum(1.0 if own is None else own, cut / factors)), _TRIALS)
        copies = subset.subset(np.tile(np.arange(len(numbers)), _TRIALS), weights)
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
        states.fold(lambda *_: (Place(count, groups), 0), max, None)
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
    block: Block,
    kept: Place | None,
    tree: Tree,
    groups: np.ndarray,
    totals: np.ndarray,
    key: int,
    size: int,
) -> _Drawn:
    kernels, place = block.kernels, measured(tree, block, kept)
    weights, errors = kernels.to_device(totals)
    nodes = place.nodes.astype(np.intp)
    factors = place.squares / errors.take(nodes)
    factors += (1 / weights).take(nodes)
    scores = factors if block.weights is None else factors * block.weights
    draw = kernels.draw(scores, block.first, key, size)
    rows = kernels.to_device(draw.rows - block.first)
    return _Drawn(draw, groups[kernels.to_host(nodes[rows])], kernels.to_host(factors[rows]))
