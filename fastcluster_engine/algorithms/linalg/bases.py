"""Sets of orthonormal axes, held as rows.

They are made by Cholesky QR, repeated (Fukaya et al., "CholeskyQR2", 2014).
These steps only add multiples of whole axes, so each column's entries keep their own relative
accuracy. Householder reflections would leave in every column the rounding of the largest entry.
"""

import math

import numpy as np

from fastcluster_engine.kernels.generic.lapack import unthreaded_product as product
from fastcluster_engine.kernels.protocol.rows import Array

_ORTHOGONALITY_ERROR = 2.0**-43
"""The error in a product of two axes that is left uncorrected."""
_MOST_ROUNDS = 4
_CACHED_VALUES = 2**15
"""A speed knob: entries oriented at a time, which stay in the second-level cache."""


def project_out(axes: Array, vectors: Array, repeats: int) -> Array:
    """The columns of `vectors`, less their parts along the `axes`."""
    if not len(axes):
        return vectors
    for _ in range(repeats):
        vectors = vectors - product(axes.T, product(axes, vectors))
    return vectors


def repeats_for(decades: float) -> int:
    """The projections that leave only rounding of a variance `decades` powers of ten below another.

    Each leaves 1e-13 of the last one's error, since the axes are orthonormal to that.
    """
    return math.ceil((15 + decades / 2) / 13)


def orthonormalise(axes: np.ndarray, start: int = 0) -> None:
    """Make independent rows orthonormal, in order and in place, by repeated Cholesky QR.

    The rows before `start` must be orthonormal already.
    """
    head, tail = axes[:start], axes[start:]
    if not len(tail):
        return
    for _ in range(_MOST_ROUNDS):
        across, among = product(tail, head.T), product(tail, tail.T)
        if (
            max(abs(across).max(initial=0), abs(among - np.eye(len(tail))).max())
            <= _ORTHOGONALITY_ERROR
        ):
            return
        if start:
            tail -= product(across, head)
            among -= across @ across.T
        tail[:] = product(np.tril(np.linalg.inv(np.linalg.cholesky(among))), tail)
        if abs(among - np.eye(len(tail))).max() * len(tail) < 0.5:
            return  # Cholesky QR of well-conditioned rows is exact to rounding.


def orient(axes: np.ndarray) -> None:
    """Make each axis's entry of largest magnitude positive, in place."""
    step = _CACHED_VALUES // axes.shape[1] + 1
    for start in range(0, len(axes), step):
        part = axes[start : start + step]
        part *= np.sign(part[np.arange(len(part)), np.abs(part).argmax(axis=1), None])
