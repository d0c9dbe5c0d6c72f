"""Fetching the next tile's rows from memory, a few at a time, while this one is scored.

Asked for all at once, they would hold up the loads that follow, and overlap with no arithmetic.
"""

from typing import NamedTuple

import numpy as np

from fastcluster_engine.kernels.cpu.distance.tile import Tile
from fastcluster_engine.kernels.cpu.rows.row_reader import ADDRESS, ROW_BYTES, STRIDE
from fastcluster_engine.kernels.runtime.arena import arena_array
from fastcluster_engine.kernels.runtime.jit import inlined, jitable
from fastcluster_engine.kernels.runtime.loads import prefetch_bytes
from fastcluster_engine.kernels.runtime.simd import item, load, put, splat, store
from fastcluster_engine.kernels.runtime.target import LANES

_LEFT, _EACH, _BYTES = range(3)
_MIN_TURNS, _MIN_BYTES = 3, 33
"""Speed knobs. With fewer turns, or shorter rows, a tile's reader fetches the next rows."""


class Stored(NamedTuple):
    """Row i is `size` bytes at `first + i * stride`. With a size of zero, nothing is fetched."""

    first: int
    stride: int
    size: int


NOT_STORED = Stored(0, 0, 0)


def stored_rows(source: np.ndarray, cache: np.ndarray | None) -> Stored:
    """The rows of the cache if there is one, and else those of the source."""
    if cache is not None:
        return Stored(cache.ctypes.data, cache.strides[0], cache.strides[0])
    return Stored(*source[[ADDRESS, STRIDE, ROW_BYTES]].tolist())


class Ahead(NamedTuple):
    """Scratch."""

    addresses: np.ndarray
    counts: np.ndarray
    """The rows that are left, those to fetch in each turn, and the bytes of each."""


@jitable
def lay_out_ahead(at: int) -> tuple[Ahead, int]:
    addresses, at = arena_array(at, (LANES,), np.int64)
    counts, at = arena_array(at, (3,), np.int64)
    return Ahead(addresses=addresses, counts=counts), at


@inlined
def plan_fetches(ahead: Ahead, tile: Tile, stored: Stored, turns: int) -> None:
    """Take over from the tile's reader the rows that it would prefetch, to spread over `turns`."""
    spread = turns >= _MIN_TURNS and stored.size >= _MIN_BYTES
    put(ahead.counts, _LEFT, LANES * spread)
    if spread:
        store(ahead.addresses, 0, load(tile.numbers, LANES, LANES) * stored.stride + stored.first)
        store(tile.numbers, LANES, splat(item(tile.numbers, 0), LANES))
        put(ahead.counts, _EACH, LANES // turns + 1)
        put(ahead.counts, _BYTES, stored.size)


@inlined
def fetch_some(ahead: Ahead) -> None:
    """Take a turn."""
    left = item(ahead.counts, _LEFT)
    if left:
        rest = max(left - item(ahead.counts, _EACH), 0)
        put(ahead.counts, _LEFT, rest)
        for at in range(LANES - left, LANES - rest):
            prefetch_bytes(item(ahead.addresses, at), item(ahead.counts, _BYTES))
