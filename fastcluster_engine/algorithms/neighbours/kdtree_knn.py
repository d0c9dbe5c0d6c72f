"""The k nearest rows on a k-d tree. A leaf of queries searches together, one to a lane."""

from typing import Any, NamedTuple

import numpy as np

from fastcluster_engine.algorithms.neighbours.kdtree import (
    LEAF,
    KDTree,
    begin_walk,
    descend,
    distances_to_box,
    distances_to_row,
    for_leaves,
    least_by_node,
    nearer_child,
    new_stack,
    own_rows,
    rows_of,
)
from fastcluster_engine.kernels.generic.exact_distance import accumulate_metric, lanewise_enlist
from fastcluster_engine.kernels.runtime.arena import aligned
from fastcluster_engine.kernels.runtime.jit import inlined, kernel
from fastcluster_engine.kernels.runtime.simd import bits, item, lane, load, put, splat, store, where

EXCLUDED = 2**31 - 1
"""The number of a row that is nobody's neighbour, and of an empty place in a list."""
_enlist = lanewise_enlist(LEAF)


class References(NamedTuple):
    """The tree that is searched. Its rows are reported, and ties broken, by `numbers`."""

    tree: KDTree
    numbers: np.ndarray
    """int32, in the tree's order."""
    least: np.ndarray
    """The least number in each node, by which a node of tied rows is pruned."""

    @classmethod
    def of(cls, tree: KDTree, numbers: np.ndarray) -> "References":
        return cls(tree, numbers, least_by_node(tree, numbers, EXCLUDED))


class _Scratch(NamedTuple):
    stack: np.ndarray
    keys: np.ndarray
    """(k, LEAF): the lists so far, with `found`."""
    found: np.ndarray


def knn(
    references: References, queries: KDTree, bounds: np.ndarray, k: int, threads: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """The numbers and reduced distances of the k nearest, in the order of the queries' numbers.

    Row i of `queries` looks no farther than `bounds[i]`, which is padded with -1. If `queries` is
    the reference tree, no row finds itself.
    """
    shape, own = (queries.size, k), queries is references.tree
    found, keys = np.empty(shape, np.int32), np.empty(shape)
    for_leaves(
        lambda *rest: _search(references, queries, own, bounds, found, keys, *rest),
        queries,
        references.tree.search_cost + 20 * k * (k + LEAF),
        threads,
        lambda: _Scratch(new_stack(), aligned((k, LEAF), np.float64), aligned((k, LEAF), np.int32)),
    )
    return found, keys


def kth_bounds(tree: KDTree, queries: KDTree, k: int, threads: int | None) -> np.ndarray:
    """Upper bounds on the k-th distances, without which scattered queries would prune little."""
    out = queries.padded(np.inf, -1.0)
    if queries is not tree and k <= tree.size:
        for_leaves(
            lambda _, *span: _find_bounds(tree, queries, k, out, *span), queries, 4e3, threads
        )
    return out


@kernel
def _find_bounds(
    tree: KDTree, queries: KDTree, k: int, out: np.ndarray, first: int, last: int
) -> None:
    """The distance from each query to the far corner of the least node near it with k rows."""
    (width, stride), leaves = queries.columns.shape, len(tree.boxes) // 2
    for query in range(first * LEAF, min(last * LEAF, queries.size)):
        node, span = 1, leaves * LEAF // 2
        while node < leaves:
            child = nearer_child(tree, queries, query, node)
            if min(span, tree.size - (child * span - leaves * LEAF)) < k:
                break
            node, span = child, span // 2
        distance = splat(0.0, 2)
        for j in range(width):
            x, at = item(queries.columns, j * stride + query), 2 * (node * width + j)
            farther = max(x - item(tree.boxes, at), item(tree.boxes, at + 1) - x)
            distance = accumulate_metric(tree.metric, distance, splat(farther, 2))
        put(out, query, lane(distance, 0))


@inlined
def _may_enter(lists: _Scratch, distances: Any, number: int) -> bool:
    """Whether a row of this number, at these distances, beats the last of any list."""
    at = lists.keys.size - LEAF
    last = load(lists.keys, at, LEAF)
    ties = (distances == last) & (load(lists.found, at, LEAF) > number)
    return bits((distances < last) | ties) != 0


@kernel
def _search(
    references: References,
    queries: KDTree,
    own: bool,
    bounds: np.ndarray,
    found: np.ndarray,
    keys: np.ndarray,
    lists: _Scratch,
    first: int,
    last: int,
) -> None:
    tree, k = references.tree, len(lists.keys)
    for start in range(first * LEAF, last * LEAF, LEAF):
        for at in range(0, k * LEAF, LEAF):
            store(lists.keys, at, load(bounds, start, LEAF))
            store(lists.found, at, splat(np.int32(EXCLUDED), LEAF))
        selves, top = own_rows(start, own), begin_walk(tree, lists.stack, start, own)
        while top >= 0 and bits(load(bounds, start, LEAF) >= 0.0):
            node, top = item(lists.stack, top), top - 1
            least = item(references.least, node)
            if least == EXCLUDED:
                continue
            if not _may_enter(lists, distances_to_box(tree, queries, start, node), least):
                continue
            top = descend(tree, queries, start, node, lists.stack, top)
            for row in rows_of(tree, node):
                number = item(references.numbers, row)
                distances = where(
                    selves == row, np.nan, distances_to_row(tree, queries, start, row)
                )
                if _may_enter(lists, distances, number) and number != EXCLUDED:
                    _enlist(lists.keys, lists.found, distances, number)
        for i in range(min(LEAF, queries.size - start)):
            to = item(queries.numbers, start + i) * k
            for rank in range(k):
                number, key = item(lists.found, rank * LEAF + i), item(lists.keys, rank * LEAF + i)
                put(found, to + rank, -1 if number == EXCLUDED else number)
                put(keys, to + rank, np.inf if number == EXCLUDED else key)
