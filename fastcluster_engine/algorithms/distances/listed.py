"""The reduced distances of listed pairs of float64 rows, on the host."""

import numpy as np

from fastcluster_engine.kernels.generic.exact_distance import distances_to
from fastcluster_engine.kernels.runtime.jit import kernel
from fastcluster_engine.kernels.runtime.parallel import parallel_for
from fastcluster_engine.kernels.runtime.simd import item, put
from fastcluster_engine.kernels.runtime.target import DOUBLES


def listed_distances(
    rows: np.ndarray,
    values: np.ndarray,
    starts: np.ndarray,
    numbers: np.ndarray,
    metric: int,
    threads: int | None,
) -> np.ndarray:
    """From each `rows[i]` to `values[numbers[starts[i]:starts[i + 1]]]`. `numbers` are int32."""
    out, cost = np.empty(len(numbers)), (len(numbers) / len(rows) + DOUBLES) * rows.shape[1]

    def task(start: int, stop: int) -> None:
        scratch = np.empty(DOUBLES, np.int64), np.empty(DOUBLES)
        _measure_lists(int(metric), rows, values, starts, numbers, scratch, out, start, stop)

    parallel_for(task, range(len(rows)), 50 + cost, threads)
    return out


@kernel
def _measure_lists(
    metric: int,
    rows: np.ndarray,
    values: np.ndarray,
    starts: np.ndarray,
    numbers: np.ndarray,
    scratch: tuple[np.ndarray, np.ndarray],
    out: np.ndarray,
    start: int,
    stop: int,
) -> None:
    others, found = scratch
    for row in range(start, stop):
        for first in range(item(starts, row), item(starts, row + 1), DOUBLES):
            count = min(DOUBLES, item(starts, row + 1) - first)
            for i in range(count):
                put(others, i, item(numbers, first + i))
            distances_to(metric, rows, row, values, others, count, found)
            for i in range(count):
                put(out, first + i, item(found, i))


def distances_from(
    point: np.ndarray, values: np.ndarray, numbers: np.ndarray, metric: int
) -> np.ndarray:
    """The reduced distance between a point and each of `values[numbers]`, which are not copied."""
    padded, out = padded_list(numbers)
    _distances_from(int(metric), point[None], values, padded, out)
    return out[:-DOUBLES]


def padded_list(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The numbers, and an array for their distances, padded as `distances_to` needs."""
    padded = np.empty(len(numbers) + DOUBLES, np.int64)
    padded[:-DOUBLES] = numbers
    return padded, np.empty(len(padded))


@kernel
def _distances_from(
    metric: int, point: np.ndarray, values: np.ndarray, numbers: np.ndarray, out: np.ndarray
) -> None:
    distances_to(metric, point, 0, values, numbers, len(numbers) - DOUBLES, out)
