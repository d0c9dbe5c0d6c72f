"""Matrices of distances, and refusing those that are invalid or cannot fit."""

import math

import numpy as np

from fastcluster_engine.algorithms.distances.metric_space import MetricSpace, arcs_of
from fastcluster_engine.algorithms.distances.precomputed import is_rounding
from fastcluster_engine.algorithms.distances.triangle import Triangle
from fastcluster_engine.algorithms.hierarchy.lance_williams import SPANNING
from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.memory import require_memory
from fastcluster_engine.warning import warn

_MAX_DISTANCE = 1e140
"""Beyond this, Ward's weighted squares could overflow."""
_SIGNED_METHODS = (*SPANNING, "complete", "average", "weighted")
"""Methods that can take negated similarities. The rest square distances, or start from zero."""
_READ_IN_PLACE = np.dtype(np.float64), np.dtype(np.float32)
_MATRIX_FREE_ADVICE = (
    "Given rows, these need no matrix: 'ward', 'centroid' and 'median'; 'average' and 'weighted' "
    "with the cosine, correlation or sqeuclidean metric; 'single', 'genie' and 'diameter' with "
    "those or euclidean, manhattan, chebyshev or haversine."
)


def require_matrix_memory(n: int, method: str, entries: float) -> None:
    """Raise MemoryError unless `entries` float64 distances can fit. `n` is for the message."""
    require_memory(
        8 * entries, f"The distance matrix of {method!r} on {n:,} rows", _MATRIX_FREE_ADVICE
    )


def rows_of_condensed(length: int) -> int:
    """The n for which a condensed matrix has this length."""
    n = (1 + math.isqrt(1 + 8 * length)) // 2
    if n * (n - 1) != 2 * length or n < 2:
        raise ValueError(
            f"A condensed matrix has n (n - 1) / 2 distances for an n above 1, not {length}. "
            "If this is one column of data, pass X.reshape(-1, 1)."
        )
    return n


def given(distances: np.ndarray, method: str) -> Triangle:
    """A condensed matrix, or the upper triangle of a square one, once it is known to be valid.

    Distances that only rounding took below zero are zero.
    """
    square = distances.ndim == 2
    n = len(distances) if square else rows_of_condensed(len(distances))
    if distances.dtype in _READ_IN_PLACE and distances.flags.c_contiguous:
        require_matrix_memory(n, method, 0 if method in SPANNING else n * n)
        triangle = Triangle.of(distances, n)
    else:
        triangle = _copied(distances, n, method)
    low, high = triangle.extremes()
    if not -_MAX_DISTANCE <= low <= high <= _MAX_DISTANCE:
        reason = f"Distances must not be NaN, infinity or above {_MAX_DISTANCE}."
        _raise_bad_distance(triangle, -_MAX_DISTANCE, reason)
    if square:
        _check_unread(distances, triangle, low, high)
    if low < 0 and is_rounding(low, triangle.values[slice(*triangle.span(0))], high):
        del triangle  # It may be a copy too.
        triangle = _copied(distances, n, method, clip=True)
    elif low < 0 and method not in _SIGNED_METHODS:
        _raise_bad_distance(triangle, low / 2, f"Method {method!r} cannot take negative distances.")
    return triangle


def _check_unread(square: np.ndarray, upper: Triangle, low: float, high: float) -> None:
    """Notice a square matrix whose diagonal or lower triangle shows that it is being misread."""
    if low == high == 0 and any((square[i, :i] > 0).any() for i in range(len(square))):
        raise ValueError(
            "The upper triangle of the distance matrix, which is all that is read, is all zeros, "
            "but the lower is not. Pass the transpose."
        )
    # A diagonal above every distance only marks its place. Similarities reach one.
    diagonal = square.diagonal()
    itself = float(diagonal.max(initial=0, where=diagonal <= 2 * max(high, 1)))
    if itself > 0 and not is_rounding(itself, upper.values[slice(*upper.span(0))], high):
        warn(
            f"The diagonal of the distance matrix has {itself:.3g}, not 0. If it holds "
            "similarities, pass 1 - X; if not, check that its rows and columns are in one order."
        )


def _copied(distances: np.ndarray, n: int, method: str, clip: bool = False) -> Triangle:
    """A condensed float64 copy. With `clip`, negative distances become zero."""
    require_matrix_memory(n, method, n * n * (0.5 if method in SPANNING else 1.5))
    runs = [distances[i, i + 1 :] for i in range(n)] if distances.ndim == 2 else [distances]
    values = np.concatenate(runs, dtype=np.float64)
    return Triangle.of(np.maximum(values, 0, out=values) if clip else values, n)


def _raise_bad_distance(triangle: Triangle, least: float, reason: str) -> None:
    """Raise the error for the first distance that is out of range."""
    for i in range(triangle.size - 1):
        row = triangle.values[slice(*triangle.span(i))].astype(np.float64)
        for j in np.flatnonzero(~((row >= least) & (row <= _MAX_DISTANCE))):
            raise ValueError(
                f"The distance between rows {i} and {i + 1 + j} is {row[j]:.3g}. {reason}"
            )


def from_rows(kernels: Kernels, space: MetricSpace, method: str) -> np.ndarray:
    """The distance between every two rows."""
    n = len(space.values)
    require_matrix_memory(n, method, n * n)
    matrix = kernels.group_distances(space.values, np.arange(n + 1), None, space.metric)
    np.fill_diagonal(matrix, 0)
    if space.arcs:
        for line in matrix:
            line[:] = arcs_of(line)
    return matrix if space.factor == 1 else np.multiply(matrix, space.factor, out=matrix)
