"""2-means on sparse rows, one group at a time. Its work follows the group's stored values."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastcluster_engine.kernels.cpu.sparse.distances import measure_rows
from fastcluster_engine.kernels.cpu.sparse.points import PackedPoints
from fastcluster_engine.kernels.cpu.sparse.rows import SparseRows
from fastcluster_engine.kernels.cpu.sparse.sides import ROW_COST, VALUE_COST, Group, GroupScratch
from fastcluster_engine.kernels.cpu.sparse.sums import SlottedSums, move_rows
from fastcluster_engine.kernels.cpu.two_means.centre_update import (
    CentrePairs,
    make_pairs,
    pair_weights,
    update_pair,
)
from fastcluster_engine.kernels.cpu.two_means.schedule import TYPICAL_PASSES, by_cost, list_by_group
from fastcluster_engine.kernels.generic.groups import alternate
from fastcluster_engine.kernels.protocol.groups import GroupClusters, Groups, LloydOptions
from fastcluster_engine.kernels.runtime import pool
from fastcluster_engine.kernels.runtime.jit import kernel
from fastcluster_engine.kernels.runtime.parallel import parallel_reduce

# Speed knobs.
_MAX_IMBALANCE = 0.6
"""For `by_cost`. Groups differ widely in their iterations, so a thread should have several."""
_MIN_KEPT_VALUES_PER_COLUMN = 12
"""A group with 12 stored values a column hands its sums to its children, which saves 23% of
bisecting 30,000 documents into 16 clusters (0.14 s). Such sums have all columns, so this must be
above `sides._MAX_NARROWED_VALUES_PER_COLUMN`."""
_SAMPLED_ROWS = 256
"""A group's stored values are estimated from this many of its rows."""


@kernel
def _count_values(
    starts: np.ndarray, order: np.ndarray, edges: np.ndarray, out: np.ndarray
) -> None:
    """Estimate each group's stored values from some of its rows."""
    for g in range(len(out)):
        places = range(edges[g], edges[g + 1], (edges[g + 1] - edges[g]) // _SAMPLED_ROWS + 1)
        for place in places:
            values = starts[order[place] + 1] - starts[order[place]]
            out[g] += values * (edges[g + 1] - edges[g]) / len(places)


def _each_group(
    rows: SparseRows,
    groups: np.ndarray,
    count: int,
    depth: int,
    threads: int,
    task: Callable[[int, Group], None],
) -> None:
    """`task(g, group)` for each of the groups that have rows. Their sums have `depth` words."""
    order, edges = list_by_group(groups, count)
    _count_values(rows.stored.starts, order, edges, values := np.zeros(count))
    costs, idle = (edges[1:] - edges[:-1]) * ROW_COST + values * VALUE_COST, rows.idle[depth]

    def run(some: list[int], threads: int) -> None:
        try:
            own = idle.pop()
        except IndexError:
            own = GroupScratch.of(rows.shape[1], depth)
        for g in some:
            if len(members := order[edges[g] : edges[g + 1]]):
                task(g, Group(rows, members, float(values[g]), own, threads))
        idle.append(own)

    large, rest = by_cost(costs, threads, _MAX_IMBALANCE)
    run(large, threads)
    # Threads that mostly run Python would only wait for each other.
    busy = (costs[rest] + depth * rows.shape[1]) * TYPICAL_PASSES > pool.WORTH_SHARING
    cuts = [*((place, place + 1) for place in range(busy.sum())), (busy.sum(), len(rest))]
    parallel_reduce(lambda _, start, stop: run(rest[start:stop].tolist(), 1), cuts, threads)


def sides(rows: SparseRows, groups: np.ndarray, centres: np.ndarray, threads: int) -> np.ndarray:
    """The labels of `GroupKernels.assign_groups` for k = 2."""
    labels = np.full(len(groups), -1, np.int32)

    def task(g: int, group: Group) -> None:
        group.follow(centres[2 * g : 2 * g + 2], 0.0)
        labels[group.members] = 2 * g + group.sides

    _each_group(rows, groups, len(centres) // 2, 0, threads, task)
    return labels


def two_means(
    rows: SparseRows,
    weights: np.ndarray | None,
    groups: Groups,
    starts: np.ndarray,
    options: LloydOptions,
    threads: int,
) -> GroupClusters:
    """`GroupKernels.lloyd_groups` for k = 2."""
    scale, count, width = options.scale, 2 * len(starts), rows.shape[1]
    found = GroupClusters(np.zeros((count, width), options.dtype), np.zeros(count), [None] * count)

    def task(g: int, group: Group) -> None:
        pair, members = slice(2 * g, 2 * g + 2), group.members
        means, centres = group.narrow(starts[g])
        factors = np.concatenate((group.narrowed(scale.factors[:-1]), scale.factors[-1:]))
        words = group.own.words[: 2 * scale.words * len(factors)].reshape(2, scale.words, -1)
        pairs = make_pairs(options, words, factors, means, centres)
        _converge(group, weights, pairs, factors, groups.totals[g])
        for centre, out in zip(centres, found.centres[pair], strict=True):
            out[group.columns if len(group.columns) else slice(None)] = centre
        found.weights[pair] = pair_weights(pairs)
        groups.labels[members] = 2 * g + group.sides
        dense = PackedPoints(centres, 1).dense._replace(values=found.centres[pair])
        measure_rows(rows, members, dense, group.sides, groups.squares, group.threads)
        if group.values >= _MIN_KEPT_VALUES_PER_COLUMN * width:
            found.totals[pair] = words.copy()

    _each_group(rows, groups.labels, len(starts), scale.words, threads, task)
    return found


def _converge(
    group: Group, weights: np.ndarray | None, pairs: CentrePairs, factors: np.ndarray, total: Any
) -> None:
    """Alternate between moving the rows and the centres, from a sum of all rows if there is one."""
    sums = SlottedSums(pairs.words, slots=group.slots, factors=factors, base=pairs.base)
    before = group.sides.copy()

    def move(count: int) -> None:
        if count:
            labels = before, group.sides
            move_rows(group.rows, weights, labels, sums, count, group.threads, group.members)
            before[:] = group.sides

    moves = group.follow(pairs.centres, 0.0)
    pairs.words[:] = 0
    if total is not None:  # Only the rows of the smaller side need be added.
        seconds = int(np.count_nonzero(group.sides))
        before[:] = larger = int(2 * seconds > len(before))
        pairs.words[larger, :, :-1] = group.narrowed(total[:, :-1])
        pairs.words[larger, :, -1], moves = total[:, -1], min(seconds, len(before) - seconds)
    move(moves)
    alternate(
        lambda iteration: update_pair(pairs, 0, iteration),
        lambda distance: move(group.follow(pairs.centres, distance)),
        pairs.max_iter,
    )
