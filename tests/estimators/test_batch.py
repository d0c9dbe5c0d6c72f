import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import cluster
from sklearn.datasets import load_digits

from fastcluster_engine import kmeans_batch
from fastcluster_engine.algorithms.kmeans import batch
from tests.kernels.awkward import brute_labels

X = np.random.default_rng(0).normal(size=(5, 200, 3)) + 2
WEIGHTS = np.random.default_rng(1).choice([0, 0.5, 3], (5, 200))


@pytest.fixture(params=["small", "ordinary"])
def route(request, monkeypatch):
    if request.param == "ordinary":
        monkeypatch.setattr(batch, "_MAX_SMALL_PRODUCTS", 0)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_each_result_is_a_fixed_point_of_lloyds_algorithm(route, metric, weights):
    found = kmeans_batch(X, 6, rng=0, tol=0, metric=metric, sample_weight=weights)
    assert (found.centers.shape, found.labels.shape) == ((5, 6, 3), (5, 200))
    for p, (rows, centres, labels) in enumerate(zip(X, found.centers, found.labels, strict=True)):
        own = np.ones(200) if weights is None else weights[p]
        costs = cdist(rows, centres, metric.replace("euclid", "sqeuclid"))
        assert (labels == costs.argmin(axis=1)).all()
        assert found.inertia[p] == pytest.approx(costs.min(axis=1) @ own)
        if metric == "cosine":
            rows = rows / np.linalg.norm(rows, axis=1, keepdims=True)
        means = np.array([np.average(rows, 0, own * (labels == c)) for c in range(6)])
        if metric == "cosine":
            means /= np.linalg.norm(means, axis=1, keepdims=True)
        assert centres == pytest.approx(means)


@pytest.mark.filterwarnings("ignore:.*distinct clusters")
@given(
    st.sampled_from(["f4", "f8", "i2"]),
    st.sampled_from([0, 1e4]),
    st.integers(1, 9),
    st.integers(1, 4),
    st.integers(0, 99),
)
def test_labels_are_exact_among_ties_and_when_cut_short(route, dtype, offset, k, max_iter, seed):
    rng = np.random.default_rng(seed)
    shapes = rng.integers([k, 1], [70, 4], (4, 2))
    problems = [(rng.integers(3, size=shape) + offset).astype(dtype) for shape in shapes]
    found = kmeans_batch(problems, k, max_iter, seed)
    assert found.n_iter.max() <= max_iter
    for rows, centres, labels in zip(problems, found.centers, found.labels, strict=True):
        assert centres.dtype == ("f4" if dtype == "f4" else "f8")
        assert (labels == brute_labels(rows, centres.astype(float))).all()


def test_the_codebooks_of_real_rows_are_as_good_as_scikit_learns(route):
    subspaces = load_digits().data.reshape(-1, 8, 8).swapaxes(0, 1)
    theirs = sum(cluster.KMeans(16, random_state=0).fit(rows).inertia_ for rows in subspaces)
    assert kmeans_batch(subspaces, 16, rng=0).inertia.sum() < 1.02 * theirs


def test_every_backend_and_thread_count_gives_the_same_bits(route, backend):
    first, other = (
        kmeans_batch(X, 4, 3, 0, sample_weight=WEIGHTS, backend=name, n_threads=threads)
        for name, threads in (("cpu", 1), (backend, 3))
    )
    assert (first.centers == other.centers).all()
    assert (first.labels == other.labels).all()


def test_a_problem_depends_on_no_other_nor_on_how_it_is_stored(route, monkeypatch):
    first = kmeans_batch(X, 4, rng=0)
    monkeypatch.setattr(batch, "_GATHERED_VALUES", 1000)
    problems = [pd.DataFrame(X[0]), X[1, :50, :2], sparse.csr_array(X[2]), X[3].tolist()]
    other = kmeans_batch(problems, 4, rng=0)
    assert other.centers[1].shape == (4, 2)
    for p in 0, 2, 3:
        assert (other.centers[p] == first.centers[p]).all()


@pytest.mark.parametrize("far", [1e20, 1e100])
def test_a_huge_value_gets_a_centre_and_spoils_no_other(route, far):
    rows = np.array([0.0, 0.5, 1, 10, 10.5, 11, far, far, far])[:, None]
    assert sorted(kmeans_batch([rows], 3, rng=0).centers.ravel()) == [0.5, 10.5, far]


def test_a_fill_value_does_not_end_a_run_early(route):
    filled = X.copy()
    filled[:, :5, 0] = -99999
    found, settled = (kmeans_batch(filled, 6, rng=0, tol=tol).inertia for tol in (1e-4, 0))
    assert found.sum() < 1.03 * settled.sum()


@pytest.mark.parametrize(
    ("problems", "more", "message"),
    [
        (X[0], {}, r"shape \(problems, n, d\).*not the shape \(200, 3\)"),
        ([], {}, "a list of matrices"),
        ([X[0], X[1, :2]], {}, "In problem 1: n_samples=2 should be >= n_clusters=3"),
        ([X[0], X[1] * [1, np.nan, 1]], {}, "In problem 1: .*NaN at row 0, column 1"),
        ([X[0] * 0], {"metric": "cosine"}, "In problem 0: .*zero"),
        (X, {"sample_weight": WEIGHTS[0]}, "a vector for each of the 5 problems"),
        (X, {"sample_weight": -WEIGHTS}, "In problem 0: .*[Nn]egative"),
    ],
)
def test_bad_input_is_named(problems, more, message):
    with pytest.raises(ValueError, match=message):
        kmeans_batch(problems, 3, **more)
