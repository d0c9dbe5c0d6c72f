"""The weighted samples on which a mixture's start is sought."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fastcluster_engine.algorithms.kmeans import seeding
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
_LARGER_SHARE, _LARGER_VALUES = 6, 2**20
"""The larger sample has a sixth of the rows, and at most 2**20 values (8 MB)."""
_GRID = 2.0**-20
"""Coordinates are rounded to this, so that ties fall alike in any units."""
_FAR = 2.0**33
"""Coordinates beyond it grow as a logarithm, so that no fill value overflows when scaled."""


@dataclass(frozen=True)
class SamplePoints:
    """Rows on the host, with weights that sum to one."""

    rows: np.ndarray
    weights: np.ndarray
    scales: Scales
    kernels: Kernels

    def whitener(self, metric: np.ndarray) -> np.ndarray:
        """The precision Cholesky factor of a metric, or its diagonal."""
        return self.kernels.to_host(spheres(self.kernels, self.rows[:1], metric).factors)[0]

    def whitened(self, metric: np.ndarray) -> Blocks:
        """The rows in coordinates in which `metric` is Euclidean."""
        values = product(self.rows - self.scales.middle, self.whitener(metric))
        if max(values.max(), -values.min()) > _FAR:
            values = _FAR * np.arcsinh(values / _FAR)
        values /= _GRID
        np.multiply(np.rint(values, out=values), _GRID, out=values)
        weights = None if np.ptp(self.weights) == 0 else self.weights * len(values)
        return as_input(values).blocks(self.kernels, weights)

    def plusplus(self, metric: np.ndarray, k: int, rng: np.random.Generator) -> np.ndarray:
        """The rows that k-means++ chooses."""
        return self.rows[seeding.plusplus(self.whitened(metric), k, rng).numbers]


def size_for(n: int, d: int, k: int) -> int:
    """The rows on which to seek a start."""
    wanted = max(_SAMPLE_ROWS, _ROWS_PER_COMPONENT * k, 3 * math.isqrt(n))
    return max(min(wanted, _SAMPLE_VALUES // d), _FEWEST_PER_COMPONENT * k)


def draw(
    blocks: Blocks,
    n: int,
    scales: Scales,
    metric: np.ndarray,
    k: int,
    size: int,
    rng: np.random.Generator,
) -> SamplePoints:
    """About `size` of the `n` rows with weight, including small clusters far off in `metric`."""
    kernels = blocks.kernels
    if n <= max(2 * size, len(scales.rows)):
        sample = Sample.of(blocks, n, np.random.default_rng(0))  # All rows, whatever the seed.
    else:
        uniform = SamplePoints(scales.rows, scales.weights, scales, kernels)
        centres = uniform.plusplus(metric, min(k, len(scales.rows) // 2), rng)
        rough = spheres(kernels, centres, metric).nearest(kernels.xp, blocks.arithmetic)
        seen = as_input(scales.rows.astype(blocks.arithmetic)).blocks(kernels)
        mean_cost = (seen.map(partial(_costs, rough=rough)) * scales.weights).sum()
        emphasis = partial(_remoteness, rough, mean_cost + _GRID, 4 * n / size)
        sample = Sample.of(blocks, size, rng, emphasis)
    return SamplePoints(*rows_of(sample), scales, kernels)


def larger(
    em: EM, points: SamplePoints, centres: np.ndarray, rng: np.random.Generator
) -> SamplePoints | None:
    """A uniform sample of at least twice the rows of `points`, if one is cheap beside a pass.

    The `centres` are its first rows, so that a small cluster which it misses is not lost.
    """
    size = min(em.stats.weighted_rows // _LARGER_SHARE, _LARGER_VALUES // centres.shape[1])
    if size < 2 * len(points.rows):
        return None
    rows, weights = rows_of(Sample.of(em.blocks, size, rng))
    weights = np.concatenate((np.full(len(centres), weights.min()), weights))
    return replace(points, rows=np.concatenate((centres, rows)), weights=weights / weights.sum())


def _remoteness(rough: Gaussians, mean_cost: float, limit: float, block: Block) -> Array:
    """Draws about half of a sample by distance from rough centres, in a metric.

    A factor of `limit` makes a row sure to be drawn. With more, far rows would crowd out others.
    """
    costs = _costs(block, rough)
    costs /= mean_cost
    costs += 1
    return block.kernels.xp.minimum(costs, limit, out=costs)


def _costs(block: Block, rough: Gaussians) -> Array:
    """Half of each row's squared distance from the nearest centre, plus at most log k."""
    costs = log_densities(block, rough)
    return block.kernels.xp.subtract(math.log(len(rough.means)), costs, out=costs)
