"""What an intrinsic is written with: the vector type, `instruction`, and emitters of LLVM IR."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from fastcluster_engine.kernels.runtime.target import NEON

I32, I64 = ir.IntType(32), ir.IntType(64)

Index = Annotated[Any, "cast to intp"]
"""Annotates an operand of an `instruction` that may be any integer, and is cast to `intp`."""
Constant = Annotated[int, "known when compiling"]
"""Annotates an operand that must be a constant. The typer gets its value, not its type."""


class Vector(types.Type):
    """`lanes` values of one type, in as many registers as they need."""

    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype} x {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def instruction(typer: Callable[..., Any]) -> Any:
    """Define an intrinsic. `typer` returns its result type and `emit(context, builder, *values)`.

    `typer` is given the Numba type of each operand, unless that is an `Index` or a `Constant`.
    """
    operands = list(inspect.signature(typer).parameters.values())

    def define(_: Any, *given: Any) -> Any:
        kinds = [_operand_type(o.annotation, t) for o, t in zip(operands, given, strict=True)]
        if None in kinds:
            return None
        result, emit = typer(*(getattr(kind, "literal_value", kind) for kind in kinds))
        return result(*kinds), lambda context, builder, _, values: emit(context, builder, *values)

    # Numba reads the operands from the signature, where its typing context comes first.
    context = inspect.Parameter("typing_context", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    vars(define)["__signature__"] = inspect.Signature([context, *operands])
    define.__name__, define.__doc__ = typer.__name__, typer.__doc__
    return intrinsic(prefer_literal=True)(define)


def _operand_type(annotation: Any, given: Any) -> Any:
    """None if the operand does not suit its annotation."""
    if annotation == Constant:
        return given if isinstance(given, types.Literal) else None
    return types.intp if annotation == Index else types.unliteral(given)


def call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    """Emit a call of an LLVM intrinsic."""
    signature = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), values)


def opaque(builder: Any, value: Any, pinned: bool = False) -> Any:
    """Emit an integer or address as it is, in a register, but hidden from the optimiser.

    If it is `pinned`, what is computed from it cannot be moved before it.
    """
    return builder.asm(ir.FunctionType(value.type, [value.type]), "", "=r,0", [value], pinned)


def suffix(vector: Any) -> str:
    """The part of an LLVM intrinsic's name that stands for this IR vector type."""
    return f"v{vector.count}{vector.element.intrinsic_name}"


def shuffle(builder: Any, a: Any, b: Any, lanes: Any) -> Any:
    """Emit a choice of `lanes` from `a` followed by `b`."""
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(I32, len(lanes)), list(lanes)))


def join(builder: Any, parts: list[Any]) -> Any:
    """Emit the concatenation of a power-of-two number of vectors."""
    while len(parts) > 1:
        lanes = range(2 * parts[0].type.count)
        parts = [
            shuffle(builder, a, b, lanes) for a, b in zip(parts[::2], parts[1::2], strict=True)
        ]
    return parts[0]


def broadcast(builder: Any, value: Any, lanes: int) -> Any:
    """Emit a vector with `value` in every lane."""
    empty = ir.Constant(ir.VectorType(value.type, lanes), None)
    return shuffle(builder, builder.insert_element(empty, value, I32(0)), empty, [0] * lanes)


def pointer(context: Any, builder: Any, kind: Any, array: Any, at: Any, count: int = 1) -> Any:
    """Emit the address of `count` elements of a contiguous array, or behind a C pointer."""
    if at.type != I64:  # LLVM would read a narrow unsigned offset as a negative one.
        raise TypeError(f"An offset must be an int64, not {at.type}: annotate it as an Index.")
    if isinstance(kind, types.CPointer):
        return builder.gep(array, [at])
    fields = context.make_array(kind)(context, builder, array)
    if config.BOUNDSCHECK:
        past = builder.icmp_signed(">", builder.add(at, I64(count)), fields.nitems)
        with cgutils.if_unlikely(builder, builder.or_(past, cgutils.is_neg_int(builder, at))):
            context.call_conv.return_user_exc(builder, IndexError, ("vector out of bounds",))
    return builder.gep(fields.data, [at])


def load_first(builder: Any, where: Any, kind: Any, count: Any) -> Any:
    """Emit a load of the first `count` lanes of an IR vector type. The rest are zero, unread."""
    where = builder.bitcast(where, kind.as_pointer())
    if not NEON:
        given = where, I32(1), _first_lanes(builder, kind, count), kind(None)
        return call(builder, f"llvm.masked.load.{suffix(kind)}.p0", kind, *given)
    result = cgutils.alloca_once(builder, kind)
    with builder.if_else(builder.icmp_signed(">=", count, count.type(kind.count))) as (whole, part):
        with whole:
            builder.store(builder.load(where, align=1), result)
        with part:
            vector = kind(None)
            for lane, place in _lane_places(builder, where, count):
                vector = builder.insert_element(vector, builder.load(place, align=1), lane)
            builder.store(vector, result)
    return builder.load(result)


def store_first_lanes(builder: Any, value: Any, where: Any, count: Any) -> None:
    """Emit a store of the first `count` lanes of a vector, which touches nothing beyond them."""
    kind, where = value.type, builder.bitcast(where, value.type.as_pointer())
    if not NEON:
        given = value, where, I32(1), _first_lanes(builder, kind, count)
        call(builder, f"llvm.masked.store.{suffix(kind)}.p0", ir.VoidType(), *given)
        return
    with builder.if_else(builder.icmp_signed(">=", count, count.type(kind.count))) as (whole, part):
        with whole:
            builder.store(value, where, align=1)
        with part:
            for lane, place in _lane_places(builder, where, count):
                builder.store(builder.extract_element(value, lane), place, align=1)


def _lane_places(builder: Any, where: Any, count: Any) -> list[tuple[Any, Any]]:
    """Each lane but the last, with its address if it is under `count`, or else that of a new zero.

    NEON has no masked loads or stores, and LLVM would make a branch of each lane.
    """
    kind = where.type.pointee
    first = builder.bitcast(where, kind.element.as_pointer())
    spare = opaque(builder, cgutils.alloca_once_value(builder, kind.element(0)))
    places = []
    for lane in map(I32, range(kind.count - 1)):
        inside = builder.icmp_signed(">", count, count.type(lane.constant))
        places.append((lane, builder.select(inside, builder.gep(first, [lane]), spare)))
    return places


def _first_lanes(builder: Any, kind: Any, count: Any) -> Any:
    """Emit a mask of the first `count` lanes of an IR vector type."""
    numbers = ir.Constant(ir.VectorType(I32, kind.count), list(range(kind.count)))
    return builder.icmp_signed(
        "<", numbers, broadcast(builder, builder.trunc(count, I32), kind.count)
    )
