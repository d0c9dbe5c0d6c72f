import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from fastcluster_engine.algorithms.distances.metric_space import MetricSpace
from fastcluster_engine.algorithms.hierarchy import mst
from fastcluster_engine.algorithms.hierarchy.tree import linkage_matrix
from fastcluster_engine.algorithms.neighbours import index
from fastcluster_engine.kernels.cpu.backend import CpuKernels
from fastcluster_engine.kernels.protocol.distance import Metric
from tests.kernels.awkward import awkward_rows, brute_distances, problems


def assert_spans(kernels, x, min_samples, alpha=1):
    rows = index.index_rows(kernels, MetricSpace(x, Metric.EUCLIDEAN), 2)
    merges, cores = mst.reachability_tree(rows, min_samples, alpha)
    distances = np.sqrt(brute_distances(x, x))
    np.testing.assert_array_equal(cores, np.sort(distances)[:, min_samples - 1])
    reaches = np.maximum(distances / alpha, np.maximum.outer(cores, cores))
    np.testing.assert_array_equal(merges.heights, reaches[tuple(merges.pairs.T)])
    right = hierarchy.single(squareform(reaches, checks=False))
    found = linkage_matrix(merges, sort=True)
    np.testing.assert_array_equal(hierarchy.cophenet(found), hierarchy.cophenet(right))


@pytest.mark.parametrize("on_tree", [False, True])
@given(problems(widths=(1, 2, 6)), st.sampled_from([1, 2, 5, 9, 101]), st.sampled_from([1, 0.5, 2]))
def test_the_tree_is_least_under_mutual_reachability(on_tree, problem, min_samples, alpha):
    x = np.vstack(problem)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(index, "suits_kdtree", lambda n, d: on_tree)
        assert_spans(CpuKernels(2), x, min(min_samples, len(x)), alpha)


@pytest.mark.parametrize("kind", ["plain", "ties", "lumps"])
def test_every_backend_spans_wide_rows(kernels, kind):
    assert_spans(kernels, awkward_rows(kind, 400, 20, "f8", np.random.default_rng(0)), 7)
