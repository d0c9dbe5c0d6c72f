"""Scores of a clustering, beside scikit-learn's."""

from collections.abc import Callable
from functools import partial

import numpy as np
from sklearn import metrics as theirs

from benchmarks.timing import Row, timed
from benchmarks.workloads import gaussians
from fastcluster_engine import KMeans, metrics


def _labellings(n: int, k: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    true = rng.integers(k, size=n)
    return true, np.where(rng.random(n) < 0.7, true, rng.integers(k, size=n))


def _clustered(n: int, d: int, k: int, dtype: str = "float32") -> tuple[np.ndarray, np.ndarray]:
    X = gaussians(n, d, k, dtype=dtype)
    return X, KMeans(k, random_state=0).fit_predict(X)


def _race(job: str, name: str, make: Callable[[], tuple], target: float, **options: str) -> Row:
    given = make()
    ours = timed(partial(getattr(metrics, name), *given, **options))
    peer = timed(partial(getattr(theirs, name), *given))
    error = abs(ours.result / peer.result - 1)
    assert error < 1e-4
    return Row(job, ours.seconds, {"scikit-learn": peer.seconds}, target, f"differs by {error:.0e}")


def _silhouette(dtype: str, shuffled: bool) -> Row:
    """Shuffled labels are the worst case, since no cluster can be ruled out."""
    X, labels = _clustered(30_000, 64, 20, dtype)
    labels = np.random.default_rng(0).permutation(labels) if shuffled else labels
    job = f"silhouette, 30k x 64 {dtype}" + ", shuffled labels" * shuffled
    return _rows(job, "silhouette_score", lambda: (X, labels), 25)


_rows = partial(_race, backend="cpu")
_MANY, _TALL = partial(_labellings, 5_000_000, 100), partial(_clustered, 1_000_000, 16, 100)
JOBS = {
    "silhouette": partial(_silhouette, "float32", False),
    "silhouette-float64": partial(_silhouette, "float64", False),
    "shuffled": partial(_silhouette, "float32", True),
    "shuffled-float64": partial(_silhouette, "float64", True),
    "ari": partial(_race, "ARI, 5M labels", "adjusted_rand_score", _MANY, 25),
    "nmi": partial(_race, "NMI, 5M labels", "normalized_mutual_info_score", _MANY, 25),
    "ami": partial(
        _race,
        "AMI, 200k labels",
        "adjusted_mutual_info_score",
        partial(_labellings, 200_000, 100),
        2,
    ),
    "calinski": partial(_rows, "Calinski-Harabasz, 1M x 16", "calinski_harabasz_score", _TALL, 2),
    "davies": partial(_rows, "Davies-Bouldin, 1M x 16", "davies_bouldin_score", _TALL, 2),
}
