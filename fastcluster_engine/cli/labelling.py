"""What a fitted model says of each row."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from fastcluster_engine.algorithms.distances.scipy_metrics import Measure, fitted_metric
from fastcluster_engine.cli import earth, rows
from fastcluster_engine.cli.dataset import Dataset
from fastcluster_engine.cli.fitting import limits_sizes
from fastcluster_engine.cli.rows import Change, Rows

_RESPONSIBILITIES_HELD = 2**23
"""The most (row, component) probabilities in memory at a time."""
SCIPY_NAMES = {"manhattan": "cityblock", "l1": "cityblock", "l2": "euclidean"}


@dataclass(frozen=True)
class Assignment:
    """Each kept row's cluster among `k`, or -1 for noise, and how well it belongs there."""

    labels: np.ndarray
    k: int
    measures: dict[str, np.ndarray]
    centres: np.ndarray | None = None
    """In the model's space, if distances were measured from them."""


def label(model: Any, data: Dataset, centres: np.ndarray | None, trained: bool) -> Assignment:
    """`centres` are a hierarchy's, if known. `trained`: it was fitted on these very rows."""
    if trained and limits_sizes(model):
        centres = model.cluster_centers_.astype(np.float64)
        return _measured(data, model.labels_, centres, _measure(centres, model.metric))
    if hasattr(model, "assign"):
        (labels, distances), centres = model.assign(data.X), model.cluster_centers_
        return Assignment(labels, len(centres), {"distance": distances}, centres)
    if hasattr(model, "predict_proba"):
        return _by_responsibility(model, data.X)
    labels = model.labels_ if trained else model.predict(data.X)
    if hasattr(model, "n_clusters_"):
        return _by_tree(model, data, centres, labels)
    return Assignment(labels, int(model.labels_.max()) + 1, _densities(model) if trained else {})


def _densities(model: Any) -> dict[str, np.ndarray]:
    """What a fit found of its own rows. The mean of a cluster of any shape may be far from all."""
    if hasattr(model, "outlier_scores_"):
        return {"probability": model.probabilities_, "outlier_score": model.outlier_scores_}
    return {"core": core_rows(model)} if hasattr(model, "core_sample_indices_") else {}


def core_rows(model: Any) -> np.ndarray:
    """Whether each row of a DBSCAN fit is core."""
    core = np.zeros(len(model.labels_), bool)
    core[model.core_sample_indices_] = True
    return core


def _by_tree(
    model: Any, data: Dataset, centres: np.ndarray | None, labels: np.ndarray
) -> Assignment:
    if centres is None:
        centres = cluster_means(model.training_rows_, model.labels_, model.n_clusters_)
    return _measured(data, labels, centres, _measure(model.training_rows_, model.metric))


def _measured(
    data: Dataset, labels: np.ndarray, centres: np.ndarray, measure: Measure | None
) -> Assignment:
    found = rows.mapped(lambda span, X: _distances(X, labels[span], centres, measure), data.X)
    return Assignment(labels, len(centres), {"distance": np.concatenate(list(found))}, centres)


def _measure(known: np.ndarray, metric: str) -> Measure | None:
    """The metric as it was fitted on the `known` rows; None for the Euclidean."""
    if metric == "euclidean":  # Importing SciPy's metrics takes longer than most trees do.
        return None
    return fitted_metric(known, SCIPY_NAMES.get(metric, metric))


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

    def totals(span: slice, block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        n, own = len(block), labels[span] + 1
        met, own = np.unique(own, return_inverse=True) if k > n else (np.arange(k + 1), own)
        members = sparse.csc_array((np.ones(n), own, np.arange(n + 1)), (len(met), n))
        return met, members @ change(block).astype(np.float64, copy=False)

    sums = np.zeros((k + 1, change(np.zeros((1, X.shape[1]))).shape[1]))
    for met, part in rows.mapped(totals, X):
        sums[met] += part
    with np.errstate(invalid="ignore"):
        return (sums / np.bincount(labels + 1, minlength=k + 1)[:, None])[1:]


def original_means(data: Dataset, labels: np.ndarray, k: int, metric: str) -> np.ndarray:
    """`cluster_means` in the columns' own units. Those of places are taken on the globe."""
    if metric == "haversine":
        return data.recipe.undo(earth.above(cluster_means(data.X, labels, k, earth.points)))
    if data.overwritten is not None:
        return data.recipe.undo(cluster_means(data.overwritten, labels, k))
    return cluster_means(data.raw, labels, k, data.recipe.filled)


def _by_responsibility(model: Any, X: Rows) -> Assignment:
    labels, (probabilities, densities) = np.empty(len(X), np.int32), np.empty((2, len(X)))
    step = max(1, _RESPONSIBILITIES_HELD // model.n_components)
    for span, block in rows.blocks(X):
        densities[span] = model.score_samples(block)
        for first in range(0, len(block), step):
            shares = model.predict_proba(block[first : first + step])
            best = shares.argmax(axis=1)
            labels[span][first : first + step] = best
            probabilities[span][first : first + step] = shares[np.arange(len(best)), best]
    measures = {"probability": probabilities, "log_density": densities}
    return Assignment(labels, model.n_components, measures, model.means_)
