"""Rows listed by group, and which groups are worth several threads."""

import numpy as np

from fastcluster_engine.kernels.runtime.jit import kernel

# Speed knobs.
_MIN_SHARED_CYCLES = 400_000
"""A group whose pass is shorter goes to one thread."""
_MAX_UNSHARED_CYCLES = 4_000_000
"""A group whose pass is longer returns to Python after each, so that Ctrl-C is answered."""
TYPICAL_PASSES = 6
"""Roughly the work of a whole run, in passes over all of its rows."""


@kernel
def _list_by_group(groups: np.ndarray, edges: np.ndarray, order: np.ndarray) -> None:
    """A counting sort. `edges` holds zeros, and has two entries more than there are groups."""
    for row in range(len(groups)):
        edges[np.uintp(groups[row] + 2)] += 1
    edges[1] = 0
    for g in range(2, len(edges)):
        edges[g] += edges[g - 1]
    edges[0] = edges[-1]  # Rows of no group go last, which saves a branch.
    for row in range(len(groups)):
        at = np.uintp(groups[row] + 1)
        order[np.uintp(edges[at])] = row
        edges[at] += 1
    edges[0] = 0


def list_by_group(groups: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """`order` and `edges`: the rows of group g are `order[edges[g]:edges[g + 1]]`, ascending."""
    edges = np.zeros(count + 2, np.int64)
    order = np.empty(len(groups), np.int32 if len(groups) < 2**31 else np.int64)
    _list_by_group(groups, edges, order)
    return order, edges[:-1]


def by_cost(costs: np.ndarray, threads: int, uneven: float) -> tuple[list[int], np.ndarray]:
    """The groups for all threads to split together, and the rest, the dearest first.

    `costs` are the cycles of each group's pass. One is shared if that is more than `uneven` times a
    thread's share of what is left.
    """
    if costs.sum() < _MIN_SHARED_CYCLES:
        return [], np.arange(len(costs))
    costs = costs[order := np.argsort(-costs)]
    even = costs * threads <= uneven * costs[::-1].cumsum()[::-1]
    alone = (costs < _MIN_SHARED_CYCLES) | even & (costs <= _MAX_UNSHARED_CYCLES)
    large = int(alone.argmax()) if alone.any() else len(order)
    return order[:large].tolist(), order[large:]
