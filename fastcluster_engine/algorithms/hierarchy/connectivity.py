"""A connectivity graph's edges, joining its connected components, and measuring the edges."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from fastcluster_engine.algorithms.distances.listed import listed_distances
from fastcluster_engine.algorithms.distances.metric_space import MetricSpace
from fastcluster_engine.algorithms.hierarchy.mst import spanning_tree
from fastcluster_engine.algorithms.interrupts import steps_per_call
from fastcluster_engine.algorithms.neighbours.index import index_rows
from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.kernels.runtime.progress import announce
from fastcluster_engine.memory import require_memory
from fastcluster_engine.warning import warn

Distances = MetricSpace | Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Rows, or a function that gives the matrix of distances between two sets of rows' numbers."""

_MAX_PAIRED_COMPONENTS = 2000
"""Joining every two of more would take over two million edges. This changes results."""
_MAX_EDGES, _EDGE_BYTES = 2**30 - 1, 96


def connected_edges(
    kernels: Kernels, distances: Distances, graph: Any, threads: int | None
) -> tuple[np.ndarray, int]:
    """The edges of a boolean CSR array, made connected, and how many components it had.

    The edges are (m, 2) int32, in ascending order, and each names its lower row first.
    """
    from scipy.sparse import coo_array, triu
    from scipy.sparse.csgraph import connected_components

    upper = triu(graph + graph.T, 1, format="csr")
    count, components = connected_components(upper, directed=False)
    paired = count <= _MAX_PAIRED_COMPONENTS or not isinstance(distances, MetricSpace)
    _require_room(upper.nnz + (count * (count - 1) // 2 if paired else len(components)))
    if count > 1:
        warn(
            f"the number of connected components of the connectivity matrix is {count} > 1. "
            "Completing it to avoid stopping the tree early."
            + ("" if paired else " So many are joined along the rows' minimum spanning tree.")
        )
        announce("Joining the graph's components")
        if isinstance(distances, MetricSpace) and not paired:
            added = spanning_tree(kernels, distances, threads).pairs
            added = added[components[added[:, 0]] != components[added[:, 1]]]
        else:
            added = _closest_pairs(partial(_nearest, kernels, distances, threads), components)
        upper += coo_array((np.ones(len(added), bool), np.sort(added).T), upper.shape)
    upper.sort_indices()
    pairs = np.empty((upper.nnz, 2), np.int32)
    pairs[:, 0] = np.arange(len(components)).repeat(np.diff(upper.indptr))
    pairs[:, 1] = upper.indices
    return pairs, count


def _require_room(edges: int) -> None:
    what, instead = f"A connectivity graph of {edges:,} edges", "Use a sparse, connected graph."
    require_memory(_EDGE_BYTES * edges, what, instead)
    if edges > _MAX_EDGES:
        raise ValueError(f"{what} is above the limit of {_MAX_EDGES:,}. {instead}")


def _closest_pairs(nearest: Callable[..., Any], components: np.ndarray) -> np.ndarray:
    """The closest pair of rows for every two components.

    Among equals, as in scikit-learn, it is that with the lowest row of the later component.
    Each component is searched by the rows of all smaller ones.
    """
    n, sizes = len(components), np.bincount(components)
    rows = np.lexsort((components, sizes[components]))
    starts, pairs = np.append(0, np.cumsum(np.sort(sizes))), []
    for i in range(1, len(sizes)):
        queries, members, runs = rows[: starts[i]], rows[starts[i] : starts[i + 1]], starts[:i]
        places, lengths = nearest(queries, members)
        least = np.minimum.reduceat(lengths, runs).repeat(np.diff(starts[: i + 1]))
        ties = np.flatnonzero(lengths == least)
        own, found = queries[ties], members[places[ties]]
        keys = np.where(components[own] > components[found], own * n + found, found * n + own)
        pairs.append(np.minimum.reduceat(keys, np.searchsorted(ties, runs)))
    return np.column_stack(np.divmod(np.concatenate(pairs), n))


def _nearest(
    kernels: Kernels,
    distances: Distances,
    threads: int | None,
    queries: np.ndarray,
    members: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The place in `members` of each query's nearest, and its distance."""
    if isinstance(distances, MetricSpace):
        index = index_rows(kernels, replace(distances, values=distances.values[members]), threads)
        places, lengths = index.knn(distances.values.take(queries, axis=0), 1)
        return places[:, 0], lengths[:, 0]
    places, lengths = np.empty(len(queries), np.intp), np.empty(len(queries))
    for start in range(0, len(queries), step := steps_per_call(128 * len(members))):
        matrix = _measured(distances, queries[span := slice(start, start + step)], members)
        places[span], lengths[span] = matrix.argmin(axis=1), matrix.min(axis=1)
    return places, lengths


def edge_lengths(distances: Distances, pairs: np.ndarray, threads: int | None) -> np.ndarray:
    """The length of each of the `connected_edges`. A space's are under its `reduced_metric`."""
    starts = np.append(0, np.bincount(pairs[:, 0]).cumsum())
    if isinstance(distances, MetricSpace):
        values, others = distances.values, pairs[:, 1].copy()
        rows = values[: len(starts) - 1]
        return listed_distances(rows, values, starts, others, distances.reduced_metric, threads)
    lengths = np.empty(len(pairs))
    for start, stop in pairwise(np.unique(starts)):
        lengths[start:stop] = _measured(distances, pairs[start, :1], pairs[start:stop, 1])[0]
    return lengths


def _measured(distances: Callable[..., Any], rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    matrix = distances(rows, others)
    if not np.isfinite(matrix).all():
        i, j = np.argwhere(~np.isfinite(matrix))[0]
        raise ValueError(f"The distance between rows {rows[i]} and {others[j]} is {matrix[i, j]}.")
    return matrix
