from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import cdist, pdist

from fastcluster_engine import AgglomerativeClustering, linkage
from fastcluster_engine.algorithms import interrupts
from tests.algorithms.hierarchy.routes import as_for_many_rows

X = np.random.default_rng(0).standard_t(3, size=(150, 3))


def by_the_paper(distances, threshold):
    """The children of each merge, and the length of its edge."""
    n, tree = len(distances), minimum_spanning_tree(distances).tocoo()
    edges, nodes, merges = sorted(zip(tree.data, tree.row, tree.col, strict=True)), np.arange(n), []
    while edges:
        sizes = np.bincount(nodes)
        present = sizes[sizes > 0]
        gini = Fraction(int(abs(present - present[:, None]).sum()), 2 * len(edges) * n)
        smallest = (e for e in edges if sizes[nodes[list(e[1:])]].min() == present.min())
        edges.remove(edge := next(smallest) if gini > Fraction(str(threshold)) else edges[0])
        children = sorted(nodes[list(edge[1:])])
        nodes[np.isin(nodes, children)] = n + len(merges)
        merges.append((*children, edge[0]))
    return np.array(merges)


def assert_the_papers(tree, distances, threshold=0.3):
    wanted = by_the_paper(distances, threshold)
    assert_array_equal(tree[:, :2], wanted[:, :2])
    assert_allclose(tree[:, 2], np.minimum.accumulate(wanted[::-1, 2])[::-1], 1e-6)


@pytest.mark.parametrize("threshold", [0, 0.1, 0.3, 0.7, 1])
@pytest.mark.parametrize("work", [interrupts.WORK_PER_INTERRUPT_CHECK, 1000])
def test_the_merges_are_the_papers_in_calls_of_any_length(threshold, work, monkeypatch):
    monkeypatch.setattr(interrupts, "WORK_PER_INTERRUPT_CHECK", work)
    assert_the_papers(linkage(X, "genie", gini_threshold=threshold), cdist(X, X), threshold)


def test_a_backends_search_gives_the_papers_merges(backend, monkeypatch):
    as_for_many_rows(monkeypatch)
    assert_the_papers(linkage(X, "genie", "cosine", backend=backend), cdist(X, X, "cosine"))


def test_the_kd_tree_gives_the_papers_merges():
    rows = np.random.default_rng(0).standard_t(3, size=(800, 2))
    assert_the_papers(linkage(rows, "genie"), cdist(rows, rows))


@pytest.mark.parametrize(
    ("given", "metric"),
    [(pdist(X, "canberra"), "l2"), (cdist(X, X, "canberra"), "precomputed"), (X, "canberra")],
)
def test_given_distances_give_the_papers_merges(given, metric):
    assert_the_papers(linkage(given, "genie", metric), cdist(X, X, "canberra"))


def test_scipy_and_the_estimator_cut_the_same_clusters():
    tree = linkage(X, "genie", gini_threshold=0.1)
    assert hierarchy.is_valid_linkage(tree)
    assert hierarchy.is_monotonic(tree)
    for k in range(2, 40):
        model = AgglomerativeClustering(k, linkage="genie", gini_threshold=0.1)
        cuts = [model.fit_predict(X), hierarchy.fcluster(tree, k, "maxclust")]
        model.set_params(n_clusters=None, distance_threshold=tree[1 - k, 2])
        cuts += [model.fit_predict(X), hierarchy.cut_tree(tree, k)[:, 0]]
        assert {len(set(cut)) for cut in cuts} == {len(set(zip(*cuts, strict=True)))} == {k}


@pytest.mark.parametrize("copies", [200, 900])
def test_equal_rows_merge_first_however_the_tree_joins_them(copies):
    rng = np.random.default_rng(0)
    rows = rng.permutation(np.concatenate((X[:, :2], X[rng.integers(4, size=copies), :2])))
    tree, given = linkage(rows, "genie"), linkage(pdist(rows), "genie")
    assert_array_equal(tree[:, 2] == 0, np.arange(len(tree)) < copies)
    assert_allclose(hierarchy.cophenet(tree), hierarchy.cophenet(given), 1e-12)


def test_many_rows_that_are_all_equal_merge_at_zero():
    tree = linkage(np.ones((1100, 10)), "genie")
    assert (hierarchy.is_valid_linkage(tree), len(tree), tree[:, 2].any()) == (True, 1099, False)


@pytest.mark.parametrize("threshold", [-0.1, 1.1, np.nan, "low"])
def test_a_threshold_that_is_no_gini_index_is_refused(threshold):
    with pytest.raises((ValueError, TypeError), match="gini_threshold"):
        linkage(X, "genie", gini_threshold=threshold)
    with pytest.raises(ValueError, match="gini_threshold"):
        AgglomerativeClustering(linkage="genie", gini_threshold=threshold).fit(X)
