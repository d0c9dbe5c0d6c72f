"""Telling the few values that lie far from the rest, so that they set no scale."""

import numpy as np

_TAIL_SHARE = 0.02
"""The share of rows at each end, and at least one row, that have no say in what is far."""
_FAR_RANGES = 1.5
"""A value is far if it lies beyond the other rows by this many times their range."""
_FEWEST_ROWS = 8
"""Among fewer, nothing is far."""


def far(X: np.ndarray) -> np.ndarray:
    """Whether each value of a matrix lies far from the rest of its column."""
    if len(X) < _FEWEST_ROWS:
        return np.zeros(X.shape, bool)
    tail = max(1, int(_TAIL_SHARE * len(X)))
    low, high = np.sort(X, axis=0)[[tail, -1 - tail]]
    ranges = high - low
    # A rare flag has no range, and is far only beside the widest column.
    reach = _FAR_RANGES * np.where(ranges > 0, ranges, ranges.max() or np.inf)
    return (low - reach > X) | (high + reach < X)
