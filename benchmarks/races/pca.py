"""PCA beside scikit-learn and oneDAL, on dense and sparse rows."""

from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import decomposition

from benchmarks.races.sparse import categories, documents
from benchmarks.timing import Row, timed
from benchmarks.workloads import gaussians, patches, tokens
from fastcluster_engine import PCA

_WIDEST_FOR_ONEDAL = 1000
"""It decomposes the whole covariance, which loses to scikit-learn's sketch beyond this."""


def decaying(n: int, d: int) -> np.ndarray:
    """Float32 rows whose spectrum falls slowly, which is hard for a sketch."""
    rows = np.random.default_rng(0).standard_normal((n, d), np.float32)
    return np.divide(rows, np.arange(1, d + 1, dtype=np.float32) ** 0.3, out=rows)


WORKLOADS = {
    "tall": (partial(gaussians, 1_000_000, 32, 8, 0.25, "float64"), None, 3),
    "patches": (partial(patches, 500_000), None, 2),
    "tokens": (partial(tokens, 250_000), 50, 2),
    "digits": (partial(decaying, 20_000, 784), 50, 2),
    "images": (partial(decaying, 20_000, 3072), 50, 2),
    "genes": (partial(decaying, 500, 20_000), None, 2),
    "articles": (partial(documents, 100_000, 50_000, 100), 50, 2),
    "newsgroups": (partial(documents, 11_000, 130_000, 200), 20, 2),
    "posts": (partial(documents, 30_000, 20_000, 100), 2, 2),
    "one-hot": (partial(categories, 500_000, 12, 80), 20, 2),
}
"""How to make the rows, the components wanted, and the target."""


def _peers(X: Any) -> dict[str, type]:
    found = {"scikit-learn": decomposition.PCA}
    if find_spec("sklearnex") and not sparse.issparse(X) and X.shape[1] <= _WIDEST_FOR_ONEDAL:
        from sklearnex import decomposition as onedal

        found["oneDAL"] = onedal.PCA
    return found


def _title(name: str, X: Any, count: int | None) -> str:
    return f"{name} {X.shape[0]:,} x {X.shape[1]:,} {X.dtype}, {count or 'all'} components"


def _exact_variances(X: Any, count: int | None) -> np.ndarray:
    """By float64 arithmetic, converged."""
    solver = "arpack" if sparse.issparse(X) or X.shape[1] > _WIDEST_FOR_ONEDAL else "auto"
    model = PCA(count, svd_solver=solver if count else "auto", backend="cpu")
    return model.fit(X.astype(np.float64, copy=False)).explained_variance_


def _fit(name: str) -> Row:
    make, count, target = WORKLOADS[name]
    X = make()
    ours = timed(lambda: PCA(count, backend="cpu").fit(X))
    theirs = {
        peer: timed(partial(kind(count, random_state=0).fit, X)) for peer, kind in _peers(X).items()
    }
    exact = _exact_variances(X, count)[: X.shape[0] - 1]
    our_error, their_error = (
        np.abs(run.result.explained_variance_[: len(exact)] / exact - 1).max()
        for run in (ours, theirs["scikit-learn"])
    )
    assert our_error <= max(their_error, 1e-5)
    check = f"variances within {our_error:.0e}; scikit-learn's {their_error:.0e}"
    peers = {peer: run.seconds for peer, run in theirs.items()}
    if name in ("tokens", "digits"):
        bare = timed(lambda: np.linalg.eigh(X.T @ X)).seconds
        check += f"; {ours.seconds / bare:.2f} of a bare syrk and eigh"
    return Row(_title(name, X, count), ours.seconds, peers, target, check)


def _transform(name: str) -> Row:
    make, count, _ = WORKLOADS[name]
    X, count = make(), count or 8
    sample = X[: max(5000, 10 * X.shape[1])]
    model = PCA(count, backend="cpu").fit(sample)
    ours = timed(partial(model.transform, X))
    exact = model.to_sklearn().transform(X[:1000].astype(np.float64))
    np.testing.assert_allclose(ours.result[:1000], exact, atol=1e-5 * np.abs(exact).max())
    peers = {
        peer: timed(partial(kind(count).fit(sample).transform, X)).seconds
        for peer, kind in _peers(X).items()
    }
    return Row(f"{_title(name, X, count)}, transform", ours.seconds, peers, 2, "same to rounding")


JOBS = {
    **{name: partial(_fit, name) for name in WORKLOADS},
    **{
        f"{name}-transform": partial(_transform, name)
        for name in ("tall", "patches", "tokens", "one-hot")
    },
}
