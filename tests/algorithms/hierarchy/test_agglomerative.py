from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist, squareform

from fastcluster_engine import linkage
from fastcluster_engine.algorithms import interrupts
from fastcluster_engine.algorithms.hierarchy import agglomerative, mst, reciprocal
from fastcluster_engine.algorithms.neighbours import index
from fastcluster_engine.kernels.cpu.backend import CpuKernels
from tests.algorithms.hierarchy.routes import as_for_many_rows, gather_equal_rows

ANY_METRIC = ["single", "complete", "average", "weighted"]
METHODS = [*ANY_METRIC, "centroid", "median", "ward"]
METRICS = ["sqeuclidean", "cosine", "correlation", "cityblock", "chebyshev", "canberra"]


def blobs(n, d):
    rng = np.random.default_rng(n + d)
    return rng.normal(size=(n, d)) + rng.normal(0, 3, (5, d))[rng.integers(5, size=n)]


def assert_same_tree(found, wanted, tolerance=1e-9):
    np.testing.assert_array_equal(found[:, [0, 1, 3]], wanted[:, [0, 1, 3]])
    np.testing.assert_allclose(found[:, 2], wanted[:, 2], tolerance)


def assert_each_merge_is_a_closest_pair(tree, x, method):
    """Replays the tree on the textbook's definitions, which allow any choice among ties."""
    assert hierarchy.is_valid_linkage(tree)
    gaps = squareform(pdist(x))
    clusters = dict(enumerate(np.eye(len(x))))

    def distance(a, b):
        sizes = np.count_nonzero(a), np.count_nonzero(b)
        if method in ("single", "complete"):
            return (np.min if method == "single" else np.max)(gaps[a > 0][:, b > 0])
        if method in ("average", "weighted"):
            return a @ gaps @ b
        factor = 2 * np.prod(sizes) / sum(sizes) if method == "ward" else 1
        return np.sqrt(factor) * np.linalg.norm((a - b) @ x)

    for step, (i, j, height, size) in enumerate(tree):
        closest = min(distance(*pair) for pair in combinations(clusters.values(), 2))
        a, b = clusters.pop(i), clusters.pop(j)
        assert [height, distance(a, b)] == pytest.approx([closest] * 2, abs=1e-7)
        share = 0.5 if method in ("weighted", "median") else np.count_nonzero(a) / size
        clusters[len(x) + step] = share * a + (1 - share) * b


@pytest.fixture(params=["on a matrix", "as for many rows"])
def route(request, monkeypatch):
    """Runs a test by each of the routes that the number of rows would choose."""
    if request.param == "as for many rows":
        as_for_many_rows(monkeypatch)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.usefixtures("route")
def test_the_tree_is_scipys(backend, method):
    x = blobs(330, 7)
    assert_same_tree(linkage(x, method, backend=backend), hierarchy.linkage(x, method))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("shape", [(2, 3), (3, 1), (1500, 1), (2600, 2), (1300, 40)])
def test_the_tree_is_scipys_for_any_shape(method, shape):
    x = blobs(*shape).astype(np.float32 if shape[1] > 2 else np.float64)
    assert_same_tree(linkage(x, method), hierarchy.linkage(x, method), 1e-7)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.usefixtures("route")
def test_the_tree_is_scipys_for_every_remainder_of_a_vector(method):
    for n in range(2, 50):
        x = blobs(n, 1 + n % 5)
        wanted = hierarchy.linkage(x, method)
        assert_same_tree(linkage(x, method), wanted)
        assert_same_tree(linkage(pdist(x), method), wanted)


@pytest.mark.parametrize("method", ANY_METRIC)
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.usefixtures("route")
def test_the_tree_is_scipys_under_any_metric(method, metric):
    x = blobs(400, 6)
    found, wanted = linkage(x, method, metric), hierarchy.linkage(x, method, metric)
    np.testing.assert_allclose(hierarchy.cophenet(found), hierarchy.cophenet(wanted), 1e-9)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("n", [150, 1100])
def test_given_distances_give_scipys_tree_and_are_left_unchanged(method, n):
    condensed = pdist(blobs(n, 3))
    wanted, square = hierarchy.linkage(condensed, method), squareform(condensed)
    square[np.tril_indices(n)] = np.nan
    for source in condensed, condensed.astype(">f8"), square, np.asfortranarray(square):
        before = source.copy()
        assert_same_tree(linkage(source, method, "precomputed"), wanted)
        np.testing.assert_array_equal(source, before)


@pytest.mark.parametrize("method", ["single", "ward"])
def test_float32_distances_that_cannot_be_written_give_scipys_tree(method):
    condensed = pdist(blobs(70, 3)).astype(np.float32)
    condensed.flags.writeable = False
    assert_same_tree(linkage(condensed, method), hierarchy.linkage(condensed.astype(float), method))


def test_single_linkage_breaks_the_ties_of_given_distances_as_scipy_does():
    condensed = pdist(np.random.default_rng(0).integers(9, size=(200, 3)))
    np.testing.assert_array_equal(linkage(condensed), hierarchy.linkage(condensed))


@pytest.mark.parametrize("method", METHODS)
def test_a_few_rows_break_ties_as_their_distances_do(method):
    x = np.random.default_rng(0).integers(6, size=(600, 4)) / 10
    np.testing.assert_array_equal(linkage(x, method), linkage(pdist(x), method))


@pytest.mark.filterwarnings("ignore:X looks suspiciously")
@pytest.mark.parametrize("method", METHODS)
@given(
    arrays(
        float,
        st.tuples(st.integers(2, 13), st.just(2)),
        elements=st.integers(0, 3),
        fill=st.nothing(),
    )
)
def test_ties_give_a_valid_tree_by_every_route(method, x):
    assert_each_merge_is_a_closest_pair(linkage(pdist(x), method), x, method)
    assert_each_merge_is_a_closest_pair(linkage(x, method), x, method)
    with pytest.MonkeyPatch.context() as patch:
        gather_equal_rows(patch)
        assert_each_merge_is_a_closest_pair(linkage(x, method), x, method)
        as_for_many_rows(patch)
        patch.setattr(interrupts, "WORK_PER_INTERRUPT_CHECK", 0)
        patch.setattr(agglomerative, "_COMPACT_MIN_ROWS", 3)
        patch.setattr(reciprocal, "_MIN_CLUSTERS", 3)
        patch.setattr(reciprocal, "_CENTROID_CANDIDATES", 2)
        patch.setattr(reciprocal, "MEMBER_CANDIDATES", 2)
        patch.setattr(mst, "_FIRST_NEIGHBOURS", 1)
        patch.setattr(mst, "_PRIM_MAX_COMPONENTS", 3)
        for source in np.pad(x, [(0, 0), (0, 12)]), pdist(x):
            assert_each_merge_is_a_closest_pair(linkage(source, method), x, method)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("different", [1, 2])
@pytest.mark.usefixtures("route")
def test_many_equal_rows_merge_first(method, different):
    tree = linkage(np.eye(9)[np.arange(900) % different], method)
    assert hierarchy.is_valid_linkage(tree)
    assert np.flatnonzero(tree[:, 2]).tolist() == [898] * (different - 1)


@pytest.mark.parametrize("method", METHODS)
def test_ties_are_broken_alike_on_any_number_of_threads(method):
    x = np.random.default_rng(0).integers(3, size=(3000, 9))
    one, many = (linkage(x, method, n_threads=threads) for threads in (1, 3))
    assert hierarchy.is_valid_linkage(one)
    np.testing.assert_array_equal(one, many)


def test_a_kd_tree_of_any_depth_gives_scipys_tree(monkeypatch):
    for module in index, agglomerative:
        monkeypatch.setattr(module, "suits_kdtree", lambda n, d: True)
    for n in 2, 15, 16, 17, 32, 33, 49, 130, 777:
        x = blobs(n, 1 + n % 3)
        assert_same_tree(linkage(x), hierarchy.linkage(x))


@pytest.mark.parametrize("metric", ["euclidean", "cityblock", "chebyshev"])
@pytest.mark.parametrize("levels", [1, 4, 40, 10**9])
def test_the_kd_tree_spans_rows_that_repeat_and_tie(metric, levels):
    x = np.random.default_rng(0).integers(levels, size=(1111, 3)).astype(float)
    assert index.suits_kdtree(*x.shape)
    found, wanted = linkage(x, metric=metric), hierarchy.linkage(x, metric=metric)
    np.testing.assert_allclose(hierarchy.cophenet(found), hierarchy.cophenet(wanted), 1e-14)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("scale", "shift"), [(1, 1e9), (1e30, 0), (1e-30, 0)])
@pytest.mark.usefixtures("route")
def test_neither_scale_nor_a_far_origin_costs_digits(method, scale, shift):
    x = blobs(500, 12) * scale + shift
    assert_same_tree(linkage(x, method), hierarchy.linkage(x, method), 1e-12)


@pytest.mark.usefixtures("route")
def test_wards_formula_does_not_overflow_on_the_largest_values_allowed():
    x = np.sign(blobs(900, 1) - blobs(900, 1).mean()) + blobs(900, 1) / 100
    wanted = hierarchy.linkage(x, "ward") * [1, 1, 2.0**504, 1]
    assert_same_tree(linkage(x * 2.0**504, "ward"), wanted)


def test_rows_on_a_line_are_not_measured_a_cubic_number_of_times(monkeypatch):
    pairs, neighbours = [], CpuKernels.neighbours

    def counted(self, queries, points, *rest):
        pairs.append(len(queries.numbers) * len(points.numbers))
        return neighbours(self, queries, points, *rest)

    monkeypatch.setattr(CpuKernels, "neighbours", counted)
    x = 1.05 ** np.arange(2000.0)[::-1, None]
    assert_same_tree(linkage(x, "ward"), hierarchy.linkage(x, "ward"))
    assert len(pairs) < 100
    assert sum(pairs) < 4 * len(x) ** 2


def test_li_hangs_example_merges_at_the_published_heights():
    distances = [
        [0, 7, 2, 9, 3],
        [7, 0, 5, 4, 6],
        [2, 5, 0, 8, 1],
        [9, 4, 8, 0, 5],
        [3, 6, 1, 5, 0],
    ]
    assert linkage(distances, "single", "precomputed")[:, 2].tolist() == [1, 2, 4, 5]
