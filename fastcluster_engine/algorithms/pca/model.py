"""A fitted model: scores, the rows that they stand for, and probabilistic PCA's Gaussian."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from fastcluster_engine.algorithms.mixture import Mixture, log_densities, require_matrices
from fastcluster_engine.algorithms.survey import refuse
from fastcluster_engine.blocks.protocol import Block, Blocks, PerRow
from fastcluster_engine.kernels.host.blas import factorise
from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.kernels.protocol.moments import DOUBLE, SINGLE, SINGLE_VARIANCES, Gaussians
from fastcluster_engine.kernels.protocol.rows import Array

_SINGLE_RANGE = 2.0**-20
"""A component with this share of the first's variance keeps four digits in float32."""
_LEAST_SHARE = 2.0**-40
"""The share of the whole variance given to every direction of a singular model."""
_FEW, _NARROWEST = 8, 128
"""Up to one component in this many columns, from this many, densities are found from scores."""


@dataclass(frozen=True)
class Model:
    """The fields are `PCA`'s attributes. Components and variances are of (x - mean) / scale."""

    mean: np.ndarray
    scale: np.ndarray
    components: np.ndarray
    variances: np.ndarray
    resolution: np.ndarray
    noise: float
    whiten: bool

    def scores(self, blocks: Blocks) -> PerRow:
        """The rows' coordinates along the components."""
        if self.mean.shape != blocks.shape[1:] or self.components.shape[1:] != blocks.shape[1:]:
            raise ValueError(
                f"The model's mean_ and components_ must have {blocks.shape[1]} columns, as X has."
            )
        matrix = self.components / self.scale if (self.scale != 1).any() else self.components
        if self.whiten:
            resolved = np.where(self.variances > self.resolution, self.variances, np.inf)
            matrix = matrix / np.sqrt(resolved[:, None])
        return self._product(blocks, self.mean, matrix.T, 0.0)

    def restored(self, blocks: Blocks) -> PerRow:
        """The rows, in the span of the components, that have these scores."""
        matrix = self.components * self.scale
        if self.whiten:
            matrix *= np.sqrt(self.variances[:, None])
        shift = blocks.kernels.to_device(self.mean)
        return self._product(blocks, np.zeros(len(matrix)), matrix, shift)

    def _product(
        self, blocks: Blocks, centre: np.ndarray, matrix: np.ndarray, shift: Array
    ) -> PerRow:
        centre, matrix = map(blocks.kernels.to_device, (centre, matrix))
        arithmetic = SINGLE if blocks.dtype == SINGLE and self._suits_single else DOUBLE
        given = centre, matrix, shift, arithmetic, blocks.dtype
        return blocks.map(partial(_project, *given))

    @property
    def _suits_single(self) -> bool:
        """Whitening needs each component to have digits of its own."""
        ends = (
            self.variances[:: len(self.variances) - 1 or 1] if self.whiten else self.variances[:1]
        )
        variances = ends.tolist() or [1.0]
        extremes = *variances, float(self.scale.min()) ** 2, float(self.scale.max()) ** 2
        in_range = SINGLE_VARIANCES[0] < min(extremes) and max(extremes) < SINGLE_VARIANCES[1]
        return in_range and variances[-1] >= _SINGLE_RANGE * variances[0]

    @property
    def _excess(self) -> np.ndarray:
        """Each component's variance beyond the noise. With `whiten` it follows scikit-learn's."""
        return np.maximum(self.variances - self.noise, 0) * (self.variances if self.whiten else 1)

    @property
    def _floor(self) -> float:
        return _LEAST_SHARE * (float(self._excess.sum()) + self.noise * len(self.mean) or 1)

    def covariance(self) -> np.ndarray:
        """That of probabilistic PCA (Tipping and Bishop), in the units of the rows."""
        return self._matrix(self._excess, self.noise, self.scale)

    def precision(self) -> np.ndarray:
        """The inverse of `covariance`."""
        excess, noise = self._excess, self.noise
        if len(excess) == len(self.mean) and excess.min() + noise > self._floor:
            return self._matrix(1 / (excess + noise), 0, 1 / self.scale)
        if noise > self._floor:
            return self._matrix(-excess / (excess + noise) / noise, 1 / noise, 1 / self.scale)
        return factorise(np.linalg.inv, self.covariance())

    def _matrix(self, along: np.ndarray, everywhere: float, scale: np.ndarray) -> np.ndarray:
        """The one with these values along each component, added to one in every direction."""
        d, roots = len(scale), self.components * scale * np.sqrt(abs(along[:, None]))
        require_matrices(d * d, f"A {d:,} x {d:,} covariance", "Use fewer columns.")
        matrix = roots.T @ (roots * np.sign(along[:, None]))
        matrix.flat[:: d + 1] += everywhere * scale**2
        return matrix

    def log_density(self, blocks: Blocks) -> Callable[[Block], Array]:
        """The step that gives each row's."""
        kernels, (k, d), noise = blocks.kernels, self.components.shape, self.noise
        if not (d >= max(_FEW * k, _NARROWEST) and noise > self._floor):
            return partial(log_densities, gaussians=self._gaussian(kernels, blocks.dtype))
        # The noise's density, and then what the components explain of each row's distance.
        excess, variances = self._excess, noise * self.scale[None] ** 2
        noises = Mixture(np.ones(1), self.mean[None], variances, variances**-0.5)
        gaussians = noises.moved(kernels.to_device).gaussians(kernels.xp, DOUBLE)
        gaussians.log_scales -= float(np.log1p(excess / noise).sum()) / 2
        matrix = (self.components / self.scale).T * np.sqrt(excess / (excess + noise) / noise / 2)
        return partial(_explained, gaussians=gaussians, matrix=kernels.to_device(matrix))

    def _gaussian(self, kernels: Kernels, dtype: np.dtype) -> Gaussians:
        xp, covariance = kernels.xp, kernels.to_device(self.covariance()[None])
        factors = kernels.whiteners(covariance)
        if not xp.isfinite(factors).all():
            covariance += kernels.to_device(np.diag(self._floor * self.scale**2))
            factors = kernels.whiteners(covariance)
        mean = kernels.to_device(self.mean[None])
        return Mixture(xp.ones(1), mean, covariance, factors).gaussians(xp, dtype)


def _project(
    centre: Array, matrix: Array, shift: Array, arithmetic: np.dtype, dtype: np.dtype, block: Block
) -> Array:
    """`kernels.project`: in float64 if float32 overflows, and naming any bad value."""
    kernels = block.kernels
    projected = kernels.project(
        block.rows, centre, matrix.astype(arithmetic, copy=False), dtype, shift
    )
    if kernels.xp.isfinite(projected[:, :1]).all():
        return projected
    if arithmetic == DOUBLE:
        refuse(block, unit=False)
    return _project(centre, matrix, shift, DOUBLE, dtype, block)


def _explained(block: Block, gaussians: Gaussians, matrix: Array) -> Array:
    densities = log_densities(block, gaussians)
    scores = block.kernels.project(block.rows, gaussians.means[0], matrix, DOUBLE)
    return densities + block.kernels.xp.einsum("ij,ij->i", scores, scores)
