"""Mixtures and PCA from their definitions."""

from collections.abc import Iterable
from functools import reduce
from typing import Any

import numpy as np
from scipy.linalg import lapack

from fastcluster_engine.kernels.host.blas import factorise
from fastcluster_engine.kernels.host.lapack import eigenpairs
from fastcluster_engine.kernels.protocol.moments import (
    Expectation,
    Gaussians,
    Moments,
    Posterior,
    Tally,
)
from fastcluster_engine.kernels.protocol.rows import Array, RowKernels, Rows
from fastcluster_engine.kernels.reference.rows import PlainRows, ReferenceRows

_SAMPLED = 251
"""A prime, so that the spacing seldom falls in step with a pattern in the rows."""


def whiteners(covariances: np.ndarray) -> np.ndarray:
    """Implements `MomentKernels.whiteners` with LAPACK."""
    factors = np.empty(covariances.shape)
    for factor, covariance in zip(factors, covariances, strict=True):
        lower, failed = lapack.dpotrf(covariance.T, lower=True)
        factor[:] = np.nan if failed else lapack.dtrtri(lower, lower=True, overwrite_c=True)[0].T
    return factors


@np.errstate(all="ignore")
def rough_mean(kernels: RowKernels, rows: Rows) -> np.ndarray:
    """A point to gather moments about, from evenly spaced rows. It is exact in constant columns."""
    n = rows.shape[0]
    sample = kernels.take(rows, np.arange(0, n, -(-n // _SAMPLED)))
    first = sample[0].copy()
    sample -= first
    return first + sample.sum(axis=0) / len(sample)


def stacked_triangle(xp: Any, pieces: Iterable[Array]) -> Array:
    """The R of the pieces stacked, holding no more rows at once than about thrice their width."""
    held: list[Array] = []
    for piece in pieces:
        if sum(map(len, held)) > 2 * piece.shape[1]:
            held = [factorise(xp.linalg.qr, xp.concatenate(held), mode="r")]
        held.append(piece)
    return factorise(xp.linalg.qr, xp.concatenate(held), mode="r")


def _posterior(x: np.ndarray, gaussians: Gaussians) -> tuple[np.ndarray, ...]:
    logs = np.empty((len(x), len(gaussians.means)))
    for c, (mean, factor) in enumerate(zip(gaussians.means, gaussians.factors, strict=True)):
        whitened = (x - mean) * factor if factor.ndim == 1 else (x - mean) @ factor
        logs[:, c] = gaussians.log_scales[c] - (whitened**2).sum(axis=1) / 2
    top = logs.max(axis=1)
    shares = np.exp(logs - top[:, None])
    total = shares.sum(axis=1)
    return logs.argmax(axis=1), top + np.log(total), shares / total[:, None]


def _moments(x: np.ndarray, shares: np.ndarray, centres: np.ndarray, diagonal: bool) -> Moments:
    sums, products = [], []
    for roots, centre in zip(np.sqrt(shares.T), centres, strict=True):
        scaled = (x - centre) * roots[:, None]
        sums.append(roots @ scaled)
        products.append((scaled**2).sum(axis=0) if diagonal else scaled.T @ scaled)
    return Moments.about(centres, shares.sum(axis=0), np.array(sums), np.array(products))


class ReferenceMoments(ReferenceRows):
    """Implements `MomentKernels`, always in float64 and with no responsibility left out."""

    @np.errstate(all="ignore")
    def em(
        self, rows: PlainRows, weights: np.ndarray | None, gaussians: Gaussians, tally: Tally
    ) -> Expectation:
        k = len(gaussians.means)

        def expect(span: slice, x: np.ndarray) -> Expectation:
            labels, log_densities, shares = _posterior(x, gaussians)
            if tally.hard:
                shares = labels[:, None] == np.arange(k)
            own = np.ones(len(x)) if weights is None else weights[span]
            moments = _moments(x, shares * own[:, None], tally.centres, tally.diagonal)
            return Expectation(float((own * log_densities).sum()), moments)

        return reduce(Expectation.merge, (expect(*piece) for piece in rows.pieces(k)))

    @np.errstate(all="ignore")
    def posterior(self, rows: PlainRows, gaussians: Gaussians, dtype: np.dtype | None) -> Posterior:
        n, k = rows.shape[0], len(gaussians.means)
        labels, log_densities = np.empty(n, np.int64), np.empty(n)
        responsibilities = None if dtype is None else np.empty((n, k), dtype)
        for span, x in rows.pieces(k):
            labels[span], log_densities[span], shares = _posterior(x, gaussians)
            if responsibilities is not None:
                responsibilities[span] = shares
        return Posterior(labels, log_densities, responsibilities)

    def whiteners(self, covariances: np.ndarray) -> np.ndarray:
        return whiteners(covariances)

    def eigenpairs(self, matrix: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        return eigenpairs(matrix, count)

    @np.errstate(all="ignore")
    def moments(
        self,
        rows: PlainRows,
        weights: np.ndarray | None,
        arithmetic: np.dtype,
        diagonal: bool = False,
    ) -> Moments:
        def moments(span: slice, x: np.ndarray) -> Moments:
            own = np.ones(len(x)) if weights is None else weights[span]
            centre = x[:1] + own @ (x - x[0]) / (own.sum() or 1)
            return _moments(x, own[:, None], centre, diagonal)

        return reduce(Moments.merge, (moments(*piece) for piece in rows.pieces()))

    @np.errstate(all="ignore")
    def project(
        self, rows: PlainRows, centre: Array, matrix: Array, dtype: np.dtype, shift: Array = 0.0
    ) -> np.ndarray:
        projected = np.empty((rows.shape[0], matrix.shape[1]), dtype)
        for span, x in rows.pieces(matrix.shape[1]):
            projected[span] = (x - centre) @ matrix + shift
        return projected

    @np.errstate(all="ignore")
    def combine(self, rows: PlainRows, centre: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        return reduce(np.add, ((x - centre).T @ coefficients[span] for span, x in rows.pieces()))

    def triangle(self, rows: PlainRows, centre: np.ndarray) -> np.ndarray:
        return stacked_triangle(np, (x - centre for _, x in rows.pieces()))
