"""A k-d tree that finds each row's nearest in another component, a leaf of rows at a time.

The tree is a heap: node 1 is the root, and node i has the children 2 i and 2 i + 1. Leaves fill
from the left. A leaf's rows search together, one to a lane, so a node costs one test for them all.
"""

from typing import Any, NamedTuple

import numpy as np

from fastcluster_engine.algorithms.hierarchy.components import Edges
from fastcluster_engine.kernels.generic.exact_distance import accumulate_metric
from fastcluster_engine.kernels.runtime.jit import device_function, inlined, kernel
from fastcluster_engine.kernels.runtime.simd import (
    bits,
    item,
    lane,
    load,
    lowest_bit,
    maximum,
    minimum,
    put,
    splat,
    store,
    where,
)

LEAF = 16
"""Rows in a leaf."""
_MIXED = -1


class Tree(NamedTuple):
    """Rows in the order of the leaves."""

    metric: int
    size: int
    columns: np.ndarray
    """(d, size + LEAF)."""
    boxes: np.ndarray
    """(nodes, d, 2): least and greatest values. A node with no rows has infinity, then minus it."""
    owners: np.ndarray
    """The component that has all of a node's rows, if one does."""


@inlined
def _extent(columns: np.ndarray, start: int, stop: int) -> tuple[float, float]:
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
def _select(keys: np.ndarray, spare: np.ndarray, count: int, rank: int) -> tuple[float, int]:
    """The key of this rank, and how many of its equals rank below it. Both arrays are overwritten.

    This is quickselect, with no branch on the keys.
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


@kernel
def split_nodes(
    level: int, boxes: np.ndarray, given: Any, out: Any, scratch: Any, first: int, last: int
) -> None:
    """Box the nodes `first:last` of a level, and halve each along its widest side.

    `given` and `out` are columns and their rows' numbers. `scratch` has two floats and an int32 for
    each row. Leaves are only boxed.
    """
    (columns, numbers), (width, stride) = given, given[0].shape
    span = LEAF * (len(boxes) >> (level + 1))
    for node in range((1 << level) + first, (1 << level) + last):
        start = (node - (1 << level)) * span
        count, widest, side = min(span, len(numbers) - start), -1.0, 0
        for j in range(width):
            low, high = _extent(columns, j * stride + start, j * stride + start + count)
            boxes[node, j, 0], boxes[node, j, 1] = low, high
            if high - low > widest:
                widest, side = high - low, j * stride + start
        if span == LEAF:
            continue
        keys, places = scratch[0][start:], scratch[2][start:]
        for i in range(count):
            put(keys, i, item(columns, side + i))
        half = span // 2
        pivot, ties = (
            _select(keys, scratch[1][start:], count, half) if count > half else (np.inf, 0)
        )
        left, right = start, start + half
        for i in range(count):
            key = item(columns, side + i)
            goes_left = (key < pivot) | ((key == pivot) & (ties > 0))
            place = right + ((left - right) & -np.intp(goes_left))
            put(places, i, place)
            put(out[1], place, item(numbers, start + i))
            left, right, ties = left + goes_left, right + 1 - goes_left, ties - (key == pivot)
        for j in range(width):
            for i in range(count):
                put(out[0], j * stride + item(places, i), item(columns, j * stride + start + i))


@kernel
def mark_owners(tree: Tree, components: np.ndarray) -> None:
    """Fill `tree.owners`. `components` has LEAF entries of padding."""
    leaves = len(tree.owners) // 2
    for leaf in range(-(-tree.size // LEAF)):
        own = item(components, leaf * LEAF)
        mixed = bits(load(components, leaf * LEAF, LEAF) != own)
        put(tree.owners, leaves + leaf, _MIXED if mixed else own)
    for node in range(leaves - 1, 0, -1):
        own = item(tree.owners, 2 * node)
        put(tree.owners, node, own if own == item(tree.owners, 2 * node + 1) else _MIXED)


@inlined
def _to_box(tree: Tree, metric: int, start: int, node: int) -> Any:
    """A gap that none from a leaf's rows to a node's can be below, even after rounding."""
    (width, stride), gap = tree.columns.shape, splat(0.0, LEAF)
    for j in range(width):
        x, at = load(tree.columns, j * stride + start, LEAF), 2 * (node * width + j)
        outside = maximum(item(tree.boxes, at) - x, x - item(tree.boxes, at + 1))
        gap = accumulate_metric(metric, gap, maximum(outside, 0.0))
    return gap


@inlined
def _is_right_nearer(tree: Tree, start: int, node: int) -> bool:
    (width, stride), lead = tree.columns.shape, 0.0
    for j in range(width):
        x, at = item(tree.columns, j * stride + start), 2 * (2 * node * width + j)
        left = max(item(tree.boxes, at) - x, x - item(tree.boxes, at + 1), 0.0)
        at += 2 * width
        right = max(item(tree.boxes, at) - x, x - item(tree.boxes, at + 1), 0.0)
        lead += left * left - right * right
    return lead > 0


@kernel
def search_leaves(
    tree: Tree, edges: Edges, shortest: np.ndarray, first: int, last: int, scratch: Any
) -> None:
    """Renew the one-entry lists in the leaves `first:last` that could beat their component's edge.

    A row that finds nothing below that edge lists no row, and the least gap that it did not rule
    out. All arrays by row have LEAF entries of padding.
    """
    (stack, limits), (width, stride), metric = scratch, tree.columns.shape, tree.metric
    leaves, recent, recent_best = len(tree.owners) // 2, -1, np.inf
    for start in range(first * LEAF, last * LEAF, LEAF):
        own, floors = load(edges.components, start, LEAF), load(edges.gaps, start, LEAF)
        present = min(LEAF, tree.size - start)
        for i in range(LEAF):
            component = item(edges.components, start + min(i, present - 1))
            limit = min(item(shortest, component), recent_best if component == recent else np.inf)
            put(limits, i, limit if i < present else 0.0)
        listed = load(edges.found, start, LEAF)
        asking = (listed < 0) & (floors < load(limits, 0, LEAF))
        if not bits(asking):
            continue
        limit, beyond = where(asking, load(limits, 0, LEAF), 0.0), splat(np.inf, LEAF)
        leaf, depth = leaves + start // LEAF, 0
        while leaf >> depth > 1:
            depth += 1
        for up in range(depth):
            put(stack, depth - 1 - up, (leaf >> up) ^ 1)
        put(stack, depth, leaf)
        while depth >= 0:
            node = item(stack, depth)
            depth -= 1
            foreign = asking & (own != item(tree.owners, node))
            if not bits(foreign):
                continue
            gap = where(foreign, _to_box(tree, metric, start, node), np.inf)
            if not bits(gap < limit):
                beyond = minimum(gap, beyond)
            elif node < leaves:
                nearer = 2 * node + _is_right_nearer(tree, start, node)
                put(stack, depth + 1, nearer ^ 1)
                put(stack, depth + 2, nearer)
                depth += 2
            else:
                begin = (node - leaves) * LEAF
                for row in range(begin, min(begin + LEAF, tree.size)):
                    gap = splat(0.0, LEAF)
                    for j in range(width):
                        x = load(tree.columns, j * stride + start, LEAF)
                        gap = accumulate_metric(
                            metric, gap, x - item(tree.columns, j * stride + row)
                        )
                    gap = where(own != item(edges.components, row), gap, np.inf)
                    listed = where(gap < limit, row, listed)
                    limit, beyond = minimum(gap, limit), minimum(gap, beyond)
        store(edges.found, start, listed)
        store(edges.gaps, start, where(asking, beyond, floors))
        component = item(edges.components, start + present - 1)
        if component != recent:
            recent, recent_best = component, np.inf
        beyond = where(asking & (listed >= 0) & (own == recent), beyond, np.inf)
        while bits(beyond < recent_best):
            recent_best = lane(beyond, lowest_bit(bits(beyond < recent_best)))
