"""A k-d tree whose leaves are one vector of rows, so that a leaf's rows can search together.

Friedman, Bentley and Finkel, "An algorithm for finding best matches in logarithmic expected time"
(1977).

The nodes are a binary heap: node 1 is the root, and node i has the children 2 i and 2 i + 1. Leaves
fill from the left, so each node's rows are a run that follows from its number.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastcluster_engine.kernels.generic.exact_distance import accumulate_metric
from fastcluster_engine.kernels.runtime import pool
from fastcluster_engine.kernels.runtime.jit import device_function, inlined, kernel
from fastcluster_engine.kernels.runtime.parallel import parallel_for, parallel_reduce
from fastcluster_engine.kernels.runtime.simd import (
    iota,
    item,
    lane,
    load,
    maximum,
    minimum,
    put,
    splat,
)

LEAF = 16
"""Rows in a leaf. It changes which of two equally near rows is found."""
_MIN_ROWS = 700
"""Fewer rows are measured pair by pair, however few their columns."""
_MAX_DEPTH = 64


def suits_kdtree(n: int, d: int) -> bool:
    """Whether a k-d tree prunes enough to beat measuring all pairs, even on uniform rows."""
    return n >= _MIN_ROWS and n >= 2 ** (min(d, 64) + 7)


class KDTree(NamedTuple):
    """Rows in the order of the leaves. Distances are reduced: Euclidean ones are squared."""

    metric: int
    size: int
    columns: np.ndarray
    """(d, size + LEAF): the rows, transposed and padded."""
    numbers: np.ndarray
    """(size,) int32: the number that each row had."""
    boxes: np.ndarray
    """(nodes, d, 2): least and greatest values. A node with no rows has infinity, then minus it."""

    @classmethod
    def of(cls, values: np.ndarray, metric: int, threads: int | None) -> "KDTree":
        """Build the tree of float64 rows, a level at a time."""
        n, d = values.shape
        depth = ((n - 1) // LEAF).bit_length()
        tree = cls(
            metric=int(metric),
            size=n,
            columns=np.zeros((d, n + LEAF)),
            numbers=np.arange(n, dtype=np.int32),
            boxes=np.tile([np.inf, -np.inf], (2 << depth, d, 1)),
        )
        tree.columns[:, :n] = values.T
        out = tree._replace(columns=np.zeros((d, n + LEAF)), numbers=np.empty(n, np.int32))
        scratch = _SplitScratch(keys=np.empty(n), spare=np.empty(n), places=np.empty(n, np.int32))
        for level in range(depth + 1):
            span, split = LEAF << (depth - level), partial(_split_nodes, level, tree, out, scratch)
            parallel_for(split, range(-(-n // span)), span * (16 + 3 * d), threads)
            if level < depth:
                tree, out = out, tree
        return tree

    @property
    def search_cost(self) -> float:
        """Rough cycles for a leaf of queries that each want a few near rows."""
        return LEAF * 50.0 * 2 ** min(len(self.columns), 32)

    def padded(self, values: Any, padding: Any) -> np.ndarray:
        """A value for each row, and LEAF more, so that the last leaf can be read as a vector."""
        out = np.empty(self.size + LEAF, np.result_type(values))
        out[: self.size], out[self.size :] = values, padding
        return out


def least_by_node(tree: KDTree, values: np.ndarray, empty: Any) -> np.ndarray:
    """The least in each node of a value for each row, which are in the tree's order."""
    least, level = np.full(len(tree.boxes), empty, values.dtype), len(tree.boxes) // 2
    by_leaf = np.minimum.reduceat(values, np.arange(0, tree.size, LEAF))
    least[level : level + len(by_leaf)] = by_leaf
    while level := level // 2:
        children = least[2 * level : 4 * level]
        least[level : 2 * level] = np.minimum(children[::2], children[1::2])
    return least


def new_stack() -> np.ndarray:
    """Room for the nodes that a walk has still to visit."""
    return np.empty(_MAX_DEPTH, np.int64)


def for_leaves(
    task: Callable[..., None],
    tree: KDTree,
    cost: float,
    threads: int | None,
    scratch: Callable[[], Any] = new_stack,
) -> None:
    """Run `task(scratch, first, last)` on spans of leaves, the same for any number of threads."""
    spans = pool.even_spans(-(-tree.size // LEAF), cost)
    parallel_reduce(task, spans, threads or pool.default_threads(), scratch)


class _SplitScratch(NamedTuple):
    """An entry for each row. A node uses those of its own rows."""

    keys: np.ndarray
    spare: np.ndarray
    places: np.ndarray


@kernel
def _split_nodes(
    level: int, tree: KDTree, out: KDTree, scratch: _SplitScratch, first: int, last: int
) -> None:
    """Box the nodes `first:last` of a level, and halve each along its widest side, into `out`.

    Leaves are only boxed.
    """
    columns, (width, stride) = tree.columns, tree.columns.shape
    span = LEAF * (len(tree.boxes) >> (level + 1))
    for node in range((1 << level) + first, (1 << level) + last):
        start = (node - (1 << level)) * span
        count, widest, side = min(span, tree.size - start), -1.0, 0
        for j in range(width):
            low, high = _extent(columns, j * stride + start, j * stride + start + count)
            tree.boxes[node, j, 0], tree.boxes[node, j, 1] = low, high
            if high - low > widest:
                widest, side = high - low, j * stride + start
        if span == LEAF:
            continue

        # Find the key that fills the left child.
        keys, places, half = scratch.keys[start:], scratch.places[start:], span // 2
        for i in range(count):
            put(keys, i, item(columns, side + i))
        pivot, ties = np.inf, 0
        if count > half:
            pivot, ties = quickselect(keys, scratch.spare[start:], count, half)

        # Move each row to its child, with no branch on the keys.
        left, right = start, start + half
        for i in range(count):
            key = item(columns, side + i)
            goes_left = (key < pivot) | ((key == pivot) & (ties > 0))
            place = right + ((left - right) & -np.intp(goes_left))
            put(places, i, place)
            put(out.numbers, place, item(tree.numbers, start + i))
            left, right, ties = left + goes_left, right + 1 - goes_left, ties - (key == pivot)
        for j in range(width):
            for i in range(count):
                value = item(columns, j * stride + start + i)
                put(out.columns, j * stride + item(places, i), value)


@inlined
def _extent(columns: np.ndarray, start: int, stop: int) -> tuple[float, float]:
    """The least and greatest of `columns.flat[start:stop]`."""
    low, high = np.inf, -np.inf
    whole = start + ((stop - start) & -LEAF)
    lows, highs = splat(np.inf, LEAF), splat(-np.inf, LEAF)
    for at in range(start, whole, LEAF):
        values = load(columns, at, LEAF)
        lows, highs = minimum(values, lows), maximum(values, highs)
    for i in range(LEAF):
        low, high = min(low, lane(lows, i)), max(high, lane(highs, i))
    for at in range(whole, stop):
        low, high = min(low, item(columns, at)), max(high, item(columns, at))
    return low, high


@device_function
def quickselect(keys: np.ndarray, spare: np.ndarray, count: int, rank: int) -> tuple[float, int]:
    """The key of this rank, and how many of its equals rank below it. Both arrays are overwritten.

    The pivot is the median of a pseudo-random key, the middle one and the last.
    """
    seed = count
    while True:
        seed = (seed * 1103515245 + 12345) & 0x7FFFFFFF
        a, b = item(keys, seed * count >> 31), item(keys, count // 2)
        pivot = max(min(a, b), min(max(a, b), item(keys, count - 1)))
        below, above = 0, 0
        for i in range(count):
            key = item(keys, i)
            put(keys, below, key)
            put(spare, above, key)
            below, above = below + (key < pivot), above + (key > pivot)
        if rank < below:
            count = below
        elif rank >= count - above:
            keys, spare, count, rank = spare, keys, above, rank - (count - above)
        else:
            return pivot, rank - below


@inlined
def distances_to_row(tree: KDTree, queries: KDTree, start: int, row: int) -> Any:
    """The vector of distances from the leaf of `queries` that begins at `start` to a row."""
    (width, stride), distances = queries.columns.shape, splat(0.0, LEAF)
    for j in range(width):
        x = load(queries.columns, j * stride + start, LEAF)
        difference = x - item(tree.columns, j * tree.columns.shape[1] + row)
        distances = accumulate_metric(tree.metric, distances, difference)
    return distances


@inlined
def distances_to_box(tree: KDTree, queries: KDTree, start: int, node: int) -> Any:
    """The same to a node's box. No row of the node is nearer, even after rounding."""
    (width, stride), distances = queries.columns.shape, splat(0.0, LEAF)
    for j in range(width):
        x, at = load(queries.columns, j * stride + start, LEAF), 2 * (node * width + j)
        outside = maximum(item(tree.boxes, at) - x, x - item(tree.boxes, at + 1))
        distances = accumulate_metric(tree.metric, distances, maximum(outside, 0.0))
    return distances


@inlined
def nearer_child(tree: KDTree, queries: KDTree, query: int, node: int) -> int:
    """The child of a node whose box is nearer to a row of `queries`, by Euclidean distance."""
    (width, stride), lead = queries.columns.shape, 0.0
    for j in range(width):
        x, at = item(queries.columns, j * stride + query), 2 * (2 * node * width + j)
        left = max(item(tree.boxes, at) - x, x - item(tree.boxes, at + 1), 0.0)
        at += 2 * width
        right = max(item(tree.boxes, at) - x, x - item(tree.boxes, at + 1), 0.0)
        lead += left * left - right * right
    return 2 * node + (lead > 0)


@inlined
def begin_walk(tree: KDTree, stack: np.ndarray, start: int, own: bool) -> int:
    """Stack nodes that cover the tree, for a depth-first walk, and return the top's place.

    A leaf of the tree's `own` begins with itself, and then the siblings of its path.
    """
    node, top = len(tree.boxes) // 2 + start // LEAF if own else 1, 0
    while node >> top > 1:
        top += 1
    for up in range(top):
        put(stack, top - 1 - up, (node >> up) ^ 1)
    put(stack, top, node)
    return top


@inlined
def descend(
    tree: KDTree, queries: KDTree, query: int, node: int, stack: np.ndarray, top: int
) -> int:
    """Stack a node's children, if it has any, with that nearer to `query` on top."""
    if 2 * node >= len(tree.boxes):
        return top
    nearer = nearer_child(tree, queries, query, node)
    put(stack, top + 1, nearer ^ 1)
    put(stack, top + 2, nearer)
    return top + 2


@inlined
def rows_of(tree: KDTree, node: int) -> range:
    """The rows of a leaf. Any other node has none of its own."""
    begin = (node - len(tree.boxes) // 2) * LEAF
    return range(begin, min(begin + LEAF, tree.size) if begin >= 0 else begin)


@inlined
def own_rows(start: int, own: bool) -> Any:
    """Which row of the searched tree each query is. Unless the tree is their `own`, none."""
    return iota(LEAF) + (start if own else -LEAF)
