"""Mixtures and PCA from their definitions."""

from functools import reduce

import numpy as np

from fastcluster_engine.kernels.generic.moments import precision_cholesky, stacked_qr_r
from fastcluster_engine.kernels.protocol.moments import (
    Expectation,
    Gaussians,
    Moments,
    MStepOptions,
    Posterior,
)
from fastcluster_engine.kernels.protocol.rows import Array
from fastcluster_engine.kernels.reference.rows import PlainRows, ReferenceRows


def _posterior(x: np.ndarray, gaussians: Gaussians) -> tuple[np.ndarray, ...]:
    logs = np.empty((len(x), len(gaussians.means)))
    for c, mean in enumerate(gaussians.means):
        factor = gaussians.precision_cholesky[c]
        whitened = (x - mean) * factor if factor.ndim == 1 else (x - mean) @ factor
        logs[:, c] = gaussians.log_scales[c] - (whitened**2).sum(axis=1) / 2
    top = logs.max(axis=1)
    resp = np.exp(logs - top[:, None])
    total = resp.sum(axis=1)
    return logs.argmax(axis=1), top + np.log(total), resp / total[:, None]


def _moments(x: np.ndarray, resp: np.ndarray, centres: np.ndarray, diagonal: bool) -> Moments:
    sums, products = [], []
    for roots, centre in zip(np.sqrt(resp.T), centres, strict=True):
        scaled = (x - centre) * roots[:, None]
        sums.append(roots @ scaled)
        products.append((scaled**2).sum(axis=0) if diagonal else scaled.T @ scaled)
    return Moments.about(centres, resp.sum(axis=0), np.array(sums), np.array(products))


class ReferenceMoments(ReferenceRows):
    """Implements `MomentKernels`, always in float64 and with no responsibility left out."""

    @np.errstate(all="ignore")
    def em(
        self,
        rows: PlainRows,
        weights: np.ndarray | None,
        gaussians: Gaussians,
        options: MStepOptions,
    ) -> Expectation:
        k = len(gaussians.means)

        def expect(span: slice, x: np.ndarray) -> Expectation:
            labels, log_densities, resp = _posterior(x, gaussians)
            if options.hard:
                resp = labels[:, None] == np.arange(k)
            own = np.ones(len(x)) if weights is None else weights[span]
            moments = _moments(x, resp * own[:, None], options.centres, options.diagonal)
            return Expectation(float((own * log_densities).sum()), moments)

        return reduce(Expectation.merge, (expect(*piece) for piece in rows.pieces(k)))

    @np.errstate(all="ignore")
    def posterior(
        self, rows: PlainRows, gaussians: Gaussians, dtype: np.dtype | None, scored: bool = True
    ) -> Posterior:
        n, k = rows.shape[0], len(gaussians.means)
        labels, log_densities = np.empty(n, np.int64), np.empty(n)
        responsibilities = None if dtype is None else np.empty((n, k), dtype)
        for span, x in rows.pieces(k):
            labels[span], log_densities[span], resp = _posterior(x, gaussians)
            if responsibilities is not None:
                responsibilities[span] = resp
        return Posterior(labels, log_densities, responsibilities)

    def precision_cholesky(self, covariances: np.ndarray) -> np.ndarray:
        return precision_cholesky(covariances)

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
    def rmatmul(self, rows: PlainRows, centre: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        return reduce(np.add, ((x - centre).T @ coefficients[span] for span, x in rows.pieces()))

    def qr_r(self, rows: PlainRows, centre: np.ndarray) -> np.ndarray:
        return stacked_qr_r(np, (x - centre for _, x in rows.pieces()))
