"""Working memory for kernels, which do not allocate."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable

from fastcluster_engine.kernels.runtime.emit import Index, instruction
from fastcluster_engine.kernels.runtime.jit import inlined, jitable
from fastcluster_engine.kernels.runtime.loads import address_of
from fastcluster_engine.kernels.runtime.target import LINE


def aligned(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Zeros that start on a cache line, so that no vector load straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % LINE)


def arena_array(address: int, shape: tuple[int, ...], dtype: Any) -> tuple[Any, int]:
    """An array from the first cache line at `address`, and the address of its end.

    A kernel lays out its scratch with this in bytes that the caller passes in. Called from Python
    there is no array, so the same code, started at 1, ends at the number of bytes to pass.
    """
    return None, round_up(address, LINE) + math.prod(shape) * np.dtype(dtype).itemsize


@type_callable(arena_array)
def _(_: Any) -> Any:
    return lambda _, shape, dtype: types.Tuple(
        (types.Array(dtype.instance_type, len(shape), "C"), types.int64)
    )


@lower_builtin(arena_array, types.Integer, types.BaseTuple, types.NumberClass)
def _(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    kind, (address, shape, _), number = signature.return_type[0], values, cgutils.intp_t
    start = builder.and_(builder.add(address, number(LINE - 1)), number(-LINE))
    sizes, strides = cgutils.unpack_tuple(builder, shape), [number(kind.dtype.bitwidth // 8)]
    for size in reversed(sizes):
        strides.insert(0, builder.mul(strides[0], size))
    array = context.make_array(kind)(context, builder)
    data = builder.inttoptr(start, array.data.type)
    context.populate_array(
        array, data=data, shape=sizes, strides=strides[1:], itemsize=strides[-1], meminfo=None
    )
    results = array._getvalue(), builder.add(start, strides[0])
    return context.make_tuple(builder, signature.return_type, results)


@instruction
def moved(arrays: Any, distance: Index) -> Any:
    """A tuple of arrays, and of such tuples, as if laid out `distance` bytes further on."""

    def move(context: Any, builder: Any, value: Any, distance: Any, kind: Any = arrays) -> Any:
        if isinstance(kind, types.Array):
            array = context.make_array(kind)(context, builder, value)
            array.data = cgutils.pointer_add(builder, array.data, distance)
            return array._getvalue()
        parts = zip(cgutils.unpack_tuple(builder, value), kind, strict=True)
        values = [move(context, builder, part, distance, its) for part, its in parts]
        return context.make_tuple(builder, kind, values)

    return arrays, move


def arena_per_worker(
    workers: int, lay_out: Callable[..., tuple[Any, ...]], *sizes: Any
) -> np.ndarray:
    """Each worker's uncleared bytes for `lay_out(address, *sizes)`, which returns its end last."""
    return np.empty((workers, _measure(lay_out, sizes)), np.uint8)


@lru_cache
def _measure(lay_out: Callable[..., tuple[Any, ...]], sizes: tuple[Any, ...]) -> int:
    return lay_out(1, *sizes)[-1]


@inlined
def worker_arena(memory: np.ndarray, worker: int) -> int:
    """Where a worker's bytes start, in what `arena_per_worker` made."""
    return address_of(memory, worker * memory.shape[1])


@jitable
def round_up(count: int, multiple: int) -> int:
    """The least `multiple` that is at least `count`."""
    return -(-count // multiple) * multiple
