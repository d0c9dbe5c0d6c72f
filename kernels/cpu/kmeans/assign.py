"""The kernel that labels a run of rows: bounds, search and sums, fused a tile at a time."""

from typing import Any, NamedTuple

import numpy as np

from fastcluster_engine.kernels.cpu.distance.ahead import Stored, plan_fetches
from fastcluster_engine.kernels.cpu.distance.argmin import (
    certify,
    queue_doubts,
    resolve,
    score_band,
)
from fastcluster_engine.kernels.cpu.distance.argmin_scratch import (
    QUEUED,
    Band,
    Doubts,
    lay_out_band,
    lay_out_doubts,
)
from fastcluster_engine.kernels.cpu.distance.layout import PointLayout
from fastcluster_engine.kernels.cpu.distance.screens import load_tile
from fastcluster_engine.kernels.cpu.distance.tile import NUMBERED, Tile, clear_padding
from fastcluster_engine.kernels.cpu.kmeans.bounds import (
    CHUNK,
    Bounds,
    BoundsScratch,
    lay_out_bounds,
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
from fastcluster_engine.kernels.runtime.arena import moved, worker_arena
from fastcluster_engine.kernels.runtime.atomics import add_to
from fastcluster_engine.kernels.runtime.jit import device_function, inlined, jitable
from fastcluster_engine.kernels.runtime.simd import (
    bit_count,
    bits,
    convert,
    gather,
    iota,
    item,
    load,
    lowest_bit,
    minimum,
    put,
    splat,
    store,
)
from fastcluster_engine.kernels.runtime.spin_scheduler import load_args
from fastcluster_engine.kernels.runtime.target import LANES, PANEL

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
    stored: Stored
    """Where the rows that this pass reads are, if it is to fetch them while it scores others."""
    fresh: bool
    """Whether the rows have no labels or bounds yet."""
    costs: tuple[float, float]
    """The cycles to read a row, and to search a group for it."""
    shared: SharedSums
    memory: np.ndarray
    """Each worker's bytes for `lay_out_scratch`."""
    band_tiles: int
    counters: np.ndarray
    """int64 counts, in the order of an `AssignCounters`."""


@inlined
def _relabel(bounds: Bounds, own_sums: WorkerSums, waiting: int, row: int, label: int) -> int:
    before = item(bounds.labels, row)
    put(bounds.labels, row, label)
    return note_move(own_sums, waiting, row, before, label)


@jitable
def lay_out_scratch(
    at: int, width: int, places: int, groups: int, tiles: int
) -> tuple[BoundsScratch, Band, Doubts, int]:
    work, at = lay_out_bounds(at, groups)
    band, at = lay_out_band(at, width, places, groups, tiles)
    doubts, at = lay_out_doubts(at, places)
    return work, band, doubts, at


def assign(job: Any, worker: int, start: int, stop: int) -> None:
    """Label the rows `start:stop`, where `start` begins a tile.

    `present` and `doubtful` have a bit for each lane. Doubtful rows are queued for `resolve`, and
    rows that change label for `apply_moves`.
    """
    args = load_args(job)
    source, layout, screen, bounds = args.source, args.layout, args.screen, args.bounds
    width, groups, bounded = len(layout.origin), len(layout.edges) - 1, len(bounds.limits) > 0
    work, band, doubts, _ = lay_out_scratch(
        worker_arena(args.memory, worker), width, len(layout.order), groups, args.band_tiles
    )
    for t in range(band.tiles):
        clear_padding(moved(band.first.tile, t * band.tile_bytes), width)
    own_sums = open_worker_sums(args.shared, worker)
    prunes = not args.fresh and (args.cached or len(args.cache) == 0)  # Filling a cache needs all.
    unpruned = screened = groups_searched = rechecked = moves = waiting = queued = pairs = 0
    group_panels = len(layout.order) // (groups * PANEL)
    for first in range(start, stop, CHUNK):
        count = survivors = min(CHUNK, stop - first)
        keys = -1
        if prunes:
            survivors, needs = loosen(bounds, args.drifts, layout, work, first, first + count)
            count, keys = _choose_rows(
                source, bounds, layout, args.costs, work, first, count, survivors, needs
            )
        unpruned, whole = unpruned + survivors, keys < 0
        for at in range(0, count, LANES):
            t = at // LANES & (band.tiles - 1)
            if t == 0:
                tiles = min(band.tiles, (count - at + LANES - 1) // LANES)
                for i in range(tiles):
                    own, offset = moved(band.first, i * band.tile_bytes), at + i * LANES
                    needed = (1 << groups) - 1 if whole else item(work.needs, offset // LANES)
                    put(own.needed, 0, needed)
                    _number_rows(own.tile, work, keys, first, offset, count)
                    panels = bit_count(needed) * group_panels
                    plan_fetches(own.ahead, own.tile, args.stored, panels)
                    load_tile(screen, source, layout, args.cache, args.cached, own.tile)
                score_band(screen, layout, band, tiles)

            own, rows = moved(band.first, t * band.tile_bytes), min(LANES, count - at)
            present = (1 << rows) - 1
            doubtful = certify(screen.error_bound, own, present)
            if doubtful:
                order = own.order if band.tiles > 1 else layout.order
                edges = own.edges if band.tiles > 1 else layout.edges
                pairs = queue_doubts(source, order, edges, own, doubts, doubtful, queued, pairs)
                queued += bit_count(doubtful)
            screened += rows
            groups_searched += rows * bit_count(item(own.needed, 0))
            if bounded:
                tighten(bounds, work, own, whole, rows)
            lanes = present & ~doubtful
            if not args.fresh:
                lanes &= _changed(bounds.labels, own.tile, whole)
            elif not len(own_sums.words):
                store(bounds.labels, first + at, load(own.tile.words, 0, LANES))
                lanes = 0
            while lanes:
                lane, lanes = lowest_bit(lanes), lanes & (lanes - 1)
                row = item(own.tile.numbers, lane)
                if args.cached and len(own_sums.words):
                    prefetch_row(source, row)
                waiting = _relabel(bounds, own_sums, waiting, row, item(own.tile.words, lane))

            if queued and (max(pairs, queued) >= QUEUED or at + LANES >= count):
                resolve(source, args.centres, doubts, queued, pairs)
                if bounded:
                    tighten_rechecked(bounds, layout, doubts, pairs)
                for slot in range(queued):
                    row, label = item(doubts.rows, slot), item(doubts.winners, slot)
                    waiting = _relabel(bounds, own_sums, waiting, row, label)
                rechecked, queued, pairs = rechecked + pairs, 0, 0
            if waiting >= BATCH or at + LANES >= count:
                if len(own_sums.words):
                    apply_moves(source, own_sums, waiting)
                moves, waiting = moves + waiting, 0
    for field, count in enumerate((unpruned, screened, groups_searched, rechecked, moves)):
        add_to(args.counters, field, count)


@device_function
def _choose_rows(
    source: np.ndarray,
    bounds: Bounds,
    layout: PointLayout,
    costs: tuple[float, float],
    work: BoundsScratch,
    first: int,
    size: int,
    survivors: int,
    needs: int,
) -> tuple[int, int]:
    """How many rows of a loosened chunk to search, and where in `work.keys` they are listed.

    They are its survivors, sorted by the groups that they need. Where it is cheaper to search all
    rows in order, there is no list, and its place is -1.
    """
    (read_cost, group_cost), groups = costs, len(layout.edges) - 1
    all_rows = size * (_CONSECUTIVE + read_cost + groups * group_cost)
    fixed, each = survivors * (_SCATTERED + read_cost), group_cost + _SCATTERED_GROUP
    if fixed + needs * each >= all_rows:
        return size, -1
    count = list_survivors(source, bounds, layout, work, first, size)
    keys = sort_survivors(work, count, groups)
    # A tile searches every group that any of its rows needs.
    if fixed + unite_needs(work, keys, count) * LANES * each >= all_rows:
        return size, -1
    if count:
        store(work.keys, keys + count, splat(item(work.keys, keys + count - 1), NUMBERED))
    return count, keys


@inlined
def _number_rows(
    tile: Tile, work: BoundsScratch, keys: int, first: int, at: int, count: int
) -> None:
    """Give a tile the chosen rows of the chunk at `first`, starting with that numbered `at`."""
    if keys < 0:
        offsets = minimum(iota(NUMBERED) + at, count - 1)
    else:
        offsets = convert(load(work.keys, keys + at, NUMBERED), np.int32)
    store(tile.numbers, 0, convert(offsets, np.int64) + first)


@inlined
def _changed(labels: np.ndarray, tile: Tile, whole: bool) -> int:
    """The lanes of a certified tile whose winner is not their label."""
    if whole:
        before = load(labels, item(tile.numbers, 0), LANES)
    else:
        before = gather(labels, load(tile.numbers, 0, LANES))
    return bits(load(tile.words, 0, LANES) != before)
