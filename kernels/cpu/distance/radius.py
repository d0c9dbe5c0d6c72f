"""The radius reducer: every pair of a row and a point that is within the row's limit."""

import numpy as np

from fastcluster_engine.kernels.cpu.distance.argmin import list_pairs
from fastcluster_engine.kernels.cpu.distance.layout import PointLayout
from fastcluster_engine.kernels.cpu.distance.scratch import open_work
from fastcluster_engine.kernels.cpu.distance.screen_f32 import UNDERFLOW_ERROR, Float32Points
from fastcluster_engine.kernels.cpu.distance.screens import load_tile, score_panel
from fastcluster_engine.kernels.cpu.distance.tile import CUTOFF, LOW
from fastcluster_engine.kernels.cpu.rows.row_reader import exact_sqdist
from fastcluster_engine.kernels.runtime.jit import kernel
from fastcluster_engine.kernels.runtime.simd import item, put
from fastcluster_engine.kernels.runtime.target import LANES, PANEL

Found = tuple[np.ndarray, np.ndarray, np.ndarray]
"""int32 centres, int32 rows and their distances."""


@kernel
def find_closer(
    source: np.ndarray,
    centres: np.ndarray,
    layout: PointLayout,
    screen: Float32Points,
    limits: np.ndarray,
    memory: np.ndarray,
    found: Found,
    start: int,
    stop: int,
) -> tuple[int, int]:
    """List pairs below their row's limit while another tile's would fit in `found`.

    Returns the row that it reached, and the number of pairs.
    """
    places, count = len(layout.order), 0
    work = open_work(memory, 0, len(layout.origin), places, 0)
    while start < stop and count + len(centres) * LANES <= len(found[0]):
        rows = min(LANES, stop - start)
        for i in range(2 * LANES):
            put(work.tile.numbers, i, min(start + i, stop - 1))
        load_tile(screen, source, layout, work.tile.codes, False, work.tile, 0, 2 * LANES)
        for i in range(rows):
            half = item(limits, start + i) * layout.scale * layout.scale / 2
            put(
                work.tile.lanes,
                CUTOFF + i,
                half * (1 + 2.0**-22) + UNDERFLOW_ERROR - item(work.tile.lanes, LOW + i),
            )
        for place in range(0, places, PANEL):
            score_panel(screen, layout, place, work.tile, place)
        pairs = list_pairs(layout, work, 0, 0, places, (1 << rows) - 1, 0, 0)
        exact_sqdist(source, work.pair_rows, pairs, centres, work.pair_centres, work.pair_distances)
        for i in range(pairs):
            row, distance = item(work.pair_rows, i), item(work.pair_distances, i)
            put(found[0], count, item(work.pair_centres, i))
            put(found[1], count, row)
            put(found[2], count, distance)
            count += distance < item(limits, row)
        start += rows
    return start, count


@kernel
def deal(
    found: Found, count: int, ends: np.ndarray, rows: np.ndarray, distances: np.ndarray
) -> None:
    """Move pairs to the ends of their centres' lists, which advance even with no `rows`."""
    for i in range(count):
        centre = item(found[0], i)
        to = item(ends, centre)
        put(ends, centre, to + 1)
        if len(rows):
            put(rows, to, item(found[1], i))
            put(distances, to, item(found[2], i))
