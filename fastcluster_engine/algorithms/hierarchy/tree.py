"""Merges, and SciPy's linkage matrix Z: making one from them, and cutting it."""

import heapq
from typing import NamedTuple

import numpy as np

from fastcluster_engine.algorithms.neighbours.union_find import find_root
from fastcluster_engine.kernels.runtime.jit import inlined, kernel
from fastcluster_engine.kernels.runtime.simd import item, put


class Merges(NamedTuple):
    """Merges, children before parents. Each names one row of either cluster."""

    pairs: np.ndarray
    """(m, 2) int32."""
    heights: np.ndarray

    @classmethod
    def empty(cls, count: int) -> "Merges":
        """`count` merges, to be written by `record`."""
        return cls(np.empty((count, 2), np.int32), np.empty(count))

    def renamed(self, rows: np.ndarray) -> "Merges":
        """The same, with row i called `rows[i]`."""
        return Merges(rows.astype(np.int32, copy=False)[self.pairs], self.heights)

    def first(self, count: int) -> "Merges":
        """Only the first `count`."""
        return Merges(self.pairs[:count], self.heights[:count])

    def then(self, later: "Merges") -> "Merges":
        """These, followed by others."""
        return Merges(*map(np.concatenate, zip(self, later, strict=True)))


@inlined
def record(merges: Merges, at: int, a: int, b: int, height: float) -> None:
    """Write one merge."""
    put(merges.pairs, 2 * at, a)
    put(merges.pairs, 2 * at + 1, b)
    put(merges.heights, at, height)


def merges_of_duplicates(codes: np.ndarray, firsts: np.ndarray) -> Merges:
    """Each row with the first that has its code, at height zero."""
    later = np.flatnonzero(firsts[codes] != np.arange(len(codes)))
    pairs = np.column_stack((firsts[codes[later]], later)).astype(np.int32)
    return Merges(pairs, np.zeros(len(later)))


def linkage_matrix(merges: Merges, sort: bool, lower_first: bool = True) -> np.ndarray:
    """Z, with the merges as they come or else by height, and two children likewise or by number."""
    n = len(merges.heights) + 1
    order = stable_order(merges.heights) if sort else np.arange(n - 1)
    sets = _NodeSets(
        parents=np.arange(n, dtype=np.uint32),
        nodes=np.arange(n, dtype=np.uint32),
        sizes=np.ones(n, np.uint32),
    )
    _number_merges(merges, order, sets, lower_first, matrix := np.empty((n - 1, 4)))
    return matrix


class _NodeSets(NamedTuple):
    """A union-find over the rows, with each root's node in Z and its count of rows."""

    parents: np.ndarray
    nodes: np.ndarray
    sizes: np.ndarray


@kernel
def _number_merges(
    merges: Merges, order: np.ndarray, sets: _NodeSets, lower_first: bool, out: np.ndarray
) -> None:
    """Fill Z with the merges in `order`. Merge i makes node n + i."""
    for step in range(len(order)):
        at = item(order, step)
        a = find_root(sets.parents, item(merges.pairs, 2 * at))
        b = find_root(sets.parents, item(merges.pairs, 2 * at + 1))
        first, second = item(sets.nodes, a), item(sets.nodes, b)
        size = item(sets.sizes, a) + item(sets.sizes, b)
        larger = a if item(sets.sizes, a) >= item(sets.sizes, b) else b
        put(sets.parents, a + b - larger, larger)
        put(sets.nodes, larger, len(sets.parents) + step)
        put(sets.sizes, larger, size)
        put(out, 4 * step, min(first, second) if lower_first else first)
        put(out, 4 * step + 1, max(first, second) if lower_first else second)
        put(out, 4 * step + 2, item(merges.heights, at))
        put(out, 4 * step + 3, size)


def stable_order(heights: np.ndarray) -> np.ndarray:
    """A stable argsort, from NumPy's unstable sorts, which are vectorised and far faster."""
    order = np.argsort(heights)
    ranked = heights[order]
    rises = ranked[1:] != ranked[:-1]
    if rises.all():
        return order
    order[1:] += np.cumsum(rises) << 32
    return np.sort(order) & 0xFFFFFFFF


def cut(children: np.ndarray, n_clusters: int, by_node: bool = False) -> np.ndarray:
    """Each leaf's label once the last merges are undone, numbered as scikit-learn numbers them.

    It numbers them `by_node` where it stops building the tree early.
    """
    n = len(children) + 1
    tops = [-(2 * n - 2)]
    for low, high in children[n - n_clusters :][::-1].tolist():
        heapq.heappush(tops, -low)
        heapq.heappushpop(tops, -high)
    return _labels(children, np.sort(np.negative(tops)) if by_node else np.negative(tops))


def truncate(
    tree: np.ndarray, max_leaves: int, rows: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The last merges as a Z of at most `max_leaves`, each leaf's node in `tree`, and its rows.

    `rows` says how many each leaf of `tree` stands for, if not one.
    """
    n, count = len(tree) + 1, min(max_leaves, len(tree) + 1)
    children = tree[:, :2].astype(np.intp)
    nodes = np.sort(children[n - count :], axis=None)[:count]
    names = np.append(nodes, np.arange(2 * n - count, 2 * n - 1))
    top = tree[n - count :].copy()
    top[:, :2] = np.searchsorted(names, children[n - count :])
    leaves = [1] * count
    for low, high in top[:, :2].astype(int):
        leaves.append(leaves[low] + leaves[high])
    top[:, 3] = leaves[count:]
    return top, nodes, np.bincount(_labels(children, nodes), rows).astype(np.intp)


def _labels(children: np.ndarray, tops: np.ndarray) -> np.ndarray:
    """For each leaf, the place in `tops` of the node above it."""
    labels = np.full(2 * len(children) + 1, -1, np.intp)
    labels[tops] = np.arange(len(tops))
    _label_descendants(children, labels)
    return labels[: len(children) + 1].copy()


@kernel
def _label_descendants(children: np.ndarray, labels: np.ndarray) -> None:
    """Give the label of each node, where it is not negative, to all of its descendants."""
    leaves = len(children) + 1
    for step in range(len(children) - 1, -1, -1):
        if labels[leaves + step] >= 0:
            labels[children[step, 0]] = labels[children[step, 1]] = labels[leaves + step]
