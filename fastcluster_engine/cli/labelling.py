"""What a fitted model says of each row."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from fastcluster_engine.cli import rows
from fastcluster_engine.cli.dataset import Dataset
from fastcluster_engine.cli.rows import Change, Rows

_RESPONSIBILITIES = 2**23
"""How many are held at a time."""
_SCIPY_NAMES = {"manhattan": "cityblock", "l1": "cityblock", "l2": "euclidean"}


@dataclass(frozen=True)
class Labelling:
    """Each kept row's cluster, or -1 if it was trimmed, and how well it belongs there."""

    labels: np.ndarray
    measure: str
    values: np.ndarray
    centres: np.ndarray
    """In the model's space."""


def label(model: Any, data: Dataset, centres: np.ndarray | None, trained: bool) -> Labelling:
    """`centres` are a hierarchy's, if known. `trained`: it was fitted on these very rows."""
    if hasattr(model, "assign"):
        labels, distances = model.assign(data.X)
        return Labelling(labels, "distance", distances, model.cluster_centers_)
    if hasattr(model, "predict_proba"):
        return _by_responsibility(model, data.X)
    return _by_tree(model, data, centres, trained)


def _by_tree(model: Any, data: Dataset, centres: np.ndarray | None, trained: bool) -> Labelling:
    from scipy.spatial.distance import cdist

    if centres is None:
        centres = cluster_means(model.training_rows_, model.labels_, model.n_clusters_)
    labels = model.labels_ if trained else model.predict(data.X)
    metric, distances = _SCIPY_NAMES.get(model.metric, model.metric), np.empty(len(labels))
    for span, block in rows.blocks(data.X):
        order = np.argsort(labels[span], kind="stable")
        clusters, firsts = np.unique(labels[span][order], return_index=True)
        for cluster, members in zip(clusters, np.split(order, firsts[1:]), strict=True):
            distances[span][members] = cdist(block[members], centres[[cluster]], metric)[:, 0]
    return Labelling(labels, "distance", distances, centres)


def cluster_means(X: Rows, labels: np.ndarray, k: int, change: Change = np.asarray) -> np.ndarray:
    """The mean of each cluster's rows, NaN if it has none. A label of -1 is in no cluster."""
    sums = np.zeros((k + 1, X.shape[1]))
    for span, block in rows.blocks(X):
        n = len(block)
        members = sparse.csc_array((np.ones(n), labels[span] + 1, np.arange(n + 1)), (k + 1, n))
        sums += members @ change(block).astype(np.float64, copy=False)
    with np.errstate(invalid="ignore"):
        return (sums / np.bincount(labels + 1, minlength=k + 1)[:, None])[1:]


def _by_responsibility(model: Any, X: Rows) -> Labelling:
    labels, probabilities = np.empty(len(X), np.int32), np.empty(len(X))
    step = max(1, _RESPONSIBILITIES // model.n_components)
    for span, block in rows.blocks(X):
        for first in range(0, len(block), step):
            shares = model.predict_proba(block[first : first + step])
            best = shares.argmax(axis=1)
            labels[span][first : first + step] = best
            probabilities[span][first : first + step] = shares[np.arange(len(best)), best]
    return Labelling(labels, "probability", probabilities, model.means_)
