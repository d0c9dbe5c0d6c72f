"""HDBSCAN, beside quitefastmst's spanning tree alone, fast_hdbscan and scikit-learn."""

import numpy as np
from sklearn import cluster
from sklearn.metrics import adjusted_rand_score

from benchmarks.timing import Row, timed
from benchmarks.workloads import noisy, tokens
from fastcluster_engine import HDBSCAN, NearestNeighbors

_MIN_SAMPLES = 15
"""It counts the row itself, as in scikit-learn. quitefastmst and fast_hdbscan count the others."""
_WARM_ROWS = 3000


def _ours(X: np.ndarray):
    return timed(lambda: HDBSCAN(_MIN_SAMPLES).fit(X))


def _peer(model, X: np.ndarray):
    return timed(lambda: model.fit_predict(X), 0, lambda: model.fit(X[:_WARM_ROWS]))


def _fast_hdbscan(X: np.ndarray):
    import fast_hdbscan

    return _peer(
        fast_hdbscan.HDBSCAN(min_cluster_size=_MIN_SAMPLES, min_samples=_MIN_SAMPLES - 1), X
    )


def _agreement(ours, peer) -> str:
    return f"ARI {adjusted_rand_score(ours.result.labels_, peer.result):.3f}"


def spanning_tree(X: np.ndarray, min_samples: int) -> tuple[np.ndarray, ...]:
    import quitefastmst

    return quitefastmst.mst_euclid(X, M=min_samples - 1)


def _beside_tree(name: str, X: np.ndarray) -> Row:
    X = X.astype(np.float64)
    ours, whole = _ours(X), _fast_hdbscan(X)
    tree = timed(lambda: spanning_tree(X, _MIN_SAMPLES))
    np.testing.assert_allclose(ours.result.linkage_matrix_[:, 2], np.sort(tree.result[0]), 1e-6)
    peers = {"quitefastmst's tree": tree.seconds, "fast_hdbscan": whole.seconds}
    check = f"same heights; {_agreement(ours, whole)} with fast_hdbscan"
    return Row(name, ours.seconds, peers, 1, check)


def _wide() -> Row:
    X = noisy(50_000, 32)
    ours, fast = _ours(X), _fast_hdbscan(X)
    exact = _peer(model := cluster.HDBSCAN(_MIN_SAMPLES, copy=True, n_jobs=-1), X)
    heights = model._single_linkage_tree_["value"]
    np.testing.assert_allclose(ours.result.linkage_matrix_[:, 2], heights, 1e-9)
    peers = {"fast_hdbscan": fast.seconds, "scikit-learn": exact.seconds}
    check = f"same heights as scikit-learn, and {_agreement(ours, exact)}"
    return Row("50k x 32 noisy", ours.seconds, peers, 6, check)


def _tokens() -> Row:
    X = tokens(50_000)
    search = NearestNeighbors(n_neighbors=_MIN_SAMPLES - 1)
    ours, peer = _ours(X), timed(lambda: search.fit(X).kneighbors())
    np.testing.assert_allclose(ours.result.core_distances_, peer.result[0][:, -1], 1e-6)
    peers = {"our neighbour search": peer.seconds}
    return Row("50k tokens", ours.seconds, peers, 0.5, "same core distances")


JOBS = {
    "plane": lambda: _beside_tree("1M x 2 noisy", noisy(1_000_000, 2)),
    "narrow": lambda: _beside_tree("300k x 5 noisy", noisy(300_000, 5)),
    "wide": _wide,
    "tokens": _tokens,
}
