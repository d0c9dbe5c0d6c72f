"""Sums over the stored values: by cluster in fixed point, and by column for the survey."""

import numpy as np

from fastcluster_engine.kernels.cpu.locks import lock, unlock
from fastcluster_engine.kernels.cpu.simd import item, put
from fastcluster_engine.kernels.cpu.sparse.rows import Piece
from fastcluster_engine.kernels.jit import inlined, kernel
from fastcluster_engine.kernels.protocol.rows import Survey

_COUNT, _ORIGIN, _SUM, _SQUARES, _LARGEST, _SMALLEST = range(6)
FACTS = 6

Ledger = tuple[np.ndarray, np.ndarray, np.ndarray, float]
"""The words of `Sums`, a lock for each cluster, and the scale's factors and base."""


@inlined
def _add(ledger: Ledger, label: int, column: int, term: float) -> None:
    words, _, factors, base = ledger
    rest, at = term * item(factors, column), label * words.shape[1] * len(factors) + column
    for _ in range(words.shape[1]):
        digit = np.rint(rest)
        put(words, at, item(words, at) + np.int64(digit))
        rest, at = (rest - digit) * base, at + len(factors)
        if rest == 0:  # The next word would be another cache miss.
            break


@kernel
def move_rows(
    piece: Piece, weights: np.ndarray, old: np.ndarray, new: np.ndarray, ledger: Ledger
) -> None:
    """Move each row from the sum of its old label to that of its new one.

    A negative old label names no sum, and a negative new one leaves the row where it is. Empty
    `weights` are ones, and an empty `old` names no sums.
    """
    for row in range(len(new)):
        before, after = item(old, row) if len(old) else -1, item(new, row)
        weight = item(weights, row) if len(weights) else 1.0
        for side in range(2 if after >= 0 and after != before else 0):
            label, weight = after if side else before, -weight
            if label >= 0:
                lock(ledger[1], label)
                for at in range(item(piece.starts, row), item(piece.starts, row + 1)):
                    _add(ledger, label, item(piece.columns, at), item(piece.values, at) * weight)
                _add(ledger, label, len(ledger[2]) - 1, weight)
                unlock(ledger[1], label)


@kernel
def tally(piece: Piece, facts: np.ndarray) -> None:
    """Fold the values that are not zero into (d, FACTS) `facts`, which start as zeros.

    Sums are of deviations from the column's first such value, so that they do not cancel.
    """
    for i in range(len(piece.columns)):
        x, at = item(piece.values, i), item(piece.columns, i) * FACTS
        if x == 0:
            continue
        if item(facts, at + _COUNT) == 0:
            put(facts, at + _ORIGIN, x)
            put(facts, at + _SMALLEST, np.inf)
        deviation = x - item(facts, at + _ORIGIN)
        put(facts, at + _COUNT, item(facts, at + _COUNT) + 1)
        put(facts, at + _SUM, item(facts, at + _SUM) + deviation)
        put(facts, at + _SQUARES, item(facts, at + _SQUARES) + deviation * deviation)
        put(facts, at + _LARGEST, max(item(facts, at + _LARGEST), abs(x)))
        put(facts, at + _SMALLEST, min(item(facts, at + _SMALLEST), abs(x)))


@np.errstate(all="ignore")
def tallied(facts: np.ndarray, rows: int) -> Survey:
    """The survey of `rows` rows: Chan's update of the tallied values with the zeros."""
    count, origin, sums, squares, largest, smallest = facts.T
    step, share = sums / np.maximum(count, 1), count / rows
    mean = origin + step
    scatter = squares - sums * step + mean * mean * (rows - count) * share
    return Survey(rows, largest.copy(), np.where(count, smallest, np.inf), mean * share, scatter)
