"""The nearest centre of each row in a tile: screened, certified, and rechecked where in doubt."""

from typing import Any

import numpy as np

from fastcluster_engine.kernels.cpu.kmeans.codes import Bytes, load_bytes, score_bytes
from fastcluster_engine.kernels.cpu.kmeans.floats import (
    ERRORS,
    TINY,
    Floats,
    load_floats,
    score_floats,
)
from fastcluster_engine.kernels.cpu.kmeans.plan import Layout
from fastcluster_engine.kernels.cpu.kmeans.work import ERROR, LOW, SURE, UPPER, Work
from fastcluster_engine.kernels.cpu.simd import (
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
from fastcluster_engine.kernels.cpu.source import decide, prefetch_row
from fastcluster_engine.kernels.cpu.target import LANES, PANEL
from fastcluster_engine.kernels.jit import by_type, inlined

_WORTH_ROUGH_SUMS = 16
"""Columns from which adding along a row beats adding down a tile."""

load_tile = by_type({Floats: load_floats, Bytes: load_bytes})
"""Make the rows `work.numbers[at:at + LANES]` the tile, and set their LOW and ERROR."""
score_panel = by_type({Floats: score_floats, Bytes: score_bytes})
"""Set the tile's scores for the panel at `place`."""


@inlined
def screen_tile(screen: Any, layout: Layout, work: Work, needed: int, present: int) -> int:
    """Score the `needed` groups, and return the lanes among `present` whose winner is in doubt.

    Sets the labels found, `lows`, and SURE: a score above it loses to the winner.
    """
    groups, width = len(layout.edges) - 1, len(layout.origin)
    nothing = splat(np.float32(np.inf), LANES)
    best, runner_up = nothing, nothing
    label = home = splat(np.int32(0), LANES)
    left = needed
    while left:
        g, left = lowest_bit(left), left & (left - 1)
        first, second, which = nothing, nothing, label
        for place in range(item(layout.edges, g), item(layout.edges, g + 1), PANEL):
            score_panel(screen, width, place, work)
            for p in range(PANEL):
                score = load(work.scores, (place + p) * LANES, LANES)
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
    errors = gather(screen.facts, label + ERRORS * len(layout.order))
    sure = best + (load(work.lanes, ERROR, LANES) + errors) * 2
    store(work.words, 0, label)
    store(work.lanes, SURE, sure)
    store(work.lanes, UPPER, sure + load(work.lanes, LOW, LANES))
    return present & ~bits(others > sure)


@inlined
def list_pairs(
    layout: Layout, work: Work, at: int, begin: int, end: int, lanes: int, n: int
) -> int:
    """Append the places `begin:end` whose score is not above SURE, in these lanes, to `n` pairs."""
    sure = load(work.lanes, SURE, LANES)
    hits = 0
    for place in range(begin, end):  # Without a branch: most places have no hit, unpredictably.
        found = lanes & ~bits(load(work.scores, place * LANES, LANES) > sure)
        put(work.hits, hits, place << 32 | found)
        hits += found != 0
    for i in range(hits):
        centre, found = (
            item(layout.order, item(work.hits, i) >> 32),
            item(work.hits, i) & 0xFFFFFFFF,
        )
        while found and centre >= 0:
            lane, found = lowest_bit(found), found & (found - 1)
            put(work.pair_rows, n, item(work.numbers, at + lane))
            put(work.pair_centres, n, centre)
            put(work.pair_lanes, n, lane)
            n += 1
    return n


@inlined
def recheck(
    source: np.ndarray,
    centres: np.ndarray,
    layout: Layout,
    work: Work,
    at: int,
    needed: int,
    doubtful: int,
) -> int:
    """Settle the doubtful lanes by the deciding distance, and return how many of those it took.

    Their UPPER becomes exact, and their `lows` rise to what the recheck has shown.
    """
    groups, left = len(layout.edges) - 1, doubtful
    while left:
        lane, left = lowest_bit(left), left & (left - 1)
        prefetch_row(source, item(work.numbers, at + lane))
    sure, pairs = load(work.lanes, SURE, LANES), 0
    in_doubt = (splat(np.int32(doubtful), LANES) >> iota(LANES) & 1) > 0
    while needed:
        g, needed = lowest_bit(needed), needed & (needed - 1)
        first, to = load(work.lows, g * LANES, LANES), (groups + g) * LANES
        if doubtful & ~bits(first > sure):
            begin, end = item(layout.edges, g), item(layout.edges, g + 1)
            pairs = list_pairs(layout, work, at, begin, end, doubtful, pairs)
        store(work.lows, to, where(in_doubt, maximum(first, sure), load(work.lows, to, LANES)))
    # Rough sums serve unless two of a row's are within their error of each other.
    width = len(layout.origin)
    roughly, margin = width >= _WORTH_ROUGH_SUMS, 1 + (width + 2) * 2.0**-50
    while True:
        distances = work.pair_distances
        decide(source, work.pair_rows, pairs, centres, work.pair_centres, distances, roughly)
        store(work.words, 0, where(in_doubt, -1, load(work.words, 0, LANES)))
        store(work.nearest, 0, splat(np.inf, LANES))
        close = False
        for i in range(pairs):
            lane, centre = item(work.pair_lanes, i), item(work.pair_centres, i)
            distance, least = item(distances, i), item(work.nearest, lane)
            label = item(work.words, lane)
            wins = (distance < least) | ((distance == least) & (centre < label))
            close |= max(distance, least) <= min(distance, least) * margin + 1e-300
            put(work.nearest, lane, distance if wins else least)
            put(work.words, lane, centre if wins else label)
        if not (roughly and close):
            break
        roughly = False
    for i in range(pairs):
        lane, centre = item(work.pair_lanes, i), item(work.pair_centres, i)
        half = item(distances, i) * layout.scale * layout.scale / 2
        won = centre == item(work.words, lane)
        to = (groups + item(layout.group, centre)) * LANES + lane
        # The row's ERROR covers the rounding of this score, and of adding LOW back to it.
        terms = item(work.lanes, LOW + lane) + item(work.lanes, ERROR + lane)
        score, low = half * (1 - 2.0**-21) - terms, item(work.lows, to)
        put(work.lows, to, low if won | (score > low) else score)
        put(work.lanes, UPPER + lane, half + TINY if won else item(work.lanes, UPPER + lane))
    return pairs
