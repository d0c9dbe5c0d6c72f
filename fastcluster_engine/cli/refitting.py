"""Whether a fit's clusters come back when it is repeated on halves of the summary's sample."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

import fastcluster_engine as engine
from fastcluster_engine.cli.dataset import Dataset
from fastcluster_engine.cli.fitting import Fitted, limits_sizes
from fastcluster_engine.cli.labelling import SCIPY_NAMES
from fastcluster_engine.model_selection.stability import stability

# These change seeded verdicts. They hold all of the refits to about 50 ms.
_MOST_ROWS, _MOST_TREE_ROWS = 2000, 1000
_FEWEST_ROWS, _ROWS_OF_EACH = 500, 30
"""Halves of a smaller sample, or of one with fewer for each cluster, would differ by chance."""
_MOST_PRODUCTS, _MOST_TREE_PRODUCTS = 2.5e6, 2e8
"""The most multiplications in one pass over the sample, and in the distances of all its pairs."""
_STARTS, _ITERATIONS = 3, 20
"""Of k-means, which one unlucky start must not make unstable."""
_LINKAGES = "ward", "complete", "average", "weighted"
"""The others follow chains of near rows, which halving breaks."""


def stability_of(data: Dataset, fitted: Fitted, labels: np.ndarray, sizes: np.ndarray) -> float:
    """That of the clusters whose size is not given as 0. NaN if it is costly or meaningless."""
    if (choice := fitted.choice) is not None:
        return float(choice.table["stability"][choice.table["k"] == choice.k][0])
    k, rng = int(np.count_nonzero(sizes)), np.random.default_rng(data.options.seed)
    settings = {"random_state": rng, "backend": data.options.backend, "n_threads": 1}
    refit, most = _method_of(fitted.model, k, data.X.shape[1], settings)
    own = labels[data.sampled]
    chosen = np.sort(rng.permutation(np.flatnonzero((own >= 0) & (sizes[own] > 0)))[: int(most)])
    if len(chosen) < min(sizes.sum(), max(_ROWS_OF_EACH * k, _FEWEST_ROWS)):
        return math.nan
    X = data.recipe.apply(data.sample[chosen]).astype(data.X.dtype)
    try:
        with warnings.catch_warnings(action="ignore"):  # They would be about these rows only.
            return float(stability(own[None, chosen], lambda half: refit(X[half])[None], rng)[0])
    except ValueError:  # Half of the rows may have a singular covariance where all had none.
        return math.nan


def _method_of(
    model: Any, k: int, width: int, settings: dict[str, Any]
) -> tuple[Callable[[np.ndarray], np.ndarray], float]:
    """What labels rows by the model's method, and the most rows that it can afford.

    None of them needs a kernel that a large fit has not compiled. So k-means has a callback, as in
    the commands, and the tree is SciPy's.
    """

    def by_tree(X: np.ndarray) -> np.ndarray:
        from scipy.cluster.hierarchy import fcluster, linkage

        tree = linkage(X, model.linkage, SCIPY_NAMES.get(model.metric, model.metric))
        return np.asarray(fcluster(tree, k, "maxclust"))

    if hasattr(model, "covariance_type"):
        kind = model.covariance_type
        mixture = engine.GaussianMixture(
            k, covariance_type=kind, reg_covar=model.reg_covar, **settings
        )
        products = k * width * (width if kind in ("full", "tied") else 2)
        return mixture.fit_predict, min(_MOST_ROWS, _MOST_PRODUCTS / products)
    if hasattr(model, "cluster_centers_") and not limits_sizes(model):
        means = engine.KMeans(
            k, metric=model.metric, n_init=_STARTS, max_iter=_ITERATIONS, **settings
        )
        means.set_params(callback=lambda _: False)
        return means.fit_predict, min(_MOST_ROWS, _MOST_PRODUCTS / (k * width))
    if getattr(model, "linkage", None) not in _LINKAGES:
        return by_tree, 0
    return by_tree, min(_MOST_TREE_ROWS, math.sqrt(_MOST_TREE_PRODUCTS / width))
