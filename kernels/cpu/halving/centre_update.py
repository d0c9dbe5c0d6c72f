"""Moving a pair of centres to their means and a little beyond, in one pass over the columns."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastcluster_engine.kernels.protocol.halving import (
    MAX_MOMENTUM_STEP,
    MOMENTUM,
    MOMENTUM_ITERATIONS,
    TwoMeansOptions,
)
from fastcluster_engine.kernels.runtime.jit import device_function, inlined, kernel
from fastcluster_engine.kernels.runtime.parallel import parallel_for
from fastcluster_engine.kernels.runtime.simd import convert, fma, load, splat, store, total
from fastcluster_engine.kernels.runtime.spin_scheduler import load_args, worker_count
from fastcluster_engine.kernels.runtime.target import DOUBLES

_STRIP, _STRIP_COST, _FEWEST_STRIPS = 4096, 20_000, 6
"""The columns that a thread takes at a time, their cycles, and how many are worth sharing."""
_NONE, _NO_WORDS = np.empty(0), np.empty((0, 0, 0), np.int64)

_Scalings = tuple[tuple[float, float], tuple[float, float]]
_Squares = tuple[float, float, float, float]


class Walk(NamedTuple):
    """Pairs of centres on their way, under a `TwoMeansOptions`."""

    words: np.ndarray
    steps: np.ndarray
    """The value of a first digit's one in each column: the inverse of its factor."""
    base: float
    means: np.ndarray
    centres: np.ndarray
    unit: bool
    tolerance: float
    limit: int
    single: bool
    """Whether centres end as float32."""


def make_walk(
    rule: TwoMeansOptions,
    words: np.ndarray,
    factors: np.ndarray,
    means: np.ndarray,
    centres: np.ndarray,
) -> Walk:
    ending = rule.unit, float(rule.tolerance), int(rule.limit), rule.dtype == np.float32
    return Walk(words, 1 / factors, 2.0**rule.scale.bits, means, centres, *ending)


def standing(centres: np.ndarray) -> Walk:
    """The walk of centres that do not move."""
    return Walk(_NO_WORDS, _NONE, 0.0, centres, centres, False, 0.0, 0, False)


def weights_of(walk: Walk) -> np.ndarray:
    """Each sum's weight."""
    _fill_weights(walk, weights := np.empty(len(walk.words)))
    return weights


def _passes(lanes: int) -> tuple[Any, Any, Any]:
    """The loops over columns, in vectors of so many lanes."""

    @inlined
    def decode(walk: Walk, c: int, j: int) -> Any:
        """Sum c from column j, as `FixedPoint.decode` gives it."""
        _, depth, width = walk.words.shape
        at, step = ((c + 1) * depth - 1) * width + j, 1 / walk.base
        value = convert(load(walk.words, at, lanes), np.float64)
        for word in range(1, depth):
            value = value * step + convert(load(walk.words, at - word * width, lanes), np.float64)
        return value * load(walk.steps, j, lanes)

    @inlined
    def push_one(walk: Walk, c: int, j: int, scaling: tuple[float, float]) -> Any:
        at, (weight, factor) = c * walk.means.shape[1] + j, scaling
        before, centre = load(walk.means, at, lanes), load(walk.centres, at, lanes)
        mean = decode(walk, c, j) / weight * factor if factor else before
        pushed = mean + (mean - before) * MOMENTUM
        store(walk.means, at, mean)
        store(walk.centres, at, pushed)
        return mean, mean - before, mean - centre, pushed - centre

    @inlined
    def push(walk: Walk, g: int, scalings: Any, start: int, stop: int) -> Any:
        """Renew the means, and put the centres beyond them. Returns four sums of squares.

        They are of the gap between the means, their stride, their distances from the old centres,
        and the new centres' distances from those.
        """
        gaps = strides = shifts = moves = splat(0.0, lanes)
        for j in range(start, stop, lanes):
            a, a_stride, a_shift, a_move = push_one(walk, 2 * g, j, scalings[0])
            b, b_stride, b_shift, b_move = push_one(walk, 2 * g + 1, j, scalings[1])
            gaps = fma(a - b, a - b, gaps)
            strides += fma(a_stride, a_stride, b_stride * b_stride)
            shifts += fma(a_shift, a_shift, b_shift * b_shift)
            moves += fma(a_move, a_move, b_move * b_move)
        return total(gaps), total(strides), total(shifts), total(moves)

    @inlined
    def settle(walk: Walk, single: bool, start: int, stop: int) -> float:
        """Put the centres on the means, perhaps as float32. Returns the squares of the rounding."""
        errors = splat(0.0, lanes)
        for at in range(start, stop, lanes):
            mean = centre = load(walk.means, at, lanes)
            if single:
                centre = convert(convert(mean, np.float32), np.float64)
            store(walk.centres, at, centre)
            errors = fma(centre - mean, centre - mean, errors)
        return total(errors)

    return decode, push, settle


(_, _push, _settle), (_decode_one, _push_rest, _settle_rest) = _passes(DOUBLES), _passes(1)


@device_function
def _weight(walk: Walk, c: int) -> float:
    return total(_decode_one(walk, c, walk.means.shape[1]))


@kernel
def _fill_weights(walk: Walk, out: np.ndarray) -> None:
    for c in range(len(out)):
        out[c] = _weight(walk, c)


@device_function
def _scaling(walk: Walk, c: int) -> tuple[float, float]:
    """Sum c's weight, and the factor for its mean. That is zero where the old mean stays."""
    weight, square = _weight(walk, c), 0.0 if walk.unit else 1.0
    for j in range(walk.means.shape[1] if walk.unit else 0):
        mean = total(_decode_one(walk, c, j)) / weight
        square += mean * mean
    return weight, 1 / math.sqrt(square) if weight != 0 and square > 0 else 0.0


@kernel
def _scalings(walk: Walk, g: int) -> _Scalings:
    return _scaling(walk, 2 * g), _scaling(walk, 2 * g + 1)


@device_function
def _push_columns(walk: Walk, g: int, scalings: _Scalings, start: int, stop: int) -> _Squares:
    whole = stop & -DOUBLES
    most, rest = _push(walk, g, scalings, start, whole), _push_rest(walk, g, scalings, whole, stop)
    return most[0] + rest[0], most[1] + rest[1], most[2] + rest[2], most[3] + rest[3]


@kernel
def _conclude(walk: Walk, g: int, iteration: int, squares: _Squares) -> tuple[float, bool]:
    """Take the momentum back unless it is allowed."""
    (gap, stride, shift, move), width = squares, walk.means.shape[1]
    going = shift > walk.tolerance and iteration < walk.limit
    if going and stride < MAX_MOMENTUM_STEP * gap and iteration <= MOMENTUM_ITERATIONS:
        return math.sqrt(2 * move), going
    first, single = 2 * g * width, walk.single and not going
    whole = first + (2 * width & -DOUBLES)
    rounding = _settle(walk, single, first, whole)
    rounding += _settle_rest(walk, single, whole, first + 2 * width)
    return math.sqrt(2 * shift) + math.sqrt(2 * rounding), going


@kernel
def advance(walk: Walk, g: int, iteration: int) -> tuple[float, bool]:
    """Make pair g's move of this number, counted from 1.

    Returns a bound on the sum of the two distances moved, to rounding, and whether it moves again.
    """
    squares = _push_columns(walk, g, _scalings(walk, g), 0, walk.means.shape[1])
    return _conclude(walk, g, iteration, squares)


def advance_together(walk: Walk, iteration: int, threads: int) -> tuple[float, bool]:
    """`advance` for the only pair, with the same result for any number of threads."""
    strips = -(-walk.means.shape[1] // _STRIP)
    if strips < _FEWEST_STRIPS:
        return advance(walk, 0, iteration)
    job = walk, _scalings(walk, 0), (squares := np.empty((strips, 4)))
    parallel_for(
        _push_strips,
        range(strips),
        _STRIP_COST,
        worker_count(strips, _STRIP_COST, threads),
        args=job,
    )
    return _conclude(walk, 0, iteration, tuple(squares.sum(axis=0).tolist()))


def _push_strips(job: Any, _: int, start: int, stop: int) -> None:
    walk, scalings, out = load_args(job)
    for strip in range(start, stop):
        end = min(walk.means.shape[1], (strip + 1) * _STRIP)
        squares = _push_columns(walk, 0, scalings, strip * _STRIP, end)
        for i in range(4):
            out[strip, i] = squares[i]
