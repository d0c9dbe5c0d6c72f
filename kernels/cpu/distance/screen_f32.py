"""The float32 screen.

A row x and a point c are both shifted and scaled. Computing |c|^2 / 2 - x.c errs by at most
e(x) + e(c): the row's ERROR, and the point's `error_bound`. The *score* is that less e(c), so is at
most e(x) above the true value and at most e(x) + 2 e(c) below. A score more than 2 (e(x) + e(c))
above c's therefore loses to it. The row's LOW and HIGH bound |x|^2 / 2 - e(x), so half the
deciding distance lies between score + LOW and score + HIGH + 2 (e(x) + e(c)).

Let u = 2^-24, and the slack be about (d + 16) u. The d steps of a score err by at most

    slack * (|c|^2 / 2 + |x||c|), where |x||c| <= (t |x|^2 + |c|^2 / t) / 2

for any t, which is set to a typical |c| / |x|. Rounding x and c to float32 moves half the squared
distance by at most 2u (|x|^2 + |c|^2). REL_ERROR covers that, the operations that compare scores,
and the deciding distance's own rounding. UNDERFLOW_ERROR covers underflow. Nothing overflows,
because vectors beyond MAX_SQNORM are not screened.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastcluster_engine.kernels.cpu.distance.layout import PointLayout
from fastcluster_engine.kernels.cpu.distance.microkernels import (
    dot_few_floats,
    dot_floats,
    store_panel,
)
from fastcluster_engine.kernels.cpu.distance.shift_scale import rough_sqdist
from fastcluster_engine.kernels.cpu.distance.tile import (
    ERROR,
    HIGH,
    LOW,
    NUMBERED,
    Tile,
    code_words,
)
from fastcluster_engine.kernels.cpu.rows.row_reader import ROW_BYTES, read_tile
from fastcluster_engine.kernels.runtime.jit import inlined, kernel
from fastcluster_engine.kernels.runtime.parallel import parallel_for
from fastcluster_engine.kernels.runtime.simd import fma, item, load, put, splat, store, where
from fastcluster_engine.kernels.runtime.target import LANES, PANEL

REL_ERROR = 8 * 2.0**-24
UNDERFLOW_ERROR = 2.0**-90
MAX_SQNORM = 2.0**76
"""A row whose squared length is not below this has an infinite error: every point is rechecked."""
MAX_POINT_SQNORM = 16 * MAX_SQNORM
"""A point beyond this is so far from every screened row that 2 * MAX_SQNORM bounds its score."""

_LEAST_RATIO = 1 / 64
_FOLLOWED = 4096
"""If this tile and the next span at most this many bytes, the hardware prefetches them itself."""
_RATIO_SAMPLE = 64


class Float32Points(NamedTuple):
    """Points packed for the float32 screen."""

    points: np.ndarray
    """(places, padded width): minus each point, shifted and scaled."""
    bias: np.ndarray
    """|c|^2 / 2 - e(c), by place."""
    error_bound: np.ndarray
    """e(c), by the point's number."""
    slack: float
    ratio: float
    """The t of the bound: a typical point's length over a typical row's, within reason."""


def pack_f32(layout: PointLayout, table: np.ndarray, threads: int = 1) -> Float32Points:
    """The rows of a float64 table that the layout places."""
    places, width = len(layout.order), table.shape[1]
    floats = Float32Points(
        points=np.zeros((places, 4 * code_words(width)), np.float32),
        bias=np.empty(places, np.float32),
        error_bound=np.zeros(len(table), np.float32),
        slack=math.expm1((width + 16) * 2.0**-24),
        ratio=length_ratio(layout, table),
    )
    parallel_for(partial(fill_f32, layout, table, floats), range(places), 30 + 3 * width, threads)
    return floats


def loosened(
    layout: PointLayout, floats: Float32Points, extra: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The `bias` and `error_bound` of an integer screen, whose e(c) is greater by `extra`."""
    error_bound, real = floats.error_bound.copy(), layout.order >= 0
    error_bound[layout.order[real]] += extra[real]
    return (floats.bias - extra).astype(np.float32), error_bound


@kernel
def length_ratio(layout: PointLayout, table: np.ndarray) -> float:
    """`Float32Points.ratio`, from a sample of the points."""
    width, ratios, count = table.shape[1], 0.0, 0
    for place in range(0, len(layout.order), len(layout.order) // _RATIO_SAMPLE + 1):
        c = item(layout.order, place)
        if c >= 0:
            square = rough_sqdist(table, c * width, layout.origin, 0, width)
            ratio = math.sqrt(square) * layout.scale / layout.length
            ratios += ratio if ratio < 2 else 2.0
            count += 1
    return _LEAST_RATIO + ratios / count


@kernel
def fill_f32(
    layout: PointLayout, table: np.ndarray, floats: Float32Points, start: int, stop: int
) -> None:
    """Overwrite the arrays of `floats` for the places `start:stop`."""
    stride, width, scale = floats.points.shape[1], table.shape[1], layout.scale
    for place in range(start, stop):
        c = item(layout.order, place)
        if c < 0:
            put(floats.bias, place, np.inf)
            continue
        square = rough_sqdist(table, c * width, layout.origin, 0, width) * scale * scale
        error = (floats.slack * (1 + 1 / floats.ratio) / 2 + REL_ERROR) * square + UNDERFLOW_ERROR
        screened = square < MAX_POINT_SQNORM
        for j in range(width):
            moved = item(layout.origin, j) - item(table, c * width + j)
            put(floats.points, place * stride + j, moved * scale if screened else 0.0)
        put(floats.bias, place, square / 2 - error if screened else 2 * MAX_SQNORM)
        put(floats.error_bound, c, error if screened else np.inf)


@inlined
def read_next(source: np.ndarray, layout: PointLayout, tile: Tile) -> Any:
    """Read the tile, start fetching the next, and return the rows' squared lengths."""
    reach = (item(tile.numbers, NUMBERED - 1) - item(tile.numbers, 0)) * item(source, ROW_BYTES)
    ahead = not 0 <= reach <= _FOLLOWED
    read_tile(source, tile.numbers, 0, layout.origin, layout.scale, tile.values, ahead)
    even = odd = splat(np.float32(0), LANES)
    for j in range(0, len(layout.origin), 2):
        x, y = load(tile.values, j * LANES, LANES), load(tile.values, (j + 1) * LANES, LANES)
        even, odd = fma(x, x, even), fma(y, y, odd)
    return even + odd


@inlined
def set_row_terms(tile: Tile, square: Any, error: Any, slack: float) -> None:
    """From the rows' squared lengths, which are within `slack` of the truth, and their e(x)."""
    store(tile.lanes, LOW, where(square < MAX_SQNORM, square * (0.5 - slack / 2) - error, -np.inf))
    store(tile.lanes, HIGH, square * (0.5 + slack / 2) - error)
    store(tile.lanes, ERROR, where(square < MAX_SQNORM, error, np.inf))


def load_f32(screen: Any, source: Any, layout: Any, cache: Any, cached: Any, tile: Any) -> None:
    square = read_next(source, layout, tile)
    error = fma(
        square, screen.slack * screen.ratio / 2 * (1 + screen.slack) + REL_ERROR, UNDERFLOW_ERROR
    )
    set_row_terms(tile, square, error, screen.slack)


@inlined
def is_half_empty(layout: PointLayout, place: int) -> bool:
    """Whether the second half of a panel is padding."""
    return item(layout.order, place + PANEL // 2) < 0


def score_f32(screen: Any, layout: Any, place: Any, tile: Any, to: Any) -> None:
    values, points, bias, width = tile.values, screen.points, screen.bias, len(layout.origin)
    if is_half_empty(layout, place):
        totals = dot_few_floats(values, points, place, 0, width, bias, place)
    else:
        totals = dot_floats(values, points, place, 0, width, bias, place)
    store_panel(tile.scores, to * LANES, totals)
