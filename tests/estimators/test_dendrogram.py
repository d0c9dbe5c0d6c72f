"""The names of a dendrogram's leaves."""

import io

import numpy as np
import pandas as pd
import pytest
from scipy.cluster.hierarchy import leaves_list

from fastcluster_engine import DivisiveClustering, linkage, plot_dendrogram

X = np.random.default_rng(0).normal(size=(50, 3))
NAMES = [f"state {row}" for row in range(50)]


def drawn(tree, **options):
    from matplotlib.figure import Figure

    ax = plot_dendrogram(tree, ax=Figure().subplots(), **options)
    ax.figure.savefig(io.BytesIO(), format="svg")
    return [label.get_text() for label in ax.get_xticklabels()]


def test_every_leaf_of_a_small_tree_has_its_rows_name():
    tree, names = linkage(X, "ward"), pd.Series(NAMES, index=range(50, 0, -1))
    assert drawn(tree, labels=names) == [NAMES[row] for row in leaves_list(tree)]


def test_a_lone_row_among_branches_has_its_name():
    far = X + 100 * (np.arange(50) == 17)[:, None]
    for tree in linkage(far, "average"), DivisiveClustering(2).fit(far):
        assert sorted(drawn(tree, labels=NAMES, max_leaves=2)) == ["(49)", "state 17"]


def test_a_name_with_dollar_signs_is_not_mathematics():
    names = [r"$\nonsense$", "$5_ to $", "plain"]
    assert sorted(drawn(linkage(X[:3]), labels=names)) == sorted(names)


def test_too_few_names_are_refused():
    with pytest.raises(ValueError, match="labels has 49 names, but the tree has 50 rows"):
        drawn(linkage(X), labels=NAMES[1:])
