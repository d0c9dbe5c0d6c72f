"""Whether k-means found clusters with space between them, or cut one in pieces.

Both measures look at two clusters' rows along the line between their centres.

Their *separation* is the distance between the centres, over the sum of the standard deviations. The
halves of a Gaussian have 1.3, those of a box 1.7, and two Gaussians that are s standard deviations
apart have about s / 2.

A *valley* is a stretch of the line where rows are sparser than at both centres. Rows with one peak
have none, however skewed they are.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fastcluster_engine.algorithms.sampling import host_weights, require_resident
from fastcluster_engine.blocks.protocol import Blocks

TOUCHING = 1.9
"""Pieces of one cluster have a separation below this, whether it is round, long or flat."""
_VALLEY_DENSITY, _VALLEY_ERRORS = 0.8, 3.0
"""A valley has less than 0.8 of either centre's density, by 3 standard errors."""
_PEAK_DEVIATIONS = 1.5
"""A centre's density is taken within 1.5 standard deviations, and at most a sixth of the line."""


@dataclass(frozen=True)
class Partition:
    """Rows in memory, each labelled with its nearest centre or with -1."""

    rows: Blocks
    labels: np.ndarray
    centres: np.ndarray

    @np.errstate(divide="ignore", invalid="ignore")
    def separations(self) -> np.ndarray:
        """The (k, k) separations of every two clusters."""
        k = len(self.centres)
        deviations, sizes = np.zeros((k, k)), np.zeros(k)
        for own, places, weights in self._lines():
            deviations[own], sizes[own] = _deviations(places, weights), len(places)
        # A few rows can be divided cleanly by chance, and two always can.
        both = np.add.outer(sizes, sizes)
        found = np.where(both > 2, (both - 2) / (both + 2) / (deviations + deviations.T), 0.0)
        np.fill_diagonal(found, np.inf)
        return found

    @np.errstate(divide="ignore", invalid="ignore")
    def has_one_peak(self) -> bool:
        """Whether each cluster leads to the heaviest, through heavier ones, across no valley."""
        k = len(self.centres)
        # Weights, and their squares, near the centre and beyond a sixth and a third of the line.
        (near, sixth, third), widths, sizes = np.zeros((3, 2, k, k)), np.ones((k, k)), np.zeros(k)
        for own, places, weights in self._lines():
            reach = np.ones(k)
            if len(places) > 1:
                reach = _PEAK_DEVIATIONS * _deviations(places, weights)
            reach = reach.clip(np.finfo(np.float32).eps, 1 / 6)
            stretches = abs(places) <= reach, places > 1 / 6, places > 1 / 3
            for sums, inside in zip((near, sixth, third), stretches, strict=True):
                sums[:, own] = np.einsum("pi,ij->pj", [weights, weights**2], inside)
            widths[own], sizes[own] = 2 * reach, weights.sum()
        valleys = np.zeros((k, k), bool)
        for dip, length in (sixth + sixth.mT, 2 / 3), (third + third.mT, 1 / 3), (sixth, 1 / 3):
            valleys |= _denser(near, widths, dip, length) & _denser(near.mT, widths.T, dip, length)
        order = np.argsort(-sizes, kind="stable")
        ways_up = np.tril(~(valleys | valleys.T)[np.ix_(order, order)], -1)
        return bool(ways_up[1:].any(axis=1).all())

    def _lines(self) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Each cluster, its rows' places from its centre (0) to each other (1), and weights."""
        kernels, exact = self.rows.kernels, np.dtype(float)
        placed = kernels.to_device(self.centres)

        def squares_of(rows: object) -> np.ndarray:
            return kernels.to_host(kernels.distance_matrix(rows, placed, exact, False))

        between_centres = squares_of(kernels.prepare(self.centres))
        for own in np.unique(self.labels[self.labels >= 0]):
            members = self.rows.subset(np.flatnonzero(self.labels == own))
            squares, weights = squares_of(require_resident(members).rows), host_weights(members)
            places = 0.5 + (squares[:, [own]] - squares) / (2 * between_centres[own])
            yield own, places, np.ones(len(places)) if weights is None else weights


def count_components(separations: np.ndarray) -> int:
    """How many clusters are left when those that touch are joined."""
    from scipy.sparse.csgraph import connected_components

    return int(connected_components(separations < TOUCHING, directed=False)[0])


def _deviations(places: np.ndarray, weights: np.ndarray) -> np.ndarray:
    offsets = places - np.average(places, axis=0, weights=weights)
    return np.sqrt(np.average(offsets * offsets, axis=0, weights=weights))


def _denser(peak: np.ndarray, width: np.ndarray, dip: np.ndarray, length: float) -> np.ndarray:
    """Whether a stretch is surely denser than a dip, by the binomial likelihood ratio.

    Each has its sum of weights, and of their squares.
    """
    (weight, squares), even = peak + dip, width / (width + _VALLEY_DENSITY * length)
    share = peak[0] / weight
    rest = np.nan_to_num((1 - share) * np.log((1 - share) / (1 - even)))
    gain = share * np.log(share / even) + rest
    return (share > even) & (2 * gain * weight**2 / squares > _VALLEY_ERRORS**2)
