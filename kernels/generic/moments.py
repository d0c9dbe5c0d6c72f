"""Steps of the moment kernels that are the same on every backend."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy.linalg import lapack

from fastcluster_engine.kernels.protocol.rows import Array, RowKernels, Rows
from fastcluster_engine.kernels.runtime.blas import factorise

_SAMPLE_ROWS = 251
"""A prime, so that the spacing seldom falls in step with a pattern in the rows."""


def precision_cholesky(covariances: np.ndarray) -> np.ndarray:
    """Implements `MomentKernels.precision_cholesky` with LAPACK."""
    factors = np.empty(covariances.shape)
    for factor, covariance in zip(factors, covariances, strict=True):
        lower, failed = lapack.dpotrf(covariance.T, lower=True)
        factor[:] = np.nan if failed else lapack.dtrtri(lower, lower=True, overwrite_c=True)[0].T
    return factors


@np.errstate(all="ignore")
def rough_mean(kernels: RowKernels, rows: Rows) -> np.ndarray:
    """A point to gather moments about, from evenly spaced rows. It is exact in constant columns."""
    n = rows.shape[0]
    sample = kernels.take(rows, np.arange(0, n, -(-n // _SAMPLE_ROWS)))
    first = sample[0].copy()
    sample -= first
    return first + sample.sum(axis=0) / len(sample)


def stacked_qr_r(xp: Any, pieces: Iterable[Array]) -> Array:
    """The R of the pieces stacked, by tall-skinny QR (Demmel and others, 2012).

    It holds one piece, and at most about twice as many other rows as there are columns.
    """
    held: list[Array] = []
    for piece in pieces:
        if sum(map(len, held)) > 2 * piece.shape[1]:
            held = [factorise(xp.linalg.qr, xp.concatenate(held), mode="r")]
        held.append(piece)
    return factorise(xp.linalg.qr, xp.concatenate(held), mode="r")
