"""Optimal leaf ordering, in O(n³) time at worst.

Bar-Joseph, Gifford and Jaakkola, "Fast optimal leaf ordering for hierarchical clustering" (2001).

Swapping the children of nodes gives a tree 2^(n - 1) orders of its leaves, and an order costs the
sum of the distances between neighbours. Let M[u, w] be the least cost of an order that runs from u
to w through all leaves of their lowest common ancestor. With m the other end of u's child of that
node, and k that of w's, M[u, w] is the least M[u, m] + D[m, k] + M[k, w]: two min-plus products.

Leaves are numbered in the tree's present order, so that each node is a slice. One square matrix
holds D above its diagonal and M below.
"""

from dataclasses import replace

import numpy as np

from fastcluster_engine.algorithms.distances.metric_space import MetricSpace
from fastcluster_engine.algorithms.distances.triangle import Triangle, origin_of
from fastcluster_engine.algorithms.hierarchy.matrices import from_rows
from fastcluster_engine.algorithms.hierarchy.min_plus import min_plus
from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.memory import require_memory

_PAIR_BYTES = 10
"""Times n²: the matrix, and a product of at most a quarter of its size."""


def require_ordering_memory(n: int) -> None:
    """Raise MemoryError unless `n` leaves can be ordered."""
    what = f"The optimal ordering of {n:,} rows"
    require_memory(_PAIR_BYTES * n * n, what, "Pass optimal_ordering=False, or fewer rows.")


def optimally_ordered(
    kernels: Kernels, tree: np.ndarray, source: MetricSpace | Triangle, threads: int | None
) -> np.ndarray:
    """A copy of SciPy's Z, with children swapped so that its leaves are in an optimal order."""
    n = len(tree) + 1
    require_ordering_memory(n)
    nodes = _Nodes(tree)
    order = np.argsort([span.start for span in nodes.spans[:n]])
    matrix = _distances(kernels, source, order)
    for left, right in nodes.children:
        _join(matrix, nodes, left, right, threads)
    swapped, ordered = _trace_back(matrix, nodes, threads), tree.copy()
    ordered[swapped, :2] = tree[swapped, 1::-1]
    return ordered


class _Nodes:
    """The children of each merge, and the leaves of each node as a slice."""

    def __init__(self, tree: np.ndarray) -> None:
        n = self.leaves = len(tree) + 1
        self.children: list[list[int]] = tree[:, :2].astype(int).tolist()
        sizes = [1] * n + tree[:, 3].astype(int).tolist()
        self.spans = [slice(0, n)] * (2 * n - 1)
        for merge, (left, right) in reversed(list(enumerate(self.children))):
            start, stop = self.spans[n + merge].start, self.spans[n + merge].stop
            self.spans[left] = slice(start, start + sizes[left])
            self.spans[right] = slice(start + sizes[left], stop)

    def ends(self, node: int) -> list[tuple[slice, slice]]:
        """Where an order of the node's leaves can begin, and where it must then end."""
        if node < self.leaves:
            return [(self.spans[node], self.spans[node])]
        left, right = (self.spans[child] for child in self.children[node - self.leaves])
        return [(left, right), (right, left)]

    def opposite(self, node: int, leaf: int) -> slice:
        """Where an order of the node's leaves that begins at `leaf` can end."""
        return next(last for first, last in self.ends(node) if first.start <= leaf < first.stop)


def _distances(kernels: Kernels, source: MetricSpace | Triangle, order: np.ndarray) -> np.ndarray:
    """A matrix with zeros on its diagonal, and above it the distances of rows in this order."""
    if isinstance(source, MetricSpace):
        return from_rows(kernels, replace(source, values=source.values[order]), "optimal_ordering")
    matrix = np.zeros((len(order), len(order)))
    for place, row in enumerate(order[:-1]):
        later = order[place + 1 :]
        origins = origin_of(source, np.minimum(row, later))
        matrix[place, place + 1 :] = source.values[origins + np.maximum(row, later)]
    return matrix


def _costs(matrix: np.ndarray, first: slice, last: slice) -> np.ndarray:
    """A view of M[first, last]."""
    return matrix[first, last] if first.start > last.start else matrix[last, first].T


def _join(matrix: np.ndarray, nodes: _Nodes, left: int, right: int, threads: int | None) -> None:
    """Fill in M between the leaves of two siblings."""
    lefts, rights = nodes.spans[left], nodes.spans[right]
    # The least cost from each u, through all of the left child, to each k.
    crossings = np.empty((lefts.stop - lefts.start, rights.stop - rights.start))
    for u, m in nodes.ends(left):
        rows = crossings[u.start - lefts.start : u.stop - lefts.start]
        min_plus(_costs(matrix, u, m), matrix[m, rights], rows, threads)
    for k, w in nodes.ends(right):
        columns = crossings[:, k.start - rights.start : k.stop - rights.start]
        min_plus(columns, _costs(matrix, k, w), _costs(matrix, lefts, w), threads)


def _trace_back(matrix: np.ndarray, nodes: _Nodes, threads: int | None) -> np.ndarray:
    """Which merges have their children swapped in an optimal order."""
    n, swapped = nodes.leaves, np.zeros(nodes.leaves - 1, bool)
    lefts, rights = (nodes.spans[child] for child in nodes.children[-1])
    last = rights.start + int(np.argmin([line.min() for line in matrix[rights, lefts]]))
    waiting = [(2 * n - 2, int(matrix[last, lefts].argmin()), last)]
    while waiting:
        node, first, last = waiting.pop()
        if node < n:
            continue
        (left, right), u, w = nodes.children[node - n], min(first, last), max(first, last)
        ms, ks = nodes.opposite(left, u), nodes.opposite(right, w)
        from_u, crossings = _costs(matrix, slice(u, u + 1), ms), np.empty((1, ks.stop - ks.start))
        min_plus(from_u, matrix[ms, ks], crossings, threads)
        k = ks.start + int((crossings + _costs(matrix, slice(w, w + 1), ks)).argmin())
        m = ms.start + int((from_u + matrix[ms, k]).argmin())
        swapped[node - n] = first > last
        waiting += [(right, w, k), (left, m, u)] if first > last else [(left, u, m), (right, k, w)]
    return swapped
