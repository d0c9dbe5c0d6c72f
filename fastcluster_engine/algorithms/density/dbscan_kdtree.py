"""DBSCAN's two passes on a k-d tree, in time that hardly grows with eps.

Weighing stops at `min_samples`. Linking skips a node whose core rows are already in the query's
set, as Wang, Gu and Shun do with the cells of a grid in "Theoretically-efficient and practical
parallel DBSCAN" (2020).
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastcluster_engine.algorithms.density.dbscan_edges import Links
from fastcluster_engine.algorithms.neighbours import kdtree_radius
from fastcluster_engine.algorithms.neighbours.kdtree import (
    LEAF,
    KDTree,
    begin_walk,
    descend,
    distances_to_box,
    distances_to_row,
    for_leaves,
    rows_of,
)
from fastcluster_engine.algorithms.neighbours.kdtree_knn import EXCLUDED, References, knn
from fastcluster_engine.algorithms.neighbours.union_find import shared_root, unite_shared
from fastcluster_engine.kernels.runtime.jit import device_function, inlined, kernel
from fastcluster_engine.kernels.runtime.simd import bits, item, lane, load, lowest_bit, put, where

_NO_CORE, _MIXED = -1, -2
"""A node's *member* is any of its core rows if all are in one set, and otherwise one of these."""


@dataclass(frozen=True)
class TreeNeighbourhoods:
    """`Neighbourhoods` between the rows numbered below `split` and the rest, or if 0 among all."""

    tree: KDTree
    limit: float
    split: int
    threads: int | None

    def weigh(self, weights: np.ndarray, needs: np.ndarray) -> np.ndarray:
        tree, totals = self.tree, np.empty_like(weights)
        weights, needs = weights.take(tree.numbers), needs.take(tree.numbers)

        def among(weights: np.ndarray, needs: np.ndarray) -> np.ndarray:
            return kdtree_radius.weigh(tree, tree, self.limit, weights, needs, self.threads)

        if self.split:
            low = tree.numbers < self.split
            found = among(weights * ~low, needs * low), among(weights * low, needs * ~low)
            totals[tree.numbers] = np.where(low, *found)
        else:
            totals[tree.numbers] = among(weights, needs)
        return totals

    def link(self, core: np.ndarray) -> Links:
        tree, core = self.tree, core.take(self.tree.numbers)
        cores = References.of(tree, np.where(core, tree.numbers, EXCLUDED))
        members = np.where(cores.least == EXCLUDED, _NO_CORE, _MIXED).astype(np.int32)
        parents = tree.padded(np.where(core, np.arange(tree.size, dtype=np.int32), -1), -1)
        for_leaves(
            lambda *rest: _unite_leaves(tree, self.limit, parents, members, *rest),
            tree,
            tree.search_cost,
            self.threads,
        )
        bounds = tree.padded(np.where(core, -1.0, self.limit), -1.0)
        nearest, distances = knn(cores, tree, bounds, 1, self.threads)
        links = Links(np.empty(tree.size, np.int32), nearest[:, 0], distances[:, 0])
        _by_number(tree, parents, np.full(tree.size, tree.size, np.int32), links.parents)
        return links


@device_function
def _member_of(tree: KDTree, parents: np.ndarray, members: np.ndarray, node: int) -> int:
    """A node's member. A mixed one is looked at afresh, as sets only grow."""
    member = item(members, node)
    if member != _MIXED:
        return member
    member = _NO_CORE
    for part in rows_of(tree, node) if 2 * node >= len(members) else range(2 * node, 2 * node + 2):
        row = item(parents if 2 * node >= len(members) else members, part)
        if row == _MIXED:
            return _MIXED
        if row >= 0:
            root = shared_root(parents, np.int64(row))
            if member >= 0 and root != member:
                return _MIXED
            member = root
    put(members, node, member)
    return member


@inlined
def _roots(parents: np.ndarray, start: int) -> Any:
    """The roots of a leaf's rows, to which they now point, or -1 for those that are not core."""
    for row in range(start, start + LEAF):
        parent = item(parents, row)
        if parent >= 0 and item(parents, parent) != parent:
            put(parents, row, shared_root(parents, np.int64(parent)))
    return load(parents, start, LEAF)


@kernel
def _unite_leaves(
    tree: KDTree,
    limit: float,
    parents: np.ndarray,
    members: np.ndarray,
    stack: np.ndarray,
    first: int,
    last: int,
) -> None:
    """Unite the core rows of these leaves with those within `limit`, in them or in earlier ones."""
    leaves = len(members) // 2
    for leaf in range(leaves + first, leaves + last):
        start = (leaf - leaves) * LEAF
        roots, top = _roots(parents, start), begin_walk(tree, stack, start, True)
        while top >= 0 and item(members, leaf) != _NO_CORE:
            node, top = item(stack, top), top - 1
            if _first_leaf(node, leaves) > leaf:
                continue
            member = _member_of(tree, parents, members, node)
            root = shared_root(parents, member) if member >= 0 else member
            apart = (roots >= 0) & (roots != root)
            if member == _NO_CORE or not bits(apart):
                continue
            if not bits(apart & (distances_to_box(tree, tree, start, node) <= limit)):
                continue
            top = descend(tree, tree, start, node, stack, top)
            for row in rows_of(tree, node):
                if item(parents, row) < 0:
                    continue
                near = (roots >= 0) & (distances_to_row(tree, tree, start, row) <= limit)
                lanes = bits(near & (roots != item(parents, row)))
                while lanes:
                    old = lane(roots, lowest_bit(lanes))
                    lanes &= ~bits(roots == old)
                    roots = where(roots == old, unite_shared(parents, np.int64(old), row), roots)


@inlined
def _first_leaf(node: int, leaves: int) -> int:
    while node < leaves:
        node *= 2
    return node


@kernel
def _by_number(tree: KDTree, parents: np.ndarray, least: np.ndarray, out: np.ndarray) -> None:
    """Make a union-find in the tree's order one by number, whose roots are the least rows."""
    for row in range(tree.size):
        parent = item(parents, row)
        root = row if parent < 0 else item(parents, parent)
        put(parents, row, root)
        put(least, root, min(item(least, root), item(tree.numbers, row)))
    for row in range(tree.size):
        put(out, item(tree.numbers, row), item(least, item(parents, row)))
