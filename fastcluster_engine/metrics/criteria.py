"""Every criterion for the number of clusters, on refined k-means fits over a range of k."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from fastcluster_engine.algorithms.kmeans.k_path import coreset, k_path
from fastcluster_engine.algorithms.kmeans.lloyd import Clustering
from fastcluster_engine.algorithms.kmeans.solver import Solver
from fastcluster_engine.algorithms.kmeans.trimmed import TrimmedClustering
from fastcluster_engine.algorithms.sampling import Sample, require_resident
from fastcluster_engine.blocks.arrays import dense
from fastcluster_engine.blocks.protocol import Blocks
from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.metrics.centroid import Clusters
from fastcluster_engine.metrics.gap import Gap, Reference
from fastcluster_engine.metrics.separation import Partition
from fastcluster_engine.metrics.silhouette import silhouettes

_SILHOUETTE_WORK, _SILHOUETTE_ROWS = 2**31, (2000, 8000)
"""Changes results: each silhouette samples sqrt(2^31 / d) rows, but from 2,000 to 8,000."""
_MAX_COLUMNS = 1024
"""Changes results: wider rows are hashed to 1,024 columns to find their principal variances."""
_ZERO_INERTIA_SHARE = 2.0**-102
"""An inertia below this share of the centres' own squares comes of rounding their means."""


@dataclass(frozen=True)
class Fits:
    """A fit for each k, as far as there are different rows for it."""

    blocks: Blocks
    coreset: Blocks
    """Rows in memory that stand for all."""
    starts: list[np.ndarray]
    """The centres from which Lloyd's algorithm gives each fit."""
    results: list[Clustering]
    """The fits, without their labels."""
    clusters: list[Clusters]
    sample: Blocks
    """The rows that silhouettes are taken on."""
    variances: np.ndarray
    """The variances along the principal axes, up to a common factor."""

    @classmethod
    def of(cls, solver: Solver, tol: float, ks: list[int], rng: np.random.Generator) -> "Fits":
        """Refine on a coreset of many rows, then converge on all."""
        blocks, d = solver.blocks, solver.blocks.shape[1]
        rows = coreset(blocks, max(ks), rng)
        rough = solver if rows is blocks else Solver.of(rows, tol, solver.max_iter, solver.trim)
        size = int(np.clip(math.sqrt(_SILHOUETTE_WORK / d), *_SILHOUETTE_ROWS))
        sample = Sample.of(blocks, size, rng).blocks
        starts, results, clusters = [], [], []
        for start, _ in k_path(rough, ks, rng, refine=True):
            result = solver.converge(start).finish()
            if not result.weights.all():
                break
            starts.append(start)
            results.append(replace(result, labels=None))
            clusters.append(Clusters.of(blocks, result.labels, len(start), solver.scale))
        if not starts:
            raise ValueError(f"X has fewer than {ks[0]} different rows, which is the least of ks.")
        rows = rows.subset(np.arange(rows.shape[0]))
        variances = _principal_variances(rows, results[-1], rng)
        return cls(blocks, rows, starts, results, clusters, sample, variances)

    @property
    def ks(self) -> np.ndarray:
        return np.array([len(start) for start in self.starts])

    def gap(self, kernels: Kernels, rng: np.random.Generator) -> Gap:
        """`kernels` fits the references, which are small."""
        if self.ks[-1] == 1:
            return Gap(np.zeros(1), np.zeros(1), False)
        n = int(self.clusters[0].dispersion.weights.sum())
        reference = Reference.of(self.variances, n, self.ks[-1], kernels)
        shares = [0 if _exact(c) else c.within / (c.within + c.between) for c in self.clusters]
        return Gap.of(self.ks, np.array(shares, float), reference, rng)

    def partition(self, place: int) -> Partition:
        """How the fit at this place divides the coreset."""
        result = self.results[place]
        return Partition(self.coreset, _labels(self.coreset, result), result.centres.astype(float))

    def table(self, threads: int | None) -> dict[str, np.ndarray]:
        several = self.ks > 1
        return {
            "inertia": np.array([fit.inertia for fit in self.results]) / (1 + self.blocks.unit),
            "calinski_harabasz": np.array([_calinski_harabasz(c) for c in self.clusters]),
            "silhouette": np.array([_silhouette(self.sample, r, threads) for r in self.results]),
            "davies_bouldin": np.where(several, [c.davies_bouldin for c in self.clusters], np.nan),
            "bic": np.array([_bic(c) for c in self.clusters]),
        }


def _exact(clusters: Clusters) -> bool:
    """Whether every row is on its centre. A constant column, however large, has no say."""
    centres = clusters.centres * (clusters.centres != clusters.centres[0]).any(axis=0)
    squares = np.einsum("i,ij,ij->", clusters.dispersion.weights, centres, centres)
    return bool(clusters.within <= _ZERO_INERTIA_SHARE * squares)


def _calinski_harabasz(clusters: Clusters) -> float:
    if len(clusters.centres) == 1:
        return math.nan
    return math.inf if _exact(clusters) else clusters.calinski_harabasz


def _bic(clusters: Clusters) -> float:
    """The BIC of round Gaussians of one variance, with each row in its own cluster alone."""
    if _exact(clusters):
        return -math.inf
    (k, d), sizes = clusters.centres.shape, clusters.dispersion.weights
    n = sizes.sum()
    deviance = n * d * (math.log(2 * math.pi * clusters.within / (n * d)) + 1)
    return float(deviance - 2 * (sizes * np.log(sizes / n)).sum() + k * (d + 1) * math.log(n))


def _labels(sample: Blocks, result: Clustering) -> np.ndarray:
    """The labels that `result` gives to rows in memory."""
    centres = sample.kernels.prepare_points(result.centres.astype(np.float64))
    limit = result.limit if isinstance(result, TrimmedClustering) else math.inf
    block = require_resident(sample)
    labels = block.kernels.nearest(block.rows, centres)
    if limit < math.inf:
        labels[block.kernels.distances(block.rows, centres, labels) > limit] = -1
    return block.kernels.to_host(labels)


def _silhouette(sample: Blocks, result: Clustering, threads: int | None) -> float:
    labels = _labels(sample, result)
    kept = np.flatnonzero(labels >= 0)
    if not 1 < len(np.unique(labels[kept])) < len(kept):
        return math.nan
    metric = "cosine" if sample.unit else "euclidean"
    return float(silhouettes(sample, kept, labels[kept], metric, {}, threads).mean())


def _principal_variances(rows: Blocks, result: Clustering, rng: np.random.Generator) -> np.ndarray:
    """The falling principal variances of the rows that `result` does not trim, up to a factor."""
    d = rows.shape[1]
    kept = np.flatnonzero(_labels(rows, result) >= 0)
    values, weights = rows.fetch(kept)
    if d > _MAX_COLUMNS:
        # Columns summed with random signs keep the large variances, and the total.
        entries = rng.choice([-1.0, 1.0], d), (np.arange(d), rng.permutation(d) % _MAX_COLUMNS)
        values = values @ sparse.csr_array(entries)
    values = dense(values) - dense(values[:1])  # A far origin would spoil the mean.
    values = (values - np.average(values, axis=0, weights=weights)) * np.sqrt(weights)[:, None]
    gram = values.T @ values if values.shape[1] <= len(values) else values @ values.T
    return np.maximum(np.linalg.eigvalsh(gram)[::-1], 0)
