"""A neighbour graph in compressed sparse rows, and making one from edges."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from fastcluster_engine.kernels.protocol.distance import Edges
from fastcluster_engine.memory import require_memory

_EDGE_BYTES = 32
"""For each entry, while a graph is put together."""


class Graph(NamedTuple):
    """Query i has the entries `starts[i]:starts[i + 1]`, by ascending number."""

    starts: np.ndarray
    numbers: np.ndarray
    distances: np.ndarray


def require_graph(entries: float) -> None:
    """Raise MemoryError unless a graph of this many entries can be made."""
    what = f"Listing {entries:,.0f} pairs of neighbours"
    require_memory(_EDGE_BYTES * entries, what, "Use a smaller radius, or fewer queries at a time.")


def graph_of(batches: Iterable[Edges], n: int, undirected: bool) -> Graph:
    """The graph of `n` queries. If `undirected`, each edge stands for its reverse too."""
    parts, size = [Edges(np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0))], 0
    for edges in batches:
        parts.append(edges)
        if undirected:
            parts.append(Edges(edges.second, edges.first, edges.distances))
        require_graph(size := size + (1 + undirected) * len(edges.first))
    first, second, distances = map(np.concatenate, zip(*parts, strict=True))
    parts.clear()
    matrix = sparse.csr_array((distances, (first, second)), (n, second.max(initial=0) + 1))
    return Graph(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32), matrix.data)
