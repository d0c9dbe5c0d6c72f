"""Union-find with path halving, for compiled code.

Tarjan and van Leeuwen, "Worst-case analysis of set union algorithms" (1984).

The sets are an integer array of `parents`, in which a root is its own parent.
"""

import numpy as np

from fastcluster_engine.kernels.runtime.atomics import exchange, latest
from fastcluster_engine.kernels.runtime.jit import device_function, inlined, kernel
from fastcluster_engine.kernels.runtime.simd import item, put


@inlined
def find_root(parents: np.ndarray, node: int) -> int:
    """The root of a node's set. The path to it is halved."""
    while item(parents, node) != node:
        put(parents, node, item(parents, item(parents, node)))
        node = item(parents, node)
    return node


@inlined
def unite(parents: np.ndarray, a: int, b: int) -> bool:
    """Join the sets of two nodes under the lower root. Returns whether they were apart."""
    first, second = find_root(parents, a), find_root(parents, b)
    put(parents, max(first, second), min(first, second))
    return first != second


@device_function
def shared_root(parents: np.ndarray, node: int) -> int:
    """`find_root` while other threads unite. It may since have stopped being a root."""
    parent = latest(parents, node)
    while parent != node:
        above = latest(parents, parent)
        if above != parent:  # Any ancestor will do, so a race here does no harm.
            put(parents, node, above)
        node, parent = parent, above
    return node


@device_function
def unite_shared(parents: np.ndarray, a: int, b: int) -> int:
    """`unite` for int32 sets that other threads unite too. Returns the root."""
    while True:
        a, b = shared_root(parents, a), shared_root(parents, b)
        low, high = np.int32(min(a, b)), np.int32(max(a, b))
        if a == b or exchange(parents, high, high, low):
            return min(a, b)


@kernel
def flatten(parents: np.ndarray) -> None:
    """Point each node at its root. No parent may be above its child."""
    for node in range(len(parents)):
        put(parents, node, item(parents, item(parents, node)))


@inlined
def number_sets(parents: np.ndarray) -> None:
    """Overwrite `parents` with each node's set, numbered from 0 in the order of their roots.

    No parent may be above its child, which `unite` ensures, so that it is numbered first.
    """
    count = 0
    for node in range(len(parents)):
        parent = item(parents, node)
        put(parents, node, count if parent == node else item(parents, parent))
        count += parent == node
