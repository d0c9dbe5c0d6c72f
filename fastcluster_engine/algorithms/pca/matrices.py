"""The eigenpairs of a scatter or Gram matrix that is held in memory, and the room for them."""

from functools import partial

import numpy as np

from fastcluster_engine.algorithms.linalg.bases import orthonormalise
from fastcluster_engine.algorithms.linalg.lanczos import KrylovSearch, largest_eigenpairs
from fastcluster_engine.algorithms.mixture.model import require_matrices
from fastcluster_engine.kernels.generic import lapack
from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.kernels.protocol.moments import DOUBLE
from fastcluster_engine.kernels.protocol.rows import Array
from fastcluster_engine.memory import require_memory

_RESTARTED_FROM = 768
"""A speed knob: the size from which Lanczos finds a few eigenpairs sooner than LAPACK does.

It also leaves BLAS's threads asleep, and so saves a third of fitting 20 components of 500,000 x 960
one-hot rows. A flat spectrum takes it longer, which is why the pairs must be few.
"""


def wants_few(size: int, wanted: int | float | str) -> bool:
    """Whether the eigenpairs of a matrix of this size are left to Lanczos."""
    most = (size - _RESTARTED_FROM / 2) / 16
    return isinstance(wanted, int) and size >= _RESTARTED_FROM and 0 < wanted <= most


def eigenpairs(kernels: Kernels, matrix: Array, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The largest `count` eigenvalues, falling, and at least one. Eigenvectors are rows."""
    if wants_few(len(matrix), count):
        rows, origin = kernels.prepare(matrix), kernels.xp.zeros(len(matrix))
        apply = partial(kernels.project, rows, origin, dtype=DOUBLE)
        search, rng = KrylovSearch.restarted(count, DOUBLE), np.random.default_rng(0)
        values, found = largest_eigenpairs(kernels, apply, len(matrix), search, rng)
        orthonormalise(vectors := kernels.to_host(found))
        return values, vectors
    values, vectors = lapack.eigenpairs(matrix, max(count, 1), kernels.xp)
    return values, np.ascontiguousarray(vectors)


def require_axes(count: int, d: int, copies: float) -> None:
    """Raise MemoryError unless `copies` of `count` axes can fit."""
    what = f"Finding {count:,} x {d:,} dense components"
    require_memory(8 * copies * count * d, what, "Lower n_components.")


def require_room(solver: str, height: int, width: int) -> None:
    """Raise MemoryError unless a solver's matrix can fit."""
    what = f"The {height:,} x {width:,} matrix of svd_solver={solver!r}"
    require_matrices(height * width, what, "Fit a small count of components with 'auto'.")
