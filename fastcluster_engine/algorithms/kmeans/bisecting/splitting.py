"""Lloyd's algorithm for two centres in each of many leaves of a tree, all in the same passes."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fastcluster_engine.blocks.protocol import Block, Blocks, States
from fastcluster_engine.kernels.fixed_point import FixedPoint
from fastcluster_engine.kernels.generic.groups import lloyd_passes, starting_sums
from fastcluster_engine.kernels.generic.means import no_sums
from fastcluster_engine.kernels.protocol.distance import Centres
from fastcluster_engine.kernels.protocol.groups import GroupClusters, Groups, LloydOptions
from fastcluster_engine.kernels.protocol.kmeans import LloydState, Sums
from fastcluster_engine.kernels.protocol.rows import Array


@dataclass(frozen=True)
class Tree:
    """Node 0 is the root, and split s divides the node `parents[s]` into 2s + 1 and 2s + 2."""

    centres: Sequence[np.ndarray] | np.ndarray
    """One for each node. A growing tree has a list, so as not to copy them in each round."""
    parents: np.ndarray
    version: int = 0
    """Tells apart the trees of one fit."""

    def places(self, nodes: np.ndarray) -> np.ndarray:
        """For each node, its int32 index among `nodes`, or -1."""
        places = np.full(len(self.centres), -1, np.int32)
        places[nodes] = np.arange(len(nodes))
        return places

    def leaves(self, splits: list[int]) -> list[int]:
        """The leaves of the tree that has only these splits, from left to right."""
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

    def descend(self, block: Block) -> Array:
        """Each row's leaf: from the root, it goes to the nearer child each time."""
        kernels, splits = block.kernels, self.places(self.parents)
        nodes = kernels.xp.zeros(block.rows.shape[0], np.int32)
        if not len(self.parents):
            return nodes
        children = kernels.prepare_points(np.array(self.centres[1:], np.float64, order="C"))
        below_root = np.arange(1, len(self.centres), dtype=np.int32)
        while (groups := kernels.relabel(splits, nodes)).max() >= 0:
            nodes = kernels.relabel(below_root, _sides(block, groups, children).labels, nodes)
        return nodes


@dataclass(frozen=True)
class BlockState:
    """A block's state: its rows' nodes in a tree, and their sides in the splits under way."""

    version: int
    nodes: Array
    squares: Array | None = None
    """Each row's squared distance from its leaf's centre, if it is known."""
    number: int = -1
    """The number of the step that left `groups` and `sides`."""
    groups: Array | None = None
    sides: LloydState | None = None


def state_in(tree: Tree, block: Block, kept: BlockState | None) -> BlockState:
    """The block's state, rebuilt if it was lost or is of another tree."""
    if kept is not None and kept.version == tree.version:
        return kept
    return BlockState(tree.version, tree.descend(block))


def measured(tree: Tree, block: Block, kept: BlockState | None) -> tuple[Array, Array]:
    """Each row's node, and its squared distance from that."""
    kernels, state = block.kernels, state_in(tree, block, kept)
    if state.squares is not None:
        return state.nodes, state.squares
    centres = kernels.prepare_points(np.array(tree.centres, np.float64))
    return state.nodes, kernels.rounded_distances(block.rows, centres, state.nodes)


def measure_nodes(
    block: Block, kept: BlockState | None, total: np.ndarray | None, tree: Tree
) -> tuple[BlockState, np.ndarray]:
    """A step that adds up each node's inertia and its number of rows, as (nodes, 2)."""
    nodes, squares = measured(tree, block, kept)
    found = block.kernels.sum_by_label(nodes, squares, block.weights, len(tree.centres))
    return BlockState(tree.version, nodes, squares), found if total is None else total + found


def _sides(block: Block, groups: Array, centres: Centres) -> LloydState:
    return block.kernels.assign_groups(block.rows, None, groups, 2, centres, None, None)


class LeafSplitter:
    """Splits some leaves of a tree. The leaf `leaves[g]` is the group g.

    `totals` holds each leaf's entry in `GroupClusters.totals`.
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

    def split(self, starts: np.ndarray, options: LloydOptions) -> tuple[GroupClusters, np.ndarray]:
        """Run 2-means from these points or rows, in place of any earlier run.

        Returns the children, and what `measure_nodes` gives for the new tree.
        """
        new = np.arange(len(self._stem.centres), len(self._groups), dtype=np.int32)
        step = _Step(self.tree, self._groups, new, options.scale, Centres(None))
        whole = partial(step.split, starts=starts, totals=self._totals, options=options)
        measure: Callable[..., tuple[BlockState, np.ndarray]] = measure_nodes
        if (children := self._states.on_resident(whole)) is None:
            children, step = self._pass_by_pass(step, starts, options)
            measure = step.descend_and_measure
        centres = [*self._stem.centres, *children.centres]
        self.tree = Tree(centres, self._parents, self.tree.version + 1)
        return children, self._states.fold(partial(measure, tree=self.tree), operator.add, None)

    def _pass_by_pass(
        self, step: "_Step", starts: np.ndarray, options: LloydOptions
    ) -> tuple[GroupClusters, "_Step"]:
        """Returns the last step too."""

        def assign(centres: Centres, sums: Sums) -> Sums:
            nonlocal step
            step = replace(step, centres=centres, number=step.number + 1)
            return self._states.fold(step, Sums.merge, sums)

        kernels = self._blocks.kernels
        if starts.ndim == 2:
            starts = self._blocks.take(starts.ravel())[0].reshape(*starts.shape, -1)
        sums = starting_sums(kernels, self._totals, 2, options)
        children = lloyd_passes(kernels, assign, starts, sums, options)
        return children, step


@dataclass(frozen=True)
class _Step:
    """One assignment of 2-means, numbered from 1, and what else a block is asked in a split."""

    tree: Tree
    groups: np.ndarray
    """Each node's group, or -1."""
    children: np.ndarray
    """The node that each side of each group becomes."""
    scale: FixedPoint
    centres: Centres
    number: int = 0

    def split(
        self,
        block: Block,
        kept: BlockState | None,
        starts: np.ndarray,
        totals: Sequence[Array | None],
        options: LloydOptions,
    ) -> tuple[BlockState, GroupClusters]:
        """All of the iterations at once, for the resident block."""
        kernels, (nodes, squares) = block.kernels, measured(self.tree, block, kept)
        groups = Groups(kernels.relabel(self.groups, nodes), squares, totals)
        children = kernels.lloyd_groups(block.rows, block.weights, groups, starts, options)
        nodes = kernels.relabel(self.children, groups.labels, nodes)
        return BlockState(self.tree.version + 1, nodes, squares), children

    def __call__(
        self, block: Block, kept: BlockState | None, sums: Sums | None
    ) -> tuple[BlockState, Sums]:
        state = self._after(block, kept, self.number - 1, self.centres.previous)
        sums = sums or no_sums(block.kernels, len(self.centres.values), self.scale)
        sides = block.kernels.assign_groups(
            block.rows, block.weights, state.groups, 2, self.centres, sums, state.sides
        )
        return BlockState(state.version, state.nodes, None, self.number, state.groups, sides), sums

    def descend_and_measure(
        self, block: Block, kept: BlockState | None, total: np.ndarray | None, tree: Tree
    ) -> tuple[BlockState, np.ndarray]:
        """`measure_nodes`, after this step's sides have become the newest nodes of `tree`."""
        state = self._after(block, kept, self.number, self.centres.values)
        assert state.sides is not None
        nodes = block.kernels.relabel(self.children, state.sides.labels.copy(), state.nodes)
        return measure_nodes(block, BlockState(tree.version, nodes), total, tree)

    def _after(
        self, block: Block, kept: BlockState | None, number: int, points: Array | None
    ) -> BlockState:
        """The state that step `number` left, whose centres were `points`. Step 0 has none."""
        state = state_in(self.tree, block, kept)
        if state.number == number:
            return state
        groups, sides = block.kernels.relabel(self.groups, state.nodes), None
        if points is not None:  # Lost, though its rows are in the sums.
            sides = _sides(block, groups, Centres(points))
        return BlockState(state.version, state.nodes, None, number, groups, sides)
