"""A tile: LANES query rows as a screen reads them, one in each vector lane."""

from typing import NamedTuple

import numpy as np

from fastcluster_engine.kernels.runtime.arena import arena_array, round_up
from fastcluster_engine.kernels.runtime.jit import inlined, jitable
from fastcluster_engine.kernels.runtime.simd import bits, load, put
from fastcluster_engine.kernels.runtime.target import LANES

# Offsets into `Tile.lanes`. A screen sets LOW, HIGH and ERROR, which `screen_f32` defines, and the
# SCALE of a quantised row. CUTOFF and UPPER belong to the reducer.
LOW, HIGH, ERROR, SCALE, CUTOFF, UPPER = range(0, 6 * LANES, LANES)
ALL_LANES = (1 << LANES) - 1
NUMBERED = 2 * LANES
"""The length of `Tile.numbers`."""


class Tile(NamedTuple):
    """Scratch. The last axis of every array but `numbers` has a lane for each row."""

    numbers: np.ndarray
    """int64: the rows of this tile, then those to prefetch. Both repeat a row to fill up."""
    values: np.ndarray
    """(padded width, LANES) float32: the rows, shifted and scaled."""
    codes: np.ndarray
    """The same, quantised to int32 words of four int8 or two int16; then each row's scale."""
    scores: np.ndarray
    """(points, LANES) float32: lower bounds on half the squared distance, less the row's LOW."""
    lanes: np.ndarray
    """(6, LANES) float32: each row's LOW, HIGH, ERROR, SCALE, CUTOFF and UPPER."""
    words: np.ndarray
    """(LANES,) int32, for the reducer."""


@jitable
def code_words(width: int) -> int:
    """The int32 words that hold a row in int8, in whole 4 x 4 transposes."""
    return round_up(width, 16) // 4


@jitable
def lay_out_tile(at: int, width: int, points: int) -> tuple[Tile, int]:
    """A tile in an arena, with room for the scores of `points`."""
    values, at = arena_array(at, (4 * code_words(width), LANES), np.float32)
    codes, at = arena_array(at, (2 * code_words(width) + 4, LANES), np.int32)
    scores, at = arena_array(at, (points, LANES), np.float32)
    lanes, at = arena_array(at, (6, LANES), np.float32)
    words, at = arena_array(at, (LANES,), np.int32)
    numbers, at = arena_array(at, (NUMBERED,), np.int64)
    tile = Tile(
        numbers=numbers, values=values, codes=codes, scores=scores, lanes=lanes, words=words
    )
    return tile, at


@inlined
def clear_padding(tile: Tile, width: int) -> None:
    """Zero the columns beyond `width`, as must be done once before rows are loaded."""
    for at in range(width * LANES, tile.values.size):
        put(tile.values, at, 0)


@inlined
def list_hits(tile: Tile, begin: int, end: int, lanes: int, hits: np.ndarray) -> int:
    """List the rows `begin:end` of `tile.scores` that are not above CUTOFF in any of these lanes.

    A hit is that row's number above bit 32, and a mask of such lanes below. Returns their count.
    """
    cutoff, count = load(tile.lanes, CUTOFF, LANES), 0
    for at in range(begin, end):  # Without a branch: most have no hit, unpredictably.
        found = lanes & ~bits(load(tile.scores, at * LANES, LANES) > cutoff)
        put(hits, count, at << 32 | found)
        count += found != 0
    return count
