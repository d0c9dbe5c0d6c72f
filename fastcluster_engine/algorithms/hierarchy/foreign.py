"""Distances under the metrics that only SciPy has."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

_STEP = 2**24
"""Values compared between chances for Ctrl-C."""


def fitted_metric(rows: np.ndarray, metric: str) -> Callable[..., np.ndarray]:
    """SciPy's `cdist`. Left to itself, it would fit two of its metrics anew to each call's rows."""
    from scipy.spatial.distance import cdist

    (n, d), fitted = rows.shape, {}
    if metric.lower() in ("seuclidean", "se", "s"):
        fitted["V"] = rows.var(axis=0, ddof=1, dtype=np.float64)
    elif metric.lower() in ("mahalanobis", "mahal", "mah"):
        if n <= d:
            raise ValueError(f"The Mahalanobis distance needs more than {d} rows, and X has {n}.")
        fitted["VI"] = np.linalg.inv(np.atleast_2d(np.cov(rows.T))).T
    return partial(cdist, metric=metric, **fitted)


def condensed(rows: np.ndarray, metric: Any) -> np.ndarray:
    """SciPy's `pdist`, which for a named metric could not be interrupted."""
    from scipy.spatial.distance import pdist

    step = max(1, _STEP // rows.size)
    if step >= len(rows) or not isinstance(metric, str):
        return pdist(rows, metric)
    n, measure, at = len(rows), fitted_metric(rows, metric), 0
    distances = np.empty(n * (n - 1) // 2)
    for start in range(0, n, step):
        for i, line in enumerate(measure(rows[start : start + step], rows[start:]), 1):
            distances[at : at + len(line) - i], at = line[i:], at + len(line) - i
    return distances
