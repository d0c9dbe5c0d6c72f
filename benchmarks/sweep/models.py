"""Gaussian mixtures and PCA."""

from functools import partial
from typing import Any

from sklearn.decomposition import IncrementalPCA
from sklearn.mixture import GaussianMixture

import fastcluster_engine as ours
from benchmarks.sweep.case import Call, Jobs, fitted, methods

_EM = {"max_iter": 5, "tol": 0, "reg_covar": 1e-3, "random_state": 0}
_BATCHES = 10


def _mixture(method: str, kind: str, X: Any, k: int) -> Jobs:
    return methods("mixture", "GaussianMixture", method, X, k, covariance_type=kind, **_EM)


def _sample(X: Any, k: int) -> Jobs:
    models = fitted("mixture", "GaussianMixture", X, k, **_EM)
    return {who: partial(model.sample, len(X)) for who, model in models.items()}


def _choose_k(X: Any, most: int) -> Jobs:
    ks = range(1, most + 1)
    return {
        "ours": partial(ours.choose_k, X, ks, model="gmm", rng=0),
        "scikit-learn": lambda: [GaussianMixture(k, random_state=0).fit(X).bic(X) for k in ks],
    }


def _pca(method: str, X: Any, k: int) -> Jobs:
    return methods("decomposition", "PCA", method, X, k, random_state=0)


def _inverse(X: Any, k: int) -> Jobs:
    models = fitted("decomposition", "PCA", X, k, random_state=0)
    scores = models["ours"].transform(X)
    return {who: partial(model.inverse_transform, scores) for who, model in models.items()}


def _partial_fit(X: Any, k: int) -> Jobs:
    size = len(X) // _BATCHES

    def stream(kind: type) -> Any:
        model = kind(k)
        for first in range(0, size * _BATCHES, size):
            model.partial_fit(X[first : first + size])
        return model.components_

    return {"ours": partial(stream, ours.PCA), "scikit-learn": partial(stream, IncrementalPCA)}


def _full(each_second: float) -> Any:
    return lambda n, d, k: n * k * (d + 16) ** 2 / each_second


def _projecting(n: int, d: int, k: int) -> float:
    return n * (k + d / 10) / 1e8 + (k > d) + (d > 2000)


CALLS = {
    "GaussianMixture.fit": Call(partial(_mixture, "fit", "full"), 4, _full(2e9), 200, 300),
    "GaussianMixture.fit tied": Call(partial(_mixture, "fit", "tied"), 1, _full(2e9), 200, 300),
    **{
        f"GaussianMixture.fit {kind}": Call(
            partial(_mixture, "fit", kind), count, lambda n, d, k: n * k * (d + 30) / 2e8, 200, 1000
        )
        for kind, count in (("diag", 2), ("spherical", 1))
    },
    **{
        f"GaussianMixture.{method}": Call(
            partial(_mixture, method, "full"), 1, _full(4e9), 200, 300
        )
        for method in ("predict", "predict_proba", "score_samples", "bic")
    },
    "GaussianMixture.sample": Call(
        _sample, 2, lambda n, d, k: (n * d + k * d * d * 20) / 5e7, 50, 300
    ),
    "choose_k gmm": Call(_choose_k, 2, lambda n, d, k: n * k * k * (d + 16) ** 2 / 4e8, 10, 50),
    "PCA.fit": Call(
        partial(_pca, "fit"), 6, lambda n, d, k: n * d * (d + 50) / 2e10 + (k > d), 200
    ),
    "PCA.fit_transform": Call(
        partial(_pca, "fit_transform"), 2, lambda n, d, k: n * d * (d + 100) / 2e10 + (k > d), 200
    ),
    "PCA.transform": Call(partial(_pca, "transform"), 4, _projecting, 200),
    "PCA.transform narrow": Call(partial(_pca, "transform"), 3, _projecting, 5, 4),
    "PCA.inverse_transform": Call(_inverse, 3, _projecting, 200),
    "PCA.score_samples": Call(
        partial(_pca, "score_samples"),
        2,
        lambda n, d, k: n * d * (d + 100) / 2e10 + (k >= d),
        200,
        1000,
    ),
    "PCA.partial_fit": Call(
        _partial_fit, 3, lambda n, d, k: n * d * (d + 50) / 3e9 + (k > d), 200, 1000
    ),
}
