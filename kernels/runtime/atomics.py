"""Operations on an element of an integer array that other threads use too.

A thread that sees what one of them wrote also sees all that the writer did before.
"""

from typing import Any

from numba import types

from fastcluster_engine.kernels.runtime.emit import instruction, pointer


@instruction
def latest(array: Any, at: Any) -> Any:
    """An element, read afresh."""
    return array.dtype, lambda context, builder, values, at: builder.load_atomic(
        pointer(context, builder, array, values, at), "acquire", array.dtype.bitwidth // 8
    )


@instruction
def add_to(array: Any, at: Any, amount: Any) -> Any:
    """Add a number of the array's type to an element."""

    def emit(context: Any, builder: Any, values: Any, at: Any, more: Any) -> None:
        builder.atomic_rmw("add", pointer(context, builder, array, values, at), more, "acq_rel")

    return types.void, emit


@instruction
def exchange(array: Any, at: Any, old: Any, new: Any) -> Any:
    """Overwrite an element if it is still `old`, and return whether it was."""

    def emit(context: Any, builder: Any, values: Any, at: Any, old: Any, new: Any) -> Any:
        where = pointer(context, builder, array, values, at)
        return builder.extract_value(builder.cmpxchg(where, old, new, "acq_rel", "acquire"), 1)

    return types.boolean, emit
