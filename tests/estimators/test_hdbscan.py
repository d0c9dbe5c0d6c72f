"""HDBSCAN, against the paper's algorithm on the whole matrix and against scikit-learn."""

import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.cluster.hierarchy import cophenet, is_valid_linkage, linkage
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist, squareform
from sklearn import cluster
from sklearn.datasets import make_blobs
from sklearn.metrics.pairwise import haversine_distances
from sklearn.utils.estimator_checks import check_estimator

from fastcluster_engine import HDBSCAN, load, memory, plot_dendrogram, save, scan

pytestmark = pytest.mark.filterwarnings("error")


def noisy(n, d=2, seed=0):
    rng = np.random.default_rng(seed)
    rows = make_blobs(n, d, centers=6, cluster_std=rng.uniform(0.4, 1.2, 6), random_state=seed)[0]
    rows[::8] = rng.uniform(-12, 12, rows[::8].shape)
    return rows


X = noisy(240)
ROUNDED = np.round(1.5 * X)
SELECTIONS = [
    {},
    {"cluster_selection_method": "leaf"},
    {"cluster_selection_epsilon": 1.1},
    {"cluster_selection_epsilon": 0.7, "cluster_selection_method": "leaf"},
    {"max_cluster_size": 25},
    {"max_cluster_size": 12, "cluster_selection_epsilon": 0.45},
    {"allow_single_cluster": True, "min_cluster_size": 130},
    {"allow_single_cluster": True, "min_cluster_size": 30, "cluster_selection_epsilon": 3.2},
    {"allow_single_cluster": True, "min_cluster_size": 130, "cluster_selection_method": "leaf"},
]


def ours(*arguments, **options):
    return HDBSCAN(*arguments, backend="reference", **options)


def theirs(*arguments, **options):
    return cluster.HDBSCAN(*arguments, copy=True, **options)


def partition(labels):
    """Labels renamed by their first rows."""
    _, firsts, codes = np.unique(labels, return_index=True, return_inverse=True)
    return np.where(labels < 0, labels, firsts[codes])


def reachabilities(distances, min_samples, alpha=1):
    cores = np.sort(distances)[:, min_samples - 1]
    return np.maximum(distances / alpha, np.maximum.outer(cores, cores)), cores


def by_the_paper(distances, size, min_samples, epsilon):
    """Labels and GLOSH scores, from the graph's components at each height, and then the bridges."""
    reach, cores = reachabilities(distances, min_samples)
    exits, scores = np.zeros((2, len(reach)))
    heights = np.unique(linkage(squareform(reach, checks=False))[:, 2])[::-1]

    def grow(members, birth):
        own, stability, above = members, 0.0, birth
        for height in heights[heights < birth]:
            parts = connected_components(reach[np.ix_(members, members)] < height)[1]
            if parts.max() == 0:
                continue
            level = height or above / 2
            stability += len(members) * (1 / level - 1 / above)
            exits[members], above = level, level
            large = [members[parts == part] for part in np.flatnonzero(np.bincount(parts) >= size)]
            if len(large) != 1:
                break
            members = large[0]
        children = [grow(members, above) for members in large]
        left = np.setdiff1d(own, np.concatenate([[], *large]))
        scores[left] = 1 - exits[own].min() / exits[left]
        beneath = sum(child[0] for child in children)
        if birth < np.inf and (stability >= beneath or above < epsilon):
            return max(stability, beneath), [(own, birth)]
        return beneath, [found for child in children for found in child[1]]

    labels, chosen = np.full(len(reach), -1), grow(np.arange(len(reach)), np.inf)[1]
    for label, (members, _) in enumerate(chosen):
        labels[members] = label
    for row in np.flatnonzero(labels < 0):
        near = np.where(
            (exits < exits[row]) & (distances[row] < cores[row]), distances[row], np.inf
        )
        sides = set(labels[near == near.min()]) if near.min() < np.inf else {-1}
        if len(sides) == 1 and (side := sides.pop()) >= 0 and chosen[side][1] == exits[row]:
            labels[row] = side
    return labels, scores


@pytest.mark.parametrize("rows", [X[:130], ROUNDED], ids=["continuous", "rounded"])
@pytest.mark.parametrize("options", [(5, 5, 0), (3, 8, 0), (4, 2, 0), (3, 3, 1.7), (2, 1, 2)])
def test_labels_and_outlier_scores_are_the_papers(rows, options):
    labels, scores = by_the_paper(cdist(rows, rows), *options)
    model = ours(*options).fit(rows)
    assert labels.max() > 1
    assert_array_equal(partition(model.labels_), partition(labels))
    assert_allclose(model.outlier_scores_, scores, atol=1e-12)


@pytest.mark.parametrize("options", [s for s in SELECTIONS if "epsilon" not in str(s)], ids=str)
def test_without_ties_labels_and_their_numbers_are_scikit_learns(options):
    """Its `cluster_selection_epsilon` fails under NumPy 2.4."""
    options = {**options, "min_samples": 1, "store_centers": "both"}
    model, peer = ours(**options).fit(X), theirs(**options).fit(X)
    assert_array_equal(model.labels_, peer.labels_, strict=True)
    for name in "probabilities_", "centroids_", "medoids_":
        assert_allclose(getattr(model, name), getattr(peer, name), 1e-9)


@pytest.mark.parametrize("metric", ["euclidean", "canberra"])
@pytest.mark.parametrize("alpha", [0.6, 1, 1.5])
def test_the_tree_has_scikit_learns_heights(metric, alpha):
    options = {"min_samples": 4, "alpha": alpha, "metric": metric}
    model, peer = ours(**options).fit(X), theirs(**options).fit(X)
    assert_allclose(model.linkage_matrix_[:, 2], peer._single_linkage_tree_["value"], 1e-9)
    for cut in np.quantile(model.linkage_matrix_[:, 2], [0.3, 0.6, 0.9]) * 1.0001:
        for other in peer, model.to_sklearn():
            labels = other.dbscan_clustering(cut, 3)
            assert_array_equal(partition(model.dbscan_clustering(cut, 3)), partition(labels))


POLAR = np.column_stack((1.3 + X[:, 0] / 50, (X[:, 1] / 4 + 2 * np.pi) % (2 * np.pi) - np.pi))
WIDER = noisy(150, 4)


@pytest.mark.parametrize(
    ("rows", "options", "distances"),
    [
        (WIDER, {"metric": "cosine", "alpha": 2}, cdist(WIDER, WIDER, "cosine")),
        (WIDER, {"metric": "manhattan", "alpha": 0.5}, cdist(WIDER, WIDER, "cityblock")),
        (
            WIDER,
            {"metric": "seuclidean"},
            cdist(WIDER, WIDER, "seuclidean", V=WIDER.var(0, ddof=1)),
        ),
        (X, {"metric": "mahalanobis", "metric_params": {"V": 4 * np.eye(2)}}, cdist(X, X) / 2),
        (X, {"alpha": 1e200}, cdist(X, X)),
        (X, {"metric": "minkowski", "metric_params": {"p": 3}}, cdist(X, X, "minkowski", p=3)),
        (X[:50], {"metric": lambda a, b: abs(a - b).max()}, cdist(X[:50], X[:50], "chebyshev")),
        (POLAR, {"metric": "haversine"}, haversine_distances(POLAR)),
        (POLAR, {"metric": "haversine", "alpha": 40}, haversine_distances(POLAR)),
        (sparse.csr_array(X), {}, cdist(X, X)),
        (cdist(X, X), {"metric": "precomputed", "alpha": 1.3}, cdist(X, X)),
    ],
)
def test_each_metric_gives_single_linkage_of_the_reachabilities(rows, options, distances):
    reach, cores = reachabilities(distances, 5, options.get("alpha", 1))
    before, model = rows.copy(), ours(**options).fit(rows)
    assert_allclose(model.core_distances_, cores, 1e-7)
    expected = cophenet(linkage(squareform(reach, checks=False)))
    assert_allclose(cophenet(model.linkage_matrix_), expected, 1e-7)
    assert_array_equal(model.predict(rows), model.labels_)
    assert abs(rows - before).max() == 0


@pytest.mark.parametrize("options", SELECTIONS[:6], ids=str)
@pytest.mark.parametrize("rows", [X, ROUNDED, np.round(X / 2)], ids=["plain", "rounded", "copies"])
def test_no_result_depends_on_the_order_of_the_rows(rows, options):
    model = ours(4, **options).fit(rows)
    for seed in range(3):
        order = np.random.default_rng(seed).permutation(len(rows))
        other = ours(4, **options).fit(rows[order])
        assert_array_equal(partition(other.labels_), partition(model.labels_[order]))
        assert_array_equal(other.probabilities_, model.probabilities_[order])
        assert_array_equal(other.outlier_scores_, model.outlier_scores_[order])


@pytest.mark.parametrize("rows", [ROUNDED, noisy(150, 12)], ids=["narrow", "wide"])
def test_every_backend_gives_the_same_bits(backend, rows):
    model, reference = HDBSCAN(backend=backend, n_threads=3).fit(rows), ours().fit(rows)
    for name in "labels_", "probabilities_", "outlier_scores_", "linkage_matrix_":
        assert_array_equal(getattr(model, name), getattr(reference, name))
    assert_array_equal(model.predict(rows + 0.1), reference.predict(rows + 0.1))


@pytest.mark.parametrize("alpha", [1, 1.5])
def test_enough_rows_for_a_tree_give_what_their_matrix_does(alpha):
    rows = np.round(8 * noisy(1500))
    model = HDBSCAN(8, alpha=alpha).fit(rows)
    given = ours(8, alpha=alpha, metric="precomputed").fit(cdist(rows, rows))
    assert_allclose(model.linkage_matrix_[:, 2], given.linkage_matrix_[:, 2], 1e-14)
    assert alpha != 1 or (partition(model.labels_) == partition(given.labels_)).all()
    assert_array_equal(model.predict(rows), model.labels_)


def test_many_copies_of_a_row_leave_its_cluster_whole_and_scored():
    rows, classes = make_blobs(200, centers=[[0, 0], [20, 0]], random_state=0)
    model = ours(10).fit(np.vstack((rows, np.zeros((15, 2)))))
    assert_array_equal(partition(model.labels_[:200]), partition(classes))
    assert (model.probabilities_ > 0.01).all()
    assert (model.probabilities_[200:] == 1).all()
    assert (model.outlier_scores_ < 0.99).all()


def test_rows_that_are_all_equal_are_noise_or_the_single_cluster():
    assert (ours().fit_predict(np.ones((9, 2))) == -1).all()
    model = ours(allow_single_cluster=True).fit(np.ones((9, 2)))
    assert (model.labels_ == 0).all()
    assert (model.probabilities_ == 1).all()
    assert model.predict([[1, 1], [9, 9]]).tolist() == [0, -1]


def test_the_single_cluster_keeps_the_rows_within_epsilon():
    rows = np.array([0, 1, 2, 5, 6, 7, 11, 16])[:, None]
    assert ours(3, 1, 4, allow_single_cluster=True).fit_predict(rows).tolist() == [0] * 7 + [-1]
    assert ours(3, 1, 4).fit_predict(rows).tolist() == [0, 0, 0, 1, 1, 1, -1, -1]


def test_a_bridge_goes_with_its_nearer_side_if_there_is_room():
    def labels(middle, **options):
        rows = np.array([0, 1, 2, 3, middle, 13, 14, 15, 16])[:, None]
        return partition(ours(4, **options).fit_predict(rows)).tolist()

    assert labels(7.75) == [0] * 5 + [5] * 4
    assert labels(8.25) == [0] * 4 + [4] * 5
    assert labels(8) == labels(7.75, max_cluster_size=4) == [0] * 4 + [-1] + [5] * 4


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array, pd.DataFrame])
def test_rows_with_nan_or_infinity_are_marked_and_change_nothing_else(kind):
    rows = np.insert(X, [0, 7, 7], [[np.inf, 0], [1, np.nan], [np.nan, -np.inf]], axis=0)
    gaps, clean = [0, 8, 9], ours(store_centers="both").fit(X)
    model = ours(store_centers="both").fit(kind(rows))
    for name, expected in {
        "labels_": [-2, -3, -3],
        "probabilities_": [0, np.nan, np.nan],
        "outlier_scores_": [1, np.nan, np.nan],
    }.items():
        assert_array_equal(getattr(model, name)[gaps], expected)
        assert_array_equal(np.delete(getattr(model, name), gaps), getattr(clean, name))
    assert_array_equal(model.medoids_, clean.medoids_)
    assert is_valid_linkage(model.linkage_matrix_)
    assert_array_equal(
        np.delete(model.dbscan_clustering(1, 1), gaps), clean.dbscan_clustering(1, 1)
    )
    assert_array_equal(model.predict(kind(rows)), np.maximum(model.labels_, -1))


def graph_within(distances, radius):
    lines, columns = np.nonzero(distances <= radius)
    return sparse.csr_array((distances[lines, columns], (lines, columns)), distances.shape)


@pytest.mark.parametrize("rows", [X, 2 * np.round(X)])
def test_an_absent_distance_is_an_infinite_one(rows):
    distances = cdist(rows, rows)
    distances[3] = distances[:, 3] = np.inf
    graph, options = graph_within(distances, 2), {"metric": "precomputed", "min_samples": 3}
    with pytest.raises(ValueError, match="disconnected graph"):
        ours(**options).fit(graph)
    model = ours(**options, metric_params={"max_distance": np.inf}).fit(graph)
    dense = ours(**options).fit(matrix := np.where(distances <= 2, distances, np.inf))
    assert model.labels_[3] == -1
    assert model.labels_.max() > 1
    assert_array_equal(partition(model.labels_), partition(dense.labels_))
    assert_array_equal(model.probabilities_, dense.probabilities_)
    assert_array_equal(model.predict(graph), model.labels_)
    assert_array_equal(dense.predict(matrix), dense.labels_)


@pytest.mark.parametrize("options", SELECTIONS, ids=str)
def test_predict_gives_fitted_labels_to_near_rows_and_none_to_far_ones(options):
    model = ours(**options).fit(X)
    assert_array_equal(model.predict(X), model.labels_)
    assert (model.predict(X + 1e-4) == model.labels_).mean() > 0.9
    assert set(model.predict(noisy(500, seed=1))) <= {-1, *model.labels_}
    assert (model.predict(X + 100) == -1).all()


def test_a_saved_or_pickled_model_predicts_from_files_and_dask(tmp_path):
    import dask.array

    np.save(tmp_path / "rows.npy", rows := np.vstack((X + 0.1, [np.nan, 0])))
    save(model := ours(cluster_selection_epsilon=1).fit(X), tmp_path / "model")
    expected = model.predict(rows)
    for copy in load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert_array_equal(copy.predict(scan(tmp_path / "rows.npy")), expected)
        assert_array_equal(copy.dbscan_clustering(1), model.dbscan_clustering(1))
    assert_array_equal(model.predict(dask.array.from_array(rows, (100, 2))).compute(), expected)
    with pytest.raises(ValueError, match="all rows at once"):
        model.fit(scan(tmp_path / "rows.npy"))


def test_wide_sparse_rows_cluster_as_their_stored_columns_do(tmp_path):
    rows = sparse.hstack((WIDER, sparse.csr_array((len(WIDER), 10**6))), "csr")
    save(model := ours(metric="cosine").fit(rows), tmp_path / "model")
    assert_array_equal(
        partition(model.labels_), partition(ours(metric="cosine").fit(WIDER).labels_)
    )
    rows[0, 0] = np.nan
    assert_array_equal(load(tmp_path / "model").predict(rows), [-1, *model.labels_[1:]])


LINE = cdist(X[:9], X[:9])


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (X[:4], {}, r"min_samples \(5\) must be at most"),
        (np.full((9, 2), np.nan), {}, "n_samples=0"),
        (np.triu(LINE), {"metric": "precomputed"}, "symmetric"),
        (sparse.csr_array(np.triu(LINE)), {"metric": "precomputed"}, "symmetric"),
        (sparse.csr_array((9, 9)), {"metric": "precomputed"}, "fewer than 5"),
        (-LINE, {"metric": "precomputed"}, "Negative"),
        (
            np.where(np.equal(LINE, LINE[2, 4]), np.nan, LINE),
            {"metric": "precomputed"},
            "2 and 4 is NaN",
        ),
        (LINE, {"metric": "precomputed", "store_centers": "both"}, "Cannot store centers"),
        (X, {"metric": "cosine", "algorithm": "kd_tree"}, "not a valid metric"),
        (X, {"metric_params": {"max_distance": 1}}, "metric_params"),
        (
            sparse.csr_array(LINE),
            {"metric": "precomputed", "metric_params": {"max_distance": -1}},
            "max_distance",
        ),
    ],
)
def test_bad_input_is_refused_by_its_cause(rows, options, message):
    with pytest.raises(ValueError, match=message):
        ours(**options).fit(rows)


def test_similarities_in_place_of_distances_are_warned_of():
    with pytest.warns(UserWarning, match="similarities"):
        ours(metric="precomputed").fit(np.exp(-LINE))


def test_predict_follows_renamed_labels():
    model = ours().fit(X)
    model.labels_[model.labels_ >= 0] += 100
    assert_array_equal(model.predict(X), model.labels_)


def test_a_tree_with_infinite_links_can_be_drawn():
    ax = Figure().subplots()
    plot_dendrogram(model := ours().fit(np.vstack((X, [np.nan, 0]))), ax=ax)
    assert model.linkage_matrix_[-2, 2] < ax.get_ylim()[1] < np.inf


def test_a_matrix_that_cannot_fit_is_refused_with_its_size(monkeypatch):
    monkeypatch.setattr(memory, "available_memory", lambda: 1e9)
    with pytest.raises(MemoryError, match=r"50,000 rows needs 20\.0 GB"):
        ours(metric="canberra").fit(np.ones((50_000, 2)))


def test_it_passes_scikit_learns_checks():
    check_estimator(ours(), on_skip=None)
