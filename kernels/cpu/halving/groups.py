"""Rows listed by group, and which groups are worth several threads."""

import numpy as np

from fastcluster_engine.kernels.jit import kernel

_WORTH_SHARING, _LONGEST_PASS = 200_000, 4_000_000
"""Cycles. A group whose pass takes longer is split a pass at a time, so that Ctrl-C is answered."""
_UNEVEN = 1.3
"""A group with more than so many threads' shares of the rows is split by all threads."""
PASSES = 6
"""Roughly the work of a split, in passes over all of its rows."""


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


def by_size(edges: np.ndarray, cost: float, threads: int) -> tuple[list[int], np.ndarray]:
    """The groups for all threads to split together, and the rest, the largest first.

    A row takes `cost` cycles in a pass.
    """
    if edges[-1] * cost < _WORTH_SHARING:
        return [], np.arange(len(edges) - 1)
    sizes = edges[1:] - edges[:-1]
    order = np.argsort(-sizes)
    costs = sizes[order] * cost
    left = costs[::-1].cumsum()[::-1]
    alone = (costs <= _LONGEST_PASS) & (costs * threads <= _UNEVEN * left) | (
        costs < _WORTH_SHARING
    )
    large = int(alone.argmax()) if alone.any() else len(order)
    return order[:large].tolist(), order[large:]
