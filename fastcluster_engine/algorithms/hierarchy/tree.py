"""SciPy's linkage matrix: making one from merges, and cutting it."""

import heapq

import numpy as np

from fastcluster_engine.algorithms.neighbours.union_find import Merges, hand_down, number_merges


def linkage_matrix(merges: Merges, sort: bool) -> np.ndarray:
    """Z, with the merges as they come or else by height."""
    n = len(merges.heights) + 1
    order = _stable_order(merges.heights) if sort else np.arange(n - 1)
    number_merges(merges, order, np.empty((3, n), np.uint32), matrix := np.empty((n - 1, 4)))
    return matrix


def _stable_order(heights: np.ndarray) -> np.ndarray:
    """A stable argsort, from NumPy's unstable sorts, which are vectorised and far faster."""
    order = np.argsort(heights)
    ranked = heights[order]
    rises = ranked[1:] != ranked[:-1]
    if rises.all():
        return order
    order[1:] += np.cumsum(rises) << 32
    return np.sort(order) & 0xFFFFFFFF


def cut(children: np.ndarray, n_clusters: int) -> np.ndarray:
    """Each leaf's label once the last merges are undone, numbered as scikit-learn numbers them."""
    n = len(children) + 1
    tops = [-(2 * n - 2)]
    for low, high in children[n - n_clusters :][::-1].tolist():
        heapq.heappush(tops, -low)
        heapq.heappushpop(tops, -high)
    return _labels(children, np.negative(tops))


def truncate(
    tree: np.ndarray, most: int, rows: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The last merges as a Z of at most `most` leaves, each leaf's node in `tree`, and its rows.

    `rows` says how many each leaf of `tree` stands for, if not one.
    """
    n, count = len(tree) + 1, min(most, len(tree) + 1)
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
    hand_down(children, labels)
    return labels[: len(children) + 1].copy()
