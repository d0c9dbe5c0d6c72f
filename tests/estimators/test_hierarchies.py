import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.cluster import hierarchy
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist, pdist
from sklearn import cluster
from sklearn.metrics import pairwise_distances
from sklearn.metrics.pairwise import manhattan_distances
from sklearn.utils.estimator_checks import check_estimator

from fastcluster_engine import (
    AgglomerativeClustering,
    DivisiveClustering,
    linkage,
    load,
    plot_dendrogram,
    save,
    scan,
)
from fastcluster_engine.algorithms.neighbours import index
from tests.algorithms.hierarchy.routes import as_for_many_rows

ESTIMATORS = [AgglomerativeClustering, DivisiveClustering]
BOTTOM_UP = ["single", "complete", "average", "weighted", "centroid", "median", "ward"]
X = np.random.default_rng(0).normal(size=(120, 4))
NEW = np.random.default_rng(1).normal(0, [1, 9, 1, 1], size=(30, 4))


def model_for(method, *arguments, **parameters):
    if method in BOTTOM_UP:
        return AgglomerativeClustering(*arguments, linkage=method, **parameters)
    return DivisiveClustering(*arguments, method=method, **parameters)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_scikit_learns_checks_pass(kind):
    check_estimator(kind(), on_skip=None)


@pytest.mark.parametrize("method", ["ward", "complete", "average", "single"])
@pytest.mark.parametrize(
    "cut", [{"n_clusters": 7}, {"n_clusters": None, "distance_threshold": 1.2}]
)
def test_attributes_are_scikit_learns(method, cut):
    ours, theirs = (
        kind(linkage=method, compute_distances=True, **cut).fit(X)
        for kind in (AgglomerativeClustering, cluster.AgglomerativeClustering)
    )
    assert (ours.n_clusters_, ours.n_leaves_) == (theirs.n_clusters_, theirs.n_leaves_)
    np.testing.assert_allclose(ours.distances_, theirs.distances_)
    np.testing.assert_array_equal(ours.children_, np.sort(theirs.children_))
    assert len(set(zip(ours.labels_, theirs.labels_, strict=True))) == ours.n_clusters_
    if method != "single":  # There, their numbers follow the direction of Prim's edges.
        np.testing.assert_array_equal(ours.labels_, theirs.labels_)


@pytest.mark.parametrize("method", [*BOTTOM_UP, "diameter", "diana"])
@pytest.mark.parametrize("rows", [np.indices((16, 16)).reshape(2, -1).T, np.ones((256, 3))])
def test_a_grid_or_equal_rows_give_exactly_k_clusters(backend, method, rows, monkeypatch):
    as_for_many_rows(monkeypatch)
    labels = model_for(method, 7, backend=backend).fit_predict(rows)
    assert np.unique(labels).tolist() == list(range(7))


def test_a_threshold_stops_at_the_first_merge_that_reaches_it():
    triangle = [[0, 0], [1, 0], [0.5, 0.9]]  # The second centroid merge is lower than the first.
    assert model_for("centroid", None, distance_threshold=1).fit(triangle).n_clusters_ == 3
    assert model_for("centroid", None, distance_threshold=1.01).fit(triangle).n_clusters_ == 1


@pytest.mark.parametrize("method", ["diameter", "diana"])
def test_divisive_clusters_are_a_cut_of_the_whole_tree(method):
    whole = linkage(X, method)
    model = model_for(method, None, distance_threshold=whole[-9, 2]).fit(X)
    wanted = hierarchy.fcluster(whole, 9, "maxclust")
    assert model.n_clusters_ == len(set(zip(model.labels_, wanted, strict=True))) == 9
    diameters = [pdist(X[model.labels_ == label]).max(initial=0) for label in range(9)]
    np.testing.assert_allclose(model.diameters_, diameters)
    np.testing.assert_array_equal(model.linkage_matrix_[:, 2], whole[-8:, 2])
    np.testing.assert_array_equal(model_for(method, 9).fit_predict(X), model.labels_)


@pytest.mark.parametrize("method", ["average", "diameter"])
@pytest.mark.parametrize(
    "metric", ["euclidean", "cosine", "correlation", "cityblock", "canberra", "seuclidean"]
)
def test_predict_gives_the_nearest_training_rows_label(backend, method, metric):
    model = model_for(method, 30, metric=metric, backend=backend).fit(X)
    fitted = {"V": X.var(axis=0, ddof=1)} if metric == "seuclidean" else {}
    closest = cdist(NEW, X, metric, **fitted).argmin(axis=1)
    np.testing.assert_array_equal(model.predict(NEW), model.labels_[closest])


@pytest.mark.parametrize("metric", ["euclidean", "cityblock", "chebyshev"])
@pytest.mark.parametrize("levels", [1, 12, 10**6])
def test_the_kd_tree_predicts_the_first_of_the_nearest_rows(metric, levels, monkeypatch):
    monkeypatch.setattr(index, "_KDTREE_MIN_QUERIES", 0)
    monkeypatch.setattr(index, "suits_kdtree", lambda n, d: True)
    known, new = np.random.default_rng(0).integers(levels, size=(2, 300, 2))
    model = AgglomerativeClustering(300, linkage="single", metric=metric).fit(known)
    wanted = model.labels_[cdist(new, known, metric).argmin(axis=1)]
    np.testing.assert_array_equal(model.predict(new), wanted)


@pytest.mark.parametrize("method", ["ward", "diameter"])
def test_given_distances_stand_for_the_rows(method):
    wanted = model_for(method, 5).fit(X).predict(NEW)
    given = model_for(method, 5, metric="precomputed").fit(cdist(X, X))
    np.testing.assert_array_equal(given.predict(cdist(NEW, X)), wanted)
    called = model_for(method, 5, metric=pairwise_distances).fit(X)
    np.testing.assert_array_equal(called.predict(NEW), wanted)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_a_model_outlives_its_input_and_its_process(kind, tmp_path):
    rows = X.copy()
    model = kind(5).fit(rows)
    np.testing.assert_array_equal(rows, X)
    rows[:] = 0
    save(model, tmp_path / "model.npz")
    np.save(tmp_path / "rows.npy", X)
    for again in load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model)):
        np.testing.assert_array_equal(again.predict(scan(tmp_path / "rows.npy")), model.labels_)


def test_a_loaded_model_does_not_predict_without_its_callable_metric(tmp_path):
    model = DivisiveClustering(9, metric=manhattan_distances).fit(X)
    save(model, tmp_path / "model.npz")
    loaded = load(tmp_path / "model.npz")
    with pytest.raises(ValueError, match="another metric"):
        loaded.predict(NEW)
    loaded.set_params(metric=manhattan_distances)
    np.testing.assert_array_equal(loaded.predict(NEW), model.predict(NEW))


@pytest.mark.parametrize("method", ["ward", "centroid", "median", "diameter", "diana"])
def test_negative_distances_are_refused_where_they_would_be_misread(method):
    with pytest.raises(ValueError, match=r"rows 0 and 2 is -2.*negative"):
        linkage([1.0, -2.0, 3.0], method)
    assert linkage([-1e-16, 2.0, 2.0], method)[:, 2] == pytest.approx(
        linkage([0.0, 2.0, 2.0], method)[:, 2]
    )


def test_negated_similarities_merge_as_in_scipy():
    assert linkage([-1.0, -2.0, -4.0], "average")[:, 2].tolist() == [-4, -1.5]


@pytest.mark.parametrize(
    "convert",
    [np.asfortranarray, lambda x: x.astype(">i4"), pd.DataFrame, np.ndarray.tolist, np.float16],
)
def test_any_layout_gives_the_tree_of_a_clean_copy(convert):
    rows = np.rint(X * 50)
    np.testing.assert_array_equal(linkage(convert(rows), "ward"), linkage(rows, "ward"))


def spoiled(row, value):
    rows = X.copy()
    rows[row] = value
    return rows


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((spoiled(5, [0, 1, np.nan, 2]),), "NaN at row 5, column 2"),
        ((spoiled(6, 0), "average", "cosine"), "Row 6 of X has no direction"),
        ((spoiled(7, 0.1), "single", "correlation"), "Row 7 of X is constant"),
        (([1, 2, np.inf],), "between rows 1 and 2 is inf"),
        (([1, 2, 3, 4],), "condensed matrix .* not 4"),
        ((X[:1],), "1 sample"),
        ((X[:0],), "0 sample"),
        ((X, "ward", "cosine"), "Ward can only work with euclidean"),
        ((X, "nearest"), "method must be one of"),
        ((X, "single", "precomputed"), "should be square"),
        ((X, "single", "nonsense"), "nonsense"),
    ],
)
def test_bad_input_is_refused_by_name(arguments, message):
    with pytest.raises(ValueError, match=message):
        linkage(*arguments)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"n_clusters": 121}, "121 clusters .* 120 leaves"),
        ({"distance_threshold": 1}, "Exactly one of"),
    ],
)
def test_bad_parameters_are_refused_by_name(parameters, message):
    with pytest.raises(ValueError, match=message):
        AgglomerativeClustering(**parameters).fit(X)


def test_files_and_sparse_rows_are_refused(tmp_path):
    np.save(tmp_path / "rows.npy", X)
    for fit in linkage, AgglomerativeClustering().fit, DivisiveClustering().fit:
        with pytest.raises(ValueError, match="needs all rows at once"):
            fit(scan(tmp_path / "rows.npy"))
        with pytest.raises(TypeError, match="Sparse"):
            fit(csr_array(X))


def test_rows_that_look_like_distances_draw_scipys_warning():
    with pytest.warns(hierarchy.ClusterWarning, match="precomputed"):
        linkage(cdist(X, X))


@pytest.mark.parametrize(
    "arguments", [("complete",), ("average",), ("diana",), ("single", "canberra")]
)
def test_a_matrix_that_cannot_fit_is_refused_with_its_size(monkeypatch, arguments):
    monkeypatch.setattr("fastcluster_engine.memory.available_memory", lambda: 8e9)
    with pytest.raises(MemoryError, match=r"500,000 rows needs .*000.0 GB.* 8.0 GB.*'ward'"):
        linkage(np.arange(1e6).reshape(-1, 2), *arguments)


@pytest.mark.parametrize("n", [5_000, pytest.param(200_000, marks=pytest.mark.long)])
@pytest.mark.parametrize(
    ("method", "metric"),
    [("ward", "l2"), ("average", "cosine"), ("single", "l2"), ("diameter", "l2")],
)
def test_memory_grows_only_with_the_rows(method, metric, n):
    rows, model = np.random.default_rng(0).random((n, 32)), model_for(method, 50, metric=metric)
    model.fit(rows[:3000])
    tracemalloc.start()
    model.fit(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * rows.nbytes


@pytest.mark.parametrize("kind", ESTIMATORS)
@pytest.mark.parametrize("n_clusters", [2, 3, 30])
def test_a_dendrogram_has_few_leaves_that_account_for_every_row(kind, n_clusters):
    from matplotlib.figure import Figure

    model = kind(n_clusters).fit(X)
    ax = plot_dendrogram(model, max_leaves=12, ax=Figure().subplots())
    names = [label.get_text() for label in ax.get_xticklabels()]
    assert len(names) == min(12, len(model.linkage_matrix_) + 1)
    assert sum(int(name[1:-1]) if name[0] == "(" else 1 for name in names) == len(X)
    heights = [path[1, 1] for lines in ax.collections for path in lines.get_segments()]
    assert sorted(heights) == model.linkage_matrix_[-11:, 2].tolist()
