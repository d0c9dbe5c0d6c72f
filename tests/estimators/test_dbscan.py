"""The `DBSCAN` estimator, against scikit-learn's."""

import tracemalloc

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import cluster
from sklearn.metrics import pairwise_distances
from sklearn.utils.estimator_checks import check_estimator

from fastcluster_engine import DBSCAN, NearestNeighbors, kneighbors_graph, scan
from fastcluster_engine.algorithms.neighbours import given as strips
from fastcluster_engine.estimators import dbscan, search

RNG = np.random.default_rng(0)
X = RNG.normal(size=(240, 3)) + 4 * np.eye(3)[np.arange(240) % 3]
Q = RNG.uniform(-2, 6, (200, 3))


@pytest.fixture(autouse=True)
def _small_strips(monkeypatch):
    monkeypatch.setattr(strips, "_STRIP_DISTANCES", 4000)


def by_nearest_core(model, matrix):
    """The labels of rows that have these distances to the fitted ones."""
    to_cores = matrix[:, model.core_sample_indices_]
    labels = np.asarray(model.labels_)[model.core_sample_indices_][to_cores.argmin(axis=1)]
    return np.where(to_cores.min(axis=1) <= model.eps, labels, -1)


def assert_is_dbscan(model, matrix, weights=None):
    """Cores, their labels and noise are scikit-learn's, and borders join their nearest core."""
    theirs = cluster.DBSCAN(model.eps, min_samples=model.min_samples, metric="precomputed")
    cores, labels = theirs.fit(matrix, sample_weight=weights).core_sample_indices_, model.labels_
    assert 0 < len(cores) < np.count_nonzero(theirs.labels_ >= 0) < len(matrix)
    assert_array_equal(model.core_sample_indices_, cores, strict=True)
    assert_array_equal(np.asarray(labels)[cores], theirs.labels_[cores], strict=True)
    assert_array_equal(labels < 0, theirs.labels_ < 0)
    assert_array_equal(labels, by_nearest_core(model, matrix))


def test_it_passes_the_checks_of_scikit_learn():
    check_estimator(DBSCAN(backend="reference"), on_skip=None)


@pytest.mark.parametrize("weights", [None, RNG.integers(-1, 5, 240) / 2], ids=["ones", "weights"])
def test_every_backend_gives_scikit_learns_cores_and_noise(backend, weights):
    model = DBSCAN(0.8, backend=backend).fit(X, sample_weight=weights)
    assert_is_dbscan(model, cdist(X, X), weights)
    assert_array_equal(model.components_, X[model.core_sample_indices_])
    assert_array_equal(model.predict(Q), by_nearest_core(model, cdist(Q, X)))
    assert_array_equal(model.to_sklearn().labels_, model.labels_)


@pytest.mark.parametrize(
    ("metric", "eps"),
    [
        ("cosine", 0.01),
        ("manhattan", 1.1),
        ("chebyshev", 0.6),
        ("canberra", 0.5),
        ("haversine", 0.1),
    ],
)
def test_each_metric_fits_and_predicts(metric, eps):
    rows, new = (each[:, :2] / 4 if metric == "haversine" else each for each in (X, Q))
    model = DBSCAN(eps, metric=metric).fit(pd.DataFrame(dict(enumerate(rows.T))))
    assert_is_dbscan(model, pairwise_distances(rows, metric=metric))
    labels = by_nearest_core(model, pairwise_distances(new, rows, metric))
    assert_array_equal(model.predict(new), labels)


def test_haversine_warns_of_degrees():
    with pytest.warns(UserWarning, match="looks like degrees"):
        DBSCAN(metric="haversine", backend="reference").fit([[51.5, -0.1], [48.9, 2.4]])


def test_haversine_joins_rows_across_the_date_line_and_the_pole():
    places = np.radians([[0, 179.9], [0, -179.9], [89.9, 0], [89.9, 180], [0, 179]])
    labels = DBSCAN(np.radians(0.3), min_samples=2, metric="haversine").fit_predict(places)
    assert labels.tolist() == [0, 0, 1, 1, -1]


@pytest.mark.parametrize("kind", ["rows", "float32 matrix", "graph"])
def test_a_distance_of_exactly_eps_is_a_neighbour(kind):
    rows, metric = np.array([[0], [0.1], [5]]), "euclidean" if kind == "rows" else "precomputed"
    matrix = cdist(rows, rows)
    given = {"rows": rows, "float32 matrix": matrix.astype("f4"), "graph": sparse.csr_array(matrix)}
    model = DBSCAN(0.1, min_samples=2, metric=metric)
    assert model.fit_predict(given[kind]).tolist() == [0, 0, -1]
    assert model.set_params(eps=0.0999999).fit_predict(given[kind]).tolist() == [-1, -1, -1]
    assert model.predict(given[kind]).tolist() == [-1, -1, -1]


@pytest.mark.parametrize("kept", [10, 10**6])
def test_precomputed_distances_fit_and_predict(kept, monkeypatch):
    monkeypatch.setattr(strips, "_KEPT_EDGES", kept)
    model = DBSCAN(0.8, metric="precomputed").fit(cdist(X, X))
    assert_is_dbscan(model, cdist(X, X))
    graph = NearestNeighbors(radius=1).fit(X).radius_neighbors_graph(Q, mode="distance")
    for new in cdist(Q, X), graph:
        assert_array_equal(model.predict(new), by_nearest_core(model, cdist(Q, X)))


def test_a_graph_may_hold_each_pair_in_either_or_both_directions():
    rows = np.vstack((X, X[:30]))
    whole = kneighbors_graph(rows, 60, mode="distance")
    for graph in whole, sparse.triu(whole), sparse.tril(whole):
        assert_is_dbscan(DBSCAN(0.8, metric="precomputed").fit(graph), cdist(rows, rows))


def test_a_dense_matrix_may_hold_each_pair_once_and_rounding_below_zero():
    rows = np.vstack((X, X[:30]))
    matrix = cdist(rows, rows)
    given = np.where(np.tri(len(rows)), matrix - 1e-16, 99)
    assert_is_dbscan(DBSCAN(0.8, metric="precomputed").fit(given), matrix)
    assert given.min() < 0


def test_an_empty_row_of_a_graph_is_noise_and_a_stored_zero_is_a_neighbour():
    graph = sparse.csr_array(([0.0, 0.0], ([1, 2], [2, 1])), (4, 4))
    model = DBSCAN(min_samples=2, metric="precomputed").fit(graph)
    assert model.labels_.tolist() == model.predict(graph).tolist() == [-1, 0, 0, -1]
    assert model.fit_predict(sparse.csr_array((4, 4))).tolist() == [-1] * 4


def test_wide_sparse_rows_stay_sparse(monkeypatch):
    monkeypatch.setattr(search, "_DENSE_VALUES", 0)
    rows = sparse.hstack([sparse.csr_array(X), sparse.csr_array((240, 100))], "csr")
    assert_is_dbscan(model := DBSCAN(0.8).fit(rows), cdist(X, X))
    assert sparse.issparse(model.components_)
    assert_array_equal(model.predict(rows), model.labels_)


def test_with_no_core_row_all_is_noise():
    model = DBSCAN(1e-3).fit(X)
    assert (model.components_.shape, model.predict(X).max()) == ((0, 3), -1)


@pytest.mark.parametrize("source", ["files", "dask"])
def test_slabs_give_the_fit_of_memory_and_keep_only_few_core_rows(source, tmp_path, monkeypatch):
    monkeypatch.setattr(dbscan, "slab_rows_for", lambda _: 50)
    for part, rows in enumerate(np.split(X, [70, 100])):
        np.save(tmp_path / f"part-{part}.npy", rows)
    rows = scan(tmp_path) if source == "files" else da.from_array(X, ((70, 0, 170), 3))
    weights = np.arange(240) % 3
    model = DBSCAN(0.02, metric="cosine").fit(rows, sample_weight=weights)
    assert isinstance(model.labels_, np.ndarray if source == "files" else da.Array)
    assert_is_dbscan(model, cdist(X, X, "cosine"), weights)
    with pytest.raises(ValueError, match="set components_"):
        model.predict(Q)
    model.components_ = X[model.core_sample_indices_]
    assert_array_equal(model.predict(rows), model.labels_)
    assert_is_dbscan(model := DBSCAN(0.6).fit(rows), cdist(X, X))
    assert_array_equal(model.components_, X[model.core_sample_indices_])


def test_rows_that_change_between_passes_are_refused(monkeypatch):
    monkeypatch.setattr(dbscan, "slab_rows_for", lambda _: 50)
    lazy = da.from_array(X, 120).map_blocks(lambda rows: rows + RNG.random(), meta=X[:0])
    with pytest.raises(ValueError, match="X changed while it was read"):
        DBSCAN().fit(lazy)


@pytest.mark.parametrize(
    ("metric", "value", "message"),
    [("cosine", 0, "Row 170 "), ("correlation", 1, "Row 170 "), ("canberra", 1, "X.compute")],
)
def test_what_slabs_cannot_take_is_named(metric, value, message, monkeypatch):
    monkeypatch.setattr(dbscan, "slab_rows_for", lambda _: 50)
    rows = np.where(np.arange(240)[:, None] == 170, value, X)
    with pytest.raises(ValueError, match=message):
        DBSCAN(metric=metric).fit(da.from_array(rows, 100))


@pytest.mark.parametrize("d", [2, 24])
def test_memory_is_linear_when_eps_reaches_every_row(d):
    rows = RNG.random((20_000, d))
    (model := DBSCAN(10, min_samples=100)).fit(rows[:2000])  # Compiling is not counted.
    tracemalloc.start()
    try:
        assert not model.fit_predict(rows).any()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < len(rows) ** 2 / 4  # The pairs alone would take 4n² bytes.


def test_rows_that_cannot_fit_are_refused_with_their_size():
    with pytest.raises(MemoryError, match=r"16,064\.0 GB.*scan"):
        DBSCAN().fit(np.broadcast_to(1.0, (10**9, 1000)))
