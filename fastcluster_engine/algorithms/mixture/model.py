"""A mixture of Gaussians, and the steps that measure one block against it."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastcluster_engine.algorithms.mixture.normals import standard_normals
from fastcluster_engine.algorithms.survey import raise_bad_value
from fastcluster_engine.blocks.protocol import Block, Blocks
from fastcluster_engine.cached import cached_property
from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.kernels.protocol.moments import (
    DOUBLE,
    SINGLE,
    SINGLE_VARIANCES,
    Gaussians,
    Posterior,
    diagonals,
)
from fastcluster_engine.kernels.protocol.rows import Array
from fastcluster_engine.memory import require_memory

_COPIES = 4
"""Arrays the size of the covariances that a fit holds at once, at the least."""
_MOST_FOR_SINGLE_DENSITIES = 2.0**26
"""A whitened row errs by the unit roundoff times the amplification's root: here 5e-4."""
_RIDGE = 2.0**-42
"""d * _RIDGE is 1,000 times the error in the eigenvalues of a float64 correlation matrix."""
_NARROWEST_TIED = 6
"""The columns from which it pays to work with a tied covariance once, not for each component."""
MOST_REACH = {SINGLE: 2.0**10, DOUBLE: 2.0**20}
"""Tied components may measure rows from one common centre while the amplification of the means'
distances from it is below this. That leaves 5 digits in float32, and 10 in float64."""


class Extremes(NamedTuple):
    """What decides the arithmetic that a mixture needs. A GPU sends them in one copy."""

    least_variance: float
    greatest_variance: float
    factor_trace: float
    """Finite if every covariance is positive definite."""
    condition: float = 0.0
    """The variances' amplification: at least one over any correlation matrix's eigenvalues. It is
    zero for diagonal covariances."""
    reach: float = math.inf
    """For a tied covariance, the amplification of the rows' distances from the means' middle."""


@dataclass(frozen=True)
class Mixture:
    """Float64 parameters. Covariances and factors broadcast to (k, d, d), or to (k, d) diagonals.

    So tied ones are (1, d, d), and spherical ones (k, 1).
    """

    weights: Array
    means: Array
    covariances: Array
    factors: Array
    """Upper triangles U for which U @ U.T is the precision."""

    def moved(self, move: Any) -> "Mixture":
        """The mixture after a backend's `to_host` or `to_device`."""
        return Mixture(*map(move, (self.weights, self.means, self.covariances, self.factors)))

    @property
    def is_tied(self) -> bool:
        """Whether several components share a matrix that is large enough for that to matter."""
        (k, d), shape = self.means.shape, self.factors.shape
        return k > 1 and d >= _NARROWEST_TIED and shape == (1, d, d)

    @cached_property
    def _precisions(self) -> Array:
        """The diagonals of the precisions."""
        factors = self.factors
        if factors.ndim == 2:
            return factors * factors
        return (factors[:, :, None] @ factors[:, :, :, None])[:, :, 0, 0]

    @np.errstate(all="ignore")
    def amplification(self, squares: Array) -> Array:
        """How much whitening magnifies errors that are relative to each column's `squares`."""
        return (squares * self._precisions).sum(axis=1).max()

    def loss_from_blur(self, variances: Array, xp: Any) -> float:
        """About the fall in mean log-likelihood if rows and covariances gain these variances."""
        return float((self.weights * xp.log1p(variances * self._precisions).sum(axis=1)).sum()) / 2

    @cached_property
    def _middle(self) -> Array:
        return self.means.sum(axis=0) / len(self.means)

    @cached_property
    @np.errstate(all="ignore")
    def extremes(self) -> Extremes:
        variances, d = diagonals(self.covariances), self.means.shape[1]
        found = [variances.min(), variances.max(), diagonals(self.factors).sum()]
        if self.factors.ndim == 3:
            found.append(self.amplification(variances))
        if self.is_tied:
            found.append(self.amplification(variances + (self.means - self._middle) ** 2) - d)
        return Extremes(*np.stack(found).tolist())

    @np.errstate(all="ignore")
    def gaussians(self, xp: Any, dtype: np.dtype) -> Gaussians:
        """Its densities, in float32 if `dtype` is that and it is enough."""
        (k, d), factors = self.means.shape, self.factors
        if factors.shape[:2] != (k, d):
            factors = xp.broadcast_to(factors, (k, d, d)[: factors.ndim])
        log_scales = xp.log(self.weights) + xp.log(diagonals(factors)).sum(axis=1)
        log_scales -= d / 2 * math.log(2 * math.pi)
        single = (
            dtype == SINGLE
            and SINGLE_VARIANCES[0] < self.extremes.least_variance
            and self.extremes.greatest_variance < SINGLE_VARIANCES[1]
            and self.extremes.condition < _MOST_FOR_SINGLE_DENSITIES
        )
        centre = None
        if self.is_tied and (reach := self.extremes.reach) < MOST_REACH[DOUBLE]:
            centre, single = self._middle, single and reach < MOST_REACH[SINGLE]
        return Gaussians(log_scales, self.means, factors, SINGLE if single else DOUBLE, centre)

    def nearest(self, xp: Any, dtype: np.dtype) -> Gaussians:
        """For `spheres`, densities of one height, so that the nearest is the likeliest."""
        gaussians = self.gaussians(xp, dtype)
        gaussians.log_scales *= 0  # They would round small distances away.
        return gaussians

    def sample(
        self, count: int, rng: np.random.Generator, threads: int | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Rows drawn from a mixture on the host, in order of component, and their components."""
        (k, d), full = self.means.shape, self.covariances.ndim == 3
        counts = rng.multinomial(count, self.weights / self.weights.sum())
        roots = np.linalg.cholesky(self.covariances) if full else np.sqrt(self.covariances)
        rows = standard_normals((count, d), rng, threads)
        for c, part in enumerate(np.split(rows, counts.cumsum()[:-1])):
            root = roots[c % len(roots)]
            deviations = part @ root.T if full else np.multiply(part, root, out=part)
            np.add(deviations, self.means[c], out=part)
        return rows, np.repeat(np.arange(k), counts)


def spheres(kernels: Kernels, centres: np.ndarray, metric: np.ndarray) -> Mixture:
    """Equal components whose covariance is `metric`: (d,) variances, or a (d, d) matrix."""
    shared = kernels.to_device(metric[None])
    factors = shared**-0.5 if metric.ndim == 1 else kernels.precision_cholesky(shared)
    return Mixture(kernels.xp.ones(len(centres)), kernels.to_device(centres), shared, factors)


def definite(covariances: Array) -> Array:
    """Raise the diagonals of (..., d, d) covariances, in place, by more than they round."""
    d = covariances.shape[-1]
    covariances.reshape(-1, d * d)[:, :: d + 1] *= 1 + d * _RIDGE
    return covariances


def require_matrices(values: float, what: str, instead: str) -> None:
    """Raise MemoryError unless there is room for the copies that a fit makes of its parameters."""
    require_memory(8 * _COPIES * values, what, instead)


def widened(gaussians: Gaussians, block: Block) -> Gaussians:
    """What to try once a block's densities were not finite. Raises ValueError if nothing."""
    if gaussians.arithmetic == DOUBLE:
        raise_bad_value(block, unit=False)
    return replace(gaussians, arithmetic=DOUBLE, packed=None)


def _posterior(
    block: Block, gaussians: Gaussians, dtype: np.dtype | None = None, scored: bool = False
) -> Posterior:
    while True:
        posterior = block.kernels.posterior(block.rows, gaussians, dtype, scored)
        if math.isfinite(posterior.log_densities.min()):
            return posterior
        gaussians = widened(gaussians, block)


def labels(block: Block, gaussians: Gaussians) -> Array:
    """Each row's likeliest component."""
    return _posterior(block, gaussians).labels


def log_densities(block: Block, gaussians: Gaussians) -> Array:
    """The log of the mixture's density at each row."""
    return _posterior(block, gaussians, scored=True).log_densities


def responsibilities(block: Block, gaussians: Gaussians, dtype: np.dtype) -> Array:
    """The probability of each component, given each row."""
    return _posterior(block, gaussians, dtype).responsibilities


def _totals(block: Block, log_density: Callable[[Block], Array]) -> np.ndarray:
    terms, weights = log_density(block), block.weights
    if weights is None:
        return np.array([float(terms.sum()), len(terms)])
    terms *= weights
    return np.array([float(terms.sum()), float(weights.sum())])


def log_likelihood(blocks: Blocks, log_density: Callable[[Block], Array]) -> tuple[float, float]:
    """The weighted sum of the rows' log densities, and the sum of their weights."""
    total, weight = blocks.fold(partial(_totals, log_density=log_density), operator.add).tolist()
    return total, weight
