"""Meeting the centres that moved most, so that the bounds need allow only for the others' drift.

One far move would loosen a whole group's bound in every row. So a step may begin with a half-step
in which only the *movers* move: each row is screened against them, and its bounds are brought up
to date. Where the other centres stand still, nothing then loosens, and most rows meet no more
(Kaukoranta, Fränti and Nevalainen, "A fast exact GLA based on code vector activity detection",
2000).
"""

from typing import Any

import numpy as np

from fastcluster_engine.kernels.cpu.distance.ahead import plan_fetches
from fastcluster_engine.kernels.cpu.distance.argmin import score_band
from fastcluster_engine.kernels.cpu.distance.argmin_scratch import ArgminTile, lay_out_band
from fastcluster_engine.kernels.cpu.distance.layout import PointLayout
from fastcluster_engine.kernels.cpu.distance.screens import load_tile
from fastcluster_engine.kernels.cpu.distance.tile import ERROR, HIGH, LOW, NUMBERED, clear_padding
from fastcluster_engine.kernels.cpu.kmeans.bounds import UP, Bounds, lower_bound, upper_bound
from fastcluster_engine.kernels.runtime.arena import moved, worker_arena
from fastcluster_engine.kernels.runtime.jit import inlined
from fastcluster_engine.kernels.runtime.simd import (
    convert,
    gather,
    iota,
    item,
    load,
    lowest_bit,
    minimum,
    put,
    store,
    where,
)
from fastcluster_engine.kernels.runtime.spin_scheduler import load_args
from fastcluster_engine.kernels.runtime.target import LANES, PANEL

# Speed knobs.
_SAMPLED_TILES = 512 // LANES
_SHARES = np.array([1 / 2, 3 / 8, 1 / 4, 1 / 6, 1 / 8, 1 / 16, 1 / 32, 1 / 64, 1 / 256])
"""The shares of the centres that are weighed as movers."""
_SEARCH_WASTE = 2.0
"""A tile searches about this many times the groups that one of its rows needs."""


def choose_movers(
    layout: PointLayout, drifts: np.ndarray, bounds: Bounds, row_places: float
) -> PointLayout | None:
    """The movers that should save most, in their groups of `layout`; or None if none would.

    `drifts` has each centre's. Loading a row costs as much as screening it at `row_places` places.
    """
    k, sizes = len(drifts), np.diff(layout.edges)
    # Each group's centres by falling drift, then padding, which has none.
    by_place = np.where(layout.order >= 0, drifts[layout.order], -1)
    ranked = np.lexsort((-by_place, np.repeat(np.arange(len(sizes)), sizes)))
    falling, firsts = np.append(np.maximum(by_place[ranked], 0), 0), layout.edges[:-1]

    limits = np.append(np.inf, np.sort(drifts)[(k - 1 - _SHARES * k).astype(int)])
    above = np.add.reduceat(falling[:-1] > limits[:, None], firsts, axis=1)
    counts = -(-above // PANEL) * PANEL
    left = np.where(counts < sizes, falling[firsts + counts], 0)

    step = len(bounds.limits) // _SAMPLED_TILES + 1
    sample, own = bounds.limits[::step], drifts[bounds.labels.reshape(-1, LANES)[::step]]
    own = np.where(own > limits[:, None, None], 0, own)
    margins = sample[:, 1:] - (sample[:, 0] + own)[:, :, None]
    needs = (margins <= left[:, None, :, None]).mean(axis=(1, 3))
    searched = ((1 - (1 - needs) ** _SEARCH_WASTE) * sizes).sum(axis=1)
    best = counts[np.argmin(searched + counts.sum(axis=1) + row_places * counts.any(axis=1))]
    if not best.any():
        return None
    places = np.concatenate([ranked[at : at + n] for at, n in zip(firsts, best, strict=True)])
    return layout._replace(order=layout.order[places], edges=np.append(0, best.cumsum()))


def meet_movers(job: Any, worker: int, start: int, stop: int) -> None:
    """Take the half-step for the rows `start:stop`, where `start` begins a tile.

    `job` has `AssignArgs` whose layout and screen are the movers', and whose `drifts` are one
    column: a mover's own, and zero for any other centre.
    """
    args = load_args(job)
    layout, screen = args.layout, args.screen
    width, groups, needed = len(layout.origin), len(layout.edges) - 1, 0
    at = worker_arena(args.memory, worker)
    band, _ = lay_out_band(at, width, len(layout.order), groups, args.band_tiles)
    for g in range(groups):
        needed |= (item(layout.edges, g) < item(layout.edges, g + 1)) << g
    for t in range(band.tiles):
        own = moved(band.first, t * band.tile_bytes)
        clear_padding(own.tile, width)
        put(own.needed, 0, needed)
    for first in range(start, stop, band.tiles * LANES):
        tiles = min(band.tiles, (stop - first + LANES - 1) // LANES)
        for t in range(tiles):
            own = moved(band.first, t * band.tile_bytes)
            numbers = convert(iota(NUMBERED), np.int64) + (first + t * LANES)
            store(own.tile.numbers, 0, minimum(numbers, stop - 1))
            plan_fetches(own.ahead, own.tile, args.stored, len(layout.order) // PANEL)
            load_tile(screen, args.source, layout, args.cache, args.cached, own.tile)
        score_band(screen, layout, band, tiles)
        for t in range(tiles):
            own = moved(band.first, t * band.tile_bytes)
            _renew(args.bounds, args.drifts, screen.error_bound, own, first + t * LANES)


@inlined
def _renew(
    bounds: Bounds, drifts: np.ndarray, error_bound: np.ndarray, own: ArgminTile, first: int
) -> None:
    """Make the bounds of the tile of rows from `first` hold for the movers that it has scored."""
    lanes, groups, left = own.tile.lanes, len(own.leaders), item(own.needed, 0)
    labels, at = load(bounds.labels, first, LANES), first * (1 + groups)
    upper = (load(bounds.limits, at, LANES) + gather(drifts, labels)) * UP
    above = (load(lanes, ERROR, LANES) + gather(error_bound, labels)) * 2 + load(lanes, HIGH, LANES)
    while left:
        g, left = lowest_bit(left), left & (left - 1)
        lowest, to = load(own.lows, g * LANES, LANES), at + (1 + g) * LANES
        leads = (load(own.leaders, g * LANES, LANES) == labels) & (lowest < np.inf)
        upper = where(leads, minimum(upper_bound(lowest + above), upper), upper)
        others = where(leads, load(own.lows, (groups + g) * LANES, LANES), lowest)
        lower = lower_bound(others + load(lanes, LOW, LANES))
        store(bounds.limits, to, minimum(lower, load(bounds.limits, to, LANES)))
    store(bounds.limits, at, upper)
