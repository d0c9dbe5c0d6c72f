"""Distances that users computed, and rows that only look like them."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist, squareform
from sklearn import cluster
from sklearn.metrics import adjusted_rand_score, silhouette_samples
from sklearn.metrics.pairwise import cosine_similarity, haversine_distances

from fastcluster_engine import AgglomerativeClustering, DivisiveClustering, linkage, metrics

METHODS = ["single", "complete", "average", "weighted", "centroid", "median", "ward"]
METHODS += ["diameter", "diana"]


def one_minus_cosines(dtype, spread=1.0):
    rows = 1 + spread * np.random.default_rng(0).normal(size=(30, 7))
    distances = 1 - cosine_similarity(np.repeat(rows, 2, axis=0).astype(dtype))
    assert np.triu(distances, 1).min() < 0
    return distances


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("dtype", "spread"), [("f8", 1), ("f4", 1), ("f4", 0.01), ("f8", 1e-7)])
def test_distances_that_rounding_took_below_zero_are_zero(method, dtype, spread):
    distances = one_minus_cosines(dtype, spread)
    before, expected = distances.copy(), linkage(distances.clip(0), method, "precomputed")
    for given in distances, distances.astype(float), squareform(distances, checks=False):
        tree = linkage(given, method, "precomputed")
        np.testing.assert_array_equal(tree, expected)
        assert tree[:, 2].min() == 0
        assert hierarchy.is_valid_linkage(tree)
    np.testing.assert_array_equal(distances, before)


def test_negative_distances_beside_a_huge_one_or_on_a_tiny_scale_are_not_rounding():
    assert linkage([-0.5, 1e9, 1e9], "single")[:, 2].tolist() == [-0.5, 1e9]
    assert linkage([-1e-20, -2e-20, -3e-20], "single")[:, 2].tolist() == [-3e-20, -2e-20]
    with pytest.raises(ValueError, match="negative"):
        linkage([-0.5, 1.0, 1e9], "ward")


@pytest.mark.parametrize(("dtype", "stored"), [("f8", "f8"), ("f4", "f4"), ("f4", "f8")])
def test_the_silhouette_takes_rounding_for_zero_and_refuses_more(dtype, stored):
    distances, labels = one_minus_cosines(dtype).astype(stored), np.arange(60) // 2 % 4
    clean = distances.astype(float).clip(0) * (1 - np.eye(60))
    before = distances.copy()
    found = metrics.silhouette_samples(distances, labels, metric="precomputed")
    np.testing.assert_allclose(found, silhouette_samples(clean, labels, metric="precomputed"))
    np.testing.assert_array_equal(distances, before)
    for place in (3, 9), (3, 3):
        spoilt = distances.copy()
        spoilt[place] = -0.01
        with pytest.raises(ValueError, match="Negative values"):
            metrics.silhouette_score(spoilt, labels, metric="precomputed")


@pytest.mark.parametrize("kind", [AgglomerativeClustering, DivisiveClustering])
@pytest.mark.parametrize("convert", [np.asarray, pd.DataFrame, np.ndarray.tolist, np.float32])
def test_a_square_of_distances_given_as_rows_is_warned_of(kind, convert):
    plain = squareform(pdist(np.random.default_rng(0).normal(size=(12, 3))))
    for distances in plain, one_minus_cosines("f4"):
        with pytest.warns(hierarchy.ClusterWarning, match="uncondensed distance matrix") as caught:
            kind().fit(convert(distances))
        assert [warning.filename for warning in caught] == [__file__]
    with warnings.catch_warnings(action="error"):
        kind().fit(convert(plain + np.eye(12)))
        kind().fit(convert(np.triu(plain) * 1e-12))
        DivisiveClustering(metric="precomputed").fit(convert(plain))


def test_a_precomputed_matrix_that_would_be_misread_is_noticed():
    square, labels = squareform(pdist(np.random.default_rng(0).random((30, 3)))), np.arange(30) % 2
    with pytest.raises(ValueError, match="Pass the transpose"):
        linkage(np.tril(square), metric="precomputed")
    for misread in np.exp(-square), square[::-1]:
        with pytest.warns(UserWarning, match="diagonal of the distance matrix"):
            linkage(misread, metric="precomputed")
    for partial in np.triu(square), np.tril(square), square * (square < 0.2):
        with pytest.warns(UserWarning, match="needs every distance"):
            metrics.silhouette_score(partial, labels, metric="precomputed")
    with warnings.catch_warnings(action="error"):
        for mark in np.inf, np.nan, 1e9, -1:
            linkage(np.where(np.eye(30), mark, square), metric="precomputed")
        linkage(one_minus_cosines("f4"), metric="precomputed")


@pytest.mark.parametrize("metric", ["mahalanobis", "seuclidean"])
def test_columns_that_add_nothing_change_no_standardised_distance(metric):
    rows = np.random.default_rng(0).normal(size=(40, 3)) * [1e-6, 1, 1e6]
    extra = [np.ones(40), np.full(40, 1.7e18)]
    extra += [1e6 * rows[:, 0] + rows[:, 1], rows[:, 2] / 7] * (metric == "mahalanobis")
    found = linkage(np.column_stack([rows, *extra]), "average", metric)
    np.testing.assert_allclose(found, hierarchy.linkage(rows, "average", metric), 1e-9)


def places(n, seed=0):
    """All over the globe, with some on both sides of the date line and around a pole."""
    rng = np.random.default_rng(seed)
    degrees = rng.uniform([-90, -180], [90, 180], (n, 2))
    degrees[:10, 1], degrees[10:20, 0] = rng.choice([-179.9, 179.9], 10), 90 - rng.random(10)
    return np.radians(degrees)


@pytest.mark.parametrize("n", [60, 1500])
def test_single_linkage_by_haversine_is_scikit_learns(n):
    options = {"linkage": "single", "metric": "haversine", "compute_distances": True}
    rows, new = places(n), places(50, seed=1)
    ours = AgglomerativeClustering(5, **options).fit(rows)
    theirs = cluster.AgglomerativeClustering(5, **options).fit(rows)
    np.testing.assert_allclose(ours.distances_, theirs.distances_, rtol=1e-10)
    assert adjusted_rand_score(ours.labels_, theirs.labels_) == 1
    nearest = haversine_distances(new, rows).argmin(axis=1)
    np.testing.assert_array_equal(ours.predict(new), ours.labels_[nearest])


@pytest.mark.parametrize("method", ["complete", "average", "weighted", "diameter", "diana"])
def test_every_method_that_takes_any_metric_takes_haversine(method, backend):
    rows = places(50)
    expected = linkage(haversine_distances(rows), method, "precomputed")
    np.testing.assert_allclose(linkage(rows, method, "haversine", backend=backend), expected, 1e-9)


def test_haversine_needs_two_columns():
    with pytest.raises(ValueError, match="only valid in 2 dimensions"):
        linkage(np.zeros((5, 3)), metric="haversine")
