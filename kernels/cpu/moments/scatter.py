"""The moments of all the rows, as one set."""

from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from fastcluster_engine.kernels.cpu.moments.products import SUMMED_ROWS, add_scatter, product_cost
from fastcluster_engine.kernels.cpu.moments.registers import per_register
from fastcluster_engine.kernels.cpu.moments.runs import RunScratch, centre_run, plain_columns
from fastcluster_engine.kernels.cpu.moments.staging import padded_centres
from fastcluster_engine.kernels.cpu.moments.totals import HEAD_ROWS, as_moments, totals_shape
from fastcluster_engine.kernels.cpu.rows.prepared import DenseRows
from fastcluster_engine.kernels.protocol.moments import Moments
from fastcluster_engine.kernels.runtime import pool
from fastcluster_engine.kernels.runtime.arena import aligned
from fastcluster_engine.kernels.runtime.jit import kernel
from fastcluster_engine.kernels.runtime.parallel import parallel_for, parallel_reduce
from fastcluster_engine.kernels.runtime.pool import add_in_place, summing_spans

_MIN_SHARED_WIDTH = 768
"""The width from which threads share out one scatter's columns, and do not each hold a scatter."""
_NOMINAL_THREADS = 2
"""Assumed when the rows of a shared scatter are cut. The true count would change the rounding."""


def moments(
    rows: DenseRows,
    weights: np.ndarray,
    about: np.ndarray,
    arithmetic: np.dtype,
    diagonal: bool,
    threads: int,
) -> Moments:
    """Implements `MomentKernels.moments`, `about` a rough mean. No `weights` means ones."""
    (n, d), source, centre = rows.shape, rows.source, padded_centres(about)
    shape = totals_shape(1, d, diagonal)[1:]
    cost = product_cost(d, 0 if diagonal else d / 2, arithmetic)
    scratch = partial(RunScratch.make, source, plain_columns(rows), min(n, SUMMED_ROWS), arithmetic)

    def all_columns(run: RunScratch, start: int, stop: int) -> np.ndarray:
        own, columns = aligned(shape, np.float64), (0, 0 if diagonal else d)
        _scatter(
            source, (start, stop), columns, weights, centre, run._replace(head=own), own[HEAD_ROWS:]
        )
        return own

    def some_columns(span: tuple[int, int], first: int, last: int) -> None:
        for i in range(first, last):
            _scatter(source, span, ranges[i], weights, centre, runs[i], totals[HEAD_ROWS:])

    if diagonal or d < _MIN_SHARED_WIDTH:
        totals = parallel_reduce(
            all_columns,
            summing_spans(n, cost, shape[0] * shape[1], SUMMED_ROWS),
            threads,
            scratch,
            merge=add_in_place,
        )
    else:
        totals, ranges = aligned(shape, np.float64), _equal_areas(d, arithmetic, threads)
        runs = [scratch() for _ in ranges]
        for span in pool.even_spans(n, cost / _NOMINAL_THREADS, SUMMED_ROWS):
            each = cost * (span[1] - span[0]) / len(ranges)
            parallel_for(partial(some_columns, span), range(len(ranges)), each, threads)
        totals[:HEAD_ROWS] = runs[0].head
    return as_moments(totals[None], centre[None], d)


def _equal_areas(d: int, dtype: np.dtype, threads: int) -> list[tuple[int, int]]:
    """A range of an upper triangle's columns for each thread, cut between strips."""
    strip, fractions = 2 * per_register(dtype), np.arange(threads) / threads
    cuts = {int(d * fraction**0.5 / strip + 0.5) * strip for fraction in fractions}
    return list(pairwise([*sorted(cut for cut in cuts if cut < d), d]))


@kernel
def _scatter(
    source: np.ndarray,
    span: tuple[int, int],
    columns: tuple[int, int],
    weights: np.ndarray,
    centre: np.ndarray,
    run: Any,
    out: np.ndarray,
) -> None:
    """Add the rows `span` to `run.head`, and to the `columns` of the scatter `out`."""
    first, stop = span
    while first < stop:
        count = centre_run(source, first, stop, weights, centre, run)
        first += count
        add_scatter(source, run.staging.centred, count, columns, first, out)
