"""Each row's nearest in another component, on a k-d tree: the search of Borůvka's algorithm.

March, Ram and Gray, "Fast Euclidean minimum spanning tree" (2010), with a leaf as the query node.

A leaf's rows search together, one to a lane, so a node costs one test for them all. A node is
pruned if all of its rows are in the query's component, or if it is too far to hold a cheaper edge
than that component already has. SciPy's tree can do neither. An edge is at least as long as the
*floor* of each of its rows, which for HDBSCAN is the core distance.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastcluster_engine.algorithms.neighbours.kdtree import (
    LEAF,
    KDTree,
    begin_walk,
    descend,
    distances_to_box,
    distances_to_row,
    for_leaves,
    least_by_node,
    new_stack,
    rows_of,
)
from fastcluster_engine.kernels.runtime.jit import kernel
from fastcluster_engine.kernels.runtime.simd import (
    bits,
    item,
    lane,
    load,
    lowest_bit,
    maximum,
    minimum,
    put,
    splat,
    store,
    where,
)

_MIXED = -1
"""The component of a node whose rows are in several."""


class ComponentNeighbours(NamedTuple):
    """Each row's component, and its nearest rows in other components when it last searched."""

    components: np.ndarray
    """(n,) int32, numbered from 0."""
    neighbours: np.ndarray
    """(n, k) int32, nearest first, or -1."""
    distances: np.ndarray
    bounds: np.ndarray
    """(n,): no unlisted row of another component is nearer."""

    @classmethod
    def singletons(cls, n: int, k: int) -> "ComponentNeighbours":
        """Each row in a component of its own, with an empty list."""
        return cls(
            components=np.arange(n, dtype=np.int32),
            neighbours=np.full((n, k), -1, np.int32),
            distances=np.zeros((n, k)),
            bounds=np.zeros(n),
        )


class _Floors(NamedTuple):
    """No edge of a row is shorter than its floor, nor any of a node than its least."""

    by_row: np.ndarray
    by_node: np.ndarray


class _SearchScratch(NamedTuple):
    stack: np.ndarray
    """The nodes still to visit."""
    upper_bounds: np.ndarray
    """(LEAF,): the distance that each query has to beat."""


@dataclass(frozen=True)
class ComponentSearch:
    """A tree, and a list of one neighbour for each of its rows, which are in the tree's order."""

    tree: KDTree
    padded: ComponentNeighbours
    """The lists, and LEAF more, so that the last leaf can be read as a vector."""
    floors: _Floors
    threads: int | None

    @classmethod
    def of(cls, tree: KDTree, floors: np.ndarray, threads: int | None) -> "ComponentSearch":
        """Every row in a component of its own. `floors` are in the tree's order."""
        bounds, by_node = tree.padded(floors, 0.0), least_by_node(tree, floors, np.inf)
        padded = ComponentNeighbours.singletons(len(bounds), 1)
        padded = padded._replace(distances=bounds.reshape(-1, 1), bounds=bounds)
        return cls(tree, padded, _Floors(by_row=bounds.copy(), by_node=by_node), threads)

    @property
    def lists(self) -> ComponentNeighbours:
        """A view of the lists without their padding. The caller changes its components."""
        return ComponentNeighbours._make(array[: self.tree.size] for array in self.padded)

    def search(self, cheapest: np.ndarray) -> bool:
        """Refill the empty lists that could beat their component's `cheapest` edge. Always True."""
        tree, lists = self.tree, self.padded
        node_components = np.full(len(tree.boxes), _MIXED, np.int32)
        _label_nodes(tree.size, lists.components, node_components)
        # A leaf's bounds depend on the leaves before it in its span, so the spans must be fixed.
        given = tree, self.floors, node_components, lists, cheapest
        for_leaves(
            lambda *rest: _search_leaves(*given, *rest),
            tree,
            tree.search_cost,
            self.threads,
            lambda: _SearchScratch(new_stack(), upper_bounds=np.empty(LEAF)),
        )
        return True


@kernel
def _label_nodes(size: int, components: np.ndarray, out: np.ndarray) -> None:
    """Set the component that has all of each node's rows, or `_MIXED`."""
    leaves = len(out) // 2
    for leaf in range(-(-size // LEAF)):
        own = item(components, leaf * LEAF)
        mixed = bits(load(components, leaf * LEAF, LEAF) != own)
        put(out, leaves + leaf, _MIXED if mixed else own)
    for node in range(leaves - 1, 0, -1):
        own = item(out, 2 * node)
        put(out, node, own if own == item(out, 2 * node + 1) else _MIXED)


@kernel
def _search_leaves(
    tree: KDTree,
    floors: _Floors,
    node_components: np.ndarray,
    lists: ComponentNeighbours,
    cheapest: np.ndarray,
    scratch: _SearchScratch,
    first: int,
    last: int,
) -> None:
    """`ComponentSearch.search` for the leaves `first:last`.

    A row that finds nothing below its upper bound lists no row, and the least distance that it did
    not rule out.
    """
    stack = scratch.stack
    recent, recent_cheapest = -1, np.inf  # The last leaf's component, and its best new edge.
    for start in range(first * LEAF, last * LEAF, LEAF):
        # Choose the queries: the rows with empty lists that could still beat their component.
        present = min(LEAF, tree.size - start)
        for i in range(LEAF):
            component = item(lists.components, start + min(i, present - 1))
            bound = recent_cheapest if component == recent else np.inf
            bound = min(item(cheapest, component), bound)
            put(scratch.upper_bounds, i, bound if i < present else 0.0)
        own, nearest = load(lists.components, start, LEAF), load(lists.neighbours, start, LEAF)
        old_lower, upper = load(lists.distances, start, LEAF), load(scratch.upper_bounds, 0, LEAF)
        querying = (nearest < 0) & (old_lower < upper)
        if not bits(querying):
            continue

        # Search depth first, from the queries' own leaf outwards.
        upper, lower = where(querying, upper, 0.0), splat(np.inf, LEAF)
        floor, top = load(floors.by_row, start, LEAF), begin_walk(tree, stack, start, True)
        while top >= 0 and bits(floor < upper):
            node, top = item(stack, top), top - 1
            foreign = querying & (own != item(node_components, node))
            if not bits(foreign):
                continue
            least = maximum(floor, item(floors.by_node, node))
            distances = maximum(distances_to_box(tree, tree, start, node), least)
            distances = where(foreign, distances, np.inf)
            if not bits(distances < upper):
                lower = minimum(distances, lower)
                continue
            top = descend(tree, tree, start, node, stack, top)
            for row in rows_of(tree, node):
                least = maximum(floor, item(floors.by_row, row))
                distances = maximum(distances_to_row(tree, tree, start, row), least)
                distances = where(own != item(lists.components, row), distances, np.inf)
                nearest = where(distances < upper, row, nearest)
                upper, lower = minimum(distances, upper), minimum(distances, lower)
        store(lists.neighbours, start, nearest)
        store(lists.distances, start, where(querying, lower, old_lower))

        # The next leaf is usually of the same component, so it need only beat what this one found.
        component = item(lists.components, start + present - 1)
        if component != recent:
            recent, recent_cheapest = component, np.inf
        found = where(querying & (nearest >= 0) & (own == recent), lower, np.inf)
        while bits(found < recent_cheapest):
            recent_cheapest = lane(found, lowest_bit(bits(found < recent_cheapest)))
