"""The kernels of seeding: pairs within a limit, and draws by priority."""

import numpy as np

from fastcluster_engine.kernels.cpu.distance.argmin import list_pairs, load_tile, score_panel
from fastcluster_engine.kernels.cpu.distance.scratch import LOW, SURE, open_work
from fastcluster_engine.kernels.cpu.distance.screen_f32 import UNDERFLOW_ERROR, Float32Points
from fastcluster_engine.kernels.cpu.kmeans.plan import Layout
from fastcluster_engine.kernels.cpu.rows.row_reader import exact_sqdist
from fastcluster_engine.kernels.draws import uniforms
from fastcluster_engine.kernels.protocol.kmeans import Draw
from fastcluster_engine.kernels.runtime.jit import inlined, kernel
from fastcluster_engine.kernels.runtime.simd import item, put
from fastcluster_engine.kernels.runtime.target import LANES, PANEL

Found = tuple[np.ndarray, np.ndarray, np.ndarray]
"""int32 centres, int32 rows and their distances."""

_DRAWN_AT_ONCE = 2**15
"""Priorities that stay in the second-level cache."""
_uniform = inlined(uniforms)


@kernel
def find_closer(
    source: np.ndarray,
    centres: np.ndarray,
    layout: Layout,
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
            put(work.numbers, i, min(start + i, stop - 1))
        load_tile(screen, source, layout, work.codes, False, work, 0, 2 * LANES)
        for i in range(rows):
            half = item(limits, start + i) * layout.scale * layout.scale / 2
            put(
                work.lanes,
                SURE + i,
                half * (1 + 2.0**-22) + UNDERFLOW_ERROR - item(work.lanes, LOW + i),
            )
        for place in range(0, places, PANEL):
            score_panel(screen, layout, place, work)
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


@kernel
def _find_above(
    scores: np.ndarray,
    first: int,
    key: int,
    floor: float,
    numbers: np.ndarray,
    priorities: np.ndarray,
) -> int:
    """List the rows whose priority is above `floor`, and return how many. A key of -1 is none."""
    for i in range(len(scores)):
        chance = 1.0 if key < 0 else _uniform(key, np.uint64(first + i))
        put(priorities, i, item(scores, i) / chance)
    count = 0
    for i in range(len(scores)):
        priority = item(priorities, i)
        put(numbers, count, first + i)
        put(priorities, count, priority)
        count += priority > floor
    return count


def draw_run(scores: np.ndarray, first: int, key: int | None, size: int) -> Draw:
    """`draw`, on one thread."""
    step = max(min(_DRAWN_AT_ONCE, len(scores)), size)
    numbers, priorities = np.empty(2 * step + size, np.int64), np.empty(2 * step + size)
    count, floor = 0, 0.0
    for start in range(0, len(scores), step):
        piece, lists = scores[start : start + step], (numbers[count:], priorities[count:])
        count += _find_above(piece, first + start, -1 if key is None else key, floor, *lists)
        if count >= step:  # A later row must now beat the lowest of the best so far.
            best = Draw.of(numbers[:count], priorities[:count], size)
            numbers[:size], priorities[:size] = best.rows, best.priorities
            count, floor = size, best.priorities[-1]
    return Draw.of(numbers[:count], priorities[:count], size)
