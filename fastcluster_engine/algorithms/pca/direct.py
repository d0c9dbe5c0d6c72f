"""The solvers that factorise a d x d matrix: the scatter, or the rows' own triangle."""

from dataclasses import replace

import numpy as np

from fastcluster_engine.algorithms.pca.counting import needed
from fastcluster_engine.algorithms.pca.gram import by_gram
from fastcluster_engine.algorithms.pca.matrices import eigenpairs, require_room
from fastcluster_engine.algorithms.pca.passes import Centred, checked_moments
from fastcluster_engine.algorithms.pca.problem import Request, Solution
from fastcluster_engine.algorithms.pca.refinement import Product, refine
from fastcluster_engine.algorithms.pca.spectrum import (
    DOUBLE_RANGE,
    SINGLE_RANGE,
    Spectrum,
    Standardisation,
    beside_axes,
)
from fastcluster_engine.blocks.protocol import Blocks
from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.kernels.protocol.moments import SINGLE, Moments
from fastcluster_engine.kernels.runtime.blas import factorise

_WORTH_SINGLE = 2**24
"""A speed knob: the multiply-adds below which float32 saves no time."""
_SINGLE_RANGE_ROWS = 4
"""Over few rows, float32's errors average out less: its range is at least this divided by n."""


def by_covariance(blocks: Blocks, request: Request) -> Solution:
    """One pass: with float32 products where the rows allow, unless those fell short."""
    n, d = blocks.shape
    require_room("covariance_eigh", d, d)
    if blocks.arithmetic == SINGLE and request.svd_solver != "arpack" and n * d * d > _WORTH_SINGLE:
        moments = checked_moments(blocks, SINGLE)
        with np.errstate(all="ignore"):
            columns = _columns_of(moments, request)
        if np.isfinite(moments.squares).all() and columns.suits_single:
            solution = from_moments(blocks.kernels, moments, request)
            if _single_sufficed(solution.spectrum):
                return solution
    return from_moments(blocks.kernels, checked_moments(blocks), request, blocks)


def _columns_of(moments: Moments, request: Request) -> Standardisation:
    count = round(moments.weight[0])
    return Standardisation.of(count, moments.mean[0], moments.squares[0], request.standardize)


def _single_sufficed(spectrum: Spectrum) -> bool:
    """Whether float32 sums resolved the pairs, and can have hidden no larger one among the rest."""
    columns = spectrum.columns
    share = max(SINGLE_RANGE, _SINGLE_RANGE_ROWS / columns.count)
    if (share * spectrum.along_axes(columns.squares) > spectrum.values)[: columns.rank].any():
        return False
    if len(spectrum.values) >= columns.rank:
        return True
    others = beside_axes(spectrum.axes, columns.squares)
    hidden = min(columns.squares.max(), others)
    return bool(share * others <= spectrum.rest and share * hidden <= spectrum.least)


def from_moments(
    kernels: Kernels, moments: Moments, request: Request, blocks: Blocks | None = None
) -> Solution:
    """The eigenpairs of the scatter. The `blocks` are read again for any that it cannot resolve."""
    columns, d, wanted = _columns_of(moments, request), moments.mean.shape[1], request.n_components
    matrix = moments.scatter[0]
    if request.standardize:
        matrix = matrix / columns.scale / columns.scale[:, None]
    placed = kernels.to_device(matrix)
    values, axes = eigenpairs(kernels, placed, wanted if isinstance(wanted, int) else d)
    spectrum = Spectrum.of(columns, values, axes).leading(needed(wanted, values, columns))
    if spectrum.least <= (cut := DOUBLE_RANGE * values[0]):
        if len(values) < d:
            values, axes = eigenpairs(kernels, placed, d)
        product = Product.by_matrix(matrix, last_resort=blocks is None)
        rows = None if blocks is None else Centred(blocks, columns)
        first = Spectrum.of(columns, values, axes)
        spectrum = refine(kernels, first, int((first.values > cut).sum()), wanted, product, rows)
    return Solution("covariance_eigh", spectrum, moments)


def by_triangle(blocks: Blocks, request: Request) -> Solution:
    """The SVD of the triangle of a QR factorisation, which never squares the rows."""
    (n, d), kernels, wanted = blocks.shape, blocks.kernels, request.n_components
    require_room("full", min(n, d), d)
    rows = Centred.of(blocks, request.standardize)
    triangle, columns = rows.triangle(), rows.columns
    factors = factorise(kernels.xp.linalg.svd, triangle, full_matrices=False)
    singular, axes = map(kernels.to_host, factors[1:])
    first = Spectrum.of(columns, singular**2, axes)
    spectrum = first.leading(needed(wanted, first.values, columns))
    if spectrum.least <= (cut := DOUBLE_RANGE**2 * first.values[0]):
        if n < d:  # The axes that were lost need not lie in the span of those found.
            return replace(by_gram(blocks, request), solver="full")
        upper = kernels.to_host(triangle)
        product = Product.by_rows(lambda vectors: upper.T @ (upper @ vectors), d)
        spectrum = refine(kernels, first, int((first.values > cut).sum()), wanted, product)
    return Solution("full", spectrum)
