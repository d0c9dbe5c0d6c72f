import math
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.datasets import load_iris

from fastcluster_engine import KMeans, load, metrics, save, scan
from fastcluster_engine.algorithms.kmeans.trimmed import squared_limit

IRIS = [152.347952, 78.851441, 57.228473, 46.446182, 39.039987]
IRIS += [34.298230, 29.988944, 27.786092, 25.834055]


def lattice(side, rows, seed=0):
    """Tight clusters on a square lattice, and their labels."""
    centres, labels = np.indices((side, side)).reshape(2, -1).T, np.arange(rows) % side**2
    return centres[labels] + np.random.default_rng(seed).normal(0, 0.12, (rows, 2)), labels


def with_outliers(seed=0):
    """950 rows in nine clusters, then 50 that are far off: scattered, and in a clump."""
    X, labels = lattice(3, 950, seed)
    far = np.random.default_rng(seed).normal(0, 1e6, (50, 2))
    far[:10] = far[0]
    return np.concatenate((X, far)), labels


def partitions(n, k):
    """Every partition of n rows into k clusters, with labels in the order of their first rows."""
    labels = np.array(list(product(range(k), repeat=n - 1)))
    labels = np.column_stack((np.zeros(len(labels), int), labels))
    highest = np.maximum.accumulate(labels, axis=1)
    return labels[(np.diff(highest) <= 1).all(axis=1) & (highest[:, -1] == k - 1)]


def test_refine_leaves_the_local_optimum_of_li_hangs_example(backend):
    X = [[0, 2], [0, 0], [1, 0], [5, 0], [5, 2]]
    assert KMeans(2, init=X[:2], backend=backend).fit(X).inertia_ == pytest.approx(26.5)
    assert KMeans(2, init=X[:2], refine=True, backend=backend).fit(X).inertia_ == pytest.approx(
        16 / 3
    )


@pytest.mark.parametrize(("n", "k"), [(6, 5), (8, 4), (10, 2), (10, 3)])
def test_refine_finds_the_best_of_all_partitions(n, k):
    every = partitions(n, k)
    terms = [(-1) ** (k - i) * math.comb(k, i) * i**n for i in range(k + 1)]
    assert len(every) == sum(terms) // math.factorial(k)
    members = np.eye(k)[every]
    for seed in range(10):
        X = np.random.default_rng(seed).normal(size=(n, 2))
        explained = (np.einsum("pik,ij->pkj", members, X) ** 2).sum(axis=2) / members.sum(axis=1)
        best = (X**2).sum() - explained.sum(axis=1).max()
        assert KMeans(k, refine=True, random_state=seed).fit(X).inertia_ == pytest.approx(best)


@pytest.mark.parametrize(("k", "lowest"), list(enumerate(IRIS, 2)))
def test_refine_reaches_the_published_inertia_of_iris(k, lowest):
    model = KMeans(k, refine=True, random_state=0).fit(load_iris().data)
    assert model.inertia_ == pytest.approx(lowest, rel=2e-3)


@pytest.mark.parametrize("seed", range(3))
def test_refine_gives_each_of_many_clusters_a_centre_from_a_bad_start(seed):
    X, labels = lattice(7, 5000, seed)
    options = {"init": "random", "n_init": 1, "random_state": seed}
    planted = metrics.inertia(X, labels)
    assert KMeans(49, **options).fit(X).inertia_ > 1.1 * planted
    model = KMeans(49, refine=True, **options).fit(X)
    assert model.inertia_ <= planted * (1 + 1e-9)
    assert np.array_equal(model.labels_, cdist(X, model.cluster_centers_).argmin(axis=1))
    assert model.score(X) == pytest.approx(-model.inertia_)


@given(st.integers(0, 99), st.integers(1, 6), st.sampled_from(["euclidean", "cosine"]))
def test_refine_is_never_worse_than_the_plain_fit(seed, k, metric):
    rng = np.random.default_rng(seed)
    X, weights = rng.normal(size=(k * rng.choice([3, 80]), 3)), rng.random(1).item()
    plain, refined = (
        KMeans(k, refine=refine, metric=metric, random_state=seed).fit(X, sample_weight=weights)
        for refine in (False, True)
    )
    assert refined.inertia_ <= plain.inertia_


@pytest.mark.parametrize(
    "options", [{"refine": True}, {"trim": 0.1}, {"refine": True, "trim": 0.1}]
)
def test_every_backend_and_source_gives_the_same_bits(options, backend, tmp_path):
    X = np.random.default_rng(0).integers(12, size=(600, 3)).astype(np.float32)
    weights = np.random.default_rng(1).random(600)
    for number, part in enumerate(np.array_split(X, 3)):
        np.save(tmp_path / f"{number}.npy", part)
    expected = KMeans(5, random_state=0, n_threads=1, **options).fit(X, sample_weight=weights)
    sources = [scan(tmp_path / "*.npy"), sparse.csr_array(X)] if backend == "cpu" else [X]
    for source in sources:
        model = KMeans(5, random_state=0, backend=backend, **options)
        model.fit(source, sample_weight=weights)
        assert np.array_equal(model.cluster_centers_, expected.cluster_centers_)
        assert np.array_equal(model.labels_, expected.labels_)
        assert model.trim_radius_ == expected.trim_radius_


@pytest.mark.parametrize("options", [{"refine": True}, {"trim": 0.2}])
def test_fewer_distinct_rows_than_clusters_warn_and_give_finite_centres(options):
    with pytest.warns(Warning, match="distinct clusters"):
        model = KMeans(4, random_state=0, **options).fit(np.tile([[0.1], [0.7]], (300, 1)))
    assert np.isfinite(model.cluster_centers_).all()
    assert model.inertia_ < 1e-20


def test_a_callback_follows_refining_and_can_end_it():
    X, seen = lattice(7, 5000)[0], []
    options = {"init": "random", "n_init": 1, "random_state": 0}
    first = KMeans(49, **options).fit(X).n_iter_

    def callback(state):
        seen.append(state)
        return state.iteration > first

    model = KMeans(49, refine=True, callback=callback, **options).fit(X)
    assert [state.iteration for state in seen] == list(range(1, first + 2))
    assert model.inertia_ == seen[-1].inertia < seen[-2].inertia


@pytest.mark.parametrize("seed", range(10))
def test_outliers_capture_no_centre_and_are_labelled_minus_one(seed):
    X, labels = with_outliers(seed)
    model = KMeans(9, trim=0.05, random_state=seed).fit(X)
    assert (model.labels_[950:] == -1).all()
    assert metrics.adjusted_rand_score(labels, model.labels_[:950]) > 0.99


def test_refine_mends_a_trimmed_fit_that_began_on_an_outlier():
    X, labels = with_outliers()
    model = KMeans(9, init=X[[*range(8), 999]], trim=0.05, refine=True, random_state=0).fit(X)
    assert model.inertia_ <= metrics.inertia(X[:950], labels) * (1 + 1e-9)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_trimmed_fit_is_a_fixed_point_of_its_definition(metric, backend):
    X = np.random.default_rng(0).standard_t(2, (100, 3))
    model = KMeans(3, trim=0.29, tol=0, metric=metric, random_state=0, backend=backend).fit(X)
    distances = cdist(X, model.cluster_centers_, metric)
    nearest = distances.min(axis=1)
    kept = nearest <= np.sort(nearest)[70]
    assert np.array_equal(model.labels_, np.where(kept, distances.argmin(axis=1), -1))
    assert model.trim_radius_ == pytest.approx(nearest[kept].max())
    assert model.inertia_ == pytest.approx((nearest[kept] ** (1 + (metric != "cosine"))).sum())
    if metric == "euclidean":
        means = [X[model.labels_ == c].mean(axis=0) for c in range(3)]
        assert np.allclose(model.cluster_centers_, means)
    labels, reported = model.assign(X)
    assert np.array_equal(model.predict(X), model.labels_)
    assert np.array_equal(labels, model.labels_)
    assert np.array_equal(reported > model.trim_radius_, labels == -1)
    assert model.score(X) == pytest.approx(-model.inertia_)


def test_integer_weights_trim_as_repeated_rows_do():
    X, weights = with_outliers()[0], np.arange(1000) % 4
    weighted = KMeans(9, init=X[:9], trim=0.1).fit(X, sample_weight=weights)
    repeated = KMeans(9, init=X[:9], trim=0.1).fit(X.repeat(weights, axis=0))
    assert np.allclose(weighted.cluster_centers_, repeated.cluster_centers_)
    assert np.array_equal(weighted.labels_.repeat(weights), repeated.labels_)


def test_a_saved_model_still_trims_and_scikit_learn_is_not_given_one(tmp_path):
    X = with_outliers()[0]
    model = KMeans(9, trim=0.05, random_state=0).fit(X)
    save(model, tmp_path / "model.npz")
    assert np.array_equal(load(tmp_path / "model.npz").predict(X), model.labels_)
    with pytest.raises(ValueError, match="no trim"):
        model.to_sklearn()
    assert model.set_params(trim=0).fit(X).predict(X * 9).min() == 0


@given(st.floats(0, 1e150))
def test_a_squared_limit_decides_as_its_radius_does(radius):
    limit = squared_limit(radius)
    assert math.sqrt(limit) <= radius < math.sqrt(math.nextafter(limit, math.inf))
