"""Mixtures and PCA on a GPU.

Rows go through in slabs, so that responsibilities and centred copies take bounded memory.
Densities, scatters and Cholesky factors have kernels of their own; cuBLAS and cuSOLVER do the rest.
"""

import math
from collections.abc import Iterator

import numpy as np

from fastcluster_engine.kernels.cuda.moments.densities import THREADS, Model, segments
from fastcluster_engine.kernels.cuda.program import Program, blocks_for
from fastcluster_engine.kernels.cuda.rows import CudaRows, DeviceRows
from fastcluster_engine.kernels.generic.moments import (
    precision_cholesky,
    rough_mean,
    stacked_qr_r,
)
from fastcluster_engine.kernels.protocol.moments import (
    Expectation,
    Gaussians,
    Moments,
    MStepOptions,
    Posterior,
)
from fastcluster_engine.kernels.protocol.rows import Array

_SCATTER = Program("moments/scatter.cu", DOUBLE=(0, 1))
_WHITEN = Program("moments/whiten.cu")
_SLAB_VALUES = 2**22, 2**26
"""A slab's results take a quarter as many values as the rows have, within these limits."""
_MOST_ROWS = 2**30
"""Kernels list a slab's rows by int32."""
_MOST_TILE_BLOCKS = 2**15
_WIDEST_WHITENED = 768
"""Beyond it, LAPACK on the host is faster than one multiprocessor for each matrix."""
_NEGLIGIBLE, _VANISHING = 2.0**-24, -88.0
"""A share of a row's density that float32 cannot see, and the log of one that it cannot hold."""


def _slabs(rows: DeviceRows, width: int) -> Iterator[tuple[slice, DeviceRows]]:
    """Runs of rows, short enough that each row can have `width` results."""
    n, d = rows.shape
    step = max(1, min(max(n * d // 4, _SLAB_VALUES[0]), _SLAB_VALUES[1]) // width)
    for start in range(0, n, step):
        yield slice(start, start + step), rows.part(start, start + step)


class _Totals:
    """Moments being added up on the card: see scatter.cu."""

    def __init__(
        self, kernels: CudaRows, n: int, centres: Array, diagonal: bool, arithmetic: np.dtype
    ) -> None:
        (k, d), self.centres, self.diagonal = centres.shape, kernels.in_order(centres), diagonal
        self.side = min(1 << (blocks_for(d, 4) - 1).bit_length(), 16)
        across = blocks_for(d, 4 * self.side)
        tiles = min(across if diagonal else across * (across + 1) // 2, _MOST_TILE_BLOCKS)
        self.grid = k, segments(kernels, n, k * tiles), tiles
        self.values = kernels.xp.zeros((self.grid[1], k, 3 if diagonal else 2 + d, d))
        self.kernel = _SCATTER.kernel("scatter", DOUBLE=arithmetic == np.float64)

    def add(self, rows: DeviceRows, shares: Array | None) -> None:
        typed = (shares, None) if shares is None or shares.dtype == np.float32 else (None, shares)
        layout = self.centres, self.side, int(self.diagonal), self.values
        self.kernel(self.grid, THREADS, rows.view, *typed, *layout)

    def moments(self) -> Moments:
        totals = self.values.sum(axis=0)
        products = totals[:, 2] if self.diagonal else totals[:, 2:]
        return Moments.about(self.centres, totals[:, 0, 0].copy(), totals[:, 1], products)


class CudaMoments(CudaRows):
    """Implements `MomentKernels`."""

    def em(
        self, rows: DeviceRows, weights: Array | None, gaussians: Gaussians, tally: MStepOptions
    ) -> Expectation:
        xp, model, n, k = self.xp, self._model(gaussians), rows.shape[0], len(gaussians.means)
        totals = _Totals(self, n, tally.centres, tally.diagonal, tally.arithmetic)
        floors, terms = self.in_order(tally.floors), xp.empty(n)
        cuts = model.screen and xp.log(xp.minimum(floors, _NEGLIGIBLE / k))
        for span, slab in _slabs(rows, k):
            shares, count = model.logs(self, slab, cuts), slab.shape[0]
            rule = None if weights is None else weights[span], floors, int(tally.hard)
            model.kernel("softmax")(
                blocks_for(count, THREADS), THREADS, shares, count, k, *rule, None, terms[span]
            )
            totals.add(slab, shares)
            del shares  # So that the next slab can have its memory.
        moments = totals.moments()
        return Expectation(float(terms.sum()), moments)

    def posterior(
        self, rows: DeviceRows, gaussians: Gaussians, dtype: np.dtype | None
    ) -> Posterior:
        xp, model, n, k = self.xp, self._model(gaussians), rows.shape[0], len(gaussians.means)
        labels, log_densities = xp.empty(n, np.int64), xp.empty(n)
        responsibilities = None if dtype is None else xp.empty((n, k), dtype)
        cuts = xp.full(k, math.log(_NEGLIGIBLE / k) if dtype is None else _VANISHING)
        for span, slab in _slabs(rows, k):
            shares, count = model.logs(self, slab, cuts), slab.shape[0]
            out = labels[span], log_densities[span]
            model.kernel("softmax")(
                blocks_for(count, THREADS), THREADS, shares, count, k, None, None, 0, *out
            )
            if responsibilities is not None:
                responsibilities[span] = shares.T
            del shares
        return Posterior(labels, log_densities, responsibilities)

    def precision_cholesky(self, covariances: Array) -> Array:
        k, d, _ = covariances.shape
        if d > _WIDEST_WHITENED:
            return self.to_device(precision_cholesky(covariances.get()))
        work, factors = self.xp.array(covariances, order="C"), self.xp.empty((k, d, d))
        _WHITEN.kernel("whiten")(k, THREADS, work, d, factors, shared=8 * d)
        return factors

    def moments(
        self, rows: DeviceRows, weights: Array | None, arithmetic: np.dtype, diagonal: bool = False
    ) -> Moments:
        n, centre = rows.shape[0], self.to_device(rough_mean(self, rows)[None])
        totals = _Totals(self, n, centre, diagonal, arithmetic)
        for start in range(0, n, _MOST_ROWS):
            shares = None if weights is None else weights[start : start + _MOST_ROWS]
            totals.add(rows.part(start, start + _MOST_ROWS), shares)
        return totals.moments()

    def project(
        self, rows: DeviceRows, centre: Array, matrix: Array, dtype: np.dtype, shift: Array = 0.0
    ) -> Array:
        projected = self.xp.empty((rows.shape[0], matrix.shape[1]), dtype)
        for span, slab in _slabs(rows, sum(matrix.shape)):
            part = self._centred(slab, centre, matrix.dtype) @ matrix
            part += shift
            projected[span] = part
        return projected

    def rmatmul(self, rows: DeviceRows, centre: Array, coefficients: Array) -> Array:
        total = self.xp.zeros((rows.shape[1], coefficients.shape[1]))
        for span, slab in _slabs(rows, rows.shape[1]):
            total += self._centred(slab, centre, coefficients.dtype).T @ coefficients[span]
        return total

    def qr_r(self, rows: DeviceRows, centre: Array) -> Array:
        slabs = _slabs(rows, 8 * rows.shape[1])  # Factoring holds several copies, in float64.
        return stacked_qr_r(
            self.xp, (self._centred(slab, centre, np.dtype(np.float64)) for _, slab in slabs)
        )

    def _model(self, gaussians: Gaussians) -> Model:
        if gaussians.packed is None:
            gaussians.packed = Model.of(self, gaussians)
        return gaussians.packed

    def _centred(self, rows: DeviceRows, centre: Array, dtype: np.dtype) -> Array:
        out = self.xp.empty(rows.shape, dtype)
        launch = _SCATTER.kernel("centred", DOUBLE=dtype == np.float64)
        launch(blocks_for(out.size, THREADS), THREADS, rows.view, self.in_order(centre), out)
        return out
