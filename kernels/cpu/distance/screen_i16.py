"""The int16 screen: half the reading and half the products, where bytes are too coarse.

A vector v becomes whole numbers of length _LENGTH, times a scale. That moves it by at most r|v|,
with r = 0.51 sqrt(d) / _LENGTH, and so moves x.c by at most (2r + r^2)|x||c|. As in `screen_i8`,
this is split between e(x) and e(c). A cached row is its words and its scale, from which its length
follows.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastcluster_engine.kernels.cpu.distance.layout import PointLayout
from fastcluster_engine.kernels.cpu.distance.microkernels import (
    dot_few_shorts,
    dot_shorts,
    total_at,
)
from fastcluster_engine.kernels.cpu.distance.quantised_rows import fetch_tile, save_tile
from fastcluster_engine.kernels.cpu.distance.screen_f32 import (
    REL_ERROR,
    UNDERFLOW_ERROR,
    Float32Points,
    is_half_empty,
    loosened,
    read_next,
    set_row_terms,
)
from fastcluster_engine.kernels.cpu.distance.tile import SCALE
from fastcluster_engine.kernels.runtime.jit import kernel
from fastcluster_engine.kernels.runtime.simd import (
    convert,
    fma,
    item,
    load,
    maximum,
    put,
    reinterpret,
    splat,
    sqrt,
    store,
    total,
)
from fastcluster_engine.kernels.runtime.target import FLOATS, LANES, PANEL

_LENGTH = 32000.0
"""No value passes int16, and no dot product int32."""
_ROUNDER = 1.5 * 2.0**23
"""Adding it rounds a float32 to an integer, which then stands in the low bits."""
_LEAST_SCALE = 2.0**-62
"""A shorter vector counts as having this scale's length, whose square UNDERFLOW_ERROR covers."""


class Int16Points(NamedTuple):
    """Points packed for the int16 screen."""

    points: np.ndarray
    """(places, words) int32."""
    bias: np.ndarray
    error_bound: np.ndarray
    scale: np.ndarray
    """By place."""
    starts: np.ndarray
    """Zeros."""
    slack: float
    square_weight: float


def i16_words(width: int) -> int:
    """The int32 words of a cached row."""
    return (width + 1) // 2 + 1


def pack_i16(layout: PointLayout, floats: Float32Points, width: int) -> Int16Points:
    places = len(floats.points)
    codes, (squares, scales) = np.empty((places, (width + 1) // 2), np.int32), np.empty((2, places))
    _quantise_points(floats.points, codes.view(np.int16), squares, scales)
    rounding = 0.51 * math.sqrt(width) / _LENGTH
    share = (rounding + rounding**2 + REL_ERROR) * (1 + floats.slack) ** 2
    bias, error_bound = loosened(layout, floats, share / floats.ratio * squares)
    weight = share * floats.ratio + REL_ERROR
    return Int16Points(
        points=codes,
        bias=bias,
        error_bound=error_bound,
        scale=scales.astype(np.float32),
        starts=np.zeros(PANEL, np.int32),
        slack=floats.slack,
        square_weight=weight,
    )


@kernel
def _quantise_points(
    points: np.ndarray, codes: np.ndarray, squares: np.ndarray, scales: np.ndarray
) -> None:
    stride, width = points.shape[1], codes.shape[1]
    for place in range(len(points)):
        sums = splat(0.0, FLOATS)
        for j in range(0, stride, FLOATS):
            values = convert(load(points, place * stride + j, FLOATS), np.float64)
            sums = fma(values, values, sums)
        scale = np.float32(max(math.sqrt(total(sums)) / _LENGTH, _LEAST_SCALE))
        put(squares, place, total(sums))
        put(scales, place, scale)
        inverse = 1 / np.float64(scale)
        for j in range(width):
            put(
                codes,
                place * width + j,
                np.int32(np.rint(item(points, place * stride + j) * inverse)),
            )


def load_i16(screen: Any, source: Any, layout: Any, cache: Any, cached: Any, tile: Any) -> None:
    words = screen.points.shape[1]
    if cached:
        fetch_tile(cache, tile, words + 1, tile.codes)
    else:
        length = sqrt(read_next(source, layout, tile))
        scale = maximum(splat(np.float32(_LEAST_SCALE), LANES), length / _LENGTH)  # Keeps NaN.
        inverse = 1.0 / scale
        for j in range(words):  # A wild row's words are arbitrary. Its scores are never trusted.
            low = fma(load(tile.values, 2 * j * LANES, LANES), inverse, _ROUNDER)
            high = fma(load(tile.values, (2 * j + 1) * LANES, LANES), inverse, _ROUNDER)
            word = (reinterpret(low, np.int32) & 0xFFFF) | reinterpret(high, np.int32) << 16
            store(tile.codes, j * LANES, word)
        store(tile.codes, words * LANES, reinterpret(scale, np.int32))
        if len(cache):
            save_tile(tile, cache)
    scale = reinterpret(load(tile.codes, words * LANES, LANES), np.float32)
    store(tile.lanes, SCALE, scale)
    square = (scale * _LENGTH) * (scale * _LENGTH)
    set_row_terms(tile, square, fma(square, screen.square_weight, UNDERFLOW_ERROR), screen.slack)


def score_i16(screen: Any, layout: Any, place: Any, tile: Any, to: Any) -> None:
    words, scale = screen.points.shape[1], load(tile.lanes, SCALE, LANES)
    codes, points, starts = tile.codes, screen.points, screen.starts
    if is_half_empty(layout, place):
        totals = dot_few_shorts(codes, points, place, 0, words, starts, 0)
    else:
        totals = dot_shorts(codes, points, place, 0, words, starts, 0)
    for p in range(PANEL):
        product = convert(total_at(totals, p), np.float32)
        scaled = product * item(screen.scale, place + p)
        store(tile.scores, (to + p) * LANES, fma(scaled, scale, item(screen.bias, place + p)))
