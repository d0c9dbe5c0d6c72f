"""Gaussian mixtures beside oneDAL and scikit-learn."""

import warnings
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
from sklearn import mixture
from sklearn.exceptions import ConvergenceWarning

from benchmarks.timing import Row, timed
from benchmarks.workloads import gaussians, patches, pixels
from fastcluster_engine import GaussianMixture

ITERATIONS = 10
WORKLOADS: dict[str, tuple[Callable[[int], np.ndarray], int, int, str]] = {
    "blobs": (lambda n: gaussians(n, 16, 16), 200_000, 16, "full"),
    "overlapping": (lambda n: gaussians(n, 16, 16, 0.5), 200_000, 16, "full"),
    "narrow": (lambda n: gaussians(n, 3, 8, dtype="float64"), 1_000_000, 8, "full"),
    "pair": (lambda n: gaussians(n, 2, 2), 4_000_000, 2, "full"),
    "plane": (lambda n: gaussians(n, 2, 64, 10.0, "float64"), 200_000, 64, "full"),
    "pixels": (pixels, 1_000_000, 16, "full"),
    "four": (lambda n: gaussians(n, 4, 16, 0.5, "float64"), 500_000, 16, "full"),
    "six": (lambda n: gaussians(n, 6, 4, 10.0), 1_000_000, 4, "full"),
    "eight": (lambda n: gaussians(n, 8, 64, 0.5), 200_000, 64, "full"),
    "twelve": (lambda n: gaussians(n, 12, 3, 0.5, "float64"), 1_000_000, 3, "full"),
    "patches": (patches, 50_000, 32, "full"),
    "diagonal": (patches, 200_000, 128, "diag"),
    "tied": (patches, 50_000, 32, "tied"),
}
"""How to make the rows, how many, the components, and their covariance type."""


def start(X: np.ndarray, k: int, kind: str) -> dict[str, Any]:
    """Parameters for `ITERATIONS` from the first rows, with the columns' mean variance."""
    d, precision = X.shape[1], 1 / X[:10_000].var(axis=0).mean()
    shape = {"full": np.tile(np.eye(d), (k, 1, 1)), "tied": np.eye(d), "diag": np.ones((k, d))}[
        kind
    ]
    return {
        "n_components": k,
        "covariance_type": kind,
        "weights_init": np.full(k, 1 / k, X.dtype),
        "means_init": X[:k],
        "precisions_init": (shape * precision).astype(X.dtype),
        "max_iter": ITERATIONS,
        "tol": 0,
    }


def fit(kind: type, X: Any, **parameters: Any) -> Any:
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return kind(**parameters).fit(X)


def _workload(name: str) -> tuple[np.ndarray, dict[str, Any], str]:
    make, n, k, kind = WORKLOADS[name]
    X = make(n)
    # With the default, scikit-learn raises an error on float32 patches.
    given = start(X, k, kind) | {"reg_covar": 1e-4 if make is patches else 1e-6}
    return X, given, f"{name} {n:,} x {X.shape[1]} {X.dtype}, {kind}, k {k}"


def _onedal(X: np.ndarray, given: dict[str, Any]) -> float:
    import daal4py

    precision, k = "float" if X.dtype == np.float32 else "double", given["n_components"]
    em = daal4py.em_gmm(k, fptype=precision, maxIterations=ITERATIONS, accuracyThreshold=0.0)
    covariances = list(np.linalg.inv(given["precisions_init"]))
    result = em.compute(X, given["weights_init"][None], given["means_init"].copy(), covariances)
    assert result.nIterations.item() == ITERATIONS
    return result.goalFunction.item() / len(X)


def _iterations(name: str) -> Row:
    X, given, job = _workload(name)
    ours = timed(partial(fit, GaussianMixture, X, backend="cpu", **given))
    if WORKLOADS[name][0] is not patches and find_spec("daal4py"):  # It fails on patches.
        peer, target, theirs = "oneDAL", 4, timed(partial(_onedal, X, given))
    else:
        peer, target = "scikit-learn", 20
        theirs = timed(lambda: fit(mixture.GaussianMixture, X, **given).lower_bound_, 0)
    exact = fit(GaussianMixture, X.astype(np.float64), backend="cpu", **given).lower_bound_
    our_gap, their_gap = abs(ours.result.lower_bound_ - exact), abs(theirs.result - exact)
    assert our_gap < 1e-3
    check = f"log-likelihood within {our_gap:.0e} of float64; the peer's {their_gap:.0e}"
    return Row(job, ours.seconds, {peer: theirs.seconds}, target, check)


def _default_fit(name: str) -> Row:
    X, given, job = _workload(name)
    given = {key: given[key] for key in ("n_components", "covariance_type", "reg_covar")}
    ours = timed(partial(fit, GaussianMixture, X, backend="cpu", random_state=0, **given))
    theirs = timed(partial(fit, mixture.GaussianMixture, X, random_state=0, **given), 0)
    gap = ours.result.lower_bound_ - theirs.result.lower_bound_
    check = (
        f"log-likelihood {gap:+.2f}; {ours.result.n_iter_} and {theirs.result.n_iter_} iterations"
    )
    return Row(f"{job}, default fit", ours.seconds, {"scikit-learn": theirs.seconds}, 2, check)


def _probabilities(name: str) -> Row:
    X, given, job = _workload(name)
    model = fit(GaussianMixture, X, backend="cpu", **given)
    peer = model.to_sklearn()
    for attribute in ("weights_", "means_", "precisions_cholesky_"):  # As its own fit leaves them.
        setattr(peer, attribute, getattr(peer, attribute).astype(X.dtype))
    ours, theirs = (timed(partial(each.predict_proba, X), 0.3) for each in (model, peer))
    exact = model.to_sklearn().predict_proba(X[:2000].astype(np.float64))
    error = np.abs(ours.result[:2000] - exact).max()
    assert error < 1e-3
    peers = {"scikit-learn": theirs.seconds}
    return Row(f"{job}, predict_proba", ours.seconds, peers, 2, f"within {error:.0e} of float64")


JOBS = {
    **{name: partial(_iterations, name) for name in WORKLOADS},
    **{f"{name}-fit": partial(_default_fit, name) for name in ("blobs", "narrow")},
    **{
        f"{name}-proba": partial(_probabilities, name)
        for name in ("blobs", "narrow", "patches", "diagonal", "tied")
    },
}
