"""Vector loads from raw addresses: the only code that knows how users' values are stored.

A `like` argument is an array, or a C pointer to `RawBits`, that gives the type of the values. They
are loaded as float64, except that the words of an int32 array stay as they are.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from fastcluster_engine.kernels.runtime.emit import (
    I32,
    I64,
    Constant,
    Index,
    Vector,
    broadcast,
    call,
    instruction,
    join,
    load_first,
    opaque,
    pointer,
    shuffle,
    suffix,
)
from fastcluster_engine.kernels.runtime.target import DOUBLES, HALVES, LINE

_KINDS = ("f8", "f4", "f2", "i8", "i4", "i2", "i1", "u8", "u4", "u2", "u1")
_SWAPPED = 16
_F32, _F64 = ir.FloatType(), ir.DoubleType()


class RawBits(types.Integer):
    """The bits of a value of one of `_KINDS`. Numba has no float16 of its own."""

    def __init__(self, kind: str) -> None:
        self.kind = kind
        super().__init__(f"stored_{kind}", 8 * int(kind[1]), False)


register_model(RawBits)(models.IntegerModel)


def kind_of(dtype: np.dtype) -> str:
    """A type's name among `_KINDS`, whatever its byte order."""
    return dtype.str[1:].replace("b", "u")


def like_kind(like: Any) -> str:
    """The same for the Numba type of a `like`."""
    return (
        like.dtype.kind if isinstance(like.dtype, RawBits) else kind_of(np.dtype(like.dtype.name))
    )


def type_code(dtype: np.dtype) -> int:
    """The number by which `load_coded` knows a type and its byte order."""
    return _KINDS.index(kind_of(dtype)) + _SWAPPED * (not dtype.isnative)


def _element(kind: str) -> Any:
    return {"f8": _F64, "f4": _F32}.get(kind, ir.IntType(8 * int(kind[1])))


def _from_halves(builder: Any, raw: Any) -> Any:
    lanes = raw.type.count
    floats, words = ir.VectorType(_F32, lanes), ir.VectorType(I32, lanes)
    if HALVES:
        return builder.fpext(builder.bitcast(raw, ir.VectorType(ir.HalfType(), lanes)), floats)

    def word(value: int) -> Any:
        return ir.Constant(words, [value] * lanes)

    moved = builder.shl(builder.sext(raw, words), word(13))
    exponent = builder.and_(moved, word(0x0F800000))
    special = builder.icmp_signed("==", exponent, word(0x0F800000))
    moved = builder.select(
        special, builder.or_(moved, word(0x7F800000)), builder.and_(moved, word(~0x70000000))
    )
    return builder.fmul(builder.bitcast(moved, floats), ir.Constant(floats, [2.0**112] * lanes))


def _widen(builder: Any, raw: Any, kind: str) -> Any:
    doubles = ir.VectorType(_F64, raw.type.count)
    if kind[0] != "f":
        return (builder.sitofp if kind[0] == "i" else builder.uitofp)(raw, doubles)
    raw = _from_halves(builder, raw) if kind == "f2" else raw
    return raw if kind == "f8" else builder.fpext(raw, doubles)


def _read(builder: Any, address: Any, kind: Any) -> Any:
    return builder.load(builder.inttoptr(address, kind.as_pointer()), align=1)


def _lanes(builder: Any, vector: Any) -> list[Any]:
    return [builder.extract_element(vector, I32(lane)) for lane in range(vector.type.count)]


def _read_each(builder: Any, addresses: list[Any], element: Any) -> Any:
    result = ir.Constant(ir.VectorType(element, len(addresses)), None)
    for lane, address in enumerate(addresses):
        result = builder.insert_element(result, _read(builder, address, element), I32(lane))
    return result


def _at_column(builder: Any, addresses: Any, column: Any, kind: str) -> list[Any]:
    offset = builder.mul(column, I64(int(kind[1])))
    return [builder.add(address, offset) for address in _lanes(builder, addresses)]


def _transpose(builder: Any, a: Any, b: Any, c: Any, d: Any) -> list[Any]:
    """Transpose each 4 x 4 block that four vectors make."""
    lanes = a.type.count

    def mix(x: Any, y: Any, pattern: tuple[int, ...]) -> Any:
        picks = [base + i % 4 + lanes * (i // 4) for base in range(0, lanes, 4) for i in pattern]
        return shuffle(builder, x, y, picks)

    return [
        mix(mix(a, b, pairs), mix(c, d, pairs), halves)
        for pairs in ((0, 4, 1, 5), (2, 6, 3, 7))
        for halves in ((0, 1, 4, 5), (2, 3, 6, 7))
    ]


def _read_four(builder: Any, starts: list[Any], kind: str) -> list[Any]:
    """Four columns of the rows whose values are at `starts`."""
    runs = [_read(builder, start, ir.VectorType(_element(kind), 4)) for start in starts]
    return _transpose(builder, *(join(builder, runs[first::4]) for first in range(4)))


@instruction
def load_run(like: Any, address: Any, at: Index, lanes: Constant) -> Any:
    """Consecutive values of the row at `address`, from column `at`."""
    kind = like_kind(like)

    def emit(_: Any, builder: Any, __: Any, address: Any, at: Any, ___: Any) -> Any:
        start = builder.add(address, builder.mul(at, I64(int(kind[1]))))
        return _widen(builder, _read(builder, start, ir.VectorType(_element(kind), lanes)), kind)

    return Vector(types.float64, lanes), emit


@instruction
def load_plain(single: Any, address: Any, at: Index, count: Any) -> Any:
    """`count` values from column `at` of a float32 or else float64 row, then zeros to DOUBLES."""

    def emit(_: Any, builder: Any, single: Any, address: Any, at: Any, count: Any) -> Any:
        result = cgutils.alloca_once(builder, ir.VectorType(_F64, DOUBLES))
        with builder.if_else(single) as branches:
            for branch, kind in zip(branches, ("f4", "f8"), strict=True):
                with branch:
                    row = builder.inttoptr(address, _element(kind).as_pointer())
                    vector = ir.VectorType(_element(kind), DOUBLES)
                    raw = load_first(builder, builder.gep(row, [at]), vector, count)
                    builder.store(_widen(builder, raw, kind), result)
        return builder.load(result)

    return Vector(types.float64, DOUBLES), emit


@instruction
def load_column(like: Any, addresses: Any, at: Index) -> Any:
    """Column `at` of the rows at a vector of addresses."""
    kind = like_kind(like)

    def emit(_: Any, builder: Any, __: Any, rows: Any, at: Any) -> Any:
        raw = _read_each(builder, _at_column(builder, rows, at, kind), _element(kind))
        return _widen(builder, raw, kind)

    return Vector(types.float64, addresses.lanes), emit


@instruction
def load_four_columns(like: Any, addresses: Any, at: Index) -> Any:
    """Columns `at:at + 4` of those rows: one load for each row, then 4 x 4 transposes in place."""
    words, lanes = like.dtype == types.int32, addresses.lanes
    kind = like_kind(like)
    result = types.UniTuple(Vector(types.int32 if words else types.float64, lanes), 4)

    def emit(context: Any, builder: Any, _: Any, rows: Any, at: Any) -> Any:
        columns = _read_four(builder, _at_column(builder, rows, at, kind), kind)
        values = columns if words else [_widen(builder, column, kind) for column in columns]
        return context.make_tuple(builder, result, values)

    return result, emit


@instruction
def load_four_strided(like: Any, address: Any, stride: Any) -> Any:
    """The same for a register of float rows, `stride` bytes apart, which keep their type."""
    kind, lanes = like_kind(like), 64 * DOUBLES // like.dtype.bitwidth
    result = types.UniTuple(Vector(like.dtype, lanes), 4)

    def emit(context: Any, builder: Any, _: Any, address: Any, stride: Any) -> Any:
        starts = [address]
        while len(starts) < lanes:  # Hidden, or LLVM would keep every row's offset on the stack.
            starts.append(opaque(builder, builder.add(starts[-1], stride)))
        return context.make_tuple(builder, result, _read_four(builder, starts, kind))

    return result, emit


@instruction
def store_four_columns(addresses: Any, at: Index, four: Any) -> Any:
    """The reverse of `load_four_columns`, for int32 words or float64."""
    kind = "i4" if four.dtype.dtype == types.int32 else "f8"

    def emit(_: Any, builder: Any, rows: Any, at: Any, columns: Any) -> None:
        runs = _transpose(builder, *(builder.extract_value(columns, i) for i in range(4)))
        for row, start in enumerate(_at_column(builder, rows, at, kind)):
            run = shuffle(builder, runs[row % 4], runs[row % 4], range(row & -4, (row & -4) + 4))
            builder.store(run, builder.inttoptr(start, run.type.as_pointer()), align=1)

    return types.void, emit


@instruction
def load_coded(code: Any, address: Any, stride: Any, numbers: Any) -> Any:
    """The values at `address + stride * numbers`, of the type that `type_code` numbered."""
    lanes = numbers.lanes

    def emit(_: Any, builder: Any, code: Any, address: Any, stride: Any, rows: Any) -> Any:
        first = builder.extract_element(rows, I32(0))
        run = builder.add(broadcast(builder, first, lanes), rows.type(list(range(lanes))))
        jumps = builder.bitcast(builder.icmp_signed("!=", rows, run), ir.IntType(lanes))
        each, consecutive = _lanes(builder, rows), builder.icmp_signed("==", jumps, jumps.type(0))
        swapped = builder.icmp_signed(">=", code, I64(_SWAPPED))
        result = cgutils.alloca_once(builder, ir.VectorType(_F64, lanes))
        done = builder.append_basic_block()
        switch = builder.switch(builder.and_(code, I64(_SWAPPED - 1)), done)
        for number, kind in enumerate(_KINDS):
            switch.add_case(I64(number), case := builder.append_basic_block())
            builder.position_at_end(case)
            vector = ir.VectorType(ir.IntType(8 * int(kind[1])), lanes)
            slot = cgutils.alloca_once(builder, vector)
            dense = builder.and_(consecutive, builder.icmp_signed("==", stride, I64(int(kind[1]))))
            with builder.if_else(dense) as (together, apart):
                with together:
                    start = builder.add(address, builder.mul(first, stride))
                    builder.store(_read(builder, start, vector), slot)
                with apart:
                    step = opaque(builder, stride, pinned=True)
                    starts = [builder.add(address, builder.mul(n, step)) for n in each]
                    builder.store(_read_each(builder, starts, vector.element), slot)
            if kind[1] != "1":
                with cgutils.if_unlikely(builder, swapped):
                    name = f"llvm.bswap.{suffix(vector)}"
                    builder.store(call(builder, name, vector, builder.load(slot)), slot)
            raw = builder.bitcast(builder.load(slot), ir.VectorType(_element(kind), lanes))
            builder.store(_widen(builder, raw, kind), result)
            builder.branch(done)
        builder.position_at_end(done)
        return builder.load(result)

    return Vector(types.float64, lanes), emit


def _prefetch(builder: Any, address: Any) -> None:
    where = builder.inttoptr(address, cgutils.voidptr_t)
    call(builder, "llvm.prefetch.p0", ir.VoidType(), where, I32(0), I32(2), I32(1))


@instruction
def prefetch(address: Any) -> Any:
    """Start fetching a line into the second-level cache. Any address is harmless."""
    return types.void, lambda _, builder, value: _prefetch(builder, value)


@instruction
def prefetch_bytes(address: Any, count: Any) -> Any:
    """`prefetch` for every line of `count` bytes, in a loop that LLVM cannot unroll."""

    def emit(_: Any, builder: Any, start: Any, count: Any) -> None:
        first, end = builder.and_(start, I64(-LINE)), builder.add(start, count)
        entry = builder.block
        loop, done = builder.append_basic_block(), builder.append_basic_block()
        builder.branch(loop)
        builder.position_at_end(loop)
        line = builder.phi(I64)
        _prefetch(builder, line)
        following = opaque(builder, builder.add(line, I64(LINE)))
        line.add_incoming(first, entry)
        line.add_incoming(following, loop)
        builder.cbranch(builder.icmp_signed("<", following, end), loop, done)
        builder.position_at_end(done)

    return types.void, emit


@instruction
def prefetch_lanes(addresses: Any, at: Index) -> Any:
    """`prefetch`, `at` bytes past each of a vector of addresses."""

    def emit(_: Any, builder: Any, rows: Any, at: Any) -> None:
        for address in _lanes(builder, rows):
            _prefetch(builder, builder.add(address, at))

    return types.void, emit


@instruction
def address_of(array: Any, at: Index) -> Any:
    """The address of an element of a contiguous array, or behind a C pointer."""

    def emit(context: Any, builder: Any, values: Any, at: Any) -> Any:
        return builder.ptrtoint(pointer(context, builder, array, values, at, 0), I64)

    return types.int64, emit
