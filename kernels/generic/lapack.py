"""Calls to LAPACK and BLAS that are made between passes over the rows.

OpenBLAS's threads spin for about 0.1 s after a call, and halve the speed of a pass in that time.
Its limit is the user's to set, so small problems are posed in ways that never wake them. Large ones
gain more from the threads than that costs.
"""

from contextlib import suppress
from typing import Any

import numpy as np
from scipy import linalg

from fastcluster_engine.kernels.runtime.blas import factorise

_ORTHONORMAL = 1e-13
"""The most error in a product of two eigenvectors that is accepted from inverse iteration."""

# Speed knobs.
_MAX_QR_SIZE = 64
"""The size up to which the QR algorithm (dsyev) is as fast as any, and uses no threads."""
_MAX_BANDED_SIZE = 512
"""The size up to which some of the pairs come from Givens rotations (dsbevx), with no threads."""
_SIZE_PER_PAIR = 6
"""Up to one pair in 6 is found sooner by inverse iteration than with all the others."""
_MAX_HOST_SIZE = 256
"""A matrix on a GPU is fetched up to this size, where LAPACK should end before cuSOLVER starts."""
_UNTHREADED_WORK = 450_000
"""Multiply-adds up to which OpenBLAS takes one thread, for a matrix or a vector."""
_CACHED_VALUES = 2**21
"""The size of matrix (16 MB) that is likely to stay in the last-level cache."""
_THREADED_WORK = 2**31
"""Multiply-adds from which a product is left to its threads."""


def unthreaded_product(left: Any, right: Any) -> Any:
    """left @ right, for two matrices. On the host it is taken in tiles, on the calling thread."""
    (m, k), n = left.shape, right.shape[1]
    if not (isinstance(left, np.ndarray) and _UNTHREADED_WORK < m * k * n < _THREADED_WORK):
        return left @ right
    tile, favour = [m, k, n], [1, 1, 1]
    if left.size > _CACHED_VALUES:
        # A narrow product then waits on memory, so its tiles stay long where `left` is contiguous.
        favour[left.strides[0] > left.strides[1]] = max(1, 64 // n) ** 2
    while tile[0] * tile[1] * tile[2] > _UNTHREADED_WORK:
        longest = max(range(3), key=lambda axis: tile[axis] / favour[axis])
        tile[longest] = -(-tile[longest] // 2)
    (height, depth, width), out = tile, np.empty((m, n))
    for i in range(0, m, height):
        for j in range(0, n, width):
            rows, columns = left[i : i + height], right[:, j : j + width]
            part = out[i : i + height, j : j + width]
            np.matmul(rows[:, :depth], columns[:depth], out=part)
            for t in range(depth, k, depth):
                part += rows[:, t : t + depth] @ columns[t : t + depth]
    return out


def eigenpairs(matrix: Any, count: int, xp: Any = np) -> tuple[np.ndarray, np.ndarray]:
    """A symmetric matrix's largest `count` eigenvalues, falling, and eigenvectors as rows.

    The matrix is an array of `xp`, which is NumPy or CuPy. The results are on the host.
    """
    size = len(matrix)
    if xp is not np:
        if size <= _MAX_HOST_SIZE:
            return eigenpairs(matrix.get(), count)
        values, vectors = xp.linalg.eigh(matrix)
        return values[-count:].get()[::-1], vectors[:, -count:].get().T[::-1]
    # Among equal eigenvalues, bisection can return too few, and inverse iteration can fail.
    with suppress(linalg.LinAlgError):
        if size <= _MAX_QR_SIZE:
            values, vectors, failed = linalg.lapack.dsyev(matrix.T)
            if not failed:
                return values[::-1][:count], vectors.T[::-1][:count]
        elif count <= _most_in_subset(size):
            scale = abs(matrix.diagonal()).max() or 1.0  # Bisection loses digits near underflow.
            values, vectors = _subset(matrix / scale, count)
            if len(values) == count and _are_orthonormal(vectors):
                return values[::-1] * scale, vectors.T[::-1]
    values, vectors = factorise(np.linalg.eigh, matrix)
    return values[::-1][:count], vectors.T[::-1][:count]


def _most_in_subset(size: int) -> float:
    """Lanczos restarts with up to 3/4 of the pairs of a small matrix, and must wake no threads."""
    return 3 / 4 * size if size <= _MAX_BANDED_SIZE / 2 else size / _SIZE_PER_PAIR


def _subset(matrix: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The largest pairs, rising. The matrix may be overwritten."""
    size = len(matrix)
    wanted = size - count, size - 1
    if size > _MAX_BANDED_SIZE:
        options = {"subset_by_index": wanted, "overwrite_a": True, "check_finite": False}
        return factorise(linalg.eigh, matrix.T, **options)
    # Row i of the padded matrix, read from its diagonal on, is column i of the band.
    bands = np.append(matrix, np.zeros(size)).reshape(size, size + 1)[:, :size].T
    return linalg.eig_banded(bands, lower=True, select="i", select_range=wanted, check_finite=False)


def _are_orthonormal(columns: np.ndarray) -> bool:
    products = unthreaded_product(columns.T, columns)
    return bool(abs(products - np.eye(len(products))).max() < _ORTHONORMAL)
