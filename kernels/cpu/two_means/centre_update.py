"""Moving a pair of centres to their means and a little beyond, in one pass over the columns.

This is the update of `generic.groups.lloyd_passes`, compiled for k = 2.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastcluster_engine.kernels.cpu.fixed_point import decode_one, decode_vector
from fastcluster_engine.kernels.fixed_point import FixedPoint
from fastcluster_engine.kernels.protocol.groups import LloydOptions, Momentum
from fastcluster_engine.kernels.protocol.rows import ONES
from fastcluster_engine.kernels.runtime.jit import device_function, inlined, kernel
from fastcluster_engine.kernels.runtime.simd import convert, fma, load, splat, store, total
from fastcluster_engine.kernels.runtime.target import DOUBLES

_NO_WORDS = np.empty((0, 0, 0), np.int64)
_NO_MOVES = LloydOptions(FixedPoint(ONES, 0, 0), unit=False, tolerance=0.0, max_iter=0)


class CentrePairs(NamedTuple):
    """Each group's two sums, means and centres, and the `LloydOptions` that they move by."""

    words: np.ndarray
    steps: np.ndarray
    """The value of a first digit's one in each column: the inverse of its factor."""
    base: float
    means: np.ndarray
    centres: np.ndarray
    unit: bool
    tolerance: float
    max_iter: int
    momentum: Momentum
    single: bool
    """Whether centres end as float32."""


def make_pairs(
    options: LloydOptions,
    words: np.ndarray,
    factors: np.ndarray,
    means: np.ndarray,
    centres: np.ndarray,
) -> CentrePairs:
    return CentrePairs(
        words=words,
        steps=1 / factors,
        base=2.0**options.scale.bits,
        means=means,
        centres=centres,
        unit=options.unit,
        tolerance=float(options.tolerance),
        max_iter=int(options.max_iter),
        momentum=options.momentum,
        single=options.dtype == np.float32,
    )


def fixed_pairs(centres: np.ndarray) -> CentrePairs:
    """Centres that do not move."""
    return make_pairs(_NO_MOVES, _NO_WORDS, ONES, centres, centres)


def pair_weights(pairs: CentrePairs) -> np.ndarray:
    """Each sum's weight."""
    _fill_weights(pairs, weights := np.empty(len(pairs.words)))
    return weights


def _passes(lanes: int, decode_words: Any) -> tuple[Any, Any, Any]:
    """The loops over columns, in vectors of this length."""

    @inlined
    def decode(pairs: CentrePairs, c: int, j: int) -> Any:
        """Sum c from column j, as `FixedPoint.decode` gives it."""
        return decode_words(pairs.words, pairs.base, c, j) * load(pairs.steps, j, lanes)

    @inlined
    def push_one(pairs: CentrePairs, c: int, j: int, scaling: tuple[float, float]) -> Any:
        at, (weight, factor) = c * pairs.means.shape[1] + j, scaling
        before, centre = load(pairs.means, at, lanes), load(pairs.centres, at, lanes)
        mean = decode(pairs, c, j) / weight * factor if factor else before
        pushed = mean + (mean - before) * pairs.momentum.share
        store(pairs.means, at, mean)
        store(pairs.centres, at, pushed)
        return mean, mean - before, mean - centre, pushed - centre

    @inlined
    def push(pairs: CentrePairs, g: int, scalings: Any, start: int, stop: int) -> Any:
        """Renew the means, and put the centres beyond them. Returns four sums of squares.

        They are of the distance between the means, their strides, their distances from the old
        centres, and the new centres' distances from those.
        """
        separations = strides = shifts = moves = splat(0.0, lanes)
        for j in range(start, stop, lanes):
            a, a_stride, a_shift, a_move = push_one(pairs, 2 * g, j, scalings[0])
            b, b_stride, b_shift, b_move = push_one(pairs, 2 * g + 1, j, scalings[1])
            separations = fma(a - b, a - b, separations)
            strides += fma(a_stride, a_stride, b_stride * b_stride)
            shifts += fma(a_shift, a_shift, b_shift * b_shift)
            moves += fma(a_move, a_move, b_move * b_move)
        return total(separations), total(strides), total(shifts), total(moves)

    @inlined
    def land(pairs: CentrePairs, single: bool, start: int, stop: int) -> float:
        """Put the centres on the means, perhaps as float32. Returns the squares of the rounding."""
        errors = splat(0.0, lanes)
        for at in range(start, stop, lanes):
            mean = centre = load(pairs.means, at, lanes)
            if single:
                centre = convert(convert(mean, np.float32), np.float64)
            store(pairs.centres, at, centre)
            errors = fma(centre - mean, centre - mean, errors)
        return total(errors)

    return decode, push, land


_, _push, _land = _passes(DOUBLES, decode_vector)
_decode_one, _push_rest, _land_rest = _passes(1, decode_one)


@device_function
def _weight(pairs: CentrePairs, c: int) -> float:
    return total(_decode_one(pairs, c, pairs.means.shape[1]))


@kernel
def _fill_weights(pairs: CentrePairs, out: np.ndarray) -> None:
    for c in range(len(out)):
        out[c] = _weight(pairs, c)


@device_function
def _scaling(pairs: CentrePairs, c: int) -> tuple[float, float]:
    """Sum c's weight, and the factor for its mean. That is zero where the old mean stays."""
    weight, square = _weight(pairs, c), 1.0
    if pairs.unit:
        square = 0.0
        for j in range(pairs.means.shape[1]):
            mean = total(_decode_one(pairs, c, j)) / weight
            square += mean * mean
    return weight, 1 / math.sqrt(square) if weight != 0 and square > 0 else 0.0


@kernel
def update_pair(pairs: CentrePairs, g: int, iteration: int) -> tuple[float, bool]:
    """Make pair g's move of this number, counted from 1.

    Returns a bound on the sum of the two distances moved, to rounding, and whether it moves again.
    """
    width, momentum = pairs.means.shape[1], pairs.momentum
    scalings = _scaling(pairs, 2 * g), _scaling(pairs, 2 * g + 1)
    most = _push(pairs, g, scalings, 0, width & -DOUBLES)
    rest = _push_rest(pairs, g, scalings, width & -DOUBLES, width)
    separation, stride = most[0] + rest[0], most[1] + rest[1]
    shift, move = most[2] + rest[2], most[3] + rest[3]
    going = shift > pairs.tolerance and iteration < pairs.max_iter
    if going and stride < momentum.max_stride * separation and iteration <= momentum.iterations:
        return math.sqrt(2 * move), going
    # This move takes no momentum, so the centres go back to the means.
    first, single = 2 * g * width, pairs.single and not going
    whole = first + (2 * width & -DOUBLES)
    rounding = _land(pairs, single, first, whole)
    rounding += _land_rest(pairs, single, whole, first + 2 * width)
    return math.sqrt(2 * shift) + math.sqrt(2 * rounding), going
