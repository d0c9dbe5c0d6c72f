"""The three screens behind one interface, and rough costs in cycles for choosing among them.

The costs were fitted on AVX2 and AVX-512, and NEON borrows them. They are speed knobs: no result
depends on the screen.
"""

import numpy as np

from fastcluster_engine.kernels.cpu.distance.layout import PointLayout
from fastcluster_engine.kernels.cpu.distance.microkernels import WHOLE_TOTALS
from fastcluster_engine.kernels.cpu.distance.screen_f32 import (
    Float32Points,
    load_f32,
    pack_f32,
    score_f32,
)
from fastcluster_engine.kernels.cpu.distance.screen_i8 import (
    WIDEST,
    Int8Points,
    i8_words,
    load_i8,
    pack_i8,
    score_i8,
)
from fastcluster_engine.kernels.cpu.distance.screen_i16 import (
    Int16Points,
    i16_words,
    load_i16,
    pack_i16,
    score_i16,
)
from fastcluster_engine.kernels.cpu.rows.prepared import DenseRows
from fastcluster_engine.kernels.runtime.jit import by_type
from fastcluster_engine.kernels.runtime.target import AVX2, DOTPROD, FLOATS, VNNI

PackedPoints = Float32Points | Int16Points | Int8Points
"""Points packed for a screen. The class stands for the screen itself."""
SCREENS: list[type] = [Float32Points, *[Int16Points] * AVX2, *[Int8Points] * (AVX2 or DOTPROD)]
"""Those that this processor has the instructions for."""

load_tile = by_type({Float32Points: load_f32, Int16Points: load_i16, Int8Points: load_i8})
"""`(screen, source, layout, cache, cached, tile)`: load the rows that `tile.numbers` names.

Sets their LOW, HIGH and ERROR. An integer screen reads them from `cache` if they are `cached`, and
otherwise saves them there unless it is empty.
"""
score_panel = by_type({Float32Points: score_f32, Int16Points: score_i16, Int8Points: score_i8})
"""`(screen, layout, place, tile, to)`: score PANEL points from `place`, into `tile.scores[to:]`."""

CACHED_WORDS = {Int8Points: i8_words, Int16Points: i16_words}
"""The int32 words of a quantised row, given its width."""
_SPEEDUP = {
    Float32Points: 1.0,
    Int16Points: 2.0 if VNNI else 1.4,
    Int8Points: 4.0 if WHOLE_TOTALS else 2.5,
}
_LOADING_CYCLES = {Float32Points: 6, Int16Points: 10, Int8Points: 18}
"""To bring one register of values into a tile."""
_PACKING_CYCLES = {Int16Points: 100_000, Int8Points: 500_000}
"""To quantise even a few points."""
_COLUMNS_PER_RECHECK = {Int16Points: 10_000, Int8Points: 2000}
"""Rows of this many more columns leave about one more pair each to be rechecked."""
_MIN_GAIN = 0.1
"""The share of the time that an integer screen must promise to save, to be worth compiling."""
_MIN_WIDTH = 12
_CACHE_BYTES = 2**24
"""Rows up to this size are read again from the processor's cache rather than from memory."""
_BYTES_PER_CYCLE = 5
"""What one core gets from memory."""


class Screens:
    """The rows of a float64 table that a layout places, packed for each screen on first use."""

    def __init__(self, table: np.ndarray, layout: PointLayout, threads: int = 1) -> None:
        self.layout = layout
        self._floats = pack_f32(layout, table, threads)
        self._packed: dict[type, PackedPoints] = {Float32Points: self._floats}

    def __getitem__(self, screen: type) -> PackedPoints:
        if screen not in self._packed:
            pack = pack_i8 if screen is Int8Points else pack_i16
            self._packed[screen] = pack(self.layout, self._floats, len(self.layout.origin))
        return self._packed[screen]


def pair_cost(screen: type, width: int) -> float:
    """To screen one row against one point, at two vector products a cycle."""
    return (width / _SPEEDUP[screen] + (4 if screen is Float32Points else 10)) / (2 * FLOATS)


def row_cost(screen: type, rows: DenseRows, cached: bool) -> float:
    """To bring one row into a tile."""
    n, width = rows.shape
    slowness = (n * rows.row_bytes > _CACHE_BYTES) / _BYTES_PER_CYCLE
    if cached:
        return CACHED_WORDS[screen](width) * (4 / FLOATS + 4 * slowness)
    return width * _LOADING_CYCLES[screen] / FLOATS + rows.row_bytes * slowness


def recheck_cost(rows: DenseRows) -> float:
    """To measure one pair exactly."""
    return 35 + 0.7 * row_cost(Float32Points, rows, False)


def saving_over_float32(
    screen: type, rows: DenseRows, cached: bool, screened: float, pairs: float, rechecked: float
) -> float:
    """What a screen saves on these counts of rows screened, pairs scored and pairs rechecked."""
    width = rows.shape[1]
    products = pair_cost(Float32Points, width) - pair_cost(screen, width)
    loading = row_cost(Float32Points, rows, False) - row_cost(screen, rows, cached)
    return pairs * products + screened * loading - rechecked * recheck_cost(rows)


def may_pay(screen: type, rows: DenseRows, n: int, k: int, cached: bool) -> bool:
    """Whether an integer screen is worth trying for `n` of the rows against `k` points."""
    width = rows.shape[1]
    large = _MIN_WIDTH <= width <= WIDEST and n * k * width > _PACKING_CYCLES[screen]
    if not (large and screen in SCREENS):
        return False
    rechecked = width / _COLUMNS_PER_RECHECK[screen] + (screen is Int8Points) * min(k / 64, 1)
    least = _MIN_GAIN * (row_cost(Float32Points, rows, False) + k * pair_cost(Float32Points, width))
    gain = saving_over_float32(screen, rows, cached, 1, k, rechecked) - least
    return n * gain > _PACKING_CYCLES[screen] + 8 * k * width
