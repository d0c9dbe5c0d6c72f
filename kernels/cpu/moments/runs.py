"""Centring consecutive rows. Those stored by column are first transposed into the chunk."""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import cgutils

from fastcluster_engine.kernels.cpu.moments.registers import (
    Memory,
    load_some,
    per_register,
    register_lanes,
    transposed,
)
from fastcluster_engine.kernels.cpu.moments.staging import Staging, centre_rows, padded_width
from fastcluster_engine.kernels.cpu.rows.prepared import DenseRows
from fastcluster_engine.kernels.cpu.rows.row_reader import WIDTH
from fastcluster_engine.kernels.protocol.moments import DOUBLE, SINGLE
from fastcluster_engine.kernels.protocol.rows import Columns
from fastcluster_engine.kernels.runtime.arena import aligned
from fastcluster_engine.kernels.runtime.emit import I64, Vector, instruction, pointer
from fastcluster_engine.kernels.runtime.jit import device_function, inlined
from fastcluster_engine.kernels.runtime.loads import prefetch
from fastcluster_engine.kernels.runtime.simd import item, put
from fastcluster_engine.kernels.runtime.target import DOUBLES, FLOATS, LINE

_NO_COLUMNS = np.empty(0, np.int64), 0


class RunScratch(NamedTuple):
    """A thread's scratch for centring consecutive rows."""

    numbers: np.ndarray
    roots: np.ndarray
    staging: Staging
    head: np.ndarray
    """What `centre_rows` adds to."""
    columns: np.ndarray
    itemsize: int
    """These two are what `plain_columns` returns."""

    @classmethod
    def make(
        cls, source: np.ndarray, columns: tuple[np.ndarray, int], count: int, dtype: Any
    ) -> "RunScratch":
        capacity, head = count + DOUBLES, aligned((3, padded_width(int(source[WIDTH]))), np.float64)
        addresses, itemsize = columns
        return cls(
            numbers=np.empty(capacity, np.int64),
            roots=np.empty(capacity, dtype),
            staging=Staging.make(source, count, dtype),
            head=head,
            columns=addresses,
            itemsize=itemsize,
        )


def plain_columns(rows: DenseRows) -> tuple[np.ndarray, int]:
    """The columns' addresses and their values' size, if each is adjacent floats of one type.

    The last address is repeated to fill any register. Rows of any other kind give the size zero.
    """
    block, d = rows.block, rows.shape[1]
    arrays = block.arrays if isinstance(block, Columns) else (block,)
    dtype = arrays[0].dtype
    adjacent = all(array.strides[0] == dtype.itemsize and array.dtype == dtype for array in arrays)
    if not (adjacent and d > 1 and rows.factors is None and dtype in (SINGLE, DOUBLE)):
        return _NO_COLUMNS
    starts = np.array([array.ctypes.data for array in arrays])
    which = np.minimum(np.arange(d + FLOATS), d - 1)
    addresses = starts[which] if isinstance(block, Columns) else starts + which * block.strides[1]
    return addresses, dtype.itemsize


def _transposing_kernel(stored: Any) -> Any:
    def typer(columns: Any, chunk: Any, indices: Any) -> Any:
        """Copy a square of values of the type `stored`, a register to a side, into the chunk.

        `indices` is (the first column, the first row, the rows left, the chunk's start and step).
        """
        register = Vector(chunk.dtype, per_register(chunk.dtype))

        def emit(context: Any, b: Any, columns_: Any, chunk_: Any, indices_: Any) -> None:
            j, first, left, to, step = cgutils.unpack_tuple(b, indices_)
            out, lanes = Memory(context, b, chunk, chunk_), register.lanes
            raw, square = context.get_value_type(Vector(stored, lanes)), []
            for a in range(lanes):
                start = b.load(pointer(context, b, columns, columns_, b.add(j, I64(a))))
                square.append(load_some(b, raw, start, first, left))
            for a, row in enumerate(transposed(b, square)):
                out.store(row, b.add(to, b.mul(step, I64(a))))

        return types.void, emit

    return instruction(typer)


_transpose_singles, _transpose_doubles = map(_transposing_kernel, (types.float32, types.float64))


@device_function
def _transpose(run: Any, first: int, count: int, d: int) -> None:
    """Copy `count` rows from `first` into the chunk, and start fetching as many more."""
    chunk, columns, size = run.staging.centred, run.columns, run.itemsize
    lanes, step = register_lanes(chunk), chunk.shape[1]
    for j in range(0, d, lanes):
        for i in range(0, count, lanes):
            indices = j, first + i, count - i, i * step + j, step
            if size == 4:
                _transpose_singles(columns, chunk, indices)
            else:
                _transpose_doubles(columns, chunk, indices)
        for column in range(j, min(d, j + lanes)):
            following = item(columns, column) + (first + count) * size
            for at in range(0, count * size, LINE):
                prefetch(following + at + LINE - 1)


@inlined
def centre_run(
    source: np.ndarray, first: int, stop: int, weights: Any, centre: np.ndarray, run: Any
) -> int:
    """`centre_rows` on a chunk from `first`, with no `weights` if it is empty. Returns its size."""
    count = min(len(run.numbers) - DOUBLES, stop - first)
    if run.itemsize:
        _transpose(run, first, count, item(source, WIDTH))
    for i in range(count):
        put(run.numbers, i, i if run.itemsize else first + i)
        put(run.roots, i, np.sqrt(item(weights, first + i)) if len(weights) else 1.0)
    centre_rows(
        source, run.numbers, run.roots, count, centre, run.staging, run.head, run.itemsize > 0
    )
    return count
