"""Clusters' weights and means. A mean is exact where all of a cluster's rows have one huge value.

`KMeansKernels.means` rounds twice, and so may miss such a value by an ulp. For a fill value such as
1e20, or a time in nanoseconds, that ulp would outweigh every other column. So in columns with huge
values the division is corrected in double-double arithmetic (Dekker, 1971).
"""

from dataclasses import dataclass

import numpy as np

from fastcluster_engine.kernels.fixed_point import FixedPoint
from fastcluster_engine.kernels.protocol.kmeans import KMeansKernels, Means, Sums
from fastcluster_engine.kernels.protocol.rows import Array, ColumnStats, RowKernels

_HUGE = 2.0**42
"""A value is huge if it is this many times the data's fine detail: its ulp is then 0.1% of that."""
_ULP = 2.0**-52

_Pair = tuple[Array, Array]
"""A double-double: a float64, and what it leaves of the number."""


@dataclass(frozen=True)
class HugeScale(FixedPoint):
    """A scale for rows that have huge values in these `columns`."""

    columns: np.ndarray
    largest: np.ndarray
    """The greatest magnitude in each of them."""


def no_sums(kernels: RowKernels, k: int, scale: FixedPoint) -> Sums:
    """The sums of `k` empty clusters."""
    return Sums(kernels.xp.zeros((k, scale.words, len(scale.factors)), np.int64), scale)


def weights_of(kernels: RowKernels, sums: Sums) -> np.ndarray:
    """Each cluster's weight."""
    return sums.scale.decode(kernels.to_host(sums.words[:, :, -1:]))[:, 0]


def huge_columns(survey: ColumnStats) -> np.ndarray:
    """The columns in which an ulp could matter beside the detail of the others.

    A column's detail is its least magnitude, or the range of its magnitudes if that is less. That
    of the data is the lower quartile, so that a few columns of near zeros do not count.
    """
    ranges = survey.largest - survey.smallest
    # A column of one magnitude has detail only if it also has zeros, or both signs.
    varies = abs(survey.mean) < survey.largest * (1 - 0.5 / survey.count)
    details = np.where(ranges > 0, np.minimum(survey.smallest, ranges), survey.largest)
    details = details[(ranges > 0) | varies]
    detail = np.partition(details, at := len(details) // 4)[at] if len(details) else 0.0
    return np.flatnonzero(survey.largest / _HUGE > detail)


def with_huge_columns(scale: FixedPoint, survey: ColumnStats) -> FixedPoint:
    """The same scale, knowing the columns that have huge values if there are any."""
    if not len(columns := huge_columns(survey)):
        return scale
    return HugeScale(scale.factors, scale.words, scale.bits, columns, survey.largest[columns])


@np.errstate(all="ignore")
def means_of(kernels: KMeansKernels, sums: Sums, before: Array, unit: bool) -> Means:
    """`kernels.means`, corrected in the columns that have huge values."""
    means, scale, xp = kernels.means(sums, before, unit), sums.scale, kernels.xp
    if unit or not isinstance(scale, HugeScale):
        return means
    columns, largest = kernels.to_device(scale.columns), kernels.to_device(scale.largest)
    total, weight = (
        _decode(w, scale.bits) for w in (sums.words[:, :, columns], sums.words[:, :, -1:])
    )
    exact = _divide(total, weight) * scale.factors[-1] / kernels.to_device(scale.factors)[columns]
    # A weight times a value is rounded before it is summed, which can cost the mean one more ulp.
    for known in before[:, columns], xp.where(exact < 0, -largest, largest):
        exact = xp.where(abs(exact - known) <= _ULP * abs(known), known, exact)
    means.centres[:, columns] = xp.where(weight[0] > 0, exact, before[:, columns])
    moves = means.centres - before
    return means._replace(shift=float((moves * moves).sum()))


def _decode(words: Array, bits: int) -> _Pair:
    """`FixedPoint.decode`, without the factors, as a double-double."""
    high = low = 0.0
    for word in reversed(range(words.shape[1])):
        rounded = words[:, word].astype(np.float64)
        high, error = _two_sum(high * 2.0**-bits, rounded)
        low = low * 2.0**-bits + (error + (words[:, word] - rounded.astype(np.int64)))
    return _two_sum(high, low)


def _divide(top: _Pair, bottom: _Pair) -> Array:
    """The quotient, which is exact if a float64 can hold it."""
    guess = top[0] / bottom[0]
    product, error = _two_product(guess, bottom[0])
    return guess + (((top[0] - product) - error) + top[1] - guess * bottom[1]) / bottom[0]


def _two_sum(a: Array, b: Array) -> _Pair:
    total = a + b
    share = total - a
    return total, (a - (total - share)) + (b - share)


def _two_product(a: Array, b: Array) -> _Pair:
    product, (a1, a2), (b1, b2) = a * b, _split(a), _split(b)
    return product, ((a1 * b1 - product) + a1 * b2 + a2 * b1) + a2 * b2


def _split(value: Array) -> _Pair:
    """Two halves of 26 bits, whose products are exact."""
    scaled = value * (2.0**27 + 1)
    high = scaled - (scaled - value)
    return high, value - high
