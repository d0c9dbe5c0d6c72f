"""The top-k reducer with no screen: every pair is measured exactly, in float64.

It serves the Manhattan and Chebyshev metrics, rows of a few columns, and rows that defeat the
screens.
"""

from typing import NamedTuple

import numpy as np

from fastcluster_engine.kernels.cpu.distance.measure import measure, pack_lane
from fastcluster_engine.kernels.cpu.distance.top_k_points import KeyTerms
from fastcluster_engine.kernels.cpu.rows.prepared import DenseRows, read_cost
from fastcluster_engine.kernels.generic.exact_distance import lanewise_enlist
from fastcluster_engine.kernels.generic.pair_packing import PairPacking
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
    maximum,
    where,
)
from fastcluster_engine.kernels.runtime.target import FLOATS, PANEL

_LANES = FLOATS
"""Two registers of float64."""
_BAND_TILES = 8
"""A *band* is this many tiles of queries, which meet a run of points while it is cached."""
_RUN_BYTES = 2**17
_KEY_ERROR = 2.0**-20
"""Far above the rounding of the first test, from which the division is multiplied out."""
_enlist = lanewise_enlist(_LANES)


class _Tiles(NamedTuple):
    """A band of queries. The first axis is the tile, and the last the lane."""

    values: np.ndarray
    labels: np.ndarray
    half_inverse_size: np.ndarray
    variances: np.ndarray
    keys: np.ndarray
    """(tiles, k, lanes): the lists so far, with `found`."""
    found: np.ndarray
    panel: np.ndarray
    """(PANEL, lanes): the distances just measured."""


def top_k_direct(
    rows: DenseRows,
    queries: KeyTerms,
    table: np.ndarray,
    points: KeyTerms,
    metric: int,
    sign: float,
    out: tuple[np.ndarray, np.ndarray],
    threads: int,
) -> None:
    """Fill `out` with each query's least keys (see `top_k`), and their points' numbers."""
    (keys, found), m, width = out, len(points.numbers), table.shape[1]
    numbers = np.resize(points.numbers, round_up(m, PANEL))
    packing = PairPacking.direct(metric, width)
    values, packed = table.take(numbers, axis=0), _gathered(points, numbers)
    packed.variances[m:] = np.nan  # No test of the padding's keys is true.

    def scratch() -> _Tiles:
        each, lists = (_BAND_TILES, _LANES), (_BAND_TILES, keys.shape[1], _LANES)
        return _Tiles(
            values=aligned((_BAND_TILES, width, _LANES), np.float64),
            labels=aligned(each, np.int32),
            half_inverse_size=aligned(each, np.float64),
            variances=aligned(each, np.float64),
            keys=aligned(lists, np.float64),
            found=aligned(lists, np.int32),
            panel=aligned((PANEL, _LANES), np.float64),
        )

    def task(tiles: _Tiles, start: int, stop: int) -> None:
        asked = _gathered(queries, queries.numbers[start:stop])
        lists = keys[start:stop], found[start:stop]
        _search(packing, sign, rows.take(asked.numbers), asked, values, packed, tiles, *lists)

    cost = m * packing.cost + read_cost(width) + 150 * keys.shape[1]
    parallel_reduce(task, pool.spans(len(keys), cost, threads, _LANES), threads, scratch)


def _gathered(key_terms: KeyTerms, numbers: np.ndarray) -> KeyTerms:
    """`KeyTerms` whose terms are in the order of these numbers, and no longer by row."""
    return KeyTerms(numbers, *(terms.take(numbers) for terms in key_terms[1:]))


@kernel
def _search(
    packing: PairPacking,
    sign: float,
    rows: np.ndarray,
    queries: KeyTerms,
    table: np.ndarray,
    points: KeyTerms,
    tiles: _Tiles,
    keys: np.ndarray,
    found: np.ndarray,
) -> None:
    run = (_RUN_BYTES // (8 * table.shape[1] * PANEL) + 1) * PANEL
    for band in range(0, len(rows), _BAND_TILES * _LANES):
        height = min(_BAND_TILES * _LANES, len(rows) - band)
        used = -(-height // _LANES)
        for i in range(used * _LANES):
            row, t, lane = band + min(i, height - 1), i // _LANES, i % _LANES
            pack_lane(packing, rows, row, tiles.values[t], lane)
            tiles.labels[t, lane] = queries.labels[row]
            tiles.variances[t, lane] = queries.variances[row]
            tiles.half_inverse_size[t, lane] = queries.half_inverse_size[row]
            for rank in range(keys.shape[1]):
                tiles.keys[t, rank, lane], tiles.found[t, rank, lane] = np.inf, -1
        for start in range(0, len(table), run):
            for t in range(used):
                _scan(packing, sign, tiles, t, table, points, start, min(start + run, len(table)))
        for i in range(height):
            for rank in range(keys.shape[1]):
                keys[band + i, rank] = tiles.keys[i // _LANES, rank, i % _LANES]
                found[band + i, rank] = tiles.found[i // _LANES, rank, i % _LANES]


@inlined
def _scan(
    packing: PairPacking,
    sign: float,
    tiles: _Tiles,
    t: int,
    table: np.ndarray,
    points: KeyTerms,
    start: int,
    stop: int,
) -> None:
    """Offer the points `start:stop` to the lists of tile t."""
    values, keys, found = tiles.values[t], tiles.keys[t], tiles.found[t]
    panel, at = tiles.panel, t * _LANES
    for first in range(start, stop, PANEL):
        measure(packing, values, table, first, panel)
        variance = load(tiles.variances, at, _LANES)
        share = load(tiles.half_inverse_size, at, _LANES)
        last = load(keys, keys.size - _LANES, _LANES)
        limit, hits = fma(fabs(last), _KEY_ERROR, last), 0
        base = limit * share - variance * sign
        for p in range(PANEL):
            key = fma(
                load(panel, p * _LANES, _LANES), sign, sign * item(points.variances, first + p)
            )
            hits |= (
                bits(key <= fma(limit, item(points.half_inverse_size, first + p), base)) != 0
            ) << p
        while hits:
            p, hits = first + lowest_bit(hits), hits & (hits - 1)
            other_label = load(tiles.labels, at, _LANES) != item(points.labels, p)
            if bits(other_label):
                top = load(panel, (p - first) * _LANES, _LANES) + (
                    variance + item(points.variances, p)
                )
                key = top * sign / (share + item(points.half_inverse_size, p))
                key = maximum(key, item(points.floors, p))
                _enlist(keys, found, where(other_label, key, np.inf), item(points.numbers, p))
