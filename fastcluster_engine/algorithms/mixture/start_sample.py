"""The weighted sample on which a mixture's start is sought, and k-means on it in any metric."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.sparse import csc_array
from scipy.spatial.distance import cdist

from fastcluster_engine.algorithms.kmeans import seeding
from fastcluster_engine.algorithms.kmeans.solver import Solver
from fastcluster_engine.algorithms.mixture.em import EM
from fastcluster_engine.algorithms.mixture.floor import Scales, rows_of
from fastcluster_engine.algorithms.mixture.model import log_densities, spheres
from fastcluster_engine.algorithms.mixture.scalings import product
from fastcluster_engine.algorithms.sampling import Sample
from fastcluster_engine.blocks.inputs import as_input
from fastcluster_engine.blocks.protocol import Block, Blocks
from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.kernels.protocol.moments import Gaussians
from fastcluster_engine.kernels.protocol.rows import Array

# These change results.
_SAMPLE_ROWS, _ROWS_PER_COMPONENT = 1024, 64
_SAMPLE_VALUES, _FEWEST_PER_COMPONENT = 2**17, 24
"""A sample of wide rows is cut to 2**17 values (1 MB), but keeps 24 rows for each component."""
_LLOYD_ITERATIONS, _LLOYD_TOLERANCE = 50, 1e-4
_APART = 2.5
"""A cluster stands apart if its nearest boundary is 2.5 of its standard deviations away.

That of a piece of a normal cluster is 1.3 away, and that of a piece of a uniform one 1.7.
"""
_GRID = 2.0**-20
"""Coordinates are rounded to this, so that ties fall alike in any units."""
_FAR = 2.0**33
"""Coordinates beyond it grow as a logarithm, so that no fill value overflows when scaled."""


@dataclass(frozen=True)
class Points:
    """Weighted rows on the host."""

    rows: np.ndarray
    weights: np.ndarray
    scales: Scales
    kernels: Kernels

    def plusplus(self, metric: np.ndarray, k: int, rng: np.random.Generator) -> np.ndarray:
        """The rows that k-means++ chooses."""
        blocks = self._blocks(self._coordinates(self._factor(metric)))
        return self.rows[seeding.plusplus(blocks, k, rng).numbers]

    def kmeans(
        self, metric: np.ndarray, k: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, bool]:
        """The means of the clusters that k-means finds, and whether they all stand apart."""
        factor = self._factor(metric)
        blocks = self._blocks(self._coordinates(factor))
        seeds = seeding.plusplus(blocks, k, rng)
        run = Solver.of(blocks, _LLOYD_TOLERANCE, _LLOYD_ITERATIONS).converge(seeds.centres)
        labels, centres = run.labels(), self.rows[seeds.numbers]
        # Differences from one of a cluster's rows make its mean exact where it is constant.
        centres[labels] = self.rows
        centres += self._means(self.rows - centres[labels], labels, k)
        return centres, self._stand_apart(centres, labels, factor)

    def _factor(self, metric: np.ndarray) -> np.ndarray:
        return self.kernels.to_host(spheres(self.kernels, self.rows[:1], metric).factors)[0]

    def _coordinates(self, factor: np.ndarray) -> np.ndarray:
        values = _times(self.rows - self.scales.middle, factor)
        if max(values.max(), -values.min()) > _FAR:
            values = _FAR * np.arcsinh(values / _FAR)
        values /= _GRID
        return np.multiply(np.rint(values, out=values), _GRID, out=values)

    def _blocks(self, values: np.ndarray) -> Blocks:
        weights = None if np.ptp(self.weights) == 0 else self.weights
        return as_input(values).checked_blocks(self.kernels, weights, unit=False)

    def _means(self, values: np.ndarray, labels: np.ndarray, k: int) -> np.ndarray:
        """Each cluster's weighted mean of (n, m) `values`, or zero if it is empty."""
        shares = self.weights / np.bincount(labels, self.weights)[labels]
        return csc_array((shares, labels, np.arange(len(labels) + 1)), (k, len(labels))) @ values

    @np.errstate(all="ignore")
    def _stand_apart(self, centres: np.ndarray, labels: np.ndarray, factor: np.ndarray) -> bool:
        """Whether each cluster is narrow beside the way to its nearest, so that none is a piece."""
        k, places = len(centres), _times(centres - self.scales.middle, factor)
        squares = cdist(places, places, "sqeuclidean")
        np.fill_diagonal(squares, np.inf)
        nearest, squares = squares.argmin(axis=1), squares.min(axis=1)
        directions = (places[nearest] - places) / np.sqrt(squares)[:, None]
        deviations = _times(self.rows - centres[labels], factor)
        along = np.einsum("ij,ij->i", deviations, directions[labels]) ** 2
        variances, totals = self._means(
            np.stack((along, np.einsum("ij,ij->i", deviations, deviations)), axis=1), labels, k
        ).T
        variances += (_times(directions, factor.T) ** 2 * self.scales.blur).sum(axis=1)
        # In many columns, the means of two halves of one cluster differ this much by chance.
        chance = totals / np.bincount(labels, minlength=k)
        return bool((squares - chance - chance[nearest] > 4 * _APART**2 * variances).all())


def _times(rows: np.ndarray, factor: np.ndarray) -> np.ndarray:
    return rows * factor if factor.ndim == 1 else product(rows, factor)


def draw(
    em: EM, scales: Scales, metric: np.ndarray, k: int, rng: np.random.Generator
) -> tuple[Blocks, Points]:
    """Rows that stand for all, with those of any small cluster that is far off in `metric`."""
    blocks, kernels, n = em.blocks, em.blocks.kernels, em.extent.weighted_rows
    wanted = max(_SAMPLE_ROWS, _ROWS_PER_COMPONENT * k, 3 * math.isqrt(n))
    size = max(min(wanted, _SAMPLE_VALUES // blocks.shape[1]), _FEWEST_PER_COMPONENT * k)
    if n <= max(2 * size, len(scales.rows)):
        sample = Sample.of(blocks, n, np.random.default_rng(0))  # All rows, whatever the seed.
    else:
        uniform = Points(scales.rows, scales.weights, scales, kernels)
        centres = uniform.plusplus(metric, min(k, len(scales.rows) // 2), rng)
        rough = spheres(kernels, centres, metric).nearest(kernels.xp, blocks.dtype)
        seen = as_input(scales.rows.astype(blocks.dtype)).checked_blocks(kernels, None, unit=False)
        mean_cost = (seen.map(partial(_costs, rough=rough)) * scales.weights).sum()
        sample = Sample.of(blocks, size, rng, _Remoteness(rough, mean_cost + _GRID, 4 * n / size))
    return sample.blocks, Points(*rows_of(sample), scales, kernels)


@dataclass(frozen=True)
class _Remoteness:
    """Draws about half of a sample by distance from rough centres, in a metric."""

    rough: Gaussians
    mean_cost: float
    limit: float
    """The factor that makes a row sure to be drawn. With more, far rows would crowd out others."""

    def factors(self, block: Block) -> Array:
        costs = _costs(block, self.rough)
        costs /= self.mean_cost
        costs += 1
        return block.kernels.xp.minimum(costs, self.limit, out=costs)


def _costs(block: Block, rough: Gaussians) -> Array:
    """Half of each row's squared distance from the nearest centre, plus at most log k."""
    costs = log_densities(block, rough)
    return block.kernels.xp.subtract(math.log(len(rough.means)), costs, out=costs)
