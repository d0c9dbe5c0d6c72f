"""Vectorised reductions of a run of values: the argmin, and the extremes."""

import numpy as np

from fastcluster_engine.kernels.runtime.jit import inlined, kernel, read_only
from fastcluster_engine.kernels.runtime.simd import (
    bits,
    convert,
    fma,
    item,
    least_lane,
    load,
    lowest_bit,
    minimum,
    splat,
    total,
)
from fastcluster_engine.kernels.runtime.target import FLOATS


@inlined
def argmin(values: np.ndarray, start: int, count: int) -> tuple[int, float]:
    """The first least of `count` values from `start`: its offset, and itself."""
    if count < FLOATS:
        at, best = 0, item(values, start)
        for i in range(1, count):
            if item(values, start + i) < best:
                at, best = i, item(values, start + i)
        return at, best
    last = start + count - FLOATS  # The last vector overlaps the one before.
    low = load(values, last, FLOATS)
    for at in range(start, last, FLOATS):
        low = minimum(load(values, at, FLOATS), low)
    best = least_lane(low)
    for at in range(start, last, FLOATS):
        equal = bits(load(values, at, FLOATS) == best)
        if equal:
            return at - start + lowest_bit(equal), best
    return last - start + lowest_bit(bits(load(values, last, FLOATS) == best)), best


def extremes(values: np.ndarray) -> tuple[float, float]:
    """The least and greatest of zero and the values; NaN unless all are finite."""
    return _extremes(read_only(values.ravel("K")))


@kernel
def _extremes(values: np.ndarray) -> tuple[float, float]:
    whole = len(values) - len(values) % FLOATS
    lows = negated = nans = splat(0.0, FLOATS)
    for at in range(0, whole, FLOATS):
        x = convert(load(values, at, FLOATS), np.float64)
        lows, negated, nans = minimum(x, lows), minimum(0.0 - x, negated), fma(x, 0.0, nans)
    low, high, nan_or_zero = least_lane(lows), -least_lane(negated), total(nans)
    for at in range(whole, len(values)):
        value = item(values, at)
        low, high, nan_or_zero = min(low, value), max(high, value), nan_or_zero + 0.0 * value
    return low + nan_or_zero, high + nan_or_zero
