"""The largest eigenpairs of a positive semi-definite operator, by block Lanczos."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.kernels.protocol.rows import Array

_WELL_CONDITIONED = 1e-8
"""The ratio of a Gram matrix's eigenvalues above which it orthonormalises its block to 1e-8."""
_NOISE = 2.0**-48
"""A share of the operator's norm that is just above rounding."""
_MOST_RESTARTS = 1000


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

    block, filled = _orthonormal(kernels, random(), random, 1.0), 0
    for _ in range(_MOST_RESTARTS):
        while filled < most:
            first, filled = filled, filled + width
            basis[first:filled] = block.T
            image = apply(block)
            overlap = basis[:filled] @ image
            projected[:filled, first:filled] = kernels.to_host(overlap)
            if not np.isfinite(projected).all():
                return np.full(count, np.nan), basis[:count]
            if filled < most or search.tolerance is not None:
                image -= basis[:filled].T @ overlap
                block = _orthonormal(kernels, image, random, projected.max() or 1.0)
                # Scaling a small remainder up also scales up what rounding left of the basis in it.
                block -= basis[:filled].T @ (basis[:filled] @ block)
                block = _orthonormal(kernels, block, random, 1.0)
        values, vectors = np.linalg.eigh(projected, "U")
        values, vectors = values[::-1], vectors.T[::-1].copy()
        if search.tolerance is not None:
            coupling = kernels.to_host(image.T @ block)
            residuals = np.linalg.norm(vectors[:count, -width:] @ coupling, axis=1)
            noise = 2 * _NOISE * abs(values[0]) ** 0.5 * max(values[0], search.removed) ** 0.5
        if search.tolerance is None or all(residuals <= search.tolerance * values[:count] + noise):
            return values[:count], kernels.to_device(vectors[:count]) @ basis
        filled = -(-(2 * count + most) // (3 * width)) * width
        basis[:filled] = kernels.to_device(vectors[:filled]) @ basis
        projected[:filled, :filled] = np.diag(values[:filled])
    raise ValueError("The leading components did not converge. Raise tol, or pick another solver.")


def _orthonormal(kernels: Kernels, block: Array, random: Callable[[], Any], norm: float) -> Array:
    """Nearly orthonormal columns that span `block`; random ones where it is noise beside `norm`."""
    block = block / norm
    values, vectors = np.linalg.eigh(kernels.to_host(block.T @ block))
    if values[0] > max(_WELL_CONDITIONED * values[-1], _NOISE**2):
        return block @ kernels.to_device(vectors / np.sqrt(values))
    return kernels.xp.linalg.qr(block + random() * (_NOISE / len(block) ** 0.5))[0]
