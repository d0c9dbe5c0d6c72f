"""Choosing between two centres: by the sign of a product, kept while the centres move little.

A row x is nearer to a than to b if its score, (|b|^2 - |a|^2) / 2 - x.(b - a), is above zero. The
score's rounding, and that of both deciding distances, is within `share` of |x|^2 + |a|^2 + |b|^2.
A row keeps its score's size less that error as its margin. When the centres move, the margin falls
by at most the change in the first term plus |x| times the change in b - a.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastcluster_engine.kernels.cpu import pool
from fastcluster_engine.kernels.cpu.simd import fma, item, load, put, splat, total
from fastcluster_engine.kernels.cpu.sparse.distances import decide, doubt, measure
from fastcluster_engine.kernels.cpu.sparse.points import Dense
from fastcluster_engine.kernels.cpu.sparse.rows import Piece, SparseRows
from fastcluster_engine.kernels.cpu.sparse.search import UNDECIDED
from fastcluster_engine.kernels.cpu.target import FLOATS
from fastcluster_engine.kernels.jit import kernel

_TINY = 1e-150
"""Covers a length whose square has underflowed; its own square covers a score that has."""
_BIAS, _SQUARES, _LOSS, _DRIFT = range(4)
_LISTED = 512
"""Rows whose margins are loosened before those that have none left are scored."""


class Halves(NamedTuple):
    """Implements `LloydState`."""

    labels: np.ndarray
    margins: np.ndarray
    lengths: np.ndarray
    facts: np.ndarray
    """For each group: the score's first term, |a|^2 + |b|^2, and what a margin has just lost."""

    @classmethod
    def new(cls, rows: int, groups: int) -> "Halves":
        return cls(
            np.full(rows, -1, np.int32), np.zeros(rows), np.zeros(rows), np.zeros((groups, 4))
        )


def changes(
    rows: SparseRows,
    groups: np.ndarray,
    now: np.ndarray,
    before: Any,
    kept: Halves,
    threads: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Renew the margins. Returns the rows whose label changes, and their labels or UNDECIDED."""
    (n, width), matrix = rows.shape, rows.matrix
    share, factors = (width + 32) * 2.0**-49, np.empty(0) if rows.factors is None else rows.factors
    pool.run(
        lambda _, start, stop: _renew_facts(now, before, share, kept.facts, start, stop),
        pool.spans(len(kept.facts), 4 * width, threads),
        threads,
    )
    given = (matrix.indptr, matrix.indices, matrix.data), factors, groups, now, share, kept

    def task(_: Any, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        numbers, new = np.empty(stop - start + 1, np.int64), np.empty(stop - start + 1, np.int32)
        count = _choose(*given, (numbers, new), start, stop)
        return numbers[:count], new[:count]

    numbers, new = zip(
        *pool.run(task, pool.spans(n, 4 + 2 * rows.row_length, threads), threads), strict=True
    )
    return np.concatenate(numbers), np.concatenate(new)


@kernel
def _renew_facts(
    now: np.ndarray, before: np.ndarray, share: float, facts: np.ndarray, start: int, stop: int
) -> None:
    """Bring the `facts` of these groups from the centres `before` to those `now`."""
    width = now.shape[1]
    whole = width & -FLOATS
    for g in range(start, stop):
        firsts = seconds = moves = splat(0.0, FLOATS)
        for j in range(2 * g * width, 2 * g * width + whole, FLOATS):
            a, b = load(now, j, FLOATS), load(now, j + width, FLOATS)
            move = (b - load(before, j + width, FLOATS)) - (a - load(before, j, FLOATS))
            firsts, seconds, moves = fma(a, a, firsts), fma(b, b, seconds), fma(move, move, moves)
        first, second, moved = total(firsts), total(seconds), total(moves)
        for j in range(2 * g * width + whole, (2 * g + 1) * width):
            u, v = item(now, j), item(now, j + width)
            step = (v - item(before, j + width)) - (u - item(before, j))
            first, second, moved = first + u * u, second + v * v, moved + step * step
        bias, at = (second - first) / 2, 4 * g
        error = share * (first + second + item(facts, at + _SQUARES)) + _TINY * _TINY
        put(facts, at + _LOSS, abs(bias - item(facts, at + _BIAS)) + error)
        put(facts, at + _DRIFT, math.sqrt(moved) * (1 + share) + _TINY)
        put(facts, at + _BIAS, bias)
        put(facts, at + _SQUARES, first + second)


@kernel
def _choose(
    matrix: tuple[np.ndarray, np.ndarray, Any],
    factors: np.ndarray,
    groups: np.ndarray,
    centres: np.ndarray,
    share: float,
    state: Halves,
    found: tuple[np.ndarray, np.ndarray],
    start: int,
    stop: int,
) -> int:
    """List the rows whose label changes, with their new label or UNDECIDED. Returns how many.

    `matrix` is CSR as it is stored: most rows are skipped, so converting them would cost the most.
    """
    (starts, columns, values), (labels, margins, lengths, facts) = matrix, state
    (numbers, new), width, count = found, centres.shape[1], 0
    for first in range(start, stop, _LISTED):
        end = listed = count
        for row in range(first, min(stop, first + _LISTED)):
            at, length = 4 * max(item(groups, row), 0), item(lengths, row)
            loss = item(facts, at + _LOSS) + length * (item(facts, at + _DRIFT) + share * length)
            put(margins, row, item(margins, row) - loss)
            put(numbers, end, row)
            end += (item(groups, row) >= 0) & (not item(margins, row) > 0)
        for place in range(listed, end):
            row = item(numbers, place)
            g, factor = item(groups, row), item(factors, row) if len(factors) else 1.0
            product = square = 0.0
            for entry in range(np.uintp(starts[row]), np.uintp(starts[row + 1])):
                x, at = np.float64(values[entry]) * factor, 2 * g * width + np.intp(columns[entry])
                product += x * (item(centres, at + width) - item(centres, at))
                square += x * x
            score = item(facts, 4 * g + _BIAS) - product
            margin = abs(score) - share * (square + item(facts, 4 * g + _SQUARES)) - _TINY * _TINY
            label = 2 * g + (score < 0) if margin > 0 else UNDECIDED
            put(margins, row, margin)
            put(lengths, row, math.sqrt(square) * (1 + share) + _TINY)
            put(numbers, count, row)
            put(new, count, label)
            count += label != item(labels, row)
    return count


@kernel
def decide_halves(
    piece: Piece, dense: Dense, listed: Piece, groups: np.ndarray, labels: np.ndarray
) -> None:
    """Label ordered rows by their distances from their groups' two centres."""
    for row in range(len(labels)):
        c = 2 * item(groups, row)
        a = measure(piece, piece.columns, row, dense, c)
        b = measure(piece, piece.columns, row, dense, c + 1)
        if not abs(a - b) > doubt(a, dense, c) + doubt(b, dense, c + 1):
            a, b = decide(piece, row, listed, c), decide(piece, row, listed, c + 1)
        put(labels, row, c + (b < a))
