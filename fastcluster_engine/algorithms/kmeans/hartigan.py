"""Hartigan's method (Hartigan, 1975) under random swaps (Fränti, 2018).

When clusters have few rows, it leaves local optima that Lloyd's algorithm cannot.
"""

import numpy as np

from fastcluster_engine.kernels.runtime.jit import device_function, inlined, kernel

# These change results.
_MAX_SWEEPS = 30
_CLEARLY_LESS = 1 - 1e-9
"""Keeps rounding from moving a row, or from emptying a cluster."""

Partition = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Each row's int64 label, and each cluster's centre and weight."""


@inlined
def _sqdist(rows: np.ndarray, i: int, centres: np.ndarray, c: int) -> float:
    total = 0.0
    for j in range(rows.shape[1]):
        difference = rows[np.uintp(i), j] - centres[np.uintp(c), j]
        total += difference * difference
    return total


@device_function
def _join(rows: np.ndarray, i: int, weight: float, partition: Partition, c: int) -> None:
    _, centres, sizes = partition
    sizes[c] += weight
    for j in range(rows.shape[1]):
        centres[c, j] += (rows[i, j] - centres[c, j]) * (weight / sizes[c])


@device_function
def _assign(rows: np.ndarray, weights: np.ndarray, partition: Partition) -> None:
    labels, centres, sizes = partition
    for i in range(len(rows)):
        least, best = np.inf, 0
        for c in range(len(centres)):
            square = _sqdist(rows, i, centres, c)
            if square < least:
                least, best = square, c
        labels[i] = best
    for c in range(len(centres)):
        sizes[c] = 0
    for i in range(len(rows)):
        _join(rows, i, weights[i], partition, labels[i])


@device_function
def _transfer(rows: np.ndarray, weights: np.ndarray, partition: Partition) -> float:
    """Move each row to where it costs least, counting how both means move. Returns the inertia."""
    labels, centres, sizes = partition
    for _ in range(_MAX_SWEEPS):
        moved, inertia = False, 0.0
        for i in range(len(rows)):
            own = best = labels[i]
            weight, square = weights[i], _sqdist(rows, i, centres, own)
            inertia += weight * square
            if weight >= sizes[own] * _CLEARLY_LESS:
                continue
            least = square * sizes[own] / (sizes[own] - weight)
            for c in range(len(centres)):
                cost = _sqdist(rows, i, centres, c) * sizes[c]
                if cost < least * _CLEARLY_LESS * (sizes[c] + weight) and c != own:
                    best, least = c, cost / (sizes[c] + weight)
            if best != own:
                _join(rows, i, -weight, partition, own)
                _join(rows, i, weight, partition, best)
                labels[i], moved = best, True
        if not moved:
            break
    return inertia


@kernel
def swap_randomly(
    rows: np.ndarray, weights: np.ndarray, swaps: np.ndarray, scratch: Partition, best: np.ndarray
) -> None:
    """Improve the centres `best` in place. Weights are above zero.

    After a first try of the centres as they are, each of `swaps` puts a centre on a row. Hartigan's
    method follows, and its result is kept if it is the best so far.
    """
    centres, least = scratch[1], np.inf
    for trial in range(-1, len(swaps)):
        for c in range(len(best)):
            swapped = trial >= 0 and c == swaps[trial, 0]
            for j in range(best.shape[1]):
                centres[c, j] = rows[swaps[trial, 1], j] if swapped else best[c, j]
        _assign(rows, weights, scratch)
        inertia = _transfer(rows, weights, scratch)
        if inertia < least * _CLEARLY_LESS:
            least = inertia
            for c in range(len(best)):
                for j in range(best.shape[1]):
                    best[c, j] = centres[c, j]
