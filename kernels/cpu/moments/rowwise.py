"""Diagonal moments of a chunk's rows, each held across the lanes.

Only the rows that count for a component are visited, and nothing is summed across a register.
"""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils

from fastcluster_engine.kernels.cpu.moments.registers import (
    Memory,
    fused,
    load_lanes,
    per_register,
    register_lanes,
)
from fastcluster_engine.kernels.cpu.moments.staging import centre_rows
from fastcluster_engine.kernels.runtime.emit import I64, Vector, instruction, pointer
from fastcluster_engine.kernels.runtime.jit import inlined
from fastcluster_engine.kernels.runtime.simd import bits, item, put
from fastcluster_engine.kernels.runtime.target import NEON

MASK_BITS = 64
"""The bits of a mask, one for each row."""
_STRIP = 2 if NEON else 4
"""Registers of columns at once: with their centres and two sums each, they fit in sixteen. NEON
needs one more for each, since it cannot subtract from memory."""


@inlined
def copy_rows(source: np.ndarray, numbers: np.ndarray, at: int, count: int, queues: Any) -> None:
    """Stage the `count` rows named from `numbers[at]`, exactly, by way of the empty first queue."""
    for i in range(count):
        put(queues.numbers, i, item(numbers, at + i))
        put(queues.roots, i, 1)
    zeros, unread = queues.spare[0], queues.spare[1:]
    centre_rows(
        source, queues.numbers[0], queues.roots[0], count, zeros, queues.staging, unread, False
    )


def _strip_kernel(registers: int) -> Any:
    def typer(rows: Any, own: Any, centres: Any, totals: Any, masks: Any, indices: Any) -> Any:
        """Add the masked rows' weighted deviations, and their squares, in some columns from j.

        `indices` is (masks used, rows' step, the centre's start, the totals' start and step, j).
        """
        strip = Vector(rows.dtype, registers * per_register(rows.dtype))

        def emit(context: Any, b: Any, *values: Any) -> None:
            arrays = zip((rows, own, centres, totals), values, strict=False)
            x, weights, centre, out = (Memory(context, b, *array) for array in arrays)
            words, step, origin, start, pitch, j = cgutils.unpack_tuple(b, values[-1])
            vector = context.get_value_type(strip)
            middle = centre.load(vector, b.add(origin, j))
            sums, squares = (cgutils.alloca_once_value(b, vector(None)) for _ in range(2))
            with cgutils.for_range(b, words) as word:
                left = cgutils.alloca_once(b, I64)
                b.store(b.load(pointer(context, b, masks, values[4], word.index)), left)
                test, body, end = (b.append_basic_block() for _ in range(3))
                b.branch(test)
                b.position_at_end(test)
                mask = b.load(left)
                b.cbranch(b.icmp_signed("==", mask, I64(0)), end, body)
                b.position_at_end(body)
                i = b.add(b.mul(word.index, I64(MASK_BITS)), b.cttz(mask, cgutils.true_bit))
                deviation = b.fsub(x.load(vector, b.add(b.mul(i, step), j)), middle)
                weighted = b.fmul(deviation, weights.broadcast(vector, i))
                b.store(b.fadd(weighted, b.load(sums)), sums)
                b.store(fused(b, weighted, deviation, b.load(squares)), squares)
                b.store(b.and_(mask, b.sub(mask, I64(1))), left)
                b.branch(test)
                b.position_at_end(end)
            for row, found in enumerate((sums, squares), 1):
                out.add(b.load(found), b.add(b.add(start, b.mul(pitch, I64(row))), j))

        return types.void, emit

    return instruction(typer)


_add_register, _add_strip = _strip_kernel(1), _strip_kernel(_STRIP)


@inlined
def add_rows(queues: Any, tile_count: int, d: int, c: int, centres: Any, totals: Any) -> None:
    """Add the staged rows, weighted by `queues.own`, to the sums and squares in `totals[c]`."""
    rows, masks, own = queues.staging.centred, queues.masks, queues.own
    tile_rows = 2 * register_lanes(own)
    for at in range(0, tile_count * tile_rows, tile_rows):
        before = item(masks, at // MASK_BITS) if at % MASK_BITS else 0
        put(masks, at // MASK_BITS, before | bits(load_lanes(own, at, own) > 0) << at % MASK_BITS)
    words = -(-tile_count * tile_rows // MASK_BITS)
    pitch = totals.shape[2]
    lanes = register_lanes(rows)
    indices = words, rows.shape[1], c * pitch, c * totals.shape[1] * pitch, pitch
    whole = (d + lanes - 1) // (_STRIP * lanes) * _STRIP * lanes
    for j in range(0, whole, _STRIP * lanes):
        _add_strip(rows, own, centres, totals, masks, indices + (j,))  # noqa: RUF005
    for j in range(whole, d, lanes):
        _add_register(rows, own, centres, totals, masks, indices + (j,))  # noqa: RUF005
