"""A dendrogram that stays readable however many rows there are."""

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted

from fastcluster_engine.algorithms.hierarchy.tree import cut, truncate

_GREY = "0.45"
"""The colour of links between clusters."""
_UNJOINED_HEIGHT = 1.2
"""An infinite link is drawn this many times as high as the highest other."""
_LEAVES, _MOST_NAMED_LEAVES = 40, 75
"""The leaves drawn by default, and the most rows whose names fit across a figure."""


def plot_dendrogram(
    tree: Any,
    n_clusters: int | None = None,
    *,
    labels: Any = None,
    max_leaves: int | None = None,
    ax: Any = None,
) -> Any:
    """Draw the top of a tree with Matplotlib.

    Each leaf is a row, shown by its name or number, or a branch, shown by its size in brackets.

    Parameters
    ----------
    tree : ndarray of shape (n - 1, 4), or a fitted hierarchical estimator
        SciPy's Z, or a model that has a `linkage_matrix_`.
    n_clusters : int, optional
        The number of clusters to colour, whose cut is marked. By default, an estimator's own.
    labels : sequence of length n, optional
        A name for each row, in order. It is drawn as plain text.
    max_leaves : int, optional
        The most leaves to draw. By default 40, or every row if up to 75 have `labels`.
    ax : matplotlib.axes.Axes, optional
        By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    from scipy.cluster.hierarchy import dendrogram, is_valid_linkage

    rows = leaf_of_row = None
    if hasattr(tree, "fit"):
        check_is_fitted(tree)
        if len(tree.linkage_matrix_) + 1 < len(tree.labels_):
            leaf_of_row = np.asarray(tree.labels_)  # A divisive tree's leaves are its clusters.
            rows = np.bincount(leaf_of_row)
        n_clusters = getattr(tree, "n_clusters_", None) if n_clusters is None else n_clusters
        tree = tree.linkage_matrix_
    tree = np.asarray(tree, np.float64)
    is_valid_linkage(tree, throw=True, name="tree")
    if n_clusters is not None:
        check_scalar(n_clusters, "n_clusters", Integral, min_val=1, max_val=len(tree) + 1)
    n = len(tree) + 1 if leaf_of_row is None else len(leaf_of_row)
    if labels is not None and len(labels := list(labels)) != n:
        raise ValueError(f"labels has {len(labels):,} names, but the tree has {n:,} rows.")
    if max_leaves is None:
        max_leaves = _MOST_NAMED_LEAVES if labels and n <= _MOST_NAMED_LEAVES else _LEAVES
    check_scalar(max_leaves, "max_leaves", Integral, min_val=2)

    top, nodes, sizes = truncate(tree, max_leaves, rows)
    highest = tree[:, 2].max(initial=0, where=tree[:, 2] < np.inf)
    top[top[:, 2] == np.inf, 2] = _UNJOINED_HEIGHT * highest
    names = [f"({size:,})" for size in sizes]
    for leaf in np.flatnonzero(sizes == 1):
        row = nodes[leaf] if leaf_of_row is None else np.argmax(leaf_of_row == nodes[leaf])
        names[leaf] = str(row if labels is None else labels[row])
    ax = new_axes() if ax is None else ax
    colours = _colours(top, min(n_clusters or 1, len(nodes)))
    dendrogram(
        top,
        labels=names,
        link_color_func=colours.__getitem__,
        leaf_rotation=90,
        leaf_font_size=8,
        ax=ax,
    )
    for name in ax.get_xticklabels():
        name.set(parse_math=False, usetex=False)
    if n_clusters is not None and 1 < n_clusters < len(nodes):
        ax.axhline(top[[-n_clusters, 1 - n_clusters], 2].mean(), color=_GREY, linestyle=":")
    ax.set(xlabel="row, or (rows in the branch)" if sizes.max() > 1 else "", ylabel="distance")
    return ax


def _colours(tree: np.ndarray, n_clusters: int) -> list[str]:
    """A colour for each node."""
    children = tree[:, :2].astype(np.intp)
    colours = [f"C{label % 10}" for label in cut(children, n_clusters)]
    for child in children[: len(children) + 1 - n_clusters, 0]:
        colours.append(colours[child])
    return colours + [_GREY] * (n_clusters - 1)


def new_axes() -> Any:
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("Plotting needs Matplotlib. Run: pip install matplotlib") from error
    return pyplot.subplots(figsize=(9, 4.5), layout="constrained")[1]
