"""The eigenvalues of a scatter, and which of them rounding leaves resolved."""

import math
from dataclasses import dataclass

import numpy as np

from fastcluster_engine.algorithms.linalg.bases import repeats_for
from fastcluster_engine.cached import cached_property
from fastcluster_engine.kernels.protocol.moments import SINGLE_VARIANCES

EPSILON = 2.0**-52
UNDERFLOW = 2.0**-1022
"""A smaller eigenvalue has lost digits to the range of float64, and counts as zero."""
SINGLE_RANGE = 2.0**-14
"""An eigenvalue above this share of its magnitude keeps four digits from float32 sums."""
DOUBLE_RANGE = 2.0**-24
"""An eigenvalue above this share keeps eight digits from float64 sums."""
SAME_SCALE = 2.0**-10
"""Values within this ratio are treated together: solving for them apart would gain little."""
_SURELY_CONSTANT = 1e-10
"""A column whose mean is nearer zero than this may seem constant only by float32's underflow."""


@dataclass(frozen=True)
class Standardisation:
    """The columns, as PCA sees them: x is (x - mean) / scale."""

    count: int
    mean: np.ndarray
    scale: np.ndarray
    squares: np.ndarray
    """Each column's sum of squares, once it is centred and scaled."""

    @classmethod
    def of(
        cls, count: int, mean: np.ndarray, squares: np.ndarray, standardize: bool
    ) -> "Standardisation":
        """From the columns' own scatters. A column that is constant to rounding is not scaled."""
        squares = np.maximum(squares, 0)
        if not standardize:
            return cls(count=count, mean=mean, scale=np.ones(len(mean)), squares=squares)
        deviations = np.sqrt(squares / count)
        scale = np.where(deviations > 8 * EPSILON * np.abs(mean), deviations, 1)
        return cls(count=count, mean=mean, scale=scale, squares=squares / scale**2)

    @cached_property
    def total(self) -> float:
        """The sum of all the eigenvalues."""
        return float(self.squares.sum())

    @cached_property
    def varying(self) -> int:
        """The number of columns that are not constant."""
        return int(np.count_nonzero(self.squares))

    @property
    def rank(self) -> int:
        """The most eigenvalues that can be above zero, given centring and constant columns."""
        return min(self.count - 1, self.varying)

    @property
    def suits_single(self) -> bool:
        """Whether float32 holds the products of deviations, in every column that varies."""
        varies = (self.squares > 0) | ((self.mean != 0) & (abs(self.mean) < _SURELY_CONSTANT))
        variances = (self.squares * self.scale**2)[varies] / self.count
        low, high = SINGLE_VARIANCES
        return bool(varies.any() and low < variances.min() and variances.max() < high)

    @cached_property
    def projections(self) -> int:
        """How often to repeat a projection for its error to be rounding beside every column."""
        logs = np.log10(self.squares[self.squares > 0])
        return repeats_for(float(np.ptp(logs)) if len(logs) else 0)

    def input_rounding(self, dtype: np.dtype) -> np.ndarray:
        """Each column's sum of squares that rounding the rows to `dtype` could explain."""
        epsilon = float(np.finfo(dtype).eps)
        offsets = self.mean / self.scale * ((epsilon + 8 * EPSILON) * self.count**0.5)
        return offsets * offsets + self.squares * (8 * epsilon) ** 2


@dataclass(frozen=True)
class Spectrum:
    """The leading eigenpairs of the scatter of the standardised columns."""

    columns: Standardisation
    values: np.ndarray
    """Falling. One that cannot be told from zero in float64 is zero."""
    axes: np.ndarray
    """Orthonormal rows, one for each value."""
    rest: float
    """The sum of the other eigenvalues."""

    @classmethod
    def of(cls, columns: Standardisation, values: np.ndarray, axes: np.ndarray) -> "Spectrum":
        """From as many falling `values` as are known, which may be more than the `axes`."""
        values, count = np.maximum(values, 0), len(axes)
        values[columns.rank :] = 0
        whole = len(values) >= columns.rank
        rest = values[count:].sum() if whole else max(columns.total - values[:count].sum(), 0)
        return cls(columns, values[:count], axes, float(rest))

    def leading(self, count: int) -> "Spectrum":
        """The first `count` pairs."""
        if count == len(self.values):
            return self
        rest = self.rest + float(self.values[count:].sum())
        return Spectrum(self.columns, self.values[:count], self.axes[:count].copy(), rest)

    @property
    def least(self) -> float:
        """The smallest of the values and `rest`, but for those that the rank makes zero."""
        count, rank = len(self.values), self.columns.rank
        smallest = float(self.values[:rank].min(initial=math.inf))
        return smallest if count >= rank else min(smallest, self.rest)

    def along_axes(self, squares: np.ndarray) -> np.ndarray:
        """What independent columns with these sums of squares would add to each value."""
        return np.einsum("ij,ij,j->i", self.axes, self.axes, squares)

    def noise(self, dtype: np.dtype) -> float:
        """The mean of all the other eigenvalues, or zero if rounding to `dtype` explains them."""
        (count, d), squares = self.axes.shape, self.columns.squares
        explicable = self.columns.input_rounding(dtype)
        if 0 < self.rest <= explicable.sum() and self.rest <= beside_axes(self.axes, explicable):
            # The rounding of a large column does not explain what is left of a small one.
            left = squares - np.einsum("ij,ij,i->j", self.axes, self.axes, self.values)
            if (left <= DOUBLE_RANGE * squares + 16 * explicable).all():
                return 0.0
        return self.rest / max(d - count, 1)


def rounding(size: int) -> float:
    """A bound in practice on the relative error of a float64 sum of `size` products."""
    return 8 * math.sqrt(size) * EPSILON


def beside_axes(axes: np.ndarray, squares: np.ndarray) -> float:
    """What independent columns with these sums of squares would have across all of the `axes`."""
    shares = 1 - np.einsum("ij,ij->j", axes, axes)
    return float(squares @ np.where(shares > rounding(len(shares)), shares, 0))


def product_cut(top: float, magnitude: float, size: int) -> float:
    """The eigenvalue down to which products with the rows resolve a level whose largest is `top`.

    A product over `size` columns errs by the rounding of sqrt(top * magnitude). If that is above
    `top`, so is the cut, and the level is null.
    """
    top = max(top, 0)
    summed = math.sqrt(top) * math.sqrt(magnitude)
    eight_digits = DOUBLE_RANGE * max(top, summed)
    return max(min(eight_digits, SAME_SCALE * top), rounding(size) * summed, UNDERFLOW)
