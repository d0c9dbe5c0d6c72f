"""The kernel that labels a run of rows: bounds, search and sums, fused a tile at a time."""

from typing import Any

import numpy as np

from fastcluster_engine.kernels.cpu.kmeans.bounds import (
    Bounds,
    list_survivors,
    loosen,
    sort_survivors,
    tighten,
)
from fastcluster_engine.kernels.cpu.kmeans.plan import Layout
from fastcluster_engine.kernels.cpu.kmeans.search import load_tile, recheck, screen_tile
from fastcluster_engine.kernels.cpu.kmeans.sums import CAPACITY, Ledger, settle
from fastcluster_engine.kernels.cpu.kmeans.work import CHUNK, Work
from fastcluster_engine.kernels.cpu.simd import (
    bit_count,
    bits,
    gather,
    item,
    load,
    lowest_bit,
    put,
    store,
)
from fastcluster_engine.kernels.cpu.source import prefetch_row
from fastcluster_engine.kernels.cpu.target import LANES
from fastcluster_engine.kernels.jit import kernel

_SCATTERED, _CONSECUTIVE = 20.0, 8.0
"""Cycles of bookkeeping for a row in a tile of survivors, and in a tile of consecutive rows."""


@kernel
def sweep(
    source: np.ndarray,
    centres: np.ndarray,
    layout: Layout,
    screen: Any,
    drifts: np.ndarray,
    bounds: Bounds,
    cache: np.ndarray,
    fresh: bool,
    group_cost: float,
    work: Work,
    ledger: Ledger,
    start: int,
    stop: int,
) -> tuple[int, int, int]:
    """Label the rows `start:stop`, where `start` begins a tile.

    With `limits`, it also keeps the bounds and moves rows between sums. `fresh` rows have no label,
    bounds or cached bytes yet. Returns the rows screened, the groups that they met, and the deciding
    distances computed.
    """
    groups, bounded = len(layout.edges) - 1, len(bounds.limits) > 0
    cached, read_cost = len(cache) > 0 and not fresh, len(layout.origin) / 2
    screened = met = decided = waiting = 0
    for first in range(start, stop, CHUNK):
        size = min(CHUNK, stop - first)
        count, whole, keys = size, True, 0
        if not fresh:
            survivors, needs = loosen(bounds, drifts, layout, work, first, first + size)
            cost = survivors * (_SCATTERED + read_cost) + needs * group_cost
            if cost < size * (_CONSECUTIVE + read_cost + groups * group_cost):
                count, whole = list_survivors(bounds, layout, work, first, size), False
                keys = sort_survivors(work, count, groups)
        for i in range(count):
            put(work.numbers, i, first + (i if whole else item(work.keys, keys + i) & 0xFFFFFFFF))
        for i in range(count, (count + LANES - 1) & -LANES):
            put(work.numbers, i, item(work.numbers, count - 1))

        for at in range(0, count, LANES):
            rows = min(LANES, count - at)
            present, needed = (1 << rows) - 1, (1 << groups) - 1 if whole else 0
            for i in range(0 if whole else rows):
                needed |= item(work.keys, keys + at + i) >> 32
            load_tile(screen, source, layout, cache, cached, work, at, count)
            doubtful = screen_tile(screen, layout, work, needed, present)
            if doubtful:
                decided += recheck(source, centres, layout, work, at, needed, doubtful)
            screened, met = screened + rows, met + rows * bit_count(needed)
            labels = load(work.words, 0, LANES)
            if not bounded:
                store(bounds.labels, first + at, labels)
                continue
            tighten(bounds, work, at, needed, whole, rows)
            if whole:
                before = load(bounds.labels, first + at, LANES)
            else:
                before = gather(bounds.labels, load(work.numbers, at, LANES))
            moved = present if fresh else present & bits(labels != before)
            while moved:
                lane, moved = lowest_bit(moved), moved & (moved - 1)
                row, label = item(work.numbers, at + lane), item(work.words, lane)
                if cached:
                    prefetch_row(source, row)
                put(ledger.moves, waiting, row)
                put(ledger.moves, CAPACITY + waiting, -1 if fresh else item(bounds.labels, row))
                put(ledger.moves, 2 * CAPACITY + waiting, label)
                put(bounds.labels, row, label)
                waiting += 1
            if waiting >= LANES:
                settle(source, ledger, waiting)
                waiting = 0
    settle(source, ledger, waiting)
    return screened, met, decided
