"""The columns' own scales, and from them the variance floor of `reg_covar="auto"`.

Scales are read from the gaps between a column's neighbouring distinct values. A fill value is one
distinct value and the space between two clusters is one gap, so neither inflates a scale.
"""

from dataclasses import dataclass

import numpy as np

from fastcluster_engine.algorithms.sampling import Sample
from fastcluster_engine.algorithms.survey import moments_of
from fastcluster_engine.blocks.protocol import Blocks

# These change results.
_SAMPLE_ROWS, _FEWEST_ROWS, _SAMPLE_VALUES = 2048, 128, 2**17
"""Scales are read from 2,048 rows; from fewer, down to 128, if they would exceed 1 MB."""
_LEVELS = 16
"""A column of up to 16 gaps is discrete. Any other is resolved to 1/16 of its spread."""
_WIDE_GAP, _CLOSED_DEVIATIONS = 8, 3.1
"""A normal column's gaps, each cut to at most 8 steps, add up to 3.1 standard deviations."""
_FLOOR = 1e-6
"""The floor over a squared scale: scikit-learn's default, where the scale is one."""

_ROUNDING = 2.0**-48
"""A relative difference, of values or of variances, that may be nothing but float64's rounding."""
_FINEST = 1e-145
"""A scale whose floor float64 can still invert."""


@dataclass(frozen=True)
class Scales:
    """A sample of the rows, and (d,) measures of its columns."""

    rows: np.ndarray
    weights: np.ndarray
    """The rows' shares of one."""
    varies: np.ndarray
    """Whether a column has values that differ by more than rounding."""
    discrete: np.ndarray
    """Whether it has few of them."""
    middle: np.ndarray
    """The median of the distinct values."""
    step: np.ndarray
    """The lower quartile of the gaps between them."""
    spread: np.ndarray
    """About the standard deviation that they would have if the wide gaps were closed."""
    resolution: np.ndarray
    """The least difference that is worth telling clusters apart by."""
    floor: np.ndarray
    """What to add to the variances."""

    @classmethod
    def of(cls, blocks: Blocks, correlated: bool) -> "Scales":
        """They depend on no seed, so that the likelihoods of all fits to some rows compare.

        With `correlated`, a column is resolved more finely if the others nearly determine it.
        """
        size = min(max(_SAMPLE_VALUES // blocks.shape[1], _FEWEST_ROWS), _SAMPLE_ROWS)
        sample = Sample.of(blocks, size, np.random.default_rng(0))
        rows, weights = rows_of(sample)
        middle, step, spread, gaps, on_grid = _gap_statistics(rows)
        rounding, span = 4 * np.finfo(blocks.dtype).eps * abs(middle), np.ptp(rows, axis=0)
        varies = (gaps > 0) & (span > rounding)
        alone, deviation = _deviations(sample.blocks, correlated)
        resolution = step * np.maximum(gaps / _LEVELS, 1)
        finest = np.minimum(resolution, deviation)
        continuous = gaps > _LEVELS
        resolution = np.where(continuous, np.fmin(resolution, deviation / _LEVELS), resolution)
        # Measurements such as pixels say nothing finer than their rounding to a grid. Below that,
        # EM would spend its iterations, in float64, on components that close in on a few values.
        grid = np.minimum(step / np.sqrt(12 * _FLOOR), np.minimum(spread, alone))
        finest = np.where(continuous & on_grid, np.maximum(finest, grid), finest)

        # A constant column has no scale. It is given 1, or enough to hide any rounding in it.
        fallback, flat = np.maximum(span / _FLOOR, 1.0), ~varies
        if len(rows) == size and flat.any():  # Rows outside the sample may differ.
            rare, _ = _deviations(blocks, correlated=False)
            varies = varies | (rare > np.maximum(rounding, _ROUNDING * abs(middle)))
            fallback = np.where(varies, rare, fallback)
        measures = np.maximum(np.where(flat, fallback, (step, spread, resolution, finest)), _FINEST)
        step, spread, resolution, finest = measures
        discrete, floor = ~flat & ~continuous, _FLOOR * finest**2
        return cls(rows, weights, varies, discrete, middle, step, spread, resolution, floor)

    @property
    def blur(self) -> np.ndarray:
        """The variance of rounding each column to its resolution."""
        return self.resolution**2 / 12

    def metric(self, spherical: bool) -> np.ndarray:
        """Variances in which fill values and far clusters stay far."""
        return (self.least(self.spread) if spherical else self.spread) ** 2

    def least(self, values: np.ndarray) -> np.ndarray:
        """For every column, the least of the `values` of those that vary, if any does."""
        return np.full(len(values), values[self.varies | ~self.varies.any()].min())


def rows_of(sample: Sample) -> tuple[np.ndarray, np.ndarray]:
    """A sample's rows as float64 on the host, and its weights as shares of one."""
    weights = sample.weights
    return sample.blocks.take(np.arange(len(weights)))[0], weights / weights.sum()


def _gap_statistics(rows: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each column's middle, step, spread and number of gaps, and whether its values are on a grid.

    They are if the step is a common gap: one that the lower octile of the gaps also has.
    """
    values, columns = np.array(rows.T, order="C"), np.arange(rows.shape[1])
    values.sort()
    gaps = np.diff(values, prepend=values[:, :1])
    real = gaps > _ROUNDING * abs(values)
    ranks = real.cumsum(axis=1, dtype=np.int16)
    count = ranks[:, -1].astype(np.int64)
    middle = values[columns, (ranks >= (count // 2)[:, None]).argmax(axis=1)]
    gaps[~real] = np.inf
    gaps.sort()
    step = gaps[columns, np.maximum(count - 1, 0) // 4]
    on_grid = gaps[columns, count // 8] > 0.99 * step
    # One step more makes the spread of a discrete column about that of its values blurred.
    closed = step + np.minimum(gaps, _WIDE_GAP * step[:, None]).sum(axis=1, where=gaps < np.inf)
    return middle, step, closed / _CLOSED_DEVIATIONS, count, on_grid


@np.errstate(all="ignore")
def _deviations(blocks: Blocks, correlated: bool) -> tuple[np.ndarray, np.ndarray]:
    """Each column's standard deviation, and with `correlated` that given the other columns.

    Exact dependences are left aside, since they would leave a column no scale.
    """
    kernels, (n, d) = blocks.kernels, blocks.shape
    correlated = correlated and n >= 2 * d
    whole = moments_of(blocks, diagonal=not correlated)
    roots = np.sqrt(np.maximum(kernels.to_host(whole.squares)[0], 0))
    deviations = roots / float(whole.weight[0]) ** 0.5
    if not correlated:
        return deviations, deviations
    roots[roots == 0] = np.inf
    correlations = kernels.to_host(whole.scatter)[0] / roots / roots[:, None]
    np.fill_diagonal(correlations, 1 + d * _ROUNDING)
    factor = kernels.to_host(kernels.precision_cholesky(kernels.to_device(correlations[None])))[0]
    unexplained = 1 / (factor * factor).sum(axis=1)
    unexplained[~(unexplained > 32 * d * _ROUNDING)] = 1
    return deviations, deviations * np.sqrt(unexplained)
