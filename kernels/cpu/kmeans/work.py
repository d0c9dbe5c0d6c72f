"""A thread's scratch for searching tiles of rows."""

from typing import NamedTuple

import numpy as np

from fastcluster_engine.kernels.cpu.scratch import aligned, round_up
from fastcluster_engine.kernels.cpu.target import DOUBLES, LANES, PANEL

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


def code_words(width: int) -> int:
    """The int32 words that hold a row in bytes, in whole 4 x 4 transposes."""
    return round_up(width, 16) // 4


def make_work(rows: int, width: int, places: int, groups: int) -> Work:
    chunk = min(round_up(rows, LANES), CHUNK)
    pairs = QUEUED + places * LANES + DOUBLES
    shapes = 4 * code_words(width), 2 * code_words(width) + 4, places, 6, 1 + PANEL, 2 * groups + 2
    memory, parts = aligned((sum(shapes), LANES), np.float32), []
    for size in shapes:
        part, memory = memory[:size], memory[size:]
        parts.append(part)
    tile, codes, scores, lanes, words, lows = parts
    return Work(
        np.zeros(chunk + LANES, np.int64),
        np.empty(chunk, np.int32),
        np.empty((2, chunk), np.int64),
        tile,
        codes.view(np.int32),
        scores,
        lanes,
        words.view(np.int32),
        lows,
        np.empty(max(places + 1, BINS), np.int64),
        np.empty(QUEUED + LANES, np.int64),
        np.empty(QUEUED + LANES, np.int32),
        np.empty(QUEUED + LANES),
        np.empty(pairs, np.int64),
        np.empty(pairs, np.int32),
        np.empty(pairs, np.uint8),
        np.empty(pairs),
    )
