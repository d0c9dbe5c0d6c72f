"""Under accel, each call gives what the original gives without it."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.cluster import hierarchy
from sklearn import cluster, metrics, neighbors
from sklearn.cluster import AgglomerativeClustering, BisectingKMeans, KMeans, MiniBatchKMeans
from sklearn.decomposition import PCA
from sklearn.mixture import BayesianGaussianMixture, GaussianMixture

CLASSES = np.arange(90) % 3
GUESSES = np.array(list("abcde"))[np.arange(90) ** 2 % 7 % 5]
WEIGHTS = np.linspace(0.5, 2, 90)
METHODS = "predict", "transform", "score", "predict_proba", "score_samples"
KINDS = {
    "float64": lambda X: X,
    "float32": lambda X: X.astype(np.float32),
    "integers": lambda X: (X * 1000).astype(int).tolist(),
    "frame": lambda X: pd.DataFrame(X, columns=list("abcd"), index=np.arange(len(X)) + 7),
    "sparse": sparse.csr_array,
}


def assert_same(found, expected, tolerance=1e-8):
    if isinstance(expected, dict):
        assert found.keys() == expected.keys()
        for name in expected:
            assert_same(found[name], expected[name], tolerance)
    elif isinstance(expected, pd.DataFrame):
        pd.testing.assert_frame_equal(found, expected)
    elif sparse.issparse(expected):
        assert type(found) is type(expected)
        assert_same(found.toarray(), expected.toarray())
    else:
        if isinstance(expected, np.ndarray):
            assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        if np.asarray(expected).dtype.kind == "f":
            assert_allclose(found, expected, tolerance, tolerance * np.abs(expected).max())
        else:
            assert_array_equal(found, expected)


def state(model):
    return {name: value for name, value in vars(model).items() if name.endswith("_")}


def outcome(model, rows, **options):
    """The fitted attributes, and what each method then gives."""
    model.fit(rows, **options)
    names = (name for name in METHODS if hasattr(model, name))
    if sparse.issparse(rows) and isinstance(model, PCA):
        names = ["transform"]
    return state(model) | {name: getattr(model, name)(rows) for name in names}


def dense(rows):
    return rows.toarray() if sparse.issparse(rows) else np.asarray(rows)


def mixture(rows, kind):
    start = dense(rows)[:3] * 1.0
    ones = {"full": np.stack([np.eye(4)] * 3), "tied": np.eye(4), "diag": np.ones((3, 4))}
    return GaussianMixture(
        3,
        covariance_type=kind,
        weights_init=np.array([0.25, 0.25, 0.5], start.dtype),
        means_init=start,
        precisions_init=ones.get(kind, np.ones(3)).astype(start.dtype) / start.var(),
    )


MODELS = {
    "kmeans": lambda rows: KMeans(3, init=dense(rows)[:3]),
    "pca": lambda _: PCA(2, whiten=True),
    "pca-share": lambda _: PCA(0.9, svd_solver="covariance_eigh"),
    "dbscan": lambda rows: cluster.DBSCAN(0.075 * dense(rows).std()),
    "ward": lambda _: AgglomerativeClustering(5),
    "chain": lambda rows: AgglomerativeClustering(5, connectivity=np.eye(len(rows), k=1)),
    "threshold": lambda _: AgglomerativeClustering(None, linkage="average", distance_threshold=9),
    **{
        kind: lambda rows, kind=kind: mixture(rows, kind)
        for kind in ("full", "tied", "diag", "spherical")
    },
}


@pytest.mark.parametrize(
    ("name", "kind"),
    [(n, k) for n in MODELS for k in KINDS if k != "sparse" or n.startswith(("kmeans", "pca"))],
)
def test_a_model_has_the_originals_attributes_and_results(accelerated, X, name, kind):
    rows = KINDS[kind](X)
    found, said = accelerated(lambda: outcome(MODELS[name](rows), rows))
    assert "on the engine" in said
    assert "original" not in said
    if kind == "integers" and name != "dbscan":  # scikit-learn 1.9 truncates a mixture's distances.
        rows = np.array(rows, float)
    assert_same(found, outcome(MODELS[name](rows), rows), 1e-2 if kind == "float32" else 1e-6)


@pytest.mark.parametrize("kind", [KMeans, MiniBatchKMeans, BisectingKMeans, GaussianMixture])
def test_a_seeded_fit_finds_the_clusters_and_works_without_the_engine(accelerated, X, kind):
    make = lambda: kind(3, n_init=3, random_state=0)  # noqa: E731
    model = make().fit(X + 500)  # Nothing of this fit may outlive the next.
    labels, said = accelerated(lambda: model.fit_predict(X))
    assert "original" not in said
    assert state(model).keys() == state(make().fit(X)).keys()
    assert metrics.adjusted_rand_score(labels, CLASSES) == 1
    stored = pickle.dumps(model)
    assert b"fastcluster" not in stored
    assert_array_equal(pickle.loads(stored).predict(X), labels)


def test_the_original_goes_on_from_a_mini_batch_fit(accelerated, X):
    model, _ = accelerated(lambda: MiniBatchKMeans(3, random_state=0).fit(X))
    before = model.cluster_centers_.copy()
    moved = model.partial_fit(X + 1).cluster_centers_ - before
    assert ((moved > 0) & (moved < 1)).all()


@pytest.mark.parametrize("affinity", ["rbf", "nearest_neighbors", "precomputed"])
def test_spectral_clustering_gives_the_same_affinities_and_partition(affinity, accelerated):
    rows = np.random.default_rng(0).normal(size=(90, 2)) + 5 * np.eye(3, 2)[CLASSES]
    rows = metrics.pairwise.rbf_kernel(rows) if affinity == "precomputed" else rows
    model = cluster.SpectralClustering(3, affinity=affinity, n_neighbors=35, random_state=0)
    expected = state(model.fit(rows))
    found, said = accelerated(lambda: state(model.fit(rows)))
    assert "original" not in said
    assert metrics.adjusted_rand_score(found.pop("labels_"), expected.pop("labels_")) == 1
    assert_same(found, expected)


def test_a_border_row_joins_the_first_cluster_as_in_the_original(accelerated):
    rows = [[0], [1], [2], [3], [13], [22], [23.5], [24], [25]]
    labels, said = accelerated(lambda: cluster.DBSCAN(10, min_samples=4).fit_predict(rows))
    assert (labels.tolist(), "original" in said) == ([0] * 5 + [1] * 4, False)


@pytest.mark.parametrize("metric", ["minkowski", "cosine"])
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_neighbours_are_the_originals(accelerated, metric, dtype):
    X = np.random.default_rng(0).normal(size=(50, 20)).astype(dtype)

    def run():
        distances, numbers = neighbors.NearestNeighbors(metric=metric).fit(X).kneighbors()
        graph = neighbors.KNeighborsTransformer(metric=metric).fit(X[9:]).transform(X[:9])
        return {"distances": distances, "numbers": numbers, "graph": graph.toarray()}

    found, said = accelerated(run)
    assert (said.count("on the engine"), "original" in said) == (2, False)
    assert_same(found, run(), 1e-5)


@pytest.mark.parametrize("kind", ["float32", "frame"])
def test_hdbscan_is_the_originals_where_nothing_ties(accelerated, X, kind):
    def run():
        model = cluster.HDBSCAN(4, 2, store_centers="both", copy=True).fit(KINDS[kind](X))
        found, flat = state(model), model.dbscan_clustering(0.9)
        found["heights"] = found.pop("_single_linkage_tree_")["value"]
        return found | {"together": flat == flat[:, None]}

    found, said = accelerated(run)
    assert ("on the engine" in said, "original" in said) == (True, False)
    assert_same(found, run())


def test_weights_count(accelerated, X):
    def run():
        model = KMeans(3, init=X[:3])
        distances = model.fit_transform(X, sample_weight=WEIGHTS)
        return state(model) | {"distances": distances, "score": model.score(X, None, WEIGHTS)}

    assert_same(accelerated(run)[0], run(), 1e-6)


@pytest.mark.parametrize("start", ["kmeans", "k-means++"])
def test_a_mixture_starts_in_the_columns_own_units(accelerated, start):
    """The engine's own starts would split the narrow column, which has two clusters."""
    rng = np.random.default_rng(0)
    X = np.column_stack((np.arange(400) % 2 + rng.normal(0, 0.01, 400), rng.normal(0, 1e3, 400)))
    for seed in range(4):
        model = GaussianMixture(2, init_params=start, max_iter=0, random_state=seed)
        assert np.ptp(accelerated(lambda model=model: model.fit(X))[0].means_[:, 1]) > 1000


@pytest.mark.filterwarnings("ignore:Best performing")
def test_a_warm_start_continues(accelerated, X):
    def run():
        model = mixture(X, "full").set_params(warm_start=True, max_iter=1, n_init=1)
        return state(model.fit(X).fit(X))

    found, said = accelerated(run)
    assert said.count("on the engine") == 2
    assert_same(found, run())


def test_wide_rows_have_the_originals_noise_variance(accelerated, X):
    run = lambda: state(PCA(2).fit(X.T))  # noqa: E731
    assert_same(accelerated(run)[0], run())


@pytest.mark.parametrize("name", ["kmeans", "pca"])
def test_set_output_gives_the_originals_frames(accelerated, X, name):
    rows = KINDS["frame"](X)

    def run():
        model = MODELS[name](rows).set_output(transform="pandas")
        with sklearn.config_context(transform_output="pandas"):
            plain = MODELS[name](rows).set_output(transform="default").fit_transform(rows)
        return {"fit": model.fit_transform(rows), "again": model.transform(rows), "plain": plain}

    assert_same(accelerated(run)[0], run(), 1e-6)


@pytest.mark.parametrize(
    ("name", "attribute"),
    [("kmeans", "cluster_centers_"), ("pca", "components_"), ("full", "means_")],
)
def test_results_follow_an_edit(accelerated, X, name, attribute):
    def run():
        model = MODELS[name](X).fit(X)
        method = getattr(model, "transform", None) or model.score_samples
        method(X)
        getattr(model, attribute)[0] *= 1.5
        return method(X)

    found, said = accelerated(run)
    assert said.count("on the engine") == 3
    assert_same(found, run(), 1e-6)


FUNCTIONS = {
    "ward": hierarchy.ward,
    "linkage": lambda X: hierarchy.linkage(y=X, method="average", metric="cosine"),
    "condensed": lambda X: hierarchy.complete(np.abs(X[:, 0])[:45]),
    "features": lambda X: cluster.FeatureAgglomeration(3).fit(X.T).labels_,
    "k_means": lambda X: cluster.k_means(X, 3, init=X[:3])[0],
    "silhouettes": lambda X: metrics.silhouette_samples(X, GUESSES),
    "manhattan": lambda X: metrics.silhouette_samples(X, GUESSES, metric="manhattan"),
    "sampled": lambda X: metrics.silhouette_score(X, CLASSES, sample_size=30, random_state=0),
    "calinski": lambda X: metrics.calinski_harabasz_score(X, CLASSES),
    "davies": lambda X: metrics.davies_bouldin_score(X, GUESSES.astype(object)),
    "rand": lambda _: metrics.rand_score(CLASSES, GUESSES),
    "ari": lambda _: metrics.adjusted_rand_score(CLASSES, list(GUESSES)),
    "nmi": lambda _: metrics.normalized_mutual_info_score(CLASSES, GUESSES, average_method="max"),
    "ami": lambda _: metrics.adjusted_mutual_info_score(CLASSES, GUESSES),
    "table": lambda _: metrics.cluster.contingency_matrix(CLASSES, GUESSES, sparse=True),
    "v": lambda _: metrics.v_measure_score(CLASSES, GUESSES),
}


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_gives_the_originals_result(accelerated, X, name, dtype):
    found, said = accelerated(lambda: FUNCTIONS[name](X.astype(dtype)))
    assert "on the engine" in said
    assert "original" not in said
    assert_same(found, FUNCTIONS[name](X.astype(dtype)), 1e-4 if dtype == np.float32 else 1e-8)


def test_seeds_are_rows_of_different_clusters(accelerated, X):
    (centres, numbers), said = accelerated(lambda: cluster.kmeans_plusplus(X, 3, random_state=0))
    assert "on the engine" in said
    assert_array_equal(centres, X[numbers])
    assert set(CLASSES[numbers]) == {0, 1, 2}


class FirstRows(KMeans):
    def _init_centroids(self, X, **_):
        return X[: self.n_clusters].copy()


def with_nan(X):
    return np.where(X.max() == X, np.nan, X)


LEFT = {
    "FirstRows overrides _init_centroids": lambda X: FirstRows(5).fit(X).labels_,
    "init is a callable": lambda X: KMeans(5, init=lambda X, k, **_: X[:k]).fit(X).labels_,
    "verbose": lambda X: KMeans(5, verbose=1, random_state=0).fit(X).labels_,
    "not negative": lambda X: KMeans(3, init=X[:3]).fit(X, None, WEIGHTS - 0.51).labels_,
    "NaN": lambda X: KMeans(3).fit(with_nan(X)),
    "'n_clusters' parameter": lambda X: KMeans("3").fit(X),
    "'random_state' parameter": lambda X: KMeans(random_state=np.random.default_rng()).fit(X),
    "unexpected keyword": lambda X: KMeans(3).fit(X, weights=1),
    "no array cluster_centers_": lambda X: KMeans(3).predict(X),
    "differ in type": lambda X: KMeans(3).fit(X).predict(X.astype(np.float32)),
    "features": lambda X: PCA(2).fit(X).transform(X[:, :3]),
    "'mle'": lambda X: PCA("mle").fit(X).components_,
    "n_components is 4": lambda X: PCA(4, svd_solver="arpack").fit(X),
    "X is sparse": lambda X: PCA(2, svd_solver="full").fit(sparse.csr_array(X)),
    "Sparse data": lambda X: GaussianMixture(2).fit(sparse.csr_array(X)),
    "metric is 'hamming'": lambda X: (
        AgglomerativeClustering(metric="hamming", linkage="single").fit(X).labels_
    ),
    "method is 'diana'": lambda X: hierarchy.linkage(X, "diana"),
    "metric is 'canberra'": lambda X: hierarchy.linkage(X, metric="canberra"),
    "look like distances": lambda X: hierarchy.linkage(metrics.pairwise_distances(X)),
    "degenerate": lambda X: metrics.calinski_harabasz_score(np.eye(3)[CLASSES], CLASSES),
    "not integers or strings": lambda X: metrics.rand_score(X[:, 0], CLASSES),
}


def observed(function, X):
    """A result or an error, and the warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = np.asarray(function(X)).tolist()
        except (ValueError, TypeError) as error:
            result = type(error), str(error).partition("0x")[0], error.__context__ is None
    return result, [(warning.category, str(warning.message)) for warning in caught]


@pytest.mark.parametrize("reason", LEFT)
def test_what_the_engine_lacks_gets_the_originals_result_or_error(accelerated, X, reason):
    found, said = accelerated(lambda: observed(LEFT[reason], X))
    assert reason in said.partition("runs the original: ")[2]
    assert found == observed(LEFT[reason], X)


@pytest.mark.parametrize(
    "call",
    [
        lambda X: KMeans(5).fit(np.eye(3)[CLASSES]).n_features_in_,
        lambda X: KMeans(3, init=X[:3], n_init=2).fit(X).labels_,
        lambda X: KMeans(3, init=X[:3]).fit(KINDS["frame"](X)).predict(X),
        lambda X: GaussianMixture(3, max_iter=1).fit(X).converged_,
    ],
)
def test_the_engine_warns_as_the_original_does(accelerated, X, call):
    found, said = accelerated(lambda: observed(call, X))
    assert "original" not in said
    assert len(found[1]) == 1
    assert found == observed(call, X)


def test_a_sibling_class_keeps_its_own_fit(accelerated, X):
    model = BayesianGaussianMixture(n_components=3, init_params="random", random_state=0)
    found, said = accelerated(lambda: outcome(model, X))
    assert said == ""
    assert_same(found, outcome(model, X))


def test_a_subclasss_own_parameters_do_not_reach_the_engine(accelerated, X):
    class Labelled(KMeans):
        def __init__(self, metric="cosine", trim=0.5):
            super().__init__(3, init=X[:3])
            self.metric, self.trim = metric, trim

    found, said = accelerated(lambda: state(Labelled().fit(X)))
    assert "on the engine" in said
    assert_same(found, state(Labelled().fit(X)))
