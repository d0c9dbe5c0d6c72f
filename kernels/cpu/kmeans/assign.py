"""The kernel that labels a run of rows: bounds, search and sums, fused a tile at a time."""

from typing import Any, NamedTuple

import numpy as np

from fastcluster_engine.kernels.cpu.distance.argmin import queue_doubts, resolve, screen_tile
from fastcluster_engine.kernels.cpu.distance.argmin_scratch import (
    CHUNK,
    QUEUED,
    ArgminScratch,
    open_scratch,
)
from fastcluster_engine.kernels.cpu.distance.layout import PointLayout
from fastcluster_engine.kernels.cpu.distance.screens import load_tile
from fastcluster_engine.kernels.cpu.kmeans.bounds import (
    Bounds,
    list_survivors,
    loosen,
    sort_survivors,
    tighten,
    tighten_rechecked,
    unite_needs,
)
from fastcluster_engine.kernels.cpu.kmeans.sums import (
    BATCH,
    SharedSums,
    WorkerSums,
    apply_moves,
    note_move,
    open_worker_sums,
)
from fastcluster_engine.kernels.cpu.rows.row_reader import prefetch_row
from fastcluster_engine.kernels.runtime.atomics import add_to
from fastcluster_engine.kernels.runtime.jit import inlined
from fastcluster_engine.kernels.runtime.simd import (
    bit_count,
    bits,
    gather,
    item,
    load,
    lowest_bit,
    put,
    store,
)
from fastcluster_engine.kernels.runtime.spin_scheduler import load_args
from fastcluster_engine.kernels.runtime.target import LANES

_SCATTERED, _CONSECUTIVE = 17.0, 8.0
"""Cycles of bookkeeping for a row in a tile of survivors, and in a tile of consecutive rows."""
_SCATTERED_GROUP = 1.5
"""More, for each group that a survivor searches."""


class AssignArgs(NamedTuple):
    """The arguments of `assign`. It updates the bounds and the sums, unless they are empty."""

    source: np.ndarray
    centres: np.ndarray
    layout: PointLayout
    screen: Any
    drifts: np.ndarray
    bounds: Bounds
    cache: np.ndarray
    """Quantised rows, or empty. This pass reads them if `cached`, and otherwise writes them."""
    cached: bool
    fresh: bool
    """Whether the rows have no labels or bounds yet."""
    costs: tuple[float, float]
    """The cycles to read a row, and to search a group for it."""
    shared: SharedSums
    memory: np.ndarray
    counters: np.ndarray
    """int64 counts, in the order of an `AssignCounters`."""


@inlined
def _relabel(bounds: Bounds, own_sums: WorkerSums, waiting: int, row: int, label: int) -> int:
    before = item(bounds.labels, row)
    put(bounds.labels, row, label)
    return note_move(own_sums, waiting, row, before, label)


def assign(job: Any, worker: int, start: int, stop: int) -> None:
    """Label the rows `start:stop`, where `start` begins a tile.

    `needed` has a bit for each group; `present`, `doubtful` and `certain` have one for each lane.
    Doubtful rows are queued for `resolve`, and rows that change label for `apply_moves`.
    """
    args = load_args(job)
    source, layout, screen, bounds = args.source, args.layout, args.screen, args.bounds
    groups, bounded = len(layout.edges) - 1, len(bounds.limits) > 0
    work = open_scratch(args.memory, worker, len(layout.origin), len(layout.order), groups)
    own_sums = open_worker_sums(args.shared, worker)
    unpruned = screened = groups_searched = rechecked = moves = waiting = doubts = pairs = 0
    for first in range(start, stop, CHUNK):
        count, survivors, whole = _choose_rows(args, work, first, min(CHUNK, stop - first))
        unpruned += survivors
        for at in range(0, count, LANES):
            rows = min(LANES, count - at)
            present = (1 << rows) - 1
            needed = (1 << groups) - 1 if whole else np.int64(item(work.needs, at // LANES))
            load_tile(screen, source, layout, args.cache, args.cached, work.tile, at, count)
            doubtful = screen_tile(screen, layout, work, needed, present)
            if doubtful:
                pairs = queue_doubts(source, layout, work, at, needed, doubtful, doubts, pairs)
                doubts += bit_count(doubtful)
            screened, groups_searched = screened + rows, groups_searched + rows * bit_count(needed)
            if bounded:
                tighten(bounds, work, at, needed, whole, rows)
            certain = present & ~doubtful
            waiting = _relabel_tile(args, work, own_sums, waiting, first, at, whole, certain)

            if doubts and (max(pairs, doubts) >= QUEUED or at + LANES >= count):
                resolve(source, args.centres, work, doubts, pairs)
                if bounded:
                    tighten_rechecked(bounds, layout, work, pairs)
                for slot in range(doubts):
                    row, label = item(work.doubts, slot), item(work.winners, slot)
                    waiting = _relabel(bounds, own_sums, waiting, row, label)
                rechecked, doubts, pairs = rechecked + pairs, 0, 0
            if waiting >= BATCH or at + LANES >= count:
                if len(own_sums.words):
                    apply_moves(source, own_sums, waiting)
                moves, waiting = moves + waiting, 0
    for field, count in enumerate((unpruned, screened, groups_searched, rechecked, moves)):
        add_to(args.counters, field, count)


@inlined
def _choose_rows(
    args: AssignArgs, work: ArgminScratch, first: int, size: int
) -> tuple[int, int, bool]:
    """List the rows of a chunk to search in `work.tile.numbers`, padded to whole tiles.

    They are those that survive their bounds, sorted by the groups that they need; or all, where
    that is cheaper. Returns their count, the survivors' count, and whether they are all.
    """
    layout, bounds, (read_cost, group_cost) = args.layout, args.bounds, args.costs
    count, survivors, whole, keys, groups = size, size, True, 0, len(layout.edges) - 1
    if not args.fresh and (args.cached or len(args.cache) == 0):  # Filling the cache needs all.
        survivors, needs = loosen(bounds, args.drifts, layout, work, first, first + size)
        all_rows = size * (_CONSECUTIVE + read_cost + groups * group_cost)
        fixed, each = survivors * (_SCATTERED + read_cost), group_cost + _SCATTERED_GROUP
        if fixed + needs * each < all_rows:
            survivors = list_survivors(args.source, bounds, layout, work, first, size)
            keys = sort_survivors(work, survivors, groups)
            # A tile searches every group that any of its rows needs.
            if fixed + unite_needs(work, keys, survivors) * LANES * each < all_rows:
                count, whole = survivors, False
    numbers = work.tile.numbers
    for i in range(count):
        put(numbers, i, first + (i if whole else item(work.keys, keys + i) & 0xFFFFFFFF))
    for i in range(count, (count + LANES - 1) & -LANES):
        put(numbers, i, item(numbers, count - 1))
    return count, survivors, whole


@inlined
def _relabel_tile(
    args: AssignArgs,
    work: ArgminScratch,
    own_sums: WorkerSums,
    waiting: int,
    first: int,
    at: int,
    whole: bool,
    lanes: int,
) -> int:
    """Give these lanes the labels that the screen certified. Returns the moves now waiting."""
    bounds, tile, summing = args.bounds, work.tile, len(own_sums.words) > 0
    labels = load(tile.words, 0, LANES)
    if args.fresh and not summing:
        store(bounds.labels, first + at, labels)
        return waiting
    if whole and not args.fresh:
        lanes &= bits(labels != load(bounds.labels, first + at, LANES))
    elif not args.fresh:
        lanes &= bits(labels != gather(bounds.labels, load(tile.numbers, at, LANES)))
    while lanes:
        lane, lanes = lowest_bit(lanes), lanes & (lanes - 1)
        row = item(tile.numbers, at + lane)
        if args.cached and summing:
            prefetch_row(args.source, row)
        waiting = _relabel(bounds, own_sums, waiting, row, item(tile.words, lane))
    return waiting
