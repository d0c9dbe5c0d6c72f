"""Merging distinct rows of given sizes: in rounds while they pay, and then one pair at a time."""

import numpy as np

from fastcluster_engine.algorithms.distances.metric_space import MetricSpace
from fastcluster_engine.algorithms.hierarchy.centroid_search import Tiles, scan_cycles
from fastcluster_engine.algorithms.hierarchy.clusters import (
    CENTROID,
    COMPLETE,
    MEDIAN,
    METHODS,
    WARD,
    Centroids,
    Members,
)
from fastcluster_engine.algorithms.hierarchy.matrices import require_room
from fastcluster_engine.algorithms.hierarchy.matrix_search import Matrix
from fastcluster_engine.algorithms.hierarchy.reciprocal import Lists, sweep
from fastcluster_engine.algorithms.hierarchy.sequential import by_chain, closest_first
from fastcluster_engine.algorithms.neighbours.union_find import Merges
from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.kernels.protocol.distance import Metric, Points

_LISTED = 6
"""Candidates for a centroid: more would cost the host what they save the backend."""
_LISTED_ONCE = 24
"""Candidates for members, whose lists cannot be renewed."""
_FEW = 200
"""Clusters that the chain finishes sooner than rounds would."""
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


def merge_centroids(kernels: Kernels, values: np.ndarray, sizes: np.ndarray, method: int) -> Merges:
    """All merges for a method that needs only centroids. Heights are squared gaps."""
    _move_to_origin(values)
    points = Points.of(values)
    if method == WARD:
        points.half_inverse_size[:] /= sizes
    space = Centroids(method, sizes, values, points.half_inverse_size, points.spreads)
    if method in (CENTROID, MEDIAN):
        found, gaps = kernels.neighbours(points, points, Metric.SQUARED, 1)
        return closest_first(Tiles.of(space), len(sizes) - 1, found[:, 0], gaps[:, 0])
    early, living = _rounds(kernels, space, points)
    rest = Centroids(method, *(array[living] for array in space[1:]))
    late = by_chain(Tiles.of(rest), len(living) - 1)
    return early.then(late.renamed(living))


def merge_members(
    kernels: Kernels, embedding: MetricSpace, sizes: np.ndarray, method: int, threads: int | None
) -> Merges:
    """All merges for a method that needs a matrix, which is made only for what one round leaves."""
    values, n = embedding.values, len(sizes)
    space = Members.of(method, sizes, values, embedding.metric, 2 * _LISTED_ONCE)
    lists, merges = Lists.empty(n, _LISTED_ONCE), Merges.empty(n - 1)
    points = Points.of(values)
    found, gaps = kernels.neighbours(points, points, embedding.ranking, _LISTED_ONCE)
    lists.renew(points.numbers, found, embedding.distances(gaps) / embedding.factor, 0)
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


def merge_matrix(matrix: np.ndarray, sizes: np.ndarray, method: int, threads: int | None) -> Merges:
    """All merges on a symmetric matrix, which is overwritten. `method` is not single linkage."""
    space, names, merges = Matrix.of(method, sizes, matrix), np.arange(len(sizes)), Merges.empty(0)
    while True:
        n = len(names)
        count = n - 1 if n <= _SHORT_ROW else int(n * _DEAD_SHARE)
        if method in (CENTROID, MEDIAN):
            some = closest_first(space, count, *space.nearest(threads))
        else:
            some = by_chain(space, count)
        merges = merges.then(some.renamed(names))
        if count == n - 1:
            return merges
        living = np.delete(np.arange(n), some.pairs[:, 1])
        space, names = space.only(living, count, threads), names[living]


def _move_to_origin(values: np.ndarray) -> None:
    """Shift columns where that is exact (Sterbenz's lemma), so centroids keep their digits."""
    low, high = values.min(axis=0), values.max(axis=0)
    if (far := (2 * low >= high) & (low > 0) | (2 * high <= low) & (high < 0)).any():
        values -= low * far


def _rounds(kernels: Kernels, space: Centroids, points: Points) -> tuple[Merges, np.ndarray]:
    """The merges that rounds of reciprocal nearest neighbours make, and the clusters left."""
    n, d = space.values.shape
    lists, merges, done = Lists.empty(n, _LISTED), Merges.empty(n - 1), 0
    living = asked = np.arange(n)
    debt = 0.0
    while len(living) > _FEW:
        if len(asked):
            near = kernels.neighbours(
                points.only(asked), points.only(living), Metric.SQUARED, _LISTED
            )
            lists.renew(asked, *near, done)
        before = done
        living, done = _sweeps(space, lists, living, merges, done)
        overhead = _ROUND_SCANS + _ROUND_CYCLES / scan_cycles(len(living), d)
        debt = max(0, debt + 1 - 3 * (done - before) / (overhead + _QUERY_SCANS * len(asked)))
        if debt > _PATIENCE:
            break
        asked = living[lists.distances[living, 0] > lists.floors[living]]
        if len(asked) > (most := max(_LEAST_ASKED, _ASKED_PER_MERGE * (done - before))):
            asked = asked[np.argsort(lists.floors[asked], kind="stable")[:most]]
    return merges.first(done), living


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
