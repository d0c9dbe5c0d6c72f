"""The largest eigenpairs of a positive semi-definite operator, by block Lanczos."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.kernels.protocol.moments import DOUBLE, SINGLE
from fastcluster_engine.kernels.protocol.rows import Array

_WELL_CONDITIONED = 1e-8
"""The ratio of a Gram matrix's eigenvalues above which it orthonormalises its block to 1e-8."""
_LITTLE_CANCELLED = 2.0**-7
"""If this share of a block is left, what rounding left of the basis in it stays near rounding."""
_NOISE = 2.0**-48
"""A share of the operator's norm that is just above rounding."""
_SMALL_PRODUCT, _SHORTEST_RUN = 2**19, 512
"""Multiply-adds up to which OpenBLAS skips repacking its operands, and the fewest rows for one."""
_LIKELY_GAIN = 30
"""A step seldom shrinks the residuals more, so convergence is not checked until they might do."""
_MOST_STEPS = 10_000
_CONVERGED = {SINGLE: 1e-6, DOUBLE: 1e-10}
_WIDTHS = (2, 2), (24, 4), (math.inf, 8)
"""Up to so many eigenpairs, the width of block that converges soonest."""


@dataclass(frozen=True)
class Search:
    """How to look for `count` eigenpairs."""

    count: int
    width: int
    """The vectors that the operator is applied to at once."""
    steps: int
    """The most blocks of them in the basis, which must leave a block's room in the space."""
    tolerance: float | None
    """Restart until each residual is within this share of its eigenvalue; with None, never."""
    removed: float = 0.0
    """The largest eigenvalue projected out of the operator, whose rounding is still in it."""

    @classmethod
    def restarted(cls, count: int, dtype: np.dtype, tolerance: float = 0) -> "Search":
        """One that runs to a `tolerance`, or by default to one that suits rows of type `dtype`."""
        width = next(width for most, width in _WIDTHS if count <= most)
        return cls(count, width, 2 * -(-count // width) + 10, tolerance or _CONVERGED[dtype])

    def excess(self, values: np.ndarray, residuals: np.ndarray, unit: float) -> float:
        """The most by which a Ritz value's residual, a row in `unit`s, is over what is allowed."""
        if self.tolerance is None:
            return 0.0
        noise = 2 * _NOISE * abs(values[0]) ** 0.5 * max(values[0], self.removed) ** 0.5
        allowed = np.maximum((self.tolerance * values[: self.count] + noise) / unit, _NOISE**2)
        return float((np.linalg.norm(residuals, axis=1) / allowed).max())


@np.errstate(invalid="ignore", over="ignore")
def largest_eigenpairs(
    kernels: Kernels,
    apply: Callable[[Array], Array],
    size: int,
    search: Search,
    rng: np.random.Generator,
) -> tuple[np.ndarray, Array]:
    """Falling eigenvalues, and eigenvectors as rows. `apply` multiplies (size, width) columns.

    The basis spans a random block times every power of the operator below `steps`, so it holds all
    that subspace iteration finds in as many. A restart keeps the best of its Ritz vectors.
    """
    xp, count, width = kernels.xp, search.count, search.width
    most = width * search.steps
    kept = -(-(2 * count + most) // (3 * width)) * width
    basis, projected = xp.empty((most, size)), np.zeros((most, most))

    def random() -> Array:
        return kernels.to_device(rng.standard_normal((size, width)))

    # In exact arithmetic, an image has no part in the vectors before `coupled`.
    block, coupled, filled, largest = _orthonormal(kernels, random(), random)[0], 0, 0, 0.0
    due: float = most if search.tolerance is None else count + 2 * width
    for _ in range(_MOST_STEPS):
        first, filled = filled, filled + width
        basis[first:filled] = block.T
        image, overlap = apply(block), projected[:, first:filled]
        near = _remove(kernels, basis[coupled:filled], image)
        if not np.isfinite(near).all():
            return np.full(count, np.nan), basis[:count]
        overlap[:filled] = missed = _remove(kernels, basis[:filled], image)
        overlap[coupled:filled] += near
        coupled, largest = first, max(largest, near.max())
        norm = largest or 1.0
        image /= norm
        block, lengths = _orthonormal(kernels, image, random)
        if lengths[0] <= _LITTLE_CANCELLED * max(lengths[-1], abs(missed).max() / norm):
            _remove(kernels, basis[:filled], block)
            block = _orthonormal(kernels, block, random)[0]
        if filled < min(due, most):
            continue
        wanted = kept if filled == most and search.tolerance is not None else count
        values, vectors = _ritz_pairs(kernels, projected[:filled, :filled], wanted)
        residuals = vectors[:count, -width:] @ kernels.to_host(image.T @ block)
        if (excess := search.excess(values, residuals, norm)) <= 1:
            return values[:count], kernels.to_device(vectors[:count]) @ basis[:filled]
        if filled == most:
            basis[:kept] = kernels.to_device(vectors) @ basis
            projected[:kept, :kept], coupled, filled = np.diag(values), 0, kept
        due = filled + width * math.log(excess, _LIKELY_GAIN)
    raise ValueError("The leading components did not converge. Raise tol, or pick another solver.")


def _ritz_pairs(kernels: Kernels, upper: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    symmetric = np.where(np.tri(len(upper), dtype=bool), upper.T, upper)
    return kernels.eigenpairs(kernels.to_device(symmetric), count)


def _remove(kernels: Kernels, basis: Array, block: Array) -> np.ndarray:
    """Take from `block` its part in the span of the rows of `basis`; return the coefficients."""
    step = max(_SMALL_PRODUCT // (len(basis) * block.shape[1]), _SHORTEST_RUN)
    runs = [slice(at, at + step) for at in range(0, len(block), step)]
    overlap = reduce(operator.add, [basis[:, run] @ block[run] for run in runs])
    for run in runs[::-1]:  # The last are still in cache.
        block[run] -= basis[:, run].T @ overlap
    return kernels.to_host(overlap)


def _orthonormal(
    kernels: Kernels, block: Array, random: Callable[[], Any]
) -> tuple[Array, np.ndarray]:
    """Nearly orthonormal columns that span `block`, and its rising singular values.

    Where it is noise beside one they are random, and those values are given as zero.
    """
    values, vectors = np.linalg.eigh(kernels.to_host(block.T @ block))
    if values[0] > max(_WELL_CONDITIONED * values[-1], _NOISE**2):
        lengths = np.sqrt(values)
        return block @ kernels.to_device(vectors / lengths), lengths
    return kernels.xp.linalg.qr(block + random() * (_NOISE / len(block) ** 0.5))[0], np.zeros(1)
