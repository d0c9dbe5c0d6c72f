"""Mixtures and PCA on the CPU."""

from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from fastcluster_engine.kernels.cpu import pool
from fastcluster_engine.kernels.cpu.moments import em, products, projection, sparse
from fastcluster_engine.kernels.cpu.moments.densities import Model
from fastcluster_engine.kernels.cpu.moments.folding import (
    add_in_place,
    fold,
    longer_spans,
    summing_spans,
)
from fastcluster_engine.kernels.cpu.moments.products import in_strips
from fastcluster_engine.kernels.cpu.moments.registers import per_register
from fastcluster_engine.kernels.cpu.moments.runs import Run, plain_columns
from fastcluster_engine.kernels.cpu.moments.screening import Screen
from fastcluster_engine.kernels.cpu.moments.shares import Chunk, describe
from fastcluster_engine.kernels.cpu.moments.staging import padded_centres
from fastcluster_engine.kernels.cpu.moments.totals import HEAD, as_moments, totals_shape
from fastcluster_engine.kernels.cpu.rows import CpuRows, DenseRows, read_cost
from fastcluster_engine.kernels.cpu.scratch import aligned, round_up
from fastcluster_engine.kernels.cpu.sparse.rows import SparseRows
from fastcluster_engine.kernels.cpu.target import PANEL
from fastcluster_engine.kernels.host import eigen
from fastcluster_engine.kernels.host.blas import serial_blas
from fastcluster_engine.kernels.protocol.moments import (
    Expectation,
    Gaussians,
    Moments,
    Posterior,
    Tally,
)
from fastcluster_engine.kernels.protocol.rows import Columns
from fastcluster_engine.kernels.reference.moments import (
    eigenpairs,
    rough_mean,
    stacked_triangle,
    whiteners,
)

_NO_WEIGHTS = np.empty(0)
_WORTH_ASKING = 50_000
"""Cycles, under which no job is shared."""
_SUMMED_ROWS = 256
"""Rows in a chunk of a scatter or a combination: a strip of them fills the first-level cache."""
_SLAB = 1024
"""Columns in a task of a combination, where they outnumber the rows."""
_SHARED_FROM = 768
"""The width from which threads share out one scatter's columns, and do not each hold a scatter."""
_SHARING_THREADS = 2
"""How many are taken to share a scatter when its rows are cut, which must not depend on them."""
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


def _product_cost(d: int, m: float, dtype: np.dtype) -> float:
    return read_cost(d) + d * max(m / per_register(dtype), 1) / 2


def _columns(rows: DenseRows, begin: int, end: int) -> DenseRows:
    if isinstance(rows.block, Columns):
        return DenseRows(Columns(rows.block.arrays[begin:end]), rows.factors)
    return DenseRows(rows.block[:, begin:end], rows.factors)


def _combine(
    rows: DenseRows, centre: np.ndarray, coefficients: np.ndarray, threads: int
) -> np.ndarray:
    (n, d), (_, m), dtype = rows.shape, coefficients.shape, coefficients.dtype
    source, origin = rows.source, padded_centres(centre)
    shape = d + PANEL, round_up(m, 2 * per_register(dtype))

    def task(run: Run, start: int, stop: int) -> np.ndarray:
        out = aligned(shape, np.float64)
        products.combine(source, start, origin, in_strips(coefficients[start:stop]), run, out)
        return out

    cuts = summing_spans(n, _product_cost(d, m, dtype), shape[0] * shape[1])
    scratch = partial(Run.make, rows, plain_columns(rows), min(n, _SUMMED_ROWS), dtype)
    return fold(task, cuts, threads, scratch)[:d, :m]


class CpuMoments(CpuRows):
    """Implements `MomentKernels`."""

    def em(
        self, rows: DenseRows, weights: np.ndarray | None, gaussians: Gaussians, tally: Tally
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
        totals = fold(
            task,
            summing_spans(n, cost, shape[0] * shape[1] * shape[2], model.chunk_rows),
            self._threads_for(n * cost),
            lambda: (Chunk.make(model, screen), em.Queues.make(source, model, tally)),
        )
        return Expectation(float(totals[0, 0, -1]), as_moments(totals, plan.centres, d))

    def posterior(self, rows: DenseRows, gaussians: Gaussians, dtype: np.dtype | None) -> Posterior:
        model, n, source = _model(gaussians), rows.shape[0], _source(rows, gaussians.arithmetic)
        shares = np.empty((0 if dtype is None else n, model.k), dtype or gaussians.arithmetic)
        out = np.empty(n, np.int64), np.empty(n), shares
        screen = Screen.of(model, n, _unseen(model) if dtype is None else np.zeros(model.k))
        cost = screen.cost(model)
        threads = self._threads_for(n * cost)
        pool.run(
            lambda chunk, *span: describe(source, span, model, screen, chunk, out),
            pool.spans(n, cost, threads, model.chunk_rows),
            threads,
            partial(Chunk.make, model, screen),
        )
        return Posterior(out[0], out[1], None if dtype is None else shares)

    def whiteners(self, covariances: np.ndarray) -> np.ndarray:
        return whiteners(covariances)

    def eigenpairs(self, matrix: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        if len(matrix) in eigen.SIZES:
            return eigen.largest(matrix, count, self.threads)
        return eigenpairs(matrix, count)

    def moments(
        self, rows: Any, weights: np.ndarray | None, arithmetic: np.dtype, diagonal: bool = False
    ) -> Moments:
        if isinstance(rows, SparseRows):
            return sparse.moments(rows, self.threads)
        (n, d), source = rows.shape, rows.source
        centre, shape = padded_centres(rough_mean(self, rows)), totals_shape(1, d, diagonal)
        given = _NO_WEIGHTS if weights is None else weights
        cost = _product_cost(d, 0 if diagonal else d / 2, arithmetic)
        scratch = partial(Run.make, rows, plain_columns(rows), min(n, _SUMMED_ROWS), arithmetic)

        def add(totals: Any, run: Run, span: tuple[int, int], columns: tuple[int, int]) -> Any:
            run.head[:] = 0
            products.scatter(source, span, columns, given, centre, run, totals[HEAD:])
            if columns[0] == 0:
                add_in_place(totals[:HEAD], run.head)
            return totals

        def all_columns(run: Run, start: int, stop: int) -> np.ndarray:
            return add(
                aligned(shape[1:], np.float64), run, (start, stop), (0, 0 if diagonal else d)
            )

        def some_columns(span: tuple[int, int], _: Any, begin: int, end: int) -> None:
            add(totals, runs[begin], span, (begin, end))

        if diagonal or d < _SHARED_FROM:
            cuts = summing_spans(n, cost, shape[1] * shape[2], _SUMMED_ROWS)
            totals = fold(all_columns, cuts, self._threads_for(n * cost), scratch)
        else:
            totals, ranges = aligned(shape[1:], np.float64), self._equal_areas(d, arithmetic)
            runs = {begin: scratch() for begin, _ in ranges}
            for span in pool.even_spans(n, cost / _SHARING_THREADS, _SUMMED_ROWS):
                pool.run(partial(some_columns, span), ranges, self.threads)
        return as_moments(totals[None], centre[None], d)

    def _threads_for(self, work: float) -> int:
        """Asking how many threads there are would take much of a small call."""
        return self.threads if work >= _WORTH_ASKING else 1

    def _equal_areas(self, d: int, dtype: np.dtype) -> list[tuple[int, int]]:
        """A range of an upper triangle's columns for each thread, cut between strips."""
        strip, shares = 2 * per_register(dtype), np.arange(self.threads) / self.threads
        cuts = {int(d * share**0.5 / strip + 0.5) * strip for share in shares}
        return list(pairwise([*sorted(cut for cut in cuts if cut < d), d]))

    def project(
        self, rows: Any, centre: np.ndarray, matrix: np.ndarray, dtype: np.dtype, shift: Any = 0.0
    ) -> np.ndarray:
        out = np.empty((rows.shape[0], matrix.shape[1]), dtype)
        if isinstance(rows, SparseRows):
            sparse.project(rows, centre, matrix, shift, out, self.threads)
        else:
            projection.project(
                _source(rows, matrix.dtype),
                centre,
                matrix,
                shift,
                out,
                self._threads_for(out.size * len(matrix)),
            )
        return out

    def combine(self, rows: Any, centre: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        if isinstance(rows, SparseRows):
            return sparse.combine(rows, centre, coefficients, self.threads)
        (n, d), m = rows.shape, coefficients.shape[1]
        if d <= max(n, _SLAB):
            return _combine(rows, centre, coefficients, self.threads)
        out = np.empty((d, m))

        def task(_: Any, begin: int, end: int) -> None:
            slab = _columns(rows, begin, end)
            out[begin:end] = _combine(slab, centre[begin:end], coefficients, 1)

        pool.run(task, [(at, min(d, at + _SLAB)) for at in range(0, d, _SLAB)], self.threads)
        return out

    @serial_blas()
    def triangle(self, rows: Any, centre: np.ndarray) -> np.ndarray:
        n, d = rows.shape
        step = max(4 * d, _FACTORED_VALUES // d)

        def task(_: Any, start: int, stop: int) -> np.ndarray:
            firsts = range(start, stop, step)
            pieces = (rows.take(np.arange(at, min(stop, at + step))) - centre for at in firsts)
            return stacked_triangle(np, pieces)

        cuts = longer_spans(n, d * (8 + d / 4), 2 * step) if n > step else [(0, n)]
        return fold(task, cuts, self.threads, merge=lambda *both: stacked_triangle(np, both))
