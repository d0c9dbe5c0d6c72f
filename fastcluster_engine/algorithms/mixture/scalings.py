"""Metrics for a mixture's k-means start, none of which depends on the columns' units.

A metric is a covariance: (d,) variances, or a (d, d) matrix. k-means does well in that of the
clusters themselves, which is unknown, so each of these is a guess at it. The matrix has axes found
by FOBI (Cardoso, 1989) and a few steps of FastICA (Hyvärinen, 1999).
"""

import math
from collections.abc import Iterator

import numpy as np

from fastcluster_engine.algorithms.mixture.floor import Scales
from fastcluster_engine.algorithms.mixture.model import definite

# These change results.
_INLYING = 30
"""A row within 30 spreads of the middle in every column helps to shape a stretched metric."""
_BIN, _BINS = 0.1, 128
"""A histogram has 128 bins, each at least a tenth of a standard deviation wide."""
_FEW_ROWS = 500
"""With at most 500 rows, bins are twice as wide."""
_STRETCH = 3
"""An axis is stretched by its clumping to at least this power."""
_CLUMPED = 1.2
"""Axes are offered only if one has this clumping. Otherwise they just point at outlying rows."""
_ICA_STEPS = 4

_STACK_ROWS = 64
"""A speed knob. BLAS multiplies 64 rows without its threads, which would spin during EM."""


def stretched(scales: Scales, k: int, correlated: bool) -> Iterator[np.ndarray]:
    """Metrics that lengthen the directions in which the rows lie in clumps.

    The first stretches columns. With `correlated`, a second may stretch axes in any direction.
    """
    rows, weights = scales.rows - scales.middle, scales.weights
    inlying = (abs(rows) < _INLYING * scales.spread).all(axis=1)
    if inlying.sum() > 4 * rows.shape[1]:
        rows, weights = rows[inlying], weights[inlying] / weights[inlying].sum()
    rows -= np.einsum("i,ij", weights, rows)
    deviations = np.sqrt(np.einsum("i,ij,ij->j", weights, rows, rows) + scales.blur)
    rows /= deviations
    clumping = _clumping(rows, weights, scales.step / deviations)
    # The clumpiest column becomes long enough to hold all k clusters in a line.
    power = max(_STRETCH, math.log(3 * k) / math.log(max(clumping.max(), 1.1)))
    yield (deviations / clumping**power) ** 2

    if correlated:
        correlations = inner(rows * weights[:, None], rows)
        np.fill_diagonal(correlations, 1)  # With the blur, as in `deviations`.
        root = np.linalg.cholesky(definite(correlations))
        whitener = np.linalg.inv(root).T
        axes = _independent_axes(product(rows, whitener), weights)
        unmixing = whitener @ axes
        steps = np.linalg.norm(unmixing * (scales.resolution / deviations)[:, None], axis=0)
        clumping = _clumping(product(rows, unmixing), weights, steps)
        root = deviations[:, None] * (root @ axes) / clumping**_STRETCH
        if clumping.max() > _CLUMPED:
            yield definite(root @ root.T)


def product(rows: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """rows @ matrix, for a small square matrix or the diagonal of one."""
    if matrix.ndim == 1:
        return rows * matrix
    return (_stacks(rows) @ matrix).reshape(-1, len(matrix))[: len(rows)]


def inner(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """left.T @ right."""
    return (_stacks(left).mT @ _stacks(right)).sum(axis=0)


def _stacks(rows: np.ndarray) -> np.ndarray:
    n, d = rows.shape
    return np.concatenate((rows, np.zeros((-n % _STACK_ROWS, d)))).reshape(-1, _STACK_ROWS, d)


def _clumping(columns: np.ndarray, weights: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """For each standardised column, the area of its histogram once the valleys are filled.

    That is 1 for one peak, however skewed, and about 2 for two that are 8 deviations apart. Bins
    are no narrower than the column's `steps`, so the gaps of a discrete column are not valleys.
    """
    n, d = columns.shape
    widths = np.maximum(steps, _BIN if n > _FEW_ROWS else 2 * _BIN)
    # The offset is irrational, so that no value of a discrete column lies on a bin's edge.
    bins = np.clip(columns / widths + (_BINS / 2 + 1 / math.pi), 0, _BINS - 1).astype(np.intp)
    bins += _BINS * np.arange(d)
    shares = np.bincount(bins.ravel(), weights.repeat(d), _BINS * d).reshape(d, _BINS)
    peaks = shares - np.sqrt(shares * (weights * weights).sum())  # Less a standard error.
    left, right = np.maximum.accumulate(peaks, 1), np.maximum.accumulate(peaks[:, ::-1], 1)
    return np.maximum(np.minimum(left, right[:, ::-1]), shares).sum(axis=1)


def _independent_axes(whitened: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """An orthogonal matrix whose columns are directions in which the rows are far from normal."""
    weighted, lengths = whitened * weights[:, None], (whitened * whitened).sum(axis=1)
    axes = np.linalg.eigh(inner(weighted * lengths[:, None], whitened))[1]
    for _ in range(_ICA_STEPS):
        values = np.tanh(product(whitened, axes))
        slopes = 1 - np.einsum("i,ij,ij->j", weights, values, values)
        left, _, right = np.linalg.svd(inner(weighted, values) - axes * slopes)
        axes = left @ right
    return axes
