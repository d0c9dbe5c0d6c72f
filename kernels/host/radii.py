"""Passes over some rows of a table that are too light to send to a backend."""

import numpy as np

from fastcluster_engine.kernels.cpu.gaps import gaps_to
from fastcluster_engine.kernels.cpu.target import DOUBLES
from fastcluster_engine.kernels.jit import kernel


@kernel
def _gaps(
    metric: int, point: np.ndarray, values: np.ndarray, numbers: np.ndarray, out: np.ndarray
) -> None:
    gaps_to(metric, point, 0, values, numbers, len(numbers) - DOUBLES, out)


def gaps_from(
    point: np.ndarray, values: np.ndarray, numbers: np.ndarray, metric: int
) -> np.ndarray:
    """The gap between a point and each of `values[numbers]`. EUCLIDEAN's stay squared."""
    padded, out = np.empty(len(numbers) + DOUBLES, np.int64), np.empty(len(numbers) + DOUBLES)
    padded[:-DOUBLES] = numbers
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
