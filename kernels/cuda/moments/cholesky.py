"""The Cholesky factors of precisions: a block to each matrix, or cuSOLVER for a few wide ones."""

from typing import Any

import numpy as np

from fastcluster_engine.kernels.cuda.moments.densities import THREADS
from fastcluster_engine.kernels.cuda.program import Program
from fastcluster_engine.kernels.protocol.rows import Array

_PROGRAM = Program("moments/cholesky.cu")
_BLOCK_SQUARES = 2**17
"""A block's time grows as d^3, and cuSOLVER's as k d. They should meet where d^2 / k is this."""
_ROUNDING = 2.0**-50
"""A true factor L has L L' within (d + 1) 2^-53 of the matrix, in units of its diagonal (Higham,
"Accuracy and stability of numerical algorithms", 2002). The product rounds as much again."""


def suits_cusolver(k: int, d: int) -> bool:
    return d * d > _BLOCK_SQUARES * k


def precision_cholesky(xp: Any, covariances: Array) -> Array:
    """Implements `MomentKernels.precision_cholesky`."""
    k, d, _ = covariances.shape
    if suits_cusolver(k, d):
        return xp.stack([by_cusolver(xp, covariance) for covariance in covariances])
    work, out = xp.array(covariances, order="C"), xp.empty((k, d, d))
    _PROGRAM.kernel("precision_cholesky")(k, THREADS, work, d, out, shared=8 * d)
    return out


def by_cusolver(xp: Any, covariance: Array) -> Array:
    """CuPy reports a failure only by waiting for the card, so the factor is checked there."""
    lower, roots = xp.linalg.cholesky(covariance), xp.sqrt(covariance.diagonal())
    allowed = (len(roots) + 1) * _ROUNDING * roots * roots[:, None]
    sound = (abs(lower @ lower.T - covariance) <= allowed).all() & (lower.diagonal() > 0).all()
    return xp.where(sound, xp.linalg.inv(lower.T), np.nan)
