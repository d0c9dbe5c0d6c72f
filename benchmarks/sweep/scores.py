"""The metrics. Where scikit-learn lacks the name, the peer is put together from what it has."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import pdist
from sklearn.metrics import cluster as theirs

from benchmarks.script import distances, means
from benchmarks.sweep.case import Call, Jobs
from fastcluster_engine import metrics


def _inertia(X: Any, labels: np.ndarray) -> float:
    return np.square(distances(rows := np.asarray(X), means(rows, labels), labels)).sum()


def _diameters(X: Any, labels: np.ndarray) -> list[float]:
    return [pdist(np.asarray(X)[labels == label]).max(initial=0) for label in np.unique(labels)]


def _table(true: np.ndarray, found: np.ndarray) -> Any:
    return theirs.contingency_matrix(true, found, sparse=True)


_COMPOSED: dict[str, Callable[..., Any]] = {
    "inertia": _inertia,
    "signal_to_variance_ratio": theirs.calinski_harabasz_score,
    "evaluate": lambda *given: (
        theirs.calinski_harabasz_score(*given),
        theirs.davies_bouldin_score(*given),
    ),
    "describe_clusters": _diameters,
    "purity_score": lambda *given: _table(*given).max(axis=0).sum(),
    "clustering_accuracy": lambda *given: linear_sum_assignment(_table(*given).toarray(), True),
    "pair_precision_recall_f": theirs.pair_confusion_matrix,
    "compare": theirs.adjusted_mutual_info_score,
}


def _score(name: str, external: bool, X: Any, k: int) -> Jobs:
    labels, others = np.random.default_rng(0).integers(k, size=(2, len(X)))
    scores = {
        "ours": getattr(metrics, name),
        "scikit-learn": _COMPOSED.get(name) or getattr(theirs, name),
    }
    return {who: partial(f, others if external else X, labels) for who, f in scores.items()}


def _call(name: str) -> Call:
    if getattr(metrics, name).__module__.endswith(".external"):
        chance = name in ("adjusted_mutual_info_score", "compare")
        return Call(
            partial(_score, name, True),
            1,
            lambda n, _, k: n * (1 + chance * k) / 7e6,
            widest=1,
            forms=("int64",),
        )
    jobs = partial(_score, name, False)
    if name.startswith("silhouette"):
        return Call(jobs, 2, lambda n, d, _: n * n * (d + 200) / 5e10, 200, 1000)
    if name == "describe_clusters":
        return Call(jobs, 2, lambda n, d, k: n * n * (d + 8) / k / 5e9 + n * k / 1e9, 200, 1000)
    return Call(jobs, 1, lambda n, d, k: n * (k + 10 * d) / 5e8)


CALLS = {f"metrics.{name}": _call(name) for name in metrics.__all__}
