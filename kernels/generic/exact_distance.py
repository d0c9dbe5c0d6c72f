"""Exact distances between float64 rows, as `Metric` defines them, and lists of the least."""

from typing import Any

import numpy as np

from fastcluster_engine.kernels.protocol.distance import Metric
from fastcluster_engine.kernels.runtime.jit import device_function, inlined
from fastcluster_engine.kernels.runtime.loads import address_of, load_column, load_four_columns
from fastcluster_engine.kernels.runtime.simd import (
    bits,
    fabs,
    item,
    load,
    maximum,
    put,
    splat,
    store,
    where,
)
from fastcluster_engine.kernels.runtime.target import DOUBLES

SQUARED, EUCLIDEAN, MANHATTAN, CHEBYSHEV = map(int, Metric)


@inlined
def accumulate_metric(metric: int, distance: Any, difference: Any) -> Any:
    """A vector of distances after one more column. EUCLIDEAN's stay squared."""
    if metric <= EUCLIDEAN:
        return distance + difference * difference
    if metric == MANHATTAN:
        return distance + fabs(difference)
    return maximum(distance, fabs(difference))


@device_function
def distances_to(
    metric: int,
    table: np.ndarray,
    row: int,
    others: np.ndarray,
    numbers: np.ndarray,
    count: int,
    out: np.ndarray,
) -> None:
    """Set `out[i]` to the distance of `table[row]` from `others[numbers[i]]`, for i < `count`.

    The last of the int64 `numbers` is repeated up to a multiple of DOUBLES, so it and `out` need
    that much room.
    """
    width = table.shape[1]
    for i in range(count, -(-count // DOUBLES) * DOUBLES):
        put(numbers, i, item(numbers, i - 1))
    for first in range(0, count, DOUBLES):
        addresses = load(numbers, first, DOUBLES) * (others.itemsize * width) + address_of(
            others, 0
        )
        distance = splat(0.0, DOUBLES)
        for j in range(0, width & -4, 4):
            four = load_four_columns(others, addresses, j)
            for i in range(4):
                distance = accumulate_metric(
                    metric, distance, four[i] - item(table, row * width + j + i)
                )
        for j in range(width & -4, width):
            column = load_column(others, addresses, j)
            distance = accumulate_metric(metric, distance, column - item(table, row * width + j))
        store(out, first, distance)


@inlined
def enlist(keys: np.ndarray, found: np.ndarray, row: int, key: float, number: int) -> None:
    """Put a pair into a row of two matrices, which is sorted by key and then number, if it fits."""
    first = row * keys.shape[1]
    at = first + keys.shape[1] - 1
    if key > item(keys, at) or (key == item(keys, at) and number >= item(found, at)):
        return
    while at > first:
        before = item(keys, at - 1)
        if before < key or (before == key and item(found, at - 1) < number):
            break
        put(keys, at, before)
        put(found, at, item(found, at - 1))
        at -= 1
    put(keys, at, key)
    put(found, at, number)


def lanewise_enlist(lanes: int) -> Any:
    """`enlist(keys, found, key, number)` for a vector of keys, in two (k, lanes) matrices."""

    def enlist_lanes(keys: np.ndarray, found: np.ndarray, key: Any, number: int) -> None:
        at = keys.size - lanes
        old, old_number = load(keys, at, lanes), load(found, at, lanes)
        ahead = (key < old) | ((key == old) & (old_number > number))
        while at and bits(ahead):
            before, its_number = load(keys, at - lanes, lanes), load(found, at - lanes, lanes)
            further = (key < before) | ((key == before) & (its_number > number))
            store(keys, at, where(further, before, where(ahead, key, old)))
            store(found, at, where(further, its_number, where(ahead, number, old_number)))
            at, old, old_number, ahead = at - lanes, before, its_number, further
        store(keys, at, where(ahead, key, old))
        store(found, at, where(ahead, number, old_number))

    return inlined(enlist_lanes)
