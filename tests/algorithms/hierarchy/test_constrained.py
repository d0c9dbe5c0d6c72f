import warnings
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist, chebyshev
from sklearn import cluster
from sklearn.feature_extraction.image import grid_to_graph
from sklearn.neighbors import kneighbors_graph

from fastcluster_engine import AgglomerativeClustering, linkage, load, save
from fastcluster_engine.algorithms import interrupts
from fastcluster_engine.algorithms.hierarchy import connectivity, constrained_ward

METHODS = ["ward", "complete", "average", "single"]
X = np.random.default_rng(0).normal(size=(240, 5))
GRID = grid_to_graph(15, 16)


def fit(rows, graph, method, kind=AgglomerativeClustering, **parameters):
    parameters = {"n_clusters": 7, "compute_distances": True, **parameters}
    return kind(connectivity=graph, linkage=method, **parameters).fit(rows)


def assert_scikit_learns(rows, graph, method, backend="auto", **parameters):
    said = []
    for kind in partial(AgglomerativeClustering, backend=backend), cluster.AgglomerativeClustering:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            said.append(
                (fit(rows, graph, method, kind, **parameters), [str(w.message) for w in caught])
            )
    (ours, our_warnings), (theirs, their_warnings) = said
    assert our_warnings == their_warnings
    for name in "children_", "labels_", "n_clusters_", "n_leaves_", "n_connected_components_":
        assert_array_equal(getattr(ours, name), getattr(theirs, name), name)
    assert_allclose(ours.distances_, theirs.distances_, 1e-10)
    assert hierarchy.is_valid_linkage(ours.linkage_matrix_)
    assert len(ours.linkage_matrix_) == len(rows) - 1
    return ours


def stars(n, centres):
    """The first rows are each joined to all of the others, and those to few."""
    graph = sparse.random(n, n, 0.3 / n, random_state=0).tolil()
    graph[:centres] = 1
    return graph


def specks(side, levels):
    """A flat picture, a tenth of whose pixels have one of a few other colours."""
    rng = np.random.default_rng(0)
    return rng.integers(1, levels + 1, (side**2, 2)) * (rng.random((side**2, 1)) < 0.1)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "cut",
    [
        {},
        {"compute_full_tree": False},
        {"n_clusters": 101},
        {"n_clusters": 101, "compute_full_tree": True},
        {"n_clusters": None, "distance_threshold": 2.6},
    ],
)
def test_every_cut_is_scikit_learns(method, cut):
    assert_scikit_learns(X, GRID, method, **cut)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "graph",
    [
        partial(kneighbors_graph, n_neighbors=6, include_self=True),
        GRID.toarray().astype(bool).tolist(),
        sparse.triu(GRID).todia(),
        stars(240, 2),
        np.ones((240, 240)),
    ],
)
def test_any_graph_gives_scikit_learns_tree_in_calls_of_any_length(method, graph, monkeypatch):
    monkeypatch.setattr(interrupts, "WORK_PER_INTERRUPT_CHECK", 2000)
    assert_scikit_learns(X, graph, method)


@pytest.mark.parametrize("method", METHODS[1:])
@pytest.mark.parametrize("metric", ["manhattan", "cosine", chebyshev, "precomputed"])
def test_components_are_joined_as_in_scikit_learn_under_any_metric(method, metric):
    rows = cdist(X[:40], X[:40]) if metric == "precomputed" else X[:40]
    graph = sparse.random(40, 40, 0.022, random_state=1)
    assert assert_scikit_learns(rows, graph, method, metric=metric).n_connected_components_ > 5


@pytest.mark.parametrize("method", ["ward", "single"])
def test_components_whose_distances_tie_are_joined_as_in_scikit_learn(backend, method):
    graph = sparse.random(60, 60, 0.02, random_state=0)
    rows = np.rint(X[:60, :2])
    assert assert_scikit_learns(rows, graph, method, backend).n_connected_components_ > 5


def test_a_stored_zero_is_no_edge():
    graph = sparse.csr_array(GRID, copy=True)
    graph.data[graph.tocoo().col // 120 != graph.tocoo().row // 120] = 0
    assert assert_scikit_learns(X, graph, "ward").n_connected_components_ == 2
    assert graph.nnz == GRID.nnz


def test_very_many_components_are_joined_along_the_spanning_tree(monkeypatch):
    monkeypatch.setattr(connectivity, "_MAX_PAIRED_COMPONENTS", 100)
    with pytest.warns(UserWarning, match="is 240 > 1.*minimum spanning tree"):
        model = fit(X, sparse.eye(240), "complete")
    assert_allclose(model.distances_, hierarchy.linkage(X, "single")[:, 2])


@pytest.mark.parametrize("park_after", [constrained_ward._PARK_AFTER, (1, 0, -1), (6, 2, 0)])
@pytest.mark.parametrize(
    ("rows", "graph"),
    [
        (specks(30, 1), grid_to_graph(30, 30)),
        (specks(30, 9) / 255, grid_to_graph(30, 30)),
        (np.rint(X[:, :2]), stars(240, 1)),
        (X + 1e9, stars(240, 3)),
        (np.ones((240, 1)), stars(240, 2)),
    ],
)
def test_ward_breaks_ties_as_scikit_learn_does_whenever_hubs_park(
    rows, graph, park_after, monkeypatch
):
    monkeypatch.setattr(constrained_ward, "_PARK_AFTER", park_after)
    assert_scikit_learns(rows, graph, "ward")


@pytest.mark.parametrize("levels", [1, 10**6])
def test_a_hub_is_not_scanned_at_every_merge(levels, monkeypatch):
    calls = []  # One for each few thousand visits to a neighbour.
    monkeypatch.setattr(interrupts, "WORK_PER_INTERRUPT_CHECK", 2**19)
    monkeypatch.setattr(constrained_ward, "advance", lambda *_: calls.append(None))
    fit(specks(300, levels), grid_to_graph(300, 300), "ward")
    assert 100 < len(calls) < 1500  # Scans would take 5,000.


@pytest.mark.parametrize(
    ("method", "metric"),
    [("weighted", "euclidean"), ("genie", "chebyshev"), ("average", "seuclidean")],
)
def test_a_complete_graph_constrains_nothing(method, metric):
    model = fit(X, np.ones((240, 240)), method, metric=metric)
    assert_allclose(model.linkage_matrix_, linkage(X, method, metric))


def test_a_callable_of_two_rows_predicts():
    model, new = fit(X, GRID, "average", metric=chebyshev, n_clusters=50), X[:20] + 0.5
    assert_array_equal(model.predict(new), model.labels_[cdist(new, X, "chebyshev").argmin(1)])


def test_a_saved_model_keeps_its_graph_sparse(tmp_path):
    save(model := fit(X, GRID, "ward", n_clusters=101), path := tmp_path / "model.npz")
    assert path.stat().st_size < 240**2
    assert_array_equal(load(path).predict(X), model.labels_)
    assert_array_equal(load(path).fit(X).labels_, model.labels_)


def out_of_range():
    graph = sparse.csr_array(GRID, copy=True)
    graph.indices[5] = 240
    return graph


@pytest.mark.parametrize(
    ("graph", "method", "metric", "message"),
    [
        (np.eye(7), "ward", "l2", r"Wrong shape .* \(7, 7\) when X is \(240, 5\)"),
        (GRID * np.nan, "ward", "l2", "connectivity contains NaN"),
        (out_of_range(), "ward", "l2", "malformed"),
        (GRID, "median", "l2", "'median' cannot take connectivity.*'ward'"),
        (GRID, "ward", "precomputed", "Ward can only work with euclidean"),
        (GRID, "single", lambda *_: np.nan, "between rows 0 and 1 is nan"),
    ],
)
def test_bad_input_is_refused_by_name(graph, method, metric, message):
    with pytest.raises(ValueError, match=message):
        fit(X, graph, method, metric=metric)


def test_rows_whose_costs_could_overflow_are_refused():
    with pytest.raises(ValueError, match="overflow"):
        fit(np.sign(np.tile(X, 20)) * 1e152, GRID, "ward")


def test_components_whose_joins_cannot_fit_are_refused_at_once(monkeypatch):
    monkeypatch.setattr("fastcluster_engine.memory.available_memory", lambda: 8e9)
    with pytest.raises(MemoryError, match="199,990,000 edges needs"):
        fit(np.arange(20_000.0)[:, None], sparse.eye(20_000), "single", metric="canberra")
