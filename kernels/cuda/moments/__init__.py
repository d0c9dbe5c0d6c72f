"""Mixtures and PCA on a GPU.

Rows go through in slabs, so that responsibilities and centred copies take bounded memory.

- `densities` (densities.cu): log densities and their softmax, which are the E-step.
- `screen` (screen.cu): float16 bounds on log densities, so that few need be computed.
- scatter.cu: weighted moments, for the M-step and for narrow PCA.
- `cholesky` (cholesky.cu): the Cholesky factors of the precisions.
- real.cuh: arithmetic in either float type, and a queue of the rows that matter to a component.

cuBLAS and cuSOLVER do the rest. Sizes and thresholds are estimates: none has been tuned on a card.
"""

import math
from collections.abc import Iterator

import numpy as np

from fastcluster_engine.kernels.cuda.moments.cholesky import precision_cholesky
from fastcluster_engine.kernels.cuda.moments.densities import THREADS, DeviceGaussians, segments
from fastcluster_engine.kernels.cuda.program import Program, blocks_for
from fastcluster_engine.kernels.cuda.rows import CudaRows, DeviceRows
from fastcluster_engine.kernels.generic.moments import rough_mean, stacked_qr_r
from fastcluster_engine.kernels.protocol.moments import (
    Expectation,
    Gaussians,
    Moments,
    MStepOptions,
    Posterior,
)
from fastcluster_engine.kernels.protocol.rows import Array

_SCATTER = Program("moments/scatter.cu", DOUBLE=(0, 1))
_SLAB_VALUES = 2**22, 2**26
"""A slab's results take a quarter as many values as the rows have, within these limits."""
_MAX_ROWS = 2**30
"""Kernels list a slab's rows by int32."""
_MAX_TILE_BLOCKS = 2**15
MIN_GEMM_WIDTH = 64
"""From this width a scatter is bound by arithmetic, which cuBLAS does best."""
_RUN_ROWS = 256
"""Rows whose products are added in the narrow type."""
_NEGLIGIBLE = 2.0**-24
"""Responsibilities that total less than this are lost in the float32 rounding of a density."""
_LOG_UNDERFLOW = -88.0
"""The log of a responsibility that is zero in float32."""


def _product(a: Array, b: Array) -> Array:
    """a @ b in their own type. CUPY_TF32 makes a product of matrices coarser, but not of stacks."""
    return (a[None] @ b[None])[0]


def _slabs(rows: DeviceRows, width: int, multiple: int = 1) -> Iterator[tuple[slice, DeviceRows]]:
    """Runs of rows, short enough that each row can have `width` results."""
    n, d = rows.shape
    values = min(max(n * d // 4, _SLAB_VALUES[0]), _SLAB_VALUES[1])
    step = max(1, values // width // multiple) * multiple
    for start in range(0, n, step):
        yield slice(start, start + step), rows.part(start, start + step)


class _DeviceTotals:
    """Moments being added up on the card: see scatter.cu."""

    def __init__(
        self, kernels: CudaRows, n: int, centres: Array, diagonal: bool, arithmetic: np.dtype
    ) -> None:
        (k, d), self.centres, self.diagonal = centres.shape, kernels.in_order(centres), diagonal
        self.side = min(1 << (blocks_for(d, 4) - 1).bit_length(), 16)
        across = blocks_for(d, 4 * self.side)
        tiles = min(across if diagonal else across * (across + 1) // 2, _MAX_TILE_BLOCKS)
        self.grid = k, segments(kernels, n, k * tiles), tiles
        self.values = kernels.xp.zeros((self.grid[1], k, 3 if diagonal else 2 + d, d))
        self.kernel = _SCATTER.kernel("scatter", DOUBLE=arithmetic == np.float64)

    def add(self, rows: DeviceRows, weights: Array | None) -> None:
        """Add rows with (k, n) `weights` of either float type, or None for ones."""
        single = weights is None or weights.dtype == np.float32
        typed = (weights, None) if single else (None, weights)
        layout = self.centres, self.side, int(self.diagonal), self.values
        self.kernel(self.grid, THREADS, rows.view, *typed, *layout)

    def moments(self, products: Array | None = None) -> Moments:
        """With their own products of deviations, or those given."""
        totals = self.values.sum(axis=0)
        if products is None:
            products = totals[:, 2] if self.diagonal else totals[:, 2:]
        return Moments.about(self.centres, totals[:, 0, 0].copy(), totals[:, 1], products)


class CudaMoments(CudaRows):
    """Implements `MomentKernels`."""

    def em(
        self, rows: DeviceRows, weights: Array | None, gaussians: Gaussians, options: MStepOptions
    ) -> Expectation:
        xp, model, n, k = self.xp, self._model(gaussians), rows.shape[0], len(gaussians.means)
        totals = _DeviceTotals(self, n, options.centres, options.diagonal, options.arithmetic)
        floors, terms = self.in_order(options.floors), xp.empty(n)
        cutoffs = model.screen and xp.log(xp.minimum(floors, _NEGLIGIBLE / k))
        for span, slab in _slabs(rows, k):
            responsibilities, count = model.logs(self, slab, cutoffs), slab.shape[0]
            rule = None if weights is None else weights[span], floors, int(options.hard)
            softmax, out = model.kernel("softmax"), (None, terms[span])
            softmax(blocks_for(count, THREADS), THREADS, responsibilities, count, k, *rule, *out)
            totals.add(slab, responsibilities)
            del responsibilities  # So that the next slab can have its memory.
        moments = totals.moments()
        return Expectation(float(terms.sum()), moments)

    def posterior(
        self, rows: DeviceRows, gaussians: Gaussians, dtype: np.dtype | None, scored: bool = True
    ) -> Posterior:
        xp, model, n, k = self.xp, self._model(gaussians), rows.shape[0], len(gaussians.means)
        labels, log_densities = xp.empty(n, np.int64), xp.empty(n)
        wanted = None if dtype is None else xp.empty((n, k), dtype)
        cutoffs = xp.full(k, math.log(_NEGLIGIBLE / k) if dtype is None else _LOG_UNDERFLOW)
        for span, slab in _slabs(rows, k):
            responsibilities, count = model.logs(self, slab, cutoffs), slab.shape[0]
            out = labels[span], log_densities[span]
            model.kernel("softmax")(
                blocks_for(count, THREADS), THREADS, responsibilities, count, k, None, None, 0, *out
            )
            if wanted is not None:
                wanted[span] = responsibilities.T
            del responsibilities
        return Posterior(labels, log_densities, wanted)

    def precision_cholesky(self, covariances: Array) -> Array:
        return precision_cholesky(self.xp, covariances)

    def moments(
        self, rows: DeviceRows, weights: Array | None, arithmetic: np.dtype, diagonal: bool = False
    ) -> Moments:
        n, centre = rows.shape[0], self.to_device(rough_mean(self, rows)[None])
        by_gemm = not diagonal and rows.shape[1] >= MIN_GEMM_WIDTH
        totals = _DeviceTotals(self, n, centre, diagonal or by_gemm, arithmetic)
        for start in range(0, n, _MAX_ROWS):
            span = slice(start, start + _MAX_ROWS)
            totals.add(rows.part(start, span.stop), None if weights is None else weights[span])
        return totals.moments(self._gram(rows, weights, centre, arithmetic) if by_gemm else None)

    def project(
        self, rows: DeviceRows, centre: Array, matrix: Array, dtype: np.dtype, shift: Array = 0.0
    ) -> Array:
        projected = self.xp.empty((rows.shape[0], matrix.shape[1]), dtype)
        for span, slab in _slabs(rows, sum(matrix.shape)):
            part = _product(self._centred(slab, centre, matrix.dtype), matrix)
            part += shift
            projected[span] = part
        return projected

    def rmatmul(self, rows: DeviceRows, centre: Array, coefficients: Array) -> Array:
        total = self.xp.zeros((rows.shape[1], coefficients.shape[1]))
        for span, slab in _slabs(rows, rows.shape[1]):
            total += _product(self._centred(slab, centre, coefficients.dtype).T, coefficients[span])
        return total

    def qr_r(self, rows: DeviceRows, centre: Array) -> Array:
        slabs = _slabs(rows, 8 * rows.shape[1])  # Factoring holds several copies, in float64.
        return stacked_qr_r(
            self.xp, (self._centred(slab, centre, np.dtype(np.float64)) for _, slab in slabs)
        )

    def _model(self, gaussians: Gaussians) -> DeviceGaussians:
        if gaussians.packed is None:
            gaussians.packed = DeviceGaussians.of(self, gaussians)
        return gaussians.packed

    def _gram(
        self, rows: DeviceRows, weights: Array | None, centre: Array, arithmetic: np.dtype
    ) -> Array:
        """The (1, d, d) products of deviations: a GEMM for each run of rows, added in float64."""
        xp, d = self.xp, rows.shape[1]
        total = xp.zeros((d, d))
        for span, slab in _slabs(rows, d + d * d // _RUN_ROWS, _RUN_ROWS):
            count = slab.shape[0]
            deviations = self._centred(slab, centre, arithmetic, padding=-count % _RUN_ROWS)
            if weights is not None:
                deviations[:count] *= xp.sqrt(weights[span, None]).astype(arithmetic)
            runs = deviations.reshape(-1, _RUN_ROWS, d)
            total += (runs.swapaxes(1, 2) @ runs).sum(axis=0, dtype=np.float64)
        return (total + total.T)[None] / 2

    def _centred(self, rows: DeviceRows, centre: Array, dtype: np.dtype, padding: int = 0) -> Array:
        """The rows less the centre, and then `padding` rows of zeros."""
        n, d = rows.shape
        out = self.xp.empty((n + padding, d), dtype)
        if padding:
            out[n:] = 0
        launch = _SCATTER.kernel("centred", DOUBLE=dtype == np.float64)
        launch(blocks_for(out.size, THREADS), THREADS, rows.view, self.in_order(centre), out)
        return out
