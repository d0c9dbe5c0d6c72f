"""Fixed-point centroid sums, and the means that they imply."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastcluster_engine.kernels.cpu.kmeans.floats import squared_gap
from fastcluster_engine.kernels.cpu.locks import lock, unlock
from fastcluster_engine.kernels.cpu.scratch import aligned
from fastcluster_engine.kernels.cpu.simd import (
    accumulate,
    item,
    load,
    put,
    reinterpret,
)
from fastcluster_engine.kernels.cpu.source import read_rows
from fastcluster_engine.kernels.cpu.target import DOUBLES, LANES
from fastcluster_engine.kernels.jit import inlined, kernel, part
from fastcluster_engine.kernels.protocol.kmeans import Sums

_ROUNDER = 1.5 * 2.0**52
"""Adding it rounds to an integer, which then stands in the low bits."""
_ROUNDER_BITS = int(np.float64(_ROUNDER).view(np.int64))
CAPACITY = 2 * LANES
_PRIVATE_SUMS = 2**19
"""Bytes of sums up to which each thread has its own copy. Larger ones are shared, under locks."""
_NO_WEIGHTS, _NO_LOCKS = np.empty(0), np.empty(0, np.int32)


class Ledger(NamedTuple):
    """Where a thread adds rows, and its list of those that are waiting to move."""

    words: np.ndarray
    locks: np.ndarray
    """One for each cluster if other threads add to the same `words`, or none."""
    factors: np.ndarray
    base: float
    weights: np.ndarray
    """Empty for ones."""
    moves: np.ndarray
    """(3, CAPACITY) int64: row numbers, the labels that they leave or -1, and those that they take."""
    batch: np.ndarray
    """(DOUBLES, d + 1), with ones in the last column."""


@inlined
def _add_digits(ledger: Ledger, rest: Any, at: int) -> None:
    for word in range(ledger.words.shape[1]):
        rounded = rest + _ROUNDER
        digits = reinterpret(rounded, np.int64) - _ROUNDER_BITS
        accumulate(ledger.words, at + word * len(ledger.factors), digits)
        rest = (rest - (rounded - _ROUNDER)) * ledger.base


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
            for side in range(1, 3):
                label, weight = item(moves, side * CAPACITY + first + i), -weight
                if label < 0:
                    continue
                if len(ledger.locks):
                    lock(ledger.locks, label)
                row, at = i * width, label * size
                for j in range(0, eights, 8):
                    _add_digits(
                        ledger, load(batch, row + j, 8) * weight * load(factors, j, 8), at + j
                    )
                for j in range(eights, fours, 4):
                    _add_digits(
                        ledger, load(batch, row + j, 4) * weight * load(factors, j, 4), at + j
                    )
                for j in range(fours, width):
                    _add_digits(
                        ledger, load(batch, row + j, 1) * weight * load(factors, j, 1), at + j
                    )
                if len(ledger.locks):
                    unlock(ledger.locks, label)


@kernel
def add_labelled(
    source: np.ndarray, labels: np.ndarray, ledger: Ledger, start: int, stop: int
) -> None:
    count = 0
    for row in range(start, stop):
        put(ledger.moves, count, row)
        put(ledger.moves, CAPACITY + count, -1)
        put(ledger.moves, 2 * CAPACITY + count, item(labels, row))
        count += item(labels, row) >= 0
        if count == LANES or row == stop - 1:
            settle(source, ledger, count)
            count = 0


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
    """Fill `out[start:stop]`, and return its squared shift and how many of its clusters are empty."""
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


def ledger_scratch(width: int) -> tuple[np.ndarray, np.ndarray]:
    return np.empty((3, CAPACITY), np.int64), np.ones((DOUBLES, width + 1))


class Ledgers:
    """A ledger for each thread that asks. `close` leaves all that they added in the sums."""

    def __init__(self, sums: Sums, weights: np.ndarray | None, alone: bool) -> None:
        self._words = sums.words
        self._copies: list[np.ndarray] = []
        self._private = not alone and sums.words.nbytes <= _PRIVATE_SUMS
        locks = _NO_LOCKS if alone or self._private else np.zeros(len(sums.words), np.int32)
        weights = _NO_WEIGHTS if weights is None else weights
        self._shared = locks, sums.scale.factors, 2.0**sums.scale.bits, weights

    def open(self, scratch: tuple[np.ndarray, np.ndarray]) -> Ledger:
        words = self._words
        if self._private:
            self._copies.append(words := aligned(words.shape, np.int64))
        return Ledger(words, *self._shared, *scratch)

    def close(self) -> None:
        for words in self._copies:
            self._words += words
