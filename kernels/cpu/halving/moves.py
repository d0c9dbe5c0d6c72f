"""Rows that flip between two fixed-point sums. Their digits are added up in registers."""

from typing import NamedTuple

import numpy as np

from fastcluster_engine.kernels.cpu.kmeans.sums import ROUNDER, ROUNDER_BITS
from fastcluster_engine.kernels.cpu.rows.row_reader import read_rows
from fastcluster_engine.kernels.protocol.kmeans import Sums
from fastcluster_engine.kernels.runtime.arena import arena_array, round_up
from fastcluster_engine.kernels.runtime.atomics import lock, unlock
from fastcluster_engine.kernels.runtime.jit import device_function, inlined, jitable
from fastcluster_engine.kernels.runtime.simd import (
    accumulate,
    fma,
    item,
    load,
    put,
    reinterpret,
    splat,
    store,
)
from fastcluster_engine.kernels.runtime.target import DOUBLES, FLOATS

_MOST = 2 * FLOATS
_NONE = np.empty(0)


class Books(NamedTuple):
    """The sums that all threads share."""

    words: np.ndarray
    """Empty if there are none."""
    locks: np.ndarray
    weights: np.ndarray
    """Empty for ones."""
    factors: np.ndarray
    """Padded with zeros to whole vectors."""
    base: float

    @classmethod
    def of(cls, sums: Sums | None, weights: np.ndarray | None) -> "Books":
        if sums is None:
            return _NO_BOOKS
        factors = np.zeros(round_up(len(sums.scale.factors), DOUBLES))
        factors[: len(sums.scale.factors)] = sums.scale.factors
        locks, own = np.zeros(len(sums.words) // 2, np.int32), _NONE if weights is None else weights
        return cls(sums.words, locks, own, factors, 2.0**sums.scale.bits)


_NO_BOOKS = Books(np.empty((0, 0, 0), np.int64), np.empty(0, np.int32), _NONE, _NONE, 0.0)


class Flips(NamedTuple):
    """A thread's list of such rows, and their sum so far. Its rows are padded like the factors."""

    books: Books
    rows: np.ndarray
    signs: np.ndarray
    """1 for a row that goes to the second sum, and -1 for one that leaves it."""
    batch: np.ndarray
    digits: np.ndarray


@jitable
def carve_flips(at: int, books: Books) -> tuple[Flips, int]:
    """Flips in bytes that were zeros at first, and where they end."""
    rows, at = arena_array(at, (_MOST,), np.int64)
    signs, at = arena_array(at, (_MOST,), np.float64)
    batch, at = arena_array(at, (_MOST, len(books.factors)), np.float64)
    digits, at = arena_array(at, (round_up(books.words.shape[1], 2), len(books.factors)), np.int64)
    return Flips(books, rows, signs, batch, digits), at


@inlined
def _add_two_words(flips: Flips, count: int, word: int, last: bool) -> None:
    """Unless they are the `last`, what is left of each value replaces it. Products are exact."""
    batch, padded, base = flips.batch, flips.batch.shape[1], flips.books.base
    for j in range(0, padded, DOUBLES):
        factors = splat(base, DOUBLES) if word else load(flips.books.factors, j, DOUBLES)
        highs = lows = splat(-count * ROUNDER_BITS, DOUBLES)
        for i in range(count):
            term = load(batch, i * padded + j, DOUBLES)
            if word == 0:
                term *= item(flips.signs, i)
            high = fma(term, factors, ROUNDER)
            rest = fma(term, factors, ROUNDER - high)
            low = fma(rest, base, ROUNDER)
            highs, lows = highs + reinterpret(high, np.int64), lows + reinterpret(low, np.int64)
            if not last:
                store(batch, i * padded + j, fma(rest, base, ROUNDER - low))
        accumulate(flips.digits, word * padded + j, highs)
        accumulate(flips.digits, (word + 1) * padded + j, lows)


@device_function
def add_flips(source: np.ndarray, flips: Flips, count: int) -> None:
    """Add the first `count` listed rows to `digits`."""
    batch, signs, depth = flips.batch, flips.signs, len(flips.digits)
    for i in range(count if len(flips.books.weights) else 0):
        put(signs, i, item(signs, i) * item(flips.books.weights, item(flips.rows, i)))
    for i in range(count):
        put(batch, i * batch.shape[1] + flips.books.words.shape[2] - 1, 1.0)
    read_rows(source, flips.rows, 0, count, batch)
    if depth == 2:  # Most data needs no more, and the constants remove branches.
        _add_two_words(flips, count, 0, True)
    else:
        for word in range(0, depth, 2):
            _add_two_words(flips, count, word, False)


@device_function
def hand_over(flips: Flips, g: int) -> None:
    """Move `digits` from the sum 2g to 2g + 1, and clear them."""
    (_, depth, width), words, digits = flips.books.words.shape, flips.books.words, flips.digits
    lock(flips.books.locks, g)
    for word in range(depth):
        first, at = (2 * g * depth + word) * width, word * digits.shape[1]
        second = first + depth * width
        for j in range(width):
            put(words, first + j, item(words, first + j) - item(digits, at + j))
            put(words, second + j, item(words, second + j) + item(digits, at + j))
            put(digits, at + j, 0)
    unlock(flips.books.locks, g)
