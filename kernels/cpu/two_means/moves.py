"""Rows that move between two fixed-point sums. Their digits are added up in registers."""

from typing import NamedTuple

import numpy as np

from fastcluster_engine.kernels.cpu.fixed_point import split_digit
from fastcluster_engine.kernels.cpu.rows.row_reader import read_rows
from fastcluster_engine.kernels.protocol.kmeans import Sums
from fastcluster_engine.kernels.protocol.rows import ONES
from fastcluster_engine.kernels.runtime.arena import arena_array, round_up
from fastcluster_engine.kernels.runtime.atomics import lock, unlock
from fastcluster_engine.kernels.runtime.jit import device_function, inlined, jitable
from fastcluster_engine.kernels.runtime.simd import accumulate, item, load, put, splat, store
from fastcluster_engine.kernels.runtime.target import DOUBLES, FLOATS

_MAX_WAITING = 2 * FLOATS
"""Moves are carried out once a vector of them waits, and a vector adds at most as many."""


class PairSums(NamedTuple):
    """The sums that all threads share."""

    words: np.ndarray
    """Empty if there are none."""
    locks: np.ndarray
    weights: np.ndarray
    """They may be ONES."""
    factors: np.ndarray
    """Padded with zeros to whole vectors."""
    base: float

    @classmethod
    def of(cls, sums: Sums | None, weights: np.ndarray | None) -> "PairSums":
        if sums is None:
            return _NO_SUMS
        factors = np.zeros(round_up(len(sums.scale.factors), DOUBLES))
        factors[: len(sums.scale.factors)] = sums.scale.factors
        locks, own = np.zeros(len(sums.words) // 2, np.int32), ONES if weights is None else weights
        return cls(sums.words, locks, weights=own, factors=factors, base=2.0**sums.scale.bits)


_NO_SUMS = PairSums(np.empty((0, 0, 0), np.int64), np.empty(0, np.int32), ONES, ONES, 0.0)


class Moves(NamedTuple):
    """A thread's list of moving rows, and their sum so far. Rows are padded like the factors."""

    sums: PairSums
    rows: np.ndarray
    signs: np.ndarray
    """1 for a row that goes to the second sum, and -1 for one that leaves it."""
    batch: np.ndarray
    digits: np.ndarray


@jitable
def moves_in_arena(at: int, sums: PairSums) -> tuple[Moves, int]:
    """Moves in bytes that were zeros at first, and where they end."""
    rows, at = arena_array(at, (_MAX_WAITING,), np.int64)
    signs, at = arena_array(at, (_MAX_WAITING,), np.float64)
    batch, at = arena_array(at, (_MAX_WAITING, len(sums.factors)), np.float64)
    digits, at = arena_array(at, (round_up(sums.words.shape[1], 2), len(sums.factors)), np.int64)
    return Moves(sums, rows=rows, signs=signs, batch=batch, digits=digits), at


@inlined
def _add_two_words(moves: Moves, count: int, word: int, last: bool) -> None:
    """Unless they are the `last`, what is left of each value replaces it. Products are exact."""
    batch, padded, base = moves.batch, moves.batch.shape[1], moves.sums.base
    for j in range(0, padded, DOUBLES):
        factors = splat(base, DOUBLES) if word else load(moves.sums.factors, j, DOUBLES)
        highs = lows = splat(np.int64(0), DOUBLES)
        for i in range(count):
            term = load(batch, i * padded + j, DOUBLES)
            if word == 0:
                term *= item(moves.signs, i)
            high, rest = split_digit(term, factors)
            low, rest = split_digit(rest, base)
            highs, lows = highs + high, lows + low
            if not last:
                store(batch, i * padded + j, rest)
        accumulate(moves.digits, word * padded + j, highs)
        accumulate(moves.digits, (word + 1) * padded + j, lows)


@device_function
def add_moves(source: np.ndarray, moves: Moves, count: int) -> None:
    """Add the first `count` listed rows to `digits`."""
    batch, signs, depth = moves.batch, moves.signs, len(moves.digits)
    if len(moves.sums.weights):
        for i in range(count):
            put(signs, i, item(signs, i) * item(moves.sums.weights, item(moves.rows, i)))
    for i in range(count):
        put(batch, i * batch.shape[1] + moves.sums.words.shape[2] - 1, 1.0)
    read_rows(source, moves.rows, 0, count, batch)
    if depth == 2:  # Most data needs no more, and the constants remove branches.
        _add_two_words(moves, count, 0, True)
    else:
        for word in range(0, depth, 2):
            _add_two_words(moves, count, word, False)


@device_function
def hand_over(moves: Moves, g: int) -> None:
    """Move `digits` from the sum 2g to 2g + 1, and clear them."""
    (_, depth, width), words, digits = moves.sums.words.shape, moves.sums.words, moves.digits
    lock(moves.sums.locks, g)
    for word in range(depth):
        first, at = (2 * g * depth + word) * width, word * digits.shape[1]
        second = first + depth * width
        for j in range(width):
            put(words, first + j, item(words, first + j) - item(digits, at + j))
            put(words, second + j, item(words, second + j) + item(digits, at + j))
            put(digits, at + j, 0)
    unlock(moves.sums.locks, g)
