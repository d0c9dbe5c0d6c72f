"""Merging distinct rows of given sizes: in rounds while they pay, and then one pair at a time."""

from typing import Any

import numpy as np

from fastcluster_engine.algorithms.embedding import Embedding
from fastcluster_engine.algorithms.hierarchy.matrices import require_room
from fastcluster_engine.kernels.cpu import pool
from fastcluster_engine.kernels.cpu.scratch import aligned
from fastcluster_engine.kernels.cpu.target import DOUBLES, LANES
from fastcluster_engine.kernels.host.trees.clusters import (
    CENTROID,
    COMPLETE,
    MEDIAN,
    METHODS,
    MOST_MEMBERS,
    SINGLE,
    WARD,
    Centroids,
    Members,
)
from fastcluster_engine.kernels.host.trees.forest import Merges
from fastcluster_engine.kernels.host.trees.reciprocal import Lists, sweep
from fastcluster_engine.kernels.host.trees.scans import Matrix, Tiles, compact, fill_tiles
from fastcluster_engine.kernels.host.trees.sequential import follow_chain, merge_closest
from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.kernels.protocol.pairs import Metric, Points

_LISTED = 6
"""Candidates for a centroid: more would cost the host what they save the backend."""
_LISTED_ONCE = 24
"""Candidates for members, whose lists cannot be renewed."""
_FEW = 200
"""Clusters that the chain finishes sooner than rounds would."""
_WIDE = 4
"""With so many rows for each column, measuring a pair twice costs more than a matrix does."""
_SMALL_MATRIX = 2500
"""Rows whose matrix is no burden: 50 MB."""
_SLOW_SWEEP = 0.01
"""Sweeps end when one merges less than this share of the clusters."""
_ASKED_PER_MERGE, _LEAST_ASKED = 8, 128
"""A round renews only so many lists, or one cluster that is everybody's nearest would cost n^3."""
_ROUND_CYCLES, _ROUND_SCANS, _QUERY_SCANS = 1e6, 8, 1 / 8
"""A round's cost, in cycles and in the scans of which the chain needs three for each merge."""
_PATIENCE = 16
"""Rounds that may go by at a loss."""
_DEAD_SHARE, _SHORT_ROW = 0.5, 1000
"""A matrix is compacted each time that this share of its rows has merged, until they are short."""
_SPELL = 2**27
"""Values read between chances for Ctrl-C."""


def suits_matrix(n: int, d: int, method: int) -> bool:
    """Whether rows are so few, or so wide, that their whole matrix is small and is quickest."""
    return n <= _FEW or (method != SINGLE and n <= min(_WIDE * d, _SMALL_MATRIX))


def merge_centroids(kernels: Kernels, values: np.ndarray, sizes: np.ndarray, method: int) -> Merges:
    """All merges for a method that needs only centroids. Heights are squared gaps."""
    _move_to_origin(values)
    points = Points.of(values)
    if method == WARD:
        points.softness[:] /= sizes
    space = Centroids(method, sizes, values, points.softness, points.spreads)
    if method in (CENTROID, MEDIAN):
        found, gaps = kernels.neighbours(points, points, Metric.SQUARED, 1)
        return _closest_first(_tiles(space), values.size, found[:, 0], gaps[:, 0], looked=0)
    early, living = _rounds(kernels, space, points)
    rest = Centroids(method, *(array[living] for array in space[1:]))
    late = _chain(_tiles(rest), len(living), rest.values.size, len(living) - 1)
    return early.then(late.renamed(living))


def merge_members(
    kernels: Kernels, embedding: Embedding, sizes: np.ndarray, method: int, threads: int
) -> Merges:
    """All merges for a method that needs a matrix, which is made only for what one round leaves."""
    values = embedding.values
    n, room = len(values), 2 * _LISTED_ONCE * MOST_MEMBERS + DOUBLES
    members = np.full(n, -1), np.ones(n, np.int64), np.ones(n), np.empty(room, np.int64)
    space = Members(method, sizes, values, int(embedding.metric), *members, np.empty(room))
    lists, merges = _lists(n, _LISTED_ONCE), Merges.empty(n - 1)
    points = Points.of(values)
    found, gaps = kernels.neighbours(points, points, embedding.ranking, _LISTED_ONCE)
    _renew(lists, points.numbers, found, embedding.distances(gaps) / embedding.factor, 0)
    living, done = _sweeps(space, lists, points.numbers, merges, 0)
    require_room(int(sizes[living].sum()), METHODS[method], len(living) ** 2)

    living = living[np.argsort(-space.counts[living], kind="stable")]
    starts = np.append(0, np.cumsum(space.counts[living]))
    rows, member = np.empty(n, np.int64), living
    for depth in range(space.counts[living[0]]):
        rows[starts[: len(member)] + depth] = member
        member = space.following[member]
        member = member[member >= 0]
    shares = None if method == COMPLETE else space.shares[rows]
    matrix = kernels.group_distances(values[rows], starts, shares, embedding.metric)
    late = merge_matrix(matrix, sizes[living], method, threads)
    return merges.first(done).then(late.renamed(living))


def merge_matrix(matrix: np.ndarray, sizes: np.ndarray, method: int, threads: int) -> Merges:
    """All merges on a symmetric matrix, which is overwritten."""
    np.fill_diagonal(matrix, np.inf)
    n, names, merges = len(matrix), np.arange(len(matrix)), Merges.empty(0)
    log = np.empty((n, 2), np.int32), np.empty((n, 3))
    space = Matrix(method, sizes, matrix.ravel(), names * n, np.zeros(n, np.int64), *log)
    if method in (CENTROID, MEDIAN):
        return _closest_first(space, 8 * n, np.zeros(n), np.full(n, -np.inf), looked=-1)
    while n > _SHORT_ROW:
        some = _chain(space, n, 8 * n, count := int(n * _DEAD_SHARE))
        living = np.delete(np.arange(n), some.pairs[:, 1])
        space = _compacted(space, living, count, threads)
        merges, names, n = merges.then(some.renamed(names)), names[living], len(living)
    return merges.then(_chain(space, n, 8 * n, n - 1).renamed(names))


def _compacted(space: Matrix, living: np.ndarray, done: int, threads: int) -> Matrix:
    cuts = pool.spans(len(living), 4.0 * len(space.sizes), threads)
    pool.run(lambda _, *cut: compact(space, living, done, *cut), cuts, threads)
    seen = np.zeros(len(living), np.int64)
    return space._replace(sizes=space.sizes[living], starts=space.starts[living], seen=seen)


def _move_to_origin(values: np.ndarray) -> None:
    """Shift columns where that is exact (Sterbenz's lemma), so centroids keep their digits."""
    low, high = values.min(axis=0), values.max(axis=0)
    if (far := (2 * low >= high) & (low > 0) | (2 * high <= low) & (high < 0)).any():
        values -= low * far


def _rounds(kernels: Kernels, space: Centroids, points: Points) -> tuple[Merges, np.ndarray]:
    """The merges that rounds of reciprocal nearest neighbours make, and the clusters left."""
    n, d = space.values.shape
    lists, merges, done = _lists(n, _LISTED), Merges.empty(n - 1), 0
    living = asked = np.arange(n)
    debt = 0.0
    while len(living) > _FEW:
        if len(asked):
            near = kernels.neighbours(
                points.only(asked), points.only(living), Metric.SQUARED, _LISTED
            )
            _renew(lists, asked, *near, done)
        before = done
        living, done = _sweeps(space, lists, living, merges, done)
        overhead = _ROUND_SCANS + _ROUND_CYCLES * DOUBLES / (len(living) * (d + 8))
        debt = max(0, debt + 1 - 3 * (done - before) / (overhead + _QUERY_SCANS * len(asked)))
        if debt > _PATIENCE:
            break
        asked = living[lists.distances[living, 0] > lists.floors[living]]
        if len(asked) > (most := max(_LEAST_ASKED, _ASKED_PER_MERGE * (done - before))):
            asked = asked[np.argsort(lists.floors[asked], kind="stable")[:most]]
    return merges.first(done), living


def _lists(n: int, k: int) -> Lists:
    known = np.empty((n, k), np.int32), np.empty((n, k)), np.empty(n)
    scratch = np.empty(2 * k + DOUBLES, np.int64), np.empty(2 * k + DOUBLES)
    times = np.zeros(n, np.int32), np.zeros(n, np.int32)
    return Lists(np.arange(n, dtype=np.int32), *known, *times, *scratch)


def _renew(lists: Lists, clusters: np.ndarray, found: Any, distances: Any, done: int) -> None:
    lists.candidates[clusters], lists.distances[clusters] = found, distances
    lists.floors[clusters], lists.measured[clusters] = distances[:, -1], done


def _sweeps(
    space: Centroids | Members, lists: Lists, living: np.ndarray, merges: Merges, done: int
) -> tuple[np.ndarray, int]:
    """Merge what the lists can prove. Returns the clusters left, and how many merges are done."""
    step = max(1, _SPELL // (2**10 * space.values.shape[1]))
    while True:
        before = done
        for start in range(0, len(living), step):
            done = sweep(space, lists, living[start : start + step], merges, done)
        living = living[lists.parents[living] == living]
        if done - before < _SLOW_SWEEP * len(living):
            return living, done


def _tiles(centroids: Centroids) -> Tiles:
    n, d = centroids.values.shape
    tiles = aligned((-(-n // LANES), d + 2, LANES), np.float64)
    places = np.empty(n, np.int64), np.empty(n, np.int64)
    fill_tiles(space := Tiles(centroids, tiles, *places, aligned((n + LANES,), np.float64)))
    return space


def _chain(space: Tiles | Matrix, n: int, scanned: int, count: int) -> Merges:
    state = np.zeros(n, np.int64), np.full(n, np.inf), np.arange(n) == 0, np.ones(1, np.int64)
    return _run(follow_chain, space, state, scanned, count)


def _closest_first(
    space: Tiles | Matrix, scanned: int, partners: np.ndarray, distances: np.ndarray, looked: int
) -> Merges:
    n = len(partners)
    state = partners.astype(np.int64), distances.copy(), np.full(n, looked), np.zeros(n, np.int64)
    return _run(merge_closest, space, state, scanned, n - 1)


def _run(
    algorithm: Any, space: Any, state: tuple[np.ndarray, ...], scanned: int, count: int
) -> Merges:
    """Make `count` merges by a sequential algorithm, where a scan reads `scanned` values."""
    merges, done = Merges.empty(count), 0
    while done < count:
        done = algorithm(space, state, merges, done, 1 + _SPELL // scanned)
    return merges
