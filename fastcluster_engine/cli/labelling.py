"""What a fitted model says of each row."""

from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from scipy import sparse

from fastcluster_engine.algorithms.distances.scipy_metrics import Measure, fitted_metric
from fastcluster_engine.cli import rows
from fastcluster_engine.cli.dataset import Dataset
from fastcluster_engine.cli.rows import Change, Rows

_RESPONSIBILITIES_HELD = 2**23
"""The most (row, component) probabilities in memory at a time."""
_SCIPY_NAMES = {"manhattan": "cityblock", "l1": "cityblock", "l2": "euclidean"}


@dataclass(frozen=True)
class Assignment:
    """Each kept row's cluster, or -1 if it was trimmed, and how well it belongs there."""

    labels: np.ndarray
    measure: str
    values: np.ndarray
    centres: np.ndarray
    """In the model's space."""


def label(model: Any, data: Dataset, centres: np.ndarray | None, trained: bool) -> Assignment:
    """`centres` are a hierarchy's, if known. `trained`: it was fitted on these very rows."""
    if hasattr(model, "assign"):
        labels, distances = model.assign(data.X)
        return Assignment(labels, "distance", distances, model.cluster_centers_)
    if hasattr(model, "predict_proba"):
        return _by_responsibility(model, data.X)
    return _by_tree(model, data, centres, trained)


def _by_tree(model: Any, data: Dataset, centres: np.ndarray | None, trained: bool) -> Assignment:
    if centres is None:
        centres = cluster_means(model.training_rows_, model.labels_, model.n_clusters_)
    labels = model.labels_ if trained else model.predict(data.X)
    measure = _measure(model.training_rows_, model.metric)
    found = rows.mapped(lambda span, X: _distances(X, labels[span], centres, measure), data.X)
    return Assignment(labels, "distance", np.concatenate(list(found)), centres)


def _measure(known: np.ndarray, metric: str) -> Measure | None:
    """The metric as it was fitted on the `known` rows; None for the Euclidean."""
    if metric == "euclidean":  # Importing SciPy's metrics takes longer than most trees do.
        return None
    return fitted_metric(known, _SCIPY_NAMES.get(metric, metric))


def _distances(
    X: np.ndarray, labels: np.ndarray, centres: np.ndarray, measure: Measure | None
) -> np.ndarray:
    """From each row to its cluster's centre."""
    if measure is None:
        return np.linalg.norm(X - centres[labels], axis=1)
    order, distances = np.argsort(labels, kind="stable"), np.empty(len(X))
    clusters, firsts = np.unique(labels[order], return_index=True)
    for cluster, members in zip(clusters, np.split(order, firsts[1:]), strict=True):
        distances[members] = measure(X[members], centres[[cluster]])[:, 0]
    return distances


def cluster_means(X: Rows, labels: np.ndarray, k: int, change: Change = np.asarray) -> np.ndarray:
    """The mean of each cluster's rows, NaN if it has none. A label of -1 is in no cluster."""

    def totals(span: slice, block: np.ndarray) -> np.ndarray:
        n = len(block)
        members = sparse.csc_array((np.ones(n), labels[span] + 1, np.arange(n + 1)), (k + 1, n))
        return members @ change(block).astype(np.float64, copy=False)

    sums = reduce(np.add, rows.mapped(totals, X))
    with np.errstate(invalid="ignore"):
        return (sums / np.bincount(labels + 1, minlength=k + 1)[:, None])[1:]


def _by_responsibility(model: Any, X: Rows) -> Assignment:
    labels, probabilities = np.empty(len(X), np.int32), np.empty(len(X))
    step = max(1, _RESPONSIBILITIES_HELD // model.n_components)
    for span, block in rows.blocks(X):
        for first in range(0, len(block), step):
            shares = model.predict_proba(block[first : first + step])
            best = shares.argmax(axis=1)
            labels[span][first : first + step] = best
            probabilities[span][first : first + step] = shares[np.arange(len(best)), best]
    return Assignment(labels, "probability", probabilities, model.means_)
