"""2-means on sparse rows, one group at a time. Its work follows the group's stored values."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastcluster_engine.kernels.cpu.halving.centre_update import (
    Walk,
    advance_together,
    make_walk,
    weights_of,
)
from fastcluster_engine.kernels.cpu.halving.groups import PASSES, by_cost, list_by_group
from fastcluster_engine.kernels.cpu.sparse.distances import measure_rows
from fastcluster_engine.kernels.cpu.sparse.group import ROW_COST, VALUE_COST, Group, Scratch
from fastcluster_engine.kernels.cpu.sparse.points import Points
from fastcluster_engine.kernels.cpu.sparse.rows import SparseRows, entry_or
from fastcluster_engine.kernels.cpu.sparse.sums import move_rows
from fastcluster_engine.kernels.protocol.halving import Splits, TwoMeansOptions
from fastcluster_engine.kernels.runtime import pool
from fastcluster_engine.kernels.runtime.jit import kernel
from fastcluster_engine.kernels.runtime.parallel import parallel_reduce
from fastcluster_engine.kernels.runtime.simd import item, put

_UNEVEN = 0.6
"""Splits differ so much in their iterations that a thread should have several."""
_WORTH_KEEPING = 12
"""Stored values for each column, from which a group's sums are sooner kept than added up again.

Such a group is on all columns.
"""
_COUNTED = 256
"""Rows from which a group's values are counted."""


@kernel
def _spread(centres: np.ndarray, columns: np.ndarray, out: np.ndarray) -> None:
    for side in range(2):
        for j in range(centres.shape[1]):
            put(out, side * out.shape[1] + entry_or(columns, j, j), centres[side, j])


@kernel
def _label(members: np.ndarray, sides: np.ndarray, first: int, labels: np.ndarray) -> None:
    for place in range(len(members)):
        put(labels, item(members, place), first + item(sides, place))


@kernel
def _count_values(
    starts: np.ndarray, order: np.ndarray, edges: np.ndarray, out: np.ndarray
) -> None:
    """Estimate each group's stored values from some of its rows."""
    for g in range(len(out)):
        places = range(edges[g], edges[g + 1], (edges[g + 1] - edges[g]) // _COUNTED + 1)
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
            own = Scratch.of(rows.shape[1], depth)
        for g in some:
            if len(members := order[edges[g] : edges[g + 1]]):
                task(g, Group(rows, members, float(values[g]), own, threads))
        idle.append(own)

    large, rest = by_cost(costs, threads, _UNEVEN)
    run(large, threads)
    # Threads that mostly run Python would only wait for each other.
    busy = (costs[rest] + depth * rows.shape[1]) * PASSES > pool.WORTH_SHARING
    cuts = [*((place, place + 1) for place in range(busy.sum())), (busy.sum(), len(rest))]
    parallel_reduce(lambda _, start, stop: run(rest[start:stop].tolist(), 1), cuts, threads)


def sides(rows: SparseRows, groups: np.ndarray, centres: np.ndarray, threads: int) -> np.ndarray:
    """The labels of `HalvingKernels.halve`."""
    labels = np.full(len(groups), -1, np.int32)

    def task(g: int, group: Group) -> None:
        group.follow(centres[2 * g : 2 * g + 2], 0.0)
        _label(group.members, group.sides, 2 * g, labels)

    _each_group(rows, groups, len(centres) // 2, 0, threads, task)
    return labels


def split(
    rows: SparseRows,
    weights: np.ndarray | None,
    groups: np.ndarray,
    starts: np.ndarray,
    totals: Sequence[np.ndarray | None],
    rule: TwoMeansOptions,
    squares: np.ndarray,
    threads: int,
) -> Splits:
    """`HalvingKernels.split`. A half keeps its total if its values far outnumber the columns."""
    scale, (count, width) = rule.scale, (len(starts), rows.shape[1])
    splits = Splits(np.zeros((count, width), rule.dtype), np.zeros(count), [None] * count)

    def task(g: int, group: Group) -> None:
        pair, members = slice(2 * g, 2 * g + 2), group.members
        means, centres = group.narrow(starts[pair])
        factors = np.concatenate((group.narrowed(scale.factors[:-1]), scale.factors[-1:]))
        words = group.own.words[: 2 * scale.words * len(factors)].reshape(2, scale.words, -1)
        walk = make_walk(rule, words, factors, means, centres)
        _converge(group, weights, walk, factors, totals[g])
        _spread(centres, group.columns, splits.centres[pair])
        splits.weights[pair] = weights_of(walk)
        _label(members, group.sides, 2 * g, groups)
        dense = Points(centres, 1).dense._replace(values=splits.centres[pair])
        measure_rows(rows, members, dense, group.sides, squares, group.threads)
        if group.values >= _WORTH_KEEPING * width:
            splits.totals[pair] = words.copy()

    _each_group(rows, groups, count // 2, scale.words, threads, task)
    return splits


def _converge(
    group: Group, weights: np.ndarray | None, walk: Walk, factors: np.ndarray, total: Any
) -> None:
    """Alternate between moving the rows and the centres, from a sum of all rows if there is one."""
    ledger, before = (walk.words, group.slots, factors, walk.base), group.sides.copy()
    moves, iteration, going = group.follow(walk.centres, 0.0), 0, walk.limit > 0
    walk.words[:] = 0
    if total is not None:  # Only the rows of the smaller side need be added.
        seconds = int(np.count_nonzero(group.sides))
        before[:] = larger = int(2 * seconds > len(before))
        walk.words[larger, :, :-1] = group.narrowed(total[:, :-1])
        walk.words[larger, :, -1], moves = total[:, -1], min(seconds, len(before) - seconds)
    while True:
        if moves:
            labels = before, group.sides
            move_rows(group.rows, weights, labels, ledger, moves, group.threads, group.members)
            before[:] = group.sides
        if not going:
            return
        distance, going = advance_together(walk, iteration := iteration + 1, group.threads)
        moves = group.follow(walk.centres, distance)
