"""The spanning tree under mutual reachability: of rows, of a matrix, or of a sparse graph.

Rows that nothing connects are joined at an infinite height.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastcluster_engine.algorithms.distances.metric_space import MetricSpace
from fastcluster_engine.algorithms.distances.precomputed import is_rounding
from fastcluster_engine.algorithms.distances.reductions import extremes
from fastcluster_engine.algorithms.distances.triangle import Triangle
from fastcluster_engine.algorithms.hierarchy.mst import prim, reachability_tree
from fastcluster_engine.algorithms.hierarchy.tree import Merges
from fastcluster_engine.algorithms.neighbours.given import GivenIndex, checked_distances
from fastcluster_engine.algorithms.neighbours.index import index_rows
from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.kernels.protocol.distance import Metric
from fastcluster_engine.kernels.runtime.parallel import parallel_for
from fastcluster_engine.kernels.runtime.progress import advance, announce
from fastcluster_engine.memory import require_memory
from fastcluster_engine.warning import warn

_STRIP_VALUES = 2**19
"""Speed knob: the distances that are worked on at a time."""
_SYMMETRY_TOLERANCE = 1e-5
"""The share by which float32 arithmetic may part the two given distances of a pair."""
_MAX_SAFE_SIZE = 1e70
"""While `alpha`, its inverse and the values are within this, no squared product overflows."""
_SCIPY_NAMES = {
    Metric.SQUARED: "sqeuclidean",
    Metric.MANHATTAN: "cityblock",
    Metric.CHEBYSHEV: "chebyshev",
}

Neighbours = tuple[np.ndarray, np.ndarray]
"""The numbers and distances of each query's `min_samples` nearest rows. The farthest is last."""


class Reachability(NamedTuple):
    """What HDBSCAN needs to know of the rows."""

    merges: Merges
    """A minimum spanning tree."""
    cores: np.ndarray
    neighbours: Callable[[np.ndarray], Neighbours]
    """For the rows with the given numbers."""


def of_space(
    kernels: Kernels, space: MetricSpace, min_samples: int, alpha: float, threads: int | None
) -> Reachability:
    """In memory linear in the rows, unless the kernels cannot apply `alpha`: to arcs, or safely."""
    sizes = (alpha, 1 / alpha, *map(abs, extremes(space.values)))
    if alpha != 1 and (space.arcs or max(sizes) > _MAX_SAFE_SIZE):
        return of_matrix(as_given(space, threads), min_samples, alpha)
    index = index_rows(kernels, space, threads)
    merges, cores = reachability_tree(index, min_samples, alpha)
    return Reachability(merges, cores, lambda rows: index.knn(space.values[rows], min_samples))


def as_given(known: MetricSpace | GivenIndex, threads: int | None) -> GivenIndex:
    """Rows with a function that measures others against all of them."""
    from scipy.spatial.distance import cdist

    if isinstance(known, GivenIndex):
        return known
    measure = partial(cdist, XB=known.values, metric=_SCIPY_NAMES[known.reduced_metric])
    return GivenIndex(known.values, lambda rows: known.distances(measure(rows)), threads)


def by_strips(given: GivenIndex, take: Callable[[slice, np.ndarray], None]) -> None:
    """Call `take(span, distances)` for each run of the rows, on several threads."""

    def task(start: int, stop: int) -> None:
        for span in _spans(start, stop, n):
            take(span, given.measure(given.rows[span]) if given.measure else given.rows[span])

    n = given.rows.shape[0]
    parallel_for(task, range(n), 4 * (n + given.rows.size), given.threads)


def _spans(start: int, stop: int, width: int) -> Iterator[slice]:
    step = 1 + _STRIP_VALUES // width
    return (slice(at, min(at + step, stop)) for at in range(start, stop, step))


def of_matrix(given: GivenIndex, min_samples: int, alpha: float) -> Reachability:
    """By Prim's algorithm on a new matrix. A distance may be infinite."""
    n = given.rows.shape[0]
    require_memory(
        8 * n * n + 16 * n * min_samples,
        f"HDBSCAN's matrix of the distances between {n:,} rows",
        "Dense rows need none under the euclidean, manhattan, chebyshev, cosine or correlation "
        "metric, nor under haversine with alpha=1. Nor does a sparse graph of neighbours.",
    )
    announce("Distances")
    by_strips(given, (matrix := np.empty((n, n))).__setitem__)
    if given.measure is None and matrix.diagonal().min() > np.median(abs(matrix[0])):
        warn("The distance matrix has a large diagonal. For similarities, pass 1 - X.")
    announce("Core distances")
    found, distances = np.empty((n, min_samples), np.intp), np.empty((n, min_samples))
    for span in _spans(0, n, n):
        lines = _symmetrise(matrix, span, checked=given.measure is None)
        found[span] = np.argpartition(lines, min_samples - 1)[:, :min_samples]
        distances[span] = np.take_along_axis(lines, found[span], 1)
        advance(span.stop, n)
    announce("Spanning tree")
    cores = distances[:, -1].copy()
    for span in _spans(0, n, n):
        matrix[span] = np.maximum(matrix[span] / alpha, np.maximum(cores[span, None], cores))
    merges = prim(Triangle.of(matrix, n))
    return Reachability(merges, cores, lambda rows: (found[rows], distances[rows]))


def _symmetrise(matrix: np.ndarray, span: slice, checked: bool) -> np.ndarray:
    """Set some lines, and return them: each pair has the lesser of its two distances.

    So rounding cannot make the result depend on the order of the rows.
    """
    lines, mirror = matrix[span], matrix[:, span].T.copy()
    if np.isnan(low := lines.min()):
        row, column = np.argwhere(np.isnan(lines))[0]
        raise ValueError(f"The distance between rows {span.start + row} and {column} is NaN.")
    if low < 0 and not is_rounding(low, lines[0], lines.max()):
        raise ValueError(f"Negative values in data passed as distances, such as {low:.3g}.")
    np.maximum(lines, 0, out=lines)
    np.maximum(mirror, 0, out=mirror)
    if checked:
        _require_symmetry(np.isclose(lines, mirror, _SYMMETRY_TOLERANCE) | np.isnan(mirror))
    np.fmin(lines, mirror, out=lines)
    np.fill_diagonal(lines[:, span], 0)
    return lines


def _require_symmetry(agreeing: np.ndarray) -> None:
    if not agreeing.all():
        raise ValueError(
            "The precomputed distance matrix must be symmetric, but its values are not. For a "
            "sparse graph of neighbours, pass X.maximum(X.T)."
        )


def of_graph(given: GivenIndex, min_samples: int, alpha: float, gap: float) -> Reachability:
    """From CSR distances, of which an absent one is infinite.

    A row with fewer than `min_samples` entries is reached by none. The rest must be connected,
    unless their parts are to be joined at the height `gap`.
    """
    from scipy.sparse.csgraph import connected_components, minimum_spanning_tree

    graph = checked_distances(given.rows).astype(np.float64, copy=False)
    edges, n = graph.tocoo(), graph.shape[0]
    mirror = graph.T.tocsr()[edges.row, edges.col] if graph.nnz else edges.data
    _require_symmetry(np.isclose(edges.data, mirror, _SYMMETRY_TOLERANCE))
    graph.data = np.minimum(edges.data, mirror)
    found, distances = nearest_known(given, graph, min_samples)
    cores = distances[:, -1].copy()
    if cores.min() == np.inf:
        raise ValueError(
            f"There exists points with fewer than {min_samples} neighbors: no row of the sparse "
            "distance matrix has that many entries. Store more of them, or lower min_samples."
        )
    heights = np.maximum(graph.data / alpha, np.maximum(cores[edges.row], cores[edges.col]))
    kept, zero = heights < np.inf, np.finfo(np.float64).tiny  # SciPy would drop a true zero.
    weights = np.maximum(heights[kept], zero), (edges.row[kept], edges.col[kept])
    forest = minimum_spanning_tree(sparse.csr_matrix(weights, (n, n))).tocoo()
    pairs = np.column_stack((forest.row, forest.col)).astype(np.int32)
    merges = Merges(pairs, forest.data * (forest.data > zero))

    parts = np.unique(connected_components(forest, directed=False)[1], return_index=True)[1]
    reached, lone = parts[cores[parts] < np.inf], parts[cores[parts] == np.inf]
    if len(reached) > 1 and not gap:
        raise ValueError(
            f"HDBSCAN cannot be performed on a disconnected graph, and this has {len(reached):,} "
            "parts. Store more neighbours, or give the distance between parts as "
            "metric_params={'max_distance': ...}, which may be infinite."
        )
    merges = merges.then(star(reached[0], reached[1:], merges.heights.max(initial=gap)))
    merges = merges.then(star(reached[0], lone, np.inf))
    return Reachability(merges, cores, lambda rows: (found[rows], distances[rows]))


def star(centre: int, rows: np.ndarray, height: float) -> Merges:
    """Edges of one height from a row to each of some others."""
    pairs = np.column_stack((np.full(len(rows), centre), rows)).astype(np.int32)
    return Merges(pairs, np.full(len(rows), float(height)))


def nearest_known(index: Any, queries: Any, k: int) -> Neighbours:
    """`index.knn`, with infinite distances for a query that has no k neighbours to be found.

    That is a row with NaN or infinity, or a line with too few distances that are given and finite.
    """
    given = isinstance(index, GivenIndex) and index.measure is None
    if sparse.issparse(queries):
        usable = np.diff(queries.indptr) >= (k if given else 0)
    elif given:
        usable = np.count_nonzero(queries != np.inf, axis=1) >= k
        queries = np.minimum(queries, np.finfo(queries.dtype).max)
    else:
        usable = np.isfinite(queries).all(axis=1)
    if usable.all():
        return index.knn(queries, k)
    found, distances = np.zeros((len(usable), k), np.int32), np.full((len(usable), k), np.inf)
    if usable.any():
        found[usable], distances[usable] = index.knn(queries[usable], k)
    return found, distances
