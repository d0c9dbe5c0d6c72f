"""Square matrices of distances, and refusing those that cannot fit."""

import math
from typing import Any

import numpy as np

from fastcluster_engine.algorithms.embedding import Embedding
from fastcluster_engine.kernels.host.trees.scans import mirror
from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.room import require_memory

_LARGEST = 1e140
"""Beyond this, Ward's weighted squares could overflow."""
_SIGNED = ("single", "complete", "average", "weighted")
"""Methods that can take negated similarities. The rest square distances, or start from zero."""
_ROUNDING = 1e-5
"""The share of the greatest distance by which one minus a float32 cosine may fall below zero."""
_STEP = 2**24
"""Entries handled between chances for Ctrl-C."""
_INSTEAD = (
    "Given rows, these need no matrix: 'ward', 'centroid' and 'median'; 'average' and 'weighted' "
    "with the cosine, correlation or sqeuclidean metric; 'single' and 'diameter' with those or "
    "euclidean, manhattan or chebyshev."
)


def require_room(n: int, method: str, entries: float) -> None:
    """Raise MemoryError unless a matrix of so many `entries`, for `n` rows, can fit."""
    require_memory(8 * entries, f"The distance matrix of {method!r} on {n:,} rows", _INSTEAD)


def rows_of_condensed(length: int) -> int:
    """The n for which a condensed matrix has this length."""
    n = (1 + math.isqrt(1 + 8 * length)) // 2
    if n * (n - 1) != 2 * length or n < 2:
        raise ValueError(
            f"A condensed matrix has n (n - 1) / 2 distances for an n above 1, not {length}. "
            "If this is one column of data, pass X.reshape(-1, 1)."
        )
    return n


def from_given(distances: Any, method: str) -> np.ndarray:
    """A new symmetric matrix, from a condensed one or from the upper triangle of a square one."""
    n = len(distances) if distances.ndim == 2 else rows_of_condensed(len(distances))
    require_room(n, method, n * n)
    matrix, at = np.empty((n, n)), 0
    for i in range(n):
        matrix[i, i], count = 0, n - i - 1
        matrix[i, i + 1 :] = (
            distances[i, i + 1 :] if distances.ndim == 2 else distances[at : at + count]
        )
        at += count
    low = high = 0.0
    for start in range(0, n, step := max(1, _STEP // n)):
        mirror(matrix, start, min(n, start + step))
        strip = matrix[start : start + step]
        low, high = min(strip.min(), low), max(strip.max(), high)
        if not -_LARGEST <= low <= high <= _LARGEST:
            i, j = np.argwhere(~(np.abs(strip) <= _LARGEST))[0]
            raise ValueError(
                f"The distance between rows {start + i} and {j} is {strip[i, j]:.3g}. Distances "
                f"must not be NaN, infinity or above {_LARGEST}."
            )
    if method not in _SIGNED and low < -_ROUNDING * high:
        i, j = divmod(int(matrix.argmin()), n)
        raise ValueError(
            f"The distance between rows {i} and {j} is {low:.3g}. Method {method!r} cannot take "
            "negative distances."
        )
    return matrix


def from_rows(kernels: Kernels, space: Embedding, method: str) -> np.ndarray:
    """The distance between every two rows."""
    n = len(space.values)
    require_room(n, method, n * n)
    matrix = kernels.group_distances(space.values, np.arange(n + 1), None, space.metric)
    np.fill_diagonal(matrix, 0)
    return matrix if space.factor == 1 else np.multiply(matrix, space.factor, out=matrix)
