"""Finding one cluster's nearest in its row of a matrix of distances."""

from functools import partial
from typing import NamedTuple

import numpy as np

from fastcluster_engine.algorithms.distances.argmin import least
from fastcluster_engine.algorithms.hierarchy.clusters import merged_distances, terms_of
from fastcluster_engine.kernels.runtime.jit import device_function, inlined, kernel
from fastcluster_engine.kernels.runtime.loads import address_of, prefetch
from fastcluster_engine.kernels.runtime.parallel import parallel_for
from fastcluster_engine.kernels.runtime.simd import item, load, put, store
from fastcluster_engine.kernels.runtime.target import DOUBLES

UNIT = 2.0**-12
"""The size of one row. Only ratios matter, and small sizes keep Ward's formula from overflow."""
_CACHED = 1000
"""Rows of a matrix that is small enough for its columns to be walked."""
_WORTH_FETCHING = 32
"""A row that missed a merge for every so many entries is fetched in order, before it is read."""


class Matrix(NamedTuple):
    """A symmetric matrix with an infinite diagonal, for any method but single linkage.

    A merge writes only its union's row. Another row catches up when it is next read: in a small
    matrix from the unions' rows, and in a large one by Lance and Williams's formula on its own
    entries, which gives the same bits.
    """

    method: int
    sizes: np.ndarray
    distances: np.ndarray
    starts: np.ndarray
    """Where each row is in `distances`."""
    seen: np.ndarray
    """How many merges each row has caught up with."""
    pairs: np.ndarray
    """(m, 2) int32: the merges."""
    terms: np.ndarray
    """(m, 3): what `merged_distances` needs of each."""

    @classmethod
    def of(cls, method: int, sizes: np.ndarray, distances: np.ndarray) -> "Matrix":
        """Take over a square matrix, between clusters of these sizes."""
        n = len(sizes)
        np.fill_diagonal(distances, np.inf)
        log = np.zeros(n, np.int64), np.empty((n, 2), np.int32), np.empty((n, 3))
        return cls(method, sizes * UNIT, distances, np.arange(0, n * n, n), *log)

    @property
    def scanned(self) -> int:
        """About how many values' worth of work a scan is, with its catching up."""
        return 8 * len(self.sizes)

    def nearest(self, threads: int | None) -> tuple[np.ndarray, np.ndarray]:
        """Each cluster's nearest and its distance, before any merge."""
        n = len(self.sizes)
        found = np.empty(n, np.int64), np.empty(n)
        parallel_for(partial(look, self, *found), range(n), n, threads)
        return found

    def only(self, living: np.ndarray, done: int, threads: int | None) -> "Matrix":
        """The same memory, with only the `living` rows and columns, after `done` merges."""
        parallel_for(
            partial(_compact, self, living, done), range(len(living)), 4 * len(self.sizes), threads
        )
        seen = np.zeros(len(living), np.int64)
        return self._replace(sizes=self.sizes[living], starts=self.starts[living], seen=seen)


@device_function
def _replay(space: Matrix, row: int, done: int) -> None:
    matrix, start, width = space.distances, item(space.starts, row), len(space.sizes)
    if done - item(space.seen, row) > width // _WORTH_FETCHING:
        for at in range(start, start + width, 8):
            prefetch(address_of(matrix, at))
    size, log = load(space.sizes, row, 1), space.terms
    for at in range(item(space.seen, row), done):
        a, b = start + item(space.pairs, 2 * at), start + item(space.pairs, 2 * at + 1)
        terms = item(log, 3 * at), item(log, 3 * at + 1), item(log, 3 * at + 2)
        to_a, to_b = load(matrix, a, 1), load(matrix, b, 1)
        store(matrix, a, merged_distances(space.method, terms, to_a, to_b, size))
        put(matrix, b, np.inf)


@inlined
def _catch_up(space: Matrix, row: int, done: int) -> None:
    matrix, start = space.distances, item(space.starts, row)
    if len(matrix) > _CACHED:
        _replay(space, row, done)
    else:
        for at in range(item(space.seen, row), done):
            a, b = item(space.pairs, 2 * at), item(space.pairs, 2 * at + 1)
            put(matrix, start + a, item(matrix, item(space.starts, a) + row))
            put(matrix, start + b, np.inf)
    put(space.seen, row, done)


def nearest_in_matrix(space: Matrix, a: int, done: int) -> tuple[int, float]:
    _catch_up(space, a, done)
    return least(space.distances, item(space.starts, a), len(space.sizes))


def merge_in_matrix(space: Matrix, a: int, b: int, height: float, done: int) -> None:
    _catch_up(space, a, done)
    _catch_up(space, b, done)
    method, sizes, matrix = space.method, space.sizes, space.distances
    terms = terms_of(method, item(sizes, a), item(sizes, b), height)
    first, second, whole = item(space.starts, a), item(space.starts, b), len(sizes) & -DOUBLES
    for x in range(0, whole, DOUBLES):
        to_a, to_b = load(matrix, first + x, DOUBLES), load(matrix, second + x, DOUBLES)
        merged = merged_distances(method, terms, to_a, to_b, load(sizes, x, DOUBLES))
        store(matrix, first + x, merged)
    for x in range(whole, len(sizes)):
        one, other = load(matrix, first + x, 1), load(matrix, second + x, 1)
        store(matrix, first + x, merged_distances(method, terms, one, other, load(sizes, x, 1)))
    put(space.pairs, 2 * done, a)
    put(space.pairs, 2 * done + 1, b)
    for i in range(3):
        put(space.terms, 3 * done + i, terms[i])
    put(sizes, a, item(sizes, a) + item(sizes, b))
    put(space.seen, a, done + 1)


@kernel
def look(space: Matrix, found: np.ndarray, distances: np.ndarray, start: int, stop: int) -> None:
    """Set the nearest of the clusters `start:stop`, and its distance, before any merge."""
    for a in range(start, stop):
        found[a], distances[a] = least(space.distances, item(space.starts, a), len(space.sizes))


@kernel
def _compact(space: Matrix, living: np.ndarray, done: int, start: int, stop: int) -> None:
    """Bring the rows `living[start:stop]` up to date, and keep only their `living` columns."""
    for row in living[start:stop]:
        _replay(space, row, done)  # Other rows may have been compacted already.
        at = item(space.starts, row)
        for column in range(len(living)):
            put(space.distances, at + column, item(space.distances, at + item(living, column)))
