"""The smallest eigenpairs of a symmetric matrix, by LOBPCG.

Knyazev, "Toward the optimal preconditioned eigensolver" (2001). The basis is kept orthonormal, as
in Hetmaniuk and Lehoucq, "Basis selection in LOBPCG" (2006), so that repeated eigenvalues and
columns that have converged cannot break it down. SciPy's `lobpcg` can, and stops on the plain
residual, which says little about an eigenvalue of 1e-9.
"""

from collections.abc import Callable, Iterator
from itertools import count
from typing import NamedTuple, Protocol

import numpy as np

from fastcluster_engine.algorithms.linalg.tall import inner_products, mix
from fastcluster_engine.kernels.generic.lapack import eigenpairs, unthreaded_product

_WELL_CONDITIONED = 0.5
"""A pass is the last if no eigenvalue of the unit columns' Gram matrix is below this. Otherwise it
would magnify the errors of the basis, step after step."""
_DEPENDENT = 1e-14
"""An eigenvalue of that matrix below this is rounding."""


class Problem(Protocol):
    """A positive definite matrix A, on the blocks of `tall.py`."""

    threads: int

    def residuals(self, block: np.ndarray, values: np.ndarray | float) -> np.ndarray:
        """A @ block - block * values."""

    def precondition(self, block: np.ndarray) -> np.ndarray:
        """A symmetric positive definite likeness of A's inverse, times a block."""

    def deflate(self, block: np.ndarray) -> None:
        """Take from a block its parts along the eigenvectors that are known already."""


class Estimate(NamedTuple):
    """Ritz pairs, rising. The next step overwrites the blocks."""

    values: np.ndarray
    vectors: np.ndarray
    residuals: np.ndarray
    energies: np.ndarray
    """r' A⁻¹ r for each residual r, as far as the preconditioner knows A⁻¹."""


def lobpcg(
    problem: Problem, shape: tuple[int, int], rng: np.random.Generator
) -> Iterator[Estimate]:
    """Ever better estimates of a block of eigenvectors. The space must have room for three blocks.

    Each step takes the best block in the span of the last one, of the step that led to it, and of
    its preconditioned residuals. The matrix is `projected` onto that `basis`.
    """
    width, threads = shape[1], problem.threads
    basis: list[np.ndarray] = []
    projected = np.empty((0, 0))

    def random() -> np.ndarray:
        return rng.uniform(-1, 1, shape)

    search = random()
    problem.deflate(search)
    search = problem.precondition(search)
    while True:
        _orthonormalise(problem, basis, search, random)
        basis.append(search)
        new = inner_products(basis, problem.residuals(search, 0.0), threads)
        projected = np.block([[projected, new[:-width]], [new.T]])
        negated, rows = eigenpairs(-projected, width)
        values, mixes = -negated, rows.T
        if len(basis) > 1:  # The step is the old block's part outside the new one.
            both = np.linalg.qr(np.hstack((mixes, np.eye(len(mixes), width))))[0]
            mixes = np.hstack((mixes, both[:, width:]))
        mix(basis, mixes, basis[:2], threads)
        del basis[2:], search
        projected = unthreaded_product(mixes.T, unthreaded_product(projected, mixes))
        residuals = problem.residuals(basis[0], values)
        problem.deflate(residuals)  # The preconditioner would magnify their rounding most there.
        search = problem.precondition(residuals)
        yield Estimate(values, basis[0], residuals, np.einsum("ij,ij->j", residuals, search))


def _orthonormalise(
    problem: Problem, basis: list[np.ndarray], block: np.ndarray, random: Callable[[], np.ndarray]
) -> None:
    """Make `block` orthonormal, and orthogonal to `basis`, by SVQB (Stathopoulos and Wu, 2002)."""
    width, blocks = block.shape[1], [*basis, block]
    for attempt in count():
        problem.deflate(block)
        across, among = np.split(inner_products(blocks, block, problem.threads), [-width])
        lengths = np.sqrt(among.diagonal())
        lengths[lengths == 0] = 1
        gram = (among - unthreaded_product(across.T, across)) / np.outer(lengths, lengths)
        values, rows = eigenpairs(gram, width)
        own = rows.T / np.outer(lengths, np.sqrt(np.maximum(values, _DEPENDENT)))
        mix(blocks, np.vstack((-unthreaded_product(across, own), own)), [block], problem.threads)
        if values[-1] > _WELL_CONDITIONED:
            return
        if attempt:  # Not even rounding has given them directions.
            block += random() * (values <= _DEPENDENT)
