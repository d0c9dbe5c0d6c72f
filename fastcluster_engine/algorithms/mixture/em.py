"""Expectation-maximisation: share each row among the components, refit each to its shares."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from fastcluster_engine.algorithms.mixture.model import MOST_REACH, Mixture, definite, widened
from fastcluster_engine.algorithms.survey import DataStats, moments_of
from fastcluster_engine.blocks.protocol import Block, Blocks
from fastcluster_engine.cached import cached_property
from fastcluster_engine.kernels.protocol.moments import (
    DOUBLE,
    SINGLE,
    Expectation,
    Gaussians,
    Moments,
    MStepOptions,
    diagonals,
    outer,
)
from fastcluster_engine.kernels.protocol.rows import Array

_PADDING = 10 * 2.0**-52
"""The rows' worth of weight that scikit-learn adds to each component, so that none has zero."""
_DYING = 2.0**40 * _PADDING
"""`_PADDING` changes nothing in a component that has more rows' worth of weight than this."""
_ROUNDOFF = {SINGLE: 2.0**-24, DOUBLE: 2.0**-53}
_SINGLE_WEIGHTS = 1e-6, 1e6
"""The heaviest row's weight must be between these for float32 to hold its products."""
_MOST_FOR_SINGLE_SCATTER = 2.0**12
"""While the amplification is under d + 4,096 sqrt(d), a float32 scatter errs by under 1% of the
variance in any direction, even on repeated rows, whose errors do not average out."""
_MARGIN = 0.8
"""A cheaper step is tried only within 80% of its limit. Nearer, it would too often be redone."""
_MOST_FOR_A_MOVE = 2.0**20
"""The squared Mahalanobis length of a mean's move at which cancellation leaves ten digits."""
_MOST_SHRINKAGE = 2.0**6
"""How far a component's weight may fall in one step before what its floor left out could matter."""
_REDOS = 2
"""A step is redone at most twice: to find the means if float32 overflowed, then the scatter."""


@dataclass(frozen=True)
class Family:
    """The mixtures among which to search."""

    covariance_type: str
    floor: Array
    """(d,): what is added to each column's variance."""
    automatic: bool
    """Whether to keep every covariance definite and the origin irrelevant, unlike scikit-learn."""

    @property
    def diagonal(self) -> bool:
        return self.covariance_type in ("diag", "spherical")

    @property
    def spherical(self) -> bool:
        return self.covariance_type == "spherical"

    @property
    def tied(self) -> bool:
        return self.covariance_type == "tied"


class EM:
    """Fits mixtures of one family to one set of rows."""

    def __init__(self, blocks: Blocks, stats: DataStats, family: Family) -> None:
        self.blocks, self.stats, self.family = blocks, stats, family
        self._xp = blocks.kernels.xp
        in_range = _SINGLE_WEIGHTS[0] < stats.heaviest < _SINGLE_WEIGHTS[1]
        self._dtype = blocks.arithmetic if in_range else DOUBLE

    def iterate(self, mixture: Mixture) -> Iterator[tuple[float, Mixture]]:
        """Yield, for ever, a mixture's mean log-likelihood and the better mixture that follows."""
        pooling = list(map(float, self._pooling(mixture)))
        while True:
            gaussians = mixture.gaussians(self._xp, self._dtype)
            log_likelihood, mixture, pooling = self._step(mixture, gaussians, pooling)
            yield log_likelihood, defined(mixture)

    def around(self, spheres: Mixture) -> Mixture:
        """The mixture of the clusters of rows nearest to each of the `model.spheres`."""
        pooling = list(map(float, self._pooling(spheres)))
        return self._step(spheres, spheres.nearest(self._xp, self._dtype), pooling, hard=True)[1]

    @np.errstate(all="ignore")
    def maximise(self, moments: Moments) -> Mixture:
        """The likeliest mixture, given each component's moments. Its factors may not be finite."""
        xp, family, weights = self._xp, self.family, self.blocks.kernels.to_host(moments.weight)
        row = float(weights.sum()) / self.stats.weighted_rows
        padded, means, scatter = moments.weight + _PADDING * row, moments.mean, moments.scatter
        if family.tied:
            scatter = self._pooled(moments)
        if not family.automatic and weights.min() < _DYING * row:
            # In scikit-learn the padding draws such a component to the origin, and widens it.
            pull = _PADDING * row / padded * (padded < _DYING * row)
            widening = moments.weight * pull ** (2 if family.covariance_type == "full" else 1)
            outers = _summed_outer if family.tied else partial(outer, diagonal=family.diagonal)
            scatter = scatter + outers(means, widening)
            means = means - means * pull[:, None]
        if family.tied:
            covariances = scatter / padded.sum()
        elif family.spherical:
            covariances = scatter.mean(axis=1, keepdims=True) / padded[:, None]
        else:
            covariances = scatter / padded.reshape(-1, *[1] * (scatter.ndim - 1))
        if family.diagonal:
            covariances += family.floor[: covariances.shape[1]]
            factors = 1 / xp.sqrt(covariances)
        else:
            covariances += family.floor * xp.eye(means.shape[1])
            if family.automatic:
                covariances = definite(covariances)
            factors = self.blocks.kernels.precision_cholesky(covariances)
        return Mixture(padded / padded.sum(), means, covariances, factors)

    @cached_property
    def _whole(self) -> Moments:
        """The moments of all the rows together."""
        return moments_of(self.blocks)

    def _pooled(self, moments: Moments) -> Array:
        """The sum of the scatters. Given only diagonals, it is the whole less that of the means."""
        if moments.scatter.ndim == 3:
            return moments.scatter.sum(axis=0, keepdims=True)
        return self._whole.scatter - _summed_outer(moments.mean - self._whole.mean, moments.weight)

    @cached_property
    def _whole_errors(self) -> tuple[Array, Array]:
        """What the rounding of `_whole` is relative to: its variances, and its stored values."""
        whole, columns = self._whole, self.stats.columns
        variances = whole.squares / whole.weight[0]
        # The means are rounded too, and rows of no weight move the point that `whole` is about.
        unweighted = self.blocks.kernels.to_device(columns.scatter / columns.count)
        return variances, self._xp.maximum(abs(whole.mean) * variances**0.5, unweighted)

    def _pooling(self, mixture: Mixture) -> list[Array]:
        """The amplifications of the `_whole_errors`, if the mixture's scatter might be pooled."""
        tied = self.family.tied and mixture.is_tied
        return [mixture.amplification(errors) for errors in self._whole_errors] if tied else []

    def _can_pool(self, pooling: list[float], arithmetic: np.dtype, margin: float = 1) -> bool:
        """Whether subtracting the scatter of the means from the whole one leaves enough digits."""
        return (
            bool(pooling)
            and pooling[0] - self.blocks.shape[1] < margin * MOST_REACH[arithmetic]
            and pooling[1] < margin * MOST_REACH[DOUBLE]
        )

    def _step(
        self, mixture: Mixture, gaussians: Gaussians, pooling: list[float], hard: bool = False
    ) -> tuple[float, Mixture, list[float]]:
        """One iteration: in the cheapest way likely to do, and again if that did not.

        Returns the mean log-likelihood, the better mixture, and its `_pooling`. A GPU is waited for
        twice: for the likelihood, and for the better mixture's extremes.
        """
        xp, roundoff, diagonal = self._xp, _ROUNDOFF[self._dtype], self.family.diagonal
        easy = mixture.extremes.condition < _MARGIN * self._single_limit
        arithmetic = gaussians.arithmetic if easy else DOUBLE
        pooled = self._can_pool(pooling, DOUBLE, _MARGIN)
        if pooled and not (arithmetic == SINGLE and self._can_pool(pooling, SINGLE, _MARGIN)):
            # The subtraction needs responsibilities that sum to one as exactly as the rest.
            gaussians = replace(gaussians, arithmetic=DOUBLE)
            arithmetic, roundoff = DOUBLE, _ROUNDOFF[DOUBLE]
        floors = roundoff * mixture.weights
        options = MStepOptions(mixture.means, floors, diagonal or pooled, arithmetic, hard)
        for _ in range(1 + _REDOS):
            step = partial(_expect, gaussians=gaussians, options=options)
            expectation = self.blocks.fold(step, Expectation.merge)
            moments = expectation.moments
            weight = float(self.blocks.kernels.to_host(moments.weight).sum())
            better = self.maximise(moments)
            floors = roundoff * better.weights
            errors = self._errors(options, moments, better, floors)
            finite = math.isfinite(better.extremes.factor_trace)
            shrinkage, amplification, *pooling = errors.tolist()
            if finite and self._is_accurate(options, shrinkage, amplification, pooling):
                break
            centres = xp.where(xp.isfinite(moments.mean), moments.mean, options.centres)
            options = MStepOptions(centres, floors, diagonal, DOUBLE, hard)
        return expectation.log_likelihood / weight, better, pooling

    @property
    def _single_limit(self) -> float:
        d = self.blocks.shape[1]
        return d + _MOST_FOR_SINGLE_SCATTER * math.sqrt(d)

    @np.errstate(all="ignore")
    def _errors(
        self, options: MStepOptions, moments: Moments, better: Mixture, floors: Array
    ) -> Array:
        """How far any weight fell, the amplification of the scatter's rounding, and `_pooling`."""
        squares = (moments.mean - options.centres) ** 2
        if options.arithmetic == SINGLE:
            squares += diagonals(better.covariances)
        shrinkage = (options.floors / floors).max()
        return np.stack([shrinkage, better.amplification(squares), *self._pooling(better)])

    def _is_accurate(
        self, options: MStepOptions, shrinkage: float, amplification: float, pooling: list[float]
    ) -> bool:
        """Whether rounding, and the responsibilities left out, are small beside the result."""
        pooled = self.family.tied and options.diagonal
        limit = self._single_limit if options.arithmetic == SINGLE else _MOST_FOR_A_MOVE
        return (
            (options.hard or shrinkage < _MOST_SHRINKAGE)
            and (not pooled or self._can_pool(pooling, options.arithmetic))
            and amplification < limit
        )


@dataclass
class Run:
    """How far one start has got."""

    mixture: Mixture
    lower_bound: float = -math.inf
    lower_bounds: list[float] = field(default_factory=list)
    converged: bool = False

    def iterate(self, em: EM, tolerance: float) -> Iterator[float]:
        """Yield each iteration's change of the lower bound, until that is under `tolerance`."""
        for lower_bound, self.mixture in em.iterate(self.mixture):  # noqa: B020
            change, self.lower_bound = lower_bound - self.lower_bound, lower_bound
            self.lower_bounds.append(lower_bound)
            self.converged = abs(change) < tolerance
            yield change
            if self.converged:
                return


def defined(mixture: Mixture) -> Mixture:
    """The mixture, if all of its covariances are positive definite. Raises ValueError if not."""
    if not math.isfinite(mixture.extremes.factor_trace):
        raise ValueError(
            "Fitting the mixture model failed because some components have ill-defined empirical "
            "covariance (for instance caused by singleton or collapsed samples). Try to decrease "
            "the number of components, increase reg_covar, or scale the input data."
        )
    return mixture


def _summed_outer(vectors: Array, weights: Array) -> Array:
    """The (1, d, d) sum of what `outer` gives, also exactly symmetric."""
    scaled = vectors * (weights**0.5)[:, None]
    return np.einsum("ki,kj", scaled, scaled)[None]


def _expect(block: Block, gaussians: Gaussians, options: MStepOptions) -> Expectation:
    while True:
        expectation = block.kernels.em(block.rows, block.weights, gaussians, options)
        if math.isfinite(expectation.log_likelihood):
            return expectation
        gaussians, options = widened(gaussians, block), replace(options, arithmetic=DOUBLE)
