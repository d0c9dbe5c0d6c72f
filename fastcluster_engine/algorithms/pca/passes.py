"""The passes over the rows that the solvers are made of."""

import operator
from collections.abc import Iterator
from functools import partial

import numpy as np

from fastcluster_engine.algorithms.pca.spectrum import Standardisation
from fastcluster_engine.algorithms.survey import SMALLEST, moments_of, survey
from fastcluster_engine.blocks.protocol import Block, Blocks
from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.kernels.protocol.moments import DOUBLE, Moments
from fastcluster_engine.kernels.protocol.rows import Array
from fastcluster_engine.kernels.runtime.blas import factorise

# Speed knobs.
_BATCH_VALUES = 2**19, 2**23
"""The fewest and most values in a batch of rows or axes that the rows are multiplied by."""
_SCORES_HELD, _FEWEST_SCORES = 2**22, 8
"""A block is projected on 8 vectors at a time (fewer if it is narrow), or on enough for 32 MB."""


def checked_moments(blocks: Blocks, arithmetic: np.dtype = DOUBLE) -> Moments:
    """The rows' moments, on the host. Raises ValueError for values that float64 cannot square."""
    found = moments_of(blocks, arithmetic)
    moments = Moments(*map(blocks.kernels.to_host, (found.weight, found.mean, found.scatter)))
    if arithmetic == DOUBLE and not SMALLEST**2 * blocks.shape[0] < moments.squares.sum() < np.inf:
        survey(blocks)
    return moments


class Centred:
    """Products with Z = (rows - mean) / scale, which is never formed. Each takes one pass."""

    def __init__(self, blocks: Blocks, columns: Standardisation) -> None:
        (n, d), (fewest, most), place = blocks.shape, _BATCH_VALUES, blocks.kernels.to_device
        self.blocks, self.columns = blocks, columns
        self.batch = max(1, min(max(n // 16, 16, fewest // d), most // d))
        """How many vectors of length d to hold at a time."""
        self._mean = place(columns.mean)
        self._scale = place(columns.scale[:, None]) if (columns.scale != 1).any() else None

    @classmethod
    def of(cls, blocks: Blocks, standardize: bool) -> "Centred":
        """After a pass for the columns' means and scales. Raises ValueError for a bad value."""
        found = survey(blocks).columns
        return cls(blocks, Standardisation.of(found.count, found.mean, found.scatter, standardize))

    def times(self, matrix: Array, arithmetic: np.dtype = DOUBLE) -> Array:
        """Z @ matrix."""
        matrix = self._scaled(matrix).astype(arithmetic, copy=False)
        step = partial(_projected, centre=self._mean, matrix=matrix)
        parts = self.blocks.fold(step, list.__add__)
        return parts[0] if len(parts) == 1 else self.blocks.kernels.xp.concatenate(parts)

    def transposed_times(self, coefficients: Array) -> Array:
        """Z.T @ coefficients."""
        step = partial(_combined, centre=self._mean, coefficients=coefficients)
        return self._scaled(self.blocks.fold(step, operator.add))

    def scatter_times(self, matrix: Array, arithmetic: np.dtype = DOUBLE) -> Array:
        """Z.T @ Z @ matrix, for a few columns."""
        matrix = self._scaled(matrix).astype(arithmetic, copy=False)
        step = partial(_scattered, centre=self._mean, matrix=matrix)
        return self._scaled(self.blocks.fold(step, operator.add))

    def scatter_times_on_host(self, matrix: np.ndarray) -> np.ndarray:
        """Z.T @ Z @ matrix, for any number of columns."""
        kernels = self.blocks.kernels
        scaled = self._scaled(kernels.to_device(matrix))
        step = partial(_scattered_in_strips, centre=self._mean, matrix=scaled)
        return kernels.to_host(self._scaled(self.blocks.fold(step, operator.add)))

    def sum_of_squares(self, matrix: Array) -> float:
        """The sum of the squares of Z @ matrix."""
        step = partial(_squared, centre=self._mean, matrix=self._scaled(matrix))
        return self.blocks.fold(step, operator.add)

    def triangle(self) -> Array:
        """The R of a QR factorisation of Z."""
        step, merge = partial(_triangle, centre=self._mean), partial(_stack, self.blocks.kernels)
        return self._scaled(self.blocks.fold(step, merge).T).T

    def batches(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Z on the host, `batch` rows at a time."""
        for start in range(0, self.columns.count, self.batch):
            stop = min(self.columns.count, start + self.batch)
            rows = self.blocks.take(np.arange(start, stop))[0]
            rows -= self.columns.mean
            if self._scale is not None:
                rows /= self.columns.scale
            yield slice(start, stop), rows

    def _scaled(self, matrix: Array) -> Array:
        return matrix if self._scale is None else matrix / self._scale


def _projected(block: Block, centre: Array, matrix: Array) -> list[Array]:
    return [block.kernels.project(block.rows, centre, matrix, matrix.dtype)]


def _combined(block: Block, centre: Array, coefficients: Array) -> Array:
    own = coefficients[block.first : block.first + block.rows.shape[0]]
    return block.kernels.rmatmul(block.rows, centre, own)


def _scattered(block: Block, centre: Array, matrix: Array) -> Array:
    projected = block.kernels.project(block.rows, centre, matrix, matrix.dtype)
    return block.kernels.rmatmul(block.rows, centre, projected)


def _strips(block: Block, matrix: Array) -> list[Array]:
    """The columns of `matrix`, in strips whose scores are small beside the block."""
    n, d = block.rows.shape
    width = max(min(_FEWEST_SCORES, -(-d // 4)), _SCORES_HELD // n)
    return [matrix[:, start : start + width] for start in range(0, matrix.shape[1], width)]


def _scattered_in_strips(block: Block, centre: Array, matrix: Array) -> Array:
    parts = [_scattered(block, centre, strip) for strip in _strips(block, matrix)]
    return block.kernels.xp.concatenate(parts, axis=1)


def _squared(block: Block, centre: Array, matrix: Array) -> float:
    kernels, total = block.kernels, 0.0
    for strip in _strips(block, matrix):
        scores = kernels.project(block.rows, centre, strip, DOUBLE).ravel()
        total += float(kernels.xp.einsum("i,i", scores, scores))
    return total


def _triangle(block: Block, centre: Array) -> Array:
    return block.kernels.qr_r(block.rows, centre)


def _stack(kernels: Kernels, upper: Array, lower: Array) -> Array:
    return factorise(kernels.xp.linalg.qr, kernels.xp.concatenate((upper, lower)), mode="r")
