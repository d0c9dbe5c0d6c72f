"""Measuring a tile against a panel, for the reducers that need distances and not just bounds.

Distances are either folded *directly*, in float64 and exactly, or *expanded* as |x|^2 + |y|^2 - 2
x.y about a nearby origin. That is two to six times faster, but its error grows with the norms.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from fastcluster_engine.kernels.cpu.distance.microkernels import (
    dot_floats,
    panel_kernel,
    store_panel,
)
from fastcluster_engine.kernels.generic.exact_distance import EUCLIDEAN, MANHATTAN
from fastcluster_engine.kernels.generic.pair_packing import PairPacking
from fastcluster_engine.kernels.runtime.emit import (
    Index,
    Vector,
    broadcast,
    call,
    instruction,
    pointer,
    store_first_lanes,
    suffix,
)
from fastcluster_engine.kernels.runtime.jit import device_function, inlined
from fastcluster_engine.kernels.runtime.simd import fma, item, load, put, splat, total
from fastcluster_engine.kernels.runtime.target import DOUBLES, FLOATS


def _lanes(array: Any) -> int:
    return 64 * FLOATS // array.dtype.bitwidth


@instruction
def across(array: Any, at: Index) -> Any:
    """A tile's width of consecutive elements."""
    vector = Vector(array.dtype, _lanes(array))

    def emit(context: Any, builder: Any, values: Any, at: Any) -> Any:
        where = pointer(context, builder, array, values, at, vector.lanes)
        whole = context.get_value_type(vector).as_pointer()
        return builder.load(builder.bitcast(where, whole), align=1)

    return vector, emit


@instruction
def filled(array: Any, value: Any) -> Any:
    """A value in each lane of a tile of the array's type."""
    lanes = _lanes(array)
    return Vector(array.dtype, lanes), lambda context, builder, _, x: broadcast(
        builder, context.cast(builder, x, value, array.dtype), lanes
    )


@instruction
def lanes_of(array: Any) -> Any:
    """The rows in a tile of the array's type, as a constant."""
    return types.IntegerLiteral(_lanes(array)), lambda *_: ir.IntType(64)(_lanes(array))


@instruction
def store_first(array: Any, at: Index, vector: Any, count: Any) -> Any:
    """Store the first `count` lanes of a vector of floats, as the array's type."""

    def emit(context: Any, builder: Any, values: Any, at: Any, value: Any, count: Any) -> None:
        kind = context.get_value_type(Vector(array.dtype, vector.lanes))
        if kind != value.type:
            narrows = array.dtype.bitwidth < vector.dtype.bitwidth
            value = (builder.fptrunc if narrows else builder.fpext)(value, kind)
        where = builder.bitcast(pointer(context, builder, array, values, at), kind.as_pointer())
        with builder.if_else(builder.icmp_signed(">=", count, count.type(kind.count))) as branches:
            with branches[0]:
                builder.store(value, where, align=1)
            with branches[1]:
                store_first_lanes(builder, value, where, count)

    return types.void, emit


def _magnitude(builder: Any, x: Any, value: Any) -> Any:
    return call(builder, f"llvm.fabs.{suffix(x.type)}", x.type, builder.fsub(x, value))


def _add_square(builder: Any, distance: Any, x: Any, value: Any) -> Any:
    difference = builder.fsub(x, value)
    return builder.fadd(distance, builder.fmul(difference, difference))


def _keep_greatest(builder: Any, distance: Any, x: Any, value: Any) -> Any:
    size = _magnitude(builder, x, value)
    return builder.select(builder.fcmp_ordered(">", distance, size), distance, size)


_squared, _chebyshev = panel_kernel(_add_square), panel_kernel(_keep_greatest)
_manhattan = panel_kernel(
    lambda builder, distance, *pair: builder.fadd(distance, _magnitude(builder, *pair))
)


@inlined
def measure(
    packing: PairPacking, tile: np.ndarray, points: np.ndarray, first: int, out: Any
) -> None:
    """Set `out[p, i]` for lane i and `points[first + p]`: x.y if expanded, or else their distance.

    `out` is (PANEL, lanes). EUCLIDEAN distances are left squared.
    """
    width = points.shape[1]
    if lanes_of(tile) > FLOATS or packing.expanded:
        totals = dot_floats(tile, points, first, 0, width, packing.zeros, 0)
    elif packing.metric <= EUCLIDEAN:
        totals = _squared(tile, points, first, 0, width, packing.zeros, 0)
    elif packing.metric == MANHATTAN:
        totals = _manhattan(tile, points, first, 0, width, packing.zeros, 0)
    else:
        totals = _chebyshev(tile, points, first, 0, width, packing.zeros, 0)
    store_panel(out, 0, totals)


@inlined
def pack_row(packing: PairPacking, values: np.ndarray, row: int, out: np.ndarray, to: int) -> float:
    """Pack `values[row]` as `out[to]`, and return its squared length before rounding."""
    width, squares, rest = values.shape[1], splat(0.0, DOUBLES), 0.0
    for j in range(0, width & -DOUBLES, DOUBLES):
        x = (
            load(values, row * width + j, DOUBLES) - load(packing.origin, j, DOUBLES)
        ) * packing.scale
        store_first(out, to * width + j, x, DOUBLES)
        squares = fma(x, x, squares)
    for j in range(width & -DOUBLES, width):
        value = (item(values, row * width + j) - item(packing.origin, j)) * packing.scale
        put(out, to * width + j, value)
        rest += value * value
    return total(squares) + rest


@inlined
def pack_lane(
    packing: PairPacking, values: np.ndarray, row: int, tile: np.ndarray, lane: int
) -> float:
    """The same, into a lane of a (width, lanes) tile."""
    width, squares = values.shape[1], 0.0
    for j in range(width):
        value = (item(values, row * width + j) - item(packing.origin, j)) * packing.scale
        put(tile, j * lanes_of(tile) + lane, value)
        squares += value * value
    return squares


@inlined
def expand(packing: PairPacking, dots: Any, norms: Any) -> tuple[Any, Any]:
    """Squared distances from dot products and sums of two norms, and a mask of the trusted."""
    squares = fma(dots, -2.0, norms)
    return squares, squares > fma(norms, packing.share, packing.floor)


@device_function
def careful_square(x: np.ndarray, i: int, y: np.ndarray, k: int) -> float:
    """The squared distance between float64 `x[i]` and `y[k]`, with nothing cancelled."""
    width, squares, rest = x.shape[1], splat(0.0, FLOATS), 0.0
    for j in range(0, width & -FLOATS, FLOATS):
        difference = load(x, i * width + j, FLOATS) - load(y, k * width + j, FLOATS)
        squares = fma(difference, difference, squares)
    for j in range(width & -FLOATS, width):
        rest += (item(x, i * width + j) - item(y, k * width + j)) ** 2
    return total(squares) + rest
