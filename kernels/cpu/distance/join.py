"""The radius reducer for all pairs of many rows: one limit, cells to skip, and bounded batches.

Each worker takes bands of queries until its list is full or it has worked for a while, and goes on
from there after the caller has had the lists. In a self-join a pair is met from the side whose
cell, or else whose number, is the lower.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fastcluster_engine.kernels.cpu.distance.band import BAND_ROWS, BAND_TILES, run_places
from fastcluster_engine.kernels.cpu.distance.cells import (
    Cells,
    end_within_reach,
    measure_centres,
    reach_of,
)
from fastcluster_engine.kernels.cpu.distance.layout import PointLayout
from fastcluster_engine.kernels.cpu.distance.partition import in_cells
from fastcluster_engine.kernels.cpu.distance.quantised_rows import NO_CACHE
from fastcluster_engine.kernels.cpu.distance.radius import RUN_PAIRS, lay_out_queue, set_cutoff
from fastcluster_engine.kernels.cpu.distance.screen_f32 import Float32Points
from fastcluster_engine.kernels.cpu.distance.screen_i8 import Int8Points
from fastcluster_engine.kernels.cpu.distance.screens import (
    load_tile,
    may_pay,
    pair_cost,
    recheck_cost,
    saving_over_float32,
    score_panel,
)
from fastcluster_engine.kernels.cpu.distance.tile import NUMBERED, Tile, clear_padding, list_hits
from fastcluster_engine.kernels.cpu.distance.top_k_points import KeyTerms, KnnPoints
from fastcluster_engine.kernels.cpu.rows.prepared import DenseRows
from fastcluster_engine.kernels.cpu.rows.row_reader import exact_sqdist
from fastcluster_engine.kernels.protocol.distance import Edges, Points
from fastcluster_engine.kernels.runtime import pool
from fastcluster_engine.kernels.runtime.arena import (
    arena_array,
    arena_per_worker,
    moved,
    worker_arena,
)
from fastcluster_engine.kernels.runtime.atomics import exchange, latest
from fastcluster_engine.kernels.runtime.jit import device_function, jitable, kernel
from fastcluster_engine.kernels.runtime.parallel import parallel_reduce
from fastcluster_engine.kernels.runtime.progress import advance
from fastcluster_engine.kernels.runtime.simd import bits, item, load, lowest_bit, put, splat, where
from fastcluster_engine.kernels.runtime.target import LANES, PANEL

# Speed knobs.
_MIN_CAPACITY = 2**17
"""A worker lists this many pairs in a batch, or its share of one for each row."""
_PROBE_CYCLES = 2_000_000
"""A worker's first turn, which shows whether the int8 screen pays."""
_MIXED = -(2**31)
"""The label of a cell whose points have several."""


class _Join(NamedTuple):
    source: np.ndarray
    numbers: np.ndarray
    """The queries, in the order of the search."""
    homes: np.ndarray
    """int32: in a self-join each one's cell, and otherwise -1."""
    query_labels: np.ndarray
    table: np.ndarray
    layout: PointLayout
    cells: Cells
    labels: np.ndarray
    cell_labels: np.ndarray
    limit: float
    taken: np.ndarray
    """(1,): the queries that workers have taken."""


class _Queries(NamedTuple):
    """Of one tile."""

    to_centres: np.ndarray
    labels: np.ndarray
    homes: np.ndarray


def join(queries: Points, points: Points | None, limit: float, threads: int) -> Iterator[Edges]:
    """`PairKernels.join`."""
    among, rows, n = points or queries, DenseRows(queries.values), len(queries.numbers)
    if not (n and len(among.numbers)):
        return
    packed = KnnPoints(among.values, KeyTerms.of(among), 1.0, threads)
    packed, order, homes = in_cells(rows, queries.numbers, packed, threads)
    layout, cells = packed.layout_and_cells
    job = _Join(
        source=rows.source,
        numbers=queries.numbers[order],
        homes=np.full(n, -1, np.int32) if points else homes[order],
        query_labels=queries.labels,
        table=among.values,
        layout=layout,
        cells=cells,
        labels=among.labels,
        cell_labels=np.empty(len(layout.edges) - 1, np.int32),
        limit=float(limit),
        taken=np.zeros(1, np.int64),
    )
    width, workers = rows.shape[1], min(threads, -(-n // BAND_ROWS))
    capacity = min(max(_MIN_CAPACITY, n // workers), n * len(layout.order)) + BAND_TILES * RUN_PAIRS
    arenas = [
        arena_per_worker(BAND_TILES, _lay_out, width, len(cells.layout.order))
        for _ in range(workers)
    ]
    cursors = np.full((workers, 2), -1)
    kind = Int8Points if may_pay(Int8Points, rows, n, len(among.numbers), False) else Float32Points
    turn, saving = _PROBE_CYCLES, 0.0

    def work(_: Any, worker: int, __: int) -> tuple[Edges, int, int]:
        first, second = np.empty((2, capacity), np.int32)
        out, costs = Edges(first, second, np.empty(capacity)), (LANES * pair, recheck_cost(rows))
        own = arenas[worker], cursors[worker], out
        count, scored, rechecked = _search(job, screen, NO_CACHE, costs, turn, *own)
        return Edges(*(part[:count] for part in out)), scored, rechecked - count

    while job.taken[0] < n or cursors[:, 0].max() >= 0:
        _label_cells(layout, among.labels, job.cell_labels)
        screen, pair = packed.screens[kind], pair_cost(kind, width)
        parts = parallel_reduce(work, [(i, i + 1) for i in range(workers)], workers)
        advance(int(job.taken[0]), n)
        for edges, scored, in_vain in parts:
            saving += saving_over_float32(Int8Points, rows, False, 0, scored * LANES, in_vain)
            yield edges
        kind, turn = kind if saving >= 0 else Float32Points, min(4 * turn, pool.LONGEST_TASK)


@kernel
def _label_cells(layout: PointLayout, labels: np.ndarray, out: np.ndarray) -> None:
    for cell in range(len(out)):
        label, begin = _MIXED, item(layout.edges, cell)
        for place in range(begin, item(layout.edges, cell + 1)):
            point = item(layout.order, place)
            if place == begin:
                label = item(labels, point)
            elif point >= 0 and item(labels, point) != label:
                label = _MIXED
                break
        put(out, cell, label)


@jitable
def _lay_out(at: int, width: int, centres: int) -> tuple[Tile, _Queries, np.ndarray, Any, int]:
    tile, hits, queue, at = lay_out_queue(at, width)
    to_centres, at = arena_array(at, (centres, LANES), np.float32)
    labels, at = arena_array(at, (LANES,), np.int32)
    homes, at = arena_array(at, (LANES,), np.int32)
    return tile, _Queries(to_centres=to_centres, labels=labels, homes=homes), hits, queue, at


@kernel
def _search(
    job: _Join,
    screen: Any,
    no_cache: np.ndarray,
    costs: tuple[float, float],
    turn: int,
    arena: np.ndarray,
    cursor: np.ndarray,
    out: Edges,
) -> tuple[int, int, int]:
    """Work for about `turn` cycles, at these `costs` of scoring a point and rechecking a pair.

    `cursor` has the band and the place to go on from, or -1. Returns the pairs listed, the points
    that tiles scored, and the pairs rechecked.
    """
    layout, cells, n = job.layout, job.cells, len(job.numbers)
    width, run, step = len(layout.origin), run_places(screen), arena.shape[1]
    base = _lay_out(worker_arena(arena, 0), width, len(cells.layout.order))
    hits, queue = base[2], base[3]
    reach = reach_of(splat(np.float32(job.limit * layout.scale * (layout.scale / 2)), LANES))
    count = scored = rechecked = 0
    while cursor[0] >= 0 or _take_band(job.taken, n, cursor):
        band, tiles = cursor[0], min(BAND_TILES, -((cursor[0] - n) // LANES))
        for t in range(tiles):
            tile, own = moved(base[0], t * step), moved(base[1], t * step)
            _number_tile(job, tile, own, band + t * LANES)
            measure_centres(cells, job.source, no_cache, tile, own.to_centres)
            load_tile(screen, job.source, layout, no_cache, False, tile)
            for i in range(LANES):
                set_cutoff(tile, i, job.limit, layout.scale)
        scored += tiles * len(cells.layout.order)
        for cell in range(len(job.cell_labels)):
            stop = item(layout.edges, cell + 1)
            for begin in range(max(item(layout.edges, cell), cursor[1]), stop, run):
                spent = scored * costs[0] + rechecked * costs[1]
                full = count + tiles * RUN_PAIRS > len(out.first)
                if full or (spent > turn and begin > cursor[1]):
                    cursor[1] = begin
                    return count, scored, rechecked
                for t in range(tiles):
                    tile, own = moved(base[0], t * step), moved(base[1], t * step)
                    wanted = (load(own.homes, 0, LANES) <= cell) & (
                        load(own.labels, 0, LANES) != item(job.cell_labels, cell)
                    )
                    gaps = where(wanted, load(own.to_centres, cell * LANES, LANES) - reach, np.inf)
                    lanes = bits(wanted) & ((1 << min(LANES, n - band - t * LANES)) - 1)
                    end = end_within_reach(cells, begin, min(stop, begin + run), gaps)
                    if end == begin or not lanes:
                        continue
                    for place in range(begin, end, PANEL):
                        score_panel(screen, layout, place, tile, place - begin)
                    found = list_hits(tile, 0, end - begin, lanes, hits)
                    queued = _queue(job, tile, own, cell, begin, hits, found, queue)
                    count = _recheck(job, queue, queued, out, count)
                    scored, rechecked = scored + end - begin, rechecked + queued
        cursor[0] = cursor[1] = -1
    return count, scored, rechecked


@device_function
def _take_band(taken: np.ndarray, n: int, cursor: np.ndarray) -> bool:
    band = latest(taken, 0)
    while band < n and not exchange(taken, 0, band, band + BAND_ROWS):
        band = latest(taken, 0)
    cursor[0] = band if band < n else -1
    return band < n


@device_function
def _number_tile(job: _Join, tile: Tile, own: _Queries, first: int) -> None:
    for i in range(NUMBERED):
        at = min(first + i, len(job.numbers) - 1)
        put(tile.numbers, i, item(job.numbers, at))
        if i < LANES:
            put(own.labels, i, item(job.query_labels, item(job.numbers, at)))
            put(own.homes, i, item(job.homes, at))
    clear_padding(tile, len(job.layout.origin))


@device_function
def _queue(
    job: _Join,
    tile: Tile,
    own: _Queries,
    cell: int,
    begin: int,
    hits: np.ndarray,
    found: int,
    queue: Any,
) -> int:
    """Queue the hits' pairs that are this side's to meet and have two labels, and count them."""
    queued, at_home = 0, bits(load(own.homes, 0, LANES) == cell)
    for i in range(found):
        point = item(job.layout.order, begin + (item(hits, i) >> 32))
        if point < 0:
            continue
        lanes = item(hits, i) & bits(load(own.labels, 0, LANES) != item(job.labels, point))
        if at_home:
            lanes &= ~(at_home & bits(load(tile.numbers, 0, LANES) >= point))
        while lanes:
            put(queue.rows, queued, item(tile.numbers, lowest_bit(lanes)))
            put(queue.points, queued, point)
            queued, lanes = queued + 1, lanes & (lanes - 1)
    return queued


@device_function
def _recheck(job: _Join, queue: Any, queued: int, out: Edges, count: int) -> int:
    """Append the queued pairs that are within the limit to `count` others, and count them all."""
    exact_sqdist(job.source, queue.rows, queued, job.table, queue.points, queue.distances)
    for i in range(queued):
        put(out.first, count, item(queue.rows, i))
        put(out.second, count, item(queue.points, i))
        put(out.distances, count, item(queue.distances, i))
        count += item(queue.distances, i) <= job.limit
    return count
