"""Pairing heaps (Fredman, Sedgewick, Sleator and Tarjan, 1986) for compiled code.

Any number of heaps share one array of nodes, so that none can run out of room. A heap is known by
its root, which has its least key, or by `NONE` if it is empty.
"""

import numpy as np

from fastcluster_engine.kernels.runtime.jit import device_function, inlined

NONE = -1
NODE = np.dtype(
    [("key", "f8"), ("child", "i4"), ("sibling", "i4"), ("before", "i4"), ("heap", "i4")],
    align=True,
)
"""`before` is the previous sibling, or a first child's parent. `heap` is the caller's to use."""


@inlined
def insert(nodes: np.ndarray, root: int, node: int, key: float) -> int:
    """Add a node that is in no heap, and return the new root."""
    nodes[node].key, nodes[node].child = key, NONE
    return _meld(nodes, root, node)


@device_function
def remove(nodes: np.ndarray, root: int, node: int) -> int:
    """Take any node out of the heap, and return the new root."""
    if node == root:
        return _meld_children(nodes, node)
    before, after = nodes[node].before, nodes[node].sibling
    if nodes[before].child == node:
        nodes[before].child = after
    else:
        nodes[before].sibling = after
    if after != NONE:
        nodes[after].before = before
    return _meld(nodes, root, _meld_children(nodes, node))


@inlined
def _meld(nodes: np.ndarray, first: int, second: int) -> int:
    """Join two heaps. A root's `sibling` and `before` are never read."""
    if first == NONE or second == NONE:
        return max(first, second)
    if nodes[second].key < nodes[first].key:
        first, second = second, first
    child = nodes[first].child
    nodes[first].child, nodes[second].before, nodes[second].sibling = second, first, child
    if child != NONE:
        nodes[child].before = second
    return first


@inlined
def _meld_children(nodes: np.ndarray, node: int) -> int:
    """Meld them in pairs from the left, and then the pairs from the right."""
    first, pairs, root = nodes[node].child, NONE, NONE
    while first != NONE:
        second = nodes[first].sibling
        rest = NONE if second == NONE else nodes[second].sibling
        pair = _meld(nodes, first, second)
        nodes[pair].sibling, pairs, first = pairs, pair, rest
    while pairs != NONE:
        pair, pairs = pairs, nodes[pairs].sibling
        root = _meld(nodes, root, pair)
    return root
