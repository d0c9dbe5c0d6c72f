"""The bookkeeping of bisecting k-means, in one sweep each and with no array to spare."""

import numpy as np

from fastcluster_engine.kernels.draws import uniforms
from fastcluster_engine.kernels.jit import inlined, kernel

_uniform = inlined(uniforms)
_SHORT = 1 / 16
"""A squared move of two centres, over their squared gap."""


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
def tally(nodes: np.ndarray, squares: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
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
def move_pairs(
    found: np.ndarray,
    tolerance: float,
    momentum: float,
    live: np.ndarray,
    means: np.ndarray,
    centres: np.ndarray,
) -> int:
    """Give the `live` pairs of `centres` and `means` the means just `found`, and some momentum.

    `found` starts at the first live pair. Those whose centres were not within `tolerance` of them
    stay listed. Returns how many.
    """
    count, width, first = 0, found.shape[1], live[0]
    for slot in range(len(live)):
        g, shift, stride, gap = live[slot], 0.0, 0.0, 0.0
        at = 2 * (g - first)
        for j in range(width):
            a, b = found[at, j], found[at + 1, j]
            shift += (a - centres[2 * g, j]) ** 2 + (b - centres[2 * g + 1, j]) ** 2
            stride += (a - means[2 * g, j]) ** 2 + (b - means[2 * g + 1, j]) ** 2
            gap += (a - b) ** 2
        # A short stride leaves each mean on its own side, so that neither side is emptied.
        push = momentum if shift > tolerance and stride < _SHORT * gap else 0.0
        for side in range(2):
            new, mean, centre = found[at + side], means[2 * g + side], centres[2 * g + side]
            for j in range(width):
                centre[j], mean[j] = new[j] + push * (new[j] - mean[j]), new[j]
        live[count] = g
        count += shift > tolerance
    return count
