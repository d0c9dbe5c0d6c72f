"""A mixture's parameters in scikit-learn's shapes: checked going in, reshaped going out."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastcluster_engine.algorithms.mixture.model import Mixture
from fastcluster_engine.blocks.outputs import on_host
from fastcluster_engine.kernels.generic.moments import precision_cholesky
from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.kernels.protocol.moments import DOUBLE, diagonals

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
        covariances = count * (width * (width + 1) // 2 if square else width)
        return covariances + self.k * self.d + self.k - 1

    @property
    def work(self) -> float:
        """The multiply-adds for each value of X that its densities take."""
        matrices = self.inner[0] if len(self.inner) == 3 else 0
        return 2 * self.k + matrices * self.d / 2

    def start(
        self, weights: Any, means: Any, precisions: Any, kernels: Kernels
    ) -> dict[str, np.ndarray]:
        """The fields of a starting `Mixture` that a user has set, checked."""
        given = {}
        if weights is not None:
            given["weights"] = self.weights(weights)
        if means is not None:
            given["means"] = self.means(means)
        if precisions is not None:
            given["covariances"], given["factors"] = self._from_precisions(precisions, kernels)
        return given

    def weights(self, given: Any) -> np.ndarray:
        """A user's weights, checked."""
        weights = _shaped(given, (self.k,), "weights").copy()
        if weights.min() < 0 or weights.max() > 1:
            raise ValueError(
                "The parameter 'weights' should be in the range [0, 1], but got max value "
                f"{weights.max():.5f}, min value {weights.min():.5f}"
            )
        tolerance = 1e-6 if np.asarray(on_host(given)).dtype == np.float32 else 1e-8
        if abs(weights.sum() - 1) > tolerance:
            raise ValueError(
                "The parameter 'weights' should be normalized, but got sum(weights) = "
                f"{weights.sum():.5f}"
            )
        return weights

    def means(self, given: Any) -> np.ndarray:
        """A user's means, checked."""
        return _shaped(given, (self.k, self.d), "means").copy()

    def floors(self, given: Any) -> np.ndarray:
        """A user's `reg_covar` for each column, checked."""
        if (floors := _shaped(given, (self.d,), "reg_covar").copy()).min() <= 0:
            raise ValueError("An array for the parameter 'reg_covar' must be above 0 throughout.")
        return floors

    def covariances(self, given: Any) -> tuple[np.ndarray, np.ndarray]:
        """A user's covariances, checked, and their factors, in the inner shape."""
        return self._factorised(given, "covariance", precision_cholesky)

    def _from_precisions(self, given: Any, kernels: Kernels) -> tuple[np.ndarray, np.ndarray]:
        """The covariances and factors of a user's precisions, without waking BLAS's threads."""

        def factorise(values: np.ndarray) -> np.ndarray:
            reverse = kernels.to_device(_reversed(values))
            return _reversed(kernels.to_host(kernels.precision_cholesky(reverse)))

        precisions, roots = self._factorised(given, "precision", factorise)
        if precisions.ndim == 2:
            return 1 / precisions, np.sqrt(precisions)
        # `roots` is lower triangular, with L @ L.T = inv(P). So P @ L is P's upper factor.
        factors = np.triu(_products((precisions + precisions.mT) / 2, roots, kernels))
        return precisions_of(roots, kernels), factors

    def _factorised(
        self, given: Any, what: str, factorise: Callable[[np.ndarray], np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Checked variances or matrices in the inner shape, and roots of their inverses."""
        name = f"{self.covariance_type} {what}"
        values = _shaped(given, self.public, name).reshape(self.inner).copy()
        if values.ndim == 2:
            if values.min() <= 0:
                raise ValueError(f"'{name}' should be positive")
            return values, values**-0.5
        factors, roots = factorise((values + values.mT) / 2), np.sqrt(abs(diagonals(values)))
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
            factors = _reversed(np.linalg.cholesky(_reversed(precisions_of(factors))))
        weights = _shaped(model.weights_, (self.k,), "weights_")
        means = _shaped(model.means_, (self.k, self.d), "means_")
        return Mixture(weights, means, covariances, factors)


def precisions_of(factors: np.ndarray, kernels: Kernels | None = None) -> np.ndarray:
    """The precisions of a `Mixture`'s factors, in the inner shape."""
    return factors**2 if factors.ndim == 2 else _products(factors, factors.mT, kernels)


def _products(left: np.ndarray, right: np.ndarray, kernels: Kernels | None) -> np.ndarray:
    """left @ right, for stacks of square matrices.

    The `kernels` multiply wide ones, after which BLAS's threads would spin through the next
    call: a series of fits to 50,000 x 128 rows, tied, would take 0.155 s each instead of 0.115 s.
    """
    if kernels is None or (d := left.shape[1]) <= _WIDEST_UNTHREADED:
        return left @ right
    origin, products = kernels.xp.zeros(d), np.empty(left.shape)
    for product, rows, matrix in zip(products, left, right, strict=True):
        placed = kernels.prepare(rows), origin, kernels.to_device(matrix.copy())
        product[:] = kernels.to_host(kernels.project(*placed, DOUBLE))
    return products


def _reversed(matrices: np.ndarray) -> np.ndarray:
    """With their rows and columns in reverse order, which swaps upper and lower triangles."""
    return matrices[:, ::-1, ::-1].copy()


def _shaped(given: Any, shape: tuple[int, ...], name: str) -> np.ndarray:
    values = np.asarray(on_host(given), np.float64, order="C")
    if values.shape != shape:
        raise ValueError(
            f"The parameter '{name}' should have the shape of {shape}, but got {values.shape}"
        )
    if np.count_nonzero(np.isfinite(values)) < values.size:  # `all` takes twice as long.
        raise ValueError(f"The parameter '{name}' contains NaN or infinity.")
    return values
