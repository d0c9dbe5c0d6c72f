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

from fastcluster_engine.kernels.cpu.distance.tiles import (
    Frame,
    across,
    lanes_of,
    measure,
    pack_lane,
    pack_row,
)
from fastcluster_engine.kernels.cpu.rows.prepared import read_cost
from fastcluster_engine.kernels.generic.exact_distance import distances_to, enlist
from fastcluster_engine.kernels.protocol.pairs import Points
from fastcluster_engine.kernels.runtime import pool
from fastcluster_engine.kernels.runtime.arena import aligned, round_up
from fastcluster_engine.kernels.runtime.jit import inlined, kernel
from fastcluster_engine.kernels.runtime.parallel import parallel_reduce
from fastcluster_engine.kernels.runtime.simd import (
    bits,
    fabs,
    fma,
    item,
    load,
    lowest_bit,
    put,
    splat,
    store,
    where,
)
from fastcluster_engine.kernels.runtime.target import DOUBLES, FLOATS, LANES, PANEL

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
    values, groups, half_inverse_size, spreads = table
    packed, offsets, packed_softness, packed_groups = out
    greatest = 0.0
    for p in range(start, stop):
        row = item(numbers, p)
        offset = offset_of(frame, sign, pack_row(frame, values, row, packed, p), item(spreads, row))
        put(offsets, p, offset)
        put(packed_softness, p, item(half_inverse_size, row))
        put(packed_groups, p, item(groups, row))
        greatest = max(greatest, abs(offset))
    return greatest


@inlined
def _insert(keys: np.ndarray, found: np.ndarray, key: Any, number: int) -> None:
    """`enlist` in every lane of two (length, lanes) matrices, with no branch."""
    lanes = lanes_of(keys)
    moved, moved_number = key, splat(np.int32(number), lanes)
    for at in range(0, keys.size, lanes):
        old, old_number = across(keys, at), load(found, at, lanes)
        ahead = key < old
        if lanes == FLOATS:  # Exact keys, so ties matter.
            ahead = ahead | ((key == old) & (old_number > number))
        store(keys, at, where(ahead, moved, old))
        store(found, at, where(ahead, moved_number, old_number))
        moved, moved_number = where(ahead, old, moved), where(ahead, old_number, moved_number)


@inlined
def _scan(
    frame: Frame, factor: float, own: Any, points: Any, start: int, stop: int, panel: np.ndarray
) -> None:
    """Offer the points `start:stop` to the lists of one tile of queries.

    Most fail a first test, key <= last key, from which the division has been multiplied out.
    """
    tile, terms, groups, keys, found = own
    packed, offsets, half_inverse_size, point_groups, numbers = points
    lanes = lanes_of(tile)
    for first in range(start, stop, PANEL):
        measure(frame, tile, packed, first, panel)
        last, offset, soft = across(keys, keys.size - lanes), across(terms, 0), across(terms, lanes)
        limit, hits = fma(fabs(last), SLACK, last), 0
        base = limit * soft - offset
        for p in range(PANEL):
            key = fma(across(panel, p * lanes), factor, item(offsets, first + p))
            hits |= (bits(key <= fma(limit, item(half_inverse_size, first + p), base)) != 0) << p
        while hits:
            p = first + lowest_bit(hits)
            hits &= hits - 1
            foreign = load(groups, 0, lanes) != item(point_groups, p)
            if bits(foreign):
                key = fma(across(panel, (p - first) * lanes), factor, offset + item(offsets, p))
                key = where(foreign, key / (soft + item(half_inverse_size, p)), np.inf)
                _insert(keys, found, key, item(numbers, p))


@kernel
def _search(
    frame: Frame,
    sign: float,
    table: Any,
    queries: np.ndarray,
    points: Any,
    scratch: Any,
    out: tuple[np.ndarray, np.ndarray],
) -> None:
    """List in `out` the least keys of each query, and their points' numbers.

    A key is sign * distance, or if expanded a scaled lower bound on that. The last is NaN for a
    query that is too large for float32.
    """
    values, groups, half_inverse_size, spreads = table
    tiles, terms, own_groups, keys, found, panel = scratch
    packed, lanes, factor = points[0], lanes_of(tiles), -2 * sign if frame.expanded else sign
    chunk = (_CHUNK_BYTES // (packed.itemsize * packed.shape[1] * PANEL) + 1) * PANEL
    for band in range(0, len(queries), _BAND):
        height = min(_BAND, len(queries) - band)
        used = -(-height // lanes)
        for i in range(used * lanes):
            row, t, lane = queries[band + min(i, height - 1)], i // lanes, i % lanes
            norm = pack_lane(frame, values, row, tiles[t], lane)
            offset = offset_of(frame, sign, norm, spreads[row])
            terms[t, 0, lane] = np.nan if frame.expanded and abs(offset) > LARGEST_NORM else offset
            terms[t, 1, lane], own_groups[t, lane] = half_inverse_size[row], groups[row]
            for at in range(keys.shape[1]):
                keys[t, at, lane], found[t, at, lane] = np.inf, -1
        for start in range(0, len(packed), chunk):
            for t in range(used):
                own = tiles[t], terms[t], own_groups[t], keys[t], found[t]
                _scan(frame, factor, own, points, start, min(start + chunk, len(packed)), panel)
        for i in range(height):
            t, lane = i // lanes, i % lanes
            for at in range(keys.shape[1]):
                out[0][band + i, at], out[1][band + i, at] = keys[t, at, lane], found[t, at, lane]
            if math.isnan(terms[t, 0, lane]):
                out[0][band + i, -1] = np.nan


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
    (values, _, half_inverse_size, spreads), (others, _, other_softness, other_spreads) = tables
    (bounds, listed), (numbers, gaps), (keys, found) = screened, scratch, out
    for i in range(len(queries)):
        row, count = queries[i], 0
        while count < listed.shape[1] - 1 and listed[i, count] >= 0:
            numbers[count] = listed[i, count]
            count += 1
        distances_to(frame.metric, values, row, others, numbers, count, gaps)
        for c in range(count):
            other = numbers[c]
            key = sign * (gaps[c] + (spreads[row] + other_spreads[other]))
            enlist(keys, found, i, key / (half_inverse_size[row] + other_softness[other]), other)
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
    length = count + SPARE * frame.expanded
    rows = np.empty((m, d), frame.zeros.dtype)
    packed = rows, np.full(m, np.nan, rows.dtype), np.ones(m, rows.dtype), np.empty(m, np.int32)
    rows[len(numbers) :] = 0
    offsets = parallel_reduce(
        lambda _, *cut: _pack(frame, sign, points.table, numbers, *cut, packed),
        pool.spans(len(numbers), 2 * read_cost(d), threads),
        threads,
    )
    if frame.expanded and not max(offsets) < LARGEST_NORM:
        return keys * np.nan, found

    def scratch() -> tuple[np.ndarray, ...]:
        tiles = _BAND // lanes
        own = frame.empty(tiles, d, lanes), frame.empty(tiles, 2, lanes)
        lists = frame.empty(tiles, length, lanes), aligned((tiles, length, lanes), np.int32)
        return *own, aligned((tiles, lanes), np.int32), *lists, frame.empty(PANEL, lanes)

    def task(own: Any, start: int, stop: int) -> None:
        asked, out = queries.numbers[start:stop], (keys[start:stop], found[start:stop])
        listed = _lists(len(asked), length) if frame.expanded else out
        _search(frame, sign, queries.table, asked, (*packed, numbers), own, listed)
        if frame.expanded:
            room = np.empty(length + DOUBLES, np.int64), np.empty(length + DOUBLES)
            _settle(frame, sign, (queries.table, points.table), asked, listed, room, out)

    cost = m * frame.cost + 150 * length
    parallel_reduce(task, pool.spans(len(keys), cost, threads, lanes), threads, scratch)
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
