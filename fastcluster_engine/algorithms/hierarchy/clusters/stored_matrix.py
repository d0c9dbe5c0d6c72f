"""Clusters known by the matrix of their distances, for any method but single linkage.

It is the stored-matrix approach of Anderberg, "Cluster Analysis for Applications" (1973).
Writing a union's column would miss the cache at every entry. So a merge writes only the union's
row, and is logged. Another row *catches up* when it is next read, by applying the Lance-Williams
formula to its own entries, which gives the same bits.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from fastcluster_engine.algorithms.distances.reductions import argmin
from fastcluster_engine.algorithms.hierarchy.lance_williams import (
    AVERAGE,
    COMPLETE,
    WARD,
    coefficients_of,
    union_distances,
)
from fastcluster_engine.kernels.runtime.jit import device_function, inlined, kernel
from fastcluster_engine.kernels.runtime.loads import address_of, prefetch
from fastcluster_engine.kernels.runtime.parallel import parallel_for
from fastcluster_engine.kernels.runtime.simd import item, load, put, store
from fastcluster_engine.kernels.runtime.target import DOUBLES, LINE

_SIZE_SCALE = 2.0**-12
"""Only ratios of sizes matter, and small ones keep Ward's formula from overflow."""
_PREFETCH_ENTRIES_PER_MERGE = 32
"""Speed knob: a row is prefetched whole if it missed a merge for every 32 of its entries."""


class StoredMatrix(NamedTuple):
    """A symmetric matrix, which is infinite on its diagonal and in inactive columns."""

    method: int
    sizes: np.ndarray
    distances: np.ndarray
    starts: np.ndarray
    """Where each row is in `distances.flat`."""
    applied: np.ndarray
    """How many merges each row has caught up with."""
    logged_pairs: np.ndarray
    """(n, 2) int32: the clusters of each merge."""
    logged_coefficients: np.ndarray
    """(n, 3): the `coefficients_of` each merge."""

    @classmethod
    def of(cls, method: int, sizes: np.ndarray, distances: np.ndarray) -> "StoredMatrix":
        """Take over a square matrix, between clusters of these sizes."""
        n = len(sizes)
        np.fill_diagonal(distances, np.inf)
        return cls(
            method=method,
            sizes=sizes * _SIZE_SCALE,
            distances=distances,
            starts=np.arange(0, n * n, n),
            applied=np.zeros(n, np.int64),
            logged_pairs=np.empty((n, 2), np.int32),
            logged_coefficients=np.empty((n, 3)),
        )

    @property
    def scan_work(self) -> int:
        """About how many values' worth of work `nearest` is, with its catching up."""
        return 8 * len(self.sizes)

    def all_nearest(self, threads: int | None) -> tuple[np.ndarray, np.ndarray]:
        """Each cluster's nearest and its distance, before any merge."""
        n = len(self.sizes)
        neighbours, distances = np.empty(n, np.int64), np.empty(n)
        parallel_for(partial(_all_nearest, self, neighbours, distances), range(n), n, threads)
        return neighbours, distances

    def only(self, active: np.ndarray, done: int, threads: int | None) -> "StoredMatrix":
        """The same memory, with only the `active` rows and columns, after `done` merges."""
        compact = partial(_compact, self, active, done)
        parallel_for(compact, range(len(active)), 4 * len(self.sizes), threads)
        applied = np.zeros(len(active), np.int64)
        return self._replace(sizes=self.sizes[active], starts=self.starts[active], applied=applied)


@device_function
def _catch_up(matrix: StoredMatrix, row: int, done: int) -> None:
    """Apply to a row those of the first `done` merges that it has missed."""
    distances, start, width = matrix.distances, item(matrix.starts, row), len(matrix.sizes)
    if done - item(matrix.applied, row) > width // _PREFETCH_ENTRIES_PER_MERGE:
        for at in range(start, start + width, LINE // 8):
            prefetch(address_of(distances, at))
    # A loop for each formula. LLVM would test the method at every entry, which costs a tenth.
    if matrix.method == COMPLETE:
        _replay(matrix, COMPLETE, row, done)
    elif matrix.method == WARD:
        _replay(matrix, WARD, row, done)
    else:
        _replay(matrix, AVERAGE, row, done)


@inlined
def _replay(matrix: StoredMatrix, method: int, row: int, done: int) -> None:
    distances, start = matrix.distances, item(matrix.starts, row)
    size, pairs, log = load(matrix.sizes, row, 1), matrix.logged_pairs, matrix.logged_coefficients
    for at in range(item(matrix.applied, row), done):
        a, b = start + item(pairs, 2 * at), start + item(pairs, 2 * at + 1)
        coefficients = item(log, 3 * at), item(log, 3 * at + 1), item(log, 3 * at + 2)
        to_a, to_b = load(distances, a, 1), load(distances, b, 1)
        store(distances, a, union_distances(method, coefficients, to_a, to_b, size))
        put(distances, b, np.inf)
    put(matrix.applied, row, done)


def nearest(matrix: StoredMatrix, a: int, done: int) -> tuple[int, float]:
    _catch_up(matrix, a, done)
    return argmin(matrix.distances, item(matrix.starts, a), len(matrix.sizes))


def merge(matrix: StoredMatrix, a: int, b: int, height: float, done: int) -> None:
    _catch_up(matrix, a, done)
    _catch_up(matrix, b, done)
    method, sizes, distances = matrix.method, matrix.sizes, matrix.distances
    coefficients = coefficients_of(method, item(sizes, a), item(sizes, b), height)
    first, second, whole = item(matrix.starts, a), item(matrix.starts, b), len(sizes) & -DOUBLES
    for x in range(0, whole, DOUBLES):
        to_a, to_b = load(distances, first + x, DOUBLES), load(distances, second + x, DOUBLES)
        vector = union_distances(method, coefficients, to_a, to_b, load(sizes, x, DOUBLES))
        store(distances, first + x, vector)
    for x in range(whole, len(sizes)):
        one, other = load(distances, first + x, 1), load(distances, second + x, 1)
        single = union_distances(method, coefficients, one, other, load(sizes, x, 1))
        store(distances, first + x, single)
    put(matrix.logged_pairs, 2 * done, a)
    put(matrix.logged_pairs, 2 * done + 1, b)
    for i in range(3):
        put(matrix.logged_coefficients, 3 * done + i, coefficients[i])
    put(sizes, a, item(sizes, a) + item(sizes, b))
    put(matrix.applied, a, done + 1)


@kernel
def _all_nearest(
    matrix: StoredMatrix, neighbours: np.ndarray, distances: np.ndarray, start: int, stop: int
) -> None:
    for a in range(start, stop):
        neighbours[a], distances[a] = argmin(matrix.distances, matrix.starts[a], len(matrix.sizes))


@kernel
def _compact(matrix: StoredMatrix, active: np.ndarray, done: int, start: int, stop: int) -> None:
    """Bring the rows `active[start:stop]` up to date, and keep only their `active` columns."""
    for row in active[start:stop]:
        _catch_up(matrix, row, done)
        at = item(matrix.starts, row)
        for column in range(len(active)):
            put(matrix.distances, at + column, item(matrix.distances, at + item(active, column)))
