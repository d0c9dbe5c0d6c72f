"""The register-tiled micro-kernels: a tile of rows times a panel of points.

A tile is (width, LANES), so that a row has a lane. Points are plain rows of `width` values. The
PANEL running totals stay in registers for the whole loop, which loads each tile column once.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from fastcluster_engine.kernels.runtime.emit import (
    I64,
    Index,
    Vector,
    broadcast,
    call,
    instruction,
    join,
    opaque,
    pointer,
    shuffle,
    suffix,
)
from fastcluster_engine.kernels.runtime.target import DOTPROD, FLOATS, NATIVE_BITS, PANEL, VNNI

Step = Callable[[Any, Any, Any, Any], Any]
"""Emits the new total from (builder, total, the rows' column, the point's value in every lane)."""


def panel_kernel(step: Step, size: int = PANEL) -> Any:
    """A micro-kernel that folds `step` over columns, on two registers' worth of rows.

    `kernel(tile, points, first, begin, end, starts, at)` covers the columns `begin:end` and the
    rows `first:first + PANEL` of `points`, and returns a vector of totals for each of those. That
    of point p starts from `starts[at + p]` in every lane. All three arrays have one type; a tile
    has LANES lanes if that is 32 bits wide, and half as many if it is 64. Only the first `size`
    totals move from their starts.
    """

    def typer(
        tile: Any, points: Any, first: Any, begin: Any, end: Any, starts: Any, at: Index
    ) -> Any:
        lanes = 64 * FLOATS // tile.dtype.bitwidth
        result = types.UniTuple(Vector(tile.dtype, lanes), PANEL)

        def emit(context: Any, builder: Any, *values: Any) -> Any:
            tile_, points_, first_, begin_, end_, starts_, at_ = values
            vector = context.get_value_type(Vector(tile.dtype, lanes)).as_pointer()
            width = builder.extract_value(
                context.make_array(points)(context, builder, points_).shape, 1
            )

            def spread(kind: Any, array: Any, offset: Any) -> Any:
                where = pointer(context, builder, kind, array, offset)
                return broadcast(builder, builder.load(where), lanes)

            panel = [I64(p) for p in range(PANEL)]
            offsets = [builder.mul(builder.add(first_, p), width) for p in panel]
            rows = [  # Opaque, or LLVM would derive each pointer from the last at every step.
                opaque(builder, pointer(context, builder, points, points_, at))
                for at in offsets[:size]
            ]
            totals = [
                cgutils.alloca_once_value(builder, spread(starts, starts_, builder.add(at_, p)))
                for p in panel
            ]
            with cgutils.for_range(builder, end_, start=begin_) as loop:
                offset = builder.mul(loop.index, I64(lanes))
                column = pointer(context, builder, tile, tile_, offset, lanes)
                x = builder.load(builder.bitcast(column, vector), align=1)
                for total, row in zip(totals[:size], rows, strict=True):
                    value = broadcast(builder, builder.load(builder.gep(row, [loop.index])), lanes)
                    builder.store(step(builder, builder.load(total), x, value), total)
            return context.make_tuple(builder, result, [builder.load(total) for total in totals])

        return result, emit

    return instruction(typer)


@instruction
def store_panel(out: Any, to: Index, totals: Any) -> Any:
    """Store a micro-kernel's totals one after another, from `out[to]`."""
    lanes = totals.dtype.lanes

    def emit(context: Any, builder: Any, out_: Any, to_: Any, totals_: Any) -> None:
        for p, total in enumerate(cgutils.unpack_tuple(builder, totals_)):
            where = pointer(context, builder, out, out_, builder.add(to_, I64(p * lanes)), lanes)
            builder.store(total, builder.bitcast(where, total.type.as_pointer()), align=1)

    return types.void, emit


@instruction
def total_at(totals: Any, p: Index) -> Any:
    """`totals[p]`, with no test that could raise."""

    def emit(_: Any, builder: Any, totals_: Any, p_: Any) -> Any:
        chosen, *others = cgutils.unpack_tuple(builder, totals_)
        for at, other in enumerate(others, 1):
            chosen = builder.select(builder.icmp_signed("==", p_, I64(at)), other, chosen)
        return chosen

    return totals.dtype, emit


def _multiply_add(builder: Any, total: Any, x: Any, value: Any) -> Any:
    return call(builder, f"llvm.fmuladd.{suffix(x.type)}", x.type, x, value, total)


dot_floats = panel_kernel(_multiply_add)
"""Dot products of float32 or float64 values."""
dot_few_floats = panel_kernel(_multiply_add, PANEL // 2)
"""The same for a panel whose second half is padding."""

_BYTES, _SHORTS, _WORDS = (
    ir.VectorType(ir.IntType(size), NATIVE_BITS // size) for size in (8, 16, 32)
)
_X86 = "llvm.x86.avx512.{}.512" if NATIVE_BITS == 512 else "llvm.x86.avx2.{}"
_ADD_PAIRS = _X86.format("pmaddw.d" if NATIVE_BITS == 512 else "pmadd.wd")


WHOLE_TOTALS = VNNI or DOTPROD
"""Whether `dot_bytes` sums in int32."""
TILE_PEAK = 127 if WHOLE_TOTALS else 63
"""The largest magnitude in its tile. Seven bits keep AVX2's pairs of products from saturating."""
TILE_OFFSET = 0 if DOTPROD else TILE_PEAK + 1
"""To be added to each byte of its tile, which x86 takes as unsigned and NEON as signed."""


def _by_register(builder: Any, emit: Callable[..., Any], *vectors: Any) -> Any:
    parts = [
        emit(*(shuffle(builder, v, v, range(at, at + _WORDS.count)) for v in vectors))
        for at in range(0, vectors[0].type.count, _WORDS.count)
    ]
    return join(builder, parts)


def _vnni(builder: Any, name: str, *words: Any) -> Any:
    """Old LLVMs take only int32 operands. New ones declare narrower types, but upgrade these."""
    return call(builder, f"llvm.x86.avx512.{name}.{NATIVE_BITS}", _WORDS, *words)


def _multiply_add_bytes(builder: Any, *vectors: Any) -> Any:
    def emit(total: Any, *words: Any) -> Any:
        if VNNI:
            return _vnni(builder, "vpdpbusd", total, *words)
        operands = [builder.bitcast(part, _BYTES) for part in words]
        if DOTPROD:
            return call(builder, "llvm.aarch64.neon.sdot.v4i32.v16i8", _WORDS, total, *operands)
        name = _X86.format("pmaddubs.w" if NATIVE_BITS == 512 else "pmadd.ub.sw")
        pairs = call(builder, name, _SHORTS, *operands)
        return builder.bitcast(builder.add(builder.bitcast(total, _SHORTS), pairs), _WORDS)

    return _by_register(builder, emit, *vectors)


dot_bytes = panel_kernel(_multiply_add_bytes)
"""Dot products of int32 words that hold four bytes, which in the points are signed.

Needs AVX2 or DOTPROD. Without WHOLE_TOTALS a total is two wrapping int16 sums, one for each pair of
bytes in a word, and the two products of a pair must not sum past int16.
"""


@instruction
def whole_total(total: Any) -> Any:
    """The int32 value of a total of `dot_bytes`."""

    def emit(_: Any, builder: Any, value: Any) -> Any:
        def add_halves(part: Any) -> Any:
            ones = ir.Constant(_SHORTS, [1] * _SHORTS.count)
            return call(builder, _ADD_PAIRS, _WORDS, builder.bitcast(part, _SHORTS), ones)

        return value if WHOLE_TOTALS else _by_register(builder, add_halves, value)

    return total, emit


def _multiply_add_shorts(builder: Any, *vectors: Any) -> Any:
    def emit(total: Any, *words: Any) -> Any:
        if VNNI:
            return _vnni(builder, "vpdpwssd", total, *words)
        operands = [builder.bitcast(part, _SHORTS) for part in words]
        return builder.add(total, call(builder, _ADD_PAIRS, _WORDS, *operands))

    return _by_register(builder, emit, *vectors)


dot_shorts = panel_kernel(_multiply_add_shorts)
"""Dot products of int32 words that hold two int16 values. Needs AVX2."""
dot_few_shorts = panel_kernel(_multiply_add_shorts, PANEL // 2)
