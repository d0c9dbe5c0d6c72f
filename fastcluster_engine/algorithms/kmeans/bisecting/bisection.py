"""Bisecting k-means (Steinbach, Karypis and Kumar, 2000): split the worst leaf by 2-means.

A leaf's split does not depend on the others. So each round splits many leaves in the same passes
over the rows, and the order of the textbook is then replayed to see which of the splits it wanted.
"""

import math
import operator
from collections.abc import Iterator
from functools import partial
from heapq import heappush, heapreplace

import numpy as np

from fastcluster_engine.algorithms.kmeans.bisecting.leaf_seeding import LeafSample, Seeding
from fastcluster_engine.algorithms.kmeans.bisecting.splitting import (
    BlockState,
    LeafSplitter,
    Tree,
    measure_nodes,
    state_in,
)
from fastcluster_engine.algorithms.kmeans.clusters import round_to_24_bits, sum_rows
from fastcluster_engine.algorithms.kmeans.lloyd import Clustering
from fastcluster_engine.algorithms.kmeans.solver import Solver
from fastcluster_engine.blocks.protocol import Block
from fastcluster_engine.kernels.fixed_point import FixedPoint
from fastcluster_engine.kernels.generic.means import means_of, weights_of
from fastcluster_engine.kernels.protocol.groups import GroupClusters, LloydOptions, Momentum
from fastcluster_engine.kernels.protocol.kmeans import Sums
from fastcluster_engine.kernels.protocol.rows import Array

# These two change seeded results.
_MOMENTUM = Momentum(share=0.5, iterations=50, max_stride=0.0617)
"""Momentum saves a third of the passes on Gaussians and image patches. It stops after 50
iterations, since plain steps are sure to end.

This `max_stride` leaves each mean on its own side, so that neither side is emptied. No small
fraction equals it, so on whole numbers rounding does not decide.
"""
_CHILD_SHARE = 0.6
"""Guesses a child's score over its parent's. A higher one wastes fewer splits, in more rounds."""

_PARTIAL_SUMS = 32
"""Speed knob: the root's sum is taken in this many parts, enough for a workstation's threads."""


class Bisection:
    """One fit. Iterate over `rounds`, for as long as you like, then `finish`."""

    def __init__(self, solver: Solver, k: int, by_size: bool) -> None:
        blocks, kernels, scale = solver.blocks, solver.blocks.kernels, solver.scale
        self._blocks, self._k, self._by_size, self._states = blocks, k, by_size, blocks.states()
        self._options, self._tolerance = options_of(solver), solver.tolerance
        sums = blocks.fold(partial(_sum_all, scale=scale), Sums.merge)
        # Unit rows may have no mean direction, and the first row's is then as good as any.
        first = kernels.to_device(blocks.take(np.zeros(1, int))[0])
        mean = kernels.to_host(means_of(kernels, sums, first, blocks.unit).centres)
        self._tree = self._before = Tree(list(mean.astype(blocks.dtype)), np.empty(0, int))
        self._words: dict[int, Array] = {}
        """Each leaf's entry in `GroupClusters.totals`."""
        self._totals = np.empty((0, 2))
        """Each node's weight, and its inertia rounded by `round_to_24_bits`."""
        self._errors: list[float] = []
        self._scores: list[float] = []
        """Zero for a node that cannot be split."""
        root = GroupClusters(mean, weights_of(kernels, sums), sums.words)
        measure = partial(measure_nodes, tree=self._tree)
        self._add_nodes(root, self._states.fold(measure, operator.add, None))
        self._used, self._wanted = self._replay()

    def rounds(self, seeding: Seeding, restarts: int, rng: np.random.Generator) -> Iterator[None]:
        """Split leaves until there are k or none can be. Yields after each round."""
        while self._wanted:
            leaves, self._before = np.array(self._wanted), self._tree
            weight, inertia = self._totals[leaves].sum(axis=0)
            tolerance = self._tolerance.given(inertia / weight / self._blocks.shape[1])
            options = self._options = self._options._replace(tolerance=tolerance.shift)
            where = self._blocks, self._states, self._tree, leaves
            sample = LeafSample.of(*where, self._totals, seeding, options, rng)
            run = LeafSplitter(*where, [self._words.pop(leaf) for leaf in self._wanted])
            starts = (sample.starts(seeding, options, rng) for _ in range(restarts))
            if restarts == 1:
                children, costs = run.split(next(starts), options)
            else:
                children, costs = run.split(self._best(run, starts), options._replace(max_iter=0))
            self._tree = run.tree
            self._add_nodes(children, costs)
            for leaf in leaves[~children.weights.reshape(-1, 2).all(axis=1)]:
                self._scores[leaf] = 0
            self._used, self._wanted = self._replay()
            yield

    def state(self) -> tuple[np.ndarray, float, float]:
        """The centres so far, their inertia, and the last round's squared shift of them."""
        tree, before = self._tree, self._before
        leaves, parents = tree.leaves(self._used), tree.parents[len(before.parents) :].repeat(2)
        moves = np.array(tree.centres[len(before.centres) :], float) - tree.points(parents.tolist())
        return tree.points(leaves).astype(float), self._inertia(leaves), float((moves**2).sum())

    def finish(self) -> tuple[Clustering, Tree, np.ndarray]:
        """The clusters from left to right, the tree that leads to them, and each node's label."""
        tree, splits = self._tree, self._used
        leaves = tree.leaves(splits)
        labels = tree.places(np.array(leaves))
        for split in sorted(set(range(len(tree.parents))).difference(splits)):
            labels[2 * split + 1 : 2 * split + 3] = labels[tree.parents[split]]
        rows = self._states.map(partial(_labels, tree=tree, labels=labels))
        weights = self._totals[leaves, 0]
        result = Clustering(tree.points(leaves), rows, self._inertia(leaves), 0, weights)
        nodes = [0, *(2 * split + side for split in splits for side in (1, 2))]
        pruned = Tree(tree.points(nodes), tree.places(np.array(nodes))[tree.parents[splits]])
        return result, pruned, labels[nodes]

    def _best(self, run: LeafSplitter, starts: Iterator[np.ndarray]) -> np.ndarray:
        """For each leaf, the centres of the run that leaves it the least inertia."""
        best, least = np.zeros((1, 1, 1)), np.array(math.inf)
        for start in starts:
            children, costs = run.split(start, self._options)
            errors = round_to_24_bits(costs[len(self._errors) :, 0].reshape(-1, 2).sum(axis=1))
            centres = children.centres.reshape(len(errors), 2, -1)
            best = np.where((errors < least)[:, None, None], centres, best)
            least = np.minimum(errors, least)
        return best

    def _add_nodes(self, new: GroupClusters, costs: np.ndarray) -> None:
        """`costs` is what `measure_nodes` gave for all nodes, of which these are the last."""
        costs = costs[len(self._errors) :]
        self._words.update(enumerate(new.totals, len(self._errors)))
        totals = np.empty(costs.shape)
        totals[:, 0], totals[:, 1] = new.weights, (errors := round_to_24_bits(costs[:, 0]))
        self._totals = np.concatenate((self._totals, totals))
        self._errors += costs[:, 0].tolist()
        self._scores += (costs[:, 1] * (errors > 0) if self._by_size else errors).tolist()

    def _inertia(self, leaves: list[int]) -> float:
        return math.fsum(self._errors[leaf] for leaf in leaves)

    def _replay(self) -> tuple[list[int], list[int]]:
        """Take the leaf of highest score k - 1 times, guessing at the splits not yet made.

        Returns the splits that this used, and the leaves to split next.
        """
        scores, parents = self._scores, self._tree.parents.tolist()
        split_of = dict(zip(parents, range(len(parents)), strict=True))
        heap = [(-scores[0], 0)]
        wanted: list[int] = []
        used: list[int] = []
        while len(used) + len(wanted) < self._k - 1:
            score, node = heap[0]
            if score == 0:
                break
            if (split := split_of.get(node)) is not None:
                used.append(split)
                heapreplace(heap, (-scores[2 * split + 1], 2 * split + 1))
                heappush(heap, (-scores[2 * split + 2], 2 * split + 2))
            else:
                wanted.append(node)
                heapreplace(heap, guess := (score * _CHILD_SHARE, -1))
                heappush(heap, guess)
        return sorted(used), [node for node in wanted if node >= 0]


def options_of(solver: Solver) -> LloydOptions:
    blocks = solver.blocks
    return LloydOptions(
        solver.scale,
        blocks.unit,
        tolerance=solver.tolerance.shift,
        max_iter=solver.max_iter,
        dtype=blocks.dtype,
        momentum=_MOMENTUM,
    )


def _sum_all(block: Block, scale: FixedPoint) -> Sums:
    """The sum of all rows, from those of runs of them: threads share out sums, and not rows."""
    xp, n = block.kernels.xp, block.rows.shape[0]
    runs = min(_PARTIAL_SUMS, n // block.rows.shape[1] + 1)
    labels = xp.arange(runs, dtype=np.int32).repeat(-(-n // runs))[:n]
    words = sum_rows(block, labels, runs, scale).words
    return Sums(words.sum(axis=0, keepdims=True), scale)


def _labels(block: Block, kept: BlockState | None, tree: Tree, labels: np.ndarray) -> Array:
    return block.kernels.relabel(labels, state_in(tree, block, kept).nodes)
