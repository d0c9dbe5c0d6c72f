"""The transposed product, (rows - centre).T @ coefficients."""

from functools import partial
from typing import Any

import numpy as np

from fastcluster_engine.kernels.cpu.moments.products import (
    SUMMED_ROWS,
    multiply,
    prefetch_plan,
    product_cost,
)
from fastcluster_engine.kernels.cpu.moments.registers import per_register
from fastcluster_engine.kernels.cpu.moments.runs import RunScratch, centre_run, plain_columns
from fastcluster_engine.kernels.cpu.moments.staging import padded_centres
from fastcluster_engine.kernels.cpu.rows.prepared import DenseRows
from fastcluster_engine.kernels.cpu.rows.row_reader import WIDTH
from fastcluster_engine.kernels.protocol.rows import Columns
from fastcluster_engine.kernels.runtime.arena import aligned, round_up
from fastcluster_engine.kernels.runtime.jit import kernel
from fastcluster_engine.kernels.runtime.parallel import parallel_for, parallel_reduce
from fastcluster_engine.kernels.runtime.pool import add_in_place, summing_spans
from fastcluster_engine.kernels.runtime.simd import item
from fastcluster_engine.kernels.runtime.target import PANEL

_MAX_SLAB_COLUMNS = 1024
"""Where columns outnumber rows, they are multiplied in slabs no wider than this."""


def rmatmul(
    rows: DenseRows, centre: np.ndarray, coefficients: np.ndarray, threads: int
) -> np.ndarray:
    """Implements `MomentKernels.rmatmul`. Threads share out the rows, or the columns if more."""
    (n, d), m = rows.shape, coefficients.shape[1]
    if d <= max(n, _MAX_SLAB_COLUMNS):
        return _by_rows(rows, centre, coefficients, threads)
    out, step = np.empty((d, m)), -(-d // round_up(-(-d // _MAX_SLAB_COLUMNS), 2))

    def task(start: int, stop: int) -> None:
        for slab in range(start, stop):
            begin, end = slab * step, min(d, (slab + 1) * step)
            part = _columns(rows, begin, end)
            out[begin:end] = _by_rows(part, centre[begin:end], coefficients, 1)

    cost = n * product_cost(step, m, coefficients.dtype)
    parallel_for(task, range(-(-d // step)), cost, threads)
    return out


def _columns(rows: DenseRows, begin: int, end: int) -> DenseRows:
    if isinstance(rows.block, Columns):
        return DenseRows(Columns(rows.block.arrays[begin:end]), rows.factors)
    return DenseRows(rows.block[:, begin:end], rows.factors)


def _by_rows(
    rows: DenseRows, centre: np.ndarray, coefficients: np.ndarray, threads: int
) -> np.ndarray:
    (n, d), (_, m), dtype = rows.shape, coefficients.shape, coefficients.dtype
    source, origin = rows.source, padded_centres(centre)
    shape = d + PANEL, round_up(m, 2 * per_register(dtype))

    def task(run: RunScratch, start: int, stop: int) -> np.ndarray:
        out = aligned(shape, np.float64)
        _rmatmul(source, start, origin, _in_strips(coefficients[start:stop]), run, out)
        return out

    cuts = summing_spans(n, product_cost(d, m, dtype), shape[0] * shape[1])
    scratch = partial(RunScratch.make, source, plain_columns(rows), min(n, SUMMED_ROWS), dtype)
    return parallel_reduce(task, cuts, threads, scratch, merge=add_in_place)[:d, :m]


@kernel
def _rmatmul(
    source: np.ndarray,
    start: int,
    centre: np.ndarray,
    strips: np.ndarray,
    run: Any,
    out: np.ndarray,
) -> None:
    """Add (rows - centre).T @ coefficients to `out`, which has PANEL spare rows.

    `strips` is (strips, rows from `start`, one or two registers): the coefficients' columns.
    """
    (_, n, wide), centred, pitch = strips.shape, run.staging.centred, out.shape[1]
    first, d = start, item(source, WIDTH)
    while first < start + n:
        count = centre_run(source, first, start + n, centre[:0], centre, run)
        ahead = prefetch_plan(source, first + count, count, len(strips) * d * count // PANEL)
        for i in range(0, d, PANEL):
            for s in range(len(strips)):
                left, to = (centred, i, 1, centred.shape[1]), (out, i * pitch + s * wide, pitch)
                right = strips, (s * n + first - start) * wide, wide
                ahead = multiply(left, right, count, to, wide, ahead)
        first += count


def _in_strips(matrix: np.ndarray) -> np.ndarray:
    """A matrix's columns as the kernels take them, padded with zeros."""
    (height, m), lanes = matrix.shape, per_register(matrix.dtype)
    wide = lanes if m <= lanes else 2 * lanes
    strips = aligned((-(-m // wide), height, wide), matrix.dtype)
    for strip, first in zip(strips, range(0, m, wide), strict=True):
        strip[:, : m - first] = matrix[:, first : first + wide]
    return strips
