"""Lloyd's algorithm for two centres in each of many leaves of a tree, all in the same passes."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from fastcluster_engine.algorithms.clusters import coarse
from fastcluster_engine.algorithms.lloyd import no_sums
from fastcluster_engine.algorithms.means import means_of
from fastcluster_engine.blocks.protocol import Block, Blocks, States
from fastcluster_engine.kernels.fixed_point import FixedPoint
from fastcluster_engine.kernels.host.leaves import go_down, move_pairs, relabel
from fastcluster_engine.kernels.protocol.kmeans import Centres, LloydState, Sums
from fastcluster_engine.kernels.protocol.rows import Array

_MOMENTUM, _HASTY = 0.5, 50
"""For so many iterations, centres go this share of their last move beyond their means.

That saves a third of the passes on Gaussians and image patches. Plain steps are sure to end.
"""


@dataclass(frozen=True)
class Tree:
    """Node 0 is the root, and split s divides the node `parents[s]` into 2s + 1 and 2s + 2."""

    centres: np.ndarray
    """Each node's, in float64."""
    parents: np.ndarray

    def split(self, leaves: np.ndarray, centres: np.ndarray) -> "Tree":
        return Tree(np.concatenate((self.centres, centres)), np.concatenate((self.parents, leaves)))

    def places(self, nodes: np.ndarray) -> np.ndarray:
        """For each node, its int32 place among `nodes`, or -1."""
        places = np.full(len(self.centres), -1, np.int32)
        places[nodes] = np.arange(len(nodes))
        return places

    def leaves(self, splits: np.ndarray) -> np.ndarray:
        """Those that these splits alone would leave, from left to right."""
        split_of = dict(zip(self.parents[splits].tolist(), splits.tolist(), strict=True))
        leaves, stack = [], [0]
        while stack:
            if (node := stack.pop()) in split_of:
                stack += 2 * split_of[node] + 2, 2 * split_of[node] + 1
            else:
                leaves.append(node)
        return np.array(leaves)

    def descend(self, block: Block) -> Array:
        """Each row's leaf: from the root, it goes to the nearer child each time."""
        kernels, xp = block.kernels, block.kernels.xp
        nodes, splits = xp.zeros(block.rows.shape[0], np.int32), self.places(self.parents)
        splits, children = kernels.to_device(splits), Centres(kernels.to_device(self.centres[1:]))
        while (groups := splits.take(nodes)).max() >= 0:
            labels = kernels.halve(block.rows, None, groups, children, None, None).labels
            nodes = xp.where(labels < 0, nodes, labels + 1)
        return nodes


@dataclass(frozen=True)
class Place:
    """A block's state: its rows' places in a tree of `size` nodes, and in the splits under way."""

    size: int
    nodes: np.ndarray
    squares: np.ndarray | None = None
    """Each row's squared distance from its leaf's centre, until the next splits begin."""
    number: int = -1
    """That of the step that left `groups` and `halves`."""
    groups: Array | None = None
    halves: LloydState | None = None

    def look_up(self, table: np.ndarray, block: Block) -> Array:
        """Each row's int32 entry in a table of the nodes."""
        relabel(table, self.nodes, entries := np.empty_like(self.nodes))
        return block.kernels.to_device(entries)


def place_in(tree: Tree, block: Block, kept: Place | None) -> Place:
    """The block's state, rebuilt if it was lost or is of another tree."""
    if kept is not None and kept.size == len(tree.centres):
        return kept
    return Place(len(tree.centres), block.kernels.to_host(tree.descend(block)))


def measured(tree: Tree, block: Block, kept: Place | None) -> tuple[np.ndarray, ...]:
    """Each row's node, its squared distance from that, and its weight if any, on the host."""
    kernels, place = block.kernels, place_in(tree, block, kept)
    squares = place.squares
    if squares is None:
        centres, nodes = Centres(kernels.to_device(tree.centres)), kernels.to_device(place.nodes)
        squares = kernels.to_host(kernels.rounded_distances(block.rows, centres, nodes))
    weights = np.empty(0) if block.weights is None else kernels.to_host(block.weights)
    return place.nodes, squares, weights


class Halving:
    """One run, in which the leaf `leaves[g]` has the centres 2g and 2g + 1.

    `totals` holds the words of each leaf's sum.
    """

    def __init__(
        self,
        blocks: Blocks,
        states: States,
        tree: Tree,
        leaves: np.ndarray,
        totals: Iterable[Array],
        scale: FixedPoint,
    ) -> None:
        self._blocks, self._states, self._leaves = blocks, states, leaves
        self._step = _Step(tree, tree.places(leaves), Centres(None), scale, 0)
        self.sums = no_sums(blocks.kernels, 2 * len(leaves), scale)
        """Each centre's, at the last assignment."""
        for group, words in enumerate(totals):
            self.sums.words[2 * group] = words

    def converge(self, centres: np.ndarray, tolerance: float, limit: int) -> np.ndarray:
        """Move each pair of centres until its squared shift is within `tolerance`."""
        kernels, live = self._blocks.kernels, np.arange(len(self._leaves))
        means = centres.copy()
        for iteration in range(limit):
            self._assign(centres)
            span = slice(2 * live[0], 2 * live[-1] + 2)
            sums = Sums(self.sums.words[span], self.sums.scale)
            found = means_of(
                kernels, sums, kernels.to_device(means[span]), self._blocks.unit
            ).centres
            centres, momentum = centres.copy(), _MOMENTUM * (iteration < _HASTY)
            count = move_pairs(kernels.to_host(found), tolerance, momentum, live, means, centres)
            if not len(live := live[:count]):
                break
        return means

    def weights(self) -> np.ndarray:
        """The weight of each centre's rows at the last assignment, of shape (leaves, 2)."""
        words = self._blocks.kernels.to_host(self.sums.words[:, :, -1:])
        return self.sums.scale.decode(words).reshape(-1, 2)

    def gains(self, centres: np.ndarray) -> np.ndarray:
        """The inertia that each leaf saves by its split, if `centres` are the last means."""
        weights, gaps = self.weights(), centres[::2] - centres[1::2]
        shares = weights[:, 0] / np.maximum(weights.sum(axis=1), 5e-324)
        return coarse(shares * weights[:, 1] * np.einsum("ij,ij->i", gaps, gaps))

    def finish(self, centres: np.ndarray) -> Tree:
        """Split the leaves by these centres, and return the new tree."""
        self._assign(centres)
        self._states.fold(self._step.grow, max, None)
        return self._step.tree.split(self._leaves, centres)

    def _assign(self, centres: np.ndarray) -> None:
        last = self._step
        moved = Centres(self._blocks.kernels.to_device(centres), last.centres.values)
        self._step = _Step(last.tree, last.groups, moved, last.scale, last.number + 1)
        self.sums = self._states.fold(self._step, Sums.merge, self.sums)


@dataclass(frozen=True)
class _Step:
    tree: Tree
    groups: np.ndarray
    """Each node's group, or -1."""
    centres: Centres
    scale: FixedPoint
    number: int

    def __call__(self, block: Block, kept: Place | None, sums: Sums | None) -> tuple[Place, Sums]:
        place = self._after(block, kept, self.number - 1, self.centres.previous)
        sums = sums or no_sums(block.kernels, len(self.centres.values), self.scale)
        given = block.rows, block.weights, place.groups, self.centres, sums, place.halves
        halves = block.kernels.halve(*given)
        return Place(place.size, place.nodes, None, self.number, place.groups, halves), sums

    def grow(self, block: Block, kept: Place | None, _: int | None) -> tuple[Place, int]:
        place = self._after(block, kept, self.number, self.centres.values)
        assert place.halves is not None
        nodes = block.kernels.to_host(place.halves.labels).copy()
        go_down(place.nodes, place.size, nodes)
        return Place(place.size + len(self.centres.values), nodes), 0

    def _after(self, block: Block, kept: Place | None, number: int, points: Array | None) -> Place:
        """The state that step `number` left, whose centres were `points`. Step 0 has none."""
        place = place_in(self.tree, block, kept)
        if place.number == number:
            return place
        groups, halves = place.look_up(self.groups, block), None
        if points is not None:  # Lost, though its rows are in the sums.
            halves = block.kernels.halve(block.rows, None, groups, Centres(points), None, None)
        return Place(place.size, place.nodes, None, number, groups, halves)
