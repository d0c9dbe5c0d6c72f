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
from fastcluster_engine.kernels.runtime.jit import device_function, inlined, kernel
from fastcluster_engine.kernels.runtime.simd import (
    bits,
    item,
    lane,
    load,
    lowest_bit,
    put,
    splat,
    store,
    where,
)

NOT_OFFERED = 2**31 - 1
"""The number of a row that is nobody's neighbour, and of an empty place in a list."""
_MAX_SORTED = 40
"""Speed knob: longer lists are binary heaps, which make 200 neighbours three times as fast."""
_enlist = lanewise_enlist(LEAF)


class Offered(NamedTuple):
    """A tree, and the numbers by which its rows are reported and their ties broken."""

    tree: KDTree
    numbers: np.ndarray
    """int32, in the tree's order."""
    least: np.ndarray
    """The least number in each node, by which a node of tied rows is pruned."""

    @classmethod
    def of(cls, tree: KDTree, numbers: np.ndarray) -> "Offered":
        return cls(tree, numbers, least_by_node(tree, numbers, NOT_OFFERED))


class _Scratch(NamedTuple):
    stack: np.ndarray
    keys: np.ndarray
    """(k, LEAF): the lists so far, with `found`. The last is the greatest: a heap's root."""
    found: np.ndarray


def knn(
    offered: Offered,
    asking: KDTree,
    ceilings: np.ndarray,
    k: int,
    places: np.ndarray,
    threads: int | None,
    kept: int | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """The numbers and reduced distances of the k nearest, or of only the last `kept` of them.

    Row i of `asking` looks no farther than `ceilings[i]`, which is padded with -1, and its list
    goes to row `places[i]`. If `asking` is the offered tree, no row finds itself.
    """
    shape, own = (asking.size, kept or k), asking is offered.tree
    found, keys = np.empty(shape, np.int32), np.empty(shape)
    for_leaves(
        lambda *rest: _search(offered, asking, own, ceilings, places, found, keys, *rest),
        asking,
        offered.tree.search_cost + 3000 * k,
        threads,
        lambda: _Scratch(new_stack(), aligned((k, LEAF), np.float64), aligned((k, LEAF), np.int32)),
    )
    return found, keys


def ceilings(tree: KDTree, asking: KDTree, k: int, threads: int | None) -> np.ndarray:
    """Bounds on the k-th distances. With none, queries far apart would keep most nodes open."""
    out = asking.padded(np.inf, -1.0)
    if asking is not tree and k <= tree.size:
        for_leaves(
            lambda _, *span: _find_ceilings(tree, asking, k, out, *span), asking, 4e3, threads
        )
    return out


@kernel
def _find_ceilings(
    tree: KDTree, asking: KDTree, k: int, out: np.ndarray, first: int, last: int
) -> None:
    """The distance from each query to the far corner of the least node near it with k rows."""
    (width, stride), leaves = asking.columns.shape, len(tree.boxes) // 2
    for query in range(first * LEAF, min(last * LEAF, asking.size)):
        node, span = 1, leaves * LEAF // 2
        while node < leaves:
            child = nearer_child(tree, asking, query, node)
            if min(span, tree.size - (child * span - leaves * LEAF)) < k:
                break
            node, span = child, span // 2
        distance = splat(0.0, 2)
        for j in range(width):
            x, at = item(asking.columns, j * stride + query), 2 * (node * width + j)
            farther = max(x - item(tree.boxes, at), item(tree.boxes, at + 1) - x)
            distance = accumulate_metric(tree.metric, distance, splat(farther, 2))
        put(out, query, lane(distance, 0))


@inlined
def _entering(lists: _Scratch, distances: Any, number: int) -> int:
    """The lanes in which a row of this number, at these distances, beats the last of the list."""
    at = lists.keys.size - LEAF
    last = load(lists.keys, at, LEAF)
    ties = (distances == last) & (load(lists.found, at, LEAF) > number)
    return bits((distances < last) | ties)


@device_function
def _replace_root(lists: _Scratch, i: int, size: int, key: float, number: int) -> None:
    """Sift a pair down lane i's heap of `size`, whose node h is h places before the last."""
    root, node = lists.keys.size - LEAF + i, 0
    while 2 * node + 1 < size:
        left, right = root - (2 * node + 1) * LEAF, root - min(2 * node + 2, size - 1) * LEAF
        rightwards = _is_after(lists, right, item(lists.keys, left), item(lists.found, left))
        child = left - rightwards * LEAF
        if not _is_after(lists, child, key, number):
            break
        put(lists.keys, root - node * LEAF, item(lists.keys, child))
        put(lists.found, root - node * LEAF, item(lists.found, child))
        node = 2 * node + 1 + rightwards
    put(lists.keys, root - node * LEAF, key)
    put(lists.found, root - node * LEAF, number)


@inlined
def _is_after(lists: _Scratch, at: int, key: float, number: int) -> bool:
    its = item(lists.keys, at)
    return (its > key) | ((its == key) & (item(lists.found, at) > number))


@inlined
def _pop(lists: _Scratch, i: int, size: int) -> tuple[float, int]:
    """Take the greatest of the `size` pairs that are left in lane i."""
    k = len(lists.keys)
    at = (size - 1 if k <= _MAX_SORTED else k - 1) * LEAF + i
    key, number, leaf = item(lists.keys, at), item(lists.found, at), (k - size) * LEAF + i
    if k > _MAX_SORTED:
        _replace_root(lists, i, size - 1, item(lists.keys, leaf), item(lists.found, leaf))
    return key, number


@kernel
def _search(
    offered: Offered,
    asking: KDTree,
    own: bool,
    ceilings: np.ndarray,
    places: np.ndarray,
    found: np.ndarray,
    keys: np.ndarray,
    lists: _Scratch,
    first: int,
    last: int,
) -> None:
    tree, k, kept = offered.tree, len(lists.keys), keys.shape[1]
    for start in range(first * LEAF, last * LEAF, LEAF):
        for at in range(0, k * LEAF, LEAF):
            store(lists.keys, at, load(ceilings, start, LEAF))
            store(lists.found, at, splat(np.int32(NOT_OFFERED), LEAF))
        selves, top = own_rows(start, own), begin_walk(tree, lists.stack, start, own)
        while top >= 0 and bits(load(ceilings, start, LEAF) >= 0.0):
            node, top = item(lists.stack, top), top - 1
            least = item(offered.least, node)
            if least == NOT_OFFERED:
                continue
            if not _entering(lists, distances_to_box(tree, asking, start, node), least):
                continue
            top = descend(tree, asking, start, node, lists.stack, top)
            for row in rows_of(tree, node):
                number = item(offered.numbers, row)
                distances = where(selves == row, np.nan, distances_to_row(tree, asking, start, row))
                lanes = _entering(lists, distances, number) if number != NOT_OFFERED else 0
                if lanes and k <= _MAX_SORTED:
                    _enlist(lists.keys, lists.found, distances, number)
                    continue
                while lanes:
                    i, lanes = lowest_bit(lanes), lanes & (lanes - 1)
                    _replace_root(lists, i, k, lane(distances, i), number)
        for i in range(min(LEAF, asking.size - start)):
            to = (item(places, start + i) + 1) * kept - k
            for rank in range(k - 1, k - kept - 1, -1):
                key, number = _pop(lists, i, rank + 1)
                put(found, to + rank, -1 if number == NOT_OFFERED else number)
                put(keys, to + rank, np.inf if number == NOT_OFFERED else key)
