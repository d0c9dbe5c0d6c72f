"""Reading users' rows from a kernel, whatever their type and layout.

A *source* is an int64 array that says where the values are, and holds the addresses of four small
readers compiled for them. Kernels call `read_tile`, `read_rows` and `exact_sqdist`, so each big
kernel is compiled once for all inputs. Rows are named by int64 `numbers`, from the offset `at`.
"""

from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from fastcluster_engine.kernels.protocol.rows import Columns
from fastcluster_engine.kernels.runtime.emit import instruction
from fastcluster_engine.kernels.runtime.jit import callback, chosen, inlined
from fastcluster_engine.kernels.runtime.loads import (
    RawBits,
    address_of,
    kind_of,
    like_kind,
    load_coded,
    load_column,
    load_four_columns,
    load_plain,
    load_run,
    prefetch,
    prefetch_bytes,
    prefetch_lanes,
    store_four_columns,
    type_code,
)
from fastcluster_engine.kernels.runtime.simd import (
    call_address,
    convert,
    fma,
    iota,
    item,
    lane,
    load,
    put,
    splat,
    store,
    total,
    where,
)
from fastcluster_engine.kernels.runtime.target import DOUBLES, FLOATS, LINE

# The fields of a source. Each column then has three: its address, its stride and its type code.
_TILE, _ROWS, _IN_ORDER, _ROUGHLY, WIDTH, _FACTORS, ROW_BYTES, IN_PLACE, PLAIN = range(9)
ADDRESS, STRIDE, _CODE = range(9, 12)
_BY_COLUMN = types.int8
"""Stands for the element of rows whose values are not adjacent, or not in native byte order."""
WORTH_ROUGH_SUMS = 16
"""Columns from which adding along a row beats adding down a tile."""
_ROWS_AHEAD = 64
_MOST_PREFETCHED = 32 * LINE
"""The hardware follows a longer row by itself."""


def make_source(block: np.ndarray | Columns, factors: np.ndarray | None, tile: type) -> np.ndarray:
    """A source for tiles of `np.float32` or `np.float64`. The caller keeps the arguments alive.

    Row i is read as its values times `factors[i]`, if there are factors. If a row is float32 or
    float64 values side by side, IN_PLACE is their size, and so is PLAIN if there are no factors.
    Otherwise these are zero.
    """
    kind, row_bytes, size, width = None, 0, 0, block.shape[1]
    if isinstance(block, Columns):
        columns = [
            n for a in block.arrays for n in (a.ctypes.data, a.strides[0], type_code(a.dtype))
        ]
    elif block.dtype.isnative and block.strides[1] == block.itemsize:
        kind, row_bytes = kind_of(block.dtype), width * block.itemsize
        columns = [block.ctypes.data, block.strides[0]]
        size = block.itemsize if kind in ("f4", "f8") else 0
    else:
        first, (down, across), code = block.ctypes.data, block.strides, type_code(block.dtype)
        columns = [first, down, code] * width
        columns[::3] = (first + across * np.arange(width)).tolist()
    scaling, plain = (0, size) if factors is None else (factors.ctypes.data, 0)
    head = width, scaling, row_bytes, size, plain
    return np.array([*_readers(kind, tile), *head, *columns], np.int64)


@cache
def _readers(kind: str | None, tile: type) -> tuple[int, ...]:
    to, count, element = types.CPointer, types.int64, RawBits(kind) if kind else _BY_COLUMN
    head = to(types.int64), to(element), to(types.int64), count
    doubles, lanes = to(types.float64), to(getattr(types, tile.__name__))
    pairs = types.void(*head, doubles, to(types.int32), doubles)
    return (
        callback(_read_tile, types.void(*head, doubles, types.float64, lanes, count)).address,
        callback(_read_rows, types.void(*head, doubles, count)).address,
        callback(_sum_in_order, pairs).address,
        callback(_sum_roughly if kind else _sum_in_order, pairs).address,
    )


@inlined
def read_tile(
    source: np.ndarray,
    numbers: np.ndarray,
    at: int,
    origin: np.ndarray,
    scale: float,
    tile: Any,
    ahead: bool = False,
) -> None:
    """Set `tile[j, i]` to (row i's value j - origin[j]) * scale, to the tile's rounding.

    `tile` is (at least d, a multiple of FLOATS), of the type that the source was made for. With
    `ahead`, `numbers` has another tile's worth of entries, and those rows are fetched meanwhile.
    """
    rows = address_of(source, 0), 0, address_of(numbers, at), tile.shape[1]
    frame = address_of(origin, 0), scale, address_of(tile, 0), np.int64(ahead)
    call_address(item(source, _TILE), rows + frame)


@inlined
def read_rows(
    source: np.ndarray, numbers: np.ndarray, at: int, count: int, out: np.ndarray
) -> None:
    """Fill float64 `out[:count, :d]`. `numbers` must name rows up to a multiple of DOUBLES."""
    rows = address_of(source, 0), 0, address_of(numbers, at), count
    call_address(item(source, _ROWS), rows + (address_of(out, 0), out.shape[1]))  # noqa: RUF005


@inlined
def plain_address(source: np.ndarray, number: int) -> int:
    """Where a row starts, if its values are side by side."""
    return item(source, ADDRESS) + number * item(source, STRIDE)


@inlined
def factor_of(source: np.ndarray, number: int) -> float:
    """What a row's values are multiplied by, which one who reads them in place must do."""
    factors = item(source, _FACTORS)
    return lane(load_plain(False, factors, number, 1), 0) if factors else 1.0


@inlined
def exact_sqdist(
    source: np.ndarray,
    numbers: np.ndarray,
    count: int,
    points: np.ndarray,
    labels: np.ndarray,
    out: np.ndarray,
    roughly: bool = False,
) -> None:
    """Set `out[i]` to the deciding distance of row `numbers[i]` from `points[labels[i]]`.

    `points` is float64 and `labels` int32. The last pair is repeated up to a multiple of DOUBLES,
    so `numbers`, `labels` and `out` need that much room. `roughly` adds in any order, which is
    several times faster on wide rows, and off by at most (d + 2) * 2^-52 of the distance, plus
    underflow.
    """
    for i in range(count, -(-count // DOUBLES) * DOUBLES):
        put(numbers, i, item(numbers, i - 1))
        put(labels, i, item(labels, i - 1))
    rows = address_of(source, 0), 0, address_of(numbers, 0), count
    pairs = address_of(points, 0), address_of(labels, 0), address_of(out, 0)
    roughly &= item(source, WIDTH) >= WORTH_ROUGH_SUMS
    call_address(item(source, _ROUGHLY if roughly else _IN_ORDER), rows + pairs)


@inlined
def prefetch_row(source: np.ndarray, number: int) -> None:
    """Start fetching a row that will be read soon."""
    prefetch_bytes(plain_address(source, number), min(item(source, ROW_BYTES), _MOST_PREFETCHED))


@instruction
def _adjacent(like: Any) -> Any:
    """Whether a row's values are adjacent: a constant, so that the other path is compiled out."""
    return types.boolean, lambda *_: ir.IntType(1)(like.dtype != _BY_COLUMN)


@instruction
def _narrow(like: Any, tile: Any) -> Any:
    """Whether both hold nothing beyond float32: a constant too."""
    narrow = tile.dtype == types.float32 and np.can_cast(like_kind(like), np.float32)
    return types.boolean, lambda *_: ir.IntType(1)(bool(narrow))


@inlined
def _single(value: float) -> bool:
    """Whether float32 holds a value, and can subtract it from any other without overflow."""
    return (np.float32(value) == value) & (abs(value) < 1e30)


@instruction
def _typed(like: Any) -> Any:
    """`like`, or any valid stand-in where the path that takes it is compiled out."""
    result = types.CPointer(types.uint8) if like.dtype == _BY_COLUMN else like
    return result, lambda _, __, value: value


@instruction
def _as_tile(values: Any, tile: Any) -> Any:
    result = type(values)(tile.dtype, values.lanes)
    return (
        result,
        lambda context, builder, value, _: (
            value if result == values else builder.fptrunc(value, context.get_value_type(result))
        ),
    )


@inlined
def _column_by_row(source: Any, like: Any, numbers: Any, addresses: Any, j: int) -> Any:
    return load_column(like, addresses, j)


@inlined
def _column_by_column(source: Any, like: Any, numbers: Any, addresses: Any, j: int) -> Any:
    at = 3 * j
    # There are more columns than the hardware can follow.
    later = source[ADDRESS + at] + source[STRIDE + at] * (lane(numbers, 0) + _ROWS_AHEAD)
    prefetch(later)
    prefetch(later + LINE)
    return load_coded(source[_CODE + at], source[ADDRESS + at], source[STRIDE + at], numbers)


@chosen
def _column(source: Any, like: Any, *_: Any) -> Any:
    """Column j of a vector of rows."""
    return _column_by_column if like.dtype == _BY_COLUMN else _column_by_row


@inlined
def _factors(source: Any, doubles: Any, numbers: Any) -> Any:
    if source[_FACTORS]:
        return load_column(doubles, numbers * 8 + source[_FACTORS], 0)
    return convert(numbers * 0 + 1, np.float64)


@inlined
def _fetch_line(like: Any, addresses: Any, j: int, ahead: int) -> None:
    """Spread over the reading of a tile, the fetching of the next keeps memory busy."""
    offset = address_of(like, j) - address_of(like, 0)
    if ahead and offset & (LINE - 1) == 0:
        prefetch_lanes(addresses, offset)


def _read_tile(
    source: Any,
    like: Any,
    numbers: Any,
    lanes: int,
    origin: Any,
    scale: float,
    tile: Any,
    ahead: int,
) -> None:
    width = source[WIDTH]
    whole = width if _adjacent(like) and width >= 4 else 0  # The last four may overlap others.
    # Float32 arithmetic gives the same tile, if it holds every operand.
    single = _narrow(like, tile) and not source[_FACTORS] and _single(scale)
    if single:
        for j in range(whole):
            single &= _single(origin[j])
    for first in range(0, lanes, FLOATS):
        rows = load(numbers, first, FLOATS)
        addresses = rows * source[STRIDE] + source[ADDRESS]
        factors = _factors(source, origin, rows)
        later = load(numbers, first + lanes * ahead, FLOATS) * source[STRIDE] + source[ADDRESS]
        if ahead and _adjacent(like):
            prefetch_lanes(later, source[ROW_BYTES] - 1)
        if single:
            for start in range(0, whole, 4):
                _fetch_line(like, later, start, ahead)
                j = min(start, width - 4)
                four = load_four_columns(_typed(like), addresses, j)
                for i in range(4):
                    column = (_as_tile(four[i], tile) - origin[j + i]) * scale
                    store(tile, (j + i) * lanes + first, column)
        else:
            for start in range(0, whole, 4):
                _fetch_line(like, later, start, ahead)
                j = min(start, width - 4)
                four = load_four_columns(_typed(like), addresses, j)
                for i in range(4):
                    moved = (four[i] * factors - origin[j + i]) * scale
                    store(tile, (j + i) * lanes + first, _as_tile(moved, tile))
        for j in range(whole, width):
            moved = (_column(source, like, rows, addresses, j) * factors - origin[j]) * scale
            store(tile, j * lanes + first, _as_tile(moved, tile))


def _read_rows(source: Any, like: Any, numbers: Any, count: int, out: Any, stride: int) -> None:
    width = source[WIDTH]
    whole = width if _adjacent(like) and width >= DOUBLES else 0
    for first in range(0, count, DOUBLES):
        rows, present = load(numbers, first, DOUBLES), min(DOUBLES, count - first)
        addresses, factors = rows * source[STRIDE] + source[ADDRESS], _factors(source, out, rows)
        if whole:
            for i in range(present):
                address, factor = lane(addresses, i), lane(factors, i)
                for start in range(0, whole, DOUBLES):
                    j = min(start, width - DOUBLES)
                    run = load_run(_typed(like), address, j, DOUBLES)
                    store(out, (first + i) * stride + j, run * factor)
        turned = width & -4 if present == DOUBLES and not _adjacent(like) else 0
        targets = (convert(iota(DOUBLES), np.int64) + first) * (8 * stride) + address_of(out, 0)
        a = b = c = factors
        for j in range(whole, width):
            column = _column(source, like, rows, addresses, j) * factors
            if j >= turned:
                for i in range(DOUBLES):
                    if i < present:
                        out[(first + i) * stride + j] = lane(column, i)
            elif j & 3 == 3:
                store_four_columns(targets, j - 3, (a, b, c, column))
            a, b, c = b, c, column


def _sum_in_order(
    source: Any, like: Any, numbers: Any, count: int, points: Any, labels: Any, out: Any
) -> None:
    width = source[WIDTH]
    whole = width & -4 if _adjacent(like) else 0
    for first in range(0, count, DOUBLES):
        rows = load(numbers, first, DOUBLES)
        addresses, factors = rows * source[STRIDE] + source[ADDRESS], _factors(source, out, rows)
        others = convert(load(labels, first, DOUBLES), np.int64) * (8 * width) + address_of(
            points, 0
        )
        sums = splat(0.0, DOUBLES)
        for j in range(0, whole, 4):
            x = load_four_columns(_typed(like), addresses, j)
            c = load_four_columns(points, others, j)
            for i in range(4):
                difference = x[i] * factors - c[i]
                sums += difference * difference
        for j in range(whole, width):
            column = _column(source, like, rows, addresses, j)
            difference = column * factors - load_column(points, others, j)
            sums += difference * difference
        store(out, first, sums)


def _sum_roughly(
    source: Any, like: Any, numbers: Any, count: int, points: Any, labels: Any, out: Any
) -> None:
    width = source[WIDTH]
    last = width - FLOATS  # Its vector may overlap the one before.
    unseen = iota(FLOATS) >= (-width & (FLOATS - 1))
    for i in range(count):
        address, at = numbers[i] * source[STRIDE] + source[ADDRESS], labels[i] * width
        factor = lane(_factors(source, out, load(numbers, i, 1)), 0)
        run = load_run(like, address, last, FLOATS) * factor - load(points, at + last, FLOATS)
        sums = where(unseen, run * run, 0)
        for j in range(0, last, FLOATS):
            run = load_run(like, address, j, FLOATS) * factor - load(points, at + j, FLOATS)
            sums = fma(run, run, sums)
        out[i] = total(sums)
