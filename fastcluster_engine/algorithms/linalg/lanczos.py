"""The largest eigenpairs of a positive semi-definite operator, by block Lanczos.

It has thick restarts (Wu and Simon, "Thick-restart Lanczos method for large symmetric eigenvalue
problems", 2000). Without any, it is the randomized block Krylov method (Musco and Musco, 2015).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastcluster_engine.algorithms.linalg.bases import project_out
from fastcluster_engine.kernels.generic.lapack import eigenpairs, unthreaded_product
from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.kernels.protocol.moments import DOUBLE, SINGLE
from fastcluster_engine.kernels.protocol.rows import Array

_WELL_CONDITIONED = 1e-8
"""A Gram matrix whose eigenvalues are within this ratio orthonormalises its block to 1e-8."""
_LITTLE_CANCELLED = 2.0**-7
"""A block that shrinks below this share when the basis is taken out needs that done again."""
_NOISE = 2.0**-48
"""A share of the operator's norm that is just above rounding."""
_RESOLVED_SHARE = 2.0**-24
"""Copies are not sought of an eigenvalue below this share of the largest: it has few digits."""
_LIKELY_GAIN = 30
"""A speed knob: the most by which a step is likely to shrink the residuals. It spaces checks."""
_MOST_STEPS = 10_000
_TOLERANCES = {SINGLE: 1e-6, DOUBLE: 1e-10}
"""The default tolerance for rows of each type."""
_WIDTHS = (2, 2), (24, 4), (math.inf, 8)
"""A speed knob: (the most eigenpairs, the width of block that converges soonest for them)."""


@dataclass(frozen=True)
class KrylovSearch:
    """How to look for `count` eigenpairs."""

    count: int
    width: int
    """The vectors that the operator is applied to at once."""
    steps: int
    """The most blocks of them in the basis, which must leave a block's room in the space."""
    tolerance: float | None
    """Restart until each residual is within this share of its eigenvalue; with None, never."""
    least_steps: int
    """The steps before the first check of the residuals."""
    magnitude: float = 0.0
    """What the operator sums before any of it cancels, if that is above its largest eigenvalue."""

    @classmethod
    def restarted(cls, count: int, dtype: np.dtype, tolerance: float = 0) -> "KrylovSearch":
        """One that runs to a `tolerance`, or by default to one that suits rows of type `dtype`."""
        width = next(width for most, width in _WIDTHS if count <= most)
        blocks = -(-count // width)
        return cls(
            count=count,
            width=width,
            steps=2 * blocks + 10,
            tolerance=tolerance or _TOLERANCES[dtype],
            least_steps=blocks + 2,
        )

    def excess(self, values: np.ndarray, residuals: np.ndarray, norm: float) -> float:
        """The largest ratio of a residual to what is allowed. Each is a row, divided by `norm`."""
        if self.tolerance is None:
            return 0.0
        noise = 2 * _NOISE * abs(values[0]) ** 0.5 * max(values[0], self.magnitude) ** 0.5
        allowed = np.maximum((self.tolerance * values + noise) / norm, _NOISE**2)
        return float((np.linalg.norm(residuals, axis=1) / allowed).max())


def largest_eigenpairs(
    kernels: Kernels,
    apply: Callable[[Array], Array],
    size: int,
    search: KrylovSearch,
    rng: np.random.Generator,
) -> tuple[np.ndarray, Array]:
    """Falling eigenvalues, and eigenvectors as rows. `apply` multiplies (size, width) columns.

    A block finds no more copies of a repeated eigenvalue than it is wide. If it finds that many,
    they are locked, and the search goes on without them.
    """
    values, vectors, top = np.empty(0), kernels.xp.empty((0, size)), 0.0

    def unlocked(block: Array) -> Array:
        return project_out(vectors, apply(project_out(vectors, block, 1)), 1)

    while len(values) < search.count:
        left = replace(search, count=search.count - len(values))
        found, new = _block_lanczos(kernels, unlocked, size, left, rng)
        top = max(top, found[0])
        search = replace(search, magnitude=max(search.magnitude, top))
        sure = _before_missed_copies(found, left, _RESOLVED_SHARE * top)
        values = np.append(values, found[:sure])
        vectors = kernels.xp.concatenate((vectors, new[:sure]))
    return values, vectors


def _before_missed_copies(values: np.ndarray, search: KrylovSearch, least: float) -> int:
    """How many `values` are sure: those to the end of a tie above `least` that fills a block."""
    tie = 10 * (search.tolerance or 0)
    for last in range(search.width - 1, len(values) - 1):
        value = values[last]
        full = values[last - search.width + 1] <= value * (1 + tie)
        if full and value > least and values[last + 1] < value * (1 - tie):
            return last + 1
    return len(values)


@np.errstate(invalid="ignore", over="ignore")
def _block_lanczos(
    kernels: Kernels,
    apply: Callable[[Array], Array],
    size: int,
    search: KrylovSearch,
    rng: np.random.Generator,
) -> tuple[np.ndarray, Array]:
    """Block Lanczos with thick restarts and full reorthogonalisation.

    The basis spans a random block times every power of the operator below `steps`, so it holds all
    that subspace iteration finds in as many. A restart keeps the best of its Ritz vectors.
    """
    xp, count, width = kernels.xp, search.count, search.width
    most = width * search.steps
    kept = -(-(2 * count + most) // (3 * width)) * width  # Ritz vectors that a restart keeps.
    basis, projected = xp.empty((most, size)), np.zeros((most, most))

    def random() -> Array:
        return kernels.to_device(rng.standard_normal((size, width)))

    block, filled, largest = _orthonormal(kernels, random(), random)[0], 0, 0.0
    coupled = 0  # In exact arithmetic, an image has no part in the vectors before this one.
    due: float = width * search.least_steps  # The size of basis at which to check the residuals.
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
        # A search that checks only a full basis seldom restarts, so it asks for fewer pairs.
        wanted = kept if filled == most and search.least_steps < search.steps else count
        values, vectors = _ritz_pairs(kernels, projected[:filled, :filled], wanted)
        residuals = vectors[:count, -width:] @ kernels.to_host(unthreaded_product(image.T, block))
        if (excess := search.excess(values[:count], residuals, norm)) <= 1:
            return values[:count], _mixed(kernels, vectors[:count], basis[:filled])
        if filled == most:
            if wanted < kept:
                values, vectors = _ritz_pairs(kernels, projected, kept)
            basis[:kept] = _mixed(kernels, vectors, basis)
            projected[:kept, :kept], coupled, filled = np.diag(values), 0, kept
        due = filled + width * math.log(excess, _LIKELY_GAIN)
    raise ValueError("The leading components did not converge. Raise tol, or pick another solver.")


def _mixed(kernels: Kernels, mixes: np.ndarray, basis: Array) -> Array:
    return unthreaded_product(kernels.to_device(mixes), basis)


def _ritz_pairs(kernels: Kernels, upper: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    symmetric = np.where(np.tri(len(upper), dtype=bool), upper.T, upper)
    return eigenpairs(kernels.to_device(symmetric), count, kernels.xp)


def _remove(kernels: Kernels, basis: Array, block: Array) -> np.ndarray:
    """Take from `block` its part in the span of the rows of `basis`; return the coefficients."""
    overlap = unthreaded_product(basis, block)
    block -= unthreaded_product(basis.T, overlap)
    return kernels.to_host(overlap)


def _orthonormal(
    kernels: Kernels, block: Array, random: Callable[[], Any]
) -> tuple[Array, np.ndarray]:
    """Nearly orthonormal columns that span `block`, and its rising singular values.

    Directions in which it is only rounding are filled at random, and the values are then zero.
    """
    gram = kernels.to_host(unthreaded_product(block.T, block))
    values, vectors = (falling[::-1] for falling in eigenpairs(gram, len(gram)))
    if values[0] > max(_WELL_CONDITIONED * values[-1], _NOISE**2):
        lengths = np.sqrt(values)
        return unthreaded_product(block, kernels.to_device(vectors.T / lengths)), lengths
    return kernels.xp.linalg.qr(block + random() * (_NOISE / len(block) ** 0.5))[0], np.zeros(1)
