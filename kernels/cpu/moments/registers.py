"""Vectors sized by an array's type, so that one kernel's source serves float32 and float64.

A *tile* is two registers' worth of rows, one to a lane.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import types

from fastcluster_engine.kernels.runtime.emit import (
    I64,
    Index,
    Vector,
    broadcast,
    call,
    instruction,
    load_first,
    opaque,
    pointer,
    shuffle,
    store_first_lanes,
    suffix,
)
from fastcluster_engine.kernels.runtime.target import FLOATS


def per_register(dtype: Any) -> int:
    """How many values of a NumPy or Numba type fill a register."""
    return 32 * FLOATS // (getattr(dtype, "bitwidth", 0) or 8 * np.dtype(dtype).itemsize)


def fused(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """Emit a * b + c."""
    return call(builder, f"llvm.fmuladd.{suffix(a.type)}", a.type, a, b, c)


def as_floats(builder: Any, value: Any, vector: Any) -> Any:
    """Emit a vector of either float type as one of the IR type `vector`."""
    if value.type == vector:
        return value
    widens = vector.element.intrinsic_name == "f64"
    return (builder.fpext if widens else builder.fptrunc)(value, vector)


def transposed(builder: Any, square: list[Any]) -> list[Any]:
    """Emit the transposition of as many vectors as each has lanes, by perfect shuffles."""
    lanes, half = len(square), len(square) // 2
    weaves = [[at + i // 2 + i % 2 * lanes for i in range(lanes)] for at in (0, half)]
    for _ in range(half.bit_length()):
        pairs = zip(square[:half], square[half:], strict=True)
        square = [shuffle(builder, *pair, weave) for pair in pairs for weave in weaves]
    return square


def load_some(builder: Any, vector: Any, address: Any, at: Any, count: Any) -> Any:
    """Emit a load of `count` floats, and then zeros, from element `at` of those at an address."""
    first = builder.inttoptr(address, vector.element.as_pointer())
    return load_first(builder, builder.gep(first, [at]), vector, count)


@dataclass(frozen=True)
class Memory:
    """Emits accesses to a contiguous float array, converting to and from vectors of any float."""

    context: Any
    builder: Any
    kind: Any
    array: Any

    def _place(self, at: Any, plus: int, lanes: int) -> Any:
        at = self.builder.add(at, I64(plus))
        first = pointer(self.context, self.builder, self.kind, self.array, at, lanes)
        vector = self.context.get_value_type(Vector(self.kind.dtype, lanes))
        return self.builder.bitcast(first, vector.as_pointer())

    def load(self, vector: Any, at: Any, plus: int = 0) -> Any:
        """Consecutive elements from `at + plus`."""
        return as_floats(
            self.builder, self.builder.load(self._place(at, plus, vector.count), align=1), vector
        )

    def broadcast(self, vector: Any, at: Any, plus: int = 0) -> Any:
        """One element in every lane."""
        at = self.builder.add(at, I64(plus))
        value = self.builder.load(pointer(self.context, self.builder, self.kind, self.array, at))
        lanes = broadcast(self.builder, value, vector.count)
        return as_floats(self.builder, lanes, vector)

    def store(self, value: Any, at: Any, plus: int = 0) -> None:
        place = self._place(at, plus, value.type.count)
        self.builder.store(as_floats(self.builder, value, place.type.pointee), place, align=1)

    def store_some(self, value: Any, at: Any, count: Any) -> None:
        """Store the first `count` lanes, and touch nothing beyond."""
        b, kind = self.builder, Vector(self.kind.dtype, value.type.count)
        value = as_floats(b, value, self.context.get_value_type(kind))
        place = pointer(self.context, b, self.kind, self.array, at, 0)
        store_first_lanes(b, value, place, count)

    def add(self, value: Any, at: Any, plus: int = 0) -> None:
        place = self._place(at, plus, value.type.count)
        old = self.builder.load(place, align=1)
        self.builder.store(
            self.builder.fadd(old, as_floats(self.builder, value, old.type)), place, align=1
        )


@instruction
def register_lanes(array: Any) -> Any:
    """How many of an array's values fill a register: a constant."""
    return types.int64, lambda *_: I64(per_register(array.dtype))


@instruction
def rolled(index: Index) -> Any:
    """A loop's index, hidden so that LLVM spends no time on unrolling or vectorising the loop."""
    return types.int64, lambda _, builder, value: opaque(builder, value)


@instruction
def load_lanes(array: Any, at: Index, like: Any) -> Any:
    """As many elements as a tile of the array `like` has, in that one's type."""
    vector = Vector(like.dtype, 2 * per_register(like.dtype))

    def emit(context: Any, builder: Any, values: Any, at: Any, _: Any) -> Any:
        return Memory(context, builder, array, values).load(context.get_value_type(vector), at)

    return vector, emit


@instruction
def load_like(array: Any, at: Index, like: Any) -> Any:
    """Consecutive elements, as a vector of the kind of `like`."""
    return like, lambda context, builder, values, at, other: Memory(
        context, builder, array, values
    ).load(other.type, at)


@instruction
def fill_lanes(value: Any, like: Any) -> Any:
    """A value in every lane of a tile of the array `like`."""
    vector = Vector(like.dtype, 2 * per_register(like.dtype))
    return vector, lambda context, builder, number, _: broadcast(
        builder, context.cast(builder, number, value, like.dtype), vector.lanes
    )


@instruction
def store_some(array: Any, at: Index, vector: Any, count: Any) -> Any:
    """Overwrite up to `count` consecutive elements, converting the vector to their type."""
    return types.void, lambda context, builder, values, at, value, count: Memory(
        context, builder, array, values
    ).store_some(value, at, count)


@instruction
def as_float64(vector: Any) -> Any:
    """A vector as float64."""
    result = Vector(types.float64, vector.lanes)

    def emit(context: Any, builder: Any, value: Any) -> Any:
        doubles = context.get_value_type(result)
        if isinstance(vector.dtype, types.Float):
            return as_floats(builder, value, doubles)
        return (builder.sitofp if vector.dtype.signed else builder.uitofp)(value, doubles)

    return result, emit
