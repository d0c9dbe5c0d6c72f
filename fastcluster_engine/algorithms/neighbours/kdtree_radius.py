"""The rows within a limit on a k-d tree: adding up their weights, and listing them.

A leaf of queries searches together, one to a lane. If the queries' tree is the one searched, no
row finds itself.
"""

import numpy as np

from fastcluster_engine.algorithms.neighbours import bitset
from fastcluster_engine.algorithms.neighbours.graph import Graph, require_graph
from fastcluster_engine.algorithms.neighbours.kdtree import (
    LEAF,
    KDTree,
    begin_walk,
    descend,
    distances_to_box,
    distances_to_row,
    for_leaves,
    new_stack,
    own_rows,
    rows_of,
)
from fastcluster_engine.kernels.runtime.jit import kernel
from fastcluster_engine.kernels.runtime.simd import (
    bits,
    item,
    lane,
    load,
    lowest_bit,
    put,
    splat,
    store,
    where,
)

ENDLESS = 2**63 - 1
"""A need that no total meets."""


def weigh(
    tree: KDTree,
    queries: KDTree,
    limit: float,
    weights: np.ndarray,
    needs: np.ndarray | int,
    threads: int | None,
) -> np.ndarray:
    """The total weight within `limit` of each query, or any part of it that meets its need.

    All three are int64, in their trees' orders.
    """
    given = tree, queries, queries is tree, limit, weights, queries.padded(needs, 0)
    totals, cost = queries.padded(0, 0), _cost(tree, np.max(needs))
    for_leaves(lambda *rest: _weigh(*given, totals, *rest), queries, cost, threads)
    return totals[: queries.size]


def radius(tree: KDTree, queries: KDTree, limit: float, threads: int | None) -> Graph:
    """The rows within `limit` of each query, with reduced distances."""
    starts = np.zeros(queries.size + 1, np.int64)
    counts = weigh(tree, queries, limit, np.ones(tree.size, np.int64), ENDLESS, threads)
    starts[1:][queries.numbers] = counts
    require_graph(size := np.cumsum(starts, out=starts)[-1])
    graph = Graph(starts, np.empty(size, np.int32), np.empty(size))
    places = np.empty(tree.size, np.int32)
    places[tree.numbers] = np.arange(tree.size, dtype=np.int32)
    given = tree, queries, queries is tree, limit, places, starts[queries.numbers], graph
    for_leaves(
        lambda scratch, *span: _list(*given, *scratch, *span),
        queries,
        _cost(tree, counts.max()),
        threads,
        lambda: (new_stack(), bitset.Bitset.empty(tree.size)),
    )
    return graph


def _cost(tree: KDTree, neighbours: int) -> float:
    """Of a leaf of queries, at worst."""
    return tree.search_cost + 20.0 * min(neighbours, tree.size)


@kernel
def _weigh(
    tree: KDTree,
    queries: KDTree,
    own: bool,
    limit: float,
    weights: np.ndarray,
    needs: np.ndarray,
    totals: np.ndarray,
    stack: np.ndarray,
    first: int,
    last: int,
) -> None:
    for start in range(first * LEAF, last * LEAF, LEAF):
        total, need = splat(0, LEAF), load(needs, start, LEAF)
        selves, top = own_rows(start, own), begin_walk(tree, stack, start, own)
        while top >= 0 and bits(total < need):
            node, top = item(stack, top), top - 1
            if not bits((distances_to_box(tree, queries, start, node) <= limit) & (total < need)):
                continue
            top = descend(tree, queries, start, node, stack, top)
            for row in rows_of(tree, node):
                near = (distances_to_row(tree, queries, start, row) <= limit) & (selves != row)
                total = where(near, total + item(weights, row), total)
        store(totals, start, total)


@kernel
def _list(
    tree: KDTree,
    queries: KDTree,
    own: bool,
    limit: float,
    places: np.ndarray,
    ends: np.ndarray,
    graph: Graph,
    stack: np.ndarray,
    reached: bitset.Bitset,
    first: int,
    last: int,
) -> None:
    """Append each query's rows at its entry of `ends`, which advances.

    A leaf of queries collects the numbers that any of them reaches, and then takes them in order,
    so that no list needs sorting. `places` has each number's row in the tree.
    """
    for start in range(first * LEAF, last * LEAF, LEAF):
        present = (1 << min(LEAF, queries.size - start)) - 1
        selves, top = own_rows(start, own), begin_walk(tree, stack, start, own)
        while top >= 0:
            node, top = item(stack, top), top - 1
            if not present & bits(distances_to_box(tree, queries, start, node) <= limit):
                continue
            top = descend(tree, queries, start, node, stack, top)
            for row in rows_of(tree, node):
                if present & bits(distances_to_row(tree, queries, start, row) <= limit):
                    bitset.add(reached, item(tree.numbers, row))
        while not bitset.is_empty(reached):
            number = bitset.pop_least(reached)
            row = np.int64(item(places, number))
            distances = distances_to_row(tree, queries, start, row)
            near = present & bits((distances <= limit) & (selves != row))
            while near:
                i, near = lowest_bit(near), near & (near - 1)
                to = item(ends, start + i)
                put(graph.numbers, to, number)
                put(graph.distances, to, lane(distances, i))
                put(ends, start + i, to + 1)
