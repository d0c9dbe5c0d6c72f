import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import sparse
from scipy.spatial.distance import cdist, pdist, squareform
from sklearn import metrics as theirs

from fastcluster_engine import metrics, scan
from fastcluster_engine.metrics import description, distances

SHARED = ("silhouette_score", "calinski_harabasz_score", "davies_bouldin_score")
DEFINITIONS = ("all_pairs", "neighbor", "member_mean", "overall_mean")


@pytest.fixture
def clustered():
    rng = np.random.default_rng(0)
    labels = np.append(rng.integers(4, size=149) * 3 - 1, 20)
    return rng.normal(size=(150, 5)) + labels[:, None] / 2, labels


@pytest.mark.parametrize("name", SHARED)
def test_scores_are_scikit_learns(clustered, name, backend):
    expected = getattr(theirs, name)(*clustered)
    assert getattr(metrics, name)(*clustered, backend=backend) == pytest.approx(expected, rel=1e-7)


def test_sums_of_squares_add_up_to_the_total(clustered, backend):
    X, labels = clustered
    within = sum(X[labels == c].var(axis=0).sum() * (labels == c).sum() for c in set(labels))
    total = X.var(axis=0).sum() * len(X)
    assert metrics.inertia(X, labels, backend=backend) == pytest.approx(within)
    ratio = metrics.signal_to_variance_ratio(X, labels.astype(str), backend=backend)
    assert ratio == pytest.approx(total / within - 1)


def test_integer_weights_act_as_repeated_rows(clustered):
    X, labels = clustered
    weights = np.arange(len(X)) % 3 * (labels != 2)
    repeated = metrics.inertia(X.repeat(weights, axis=0), labels.repeat(weights))
    assert metrics.inertia(X, labels, sample_weight=weights) == pytest.approx(repeated)


@pytest.mark.parametrize("name", [*SHARED, "inertia"])
def test_float32_far_from_zero_scores_as_it_does_near_zero(clustered, name, backend):
    X, labels = clustered
    far, score = (X + 4e6).astype(np.float32), getattr(metrics, name)
    near = score(far.astype(float) - 4e6, labels, backend="reference")
    assert score(far, labels, backend=backend) == pytest.approx(near, rel=1e-5)


def test_files_and_sparse_rows_score_as_arrays_do(clustered, tmp_path):
    X, labels = clustered
    for number, part in enumerate(np.array_split(X, 3)):
        np.save(tmp_path / f"{number}.npy", part)
    for source in (scan(tmp_path / "*.npy"), sparse.csr_array(X)):
        assert metrics.evaluate(source, labels) == pytest.approx(metrics.evaluate(X, labels))
        assert np.allclose(*(metrics.silhouette_samples(x, labels) for x in (source, X)))
        assert np.allclose(*(metrics.describe_clusters(x, labels)["diameter"] for x in (source, X)))


def test_rows_alone_in_their_clusters_have_a_silhouette_of_zero(backend):
    found = metrics.silhouette_samples([[0], [1], [2], [10]], [0, 0, 1, 3], backend=backend)
    assert found.tolist() == [0.5, 0, 0, 0]


@pytest.mark.parametrize(
    "metric", ["cosine", "cityblock", "sqeuclidean", "seuclidean", lambda a, b: abs(a - b)[0]]
)
def test_silhouettes_under_any_metric_are_those_of_its_matrix(clustered, metric, monkeypatch):
    X, labels = clustered
    matrix = squareform(pdist(X, metric))
    expected = theirs.silhouette_samples(matrix, labels, metric="precomputed")
    monkeypatch.setattr(distances, "_MAX_VALUES", 500)
    assert np.allclose(metrics.silhouette_samples(X, labels, metric=metric), expected)
    assert np.allclose(metrics.silhouette_samples(matrix, labels, metric="precomputed"), expected)


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine", "cityblock"])
@pytest.mark.parametrize("max_values", [500, 10**6])
def test_sparse_rows_have_the_silhouettes_of_their_matrix(metric, max_values, monkeypatch):
    rng, labels = np.random.default_rng(0), np.arange(150) % 7
    X = rng.normal(size=(150, 90)) * (rng.random((150, 90)) < 0.1)
    X[:, 3] = 1 if metric == "cosine" else 1e7 * (labels < 3)  # Products would lose the rest.
    X[20], X[21] = X[27], X[21] * (metric == "cosine")
    monkeypatch.setattr(distances, "_MAX_VALUES", max_values)
    found = metrics.silhouette_samples(sparse.csr_array(X), labels, metric=metric)
    wanted = theirs.silhouette_samples(squareform(pdist(X, metric)), labels, metric="precomputed")
    np.testing.assert_allclose(found, wanted, atol=1e-11)


@pytest.mark.parametrize("metric", ["cosine", "correlation"])
def test_angles_give_the_silhouettes_of_their_matrix_from_centres(clustered, metric, backend):
    X, labels = clustered
    wanted = theirs.silhouette_samples(squareform(pdist(X, metric)), labels, metric="precomputed")
    found = metrics.silhouette_samples(X, labels, metric=metric, backend=backend)
    np.testing.assert_allclose(found, wanted, atol=1e-12)
    equal = np.tile([0.1, 0.7, 0.3], (150, 1))
    assert not metrics.silhouette_samples(equal, labels, metric=metric, backend=backend).any()


def test_a_sampled_silhouette_is_scikit_learns_for_the_same_seed(clustered):
    X, labels = clustered
    options = {"sample_size": 40, "random_state": 3}
    expected = pytest.approx(theirs.silhouette_score(X, labels, **options))
    assert metrics.silhouette_score(X, labels, **options) == expected
    assert (
        metrics.silhouette_score(cdist(X, X), labels, metric="precomputed", **options) == expected
    )


def test_degenerate_clusterings_have_stated_scores():
    X, labels = [[0.1], [0.1], [0.1], [5], [5]], [0, 0, 0, 1, 1]
    assert metrics.evaluate(np.float32(X), labels) == {
        "inertia": 0,
        "calinski_harabasz": math.inf,
        "davies_bouldin": 0,
        "signal_to_variance": math.inf,
    }
    assert metrics.silhouette_score(np.ones((5, 2)), labels) == 0
    assert math.isnan(metrics.evaluate(X, [0] * 5)["davies_bouldin"])


@pytest.mark.parametrize("name", SHARED)
def test_bad_input_is_an_error_that_names_the_cause(name):
    score, X = getattr(metrics, name), np.arange(8.0).reshape(4, 2)
    for labels, message in [([0] * 4, "is 1"), (range(4), "is 4"), ([0, 1], "4 rows.* 2 labels")]:
        with pytest.raises(ValueError, match=message):
            score(X, labels)
    X[2, 1] = np.nan
    with pytest.raises(ValueError, match="NaN at row 2, column 1"):
        score(X, [0, 0, 1, 1])


@pytest.mark.parametrize("threshold", [1, 3.1, 3.2, 5, 9])
def test_descriptions_are_those_of_brute_force(clustered, threshold, backend, monkeypatch):
    X, labels = clustered
    monkeypatch.setattr(description, "_FETCHED_VALUES", 400)
    table = metrics.describe_clusters(X, labels, threshold, 6.5, backend=backend)
    assert table["label"].tolist() == sorted(set(labels))
    for place, label in enumerate(table["label"]):
        rows = X[labels == label]
        matrix, centre = cdist(rows, rows), rows.mean(axis=0)
        means = matrix.sum(axis=1) / max(1, len(rows) - 1)
        expected = {
            "size": len(rows),
            "center": centre,
            "radius": cdist(rows, [centre]).max(),
            "diameter": matrix.max(),
            "all_pairs": matrix.max() <= threshold,
            "neighbor": ((matrix <= threshold).sum(axis=1) > 1).all(),
            "member_mean": means.max() <= threshold,
            "overall_mean": means.mean() <= threshold and matrix.max() <= 6.5,
        }
        for name, value in expected.items():
            assert np.allclose(table[name][place], value), name


@given(
    arrays(float, st.tuples(st.integers(2, 9), st.just(2)), elements=st.integers(-4, 4)),
    st.floats(1, 3),
    st.floats(1, 2),
)
def test_the_first_definition_implies_the_other_three(X, tight, loose):
    threshold = pdist(X).max() * tight
    table = metrics.describe_clusters(X, [0] * len(X), threshold, threshold * loose)
    assert all(table[name][0] for name in DEFINITIONS)


def test_the_fourth_definition_bounds_every_pair_by_the_threshold_by_default():
    X, labels = [[0], [1], [2], [3]], [0] * 4
    assert not metrics.describe_clusters(X, labels, 2)["overall_mean"][0]
    assert metrics.describe_clusters(X, labels, 2, 3)["overall_mean"][0]
    with pytest.raises(ValueError, match="needs a threshold"):
        metrics.describe_clusters(X, labels, max_distance=3)
