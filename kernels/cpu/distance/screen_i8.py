"""The 8-bit screen: the bounds of `floats`, from products that are four times cheaper.

With x' and c' the vectors rounded to bytes, |x.c - x'.c'| <= |x - x'||c| + |x'||c - c'|. Each
product ab is at most (a^2 / t + t b^2) / 2 for any t, which splits it between e(x) and e(c). The
two t are set where that is tight for a typical row and centre.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastcluster_engine.kernels.cpu.distance.microkernels import dot_bytes, whole_total
from fastcluster_engine.kernels.cpu.distance.quantised_rows import fetch_tile, save_tile
from fastcluster_engine.kernels.cpu.distance.scratch import (
    SCALE,
    Work,
    code_words,
    open_work,
    work_memory,
)
from fastcluster_engine.kernels.cpu.distance.screen_f32 import (
    REL_ERROR,
    SCALES,
    UNDERFLOW_ERROR,
    Float32Points,
    loosened,
    read_next,
    set_row_terms,
)
from fastcluster_engine.kernels.cpu.kmeans.plan import Layout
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
from fastcluster_engine.kernels.runtime.target import LANES, PANEL, VNNI

WIDEST = 2**16
"""Beyond this many columns a total could overflow int32."""
_OFFSET = 128 if VNNI else 64
"""Makes a row's bytes unsigned. Seven bits keep AVX2's pairs of products from saturating."""
_SEGMENT = WIDEST if VNNI else 16
"""Words summed between two conversions to float."""
_ROW_NORM, _CENTRE_NORM = 160 - 3.5, 204 - 3.5
"""Without VNNI each half of a segment is an int16 sum, and 160 * 204 < 2^15 bounds it. Rounding
adds at most 3 to the norm of its 32 bytes."""
_FACT_WORDS = 3
"""Words after a row's bytes: its scale, squared length and squared rounding error."""


class Int8Points(NamedTuple):
    """Centres for the 8-bit screen."""

    points: np.ndarray
    """(places, byte_words) int32."""
    facts: np.ndarray
    """(3, places): as for `Float32Points`, then each place's scale."""
    starts: np.ndarray
    """(segments, places) int32: what cancels the rows' offset."""
    slack: float
    residue_weight: float
    square_weight: float


def byte_words(width: int) -> int:
    """The int32 words of a cached row."""
    return code_words(width) + _FACT_WORDS


def pack_bytes(layout: Layout, floats: Float32Points, width: int) -> Int8Points:
    places, words = len(floats.points), code_words(width)
    points = np.empty((places, byte_words(width)), np.int32)
    starts = np.zeros((-(-words // _SEGMENT), places), np.int32)
    _encode_centres(floats.points.view(np.int32), points, starts, work_memory(1, width, 0, 0))
    scales, squares, residues = points[:, words:].view(np.float32).astype(float).T
    relative = min(max(math.sqrt(residues.sum() / (squares.sum() + UNDERFLOW_ERROR)), 2.0**-9), 1.0)
    ratio = floats.ratio
    first, second = relative * (1.0 if VNNI else 1.3) / ratio, relative * ratio

    # Totals are exact, and each segment's takes three float32 operations to join the score.
    half, few = 0.5 + 2 * floats.slack, REL_ERROR * (1 + len(starts))
    extra = (first * squares + residues / second) * half + 4 * few * squares
    facts = loosened(layout, floats, extra, scales)
    return Int8Points(points, facts, starts, floats.slack, half / first, half * second + few)


@device_function
def _encode(work: Work, peak: float, norm: float, offset: int) -> None:
    """Round the tile to bytes of at most `peak`, plus `offset`, followed by the rows' facts."""
    zero, words = splat(np.float32(0), LANES), len(work.tile) // 4
    largest = longest = square = zero
    for first in range(0, words, _SEGMENT):
        low = high = zero
        for j in range(4 * first * LANES, 4 * min(words, first + _SEGMENT) * LANES, 4 * LANES):
            a, b = load(work.tile, j, LANES), load(work.tile, j + LANES, LANES)
            c, d = load(work.tile, j + 2 * LANES, LANES), load(work.tile, j + 3 * LANES, LANES)
            sizes = maximum(maximum(fabs(a), fabs(b)), maximum(fabs(c), fabs(d)))
            largest = maximum(sizes, largest)
            low, high = fma(a, a, fma(b, b, low)), fma(c, c, fma(d, d, high))
        longest, square = maximum(maximum(low, high), longest), square + low + high
    scale = largest / peak if VNNI else maximum(largest / peak, sqrt(longest) / norm)
    scale = maximum(scale, 2.0**-55)
    inverse, residue = 1.0 / scale, zero
    for j in range(words):
        word, lost = splat(np.int32(0), LANES), zero
        for i in range(4):
            x = load(work.tile, (4 * j + i) * LANES, LANES)
            # A wild row's NaN becomes a valid byte. Its scores are never trusted.
            code = minimum(maximum(rint(x * inverse), -peak), peak)
            error = x - code * scale
            lost = fma(error, error, lost)
            word = word | ((convert(code, np.int32) + offset) & 255) << 8 * i
        store(work.codes, j * LANES, word)
        residue += lost
    store(work.codes, words * LANES, reinterpret(scale, np.int32))
    store(work.codes, (words + 1) * LANES, reinterpret(square, np.int32))
    store(work.codes, (words + 2) * LANES, reinterpret(residue, np.int32))


@kernel
def _encode_centres(
    floats: np.ndarray, points: np.ndarray, starts: np.ndarray, memory: np.ndarray
) -> None:
    places, words = len(points), floats.shape[1] // 4
    work = open_work(memory, 0, floats.shape[1], 0, 0)
    for first in range(0, places, LANES):
        for i in range(LANES):
            put(work.numbers, i, min(first + i, places - 1))
        fetch_tile(floats, work, 0, floats.shape[1], work.tile)
        _encode(work, 127.0, _CENTRE_NORM, 0)
        save_tile(work, 0, points)
        for begin in range(0, words, _SEGMENT):
            low = high = splat(np.int32(0), LANES)
            for j in range(begin, min(words, begin + _SEGMENT)):
                word = load(work.codes, j * LANES, LANES)
                low += (word << 24 >> 24) + (word << 16 >> 24)
                high += (word << 8 >> 24) + (word >> 24)
            low, high = low * -_OFFSET, high * -_OFFSET
            store(work.words, 0, low + high if VNNI else (low & 0xFFFF) | high << 16)
            for i in range(min(LANES, places - first)):
                put(starts, begin // _SEGMENT * places + first + i, item(work.words, i))


def load_bytes(
    screen: Any, source: Any, layout: Any, cache: Any, cached: Any, work: Any, at: Any, end: Any
) -> None:
    words = screen.points.shape[1] - _FACT_WORDS
    if cached:
        fetch_tile(cache, work, at, words + _FACT_WORDS, work.codes)
    else:
        read_next(source, layout, work, at, end)
        _encode(work, _OFFSET - 1.0, _ROW_NORM, _OFFSET)
        if len(cache):
            save_tile(work, at, cache)
    store(work.lanes, SCALE, reinterpret(load(work.codes, words * LANES, LANES), np.float32))
    square = reinterpret(load(work.codes, (words + 1) * LANES, LANES), np.float32)
    residue = reinterpret(load(work.codes, (words + 2) * LANES, LANES), np.float32)
    rounded = sqrt(square) + sqrt(residue)
    error = fma(rounded * rounded, screen.square_weight, UNDERFLOW_ERROR)
    set_row_terms(work, square, fma(residue, screen.residue_weight, error), screen.slack)


def score_bytes(screen: Any, layout: Any, place: Any, work: Any) -> None:
    words, places = (len(layout.origin) + 3) >> 2, len(screen.points)
    scale = load(work.lanes, SCALE, LANES)
    for begin in range(0, 1 if VNNI else words, _SEGMENT):
        end, at = min(words, begin + _SEGMENT), begin // _SEGMENT * places + place
        dot_bytes(
            work.codes, screen.points, place, begin, end, screen.starts, at, work.words, LANES
        )
        for p in range(PANEL):
            product = convert(whole_total(load(work.words, (1 + p) * LANES, LANES)), np.float32)
            if begin == 0:
                before = splat(item(screen.facts, place + p), LANES)
            else:
                before = load(work.scores, (place + p) * LANES, LANES)
            scaled = product * item(screen.facts, SCALES * places + place + p)
            store(work.scores, (place + p) * LANES, fma(scaled, scale, before))
