"""A fitted model: scores, and the rows that they stand for."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from fastcluster_engine.algorithms.survey import raise_bad_value
from fastcluster_engine.blocks.protocol import Block, Blocks, PerRow
from fastcluster_engine.kernels.protocol.moments import DOUBLE, SINGLE_VARIANCES
from fastcluster_engine.kernels.protocol.rows import Array

_LEAST_WHITENED_SINGLE = 2.0**-20
"""A component with this share of the first's variance keeps four digits in float32."""


@dataclass(frozen=True)
class Projection:
    """The fields are `PCA`'s attributes. Components and variances are of (x - mean) / scale."""

    mean: np.ndarray
    scale: np.ndarray
    components: np.ndarray
    variances: np.ndarray
    resolution: np.ndarray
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
        arithmetic = blocks.arithmetic if self._suits_single else DOUBLE
        given = centre, matrix, shift, arithmetic, blocks.dtype
        return blocks.map(partial(_project, *given))

    @property
    def _suits_single(self) -> bool:
        """Whether float32 will do. Whitening needs each component to have digits of its own."""
        first = last = float(self.variances[0]) if len(self.variances) else 1.0
        if self.whiten and len(self.variances):
            last = float(self.variances[-1])
        extremes = first, last, float(self.scale.min()) ** 2, float(self.scale.max()) ** 2
        in_range = SINGLE_VARIANCES[0] < min(extremes) and max(extremes) < SINGLE_VARIANCES[1]
        return in_range and last >= _LEAST_WHITENED_SINGLE * first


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
        raise_bad_value(block, unit=False)
    return _project(centre, matrix, shift, DOUBLE, dtype, block)
