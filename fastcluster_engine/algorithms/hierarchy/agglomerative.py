"""Bottom-up clustering: choosing how to merge for each method and metric."""

from dataclasses import replace

import numpy as np

from fastcluster_engine.algorithms.embedding import Embedding
from fastcluster_engine.algorithms.hierarchy import merging, spanning
from fastcluster_engine.algorithms.hierarchy.matrices import from_rows, require_room
from fastcluster_engine.algorithms.hierarchy.tree import linkage_matrix
from fastcluster_engine.kernels.host.trees.clusters import METHODS
from fastcluster_engine.kernels.host.trees.forest import Merges, find_repeats
from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.kernels.protocol.pairs import Metric

GEOMETRIC = ("centroid", "median", "ward")
"""Methods that are defined only for Euclidean distances, and work on their squares."""
_IRREDUCIBLE = ("centroid", "median")


def agglomerate_rows(kernels: Kernels, space: Embedding, method: str, threads: int) -> np.ndarray:
    """SciPy's Z for rows, which are overwritten. `threads` is for work on the host."""
    n, d = space.values.shape
    if method == "single" and spanning.suits_tree(n, d):
        pairs, gaps = spanning.span_by_tree(space.values, space.ranking, threads)
        return linkage_matrix(Merges(pairs, space.distances(gaps)), sort=True)

    # Equal rows merge first under every method. Left in, they would fill each other's lists.
    distinct, sizes, repeats = _repeats(space.values)
    values = space.values if len(distinct) == n else space.values[distinct]
    space = replace(space, values=values)
    averages = method in ("average", "weighted") and space.metric == Metric.SQUARED
    if merging.suits_matrix(len(values), d, METHODS.index(method)):
        pairs, heights = _merge_matrix(from_rows(kernels, space, method), sizes, method, threads)
    elif method == "single":
        pairs, gaps = spanning.span_by_pairs(kernels, values, space.ranking)
        heights = space.distances(gaps)
    elif method in GEOMETRIC or averages:
        pairs, gaps = merging.merge_centroids(kernels, values, sizes, METHODS.index(method))
        heights = space.distances(gaps)
    else:
        require_room(n, method, len(values) ** 2 / 2)
        pairs, gaps = merging.merge_members(kernels, space, sizes, METHODS.index(method), threads)
        heights = gaps * space.factor
    merges = repeats.then(Merges(pairs, heights).renamed(distinct))
    return linkage_matrix(merges, sort=method not in _IRREDUCIBLE)


def agglomerate_matrix(matrix: np.ndarray, method: str, threads: int) -> np.ndarray:
    """SciPy's Z for a symmetric matrix of distances, which is overwritten."""
    merges = _merge_matrix(matrix, np.ones(len(matrix)), method, threads)
    return linkage_matrix(merges, sort=method not in _IRREDUCIBLE)


def _merge_matrix(matrix: np.ndarray, sizes: np.ndarray, method: str, threads: int) -> Merges:
    """The merges between sets of equal rows, from the distances between one row of each."""
    if method not in GEOMETRIC:
        return merging.merge_matrix(matrix, sizes, METHODS.index(method), threads)
    np.square(matrix, out=matrix)
    if method == "ward" and sizes.max() > 1:
        matrix /= np.add.outer(0.5 / sizes, 0.5 / sizes)
    pairs, squares = merging.merge_matrix(matrix, sizes, METHODS.index(method), threads)
    return Merges(pairs, np.sqrt(squares))


def _repeats(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, Merges]:
    """The first of each set of equal rows, the set's size, and the merges that gather it."""
    n = len(values)
    table, firsts = np.full(2 << n.bit_length(), -1, np.int32), np.empty(n, np.int32)
    find_repeats(values, values.view(np.uint64), table, firsts)
    new = firsts == np.arange(n)
    pairs = np.column_stack((firsts[~new], np.flatnonzero(~new))).astype(np.int32)
    sizes = np.bincount(firsts, minlength=n)[new].astype(np.float64)
    return np.flatnonzero(new), sizes, Merges(pairs, np.zeros(len(pairs)))
