"""The radius reducer: every pair of a row and a point that is within the row's limit."""

from typing import Any, NamedTuple

import numpy as np

from fastcluster_engine.kernels.cpu.distance.band import (
    BAND_ROWS,
    BAND_TILES,
    MAX_RUN_PLACES,
    run_places,
)
from fastcluster_engine.kernels.cpu.distance.layout import PointLayout
from fastcluster_engine.kernels.cpu.distance.quantised_rows import NO_CACHE
from fastcluster_engine.kernels.cpu.distance.screen_f32 import UNDERFLOW_ERROR, Float32Points
from fastcluster_engine.kernels.cpu.distance.screen_i8 import Int8Points
from fastcluster_engine.kernels.cpu.distance.screens import (
    Screens,
    load_tile,
    may_pay,
    pair_cost,
    saving_over_float32,
    score_panel,
)
from fastcluster_engine.kernels.cpu.distance.tile import (
    CUTOFF,
    LOW,
    NUMBERED,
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
from fastcluster_engine.kernels.runtime.jit import device_function, inlined, jitable, kernel
from fastcluster_engine.kernels.runtime.parallel import parallel_reduce
from fastcluster_engine.kernels.runtime.simd import item, lowest_bit, put
from fastcluster_engine.kernels.runtime.target import DOUBLES, LANES, PANEL

RUN_PAIRS = MAX_RUN_PLACES * LANES
_FIRST_CAPACITY = 2**15
"""Speed knob: the pairs in a task's first list. Each further list is twice as long."""
_LIMIT_ERROR = 2.0**-22
"""Covers rounding a limit to float32."""


class _PairList(NamedTuple):
    """Pairs in no particular order, but for each point by ascending row."""

    points: np.ndarray
    rows: np.ndarray
    distances: np.ndarray


class _Found(NamedTuple):
    """The first `size` pairs of a list, and how many were rechecked to find them."""

    pairs: _PairList
    size: int
    rechecked: int


def radius(
    rows: DenseRows, table: np.ndarray, screens: Screens, limits: np.ndarray, threads: int
) -> Pairs:
    """`DistanceKernels.radius`, for all of a float64 `table` of points.

    The int8 screen is tried on one band, and kept if its false alarms cost less than it saves.
    """
    (n, width), m = rows.shape, len(table)

    def search(kind: type, first: int, last: int) -> list[_Found]:
        given = rows.source, table, screens.layout, screens[kind], NO_CACHE, limits
        cost = 4 * read_cost(width) + m * pair_cost(kind, width)
        parts = parallel_reduce(
            lambda arena, start, stop: _list_all(given, arena, first + start, first + stop),
            pool.spans(last - first, cost, threads, BAND_ROWS),
            threads,
            lambda: arena_per_worker(BAND_TILES, lay_out_queue, width),
        )
        return [found for part in parts for found in part]

    if n <= BAND_ROWS or not may_pay(Int8Points, rows, n, m, False):
        return _by_point(search(Float32Points, 0, n), m)
    probe = search(Int8Points, 0, BAND_ROWS)
    in_vain = sum(found.rechecked - found.size for found in probe)
    pays = saving_over_float32(Int8Points, rows, False, BAND_ROWS, BAND_ROWS * m, in_vain) > 0
    return _by_point(probe + search(Int8Points if pays else Float32Points, BAND_ROWS, n), m)


def _list_all(given: tuple[Any, ...], arena: np.ndarray, start: int, stop: int) -> list[_Found]:
    """The pairs of the rows `start:stop`, in as many lists as they fill."""
    lists, capacity = [], _FIRST_CAPACITY
    while start < stop:
        points, numbers = np.empty((2, capacity + RUN_PAIRS), np.int32)
        pairs = _PairList(points=points, rows=numbers, distances=np.empty(len(numbers)))
        start, count, rechecked = _search(*given, arena, pairs, start, stop)
        lists.append(_Found(pairs=pairs, size=count, rechecked=rechecked))
        capacity *= 2
    return lists


def _by_point(lists: list[_Found], m: int) -> Pairs:
    """A counting sort."""
    starts = np.zeros(m + 1, np.int64)
    for found, count, _ in lists:
        _deal(found, count, starts[1:], found.rows[:0], found.distances)
    ends = np.cumsum(starts, out=starts).copy()
    numbers, distances = np.empty(starts[-1], np.int32), np.empty(starts[-1])
    for found, count, _ in lists:
        _deal(found, count, ends, numbers, distances)
    return Pairs(starts=starts, rows=numbers, distances=distances)


@jitable
def lay_out_queue(at: int, width: int) -> tuple[Tile, np.ndarray, _PairList, int]:
    """A tile, the places that have candidates, and those candidates."""
    tile, at = lay_out_tile(at, width, MAX_RUN_PLACES)
    hits, at = arena_array(at, (MAX_RUN_PLACES + 1,), np.int64)
    points, at = arena_array(at, (RUN_PAIRS + DOUBLES,), np.int32)
    rows, at = arena_array(at, (RUN_PAIRS + DOUBLES,), np.int64)
    distances, at = arena_array(at, (RUN_PAIRS + DOUBLES,), np.float64)
    return tile, hits, _PairList(points=points, rows=rows, distances=distances), at


@kernel
def _search(
    source: np.ndarray,
    table: np.ndarray,
    layout: PointLayout,
    screen: Any,
    no_cache: np.ndarray,
    limits: np.ndarray,
    arena: np.ndarray,
    found: _PairList,
    start: int,
    stop: int,
) -> tuple[int, int, int]:
    """List the pairs of as many whole bands as fit.

    Returns the row reached, the pairs listed, and the pairs rechecked.
    """
    width, places, run = len(layout.origin), len(layout.order), run_places(screen)
    count = rechecked = 0
    for band in range(start, stop, BAND_ROWS):
        before = band, count, rechecked
        for begin in range(0, places, run):
            end = min(places, begin + run)
            for first in range(band, min(stop, band + BAND_ROWS), LANES):
                if count + RUN_PAIRS > len(found.rows):
                    return before
                tile, hits, queue, _ = lay_out_queue(
                    worker_arena(arena, (first - band) // LANES), width
                )
                present = min(LANES, stop - first)
                if begin == 0:
                    for i in range(NUMBERED):
                        put(tile.numbers, i, min(first + i, stop - 1))
                    clear_padding(tile, width)
                    load_tile(screen, source, layout, no_cache, False, tile)
                    for i in range(LANES):
                        set_cutoff(tile, i, item(limits, item(tile.numbers, i)), layout.scale)
                for place in range(begin, end, PANEL):
                    score_panel(screen, layout, place, tile, place - begin)
                queued = _list_candidates(layout.order, tile, begin, end, present, hits, queue)
                count = _recheck(source, table, limits, queue, queued, found, count)
                rechecked += queued
    return stop, count, rechecked


@inlined
def set_cutoff(tile: Tile, lane: int, limit: float, scale: float) -> None:
    """A score above its row's CUTOFF is of a point beyond the row's limit."""
    half = limit * scale * scale / 2 * (1 + _LIMIT_ERROR) + UNDERFLOW_ERROR
    put(tile.lanes, CUTOFF + lane, half - item(tile.lanes, LOW + lane))


@device_function
def _list_candidates(
    order: np.ndarray,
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
        point, lanes = item(order, begin + (hit >> 32)), hit & 0xFFFFFFFF
        while lanes and point >= 0:
            lane, lanes = lowest_bit(lanes), lanes & (lanes - 1)
            put(queue.rows, queued, item(tile.numbers, lane))
            put(queue.points, queued, point)
            queued += 1
    return queued


@device_function
def _recheck(
    source: np.ndarray,
    table: np.ndarray,
    limits: np.ndarray,
    queue: _PairList,
    queued: int,
    found: _PairList,
    count: int,
) -> int:
    """Append the queued pairs that are within their limits to `count` found, and count them all."""
    exact_sqdist(source, queue.rows, queued, table, queue.points, queue.distances)
    for i in range(queued):
        row, distance = item(queue.rows, i), item(queue.distances, i)
        put(found.points, count, item(queue.points, i))
        put(found.rows, count, row)
        put(found.distances, count, distance)
        count += distance < item(limits, row)
    return count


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
