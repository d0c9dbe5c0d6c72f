"""HDBSCAN*: flat clusters, membership strengths and outlier scores from the condensed tree.

Campello, Moulavi, Zimek and Sander (2015) give the selection by stability and the GLOSH scores.
Malzer and Baum, "A hybrid approach to hierarchical density-based cluster selection" (2020), add
`epsilon`.

The *mutual reachability* of two rows is the greatest of their distance over `alpha` and their core
distances. A row's *core distance* is that of its `min_samples`-th nearest row, counting itself.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from fastcluster_engine.algorithms.density.condensed import Clusters, CondensedTree, condense
from fastcluster_engine.algorithms.density.reachability import Neighbours, Reachability, by_strips
from fastcluster_engine.algorithms.hierarchy.tree import linkage_matrix
from fastcluster_engine.algorithms.neighbours.given import GivenIndex
from fastcluster_engine.kernels.runtime.jit import kernel

NOISE = -1
_BRIDGES_AT_ONCE = 2**13
"""Speed knob: the rows whose neighbours are held at a time."""
_ROUNDING_FACTOR = 1 + 1e-12
"""A copy of a fitted row may seem this much farther than the fit found that row."""


class Selection(NamedTuple):
    """Which clusters of the condensed tree are wanted."""

    min_size: int
    max_size: int
    leaves: bool
    """Whether to take the leaves, in place of the most stable clusters."""
    epsilon: float
    """A split below this height is undone."""
    allow_root: bool


class Clustering(NamedTuple):
    """The result."""

    tree: np.ndarray
    """SciPy's Z."""
    labels: np.ndarray
    probabilities: np.ndarray
    outlier_scores: np.ndarray
    reaches: np.ndarray
    """For each row, the greatest height at which its cluster exists. It is 0 for noise."""


def hdbscan(rows: Reachability, wanted: Selection) -> Clustering:
    """Cluster two or more rows."""
    tree = linkage_matrix(rows.merges, sort=True)
    clusters, last, exits = condensed = condense(rows.merges, tree, wanted.min_size)
    chosen, cluster_labels = select(clusters, wanted)
    labels, reaches = cluster_labels[last], clusters.births[chosen]
    if cluster_labels[0] == NOISE:
        _label_bridges(rows, condensed, chosen, labels, wanted.max_size)
    else:  # The root has every row, so it keeps only those that stay to its end, or to epsilon.
        reaches[0] = wanted.epsilon or clusters.deaths[0]
        labels[exits > reaches[0]] = NOISE
    probabilities = _density_share(exits, np.append(clusters.deaths[chosen], 0)[labels])
    probabilities[labels == NOISE] = 0
    scores = 1 - _density_share(exits, clusters.peaks[last])
    return Clustering(tree, labels, probabilities, scores, np.append(reaches, 0)[labels])


def _density_share(heights: np.ndarray, densest: np.ndarray) -> np.ndarray:
    """The density at each of `heights` over that at `densest`, or 1 if that is less."""
    return np.divide(densest, heights, out=np.ones(len(heights)), where=heights > densest)


def select(clusters: Clusters, wanted: Selection) -> tuple[np.ndarray, np.ndarray]:
    """The chosen clusters, and every cluster's label: that of its chosen ancestor, or -1."""
    in_children = np.bincount(clusters.parents[1:], clusters.sizes[1:], len(clusters.sizes))
    sizes = np.append(in_children[0], clusters.sizes[1:])
    kept = in_children == 0 if wanted.leaves else sizes <= wanted.max_size
    too_fine = clusters.deaths < wanted.epsilon
    kept[0] &= wanted.allow_root and not wanted.leaves
    too_fine[0] &= wanted.allow_root
    ceilings = np.ldexp(2.0, np.frexp(clusters.sizes / clusters.peaks)[1])
    labels = np.full(len(kept), NOISE, np.intp)
    _select(clusters, ceilings, too_fine, np.zeros(len(kept)), np.zeros_like(kept), kept, labels)
    return np.flatnonzero(kept), labels


@kernel
def _select(
    clusters: Clusters,
    ceilings: np.ndarray,
    too_fine: np.ndarray,
    beneath: np.ndarray,
    any_beneath: np.ndarray,
    kept: np.ndarray,
    labels: np.ndarray,
) -> None:
    """Turn `kept` from the candidates into the chosen clusters, and fill `labels`.

    `beneath` and `any_beneath` start as zeros. A cluster's ceiling is a power of two above the
    total stability of its subtree. Rounded to its last place, the children's terms add exactly, and
    so to the same sum in any order.
    """
    for cluster in range(len(kept) - 1, -1, -1):
        parent, own = clusters.parents[cluster], clusters.stabilities[cluster]
        stable = kept[cluster] and own >= beneath[cluster]
        kept[cluster] = stable or (too_fine[cluster] and any_beneath[cluster])
        best = own if stable else beneath[cluster]
        beneath[parent] += (best + ceilings[parent]) - ceilings[parent]
        any_beneath[parent] |= kept[cluster] or any_beneath[cluster]
    count = 0
    for cluster in range(len(kept)):
        inherited = labels[clusters.parents[cluster]]
        kept[cluster] &= inherited == NOISE
        labels[cluster] = count if kept[cluster] else inherited
        count += kept[cluster]


def _label_bridges(
    rows: Reachability, tree: CondensedTree, chosen: np.ndarray, labels: np.ndarray, max_size: int
) -> None:
    """Label the rows that leave at the very split that makes a chosen cluster.

    Most splits have such a *bridge*, a row whose core distance is the length of two edges. It goes
    with the nearest row inside that distance that outlasts the split, unless two sides are as near.
    """
    clusters, exits = tree.clusters, tree.exits
    births, splits = clusters.births[chosen], np.full(len(clusters.births), np.nan)
    splits[clusters.parents[chosen]] = births
    bridges = np.flatnonzero((exits == splits[tree.last_clusters]) & (exits < np.inf))
    sides = np.empty(len(bridges), np.intp)
    for start in range(0, len(bridges), _BRIDGES_AT_ONCE):
        some = bridges[span := slice(start, start + _BRIDGES_AT_ONCE)]
        found, distances = rows.neighbours(some)
        usable = (exits[found] < exits[some, None]) & (distances < distances[:, -1:])
        usable &= distances == distances.min(1, where=usable, initial=np.inf, keepdims=True)
        low = labels[found].min(1, where=usable, initial=len(chosen))
        high = labels[found].max(1, where=usable, initial=NOISE)
        sides[span] = np.where((low == high) & (births[high] == exits[some]), high, NOISE)
    room = max_size - clusters.sizes[chosen]
    overfull = (room >= 0) & (np.bincount(sides[sides >= 0], minlength=len(chosen)) > room)
    labels[bridges] = np.where(overfull[sides], NOISE, sides)


def attach(
    neighbours: Neighbours, cores: np.ndarray, alpha: float, labels: np.ndarray, reaches: np.ndarray
) -> np.ndarray:
    """Label each new row as its most reachable neighbour, if that one's cluster reaches it.

    A copy of a fitted row has that row's core distance, so reaches it first and gets its label.
    """
    found, distances = neighbours
    heights = np.maximum(np.maximum(distances / alpha, distances[:, -1:]), cores[found])
    best = np.arange(len(found)), heights.argmin(axis=1)
    nearest, height = found[best], heights[best]
    reached = (height <= reaches[nearest] * _ROUNDING_FACTOR) & (height < np.inf)
    return np.where(reached, labels[nearest], NOISE)


def cut_at(tree: np.ndarray, height: float, min_size: int, counted: np.ndarray) -> np.ndarray:
    """DBSCAN*: label the large clusters that merges below `height` make, by their first rows.

    Only the rows that are `counted` add to a size.
    """
    from scipy.sparse.csgraph import connected_components

    n, made = len(tree) + 1, np.flatnonzero(tree[:, 2] < height)
    ends = tree[made, :2].astype(np.intp).ravel(), (n + made).repeat(2)
    graph = sparse.coo_array((np.ones(2 * len(made), bool), ends), (2 * n - 1, 2 * n - 1))
    parts = connected_components(graph, directed=False)[1][:n]
    large = np.bincount(parts, counted) >= min_size
    return np.where(large, large.cumsum() - 1, NOISE)[parts]


def medoid(members: GivenIndex, weights: np.ndarray) -> int:
    """The first member whose weighted distances to all members have the least sum."""
    sums = np.empty(len(weights))

    def add(span: slice, distances: np.ndarray) -> None:
        sums[span] = (distances * weights).sum(axis=1)

    by_strips(members, add)
    return int(sums.argmin())
