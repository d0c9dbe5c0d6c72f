"""A matrix of distances a strip at a time, and the sums by cluster that a silhouette needs.

An *upper strip* is a run of rows of a symmetric matrix, from the first one's column on.

`sizes` counts each cluster's rows. The kernels fill `own`, with each row's sum over its own
cluster, and `other`, which starts infinite, with its least mean over another.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from fastcluster_engine.kernels.runtime.jit import kernel
from fastcluster_engine.kernels.runtime.parallel import parallel_for
from fastcluster_engine.kernels.runtime.simd import item, put

_STRIP_VALUES = 2**20
"""Speed knob: the distances that are held at a time."""
_MIN_STRIPS, _MIN_STRIP_ROWS = 24, 32
"""Speed knobs: a strip measures the pairs among its own rows twice, so there are at least 24
strips, unless they would then have fewer than 32 rows."""


def upper_strips(
    fill: Callable[[np.ndarray, int, int], None], n: int, cost: float, threads: int | None
) -> Iterator[np.ndarray]:
    """Each strip, once `fill(strip, start, stop)` has set its lines at `cost` cycles a distance."""
    step = max(_MIN_STRIP_ROWS, min(n // _MIN_STRIPS, _STRIP_VALUES // n))
    for first in range(0, n, step):
        strip = np.empty((min(step, n - first), n - first))
        parallel_for(partial(fill, strip), range(len(strip)), (n - first) * cost, threads)
        yield strip


@kernel
def add_lines(
    lines: np.ndarray,
    labels: np.ndarray,
    columns: np.ndarray,
    sizes: np.ndarray,
    own: np.ndarray,
    other: np.ndarray,
) -> float:
    """Take whole lines of the matrix, of rows with these `labels`, and return their least entry.

    `columns` says where the first cluster's entries are in a line, then the second's, and so on.
    """
    low, lower = np.inf, np.inf  # Two of each running value, so that additions overlap.
    for i in range(len(lines)):
        line, stop = lines[i], 0
        for cluster in range(len(sizes)):
            start, stop, even, odd = stop, stop + sizes[cluster], 0.0, 0.0
            for at in range(start, stop - 1, 2):
                a, b = item(line, item(columns, at)), item(line, item(columns, at + 1))
                even, odd, low, lower = even + a, odd + b, min(low, a), min(lower, b)
            if (stop - start) & 1:
                last = item(line, item(columns, stop - 1))
                even, low = even + last, min(low, last)
            if cluster == labels[i]:
                own[i] = even + odd
            else:
                other[i] = min(other[i], (even + odd) / sizes[cluster])
    return min(low, lower)


@kernel
def add_upper_strip(
    strip: np.ndarray,
    labels: np.ndarray,
    sizes: np.ndarray,
    own: np.ndarray,
    other: np.ndarray,
    carried: np.ndarray,
) -> None:
    """Take the next upper strip.

    Rows are sorted by their `labels`. `carried` starts as zeros, and holds each row's sum over the
    cluster that is being read. A NaN distance spreads to `own` or `other`.
    """
    n = len(labels)
    first = n - strip.shape[1]
    for i in range(first, first + len(strip)):
        line, total = strip[i - first], item(carried, i)
        for j in range(i, n):
            distance, label = item(line, j - first) if j > i else 0.0, item(labels, j)
            put(carried, j, item(carried, j) + distance)
            total += distance
            if j == n - 1 or item(labels, j + 1) != label:
                if label == labels[i]:
                    own[i] = total
                else:
                    other[i] = np.minimum(other[i], total / sizes[label])
                total = 0.0
        if i < n - 1 and labels[i + 1] != labels[i]:
            for j in range(i + 1, n):
                other[j], carried[j] = np.minimum(other[j], carried[j] / sizes[labels[i]]), 0.0
