"""The solvers that factorise a matrix: the scatter, the Gram matrix, or the rows' own triangle."""

from functools import partial

import numpy as np

from fastcluster_engine.algorithms.mixture import require_matrices
from fastcluster_engine.algorithms.pca.lanczos import Search, largest_eigenpairs
from fastcluster_engine.algorithms.pca.passes import (
    frame_of,
    moments_of,
    times,
    transposed_times,
    triangle_of,
)
from fastcluster_engine.algorithms.pca.problem import Request, Solution
from fastcluster_engine.algorithms.pca.spectrum import (
    SINGLE_RANGE,
    Frame,
    Spectrum,
    how_many,
    rounding,
)
from fastcluster_engine.blocks.protocol import Blocks
from fastcluster_engine.kernels.host.blas import factorise
from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.kernels.protocol.moments import DOUBLE, SINGLE, Moments
from fastcluster_engine.kernels.protocol.rows import Array

_WORTH_SINGLE = 2**24
"""Multiply-adds below which float32 saves no time."""
_RESTARTED_FROM = 1280
"""The size from which restarted Lanczos finds a few eigenpairs sooner than a factorisation does."""
_BATCH_VALUES = 2**19, 2**23
"""The fewest and most values in a batch of rows or axes that the Gram solver multiplies by."""


def by_covariance(blocks: Blocks, request: Request) -> Solution:
    """One pass: with float32 products for float32 rows, unless the result shows they fell short."""
    n, d = blocks.shape
    require_room("covariance_eigh", d, d)
    if blocks.dtype == SINGLE and request.svd_solver != "arpack" and n * d * d > _WORTH_SINGLE:
        moments = moments_of(blocks, SINGLE)
        with np.errstate(all="ignore"):
            frame = Frame.of(n, moments.mean[0], moments.squares[0], request.standardize)
        if np.isfinite(moments.squares).all() and frame.suits_single:
            solution = from_moments(blocks.kernels, moments, request)
            spectrum = solution.spectrum
            summed = spectrum.axes**2 @ frame.squares
            if all(summed * SINGLE_RANGE <= spectrum.kept + spectrum.error * spectrum.values[0]):
                return solution
    return from_moments(blocks.kernels, moments_of(blocks), request)


def from_moments(kernels: Kernels, moments: Moments, request: Request) -> Solution:
    """The eigenpairs of the scatter itself."""
    count, d = round(moments.weight[0]), moments.mean.shape[1]
    frame = Frame.of(count, moments.mean[0], moments.squares[0], request.standardize)
    matrix = moments.scatter[0]
    if request.standardize:
        matrix = matrix / frame.scale / frame.scale[:, None]
    pairs = _eigenpairs(kernels, kernels.to_device(matrix), request.n_components, (count, d))
    return Solution("covariance_eigh", Spectrum(frame, *pairs, rounding(d)), moments)


def by_gram(blocks: Blocks, request: Request) -> Solution:
    """The eigenvectors of the rows' products with each other say how to mix rows into axes."""
    require_room("gram", blocks.shape[0], blocks.shape[0])
    kernels, n, frame = blocks.kernels, blocks.shape[0], frame_of(blocks, request.standardize)
    xp, mean = kernels.xp, kernels.to_device(frame.mean)
    batch, gram = _batch(blocks.shape), xp.empty((n, n))
    for start in range(0, n, batch):
        rows = blocks.take(np.arange(start, min(n, start + batch)))[0]
        rows -= frame.mean
        rows /= frame.scale**2
        matrix = kernels.to_device(rows.T)
        gram[:, start : start + batch] = times(blocks, mean, matrix)
    values, mixes = _eigenpairs(kernels, gram, request.n_components, blocks.shape)
    axes = mixed_axes(blocks, frame, values, mixes)
    return Solution("gram", Spectrum(frame, values, axes, rounding(n)))


def mixed_axes(blocks: Blocks, frame: Frame, values: np.ndarray, mixes: np.ndarray) -> np.ndarray:
    """The axes, from the eigenpairs of the Gram matrix."""
    kernels, (n, d) = blocks.kernels, blocks.shape
    mean, batch = kernels.to_device(frame.mean), max(_batch(blocks.shape), -(-len(mixes) // 4))
    axes = np.empty((len(mixes), d))
    for start in range(0, len(mixes), batch):
        mix = kernels.to_device(mixes[start : start + batch].T)
        axes[start : start + batch] = kernels.to_host(transposed_times(blocks, mean, mix)).T
    axes /= frame.scale
    # Mixing loses orthogonality as the values fall, and gives no axis at all for a zero.
    clear = int((values[: len(axes)] > SINGLE_RANGE * values[0]).sum())
    strong, weak = axes[:clear], axes[clear:]
    strong /= np.sqrt(values[:clear, None])
    null = values[clear : len(axes)] <= rounding(n) ** 2 * values[0]
    weak[null] = np.random.default_rng(0).standard_normal((null.sum(), d))
    for _ in range(2 * (len(weak) > 0)):
        weak[:] = factorise(np.linalg.qr, (weak - weak @ strong.T @ strong).T)[0].T
    return axes


def _batch(shape: tuple[int, int]) -> int:
    (n, d), (fewest, most) = shape, _BATCH_VALUES
    return max(1, min(max(n // 16, 16, fewest // d), most // d))


def by_triangle(blocks: Blocks, request: Request) -> Solution:
    """The SVD of the triangle of a QR factorisation, which never squares the rows."""
    require_room("full", min(blocks.shape), blocks.shape[1])
    kernels, frame = blocks.kernels, frame_of(blocks, request.standardize)
    triangle = triangle_of(blocks, kernels.to_device(frame.mean))
    triangle /= kernels.to_device(frame.scale)
    factors = factorise(kernels.xp.linalg.svd, triangle, full_matrices=False)
    singular, axes = map(kernels.to_host, factors[1:])
    axes = axes[: how_many(request.n_components, singular**2, frame.count)].copy()
    return Solution("full", Spectrum(frame, singular**2, axes, rounding(blocks.shape[1]) ** 2))


def wants_few(size: int, wanted: int | float | str) -> bool:
    """Whether the eigenpairs of a matrix of this size are left to Lanczos."""
    return isinstance(wanted, int) and size >= _RESTARTED_FROM and 0 < 16 * wanted <= size


def _eigenpairs(
    kernels: Kernels, matrix: Array, wanted: int | float | str, shape: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """The falling eigenvalues of a scatter or Gram matrix, and the eigenvectors wanted, as rows."""
    if wants_few(len(matrix), wanted):
        rows, origin = kernels.prepare(matrix), kernels.xp.zeros(len(matrix))
        apply = partial(kernels.project, rows, origin, dtype=DOUBLE)
        search, rng = Search.restarted(int(wanted), DOUBLE), np.random.default_rng(0)
        values, vectors = largest_eigenpairs(kernels, apply, len(matrix), search, rng)
        return np.maximum(values, 0), kernels.to_host(vectors)
    count = max(wanted, 1) if isinstance(wanted, int) else min(shape)
    values, vectors = kernels.eigenpairs(matrix, count)
    values = np.maximum(values, 0)
    return values, vectors[: how_many(wanted, values, shape[0])].copy()


def require_room(solver: str, height: int, width: int) -> None:
    """Raise MemoryError unless a solver's matrix can fit."""
    what = f"The {height:,} x {width:,} matrix of svd_solver={solver!r}"
    require_matrices(height * width, what, "Fit a small count of components with 'auto'.")
