"""Bisecting k-means: split the leaf of highest score by 2-means, until there are k.

A leaf's split does not depend on the others. So each round splits many leaves in the same passes
over the rows, and the order of the textbook is then replayed to see which of the splits it wanted.
"""

import math
import operator
from collections.abc import Iterator
from functools import partial
from heapq import heappop, heappush, heapreplace

import numpy as np

from fastcluster_engine.algorithms.clusters import coarse, sum_rows
from fastcluster_engine.algorithms.halving import Halving, Place, Tree, measured, place_in
from fastcluster_engine.algorithms.leaf_seeding import LeafSample, Seeding
from fastcluster_engine.algorithms.lloyd import Clustering
from fastcluster_engine.algorithms.means import means_of
from fastcluster_engine.algorithms.solver import Solver
from fastcluster_engine.blocks.protocol import Block
from fastcluster_engine.kernels.fixed_point import FixedPoint
from fastcluster_engine.kernels.host.leaves import tally
from fastcluster_engine.kernels.protocol.kmeans import Sums
from fastcluster_engine.kernels.protocol.rows import Array

_CHILD_SHARE = 0.6
"""A guess at a child's score over its parent's. More wastes fewer splits, in more rounds."""
_RUNS = 32
"""Enough for the threads of a workstation."""


class Bisection:
    """One fit. Iterate over `rounds`, for as long as you like, then `finish`."""

    def __init__(self, solver: Solver, k: int, by_size: bool) -> None:
        blocks, kernels = solver.blocks, solver.blocks.kernels
        self._solver, self._k, self._by_size, self._states = solver, k, by_size, blocks.states()
        sums = blocks.fold(partial(_sum_all, scale=solver.scale), Sums.merge)
        # Unit rows may have no mean direction, and the first row's is then as good as any.
        mean = means_of(
            kernels, sums, kernels.to_device(blocks.take(np.zeros(1, int))[0]), blocks.unit
        )
        self._tree = Tree(self._rounded(kernels.to_host(mean.centres)), np.empty(0, int))
        self._weights = solver.scale.decode(kernels.to_host(sums.words[:, :, -1:]))[0]
        self._errors = self._measure()[0]
        self._words = {0: sums.words[0]}
        self._scores, self._whole = [math.inf], np.zeros(1, bool)

    def rounds(self, seeding: Seeding, restarts: int, rng: np.random.Generator) -> Iterator[float]:
        """Split leaves until there are k or none can be. Yields each round's squared shift."""
        while len(leaves := self._replay()[1]):
            solver, blocks, tree = self._solver, self._solver.blocks, self._tree
            totals = self._weights, self._errors
            sample = LeafSample.of(blocks, self._states, tree, leaves, totals, seeding, rng)
            words = map(self._words.pop, leaves.tolist())
            run = Halving(blocks, self._states, tree, leaves, words, solver.scale)
            best, most = tree.centres[leaves.repeat(2)], np.full(len(leaves), -1.0)
            for _ in range(restarts):
                starts = sample.starts(seeding, rng)
                centres = run.converge(starts, solver.tolerance, solver.max_iter)
                gains = run.gains(centres)
                best = np.where((gains > most).repeat(2)[:, None], centres, best)
                most = np.maximum(gains, most)
            self._tree = run.finish(self._rounded(best))
            errors, sizes = self._measure()[:, len(tree.centres) :]
            self._words.update(enumerate(run.sums.words, len(tree.centres)))
            weights = run.weights()
            self._whole[leaves] = ~weights.all(axis=1)
            self._whole = np.concatenate((self._whole, np.zeros(len(errors), bool)))
            self._weights = np.concatenate((self._weights, weights.ravel()))
            self._scores += (sizes if self._by_size else coarse(errors)).tolist()
            self._errors = np.concatenate((self._errors, errors))
            yield float(((best - tree.centres[leaves.repeat(2)]) ** 2).sum())

    def leaves(self) -> tuple[np.ndarray, float]:
        """The centres of the clusters so far, and their inertia."""
        leaves = self._tree.leaves(self._replay()[0])
        return self._tree.centres[leaves], float(self._errors[leaves].sum())

    def finish(self) -> tuple[Clustering, Tree, np.ndarray]:
        """The clusters from left to right, the tree that leads to them, and each node's label."""
        tree, splits = self._tree, self._replay()[0]
        leaves = tree.leaves(splits)
        labels = tree.places(leaves)
        for split in np.setdiff1d(np.arange(len(tree.parents)), splits):
            labels[2 * split + 1 : 2 * split + 3] = labels[tree.parents[split]]
        rows = self._states.map(partial(_labels, tree=tree, labels=labels))
        centres = tree.centres[leaves].astype(self._solver.blocks.dtype)
        inertia = float(self._errors[leaves].sum())
        result = Clustering(centres, rows, inertia, 0, self._weights[leaves])
        nodes = np.append(0, 2 * splits[:, None] + (1, 2))
        pruned = Tree(tree.centres[nodes], tree.places(nodes)[tree.parents[splits]])
        return result, pruned, labels[nodes]

    def _replay(self) -> tuple[np.ndarray, np.ndarray]:
        """Take the leaf of highest score k - 1 times, guessing at the splits not yet made.

        Returns the splits that this used, and the leaves to split next.
        """
        scores, whole = self._scores, (self._whole | (self._errors == 0)).tolist()
        split_of = self._tree.places(self._tree.parents).tolist()
        heap = [(-scores[0], 0)]
        wanted: list[int] = []
        used: list[int] = []
        while heap and len(used) + len(wanted) < self._k - 1:
            score, node = heap[0]
            if node >= 0 and whole[node]:
                heappop(heap)
            elif node >= 0 and (split := split_of[node]) >= 0:
                used.append(split)
                heapreplace(heap, (-scores[2 * split + 1], 2 * split + 1))
                heappush(heap, (-scores[2 * split + 2], 2 * split + 2))
            else:
                wanted.append(node)
                heapreplace(heap, guess := (score * _CHILD_SHARE, -1))
                heappush(heap, guess)
        return np.array(sorted(used), int), np.array([node for node in wanted if node >= 0], int)

    def _measure(self) -> np.ndarray:
        """Each node's inertia and number of rows, which only leaves have."""
        return self._states.fold(partial(_measure, tree=self._tree), operator.add, None).T

    def _rounded(self, centres: np.ndarray) -> np.ndarray:
        return centres.astype(self._solver.blocks.dtype).astype(np.float64)


def _sum_all(block: Block, scale: FixedPoint) -> Sums:
    """In runs of rows, since threads share out the sums and not the rows."""
    xp, n = block.kernels.xp, block.rows.shape[0]
    runs = min(_RUNS, n // block.rows.shape[1] + 1)
    labels = xp.arange(runs, dtype=np.int32).repeat(-(-n // runs))[:n]
    words = sum_rows(block, labels, runs, scale).words
    return Sums(words.sum(axis=0, keepdims=True), scale)


def _measure(
    block: Block, kept: Place | None, total: np.ndarray | None, tree: Tree
) -> tuple[Place, np.ndarray]:
    nodes, squares, weights = measured(tree, block, kept)
    tally(nodes, squares, weights, found := np.zeros((len(tree.centres), 2)))
    return Place(len(tree.centres), nodes, squares), found if total is None else total + found


def _labels(block: Block, kept: Place | None, tree: Tree, labels: np.ndarray) -> Array:
    return place_in(tree, block, kept).look_up(labels, block)
