"""The bookkeeping of bisecting k-means, in compiled loops that make no temporary arrays."""

import numpy as np

from fastcluster_engine.kernels.draws import uniforms
from fastcluster_engine.kernels.runtime.jit import inlined, kernel

_uniform = inlined(uniforms)


@kernel
def relabel(table: np.ndarray, labels: np.ndarray, out: np.ndarray) -> None:
    """Set `out` to `table[labels]`."""
    for row in range(len(labels)):
        out[row] = table[np.uintp(labels[row])]


@kernel
def go_down(nodes: np.ndarray, first: int, labels: np.ndarray) -> None:
    """Turn each label into the node `first + label`, or if it is -1 into the row's old node."""
    for row in range(len(labels)):
        node = nodes[row]
        labels[row] = node if labels[row] < 0 else first + labels[row]


@kernel
def add_costs(nodes: np.ndarray, squares: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    """Add each row's cost to `out[node, 0]`, and one to `out[node, 1]`. No `weights` means ones."""
    for row in range(len(nodes)):
        node = np.uintp(nodes[row])
        out[node, 0] += squares[row] * (weights[row] if len(weights) else 1.0)
        out[node, 1] += 1


@kernel
def sample(
    nodes: np.ndarray,
    squares: np.ndarray,
    weights: np.ndarray,
    rates: np.ndarray,
    key: int,
    first: int,
    out: np.ndarray,
) -> int:
    """List rows in `out`, as far as they fit, and return how many were drawn.

    A row is drawn with the chance weight * (rates[node, 0] + square * rates[node, 1]).
    """
    count = 0
    for row in range(len(nodes)):
        node = np.uintp(nodes[row])
        chance = rates[node, 0] + squares[row] * rates[node, 1]
        chance *= weights[row] if len(weights) else 1.0
        if _uniform(key, np.uint64(first + row)) <= chance:
            if count < len(out):
                out[count] = row
            count += 1
    return count


@kernel
def race(groups: np.ndarray, speeds: np.ndarray, fastest: np.ndarray, winners: np.ndarray) -> None:
    """Set `winners[g]` to the last fastest row of each group that has one. `fastest` is zeros."""
    for row in range(len(groups)):
        g = np.uintp(groups[row])
        if speeds[row] >= fastest[g]:
            fastest[g], winners[g] = speeds[row], row
