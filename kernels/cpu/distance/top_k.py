"""The top-k reducer: each query's k nearest or farthest points, behind a screen.

A pair's *key* is sign * (squared distance + both spreads) / (both half inverse sizes), as in
`Points`, with the sign -1 for the farthest. The screen bounds each key from below and above. A
query's *threshold* is the k-th least upper bound so far. Points whose lower bound is within it wait
in the query's reservoir, as in faiss's `ReservoirTopN`. Those still within it at the end are
rechecked, and so are all that remain in a reservoir that pruning leaves half full.

Bounds are float32, in the screen's units: half the shifted and scaled square. A NaN bound rules
nothing out. Each is a few sums of a score, the row's terms and the point's, none greater than
|x|^2 + |c|^2, so widening them by _SUM_ERROR of those squares covers the sums. _KEY_ERROR covers
what is relative to the key or the spreads.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastcluster_engine.cached import cached_property
from fastcluster_engine.kernels.cpu.distance.layout import PointLayout
from fastcluster_engine.kernels.cpu.distance.quantised_rows import NO_CACHE
from fastcluster_engine.kernels.cpu.distance.screens import (
    ScreenPoints,
    load_tile,
    pair_cost,
    score_panel,
)
from fastcluster_engine.kernels.cpu.distance.tile import (
    ERROR,
    HIGH,
    LOW,
    Tile,
    clear_padding,
    lay_out_tile,
)
from fastcluster_engine.kernels.cpu.rows.prepared import DenseRows
from fastcluster_engine.kernels.cpu.rows.row_reader import exact_sqdist
from fastcluster_engine.kernels.generic.exact_distance import enlist
from fastcluster_engine.kernels.protocol.distance import Points
from fastcluster_engine.kernels.runtime import pool
from fastcluster_engine.kernels.runtime.arena import arena_array, arena_per_worker, worker_arena
from fastcluster_engine.kernels.runtime.jit import device_function, inlined, jitable, kernel
from fastcluster_engine.kernels.runtime.parallel import parallel_reduce
from fastcluster_engine.kernels.runtime.simd import (
    bits,
    fabs,
    fma,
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

_SUM_ERROR = 2.0**-20
_KEY_ERROR = 2.0**-20

_BAND_TILES = 4
"""Tiles of queries that meet each block of points while it is in the cache."""
_BLOCK_BYTES = 2**17
_RESERVOIR_PER_NEIGHBOUR, _RESERVOIR_SPARE = 4, 64
ADMISSION_CYCLES = 40
"""To put one point into a reservoir and prune it again."""

# Offsets into `Reservoirs.terms`.
_TERM, _SPAN, _HALF_INVERSE_SIZE, _LOWER = range(0, 4 * LANES, LANES)
_ALL_LANES = (1 << LANES) - 1


class Members(NamedTuple):
    """`Points` without their values: the rows that are meant, and each row's terms of a key."""

    numbers: np.ndarray
    groups: np.ndarray
    half_inverse_size: np.ndarray
    spreads: np.ndarray

    @classmethod
    def of(cls, points: Points) -> "Members":
        return cls(*(getattr(points, name) for name in cls._fields))

    @classmethod
    def plain(cls, n: int, group: int) -> "Members":
        """All of `n` rows, in one group, with keys that are their distances."""
        return cls(
            numbers=np.arange(n),
            groups=np.full(n, group, np.int32),
            half_inverse_size=np.full(n, 0.5),
            spreads=np.zeros(n),
        )


class PointTerms(NamedTuple):
    """What each place adds to a bound on a key: float32, but for the int32 `groups`."""

    term: np.ndarray
    """To the numerator of the lower bound."""
    span: np.ndarray
    """More, to that of the upper bound."""
    half_inverse_size: np.ndarray
    groups: np.ndarray


@dataclass(frozen=True)
class ScreenedPoints:
    """Points, packed for one screen and one sign."""

    table: np.ndarray
    members: Members
    layout: PointLayout
    screen: ScreenPoints
    sign: float

    @cached_property
    def terms(self) -> PointTerms:
        return _point_terms(self.members, self.layout, self.screen, self.sign)


class Search(NamedTuple):
    """Everything about a search that is the same for every screen."""

    source: np.ndarray
    queries: Members
    table: np.ndarray
    """The points' float64 values."""
    points: Members
    layout: PointLayout
    terms: PointTerms
    sign: float
    keys: np.ndarray
    """(queries, k): the result, with `found`."""
    found: np.ndarray


class Reservoirs(NamedTuple):
    """Those of one tile of queries."""

    terms: np.ndarray
    groups: np.ndarray
    uppers: np.ndarray
    """(k, LANES): each query's least upper bounds, ascending."""
    sizes: np.ndarray
    lowers: np.ndarray
    """(LANES, capacity): the lower bounds of the waiting `points`."""
    points: np.ndarray
    pair_rows: np.ndarray
    pair_distances: np.ndarray


class Effort(NamedTuple):
    """The pairs that a screen could not rule out."""

    admitted: int
    rechecked: int


def top_k(
    rows: DenseRows,
    queries: Members,
    screened: ScreenedPoints,
    out: tuple[np.ndarray, np.ndarray],
    threads: int,
) -> Effort:
    """Enter the queries' least keys, and their points' numbers, in lists that start empty."""
    (keys, found), width, layout, screen = out, rows.shape[1], screened.layout, screened.screen
    search = Search(
        source=rows.source,
        queries=queries,
        table=screened.table,
        points=screened.members,
        layout=layout,
        terms=screened.terms,
        sign=screened.sign,
        keys=keys,
        found=found,
    )
    cost = len(layout.order) * pair_cost(type(screen), width) + 300 * keys.shape[1]
    efforts = parallel_reduce(
        lambda arena, start, stop: _search(search, screen, NO_CACHE, arena, start, stop),
        pool.spans(len(keys), cost, threads, LANES),
        threads,
        lambda: arena_per_worker(_BAND_TILES, _lay_out, width, keys.shape[1]),
    )
    return Effort(*map(sum, zip(*efforts, strict=True)))


@np.errstate(all="ignore")
def _point_terms(
    points: Members, layout: PointLayout, screen: ScreenPoints, sign: float
) -> PointTerms:
    real = layout.order >= 0
    numbers = np.where(real, layout.order, layout.order[0])
    errors = screen.error_bound[numbers].astype(np.float64)
    spreads = points.spreads[numbers] * layout.scale * (layout.scale / 2)
    margin = 2 * _SUM_ERROR * (abs(screen.bias) + errors) + _KEY_ERROR * spreads
    term = (spreads if sign > 0 else -(spreads + 2 * errors)) - margin
    return PointTerms(
        term=np.where(real, term, np.inf).astype(np.float32),
        span=(2 * (errors + margin)).astype(np.float32),
        half_inverse_size=points.half_inverse_size[numbers].astype(np.float32),
        groups=points.groups[numbers],
    )


@jitable
def _lay_out(at: int, width: int, k: int) -> tuple[Tile, Reservoirs, int]:
    capacity = _RESERVOIR_PER_NEIGHBOUR * k + _RESERVOIR_SPARE
    tile, at = lay_out_tile(at, width, PANEL, LANES)
    terms, at = arena_array(at, (4, LANES), np.float32)
    groups, at = arena_array(at, (LANES,), np.int32)
    uppers, at = arena_array(at, (k, LANES), np.float32)
    sizes, at = arena_array(at, (LANES,), np.int32)
    lowers, at = arena_array(at, (LANES, capacity), np.float32)
    points, at = arena_array(at, (LANES, capacity), np.int32)
    pair_rows, at = arena_array(at, (capacity + DOUBLES,), np.int64)
    pair_distances, at = arena_array(at, (capacity + DOUBLES,), np.float64)
    reservoirs = Reservoirs(
        terms=terms,
        groups=groups,
        uppers=uppers,
        sizes=sizes,
        lowers=lowers,
        points=points,
        pair_rows=pair_rows,
        pair_distances=pair_distances,
    )
    return tile, reservoirs, at


@kernel
def _search(
    search: Search, screen: Any, no_cache: np.ndarray, arena: np.ndarray, start: int, stop: int
) -> tuple[int, int]:
    """Search for the queries `start:stop`, and return the fields of an `Effort`."""
    layout, terms, k, sign = (
        search.layout,
        search.terms,
        search.keys.shape[1],
        np.float32(search.sign),
    )
    width, places = len(layout.origin), len(layout.order)
    block = (_BLOCK_BYTES // (4 * screen.points.shape[1] * PANEL) + 1) * PANEL
    admitted = rechecked = 0
    for band in range(start, stop, _BAND_TILES * LANES):
        for begin in range(0, places, block):
            end = min(places, begin + block)
            for first in range(band, min(stop, band + _BAND_TILES * LANES), LANES):
                tile, own, _ = _lay_out(worker_arena(arena, (first - band) // LANES), width, k)
                present = min(LANES, stop - first)
                if begin == 0:
                    for i in range(2 * LANES):
                        put(
                            tile.numbers,
                            i,
                            item(search.queries.numbers, first + min(i, present - 1)),
                        )
                    clear_padding(tile, width)
                    load_tile(screen, search.source, layout, no_cache, False, tile, 0, LANES)
                    _begin(search, tile, own)
                for place in range(begin, end, PANEL):
                    score_panel(screen, layout, place, tile, 0)
                    hits = _may_enter(terms, sign, place, tile.scores, own)
                    if hits:
                        count, full = _admit(
                            terms, layout.order, sign, place, hits, tile.scores, own
                        )
                        admitted += count
                        if full:
                            rechecked += _drain(search, own, first, present, False)
                if end == places:
                    rechecked += _drain(search, own, first, present, True)
    return admitted, rechecked


@device_function
def _begin(search: Search, tile: Tile, own: Reservoirs) -> None:
    """Empty the reservoirs of a tile that has just been loaded, and set its queries' terms."""
    queries, scale = search.queries, search.layout.scale
    for i in range(LANES):
        row, error = item(tile.numbers, i), np.float64(item(tile.lanes, ERROR + i))
        low, high = np.float64(item(tile.lanes, LOW + i)), item(tile.lanes, HIGH + i) + 2 * error
        spread = item(queries.spreads, row) * scale * (scale / 2)
        margin = 2 * _SUM_ERROR * abs(high) + _KEY_ERROR * spread
        put(own.terms, _TERM + i, (low + spread if search.sign > 0 else -(high + spread)) - margin)
        put(own.terms, _SPAN + i, high - low + 2 * margin)
        put(own.terms, _HALF_INVERSE_SIZE + i, item(queries.half_inverse_size, row))
        put(own.groups, i, item(queries.groups, row))
        put(own.sizes, i, 0)
    for at in range(0, own.uppers.size, LANES):
        store(own.uppers, at, splat(np.float32(np.inf), LANES))


@inlined
def _thresholds(own: Reservoirs) -> Any:
    last = load(own.uppers, own.uppers.size - LANES, LANES)
    return fma(fabs(last), _KEY_ERROR, last)


@inlined
def _may_enter(
    terms: PointTerms, sign: float, place: int, scores: np.ndarray, own: Reservoirs
) -> int:
    """A bit for each point of the panel whose lower bound is within some query's threshold.

    Most are not, so the division is multiplied out.
    """
    threshold, hits = _thresholds(own), 0
    base = threshold * load(own.terms, _HALF_INVERSE_SIZE, LANES) - load(own.terms, _TERM, LANES)
    for p in range(PANEL):
        lower = fma(load(scores, p * LANES, LANES), sign, item(terms.term, place + p))
        beyond = lower > fma(threshold, item(terms.half_inverse_size, place + p), base)
        hits |= (bits(beyond) != _ALL_LANES) << p
    return hits


@inlined
def _admit(
    terms: PointTerms,
    order: np.ndarray,
    sign: float,
    place: int,
    hits: int,
    scores: np.ndarray,
    own: Reservoirs,
) -> tuple[int, bool]:
    """Lower the thresholds by these points of a panel, and admit those that are within them.

    Returns how many pairs were admitted, and whether a reservoir has no room for another panel.
    """
    capacity, count = own.lowers.shape[1], 0
    while hits:
        p, hits = lowest_bit(hits), hits & (hits - 1)
        at, point = place + p, item(order, place + p)
        foreign = load(own.groups, 0, LANES) != item(terms.groups, at)
        if point < 0 or not bits(foreign):
            continue
        top = fma(load(scores, p * LANES, LANES), sign, item(terms.term, at))
        top += load(own.terms, _TERM, LANES)
        inverse = 1.0 / (
            load(own.terms, _HALF_INVERSE_SIZE, LANES) + item(terms.half_inverse_size, at)
        )
        upper = (top + (load(own.terms, _SPAN, LANES) + item(terms.span, at))) * inverse
        upper = where(foreign, minimum(upper, np.inf), np.inf)  # NaN becomes infinity.
        for rank in range(0, own.uppers.size, LANES):
            old = load(own.uppers, rank, LANES)
            store(own.uppers, rank, minimum(upper, old))
            upper = maximum(upper, old)
        store(own.terms, _LOWER, top * inverse)
        lanes = bits(foreign) & ~bits(top * inverse > _thresholds(own))
        while lanes:
            lane, lanes = lowest_bit(lanes), lanes & (lanes - 1)
            size = item(own.sizes, lane)
            put(own.lowers, lane * capacity + size, item(own.terms, _LOWER + lane))
            put(own.points, lane * capacity + size, point)
            put(own.sizes, lane, size + 1)
            count += 1
    return count, bits(load(own.sizes, 0, LANES) > capacity - DOUBLES - PANEL) != 0


@device_function
def _drain(search: Search, own: Reservoirs, first: int, present: int, last: bool) -> int:
    """Prune the reservoirs, and recheck those left half full, or if `last` all. Count the pairs."""
    queries, points, capacity, rechecked = search.queries, search.points, own.lowers.shape[1], 0
    store(own.terms, _LOWER, _thresholds(own))
    for lane in range(LANES):
        lowers, waiting, size = own.lowers[lane], own.points[lane], 0
        for i in range(item(own.sizes, lane) if lane < present else 0):
            put(lowers, size, item(lowers, i))
            put(waiting, size, item(waiting, i))
            size += not item(lowers, i) > item(own.terms, _LOWER + lane)
        if size and (last or 2 * size > capacity):
            row = item(search.queries.numbers, first + lane)
            for i in range(size):
                put(own.pair_rows, i, row)
            exact_sqdist(
                search.source, own.pair_rows, size, search.table, waiting, own.pair_distances
            )
            for i in range(size):
                point = item(waiting, i)
                top = item(own.pair_distances, i) + (queries.spreads[row] + points.spreads[point])
                bottom = queries.half_inverse_size[row] + points.half_inverse_size[point]
                enlist(search.keys, search.found, first + lane, search.sign * top / bottom, point)
            rechecked, size = rechecked + size, 0
        put(own.sizes, lane, size)
    return rechecked
