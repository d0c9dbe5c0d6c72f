import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.cluster import DBSCAN

from fastcluster_engine.algorithms.density import dbscan, dbscan_edges
from fastcluster_engine.algorithms.distances.metric_space import MetricSpace
from fastcluster_engine.kernels.cpu.backend import CpuKernels
from fastcluster_engine.kernels.protocol.distance import Metric
from tests.kernels.awkward import brute_distances, problems

ROUTES = pytest.mark.parametrize("route", ["tree", "kept edges", "edges twice"])


def run(route, x, eps, min_samples, weights=None, slab_rows=None, threads=3):
    def read(start, stop):
        return MetricSpace(x[start:stop].copy(), Metric.EUCLIDEAN)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dbscan, "suits_kdtree", lambda n, d: route == "tree")
        if route == "edges twice":
            patch.setattr(dbscan_edges, "_KEPT_SPARE", -(10**9))
        given = x.shape, eps, min_samples, weights, threads, slab_rows
        return dbscan.dbscan_rows(CpuKernels(threads), read, *given)


@ROUTES
@given(
    problems(widths=(1, 2, 6)),
    st.sampled_from([0.0, 0.01, 0.03, 0.3]),
    st.integers(1, 9),
    st.sampled_from([None, 0, -1]),
    st.sampled_from([None, 70]),
)
def test_cores_are_scikit_learns_and_borders_join_the_nearest(
    route, problem, share, min_samples, lightest, slab_rows
):
    x, rng = problem[0].astype(float), np.random.default_rng(min_samples)
    weights = None if lightest is None else rng.integers(lightest, 9, len(x)) / 4
    squares = brute_distances(x, x)
    eps = max(np.quantile(np.sqrt(squares), share, method="lower"), 1e-300)
    labels, core = run(route, x, eps, min_samples, weights, slab_rows)
    right = DBSCAN(0.5, min_samples=min_samples, metric="precomputed")
    right.fit((np.sqrt(squares) > eps).astype(float), sample_weight=weights)
    wanted = right.labels_
    np.testing.assert_array_equal(np.flatnonzero(core), right.core_sample_indices_)
    if (border := ~core & (wanted >= 0)).any():
        wanted[border] = wanted[core][squares[np.ix_(border, core)].argmin(axis=1)]
    np.testing.assert_array_equal(labels, wanted)


@ROUTES
def test_ten_weights_of_a_tenth_make_one(route):
    x = np.repeat([[0.0], [5.0]], [10, 9], axis=0)
    assert run(route, x, 1.0, 1, np.full(19, 0.1))[0].tolist() == [0] * 10 + [-1] * 9


@ROUTES
@pytest.mark.parametrize(("huge", "labels"), [(1e300, [0, 1, 1, -1]), (-1e30, [-1, 0, 0, -1])])
def test_a_huge_weight_does_not_swamp_small_ones(route, huge, labels):
    x, weights = np.array([[0.0], [5.0], [5.0], [9.0]]), np.array([huge, 1.5, 0.5, 1.9999999])
    assert run(route, x, 1.0, 2, weights)[0].tolist() == labels


def test_threads_that_unite_at_once_find_the_same_clusters():
    x = np.random.default_rng(0).random((60_000, 2))
    labels, core = run("tree", x, 0.0062, 6, threads=8)  # Near percolation, so clusters are long.
    right = DBSCAN(0.0062, min_samples=6).fit(x)
    np.testing.assert_array_equal(labels[core], right.labels_[right.core_sample_indices_])
