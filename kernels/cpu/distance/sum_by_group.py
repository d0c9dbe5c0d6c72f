"""The reducer by group on both sides: the matrix that average and complete linkage merge on.

A lane stands for a group, and a *stack* of tiles holds the first, second, ... members of the same
groups, so that nothing is ever summed across lanes.
"""

from typing import Any

import numpy as np

from fastcluster_engine.kernels.cpu.distance.measure import (
    across,
    filled,
    measure,
    pack_lane,
    store_first,
)
from fastcluster_engine.kernels.generic.exact_distance import EUCLIDEAN
from fastcluster_engine.kernels.generic.pair_packing import PairPacking
from fastcluster_engine.kernels.runtime import pool
from fastcluster_engine.kernels.runtime.jit import kernel
from fastcluster_engine.kernels.runtime.parallel import parallel_reduce
from fastcluster_engine.kernels.runtime.simd import fma, item, maximum, put, sqrt, store
from fastcluster_engine.kernels.runtime.target import FLOATS, PANEL

_BAND = 2 * FLOATS
"""Rows of the matrix that are written side by side."""


@kernel
def _stack(
    packing: PairPacking, groups: Any, stacks: np.ndarray, tiles: np.ndarray, out: Any
) -> None:
    """Fill `tiles`, and `out` with their shares. A short group repeats a member, with no share."""
    values, starts, shares = groups
    for s in range(len(stacks) - 1):
        for t in range(stacks[s], stacks[s + 1]):
            for lane in range(FLOATS):
                g = min(s * FLOATS + lane, len(starts) - 2)
                row = min(starts[g] + t - stacks[s], starts[g + 1] - 1)
                pack_lane(packing, values, row, tiles[t], lane)
                out[t, lane] = shares[row] if row == starts[g] + t - stacks[s] else 0.0


@kernel
def _fill(
    packing: PairPacking,
    groups: Any,
    stacked: Any,
    greatest: bool,
    start: int,
    stop: int,
    scratch: tuple[np.ndarray, np.ndarray],
    out: np.ndarray,
) -> None:
    """Fill the rows `start:stop` of `out` up to the diagonal, and their mirror image.

    `start` is a multiple of `_BAND`, and the values have PANEL - 1 rows of padding.
    """
    values, starts, shares = groups
    stacks, tiles, tile_shares = stacked
    panel, folded = scratch
    m, root = len(out), packing.metric == EUCLIDEAN and not greatest
    for top in range(start, stop, _BAND):
        bottom = min(top + _BAND, stop)
        first, count = starts[top], starts[bottom] - starts[top]
        for s in range(-(-bottom // FLOATS)):
            for p in range(count + PANEL):
                store(folded, p * FLOATS, filled(folded, 0.0))
            for t in range(stacks[s], stacks[s + 1]):
                tile, weights = tiles[t], across(tile_shares, t * FLOATS)
                for base in range(0, count, PANEL):
                    measure(packing, tile, values, first + base, panel)
                    for p in range(PANEL):
                        distances, at = across(panel, p * FLOATS), (base + p) * FLOATS
                        distances = sqrt(distances) if root else distances
                        so_far = across(folded, at)
                        both = (
                            maximum(distances, so_far)
                            if greatest
                            else fma(distances, weights, so_far)
                        )
                        store(folded, at, both)
            for g in range(top, bottom):
                entry = filled(folded, 0.0)
                for row in range(item(starts, g), item(starts, g + 1)):
                    part = across(folded, (row - first) * FLOATS)
                    entry = maximum(part, entry) if greatest else fma(part, shares[row], entry)
                entry = sqrt(entry) if greatest and packing.metric == EUCLIDEAN else entry
                store_first(out, g * m + s * FLOATS, entry, m - s * FLOATS)
                store(folded, (g - top) * FLOATS, entry)
            for column in range(s * FLOATS, min(s * FLOATS + FLOATS, bottom)):
                for g in range(max(top, column + 1), bottom):
                    put(out, column * m + g, item(folded, (g - top - s) * FLOATS + column))
        for g in range(top, bottom):  # Later stacks overwrote part of this band's own mirror image.
            for column in range(top, g):
                put(out, column * m + g, item(out, g * m + column))


def group_distances(
    values: np.ndarray, starts: np.ndarray, shares: np.ndarray | None, metric: int, threads: int
) -> np.ndarray:
    """`PairKernels.group_distances`."""
    (n, d), m = values.shape, len(starts) - 1
    packing, sizes = PairPacking.direct(metric, d), np.diff(starts)
    padded = np.concatenate((values, np.zeros((PANEL, d))))
    groups = padded, starts, np.ones(n) if shares is None else shares
    stacks = np.append(0, np.cumsum(np.maximum.reduceat(sizes, np.arange(0, m, FLOATS))))
    stacked = stacks, packing.empty(stacks[-1], d, FLOATS), packing.empty(stacks[-1], FLOATS)
    _stack(packing, groups, *stacked)
    out, tallest = np.empty((m, m)), int(np.add.reduceat(sizes, np.arange(0, m, _BAND)).max())
    parallel_reduce(
        lambda own, start, stop: _fill(
            packing, groups, stacked, shares is None, start, stop, own, out
        ),
        pool.spans(m, n * n / m * (packing.cost + 2), threads, _BAND),
        threads,
        lambda: (packing.empty(PANEL, FLOATS), packing.empty(tallest + PANEL, FLOATS)),
    )
    return out
