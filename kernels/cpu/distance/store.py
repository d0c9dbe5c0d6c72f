"""The store reducer: every distance between rows and points."""

import math
from typing import Any

import numpy as np

from fastcluster_engine.kernels.cpu.distance.measure import (
    across,
    careful_square,
    expand,
    lanes_of,
    measure,
    pack_lane,
    pack_row,
    store_first,
)
from fastcluster_engine.kernels.cpu.rows.prepared import DenseRows, read_cost
from fastcluster_engine.kernels.cpu.rows.row_reader import read_rows
from fastcluster_engine.kernels.generic.exact_distance import EUCLIDEAN, SQUARED
from fastcluster_engine.kernels.generic.pair_packing import PairPacking
from fastcluster_engine.kernels.runtime import pool
from fastcluster_engine.kernels.runtime.arena import aligned
from fastcluster_engine.kernels.runtime.jit import kernel
from fastcluster_engine.kernels.runtime.parallel import parallel_reduce
from fastcluster_engine.kernels.runtime.simd import bits, item, lowest_bit, put, sqrt
from fastcluster_engine.kernels.runtime.target import DOUBLES, PANEL

_BATCH = 2 * math.lcm(PANEL, DOUBLES)
"""Rows that meet each tile of points while it is in the cache."""


@kernel
def _pack(packing: PairPacking, points: np.ndarray, tiles: np.ndarray, norms: np.ndarray) -> None:
    lanes = lanes_of(tiles)
    for k in range(len(norms)):
        row = min(k, len(points) - 1)
        put(norms, k, pack_lane(packing, points, row, tiles[k // lanes], k % lanes))


@kernel
def _store(
    packing: PairPacking,
    source: np.ndarray,
    start: int,
    stop: int,
    model: tuple[np.ndarray, np.ndarray, np.ndarray],
    scratch: tuple[np.ndarray, ...],
    out: np.ndarray,
) -> None:
    """Fill `out[start:stop]`. Points have the lanes, so that a row's results are adjacent."""
    points, tiles, point_norms = model
    numbers, batch, packed, norms, panel = scratch
    k, lanes, root = len(points), lanes_of(tiles), packing.metric == EUCLIDEAN
    unscale = 1 / packing.scale if root else 1 / packing.scale**2
    for first in range(start, stop, _BATCH):
        count = min(_BATCH, stop - first)
        for i in range(_BATCH):
            put(numbers, i, min(first + i, stop - 1))
        read_rows(source, numbers, 0, count, batch)
        if packing.expanded:
            for i in range(count):
                put(norms, i, pack_row(packing, batch, i, packed, i))
        for t in range(len(tiles)):
            present = min(lanes, k - t * lanes)
            for base in range(0, count, PANEL):
                measure(packing, tiles[t], packed, base, panel)
                for i in range(base, min(base + PANEL, count)):
                    squares, doubtful = across(panel, (i - base) * lanes), 0
                    if packing.expanded:
                        both = across(point_norms, t * lanes) + item(norms, i)
                        squares, trusted = expand(packing, squares, both)
                        doubtful = ~bits(trusted) & ((1 << present) - 1)
                    at = (first + i) * k + t * lanes
                    store_first(out, at, (sqrt(squares) if root else squares) * unscale, present)
                    while doubtful:
                        lane = lowest_bit(doubtful)
                        square = careful_square(batch, i, points, t * lanes + lane)
                        put(out, at + lane, math.sqrt(square) if root else square)
                        doubtful &= doubtful - 1


def distance_matrix(
    rows: DenseRows, points: np.ndarray, dtype: np.dtype, root: bool, threads: int
) -> np.ndarray:
    """`PairKernels.distance_matrix`."""
    (n, d), k, source = rows.shape, len(points), rows.source
    points, metric = np.require(points, np.float64, ["C", "A", "W"]), EUCLIDEAN if root else SQUARED
    packing = PairPacking.around(points, np.arange(k), metric, dtype).if_undoable()
    tiles = packing.empty(-(-k // packing.lanes), d, packing.lanes)
    norms, out = packing.empty(len(tiles) * packing.lanes), np.empty((n, k), dtype)
    _pack(packing, points, tiles, norms)

    def scratch() -> tuple[Any, ...]:
        batch = aligned((_BATCH, d), np.float64)
        packed = packing.empty(_BATCH, d) if packing.expanded else batch
        panel = packing.empty(PANEL, packing.lanes)
        return np.empty(_BATCH, np.int64), batch, packed, packing.empty(_BATCH), panel

    parallel_reduce(
        lambda own, *cut: _store(packing, source, *cut, (points, tiles, norms), own, out),
        pool.spans(n, read_cost(d) + len(norms) * (packing.cost + 1), threads, _BATCH),
        threads,
        scratch,
    )
    return out
