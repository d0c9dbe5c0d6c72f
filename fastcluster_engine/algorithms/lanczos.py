"""The largest eigenpairs of a positive semi-definite operator, by block Lanczos."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.kernels.protocol.rows import Array

_WELL_CONDITIONED = 1e-8
"""The ratio of a Gram matrix's eigenvalues above which it orthonormalises its block to 1e-8."""
_LITTLE_CANCELLED = 2.0**-7
"""If this share of a block is left, what rounding left of the basis in it stays near rounding."""
_NOISE = 2.0**-48
"""A share of the operator's norm that is just above rounding."""
_SMALL_PRODUCT, _SHORTEST_RUN = 2**19, 512
"""Multiply-adds up to which OpenBLAS skips repacking its operands, and the fewest rows for one."""
_CHEAP_CHECKS = 50
"""With vectors this many times longer than the basis is wide, convergence is checked each step."""
_MOST_STEPS = 10_000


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

    def is_met(self, values: np.ndarray, residuals: np.ndarray, unit: float) -> bool:
        """Whether to stop at these Ritz values, given their residuals as rows, in `unit`s."""
        if self.tolerance is None:
            return True
        noise = 2 * _NOISE * abs(values[0]) ** 0.5 * max(values[0], self.removed) ** 0.5
        allowed = self.tolerance * values[: self.count] + noise
        return all(np.linalg.norm(residuals, axis=1) <= allowed / unit)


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
    basis, projected = xp.empty((most, size)), np.zeros((most, most))

    def random() -> Array:
        return kernels.to_device(rng.standard_normal((size, width)))

    # In exact arithmetic, an image has no part in the vectors before `coupled`.
    block, coupled, filled = _orthonormal(kernels, random(), random, 1.0)[0], 0, 0
    eager = search.tolerance is not None and size > _CHEAP_CHECKS * most
    for _ in range(_MOST_STEPS):
        first, filled = filled, filled + width
        basis[first:filled] = block.T
        image, projected[:, first:filled] = apply(block), 0
        projected[coupled:filled, first:filled] = _remove(kernels, basis[coupled:filled], image)
        norm, coupled = projected.max() or 1.0, first
        before = float(xp.linalg.norm(image / norm))
        projected[:filled, first:filled] += _remove(kernels, basis[:filled], image)
        if not np.isfinite(projected).all():
            return np.full(count, np.nan), basis[:count]
        block, least = _orthonormal(kernels, image, random, norm)
        if least <= _LITTLE_CANCELLED * before:
            _remove(kernels, basis[:filled], block)
            block = _orthonormal(kernels, block, random, 1.0)[0]
        if filled < (count + 2 * width if eager else most):
            continue
        values, vectors = np.linalg.eigh(projected[:filled, :filled], "U")
        values, vectors = values[::-1], vectors.T[::-1].copy()
        residuals = vectors[:count, -width:] @ kernels.to_host(image.T @ block)
        if search.is_met(values, residuals / norm, norm):
            return values[:count], kernels.to_device(vectors[:count]) @ basis[:filled]
        if filled == most:
            coupled, filled = 0, -(-(2 * count + most) // (3 * width)) * width
            basis[:filled] = kernels.to_device(vectors[:filled]) @ basis
            projected[:filled, :filled] = np.diag(values[:filled])
    raise ValueError("The leading components did not converge. Raise tol, or pick another solver.")


def _remove(kernels: Kernels, basis: Array, block: Array) -> np.ndarray:
    """Take from `block` its part in the span of the rows of `basis`; return the coefficients."""
    step = max(_SMALL_PRODUCT // (len(basis) * block.shape[1]), _SHORTEST_RUN)
    runs = [slice(at, at + step) for at in range(0, len(block), step)]
    overlap = sum(basis[:, run] @ block[run] for run in runs)
    for run in runs[::-1]:  # The last are still in cache.
        block[run] -= basis[:, run].T @ overlap
    return kernels.to_host(overlap)


def _orthonormal(
    kernels: Kernels, block: Array, random: Callable[[], Any], norm: float
) -> tuple[Array, float]:
    """Nearly orthonormal columns that span `block`, and its least singular value over `norm`.

    Where it is noise beside `norm` they are random, and that value is given as zero.
    """
    block = block / norm
    values, vectors = np.linalg.eigh(kernels.to_host(block.T @ block))
    if values[0] > max(_WELL_CONDITIONED * values[-1], _NOISE**2):
        return block @ kernels.to_device(vectors / np.sqrt(values)), values[0] ** 0.5
    return kernels.xp.linalg.qr(block + random() * (_NOISE / len(block) ** 0.5))[0], 0.0
