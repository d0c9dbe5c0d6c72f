"""Scores from each cluster's centre and dispersion. They take linear time, and stream.

Caliński and Harabasz, "A dendrite method for cluster analysis" (1974); Davies and Bouldin, "A
cluster separation measure" (1979).
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from fastcluster_engine.algorithms.kmeans.clusters import squared_distances, sum_rows
from fastcluster_engine.algorithms.survey import survey
from fastcluster_engine.backends import dispatching
from fastcluster_engine.blocks.protocol import Block, Blocks, PerRow
from fastcluster_engine.kernels.fixed_point import FixedPoint
from fastcluster_engine.kernels.generic.means import means_of
from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.kernels.protocol.distance import Centres
from fastcluster_engine.kernels.protocol.kmeans import Sums
from fastcluster_engine.kernels.protocol.rows import Array
from fastcluster_engine.memory import require_centres
from fastcluster_engine.metrics.labelled import Labelled, labelled

_CENTRE_COPIES = 3
"""Arrays the size of the centres that measuring them needs, at the least."""


@dataclass(frozen=True)
class Dispersion:
    """How each cluster's rows lie around its centre."""

    weights: np.ndarray
    squares: np.ndarray
    """The weighted sum of squared distances."""
    lengths: np.ndarray
    """The weighted sum of distances."""
    radii: np.ndarray
    """The greatest distance."""

    @classmethod
    def of(cls, block: Block, labels: Array, centres: Centres) -> "Dispersion":
        """Rows labelled -1 are left out."""
        kernels, k = block.kernels, len(centres.values)
        squares = kernels.rounded_distances(block.rows, centres, kernels.xp.maximum(labels, 0))
        squares = kernels.to_host(squares)
        places = np.add(kernels.to_host(labels), 1, dtype=np.intp)
        weights = None if block.weights is None else kernels.to_host(block.weights)

        def total(values: np.ndarray) -> np.ndarray:
            return np.bincount(places, values if weights is None else values * weights, k + 1)[1:]

        square_sums, lengths, radii = total(squares), np.sqrt(squares, out=squares), np.zeros(k + 1)
        np.maximum.at(radii, places, lengths)
        return cls(np.bincount(places, weights, k + 1)[1:], square_sums, total(lengths), radii[1:])

    def merge(self, other: "Dispersion") -> "Dispersion":
        return Dispersion(
            self.weights + other.weights,
            self.squares + other.squares,
            self.lengths + other.lengths,
            np.maximum(self.radii, other.radii),
        )


@dataclass(frozen=True)
class Clusters:
    """The centres of clusters that all have weight, and the dispersion around them."""

    centres: np.ndarray
    dispersion: Dispersion
    kernels: Kernels

    @classmethod
    def of(cls, blocks: Blocks, codes: PerRow, k: int, scale: FixedPoint) -> "Clusters":
        """Two passes: one sums the rows exactly, and one measures them."""
        kernels, labels = blocks.kernels, blocks.beside(codes)
        sums = labels.summarise(partial(sum_rows, k=k, scale=scale), Sums.merge)
        means = means_of(kernels, sums, kernels.xp.zeros((k, blocks.shape[1])), False).centres
        step = partial(Dispersion.of, centres=Centres(means))
        return cls(kernels.to_host(means), labels.summarise(step, Dispersion.merge), kernels)

    @property
    def within(self) -> float:
        """The sum of squares within clusters: the inertia."""
        return float(self.dispersion.squares.sum())

    @property
    def between(self) -> float:
        """The sum of squares between clusters."""
        weights, offsets = self.dispersion.weights, self.centres - self.centres[0]
        offsets -= np.average(offsets, axis=0, weights=weights)
        return float((weights * (offsets * offsets).sum(axis=1)).sum())

    @property
    def signal_to_variance(self) -> float:
        if self.within == 0:
            return math.inf if self.between else 0.0
        return self.between / self.within

    @property
    def calinski_harabasz(self) -> float:
        """Infinite where every row is on its centre, unless all are on one."""
        k = len(self.centres)
        return self.signal_to_variance * (float(self.dispersion.weights.sum()) - k) / (k - 1)

    @property
    def davies_bouldin(self) -> float:
        """Infinite where two clusters have one centre."""
        widths, total = self.dispersion.lengths / self.dispersion.weights, 0.0
        for span, squares in squared_distances(self.centres, self.centres, self.kernels):
            np.fill_diagonal(squares[:, span], np.inf)
            if not squares.all():
                return math.inf
            total += float(((widths[span, None] + widths) / np.sqrt(squares)).max(axis=1).sum())
        return total / len(widths)


def clusters_of(data: Labelled) -> Clusters:
    """Validate the rows, and measure their clusters."""
    require_centres(len(data.names), data.blocks.shape[1], _CENTRE_COPIES)
    scale = survey(data.blocks).fixed_point(data.blocks)
    return Clusters.of(data.blocks, data.codes, len(data.names), scale)


@dispatching
def inertia(
    X: Any,
    labels: Any,
    *,
    sample_weight: Any = None,
    backend: str = "auto",
    n_threads: int | None = None,
) -> float:
    """The weighted sum of squared distances from each row to the mean of its cluster.

    Parameters
    ----------
    X : rows of shape (n_samples, n_features)
        Anything that `KMeans.fit` takes.
    labels : array-like of shape (n_samples,)
        Each row's cluster, as any hashable values.
    sample_weight : array of shape (n_samples,), optional
        A weight for each row. By default, 1.
    backend, n_threads
        As in `KMeans`.

    Returns
    -------
    float
        Lower is better, though it always falls with more clusters.

    Examples
    --------
    >>> inertia([[0], [2], [9]], ["a", "a", "b"])
    2.0
    """
    return clusters_of(labelled(X, labels, backend, n_threads, sample_weight=sample_weight)).within


@dispatching
def signal_to_variance_ratio(
    X: Any, labels: Any, *, backend: str = "auto", n_threads: int | None = None
) -> float:
    """The sum of squares between clusters over that within them.

    Parameters
    ----------
    X : rows of shape (n_samples, n_features)
        Anything that `KMeans.fit` takes.
    labels : array-like of shape (n_samples,)
        Each row's cluster, as any hashable values.
    backend, n_threads
        As in `KMeans`.

    Returns
    -------
    float
        Higher is better. It is infinite where every row is on its centre, and 0 where all centres
        are the same.
    """
    return clusters_of(labelled(X, labels, backend, n_threads)).signal_to_variance


@dispatching
def calinski_harabasz_score(
    X: Any, labels: Any, *, backend: str = "auto", n_threads: int | None = None
) -> float:
    """The signal-to-variance ratio times (n - k) / (k - 1), for n rows in k clusters.

    Parameters
    ----------
    X : rows of shape (n_samples, n_features)
        Anything that `KMeans.fit` takes.
    labels : array-like of shape (n_samples,)
        Each row's cluster, as any hashable values.
    backend, n_threads
        As in `KMeans`.

    Returns
    -------
    float
        Higher is better. It is infinite where every row is on its centre, and 0 where all centres
        are the same.
    """
    return clusters_of(labelled(X, labels, backend, n_threads).comparable()).calinski_harabasz


@dispatching
def davies_bouldin_score(
    X: Any, labels: Any, *, backend: str = "auto", n_threads: int | None = None
) -> float:
    """The mean over clusters of the worst ratio of two clusters' widths to their distance.

    A width is the mean distance from the centre. Unlike scikit-learn's, it has no cut-off at 1e-8.

    Parameters
    ----------
    X : rows of shape (n_samples, n_features)
        Anything that `KMeans.fit` takes.
    labels : array-like of shape (n_samples,)
        Each row's cluster, as any hashable values.
    backend, n_threads
        As in `KMeans`.

    Returns
    -------
    float
        Lower is better, and the least is 0. It is infinite where two clusters have the same centre.
    """
    return clusters_of(labelled(X, labels, backend, n_threads).comparable()).davies_bouldin


@dispatching
def evaluate(
    X: Any, labels: Any, *, backend: str = "auto", n_threads: int | None = None
) -> dict[str, float]:
    """Every linear-time score, for the cost of one.

    Parameters
    ----------
    X : rows of shape (n_samples, n_features)
        Anything that `KMeans.fit` takes.
    labels : array-like of shape (n_samples,)
        Each row's cluster, as any hashable values.
    backend, n_threads
        As in `KMeans`.

    Returns
    -------
    dict
        "inertia", "calinski_harabasz", "davies_bouldin" and "signal_to_variance". The second and
        third are NaN for one cluster, or a cluster for each row.
    """
    data = labelled(X, labels, backend, n_threads)
    clusters, defined = clusters_of(data), 1 < len(data.names) < len(data.codes)
    return {
        "inertia": clusters.within,
        "calinski_harabasz": clusters.calinski_harabasz if defined else math.nan,
        "davies_bouldin": clusters.davies_bouldin if defined else math.nan,
        "signal_to_variance": clusters.signal_to_variance,
    }
