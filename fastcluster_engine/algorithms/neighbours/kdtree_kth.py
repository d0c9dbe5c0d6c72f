"""Each row's distance from its k-th nearest on a k-d tree, in time linear in k.

HDBSCAN asks for this with k in the hundreds, where keeping sorted lists is five times as slow. Each
lane gathers distances below its threshold, and selects the k least whenever it has twice that many.
"""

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
    new_stack,
    quickselect,
    rows_of,
)
from fastcluster_engine.kernels.runtime.jit import device_function, inlined, kernel
from fastcluster_engine.kernels.runtime.simd import (
    bits,
    item,
    load,
    lowest_bit,
    maximum,
    minimum,
    put,
    splat,
    store,
)

_MAX_SORTED = 100
"""Speed knob: up to this k the lanes keep sorted lists instead, which saves a third of the spanning
tree of a million rows of two columns."""


class _Scratch(NamedTuple):
    stack: np.ndarray
    gathered: np.ndarray
    """(LEAF, 2 k + LEAF), of which lane i has `sizes[i]`; or, as (k, LEAF), the sorted lists."""
    sizes: np.ndarray
    measured: np.ndarray
    """(LEAF, LEAF): the distances from the rows of the leaf in hand."""
    keys: np.ndarray
    spare: np.ndarray


def kth_distances(tree: KDTree, k: int, threads: int | None) -> np.ndarray:
    """The reduced distances, in the tree's order. A row is the first of its own k nearest."""
    out, room = tree.padded(np.inf, -1.0), 2 * k + LEAF
    for_leaves(
        lambda *rest: _search(tree, k, out, *rest),
        tree,
        tree.search_cost + 2000 * k,
        threads,
        lambda: _Scratch(
            stack=new_stack(),
            gathered=np.empty((LEAF, room)),
            sizes=np.empty(LEAF, np.int64),
            measured=np.empty((LEAF, LEAF)),
            keys=np.empty(room),
            spare=np.empty(room),
        ),
    )
    return out[: tree.size]


@device_function
def _select(own: _Scratch, i: int, k: int) -> float:
    """Keep the k least of lane i's distances, and return the greatest of those."""
    first, size, kept = i * len(own.keys), item(own.sizes, i), 0
    for at in range(size):
        put(own.keys, at, item(own.gathered, first + at))
    kth = quickselect(own.keys, own.spare, size, k - 1)[0]
    for at in range(size):
        distance = item(own.gathered, first + at)
        put(own.gathered, first + kept, distance)
        kept += distance < kth
    for at in range(kept, k):
        put(own.gathered, first + at, kth)
    put(own.sizes, i, k)
    return kth


@inlined
def _insert(own: _Scratch, count: int, k: int) -> Any:
    """Enter the measured rows in the sorted lists, and return their last distances."""
    for row in range(count):
        distances = load(own.measured, row * LEAF, LEAF)
        for at in range(0, k * LEAF, LEAF):
            old = load(own.gathered, at, LEAF)
            store(own.gathered, at, minimum(distances, old))
            distances = maximum(distances, old)
    return load(own.gathered, (k - 1) * LEAF, LEAF)


@kernel
def _search(
    tree: KDTree, k: int, thresholds: np.ndarray, own: _Scratch, first: int, last: int
) -> None:
    for start in range(first * LEAF, last * LEAF, LEAF):
        store(own.sizes, 0, splat(0, LEAF))
        for at in range(0, k * LEAF, LEAF):
            store(own.gathered, at, splat(np.inf, LEAF))
        top = begin_walk(tree, own.stack, start, True)
        while top >= 0:
            node, top, limits = item(own.stack, top), top - 1, load(thresholds, start, LEAF)
            lanes = bits(distances_to_box(tree, tree, start, node) < limits)
            if not lanes:
                continue
            top, count = descend(tree, tree, start, node, own.stack, top), 0
            for row in rows_of(tree, node):
                distances = distances_to_row(tree, tree, start, row)
                store(own.measured, count * LEAF, distances)
                count += bits(distances < limits) != 0
            if k <= _MAX_SORTED:
                store(thresholds, start, minimum(_insert(own, count, k), limits))
                continue
            while lanes and count:
                i, lanes = lowest_bit(lanes), lanes & (lanes - 1)
                size, limit = item(own.sizes, i), item(thresholds, start + i)
                for at in range(i, count * LEAF, LEAF):
                    put(own.gathered, i * len(own.keys) + size, item(own.measured, at))
                    size += item(own.measured, at) < limit
                put(own.sizes, i, size)
                if size >= 2 * k:
                    put(thresholds, start + i, _select(own, i, k))
        if k > _MAX_SORTED:
            for i in range(min(LEAF, tree.size - start)):
                put(thresholds, start + i, _select(own, i, k))
