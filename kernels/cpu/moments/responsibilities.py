"""The E-step on a chunk of rows: log densities, and their softmax."""

from typing import Any, NamedTuple

import numpy as np
from numba import typeof, types

from fastcluster_engine.kernels.cpu.moments.densities import (
    UNROLL,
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
    rolled,
    store_some,
)
from fastcluster_engine.kernels.cpu.moments.screening import (
    DensityScreen,
    ScreenScratch,
    lay_out_screen,
    screened_log_densities,
    sort_rows,
)
from fastcluster_engine.kernels.cpu.moments.tiles import following, read_in_order
from fastcluster_engine.kernels.cpu.rows.row_reader import read_tile
from fastcluster_engine.kernels.runtime.arena import arena_array, round_up, worker_arena
from fastcluster_engine.kernels.runtime.jit import callback, inlined, jitable
from fastcluster_engine.kernels.runtime.simd import (
    call_address,
    item,
    lane,
    maximum,
    put,
    store,
    total,
    where,
)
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
    sums: np.ndarray
    """The sum of each row's `resp`, of which `inverses` are the reciprocals."""
    tops: np.ndarray
    """The greatest of each row's log densities."""
    labels: np.ndarray
    live: np.ndarray
    """The components that have any responsibility, rising, and in the last place their count."""
    scratch: ScreenScratch


class ChunkShape(NamedTuple):
    """The sizes of a `Chunk`."""

    tiles: int
    tile_rows: int
    d: int
    whitened: int
    k: int
    window: int


@jitable
def lay_out_chunk(at: int, shape: ChunkShape, dtype: Any) -> tuple[Chunk, int]:
    """A chunk, in zeros from the address `at`, and its end."""
    count, lanes = shape.tiles, shape.tile_rows
    numbers, at = arena_array(at, (shape.window + lanes,), np.int64)
    origin, at = arena_array(at, (shape.d,), np.float64)
    tiles, at = arena_array(at, (count, round_up(shape.d, 4), lanes), dtype)
    whitened, at = arena_array(at, (count, shape.whitened, lanes), dtype)
    # An odd height spreads it over the cache's sets.
    resp, at = arena_array(at, (count, round_up(shape.k, UNROLL) + 1, lanes), dtype)
    inverses, at = arena_array(at, (count * lanes,), dtype)
    sums, at = arena_array(at, (count * lanes,), dtype)
    tops, at = arena_array(at, (count * lanes,), dtype)
    labels, at = arena_array(at, (count * lanes,), dtype)
    live, at = arena_array(at, (shape.k + 1,), np.int64)
    scratch, at = lay_out_screen(at, shape.window, shape.k, dtype)
    chunk = Chunk(
        numbers, origin, tiles, whitened, resp, inverses, sums, tops, labels, live, scratch
    )
    return chunk, at


class EStep(NamedTuple):
    """What the workers of a pass share for their E-steps."""

    source: np.ndarray
    model: PackedGaussians
    screen: DensityScreen
    shape: ChunkShape
    measure: int
    """The address of `_measure_all` or `_measure_screened`, so that only one need be compiled."""

    @classmethod
    def of(cls, source: np.ndarray, model: PackedGaussians, screen: DensityScreen) -> "EStep":
        tile_rows = 2 * per_register(model.means.dtype)
        shape = ChunkShape(
            tiles=model.chunk_rows // tile_rows,
            tile_rows=tile_rows,
            d=model.means.shape[1],
            whitened=len(model.whitening),
            k=model.k,
            window=screen.window(model),
        )
        key = _measure_screened if len(screen.axis) else _measure_all, model.means.dtype
        if key not in _addresses:
            args = types.CPointer(typeof(cls(source, model, screen, shape, 0)))
            _addresses[key] = callback(key[0], types.void(args, *[types.int64] * 5)).address
        return cls(source, model, screen, shape, _addresses[key])


@inlined
def _chunk_at(e: EStep, arena: int) -> tuple[Chunk, int]:
    return lay_out_chunk(arena, e.shape, e.model.means.dtype.type)


@inlined
def open_chunk(e: EStep, arena: int) -> tuple[Chunk, int]:
    """The chunk at the start of a worker's arena, ready for a task, and its end."""
    chunk, end = _chunk_at(e, arena)
    for c in range(e.model.k):
        put(chunk.live, rolled(c), c)
        put(chunk.scratch.order, c, c)
    put(chunk.live, e.model.k, e.model.k)
    return chunk, end


@inlined
def e_step(
    measure: tuple[int, int, int], span: tuple[int, int], first: int, label: bool, chunk: Chunk
) -> tuple[int, int, int]:
    """Fill `chunk` for the rows whose turn is from `first`, with labels if asked.

    `measure` is `EStep.measure`, and the addresses of that `EStep` and of the chunk's arena.
    Call it for each chunk of the `span` in order. It returns where the rows are in `chunk.numbers`,
    the tiles in use, and the live components' count. The last row is repeated to fill its tile.
    """
    lanes, left = 2 * register_lanes(chunk.tiles), span[1] - first
    window = len(chunk.numbers) - lanes
    at, size = (first - span[0]) % window, min(window, left)
    if at == 0:
        for i in range(size):
            put(chunk.numbers, i, first + i)
        for i in range(size, round_up(size, lanes) + lanes):
            put(chunk.numbers, rolled(i), first + size - 1)
    tile_count = (min(len(chunk.inverses), left) + lanes - 1) // lanes
    call_address(measure[0], (measure[1], measure[2], at, left, tile_count, np.int64(label)))
    return at, tile_count, item(chunk.live, len(chunk.live) - 1)


@inlined
def log_densities_at(chunk: Any, at: int) -> Any:
    """The float64 log of the mixture's density, for the tile from the chunk's row `at`."""
    top, sums = load_lanes(chunk.tops, at, chunk.tops), load_lanes(chunk.sums, at, chunk.sums)
    return as_float64(top) + as_float64(log(sums))


def _measure_all(args: Any, arena: int, at: int, left: int, tile_count: int, label: int) -> None:
    e = load_args(args)
    source, model, screen, chunk = e.source, e.model, e.screen, _chunk_at(e, arena)[0]
    tiles, tied = chunk.tiles, len(model.whitening) > 0
    read_in_order(source, min(left, len(chunk.sums)), chunk)
    if tied:
        whiten(model, tiles, tile_count, chunk.whitened)
    ahead = following(source, chunk)
    all_log_densities(model, chunk.whitened if tied else tiles, tile_count, chunk.resp, ahead)
    _softmax(screen.cutoffs, tile_count, model.k, label, chunk)


def _measure_screened(
    args: Any, arena: int, at: int, left: int, tile_count: int, label: int
) -> None:
    e = load_args(args)
    source, model, screen, chunk = e.source, e.model, e.screen, _chunk_at(e, arena)[0]
    tiles = chunk.tiles
    if at == 0:
        sort_rows(source, min(left, e.shape.window), screen.axis, chunk)
    for g in range(tile_count):
        read_tile(source, chunk.numbers, at + g * tiles.shape[2], chunk.origin, 1.0, tiles[g], True)
    alive = screened_log_densities(model, screen, tile_count, chunk)
    put(chunk.live, model.k, alive)
    _softmax(screen.cutoffs, tile_count, alive, label, chunk)


@inlined
def _softmax(cutoffs: np.ndarray, tile_count: int, alive: int, label: int, chunk: Any) -> None:
    """Turn the live components' log densities into `resp`, and fill in the rest of the chunk."""
    resp, inverses, live = chunk.resp, chunk.inverses, chunk.live
    labels, lanes = chunk.labels, 2 * register_lanes(resp)
    for g in range(tile_count):
        begin = g * resp.shape[1] * lanes
        top, sums = fill_lanes(-np.inf, resp), fill_lanes(0, resp)
        if label:
            best = sums
            for i in range(alive):
                value = load_lanes(resp, begin + item(live, rolled(i)) * lanes, resp)
                best, top = where(value > top, item(live, i), best), maximum(value, top)
            store(labels, g * lanes, best)
        else:
            for i in range(alive):
                top = maximum(load_lanes(resp, begin + item(live, rolled(i)) * lanes, resp), top)
        for i in range(alive):
            c = item(live, i)
            density = exp(load_lanes(resp, begin + c * lanes, resp) - top, item(cutoffs, c))
            store(resp, begin + c * lanes, density)
            sums += density
        store(inverses, g * lanes, 1 / sums)
        store(chunk.sums, g * lanes, sums)
        store(chunk.tops, g * lanes, top)


def fill_posterior(args: Any, worker: int, start: int, stop: int) -> None:
    """Fill some rows' labels, log densities and, unless that array is empty, responsibilities.

    Unless `scored`, there is one log density for each worker, and bad rows make it NaN.
    """
    e, memory, scored, labels, log_densities, responsibilities = load_args(args)
    arena = worker_arena(memory, worker)
    chunk, measure = open_chunk(e, arena)[0], (e.measure, args_address(e), arena)
    k, lanes, screened = e.model.k, 2 * register_lanes(chunk.tiles), len(e.screen.axis) > 0
    spoilt = fill_lanes(0, chunk.tops)
    for first in range(start, stop, len(chunk.inverses)):
        count = min(len(chunk.inverses), stop - first)
        at, _, alive = e_step(measure, (start, stop), first, count > 0, chunk)
        for begin in range(0, count, lanes):
            present = min(lanes, count - begin)
            if not scored:  # Zero times a value that is not finite is NaN, and any other is zero.
                top = load_lanes(chunk.tops, begin, chunk.tops)
                spoilt += top * 0 * load_lanes(chunk.sums, begin, chunk.sums)
                continue
            found = log_densities_at(chunk, begin)
            if screened:
                for i in range(present):
                    put(log_densities, item(chunk.numbers, at + begin + i), lane(found, i))
            else:
                store_some(log_densities, first + begin, found, present)
        for i in range(count):
            row = item(chunk.numbers, at + i) if screened else first + i
            put(labels, row, item(chunk.labels, i))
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
    if not scored:
        put(log_densities, worker, item(log_densities, worker) + total(spoilt))
