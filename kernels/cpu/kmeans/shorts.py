"""The 16-bit screen: for few centres, where reading the rows is what takes the time.

A vector v becomes whole numbers of length _LENGTH, times a scale. That moves it by at most r|v|,
with r = 0.51 sqrt(d) / _LENGTH, and so moves x.c by at most (2r + r^2)|x||c|. As in `codes`, this
is split between e(x) and e(c). A cached row is its words and its scale, from which its length
follows.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastcluster_engine.kernels.cpu.kmeans.cache import fetch_tile, save_tile
from fastcluster_engine.kernels.cpu.kmeans.floats import (
    FEW,
    SCALES,
    TINY,
    Floats,
    loosened,
    read_next,
    set_row_terms,
)
from fastcluster_engine.kernels.cpu.kmeans.plan import Layout
from fastcluster_engine.kernels.cpu.kmeans.work import SCALE
from fastcluster_engine.kernels.cpu.panels import dot_shorts
from fastcluster_engine.kernels.cpu.simd import (
    convert,
    fma,
    item,
    load,
    maximum,
    minimum,
    reinterpret,
    rint,
    splat,
    sqrt,
    store,
)
from fastcluster_engine.kernels.cpu.target import LANES, PANEL

_LENGTH = 32000.0
"""No value passes int16, and no dot product int32."""
_LEAST_SCALE = 2.0**-62
"""A shorter vector counts as having this scale's length, whose square TINY covers."""


class Shorts(NamedTuple):
    """Centres for the 16-bit screen."""

    points: np.ndarray
    """(places, words) int32."""
    facts: np.ndarray
    starts: np.ndarray
    """Zeros."""
    slack: float
    square_weight: float


def short_words(width: int) -> int:
    """The int32 words of a cached row."""
    return (width + 1) // 2 + 1


def pack_shorts(layout: Layout, floats: Floats, width: int) -> Shorts:
    points = floats.points[:, : width + width % 2].astype(np.float64)
    squares = np.einsum("ij,ij->i", points, points)
    scales = np.maximum(np.sqrt(squares) / _LENGTH, _LEAST_SCALE).astype(np.float32)
    codes = np.rint(points / scales[:, None]).astype(np.int16).view(np.int32)
    rounding = 0.51 * math.sqrt(width) / _LENGTH
    share = (rounding + rounding**2 + FEW) * (1 + floats.slack) ** 2
    facts = loosened(layout, floats, share / floats.ratio * squares, scales)
    weight = share * floats.ratio + FEW
    return Shorts(codes, facts, np.zeros(PANEL, np.int32), floats.slack, weight)


def load_shorts(
    screen: Any, source: Any, layout: Any, cache: Any, cached: Any, work: Any, at: Any, end: Any
) -> None:
    words = screen.points.shape[1]
    if cached:
        fetch_tile(cache, work, at, words + 1, work.codes)
    else:
        length = sqrt(read_next(source, layout, work, at, end))
        scale = maximum(splat(np.float32(_LEAST_SCALE), LANES), length / _LENGTH)  # Keeps NaN.
        inverse = 1.0 / scale
        for j in range(words):
            word = splat(np.int32(0), LANES)
            for i in range(2):
                code = rint(load(work.tile, (2 * j + i) * LANES, LANES) * inverse)
                code = minimum(maximum(code, -32767), 32767)
                word = word | (convert(code, np.int32) & 0xFFFF) << 16 * i
            store(work.codes, j * LANES, word)
        store(work.codes, words * LANES, reinterpret(scale, np.int32))
        save_tile(work, at, cache)
    scale = reinterpret(load(work.codes, words * LANES, LANES), np.float32)
    store(work.lanes, SCALE, scale)
    square = (scale * _LENGTH) * (scale * _LENGTH)
    set_row_terms(work, square, fma(square, screen.square_weight, TINY), screen.slack)


def score_shorts(screen: Any, width: Any, place: Any, work: Any) -> None:
    (places, words), scale = screen.points.shape, load(work.lanes, SCALE, LANES)
    dot_shorts(work.codes, screen.points, place, 0, words, screen.starts, 0, work.words, LANES)
    for p in range(PANEL):
        product = convert(load(work.words, (1 + p) * LANES, LANES), np.float32)
        scaled = product * item(screen.facts, SCALES * places + place + p)
        store(work.scores, (place + p) * LANES, fma(scaled, scale, item(screen.facts, place + p)))
