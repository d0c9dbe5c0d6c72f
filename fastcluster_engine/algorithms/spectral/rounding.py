"""Labels from a spectral embedding, by rotating it towards the axes. Each axis is a cluster."""

import numpy as np
from scipy import linalg

from fastcluster_engine.algorithms.spectral.graphs import membership
from fastcluster_engine.kernels.runtime.blas import factorise

_MOST_ROTATIONS = 100


def cluster_qr(coordinates: np.ndarray) -> np.ndarray:
    """Damle, Minden and Ying, "Simple, direct and efficient multi-way spectral clustering" (2019).

    A pivoted QR picks a row to stand for each cluster.
    """
    pivots = factorise(linalg.qr, coordinates.T, mode="r", pivoting=True)[1][: coordinates.shape[1]]
    return abs(coordinates @ linalg.polar(coordinates[pivots].T)[0]).argmax(axis=1)


def discretize(coordinates: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Yu and Shi, "Multiclass spectral clustering" (2003).

    It alternates between the axis nearest to each row's direction, and the rotation that best fits
    those. It starts from rows that are as nearly orthogonal as can be.
    """
    n, k = coordinates.shape
    directions = coordinates / np.linalg.norm(coordinates, axis=0)
    lengths = np.linalg.norm(directions, axis=1)
    directions /= np.where(lengths, lengths, 1)[:, None]
    chosen, overlaps = [rng.choice(np.flatnonzero(lengths))], np.where(lengths, 0, np.inf)
    while len(chosen) < k:
        overlaps += abs(directions @ directions[chosen[-1]])
        chosen.append(overlaps.argmin())
    labels = (directions @ directions[chosen].T).argmax(axis=1)
    for _ in range(_MOST_ROTATIONS):
        members = membership(labels, np.ones(n))
        members.resize(n, k)
        rotation = linalg.polar(members.T @ directions)[0].T
        last, labels = labels, (directions @ rotation).argmax(axis=1)
        if np.array_equal(last, labels):
            break
    return labels
