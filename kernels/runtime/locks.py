"""Spin locks in an int32 array of zeros, for sections of a few hundred cycles."""

from typing import Any

from numba import types

from fastcluster_engine.kernels.runtime.emit import I32, instruction, pointer


@instruction
def lock(locks: Any, at: Any) -> Any:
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
def unlock(locks: Any, at: Any) -> Any:
    """Release a lock."""

    def emit(context: Any, builder: Any, values: Any, at: Any) -> None:
        builder.store_atomic(I32(0), pointer(context, builder, locks, values, at), "release", 4)

    return types.void, emit
