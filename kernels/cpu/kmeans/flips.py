"""Rows that enter or leave one fixed-point sum. Their digits are added up in registers."""

from typing import NamedTuple

import numpy as np

from fastcluster_engine.kernels.cpu.kmeans.sums import ROUNDER, ROUNDER_BITS
from fastcluster_engine.kernels.cpu.locks import lock, unlock
from fastcluster_engine.kernels.cpu.scratch import aligned, round_up
from fastcluster_engine.kernels.cpu.simd import (
    accumulate,
    item,
    load,
    put,
    reinterpret,
    splat,
    store,
)
from fastcluster_engine.kernels.cpu.source import read_rows
from fastcluster_engine.kernels.cpu.target import DOUBLES, FLOATS
from fastcluster_engine.kernels.jit import part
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
    """1 for a row that enters, and -1 for one that leaves."""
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
    return Flips(*shared, *lists, aligned((FLOATS, padded), np.float64), digits)


@part
def add_flips(source: np.ndarray, flips: Flips, count: int) -> None:
    """Add the first `count` listed rows to `digits`, two words at a time."""
    batch, signs, digits, base = flips.batch, flips.signs, flips.digits, flips.base
    padded, depth = batch.shape[1], len(digits)
    for i in range(count if len(flips.weights) else 0):
        put(signs, i, item(signs, i) * item(flips.weights, item(flips.rows, i)))
    for first in range(0, count, FLOATS):
        present = min(FLOATS, count - first)
        for i in range(present):
            put(batch, i * padded + flips.words.shape[2] - 1, 1.0)
        read_rows(source, flips.rows, first, present, batch)
        for word in range(0, depth, 2):
            for j in range(0, padded, DOUBLES):
                factors = load(flips.factors, j, DOUBLES)
                highs = lows = splat(-present * ROUNDER_BITS, DOUBLES)
                for i in range(present):
                    rest = load(batch, i * padded + j, DOUBLES)
                    if word == 0:
                        rest = rest * item(signs, first + i) * factors
                    high = rest + ROUNDER
                    rest = (rest - (high - ROUNDER)) * base
                    low = rest + ROUNDER
                    highs += reinterpret(high, np.int64)
                    lows += reinterpret(low, np.int64)
                    if word + 2 < depth:
                        store(batch, i * padded + j, (rest - (low - ROUNDER)) * base)
                accumulate(digits, word * padded + j, highs)
                accumulate(digits, (word + 1) * padded + j, lows)


@part
def hand_over(flips: Flips, g: int) -> None:
    """Empty `digits` into the sum g."""
    (_, depth, width), digits = flips.words.shape, flips.digits
    lock(flips.locks, g)
    for word in range(depth):
        to, at = (g * depth + word) * width, word * digits.shape[1]
        for j in range(width):
            put(flips.words, to + j, item(flips.words, to + j) + item(digits, at + j))
            put(digits, at + j, 0)
    unlock(flips.locks, g)
