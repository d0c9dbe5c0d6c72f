"""The float32 screen.

A screen splits a lower bound on half the squared distance into the row's LOW = |x|^2 / 2 - e(x) and
a score |c|^2 / 2 - e(c) - x.c. Half the deciding distance is at most 2 (e(x) + e(c)) above their sum.

Here e(v) = slack * |v|^2 + TINY. With u = 2^-24, rounding x and c to float32 moves half the squared
distance by at most 2u (|x|^2 + |c|^2); the d steps of the score add at most (d + 1) u (|c|^2 +
|x|^2 / 2), since |x||c| <= (|x|^2 + |c|^2) / 2; those of |x|^2 / 2 add d u |x|^2 / 2. The rest of
`slack` covers the few operations that compare scores, and the deciding distance's own rounding.
TINY covers underflow. Nothing overflows, because vectors beyond WILD are not screened.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastcluster_engine.kernels.cpu.kmeans.plan import Layout
from fastcluster_engine.kernels.cpu.kmeans.work import ERROR, LOW, Work, code_words
from fastcluster_engine.kernels.cpu.panels import dot_floats
from fastcluster_engine.kernels.cpu.simd import fma, item, load, put, splat, store, total, where
from fastcluster_engine.kernels.cpu.source import ROW_BYTES, read_tile
from fastcluster_engine.kernels.cpu.target import DOUBLES, LANES
from fastcluster_engine.kernels.jit import inlined, kernel, part

TINY = 2.0**-90
WILD = 2.0**76
"""A row whose squared length is not below this has an infinite error: every centre is rechecked."""
FAR = 16 * WILD
"""A centre beyond this is so far from every other row that 2 * WILD is a lower bound for it."""

_FOLLOWED = 4096
"""Two tiles within this many bytes are fetched early enough by the hardware."""

# Rows of `Floats.facts`.
TERMS, ERRORS, DRIFTS, GROUP_DRIFTS = range(4)
SCALES = 2
"""The row in which the integer screens have each place's scale instead."""


class Floats(NamedTuple):
    """Centres for the float32 screen."""

    points: np.ndarray
    """(places, padded width): minus each centre, in the frame."""
    facts: np.ndarray
    """(4, places): |c|^2 / 2 - e(c) by place; e(c) and the distance moved by centre; the most that
    any centre moved by group."""
    slack: float


def pack_floats(layout: Layout, centres: np.ndarray, previous: np.ndarray | None) -> Floats:
    places, width = len(layout.order), centres.shape[1]
    points = np.zeros((places, 4 * code_words(width)), np.float32)
    facts, slack = np.zeros((4, places), np.float32), math.expm1((width + 16) * 2.0**-24)
    _pack(layout, centres, centres if previous is None else previous, points, facts, slack)
    return Floats(points, facts, slack)


def length_ratio(layout: Layout, squares: np.ndarray) -> float:
    """A typical centre's length over a typical row's, within reason."""
    typical = np.partition(squares, len(squares) // 2)[len(squares) // 2]
    return min(max(math.sqrt(typical) / layout.length, 0.125), 8.0)


def loosened(layout: Layout, floats: Floats, extra: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """The facts of an integer screen, whose e(c) is greater by `extra` at each place."""
    facts, real = floats.facts[:3].copy(), layout.order >= 0
    facts[TERMS] -= extra
    facts[ERRORS, layout.order[real]] += extra[real]
    facts[SCALES] = scales
    return facts


@part
def squared_gap(a: np.ndarray, at: int, b: np.ndarray, to: int, width: int) -> float:
    """The squared distance of two runs of float64, to rounding."""
    sums, whole = splat(0.0, DOUBLES), width & -DOUBLES
    for j in range(0, whole, DOUBLES):
        gap = load(a, at + j, DOUBLES) - load(b, to + j, DOUBLES)
        sums = fma(gap, gap, sums)
    rest = total(sums)
    for j in range(whole, width):
        step = item(a, at + j) - item(b, to + j)
        rest += step * step
    return rest


@kernel
def _pack(
    layout: Layout,
    centres: np.ndarray,
    previous: np.ndarray,
    points: np.ndarray,
    facts: np.ndarray,
    slack: float,
) -> None:
    (places, stride), width, scale = points.shape, centres.shape[1], layout.scale
    for place in range(places):
        c = item(layout.order, place)
        if c < 0:
            put(facts, place, np.inf)
            continue
        square = squared_gap(centres, c * width, layout.origin, 0, width) * scale * scale
        error = slack * square + TINY
        if square < FAR:
            for j in range(width):
                moved = item(layout.origin, j) - item(centres, c * width + j)
                put(points, place * stride + j, moved * scale)
        put(facts, place, square / 2 - error if square < FAR else 2 * WILD)
        put(facts, ERRORS * places + c, error if square < FAR else np.inf)
        gap = squared_gap(centres, c * width, previous, c * width, width)
        drift = math.sqrt(gap * scale * scale + TINY) * (1 + 2.0**-22)
        put(facts, DRIFTS * places + c, drift)
        at = GROUP_DRIFTS * places + item(layout.group, c)
        put(facts, at, drift if drift > item(facts, at) else item(facts, at))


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
def set_row_terms(work: Work, square: Any, error: Any) -> None:
    store(work.lanes, LOW, where(square < WILD, square * 0.5 - error, -np.inf))
    store(work.lanes, ERROR, where(square < WILD, error, np.inf))


def load_floats(
    screen: Any, source: Any, layout: Any, cache: Any, cached: Any, work: Any, at: Any, end: Any
) -> None:
    square = read_next(source, layout, work, at, end)
    set_row_terms(work, square, fma(square, screen.slack, TINY))


def score_floats(screen: Any, width: Any, place: Any, work: Any) -> None:
    dot_floats(
        work.tile, screen.points, place, 0, width, screen.facts, place, work.scores, place * LANES
    )
