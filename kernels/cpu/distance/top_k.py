"""The top-k reducer: each query's k nearest or farthest points, behind a screen.

A pair's *key* is sign * (squared distance + both variances) / (both half inverse sizes), or
the point's floor, as in `Points`. The sign is -1 for the farthest. The screen bounds each key from
below and above. A query's *threshold* is the k-th least upper bound so far. A point that is within
the threshold of any query of a tile waits in the tile's reservoir, as in faiss's `ReservoirTopN`.
The pairs still within their thresholds at the end are rechecked, and so are those of a reservoir
that stays half full.

Bounds are float32, in the screen's units: half the shifted and scaled square. A NaN bound rules
nothing out. Each is a few sums of a score, the row's terms and the point's, none greater than
|x|^2 + |c|^2, so widening them by SUM_ERROR of those squares covers the sums. KEY_ERROR covers
what is relative to the key or the variances.
"""

from typing import Any, NamedTuple

import numpy as np

from fastcluster_engine.kernels.cpu.distance.band import BAND_ROWS, BAND_TILES, run_places
from fastcluster_engine.kernels.cpu.distance.cells import (
    Cells,
    end_within_reach,
    measure_centres,
    reach_of,
)
from fastcluster_engine.kernels.cpu.distance.layout import PointLayout
from fastcluster_engine.kernels.cpu.distance.quantised_rows import NO_CACHE
from fastcluster_engine.kernels.cpu.distance.screens import load_tile, pair_cost, score_panel
from fastcluster_engine.kernels.cpu.distance.tile import (
    ALL_LANES,
    ERROR,
    HIGH,
    LOW,
    NUMBERED,
    Tile,
    clear_padding,
    lay_out_tile,
)
from fastcluster_engine.kernels.cpu.distance.top_k_points import (
    KEY_ERROR,
    SUM_ERROR,
    KeyTerms,
    KnnPoints,
    PointTerms,
)
from fastcluster_engine.kernels.cpu.rows.prepared import DenseRows
from fastcluster_engine.kernels.cpu.rows.row_reader import exact_sqdist
from fastcluster_engine.kernels.generic.exact_distance import enlist
from fastcluster_engine.kernels.runtime import pool
from fastcluster_engine.kernels.runtime.arena import (
    arena_array,
    arena_per_worker,
    moved,
    worker_arena,
)
from fastcluster_engine.kernels.runtime.jit import device_function, inlined, jitable, kernel
from fastcluster_engine.kernels.runtime.parallel import parallel_reduce
from fastcluster_engine.kernels.runtime.simd import (
    bits,
    fabs,
    fma,
    item,
    least_lane,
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

_RESERVOIR_PER_NEIGHBOUR, _RESERVOIR_SPARE = 10 * LANES, 128
_MAX_RESERVOIR = 2**16
_RECHECKED_AT_ONCE = 256
_NEAREST_FIRST = 24
"""A band visits this many cells in order of distance, and then the rest."""
ADMISSION_CYCLES = 80
"""To put one point into a reservoir and prune it again."""

# Offsets into `Reservoir.terms`.
_TERM, _SPAN, _HALF_INVERSE_SIZE, _REACH = range(0, 4 * LANES, LANES)


class Search(NamedTuple):
    """Everything about a search that is the same for every screen."""

    source: np.ndarray
    queries: KeyTerms
    table: np.ndarray
    """The points' float64 values."""
    points: KeyTerms
    layout: PointLayout
    cells: Cells
    terms: PointTerms
    greatest_share: float
    """The greatest half inverse size of a point."""
    sign: float
    keys: np.ndarray
    """(queries, k): the result, with `found`."""
    found: np.ndarray


class Reservoir(NamedTuple):
    """That of one tile of queries."""

    span: np.ndarray
    """(2,): its first query's place in the search, and how many it has."""
    to_centres: np.ndarray
    terms: np.ndarray
    labels: np.ndarray
    uppers: np.ndarray
    """(k, LANES): each query's least upper bounds, ascending."""
    size: np.ndarray
    """(1,): the number of waiting points."""
    places: np.ndarray
    lowers: np.ndarray
    """(capacity, LANES): the lower bounds of the points at those `places`."""
    rechecked: np.ndarray
    """The lanes in which each of those points has been."""
    pair_lanes: np.ndarray
    pair_rows: np.ndarray
    pair_points: np.ndarray
    pair_distances: np.ndarray


class _Visits(NamedTuple):
    """A band's cells in the order of its search, and their least distances from it."""

    cells: np.ndarray
    distances: np.ndarray


class Effort(NamedTuple):
    """Pairs that were scored, points that entered a tile's reservoir, and pairs rechecked."""

    scored: int
    admitted: int
    rechecked: int


def top_k(
    rows: DenseRows,
    queries: KeyTerms,
    points: KnnPoints,
    kind: type,
    out: tuple[np.ndarray, np.ndarray],
    threads: int,
) -> Effort:
    """Enter the queries' least keys, and their points' numbers, in lists that start empty."""
    (keys, found), width, (layout, cells) = out, rows.shape[1], points.layout_and_cells
    screen = points.screens[kind]
    search = Search(
        source=rows.source,
        queries=queries,
        table=points.table,
        points=points.key_terms,
        layout=layout,
        cells=cells,
        terms=points.terms(kind),
        greatest_share=points.greatest_half_inverse_size,
        sign=points.sign,
        keys=keys,
        found=found,
    )
    cost = len(layout.order) * pair_cost(kind, width) + 300 * keys.shape[1]
    efforts = parallel_reduce(
        lambda arena, start, stop: _search(search, screen, NO_CACHE, arena, start, stop),
        pool.spans(len(keys), cost, threads, BAND_ROWS if points.partition else LANES),
        threads,
        lambda: arena_per_worker(
            BAND_TILES, _lay_out, width, keys.shape[1], len(cells.layout.order)
        ),
    )
    return Effort(*map(sum, zip(*efforts, strict=True)))


@jitable
def _lay_out(at: int, width: int, k: int, centres: int) -> tuple[Tile, Reservoir, _Visits, int]:
    capacity = min(_RESERVOIR_PER_NEIGHBOUR * k + _RESERVOIR_SPARE, _MAX_RESERVOIR)
    pairs = _RECHECKED_AT_ONCE + LANES + DOUBLES
    tile, at = lay_out_tile(at, width, PANEL)
    span, at = arena_array(at, (2,), np.int64)
    to_centres, at = arena_array(at, (centres, LANES), np.float32)
    terms, at = arena_array(at, (4, LANES), np.float32)
    labels, at = arena_array(at, (LANES,), np.int32)
    uppers, at = arena_array(at, (k, LANES), np.float32)
    size, at = arena_array(at, (1,), np.int64)
    places, at = arena_array(at, (capacity,), np.int32)
    lowers, at = arena_array(at, (capacity, LANES), np.float32)
    rechecked, at = arena_array(at, (capacity,), np.int64)
    pair_lanes, at = arena_array(at, (pairs,), np.int32)
    pair_rows, at = arena_array(at, (pairs,), np.int64)
    pair_points, at = arena_array(at, (pairs,), np.int32)
    pair_distances, at = arena_array(at, (pairs,), np.float64)
    reservoir = Reservoir(
        span=span,
        to_centres=to_centres,
        terms=terms,
        labels=labels,
        uppers=uppers,
        size=size,
        places=places,
        lowers=lowers,
        rechecked=rechecked,
        pair_lanes=pair_lanes,
        pair_rows=pair_rows,
        pair_points=pair_points,
        pair_distances=pair_distances,
    )
    cells, at = arena_array(at, (centres,), np.int32)
    distances, at = arena_array(at, (centres,), np.float32)
    return tile, reservoir, _Visits(cells=cells, distances=distances), at


@kernel
def _search(
    search: Search, screen: Any, no_cache: np.ndarray, arena: np.ndarray, start: int, stop: int
) -> tuple[int, int, int]:
    """Search for the queries `start:stop`, and return the fields of an `Effort`."""
    layout, cells, terms = search.layout, search.cells, search.terms
    width, count, sign = len(layout.origin), len(layout.edges) - 1, np.float32(search.sign)
    run, step = run_places(screen), arena.shape[1]
    first_tile, first_own, visits, _ = _lay_out(
        worker_arena(arena, 0), width, search.keys.shape[1], len(cells.layout.order)
    )
    scored = admitted = rechecked = 0
    for band in range(start, stop, BAND_ROWS):
        tiles = min(BAND_TILES, -((band - stop) // LANES))
        for t in range(tiles):
            tile, own = moved(first_tile, t * step), moved(first_own, t * step)
            for i in range(NUMBERED):
                row = item(search.queries.numbers, min(band + t * LANES + i, stop - 1))
                put(tile.numbers, i, row)
            clear_padding(tile, width)
            measure_centres(cells, search.source, no_cache, tile, own.to_centres)
            load_tile(screen, search.source, layout, no_cache, False, tile)
            _begin(search, tile, own, band + t * LANES, stop)
        _plan_visits(first_own.to_centres, tiles, step, count, visits)
        for visit in range(count):
            cell = item(visits.cells, visit)
            last = item(layout.edges, cell + 1)
            for begin in range(item(layout.edges, cell), last, run):
                for t in range(tiles):
                    tile, own = moved(first_tile, t * step), moved(first_own, t * step)
                    gaps = load(own.to_centres, cell * LANES, LANES) - load(
                        own.terms, _REACH, LANES
                    )
                    end = end_within_reach(cells, begin, min(last, begin + run), gaps)
                    scored, before = scored + (end - begin) * LANES, admitted
                    for place in range(begin, end, PANEL):
                        score_panel(screen, layout, place, tile, 0)
                        hits = _may_enter(terms, sign, place, tile.scores, own)
                        if hits:
                            admitted += _admit(terms, layout.order, sign, place, hits, tile, own)
                            if item(own.size, 0) > len(own.places) - PANEL:
                                rechecked += _drain(search, own, False)
                    if admitted > before:
                        sizes = load(own.terms, _HALF_INVERSE_SIZE, LANES) + search.greatest_share
                        store(own.terms, _REACH, reach_of(_thresholds(own) * sizes))
        for t in range(tiles):
            rechecked += _drain(search, moved(first_own, t * step), True)
    return scored, admitted, rechecked


@device_function
def _plan_visits(to_centres: np.ndarray, tiles: int, step: int, count: int, out: _Visits) -> None:
    """Order the cells so that a band begins with its nearest, which lower its thresholds early."""
    for cell in range(count):
        least = load(to_centres, cell * LANES, LANES)
        for t in range(1, tiles):
            least = minimum(load(moved(to_centres, t * step), cell * LANES, LANES), least)
        put(out.cells, cell, cell)
        put(out.distances, cell, least_lane(least))
    for visit in range(min(count, _NEAREST_FIRST)):
        best, least_distance = visit, item(out.distances, visit)
        for other in range(visit + 1, count):
            if item(out.distances, other) < least_distance:
                best, least_distance = other, item(out.distances, other)
        out.cells[visit], out.cells[best] = out.cells[best], out.cells[visit]
        put(out.distances, best, item(out.distances, visit))


@device_function
def _begin(search: Search, tile: Tile, own: Reservoir, first: int, stop: int) -> None:
    """Empty the reservoir of a tile that has just been loaded, and set its queries' terms."""
    queries, scale = search.queries, search.layout.scale
    for i in range(LANES):
        row, error = item(tile.numbers, i), np.float64(item(tile.lanes, ERROR + i))
        low, high = np.float64(item(tile.lanes, LOW + i)), item(tile.lanes, HIGH + i) + 2 * error
        variance = item(queries.variances, row) * scale * (scale / 2)
        margin = 2 * SUM_ERROR * abs(high) + KEY_ERROR * variance
        put(
            own.terms,
            _TERM + i,
            (low + variance if search.sign > 0 else -(high + variance)) - margin,
        )
        put(own.terms, _SPAN + i, high - low + 2 * margin)
        put(own.terms, _HALF_INVERSE_SIZE + i, item(queries.half_inverse_size, row))
        put(own.labels, i, item(queries.labels, row))
    store(own.terms, _REACH, splat(np.float32(np.inf), LANES))
    own.size[0], own.span[0], own.span[1] = 0, first, min(LANES, stop - first)
    for at in range(0, own.uppers.size, LANES):
        store(own.uppers, at, splat(np.float32(np.inf), LANES))


@inlined
def _thresholds(own: Reservoir) -> Any:
    last = load(own.uppers, own.uppers.size - LANES, LANES)
    return fma(fabs(last), KEY_ERROR, last)


@inlined
def _may_enter(
    terms: PointTerms, sign: float, place: int, scores: np.ndarray, own: Reservoir
) -> int:
    """A bit for each point of the panel whose lower bound is within some query's threshold.

    Most are not, so the division is multiplied out.
    """
    threshold, hits = _thresholds(own), 0
    base = threshold * load(own.terms, _HALF_INVERSE_SIZE, LANES) - load(own.terms, _TERM, LANES)
    for p in range(PANEL):
        lower = fma(load(scores, p * LANES, LANES), sign, item(terms.term, place + p))
        beyond = lower > fma(threshold, item(terms.half_inverse_size, place + p), base)
        hits |= (bits(beyond) != ALL_LANES) << p
    return hits


@inlined
def _admit(
    terms: PointTerms,
    order: np.ndarray,
    sign: float,
    place: int,
    hits: int,
    tile: Tile,
    own: Reservoir,
) -> int:
    """Put these points of a panel in the reservoir, lower the thresholds, and count them."""
    size = item(own.size, 0)
    while hits:
        p, hits = lowest_bit(hits), hits & (hits - 1)
        at = place + p
        other_label = load(own.labels, 0, LANES) != item(terms.labels, at)
        if item(order, at) < 0 or not bits(other_label):
            continue
        top = fma(load(tile.scores, p * LANES, LANES), sign, item(terms.term, at))
        top += load(own.terms, _TERM, LANES)
        bottom = load(own.terms, _HALF_INVERSE_SIZE, LANES) + item(terms.half_inverse_size, at)
        inverse, floor = 1.0 / bottom, splat(item(terms.floors, at), LANES)
        store(own.lowers, size * LANES, maximum(floor, top * inverse))
        put(own.places, size, at)
        size += 1
        upper = (top + (load(own.terms, _SPAN, LANES) + item(terms.span, at))) * inverse
        upper = where(other_label, maximum(floor, minimum(upper, np.inf)), np.inf)  # Not NaN.
        for rank in range(0, own.uppers.size, LANES):
            old = load(own.uppers, rank, LANES)
            store(own.uppers, rank, minimum(upper, old))
            upper = maximum(upper, old)
    count = size - item(own.size, 0)
    put(own.size, 0, size)
    return count


@inlined
def _lanes_in_doubt(terms: PointTerms, own: Reservoir, entry: int, present: int) -> int:
    """The queries for which a waiting point is still a candidate."""
    other_label = load(own.labels, 0, LANES) != item(terms.labels, item(own.places, entry))
    beyond = load(own.lowers, entry * LANES, LANES) > _thresholds(own)
    return bits(other_label) & ~bits(beyond) & ((1 << present) - 1)


@inlined
def _lanes_within(terms: PointTerms, own: Reservoir, entry: int) -> int:
    """The queries for which a waiting point's upper bound is about within the threshold."""
    at = item(own.places, entry)
    span = load(own.terms, _SPAN, LANES) + item(terms.span, at)
    bottom = load(own.terms, _HALF_INVERSE_SIZE, LANES) + item(terms.half_inverse_size, at)
    return bits(load(own.lowers, entry * LANES, LANES) + span / bottom <= _thresholds(own))


@device_function
def _drain(search: Search, own: Reservoir, last: bool) -> int:
    """Prune the reservoir. If it stays half full, or if `last`, recheck it and count the pairs."""
    size, first, present = 0, item(own.span, 0), item(own.span, 1)
    for entry in range(item(own.size, 0)):
        wanted = _lanes_in_doubt(search.terms, own, entry, present) != 0
        store(own.lowers, size * LANES, load(own.lowers, entry * LANES, LANES))
        put(own.places, size, item(own.places, entry))
        size += wanted
    if not last and 2 * size <= len(own.places):
        put(own.size, 0, size)
        return 0
    put(own.size, 0, 0)
    rechecked = pairs = 0
    # The pairs that set the thresholds go first. Their exact keys then rule out many of the rest.
    for turn in range(2 * size):
        entry = turn - size if turn >= size else turn
        lanes = _lanes_in_doubt(search.terms, own, entry, present)
        if turn < size:
            lanes &= _lanes_within(search.terms, own, entry)
            put(own.rechecked, entry, lanes)
        else:
            lanes &= ~item(own.rechecked, entry)
        while lanes:
            lane, lanes = lowest_bit(lanes), lanes & (lanes - 1)
            put(own.pair_lanes, pairs, lane)
            put(own.pair_rows, pairs, item(search.queries.numbers, first + lane))
            put(own.pair_points, pairs, item(search.layout.order, item(own.places, entry)))
            pairs += 1
        if pairs >= _RECHECKED_AT_ONCE or entry == size - 1:
            _recheck(search, own, first, pairs)
            rechecked, pairs = rechecked + pairs, 0
    return rechecked


@inlined
def _recheck(search: Search, own: Reservoir, first: int, pairs: int) -> None:
    """Enter the exact keys of the listed pairs in the result, which then bounds the thresholds."""
    queries, points = search.queries, search.points
    exact_sqdist(
        search.source, own.pair_rows, pairs, search.table, own.pair_points, own.pair_distances
    )
    for i in range(pairs):
        row, point = item(own.pair_rows, i), item(own.pair_points, i)
        top = item(own.pair_distances, i) + (
            item(queries.variances, row) + item(points.variances, point)
        )
        bottom = item(queries.half_inverse_size, row) + item(points.half_inverse_size, point)
        key = max(search.sign * top / bottom, item(points.floors, point))
        enlist(search.keys, search.found, first + item(own.pair_lanes, i), key, point)
    k, scale = len(own.uppers), search.layout.scale
    for i in range(item(own.span, 1)):
        exact = item(search.keys, (first + i + 1) * k - 1) * scale * (scale / 2)
        at = (k - 1) * LANES + i
        put(own.uppers, at, exact if exact < item(own.uppers, at) else item(own.uppers, at))
