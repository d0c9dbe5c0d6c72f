"""A weighted quantile in two passes: a histogram finds its bin, and that bin's values are sorted.

This serves a backend on the host, and rows that are in many blocks.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from fastcluster_engine.kernels.protocol.rows import Array

_SHIFT = 48
"""The bits of a float64 below those that name its bin. A bin then spans at most 6%."""
_BINS = 2 ** (63 - _SHIFT)
_PIECES, _MIN_PIECE_ROWS = 32, 2**15
"""A piece is a 32nd of the rows, or 32,768 rows if that is more."""

Summarise = Callable[[np.ndarray, np.ndarray | None], Any]
"""A function of some values and their weights, whose results can be added."""


def quantile_by_passes(add_up: Callable[[Summarise], Any], share: float) -> float:
    """`LabelKernels.upper_quantile`, where `add_up` sums a function's results over the blocks."""
    bins = add_up(_histogram)
    allowed = share * bins.sum()
    index = last_needed(np.arange(_BINS), bins, allowed)
    values, weights = map(np.concatenate, zip(*add_up(partial(_in_bin, index=index)), strict=True))
    order = np.argsort(values)
    return last_needed(values[order], weights[order], allowed - bins[index + 1 :].sum())


def last_needed(values: np.ndarray, weights: np.ndarray, allowed: float) -> Any:
    """The least of the ascending `values` that has weight, and at most `allowed` after it."""
    values, weights = values[weights > 0][::-1], weights[weights > 0][::-1]
    return values[weights[:-1].cumsum().searchsorted(allowed, "right")].item()


def pieces(values: Array, weights: Array | None) -> Iterator[tuple[int, Array, Array | None]]:
    """Each run's first row, values and weights. Arrays made from one run take little memory."""
    step = max(len(values) // _PIECES, _MIN_PIECE_ROWS)
    for start in range(0, len(values), step):
        span = slice(start, start + step)
        yield start, values[span], None if weights is None else weights[span]


def _histogram(values: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """The weight in each bin. The bits of a float64 that is not negative rise with it."""
    bins = np.zeros(_BINS)
    for _, some, own in pieces(values, weights):
        bins += np.bincount(some.view(np.int64) >> _SHIFT, own, _BINS)
    return bins


def _in_bin(
    values: np.ndarray, weights: np.ndarray | None, index: int
) -> list[tuple[np.ndarray, np.ndarray]]:
    low, high = (np.array([index, index + 1]) << _SHIFT).view(np.float64)
    found = []
    for _, some, own in pieces(values, weights):
        inside = np.flatnonzero((some >= low) & (some < high))
        found.append((some[inside], np.ones(len(inside)) if own is None else own[inside]))
    return found
