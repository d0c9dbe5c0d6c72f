"""Distances under the metrics that only SciPy or scikit-learn has."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from fastcluster_engine.algorithms.distances.strips import upper_strips

_MIN_EIGENVALUE_SHARE = 1e-13
"""An eigenvalue of the correlations below this share of the greatest is rounding."""

Measure = Callable[..., np.ndarray]
"""The matrix of distances between two sets of rows."""


def fitted(rows: np.ndarray, metric: Any) -> dict[str, np.ndarray]:
    """The options of two metrics, which SciPy would otherwise fit anew to each call's rows."""
    (n, d), name = rows.shape, metric.lower() if isinstance(metric, str) else None
    if name in ("seuclidean", "se", "s"):
        return {"V": _variances(rows)}
    if name in ("mahalanobis", "mahal", "mah"):
        if n <= d:
            raise ValueError(f"The Mahalanobis distance needs more than {d} rows, and X has {n}.")
        # The pseudo-inverse measures within the rows' span, where a column is a sum of others.
        scales = np.outer(deviations := np.sqrt(_variances(rows)), deviations)
        correlations = np.atleast_2d(np.cov(rows.T - rows[0, :, None].astype(np.float64))) / scales
        return {"VI": np.linalg.pinv(correlations, _MIN_EIGENVALUE_SHARE, hermitian=True) / scales}
    return {}


def _variances(rows: np.ndarray) -> np.ndarray:
    """Each column's, or one for a constant column, which then adds nothing to a distance."""
    varies = (rows != rows[0]).any(axis=0)
    return np.where(varies, rows.var(axis=0, ddof=1, dtype=np.float64), 1.0)


def fitted_metric(rows: np.ndarray, metric: Any) -> Measure:
    """SciPy's `cdist`, with the options that it would take from these rows."""
    from scipy.spatial.distance import cdist

    return partial(cdist, metric=metric, **fitted(rows, metric))


def strips(rows: Any, measure: Measure, threads: int | None) -> Iterator[np.ndarray]:
    """The upper strips of the matrix of distances."""

    def fill(strip: np.ndarray, start: int, stop: int) -> None:
        later = rows[-strip.shape[1] :]
        strip[start:stop] = measure(later[start:stop], later)

    return upper_strips(fill, rows.shape[0], rows.shape[1] + 4, threads)


def condensed(rows: np.ndarray, metric: Any, threads: int | None) -> np.ndarray:
    """SciPy's `pdist`, which for a named metric would use one thread and could not be stopped."""
    from scipy.spatial.distance import pdist

    if not isinstance(metric, str):
        return pdist(rows, metric)
    distances, at = np.empty(len(rows) * (len(rows) - 1) // 2), 0
    for strip in strips(rows, fitted_metric(rows, metric), threads):
        for i, line in enumerate(strip, 1):
            distances[at : at + len(line) - i], at = line[i:], at + len(line) - i
    return distances
