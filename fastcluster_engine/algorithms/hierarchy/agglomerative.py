"""Bottom-up clustering: choosing how to merge for each method and metric."""

from dataclasses import replace

import numpy as np

from fastcluster_engine.algorithms.counting import number_rows
from fastcluster_engine.algorithms.distances.metric_space import MetricSpace
from fastcluster_engine.algorithms.distances.triangle import Triangle
from fastcluster_engine.algorithms.hierarchy import merging, mst
from fastcluster_engine.algorithms.hierarchy.clusters import METHODS
from fastcluster_engine.algorithms.hierarchy.few import link_few, measure_few
from fastcluster_engine.algorithms.hierarchy.matrices import from_rows, require_room
from fastcluster_engine.algorithms.hierarchy.prim import span_triangle
from fastcluster_engine.algorithms.hierarchy.tree import linkage_matrix
from fastcluster_engine.algorithms.neighbours.union_find import Merges
from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.kernels.protocol.distance import Metric

GEOMETRIC = ("centroid", "median", "ward")
"""Methods that are defined only for Euclidean distances, and work on their squares."""
_IRREDUCIBLE = ("centroid", "median")
_MEANS = ("average", "weighted")
_FEW = 1000
"""Rows whose whole tree takes about a millisecond, and is made in one call."""
_FEW_TERMS = 15 * 10**6
"""Rows squared times columns, up to which measuring them on the host beats calling a backend."""
_SMALL_MATRIX = 2500
"""Rows whose matrix is no burden: 50 MB."""
_WIDE = 5
"""With so many rows for each column, measuring a pair twice costs more than a matrix does."""


def agglomerate_rows(
    kernels: Kernels, space: MetricSpace, method: str, threads: int | None
) -> np.ndarray:
    """SciPy's Z for rows, which are overwritten. `threads` is for work on the host."""
    (n, d), code = space.values.shape, METHODS.index(method)
    if method == "single" and mst.suits_tree(n, d):
        pairs, gaps = mst.span_by_tree(space.values, space.ranking, threads)
        return linkage_matrix(Merges(pairs, space.distances(gaps)), sort=True)
    if n <= _FEW and n * n * d <= _FEW_TERMS and not space.arcs:
        return link_few(measure_few(space.values, space.metric, space.factor), code)

    # Equal rows merge first under every method. Left in, they would fill each other's lists.
    distinct, sizes, repeats = _repeats(space.values)
    values = space.values if len(distinct) == n else space.values[distinct]
    space = replace(space, values=values)
    by_centroids = method in GEOMETRIC or (method in _MEANS and space.metric == Metric.SQUARED)
    only_matrix = space.arcs and method != "single"  # The kernels cannot average arcs.
    if only_matrix or len(values) <= _most_for_matrix(method, by_centroids, d):
        pairs, heights = _merge_on_matrix(from_rows(kernels, space, method), sizes, method, threads)
    elif method == "single":
        pairs, gaps = mst.span_by_pairs(kernels, values, space.ranking)
        heights = space.distances(gaps)
    elif by_centroids:
        pairs, gaps = merging.merge_centroids(kernels, values, sizes, code)
        heights = space.distances(gaps)
    else:
        require_room(n, method, len(values) ** 2 / 2)
        pairs, gaps = merging.merge_members(kernels, space, sizes, code, threads)
        heights = gaps * space.factor
    merges = repeats.then(Merges(pairs, heights).renamed(distinct))
    return linkage_matrix(merges, sort=method not in _IRREDUCIBLE)


def agglomerate_given(triangle: Triangle, method: str, threads: int | None) -> np.ndarray:
    """SciPy's Z for given distances."""
    n, code, squared = triangle.size, METHODS.index(method), method in GEOMETRIC
    if n <= _FEW:
        return link_few(triangle, code)
    if method == "single":
        return linkage_matrix(span_triangle(triangle), sort=True)
    pairs, heights = merging.merge_matrix(
        triangle.matrix(squared, threads), np.ones(n), code, threads
    )
    merges = Merges(pairs, np.sqrt(heights) if squared else heights)
    return linkage_matrix(merges, sort=method not in _IRREDUCIBLE)


def _most_for_matrix(method: str, by_centroids: bool, d: int) -> int:
    """The rows up to which their whole matrix is small, and is the quickest way."""
    if method == "single":
        return _FEW // 2
    return min(_FEW + _WIDE * d, _SMALL_MATRIX) if by_centroids else _SMALL_MATRIX


def _merge_on_matrix(
    matrix: np.ndarray, sizes: np.ndarray, method: str, threads: int | None
) -> Merges:
    """The merges between sets of equal rows, from the distances between one row of each."""
    if method == "single":
        return span_triangle(Triangle(matrix.ravel(), len(matrix), True))
    if method not in GEOMETRIC:
        return merging.merge_matrix(matrix, sizes, METHODS.index(method), threads)
    np.square(matrix, out=matrix)
    if method == "ward" and sizes.max() > 1:
        matrix /= np.add.outer(0.5 / sizes, 0.5 / sizes)
    pairs, squares = merging.merge_matrix(matrix, sizes, METHODS.index(method), threads)
    return Merges(pairs, np.sqrt(squares))


def _repeats(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, Merges]:
    """The first of each set of equal rows, the set's size, and the merges that gather it."""
    codes, firsts = number_rows(values)
    later = np.flatnonzero(firsts[codes] != np.arange(len(codes)))
    pairs = np.column_stack((firsts[codes[later]], later)).astype(np.int32)
    return firsts, np.bincount(codes).astype(np.float64), Merges(pairs, np.zeros(len(later)))
