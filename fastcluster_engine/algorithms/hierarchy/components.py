"""Borůvka's bookkeeping: each component's shortest edge, and joining along them."""

from typing import NamedTuple

import numpy as np

from fastcluster_engine.algorithms.neighbours.union_find import Merges, record, root_of
from fastcluster_engine.kernels.runtime.jit import kernel
from fastcluster_engine.kernels.runtime.simd import item, put


class Edges(NamedTuple):
    """Each row's component, and its nearest rows in other components when it last looked."""

    components: np.ndarray
    """int32, numbered from 0."""
    found: np.ndarray
    """(n, k) int32, or -1."""
    gaps: np.ndarray
    """(n, k). No row that is unlisted and in another component is nearer than the last."""


class Offers(NamedTuple):
    """By component."""

    shortest: np.ndarray
    """Its shortest listed edge."""
    ends: np.ndarray
    """That edge's offset in the lists."""
    floors: np.ndarray
    """The least that an unlisted edge could be."""

    @classmethod
    def none(cls, count: int) -> "Offers":
        """Before any row has been asked."""
        return cls(np.full(count, np.inf), np.empty(count, np.int64), np.full(count, np.inf))


@kernel
def collect(edges: Edges, offers: Offers) -> None:
    """Lower the offers by each row's list, and strike from it what has joined its component."""
    k = edges.found.shape[1]
    for row in range(len(edges.found)):
        own, at = item(edges.components, row), row * k
        while at < row * k + k:
            other = item(edges.found, at)
            if other >= 0 and item(edges.components, other) != own:
                break
            put(edges.found, at, -1)
            at += 1
        if at == row * k + k:
            put(offers.floors, own, min(item(offers.floors, own), item(edges.gaps, at - 1)))
        elif item(edges.gaps, at) < item(offers.shortest, own):
            put(offers.shortest, own, item(edges.gaps, at))
            put(offers.ends, own, at)


@kernel
def connect(edges: Edges, offers: Offers, parents: np.ndarray, merges: Merges, done: int) -> int:
    """Join each component along an edge that is surely its shortest, and number them anew.

    `parents` counts up from 0, one for each component. Returns how many merges are done.
    """
    for own in range(len(parents)):
        if offers.shortest[own] <= offers.floors[own]:
            at = item(offers.ends, own)
            row, other = at // edges.found.shape[1], item(edges.found, at)
            a, b = root_of(parents, own), root_of(parents, item(edges.components, other))
            if a != b:
                put(parents, max(a, b), min(a, b))
                record(merges, done, row, other, offers.shortest[own])
                done += 1
    count = 0
    for own in range(len(parents)):  # A parent is lower than its child, so it is numbered first.
        parent = item(parents, own)
        put(parents, own, count if parent == own else item(parents, parent))
        count += parent == own
    for row in range(len(edges.found)):
        put(edges.components, row, item(parents, item(edges.components, row)))
    return done
