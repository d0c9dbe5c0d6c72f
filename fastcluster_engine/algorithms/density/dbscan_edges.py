"""DBSCAN's two passes over a stream of edges: the pairs of rows within eps.

Rows are linked as soon as both are known to be core, and the stream may then skip pairs in one set.
The other edges are kept if they are few, and the second pass is then over those alone.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from fastcluster_engine.algorithms.neighbours.union_find import flatten, unite
from fastcluster_engine.kernels.protocol.distance import Edges
from fastcluster_engine.kernels.runtime.jit import inlined, kernel
from fastcluster_engine.kernels.runtime.simd import item, put

_KEPT_PER_ROW, _KEPT_SPARE = 16, 2**20
"""Speed knobs: the edges, of 16 bytes each, that may be kept from the first pass."""


class Links(NamedTuple):
    """How rows are tied to core rows."""

    parents: np.ndarray
    """int32: a union-find of the core rows. Any other row is alone in it."""
    nearest: np.ndarray
    """int32: any other row's nearest core row within eps, or -1. The lowest number wins a tie."""
    distances: np.ndarray

    @classmethod
    def empty(cls, n: int) -> "Links":
        return cls(np.arange(n, dtype=np.int32), np.full(n, -1, np.int32), np.empty(n))


@inlined
def keep_nearer(links: Links, row: int, core_row: int, distance: float) -> None:
    """Record `core_row` as the row's nearest core row, if it beats the one so far."""
    known, least = item(links.nearest, row), item(links.distances, row)
    if known < 0 or distance < least or (distance == least and core_row < known):
        put(links.nearest, row, core_row)
        put(links.distances, row, distance)


class EdgeNeighbourhoods:
    """`Neighbourhoods` from `edges(labels)`, which may skip pairs whose labels become equal."""

    def __init__(self, edges: Callable[[np.ndarray], Iterator[Edges]], n: int) -> None:
        self._edges, self._links = edges, Links.empty(n)
        self._kept: list[Edges] | None = None

    def weigh(self, weights: np.ndarray, needs: np.ndarray) -> np.ndarray:
        totals, kept = np.zeros_like(weights), []
        room = _KEPT_PER_ROW * len(weights) + _KEPT_SPARE
        for edges in self._stream():
            _add_weights(edges, weights, totals)
            core = totals >= needs
            _link(edges, core, self._links)
            open_ = ~(core[edges.first] & core[edges.second])
            if (room := room - int(np.count_nonzero(open_))) >= 0:
                kept.append(Edges(*(part[open_] for part in edges)))
        self._kept = kept if room >= 0 else None
        return totals

    def link(self, core: np.ndarray) -> Links:
        for edges in self._stream() if self._kept is None else self._kept:
            _link(edges, core, self._links)
        return self._links

    def _stream(self) -> Iterator[Edges]:
        for edges in self._edges(self._links.parents):
            yield edges
            flatten(self._links.parents)


@kernel
def _add_weights(edges: Edges, weights: np.ndarray, totals: np.ndarray) -> None:
    for i in range(len(edges.first)):
        a, b = item(edges.first, i), item(edges.second, i)
        put(totals, a, item(totals, a) + item(weights, b))
        put(totals, b, item(totals, b) + item(weights, a))


@kernel
def _link(edges: Edges, core: np.ndarray, links: Links) -> None:
    for i in range(len(edges.first)):
        a, b = item(edges.first, i), item(edges.second, i)
        if core[a] and core[b]:
            unite(links.parents, a, b)
        elif core[a] or core[b]:
            keep_nearer(links, b if core[a] else a, a if core[a] else b, item(edges.distances, i))
