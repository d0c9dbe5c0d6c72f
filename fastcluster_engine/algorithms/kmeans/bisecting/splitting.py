"""Lloyd's algorithm for two centres in each of many leaves of a tree, all in the same passes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fastcluster_engine.algorithms.kmeans.bisecting.leaves import go_down, relabel
from fastcluster_engine.algorithms.kmeans.lloyd import no_sums
from fastcluster_engine.blocks.memory import MemoryBlocks
from fastcluster_engine.blocks.protocol import Block, Blocks, States
from fastcluster_engine.kernels.fixed_point import FixedPoint
from fastcluster_engine.kernels.generic.two_means import two_means, unsplit
from fastcluster_engine.kernels.protocol.distance import Centres
from fastcluster_engine.kernels.protocol.halving import Splits, TwoMeansOptions
from fastcluster_engine.kernels.protocol.kmeans import LloydState, Sums
from fastcluster_engine.kernels.protocol.rows import Array

_NO_WEIGHTS = np.empty(0)


@dataclass(frozen=True)
class Tree:
    """Node 0 is the root, and split s divides the node `parents[s]` into 2s + 1 and 2s + 2."""

    centres: Sequence[np.ndarray] | np.ndarray
    """Each node's. A growing tree has a list, so that wide centres are not copied in each round."""
    parents: np.ndarray
    version: int = 0
    """Tells apart the trees of one fit."""

    def places(self, nodes: np.ndarray) -> np.ndarray:
        """For each node, its int32 place among `nodes`, or -1."""
        places = np.full(len(self.centres), -1, np.int32)
        places[nodes] = np.arange(len(nodes))
        return places

    def leaves(self, splits: list[int]) -> list[int]:
        """Those that these splits alone would leave, from left to right."""
        split_of = dict(zip(self.parents[splits].tolist(), splits, strict=True))
        leaves, stack = [], [0]
        while stack:
            if (node := stack.pop()) in split_of:
                stack += 2 * split_of[node] + 2, 2 * split_of[node] + 1
            else:
                leaves.append(node)
        return leaves

    def points(self, nodes: Sequence[int]) -> np.ndarray:
        """These nodes' centres, in a new array."""
        return np.array([self.centres[node] for node in nodes])

    def descend(self, block: Block) -> np.ndarray:
        """Each row's leaf: from the root, it goes to the nearer child each time."""
        nodes = np.zeros(block.rows.shape[0], np.int32)
        if not len(self.parents):
            return nodes
        kernels, splits = block.kernels, self.places(self.parents)
        children = kernels.prepare_points(np.array(self.centres[1:], np.float64, order="C"))
        while (groups := look_up(splits, nodes)).max() >= 0:
            given = block.rows, None, kernels.to_device(groups), children, None, None
            go_down(nodes, 1, labels := kernels.to_host(kernels.halve(*given).labels))
            nodes = labels
        return nodes


@dataclass(frozen=True)
class Place:
    """A block's state: its rows' nodes in a tree, and their sides in the splits under way."""

    version: int
    nodes: np.ndarray
    squares: np.ndarray | None = None
    """Each row's squared distance from its leaf's centre, if it is known."""
    number: int = -1
    """That of the step that left `groups` and `halves`."""
    groups: Array | None = None
    halves: LloydState | None = None


def look_up(table: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """Each row's int32 entry in a table of the nodes."""
    relabel(table, nodes, entries := np.empty_like(nodes))
    return entries


def place_in(tree: Tree, block: Block, kept: Place | None) -> Place:
    """The block's state, rebuilt if it was lost or is of another tree."""
    if kept is not None and kept.version == tree.version:
        return kept
    return Place(tree.version, tree.descend(block))


def measured(tree: Tree, block: Block, kept: Place | None) -> tuple[np.ndarray, ...]:
    """Each row's node, its squared distance from that, and its weight if any, on the host."""
    kernels, place = block.kernels, place_in(tree, block, kept)
    squares = place.squares
    if squares is None:
        centres = kernels.prepare_points(np.array(tree.centres, np.float64))
        nodes = kernels.to_device(place.nodes)
        squares = kernels.to_host(kernels.rounded_distances(block.rows, centres, nodes))
    weights = _NO_WEIGHTS if block.weights is None else kernels.to_host(block.weights)
    return place.nodes, squares, weights


class Halving:
    """Splits of some leaves of a tree, in which the leaf `leaves[g]` is the group g.

    `totals` holds each leaf's entry in `Splits.totals`.
    """

    def __init__(
        self,
        blocks: Blocks,
        states: States,
        tree: Tree,
        leaves: np.ndarray,
        totals: Sequence[Array | None],
    ) -> None:
        self._blocks, self._states, self._totals = blocks, states, totals
        self._stem, self._parents = tree, np.concatenate((tree.parents, leaves))
        children = np.arange(2 * len(leaves), dtype=np.int32) >> 1
        self._groups = np.concatenate((tree.places(leaves), children))
        self.tree = tree
        """The tree that the rows are in."""

    def split(self, starts: np.ndarray, rule: TwoMeansOptions) -> Splits:
        """Run 2-means from these points or rows, in place of any earlier run."""
        step = _Step(self.tree, self._groups, len(self._stem.centres), rule.scale, Centres(None))
        if isinstance(self._blocks, MemoryBlocks):
            whole = partial(step.split, starts=starts, totals=self._totals, rule=rule)
            splits = self._states.fold(whole, max, None)
        else:
            splits = self._pass_by_pass(step, starts, rule)
        centres = [*self._stem.centres, *splits.centres]
        self.tree = Tree(centres, self._parents, self.tree.version + 1)
        return splits

    def _pass_by_pass(self, step: "_Step", starts: np.ndarray, rule: TwoMeansOptions) -> Splits:
        def assign(centres: Centres, sums: Sums) -> Sums:
            nonlocal step
            step = replace(step, centres=centres, number=step.number + 1)
            return self._states.fold(step, Sums.merge, sums)

        kernels = self._blocks.kernels
        points = self._blocks.take(starts)[0] if starts.ndim == 1 else starts
        sums = unsplit(kernels, len(starts), self._totals, rule)
        splits = two_means(kernels, assign, points, sums, rule)
        self._states.fold(step.grow, max, None)
        return splits


@dataclass(frozen=True)
class _Step:
    tree: Tree
    groups: np.ndarray
    """Each node's group, or -1."""
    first: int
    """The node that the first half of group 0 becomes."""
    scale: FixedPoint
    centres: Centres
    number: int = 0

    def split(
        self,
        block: Block,
        kept: Place | None,
        total: Splits | None,
        starts: np.ndarray,
        totals: Sequence[Array | None],
        rule: TwoMeansOptions,
    ) -> tuple[Place, Splits]:
        """All of the iterations at once, for the only block."""
        nodes, squares, _ = measured(self.tree, block, kept)
        labels = look_up(self.groups, nodes)
        given = labels, starts, totals, rule, squares
        splits = block.kernels.split(block.rows, block.weights, *given)
        go_down(nodes, self.first, labels)
        return Place(self.tree.version + 1, labels, squares), splits

    def __call__(self, block: Block, kept: Place | None, sums: Sums | None) -> tuple[Place, Sums]:
        place = self._after(block, kept, self.number - 1, self.centres.previous)
        sums = sums or no_sums(block.kernels, len(self.centres.values), self.scale)
        given = block.rows, block.weights, place.groups, self.centres, sums, place.halves
        halves = block.kernels.halve(*given)
        return Place(place.version, place.nodes, None, self.number, place.groups, halves), sums

    def grow(self, block: Block, kept: Place | None, _: int | None) -> tuple[Place, int]:
        place = self._after(block, kept, self.number, self.centres.values)
        assert place.halves is not None
        nodes = block.kernels.to_host(place.halves.labels).copy()
        go_down(place.nodes, self.first, nodes)
        return Place(place.version + 1, nodes), 0

    def _after(self, block: Block, kept: Place | None, number: int, points: Array | None) -> Place:
        """The state that step `number` left, whose centres were `points`. Step 0 has none."""
        place = place_in(self.tree, block, kept)
        if place.number == number:
            return place
        groups, halves = block.kernels.to_device(look_up(self.groups, place.nodes)), None
        if points is not None:  # Lost, though its rows are in the sums.
            halves = block.kernels.halve(block.rows, None, groups, Centres(points), None, None)
        return Place(place.version, place.nodes, None, number, groups, halves)
