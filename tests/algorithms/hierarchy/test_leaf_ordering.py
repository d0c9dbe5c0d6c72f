import numpy as np
import pytest
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist, squareform

from fastcluster_engine import linkage, memory
from fastcluster_engine.algorithms.hierarchy.min_plus import min_plus

METHODS = ["single", "complete", "average", "weighted", "centroid", "median", "ward"]
METHODS += ["diameter", "diana"]


def cost(order, square):
    return square[order[:-1], order[1:]].sum()


def every_order(tree):
    orders = [[[leaf]] for leaf in range(len(tree) + 1)]
    for left, right in tree[:, :2].astype(int):
        pairs = [(a, b) for a in orders[left] for b in orders[right]]
        orders.append([a + b for a, b in pairs] + [b + a for a, b in pairs])
    return orders[-1]


def least_cost(tree, square):
    """The same recurrence on whole matrices, with infinity where two leaves cannot be the ends."""
    nodes = [([leaf], np.zeros((1, 1))) for leaf in range(len(square))]
    for left, right in tree[:, :2].astype(int):
        (a, within_a), (b, within_b) = nodes[left], nodes[right]
        across = np.array([(line[:, None] + square[np.ix_(a, b)]).min(axis=0) for line in within_a])
        across = np.array([(line[:, None] + within_b).min(axis=0) for line in across])
        nodes.append(
            (a + b, np.block([[within_a + np.inf, across], [across.T, within_b + np.inf]]))
        )
    return nodes[-1][1].min()


def test_the_order_is_optimal_where_scipys_is_not():
    distances = np.array([2, 10, 10000, 1, 3, 100.0])
    order = hierarchy.leaves_list(linkage(distances, optimal_ordering=True))
    assert cost(order, squareform(distances)) == 14


@pytest.mark.parametrize("method", METHODS)
def test_no_order_of_the_same_tree_costs_less(method):
    rng = np.random.default_rng(0)
    for n in [2, 3, 4, 5, 6, 7, 8, 9, 9, 10]:
        rows = rng.normal(size=(n, 3))
        for given in rows, np.rint(rows), rng.lognormal(0, 2, n * (n - 1) // 2).astype("f4"):
            square = squareform(given.astype(float) if given.ndim == 1 else pdist(given))
            plain, found = linkage(given, method), linkage(given, method, optimal_ordering=True)
            np.testing.assert_array_equal(np.sort(found[:, :2]), np.sort(plain[:, :2]))
            np.testing.assert_array_equal(found[:, 2:], plain[:, 2:])
            best = min(cost(order, square) for order in every_order(plain))
            assert cost(hierarchy.leaves_list(found), square) == pytest.approx(best, 1e-12)


@pytest.mark.parametrize("metric", ["cosine", "correlation", "sqeuclidean", "canberra", "square"])
def test_the_order_is_optimal_under_the_metric_asked_for(metric, backend):
    rows = np.random.default_rng(1).normal(size=(40, 5))
    square = squareform(pdist(rows) ** 3 if metric == "square" else pdist(rows, metric))
    given, name = (np.triu(square), "precomputed") if metric == "square" else (rows, metric)
    tree = linkage(given, "average", name, True, backend=backend)
    assert cost(hierarchy.leaves_list(tree), square) == pytest.approx(least_cost(tree, square))


@pytest.mark.parametrize("method", ["ward", "single"])
def test_a_large_order_is_optimal_and_the_same_on_any_threads(method):
    rows = np.random.default_rng(2).normal(size=(600 if method == "ward" else 200, 4))
    tree, square = linkage(rows, method, optimal_ordering=True), squareform(pdist(rows))
    assert cost(hierarchy.leaves_list(tree), square) == pytest.approx(least_cost(tree, square))
    np.testing.assert_array_equal(tree, linkage(rows, method, optimal_ordering=True, n_threads=1))


@pytest.mark.parametrize(("m", "p", "q"), [(1, 1, 1), (5, 515, 17), (259, 3, 300), (261, 257, 33)])
def test_the_min_plus_product_takes_any_shape_and_strides(m, p, q):
    rng = np.random.default_rng(3)
    left, right, out = rng.normal(size=(p, m)).T, rng.normal(size=(p, q)), np.zeros((m, 2 * q))
    min_plus(left, right, out[:, ::2], 2)
    np.testing.assert_array_equal(out[:, ::2], (left[:, :, None] + right).min(axis=1))
    assert not out[:, 1::2].any()


def test_an_ordering_that_cannot_fit_is_refused_before_any_row_is_read(monkeypatch):
    monkeypatch.setattr(memory, "available_memory", lambda: 1e9)
    for given in np.full((20_000, 2), np.nan), np.broadcast_to(np.nan, 20_000 * 19_999 // 2):
        with pytest.raises(MemoryError, match=r"ordering of 20,000 rows needs 4.0 GB, and 1.0 GB"):
            linkage(given, optimal_ordering=True)
