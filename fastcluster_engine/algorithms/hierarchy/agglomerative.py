"""Bottom-up clustering: which algorithm runs, on which form of the clusters.

method                                  from rows                       from a matrix
single, genie                           Borůvka                         Prim
centroid, median                        generic, on centroids           generic
ward; average and weighted of squares   reciprocal, then the NN-chain,  NN-chain
                                        on centroids
complete; other average and weighted    reciprocal on members, then     NN-chain
                                        the NN-chain on a matrix

Rows go by their whole matrix where `_suits_matrix` says so.
"""

from dataclasses import replace

import numpy as np

from fastcluster_engine.algorithms.counting import number_rows
from fastcluster_engine.algorithms.distances.metric_space import MetricSpace
from fastcluster_engine.algorithms.distances.triangle import Triangle
from fastcluster_engine.algorithms.hierarchy import genie, matrices, mst, reciprocal
from fastcluster_engine.algorithms.hierarchy.clusters.centroids import Centroids, PackedCentroids
from fastcluster_engine.algorithms.hierarchy.clusters.members import MemberLists
from fastcluster_engine.algorithms.hierarchy.clusters.stored_matrix import StoredMatrix
from fastcluster_engine.algorithms.hierarchy.generic import generic_linkage
from fastcluster_engine.algorithms.hierarchy.lance_williams import METHODS, SPANNING
from fastcluster_engine.algorithms.hierarchy.nn_chain import nn_chain
from fastcluster_engine.algorithms.hierarchy.tree import (
    Merges,
    linkage_matrix,
    merges_of_duplicates,
)
from fastcluster_engine.algorithms.neighbours.kdtree import suits_kdtree
from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.kernels.protocol.distance import Metric, Points

GEOMETRIC = ("centroid", "median", "ward")
"""Methods that are defined only for Euclidean distances, and work on their squares."""
_IRREDUCIBLE = ("centroid", "median")

_MATRIX_MAX_ROWS = 2500
"""Their whole matrix takes 50 MB."""
_SINGLE_MATRIX_MAX_ROWS = 500
_CENTROID_MATRIX_ROWS, _CENTROID_MATRIX_ROWS_PER_COLUMN = 1000, 5
_UNMERGED_MAX_ROWS, _UNMERGED_MAX_TERMS = 1000, 15 * 10**6
"""Up to 1,000 rows, and n²d of 15 million, equal rows are not merged first. Ties then break as they
would for a given matrix of the same distances."""
_COMPACT_MIN_ROWS = 1000
"""A larger matrix is compacted each time that half of its rows have merged."""


def agglomerate_rows(
    kernels: Kernels, space: MetricSpace, method: str, threads: int | None
) -> Merges:
    """The merges of rows, which are overwritten. `threads` is for work on the host."""
    n, d = space.values.shape
    if method in SPANNING and suits_kdtree(n, d):
        return mst.spanning_tree(kernels, space, threads)

    # Equal rows merge first under every method. Left in, they would crowd the candidate lists.
    unmerged = n <= _UNMERGED_MAX_ROWS and n * n * d <= _UNMERGED_MAX_TERMS and not space.arcs
    codes, firsts = (np.arange(n), np.arange(n)) if unmerged else number_rows(space.values)
    sizes = np.bincount(codes).astype(np.float64)
    if len(firsts) < n:
        space = replace(space, values=space.values[firsts])

    if unmerged or _suits_matrix(space, method):
        merges = _by_whole_matrix(kernels, space, sizes, method, threads)
    elif method in SPANNING:
        merges = mst.spanning_tree(kernels, space, threads)
    elif _has_centroids(space, method):
        merges = _by_centroids(kernels, space, sizes, method)
    else:
        merges = _by_members(kernels, space, sizes, method, threads)
    return merges_of_duplicates(codes, firsts).then(merges.renamed(firsts))


def agglomerate_given(triangle: Triangle, method: str, threads: int | None) -> Merges:
    """The merges for given distances."""
    if method in SPANNING:
        merges = mst.prim(triangle)
        return genie.edges_of_prim(triangle, merges) if method == "genie" else merges
    matrix = triangle.matrix(method in GEOMETRIC, threads)
    return _merge_matrix(matrix, np.ones(triangle.size), method, threads)


def tree_of(merges: Merges, method: str, gini_threshold: float) -> np.ndarray:
    """SciPy's Z from what either of those found, which for Genie is yet to be put in order."""
    if method == "genie":
        return genie.genie(merges, gini_threshold)
    return linkage_matrix(merges, sort=method not in _IRREDUCIBLE)


def _has_centroids(space: MetricSpace, method: str) -> bool:
    """Whether the distance between two clusters follows from their centroids and variances."""
    means_of_squares = method in ("average", "weighted") and space.metric == Metric.SQUARED
    return method in GEOMETRIC or means_of_squares


def _suits_matrix(space: MetricSpace, method: str) -> bool:
    """Whether the rows' whole matrix is the only way, or is small and the quickest.

    It measures each pair once, which pays on wide rows: on 2,500 x 1,000 it halves the time of
    average linkage (0.2 s), and more than halves that of centroid linkage (0.3 s).
    """
    n, d = space.values.shape
    if method in SPANNING:
        return n <= _SINGLE_MATRIX_MAX_ROWS
    if space.arcs:  # The kernels cannot average arcs.
        return True
    if _has_centroids(space, method):
        limit = _CENTROID_MATRIX_ROWS + _CENTROID_MATRIX_ROWS_PER_COLUMN * d
        return n <= min(limit, _MATRIX_MAX_ROWS)
    return n <= _MATRIX_MAX_ROWS


def _by_whole_matrix(
    kernels: Kernels, space: MetricSpace, sizes: np.ndarray, method: str, threads: int | None
) -> Merges:
    """All merges. Here and in the next two functions, row i stands for `sizes[i]` equal rows."""
    matrix = matrices.from_rows(kernels, space, method)
    if method in SPANNING:
        return agglomerate_given(Triangle.of(matrix, len(matrix)), method, threads)
    if method in GEOMETRIC:
        np.square(matrix, out=matrix)
    if method == "ward" and sizes.max() > 1:
        matrix /= np.add.outer(0.5 / sizes, 0.5 / sizes)
    return _merge_matrix(matrix, sizes, method, threads)


def _by_centroids(kernels: Kernels, space: MetricSpace, sizes: np.ndarray, method: str) -> Merges:
    _move_to_origin(space.values)
    points = Points.of(space.values)
    if method == "ward":
        points.half_inverse_size[:] /= sizes
    centroids = Centroids(
        method=METHODS.index(method),
        sizes=sizes,
        values=points.values,
        half_inverse_size=points.half_inverse_size,
        variances=points.variances,
    )
    if method in _IRREDUCIBLE:
        found, squares = kernels.neighbours(points, points, Metric.SQUARED, 1)
        packed = PackedCentroids.of(centroids)
        merges = generic_linkage(packed, len(sizes) - 1, found[:, 0], squares[:, 0])
    else:
        early, active = reciprocal.merge_in_rounds(kernels, centroids, points)
        late = nn_chain(PackedCentroids.of(centroids.only(active)), len(active) - 1)
        merges = early.then(late.renamed(active))
    return Merges(merges.pairs, space.distances(merges.heights))


def _by_members(
    kernels: Kernels, space: MetricSpace, sizes: np.ndarray, method: str, threads: int | None
) -> Merges:
    n = int(sizes.sum())
    matrices.require_matrix_memory(n, method, len(sizes) ** 2 / 2)  # A guess, before any work.
    members = MemberLists.of(
        METHODS.index(method), sizes, space.values, space.metric, 2 * reciprocal.MEMBER_CANDIDATES
    )
    early, active = reciprocal.merge_in_one_round(kernels, members, space)
    matrices.require_matrix_memory(n, method, len(active) ** 2)

    active = active[np.argsort(-members.lengths[active], kind="stable")]
    rows, starts = members.grouped(active)
    weights = None if method == "complete" else members.weights[rows]
    matrix = kernels.group_distances(space.values[rows], starts, weights, space.metric)
    late = _merge_matrix(matrix, members.sizes[active], method, threads)
    merges = early.then(late.renamed(active))
    return Merges(merges.pairs, merges.heights * space.factor)


def _merge_matrix(
    matrix: np.ndarray, sizes: np.ndarray, method: str, threads: int | None
) -> Merges:
    """All merges on a symmetric matrix, which is overwritten. `method` is not single linkage.

    For a GEOMETRIC method the matrix holds squares, and the heights are their roots.
    """
    clusters = StoredMatrix.of(METHODS.index(method), sizes, matrix)
    names, merges = np.arange(len(sizes)), Merges.empty(0)
    while True:
        n = len(names)
        count = n - 1 if n <= _COMPACT_MIN_ROWS else n // 2
        if method in _IRREDUCIBLE:
            some = generic_linkage(clusters, count, *clusters.all_nearest(threads))
        else:
            some = nn_chain(clusters, count)
        merges = merges.then(some.renamed(names))
        if count == n - 1:
            return Merges(merges.pairs, np.sqrt(merges.heights)) if method in GEOMETRIC else merges
        active = np.delete(np.arange(n), some.pairs[:, 1])
        clusters, names = clusters.only(active, count, threads), names[active]


def _move_to_origin(values: np.ndarray) -> None:
    """Shift columns where that is exact (Sterbenz's lemma), so centroids keep their digits."""
    low, high = values.min(axis=0), values.max(axis=0)
    if (far := (2 * low >= high) & (low > 0) | (2 * high <= low) & (high < 0)).any():
        values -= low * far
