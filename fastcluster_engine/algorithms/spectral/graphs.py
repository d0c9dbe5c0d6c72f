"""Weighted graphs as SciPy's CSR: symmetric, positive and without loops.

They are built a strip of rows at a time, which shares the work, bounds its scratch and lets Ctrl-C
in. No result depends on where the strips are cut.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from fastcluster_engine.algorithms.linalg.tall import Csr
from fastcluster_engine.kernels.runtime.jit import kernel
from fastcluster_engine.kernels.runtime.parallel import parallel_for, parallel_reduce
from fastcluster_engine.kernels.runtime.simd import item, put
from fastcluster_engine.warning import warn

Graph: TypeAlias = sparse.csr_array

_NEGLIGIBLE_SHARE = 2.0**-53
"""An affinity below this share of the greatest is no edge. It changes seeded results."""
_ASYMMETRY_SHARE = 1e-5
"""An asymmetry below this share of the greatest affinity may be float32's rounding."""
_STRIP_ENTRIES = 2**19
"""A speed knob."""
EDGE_CYCLES = 10
"""What following an edge costs."""


def in_strips(
    task: Callable[[int, int], Any], n: int, entries: int, threads: int, merge: Any = None
) -> Any:
    """Run `task(start, stop)` on each strip of `n` rows, which have this many `entries` in all."""
    step = _STRIP_ENTRIES * n // (entries + 1) + 1
    spans = [(start, min(n, start + step)) for start in range(0, n, step)]
    return parallel_reduce(lambda _, start, stop: task(start, stop), spans, threads, merge=merge)


def _stacked(strip: Callable[[int, int], Graph], n: int, most: int, threads: int) -> Graph:
    """The graph whose `n` rows `strip(start, stop)` gives, with at `most` so many entries."""
    index = np.int32 if most < 2**31 else np.int64
    weights, columns, starts = np.empty(most), np.empty(most, index), np.zeros(n + 1, index)
    filled = 0

    def append(earlier: list[Graph], later: list[Graph]) -> list[Graph]:
        nonlocal filled
        for rows in earlier + later:
            first, edges = filled, slice(starts[filled], starts[filled] + rows.nnz)
            filled += rows.shape[0]
            weights[edges], columns[edges] = rows.data, rows.indices
            starts[first : filled + 1] = rows.indptr + starts[first : first + 1]
        return []

    append(in_strips(lambda start, stop: [strip(start, stop)], n, most, threads, append), [])
    return Graph((weights, columns, starts), (n, n))


def graph_of(affinity: Any, threads: int) -> Graph:
    """The edges of a square matrix, dense or CSR, scaled so that the heaviest weighs one."""
    n, dense = affinity.shape[0], not sparse.issparse(affinity)
    mirror = affinity.T if dense else affinity.T.tocsr()
    extremes = []

    def strip(start: int, stop: int) -> Graph:
        own, other = (
            side[start:stop].astype(np.float64, copy=False) for side in (affinity, mirror)
        )
        with np.errstate(invalid="ignore", over="ignore"):
            both, asymmetry = own + other, abs(own - other).max()
        if not np.isfinite(both.data if sparse.issparse(both) else both).all():
            raise ValueError("The affinity matrix contains NaN, infinity or a value too large.")
        if dense:  # SciPy's own conversion is several times slower.
            columns = np.tile(np.arange(n, dtype=np.int32), stop - start)
            both = Graph((both.ravel(), columns, np.arange(0, both.size + 1, n, dtype=np.int32)))
        edges = _without_loops(Graph(both), start)
        extremes.append((edges.data.max(initial=0), -edges.data.min(initial=0), asymmetry))
        return edges

    def scale(start: int, stop: int) -> None:
        weights = graph.data[graph.indptr[start] : graph.indptr[stop]]
        weights *= weights >= _NEGLIGIBLE_SHARE * greatest
        weights /= greatest or 1.0

    graph = _stacked(strip, n, affinity.size if dense else 2 * affinity.nnz, threads)
    greatest, negative, asymmetry = np.max(extremes, axis=0)
    if asymmetry > _ASYMMETRY_SHARE * greatest:
        warn("The affinity matrix is not symmetric, so it is averaged with its transpose.")
    if negative > _ASYMMETRY_SHARE * greatest:
        warn("Some affinities are negative, and count as zero.")
    in_strips(scale, n, graph.nnz, threads)
    graph.eliminate_zeros()
    return graph


def renumbered(graph: Graph, order: np.ndarray, threads: int) -> Graph:
    """The graph of the nodes in `order`, which must be whole components."""
    if np.array_equal(order, np.arange(graph.shape[0])):
        return graph
    places = np.empty(graph.shape[0], np.int32)
    places[order] = np.arange(len(order))

    def strip(start: int, stop: int) -> Graph:
        rows = graph[order[start:stop]]
        return Graph(
            (rows.data, places.take(rows.indices), rows.indptr), (stop - start, len(order))
        )

    return _stacked(strip, len(order), graph.nnz, threads)


def membership(groups: np.ndarray, values: np.ndarray) -> Graph:
    """A row for each node, with its value in the column of its group."""
    return Graph((values, groups, np.arange(len(groups) + 1, dtype=np.int32)))


def contracted(graph: Graph, groups: np.ndarray, threads: int) -> Graph:
    """The graph of the groups, in which an edge weighs as much as all those between two."""
    belongs = membership(groups, np.ones(len(groups)))
    members = belongs.T.tocsr()

    def strip(start: int, stop: int) -> Graph:
        return _without_loops(members[start:stop] @ graph @ belongs, start)

    return _stacked(strip, members.shape[0], graph.nnz, threads)


def _without_loops(strip: Graph, first: int) -> Graph:
    nodes = np.arange(first, first + strip.shape[0], dtype=np.int32)
    strip.data[strip.indices == nodes.repeat(np.diff(strip.indptr))] = 0
    strip.eliminate_zeros()
    return strip


def breadth_first(graph: Graph) -> tuple[np.ndarray, np.ndarray]:
    """The nodes in breadth-first order, which keeps neighbours near; and each node's component."""
    n = graph.shape[0]
    order, components = np.empty(n, np.int32), np.full(n, -1, np.int32)
    search = partial(_visit, *Csr.of(graph)[:2], order, components, np.zeros(3, np.int64))
    parallel_for(search, range(n), EDGE_CYCLES * (1 + graph.nnz / n), workers=1)
    return order, components


@kernel
def _visit(
    starts: np.ndarray,
    columns: np.ndarray,
    queue: np.ndarray,
    components: np.ndarray,
    state: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Take these places of the queue. `state` carries the search from one call to the next."""
    queued, root, count = item(state, 0), item(state, 1), item(state, 2)
    for place in range(start, stop):
        if place == queued:
            while item(components, root) >= 0:
                root += 1
            put(queue, queued, root)
            put(components, root, count)
            queued, count = queued + 1, count + 1
        node = item(queue, place)
        for edge in range(item(starts, node), item(starts, node + 1)):
            if item(components, item(columns, edge)) < 0:
                put(queue, queued, item(columns, edge))
                put(components, item(columns, edge), count - 1)
                queued += 1
    state[0], state[1], state[2] = queued, root, count
