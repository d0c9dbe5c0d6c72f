"""Mixtures and PCA on the CPU."""

from functools import partial
from typing import Any

import numpy as np

from fastcluster_engine.kernels.cpu.moments import (
    cholesky,
    em,
    projection,
    rmatmul,
    scatter,
    sparse,
)
from fastcluster_engine.kernels.cpu.moments.densities import Model
from fastcluster_engine.kernels.cpu.moments.responsibilities import Chunk, describe
from fastcluster_engine.kernels.cpu.moments.screening import Screen
from fastcluster_engine.kernels.cpu.moments.totals import as_moments, totals_shape
from fastcluster_engine.kernels.cpu.rows.prepared import CpuRows, DenseRows
from fastcluster_engine.kernels.cpu.sparse.rows import SparseRows
from fastcluster_engine.kernels.generic.moments import rough_mean, stacked_qr_r
from fastcluster_engine.kernels.protocol.moments import (
    Expectation,
    Gaussians,
    Moments,
    MStepOptions,
    Posterior,
)
from fastcluster_engine.kernels.runtime import pool
from fastcluster_engine.kernels.runtime.arena import aligned
from fastcluster_engine.kernels.runtime.parallel import parallel_reduce
from fastcluster_engine.kernels.runtime.pool import add_in_place, longer_spans, summing_spans

_NO_WEIGHTS = np.empty(0)
_WORTH_ASKING = 50_000
"""Cycles or multiply-adds, under which no job is shared."""
_FACTORED_VALUES = 2**15
"""Values in a piece of rows that LAPACK's unblocked QR goes over within the cache."""


def _model(gaussians: Gaussians) -> Model:
    if gaussians.packed is None:
        gaussians.packed = Model.of(gaussians)
    return gaussians.packed


def _unseen(model: Model) -> np.ndarray:
    """Responsibilities that together are no more than the rounding of a row's density."""
    return np.full(model.k, float(np.finfo(model.means.dtype).epsneg) / model.k)


def _source(rows: DenseRows, dtype: np.dtype) -> np.ndarray:
    return rows.source if dtype == np.float32 else rows.source64


class CpuMoments(CpuRows):
    """Implements `MomentKernels`."""

    def em(
        self, rows: DenseRows, weights: np.ndarray | None, gaussians: Gaussians, tally: MStepOptions
    ) -> Expectation:
        model, (n, d) = _model(gaussians), rows.shape
        plan, source = em.Plan.of(tally, model), _source(rows, gaussians.arithmetic)
        screen = Screen.of(model, n, np.minimum(plan.floors, _unseen(model)))
        shape = totals_shape(model.k, d, tally.diagonal)
        given = _NO_WEIGHTS if weights is None else weights

        def task(own: Any, *span: int) -> np.ndarray:
            totals = aligned(shape, np.float64)
            # The log-likelihood rides in a spare place, to be merged with the rest.
            totals[0, 0, -1] = em.step(source, span, given, model, screen, plan, *own, totals)
            return totals

        cost = screen.cost(model) + em.queued_cost(tally)
        totals = parallel_reduce(
            task,
            summing_spans(n, cost, shape[0] * shape[1] * shape[2], model.chunk_rows),
            self._threads_for(n * cost),
            lambda: (Chunk.make(model, screen), em.Queues.make(source, model, tally)),
            merge=add_in_place,
        )
        return Expectation(float(totals[0, 0, -1]), as_moments(totals, plan.centres, d))

    def posterior(self, rows: DenseRows, gaussians: Gaussians, dtype: np.dtype | None) -> Posterior:
        model, n, source = _model(gaussians), rows.shape[0], _source(rows, gaussians.arithmetic)
        shares = np.empty((0 if dtype is None else n, model.k), dtype or gaussians.arithmetic)
        out = np.empty(n, np.int64), np.empty(n), shares
        screen = Screen.of(model, n, _unseen(model) if dtype is None else np.zeros(model.k))
        cost = screen.cost(model)
        threads = self._threads_for(n * cost)
        parallel_reduce(
            lambda chunk, *span: describe(source, span, model, screen, chunk, out),
            pool.spans(n, cost, threads, model.chunk_rows),
            threads,
            partial(Chunk.make, model, screen),
        )
        return Posterior(out[0], out[1], None if dtype is None else shares)

    def precision_cholesky(self, covariances: np.ndarray) -> np.ndarray:
        return cholesky.precision_cholesky(covariances, self._threads_for(covariances.size))

    def moments(
        self, rows: Any, weights: np.ndarray | None, arithmetic: np.dtype, diagonal: bool = False
    ) -> Moments:
        if isinstance(rows, SparseRows):
            return sparse.moments(rows, self.threads)
        given, about = _NO_WEIGHTS if weights is None else weights, rough_mean(self, rows)
        threads = self._threads_for(rows.shape[0] * rows.shape[1] ** 2)
        return scatter.moments(rows, given, about, arithmetic, diagonal, threads)

    def project(
        self, rows: Any, centre: np.ndarray, matrix: np.ndarray, dtype: np.dtype, shift: Any = 0.0
    ) -> np.ndarray:
        out = np.empty((rows.shape[0], matrix.shape[1]), dtype)
        threads = self._threads_for(out.size * len(matrix))
        if isinstance(rows, SparseRows):
            sparse.project(rows, centre, matrix, shift, out, threads)
        else:
            projection.project(_source(rows, matrix.dtype), centre, matrix, shift, out, threads)
        return out

    def rmatmul(self, rows: Any, centre: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        multiply = sparse.rmatmul if isinstance(rows, SparseRows) else rmatmul.rmatmul
        return multiply(rows, centre, coefficients, self.threads)

    def qr_r(self, rows: Any, centre: np.ndarray) -> np.ndarray:
        n, d = rows.shape
        step = max(4 * d, _FACTORED_VALUES // d)

        def task(_: Any, start: int, stop: int) -> np.ndarray:
            firsts = range(start, stop, step)
            pieces = (rows.take(np.arange(at, min(stop, at + step))) - centre for at in firsts)
            return stacked_qr_r(np, pieces)

        cuts = longer_spans(n, d * (8 + d / 4), 2 * step) if n > step else [(0, n)]
        return parallel_reduce(task, cuts, self.threads, merge=lambda *both: stacked_qr_r(np, both))

    def _threads_for(self, work: float) -> int:
        """Asking how many threads there are would take much of a small call."""
        return self.threads if work >= _WORTH_ASKING else 1
