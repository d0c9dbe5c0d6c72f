"""The pass that learns each column's range, mean and scatter."""

from functools import reduce
from typing import Any

import numpy as np

from fastcluster_engine.kernels.cpu.rows.row_reader import (
    IN_PLACE,
    PLAIN,
    ROW_BYTES,
    STRIDE,
    WIDTH,
    factor_of,
    plain_address,
    read_rows,
)
from fastcluster_engine.kernels.protocol.rows import ColumnStats
from fastcluster_engine.kernels.runtime import pool
from fastcluster_engine.kernels.runtime.arena import (
    arena_array,
    arena_per_worker,
    round_up,
    worker_arena,
)
from fastcluster_engine.kernels.runtime.jit import inlined, jitable
from fastcluster_engine.kernels.runtime.loads import address_of, load_plain, prefetch
from fastcluster_engine.kernels.runtime.parallel import parallel_for
from fastcluster_engine.kernels.runtime.simd import (
    fabs,
    fma,
    item,
    load,
    maximum,
    minimum,
    put,
    splat,
    store,
    where,
)
from fastcluster_engine.kernels.runtime.spin_scheduler import load_args, worker_count
from fastcluster_engine.kernels.runtime.target import DOUBLES

_RUN = 128
"""Narrow rows are read end to end in runs of up to this many values, so that they fill vectors."""
_RUNS = 8
"""Read side by side, while their totals stay in registers."""
_FEWEST_ROWS = 256
"""In a piece, whose survey is as large as eight float32 rows."""
_ORIGIN, _LARGEST, _SMALLEST, _SUMS, _SQUARES = range(5)


def survey_rows(source: np.ndarray, n: int, threads: int) -> ColumnStats:
    """The same bits for any number of threads."""
    width = int(source[WIDTH])
    apart = source[IN_PLACE] and not (source[PLAIN] and source[STRIDE] == source[ROW_BYTES])
    rows, cost = 1 if apart else max(1, _RUN // width), 0.5 * width
    cuts = pool.even_spans(n, cost, _FEWEST_ROWS * rows)
    size, out = cuts[0][1], np.empty((len(cuts), 4, width))
    workers = worker_count(len(cuts), size * cost, threads)
    memory = arena_per_worker(workers, _lay_out, rows, width)
    parallel_for(
        _survey, range(len(cuts)), size * cost, workers, args=(source, n, size, rows, memory, out)
    )
    return reduce(
        ColumnStats.merge,
        (ColumnStats(b - a, *part) for (a, b), part in zip(cuts, out, strict=True)),
    )


@jitable
def _lay_out(at: int, rows: int, width: int) -> tuple[Any, Any, Any, Any, int]:
    numbers, at = arena_array(at, (_RUNS * rows,), np.int64)
    factors, at = arena_array(at, (_RUNS,), np.float64)
    batch, at = arena_array(at, (_RUNS * rows, width), np.float64)
    totals, at = arena_array(at, (5, round_up(rows * width, DOUBLES)), np.float64)
    return numbers, factors, batch, totals, at


def _survey(job: Any, worker: int, begin: int, end: int) -> None:
    """Fill `out[begin:end]` for pieces of `size` rows, of which a run has `rows`."""
    source, n, size, rows, memory, out = load_args(job)
    width, itemsize = item(source, WIDTH), item(source, IN_PLACE)
    numbers, factors, batch, totals, _ = _lay_out(worker_arena(memory, worker), rows, width)
    for piece in range(begin, end):
        start, stop = piece * size, min(n, (piece + 1) * size)
        for first in range(start - len(batch), stop, len(batch)):
            single = itemsize == 4
            address = plain_address(source, first)
            stride = item(source, STRIDE)
            in_place = itemsize > 0 and start <= first <= stop - len(batch)
            if not in_place:
                for i in range(len(batch)):  # The first row is the padding: it deviates by nothing.
                    put(numbers, i, first + i if start <= first + i < stop else start)
                read_rows(source, numbers, 0, len(batch), batch)
                single, address, stride = False, address_of(batch, 0), 8 * width
            for run in range(_RUNS):
                put(factors, run, factor_of(source, first + run) if in_place else 1.0)
            _add_runs(single, address, rows * stride, rows * width, factors, totals, first < start)
        _conclude(totals, rows, stop - start, out, piece)


@inlined
def _add_runs(
    single: bool,
    address: int,
    stride: int,
    length: int,
    factors: np.ndarray,
    totals: np.ndarray,
    fresh: bool,
) -> None:
    """Fold runs of `length` values, times `factors`, into `totals`. A `fresh` one is the origin."""
    period = totals.shape[1]
    for at in range(0, length, DOUBLES):
        if fresh:
            store(totals, at, load_plain(single, address, at, length - at))
            for row in range(_LARGEST, len(totals)):
                store(
                    totals, row * period + at, splat(np.inf if row == _SMALLEST else 0.0, DOUBLES)
                )
        origin, sums = load(totals, at, DOUBLES), load(totals, _SUMS * period + at, DOUBLES)
        largest = load(totals, _LARGEST * period + at, DOUBLES)
        smallest = load(totals, _SMALLEST * period + at, DOUBLES)
        squares = load(totals, _SQUARES * period + at, DOUBLES)
        for run in range(_RUNS):
            prefetch(address + (run + _RUNS) * stride + at * (4 if single else 8))
            x = load_plain(single, address + run * stride, at, length - at) * item(factors, run)
            size, deviation = fabs(x), x - origin
            largest = maximum(size, largest)
            smallest = minimum(where(size > 0, size, np.inf), smallest)
            sums, squares = sums + deviation, fma(deviation, deviation, squares)
        store(totals, _LARGEST * period + at, largest)
        store(totals, _SMALLEST * period + at, smallest)
        store(totals, _SUMS * period + at, sums)
        store(totals, _SQUARES * period + at, squares)


@inlined
def _conclude(totals: np.ndarray, rows: int, count: int, out: np.ndarray, piece: int) -> None:
    """Unite a run's rows, into the last four fields of a `ColumnStats`."""
    period, width = totals.shape[1], out.shape[2]
    for j in range(width):
        largest, smallest, sums, squares = 0.0, np.inf, 0.0, 0.0
        for at in range(j, rows * width, width):
            high, low = item(totals, _LARGEST * period + at), item(totals, _SMALLEST * period + at)
            largest = high if high > largest else largest
            smallest = low if low < smallest else smallest
            sums += item(totals, _SUMS * period + at)
            squares += item(totals, _SQUARES * period + at)
        step, to = sums / count, 4 * piece * width + j
        put(out, to, largest)
        put(out, to + width, smallest)
        put(out, to + 2 * width, item(totals, _ORIGIN * period + j) + step)
        put(out, to + 3 * width, squares - sums * step)
