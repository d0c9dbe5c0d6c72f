"""`NearestNeighbors` and its kin, against brute force and scikit-learn."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import neighbors
from sklearn.metrics import pairwise_distances
from sklearn.utils.estimator_checks import check_estimator

from fastcluster_engine import (
    KNeighborsTransformer,
    NearestNeighbors,
    kneighbors_graph,
    load,
    save,
    scan,
)
from fastcluster_engine.algorithms.neighbours import given as strips
from fastcluster_engine.estimators import search
from tests.kernels.awkward import KINDS, awkward_rows

RNG = np.random.default_rng(0)
X, Q = RNG.normal(size=(90, 4)), RNG.normal(size=(25, 4))


@pytest.fixture(autouse=True)
def _small_strips(monkeypatch):
    monkeypatch.setattr(strips, "_STRIP_DISTANCES", 400)


def nearest(**options):
    return NearestNeighbors(**{"backend": "reference", **options})


def assert_searches(model, queries, matrix, k=4, rtol=1e-9):
    """Both searches give what `matrix` says, in which NaN marks a pair that is no neighbour."""
    order = np.argsort(matrix, axis=1, kind="stable")[:, :k]
    distances, numbers = model.kneighbors(queries, k)
    assert_array_equal(numbers, order, strict=True)
    assert_allclose(distances, np.take_along_axis(matrix, order, 1), rtol)
    radius = np.median(distances[:, -1]) * (1 + 100 * rtol)
    graph = model.radius_neighbors_graph(queries, radius, "distance").tocoo()
    assert graph.shape == matrix.shape
    assert_array_equal(graph.coords, np.nonzero(matrix <= radius))
    assert_allclose(graph.data, matrix[graph.coords], rtol)


def hollow(matrix):
    return np.where(np.eye(len(matrix)), np.nan, matrix)


def assert_same_graph(ours, theirs):
    assert (type(ours), ours.shape) == (type(theirs), theirs.shape)
    assert_array_equal(ours.indptr, theirs.indptr)
    assert_array_equal(ours.indices, theirs.indices)
    assert_allclose(ours.data, theirs.data, atol=1e-7)


@pytest.mark.parametrize("kind", [NearestNeighbors, KNeighborsTransformer])
def test_it_passes_the_checks_of_scikit_learn(kind):
    check_estimator(kind(backend="reference"), on_skip=None)


def brute(queries, rows, metric):
    gaps = np.abs(queries.astype(float)[:, None] - rows.astype(float))
    if metric == "chebyshev":
        return gaps.max(axis=2)
    return (gaps ** (2 if metric == "sqeuclidean" else 1)).cumsum(axis=2)[..., -1]


@given(
    st.sampled_from(KINDS),
    st.sampled_from([(7, 1), (60, 3), (900, 2), (150, 40)]),
    st.sampled_from(["f4", "f8"]),
    st.sampled_from(["sqeuclidean", "manhattan", "chebyshev"]),
    st.integers(1, 6),
    st.integers(0, 2**32),
)
def test_neighbours_are_those_of_float64_brute_force(kind, shape, dtype, metric, k, seed):
    both = awkward_rows(kind, shape[0] + 20, shape[1], dtype, np.random.default_rng(seed))
    rows, queries = both[20:], both[:30]
    model, own = NearestNeighbors(metric=metric).fit(rows), brute(rows, rows, metric)
    assert_searches(model, queries, brute(queries, rows, metric), k, rtol=0)
    assert_searches(model, None, hollow(own), k, rtol=0)
    assert_searches(model, rows, own, k, rtol=0)


def test_every_backend_gives_the_same_bits(backend):
    rows = RNG.integers(3, size=(70, 9)) + 1e9
    model, matrix = nearest(backend=backend).fit(rows), cdist(rows, rows)
    assert model.backend_ == backend
    assert_searches(model, rows[:9], matrix[:9], rtol=0)
    assert_searches(model, None, hollow(matrix), rtol=0)


@pytest.mark.parametrize(
    ("metric", "options"),
    [
        *((name, {}) for name in ("euclidean", "cosine", "correlation", "canberra")),
        *(("minkowski", {"p": p}) for p in (1, 3, np.inf)),
        ("minkowski", {"p": 2, "w": np.arange(1.0, 5)}),
        ("mahalanobis", {"VI": np.diag(np.arange(1.0, 5))}),
        (lambda a, b, power: abs(a - b).sum() ** power, {"power": 2}),
    ],
)
def test_each_metric_gives_scipys_distances(metric, options):
    model = nearest(metric=metric, metric_params=options, p=None).fit(X)
    assert_searches(model, Q, cdist(Q, X, metric, **options))
    assert_searches(model, None, hollow(cdist(X, X, metric, **options)))


def test_a_metric_that_is_fitted_to_the_rows_is_fitted_once():
    model = nearest(metric="seuclidean").fit(X)
    assert_searches(model, 3 * Q, cdist(3 * Q, X, "seuclidean", V=X.var(axis=0, ddof=1)))


@pytest.mark.parametrize("metric", ["seuclidean", "mahalanobis"])
def test_scikit_learns_model_gets_the_fitted_variances(metric):
    model = nearest(metric=metric).fit(X)
    assert_allclose(model.to_sklearn().kneighbors(Q), model.kneighbors(Q))


def test_copies_of_a_fitted_row_share_one_search():
    rows = np.eye(12)[np.arange(600_000) % 3]  # A search for each would take many minutes.
    numbers = NearestNeighbors(n_neighbors=2).fit(rows).kneighbors(rows)[1]
    assert_array_equal(numbers, np.arange(600_000)[:, None] % 3 + [0, 3])


def test_boolean_metrics_break_ties_by_number():
    rows = RNG.integers(3, size=(60, 8))
    model = nearest(metric="dice").fit(rows)
    assert_searches(model, rows, cdist(rows > 0, rows > 0, "dice"), rtol=0)


def test_nan_euclidean_passes_over_missing_values():
    rows, queries = (np.where(np.eye(*each.shape), np.nan, each) for each in (X, Q))
    matrix = pairwise_distances(queries, rows, "nan_euclidean")
    assert_searches(nearest(metric="nan_euclidean").fit(rows), queries, matrix)


@pytest.mark.parametrize(("latitude", "spread"), [(10, 1), (89.5, 180)], ids=["date line", "pole"])
def test_haversine_is_right_where_longitudes_wrap(latitude, spread):
    degrees = RNG.uniform([latitude, -spread], [latitude + 0.5, spread], (80, 2))
    places = np.radians(np.c_[degrees[:, 0], degrees[:, 1] % 360 - 180])
    model, matrix = (
        nearest(metric="haversine").fit(places),
        pairwise_distances(places, None, "haversine"),
    )
    assert_searches(model, None, hollow(matrix))
    assert_searches(model, places[:9], matrix[:9])


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "correlation", "haversine"])
def test_a_row_is_at_exactly_zero_from_itself(metric):
    rows = X[:, :2] / 3 if metric == "haversine" else X + 1e3
    distances, numbers = nearest(metric=metric).fit(rows).kneighbors(rows[:50], 1)
    assert (numbers.ravel().tolist(), distances.any()) == (list(range(50)), False)


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine", "manhattan"])
@pytest.mark.parametrize("dense_values", [0, 2**24], ids=["wide", "narrow"])
def test_sparse_rows_give_the_neighbours_of_dense_ones(metric, dense_values, monkeypatch):
    monkeypatch.setattr(search, "_DENSE_VALUES", dense_values)
    rows = sparse.random_array((60, 300), density=0.05, rng=0).toarray()
    rows[:, 0] = 1 if metric == "cosine" else 1e9  # Products would lose all else.
    matrix = cdist(rows, rows, metric.replace("manhattan", "cityblock")) * ~np.eye(60, dtype=bool)
    model = NearestNeighbors(metric=metric).fit(sparse.csr_matrix(rows))
    assert_searches(model, None, hollow(matrix))
    for queries in rows[:9], sparse.coo_array(rows[:9]):
        assert_searches(model, queries, matrix[:9])


def test_precomputed_distances_are_searched_as_they_are():
    own, new = cdist(X, X).round(1), cdist(Q, X).round(1)
    model = nearest(metric="precomputed").fit(own)
    assert_searches(model, None, hollow(own), rtol=0)
    assert_searches(model, new, new, rtol=0)


def test_in_a_sparse_graph_a_stored_zero_is_a_distance_and_an_absent_entry_is_none():
    graph = kneighbors_graph(X.round(), 6, mode="distance", backend="reference")
    matrix, entries = np.full(graph.shape, np.nan), graph.tocoo()
    matrix[entries.coords] = entries.data
    assert (graph.data == 0).any()
    model = nearest(metric="precomputed").fit(graph)
    assert_searches(model, None, matrix, rtol=0)
    assert_searches(model, graph[:9], matrix[:9], rtol=0)
    with pytest.raises(ValueError, match=r"7 neighbors .* row 0 has only 6"):
        model.kneighbors(n_neighbors=7)


@pytest.mark.parametrize("mode", ["connectivity", "distance"])
def test_graphs_are_scikit_learns(mode):
    frame = pd.DataFrame(X, columns=list("abcd"))
    for itself in True, False, "auto":
        ours = kneighbors_graph(frame, 3, mode=mode, include_self=itself, backend="reference")
        assert_same_graph(ours, neighbors.kneighbors_graph(X, 3, mode=mode, include_self=itself))
    ours = KNeighborsTransformer(mode=mode, backend="reference")
    theirs = neighbors.KNeighborsTransformer(mode=mode)
    assert_same_graph(ours.fit_transform(X), theirs.fit_transform(X))
    assert_same_graph(ours.transform(Q), ours.to_sklearn().transform(Q))
    assert_same_graph(kneighbors_graph(ours, 2, mode=mode), theirs.kneighbors_graph(None, 2, mode))


def test_sorted_radius_lists_are_scikit_learns():
    ours = nearest().fit(X).radius_neighbors(Q, sort_results=True)
    theirs = neighbors.NearestNeighbors().fit(X).radius_neighbors(Q, sort_results=True)
    assert 0 in map(len, ours[1])
    for our_lists, their_lists in zip(ours, theirs, strict=True):
        for pair in zip(our_lists, their_lists, strict=True):
            assert_allclose(*pair, strict=True)


@pytest.mark.parametrize("metric", ["cosine", "canberra"])
def test_files_and_dask_give_what_memory_does(metric, tmp_path, monkeypatch):
    monkeypatch.setattr(search, "_RUN_VALUES", 20)
    np.save(tmp_path / "rows.npy", X)
    np.save(tmp_path / "queries.npy", Q)
    matrix, lazy = cdist(Q, X, metric), da.from_array(Q, ((11, 0, 14), 4))
    model = nearest(metric=metric).fit(scan(tmp_path / "rows.npy"))
    assert_searches(model, scan(tmp_path / "queries.npy"), matrix)
    distances, numbers = nearest(metric=metric).fit(da.from_array(X, 40)).kneighbors(lazy)
    assert_array_equal((distances.compute(), numbers.compute()), model.kneighbors(Q))
    assert_same_graph(model.radius_neighbors_graph(lazy), model.radius_neighbors_graph(Q))
    assert_same_graph(model.kneighbors_graph(lazy), model.kneighbors_graph(Q))


def test_the_index_is_built_once_and_never_pickled(monkeypatch):
    built, build = [], search.index_rows
    monkeypatch.setattr(search, "index_rows", lambda *given: built.append(1) or build(*given))
    model = nearest().fit(X)
    before = pickle.dumps(model)
    for row in Q[:3]:
        model.kneighbors([row])
    assert (len(built), pickle.dumps(model)) == (1, before)
    assert_searches(model.fit(2 * X), Q, cdist(Q, 2 * X))


def test_later_changes_to_the_fitted_array_change_nothing():
    model = nearest().fit(rows := X.copy())
    rows *= 2
    assert_searches(model, rows, cdist(rows, X))


def test_a_saved_graph_keeps_its_stored_zeros(tmp_path):
    graph = kneighbors_graph(X.round(), 6, mode="distance", backend="reference")
    save(model := nearest(metric="precomputed").fit(graph), tmp_path / "model")
    assert_array_equal(load(tmp_path / "model").kneighbors(), model.kneighbors())


def test_a_saved_model_asks_for_its_callable(tmp_path):
    save(model := nearest(metric=lambda a, b: abs(a[0] - b[0])).fit(X), tmp_path / "model")
    with pytest.raises(ValueError, match="set_params"):
        (loaded := load(tmp_path / "model")).kneighbors(Q)
    assert_array_equal(loaded.set_params(metric=model.metric).kneighbors(Q), model.kneighbors(Q))


def spoilt(rows, value):
    rows = rows.copy()
    rows[7] = value
    return rows


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nearest().fit(X).kneighbors(None, 90), "n_neighbors < n_samples_fit"),
        (lambda: nearest().fit(X).kneighbors(Q, 91), "n_neighbors <= n_samples_fit"),
        (lambda: nearest().fit(X).kneighbors(Q, 0), "n_neighbors > 0"),
        (lambda: nearest().fit(X).kneighbors(spoilt(Q, np.inf)), "infinity at row 7"),
        (lambda: nearest().fit(X).radius_neighbors(Q, np.nan), "radius must be"),
        (lambda: nearest().fit(X).kneighbors_graph(mode="weights"), "Unsupported mode"),
        (lambda: nearest(metric="cosine").fit(X).kneighbors(spoilt(Q, 0)), "Row 7 .* direction"),
        (lambda: nearest(metric="euclid!").fit(X), "euclid!"),
        (lambda: nearest(metric="cosine", metric_params={"w": 1}).fit(X), "no metric_params"),
        (lambda: nearest(metric="braycurtis").fit(spoilt(X, 0)).kneighbors(0 * Q), "NaN .* row 7"),
        (lambda: nearest(metric="precomputed").fit(X), "must be square"),
        (lambda: nearest(metric="precomputed").fit(-cdist(X, X)), "Negative values"),
        (lambda: nearest(metric="precomputed").fit(spoilt(cdist(X, X), np.nan)), "row 7 have NaN"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_result_that_cannot_fit_is_refused_with_its_size():
    with pytest.raises(MemoryError, match=r"1,800,000\.0 GB"):
        nearest().fit(X).kneighbors(np.broadcast_to(Q[0], (10**12, 4)), 90)
