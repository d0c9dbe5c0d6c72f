"""Fixed-point centroid sums, and the means that they imply."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastcluster_engine.kernels.cpu import pool
from fastcluster_engine.kernels.cpu.kmeans.floats import squared_gap
from fastcluster_engine.kernels.cpu.kmeans.work import QUEUED
from fastcluster_engine.kernels.cpu.rows import DenseRows, read_cost
from fastcluster_engine.kernels.cpu.simd import (
    accumulate,
    item,
    load,
    put,
    reinterpret,
)
from fastcluster_engine.kernels.cpu.source import prefetch_row, read_rows
from fastcluster_engine.kernels.cpu.target import DOUBLES, LANES
from fastcluster_engine.kernels.jit import inlined, kernel, part
from fastcluster_engine.kernels.protocol.kmeans import Sums

ROUNDER = 1.5 * 2.0**52
"""Adding it rounds to an integer, which then stands in the low bits."""
ROUNDER_BITS = int(np.float64(ROUNDER).view(np.int64))
BATCH = LANES
"""Moves that wait before they are carried out."""
_CAPACITY = BATCH + 2 * LANES + QUEUED + DOUBLES
_NO_WEIGHTS = np.empty(0)

Moves = tuple[np.ndarray, np.ndarray]
"""The last two fields of a `Ledger`."""


class Ledger(NamedTuple):
    """Where a thread adds rows, and its list of those that are waiting to move."""

    words: np.ndarray
    factors: np.ndarray
    base: float
    weights: np.ndarray
    """Empty for ones."""
    moves: np.ndarray
    """(3, _CAPACITY) int64: row numbers, their old labels and their new ones. -1 is none."""
    batch: np.ndarray
    """(DOUBLES, d + 1), with ones in the last column."""


@inlined
def _add_digit(ledger: Ledger, rest: Any, old: int, new: int, at: int) -> Any:
    rounded = rest + ROUNDER
    digits = reinterpret(rounded, np.int64) - ROUNDER_BITS
    if old >= 0:
        accumulate(ledger.words, old + at, 0 - digits)
    if new >= 0:
        accumulate(ledger.words, new + at, digits)
    return (rest - (rounded - ROUNDER)) * ledger.base


@inlined
def _add_digits(ledger: Ledger, rest: Any, old: int, new: int, j: int) -> None:
    width = len(ledger.factors)
    rest = _add_digit(ledger, _add_digit(ledger, rest, old, new, j), old, new, j + width)
    for word in range(2, ledger.words.shape[1]):  # Most data needs just the first two.
        rest = _add_digit(ledger, rest, old, new, j + word * width)


@part
def settle(source: np.ndarray, ledger: Ledger, count: int) -> None:
    """Carry out the first `count` moves."""
    batch, factors, moves = ledger.batch, ledger.factors, ledger.moves
    width, size = len(factors), len(factors) * ledger.words.shape[1]
    eights, fours = width & -8, width & -4
    for i in range(count, (count + DOUBLES - 1) & -DOUBLES):
        put(moves, i, item(moves, 0))
    for first in range(0, count, DOUBLES):
        present = min(DOUBLES, count - first)
        read_rows(source, moves, first, present, batch)
        for i in range(present):
            weight = item(ledger.weights, item(moves, first + i)) if len(ledger.weights) else 1.0
            old = item(moves, _CAPACITY + first + i) * size
            new, row = item(moves, 2 * _CAPACITY + first + i) * size, i * width
            for j in range(0, eights, 8):
                terms = load(batch, row + j, 8) * weight
                _add_digits(ledger, terms * load(factors, j, 8), old, new, j)
            if eights < fours:
                terms = load(batch, row + eights, 4) * weight
                _add_digits(ledger, terms * load(factors, eights, 4), old, new, eights)
            for j in range(fours, width):
                _add_digits(
                    ledger, load(batch, row + j, 1) * weight * item(factors, j), old, new, j
                )


@inlined
def note_move(ledger: Ledger, waiting: int, row: int, before: int, after: int) -> int:
    """List a row's move, if it is one, and return how many are now waiting."""
    put(ledger.moves, waiting, row)
    put(ledger.moves, _CAPACITY + waiting, before)
    put(ledger.moves, 2 * _CAPACITY + waiting, after)
    return waiting + (before != after)


@kernel
def _move(
    source: np.ndarray,
    before: np.ndarray,
    after: np.ndarray,
    ledger: Ledger,
    rows: tuple[int, int],
    labels: tuple[int, int],
) -> None:
    waiting, (low, high) = 0, labels
    for row in range(*rows):
        old, new = item(before, row) if len(before) else -1, item(after, row)
        if old != new:
            old, new = old if low <= old < high else -1, new if low <= new < high else -1
            if old != new:
                prefetch_row(source, row)
                waiting = note_move(ledger, waiting, row, old, new)
        if waiting == BATCH or row == rows[1] - 1:
            settle(source, ledger, waiting)
            waiting = 0


@kernel
def find_means(
    words: np.ndarray,
    factors: np.ndarray,
    base: float,
    before: np.ndarray,
    unit: bool,
    out: np.ndarray,
    start: int,
    stop: int,
) -> tuple[float, int]:
    """Fill `out[start:stop]`, and return its squared shift and its count of empty clusters."""
    _, depth, width = words.shape
    d, shift, empty, step = width - 1, 0.0, 0, 1 / base
    for c in range(start, stop):
        weight, at = 0.0, c * d
        for j in range(d):
            put(out, at + j, 0.0)
        for word in range((c * depth + depth - 1) * width, c * depth * width - 1, -width):
            weight = weight * step + item(words, word + d)
            for j in range(d):
                put(out, at + j, item(out, at + j) * step + item(words, word + j))
        weight /= item(factors, d)
        for j in range(d):
            put(out, at + j, item(out, at + j) / item(factors, j) / weight)
        square = 0.0 if unit else 1.0
        for j in range(d if unit else 0):
            square += item(out, at + j) * item(out, at + j)
        moved, factor = weight != 0 and square > 0, 1 / math.sqrt(square)
        for j in range(d):
            put(out, at + j, item(out, at + j) * factor if moved else item(before, at + j))
        shift += squared_gap(out, at, before, at, d)
        empty += weight == 0
    return shift, empty


def ledger_scratch(width: int) -> Moves:
    return np.empty((3, _CAPACITY), np.int64), np.ones((DOUBLES, width + 1))


def make_ledger(
    words: np.ndarray,
    sums: Sums,
    weights: np.ndarray | None,
    scratch: Moves,
) -> Ledger:
    weights = _NO_WEIGHTS if weights is None else weights
    return Ledger(words, sums.scale.factors, 2.0**sums.scale.bits, weights, *scratch)


def move_rows(
    rows: DenseRows,
    weights: np.ndarray | None,
    before: np.ndarray,
    after: np.ndarray,
    sums: Sums,
    threads: int,
) -> None:
    """Move rows between sums; from none if `before` is empty. A thread owns some clusters."""
    (n, width), k, source = rows.shape, len(sums.words), rows.source
    parts = min(k, threads, len(pool.spans(n, read_cost(width), threads)))
    shares = [(k * part // parts, k * (part + 1) // parts) for part in range(parts)]
    for span in pool.spans(n, 2 * read_cost(width) / parts, 1):
        pool.run(
            lambda own, *labels, span=span: _move(source, before, after, own, span, labels),
            shares,
            threads,
            lambda: make_ledger(sums.words, sums, weights, ledger_scratch(width)),
        )
