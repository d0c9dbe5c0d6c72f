"""The kernels of Gaussian mixtures and PCA. Backends agree to rounding.

A mixture needs `em`, `posterior` and `precision_cholesky`. PCA needs `moments` and three products
with centred rows: `project`, `rmatmul` and `qr_r`.
"""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from fastcluster_engine.kernels.protocol.rows import Array, RowKernels, Rows

SINGLE, DOUBLE = np.dtype(np.float32), np.dtype(np.float64)
SINGLE_VARIANCES = 1e-24, 1e24
"""Between these, weighted sums of squared deviations stay well within float32's range."""


@dataclass(frozen=True)
class Moments:
    """The weight, mean and scatter of each of k weighted sets of rows, in float64."""

    weight: Array
    """(k,)."""
    mean: Array
    """(k, d)."""
    scatter: Array
    """Weighted sums of products of deviations from the mean: (k, d, d), or the (k, d) diagonals."""

    @classmethod
    @np.errstate(all="ignore")
    def about(cls, centres: Array, weight: Array, sums: Array, products: Array) -> "Moments":
        """From weighted sums of deviations from `centres`, and of their products."""
        step = sums / (weight + (weight == 0))[:, None]
        return cls(weight, centres + step, products - outer(step, weight, products.ndim == 2))

    @property
    def squares(self) -> Array:
        """The (k, d) diagonals of the scatter."""
        return diagonals(self.scatter)

    @np.errstate(all="ignore")
    def merge(self, other: "Moments") -> "Moments":
        """The moments of both together, by the update of Chan, Golub and LeVeque (1979)."""
        weight, step = self.weight + other.weight, other.mean - self.mean
        fraction = other.weight / (weight + (weight == 0))
        scatter = outer(step, self.weight * fraction, self.scatter.ndim == 2)
        scatter += self.scatter
        scatter += other.scatter
        # Stepping from the heavier side keeps its digits when the other has next to no weight.
        theirs = (fraction > 0.5)[:, None]
        start = self.mean * ~theirs + other.mean * theirs
        return Moments(weight, start + step * (fraction[:, None] - theirs), scatter)


def outer(vectors: Array, weights: Array, diagonal: bool) -> Array:
    """Each of k weights times its vector's outer product, exactly symmetric, or its diagonal."""
    scaled = vectors * (weights**0.5)[:, None]
    return scaled * scaled if diagonal else scaled[:, :, None] * scaled[:, None, :]


def diagonals(matrices: Array) -> Array:
    """The (k, d) diagonals of k matrices, which may be held as just those."""
    return matrices if matrices.ndim == 2 else matrices.diagonal(0, 1, 2)


@dataclass(slots=True)
class Gaussians:
    """Weighted densities in float64.

    That of component c is exp(log_scales[c] - |(x - means[c]) @ precision_cholesky[c]|^2 / 2).
    """

    log_scales: Array
    """(k,), minus infinity for a component of no weight."""
    means: Array
    """(k, d)."""
    precision_cholesky: Array
    """(k, d, d) upper triangles, or (k, d) diagonals. May be a broadcast view."""
    arithmetic: np.dtype
    """The narrowest type to compute in. It is float32 only for rows that float32 holds exactly.

    Rounding is relative to x - means[c], never to x.
    """
    centre: Array | None = None
    """(d,). If given, the covariance is tied, and rounding may be relative to x - centre."""
    packed: Any = None
    """A backend's own form of them, made on first use and shared by all blocks."""


@dataclass(frozen=True)
class MStepOptions:
    """How an EM step is to gather each component's moments."""

    centres: Array
    """(k, d) float64. Rounding is relative to deviations from these."""
    floors: Array
    """(k,) float64. A responsibility that is not above its floor may be taken as zero."""
    diagonal: bool
    arithmetic: np.dtype
    """The narrowest type for sums over a few hundred rows, and no narrower than the densities'."""
    hard: bool = False
    """Whether each row goes wholly to its likeliest component."""


@dataclass(frozen=True)
class Expectation:
    """What an EM step learns from some rows."""

    log_likelihood: float
    """Their weighted sum of log densities. It is not finite if any row's is not."""
    moments: Moments

    def merge(self, other: "Expectation") -> "Expectation":
        total = self.log_likelihood + other.log_likelihood
        return Expectation(total, self.moments.merge(other.moments))


@dataclass(frozen=True)
class Posterior:
    """What a mixture says of each row."""

    labels: Array
    """(n,) int64: the likeliest component, and the first among equals."""
    log_densities: Array
    """(n,) float64."""
    responsibilities: Array | None
    """(n, k)."""


class MomentKernels(RowKernels, Protocol):
    """Means, scatters and projections. `weights` is (n,) float64, or None for ones.

    A bad value in a row, or overflow, gives results that are not finite. The type of a `matrix` or
    of `coefficients` is the narrowest to compute in; float32 must hold the rows exactly.
    Only `moments` (unweighted and whole), `project`, `rmatmul` and `qr_r` take sparse rows.
    """

    def em(
        self, rows: Rows, weights: Array | None, gaussians: Gaussians, options: MStepOptions
    ) -> Expectation:
        """The moments of the rows under each component's responsibilities, in one pass."""

    def posterior(
        self, rows: Rows, gaussians: Gaussians, dtype: np.dtype | None, scored: bool = True
    ) -> Posterior:
        """Label and score each row. With a `dtype`, give the responsibilities too, in that type.

        Unless `scored`, the log densities may be any few values, all finite only if the rows' are.
        """

    def precision_cholesky(self, covariances: Array) -> Array:
        """For (k, d, d) covariances, the upper triangles U for which U @ U.T are their inverses.

        That of a covariance which is not positive definite has NaN on its diagonal.
        """

    def moments(
        self, rows: Rows, weights: Array | None, arithmetic: np.dtype, diagonal: bool = False
    ) -> Moments:
        """The moments of all the rows, as one set. Rounding is relative to their spread."""

    def project(
        self, rows: Rows, centre: Array, matrix: Array, dtype: np.dtype, shift: Array | float = 0.0
    ) -> Array:
        """(rows - centre) @ matrix + shift, for a float64 centre and a (d, m) matrix."""

    def rmatmul(self, rows: Rows, centre: Array, coefficients: Array) -> Array:
        """(rows - centre).T @ coefficients, for (n, m) coefficients, as float64."""

    def qr_r(self, rows: Rows, centre: Array) -> Array:
        """The float64 R, of min(n, d) rows, of a Householder QR factorisation of rows - centre."""
