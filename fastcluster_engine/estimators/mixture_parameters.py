"""A mixture's parameters in scikit-learn's shapes: checked going in, reshaped going out."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastcluster_engine.algorithms.mixture import Mixture
from fastcluster_engine.blocks.outputs import on_host

_SUM_TOLERANCE = {np.dtype(np.float32): 1e-6}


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
            precisions, given["covariances"] = self.with_inverses(precisions, "precision")
            given["factors"] = factors_of(precisions)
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

    def with_inverses(self, given: Any, what: str) -> tuple[np.ndarray, np.ndarray]:
        """A user's precisions or covariances, checked, and their inverses, in the inner shape."""
        name = f"{self.covariance_type} {what}"
        values = _shaped(given, self.public, name).reshape(self.inner).copy()
        if values.ndim == 2:
            if values.min() <= 0:
                raise ValueError(f"'{name}' should be positive")
            return values, 1 / values
        try:
            if np.allclose(values, values.mT):
                np.linalg.cholesky(values)
                inverses = np.linalg.inv(values)
                return values, (inverses + inverses.mT) / 2
        except np.linalg.LinAlgError:
            pass
        raise ValueError(f"'{name}' should be symmetric, positive-definite")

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


def precisions_of(factors: np.ndarray) -> np.ndarray:
    """The reverse of `factors_of`."""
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
