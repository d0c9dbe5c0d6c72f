"""The side of the plane between two centres that a row is on, and by what margin.

Let the row be at y and the centres at p and q, measured from near their midpoint, and let a and b
be its distances from them. The score s = y.(p - q) + (|q|^2 - |p|^2) / 2 is (b^2 - a^2) / 2. So
|b - a| is at least |s| / R, for any R^2 above (a^2 + b^2) / 2 = |y|^2 - y.(p + q) + H, where H is
(|p|^2 + |q|^2) / 2. Since |p - q| <= 2 sqrt(H), float32 moves |s| / R by at most
(d + 16) 2^-23 sqrt(H). A row that has no margin left after that gets the deciding distances.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastcluster_engine.kernels.cpu.rows.prepared import DenseRows
from fastcluster_engine.kernels.cpu.rows.row_reader import exact_sqdist, read_tile
from fastcluster_engine.kernels.runtime.arena import arena_array, round_up
from fastcluster_engine.kernels.runtime.jit import device_function, inlined, jitable
from fastcluster_engine.kernels.runtime.loads import address_of, prefetch
from fastcluster_engine.kernels.runtime.simd import (
    bits,
    fabs,
    fma,
    iota,
    item,
    load,
    lowest_bit,
    put,
    splat,
    sqrt,
    store,
    total,
    where,
)
from fastcluster_engine.kernels.runtime.target import FLOATS

# Constants of the proof.
REL_ERROR = 1e-7
"""Above the relative rounding of a float64 distance, for any width that fits in memory."""
UNDERFLOW_ERROR = 2.0**-40
"""In a scale of at most 2^480, above the root of all that a sum of squares loses to underflow."""
_OFF_CENTRE = 1 / 64
"""The e in y.(p + q) <= e |y|^2 + |p + q|^2 / 4e; also how far the origin may be rounded."""

# Speed knobs.
PREFETCH_ROWS = 32
"""Rows that are being fetched beyond those being read: at least a tile."""
_MIN_ROW_WISE_WIDTH = 32
"""Columns from which adding along a row beats turning rows into a tile. It saves a fifth of
bisecting 50,000 x 384 float32 rows into 64 clusters (0.26 s)."""

_BIAS, _GROWTH, _REACH, _ERROR, _ALONG = range(5)
"""Places in `Plane.coefficients`: s = y.(p - q) + bias; R^2 = growth |y|^2 + reach; the bound on
the error of |s| / R; and 1 if rows are read from `values`."""
_NO_VALUES = np.frombuffer(b"", np.float32)


class Plane(NamedTuple):
    """A thread's view of one group. Lengths are multiplied by `scale[0]`, to suit float32."""

    values: np.ndarray
    """The rows end to end, if they are plain float32 and worth reading so; or else empty."""
    scale: np.ndarray
    origin: np.ndarray
    single_origin: np.ndarray
    normal: np.ndarray
    """p - q, padded like `tile` with zeros to an even width."""
    coefficients: np.ndarray
    tile: np.ndarray
    found: np.ndarray
    """Two vectors of scratch."""
    rechecks: tuple[np.ndarray, np.ndarray, np.ndarray]
    """Room for the numbers, labels and distances of PREFETCH_ROWS rows."""


def plain_values(rows: DenseRows) -> np.ndarray:
    """`Plane.values`."""
    block, plain = rows.block, rows.shape[1] >= _MIN_ROW_WISE_WIDTH and rows.factors is None
    if plain and isinstance(block, np.ndarray) and block.dtype == "f" and block.flags.c_contiguous:
        return np.frombuffer(block.data.toreadonly(), np.float32)
    return _NO_VALUES


@jitable
def plane_in_arena(at: int, width: int, values: Any) -> tuple[Plane, int]:
    """A plane in bytes that were zeros at first, and where they end."""
    scale, at = arena_array(at, (1,), np.float64)
    origin, at = arena_array(at, (width,), np.float64)
    single_origin, at = arena_array(at, (width,), np.float32)
    normal, at = arena_array(at, (round_up(width, 2),), np.float32)
    coefficients, at = arena_array(at, (5,), np.float32)
    tile, at = arena_array(at, (round_up(width, 2), FLOATS), np.float32)
    found, at = arena_array(at, (2 * FLOATS,), np.float32)
    numbers, at = arena_array(at, (PREFETCH_ROWS,), np.int64)
    labels, at = arena_array(at, (PREFETCH_ROWS,), np.int32)
    distances, at = arena_array(at, (PREFETCH_ROWS,), np.float64)
    plane = Plane(
        values=values,
        scale=scale,
        origin=origin,
        single_origin=single_origin,
        normal=normal,
        coefficients=coefficients,
        tile=tile,
        found=found,
        rechecks=(numbers, labels, distances),
    )
    return plane, at


@device_function
def set_plane(points: np.ndarray, g: int, scale: float, plane: Plane) -> None:
    """Set the plane between the points 2g and 2g + 1. `scale` is a power of two."""
    width = points.shape[1]
    firsts = seconds = off = 0.0
    near, singles = _OFF_CENTRE / (scale * math.sqrt(width)), 1e-30 < scale < 1e30
    for j in range(width):
        a, b = item(points, 2 * g * width + j), item(points, (2 * g + 1) * width + j)
        middle = (a + b) / 2
        single = np.float64(np.float32(middle))  # Such an origin lets rows be read in float32.
        origin = single if abs(single - middle) <= near else middle
        p, q, singles = (a - origin) * scale, (b - origin) * scale, singles & (origin == single)
        firsts, seconds, off = firsts + p * p, seconds + q * q, off + (p + q) * (p + q)
        put(plane.origin, j, origin)
        put(plane.single_origin, j, single)
        put(plane.normal, j, p - q)
    share, mean = (width + 16) * 2.0**-23, (firsts + seconds) / 2
    put(plane.scale, 0, scale)
    put(plane.coefficients, _BIAS, (seconds - firsts) / 2)
    put(plane.coefficients, _GROWTH, (1 + _OFF_CENTRE) * (1 + share))
    reach = (mean + off / (4 * _OFF_CENTRE)) * (1 + share) + UNDERFLOW_ERROR * UNDERFLOW_ERROR
    put(plane.coefficients, _REACH, reach)
    put(plane.coefficients, _ERROR, share * (1 + share) * math.sqrt(mean) + 2 * UNDERFLOW_ERROR)
    put(plane.coefficients, _ALONG, singles & (len(plane.values) > 0))


@inlined
def _add_down(source: np.ndarray, plane: Plane, numbers: np.ndarray, first: int) -> Any:
    """The rows' y.(p - q) and |y|^2, through a tile."""
    tile, normal = plane.tile, plane.normal
    read_tile(source, numbers, first, plane.origin, item(plane.scale, 0), tile, True)
    evens = odds = even_squares = odd_squares = splat(np.float32(0), FLOATS)
    for j in range(0, len(normal), 2):
        x, y = load(tile, j * FLOATS, FLOATS), load(tile, (j + 1) * FLOATS, FLOATS)
        evens, odds = fma(x, item(normal, j), evens), fma(y, item(normal, j + 1), odds)
        even_squares, odd_squares = fma(x, x, even_squares), fma(y, y, odd_squares)
    return evens + odds, even_squares + odd_squares


@inlined
def _add_along(plane: Plane, numbers: np.ndarray, first: int, count: int) -> Any:
    """The same from `values`, by pairs of rows. A row's last vector may overlap the one before."""
    values, width, found = plane.values, len(plane.origin), plane.found
    scale, last = splat(np.float32(item(plane.scale, 0)), FLOATS), width - FLOATS
    last_scale = where(iota(FLOATS) >= (-width & (FLOATS - 1)), scale, 0)
    for i in range(0, count, 2):
        one, other = item(numbers, first + i) * width, item(numbers, first + i + 1) * width
        one_ahead = address_of(values, item(numbers, first + PREFETCH_ROWS + i) * width)
        other_ahead = address_of(values, item(numbers, first + PREFETCH_ROWS + i + 1) * width)
        a = b = a_squares = b_squares = splat(np.float32(0), FLOATS)
        for start in range(0, width, FLOATS):
            j, factors = min(start, last), scale if start < last else last_scale
            prefetch(one_ahead + 4 * start)
            prefetch(other_ahead + 4 * start)
            origin, normal = load(plane.single_origin, j, FLOATS), load(plane.normal, j, FLOATS)
            x = (load(values, one + j, FLOATS) - origin) * factors
            y = (load(values, other + j, FLOATS) - origin) * factors
            a, b = fma(x, normal, a), fma(y, normal, b)
            a_squares, b_squares = fma(x, x, a_squares), fma(y, y, b_squares)
        prefetch(one_ahead + 4 * width - 1)
        prefetch(other_ahead + 4 * width - 1)
        put(found, i, total(a))
        put(found, i + 1, total(b))
        put(found, FLOATS + i, total(a_squares))
        put(found, FLOATS + i + 1, total(b_squares))
    return load(found, 0, FLOATS), load(found, FLOATS, FLOATS)


@inlined
def find_margins(
    source: np.ndarray,
    points: np.ndarray,
    g: int,
    plane: Plane,
    numbers: np.ndarray,
    first: int,
    count: int,
) -> Any:
    """A vector of the margins of `count` rows, negative where the second centre is the nearer.

    None is zero: UNDERFLOW_ERROR^2 stands for that. `numbers` names a vector of rows, and
    PREFETCH_ROWS more.
    """
    coefficients, found = plane.coefficients, plane.found
    twice, labels, distances = plane.rechecks
    if item(coefficients, _ALONG):
        products, squares = _add_along(plane, numbers, first, count)
    else:
        products, squares = _add_down(source, plane, numbers, first)
    scores = products + item(coefficients, _BIAS)
    reach = sqrt(fma(squares, item(coefficients, _GROWTH), item(coefficients, _REACH)))
    margins = fabs(scores) / reach - fma(reach, REL_ERROR, item(coefficients, _ERROR))
    store(found, 0, where(scores < 0, 0 - margins, margins))
    unsure = ~bits(margins > 0) & ((1 << count) - 1)
    while unsure:
        i, unsure = lowest_bit(unsure), unsure & (unsure - 1)
        for side in range(2):
            put(twice, side, item(numbers, first + i))
            put(labels, side, 2 * g + side)
        exact_sqdist(source, twice, 2, points, labels, distances)
        least = UNDERFLOW_ERROR * UNDERFLOW_ERROR
        put(found, i, -least if item(distances, 1) < item(distances, 0) else least)
    return load(found, 0, FLOATS)
