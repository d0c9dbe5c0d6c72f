"""The GEMM micro-kernel for products with centred rows (as in BLIS), and the scatter built on it.

Float32 sums over rows run for one chunk, and are then added to float64 totals. While one chunk is
multiplied, the next is fetched.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from fastcluster_engine.kernels.cpu.moments.registers import (
    Memory,
    fused,
    per_register,
    register_lanes,
)
from fastcluster_engine.kernels.cpu.rows.prepared import read_cost
from fastcluster_engine.kernels.cpu.rows.row_reader import ROW_BYTES, STRIDE, plain_address
from fastcluster_engine.kernels.runtime.emit import I32, I64, Vector, call, instruction
from fastcluster_engine.kernels.runtime.jit import device_function, inlined
from fastcluster_engine.kernels.runtime.loads import address_of
from fastcluster_engine.kernels.runtime.simd import item
from fastcluster_engine.kernels.runtime.target import LINE, PANEL

SUMMED_ROWS = 256
"""Rows in a chunk: a strip of them fills the first-level cache."""


def product_cost(d: int, m: float, dtype: np.dtype) -> float:
    """Roughly the cycles that it takes to multiply each of a row's `d` values by `m` others."""
    return read_cost(d) + d * max(m / per_register(dtype), 1) / 2


def _micro_kernel(registers: int) -> Any:
    def typer(left: Any, right: Any, count: Any, out: Any, ahead: Any) -> Any:
        """Add to out[p, q] the sum over t < count of left[p, t] * right[t, q].

        p covers PANEL values and q the registers, all of whose sums stay in registers. `left` is
        (array, start, step in p, step in t), `right` (array, start, step in t), and `out`
        (array, start, step in p). `ahead` is an address to prefetch from, and its step in t.
        """
        strip = Vector(right[0].dtype, registers * per_register(right[0].dtype))

        def emit(context: Any, b: Any, *values: Any) -> None:
            def unpack(kind: Any, packed: Any) -> tuple[Any, ...]:
                array, *steps = cgutils.unpack_tuple(b, packed)
                return Memory(context, b, kind[0], array), *steps

            scalars, start, across, along = unpack(left, values[0])
            vectors, first, down = unpack(right, values[1])
            totals, to, pitch = unpack(out, values[3])
            address, pace = cgutils.unpack_tuple(b, values[4])
            vector = context.get_value_type(strip)
            sums = [cgutils.alloca_once_value(b, vector(None)) for _ in range(PANEL)]
            with cgutils.for_range(b, values[2]) as loop:
                soon = b.inttoptr(b.add(address, b.mul(loop.index, pace)), cgutils.voidptr_t)
                call(b, "llvm.prefetch.p0", ir.VoidType(), soon, I32(0), I32(2), I32(1))
                row = vectors.load(vector, b.add(first, b.mul(loop.index, down)))
                at = b.add(start, b.mul(loop.index, along))
                for p, total in enumerate(sums):
                    value = scalars.broadcast(vector, b.add(at, b.mul(across, I64(p))))
                    b.store(fused(b, row, value, b.load(total)), total)
            for p, total in enumerate(sums):
                totals.add(b.load(total), b.add(to, b.mul(pitch, I64(p))))

        return types.void, emit

    return instruction(typer)


_one_register, two_registers = _micro_kernel(1), _micro_kernel(2)


@inlined
def multiply(left: Any, right: Any, count: int, out: Any, columns: int, ahead: Any) -> Any:
    """The micro-kernel on two registers, or one if that covers `columns`. Moves `ahead` on."""
    if columns > register_lanes(right[0]):
        two_registers(left, right, count, out, ahead)
    else:
        _one_register(left, right, count, out, ahead)
    return ahead[0] + count * ahead[1], ahead[1]


@inlined
def prefetch_plan(source: np.ndarray, first: int, count: int, steps: int) -> tuple[int, int]:
    """The `ahead` that fetches `count` rows from `first` during `steps` of the micro-kernel."""
    stride = item(source, STRIDE) if item(source, ROW_BYTES) else 0
    pace = min(max(count * stride // max(steps, 1), 0), LINE)
    return plain_address(source, first) if pace else address_of(source, 0), pace


@device_function
def add_scatter(
    source: np.ndarray,
    centred: np.ndarray,
    count: int,
    columns: Any,
    following: int,
    out: np.ndarray,
) -> None:
    """Add some columns of the upper triangle of centred[:count].T @ centred[:count] to `out`.

    `columns` is (begin, end): multiples of two registers, or d. `out` has PANEL spare rows; those,
    and what is below its diagonal, are left meaningless. Rows from `following`, unless it is zero,
    are prefetched.
    """
    begin, end = columns
    lanes, step, pitch = register_lanes(centred), centred.shape[1], out.shape[1]
    panels = (end - begin + 2 * lanes - 1) // (2 * lanes) * (begin + end + 2 * lanes) // (2 * PANEL)
    ahead = prefetch_plan(source, following, count if following else 0, panels * count)
    for strip in range(begin, end, 2 * lanes):
        stop = min(end, strip + 2 * lanes)
        for i in range(0, stop, PANEL):
            j = strip + lanes if i >= strip + lanes else strip
            to = out, i * pitch + j, pitch
            ahead = multiply((centred, i, 1, step), (centred, j, step), count, to, stop - j, ahead)
