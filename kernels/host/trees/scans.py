"""Finding one cluster's nearest by looking at all the others: on centroids, or on a matrix."""

from typing import Any, NamedTuple

import numpy as np

from fastcluster_engine.kernels.cpu.loads import address_of, prefetch
from fastcluster_engine.kernels.cpu.simd import (
    bits,
    item,
    lane,
    load,
    lowest_bit,
    minimum,
    put,
    splat,
    store,
)
from fastcluster_engine.kernels.cpu.target import LANES
from fastcluster_engine.kernels.host.trees.clusters import (
    AVERAGE,
    COMPLETE,
    WEIGHTED,
    Centroids,
    join,
    merged_distance,
    share_of,
)
from fastcluster_engine.kernels.jit import by_type, inlined, kernel, part

_RUN = 16 * LANES
"""Values between looks at the least so far."""
_WORTH_FETCHING = 32
"""A row that missed a merge for every so many entries is fetched in order, before it is read."""
_SQUARE = 32
"""The side of a block of the matrix that is transposed within the cache."""


class Tiles(NamedTuple):
    """Centroids, with the living ones also packed into the first lanes of tiles."""

    centroids: Centroids
    tiles: np.ndarray
    """(m / LANES, d + 2, LANES): each centroid, its softness and its spread, infinite if unused."""
    clusters: np.ndarray
    """By place."""
    places: np.ndarray
    """By cluster."""
    row: np.ndarray


class Matrix(NamedTuple):
    """A square matrix of distances with an infinite diagonal, whose columns are never walked.

    A row catches up with the merges that it has missed when it is next read. Lance and Williams's
    formula needs only the row's own entries for that, and gives the bits of an update at the time.
    """

    method: int
    sizes: np.ndarray
    distances: np.ndarray
    """Flat."""
    starts: np.ndarray
    """Where each row is."""
    seen: np.ndarray
    """How many merges each row has caught up with."""
    pairs: np.ndarray
    """(m, 2) int32: the merges."""
    terms: np.ndarray
    """(m, 3): each merge's two shares, or under Ward's method sizes, and its height."""


@part
def least(values: np.ndarray, start: int, count: int) -> tuple[int, float]:
    """The first least of `count` values from `start`: its offset, and itself."""
    whole, best, at = count & -LANES, np.inf, 0
    for first in range(0, whole, _RUN):
        low = splat(np.inf, LANES)
        for i in range(first, min(first + _RUN, whole), LANES):
            low = minimum(load(values, start + i, LANES), low)
        while bits(low < best):
            best, at = lane(low, lowest_bit(bits(low < best))), first
    for i in range(whole, count):
        if item(values, start + i) < best:
            best, at = item(values, start + i), i
    while at < whole and not bits(load(values, start + at, LANES) == best):
        at += LANES
    while item(values, start + at) != best:
        at += 1
    return at, best


@inlined
def _place(space: Tiles, cluster: int, place: int) -> None:
    centroids, tile, i = space.centroids, place // LANES, place % LANES
    width = centroids.values.shape[1]
    for j in range(width):
        space.tiles[tile, j, i] = centroids.values[cluster, j]
    space.tiles[tile, width, i] = centroids.softness[cluster]
    space.tiles[tile, width + 1, i] = centroids.spreads[cluster]
    space.clusters[place], space.places[cluster] = cluster, place


@kernel
def fill_tiles(space: Tiles) -> None:
    """Pack every centroid."""
    for cluster in range(len(space.places)):
        _place(space, cluster, cluster)


def _nearest_in_tiles(space: Tiles, a: int, done: int) -> tuple[int, float]:
    centroids, count = space.centroids, len(space.places) - done
    width = centroids.values.shape[1]
    for first in range(0, count, LANES):
        gap, at = splat(0.0, LANES), first * (width + 2)
        for j in range(width):
            column = load(space.tiles, at + j * LANES, LANES)
            difference = column - item(centroids.values, a * width + j)
            gap += difference * difference
        softness = load(space.tiles, at + width * LANES, LANES) + item(centroids.softness, a)
        spread = load(space.tiles, at + (width + 1) * LANES, LANES) + item(centroids.spreads, a)
        store(space.row, first, (gap + spread) / softness)
    space.row[space.places[a]] = np.inf
    place, distance = least(space.row, 0, count)
    return space.clusters[place], distance


def _merge_in_tiles(space: Tiles, a: int, b: int, height: float, done: int) -> None:
    join(space.centroids, a, b)
    _place(space, space.clusters[len(space.places) - done - 1], space.places[b])
    _place(space, a, space.places[a])


@inlined
def _combine(method: int, to_a: float, to_b: float, terms: Any, at: int, size: float) -> float:
    a, b = item(terms, 3 * at), item(terms, 3 * at + 1)
    if method == AVERAGE:
        return a * to_a + b * to_b
    return merged_distance(method, to_a, to_b, item(terms, 3 * at + 2), a, b, size)


@inlined
def _replay(space: Matrix, method: int, row: int, done: int) -> None:
    matrix, start, size = space.distances, space.starts[row], space.sizes[row]
    for at in range(space.seen[row], done):
        a, b = start + item(space.pairs, 2 * at), start + item(space.pairs, 2 * at + 1)
        put(matrix, a, _combine(method, item(matrix, a), item(matrix, b), space.terms, at, size))
        put(matrix, b, np.inf)


@part
def _catch_up(space: Matrix, row: int, done: int) -> None:
    start, width = space.starts[row], len(space.sizes)
    if done - space.seen[row] > width // _WORTH_FETCHING:
        for at in range(start, start + width, 8):
            prefetch(address_of(space.distances, at))
    # The usual methods get loops of their own, with the choice of formula compiled out.
    if AVERAGE <= space.method <= WEIGHTED:
        _replay(space, AVERAGE, row, done)
    elif space.method == COMPLETE:
        _replay(space, COMPLETE, row, done)
    else:
        _replay(space, space.method, row, done)
    space.seen[row] = done


def _nearest_in_matrix(space: Matrix, a: int, done: int) -> tuple[int, float]:
    _catch_up(space, a, done)
    return least(space.distances, space.starts[a], len(space.sizes))


@inlined
def _unite(space: Matrix, method: int, a: int, b: int, done: int) -> None:
    mine, theirs = space.distances[space.starts[a] :], space.distances[space.starts[b] :]
    sizes = space.sizes
    terms = space.terms[done, 0], space.terms[done, 1], space.terms[done, 2]
    for x in range(len(sizes)):
        if method == AVERAGE:
            mine[x] = terms[0] * mine[x] + terms[1] * theirs[x]
        else:
            mine[x] = merged_distance(method, mine[x], theirs[x], terms[2], *terms[:2], sizes[x])
    mine[a] = mine[b] = np.inf


def _merge_in_matrix(space: Matrix, a: int, b: int, height: float, done: int) -> None:
    _catch_up(space, a, done)
    _catch_up(space, b, done)
    size, other, averages = space.sizes[a], space.sizes[b], AVERAGE <= space.method <= WEIGHTED
    space.pairs[done, 0], space.pairs[done, 1], space.terms[done, 2] = a, b, height
    space.terms[done, 0] = share_of(space.method, size, other) if averages else size
    space.terms[done, 1] = share_of(space.method, other, size) if averages else other
    if averages:
        _unite(space, AVERAGE, a, b, done)
    else:
        _unite(space, space.method, a, b, done)
    space.sizes[a], space.seen[a] = size + other, done + 1


nearest = by_type({Tiles: _nearest_in_tiles, Matrix: _nearest_in_matrix})
"""`nearest(space, a, done)` is a's nearest cluster and its distance, after `done` merges."""
merge = by_type({Tiles: _merge_in_tiles, Matrix: _merge_in_matrix})
"""`merge(space, a, b, height, done)` makes a the union of both, and b no cluster."""


@kernel
def compact(space: Matrix, living: np.ndarray, done: int, start: int, stop: int) -> None:
    """Bring the rows `living[start:stop]` up to date, and keep only their `living` columns."""
    for row in living[start:stop]:
        _catch_up(space, row, done)
        at = space.starts[row]
        for column in range(len(living)):
            put(space.distances, at + column, item(space.distances, at + item(living, column)))


@kernel
def mirror(matrix: np.ndarray, start: int, stop: int) -> None:
    """Overwrite the rows `start:stop`, left of the diagonal, with the upper triangle's entries."""
    n = len(matrix)
    for top in range(start, stop, _SQUARE):
        for left in range(0, min(top + _SQUARE, stop), _SQUARE):
            for i in range(top, min(top + _SQUARE, stop)):
                for j in range(left, min(left + _SQUARE, i)):
                    put(matrix, i * n + j, item(matrix, j * n + i))
