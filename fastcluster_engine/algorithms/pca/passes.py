"""The passes over the rows that the solvers are made of."""

from functools import partial

import numpy as np

from fastcluster_engine.algorithms.pca.spectrum import Frame
from fastcluster_engine.algorithms.survey import SMALLEST, survey
from fastcluster_engine.blocks.protocol import Block, Blocks
from fastcluster_engine.kernels.host.blas import factorise
from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.kernels.protocol.moments import DOUBLE, Moments
from fastcluster_engine.kernels.protocol.rows import Array


def frame_of(blocks: Blocks, standardize: bool) -> Frame:
    """The columns' means and scales. Raises ValueError for a bad value."""
    columns = survey(blocks).columns
    return Frame.of(columns.count, columns.mean, columns.scatter, standardize)


def moments_of(blocks: Blocks, arithmetic: np.dtype = DOUBLE) -> Moments:
    """The rows' moments, on the host. Raises ValueError for values that float64 cannot square."""
    found = blocks.fold(partial(_moments, arithmetic=arithmetic), Moments.merge)
    moments = Moments(*map(blocks.kernels.to_host, (found.weight, found.mean, found.scatter)))
    if arithmetic == DOUBLE and not SMALLEST**2 * blocks.shape[0] < moments.squares.sum() < np.inf:
        survey(blocks)
    return moments


def times(blocks: Blocks, centre: Array, matrix: Array) -> Array:
    """(rows - centre) @ matrix."""
    parts = blocks.fold(partial(_projected, centre=centre, matrix=matrix), list.__add__)
    return parts[0] if len(parts) == 1 else blocks.kernels.xp.concatenate(parts)


def transposed_times(blocks: Blocks, centre: Array, coefficients: Array) -> Array:
    """(rows - centre).T @ coefficients."""
    step = partial(_combined, centre=centre, coefficients=coefficients)
    return blocks.fold(step, blocks.kernels.xp.add)


def scatter_times(blocks: Blocks, centre: Array, matrix: Array) -> Array:
    """(rows - centre).T @ (rows - centre) @ matrix."""
    return blocks.fold(partial(_scattered, centre=centre, matrix=matrix), blocks.kernels.xp.add)


def triangle_of(blocks: Blocks, centre: Array) -> Array:
    """The R of a QR factorisation of rows - centre."""
    return blocks.fold(partial(_triangle, centre=centre), partial(_stack, blocks.kernels))


def _moments(block: Block, arithmetic: np.dtype) -> Moments:
    return block.kernels.moments(block.rows, None, arithmetic)


def _projected(block: Block, centre: Array, matrix: Array) -> list[Array]:
    return [block.kernels.project(block.rows, centre, matrix, matrix.dtype)]


def _combined(block: Block, centre: Array, coefficients: Array) -> Array:
    own = coefficients[block.first : block.first + block.rows.shape[0]]
    return block.kernels.combine(block.rows, centre, own)


def _scattered(block: Block, centre: Array, matrix: Array) -> Array:
    projected = block.kernels.project(block.rows, centre, matrix, matrix.dtype)
    return block.kernels.combine(block.rows, centre, projected)


def _triangle(block: Block, centre: Array) -> Array:
    return block.kernels.triangle(block.rows, centre)


def _stack(kernels: Kernels, upper: Array, lower: Array) -> Array:
    return factorise(kernels.xp.linalg.qr, kernels.xp.concatenate((upper, lower)), mode="r")
