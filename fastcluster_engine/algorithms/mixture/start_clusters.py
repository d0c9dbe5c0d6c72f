"""k-means on a sample in any metric, and how to compare the clusters of different metrics."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csc_array
from scipy.spatial.distance import cdist
from scipy.special import xlogy

from fastcluster_engine.algorithms.kmeans.solver import Solver
from fastcluster_engine.algorithms.mixture.model import definite
from fastcluster_engine.algorithms.mixture.scalings import inner, product
from fastcluster_engine.algorithms.mixture.start_sample import SamplePoints
from fastcluster_engine.blocks.protocol import Blocks

# These change results.
_LLOYD_ITERATIONS, _LLOYD_TOLERANCE = 50, 1e-4
_THIN_PENALTY = 20
"""The log-likelihood charged for a cluster with too few rows for a covariance of its own.

Its component would collapse, and gain enough from the floor to pass for real under BIC.
"""


@dataclass(frozen=True)
class StartClusters:
    """The result of k-means on `points` in `metric`."""

    points: SamplePoints
    metric: np.ndarray
    centres: np.ndarray
    labels: np.ndarray

    @classmethod
    def of(
        cls, points: SamplePoints, metric: np.ndarray, seed: Callable[[Blocks], np.ndarray]
    ) -> "StartClusters":
        """Lloyd's algorithm, from the centres that `seed` gives for the whitened rows."""
        blocks, rows = points.whitened(metric), points.rows
        seeds = seed(blocks)
        labels = Solver.of(blocks, _LLOYD_TOLERANCE, _LLOYD_ITERATIONS).converge(seeds).labels()
        # Differences from one of a cluster's rows make its mean exact where it is constant.
        members = np.zeros(len(seeds), np.intp)
        members[labels] = np.arange(len(rows))
        means = _means(rows - rows[members[labels]], points.weights, labels, len(seeds))
        return cls(points, metric, rows[members] + means, labels)

    @property
    def shares(self) -> np.ndarray:
        return np.bincount(self.labels, self.points.weights, len(self.centres))

    def pooled(self, spherical: bool, correlated: bool = False) -> np.ndarray:
        """The mean covariance within the clusters: a matrix if `correlated`, or else variances.

        Rows count as blurred to the columns' resolution, so that a cluster of one value of a
        discrete column is no narrower than a piece of a continuous one.
        """
        deviations, scales = self.points.rows - self.centres[self.labels], self.points.scales
        if correlated:
            scatter = inner(deviations * self.points.weights[:, None], deviations)
            return definite(scatter + np.diag(scales.blur))
        variances = np.einsum("i,ij,ij->j", self.points.weights, deviations, deviations)
        if spherical:
            return variances.mean() + scales.least(scales.blur)
        return variances + scales.blur

    def score(self, pooled: np.ndarray | None, least_share: float, n: int) -> float:
        """The mean classification log-likelihood, plus a constant.

        With one `pooled` covariance it is the determinant criterion (Friedman and Rubin, 1967),
        which rewards separation. A covariance for each cluster would also reward cutting off a
        skewed column's tail. Without `pooled`, each cluster is a sphere of its own size.

        Clusters with less than `least_share` of all `n` rows are charged for.
        """
        points, shares = self.points, self.shares
        if pooled is None:
            squares = ((points.rows - self.centres[self.labels]) ** 2).mean(axis=1, keepdims=True)
            variances = _means(squares, points.weights, self.labels, len(shares))
            blurred = variances + points.scales.least(points.scales.blur)
            narrowness = -np.einsum("k,kj", shares, np.log(blurred)) / 2
        else:
            factor = points.whitener(pooled)
            narrowness = np.log(factor if factor.ndim == 1 else factor.diagonal())
        penalty = _THIN_PENALTY * (shares < least_share).sum() / n
        return float(narrowness.sum() + xlogy(shares, shares).sum() - penalty)

    @np.errstate(all="ignore")
    def separations(self) -> np.ndarray:
        """For each cluster, half of the way to its nearest, in its own standard deviations.

        That is about 1.3 for a piece of a normal cluster, and 1.7 for a piece of a uniform one.
        """
        points, labels, k = self.points, self.labels, len(self.centres)
        factor = points.whitener(self.metric)
        places = product(self.centres - points.scales.middle, factor)
        squares = cdist(places, places, "sqeuclidean")
        np.fill_diagonal(squares, np.inf)
        nearest, squares = squares.argmin(axis=1), squares.min(axis=1)
        directions = (places[nearest] - places) / np.sqrt(squares)[:, None]
        deviations = product(points.rows - self.centres[labels], factor)
        along = np.einsum("ij,ij->i", deviations, directions[labels]) ** 2
        lengths = np.einsum("ij,ij->i", deviations, deviations)
        variances, totals = _means(np.stack((along, lengths), axis=1), points.weights, labels, k).T
        variances += (product(directions, factor.T) ** 2 * points.scales.blur).sum(axis=1)
        # In many columns, the means of two halves of one cluster differ this much by chance.
        chance = totals / np.bincount(labels, minlength=k)
        return np.sqrt(np.fmax((squares - chance - chance[nearest]) / (4 * variances), 0))


def _means(values: np.ndarray, weights: np.ndarray, labels: np.ndarray, k: int) -> np.ndarray:
    """Each cluster's weighted mean of (n, m) `values`, or zero if it is empty."""
    shares = weights / np.bincount(labels, weights)[labels]
    return csc_array((shares, labels, np.arange(len(labels) + 1)), (k, len(labels))) @ values
