"""A worker's scratch for the argmin reducer, and for the bounds that k-means keeps around it."""

from typing import NamedTuple

import numpy as np

from fastcluster_engine.kernels.cpu.distance.tile import Tile, clear_padding, lay_out_tile
from fastcluster_engine.kernels.runtime.arena import (
    arena_array,
    arena_per_worker,
    worker_arena,
)
from fastcluster_engine.kernels.runtime.jit import inlined, jitable
from fastcluster_engine.kernels.runtime.target import DOUBLES, LANES

CHUNK = 16384
"""Rows whose survivors are sorted together: more give tiles whose rows need the same groups."""

QUEUED = 128
"""Pairs that wait before they are rechecked: enough to hide the fetching of their rows."""
assert QUEUED + LANES <= 256, "A pair's slot is a uint8."

BINS = 256
"""The buckets of the survivors' radix sort."""


class ArgminScratch(NamedTuple):
    """Arrays whose last axis is LANES have a lane for each row of the tile."""

    tile: Tile
    """It has a score for every place, and the numbers of a chunk's rows."""
    needs: np.ndarray
    """int32: a bit for each group that a row of the chunk must search."""
    keys: np.ndarray
    """(2, chunk): a row's offset in the chunk, with the groups that it needs above bit 32."""
    lows: np.ndarray
    """Each group's lowest score, then its lowest but for the winner. Scratch between tiles."""
    hits: np.ndarray
    """int64, for brief lists."""
    doubts: np.ndarray
    """The rows that wait for a recheck. A row's *slot* is its index here and in the next two."""
    winners: np.ndarray
    least: np.ndarray
    pair_rows: np.ndarray
    """With the next three, the waiting pairs: each is a doubtful row and one candidate centre."""
    pair_centres: np.ndarray
    pair_slots: np.ndarray
    pair_distances: np.ndarray


def scratch_arena(workers: int, width: int, places: int, groups: int) -> np.ndarray:
    """The bytes in which `open_scratch` lays out each worker's scratch."""
    return arena_per_worker(workers, _lay_out, width, places, groups)


@inlined
def open_scratch(
    memory: np.ndarray, worker: int, width: int, places: int, groups: int
) -> ArgminScratch:
    work, _ = _lay_out(worker_arena(memory, worker), width, places, groups)
    clear_padding(work.tile, width)
    return work


@jitable
def _lay_out(at: int, width: int, places: int, groups: int) -> tuple[ArgminScratch, int]:
    pairs = QUEUED + places * LANES + DOUBLES
    tile, at = lay_out_tile(at, width, places, CHUNK)
    lows, at = arena_array(at, (2 * groups + 2, LANES), np.float32)
    hits, at = arena_array(at, (places + BINS,), np.int64)
    doubts, at = arena_array(at, (QUEUED + LANES,), np.int64)
    winners, at = arena_array(at, (QUEUED + LANES,), np.int32)
    least, at = arena_array(at, (QUEUED + LANES,), np.float64)
    needs, at = arena_array(at, (CHUNK,), np.int32)
    keys, at = arena_array(at, (2, CHUNK), np.int64)
    rows, at = arena_array(at, (pairs,), np.int64)
    centres, at = arena_array(at, (pairs,), np.int32)
    slots, at = arena_array(at, (pairs,), np.uint8)
    distances, at = arena_array(at, (pairs,), np.float64)
    work = ArgminScratch(
        tile=tile,
        needs=needs,
        keys=keys,
        lows=lows,
        hits=hits,
        doubts=doubts,
        winners=winners,
        least=least,
        pair_rows=rows,
        pair_centres=centres,
        pair_slots=slots,
        pair_distances=distances,
    )
    return work, at
