"""Union-find with path halving, for compiled code.

Tarjan and van Leeuwen, "Worst-case analysis of set union algorithms" (1984).

The sets are an integer array of `parents`, in which a root is its own parent.
"""

import numpy as np

from fastcluster_engine.kernels.runtime.jit import inlined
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
