"""Vector instructions for Numba, so that register-tiled kernels can be written in Python.

Vectors take `+ - * /`, `& | ^ << >>` and comparisons, lane by lane; a scalar operand is cast
to the lanes' type. Nothing is fused or reassociated unless `fma` is called. Comparisons give masks,
and are false for NaN. Offsets into arrays are flat, and checked only under NUMBA_BOUNDSCHECK=1.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, type_callable

from fastcluster_engine.kernels.runtime.emit import (
    I32,
    I64,
    Constant,
    Index,
    Vector,
    broadcast,
    call,
    instruction,
    load_first,
    pointer,
    shuffle,
    store_first_lanes,
    suffix,
)


@instruction
def call_address(address: Any, arguments: Any) -> Any:
    """Call a C function with a tuple of int64 and float64 values."""

    def emit(_: Any, builder: Any, address: Any, packed: Any) -> None:
        values = [builder.extract_value(packed, i) for i in range(len(arguments))]
        kind = ir.FunctionType(ir.VoidType(), [value.type for value in values])
        builder.call(builder.inttoptr(address, kind.as_pointer()), values)

    return types.void, emit


def _as_vector(context: Any, builder: Any, value: Any, kind: Any, vector: Vector) -> Any:
    if isinstance(kind, Vector):
        return value
    return broadcast(builder, context.cast(builder, value, kind, vector.dtype), vector.lanes)


@instruction
def load(array: Any, at: Index, lanes: Constant) -> Any:
    """Consecutive elements of an array."""
    vector = Vector(array.dtype, lanes)

    def emit(context: Any, builder: Any, values: Any, at: Any, _: Any) -> Any:
        where = pointer(context, builder, array, values, at, lanes)
        whole = context.get_value_type(vector).as_pointer()
        return builder.load(builder.bitcast(where, whole), align=1)

    return vector, emit


@instruction
def store(array: Any, at: Index, vector: Any) -> Any:
    """Overwrite consecutive elements of an array of the vector's type."""
    assert array.dtype == vector.dtype

    def emit(context: Any, builder: Any, values: Any, at: Any, value: Any) -> None:
        where = pointer(context, builder, array, values, at, vector.lanes)
        builder.store(value, builder.bitcast(where, value.type.as_pointer()), align=1)

    return types.void, emit


@instruction
def accumulate(array: Any, at: Index, vector: Any) -> Any:
    """Add a vector to consecutive elements of an array of its type."""
    assert array.dtype == vector.dtype

    def emit(context: Any, builder: Any, values: Any, at: Any, value: Any) -> None:
        where = pointer(context, builder, array, values, at, vector.lanes)
        where = builder.bitcast(where, value.type.as_pointer())
        add = builder.fadd if isinstance(vector.dtype, types.Float) else builder.add
        builder.store(add(builder.load(where, align=1), value), where, align=1)

    return types.void, emit


@instruction
def accumulate_first(array: Any, at: Index, vector: Any, count: Any) -> Any:
    """`accumulate` for the first `count` lanes of integers. It touches no element beyond them."""

    def emit(context: Any, builder: Any, values: Any, at: Any, value: Any, count: Any) -> None:
        where = pointer(context, builder, array, values, at)
        sums = builder.add(load_first(builder, where, value.type, count), value)
        store_first_lanes(builder, sums, where, count)

    return types.void, emit


@instruction
def item(array: Any, at: Index) -> Any:
    """One element, without the test for a negative index that `array[at]` makes."""
    return array.dtype, lambda context, builder, values, at: builder.load(
        pointer(context, builder, array, values, at)
    )


@instruction
def put(array: Any, at: Index, value: Any) -> Any:
    """Overwrite one element, likewise."""

    def emit(context: Any, builder: Any, values: Any, at: Any, new: Any) -> None:
        where = pointer(context, builder, array, values, at)
        builder.store(context.cast(builder, new, value, array.dtype), where)

    return types.void, emit


@instruction
def splat(value: Any, lanes: Constant) -> Any:
    """A value in every lane."""
    return Vector(value, lanes), lambda _, builder, value, __: broadcast(builder, value, lanes)


@instruction
def lane(vector: Any, at: Index) -> Any:
    """The value in one lane."""
    return vector.dtype, lambda _, builder, value, at: builder.extract_element(value, at)


@instruction
def iota(lanes: Constant) -> Any:
    """The int32 numbers of the lanes."""
    constant = ir.Constant(ir.VectorType(I32, lanes), list(range(lanes)))
    return Vector(types.int32, lanes), lambda *_: constant


@instruction
def gather(array: Any, indices: Any) -> Any:
    """The elements at a vector of offsets, loaded singly: few processors have a faster way."""
    vector = Vector(array.dtype, indices.lanes)

    def emit(context: Any, builder: Any, values: Any, offsets: Any) -> Any:
        result = ir.Constant(context.get_value_type(vector), None)
        for lane in map(I32, range(vector.lanes)):
            at = context.cast(
                builder, builder.extract_element(offsets, lane), indices.dtype, types.intp
            )
            element = builder.load(pointer(context, builder, array, values, at))
            result = builder.insert_element(result, element, lane)
        return result

    return vector, emit


def _lanewise(name: str, doc: str) -> Any:
    def typer(a: Any) -> Any:
        return a, lambda _, builder, a: call(builder, f"llvm.{name}.{suffix(a.type)}", a.type, a)

    typer.__name__, typer.__doc__ = name, doc
    return instruction(typer)


sqrt = _lanewise("sqrt", "The square root of each lane.")
rint = _lanewise("rint", "The nearest whole number in each lane, ties to even.")
fabs = _lanewise("fabs", "The magnitude of each lane.")


@instruction
def fma(a: Any, b: Any, c: Any) -> Any:
    """a * b + c, fused where the processor can. `b` and `c` may be scalars."""

    def emit(context: Any, builder: Any, *values: Any) -> Any:
        pairs = zip(values, (a, b, c), strict=True)
        vectors = [_as_vector(context, builder, value, kind, a) for value, kind in pairs]
        return call(builder, f"llvm.fmuladd.{suffix(values[0].type)}", values[0].type, *vectors)

    return a, emit


@instruction
def where(mask: Any, then: Any, otherwise: Any) -> Any:
    """Lane by lane, `then if mask else otherwise`. One of the two may be a scalar."""
    vector = then if isinstance(then, Vector) else otherwise

    def emit(context: Any, builder: Any, mask: Any, a: Any, b: Any) -> Any:
        a = _as_vector(context, builder, a, then, vector)
        return builder.select(mask, a, _as_vector(context, builder, b, otherwise, vector))

    return vector, emit


def _extreme(name: str, relation: str) -> Any:
    def typer(a: Any, b: Any) -> Any:
        def emit(context: Any, builder: Any, x: Any, y: Any) -> Any:
            y = _as_vector(context, builder, y, b, a)
            return builder.select(_compare(builder, relation, a, x, y), x, y)

        return a, emit

    typer.__name__, typer.__doc__ = name, f"Lane by lane, `a if a {relation} b else b`."
    return instruction(typer)


minimum, maximum = _extreme("minimum", "<"), _extreme("maximum", ">")


@instruction
def bits(mask: Any) -> Any:
    """A mask as an int64, with lane i in bit i."""
    packed = ir.IntType(mask.lanes)
    return types.int64, lambda _, builder, m: builder.zext(builder.bitcast(m, packed), I64)


@instruction
def lowest_bit(mask: Any) -> Any:
    """The place of the lowest set bit of an int64 that is not zero."""
    return types.int64, lambda _, builder, value: builder.cttz(value, ir.IntType(1)(1))


@instruction
def bit_count(mask: Any) -> Any:
    """How many bits of an int64 are set."""
    return types.int64, lambda _, builder, value: builder.ctpop(value)


def _fold(builder: Any, value: Any, unite: Callable[[Any, Any], Any]) -> Any:
    while (half := value.type.count // 2) > 0:
        value = unite(*(shuffle(builder, value, value, range(i, i + half)) for i in (0, half)))
    return builder.extract_element(value, I32(0))


@instruction
def total(vector: Any) -> Any:
    """The sum of the lanes, added as a balanced tree."""
    name = "fadd" if isinstance(vector.dtype, types.Float) else "add"
    return vector.dtype, lambda _, builder, value: _fold(builder, value, getattr(builder, name))


@instruction
def least_lane(vector: Any) -> Any:
    """The lowest of lanes that are not NaN."""
    return vector.dtype, lambda _, builder, value: _fold(
        builder, value, lambda a, b: builder.select(_compare(builder, "<", vector, a, b), a, b)
    )


@instruction
def convert(vector: Any, dtype: Any) -> Any:
    """Each lane as another type, such as `np.float32`. Floats become integers by truncation."""
    old, new = vector.dtype, dtype.instance_type
    result = Vector(new, vector.lanes)
    floats, wider = [isinstance(t, types.Float) for t in (old, new)], new.bitwidth > old.bitwidth
    if all(floats):
        name = "fpext" if wider else "fptrunc"
    elif any(floats):
        name = "fptosi" if floats[0] else "sitofp" if old.signed else "uitofp"
    else:
        name = "trunc" if not wider else "sext" if old.signed else "zext"
    return result, lambda context, builder, value, _: getattr(builder, name)(
        value, context.get_value_type(result)
    )


@instruction
def reinterpret(vector: Any, dtype: Any) -> Any:
    """The same bits as lanes of another type."""
    new = dtype.instance_type
    result = Vector(new, vector.lanes * vector.dtype.bitwidth // new.bitwidth)
    return result, lambda context, builder, value, _: builder.bitcast(
        value, context.get_value_type(result)
    )


@instruction
def as_element(vector: Any, array: Any) -> Any:
    """`reinterpret`, as the type of an array whose elements are as wide."""
    result = Vector(array.dtype, vector.lanes)
    return result, lambda context, builder, value, _: builder.bitcast(
        value, context.get_value_type(result)
    )


def _compare(builder: Any, relation: str, vector: Vector, a: Any, b: Any) -> Any:
    if isinstance(vector.dtype, types.Float):
        return builder.fcmp_ordered(relation, a, b)
    return (builder.icmp_signed if vector.dtype.signed else builder.icmp_unsigned)(relation, a, b)


def _define_operator(function: Any, name: str) -> None:
    compares = not name.isidentifier()

    @type_callable(function)
    def _(_: Any) -> Any:
        def typer(a: Any, b: Any) -> Any:
            vectors = {kind for kind in (a, b) if isinstance(kind, Vector)}
            if len(vectors) != 1:
                return None
            vector = vectors.pop()
            return Vector(types.boolean, vector.lanes) if compares else vector

        return typer

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = next(kind for kind in signature.args if isinstance(kind, Vector))
        pairs = zip(values, signature.args, strict=True)
        a, b = (_as_vector(context, builder, value, kind, vector) for value, kind in pairs)
        if compares:
            return _compare(builder, name, vector, a, b)
        return getattr(builder, "f" * isinstance(vector.dtype, types.Float) + name)(a, b)

    for operands in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
        lower_builtin(function, *operands)(emit)


for _function, _name in {
    operator.add: "add",
    operator.iadd: "add",
    operator.sub: "sub",
    operator.isub: "sub",
    operator.mul: "mul",
    operator.imul: "mul",
    operator.truediv: "div",
    operator.and_: "and_",
    operator.or_: "or_",
    operator.xor: "xor",
    operator.lshift: "shl",
    operator.rshift: "ashr",
    operator.lt: "<",
    operator.le: "<=",
    operator.gt: ">",
    operator.ge: ">=",
    operator.eq: "==",
    operator.ne: "!=",
}.items():
    _define_operator(_function, _name)
