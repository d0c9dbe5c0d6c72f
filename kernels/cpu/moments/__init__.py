"""Mixtures and PCA on the CPU. This module cuts the rows into tasks, and the others do the work.

| for | module | job |
| --- | --- | --- |
| mixtures | `em` | one pass of EM: start here |
| | `responsibilities` | the E-step on a chunk of rows |
| | `densities`, `screening` | log densities, and leaving out those that cannot matter |
| | `tiles` | reading consecutive rows into a chunk |
| | `lanewise`, `rowwise` | two ways to add a chunk to a component's moments |
| | `cholesky` | the Cholesky factors of the precisions |
| | `elementary` | exp and log of vectors |
| PCA | `scatter`, `projection`, `rmatmul` | X.T @ X, X @ M and X.T @ M, for centred X |
| | `sparse` | the same three for sparse rows |
| both | `staging`, `runs` | centring rows into scratch: any rows, and consecutive ones |
| | `products` | the micro-kernel that multiplies centred rows |
| | `totals` | the float64 arrays in which moments are added up |
| | `registers` | vectors sized by an array's type |

A *tile* is two registers of rows, one row to a lane. A *chunk* is the rows that a thread has in
its first-level cache. `source` is a descriptor from `rows/row_reader.py`. Sizes and costs here are
for speed. Changing one can reorder sums, and so change results by rounding, but by no more.
"""

from typing import Any

import numpy as np

from fastcluster_engine.kernels.cpu.moments import cholesky, em, projection, rmatmul, scatter
from fastcluster_engine.kernels.cpu.moments.densities import PackedGaussians
from fastcluster_engine.kernels.cpu.moments.responsibilities import (
    EStep,
    fill_posterior,
    lay_out_chunk,
)
from fastcluster_engine.kernels.cpu.moments.screening import DensityScreen
from fastcluster_engine.kernels.cpu.rows.prepared import CpuRows, DenseRows
from fastcluster_engine.kernels.generic.moments import rough_mean, stacked_qr_r
from fastcluster_engine.kernels.protocol.moments import (
    Expectation,
    Gaussians,
    Moments,
    MStepOptions,
    Posterior,
)
from fastcluster_engine.kernels.protocol.rows import ONES
from fastcluster_engine.kernels.runtime.arena import arena_per_worker
from fastcluster_engine.kernels.runtime.parallel import parallel_for, parallel_reduce
from fastcluster_engine.kernels.runtime.pool import longer_spans
from fastcluster_engine.kernels.runtime.spin_scheduler import worker_count

_MIN_PARALLEL_WORK = 50_000
"""A job of fewer cycles or multiply-adds runs on the calling thread."""
_QR_PIECE_VALUES = 2**15
"""Values in a piece of rows that LAPACK's unblocked QR goes over within the cache."""


def _packed(gaussians: Gaussians) -> PackedGaussians:
    if gaussians.packed is None:
        gaussians.packed = PackedGaussians.of(gaussians)
    return gaussians.packed


def _negligible(model: PackedGaussians) -> np.ndarray:
    """Floors for responsibilities, which total no more than the rounding of a row's density."""
    return np.full(model.k, float(np.finfo(model.means.dtype).epsneg) / model.k)


def _source(rows: DenseRows, dtype: np.dtype) -> np.ndarray:
    return rows.source if dtype == np.float32 else rows.source64


class CpuMoments(CpuRows):
    """Implements `MomentKernels`."""

    def em(
        self,
        rows: DenseRows,
        weights: np.ndarray | None,
        gaussians: Gaussians,
        options: MStepOptions,
    ) -> Expectation:
        model, n, source = _packed(gaussians), rows.shape[0], _source(rows, gaussians.arithmetic)
        plan = em.MStepPlan.of(options, model)
        screen = DensityScreen.of(model, n, np.minimum(plan.floors, _negligible(model)))
        given, threads = ONES if weights is None else weights, self._threads_for(n * model.cost)
        return em.expectation(EStep.of(source, model, screen), n, given, plan, threads)

    def posterior(
        self, rows: DenseRows, gaussians: Gaussians, dtype: np.dtype | None, scored: bool = True
    ) -> Posterior:
        model, n, source = _packed(gaussians), rows.shape[0], _source(rows, gaussians.arithmetic)
        resp = np.empty((0 if dtype is None else n, model.k), dtype or gaussians.arithmetic)
        screen = DensityScreen.of(
            model, n, _negligible(model) if dtype is None else np.zeros(model.k)
        )
        e, cost = EStep.of(source, model, screen), screen.cost(model)
        workers = worker_count(n, cost, self._threads_for(n * cost))
        memory = arena_per_worker(workers, lay_out_chunk, e.shape, model.means.dtype.type)
        memory.fill(0)
        labels, log_densities = np.empty(n, np.int64), np.empty(n) if scored else np.zeros(workers)
        args = e, memory, scored, labels, log_densities, resp
        parallel_for(fill_posterior, range(n), cost, workers, model.chunk_rows, args=args)
        return Posterior(labels, log_densities, None if dtype is None else resp)

    def precision_cholesky(self, covariances: np.ndarray) -> np.ndarray:
        return cholesky.precision_cholesky(covariances, self._threads_for(covariances.size))

    def moments(
        self, rows: Any, weights: np.ndarray | None, arithmetic: np.dtype, diagonal: bool = False
    ) -> Moments:
        given, about = ONES if weights is None else weights, rough_mean(self, rows)
        threads = self._threads_for(rows.shape[0] * rows.shape[1] ** 2)
        return scatter.moments(rows, given, about, arithmetic, diagonal, threads)

    def project(
        self, rows: Any, centre: np.ndarray, matrix: np.ndarray, dtype: np.dtype, shift: Any = 0.0
    ) -> np.ndarray:
        out = np.empty((rows.shape[0], matrix.shape[1]), dtype)
        threads = self._threads_for(out.size * len(matrix))
        projection.project(_source(rows, matrix.dtype), centre, matrix, shift, out, threads)
        return out

    def rmatmul(self, rows: Any, centre: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        return rmatmul.rmatmul(rows, centre, coefficients, self.threads)

    def qr_r(self, rows: Any, centre: np.ndarray) -> np.ndarray:
        n, d = rows.shape
        step = max(4 * d, _QR_PIECE_VALUES // d)

        def task(_: Any, start: int, stop: int) -> np.ndarray:
            firsts = range(start, stop, step)
            pieces = (rows.take(np.arange(at, min(stop, at + step))) - centre for at in firsts)
            return stacked_qr_r(np, pieces)

        cuts = longer_spans(n, d * (8 + d / 4), 2 * step) if n > step else [(0, n)]
        return parallel_reduce(task, cuts, self.threads, merge=lambda *both: stacked_qr_r(np, both))

    def _threads_for(self, work: float) -> int:
        """Asking how many threads there are would take much of a small call."""
        return self.threads if work >= _MIN_PARALLEL_WORK else 1
