"""How well clusters agree with known classes. Each score takes `(labels_true, labels_pred)`.

The adjusted Rand index is from Hubert and Arabie, "Comparing partitions" (1985), and adjusted
mutual information from Vinh, Epps and Bailey, "Information theoretic measures for clusterings
comparison" (2010).
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array, csr_matrix

from fastcluster_engine.estimators.sklearn_private import NON_NEGATIVE, StrOptions, validating
from fastcluster_engine.memory import require_memory
from fastcluster_engine.metrics.contingency import Contingency
from fastcluster_engine.metrics.hypergeometric import expected_information

_AVERAGES: dict[str, Callable[[float, float], float]] = {
    "arithmetic": lambda a, b: (a + b) / 2,
    "geometric": lambda a, b: math.sqrt(a * b),
    "min": min,
    "max": max,
}
_checks_average = validating(average_method=[StrOptions(set(_AVERAGES))])


class PairScores(NamedTuple):
    """Scores of the decisions to put two rows in one cluster."""

    precision: float
    recall: float
    f: float


@validating(eps=[NON_NEGATIVE, None], sparse=["boolean"])
def contingency_matrix(
    labels_true: Any,
    labels_pred: Any,
    *,
    eps: float | None = None,
    sparse: bool = False,
    dtype: Any = np.int64,
) -> Any:
    """The number of rows in each class and cluster.

    Parameters
    ----------
    labels_true, labels_pred : array-like of shape (n_samples,)
        Each row's known class and its cluster, as any hashable values.
    eps : float, optional
        Added to every cell of a dense table.
    sparse : bool, default=False
        Return a CSR matrix.
    dtype : numeric type, default=numpy.int64
        The type of the counts.

    Returns
    -------
    ndarray or CSR matrix of shape (n_classes, n_clusters)
        Classes and clusters are in sorted order.

    Examples
    --------
    >>> contingency_matrix(["a", "a", "b"], [1, 0, 0]).tolist()
    [[1, 1], [1, 0]]
    """
    if eps is not None and sparse:
        raise ValueError("Cannot set 'eps' when sparse=True")
    table = Contingency.of(labels_true, labels_pred)
    if sparse:
        return csr_matrix(
            (table.counts.astype(dtype), (table.classes, table.clusters)), table.shape
        )
    size = math.prod(table.shape) * np.dtype(dtype).itemsize
    require_memory(size, "A table of {:,} x {:,} cells".format(*table.shape), "Pass sparse=True.")
    matrix = np.zeros(table.shape, dtype)
    matrix[table.classes, table.clusters] = table.counts
    return matrix if eps is None else matrix + eps


def purity_score(labels_true: Any, labels_pred: Any) -> float:
    """The share of rows that are of their cluster's commonest class.

    Parameters
    ----------
    labels_true, labels_pred : array-like of shape (n_samples,)
        Each row's known class and its cluster, as any hashable values.

    Returns
    -------
    float
        From 0 to 1. By chance alone, it rises with the number of clusters.
    """
    return _purity(Contingency.of(labels_true, labels_pred))


def clustering_accuracy(labels_true: Any, labels_pred: Any) -> float:
    """The share of rows that are right when clusters are best matched one-to-one to classes.

    The matching takes time quadratic in the number of classes.

    Parameters
    ----------
    labels_true, labels_pred : array-like of shape (n_samples,)
        Each row's known class and its cluster, as any hashable values.

    Returns
    -------
    float
        From 0 to 1. Chance alone gives more than 0.
    """
    return _accuracy(Contingency.of(labels_true, labels_pred))


def rand_score(labels_true: Any, labels_pred: Any) -> float:
    """The share of pairs of rows that both labellings put together, or both put apart.

    Parameters
    ----------
    labels_true, labels_pred : array-like of shape (n_samples,)
        Each row's known class and its cluster, as any hashable values.

    Returns
    -------
    float
        From 0 to 1. By chance alone, it rises with the number of clusters.
    """
    return _rand(Contingency.of(labels_true, labels_pred))


def adjusted_rand_score(labels_true: Any, labels_pred: Any) -> float:
    """The Rand index, scaled so that chance gives 0 and agreement gives 1.

    Parameters
    ----------
    labels_true, labels_pred : array-like of shape (n_samples,)
        Each row's known class and its cluster, as any hashable values.

    Returns
    -------
    float
        At most 1, and negative for less agreement than chance gives.
    """
    return _adjusted_rand(Contingency.of(labels_true, labels_pred))


@validating(beta=[NON_NEGATIVE])
def pair_precision_recall_f(labels_true: Any, labels_pred: Any, *, beta: float = 1.0) -> PairScores:
    """Precision, recall and F of the decisions to put two rows in one cluster.

    Precision is the share of pairs in one cluster that are of one class, and recall the share of
    pairs of one class that are in one cluster. A share of no pairs is 0, unless neither labelling
    has any.

    Parameters
    ----------
    labels_true, labels_pred : array-like of shape (n_samples,)
        Each row's known class and its cluster, as any hashable values.
    beta : float, default=1.0
        In F, recall counts this many times as much as precision.

    Returns
    -------
    PairScores
        A named tuple of `precision`, `recall` and `f`, each from 0 to 1.
    """
    return _pair_scores(Contingency.of(labels_true, labels_pred), float(beta))


@_checks_average
def normalized_mutual_info_score(
    labels_true: Any, labels_pred: Any, *, average_method: str = "arithmetic"
) -> float:
    """The mutual information over an average of the two entropies.

    Parameters
    ----------
    labels_true, labels_pred : array-like of shape (n_samples,)
        Each row's known class and its cluster, as any hashable values.
    average_method : {"arithmetic", "geometric", "min", "max"}, default="arithmetic"
        How the two entropies are averaged.

    Returns
    -------
    float
        From 0 to 1. By chance alone, it rises with the number of clusters.
    """
    return _information(Contingency.of(labels_true, labels_pred), average_method, adjust=False)


@_checks_average
def adjusted_mutual_info_score(
    labels_true: Any, labels_pred: Any, *, average_method: str = "arithmetic"
) -> float:
    """The mutual information, scaled so that chance gives 0 and agreement gives 1.

    Parameters
    ----------
    labels_true, labels_pred : array-like of shape (n_samples,)
        Each row's known class and its cluster, as any hashable values.
    average_method : {"arithmetic", "geometric", "min", "max"}, default="arithmetic"
        How the two entropies are averaged.

    Returns
    -------
    float
        At most 1, and negative for less agreement than chance gives.
    """
    return _information(Contingency.of(labels_true, labels_pred), average_method, adjust=True)


def compare(labels_true: Any, labels_pred: Any) -> dict[str, float]:
    """Every external score, with its default settings, from one pass over the labels.

    Parameters
    ----------
    labels_true, labels_pred : array-like of shape (n_samples,)
        Each row's known class and its cluster, as any hashable values.

    Returns
    -------
    dict
        "purity", "accuracy", "nmi", "ami", "rand", "adjusted_rand", "pair_precision", "pair_recall"
        and "pair_f".

    Examples
    --------
    >>> compare(["a", "a", "b", "b"], [0, 0, 0, 1])["purity"]
    0.75
    """
    table = Contingency.of(labels_true, labels_pred)
    pairs = _pair_scores(table, 1.0)
    return {
        "purity": _purity(table),
        "nmi": _information(table, "arithmetic", adjust=False),
        "ami": _information(table, "arithmetic", adjust=True),
        "rand": _rand(table),
        "adjusted_rand": _adjusted_rand(table),
        "pair_precision": pairs.precision,
        "pair_recall": pairs.recall,
        "pair_f": pairs.f,
        "accuracy": _accuracy(table),
    }


def _share(part: float, whole: float) -> float:
    return part / whole if whole else 1.0


def _purity(table: Contingency) -> float:
    commonest = np.zeros(table.shape[1], np.int64)
    np.maximum.at(commonest, table.clusters, table.counts)
    return _share(int(commonest.sum()), table.total)


def _accuracy(table: Contingency) -> float:
    from scipy.sparse.csgraph import min_weight_full_bipartite_matching

    if table.matching:
        return 1.0
    few, many = table.classes, table.clusters
    if table.shape[0] > table.shape[1]:
        few, many = many, few
    height, width = sorted(table.shape)
    # Each label on the smaller side gets a dummy partner of weight 0, so that a full matching
    # exists. Every weight is then raised by one, since SciPy reads a zero as no edge.
    own = np.arange(height)
    weights = np.concatenate((table.counts + 1.0, np.ones(height)))
    graph = csr_array((weights, (np.concatenate((few, own)), np.concatenate((many, own + width)))))
    matched = graph[min_weight_full_bipartite_matching(graph, maximize=True)]
    return (int(matched.sum()) - height) / table.total


def _rand(table: Contingency) -> float:
    agreed = table.pairs.true_positives + table.pairs.true_negatives
    return _share(agreed, table.total * (table.total - 1) // 2)


def _adjusted_rand(table: Contingency) -> float:
    tp, fp, fn, tn = table.pairs
    return _share(2 * (tp * tn - fn * fp), (tp + fn) * (fn + tn) + (tp + fp) * (fp + tn))


def _pair_scores(table: Contingency, beta: float) -> PairScores:
    tp, fp, fn, _ = table.pairs
    if not tp:
        return PairScores(*[float(table.matching)] * 3)
    hits = (1 + beta**2) * tp
    return PairScores(tp / (tp + fp), tp / (tp + fn), hits / (hits + beta**2 * fn + fp))


def _information(table: Contingency, average_method: str, adjust: bool) -> float:
    if table.matching:
        return 1.0
    # One label tells nothing. With a label for each row, every shuffle tells the same.
    if min(table.shape) == 1 or (adjust and max(table.shape) == table.total):
        return 0.0
    n, a, b = table.total, table.class_sizes, table.cluster_sizes
    by_chance = a[table.classes] / n * b[table.clusters]
    mutual = max(0.0, float((table.counts * np.log(table.counts / by_chance)).sum()) / n)
    most = _AVERAGES[average_method](_entropy(a / n), _entropy(b / n))
    expected = _expected_information(a, b, n) if adjust else 0.0
    return min(1.0, (mutual - expected) / (most - expected))


def _entropy(shares: np.ndarray) -> float:
    return -float((shares * np.log(shares)).sum())


def _expected_information(class_sizes: np.ndarray, cluster_sizes: np.ndarray, n: int) -> float:
    """Only sizes matter, and n rows have fewer than sqrt(2n) different ones."""
    sizes, repeats = np.unique(cluster_sizes, return_counts=True)
    classes = zip(*np.unique(class_sizes, return_counts=True), strict=True)
    return float(sum(times * expected_information(a, sizes, repeats, n) for a, times in classes))
