import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn import cluster, datasets
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils.estimator_checks import check_estimator

from fastcluster_engine import KMeans
from tests.kernels.awkward import brute_distances, brute_labels, problems

X = datasets.make_blobs(500, 5, centers=7, cluster_std=3, random_state=0)[0]
WEIGHTS = np.random.default_rng(0).integers(0, 4, len(X))


@pytest.mark.filterwarnings("ignore")
def test_it_passes_the_checks_that_scikit_learns_own_passes():
    weighted = "check_sample_weight_equivalence_on_{}_data"
    excused = {weighted.format(kind): "seeds are drawn by row" for kind in ("dense", "sparse")}
    results = check_estimator(KMeans(3, n_init=2), expected_failed_checks=excused)
    assert sum(result["status"] == "passed" for result in results) > 40


@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize(("max_iter", "tol"), [(300, 0), (300, 1e-2), (2, 0)])
def test_it_follows_scikit_learn_from_the_same_start(backend, weights, max_iter, tol):
    given = {"init": X[:7], "max_iter": max_iter, "tol": tol}
    ours = KMeans(7, backend=backend, **given).fit(X, sample_weight=weights)
    theirs = cluster.KMeans(7, **given).fit(X, sample_weight=weights)
    assert_array_equal(ours.labels_, theirs.labels_)
    assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, rtol=1e-11)
    assert (ours.n_iter_, ours.backend_) == (theirs.n_iter_, backend)
    assert ours.inertia_ == pytest.approx(theirs.inertia_, rel=1e-12)
    assert ours.score(X[:99], None, WEIGHTS[:99]) == pytest.approx(
        theirs.score(X[:99], None, WEIGHTS[:99])
    )
    assert_allclose(ours.transform(X), theirs.transform(X), rtol=1e-9)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@settings(max_examples=12)
@given(problems(widths=(1, 3, 37), most_rows=200, most_centres=40))
def test_fits_are_exact_and_equal_the_references_bit_for_bit(backend, problem):
    x, k = problem[0], min(map(len, problem))
    model, truth = (
        KMeans(k, max_iter=6, random_state=0, backend=name).fit(x)
        for name in (backend, "reference")
    )
    assert_array_equal(model.cluster_centers_, truth.cluster_centers_)
    assert_array_equal(model.labels_, brute_labels(x, model.cluster_centers_))
    assert_array_equal(model.predict(x), model.labels_)
    assert model.inertia_ == pytest.approx(
        brute_distances(x, model.cluster_centers_).min(1).sum(), rel=1e-13, abs=0
    )


@pytest.mark.parametrize(("n", "d", "k"), [(60_000, 3, 50), (6000, 150, 200)])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_threads_change_no_bit(n, d, k, metric):
    rng = np.random.default_rng(0)
    x, weights = rng.standard_normal((n, d), np.float32), rng.random(n)
    first, *others = (
        KMeans(k, metric=metric, max_iter=8, random_state=0, backend="cpu", n_threads=threads).fit(
            x, sample_weight=weights
        )
        for threads in (1, 2, 5)
    )
    for other in others:
        assert_array_equal(other.cluster_centers_, first.cluster_centers_)
        assert_array_equal(other.labels_, first.labels_)
        assert other.inertia_ == first.inertia_


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_inertia_never_rises(backend, metric):
    seen, start = [], np.vstack((X[:5], X[:3], [[1e3] * 5]))
    model = KMeans(9, init=start, tol=0, metric=metric, backend=backend)
    model.set_params(callback=lambda state: seen.append(state.inertia)).fit(X, None, WEIGHTS)
    assert len(seen) == model.n_iter_ > 5
    assert seen == sorted(seen, reverse=True)
    assert seen[-1] == pytest.approx(model.inertia_)


def test_li_hangs_example(backend):
    x = [[0, 2], [0, 0], [1, 0], [5, 0], [5, 2]]
    model = KMeans(2, init=x[:2], backend=backend).fit(x)
    assert (model.labels_.tolist(), model.inertia_) == ([0, 1, 1, 1, 0], 26.5)


def test_restarts_reach_the_lowest_inertia_of_iris():
    lowest = [152.347952, 78.851441, 57.228473, 46.446182, 39.039987]
    lowest += [34.298230, 29.988944, 27.786092, 25.834055]
    x = datasets.load_iris().data
    found = [KMeans(k, n_init=1000, tol=0, random_state=0).fit(x).inertia_ for k in range(2, 11)]
    assert_allclose(found[:7], lowest[:7], atol=1e-6)
    assert_allclose(found[7:], lowest[7:], rtol=1e-3)  # These optima have tiny basins.


def test_every_attribute_comes_from_the_best_restart(backend):
    starts = [X[i : i + 7] for i in range(0, 28, 7)]
    singles = [KMeans(7, init=start, backend=backend).fit(X) for start in starts]
    best, queue = min(singles, key=lambda model: model.inertia_), iter(starts)
    assert best is not singles[-1]
    model = KMeans(7, init=lambda *_, random_state: next(queue), n_init=4, backend=backend).fit(X)
    for name in ("cluster_centers_", "labels_", "inertia_", "n_iter_"):
        assert_array_equal(getattr(model, name), getattr(best, name))


def test_integer_weights_act_as_repeated_rows(backend):
    x = X.astype("f4")
    weighted = KMeans(7, init=x[:7], tol=0, backend=backend).fit(x, sample_weight=WEIGHTS)
    repeated = KMeans(7, init=x[:7], tol=0, backend=backend).fit(x.repeat(WEIGHTS, axis=0))
    assert_array_equal(weighted.cluster_centers_, repeated.cluster_centers_)


def test_cosine_is_spherical_kmeans(backend):
    lengths = np.random.default_rng(0).uniform(0.01, 100, (len(X), 1))
    model = KMeans(6, metric="cosine", tol=0, random_state=0, backend=backend).fit(X * lengths)
    distances = cdist(X, model.cluster_centers_, "cosine")
    labels, nearest = model.assign(X)
    assert_array_equal(labels, distances.argmin(axis=1))
    assert_allclose(nearest, distances.min(axis=1), atol=1e-14)
    assert_allclose(model.transform(X), distances, atol=1e-10)
    assert model.inertia_ == pytest.approx(nearest.sum())
    total = (X / np.linalg.norm(X, axis=1, keepdims=True))[labels == 0].sum(axis=0)
    assert_allclose(model.cluster_centers_[0], total / np.linalg.norm(total))


def test_float32_pairs_keep_their_tiny_inertia(backend):
    x = np.float32([[-1.0001], [-0.9999], [0.9999], [1.0001]])
    assert KMeans(2, backend=backend).fit(x).inertia_ == pytest.approx(4e-8, rel=1e-3)


def test_float32_inertia_passes_two_to_the_24_by_small_terms(backend):
    x = np.float32([[-4096], [4096]] + [[-0.5], [0.5]] * 1000)
    assert KMeans(1, backend=backend).fit(x).inertia_ == 2**25 + 500


@pytest.mark.parametrize(
    "x",
    [
        (X * 2000).astype("f2"),
        (X * 5 + 128).astype("u1"),
        (X * 1e30).astype("f4"),
        (X * 1e-30).astype("f4"),
        (X + 4e6).astype("f4"),
    ],
    ids=["float16", "uint8", "1e30", "1e-30", "map coordinates"],
)
def test_narrow_types_give_the_fit_of_their_float64_copy(backend, x):
    model, wide = (KMeans(7, random_state=0, backend=backend).fit(a) for a in (x, x.astype(float)))
    assert model.cluster_centers_.dtype == (np.float32 if x.dtype == "f4" else np.float64)
    assert_array_equal(
        model.cluster_centers_, wide.cluster_centers_.astype(model.cluster_centers_.dtype)
    )
    assert_array_equal(model.labels_, brute_labels(x, model.cluster_centers_))


def test_a_huge_row_that_changes_cluster_leaves_no_trace(backend):
    x = np.float32([[0.1], [0.2], [0.4], [1e30], [1.4e30]])
    model = KMeans(2, init=[[0], [2.2e30]], tol=0, backend=backend).fit(x)
    assert model.labels_.tolist() == [0, 0, 0, 1, 1]
    assert model.cluster_centers_[0, 0] == np.float32(x[:3].mean(dtype=float))


@pytest.mark.parametrize("init", ["k-means++", "random", np.arange(18.0).reshape(6, 3)])
@pytest.mark.parametrize("distinct", [1, 3])
def test_too_few_distinct_rows_stop_at_once_with_a_warning(backend, init, distinct):
    x = np.tile(np.random.default_rng(0).random((distinct, 3)), (37, 1))
    with pytest.warns(ConvergenceWarning, match=rf"distinct clusters \({distinct}\)"):
        model = KMeans(6, init=init, n_init=1, random_state=0, backend=backend).fit(x)
    assert model.n_iter_ <= 3
    assert model.inertia_ < 1e-25
    assert np.isfinite(model.cluster_centers_).all()


def test_empty_clusters_are_refilled_without_cycling(backend):
    x = np.random.default_rng(0).random((12, 2)).repeat(30, axis=0)
    model = KMeans(12, init=np.zeros((12, 2)), backend=backend).fit(x)
    assert model.n_iter_ < 6
    assert np.bincount(model.labels_).tolist() == [30] * 12


def test_a_true_callback_ends_the_fit_with_labels_that_match(capsys):
    model = KMeans(7, n_init=5, random_state=0, verbose=1, callback=lambda s: s.iteration == 2).fit(
        X
    )
    assert model.n_iter_ == 2
    assert_array_equal(model.labels_, brute_labels(X, model.cluster_centers_))
    printed = capsys.readouterr()
    assert printed.out == ""
    assert "start 1" in printed.err
    assert "start 2" not in printed.err


def test_models_made_from_centres_predict_in_either_library(backend):
    model = pickle.loads(pickle.dumps(KMeans.from_centers(X[:4], backend=backend)))
    labels, distances = model.assign(X)
    assert_array_equal(labels, brute_labels(X, X[:4]))
    assert_allclose(distances, cdist(X, X[:4]).min(axis=1))
    assert_array_equal(model.to_sklearn().predict(X), labels)


@pytest.mark.parametrize(
    ("model", "call", "error", "words"),
    [
        (KMeans(2, backend="tpu"), "fit", ValueError, "'cpu'.*not 'tpu'"),
        (KMeans(2, metric="l1"), "fit", ValueError, "'metric' parameter"),
        (KMeans(501), "fit", ValueError, "n_samples=500 should be >= n_clusters=501"),
        (KMeans(2, init=X[:3]), "fit", ValueError, r"\(3, 5\).*clusters 2"),
        (KMeans(2, init=X[:2] * np.nan), "fit", ValueError, "Centre 0 contains NaN"),
        (KMeans(2), "predict", NotFittedError, "not fitted"),
        (KMeans.from_centers(X[:2, :3]), "predict", ValueError, "5 features.*3 features"),
    ],
)
def test_a_misuse_is_named(model, call, error, words):
    with pytest.raises(error, match=words):
        getattr(model, call)(X)


def test_scikit_learn_cannot_hold_a_cosine_model():
    with pytest.raises(ValueError, match="cosine"):
        KMeans(2, metric="cosine").fit(X).to_sklearn()
