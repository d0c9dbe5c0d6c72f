import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist, squareform

from fastcluster_engine import linkage
from fastcluster_engine.algorithms import interrupts
from fastcluster_engine.algorithms.hierarchy import divisive

AGRICULTURE = np.transpose(
    [
        [16.8, 21.3, 18.7, 5.9, 11.4, 17.8, 10.9, 16.6, 21.0, 16.4, 7.8, 14.0],
        [2.7, 5.7, 3.5, 22.2, 10.9, 6.0, 14.0, 8.5, 3.5, 4.3, 17.4, 2.3],
    ]
)
PUBLISHED = {
    "diana": "1.64924 2.22036 2.43516 2.77308 3.14006 4.85077 5.16236 6.72309 8.05295 12.56742 "
    "24.03539",
    "average": "1.64924 2.22036 2.24836 2.76918 3.14006 4.02677 4.78835 5.16236 5.29409 8.55075 "
    "14.77963",
}


def by_diameter(matrix):
    first, second = divmod(matrix.argmax(), len(matrix))
    return matrix[second] < matrix[first]


def by_splinter(matrix):
    gone = np.arange(len(matrix)) == matrix.sum(axis=1).argmax()
    while (staying := np.count_nonzero(~gone) - 1) > 0:
        gains = matrix[:, ~gone].sum(axis=1) / staying - matrix[:, gone].mean(axis=1)
        gains[gone] = 0
        if gains.max() <= 0:
            break
        gone[gains.argmax()] = True
    return gone


def naive_heights(matrix, method):
    """For each pair of rows, the diameter of the cluster whose split parts them."""
    heights = np.full_like(matrix, matrix.max())
    if matrix.any():
        gone = {"diameter": by_diameter, "diana": by_splinter}[method](matrix)
        for part in np.ix_(gone, gone), np.ix_(~gone, ~gone):
            heights[part] = naive_heights(matrix[part], method)
    return heights


def assert_naive(tree, distances, method):
    assert hierarchy.is_valid_linkage(tree)
    assert hierarchy.is_monotonic(tree) or len(tree) == 1
    wanted = squareform(naive_heights(squareform(distances), method))
    np.testing.assert_allclose(hierarchy.cophenet(tree), wanted, 1e-9)


@pytest.mark.parametrize("method", PUBLISHED)
def test_the_agriculture_data_has_rs_heights(backend, method):
    heights = linkage(AGRICULTURE, method, backend=backend)[:, 2]
    np.testing.assert_allclose(heights, np.array(PUBLISHED[method].split(), float), atol=6e-6)


@pytest.mark.parametrize("method", divisive.METHODS)
def test_the_tree_is_the_naive_one(backend, method):
    x = np.random.default_rng(0).normal(size=(300, 9))
    assert_naive(linkage(x, method, backend=backend), pdist(x), method)


@pytest.mark.parametrize("method", divisive.METHODS)
@pytest.mark.parametrize("metric", ["cosine", "correlation", "chebyshev", "canberra"])
def test_the_tree_is_the_naive_one_under_any_metric(method, metric):
    x = np.random.default_rng(1).normal(size=(90, 5))
    assert_naive(linkage(x, method, metric), pdist(x, metric), method)


def test_a_huge_outlier_leaves_no_trace_in_dianas_sums():
    x = np.random.default_rng(2).normal(size=(40, 3))
    x[7] = 1e30
    assert_naive(linkage(x, "diana"), pdist(x), "diana")


@pytest.mark.filterwarnings("ignore:X looks suspiciously")
@pytest.mark.parametrize("method", divisive.METHODS)
@given(
    arrays(
        float,
        st.tuples(st.integers(2, 25), st.just(3)),
        elements=st.integers(0, 3),
        fill=st.nothing(),
    )
)
def test_ties_go_to_the_first_row(method, x):
    distances = pdist(x, "cityblock")
    assert_naive(linkage(x, method, "manhattan"), distances, method)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(interrupts, "WORK_PER_INTERRUPT_CHECK", 0)
        assert_naive(linkage(distances, method), distances, method)
