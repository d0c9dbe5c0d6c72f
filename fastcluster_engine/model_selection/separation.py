"""Whether k-means found clusters with space between them, or cut one in pieces.

Two clusters' *separation* is the distance between their centres, over the sum of their rows'
standard deviations along that line. The halves of a Gaussian have 1.3, those of a box 1.7, and two
Gaussians that are s standard deviations apart have about s / 2.

A *valley* is a stretch midway on that line where rows are sparser than at both centres. Rows with
one peak have none, whether they are flat or skewed.
"""

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.special import xlogy

from fastcluster_engine.algorithms.sampling import host_weights, require_resident
from fastcluster_engine.blocks.protocol import Blocks
from fastcluster_engine.kernels.protocol.moments import DOUBLE

TOUCHING = 1.9
"""Pieces of one cluster have a separation below this, whether it is round, long or flat."""
_VALLEY_DENSITY, _VALLEY_ERRORS = 0.7, 2.5
"""A valley has under 0.7 of either centre's density, as between Gaussians 3 deviations apart.
It counts from 2.5 standard errors."""


def count_groups(rows: Blocks, labels: np.ndarray, centres: np.ndarray, separation: float) -> int:
    """How many clusters are left when those within `separation` are joined. Rows are in memory."""
    deviations, sizes = np.zeros((len(centres), len(centres))), np.zeros(len(centres))
    for own in np.unique(labels[labels >= 0]):
        members = rows.subset(np.flatnonzero(labels == own))
        places, weights = _places(members, centres, own), host_weights(members)
        offsets = places - np.average(places, axis=0, weights=weights)
        deviations[own] = np.sqrt(np.average(offsets * offsets, axis=0, weights=weights))
        sizes[own] = len(places)
    # A few rows can be divided cleanly by chance, and two always can.
    both = np.add.outer(sizes, sizes)
    touching = separation * (deviations + deviations.T) >= (both - 2) / (both + 2)
    return int(connected_components(touching, directed=False)[0])


def has_valley(rows: Blocks, centres: np.ndarray) -> bool:
    """Whether there is one between two centres. The rows are in memory, and of equal weight."""
    return valley_depth(_places(rows, centres, 0)[:, 1], 0, 1) >= _VALLEY_ERRORS


def valley_depth(places: np.ndarray, low: float, high: float) -> float:
    """By how many standard errors places are sparser midway than at both ends; 0 if no valley.

    It is the root of the binomial likelihood ratio statistic, for windows of a third of the way.
    """
    middles = np.linspace(low, high, 3)[:, None]
    left, dip, right = (abs(places - middles) <= (high - low) / 6).sum(axis=1)
    if not (high > low and dip < _VALLEY_DENSITY * (peak := min(left, right))):
        return 0
    even = (dip + peak) / 2
    return float(np.sqrt(2 * (xlogy(dip, dip / even) + xlogy(peak, peak / even))))


def _places(rows: Blocks, centres: np.ndarray, own: int) -> np.ndarray:
    """Each row's place on the line from the `own` centre (0) to each other one (1)."""
    kernels = rows.kernels
    squares, between_centres = (
        kernels.to_host(kernels.distance_matrix(each, kernels.to_device(centres), DOUBLE, False))
        for each in (require_resident(rows).rows, kernels.prepare(centres))
    )
    lengths = np.where(between_centres[own] > 0, between_centres[own], np.inf)
    return 0.5 + (squares[:, [own]] - squares) / (2 * lengths)
