"""Reading consecutive rows into tiles, and fetching those that follow.

Rows that are already of the tiles' type need only be transposed. That saves a fifth of a fit of two
components to two columns. The others go through `read_tile`.
"""

from typing import Any

import numpy as np
from numba import types

from fastcluster_engine.kernels.cpu.moments.registers import Memory, per_register, register_lanes
from fastcluster_engine.kernels.cpu.rows.row_reader import (
    PLAIN,
    ROW_BYTES,
    STRIDE,
    WIDTH,
    plain_address,
    read_tile,
)
from fastcluster_engine.kernels.runtime.emit import Constant, Vector, instruction, shuffle
from fastcluster_engine.kernels.runtime.jit import inlined
from fastcluster_engine.kernels.runtime.loads import load_four_strided, prefetch
from fastcluster_engine.kernels.runtime.simd import item, store
from fastcluster_engine.kernels.runtime.target import LINE


@instruction
def _deinterleave(address: Any, tiles: Any, to: Any, d: Constant) -> Any:
    """Copy a register of rows, which lie end to end, into the d columns from `tiles[to]`."""
    lanes = per_register(tiles.dtype)

    def emit(context: Any, b: Any, address: Any, tiles_: Any, to: Any, _: Any) -> None:
        run = context.get_value_type(Vector(tiles.dtype, d * lanes))
        values = b.load(b.inttoptr(address, run.as_pointer()), align=1)
        out = Memory(context, b, tiles, tiles_)
        for j in range(d):
            out.store(shuffle(b, values, values, range(j, d * lanes, d)), to, 2 * j * lanes)

    return types.void, emit


@inlined
def read_in_order(source: np.ndarray, count: int, chunk: Any) -> None:
    """Fill `chunk.tiles` with the first `count` of `chunk.numbers`, which are consecutive."""
    tiles, first, lanes = chunk.tiles, item(chunk.numbers, 0), register_lanes(chunk.tiles)
    d, stride = item(source, WIDTH), item(source, STRIDE)
    packed = stride == item(source, ROW_BYTES) and d > 1
    direct = item(source, PLAIN) == tiles.itemsize and (packed or d >= 4)
    whole = count // (2 * lanes) if direct else 0
    for half in range(2 * whole):
        address = plain_address(source, first + half * lanes)
        to = (half >> 1) * tiles.shape[1] * 2 * lanes + (half & 1) * lanes
        if d == 2:
            _deinterleave(address, tiles, to, 2)
        elif d == 3:
            _deinterleave(address, tiles, to, 3)
        else:
            for start in range(0, d, 4):
                j = min(start, d - 4)  # The last four may overlap others.
                four = load_four_strided(tiles, address + j * tiles.itemsize, stride)
                for i in range(4):
                    store(tiles, to + (j + i) * 2 * lanes, four[i])
    for g in range(whole, (count + 2 * lanes - 1) // (2 * lanes)):
        read_tile(source, chunk.numbers, g * 2 * lanes, chunk.origin, 1.0, tiles[g], False)


@inlined
def following(source: np.ndarray, chunk: Any) -> tuple[int, int]:
    """Where the next chunk starts, and the bytes to fetch for each tile: none if scattered."""
    stride, (count, _, lanes) = item(source, STRIDE), chunk.tiles.shape
    address = plain_address(source, item(chunk.numbers, 0) + count * lanes)
    return address, stride * lanes if stride <= 2 * item(source, ROW_BYTES) else 0


@inlined
def fetch_share(ahead: tuple[int, int], g: int, turn: int, turns: int) -> None:
    """Fetch one of `turns` equal shares of tile g of the `following` rows."""
    at, end = ahead[0] + g * ahead[1] + turn * LINE, ahead[0] + (g + 1) * ahead[1]
    while at < end:
        prefetch(at)
        at += turns * LINE
