"""The E-step on a chunk of rows: log densities, and their softmax."""

from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
from numba import typeof, types

from fastcluster_engine.kernels.cpu.moments.densities import Model, all_log_densities, whiten
from fastcluster_engine.kernels.cpu.moments.elementary import exp, log
from fastcluster_engine.kernels.cpu.moments.registers import (
    doubled,
    fill_group,
    load_group,
    per_register,
    register_lanes,
)
from fastcluster_engine.kernels.cpu.moments.screening import (
    Screen,
    Sieve,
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
    """The rows of a window, in the order in which they are taken, and a group to spare."""
    origin: np.ndarray
    tiles: np.ndarray
    """(groups, d up to a multiple of 4, rows in a group)."""
    whitened: np.ndarray
    """The same, as high as the model's whitener."""
    shares: np.ndarray
    """(groups, over k, rows in a group): each component's density over the row's greatest."""
    inverses: np.ndarray
    """One over the sum of each row's shares."""
    labels: np.ndarray
    log_densities: np.ndarray
    """float64."""
    live: np.ndarray
    """The components that have shares, rising, and in the last place their count."""
    sieve: Sieve
    measure: int
    """The address of `_measure_all` or `_measure_screened`, so that only one need be compiled."""

    @classmethod
    def make(cls, model: Model, screen: Screen) -> "Chunk":
        (k, d), dtype, rows = model.means.shape, model.means.dtype, model.chunk_rows
        group = 2 * per_register(dtype)
        # Shares are an odd number high, to spread over the cache's sets.
        groups, heights = rows // group, (round_up(d, 4), len(model.whitener), k + 1, 1, 1)
        memory, ends = aligned((groups * sum(heights), group), dtype), (0, *accumulate(heights))
        parts = [memory[groups * a : groups * b] for a, b in pairwise(ends)]
        arrays = (
            np.empty(screen.window(model) + group, np.int64),
            np.zeros(d),
            parts[0].reshape(groups, -1, group),
            parts[1].reshape(groups, -1, group),
            parts[2].reshape(groups, -1, group),
            parts[3].ravel(),
            parts[4].ravel(),
            np.empty(rows),
            np.arange(model.k + 1),
            Sieve.make(model, screen),
        )
        key = _measure_screened if len(screen.axis) else _measure_all, dtype
        if key not in _addresses:
            source = np.empty(0, np.int64)
            job = types.CPointer(typeof((source, model, screen, cls(*arrays, 0))))
            _addresses[key] = callback(key[0], types.void(job, *[types.int64] * 4)).address
        return cls(*arrays, _addresses[key])


@inlined
def expect(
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
    the groups in use, and the live components' count. The last row is repeated to fill its group.
    """
    lanes, left = 2 * register_lanes(chunk.tiles), span[1] - first
    window = len(chunk.numbers) - lanes
    at, size = (first - span[0]) % window, min(window, left)
    for i in range(0 if at else round_up(size, lanes) + lanes):
        put(chunk.numbers, i, first + min(i, size - 1))
    groups = (min(len(chunk.inverses), left) + lanes - 1) // lanes
    job = args_address((source, model, screen, chunk))
    call_address(chunk.measure, (job, at, size, groups, np.int64(label)))
    return at, groups, item(chunk.live, model.k)


def _measure_all(job: Any, at: int, size: int, groups: int, label: int) -> None:
    source, model, screen, chunk = load_args(job)
    tiles, tied = chunk.tiles, len(model.whitener) > 0
    for g in range(groups):
        read_tile(source, chunk.numbers, g * tiles.shape[2], chunk.origin, 1.0, tiles[g], False)
    if tied:
        whiten(model, tiles, groups, chunk.whitened)
    all_log_densities(model, chunk.whitened if tied else tiles, groups, chunk.shares)
    _softmax(screen.cutoffs, groups, model.k, label, chunk)


def _measure_screened(job: Any, at: int, size: int, groups: int, label: int) -> None:
    source, model, screen, chunk = load_args(job)
    tiles = chunk.tiles
    if at == 0:
        sort_rows(source, size, screen.axis, chunk)
    for g in range(groups):
        read_tile(source, chunk.numbers, at + g * tiles.shape[2], chunk.origin, 1.0, tiles[g], True)
    alive = screened_log_densities(model, screen, groups, chunk)
    put(chunk.live, model.k, alive)
    _softmax(screen.cutoffs, groups, alive, label, chunk)


@inlined
def _softmax(cutoffs: np.ndarray, groups: int, alive: int, label: int, chunk: Any) -> None:
    """Turn the live components' log densities into shares, and fill in the rest of the chunk."""
    shares, inverses, labels, log_densities, live = chunk[4:9]
    lanes = 2 * register_lanes(shares)
    for g in range(groups):
        begin = g * shares.shape[1] * lanes
        top, total = fill_group(-np.inf, shares), fill_group(0, shares)
        if label:
            best = total
            for i in range(alive):
                value = load_group(shares, begin + item(live, i) * lanes, shares)
                best, top = where(value > top, item(live, i), best), maximum(value, top)
            store(labels, g * lanes, best)
        else:
            for i in range(alive):
                top = maximum(load_group(shares, begin + item(live, i) * lanes, shares), top)
        for i in range(alive):
            c = item(live, i)
            share = exp(load_group(shares, begin + c * lanes, shares) - top, item(cutoffs, c))
            store(shares, begin + c * lanes, share)
            total += share
        store(inverses, g * lanes, 1 / total)
        store(log_densities, g * lanes, doubled(top) + doubled(log(total)))


@kernel
def describe(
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
        at, _, alive = expect(source, span, first, model, screen, count > 0, chunk)
        for i in range(count):
            row = item(chunk.numbers, at + i) if screened else first + i
            put(labels, row, item(chunk.labels, i))
            put(log_densities, row, item(chunk.log_densities, i))
        for i in range(count if len(responsibilities) else 0):
            begin = i // lanes * chunk.shares.shape[1] * lanes + i % lanes
            inverse, row = item(chunk.inverses, i), item(chunk.numbers, at + i) * k
            if not screened:
                for c in range(k):
                    put(responsibilities, row + c, item(chunk.shares, begin + c * lanes) * inverse)
                continue
            for c in range(k):
                put(responsibilities, row + c, 0)
            for j in range(alive):
                c = item(chunk.live, j)
                put(responsibilities, row + c, item(chunk.shares, begin + c * lanes) * inverse)
