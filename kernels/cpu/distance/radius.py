"""The radius reducer: every pair of a row and a point that is within the row's limit."""

from typing import NamedTuple

import numpy as np

from fastcluster_engine.kernels.cpu.distance.layout import PointLayout
from fastcluster_engine.kernels.cpu.distance.quantised_rows import NO_CACHE
from fastcluster_engine.kernels.cpu.distance.screen_f32 import UNDERFLOW_ERROR, Float32Points
from fastcluster_engine.kernels.cpu.distance.screens import load_tile, pair_cost, score_panel
from fastcluster_engine.kernels.cpu.distance.tile import (
    CUTOFF,
    LOW,
    Tile,
    clear_padding,
    lay_out_tile,
    list_hits,
)
from fastcluster_engine.kernels.cpu.rows.prepared import DenseRows, read_cost
from fastcluster_engine.kernels.cpu.rows.row_reader import exact_sqdist
from fastcluster_engine.kernels.protocol.distance import Pairs
from fastcluster_engine.kernels.runtime import pool
from fastcluster_engine.kernels.runtime.arena import arena_array, arena_per_worker, worker_arena
from fastcluster_engine.kernels.runtime.jit import inlined, jitable, kernel
from fastcluster_engine.kernels.runtime.parallel import parallel_reduce
from fastcluster_engine.kernels.runtime.simd import item, lowest_bit, put
from fastcluster_engine.kernels.runtime.target import DOUBLES, LANES, PANEL

_RUN_POINTS = 32 * PANEL
"""Points whose scores stay in the first-level cache until their candidates are listed."""
_SPARE_PAIRS = 2**15
"""Room in a list of pairs, beyond what one tile could need."""
_LIMIT_ERROR = 2.0**-22
"""Covers rounding a limit to float32."""


class _PairList(NamedTuple):
    """Pairs in no particular order, but for each point by ascending row."""

    points: np.ndarray
    rows: np.ndarray
    distances: np.ndarray


def radius(
    rows: DenseRows,
    table: np.ndarray,
    layout: PointLayout,
    screen: Float32Points,
    limits: np.ndarray,
    threads: int,
) -> Pairs:
    """`DistanceKernels.radius`, for all of a float64 `table` of points."""
    (n, width), m = rows.shape, len(table)
    capacity = m * LANES + min(n * m, _SPARE_PAIRS)

    def task(arena: np.ndarray, start: int, stop: int) -> list[tuple[_PairList, int]]:
        lists = []
        while start < stop:
            points, numbers = np.empty((2, capacity), np.int32)
            found = _PairList(points=points, rows=numbers, distances=np.empty(capacity))
            start, count = _search(
                rows.source, table, layout, screen, NO_CACHE, limits, arena, found, start, stop
            )
            lists.append((found, count))
        return lists

    cost = 4 * read_cost(width) + m * pair_cost(Float32Points, width)
    spans = pool.spans(n, cost, threads, LANES)
    parts = parallel_reduce(task, spans, threads, lambda: arena_per_worker(1, _lay_out, width))
    return _by_point([found for part in parts for found in part], m)


def _by_point(lists: list[tuple[_PairList, int]], m: int) -> Pairs:
    """A counting sort."""
    starts = np.zeros(m + 1, np.int64)
    for found, count in lists:
        _deal(found, count, starts[1:], found.rows[:0], found.distances)
    ends = np.cumsum(starts, out=starts).copy()
    numbers, distances = np.empty(starts[-1], np.int32), np.empty(starts[-1])
    for found, count in lists:
        _deal(found, count, ends, numbers, distances)
    return Pairs(starts=starts, rows=numbers, distances=distances)


@jitable
def _lay_out(at: int, width: int) -> tuple[Tile, np.ndarray, _PairList, int]:
    """A tile, the places that have candidates, and those candidates."""
    tile, at = lay_out_tile(at, width, _RUN_POINTS, LANES)
    hits, at = arena_array(at, (_RUN_POINTS + 1,), np.int64)
    points, at = arena_array(at, (_RUN_POINTS * LANES + DOUBLES,), np.int32)
    rows, at = arena_array(at, (_RUN_POINTS * LANES + DOUBLES,), np.int64)
    distances, at = arena_array(at, (_RUN_POINTS * LANES + DOUBLES,), np.float64)
    return tile, hits, _PairList(points=points, rows=rows, distances=distances), at


@kernel
def _search(
    source: np.ndarray,
    table: np.ndarray,
    layout: PointLayout,
    screen: Float32Points,
    no_cache: np.ndarray,
    limits: np.ndarray,
    arena: np.ndarray,
    found: _PairList,
    start: int,
    stop: int,
) -> tuple[int, int]:
    """List pairs while another tile's would fit. Returns the row reached, and the pairs' count."""
    width, places, count = len(layout.origin), len(layout.order), 0
    tile, hits, queue, _ = _lay_out(worker_arena(arena, 0), width)
    clear_padding(tile, width)
    while start < stop and count + len(table) * LANES <= len(found.rows):
        present = min(LANES, stop - start)
        for i in range(2 * LANES):
            put(tile.numbers, i, min(start + i, stop - 1))
        load_tile(screen, source, layout, no_cache, False, tile, 0, 2 * LANES)
        for i in range(present):
            half = item(limits, start + i) * layout.scale * layout.scale / 2
            cutoff = half * (1 + _LIMIT_ERROR) + UNDERFLOW_ERROR - item(tile.lanes, LOW + i)
            put(tile.lanes, CUTOFF + i, cutoff)
        for begin in range(0, places, _RUN_POINTS):
            end = min(places, begin + _RUN_POINTS)
            for place in range(begin, end, PANEL):
                score_panel(screen, layout, place, tile, place - begin)
            queued = _list_candidates(layout, tile, begin, end, present, hits, queue)
            exact_sqdist(source, queue.rows, queued, table, queue.points, queue.distances)
            for i in range(queued):
                row, distance = item(queue.rows, i), item(queue.distances, i)
                put(found.points, count, item(queue.points, i))
                put(found.rows, count, row)
                put(found.distances, count, distance)
                count += distance < item(limits, row)
        start += present
    return start, count


@inlined
def _list_candidates(
    layout: PointLayout,
    tile: Tile,
    begin: int,
    end: int,
    present: int,
    hits: np.ndarray,
    queue: _PairList,
) -> int:
    """Queue the pairs whose score is not above their row's CUTOFF, and return how many."""
    queued = 0
    for i in range(list_hits(tile, 0, end - begin, (1 << present) - 1, hits)):
        hit = item(hits, i)
        point, lanes = item(layout.order, begin + (hit >> 32)), hit & 0xFFFFFFFF
        while lanes and point >= 0:
            lane, lanes = lowest_bit(lanes), lanes & (lanes - 1)
            put(queue.rows, queued, item(tile.numbers, lane))
            put(queue.points, queued, point)
            queued += 1
    return queued


@kernel
def _deal(
    found: _PairList, count: int, ends: np.ndarray, rows: np.ndarray, distances: np.ndarray
) -> None:
    """Move pairs to the ends of their points' lists, which advance even with no `rows`."""
    for i in range(count):
        point = item(found.points, i)
        to = item(ends, point)
        put(ends, point, to + 1)
        if len(rows):
            put(rows, to, item(found.rows, i))
            put(distances, to, item(found.distances, i))
