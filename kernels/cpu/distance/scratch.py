"""A thread's scratch for searching tiles of rows."""

from typing import NamedTuple

import numpy as np

from fastcluster_engine.kernels.runtime.arena import (
    arena_array,
    arena_per_worker,
    round_up,
    worker_arena,
)
from fastcluster_engine.kernels.runtime.jit import inlined, jitable
from fastcluster_engine.kernels.runtime.simd import put
from fastcluster_engine.kernels.runtime.target import DOUBLES, LANES, PANEL

CHUNK = 16384
"""Rows whose survivors are sorted together: more give tiles whose rows need the same groups."""

QUEUED = 128
"""Pairs that wait before they are rechecked: enough to hide the fetching of their rows."""

# Rows of `Work.lanes`, as offsets.
LOW, HIGH, ERROR, SCALE, SURE, UPPER = range(0, 6 * LANES, LANES)
BINS = 256
"""Of the survivors' radix sort."""


class Work(NamedTuple):
    """Arrays whose last axis is LANES have a lane for each row of the tile."""

    numbers: np.ndarray
    """The chunk's rows to search, then room for padding."""
    needs: np.ndarray
    """int32: a bit for each group that a row of the chunk must search."""
    keys: np.ndarray
    """(2, chunk): a row's place in the chunk, with the groups that it needs above bit 32."""
    tile: np.ndarray
    codes: np.ndarray
    """The tile rounded to words of four bytes or two shorts, then facts about its rows."""
    scores: np.ndarray
    """(places, LANES): lower bounds on half the squared distance, less the row's LOW."""
    lanes: np.ndarray
    words: np.ndarray
    """int32 lanes: the labels found, then PANEL rows of partial totals."""
    lows: np.ndarray
    """Each group's lowest score, then its lowest but for the winner. Scratch between tiles."""
    hits: np.ndarray
    """int64, for brief lists."""
    doubts: np.ndarray
    """By slot: the rows that wait for a recheck, their labels, and their least distances."""
    winners: np.ndarray
    least: np.ndarray
    pair_rows: np.ndarray
    pair_centres: np.ndarray
    pair_slots: np.ndarray
    pair_distances: np.ndarray


@jitable
def code_words(width: int) -> int:
    """The int32 words that hold a row in bytes, in whole 4 x 4 transposes."""
    return round_up(width, 16) // 4


def work_memory(workers: int, width: int, places: int, groups: int) -> np.ndarray:
    """The bytes in which `open_work` lays out each worker's scratch."""
    return arena_per_worker(workers, _lay_out, width, places, groups)


@inlined
def open_work(memory: np.ndarray, worker: int, width: int, places: int, groups: int) -> Work:
    work, _ = _lay_out(worker_arena(memory, worker), width, places, groups)
    for at in range(width * LANES, work.tile.size):
        put(work.tile, at, 0)
    return work


@jitable
def _lay_out(at: int, width: int, places: int, groups: int) -> tuple[Work, int]:
    words, pairs = code_words(width), QUEUED + places * LANES + DOUBLES
    tile, at = arena_array(at, (4 * words, LANES), np.float32)
    codes, at = arena_array(at, (2 * words + 4, LANES), np.int32)
    scores, at = arena_array(at, (places, LANES), np.float32)
    lanes, at = arena_array(at, (6, LANES), np.float32)
    found, at = arena_array(at, (1 + PANEL, LANES), np.int32)
    lows, at = arena_array(at, (2 * groups + 2, LANES), np.float32)
    hits, at = arena_array(at, (places + BINS,), np.int64)
    doubts, at = arena_array(at, (QUEUED + LANES,), np.int64)
    winners, at = arena_array(at, (QUEUED + LANES,), np.int32)
    least, at = arena_array(at, (QUEUED + LANES,), np.float64)
    numbers, at = arena_array(at, (CHUNK + LANES,), np.int64)
    needs, at = arena_array(at, (CHUNK,), np.int32)
    keys, at = arena_array(at, (2, CHUNK), np.int64)
    rows, at = arena_array(at, (pairs,), np.int64)
    centres, at = arena_array(at, (pairs,), np.int32)
    slots, at = arena_array(at, (pairs,), np.uint8)
    distances, at = arena_array(at, (pairs,), np.float64)
    return Work(
        numbers, needs, keys, tile, codes, scores, lanes, found, lows, hits,
        doubts, winners, least, rows, centres, slots, distances,
    ), at  # fmt: skip
