"""Rounded rows, kept as rows of int32 words so that any of them can fill a tile."""

from typing import Any

import numpy as np

from fastcluster_engine.kernels.cpu.distance.tile import Tile
from fastcluster_engine.kernels.runtime.jit import device_function, inlined
from fastcluster_engine.kernels.runtime.loads import (
    address_of,
    load_four_columns,
    prefetch_lanes,
    store_four_columns,
)
from fastcluster_engine.kernels.runtime.simd import as_element, load, store
from fastcluster_engine.kernels.runtime.target import FLOATS, LANES

NO_CACHE = np.empty((0, 0), np.int32)


def make_cache(rows: int, words: int) -> np.ndarray:
    """Room for `rows`, and for the words that `fetch_tile` reads past the last."""
    return np.empty((rows + 1, words), np.int32)[:rows]


@device_function
def save_tile(tile: Tile, cache: np.ndarray) -> None:
    """Write the lanes of `tile.codes` to the tile's rows of `cache`, of four words or more."""
    words, codes = cache.shape[1], tile.codes
    for half in range(0, LANES, FLOATS):
        addresses = load(tile.numbers, half, FLOATS) * (4 * words) + address_of(cache, 0)
        for first in range(0, words, 4):
            j = min(first, words - 4)  # The last four may overlap those before.
            to = j * LANES + half
            a, b = load(codes, to, FLOATS), load(codes, to + LANES, FLOATS)
            c, d = load(codes, to + 2 * LANES, FLOATS), load(codes, to + 3 * LANES, FLOATS)
            store_four_columns(addresses, j, (a, b, c, d))


@inlined
def fetch_tile(cache: np.ndarray, tile: Tile, words: int, out: Any) -> None:
    """The reverse, four words at a time into any 32-bit `out`, while prefetching the next tile."""
    size, start = 4 * cache.shape[1], address_of(cache, 0)
    for half in range(0, LANES, FLOATS):
        addresses = load(tile.numbers, half, FLOATS) * size + start
        ahead = load(tile.numbers, LANES + half, FLOATS) * size + start
        for j in range(0, words, 4):
            if j & 15 == 0 and j + 1 < words:
                prefetch_lanes(ahead, 4 * j)
            four = load_four_columns(cache, addresses, j)
            for i in range(4):
                store(out, (j + i) * LANES + half, as_element(four[i], out))
        prefetch_lanes(ahead, size - 1)
