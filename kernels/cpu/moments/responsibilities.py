"""The E-step on a chunk of rows: log densities, and their softmax."""

from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
from numba import typeof, types

from fastcluster_engine.kernels.cpu.moments.densities import (
    PackedGaussians,
    all_log_densities,
    whiten,
)
from fastcluster_engine.kernels.cpu.moments.elementary import exp, log
from fastcluster_engine.kernels.cpu.moments.registers import (
    as_float64,
    fill_lanes,
    load_lanes,
    per_register,
    register_lanes,
)
from fastcluster_engine.kernels.cpu.moments.screening import (
    DensityScreen,
    ScreenScratch,
    screened_log_densities,
    sort_rows,
)
from fastcluster_engine.kernels.cpu.rows.row_reader import read_tile
from fastcluster_engine.kernels.runtime.arena import aligned, round_up
from fastcluster_engine.kernels.runtime.jit import callback, inlined, kernel
from fastcluster_engine.kernels.runtime.simd import call_address, item, maximum, put, store, where
from fastcluster_engine.kernels.runtime.spin_scheduler import args_address, load_args

_addresses: dict[tuple[Any, np.dtype], int] = {}


class Chunk(NamedTuple):
    """A thread's scratch for the rows that it has in cache."""

    numbers: np.ndarray
    """The rows of a window, in the order in which they are taken, and a tile to spare."""
    origin: np.ndarray
    tiles: np.ndarray
    """(tiles, d up to a multiple of 4, rows in a tile)."""
    whitened: np.ndarray
    """The same, as high as the model's whitening matrix."""
    resp: np.ndarray
    """(tiles, over k, rows in a tile): each component's density over the row's greatest.

    These times `inverses` are the responsibilities. Before the softmax they are log densities.
    """
    inverses: np.ndarray
    """One over the sum of each row's `resp`."""
    labels: np.ndarray
    log_densities: np.ndarray
    """float64."""
    live: np.ndarray
    """The components that have any responsibility, rising, and in the last place their count."""
    scratch: ScreenScratch
    measure: int
    """The address of `_measure_all` or `_measure_screened`, so that only one need be compiled."""

    @classmethod
    def make(cls, model: PackedGaussians, screen: DensityScreen) -> "Chunk":
        (k, d), dtype, rows = model.means.shape, model.means.dtype, model.chunk_rows
        tile_rows = 2 * per_register(dtype)
        # `resp` is an odd number high, to spread over the cache's sets.
        tile_count, heights = rows // tile_rows, (round_up(d, 4), len(model.whitening), k + 1, 1, 1)
        memory, ends = (
            aligned((tile_count * sum(heights), tile_rows), dtype),
            (0, *accumulate(heights)),
        )
        parts = (memory[tile_count * a : tile_count * b] for a, b in pairwise(ends))
        tiles, whitened, resp, inverses, labels = parts
        chunk = cls(
            numbers=np.empty(screen.window(model) + tile_rows, np.int64),
            origin=np.zeros(d),
            tiles=tiles.reshape(tile_count, -1, tile_rows),
            whitened=whitened.reshape(tile_count, -1, tile_rows),
            resp=resp.reshape(tile_count, -1, tile_rows),
            inverses=inverses.ravel(),
            labels=labels.ravel(),
            log_densities=np.empty(rows),
            live=np.arange(model.k + 1),
            scratch=ScreenScratch.make(model, screen),
            measure=0,
        )
        key = _measure_screened if len(screen.axis) else _measure_all, dtype
        if key not in _addresses:
            source = np.empty(0, np.int64)
            args = types.CPointer(typeof((source, model, screen, chunk)))
            _addresses[key] = callback(key[0], types.void(args, *[types.int64] * 4)).address
        return chunk._replace(measure=_addresses[key])


@inlined
def e_step(
    source: np.ndarray,
    span: tuple[int, int],
    first: int,
    model: Any,
    screen: Any,
    label: bool,
    chunk: Any,
) -> tuple[int, int, int]:
    """Fill `chunk` for the rows whose turn is from `first`, with labels if asked.

    Call it for each chunk of the `span` in order. It returns where the rows are in `chunk.numbers`,
    the tiles in use, and the live components' count. The last row is repeated to fill its tile.
    """
    lanes, left = 2 * register_lanes(chunk.tiles), span[1] - first
    window = len(chunk.numbers) - lanes
    at, size = (first - span[0]) % window, min(window, left)
    if at == 0:
        for i in range(round_up(size, lanes) + lanes):
            put(chunk.numbers, i, first + min(i, size - 1))
    tile_count = (min(len(chunk.inverses), left) + lanes - 1) // lanes
    args = args_address((source, model, screen, chunk))
    call_address(chunk.measure, (args, at, size, tile_count, np.int64(label)))
    return at, tile_count, item(chunk.live, model.k)


def _measure_all(args: Any, at: int, size: int, tile_count: int, label: int) -> None:
    source, model, screen, chunk = load_args(args)
    tiles, tied = chunk.tiles, len(model.whitening) > 0
    for g in range(tile_count):
        read_tile(source, chunk.numbers, g * tiles.shape[2], chunk.origin, 1.0, tiles[g], False)
    if tied:
        whiten(model, tiles, tile_count, chunk.whitened)
    all_log_densities(model, chunk.whitened if tied else tiles, tile_count, chunk.resp)
    _softmax(screen.cutoffs, tile_count, model.k, label, chunk)


def _measure_screened(args: Any, at: int, size: int, tile_count: int, label: int) -> None:
    source, model, screen, chunk = load_args(args)
    tiles = chunk.tiles
    if at == 0:
        sort_rows(source, size, screen.axis, chunk)
    for g in range(tile_count):
        read_tile(source, chunk.numbers, at + g * tiles.shape[2], chunk.origin, 1.0, tiles[g], True)
    alive = screened_log_densities(model, screen, tile_count, chunk)
    put(chunk.live, model.k, alive)
    _softmax(screen.cutoffs, tile_count, alive, label, chunk)


@inlined
def _softmax(cutoffs: np.ndarray, tile_count: int, alive: int, label: int, chunk: Any) -> None:
    """Turn the live components' log densities into `resp`, and fill in the rest of the chunk."""
    resp, inverses, live = chunk.resp, chunk.inverses, chunk.live
    labels, log_densities = chunk.labels, chunk.log_densities
    lanes = 2 * register_lanes(resp)
    for g in range(tile_count):
        begin = g * resp.shape[1] * lanes
        top, total = fill_lanes(-np.inf, resp), fill_lanes(0, resp)
        if label:
            best = total
            for i in range(alive):
                value = load_lanes(resp, begin + item(live, i) * lanes, resp)
                best, top = where(value > top, item(live, i), best), maximum(value, top)
            store(labels, g * lanes, best)
        else:
            for i in range(alive):
                top = maximum(load_lanes(resp, begin + item(live, i) * lanes, resp), top)
        for i in range(alive):
            c = item(live, i)
            density = exp(load_lanes(resp, begin + c * lanes, resp) - top, item(cutoffs, c))
            store(resp, begin + c * lanes, density)
            total += density
        store(inverses, g * lanes, 1 / total)
        store(log_densities, g * lanes, as_float64(top) + as_float64(log(total)))


@kernel
def fill_posterior(
    source: np.ndarray,
    span: tuple[int, int],
    model: Any,
    screen: Any,
    chunk: Any,
    out: tuple[Any, Any, Any],
) -> None:
    """Fill the `span` of the labels, log densities and, unless empty, responsibilities."""
    labels, log_densities, responsibilities = out
    k, lanes, screened = model.k, 2 * register_lanes(chunk.tiles), len(screen.axis) > 0
    for first in range(span[0], span[1], len(chunk.inverses)):
        count = min(len(chunk.inverses), span[1] - first)
        at, _, alive = e_step(source, span, first, model, screen, count > 0, chunk)
        for i in range(count):
            row = item(chunk.numbers, at + i) if screened else first + i
            put(labels, row, item(chunk.labels, i))
            put(log_densities, row, item(chunk.log_densities, i))
        if not len(responsibilities):
            continue
        for i in range(count):
            begin = i // lanes * chunk.resp.shape[1] * lanes + i % lanes
            inverse, row = item(chunk.inverses, i), item(chunk.numbers, at + i) * k
            if not screened:
                for c in range(k):
                    put(responsibilities, row + c, item(chunk.resp, begin + c * lanes) * inverse)
                continue
            for c in range(k):
                put(responsibilities, row + c, 0)
            for j in range(alive):
                c = item(chunk.live, j)
                put(responsibilities, row + c, item(chunk.resp, begin + c * lanes) * inverse)
