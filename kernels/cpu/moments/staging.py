"""Centring a chunk of rows into scratch, each held across the lanes, for the products to read.

A centre is subtracted as a rounded value and then its remainder, so errors are relative to the
deviations, however far the rows are from zero.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import cgutils

from fastcluster_engine.kernels.cpu.moments.registers import (
    Memory,
    as_float64,
    as_floats,
    fused,
    load_some,
    per_register,
    register_lanes,
)
from fastcluster_engine.kernels.cpu.rows.row_reader import (
    PLAIN,
    STRIDE,
    WIDTH,
    plain_address,
    read_rows,
)
from fastcluster_engine.kernels.runtime.arena import aligned, round_up
from fastcluster_engine.kernels.runtime.emit import Vector, instruction, pointer
from fastcluster_engine.kernels.runtime.jit import device_function, jitable
from fastcluster_engine.kernels.runtime.loads import address_of
from fastcluster_engine.kernels.runtime.simd import accumulate, item, load, put
from fastcluster_engine.kernels.runtime.target import DOUBLES, FLOATS

_BATCH = 16
"""Rows read side by side: a multiple of DOUBLES."""
_NO_BATCH = np.empty((0, 0))


@jitable
def padded_width(d: int) -> int:
    """The row length of centres and totals: whole registers, and an odd number of float64 ones."""
    return round_up(d, FLOATS) + DOUBLES


def padded_centres(centres: np.ndarray) -> np.ndarray:
    """Float64 centres, along the last axis, as the kernels take them."""
    padded = aligned((*centres.shape[:-1], padded_width(centres.shape[-1])), np.float64)
    padded[..., : centres.shape[-1]] = centres
    return padded


class Staging(NamedTuple):
    """A thread's scratch for a chunk of rows."""

    batch: np.ndarray
    """A few rows as float64, if the source's are not PLAIN."""
    addresses: np.ndarray
    centred: np.ndarray
    """The chunk. Rows are an odd number of registers long, to spread over the cache's sets."""

    @classmethod
    def make(cls, source: np.ndarray, count: int, dtype: Any) -> "Staging":
        batch, addresses, centred = cls.shapes(source, count, dtype)
        return cls(
            batch=_NO_BATCH if source[PLAIN] else aligned(batch, np.float64),
            addresses=np.empty(addresses, np.int64),
            centred=aligned(centred, dtype),
        )

    @staticmethod
    def shapes(source: np.ndarray, count: int, dtype: Any) -> tuple[tuple[int, ...], ...]:
        """Those of its arrays, for `count` rows."""
        d, lanes = int(source[WIDTH]), per_register(dtype)
        batch = 0 if source[PLAIN] else _BATCH, round_up(d, FLOATS)
        return batch, (_BATCH,), (count + FLOATS, (-(-d // lanes) | 1) * lanes)


def _centring_kernel(stored: Any) -> Any:
    def typer(
        addresses: Any, roots: Any, centre: Any, centred: Any, head: Any, indices: Any
    ) -> Any:
        """Centre one register of columns, from j, of some rows whose values have the type `stored`.

        `indices` is (the rows' count, the first one's place in the chunk, j, d, the steps of
        `centred` and of `head`).
        """
        register = Vector(centred.dtype, per_register(centred.dtype))

        def emit(context: Any, b: Any, addresses_: Any, *values: Any) -> None:
            arrays = zip((roots, centre, centred, head), values, strict=False)
            root, origin, out, totals = (Memory(context, b, *array) for array in arrays)
            count, first, j, d, step, pitch = cgutils.unpack_tuple(b, values[-1])
            vector, lanes = context.get_value_type(register), register.lanes
            raw, doubles = (
                context.get_value_type(Vector(kind, lanes)) for kind in (stored, types.float64)
            )
            exact = origin.load(doubles, j)
            rounded = as_floats(b, exact, vector)
            remainder = as_floats(b, b.fsub(exact, as_floats(b, rounded, doubles)), vector)
            sums, squares = (cgutils.alloca_once_value(b, vector(None)) for _ in range(2))
            with cgutils.for_range(b, count) as loop:
                row = b.load(pointer(context, b, addresses, addresses_, loop.index))
                x = load_some(b, raw, row, j, b.sub(d, j))
                factor = root.broadcast(vector, b.add(first, loop.index))
                value = b.fsub(b.fsub(as_floats(b, x, vector), rounded), remainder)
                value = b.fmul(value, factor)
                out.store(value, b.add(b.mul(b.add(first, loop.index), step), j))
                b.store(fused(b, value, factor, b.load(sums)), sums)
                b.store(fused(b, value, value, b.load(squares)), squares)
            totals.add(b.load(sums), b.add(pitch, j))
            totals.add(b.load(squares), b.add(b.add(pitch, pitch), j))

        return types.void, emit

    return instruction(typer)


_centre_singles, _centre_doubles = map(_centring_kernel, (types.float32, types.float64))


@device_function
def centre_rows(
    source: np.ndarray,
    numbers: np.ndarray,
    roots: np.ndarray,
    count: int,
    centre: np.ndarray,
    staging: Any,
    head: np.ndarray,
    in_place: bool,
) -> None:
    """Set `staging.centred[i]` to roots[i] * (row numbers[i] - centre), for i < count.

    `numbers` and `roots` need DOUBLES spare entries. To the first three rows of `head` are
    added the rows' weight (spread over a register), and their weighted sums of deviations and of
    their squares. A row's weight is its root squared. With `in_place`, the rows are those of
    `staging.centred` itself.
    """
    batch, addresses, centred = staging.batch, staging.addresses, staging.centred
    d = item(source, WIDTH)
    address, stride, itemsize = plain_address(source, 0), item(source, STRIDE), item(source, PLAIN)
    if in_place:
        address, stride, itemsize = address_of(centred, 0), centred.strides[0], centred.itemsize
    for i in range(count, count + DOUBLES):
        put(numbers, i, item(numbers, 0))
        put(roots, i, 0)
    for first in range(0, count, _BATCH):
        present = min(_BATCH, count - first)
        if not itemsize:
            read_rows(source, numbers, first, present, batch)
        for i in range(present):
            own = address + stride * item(numbers, first + i)
            put(addresses, i, own if itemsize else address_of(batch, i * batch.shape[1]))
        for j in range(0, d, register_lanes(centred)):
            indices = present, first, j, d, centred.shape[1], head.shape[1]
            if itemsize == 4:
                _centre_singles(addresses, roots, centre, centred, head, indices)
            else:
                _centre_doubles(addresses, roots, centre, centred, head, indices)
    for i in range(0, count, DOUBLES):
        root = as_float64(load(roots, i, DOUBLES))
        accumulate(head, 0, root * root)
