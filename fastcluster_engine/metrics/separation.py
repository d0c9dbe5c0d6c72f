"""Whether k-means found clusters with room between them, or cut one in pieces.

Two clusters' separation is the gap between their centres, over the sum of their standard deviations
along it. The halves of a Gaussian have 1.3, those of a box 1.7, and two Gaussians that are s
standard deviations apart have about s / 2.
"""

import numpy as np

from fastcluster_engine.algorithms.sampling import host_weights, only_block
from fastcluster_engine.blocks.protocol import Blocks

TOUCHING = 1.9
"""Pieces of one cluster are below this, whether it is round, long or flat."""


@np.errstate(divide="ignore", invalid="ignore")
def separations(rows: Blocks, labels: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """The (k, k) separations among rows in memory, without those labelled -1."""
    kernels, k, exact = rows.kernels, len(centres), np.dtype(float)
    placed, sizes = kernels.to_device(centres), np.bincount(labels + 1, minlength=k + 1)[1:]
    gaps = kernels.to_host(kernels.distance_matrix(kernels.prepare(centres), placed, exact, False))
    deviations = np.zeros((k, k))
    for own in np.flatnonzero(sizes):
        members = rows.subset(np.flatnonzero(labels == own))
        squares = kernels.distance_matrix(only_block(members).rows, placed, exact, False)
        squares, weights = kernels.to_host(squares), host_weights(members)
        along = (squares - squares[:, [own]]) / (2 * gaps[own])  # In gaps, from the midpoint.
        along -= np.average(along, axis=0, weights=weights)
        deviations[own] = np.sqrt(np.average(along * along, axis=0, weights=weights))
    # A few rows can be divided cleanly by chance, and two always can.
    both = np.add.outer(sizes, sizes)
    found = np.where(both > 2, (both - 2) / (both + 2) / (deviations + deviations.T), 0.0)
    np.fill_diagonal(found, np.inf)
    return found


def count_groups(separated: np.ndarray) -> int:
    """How many clusters are left when those that touch are joined."""
    from scipy.sparse.csgraph import connected_components

    return int(connected_components(separated < TOUCHING, directed=False)[0])
