"""Bisecting k-means: split the leaf of highest score by 2-means, until there are k.

A leaf's split does not depend on the others. So each round splits many leaves in the same passes
over the rows, and the order of the textbook is then replayed to see which of the splits it wanted.
"""

import heapq
import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from fastcluster_engine.algorithms.clusters import coarse, sum_rows
from fastcluster_engine.algorithms.halving import Halving, Place, Tree, measured, place_in
from fastcluster_engine.algorithms.leaf_seeding import LeafSample, Seeding
from fastcluster_engine.algorithms.lloyd import Clustering
from fastcluster_engine.algorithms.solver import Solver
from fastcluster_engine.blocks.protocol import Block
from fastcluster_engine.kernels.fixed_point import FixedPoint
from fastcluster_engine.kernels.host.leaves import tally
from fastcluster_engine.kernels.protocol.kmeans import Sums
from fastcluster_engine.kernels.protocol.rows import Array

_CHILD_SHARE = 0.5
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
        mean = kernels.means(sums, kernels.to_device(blocks.take(np.zeros(1, int))[0]), blocks.unit)
        self._tree = Tree(self._rounded(kernels.to_host(mean.centres)), np.empty(0, int))
        self._weights = solver.scale.decode(kernels.to_host(sums.words[:, :, -1:]))[0]
        self._errors = self._measure()[0]
        self._words = {0: sums.words[0]}
        self._scores, self._whole = [math.inf], np.zeros(1, bool)

    def rounds(self, seeding: Seeding, restarts: int, rng: np.random.Generator) -> Iterator[float]:
        """Split leaves until there are k or none can be. Yields each round's squared shift."""
        while len(leaves := self._replay().wanted):
            solver, tree = self._solver, self._tree
            sample = LeafSample.of(
                solver.blocks, self._states, tree, leaves, (self._weights, self._errors), rng
            )
            words = solver.blocks.kernels.xp.stack([self._words.pop(leaf) for leaf in leaves])
            run = Halving(solver.blocks, self._states, Sums(words, solver.scale), tree, leaves)
            best, most = tree.centres[leaves.repeat(2)], np.full(len(leaves), -1.0)
            for _ in range(restarts):
                centres = run.converge(
                    sample.starts(seeding, rng), solver.tolerance, solver.max_iter
                )
                gains = run.gains(centres)
                best = np.where((gains > most).repeat(2)[:, None], centres, best)
                most = np.maximum(gains, most)
            self._tree = run.finish(self._rounded(best))
            errors, sizes = self._measure()[:, len(tree.centres) :]
            self._words.update(enumerate(run.sums().words, len(tree.centres)))
            self._whole[leaves] = ~run.weights().all(axis=1)
            self._whole = np.concatenate((self._whole, np.zeros(len(errors), bool)))
            self._weights = np.concatenate((self._weights, run.weights().ravel()))
            self._scores += (sizes if self._by_size else coarse(errors)).tolist()
            self._errors = np.concatenate((self._errors, errors))
            yield float(((best - tree.centres[leaves.repeat(2)]) ** 2).sum())

    def leaves(self) -> tuple[np.ndarray, float]:
        """The centres of the clusters so far, and their inertia."""
        leaves = self._replay().leaves
        return self._tree.centres[leaves], float(self._errors[leaves].sum())

    def finish(self) -> tuple[Clustering, Tree, np.ndarray]:
        """The clusters from left to right, the tree that leads to them, and each node's label."""
        tree, replay = self._tree, self._replay()
        labels = tree.places(replay.leaves)
        for split in np.setdiff1d(np.arange(len(tree.parents)), replay.splits):
            labels[2 * split + 1 : 2 * split + 3] = labels[tree.parents[split]]
        rows = self._states.map(partial(_labels, tree=tree, labels=labels))
        centres, inertia = self.leaves()
        centres = centres.astype(self._solver.blocks.dtype)
        result = Clustering(centres, rows, inertia, 0, self._weights[replay.leaves])
        nodes = np.append(0, 2 * replay.splits[:, None] + (1, 2))
        pruned = Tree(tree.centres[nodes], tree.places(nodes)[tree.parents[replay.splits]])
        return result, pruned, labels[nodes]

    def _replay(self) -> "_Replay":
        """Take the leaf of highest score k - 1 times, guessing at the splits not yet made."""
        scores, whole = self._scores, (self._whole | (self._errors == 0)).tolist()
        split_of = self._tree.places(self._tree.parents).tolist()
        heap, wanted, used = [(-scores[0], 0)], [], set()
        left = self._k - 1
        while heap and left:
            score, node = heapq.heappop(heap)
            if node >= 0 and whole[node]:
                continue
            left -= 1
            if node >= 0 and (split := split_of[node]) >= 0:
                used.add(split)
                children = [(-scores[child], child) for child in (2 * split + 1, 2 * split + 2)]
            else:
                wanted += [node] * (node >= 0)
                children = [(score * _CHILD_SHARE, -1)] * 2
            for child in children:
                heapq.heappush(heap, child)
        leaves, stack = [], [0]
        while stack:
            if (split := split_of[node := stack.pop()]) in used:
                stack += 2 * split + 2, 2 * split + 1
            else:
                leaves.append(node)
        return _Replay(np.array(sorted(used), int), np.array(leaves), np.array(wanted, int))

    def _measure(self) -> np.ndarray:
        """Each node's inertia and number of rows, which only leaves have."""
        return self._states.fold(partial(_measure, tree=self._tree), operator.add, None).T

    def _rounded(self, centres: np.ndarray) -> np.ndarray:
        return centres.astype(self._solver.blocks.dtype).astype(np.float64)


@dataclass(frozen=True)
class _Replay:
    splits: np.ndarray
    leaves: np.ndarray
    """From left to right."""
    wanted: np.ndarray
    """The leaves to split next."""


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
