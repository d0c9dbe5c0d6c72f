"""Mini-batch steps whose work follows the batch's stored values, and not the centres' columns.

A centre is a numerator over a divisor, and a row changes only its own columns of the numerator. So
the numerators are kept in a table that rows can be multiplied with, beside their squared lengths.
That gives each distance to within a share of |x|^2 + |c|^2 which grows with the rows added, where
|c| is taken at its peak. Only if this leaves a row in doubt are the centres worked out in full.
"""

from typing import NamedTuple

import numpy as np

from fastcluster_engine.kernels.cpu import pool
from fastcluster_engine.kernels.cpu.loads import address_of, prefetch
from fastcluster_engine.kernels.cpu.simd import item, put
from fastcluster_engine.kernels.cpu.sparse.distances import CANCELLED
from fastcluster_engine.kernels.cpu.sparse.points import Points
from fastcluster_engine.kernels.cpu.sparse.rows import (
    ONES,
    Piece,
    SparseRows,
    Stored,
    entry_or,
    open_row,
)
from fastcluster_engine.kernels.cpu.sparse.search import (
    UNDECIDED,
    make_products,
    multiply_doubles,
    screen_cost,
)
from fastcluster_engine.kernels.host.running import RunningMeans
from fastcluster_engine.kernels.jit import kernel, part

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
        squares, table = points.dense.high, points.table(np.float64, 1.0)
        return cls(table, means.counts, squares, squares + _TINY, np.zeros(len(squares)))


_UNKEPT = Numerators(np.empty((0, 0)), ONES, ONES, ONES, ONES)
_Sums = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
"""The `start`, `origin`, `sums` and `gained` of running means."""


@kernel
def _screen(
    piece: Piece,
    table: np.ndarray,
    facts: np.ndarray,
    share: float,
    products: np.ndarray,
    labels: np.ndarray,
    costs: np.ndarray,
) -> None:
    """Label rows or leave them UNDECIDED, and measure their distances to rounding.

    `facts` has three rows: the centres' factors, squared lengths, and parts of a distance's error.
    The row's part is `share` of its squared length.
    """
    k = facts.shape[1]
    for row in range(len(labels)):
        start, stop = item(piece.starts, row), item(piece.starts, row + 1)
        square = multiply_doubles(piece.values, piece.columns, start, stop, table, products)
        best, least, rivals = 0, np.inf, 0
        for c in range(k):
            put(products, c, item(facts, k + c) - 2 * item(facts, c) * item(products, c))
        for c in range(k):
            if item(products, c) < least:
                best, least = c, item(products, c)
        bound = least + item(facts, 2 * k + best) + 2 * share * square + _TINY
        for c in range(k):
            rivals += not item(products, c) - item(facts, 2 * k + c) > bound
        accurate = CANCELLED * item(facts, k + best) <= square + least < np.inf
        put(labels, row, best if rivals == 1 else UNDECIDED)
        put(costs, row, square + least if accurate else np.nan)


@part
def _begin(start: np.ndarray, kept: Numerators, c: int, weight: float) -> None:
    """Take a centre's start out of the table."""
    for j in range(start.shape[1]):
        if start[c, j]:
            kept.table[j, c] = 0
    kept.units[c], kept.squares[c], kept.peaks[c] = weight, 0, _TINY


@kernel
def _add(
    stored: Stored,
    weights: np.ndarray,
    numbers: np.ndarray,
    labels: np.ndarray,
    emphasis: float,
    model: _Sums,
    kept: Numerators,
    low: int,
    high: int,
) -> None:
    """Add the rows whose labels are in `low:high`, in order."""
    (begun, origin, sums, gained), table, places = model, kept.table, kept.table.shape[1]
    for place in range(len(numbers)):
        row, c = item(numbers, place), item(labels, place)
        weight = entry_or(weights, row, 1.0) * emphasis
        if not (low <= c < high and weight):
            continue
        start, stop, factor = open_row(stored, row)
        for at in range(start, stop):
            prefetch(
                address_of(sums, c * len(origin) + item(stored.columns, min(at + _AHEAD, stop - 1)))
            )
            j, x = item(stored.columns, at), np.float64(item(stored.values, at)) * factor
            term = (x - item(origin, j)) * weight if x else 0.0
            put(sums, c * len(origin) + j, item(sums, c * len(origin) + j) + term)
        put(gained, c, item(gained, c) + weight)
        if not places:
            continue
        if not item(kept.units, c):
            _begin(begun, kept, c, weight)
        scaling, rise, size = weight / item(kept.units, c), 0.0, 0.0
        for at in range(start, stop):
            entry = np.int64(item(stored.columns, at)) * places + c
            old = item(table, entry)
            new = old + np.float64(item(stored.values, at)) * factor * scaling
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
    """Each row's label or UNDECIDED, and its squared distance or NaN."""
    labels, costs = np.full(len(numbers), UNDECIDED, np.int32), np.full(len(numbers), np.nan)
    if not means.gained.any():  # The centres are at hand, and this may be the only batch.
        return labels, costs
    kept = means.packed = means.packed or Numerators.of(means, threads)
    facts, share = np.empty((3, len(kept.units))), (rows.shape[1] + 32) * 2.0**-49
    share += 10 * kept.errors.max()
    facts[0] = (
        kept.squares**-0.5 if means.unit else np.where(kept.units, kept.units / means.counts, 1)
    )
    facts[1] = kept.squares * facts[0] ** 2
    facts[2] = share * kept.peaks * facts[0] ** 2

    def task(products: np.ndarray, start: int, stop: int) -> None:
        for span, piece in rows.chosen(numbers[start:stop], ordered=False):
            found = labels[start:stop][span], costs[start:stop][span]
            _screen(piece, kept.table, facts, share, products, *found)

    places = kept.table.shape[1]
    cuts = pool.spans(len(numbers), (rows.row_length + 2) * screen_cost(2 * places), threads)
    pool.run(task, cuts, threads, lambda: make_products(places, np.float64))
    return labels, costs


def add(
    rows: SparseRows,
    weights: np.ndarray | None,
    numbers: np.ndarray,
    labels: np.ndarray,
    emphasis: float,
    means: RunningMeans,
    threads: int,
) -> None:
    """Add the rows to their labels' sums. A thread owns some of them."""
    model = means.start, means.origin, means.sums, means.gained
    given = rows.stored, ONES if weights is None else weights, numbers, labels, emphasis, model
    k, kept, cost = len(means.start), means.packed or _UNKEPT, _ADDING * (rows.row_length + 2)
    # Sums whose places share a line of the table have one owner.
    lines = -(-k // 8)
    parts = min(lines, threads, len(pool.spans(len(numbers), cost, threads)))
    shares = [(lines * part // parts * 8, lines * (part + 1) // parts * 8) for part in range(parts)]
    pool.run(lambda _, *owned: _add(*given, kept, *owned), shares, threads)
    means.known = None
