"""The argmin reducer: each row's nearest centre, screened, certified, and rechecked if in doubt.

A centre's *cutoff* is its score plus twice its error and the row's. A score above any centre's
cutoff loses to that centre, so a row's CUTOFF is the least that has been worked out for it.
"""

from typing import Any

import numpy as np

from fastcluster_engine.kernels.cpu.distance.ahead import fetch_some
from fastcluster_engine.kernels.cpu.distance.argmin_scratch import ArgminTile, Band, Doubts
from fastcluster_engine.kernels.cpu.distance.band import run_places
from fastcluster_engine.kernels.cpu.distance.layout import PointLayout
from fastcluster_engine.kernels.cpu.distance.screens import score_panel
from fastcluster_engine.kernels.cpu.distance.tile import (
    ALL_LANES,
    CUTOFF,
    ERROR,
    HIGH,
    UPPER,
    Tile,
    list_hits,
)
from fastcluster_engine.kernels.cpu.rows.row_reader import (
    WORTH_ROUGH_SUMS,
    exact_sqdist,
    prefetch_row,
)
from fastcluster_engine.kernels.runtime.arena import moved
from fastcluster_engine.kernels.runtime.jit import device_function, inlined
from fastcluster_engine.kernels.runtime.simd import (
    bit_count,
    bits,
    gather,
    iota,
    item,
    load,
    lowest_bit,
    maximum,
    minimum,
    put,
    splat,
    store,
    where,
)
from fastcluster_engine.kernels.runtime.target import DOUBLES, LANES, PANEL


@inlined
def score_band(screen: Any, layout: PointLayout, band: Band, tiles: int) -> None:
    """Score the first `tiles` of a band, which are loaded, against the groups that each needs."""
    run, needed = run_places(screen) if band.tiles > 1 else len(layout.order), 0
    for t in range(tiles):
        own = moved(band.first, t * band.tile_bytes)
        store(own.tile.lanes, CUTOFF, splat(np.float32(np.inf), LANES))
        needed |= item(own.needed, 0)
    while needed:
        g, needed = lowest_bit(needed), needed & (needed - 1)
        begin, stop = item(layout.edges, g), item(layout.edges, g + 1)
        while begin < stop:
            end = min(stop, begin + run)
            for t in range(tiles):
                own = moved(band.first, t * band.tile_bytes)
                if not item(own.needed, 0) >> g & 1:
                    continue
                to = _shortlist_end(layout, own, g, begin) if band.tiles > 1 else begin
                _score_run(screen, layout, own, g, begin, end, to)
                if band.tiles > 1:
                    _shortlist(screen.error_bound, layout.order, own, g, begin, end)
            begin = end


@inlined
def _score_run(
    screen: Any, layout: PointLayout, own: ArgminTile, g: int, begin: int, end: int, to: int
) -> None:
    """Score a run of group g into `scores[to:]`, and update the group's two lowest scores."""
    seconds = len(own.leaders) * LANES
    first = second = splat(np.float32(np.inf), LANES)
    leader = splat(np.int32(0), LANES)
    if begin > item(layout.edges, g):
        first, second = load(own.lows, g * LANES, LANES), load(own.lows, seconds + g * LANES, LANES)
        leader = load(own.leaders, g * LANES, LANES)
    for place in range(begin, end, PANEL):
        fetch_some(own.ahead)
        score_panel(screen, layout, place, own.tile, to)
        for p in range(PANEL):
            score = load(own.tile.scores, (to + p) * LANES, LANES)
            leader = where(score < first, item(layout.order, place + p), leader)
            first, second = minimum(score, first), minimum(maximum(score, first), second)
        to += PANEL
    store(own.lows, g * LANES, first)
    store(own.lows, seconds + g * LANES, second)
    store(own.leaders, g * LANES, leader)


@inlined
def _shortlist_end(layout: PointLayout, own: ArgminTile, g: int, begin: int) -> int:
    """Where the scores of a run of group g go. The group's first run opens its shortlist."""
    if begin == item(layout.edges, g):
        earlier = item(own.needed, 0) & ((1 << g) - 1)
        size = 0
        while earlier:
            size, earlier = item(own.edges, lowest_bit(earlier) + 1), earlier & (earlier - 1)
        put(own.edges, g, size)
        put(own.edges, g + 1, size)
    return item(own.edges, g + 1)


@device_function
def _shortlist(
    error_bound: np.ndarray, order: np.ndarray, own: ArgminTile, g: int, begin: int, end: int
) -> None:
    """Keep those of a run's scores that are not above CUTOFF, so that all scores stay cached."""
    leader, lowest = load(own.leaders, g * LANES, LANES), load(own.lows, g * LANES, LANES)
    cutoff, size = _lower_cutoff(error_bound, own.tile, leader, lowest), item(own.edges, g + 1)
    offset = size - begin
    for place in range(begin, end):
        score = load(own.tile.scores, (offset + place) * LANES, LANES)
        if bits(score > cutoff) != ALL_LANES:
            store(own.tile.scores, size * LANES, score)
            put(own.order, size, item(order, place))
            size += 1
    put(own.edges, g + 1, size)


@inlined
def _lower_cutoff(error_bound: np.ndarray, tile: Tile, centre: Any, score: Any) -> Any:
    """Bring CUTOFF down to that of a centre for each row, and return it. NaN lowers nothing."""
    errors = load(tile.lanes, ERROR, LANES) + gather(error_bound, centre)
    cutoff = minimum(score + errors * 2, load(tile.lanes, CUTOFF, LANES))
    store(tile.lanes, CUTOFF, cutoff)
    return cutoff


@inlined
def certify(error_bound: np.ndarray, own: ArgminTile, present: int) -> int:
    """The mask of the lanes among `present` of a scored tile whose winner is in doubt.

    Sets the winners in `tile.words`, the last third of `lows`, CUTOFF, and UPPER,
    which bounds half the nearest centre's squared distance.
    """
    tile, seconds = own.tile, len(own.leaders) * LANES
    best = others = splat(np.float32(np.inf), LANES)
    label = home = splat(np.int32(0), LANES)
    left = item(own.needed, 0)
    while left:
        g, left = lowest_bit(left), left & (left - 1)
        first = load(own.lows, g * LANES, LANES)
        wins = first < best
        label, home = where(wins, load(own.leaders, g * LANES, LANES), label), where(wins, g, home)
        best = minimum(first, best)
    left = item(own.needed, 0)
    while left:
        g, left = lowest_bit(left), left & (left - 1)
        at = g * LANES
        low = where(home == g, load(own.lows, seconds + at, LANES), load(own.lows, at, LANES))
        store(own.lows, 2 * seconds + at, low)
        others = minimum(low, others)
    cutoff = _lower_cutoff(error_bound, tile, label, best)
    store(tile.words, 0, label)
    store(tile.lanes, UPPER, cutoff + load(tile.lanes, HIGH, LANES))
    return present & ~bits(others > cutoff)


@inlined
def queue_doubts(
    source: np.ndarray,
    order: np.ndarray,
    edges: np.ndarray,
    own: ArgminTile,
    doubts: Doubts,
    doubtful: int,
    slot: int,
    pairs: int,
) -> int:
    """Queue the doubtful rows from `slot`, with their candidates, and return the number of pairs.

    `order` and `edges` lay out the tile's scores. The rows' `lows` rise to cover only the centres
    that are not candidates. The rows start on their way from memory now, and `resolve` reads them a
    few tiles later.
    """
    tile, groups, left, to = own.tile, len(own.leaders), doubtful, slot
    while left:
        row, left = item(tile.numbers, lowest_bit(left)), left & (left - 1)
        prefetch_row(source, row)
        put(doubts.rows, to, row)
        to += 1
    cutoff, needed = load(tile.lanes, CUTOFF, LANES), item(own.needed, 0)
    in_doubt = (splat(np.int32(doubtful), LANES) >> iota(LANES) & 1) > 0
    while needed:
        g, needed = lowest_bit(needed), needed & (needed - 1)
        first, to = load(own.lows, g * LANES, LANES), (2 * groups + g) * LANES
        second = load(own.lows, (groups + g) * LANES, LANES)
        rest = maximum(where(first > cutoff, first, second), cutoff)
        store(own.lows, to, where(in_doubt, rest, load(own.lows, to, LANES)))
        # A group's scores are read only for rows that have a second candidate in it.
        several = doubtful & ~bits(second > cutoff)
        lanes = doubtful & ~several & ~bits(first > cutoff)
        while lanes:
            lane, lanes = lowest_bit(lanes), lanes & (lanes - 1)
            centre = item(own.leaders, g * LANES + lane)
            pairs = _queue_pair(tile, doubts, doubtful, slot, pairs, lane, centre)
        if not several:
            continue
        for i in range(list_hits(tile, item(edges, g), item(edges, g + 1), several, doubts.hits)):
            hit = item(doubts.hits, i)
            centre, lanes = item(order, hit >> 32), hit & 0xFFFFFFFF
            while lanes and centre >= 0:
                lane, lanes = lowest_bit(lanes), lanes & (lanes - 1)
                pairs = _queue_pair(tile, doubts, doubtful, slot, pairs, lane, centre)
    return pairs


@inlined
def _queue_pair(
    tile: Tile, doubts: Doubts, doubtful: int, slot: int, pairs: int, lane: int, centre: int
) -> int:
    put(doubts.pair_rows, pairs, item(tile.numbers, lane))
    put(doubts.pair_centres, pairs, centre)
    put(doubts.pair_slots, pairs, slot + bit_count(doubtful & ((1 << lane) - 1)))
    return pairs + 1


@inlined
def resolve(source: np.ndarray, centres: np.ndarray, doubts: Doubts, rows: int, pairs: int) -> None:
    """Set the queued rows' `winners` and `least`. A row with no finite distance gets -1."""
    width, distances = centres.shape[1], doubts.pair_distances
    # Adding in any order is faster, and serves unless two of a row's distances nearly tie.
    roughly, margin = width >= WORTH_ROUGH_SUMS, 1 + (width + 2) * 2.0**-50
    while True:
        exact_sqdist(
            source, doubts.pair_rows, pairs, centres, doubts.pair_centres, distances, roughly
        )
        for slot in range(0, rows, DOUBLES):
            store(doubts.winners, slot, splat(np.int32(-1), DOUBLES))
            store(doubts.least, slot, splat(np.inf, DOUBLES))
        close = False
        for i in range(pairs):
            slot, centre = item(doubts.pair_slots, i), item(doubts.pair_centres, i)
            distance, least = item(distances, i), item(doubts.least, slot)
            label = item(doubts.winners, slot)
            wins = (distance < least) | ((distance == least) & (centre < label))
            close |= (distance <= least * margin + 1e-300) & (least <= distance * margin + 1e-300)
            put(doubts.least, slot, distance if distance < least else least)
            put(doubts.winners, slot, label + wins * (centre - label))
        if not (roughly and close):
            return
        roughly = False
