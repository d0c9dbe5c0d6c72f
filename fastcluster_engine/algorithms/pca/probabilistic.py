"""Probabilistic PCA (Tipping and Bishop, "Probabilistic principal component analysis", 1999)."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from fastcluster_engine.algorithms.linalg.bases import project_out, repeats_for
from fastcluster_engine.algorithms.mixture.model import Mixture, log_densities, require_matrices
from fastcluster_engine.algorithms.pca.spectrum import DOUBLE_RANGE, EPSILON, beside_axes
from fastcluster_engine.algorithms.survey import raise_bad_value
from fastcluster_engine.blocks.protocol import Block, Blocks
from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.kernels.protocol.moments import DOUBLE, Gaussians
from fastcluster_engine.kernels.protocol.rows import Array

_COLUMNS_PER_COMPONENT, _FEWEST_COLUMNS = 8, 128
"""Speed knobs: from 128 columns and 8 a component, densities need no d x d covariance."""
_PIECE_VALUES = 2**16
"""A speed knob: values in the rows that are scored at a time by their residuals."""
_OFF_SUPPORT = 2.0**-15
"""A row may miss a plane by this share of a column's deviation: 256 times float32's rounding."""


@dataclass(frozen=True)
class Gaussian:
    """The density of (x - mean) / scale: `variances` along the `axes`, and `noise` across them.

    With no noise and fewer axes than columns it is singular, and lies in the span of the axes.
    """

    mean: np.ndarray
    scale: np.ndarray
    axes: np.ndarray
    variances: np.ndarray
    """Each is above zero, and at least the noise."""
    noise: float
    resolution: np.ndarray
    """The variance along each axis that the rounding of the fitted rows could explain."""

    @property
    def _free(self) -> int:
        """The dimensions across the axes."""
        return len(self.mean) - len(self.axes)

    @property
    def _is_singular(self) -> bool:
        return self._free > 0 and self.noise == 0

    def covariance(self) -> np.ndarray:
        """In the units of the rows."""
        self._require_room()
        roots = self.axes * self.scale * np.sqrt(self.variances - self.noise)[:, None]
        matrix = roots.T @ roots
        matrix.flat[:: len(matrix) + 1] += self.noise * self.scale**2
        return matrix

    def precision(self) -> np.ndarray:
        """The inverse of `covariance`, or for a singular model its Moore-Penrose inverse."""
        self._require_room()
        roots = self.axes / self.scale / np.sqrt(self.variances[:, None])
        if self._is_singular and (self.scale != 1).any():
            support = np.linalg.qr((self.axes * self.scale).T)[0]
            roots = roots @ support @ support.T
        matrix = roots.T @ roots
        if self._free and self.noise:
            across = self._residuals(np.eye(len(self.mean))) / (self.scale * self.noise**0.5)
            # Squaring keeps the digits of entries that subtracting from the identity cancels.
            matrix += across.T @ across
        return matrix

    def log_density(self, blocks: Blocks) -> Callable[[Block], Array]:
        """The step that gives each row's log density: -inf off a singular model's support."""
        kernels, (k, d), noise = blocks.kernels, self.axes.shape, self.noise
        least = noise if self._free else self.variances.min()
        if not least > DOUBLE_RANGE * self.variances.max(initial=0):
            return partial(self._by_residuals, dtype=blocks.dtype)
        if d < max(_COLUMNS_PER_COMPONENT * k, _FEWEST_COLUMNS):
            return partial(log_densities, gaussians=self._as_mixture(kernels, blocks.arithmetic))
        # The noise's density, and then what the components explain of each row's distance.
        variances = noise * self.scale[None] ** 2
        noises = Mixture(np.ones(1), self.mean[None], variances, variances**-0.5)
        gaussians = noises.moved(kernels.to_device).gaussians(kernels.xp, DOUBLE)
        gaussians.log_scales -= float(np.log(self.variances / noise).sum()) / 2
        matrix = (self.axes / self.scale).T * np.sqrt((1 / noise - 1 / self.variances) / 2)
        return partial(_explained, gaussians=gaussians, matrix=kernels.to_device(matrix))

    def _as_mixture(self, kernels: Kernels, dtype: np.dtype) -> Gaussians:
        covariance, mean = map(kernels.to_device, (self.covariance()[None], self.mean[None]))
        mixture = Mixture(
            kernels.xp.ones(1), mean, covariance, kernels.precision_cholesky(covariance)
        )
        return mixture.gaussians(kernels.xp, dtype)

    def _require_room(self) -> None:
        d = len(self.mean)
        require_matrices(d * d, f"A {d:,} x {d:,} covariance", "Use fewer columns.")

    def _residuals(self, vectors: np.ndarray) -> np.ndarray:
        """The columns' parts across the axes."""
        logs = np.log10(np.append(self.variances, self.noise or self.variances[-1:]))
        return project_out(self.axes, vectors, repeats_for(np.ptp(logs)) if len(logs) else 0)

    def _log_normaliser(self) -> float:
        """The log of (2 pi)^rank times the covariance's determinant on its support."""
        logs = float(np.log(2 * math.pi * self.variances).sum())
        if not self._is_singular:
            across = self._free * math.log(2 * math.pi * self.noise) if self._free else 0
            return logs + across + 2 * float(np.log(self.scale).sum())
        if (self.scale == 1).all() or not len(self.axes):
            return logs
        stretched = (self.axes * self.scale).T[np.argsort(-self.scale)]
        return logs + 2 * float(np.log(abs(np.linalg.qr(stretched).R.diagonal())).sum())

    def _slack(self, dtype: np.dtype) -> float:
        """The squared distance from a singular model's support that rounding could explain."""
        by_column = np.einsum("ij,ij,i->j", self.axes, self.axes, self.variances)
        offsets = self.mean / self.scale * 16 * (float(np.finfo(dtype).eps) + 8 * EPSILON)
        slack = beside_axes(self.axes, _OFF_SUPPORT**2 * by_column + offsets**2)
        # The axes have rounding of their own, even in a constant column.
        along = _OFF_SUPPORT**2 * self.variances + 256 * self._free * self.resolution
        return slack + (float(along.min()) if len(along) else 0)

    @np.errstate(invalid="ignore", over="ignore")
    def _by_residuals(self, block: Block, dtype: np.dtype) -> Array:
        """Log densities from scores and residuals, which are exact for any range of variances."""
        (n, d), kernels, out = block.rows.shape, block.kernels, np.empty(block.rows.shape[0])
        step, slack = max(1, _PIECE_VALUES // d), self._slack(dtype)
        for start in range(0, n, step):
            rows = kernels.take(block.rows, np.arange(start, min(n, start + step)))
            centred = ((rows - self.mean) / self.scale).T
            distances = (1 / self.variances) @ (self.axes @ centred) ** 2
            across = (self._residuals(centred) ** 2).sum(axis=0) if self._free else 0.0
            if not np.isfinite(distances + across).all():
                raise_bad_value(block, unit=False)
            if self._is_singular:
                distances[across > slack * (1 + distances)] = np.inf
            elif self._free:
                distances += across / self.noise
            out[start : start + step] = distances
        return kernels.to_device(-(out + self._log_normaliser()) / 2)


def _explained(block: Block, gaussians: Gaussians, matrix: Array) -> Array:
    densities = log_densities(block, gaussians)
    scores = block.kernels.project(block.rows, gaussians.means[0], matrix, DOUBLE)
    return densities + block.kernels.xp.einsum("ij,ij->i", scores, scores)
