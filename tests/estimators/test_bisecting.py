import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import cluster
from sklearn.datasets import make_blobs
from sklearn.utils.estimator_checks import check_estimator

from fastcluster_engine import BisectingKMeans, load, metrics, save, scan
from fastcluster_engine.blocks.local import LocalStates

X = make_blobs(900, 3, centers=12, random_state=0)[0]
BITS = np.arange(64)[:, None] >> np.arange(6) & 1
NESTED = (BITS @ 7.0 ** np.arange(6))[:, None] ** 1.05
"""Rows in pairs within pairs, so that each cluster has one sensible split."""


def walked(model, rows):
    """The labels that a walk down the tree gives, one split at a time."""
    nodes = np.zeros(len(rows), int)
    for split, parent in enumerate(model._parents):
        sides = cdist(rows, model._node_centres[2 * split + 1 : 2 * split + 3], "sqeuclidean")
        nodes = np.where(nodes == parent, 2 * split + 1 + sides.argmin(axis=1), nodes)
    return model._node_labels[nodes]


def test_it_passes_scikit_learns_checks():
    random = {f"check_sample_weight_equivalence_on_{x}_data": "random" for x in ("dense", "sparse")}
    check_estimator(BisectingKMeans(3), expected_failed_checks=random, on_skip=None)


@pytest.mark.parametrize("k", [1, 2, 7, 21])
def test_it_makes_scikit_learns_splits_where_each_is_plain(k):
    ours = BisectingKMeans(k, random_state=0).fit(NESTED)
    theirs = cluster.BisectingKMeans(k, n_init=5, random_state=0).fit(NESTED)
    assert metrics.adjusted_rand_score(ours.labels_, theirs.labels_) == 1
    assert ours.inertia_ == pytest.approx(theirs.inertia_)


def test_the_strategy_picks_the_cluster_to_split():
    rows = np.concatenate((np.linspace(0, 1, 50), [1000, 1100]))[:, None]
    for strategy, sizes in [("biggest_inertia", [1, 1, 50]), ("largest_cluster", [2, 25, 25])]:
        model = BisectingKMeans(3, bisecting_strategy=strategy, tol=0, random_state=0).fit(rows)
        assert np.allclose(sorted(np.bincount(model.labels_)), sizes, atol=1)


@pytest.mark.parametrize("init", ["random", "k-means++", lambda X, k, random_state: X[:k]])
def test_each_split_is_exact_and_each_centre_is_its_rows_mean(init, backend):
    weights = np.arange(len(X)) % 4
    model = BisectingKMeans(9, init=init, n_init=2, tol=0, random_state=0, backend=backend)
    labels = model.fit_predict(X, sample_weight=weights)
    assert np.array_equal(labels, walked(model, X))
    assert np.array_equal(model.predict(X + 1), walked(model, X + 1))
    means = [np.average(X[labels == c], 0, weights[labels == c]) for c in range(9)]
    assert np.allclose(model.cluster_centers_, means)
    assert model.inertia_ == pytest.approx(weights @ model.assign(X)[1] ** 2)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_every_backend_and_source_gives_the_same_model(metric, backend, tmp_path):
    rows = np.random.default_rng(0).integers(1, 6, size=(500, 11)).astype(np.float32)
    for number, part in enumerate(np.array_split(rows, 3)):
        np.save(tmp_path / f"{number}.npy", part)
    expected = BisectingKMeans(7, metric=metric, random_state=0, n_threads=1).fit(rows)
    for source in (
        [scan(tmp_path / "*.npy"), sparse.csr_array(rows)] if backend == "cpu" else [rows]
    ):
        model = BisectingKMeans(7, metric=metric, random_state=0, backend=backend).fit(source)
        assert np.array_equal(model.cluster_centers_, expected.cluster_centers_)
        assert np.array_equal(model.labels_, expected.labels_)


@pytest.mark.parametrize(
    ("metric", "d", "density"), [("euclidean", 3000, 0.02), ("cosine", 40, 0.3)]
)
def test_sparse_splits_have_the_dense_bits_on_any_number_of_threads(metric, d, density):
    """Wide leaves keep to their own columns, and full ones take over their parents' sums."""
    rows = sparse.random_array((900, d), density=density, format="csr", rng=0).ceil()
    weights, options = np.arange(900) % 3, {"metric": metric, "n_init": 2, "random_state": 0}
    expected, *models = (
        BisectingKMeans(7, n_threads=threads, **options).fit(x, sample_weight=weights)
        for x, threads in [(rows.toarray(), 1), (rows, 1), (rows, 3)]
    )
    for model in models:
        assert np.array_equal(model.cluster_centers_, expected.cluster_centers_)
        assert np.array_equal(model.predict(rows), expected.labels_)
        assert model.inertia_ == pytest.approx(expected.inertia_, 1e-12)


def test_rows_too_wide_for_trials_are_split_alike_dense_and_sparse():
    rows = sparse.random_array((60, 1100), density=0.05, format="csr", rng=0)
    dense, model = (BisectingKMeans(9, random_state=0).fit(x) for x in (rows.toarray(), rows))
    assert np.array_equal(model.cluster_centers_, dense.cluster_centers_)
    assert np.array_equal(model.labels_, walked(model, rows.toarray()))
    assert len(set(model.labels_)) == 9


@pytest.mark.parametrize("from_file", [False, True])
def test_lost_states_change_nothing(from_file, monkeypatch, tmp_path):
    expected = BisectingKMeans(9, n_init=2, random_state=0).fit(X)
    state, rng = LocalStates._state, np.random.default_rng(0)
    np.save(path := tmp_path / "rows.npy", X)

    def forgetful(self, block):
        return None if rng.random() < 0.3 else state(self, block)

    monkeypatch.setattr(LocalStates, "_state", forgetful)
    model = BisectingKMeans(9, n_init=2, random_state=0).fit(scan(path) if from_file else X)
    assert np.array_equal(model.cluster_centers_, expected.cluster_centers_)
    assert np.array_equal(model.labels_, expected.labels_)


@pytest.mark.parametrize("strategy", ["biggest_inertia", "largest_cluster"])
def test_a_cluster_of_equal_rows_is_passed_over(strategy):
    rows = np.concatenate((np.full((20_000, 3), 0.1), X[:5]))
    model = BisectingKMeans(6, bisecting_strategy=strategy, random_state=0)
    assert sorted(np.bincount(model.fit_predict(rows))) == [1] * 5 + [20_000]
    with pytest.warns(Warning, match=r"distinct clusters \(6\)"):
        assert model.set_params(n_clusters=8).fit(rows).cluster_centers_.shape == (8, 3)


def test_a_callback_sees_the_inertia_fall_and_can_end_the_fit():
    seen = []
    model = BisectingKMeans(50, callback=lambda s: seen.append(s.inertia) or s.iteration == 3).fit(
        X
    )
    assert seen[0] > seen[1] > seen[2] == model.inertia_
    assert len(model.cluster_centers_) == len(set(model.predict(X))) < 50


def test_saved_and_converted_models_predict_alike(tmp_path):
    model = BisectingKMeans(9, random_state=0).fit(X)
    save(model, tmp_path / "model.npz")
    for copy in (load(tmp_path / "model.npz"), model.to_sklearn()):
        assert np.array_equal(copy.predict(X), model.labels_)
    model._parents[1] = 5
    with pytest.raises(ValueError, match="damaged"):
        model.predict(X)
