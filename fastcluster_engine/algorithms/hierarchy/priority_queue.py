"""A priority queue for compiled code that never pushes more than it has popped.

The first entries are sorted, and most are popped without touching a heap. Later ones go into a
binary heap, in the room that the popped ones left.
"""

from typing import NamedTuple

import numpy as np

from fastcluster_engine.algorithms.hierarchy.tree import stable_order
from fastcluster_engine.kernels.runtime.jit import inlined
from fastcluster_engine.kernels.runtime.simd import item, put

_HEAP_END, _SORTED_START = range(2)


class PriorityQueue(NamedTuple):
    """Numbers, by key. Among equal keys the lowest number comes first."""

    keys: np.ndarray
    numbers: np.ndarray
    limits: np.ndarray
    """Where the heap ends, and where the sorted entries start."""

    @classmethod
    def of(cls, keys: np.ndarray) -> "PriorityQueue":
        """Number i with `keys[i]`. An infinite key follows, so the sorted entries never run out."""
        keys = np.append(keys, np.inf)
        order = stable_order(keys)
        return cls(keys[order], order.astype(np.int32), np.zeros(2, np.int64))


@inlined
def pop(queue: PriorityQueue) -> tuple[float, int]:
    """Remove the least key, and return it with its number."""
    last, start = item(queue.limits, _HEAP_END) - 1, item(queue.limits, _SORTED_START)
    if last < 0 or _precedes(queue, start, 0):
        put(queue.limits, _SORTED_START, start + 1)
        return item(queue.keys, start), item(queue.numbers, start)
    least = item(queue.keys, 0), item(queue.numbers, 0)
    at, child = 0, 1
    while child < last:
        child += _precedes(queue, child + 1, child)
        if not _precedes(queue, child, last):
            break
        _move(queue, child, at)
        at, child = child, 2 * child + 1
    _move(queue, last, at)
    put(queue.limits, _HEAP_END, last)
    return least


@inlined
def push(queue: PriorityQueue, key: float, number: int) -> None:
    """Add an entry."""
    at = item(queue.limits, _HEAP_END)
    put(queue.limits, _HEAP_END, at + 1)
    while at and _is_before(queue, key, number, (at - 1) >> 1):
        _move(queue, (at - 1) >> 1, at)
        at = (at - 1) >> 1
    put(queue.keys, at, key)
    put(queue.numbers, at, number)


@inlined
def _precedes(queue: PriorityQueue, at: int, other: int) -> bool:
    return _is_before(queue, item(queue.keys, at), item(queue.numbers, at), other)


@inlined
def _is_before(queue: PriorityQueue, key: float, number: int, at: int) -> bool:
    there = item(queue.keys, at)
    return (key < there) | (key == there) & (number < item(queue.numbers, at))


@inlined
def _move(queue: PriorityQueue, source: int, target: int) -> None:
    put(queue.keys, target, item(queue.keys, source))
    put(queue.numbers, target, item(queue.numbers, source))
