"""Exemplars: the rows of each cluster that are nearest its centre."""

from functools import partial
from typing import NamedTuple

import numpy as np

from fastcluster_engine.algorithms.kmeans.prediction import Measure
from fastcluster_engine.blocks.protocol import Block, Blocks

_FIRST_RUN = 1024
"""Rows that are sorted before any can be ruled out. Each later run doubles the rows seen."""


class _Members(NamedTuple):
    """Some rows, with their clusters and squared distances."""

    labels: np.ndarray
    squares: np.ndarray
    numbers: np.ndarray

    @property
    def ranks(self) -> np.ndarray:
        """Each one's place in its cluster, once they are sorted."""
        return np.arange(len(self.labels)) - self.labels.searchsorted(self.labels)


def exemplars(blocks: Blocks, measure: Measure, k: int, count: int) -> np.ndarray:
    """(k, count) row numbers, nearest first and the lowest among equals; -1 where rows run out."""
    step = partial(_nearest_members, measure=measure, k=k, count=count)
    best, numbers = blocks.fold(step, partial(_merge, count=count)), np.full((k, count), -1)
    numbers[best.labels, best.ranks] = best.numbers
    return numbers


def _nearest_members(block: Block, measure: Measure, k: int, count: int) -> _Members:
    labels, squares = map(block.kernels.to_host, measure(block))
    best, start = _Members(labels[:0], squares[:0], np.arange(0)), 0
    limits = np.append(np.full(k, np.inf), -np.inf)  # The last is that of the label -1.
    while start < len(labels):
        stop = 2 * start + _FIRST_RUN
        near = start + np.flatnonzero(squares[start:stop] < limits[labels[start:stop]])
        best = _merge(best, _Members(labels[near], squares[near], near + block.first), count)
        last, start = best.ranks == count - 1, stop
        limits[best.labels[last]] = best.squares[last]
    return best


def _merge(earlier: _Members, later: _Members, count: int) -> _Members:
    """Each cluster's `count` nearest, sorted by cluster, distance and number."""
    both = _Members(*map(np.concatenate, zip(earlier, later, strict=True)))
    order = np.lexsort((both.squares, both.labels))  # It is stable.
    both = _Members(*(values[order] for values in both))
    kept = both.ranks < count
    return _Members(*(values[kept] for values in both))
