"""Skipping points by the triangle inequality.

The points' layout has a group for each *cell*, whose points are in order of falling distance from
its centre. A query at distance D from the centre is at least D - r from a point at distance r. So a
tile that needs nothing beyond some reach meets only the cell's first panels, and often none.
"""

from typing import Any, NamedTuple

import numpy as np

from fastcluster_engine.kernels.cpu.distance.layout import PointLayout
from fastcluster_engine.kernels.cpu.distance.screen_f32 import MAX_SQNORM, Float32Points, pack_f32
from fastcluster_engine.kernels.cpu.distance.screens import load_tile, score_panel
from fastcluster_engine.kernels.cpu.distance.shift_scale import ShiftScale
from fastcluster_engine.kernels.cpu.distance.tile import LOW, Tile
from fastcluster_engine.kernels.runtime.jit import device_function, inlined
from fastcluster_engine.kernels.runtime.simd import (
    item,
    least_lane,
    load,
    maximum,
    minimum,
    splat,
    sqrt,
    store,
)
from fastcluster_engine.kernels.runtime.target import LANES, PANEL

_UP, _DOWN = 1 + 2.0**-18, 1 - 2.0**-18
"""Cover the float32 steps here, and the rounding of the deciding distance."""
_UNDERFLOW = 2.0**-40
"""Above the root of what a screen allows for underflow."""


class Partition(NamedTuple):
    """Centres, and for each row of a table its nearest and their squared distance."""

    centres: np.ndarray
    cells: np.ndarray
    """int32, or -1 for a row that is not among the points."""
    squares: np.ndarray


class Cells(NamedTuple):
    """The centres packed for the float32 screen, with the points' shift and scale."""

    layout: PointLayout
    centres: Float32Points
    radii: np.ndarray
    """For each panel of points, a bound on the scaled distance of its first from their centre."""


def lay_out_cells(
    shift_scale: ShiftScale, numbers: np.ndarray, table_rows: int, partition: Partition | None
) -> tuple[PointLayout, Cells]:
    """The layout of the points with these numbers. With no partition, none is ever skipped."""
    layout = PointLayout.of(shift_scale, numbers, table_rows)
    centres, radii = shift_scale.origin[None], np.full(len(layout.order) // PANEL, np.inf)
    if partition is not None:
        centres, cells, squares = partition
        numbers = numbers[np.argsort(-squares[numbers])]
        numbers = numbers[np.argsort(cells[numbers].astype(np.uint16), kind="stable")]
        sizes = np.bincount(cells[numbers], minlength=len(centres))
        edges = np.append(0, np.cumsum(-(-sizes // PANEL) * PANEL))
        order = np.full(edges[-1], -1, np.int32)
        order[np.arange(len(numbers)) + np.repeat(edges[:-1] - sizes.cumsum() + sizes, sizes)] = (
            numbers
        )
        layout = layout._replace(order=order, edges=edges, group=cells)
        with np.errstate(over="ignore"):
            radii = np.sqrt(squares[order[::PANEL]]) * (shift_scale.scale * _UP) + _UNDERFLOW
    own = PointLayout.of(shift_scale, np.arange(len(centres)), len(centres))
    return layout, Cells(layout=own, centres=pack_f32(own, centres), radii=radii)


@device_function
def measure_centres(
    cells: Cells, source: np.ndarray, no_cache: np.ndarray, tile: Tile, out: np.ndarray
) -> None:
    """Bound from below each numbered row's scaled distance from each centre, in (places, LANES).

    The tile has to be loaded again afterwards.
    """
    if len(cells.layout.group) == 1:
        store(out, 0, splat(np.float32(0), LANES))
        return
    load_tile(cells.centres, source, cells.layout, no_cache, False, tile)
    for place in range(0, len(cells.layout.order), PANEL):
        score_panel(cells.centres, cells.layout, place, tile, 0)
        for p in range(PANEL):
            half = load(tile.scores, p * LANES, LANES) + load(tile.lanes, LOW, LANES)
            square = minimum(maximum(half + half, 0), MAX_SQNORM)  # NaN becomes zero.
            store(out, (place + p) * LANES, sqrt(square) * _DOWN)


@inlined
def reach_of(half_square: Any) -> Any:
    """The scaled distances that these halves of their squares stand for, rounded up."""
    return sqrt(half_square + half_square) * _UP + _UNDERFLOW


@inlined
def end_within_reach(cells: Cells, begin: int, end: int, gaps: Any) -> int:
    """Where a cell's places `begin:end` pass out of every query's reach.

    `gaps` has each query's distance from the centre, less its reach.
    """
    least = least_lane(gaps)
    while begin < end and not item(cells.radii, begin // PANEL) < least:
        begin += PANEL
    return begin
