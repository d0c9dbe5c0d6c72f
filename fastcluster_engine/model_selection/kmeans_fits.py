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
from fastcluster_engine.blocks.memory import MemoryBlocks
from fastcluster_engine.blocks.protocol import Blocks
from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.metrics.centroid import Clusters
from fastcluster_engine.model_selection.gap import Gap, Reference, mean_silhouette
from fastcluster_engine.model_selection.resolution import grid_steps
from fastcluster_engine.model_selection.separation import TOUCHING, count_groups, has_valley
from fastcluster_engine.model_selection.stability import stability

_SILHOUETTE_WORK, _SILHOUETTE_ROWS = 2**31, (2000, 8000)
"""Changes results: each silhouette samples sqrt(2^31 / d) rows, but from 2,000 to 8,000."""
_MAX_COLUMNS = 1024
"""Changes results: wider rows are hashed to 1,024 columns to find their principal variances."""
_STABILITY_ROWS, _STABILITY_ROWS_PER_CENTRE = 2**12, 100
"""Changes results: resamples are of 4,096 rows, or 100 a centre if that is more."""
_ZERO_INERTIA_SHARE = 2.0**-102
"""An inertia below this share of the centres' own squares comes of rounding their means."""


@dataclass(frozen=True)
class Fits:
    """A fit for each k, as far as there are different rows for it."""

    solver: Solver
    coreset: Blocks
    """Rows in memory that stand for all."""
    starts: list[np.ndarray]
    """The centres from which Lloyd's algorithm gives each fit."""
    results: list[Clustering]
    """The fits, without their labels."""
    clusters: list[Clusters]
    sample: Blocks
    """The rows that silhouettes are taken on."""
    shape: "_Shape"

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
        return cls(
            solver, rows, starts, results, clusters, sample, _Shape.of(rows, results[-1], rng)
        )

    @property
    def ks(self) -> np.ndarray:
        return np.array([len(start) for start in self.starts])

    @property
    def count(self) -> int:
        """The rows that are not trimmed."""
        return int(self.clusters[0].dispersion.weights.sum())

    @property
    def shares(self) -> np.ndarray:
        """Each fit's inertia over the total sum of squares, with grid values spread out."""
        shares = [0 if _exact(c) else c.within / (c.within + c.between) for c in self.clusters]
        return self.shape.spread + (1 - self.shape.spread) * np.array(shares, float)

    def gap(self, kernels: Kernels, rng: np.random.Generator) -> Gap:
        """`kernels` fits the references, which are small."""
        if self.ks[-1] == 1:
            return Gap(np.zeros(1), np.zeros(1), False)
        reference = Reference.of(self.shape.variances, self.count, self.ks[-1], kernels)
        return Gap.of(self.ks, self.shares, reference, rng)

    def groups(self, place: int, separation: float = TOUCHING) -> int:
        """How many of this fit's clusters are left when those within `separation` are joined."""
        result = self.results[place]
        centres = result.centres.astype(float)
        return count_groups(self.coreset, _labels(self.coreset, result), centres, separation)

    def table(self, threads: int | None) -> dict[str, np.ndarray]:
        several, unit = self.ks > 1, self.sample.unit
        metric = "cosine" if unit else "euclidean"
        return {
            "inertia": np.array([fit.inertia for fit in self.results]) / (2 if unit else 1),
            "calinski_harabasz": np.array([_calinski_harabasz(c) for c in self.clusters]),
            "silhouette": self.silhouettes(self.sample, metric, threads),
            "davies_bouldin": np.where(several, [c.davies_bouldin for c in self.clusters], np.nan),
            "bic": np.array([_bic(c) for c in self.clusters]),
        }

    def spread_sample(self, kernels: Kernels, rng: np.random.Generator) -> Blocks:
        """The sample, with each value on a grid moved at random within its step."""
        if not (steps := self.shape.steps).any():
            return self.sample
        values = self.sample.take(np.arange(self.sample.shape[0]))[0]
        return MemoryBlocks(values + steps * rng.uniform(-0.5, 0.5, values.shape), kernels)

    def halves_have_valley(self, rows: Blocks) -> bool:
        """Whether these rows thin out between the centres of the fit for k = 2."""
        return any(
            has_valley(rows, r.centres.astype(float)) for r in self.results if len(r.centres) == 2
        )

    def stabilities(self, tol: float, rng: np.random.Generator) -> np.ndarray:
        """How well plain fits to halves of a sample agree with each fit."""
        size = max(_STABILITY_ROWS, _STABILITY_ROWS_PER_CENTRE * self.ks[-1])
        rows = coreset(self.coreset, self.ks[-1], rng, size)

        def recluster(numbers: np.ndarray) -> np.ndarray:
            half, labels = rows.subset(numbers), np.zeros((len(self.ks), len(numbers)), int)
            solver = Solver.of(half, tol, self.solver.max_iter, self.solver.trim)
            ks = self.ks[(self.ks > 1) & (self.ks <= len(numbers) * (1 - solver.trim))]
            for centres, _ in k_path(solver, ks.tolist(), rng, refine=False):
                labels[self.ks == len(centres)] = _labels(half, solver.converge(centres).finish())
            return labels

        found = stability(np.array([_labels(rows, fit) for fit in self.results]), recluster, rng)
        return np.where(self.ks > 1, found, np.nan)

    def silhouettes(self, rows: Blocks, metric: str, threads: int | None) -> np.ndarray:
        """Each fit's, on some rows in memory."""
        labels = (_labels(rows, result) for result in self.results)
        return np.array([mean_silhouette(rows, own, metric, threads) for own in labels])


@dataclass(frozen=True)
class _Shape:
    """What a cloud with no clusters must share with the rows."""

    variances: np.ndarray
    """Along the principal axes, from the largest down and up to a common factor."""
    steps: np.ndarray
    """Each column's grid step, or 0. Very wide rows and those of unit length have none."""
    spread: float
    """The share of the variances that comes of spreading values over those steps."""

    @classmethod
    def of(cls, rows: Blocks, result: Clustering, rng: np.random.Generator) -> "_Shape":
        """That of the rows that `result` does not trim."""
        d = rows.shape[1]
        values, weights = rows.fetch(np.flatnonzero(_labels(rows, result) >= 0))
        if d > _MAX_COLUMNS:
            # Columns summed with random signs keep the large variances, and the total.
            entries = rng.choice([-1.0, 1.0], d), (np.arange(d), rng.permutation(d) % _MAX_COLUMNS)
            values = values @ sparse.csr_array(entries)
        values = dense(values) - dense(values[:1])  # A far origin would spoil the mean.
        steps = np.zeros(1)
        if d <= _MAX_COLUMNS and not rows.unit:
            steps = grid_steps(values[:: len(values) // _STABILITY_ROWS + 1])
        if steps.any():
            values = values + steps * rng.uniform(-0.5, 0.5, values.shape)
        shares = weights / weights.sum()
        values = (values - shares @ values) * np.sqrt(shares)[:, None]
        gram = values.T @ values if values.shape[1] <= len(values) else values @ values.T
        variances = np.maximum(np.linalg.eigvalsh(gram)[::-1], 0)
        spread = min(1, steps @ steps / 12 / variances.sum()) if steps.any() else 0
        return cls(variances, steps, spread)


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
