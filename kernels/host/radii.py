"""Passes over some rows of a table that are too light to send to a backend."""

import math

import numpy as np

from fastcluster_engine.kernels.cpu.gaps import gaps_to
from fastcluster_engine.kernels.cpu.target import DOUBLES
from fastcluster_engine.kernels.jit import kernel


def _with_room(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The numbers, and a place for their gaps, padded as `gaps_to` needs."""
    padded = np.empty(len(numbers) + DOUBLES, np.int64)
    padded[:-DOUBLES] = numbers
    return padded, np.empty(len(padded))


@kernel
def _gaps(
    metric: int, point: np.ndarray, values: np.ndarray, numbers: np.ndarray, out: np.ndarray
) -> None:
    gaps_to(metric, point, 0, values, numbers, len(numbers) - DOUBLES, out)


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
def scale_to_unit(values: np.ndarray) -> float:
    """Overwrite each row as `prepare` scales it, and return the least length that one had."""
    shortest = np.inf
    for row in values:
        square = 0.0
        for value in row:
            square += value * value
        length = math.sqrt(square)
        shortest, factor = min(shortest, length), 1 / length
        for j in range(len(row)):
            row[j] *= factor
    return shortest


@kernel
def _widest(
    metric: int, values: np.ndarray, numbers: np.ndarray, gaps: np.ndarray
) -> tuple[float, int, int]:
    count = len(numbers) - DOUBLES
    best, first, second = 0.0, numbers[0], numbers[0]
    for i in range(count - 1):
        gaps_to(metric, values, numbers[i], values, numbers[i + 1 :], count - i - 1, gaps)
        for j in range(count - i - 1):
            if gaps[j] > best:
                best, first, second = gaps[j], numbers[i], numbers[i + 1 + j]
    return best, first, second


def widest_pair(values: np.ndarray, numbers: np.ndarray, metric: int) -> tuple[float, int, int]:
    """The greatest gap among a few rows, and the lowest pair that has it, by trying them all."""
    return _widest(int(metric), values, *_with_room(np.sort(numbers)))
