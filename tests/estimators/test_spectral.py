"""SpectralClustering, against scikit-learn's and on graphs that fall apart."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import cluster
from sklearn.datasets import make_blobs, make_circles
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import kneighbors_graph
from sklearn.utils.estimator_checks import check_estimator

from fastcluster_engine import SpectralClustering, load, memory, save, scan
from fastcluster_engine.algorithms.spectral import embedding
from fastcluster_engine.estimators import search

X, Y = make_blobs(300, centers=[[4, 4], [4, 9], [9, 6]], random_state=0)
ASSIGNERS = "kmeans", "discretize", "cluster_qr"
NEIGHBOURS = {"affinity": "nearest_neighbors"}
apart = pytest.mark.filterwarnings("ignore:Graph is not fully connected")


def model(k=3, **options):
    return SpectralClustering(k, **{"random_state": 0, "backend": "reference"} | options)


def same_partition(a, b):
    return adjusted_rand_score(a, b) == 1


def islands(sizes):
    labels = np.repeat(range(len(sizes)), sizes)
    return np.random.default_rng(0).random((len(labels), 2)) + 100 * labels[:, None], labels


@pytest.mark.filterwarnings("ignore")
def test_it_passes_the_estimator_checks():
    check_estimator(model(2, n_init=2), on_skip=None)


def test_its_parameters_and_defaults_are_those_of_scikit_learn():
    assert (
        cluster.SpectralClustering().get_params().items()
        <= SpectralClustering().get_params().items()
    )


@pytest.mark.parametrize("assign_labels", ASSIGNERS)
@pytest.mark.parametrize(
    ("options", "rows"),
    [
        (NEIGHBOURS, X),
        (NEIGHBOURS | {"n_neighbors": 25, "eigen_solver": "arpack"}, sparse.csr_array(X)),
        ({"gamma": 0.5}, X.astype(np.float32)),
        ({"affinity": "laplacian"}, X),
        ({"affinity": "chi2", "gamma": 5}, X),
        ({"affinity": "poly", "degree": 2, "coef0": 30}, X - X.mean(axis=0)),
        ({"affinity": lambda a, b, c: c ** -abs(a - b).max(), "kernel_params": {"c": 9}}, X[:40]),
        ({"affinity": "precomputed"}, np.exp(-cdist(X, X))),
        ({"affinity": "precomputed"}, sparse.coo_array(cdist(X, X) < 3)),
        ({"affinity": "precomputed_nearest_neighbors"}, cdist(X, X)),
        ({"affinity": "precomputed_nearest_neighbors"}, kneighbors_graph(X, 15, mode="distance")),
    ],
)
def test_affinities_and_labels_are_those_of_scikit_learn(options, rows, assign_labels):
    ours = model(assign_labels=assign_labels, **options).fit(rows)
    theirs = cluster.SpectralClustering(3, random_state=0, assign_labels=assign_labels, **options)
    matrices = [sparse.csr_array(each.affinity_matrix_) for each in (ours, theirs.fit(rows))]
    assert_allclose(*(matrix.toarray() for matrix in matrices), rtol=1e-9)
    assert adjusted_rand_score(ours.labels_, theirs.labels_) > 0.97


@pytest.mark.parametrize("options", [{}, NEIGHBOURS])
def test_rows_that_stay_sparse_give_the_same_clusters(options, monkeypatch):
    monkeypatch.setattr(search, "_suits_dense", lambda *_: False)
    fitted, rows = model(**options).fit(sparse.csr_array(X)), sparse.csr_array(X)
    assert same_partition(fitted.labels_, model(**options).fit(X).labels_)
    assert_array_equal(fitted.predict(rows), fitted.labels_)


def test_rbf_ignores_an_offset():
    assert_allclose(model().fit(X + 1e8).affinity_matrix_, model().fit(X).affinity_matrix_, 1e-5)


def test_rings_get_the_same_bits_on_every_backend(backend):
    rows, rings = make_circles(600, noise=0.07, factor=0.5, random_state=0)
    found = model(2, backend=backend, n_threads=2, **NEIGHBOURS).fit(rows)
    wanted = model(2, n_threads=1, **NEIGHBOURS).fit(rows)
    assert found.backend_ == backend
    assert_array_equal(found.labels_, wanted.labels_)
    assert_array_equal(found.eigenvalues_, wanted.eigenvalues_)
    assert adjusted_rand_score(found.labels_, rings) > 0.95


@pytest.mark.parametrize("assign_labels", ASSIGNERS)
@pytest.mark.parametrize("distance", [12, 1000])
def test_an_isolated_row_does_not_take_a_cluster(distance, assign_labels):
    rows = np.vstack(([[4, 12 + distance]], X[Y < 2]))
    with pytest.warns(UserWarning, match=r"not fully connected.* 1 row\(s\) with no affinity"):
        labels = model(2, assign_labels=assign_labels).fit_predict(rows)
    assert adjusted_rand_score(labels[1:], Y[Y < 2]) > 0.9
    assert distance > 12 or labels[0] == labels[1:][Y[Y < 2] == 1][0]


@pytest.mark.parametrize("assign_labels", ASSIGNERS)
def test_with_too_many_components_the_largest_are_apart_and_none_is_split(assign_labels):
    rows, parts = islands([20, 90, 20, 80, 30, 70])
    with pytest.warns(UserWarning, match="6 component.*arbitrary"):
        fitted = model(assign_labels=assign_labels, **NEIGHBOURS).fit(rows)
    assert len(set(zip(parts, fitted.labels_, strict=True))) == 6
    assert same_partition(fitted.labels_[parts % 2 == 1], parts[parts % 2 == 1])
    assert_array_equal(fitted.eigenvalues_, 0)


@apart
@pytest.mark.parametrize("assign_labels", ASSIGNERS)
def test_with_too_few_components_the_thinnest_is_cut(assign_labels):
    rows, parts = islands([150, 150, 150, 150])
    rows[parts == 3] += -100 + np.array([3, 0])
    assert same_partition(model(4, assign_labels=assign_labels).fit_predict(rows), parts)


@apart
@pytest.mark.parametrize("assign_labels", ASSIGNERS)
@pytest.mark.parametrize(
    ("rows", "k", "options"),
    [
        (X * 1e6, 3, {}),
        (np.ones((300, 2)), 3, {}),
        (np.ones((300, 2)), 3, NEIGHBOURS),
        (X[:2], 1, {}),
        (X[:2], 2, {"n_components": 5}),
        (X[:10], 10, NEIGHBOURS),
        (X, 3, NEIGHBOURS | {"n_neighbors": 1}),
        (sparse.csr_array((9, 9)), 2, {"affinity": "precomputed"}),
        (sparse.eye_array(9, k=1) + sparse.eye_array(9, k=-1), 2, {"affinity": "precomputed"}),
    ],
)
def test_degenerate_rows_are_still_put_in_k_clusters(rows, k, options, assign_labels):
    labels = model(k, assign_labels=assign_labels, **options).fit_predict(rows)
    assert (len(labels), set(labels)) == (rows.shape[0], set(range(k)))


@pytest.mark.parametrize("kind", [np.array, sparse.csr_array])
def test_a_skewed_or_negative_affinity_is_mended_with_a_warning_and_not_changed(kind):
    right = np.exp(-cdist(X, X)) * (cdist(X, X) < 4)
    wanted = model(affinity="precomputed").fit(right).eigenvalues_
    for words, wrong in ("not symmetric", np.triu(right)), ("negative", right - (right == 0)):
        with pytest.warns(UserWarning, match=words):
            fitted = model(affinity="precomputed").fit(given := kind(wrong))
        assert_allclose(fitted.eigenvalues_, wanted, 1e-6)
        assert_array_equal(sparse.csr_array(given).toarray(), wrong)


def test_running_out_of_steps_warns(monkeypatch):
    monkeypatch.setattr(embedding, "_MOST_STEPS", 1)
    with pytest.warns(ConvergenceWarning, match="eigen_tol"):
        model(**NEIGHBOURS).fit(X)


@pytest.mark.parametrize(
    ("rows", "options", "words"),
    [
        (X[:2], {}, "n_clusters=3 needs 3 rows"),
        (X[:5], NEIGHBOURS, "n_neighbors=10 needs 10 rows"),
        (X, {"affinity": "precomputed"}, "square"),
        (np.diag([1, np.nan, 1]), {"affinity": "precomputed"}, "NaN"),
        (np.diag([1, np.nan, 1]), {}, "NaN"),
        (X * 1e90, {"affinity": "poly"}, "infinity"),
    ],
)
@pytest.mark.filterwarnings("ignore:overflow")
def test_bad_input_is_named(rows, options, words):
    with pytest.raises(ValueError, match=words):
        model(**options).fit(rows)


def test_a_matrix_that_cannot_fit_is_refused_with_its_size(monkeypatch):
    monkeypatch.setattr(memory, "available_memory", lambda: 1e9)
    with pytest.raises(MemoryError, match=r"100,000 rows needs 340.0 GB.*nearest_neighbors"):
        model().fit(np.zeros((100_000, 2)))


def test_sparse_affinities_are_never_sorted_in_place():
    n, values = len(X), np.exp(-cdist(X, X))[:, ::-1].ravel()
    columns = np.tile(np.arange(n, dtype=np.int32)[::-1], n)
    graph = sparse.csr_array((values, columns.copy(), np.arange(n + 1, dtype=np.int32) * n))
    fitted = model(affinity="precomputed").fit(graph)
    assert_array_equal(fitted.predict(graph), fitted.labels_)
    assert_array_equal(graph.indices, columns)


def test_predict_gives_the_label_of_the_nearest_row_from_any_input(tmp_path):
    new = np.random.default_rng(0).uniform(0, 12, (200, 2))
    np.save(tmp_path / "new.npy", new)
    distances, nearest = cdist(new, X), cdist(new, X).argmin(axis=1)
    for affinity, rows, asked in [
        ("rbf", pd.DataFrame(X), pd.DataFrame(new)),
        ("nearest_neighbors", X, scan(tmp_path / "new.npy")),
        ("precomputed", np.exp(-cdist(X, X)), np.exp(-distances)),
        ("precomputed", np.exp(-cdist(X, X)), sparse.csr_array(np.exp(-distances))),
        ("precomputed_nearest_neighbors", cdist(X, X), distances),
    ]:
        save(fitted := model(affinity=affinity).fit(rows), tmp_path / "model")
        for twin in fitted, load(tmp_path / "model"), pickle.loads(pickle.dumps(fitted)):
            assert_array_equal(twin.predict(asked), fitted.labels_[nearest])
            assert abs(twin.affinity_matrix_ - fitted.affinity_matrix_).max() == 0


def test_to_sklearn_keeps_the_parameters_and_labels():
    theirs = (ours := model(**NEIGHBOURS).fit(X)).to_sklearn()
    assert type(theirs) is cluster.SpectralClustering
    assert theirs.affinity == "nearest_neighbors"
    assert_array_equal(theirs.labels_, ours.labels_)


def test_verbose_shows_the_stages(capsys):
    model(verbose=1, **NEIGHBOURS).fit(X)
    assert "eigenvectors" in capsys.readouterr().err
