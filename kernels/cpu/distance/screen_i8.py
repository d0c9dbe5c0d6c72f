"""The int8 screen: the bounds of `screen_f32`, by scalar quantisation, at a quarter the cost.

With x' and c' the vectors rounded to bytes, |x.c - x'.c'| <= |x - x'||c| + |x'||c - c'|. Each
product ab is at most (a^2 / t + t b^2) / 2 for any t, which splits it between e(x) and e(c). The
two t are set where that is tight for a typical row and point. A vector's *residue* is |x - x'|^2.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastcluster_engine.kernels.cpu.distance.layout import PointLayout
from fastcluster_engine.kernels.cpu.distance.microkernels import (
    TILE_OFFSET,
    TILE_PEAK,
    WHOLE_TOTALS,
    dot_bytes,
    total_at,
    whole_total,
)
from fastcluster_engine.kernels.cpu.distance.quantised_rows import fetch_tile, save_tile
from fastcluster_engine.kernels.cpu.distance.screen_f32 import (
    REL_ERROR,
    UNDERFLOW_ERROR,
    Float32Points,
    loosened,
    read_next,
    set_row_terms,
)
from fastcluster_engine.kernels.cpu.distance.tile import (
    NUMBERED,
    SCALE,
    Tile,
    code_words,
    lay_out_tile,
)
from fastcluster_engine.kernels.runtime.arena import arena_per_worker, worker_arena
from fastcluster_engine.kernels.runtime.jit import device_function, kernel
from fastcluster_engine.kernels.runtime.simd import (
    convert,
    fabs,
    fma,
    item,
    load,
    maximum,
    minimum,
    put,
    reinterpret,
    rint,
    splat,
    sqrt,
    store,
)
from fastcluster_engine.kernels.runtime.target import LANES, PANEL

WIDEST = 2**16
"""Beyond this many columns a total could overflow int32."""
_SEGMENT = WIDEST if WHOLE_TOTALS else 16
"""Words summed between two conversions to float."""
_ROW_NORM, _CENTRE_NORM = 160 - 3.5, 204 - 3.5
"""Without WHOLE_TOTALS each half of a segment is an int16 sum, and 160 * 204 < 2^15 bounds it.
Rounding adds at most 3 to the norm of its 32 bytes."""
_TRAILER_WORDS = 3
"""Words after a row's bytes: its scale, squared length and squared rounding error."""


class Int8Points(NamedTuple):
    """Points packed for the int8 screen."""

    points: np.ndarray
    """(places, i8_words) int32."""
    bias: np.ndarray
    error_bound: np.ndarray
    scale: np.ndarray
    """By place."""
    starts: np.ndarray
    """(segments, places) int32: what cancels the rows' offset."""
    slack: float
    residue_weight: float
    """e(x) is this times the row's residue, plus `square_weight` times a bound on |x'|^2."""
    square_weight: float


def i8_words(width: int) -> int:
    """The int32 words of a cached row."""
    return code_words(width) + _TRAILER_WORDS


def pack_i8(layout: PointLayout, floats: Float32Points, width: int) -> Int8Points:
    places, words = len(floats.points), code_words(width)
    points = np.empty((places, i8_words(width)), np.int32)
    starts = np.zeros((-(-words // _SEGMENT), places), np.int32)
    _quantise_points(
        floats.points.view(np.int32), points, starts, arena_per_worker(1, lay_out_tile, width, 0)
    )
    scales, squares, residues = points[:, words:].view(np.float32).astype(float).T
    relative = min(max(math.sqrt(residues.sum() / (squares.sum() + UNDERFLOW_ERROR)), 2.0**-9), 1.0)
    ratio = floats.ratio
    first, second = relative * (1.0 if WHOLE_TOTALS else 1.3) / ratio, relative * ratio

    # Totals are exact, and each segment's takes three float32 operations to join the score.
    half, few = 0.5 + 2 * floats.slack, REL_ERROR * (1 + len(starts))
    extra = (first * squares + residues / second) * half + 4 * few * squares
    bias, error_bound = loosened(layout, floats, extra)
    return Int8Points(
        points=points,
        bias=bias,
        error_bound=error_bound,
        scale=scales.astype(np.float32),
        starts=starts,
        slack=floats.slack,
        residue_weight=half / first,
        square_weight=half * second + few,
    )


@device_function
def _quantise(tile: Tile, peak: float, norm: float, offset: int) -> None:
    """Round the tile to bytes of at most `peak`, plus `offset`, followed by the rows' trailers."""
    zero, words = splat(np.float32(0), LANES), len(tile.values) // 4
    largest = longest = square = zero
    for first in range(0, words, _SEGMENT):
        low = high = zero
        for j in range(4 * first * LANES, 4 * min(words, first + _SEGMENT) * LANES, 4 * LANES):
            a, b = load(tile.values, j, LANES), load(tile.values, j + LANES, LANES)
            c, d = load(tile.values, j + 2 * LANES, LANES), load(tile.values, j + 3 * LANES, LANES)
            sizes = maximum(maximum(fabs(a), fabs(b)), maximum(fabs(c), fabs(d)))
            largest = maximum(sizes, largest)
            low, high = fma(a, a, fma(b, b, low)), fma(c, c, fma(d, d, high))
        longest, square = maximum(maximum(low, high), longest), square + low + high
    scale = largest / peak if WHOLE_TOTALS else maximum(largest / peak, sqrt(longest) / norm)
    scale = maximum(scale, 2.0**-55)
    inverse, residue = 1.0 / scale, zero
    for j in range(words):
        word, lost = splat(np.int32(0), LANES), zero
        for i in range(4):
            x = load(tile.values, (4 * j + i) * LANES, LANES)
            # NaN, as from overflow, becomes a valid byte. Such a row is always rechecked.
            code = minimum(maximum(rint(x * inverse), -peak), peak)
            error = x - code * scale
            lost = fma(error, error, lost)
            word = word | ((convert(code, np.int32) + offset) & 255) << 8 * i
        store(tile.codes, j * LANES, word)
        residue += lost
    store(tile.codes, words * LANES, reinterpret(scale, np.int32))
    store(tile.codes, (words + 1) * LANES, reinterpret(square, np.int32))
    store(tile.codes, (words + 2) * LANES, reinterpret(residue, np.int32))


@kernel
def _quantise_points(
    floats: np.ndarray, points: np.ndarray, starts: np.ndarray, memory: np.ndarray
) -> None:
    places, words = len(points), floats.shape[1] // 4
    tile, _ = lay_out_tile(worker_arena(memory, 0), floats.shape[1], 0)
    for first in range(0, places, LANES):
        for i in range(NUMBERED):
            put(tile.numbers, i, min(first + i, places - 1))
        fetch_tile(floats, tile, floats.shape[1], tile.values)
        _quantise(tile, 127.0, _CENTRE_NORM, 0)
        save_tile(tile, points)
        for begin in range(0, words, _SEGMENT):
            low = high = splat(np.int32(0), LANES)
            for j in range(begin, min(words, begin + _SEGMENT)):
                word = load(tile.codes, j * LANES, LANES)
                low += (word << 24 >> 24) + (word << 16 >> 24)
                high += (word << 8 >> 24) + (word >> 24)
            low, high = low * -TILE_OFFSET, high * -TILE_OFFSET
            store(tile.words, 0, low + high if WHOLE_TOTALS else (low & 0xFFFF) | high << 16)
            for i in range(min(LANES, places - first)):
                put(starts, begin // _SEGMENT * places + first + i, item(tile.words, i))


def load_i8(screen: Any, source: Any, layout: Any, cache: Any, cached: Any, tile: Any) -> None:
    words = screen.points.shape[1] - _TRAILER_WORDS
    if cached:
        fetch_tile(cache, tile, words + _TRAILER_WORDS, tile.codes)
    else:
        read_next(source, layout, tile)
        _quantise(tile, float(TILE_PEAK), _ROW_NORM, TILE_OFFSET)
        if len(cache):
            save_tile(tile, cache)
    store(tile.lanes, SCALE, reinterpret(load(tile.codes, words * LANES, LANES), np.float32))
    square = reinterpret(load(tile.codes, (words + 1) * LANES, LANES), np.float32)
    residue = reinterpret(load(tile.codes, (words + 2) * LANES, LANES), np.float32)
    length = sqrt(square) + sqrt(residue)
    error = fma(length * length, screen.square_weight, UNDERFLOW_ERROR)
    set_row_terms(tile, square, fma(residue, screen.residue_weight, error), screen.slack)


def score_i8(screen: Any, layout: Any, place: Any, tile: Any, to: Any) -> None:
    words, places = (len(layout.origin) + 3) >> 2, len(screen.points)
    scale = load(tile.lanes, SCALE, LANES)
    for begin in range(0, 1 if WHOLE_TOTALS else words, _SEGMENT):
        end, at = min(words, begin + _SEGMENT), begin // _SEGMENT * places + place
        totals = dot_bytes(tile.codes, screen.points, place, begin, end, screen.starts, at)
        for p in range(PANEL):
            product = convert(whole_total(total_at(totals, p)), np.float32)
            if begin == 0:
                before = splat(item(screen.bias, place + p), LANES)
            else:
                before = load(tile.scores, (to + p) * LANES, LANES)
            scaled = product * item(screen.scale, place + p)
            store(tile.scores, (to + p) * LANES, fma(scaled, scale, before))
