"""Operations on an element of an integer array that other threads use too.

A thread that sees what one of them wrote also sees all that the writer did before. `lock` and
`unlock` make spin locks of an int32 array of zeros, for sections of a few hundred cycles.
"""

from typing import Any

from numba import types

from fastcluster_engine.kernels.runtime.emit import I32, Index, instruction, pointer


@instruction
def latest(array: Any, at: Index) -> Any:
    """An element, read afresh."""
    return array.dtype, lambda context, builder, values, at: builder.load_atomic(
        pointer(context, builder, array, values, at), "acquire", array.dtype.bitwidth // 8
    )


@instruction
def add_to(array: Any, at: Index, amount: Any) -> Any:
    """Add a number of the array's type to an element."""

    def emit(context: Any, builder: Any, values: Any, at: Any, more: Any) -> None:
        builder.atomic_rmw("add", pointer(context, builder, array, values, at), more, "acq_rel")

    return types.void, emit


@instruction
def exchange(array: Any, at: Index, old: Any, new: Any) -> Any:
    """Overwrite an element if it is still `old`, and return whether it was."""

    def emit(context: Any, builder: Any, values: Any, at: Any, old: Any, new: Any) -> Any:
        where = pointer(context, builder, array, values, at)
        return builder.extract_value(builder.cmpxchg(where, old, new, "acq_rel", "acquire"), 1)

    return types.boolean, emit


@instruction
def lock(locks: Any, at: Index) -> Any:
    """Wait for a lock, and take it."""

    def emit(context: Any, builder: Any, values: Any, at: Any) -> None:
        where = pointer(context, builder, locks, values, at)
        trying, held = builder.append_basic_block(), builder.append_basic_block()
        builder.branch(trying)
        builder.position_at_end(trying)
        before = builder.atomic_rmw("xchg", where, I32(1), "acquire")
        builder.cbranch(builder.icmp_signed("==", before, I32(0)), held, trying)
        builder.position_at_end(held)

    return types.void, emit


@instruction
def unlock(locks: Any, at: Index) -> Any:
    """Release a lock."""

    def emit(context: Any, builder: Any, values: Any, at: Any) -> None:
        builder.store_atomic(I32(0), pointer(context, builder, locks, values, at), "release", 4)

    return types.void, emit
