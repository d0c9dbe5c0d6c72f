"""Disjoint sets of rows, and SciPy's numbering of the merges between them."""

from typing import NamedTuple

import numpy as np

from fastcluster_engine.kernels.runtime.jit import inlined, kernel
from fastcluster_engine.kernels.runtime.simd import item, put


class Merges(NamedTuple):
    """Merges, children before parents. Each names one row of either cluster."""

    pairs: np.ndarray
    """(m, 2) int32."""
    heights: np.ndarray

    @classmethod
    def empty(cls, count: int) -> "Merges":
        """Room for `count`."""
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


@inlined
def root_of(parents: np.ndarray, node: int) -> int:
    """The root of a node's set, which is its own parent. The path to it is halved."""
    while item(parents, node) != node:
        put(parents, node, item(parents, item(parents, node)))
        node = item(parents, node)
    return node


@kernel
def number_merges(merges: Merges, order: np.ndarray, sets: np.ndarray, out: np.ndarray) -> None:
    """Fill SciPy's Z with the merges in `order`. `sets` is (3, n) uint32 scratch."""
    parents, clusters, sizes = sets[0], sets[1], sets[2]
    for row in range(len(parents)):
        parents[row], clusters[row], sizes[row] = row, row, 1
    for step in range(len(order)):
        at = item(order, step)
        a, b = (
            root_of(parents, item(merges.pairs, 2 * at)),
            root_of(parents, item(merges.pairs, 2 * at + 1)),
        )
        first, second = item(clusters, a), item(clusters, b)
        size = item(sizes, a) + item(sizes, b)
        larger = a if item(sizes, a) >= item(sizes, b) else b
        put(parents, a + b - larger, larger)
        put(clusters, larger, len(parents) + step)
        put(sizes, larger, size)
        put(out, 4 * step, min(first, second))
        put(out, 4 * step + 1, max(first, second))
        put(out, 4 * step + 2, item(merges.heights, at))
        put(out, 4 * step + 3, size)


@kernel
def hand_down(children: np.ndarray, labels: np.ndarray) -> None:
    """Give the label of each node, where it is not negative, to all of its descendants."""
    leaves = len(children) + 1
    for step in range(len(children) - 1, -1, -1):
        if labels[leaves + step] >= 0:
            labels[children[step, 0]] = labels[children[step, 1]] = labels[leaves + step]
