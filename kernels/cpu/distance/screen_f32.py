"""The float32 screen.

A screen scores a centre as |c|^2 / 2 - e(c) - x.c, which is at most e(x) above its true value and
at most e(x) + 2 e(c) below. So a score more than 2 (e(x) + e(c)) above the best one loses. Adding
the row's LOW or HIGH, which allow for the error in |x|^2 / 2, gives bounds on half the deciding
distance.

Let u = 2^-24, and the slack be about (d + 16) u. The d steps of a score err by at most

    slack * (|c|^2 / 2 + |x||c|), where |x||c| <= (t |x|^2 + |c|^2 / t) / 2

for any t, which is set to a typical |c| / |x|. Rounding x and c to float32 moves half the squared
distance by at most 2u (|x|^2 + |c|^2). REL_ERROR covers that, the operations that compare scores, and the
deciding distance's own rounding. UNDERFLOW_ERROR covers underflow. Nothing overflows, because vectors beyond
MAX_SQNORM are not screened.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastcluster_engine.kernels.cpu.distance.microkernels import dot_few_floats, dot_floats
from fastcluster_engine.kernels.cpu.distance.scratch import ERROR, HIGH, LOW, Work, code_words
from fastcluster_engine.kernels.cpu.distance.shift_scale import squared_gap
from fastcluster_engine.kernels.cpu.kmeans.plan import Layout
from fastcluster_engine.kernels.cpu.rows.row_reader import ROW_BYTES, read_tile
from fastcluster_engine.kernels.runtime.jit import inlined, kernel
from fastcluster_engine.kernels.runtime.simd import fma, item, load, put, splat, store, where
from fastcluster_engine.kernels.runtime.target import LANES, PANEL

REL_ERROR = 8 * 2.0**-24
UNDERFLOW_ERROR = 2.0**-90
MAX_SQNORM = 2.0**76
"""A row whose squared length is not below this has an infinite error: every centre is rechecked."""
MAX_POINT_SQNORM = 16 * MAX_SQNORM
"""A centre beyond this is so far from every other row that 2 * MAX_SQNORM is a lower bound for it."""

_LEAST_RATIO = 1 / 64
_FOLLOWED = 4096
"""Two tiles within this many bytes are fetched early enough by the hardware."""

# Rows of a screen's `facts`. Only the integer screens have SCALES.
TERMS, ERRORS, SCALES = range(3)


class Float32Points(NamedTuple):
    """Centres for the float32 screen."""

    points: np.ndarray
    """(places, padded width): minus each centre, in the frame."""
    facts: np.ndarray
    """(3, places): |c|^2 / 2 - e(c) by place, and e(c) by centre."""
    slack: float
    ratio: float
    """A typical centre's length over a typical row's, within reason."""


def pack_floats(layout: Layout, centres: np.ndarray) -> Float32Points:
    places, width = len(layout.order), centres.shape[1]
    points = np.zeros((places, 4 * code_words(width)), np.float32)
    facts, slack = np.zeros((3, places), np.float32), math.expm1((width + 16) * 2.0**-24)
    ratio = fill_floats(layout, centres, points, facts, slack)
    return Float32Points(points, facts, slack, ratio)


def loosened(
    layout: Layout, floats: Float32Points, extra: np.ndarray, scales: np.ndarray
) -> np.ndarray:
    """The facts of an integer screen, whose e(c) is greater by `extra` at each place."""
    facts, real = floats.facts.copy(), layout.order >= 0
    facts[TERMS] -= extra
    facts[ERRORS, layout.order[real]] += extra[real]
    facts[SCALES] = scales
    return facts


@kernel
def fill_floats(
    layout: Layout,
    centres: np.ndarray,
    points: np.ndarray,
    facts: np.ndarray,
    slack: float,
) -> float:
    """Overwrite the arrays of a `Float32Points`, and return its ratio."""
    (places, stride), (k, width), scale = points.shape, centres.shape, layout.scale
    ratio = _LEAST_RATIO
    for c in range(k):
        length = math.sqrt(squared_gap(centres, c * width, layout.origin, 0, width)) * scale
        ratio += (length / layout.length if length < 2 * layout.length else 2.0) / k
    for place in range(places):
        c = item(layout.order, place)
        if c < 0:
            put(facts, place, np.inf)
            continue
        square = squared_gap(centres, c * width, layout.origin, 0, width) * scale * scale
        error = (slack * (1 + 1 / ratio) / 2 + REL_ERROR) * square + UNDERFLOW_ERROR
        for j in range(width):
            moved = item(layout.origin, j) - item(centres, c * width + j)
            put(points, place * stride + j, moved * scale if square < MAX_POINT_SQNORM else 0.0)
        put(facts, place, square / 2 - error if square < MAX_POINT_SQNORM else 2 * MAX_SQNORM)
        put(facts, ERRORS * places + c, error if square < MAX_POINT_SQNORM else np.inf)
    return ratio


@inlined
def read_next(source: np.ndarray, layout: Layout, work: Work, at: int, end: int) -> Any:
    """Read the tile at `at`, start fetching the next, and return the rows' squared lengths."""
    last = min(end, at + 2 * LANES) - 1
    reach = (item(work.numbers, last) - item(work.numbers, at)) * item(source, ROW_BYTES)
    ahead = not 0 <= reach <= _FOLLOWED
    read_tile(source, work.numbers, at, layout.origin, layout.scale, work.tile, ahead)
    even = odd = splat(np.float32(0), LANES)
    for j in range(0, len(layout.origin), 2):
        x, y = load(work.tile, j * LANES, LANES), load(work.tile, (j + 1) * LANES, LANES)
        even, odd = fma(x, x, even), fma(y, y, odd)
    return even + odd


@inlined
def set_row_terms(work: Work, square: Any, error: Any, slack: float) -> None:
    """From the rows' squared lengths, which are within `slack` of the truth, and their e(x)."""
    store(work.lanes, LOW, where(square < MAX_SQNORM, square * (0.5 - slack / 2) - error, -np.inf))
    store(work.lanes, HIGH, square * (0.5 + slack / 2) - error)
    store(work.lanes, ERROR, where(square < MAX_SQNORM, error, np.inf))


def load_floats(
    screen: Any, source: Any, layout: Any, cache: Any, cached: Any, work: Any, at: Any, end: Any
) -> None:
    square = read_next(source, layout, work, at, end)
    error = fma(
        square, screen.slack * screen.ratio / 2 * (1 + screen.slack) + REL_ERROR, UNDERFLOW_ERROR
    )
    set_row_terms(work, square, error, screen.slack)


@inlined
def is_half_empty(layout: Layout, place: int) -> bool:
    """Whether the second half of a panel is padding."""
    return item(layout.order, place + PANEL // 2) < 0


def score_floats(screen: Any, layout: Any, place: Any, work: Any) -> None:
    tile, points, facts, width = work.tile, screen.points, screen.facts, len(layout.origin)
    if is_half_empty(layout, place):
        dot_few_floats(tile, points, place, 0, width, facts, place, work.scores, place * LANES)
    else:
        dot_floats(tile, points, place, 0, width, facts, place, work.scores, place * LANES)
