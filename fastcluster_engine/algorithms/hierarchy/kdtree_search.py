"""Building and searching the k-d tree on threads."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from fastcluster_engine.algorithms.hierarchy.components import Edges
from fastcluster_engine.algorithms.hierarchy.kdtree import (
    LEAF,
    Tree,
    mark_owners,
    search_leaves,
    split_nodes,
)
from fastcluster_engine.kernels.runtime import pool
from fastcluster_engine.kernels.runtime.parallel import parallel_for, parallel_reduce

_DEEPEST = 64


@dataclass(frozen=True)
class Nearby:
    """A tree, and Borůvka's lists for its rows."""

    tree: Tree
    rows: np.ndarray
    """The number that each of the tree's rows had."""
    padded: Edges
    threads: int

    @classmethod
    def of(cls, values: np.ndarray, metric: int, threads: int | None) -> "Nearby":
        """Every row in a component of its own."""
        (n, d), threads = values.shape, threads or pool.default_threads()
        depth = ((n - 1) // LEAF).bit_length()
        boxes = np.tile([np.inf, -np.inf], (2 << depth, d, 1))
        given, out = ((np.zeros((d, n + LEAF)), np.arange(n, dtype=np.int32)) for _ in range(2))
        given[0][:, :n] = values.T
        scratch = np.empty(n), np.empty(n), np.empty(n, np.int32)
        for level in range(depth + 1):
            span, split = LEAF << (depth - level), partial(split_nodes, level, boxes, given, out)
            parallel_for(
                partial(split, scratch), range(-(-n // span)), span * (16 + 3 * d), threads
            )
            given, out = out, given
        lists = np.full((n + LEAF, 1), -1, np.int32), np.zeros((n + LEAF, 1))
        tree = Tree(int(metric), n, out[0], boxes, np.full(len(boxes), -1, np.int32))
        return cls(tree, out[1], Edges(np.arange(n + LEAF, dtype=np.int32), *lists), threads)

    @property
    def edges(self) -> Edges:
        """The lists, without their padding."""
        return Edges(*(array[: self.tree.size] for array in self.padded))

    def search(self, shortest: np.ndarray) -> bool:
        """Renew the lists that could beat their component's `shortest`. It never declines."""
        mark_owners(self.tree, self.padded.components)
        cost = LEAF * 50.0 * 2 ** len(self.tree.columns)
        parallel_reduce(
            lambda own, *cut: search_leaves(self.tree, self.padded, shortest, *cut, own),
            pool.even_spans(-(-self.tree.size // LEAF), cost),
            self.threads,
            lambda: (np.empty(_DEEPEST, np.int64), np.empty(LEAF)),
        )
        return True
