"""The argmin reducer: each row's nearest centre, screened, certified, and rechecked if in doubt."""

from typing import Any

import numpy as np

from fastcluster_engine.kernels.cpu.distance.argmin_scratch import ArgminScratch
from fastcluster_engine.kernels.cpu.distance.layout import PointLayout
from fastcluster_engine.kernels.cpu.distance.screens import score_panel
from fastcluster_engine.kernels.cpu.distance.tile import CUTOFF, ERROR, HIGH, UPPER, list_hits
from fastcluster_engine.kernels.cpu.rows.row_reader import (
    WORTH_ROUGH_SUMS,
    exact_sqdist,
    prefetch_row,
)
from fastcluster_engine.kernels.runtime.jit import inlined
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
def screen_tile(
    screen: Any, layout: PointLayout, work: ArgminScratch, needed: int, present: int
) -> int:
    """Score the `needed` groups, and return the lanes among `present` whose winner is in doubt.

    Both are bit masks. Sets the winners in the first row of `tile.words`, `lows`, CUTOFF (a score
    above it loses to the winner) and UPPER (a bound on half the winner's squared distance).
    """
    groups, nothing = len(layout.edges) - 1, splat(np.float32(np.inf), LANES)
    best, runner_up = nothing, nothing
    label = home = splat(np.int32(0), LANES)
    left = needed
    while left:
        g, left = lowest_bit(left), left & (left - 1)
        first, second, which = nothing, nothing, label
        for place in range(item(layout.edges, g), item(layout.edges, g + 1), PANEL):
            score_panel(screen, layout, place, work.tile, place)
            for p in range(PANEL):
                score = load(work.tile.scores, (place + p) * LANES, LANES)
                which = where(score < first, item(layout.order, place + p), which)
                first, second = minimum(score, first), minimum(maximum(score, first), second)
        store(work.lows, g * LANES, first)
        store(work.lows, (groups + g) * LANES, first)
        wins = first < best
        label, home = where(wins, which, label), where(wins, g, home)
        best, runner_up = minimum(first, best), where(wins, second, runner_up)
    others, left = nothing, needed
    while left:
        g, left = lowest_bit(left), left & (left - 1)
        low = where(home == g, runner_up, load(work.lows, g * LANES, LANES))
        store(work.lows, (groups + g) * LANES, low)
        others = minimum(low, others)
    errors = gather(screen.error_bound, label)
    cutoff = best + (load(work.tile.lanes, ERROR, LANES) + errors) * 2
    store(work.tile.words, 0, label)
    store(work.tile.lanes, CUTOFF, cutoff)
    store(work.tile.lanes, UPPER, cutoff + load(work.tile.lanes, HIGH, LANES))
    return present & ~bits(others > cutoff)


@inlined
def _list_pairs(
    layout: PointLayout,
    work: ArgminScratch,
    at: int,
    begin: int,
    end: int,
    lanes: int,
    slot: int,
    n: int,
) -> int:
    """Append the places `begin:end` whose score is not above CUTOFF, in these lanes, to `n` pairs.

    The lanes have consecutive slots from `slot`. Returns the new number of pairs.
    """
    for i in range(list_hits(work.tile, begin, end, lanes, work.hits)):
        hit = item(work.hits, i)
        centre, found = item(layout.order, hit >> 32), hit & 0xFFFFFFFF
        while found and centre >= 0:
            lane, found = lowest_bit(found), found & (found - 1)
            put(work.pair_rows, n, item(work.tile.numbers, at + lane))
            put(work.pair_centres, n, centre)
            put(work.pair_slots, n, slot + bit_count(lanes & ((1 << lane) - 1)))
            n += 1
    return n


@inlined
def queue_doubts(
    source: np.ndarray,
    layout: PointLayout,
    work: ArgminScratch,
    at: int,
    needed: int,
    doubtful: int,
    slot: int,
    pairs: int,
) -> int:
    """Queue the doubtful rows from `slot`, with their candidates, and return the number of pairs.

    Their `lows` rise to cover only the centres that are not candidates. The rows start on their way
    from memory now, and `resolve` reads them a few tiles later.
    """
    groups, left, to = len(layout.edges) - 1, doubtful, slot
    while left:
        row, left = item(work.tile.numbers, at + lowest_bit(left)), left & (left - 1)
        prefetch_row(source, row)
        put(work.doubts, to, row)
        to += 1
    cutoff = load(work.tile.lanes, CUTOFF, LANES)
    in_doubt = (splat(np.int32(doubtful), LANES) >> iota(LANES) & 1) > 0
    while needed:
        g, needed = lowest_bit(needed), needed & (needed - 1)
        first, to = load(work.lows, g * LANES, LANES), (groups + g) * LANES
        if doubtful & ~bits(first > cutoff):
            begin, end = item(layout.edges, g), item(layout.edges, g + 1)
            pairs = _list_pairs(layout, work, at, begin, end, doubtful, slot, pairs)
        store(work.lows, to, where(in_doubt, maximum(first, cutoff), load(work.lows, to, LANES)))
    return pairs


@inlined
def resolve(
    source: np.ndarray, centres: np.ndarray, work: ArgminScratch, rows: int, pairs: int
) -> None:
    """Set the queued rows' `winners` and `least`. A row with no finite distance gets -1."""
    width, distances = centres.shape[1], work.pair_distances
    # Adding in any order is faster, and serves unless two of a row's distances nearly tie.
    roughly, margin = width >= WORTH_ROUGH_SUMS, 1 + (width + 2) * 2.0**-50
    while True:
        exact_sqdist(source, work.pair_rows, pairs, centres, work.pair_centres, distances, roughly)
        for slot in range(0, rows, DOUBLES):
            store(work.winners, slot, splat(np.int32(-1), DOUBLES))
            store(work.least, slot, splat(np.inf, DOUBLES))
        close = False
        for i in range(pairs):
            slot, centre = item(work.pair_slots, i), item(work.pair_centres, i)
            distance, least = item(distances, i), item(work.least, slot)
            label = item(work.winners, slot)
            wins = (distance < least) | ((distance == least) & (centre < label))
            close |= (distance <= least * margin + 1e-300) & (least <= distance * margin + 1e-300)
            put(work.least, slot, distance if distance < least else least)
            put(work.winners, slot, label + wins * (centre - label))
        if not (roughly and close):
            return
        roughly = False
