from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from fastcluster_engine.backends import choose_kernels
from fastcluster_engine.kernels.cpu.distance import silhouette_pruning, sum_by_label
from fastcluster_engine.kernels.cuda import pairs as cuda_pairs
from fastcluster_engine.kernels.generic.pair_packing import PairPacking
from fastcluster_engine.kernels.protocol.distance import Metric, Points
from fastcluster_engine.kernels.reference import ReferenceKernels

NAMES = dict(zip(Metric, ("sqeuclidean", "euclidean", "cityblock", "chebyshev"), strict=True))
RANKED = [Metric.SQUARED, Metric.MANHATTAN, Metric.CHEBYSHEV]
ROUNDING = {"float32": 1e-5, "float64": 1e-12}
KINDS = {
    "normal": lambda x: x,
    "far from the origin": lambda x: x + 4e6,
    "tight and far apart": lambda x: x + 1e7 * (np.arange(len(x)) % 3)[:, None],
    "tied": np.rint,
    "huge": lambda x: x * 1e30,
    "tiny": lambda x: x * 1e-30,
    "with an outlier": lambda x: np.vstack((x[1:], x[:1] * 1e30)),
}


def rows(kind, n, d):
    return KINDS[kind](np.random.default_rng(n + d).normal(size=(n, d)))


@pytest.mark.parametrize("dtype", ROUNDING)
@pytest.mark.parametrize("kind", KINDS)
def test_stored_distances_keep_their_relative_accuracy(kernels, kind, dtype):
    for d, k in (3, 5), (19, 1), (37, 35):
        x = rows(kind, 70, d).astype(dtype)
        points = x[:k].astype(float)
        found = kernels.distance_matrix(
            kernels.prepare(x), kernels.to_device(points), np.dtype(dtype), True
        )
        assert found.dtype == dtype
        np.testing.assert_allclose(kernels.to_host(found), cdist(x, points), ROUNDING[dtype])


@pytest.mark.parametrize("metric", RANKED)
@pytest.mark.parametrize("farthest", [False, True])
def test_neighbours_are_scipys(kernels, metric, farthest):
    x = rows("normal", 50, 6)
    found, distances = kernels.neighbours(Points.of(x), Points.of(x), metric, 3, farthest)
    matrix = cdist(x, x, NAMES[metric])
    order = np.argsort(matrix, axis=1)
    np.testing.assert_array_equal(found, order[:, :-4:-1] if farthest else order[:, 1:4])
    np.testing.assert_allclose(distances, np.take_along_axis(matrix, found, 1), 1e-14)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("farthest", [False, True])
def test_neighbours_of_clusters_have_the_reference_bits(kernels, kind, farthest):
    rng, x = np.random.default_rng(0), rows(kind, 403, 21)
    plain = Points.of(x)
    clusters = replace(
        plain,
        labels=rng.integers(9, size=len(x), dtype=np.int32),
        half_inverse_size=0.5 / rng.integers(1, 4, len(x)),
        variances=rng.integers(3, size=len(x)) * np.median(np.abs(x - x[0])) ** 2,
    )
    floored = replace(plain, floors=np.sort(cdist(x, x, "sqeuclidean"))[:, 4].copy())
    for points, count in [(plain, 1), (clusters, 5), (floored, 3)][: 3 - farthest]:
        asked = points.only(rng.permutation(len(x))[:333]), points.only(np.arange(9, len(x)))
        found = kernels.neighbours(*asked, Metric.SQUARED, count, farthest)
        wanted = ReferenceKernels().neighbours(*asked, Metric.SQUARED, count, farthest)
        np.testing.assert_equal(found, wanted)


def test_a_list_of_neighbours_is_padded_when_points_run_out(kernels):
    points = Points.of(np.array([[0.0], [3.0]]))
    found, distances = kernels.neighbours(points, points, Metric.SQUARED, 3)
    assert found.tolist() == [[1, -1, -1], [0, -1, -1]]
    assert distances.tolist() == [[9, np.inf, np.inf]] * 2


def check_means(kernels, x, labels, metric, dtype):
    sizes = np.bincount(labels)
    totals = cdist(x, x, NAMES[metric]) @ np.eye(len(sizes))[labels]
    mine = np.eye(len(sizes), dtype=bool)[labels]
    wanted = totals[mine] / np.maximum(sizes - 1, 1)[labels], np.where(mine, np.inf, totals / sizes)
    own, other = kernels.mean_distances(x, labels, metric, np.dtype(dtype))
    np.testing.assert_allclose(own, wanted[0], ROUNDING[dtype])
    np.testing.assert_allclose(other, wanted[1].min(axis=1), ROUNDING[dtype])


@pytest.mark.parametrize("metric", Metric)
@pytest.mark.parametrize("sizes", [[1, 150, 3, 70, 40], [2] * 30, [90]])
def test_mean_distances_are_right_for_clusters_of_any_size(kernels, metric, sizes):
    labels = np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes))
    for d in 2, 11:
        check_means(kernels, rows("normal", len(labels), d), labels, metric, "float64")


@pytest.mark.parametrize("dtype", ROUNDING)
@pytest.mark.parametrize("kind", KINDS)
def test_mean_distances_keep_their_relative_accuracy(kernels, kind, dtype):
    labels = np.minimum(np.arange(200) % 3 + 3 * (np.arange(200) > 193), 4)
    check_means(kernels, rows(kind, 200, 18), labels, Metric.EUCLIDEAN, dtype)


@pytest.mark.parametrize("metric", Metric)
def test_group_distances_fold_every_pair_of_members(kernels, metric):
    rng = np.random.default_rng(0)
    starts = np.append(0, np.cumsum(rng.integers(1, 5, 75)))
    x, shares, apart = (
        rows("normal", starts[-1], 5),
        rng.random(starts[-1]),
        ~np.eye(75, dtype=bool),
    )
    gaps = cdist(x, x, NAMES[metric])
    for given, fold, terms in (
        (None, np.maximum, gaps),
        (shares, np.add, gaps * np.outer(*[shares] * 2)),
    ):
        found = kernels.group_distances(x, starts, given, metric)
        wanted = fold.reduceat(fold.reduceat(terms, starts[:-1]), starts[:-1], axis=1)
        np.testing.assert_allclose(found[apart], wanted[apart], 1e-13)
        np.testing.assert_array_equal(found[apart], found.T[apart])


def test_threads_change_no_bit_of_the_mean_distances():
    x, labels = rows("normal", 2000, 9), np.arange(2000) % 5
    one, many = (
        choose_kernels("cpu", threads).mean_distances(x, labels, Metric.EUCLIDEAN, np.dtype("f4"))
        for threads in (1, 3)
    )
    np.testing.assert_equal(one, many)


@pytest.mark.parametrize("kind", ["normal", "far from the origin", "huge", "tiny"])
@pytest.mark.cuda
def test_the_gpus_screen_settles_nearly_every_query(cuda, kind, monkeypatch):
    points, asked, find = Points.of(rows(kind, 400, 21)), [], cuda_pairs.neighbours._search
    cuda.neighbours(points, points, Metric.SQUARED, 4)  # The self-check comes first.
    monkeypatch.setattr(
        cuda_pairs.neighbours, "_search", lambda *given: asked.extend(given[3]) or find(*given)
    )
    cuda.neighbours(points, points, Metric.SQUARED, 4)
    assert 400 <= len(asked) <= 402
    assert PairPacking.around(points.values, points.numbers, Metric.SQUARED, np.float32).expanded


@pytest.mark.cuda
def test_work_cut_into_many_launches_gives_the_same_results(cuda, monkeypatch):
    for module in cuda_pairs, cuda_pairs.neighbours:
        monkeypatch.setattr(module, "LAUNCH_WORK", 1)
    monkeypatch.setattr(cuda_pairs, "_PIECE", 2000)
    x, reference = rows("normal", 1100, 5), ReferenceKernels()
    asked = Points.of(x).only(np.arange(400)), Points.of(x), Metric.SQUARED, 3
    np.testing.assert_equal(cuda.neighbours(*asked), reference.neighbours(*asked))
    check_means(cuda, x, np.arange(len(x)) % 3, Metric.EUCLIDEAN, "float32")
    found = cuda.distance_matrix(cuda.prepare(x, True), cuda.to_device(x[:9]), x.dtype, False)
    wanted = reference.distance_matrix(reference.prepare(x, True), x[:9], x.dtype, False)
    np.testing.assert_array_equal(found.get(), wanted)
    found = cuda.group_distances(x[:100], np.arange(101), None, Metric.MANHATTAN)
    np.testing.assert_allclose(found, cdist(x[:100], x[:100], "cityblock"))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("d", [2, 18, 90])
def test_ruling_out_far_clusters_changes_no_mean_distance(kind, d, monkeypatch):
    rng, found = np.random.default_rng(d), []
    labels = rng.permutation(np.arange(12).repeat([1, 2, 150, 70, *[30] * 8]))
    spreads, centres = rng.random((12, d)) ** 3 * 4, rng.normal(0, 3, (12, d))
    x = KINDS[kind](rng.standard_t(3, (len(labels), d)) * spreads[labels] + centres[labels])
    for name, value in {"_LEAST_ROWS": 0, "_LEAST_SIZE": 1, "_WORTH_IT": 9, "_PIECE": 2000}.items():
        monkeypatch.setattr(silhouette_pruning, name, value)
    monkeypatch.setattr(
        sum_by_label,
        "find_rivals",
        lambda *given: found.append(silhouette_pruning.find_rivals(*given)) or found[-1],
    )
    check_means(choose_kernels("cpu", None), x, labels, Metric.EUCLIDEAN, "float64")
    assert found[0] is not None
    if kind != "with an outlier":  # Its centre's rounding widens every bound.
        assert sum(map(len, found[0])) < 5.5 * len(x)  # Half of the 11 other clusters.


@pytest.mark.parametrize("shape", [(1, 1), (5, 3), (200, 17), (64, 64), (300, 70)])
@pytest.mark.parametrize("scale", [1e-100, 1, 1e100])
def test_the_spectral_bound_is_just_above_the_greatest_eigenvalue(shape, scale):
    for x in np.random.default_rng(0).standard_normal(shape), np.eye(*shape), np.ones(shape):
        ratio = silhouette_pruning._spectral_bound(x * scale) / (np.linalg.norm(x, 2) * scale) ** 2
        assert 1 - 1e-12 < ratio < 1.07
