"""Passes over some rows of a table that are too light to send to a backend."""

import math
from typing import Any

import numpy as np

from fastcluster_engine.kernels.generic.exact_distance import distances_to
from fastcluster_engine.kernels.runtime.jit import kernel
from fastcluster_engine.kernels.runtime.target import DOUBLES


def _with_room(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The numbers, and a place for their gaps, padded as `distances_to` needs."""
    padded = np.empty(len(numbers) + DOUBLES, np.int64)
    padded[:-DOUBLES] = numbers
    return padded, np.empty(len(padded))


@kernel
def _gaps(
    metric: int, point: np.ndarray, values: np.ndarray, numbers: np.ndarray, out: np.ndarray
) -> None:
    distances_to(metric, point, 0, values, numbers, len(numbers) - DOUBLES, out)


def gaps_from(
    point: np.ndarray, values: np.ndarray, numbers: np.ndarray, metric: int
) -> np.ndarray:
    """The gap between a point and each of `values[numbers]`. EUCLIDEAN's stay squared."""
    padded, out = _with_room(numbers)
    _gaps(int(metric), point[None], values, padded, out)
    return out[:-DOUBLES]


@kernel
def _add_rows(values: np.ndarray, numbers: np.ndarray, out: np.ndarray) -> None:
    for number in numbers:
        for j in range(len(out)):
            out[j] += values[np.uintp(number), j]


def mean_of(values: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """The mean of `values[numbers]`, which are not copied."""
    sums = np.zeros(values.shape[1])
    _add_rows(values, numbers, sums)
    return sums / len(numbers)


@kernel
def _lengths(values: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(values)):
        square = 0.0
        for value in values[i]:
            square += value * value
        out[i] = math.sqrt(square)


def row_lengths(values: np.ndarray) -> np.ndarray:
    """The root of each row's deciding distance from the origin."""
    _lengths(values, out := np.empty(len(values)))
    return out


@kernel
def _centre(
    values: np.ndarray, labels: np.ndarray, sizes: np.ndarray, anchors: np.ndarray, out: Any
) -> None:
    shifts, squares = out
    for i in range(len(values)):
        row, anchor, shift = values[i], anchors[labels[i]], shifts[labels[i]]
        share = 1 / sizes[labels[i]]
        for j in range(len(row)):
            shift[j] += (row[j] - anchor[j]) * share
    for i in range(len(values)):
        row, anchor, shift, square = values[i], anchors[labels[i]], shifts[labels[i]], 0.0
        for j in range(len(row)):
            square += (row[j] - anchor[j] - shift[j]) ** 2
        squares[i] = square


def centre_clusters(
    values: np.ndarray, labels: np.ndarray, sizes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each cluster's mean, and each row's squared distance from its own.

    Both are taken from one of the members, so that equal rows are exactly on their mean.
    """
    members = np.empty(len(sizes), np.intp)
    members[labels] = np.arange(len(labels))
    anchors = values[members]
    _centre(values, labels, sizes, anchors, out := (np.zeros_like(anchors), np.empty(len(values))))
    return anchors + out[0], out[1]


@kernel
def _widest(
    metric: int, values: np.ndarray, numbers: np.ndarray, gaps: np.ndarray
) -> tuple[float, int, int]:
    count = len(numbers) - DOUBLES
    best, first, second = 0.0, numbers[0], numbers[0]
    for i in range(count - 1):
        distances_to(metric, values, numbers[i], values, numbers[i + 1 :], count - i - 1, gaps)
        for j in range(count - i - 1):
            if gaps[j] > best:
                best, first, second = gaps[j], numbers[i], numbers[i + 1 + j]
    return best, first, second


def widest_pair(values: np.ndarray, numbers: np.ndarray, metric: int) -> tuple[float, int, int]:
    """The greatest gap among a few rows, and the lowest pair that has it, by trying them all."""
    return _widest(int(metric), values, *_with_room(np.sort(numbers)))
