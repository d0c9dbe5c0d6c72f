"""The argmin and argmax reductions: each query's nearest or farthest points, exactly.

A float32 screen lists the points of least *lower bound*. If the exact distances of enough of them
are below the last bound listed, nothing unlisted can matter; other queries are measured directly.

The bound: rounding x and y to float32 and summing d products errs in 2 x.y by at most
(d + 2) u (|x|^2 + |y|^2) to first order, for u = 2^-24. The few operations after it add less than
14 u of the same norms and of the spreads, and `SLACK` covers what is relative to the distance.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastcluster_engine.kernels.cpu import pool
from fastcluster_engine.kernels.cpu.gaps import enlist, gaps_to
from fastcluster_engine.kernels.cpu.pairs.tiles import (
    Frame,
    across,
    lanes_of,
    measure,
    pack_lane,
    pack_row,
)
from fastcluster_engine.kernels.cpu.rows import read_cost
from fastcluster_engine.kernels.cpu.scratch import round_up
from fastcluster_engine.kernels.cpu.simd import bits, fma, item, load, lowest_bit, put
from fastcluster_engine.kernels.cpu.target import DOUBLES, LANES, PANEL
from fastcluster_engine.kernels.jit import inlined, kernel
from fastcluster_engine.kernels.protocol.pairs import Points

SPARE = 2
"""Extra points that the screen lists, so that a near tie seldom leaves a query in doubt."""
SLACK = 2.0**-20
LARGEST_NORM = 2.0**80
"""Well short of overflow in float32, even after division by the softness."""
_WORTH_A_SCREEN = 2**21
"""Multiply-adds that repay its setting up."""
_BAND = 4 * LANES
"""Queries that meet each chunk of points while it is in the cache."""
_CHUNK_BYTES = 2**17
_GOLDEN = (math.sqrt(5) - 1) / 2


@inlined
def offset_of(frame: Frame, sign: float, norm: float, spread: float) -> float:
    """A row's own part of sign * (gap + spreads); if expanded, less its part of the error."""
    if not frame.expanded:
        return sign * spread
    error = (len(frame.origin) + 16) * 2.0**-24
    size = norm + spread * frame.scale**2
    return sign * size - error * (1 + 2 * error) * size - frame.floor


@kernel
def _pack(
    frame: Frame, sign: float, table: Any, numbers: np.ndarray, start: int, stop: int, out: Any
) -> float:
    """Pack the points `numbers[start:stop]`, and return the greatest of their offsets."""
    values, groups, softness, spreads = table
    packed, offsets, packed_softness, packed_groups = out
    greatest = 0.0
    for p in range(start, stop):
        row = item(numbers, p)
        offset = offset_of(frame, sign, pack_row(frame, values, row, packed, p), item(spreads, row))
        put(offsets, p, offset)
        put(packed_softness, p, item(softness, row))
        put(packed_groups, p, item(groups, row))
        greatest = max(greatest, abs(offset))
    return greatest


@kernel
def _search(
    frame: Frame,
    sign: float,
    table: Any,
    queries: np.ndarray,
    numbers: np.ndarray,
    points: Any,
    scratch: Any,
    out: tuple[np.ndarray, np.ndarray],
) -> None:
    """List in `out`, which starts infinite, the least keys of each query and their points' numbers.

    A key is sign * distance, or if expanded a scaled lower bound on that. A query too large for
    float32 gets keys of NaN. The vector test is key <= limit with the division multiplied out.
    """
    values, groups, softness, spreads = table
    packed, offsets, point_softness, point_groups = points
    tiles, own_offsets, own_softness, own_groups, limits, bases, panel, masks = scratch
    (keys, found), lanes = out, lanes_of(tiles)
    factor = -2 * sign if frame.expanded else sign
    chunk = (_CHUNK_BYTES // (packed.itemsize * packed.shape[1] * PANEL) + 1) * PANEL
    for band in range(0, len(queries), _BAND):
        height = min(_BAND, len(queries) - band)
        for i in range(-(-height // lanes) * lanes):
            row = item(queries, band + min(i, height - 1))
            norm = pack_lane(frame, values, row, tiles[i // lanes], i % lanes)
            offset = offset_of(frame, sign, norm, item(spreads, row))
            put(own_offsets, i, offset)
            put(own_softness, i, item(softness, row))
            put(own_groups, i, item(groups, row))
            usable = not frame.expanded or abs(offset) < LARGEST_NORM
            put(limits, i, np.inf if usable and i < height else np.nan)
            put(bases, i, np.inf)
            if i < height and not usable:
                keys[band + i, -1] = np.nan
        for begin in range(0, len(packed), chunk):
            for top in range(0, height, lanes):
                tile = tiles[top // lanes]
                for first in range(begin, min(begin + chunk, len(packed)), PANEL):
                    measure(frame, tile, packed, first, panel)
                    limit, base, hits = across(limits, top), across(bases, top), 0
                    for p in range(PANEL):
                        key = fma(across(panel, p * lanes), factor, item(offsets, first + p))
                        mask = bits(key <= fma(limit, item(point_softness, first + p), base))
                        put(masks, p, mask)
                        hits |= (mask != 0) << p
                    while hits:
                        p = lowest_bit(hits)
                        hits &= hits - 1
                        others = load(own_groups, top, lanes) != item(point_groups, first + p)
                        mask = bits(others) & item(masks, p)
                        while mask:
                            i = top + lowest_bit(mask)
                            mask &= mask - 1
                            own, soft = item(own_offsets, i), item(own_softness, i)
                            key = factor * item(panel, p * lanes + i - top)
                            key += own + item(offsets, first + p)
                            key /= soft + item(point_softness, first + p)
                            enlist(keys, found, band + i, key, item(numbers, first + p))
                            last = item(keys, (band + i + 1) * keys.shape[1] - 1)
                            last += abs(last) * SLACK
                            put(limits, i, last)
                            put(bases, i, last * soft - own)


@kernel
def _settle(
    frame: Frame,
    sign: float,
    tables: tuple[Any, Any],
    queries: np.ndarray,
    screened: tuple[np.ndarray, np.ndarray],
    scratch: tuple[np.ndarray, np.ndarray],
    out: tuple[np.ndarray, np.ndarray],
) -> None:
    """List in `out` the exact keys of screened points. The last is NaN if the list is in doubt."""
    (values, _, softness, spreads), (others, _, other_softness, other_spreads) = tables
    (bounds, listed), (numbers, gaps), (keys, found) = screened, scratch, out
    for i in range(len(queries)):
        row, count = queries[i], 0
        while count < listed.shape[1] - 1 and listed[i, count] >= 0:
            numbers[count] = listed[i, count]
            count += 1
        gaps_to(frame.metric, values, row, others, numbers, count, gaps)
        for c in range(count):
            other = numbers[c]
            key = sign * (gaps[c] + (spreads[row] + other_spreads[other]))
            enlist(keys, found, i, key / (softness[row] + other_softness[other]), other)
        bound = bounds[i, -1]
        if bound != np.inf and not keys[i, -1] * frame.scale**2 < bound - abs(bound) * SLACK:
            keys[i, -1] = np.nan


def _lists(rows: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    return np.full((rows, count), np.inf), np.full((rows, count), -1, np.int32)


def scattered(numbers: np.ndarray) -> np.ndarray:
    """An order in which a query's list seldom improves, even if the rows were sorted."""
    step = int(len(numbers) * _GOLDEN)
    while math.gcd(step, len(numbers)) != 1:
        step += 1
    return numbers[np.arange(len(numbers)) * step % len(numbers)]


def find(
    threads: int, frame: Frame, queries: Points, points: Points, count: int, sign: float
) -> tuple[np.ndarray, np.ndarray]:
    """Each query's keys and points. The last key is NaN where the screen leaves a doubt."""
    numbers, d, lanes = scattered(points.numbers), points.values.shape[1], frame.lanes
    m, (keys, found) = round_up(len(numbers), PANEL), _lists(len(queries.numbers), count)
    rows = np.empty((m, d), frame.zeros.dtype)
    packed = rows, np.full(m, np.nan, rows.dtype), np.ones(m, rows.dtype), np.empty(m, np.int32)
    rows[len(numbers) :] = 0
    offsets = pool.run(
        lambda _, *cut: _pack(frame, sign, points.table, numbers, *cut, packed),
        pool.spans(len(numbers), 2 * read_cost(d), threads),
        threads,
    )
    if frame.expanded and not max(offsets) < LARGEST_NORM:
        return keys * np.nan, found

    def scratch() -> tuple[np.ndarray, ...]:
        own = np.empty(_BAND), np.empty(_BAND), np.empty(_BAND, np.int32)
        tests = frame.empty(_BAND), frame.empty(_BAND), frame.empty(PANEL, lanes)
        return frame.empty(_BAND // lanes, d, lanes), *own, *tests, np.empty(PANEL, np.int64)

    def task(own: Any, start: int, stop: int) -> None:
        asked, out = queries.numbers[start:stop], (keys[start:stop], found[start:stop])
        listed = _lists(len(asked), count + SPARE) if frame.expanded else out
        _search(frame, sign, queries.table, asked, numbers, packed, own, listed)
        if frame.expanded:
            room = np.empty(count + SPARE + DOUBLES, np.int64), np.empty(count + SPARE + DOUBLES)
            _settle(frame, sign, (queries.table, points.table), asked, listed, room, out)

    cost = m * frame.cost + 300 * (count + SPARE)
    pool.run(task, pool.spans(len(keys), cost, threads, lanes), threads, scratch)
    return keys, found


def screen_then_decide(
    finder: Callable[..., Any],
    queries: Points,
    points: Points,
    metric: int,
    count: int,
    farthest: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """`PairKernels.neighbours`, given a backend's `find` with its first argument bound."""
    sign, d = -1.0 if farthest else 1.0, points.values.shape[1]
    frame = direct = Frame.direct(metric, d)
    if len(queries.numbers) * len(points.numbers) * d >= _WORTH_A_SCREEN:
        frame = Frame.around(points.values, points.numbers, metric, np.float32)
    keys, found = finder(frame, queries, points, count, sign)
    if len(doubtful := np.flatnonzero(np.isnan(keys[:, -1]))):
        again = queries.only(queries.numbers[doubtful])
        keys[doubtful], found[doubtful] = finder(direct, again, points, count, sign)
    return found, np.negative(keys, out=keys) if farthest else keys
