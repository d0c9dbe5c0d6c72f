"""A mixture's parameters in scikit-learn's shapes: checked going in, reshaped going out."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastcluster_engine.algorithms.mixture.model import Mixture
from fastcluster_engine.blocks.outputs import on_host
from fastcluster_engine.kernels.generic.moments import precision_cholesky
from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.kernels.protocol.moments import DOUBLE, diagonals

_SUM_TOLERANCE = {np.dtype(np.float32): 1e-6}
_WIDEST_UNTHREADED = 64
"""A speed knob: the size of a square product up to which OpenBLAS wakes no threads."""
_ASYMMETRY = 1e-5
"""How far a given matrix may be from its transpose, once scaled to a diagonal of ones."""


@dataclass(frozen=True)
class Layout:
    """The shapes of the parameters of `k` components in `d` columns."""

    covariance_type: str
    k: int
    d: int

    @property
    def public(self) -> tuple[int, ...]:
        """The shape of `covariances_`."""
        k, d = self.k, self.d
        shapes = {"full": (k, d, d), "tied": (d, d), "diag": (k, d), "spherical": (k,)}
        return shapes[self.covariance_type]

    @property
    def inner(self) -> tuple[int, ...]:
        """The shape of a `Mixture`'s covariances."""
        shapes = {"tied": (1, self.d, self.d), "spherical": (self.k, 1)}
        return shapes.get(self.covariance_type, self.public)

    @property
    def free_parameters(self) -> int:
        """How many numbers a fit chooses."""
        count, width, *square = self.inner
        spreads = count * (width * (width + 1) // 2 if square else width)
        return spreads + self.k * self.d + self.k - 1

    @property
    def work(self) -> float:
        """The multiply-adds for each value of X that its densities take."""
        matrices = self.inner[0] if len(self.inner) == 3 else 0
        return 2 * self.k + matrices * self.d / 2

    def start(self, weights: Any, means: Any, precisions: Any) -> dict[str, np.ndarray]:
        """The fields of a starting `Mixture` that a user has set, checked."""
        given = {}
        if weights is not None:
            given["weights"] = self.weights(weights)
        if means is not None:
            given["means"] = self.means(means)
        if precisions is not None:
            precisions, roots = self.with_whiteners(precisions, "precision")
            given["covariances"], given["factors"] = precisions_of(roots), factors_of(precisions)
        return given

    def weights(self, given: Any) -> np.ndarray:
        """A user's weights, checked."""
        weights = _shaped(given, (self.k,), "weights").copy()
        if weights.min() < 0 or weights.max() > 1:
            raise ValueError(
                "The parameter 'weights' should be in the range [0, 1], but got max value "
                f"{weights.max():.5f}, min value {weights.min():.5f}"
            )
        if abs(weights.sum() - 1) > _SUM_TOLERANCE.get(np.asarray(on_host(given)).dtype, 1e-8):
            raise ValueError(
                "The parameter 'weights' should be normalized, but got sum(weights) = "
                f"{weights.sum():.5f}"
            )
        return weights

    def means(self, given: Any) -> np.ndarray:
        """A user's means, checked."""
        return _shaped(given, (self.k, self.d), "means").copy()

    def with_whiteners(self, given: Any, what: str) -> tuple[np.ndarray, np.ndarray]:
        """A user's precisions or covariances, checked, and their whiteners, in the inner shape."""
        name = f"{self.covariance_type} {what}"
        values = _shaped(given, self.public, name).reshape(self.inner).copy()
        if values.ndim == 2:
            if values.min() <= 0:
                raise ValueError(f"'{name}' should be positive")
            return values, values**-0.5
        factors, roots = precision_cholesky(values), np.sqrt(abs(diagonals(values)))
        allowed = _ASYMMETRY * roots[:, :, None] * roots[:, None, :]
        if np.isnan(factors).any() or (abs(values - values.mT) > allowed).any():
            raise ValueError(f"'{name}' should be symmetric, positive-definite")
        return values, factors

    def mixture(self, model: Any) -> Mixture:
        """What a model's attributes hold, whether it was fitted, loaded or filled in by hand."""
        public, inner = self.public, self.inner
        covariances, factors = (
            _shaped(getattr(model, name), public, name).reshape(inner)
            for name in ("covariances_", "precisions_cholesky_")
        )
        columns = np.arange(self.d)
        if factors.ndim == 3 and np.logical_and(factors, columns[:, None] > columns).any():
            factors = factors_of(precisions_of(factors))
        weights = _shaped(model.weights_, (self.k,), "weights_")
        return Mixture(
            weights, _shaped(model.means_, (self.k, self.d), "means_"), covariances, factors
        )


def factors_of(precisions: np.ndarray) -> np.ndarray:
    """A `Mixture`'s factors, from precisions in the inner shape."""
    if precisions.ndim == 2:
        return np.sqrt(precisions)
    return np.linalg.cholesky(precisions[:, ::-1, ::-1])[:, ::-1, ::-1].copy()


def precisions_of(factors: np.ndarray, kernels: Kernels | None = None) -> np.ndarray:
    """The reverse of `factors_of`.

    The `kernels` multiply wide factors, after which BLAS's threads would spin through the next
    call: a series of fits to 50,000 x 128 rows, tied, would take 0.155 s each instead of 0.115 s.
    """
    if kernels is not None and factors.ndim == 3 and (d := factors.shape[1]) > _WIDEST_UNTHREADED:
        origin, precisions = kernels.xp.zeros(d), np.empty(factors.shape)
        for precision, factor in zip(precisions, factors, strict=True):
            rows, matrix = kernels.prepare(factor), kernels.to_device(factor.T.copy())
            precision[:] = kernels.to_host(kernels.project(rows, origin, matrix, DOUBLE))
        return precisions
    return factors**2 if factors.ndim == 2 else factors @ factors.mT


def _shaped(given: Any, shape: tuple[int, ...], name: str) -> np.ndarray:
    values = np.asarray(on_host(given), np.float64, order="C")
    if values.shape != shape:
        raise ValueError(
            f"The parameter '{name}' should have the shape of {shape}, but got {values.shape}"
        )
    if np.count_nonzero(np.isfinite(values)) < values.size:  # `all` takes twice as long.
        raise ValueError(f"The parameter '{name}' contains NaN or infinity.")
    return values
