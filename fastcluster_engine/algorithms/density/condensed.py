"""The condensed tree: the clusters of a single-linkage tree that have `min_size` rows or more.

Campello, Moulavi, Zimek and Sander, "Hierarchical density estimates for data clustering,
visualization, and outlier detection" (2015).

Going down the tree, a cluster comes apart into *pieces* at each height. Small pieces leave it. One
large piece carries it on; two or more end it, and are new clusters. All merges of one height are
undone at once, so no cluster, height or stability depends on how ties were broken.
"""

from typing import Any, NamedTuple

import numpy as np

from fastcluster_engine.algorithms.hierarchy.tree import Merges
from fastcluster_engine.kernels.runtime.jit import inlined, kernel
from fastcluster_engine.kernels.runtime.simd import item, put

_MIN_HEIGHT = 1e-290
"""A density is one over a height. Above this height, a sum of 2^32 densities is finite."""


class Clusters(NamedTuple):
    """Parents come before children. The root is cluster 0, and is its own parent."""

    parents: np.ndarray
    sizes: np.ndarray
    births: np.ndarray
    """The height at which its parent split. The root's is infinite."""
    deaths: np.ndarray
    """The height at which it splits, or has only small pieces left. It is never zero."""
    peaks: np.ndarray
    """The least of `deaths` in its subtree."""
    stabilities: np.ndarray
    """Its size, integrated over density."""


class CondensedTree(NamedTuple):
    """The clusters, and where each row leaves them."""

    clusters: Clusters
    last_clusters: np.ndarray
    exits: np.ndarray
    """The height at which a row leaves the last cluster that it is in."""


class _Nodes(NamedTuple):
    """Scratch. Entries for rows come first in `ranks` and `exits`, as in the numbering of Z."""

    ranks: np.ndarray
    """The greatest of `_rank_from_leaves` among a node's rows."""
    exits: np.ndarray
    """The merge at which a small node leaves its cluster, or -1."""
    pieces: np.ndarray
    """The large pieces that undoing a merge gives, along with those of its height beneath it."""
    clusters: np.ndarray
    """The cluster of a merge."""
    queue: np.ndarray


def condense(merges: Merges, tree: np.ndarray, min_size: int) -> CondensedTree:
    """Condense `tree`, the sorted Z of the spanning tree `merges`. `min_size` is at least 2.

    Clusters are numbered as in scikit-learn: breadth first, and the side nearer row 0 first.
    """
    n = len(tree) + 1
    nodes = _Nodes(
        ranks=np.empty(2 * n - 1, np.int32),
        exits=np.full(2 * n - 1, -1, np.int32),
        pieces=np.empty(n - 1, np.int32),
        clusters=np.empty(n - 1, np.int32),
        queue=np.empty(n - 1, np.int32),
    )
    _rank_from_leaves(merges.pairs, np.zeros((n, 2), np.int32), nodes.ranks)
    _ascend(tree, min_size, nodes)
    most = 1 + 2 * (n // min_size)
    clusters = Clusters(*np.zeros((2, most), np.intp), *np.zeros((4, most)))
    count = _descend(tree, min_size, nodes, clusters)
    _find_exits(tree, nodes, last := np.empty(n, np.intp), exits := np.empty(n))
    return CondensedTree(Clusters(*(column[:count] for column in clusters)), last, exits)


@kernel
def _rank_from_leaves(pairs: np.ndarray, links: np.ndarray, ranks: np.ndarray) -> None:
    """Rank the rows so that the ranks rise along the spanning tree towards row 0.

    Leaves are plucked one by one. `links` is (n, 2) zeros, for each row's degree and the exclusive
    or of its neighbours, which at a leaf is its one neighbour.
    """
    for end in range(pairs.size):
        at = 2 * np.intp(item(pairs, end))
        put(links, at, item(links, at) + 1)
        put(links, at + 1, item(links, at + 1) ^ item(pairs, end ^ 1))
    rank = 0
    for first in range(1, len(links)):
        row = first
        while 0 < row <= first and item(links, 2 * row) == 1:
            put(ranks, row, rank)
            rank, leaf, row = rank + 1, row, item(links, 2 * row + 1)
            put(links, 2 * row, item(links, 2 * row) - 1)
            put(links, 2 * row + 1, item(links, 2 * row + 1) ^ leaf)
    put(ranks, 0, rank)


@kernel
def _ascend(tree: np.ndarray, min_size: int, nodes: _Nodes) -> None:
    """Fill in each merge's rank and pieces."""
    n = len(tree) + 1
    for merge in range(n - 1):
        a, b = _children(tree, merge)
        put(nodes.ranks, n + merge, max(item(nodes.ranks, a), item(nodes.ranks, b)))
        pieces = 0
        for child in a - n, b - n:
            if _is_large(tree, child, min_size):
                pieces += _pieces(tree, nodes.pieces, merge, child)
        put(nodes.pieces, merge, pieces)


@kernel
def _descend(tree: np.ndarray, min_size: int, nodes: _Nodes, clusters: Clusters) -> int:
    """Visit the large merges breadth first, filling `clusters`, which start as zeros.

    Returns their count.
    """
    n, count, visited, queued = len(tree) + 1, 1, 0, 1
    put(clusters.births, 0, np.inf)
    _carry_on(clusters, 0, tree, n - 2, np.inf)
    put(nodes.queue, 0, n - 2)
    put(nodes.clusters, n - 2, 0)
    while visited < queued:
        merge, visited = np.intp(item(nodes.queue, visited)), visited + 1
        cluster, height = item(nodes.clusters, merge), _height(tree, merge)
        a, b = _children(tree, merge)
        first = a if item(nodes.ranks, a) > item(nodes.ranks, b) else b
        for child in first - n, a + b - first - n:
            if not _is_large(tree, child, min_size):
                put(nodes.exits, n + child, merge)
                continue
            own = cluster
            if item(nodes.pieces, merge) > 1 and _pieces(tree, nodes.pieces, merge, child) == 1:
                own, count = count, count + 1
                put(clusters.parents, own, cluster)
                put(clusters.births, own, height)
            if _height(tree, child) < height:
                _carry_on(clusters, own, tree, child, height)
            put(nodes.clusters, child, own)
            put(nodes.queue, queued, child)
            queued += 1
        if height == item(clusters.births, cluster):  # What leaves at its birth was never in it.
            put(nodes.clusters, merge, item(clusters.parents, cluster))
    for cluster in range(count - 1, 0, -1):
        parent = item(clusters.parents, cluster)
        put(clusters.peaks, parent, min(item(clusters.peaks, parent), clusters.peaks[cluster]))
    return count


@kernel
def _find_exits(tree: np.ndarray, nodes: _Nodes, last: np.ndarray, exits: np.ndarray) -> None:
    """Pass the exit of each small piece down to its rows, and fill in its cluster and height."""
    n = len(tree) + 1
    for merge in range(n - 2, -1, -1):
        if item(nodes.exits, n + merge) >= 0:
            for child in _children(tree, merge):
                put(nodes.exits, child, item(nodes.exits, n + merge))
    for row in range(n):
        put(last, row, item(nodes.clusters, item(nodes.exits, row)))
        put(exits, row, _height(tree, item(nodes.exits, row)))


@inlined
def _carry_on(clusters: Clusters, cluster: int, tree: np.ndarray, merge: int, above: float) -> None:
    """Record that a cluster has the rows of `merge`, from the height `above` down to the merge's.

    Copies of a row, which would be infinitely dense, part at half the height above them.
    """
    size, height = item(tree, 4 * merge + 3), _height(tree, merge)
    if height == 0:
        height = above / 2 if above < np.inf else 1.0
    height, above = max(height, _MIN_HEIGHT), max(above, _MIN_HEIGHT)
    gain = size * (1 / height - 1 / above)
    put(clusters.stabilities, cluster, item(clusters.stabilities, cluster) + gain)
    put(clusters.sizes, cluster, max(item(clusters.sizes, cluster), np.intp(size)))
    put(clusters.deaths, cluster, height)
    put(clusters.peaks, cluster, height)


@inlined
def _children(tree: np.ndarray, merge: int) -> tuple[Any, Any]:
    return np.intp(item(tree, 4 * merge)), np.intp(item(tree, 4 * merge + 1))


@inlined
def _height(tree: np.ndarray, merge: int) -> float:
    return item(tree, 4 * merge + 2)


@inlined
def _is_large(tree: np.ndarray, merge: int, min_size: int) -> bool:
    """A negative `merge` stands for a row."""
    return merge >= 0 and item(tree, 4 * merge + 3) >= min_size


@inlined
def _pieces(tree: np.ndarray, pieces: np.ndarray, merge: int, child: int) -> int:
    """The large pieces that a large child of `merge` is in, just below the merge's height."""
    return item(pieces, child) if _height(tree, child) == _height(tree, merge) else 1
