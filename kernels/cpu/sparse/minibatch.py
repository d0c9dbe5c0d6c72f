"""Mini-batch steps whose work follows the batch's stored values, and not the centres' columns.

A centre is a numerator over a divisor, and a row changes only its own columns of the numerator. So
the numerators are kept in a table that rows can be multiplied with, beside their squared lengths.
That gives each distance to within a share of |x|^2 + |c|^2 which grows with the rows added, where
|c| is taken at its peak. Only if this leaves a row in doubt are the centres worked out in full.
"""

from typing import Any, NamedTuple

import numpy as np

from fastcluster_engine.kernels.cpu.sparse.distances import CANCELLED
from fastcluster_engine.kernels.cpu.sparse.points import NARROW, PackedPoints
from fastcluster_engine.kernels.cpu.sparse.rows import (
    ALL,
    SparseRows,
    Stored,
    entry_or,
    open_row,
    prefetch_rows,
    value_at,
)
from fastcluster_engine.kernels.cpu.sparse.search import multiply_doubles, screen_cost, worker_rows
from fastcluster_engine.kernels.generic.running_means import unscaled_centres
from fastcluster_engine.kernels.protocol.minibatch import RunningMeans
from fastcluster_engine.kernels.protocol.rows import ONES
from fastcluster_engine.kernels.runtime.jit import device_function, inlined
from fastcluster_engine.kernels.runtime.loads import address_of, prefetch
from fastcluster_engine.kernels.runtime.parallel import parallel_for
from fastcluster_engine.kernels.runtime.simd import item, put
from fastcluster_engine.kernels.runtime.spin_scheduler import load_args, worker_count

_UNDERFLOW_ERROR = 1e-290
"""Of the proof: it covers squares that have underflowed."""

# Speed knobs.
_PREFETCH_VALUES = 16
"""Stored values by which the sums and the table are prefetched."""
_ADD_CYCLES = 20.0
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
        points = PackedPoints(unscaled_centres(means), threads)
        squares, table = points.dense.high, points.table()
        return cls(table, means.counts, squares, squares + _UNDERFLOW_ERROR, np.zeros(len(squares)))


_UNKEPT = Numerators(np.empty((0, 0)), ONES, ONES, ONES, ONES)


class _ScreenArgs(NamedTuple):
    stored: Stored
    slots: np.ndarray
    table: np.ndarray
    factors: np.ndarray
    """What turns each numerator into its centre."""
    squares: np.ndarray
    errors: np.ndarray
    """Each centre's part of a distance's error."""
    share: float
    """The row's part is this share of its squared length."""
    scratch: np.ndarray
    labels: np.ndarray
    costs: np.ndarray


class _AddArgs(NamedTuple):
    """The arguments of `add`, and the arrays of the running means."""

    stored: Stored
    weights: np.ndarray
    numbers: np.ndarray
    labels: np.ndarray
    batch_weight: float
    start: np.ndarray
    origin: np.ndarray
    sums: np.ndarray
    gained: np.ndarray
    kept: Numerators
    edges: np.ndarray
    """Share s has the centres `edges[s]:edges[s + 1]`."""


def _screen(job: Any, worker: int, first: int, last: int) -> None:
    """Label the rows, and measure their distances to rounding; NaN for a row in doubt."""
    args = load_args(job)
    products, k = args.scratch[worker], len(args.factors)
    for row in range(first, last):
        square = multiply_doubles(args.stored, args.slots, row, 1.0, args.table, products)
        best, least, rivals = 0, np.inf, 0
        for c in range(k):
            put(products, c, item(args.squares, c) - 2 * item(args.factors, c) * item(products, c))
        for c in range(k):
            if item(products, c) < least:
                best, least = c, item(products, c)
        bound = least + item(args.errors, best) + 2 * args.share * square + _UNDERFLOW_ERROR
        for c in range(k):
            rivals += not item(products, c) - item(args.errors, c) > bound
        put(args.labels, row, best)
        sure = rivals == 1 and square < np.inf
        put(args.costs, row, max(square + least, 0.0) if sure else np.nan)


@device_function
def _begin(start: np.ndarray, kept: Numerators, c: int, weight: float) -> None:
    """Take a centre's start out of the table."""
    for j in range(start.shape[1]):
        if start[c, j]:
            kept.table[j, c] = 0
    kept.units[c], kept.squares[c], kept.peaks[c] = weight, 0, _UNDERFLOW_ERROR


def _add(job: Any, _: int, first: int, last: int) -> None:
    """Add rows in order. An item is a share of the centres, either in the sums or in the table."""
    args = load_args(job)
    stored, numbers, kept, edges = args.stored, args.numbers, args.kept, args.edges
    shares = len(edges) - 1
    for share in range(first, last):
        low, high = edges[share % shares], edges[share % shares + 1]
        for place in range(len(numbers)):
            near, far = min(place + 2, len(numbers) - 1), min(place + 4, len(numbers) - 1)
            prefetch_rows(stored, item(numbers, near), item(numbers, far))
            row, c = item(numbers, place), item(args.labels, place)
            weight = entry_or(args.weights, row, 1.0) * args.batch_weight
            if low <= c < high and weight and share < shares:
                _add_to_sums(args, row, weight, c)
            elif low <= c < high and weight:
                if not item(kept.units, c):
                    _begin(args.start, kept, c, weight)
                _add_to_table(stored, row, weight, kept, c)


@inlined
def _add_to_sums(args: _AddArgs, row: int, weight: float, c: int) -> None:
    stored, origin, sums, gained = args.stored, args.origin, args.sums, args.gained
    start, stop, factor = open_row(stored, row)
    first = c * len(origin)
    for at in range(start, stop):
        later = item(stored.columns, min(at + _PREFETCH_VALUES, stop - 1))
        prefetch(address_of(sums, first + later))
        j, x = item(stored.columns, at), value_at(stored, at, factor)
        put(sums, first + j, item(sums, first + j) + ((x - item(origin, j)) * weight if x else 0.0))
    put(gained, c, item(gained, c) + weight)


@inlined
def _add_to_table(stored: Stored, row: int, weight: float, kept: Numerators, c: int) -> None:
    (start, stop, factor), table, places = open_row(stored, row), kept.table, kept.table.shape[1]
    scaling, rise, size = weight / item(kept.units, c), 0.0, 0.0
    for at in range(start, stop):
        later = np.int64(item(stored.columns, min(at + _PREFETCH_VALUES, stop - 1)))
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
    share = (rows.shape[1] + 32) * 2.0**-49
    share += 10 * kept.errors.max()
    shrunk = np.where(kept.units, kept.units / means.counts, 1)
    factors = kept.squares**-0.5 if means.unit else shrunk
    squares, errors = kept.squares * factors**2, share * kept.peaks * factors**2
    cost = screen_cost(rows, 2 * kept.table.shape[1])
    scratch = worker_rows(worker_count(len(numbers), cost, threads), len(kept.units), np.float64)
    for span, run in rows.chosen(numbers, ordered=False):
        job = _ScreenArgs(
            stored=run,
            slots=ALL,
            table=kept.table,
            factors=factors,
            squares=squares,
            errors=errors,
            share=share,
            scratch=scratch,
            labels=labels[span],
            costs=costs[span],
        )
        parallel_for(_screen, range(span.stop - span.start), cost, len(scratch), args=job)
    if np.nansum(costs) < CANCELLED * squares.take(labels).sum():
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
    cost, tables = _ADD_CYCLES * (rows.row_length + 2) * len(numbers), 1 + (kept is not _UNKEPT)
    # Centres that share a line of the table have one owner.
    lines = -(-k // NARROW)
    shares = worker_count(lines, cost / lines, -(-threads // tables))
    edges = np.array([lines * share // shares * NARROW for share in range(shares + 1)])
    job = _AddArgs(
        stored=rows.stored,
        weights=ONES if weights is None else weights,
        numbers=numbers,
        labels=labels,
        batch_weight=batch_weight,
        start=means.start,
        origin=means.origin,
        sums=means.sums,
        gained=means.gained,
        kept=kept,
        edges=edges,
    )
    workers = worker_count(shares * tables, cost / shares, threads)
    parallel_for(_add, range(shares * tables), cost / shares, workers, args=job)
    means.known = None
