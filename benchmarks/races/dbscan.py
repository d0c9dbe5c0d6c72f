"""DBSCAN with `min_samples` 10."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
from sklearn import cluster
from sklearn.preprocessing import normalize

from benchmarks.timing import Row, timed
from benchmarks.workloads import noisy, tokens
from fastcluster_engine import DBSCAN

MIN_SAMPLES = 10
SHAPES: dict[str, tuple[Callable[[], np.ndarray], float, float]] = {
    "1M x 2": (lambda: noisy(1_000_000, 2), 0.1, 2),
    "300k x 5": (lambda: noisy(300_000, 5), 0.9, 2),
    "50k x 32": (lambda: noisy(50_000, 32), 6.0, 6),
    "tokens": (lambda: normalize(tokens(50_000)), 1.0, 10),
}
"""The rows, eps and the target."""


def fast_peers(X: np.ndarray, eps: float, min_samples: int) -> dict[str, Callable[[], Any]]:
    """Those that can beat scikit-learn on this shape."""
    jobs: dict[str, Callable[[], Any]] = {}
    if 2 <= X.shape[1] <= 20 and find_spec("dbscan"):
        import dbscan

        jobs["dbscan"] = partial(dbscan.DBSCAN, np.ascontiguousarray(X, float), eps, min_samples)
    if X.shape[1] > 5 and len(X) <= 100_000 and find_spec("sklearnex"):  # It measures all pairs.
        from sklearnex import cluster as onedal

        jobs["oneDAL"] = partial(onedal.DBSCAN(eps, min_samples=min_samples).fit, X)
    return jobs


def race(name: str) -> Row:
    rows, eps, target = SHAPES[name]
    X, options = rows(), {"eps": eps, "min_samples": MIN_SAMPLES}
    doubles = X.astype(np.float64)
    ours = timed(lambda: DBSCAN(**options, backend="cpu").fit(X))
    right = timed(lambda: cluster.DBSCAN(**options, n_jobs=-1).fit(doubles), warm_up=tuple)
    seconds, cores = {"scikit-learn": right.seconds}, right.result.core_sample_indices_
    np.testing.assert_array_equal(ours.result.core_sample_indices_, cores)
    np.testing.assert_array_equal(ours.result.labels_[cores], right.result.labels_[cores])
    np.testing.assert_array_equal(ours.result.labels_ < 0, right.result.labels_ < 0)
    seconds |= {peer: timed(job).seconds for peer, job in fast_peers(X, eps, MIN_SAMPLES).items()}
    check = f"scikit-learn's cores ({len(cores) / len(X):.0%}) and noise"
    return Row(name, ours.seconds, seconds, target, check)


JOBS = {name: partial(race, name) for name in SHAPES}
