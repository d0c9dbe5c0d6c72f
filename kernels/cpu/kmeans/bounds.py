"""Yinyang k-means (Ding and others, 2015): bounds between iterations, and the rows they spare.

With one group this is Hamerly's method (2010). A row keeps an upper bound on its distance from its
centre, and for each group a lower bound on its distance from the group's other centres. Centres'
drifts loosen them. A group is searched only where its bound is no longer above the upper one. Each
float32 step is rounded outwards.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastcluster_engine.kernels.cpu.distance.argmin_scratch import ArgminTile, Doubts
from fastcluster_engine.kernels.cpu.distance.layout import PointLayout
from fastcluster_engine.kernels.cpu.distance.screen_f32 import MAX_SQNORM, UNDERFLOW_ERROR
from fastcluster_engine.kernels.cpu.distance.tile import LOW, NUMBERED, UPPER
from fastcluster_engine.kernels.cpu.kmeans.drifts import (
    DRIFT,
    GAPS,
    NEIGHBOURS_DRIFT,
    STRANGERS_GAP,
)
from fastcluster_engine.kernels.cpu.rows.row_reader import ROW_BYTES, plain_address
from fastcluster_engine.kernels.runtime.arena import arena_array
from fastcluster_engine.kernels.runtime.jit import device_function, inlined, jitable
from fastcluster_engine.kernels.runtime.loads import address_of, load_four_columns, prefetch
from fastcluster_engine.kernels.runtime.simd import (
    bit_count,
    bits,
    convert,
    item,
    load,
    lowest_bit,
    maximum,
    minimum,
    put,
    reinterpret,
    splat,
    sqrt,
    store,
    total,
    where,
)
from fastcluster_engine.kernels.runtime.target import FLOATS, LANES

CHUNK = 16384
"""Rows whose survivors are sorted together: more give tiles whose rows need the same groups."""
_BINS = 256
"""The buckets of the survivors' radix sort."""
UP, _DOWN = 1 + 2.0**-22, 1 - 2.0**-22
_AHEAD = 4096
"""Bytes of bounds that are fetched before they are loosened."""
_NARROW = 32
"""Bytes of a row up to which a chunk's survivors can all wait in the second-level cache."""


class Bounds(NamedTuple):
    """What a block keeps. Both arrays are padded to whole tiles."""

    labels: np.ndarray
    limits: np.ndarray
    """(tiles, 1 + groups, LANES) float32: upper, then lower bounds. Empty for `nearest`."""


class BoundsScratch(NamedTuple):
    """A worker's scratch for one chunk."""

    needs: np.ndarray
    """int32: a bit for each group that a row must search; after `unite_needs`, that a tile must."""
    keys: np.ndarray
    """(2, rows): a row's offset in the chunk, with the groups that it needs above bit 32."""
    bins: np.ndarray
    drifts: np.ndarray
    """(columns, FLOATS): the table of drifts, at the centres of a vector of rows."""
    offsets: np.ndarray
    limits: np.ndarray
    """With `offsets`, a bound for each row of a tile, and where in `Bounds.limits` it goes."""


@jitable
def lay_out_bounds(at: int, groups: int) -> tuple[BoundsScratch, int]:
    needs, at = arena_array(at, (CHUNK,), np.int32)
    keys, at = arena_array(at, (2, CHUNK + NUMBERED), np.int64)
    bins, at = arena_array(at, (_BINS,), np.int64)
    drifts, at = arena_array(at, (GAPS + groups + 4, FLOATS), np.float32)
    offsets, at = arena_array(at, (LANES,), np.int64)
    limits, at = arena_array(at, (LANES,), np.float32)
    work = BoundsScratch(
        needs=needs, keys=keys, bins=bins, drifts=drifts, offsets=offsets, limits=limits
    )
    return work, at


@device_function
def loosen(
    bounds: Bounds,
    drifts: np.ndarray,
    layout: PointLayout,
    work: BoundsScratch,
    start: int,
    stop: int,
) -> tuple[int, int]:
    """Loosen the bounds of a chunk, and set `work.needs`.

    Returns about how many rows survive, and how many groups they need in all.
    """
    groups, columns = len(layout.edges) - 1, drifts.shape[1]
    by_group, gaps = len(layout.group) * columns, GAPS + groups <= columns
    count, needs = 0, splat(np.int32(0), FLOATS)
    for first in range(start, stop, FLOATS):
        at = (first & -LANES) * (1 + groups) + (first & (LANES - 1))
        labels = convert(load(bounds.labels, first, FLOATS), np.int64)
        rows = labels * (4 * columns) + address_of(drifts, 0)
        for j in range(0, columns, 4):
            four = load_four_columns(work.needs, rows, j)  # As int32 words.
            for i in range(4):
                store(work.drifts, (j + i) * FLOATS, reinterpret(four[i], np.float32))
        upper = (load(bounds.limits, at, FLOATS) + load(work.drifts, DRIFT * FLOATS, FLOATS)) * UP
        store(bounds.limits, at, upper)
        nearby = load(work.drifts, NEIGHBOURS_DRIFT * FLOATS, FLOATS)
        beyond = load(work.drifts, STRANGERS_GAP * FLOATS, FLOATS) - upper
        needed = splat(np.int32(0), FLOATS)
        for g in range(groups):
            at += LANES
            prefetch(address_of(bounds.limits, 0) + 4 * at + _AHEAD)
            before = load(bounds.limits, at, FLOATS)
            lower = before - item(drifts, by_group + g)
            if gaps:
                across = load(work.drifts, (GAPS + g) * FLOATS, FLOATS) - upper
                lower = maximum(maximum(minimum(before - nearby, beyond), across), lower)
            lower *= _DOWN
            store(bounds.limits, at, lower)
            safe = lower > upper
            needed, needs = where(safe, needed, needed | 1 << g), where(safe, needs, needs + 1)
        store(work.needs, first - start, needed)
        count += bit_count(bits(needed > 0))
    return count, total(needs)


@device_function
def list_survivors(
    source: np.ndarray,
    bounds: Bounds,
    layout: PointLayout,
    work: BoundsScratch,
    start: int,
    size: int,
) -> int:
    """List a loosened chunk's survivors in `work.keys`, and return how many there are."""
    count, narrow = 0, item(source, ROW_BYTES) <= _NARROW
    for first in range(0, size, LANES):
        left = bits(load(work.needs, first, LANES) > 0) & ((1 << min(LANES, size - first)) - 1)
        while left:
            row, left = first + lowest_bit(left), left & (left - 1)
            if narrow:
                prefetch(plain_address(source, start + row))
            own = item(layout.group, item(bounds.labels, start + row))
            put(work.keys, count, (item(work.needs, row) | 1 << own) << 32 | row)
            count += 1
    return count


@device_function
def sort_survivors(work: BoundsScratch, count: int, groups: int) -> int:
    """Bring rows that need the same groups together, and return the offset of the sorted keys.

    A radix sort in the order of the Gray code, in which neighbouring sets differ by one group.
    """
    at, to = 0, work.keys.shape[1]
    if groups <= 2:
        return at
    for shift in range(32, 32 + groups, 8):
        for digit in range(_BINS):
            put(work.bins, digit, 0)
        for i in range(at, at + count):
            digit = item(work.keys, i) >> shift & 255
            put(work.bins, digit, item(work.bins, digit) + 1)
        running = to
        for rank in range(_BINS):
            digit = rank ^ rank >> 1
            size = item(work.bins, digit)
            put(work.bins, digit, running)
            running += size
        for i in range(at, at + count):
            key = item(work.keys, i)
            digit = key >> shift & 255
            put(work.keys, item(work.bins, digit), key)
            put(work.bins, digit, item(work.bins, digit) + 1)
        at, to = to, at
    return at


@device_function
def unite_needs(work: BoundsScratch, at: int, count: int) -> int:
    """Overwrite `work.needs` with each tile's groups, and return how many those are in all."""
    searched = 0
    for first in range(0, count, LANES):
        keys = 0
        for i in range(first, min(count, first + LANES)):
            keys |= item(work.keys, at + i)
        put(work.needs, first // LANES, keys >> 32)
        searched += bit_count(keys >> 32)
    return searched


@inlined
def upper_bound(half: Any) -> Any:
    """On a distance, from one on half its square. NaN becomes infinity."""
    return sqrt(minimum(half + half, np.inf)) * UP


@inlined
def lower_bound(half: Any) -> Any:
    """Likewise. NaN becomes zero."""
    return sqrt(minimum(maximum(half + half, 0), MAX_SQNORM)) * _DOWN


@inlined
def tighten(bounds: Bounds, work: BoundsScratch, own: ArgminTile, whole: bool, count: int) -> None:
    """Renew a certified tile's upper bounds, and the lower ones of the groups that were searched.

    `whole` says that its rows are consecutive, and so are one tile of `limits`.
    """
    rows, low = bounds.limits.shape[1], load(own.tile.lanes, LOW, LANES)
    numbers = load(own.tile.numbers, 0, LANES)
    store(work.offsets, 0, (numbers & -LANES) * rows + (numbers & (LANES - 1)))
    left = item(own.needed, 0) << 1 | 1
    while left:
        row, left = lowest_bit(left), left & (left - 1)
        if row == 0:
            limit = upper_bound(load(own.tile.lanes, UPPER, LANES))
        else:
            limit = lower_bound(load(own.lows, (2 * rows + row - 3) * LANES, LANES) + low)
        if whole:
            store(bounds.limits, item(work.offsets, 0) + row * LANES, limit)
        else:
            store(work.limits, 0, limit)
            for i in range(count):
                put(bounds.limits, item(work.offsets, i) + row * LANES, item(work.limits, i))


@inlined
def tighten_rechecked(bounds: Bounds, layout: PointLayout, doubts: Doubts, pairs: int) -> None:
    """Give resolved rows their true upper bound, and bring their losers under the lower ones."""
    rows = bounds.limits.shape[1]
    for i in range(pairs):
        row, centre = item(doubts.pair_rows, i), item(doubts.pair_centres, i)
        won = centre == item(doubts.winners, item(doubts.pair_slots, i))
        at = (row & -LANES) * rows + (row & (LANES - 1))
        at += (1 - won) * (1 + item(layout.group, centre)) * LANES
        square = item(doubts.pair_distances, i) * layout.scale * layout.scale
        outwards = (won * 2 - 1) * (square * 2.0**-20 + UNDERFLOW_ERROR)
        limit = math.sqrt(square + outwards if square + outwards > 0 else 0.0)
        before = item(bounds.limits, at)
        put(bounds.limits, at, limit if limit < before else before)
