"""Mini-batch steps whose work follows the batch's stored values, and not the centres' columns.

A centre is a numerator over a divisor, and a row changes only its own columns of the numerator. So
the numerators are kept in a table that rows can be multiplied with, beside their squared lengths.
That gives each distance to within a share of |x|^2 + |c|^2 which grows with the rows added, where
|c| is taken at its peak. Only if this leaves a row in doubt are the centres worked out in full.
"""

from typing import Any, NamedTuple

import numpy as np

from fastcluster_engine.kernels.cpu.sparse.distances import CANCELLED
from fastcluster_engine.kernels.cpu.sparse.points import NARROW, Points
from fastcluster_engine.kernels.cpu.sparse.rows import (
    ALL,
    ONES,
    SparseRows,
    Stored,
    entry_or,
    open_row,
    prefetch_rows,
    value_at,
)
from fastcluster_engine.kernels.cpu.sparse.search import multiply_doubles, screen_cost, worker_rows
from fastcluster_engine.kernels.generic.running_means import RunningMeans
from fastcluster_engine.kernels.runtime.jit import device_function, inlined
from fastcluster_engine.kernels.runtime.loads import address_of, prefetch
from fastcluster_engine.kernels.runtime.parallel import parallel_for
from fastcluster_engine.kernels.runtime.simd import item, put
from fastcluster_engine.kernels.runtime.spin_scheduler import load_args, worker_count

_TINY = 1e-290
"""Covers squares that have underflowed."""
_AHEAD = 16
"""Stored values by which the sums are prefetched."""
_ADDING = 20.0
"""Cycles to add a stored value, with its misses of the caches."""


class Numerators(NamedTuple):
    """Centre c is column c of `table` times `units[c]` over its count; or over its length."""

    table: np.ndarray
    """Empty if they are not kept."""
    units: np.ndarray
    squares: np.ndarray
    peaks: np.ndarray
    """The largest that the `squares` have been."""
    errors: np.ndarray
    """Bounds on the rounding of a square over its peak, and of a column over the peak's root."""

    @classmethod
    def of(cls, means: RunningMeans, threads: int) -> "Numerators":
        """A centre with no count is its start, and is replaced by its first row."""
        points = Points(means.unscaled(), threads)
        squares, table = points.dense.high, points.table()
        return cls(table, means.counts, squares, squares + _TINY, np.zeros(len(squares)))


_UNKEPT = Numerators(np.empty((0, 0)), ONES, ONES, ONES, ONES)
_Sums = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
"""The `start`, `origin`, `sums` and `gained` of running means."""


def _screen(job: Any, worker: int, first: int, last: int) -> None:
    """Label the rows, and measure their distances to rounding; NaN for a row in doubt.

    `facts` has three rows: the centres' factors, squared lengths, and parts of a distance's error.
    The row's part is `share` of its squared length.
    """
    stored, slots, table, facts, share, scratch, labels, costs = load_args(job)
    products, k = scratch[worker], facts.shape[1]
    for row in range(first, last):
        square = multiply_doubles(stored, slots, row, 1.0, table, products)
        best, least, rivals = 0, np.inf, 0
        for c in range(k):
            put(products, c, item(facts, k + c) - 2 * item(facts, c) * item(products, c))
        for c in range(k):
            if item(products, c) < least:
                best, least = c, item(products, c)
        bound = least + item(facts, 2 * k + best) + 2 * share * square + _TINY
        for c in range(k):
            rivals += not item(products, c) - item(facts, 2 * k + c) > bound
        put(labels, row, best)
        put(costs, row, max(square + least, 0.0) if rivals == 1 and square < np.inf else np.nan)


@device_function
def _begin(start: np.ndarray, kept: Numerators, c: int, weight: float) -> None:
    """Take a centre's start out of the table."""
    for j in range(start.shape[1]):
        if start[c, j]:
            kept.table[j, c] = 0
    kept.units[c], kept.squares[c], kept.peaks[c] = weight, 0, _TINY


def _add(job: Any, _: int, first: int, last: int) -> None:
    """Add rows in order. An item is a share of the centres, either in the sums or in the table."""
    stored, weights, numbers, labels, batch_weight, model, kept, edges = load_args(job)
    shares = len(edges) - 1
    for share in range(first, last):
        low, high = edges[share % shares], edges[share % shares + 1]
        for place in range(len(numbers)):
            near, far = min(place + 2, len(numbers) - 1), min(place + 4, len(numbers) - 1)
            prefetch_rows(stored, item(numbers, near), item(numbers, far))
            row, c = item(numbers, place), item(labels, place)
            weight = entry_or(weights, row, 1.0) * batch_weight
            if low <= c < high and weight and share < shares:
                _add_to_sums(stored, row, weight, model, c)
            elif low <= c < high and weight:
                if not item(kept.units, c):
                    _begin(model[0], kept, c, weight)
                _add_to_table(stored, row, weight, kept, c)


@inlined
def _add_to_sums(stored: Stored, row: int, weight: float, model: _Sums, c: int) -> None:
    (start, stop, factor), (_, origin, sums, gained) = open_row(stored, row), model
    first = c * len(origin)
    for at in range(start, stop):
        prefetch(address_of(sums, first + item(stored.columns, min(at + _AHEAD, stop - 1))))
        j, x = item(stored.columns, at), value_at(stored, at, factor)
        put(sums, first + j, item(sums, first + j) + ((x - item(origin, j)) * weight if x else 0.0))
    put(gained, c, item(gained, c) + weight)


@inlined
def _add_to_table(stored: Stored, row: int, weight: float, kept: Numerators, c: int) -> None:
    (start, stop, factor), table, places = open_row(stored, row), kept.table, kept.table.shape[1]
    scaling, rise, size = weight / item(kept.units, c), 0.0, 0.0
    for at in range(start, stop):
        later = np.int64(item(stored.columns, min(at + _AHEAD, stop - 1)))
        prefetch(address_of(table, later * places + c))
        entry = np.int64(item(stored.columns, at)) * places + c
        old = item(table, entry)
        new = old + value_at(stored, at, factor) * scaling
        put(table, entry, new)
        rise, size = rise + (new - old) * (new + old), size + (new * new + old * old)
    put(kept.squares, c, item(kept.squares, c) + rise)
    put(kept.peaks, c, max(item(kept.peaks, c), item(kept.squares, c)))
    error = (size / item(kept.peaks, c) * (stop - start + 8) + 1) * 2.0**-49
    put(kept.errors, c, item(kept.errors, c) + error)


@np.errstate(all="ignore")
def screen(
    rows: SparseRows, numbers: np.ndarray, means: RunningMeans, threads: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's label and its squared distance, which is NaN if either is in doubt."""
    labels, costs = np.empty(len(numbers), np.int32), np.empty(len(numbers))
    kept = means.packed = means.packed or Numerators.of(means, threads)
    facts, share = np.empty((3, len(kept.units))), (rows.shape[1] + 32) * 2.0**-49
    share += 10 * kept.errors.max()
    shrunk = np.where(kept.units, kept.units / means.counts, 1)
    facts[0] = kept.squares**-0.5 if means.unit else shrunk
    facts[1] = kept.squares * facts[0] ** 2
    facts[2] = share * kept.peaks * facts[0] ** 2
    cost = screen_cost(rows, 2 * kept.table.shape[1])
    scratch = worker_rows(worker_count(len(numbers), cost, threads), len(kept.units), np.float64)
    for span, run in rows.chosen(numbers, ordered=False):
        job = run, ALL, kept.table, facts, share, scratch, labels[span], costs[span]
        parallel_for(_screen, range(span.stop - span.start), cost, len(scratch), args=job)
    if np.nansum(costs) < CANCELLED * facts[1].take(labels).sum():
        costs[:] = np.nan  # The lengths have cancelled, and left too few digits.
    return labels, costs


def add(
    rows: SparseRows,
    weights: np.ndarray | None,
    numbers: np.ndarray,
    labels: np.ndarray,
    batch_weight: float,
    means: RunningMeans,
    threads: int,
) -> None:
    """Add the rows to their labels' sums, and to the numerators if they are kept."""
    k, kept = len(means.start), means.packed or _UNKEPT
    cost, tables = _ADDING * (rows.row_length + 2) * len(numbers), 1 + (kept is not _UNKEPT)
    # Centres that share a line of the table have one owner.
    lines = -(-k // NARROW)
    shares = worker_count(lines, cost / lines, -(-threads // tables))
    edges = np.array([lines * share // shares * NARROW for share in range(shares + 1)])
    model = means.start, means.origin, means.sums, means.gained
    job = (
        rows.stored,
        ONES if weights is None else weights,
        numbers,
        labels,
        batch_weight,
        model,
        kept,
    )
    workers = worker_count(shares * tables, cost / shares, threads)
    parallel_for(_add, range(shares * tables), cost / shares, workers, args=(*job, edges))
    means.known = None
