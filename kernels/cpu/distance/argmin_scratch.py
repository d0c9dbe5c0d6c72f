"""A worker's scratch for the argmin reducer."""

from typing import Any, NamedTuple

import numpy as np

from fastcluster_engine.kernels.cpu.distance.ahead import Ahead, lay_out_ahead
from fastcluster_engine.kernels.cpu.distance.band import BAND_TILES
from fastcluster_engine.kernels.cpu.distance.tile import Tile, lay_out_tile
from fastcluster_engine.kernels.runtime.arena import arena_array, round_up
from fastcluster_engine.kernels.runtime.jit import jitable
from fastcluster_engine.kernels.runtime.target import DOUBLES, LANES, LINE

QUEUED = 128
"""Pairs that wait before they are rechecked: enough to hide the fetching of their rows."""
assert QUEUED + LANES <= 256, "A pair's slot is a uint8."

_CACHED_BYTES = 2**20
"""Speed knob: points and their scores up to this size stay cached from one tile to the next."""


class ArgminTile(NamedTuple):
    """A tile, and what its scores have shown. Arrays of two axes have a lane for each row."""

    tile: Tile
    ahead: Ahead
    needed: np.ndarray
    """(1,): a bit for each centre group that is to be searched."""
    lows: np.ndarray
    """(3 * groups, LANES): each group's lowest score, second, and lowest but the winner's."""
    leaders: np.ndarray
    """(groups, LANES) int32: the centre that has each group's lowest score."""
    order: np.ndarray
    edges: np.ndarray
    """With `order`, a `PointLayout` of the centres whose scores a band of tiles keeps."""


class Band(NamedTuple):
    """Tiles of one shape. Tile t is `moved(first, t * tile_bytes)`."""

    first: ArgminTile
    tile_bytes: int
    tiles: int
    """One if the centres are few. It then keeps every score, by place."""


class Doubts(NamedTuple):
    """The rows that wait for a recheck. A row's *slot* is its index in the first three arrays."""

    rows: np.ndarray
    winners: np.ndarray
    least: np.ndarray
    pair_rows: np.ndarray
    """With the next three, the waiting pairs: each is a doubtful row and one candidate centre."""
    pair_centres: np.ndarray
    pair_slots: np.ndarray
    pair_distances: np.ndarray
    hits: np.ndarray
    """For `list_hits`."""


def band_tiles(screen: Any) -> int:
    """The tiles that should meet these centres together."""
    places, words = screen.points.shape
    return BAND_TILES if 4 * places * (words + LANES) > _CACHED_BYTES else 1


@jitable
def lay_out_band(at: int, width: int, places: int, groups: int, tiles: int) -> tuple[Band, int]:
    start = round_up(at, LINE)
    tile, at = lay_out_tile(start, width, places)
    ahead, at = lay_out_ahead(at)
    needed, at = arena_array(at, (1,), np.int64)
    lows, at = arena_array(at, (3 * groups, LANES), np.float32)
    leaders, at = arena_array(at, (groups, LANES), np.int32)
    order, at = arena_array(at, (places,), np.int32)
    edges, at = arena_array(at, (groups + 1,), np.int64)
    first = ArgminTile(
        tile=tile, ahead=ahead, needed=needed, lows=lows, leaders=leaders, order=order, edges=edges
    )
    tile_bytes = round_up(at - start, LINE)
    return Band(first=first, tile_bytes=tile_bytes, tiles=tiles), start + tiles * tile_bytes


@jitable
def lay_out_doubts(at: int, places: int) -> tuple[Doubts, int]:
    slots, pairs = QUEUED + LANES, QUEUED + places * LANES + DOUBLES
    rows, at = arena_array(at, (slots,), np.int64)
    winners, at = arena_array(at, (slots,), np.int32)
    least, at = arena_array(at, (slots,), np.float64)
    hits, at = arena_array(at, (places + 1,), np.int64)
    pair_rows, at = arena_array(at, (pairs,), np.int64)
    pair_centres, at = arena_array(at, (pairs,), np.int32)
    pair_slots, at = arena_array(at, (pairs,), np.uint8)
    pair_distances, at = arena_array(at, (pairs,), np.float64)
    doubts = Doubts(
        rows=rows,
        winners=winners,
        least=least,
        pair_rows=pair_rows,
        pair_centres=pair_centres,
        pair_slots=pair_slots,
        pair_distances=pair_distances,
        hits=hits,
    )
    return doubts, at
