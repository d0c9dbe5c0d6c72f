"""The eigenvalues of a scatter, and how many of them to keep."""

import math
from dataclasses import dataclass

import numpy as np

from fastcluster_engine.kernels.protocol.moments import SINGLE_VARIANCES

EPSILON = 2.0**-52
SINGLE_RANGE = 2.0**-14
"""An eigenvalue above this share of what was summed for it keeps four digits from float32 sums."""
DOUBLE_RANGE = 2.0**-30
"""Above this share of the largest, one keeps six digits from squaring the rows in float64."""
_CACHED_VALUES = 2**15
"""So many, and their magnitudes, stay in the second-level cache."""
_LEAST_VARIANCE = 1e-15
"""Below this, scikit-learn's reading of Minka's rule takes a variance as zero."""


@dataclass(frozen=True)
class Frame:
    """The columns, as PCA sees them: x is (x - mean) / scale."""

    count: int
    mean: np.ndarray
    scale: np.ndarray
    squares: np.ndarray
    """Each column's sum of squares in this frame."""

    @classmethod
    def of(cls, count: int, mean: np.ndarray, squares: np.ndarray, standardize: bool) -> "Frame":
        """From the columns' own scatters. A column that is constant to rounding is not scaled."""
        if not standardize:
            return cls(count, mean, np.ones(len(mean)), squares)
        deviations = np.sqrt(np.maximum(squares, 0) / count)
        scale = np.where(deviations > 8 * EPSILON * np.abs(mean), deviations, 1)
        return cls(count, mean, scale, squares / scale**2)

    @property
    def suits_single(self) -> bool:
        """Whether float32 holds the products of deviations, in every column that matters."""
        variances = self.squares * self.scale**2 / self.count
        least = variances.max() if (self.scale == 1).all() else variances.min()
        return bool(SINGLE_VARIANCES[0] < least and variances.max() < SINGLE_VARIANCES[1])


@dataclass(frozen=True)
class Spectrum:
    """The leading eigenpairs of the scatter in a frame."""

    frame: Frame
    values: np.ndarray
    """Falling, and at least as many as there are axes."""
    axes: np.ndarray
    """Orthonormal rows."""
    error: float
    """How far the solver's rounding may have moved a value, as a share of the largest."""

    @property
    def kept(self) -> np.ndarray:
        return self.values[: len(self.axes)]

    @property
    def range(self) -> float:
        """The least kept value over the largest, but for the one that centring makes zero."""
        count = min(len(self.axes), self.frame.count - 1)
        return float(self.values[count - 1] / (self.values[0] or 1)) if count else math.inf

    @property
    def rest(self) -> float:
        """The mean of the values not kept."""
        rank, count = min(self.frame.count, len(self.frame.mean)), len(self.axes)
        if len(self.values) == rank:
            return float(self.values[count:].sum() / max(rank - count, 1))
        return float(max(self.frame.squares.sum() - self.kept.sum(), 0) / (rank - count))

    def resolution(self, dtype: np.dtype) -> np.ndarray:
        """For each axis, the value that rounding the rows to `dtype`, or solving, could explain."""
        frame, epsilon = self.frame, float(np.finfo(dtype).eps)
        offsets = frame.mean / frame.scale * ((epsilon + 8 * EPSILON) * frame.count**0.5)
        noise = offsets * offsets + frame.squares * (8 * epsilon) ** 2
        return np.einsum("ij,ij,j->i", self.axes, self.axes, noise) + self.error * self.values[0]


def orient(axes: np.ndarray) -> None:
    """Make each axis's entry of largest magnitude positive, in place."""
    step = _CACHED_VALUES // axes.shape[1] + 1
    for start in range(0, len(axes), step):
        part = axes[start : start + step]
        part *= np.sign(part[np.arange(len(part)), np.abs(part).argmax(axis=1), None])


def rounding(size: int) -> float:
    """How far a factorisation of this size may move a value, as a share of the largest."""
    return 16 * math.sqrt(size) * EPSILON


def how_many(wanted: int | float | str, values: np.ndarray, rows: int) -> int:
    """The components that `n_components` asks for. Only a count can do without all the `values`."""
    if isinstance(wanted, int):
        return wanted
    if isinstance(wanted, str):
        return _likeliest_rank(values / max(rows - 1, 1), rows)
    if not values.any():
        return 1
    shares = (values / values.sum()).cumsum()
    return min(int(shares.searchsorted(wanted, side="right")) + 1, len(values))


@np.errstate(all="ignore")
def _likeliest_rank(variances: np.ndarray, n: int) -> int:
    """Minka's Laplace approximation ("Automatic choice of dimensionality for PCA", 2000)."""
    d, best, prior, pairs = len(variances), (-math.inf, 0), 0.0, 0.0
    for rank in range(1, min(d, 1 + int((variances >= _LEAST_VARIANCE).sum()))):
        kept, rest = variances[:rank], variances[rank:]
        noise, half = max(_LEAST_VARIANCE, rest.mean()), (d - rank + 1) / 2
        freedom = d * rank - rank * (rank + 1) / 2
        prior += math.lgamma(half) - half * math.log(math.pi) - math.log(2)
        pairs += np.log(kept[-1] - rest).sum() + np.log(1 / kept[-1] - 1 / kept[:-1]).sum()
        curvature = pairs + (d - rank) * np.log(1 / noise - 1 / kept).sum()
        fit = -n / 2 * (np.log(kept).sum() + (d - rank) * math.log(noise))
        evidence = prior + fit + (freedom + rank) / 2 * math.log(2 * math.pi / n) - curvature / 2
        if np.isfinite(evidence) and evidence > best[0]:
            best = evidence, rank
    return best[1] or min(1, d - 1)
