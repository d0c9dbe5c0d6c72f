"""A graph whose vertices merge, as a linked list of half-edges for each."""

from typing import NamedTuple

import numpy as np

from fastcluster_engine.kernels.runtime.jit import inlined, kernel
from fastcluster_engine.kernels.runtime.simd import item, put

NONE = -1


class Adjacency(NamedTuple):
    """Edge e has the halves 2e and 2e + 1. Half h is in the list of the end of half h ^ 1."""

    ends: np.ndarray
    """The vertex that each half leads to. NONE for a removed edge, which may still be listed."""
    links: np.ndarray
    """The next half in its list, or NONE."""
    heads: np.ndarray
    """Each vertex's first half, or NONE."""

    @classmethod
    def of(cls, pairs: np.ndarray, n: int) -> "Adjacency":
        """From the (m, 2) int32 edges between `n` vertices."""
        graph = cls(pairs.flatten(), np.empty(pairs.size, np.int32), np.full(n, NONE, np.int32))
        _list_all(graph)
        return graph


@kernel
def _list_all(graph: Adjacency) -> None:
    for half in range(len(graph.ends)):
        prepend(graph, item(graph.ends, half ^ 1), half)


@inlined
def prepend(graph: Adjacency, vertex: int, half: int) -> None:
    """Make a half, which is in no list, the first that leads from a vertex."""
    put(graph.ends, half ^ 1, vertex)
    put(graph.links, half, item(graph.heads, vertex))
    put(graph.heads, vertex, half)


@inlined
def remove_edge(graph: Adjacency, half: int) -> None:
    """Remove the edge that has this half."""
    put(graph.ends, half, NONE)
    put(graph.ends, half ^ 1, NONE)
