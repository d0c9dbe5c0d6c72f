"""Rows that flip between two fixed-point sums. Their digits are added up in registers."""

from typing import NamedTuple

import numpy as np

from fastcluster_engine.kernels.cpu.kmeans.sums import ROUNDER, ROUNDER_BITS
from fastcluster_engine.kernels.cpu.locks import lock, unlock
from fastcluster_engine.kernels.cpu.scratch import aligned, round_up
from fastcluster_engine.kernels.cpu.simd import (
    accumulate,
    fma,
    item,
    load,
    put,
    reinterpret,
    splat,
    store,
)
from fastcluster_engine.kernels.cpu.source import read_rows
from fastcluster_engine.kernels.cpu.target import DOUBLES, FLOATS
from fastcluster_engine.kernels.jit import inlined, part
from fastcluster_engine.kernels.protocol.kmeans import Sums

_MOST = 2 * FLOATS
_NO_WORDS, _NONE = np.empty((0, 0, 0), np.int64), np.empty(0)


class Flips(NamedTuple):
    """A thread's list of such rows, and their sum so far. Its rows are padded to whole vectors."""

    words: np.ndarray
    """The sums that all threads share; empty if there are none."""
    locks: np.ndarray
    weights: np.ndarray
    """Empty for ones."""
    factors: np.ndarray
    base: float
    rows: np.ndarray
    signs: np.ndarray
    """1 for a row that goes to the second sum, and -1 for one that leaves it."""
    batch: np.ndarray
    digits: np.ndarray


def make_flips(
    width: int, weights: np.ndarray | None, sums: Sums | None, locks: np.ndarray
) -> Flips:
    words, padded = _NO_WORDS if sums is None else sums.words, round_up(width + 1, DOUBLES)
    factors, base = np.zeros(padded), 0.0
    if sums is not None:
        factors[: width + 1], base = sums.scale.factors, 2.0**sums.scale.bits
    shared = words, locks, _NONE if weights is None else weights, factors, base
    digits = np.zeros((round_up(words.shape[1], 2), padded), np.int64)
    lists = np.zeros(_MOST, np.int64), np.empty(_MOST)
    return Flips(*shared, *lists, aligned((_MOST, padded), np.float64), digits)


@inlined
def _add_two_words(flips: Flips, count: int, word: int, last: bool) -> None:
    """Unless they are the `last`, what is left of each value replaces it. Products are exact."""
    batch, padded, base = flips.batch, flips.batch.shape[1], flips.base
    for j in range(0, padded, DOUBLES):
        factors = splat(base, DOUBLES) if word else load(flips.factors, j, DOUBLES)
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


@part
def add_flips(source: np.ndarray, flips: Flips, count: int) -> None:
    """Add the first `count` listed rows to `digits`."""
    batch, signs, depth = flips.batch, flips.signs, len(flips.digits)
    for i in range(count if len(flips.weights) else 0):
        put(signs, i, item(signs, i) * item(flips.weights, item(flips.rows, i)))
    for i in range(count):
        put(batch, i * batch.shape[1] + flips.words.shape[2] - 1, 1.0)
    read_rows(source, flips.rows, 0, count, batch)
    if depth == 2:  # Most data needs no more, and the constants remove branches.
        _add_two_words(flips, count, 0, True)
    else:
        for word in range(0, depth, 2):
            _add_two_words(flips, count, word, False)


@part
def hand_over(flips: Flips, g: int) -> None:
    """Move `digits` from the sum 2g to 2g + 1, and clear them."""
    (_, depth, width), words, digits = flips.words.shape, flips.words, flips.digits
    lock(flips.locks, g)
    for word in range(depth):
        first, at = (2 * g * depth + word) * width, word * digits.shape[1]
        second = first + depth * width
        for j in range(width):
            put(words, first + j, item(words, first + j) - item(digits, at + j))
            put(words, second + j, item(words, second + j) + item(digits, at + j))
            put(digits, at + j, 0)
    unlock(flips.locks, g)
