"""The sum-by-label reduction, which is all that the silhouette needs.

Rows are sorted by cluster, and a task measures a *strip* of them against later rows. A strip inside
one cluster also sums down its columns, so each such pair is measured once. Clusters too small to
fill tiles come last, and their strips are measured against all of them.
"""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from fastcluster_engine.kernels.cpu import pool
from fastcluster_engine.kernels.cpu.gaps import EUCLIDEAN
from fastcluster_engine.kernels.cpu.pairs.tiles import (
    Frame,
    across,
    careful_square,
    expand,
    filled,
    lanes_of,
    measure,
    pack_lane,
    pack_row,
)
from fastcluster_engine.kernels.cpu.scratch import round_up
from fastcluster_engine.kernels.cpu.simd import (
    bits,
    fma,
    item,
    lowest_bit,
    put,
    sqrt,
    store,
    total,
)
from fastcluster_engine.kernels.cpu.target import LANES, PANEL
from fastcluster_engine.kernels.jit import inlined, kernel

_CHUNK = 6 * PANEL
"""Points packed at a time. With their column sums and a tile they fit the first-level cache."""
_TALLEST = 1024
"""Rows in a strip: enough to repay packing every point about the strip's own origin."""
_STRIP_CYCLES = 4e8
"""Keeps Ctrl-C answered when rows are many or wide."""
_SMALL = 2 * LANES
"""A cluster with fewer rows wastes more on empty lanes than symmetry saves."""


class _Strip(NamedTuple):
    start: int
    stop: int
    first_point: int
    pure: bool


@inlined
def _close(
    clusters: tuple[np.ndarray, ...], point: int, first: int, count: int, sums: Any, out: Any
) -> None:
    """Hand over, and clear, the sums of `count` rows over the cluster that ends with `point`."""
    (ends, sizes), (own, other) = clusters, out
    share = 1 / item(sizes, point)
    for i in range(count):
        mine, mean = item(ends, first + i) == point, item(sums, i) * share
        put(own, first + i, item(sums, i) if mine else item(own, first + i))
        put(other, first + i, min(item(other, first + i), np.inf if mine else mean))
        put(sums, i, 0.0)


@kernel
def _sum_strip(
    frame: Frame,
    values: np.ndarray,
    clusters: tuple[np.ndarray, np.ndarray],
    strip: _Strip,
    scratch: tuple[np.ndarray, ...],
    out: tuple[np.ndarray, np.ndarray],
    columns: np.ndarray,
) -> None:
    """Set the strip's rows of `out`, and `columns` to each point's sum over the strip.

    `clusters` holds, for each row, the last row of its cluster and the cluster's size. `out` gets
    the sum over the row's own cluster, and the least mean over another, among the points met.
    """
    tiles, tile_norms, present, sums, packed, norms, down, panel, along = scratch
    lanes, root, height = lanes_of(tiles), frame.metric == EUCLIDEAN, strip.stop - strip.start
    unscale = 1 / frame.scale if root else 1 / frame.scale**2
    for i in range(-(-height // lanes) * lanes):
        row = min(strip.start + i, strip.stop - 1)
        norm = pack_lane(frame, values, row, tiles[i // lanes], i % lanes)
        put(tile_norms, i, norm if i < height else 2 * norm + 1)  # Empty lanes stay positive.
        put(present, i, i < height)
        put(sums, i, 0.0)
    for first in range(strip.first_point, len(values), _CHUNK):
        count = min(_CHUNK, len(values) - first)
        for p in range(count):
            put(norms, p, pack_row(frame, values, first + p, packed, p))
            store(down, p * lanes, filled(down, 0.0))
        for top in range(0, height, lanes):
            tile, run, rows = tiles[top // lanes], filled(down, 0.0), min(lanes, height - top)
            own_norms, weights = across(tile_norms, top), across(present, top)
            for base in range(0, count, PANEL):
                measure(frame, tile, packed, base, panel)
                for p in range(base, min(base + PANEL, count)):
                    gaps = across(panel, (p - base) * lanes)
                    if frame.expanded:
                        gaps, trusted = expand(frame, gaps, own_norms + item(norms, p))
                        doubtful = ~bits(trusted) & ((1 << rows) - 1)
                        if doubtful:
                            store(along, 0, gaps)
                            while doubtful:
                                lane = lowest_bit(doubtful)
                                row = strip.start + top + lane
                                square = careful_square(values, row, values, first + p)
                                put(along, lane, square * frame.scale**2)
                                doubtful &= doubtful - 1
                            gaps = across(along, 0)
                    gaps = sqrt(gaps) if root else gaps
                    store(down, p * lanes, fma(gaps, weights, across(down, p * lanes)))
                    run += gaps
                    last = item(clusters[0], first + p) == first + p
                    if last or p == count - 1:
                        store(along, 0, run)
                        run = filled(down, 0.0)
                        for i in range(lanes):
                            put(sums, top + i, item(sums, top + i) + item(along, i) * unscale)
                        if last:
                            _close(clusters, first + p, strip.start + top, rows, sums[top:], out)
        for p in range(count):
            put(columns, first + p, total(across(down, p * lanes)) * unscale)


def _strips(sizes: np.ndarray, tallest: int) -> list[_Strip]:
    def cut(start: int, stop: int) -> list[tuple[int, int]]:
        step = round_up(-(-(stop - start) // -(-(stop - start) // tallest)), LANES)
        return [(at, min(at + step, stop)) for at in range(start, stop, step)]

    edges, n = [0, *np.cumsum(sizes[sizes >= _SMALL]).tolist()], int(sizes.sum())
    pure = [_Strip(a, b, a, True) for span in pairwise(edges) for a, b in cut(*span)]
    mixed = cut(edges[-1], n) if edges[-1] < n else []
    return pure + [_Strip(a, b, edges[-1], False) for a, b in mixed]


def mean_distances(
    values: np.ndarray, labels: np.ndarray, metric: int, dtype: np.dtype, threads: int
) -> tuple[np.ndarray, np.ndarray]:
    """`PairKernels.mean_distances`."""
    (n, d), counts = values.shape, np.bincount(labels)
    order = np.lexsort((labels, counts[labels] < _SMALL))
    counts = counts[np.argsort(counts < _SMALL, kind="stable")]
    values, sizes = values[order], np.repeat(counts, counts)
    ends, reach = np.repeat(np.cumsum(counts) - 1, counts), values.max() - values.min()
    own, other, carried, earlier = np.zeros(n), np.full(n, np.inf), np.zeros(n), np.zeros(n)

    def task(_: Any, index: int, __: int) -> np.ndarray:
        strip, columns = strips[index], np.empty(n)
        frame = Frame.around(values, np.arange(strip.start, strip.stop), metric, dtype).if_within(
            reach
        )
        lanes, height = frame.lanes, round_up(strip.stop - strip.start, frame.lanes)
        rows = frame.empty(height // lanes, d, lanes), frame.empty(height), frame.empty(height)
        points = frame.empty(_CHUNK, d), frame.empty(_CHUNK), frame.empty(_CHUNK, lanes)
        scratch = *rows, np.empty(height), *points, frame.empty(PANEL, lanes), frame.empty(lanes)
        _sum_strip(frame, values, (ends, sizes), strip, scratch, (own, other), columns)
        return columns

    tallest = min(_TALLEST, n // 8, _STRIP_CYCLES / (n * Frame.direct(metric, d).cost))
    strips = _strips(counts, round_up(int(tallest) + 1, LANES))
    outside = np.full(n, np.inf)
    for first in range(0, len(strips), wave := 16 * threads):
        cuts = [(index, index) for index in range(len(strips))[first : first + wave]]
        for (index, _), columns in zip(cuts, pool.run(task, cuts, threads), strict=True):
            if (strip := strips[index]).pure:
                carried[strip.stop :] += columns[strip.stop :]
                earlier[strip.start : strip.stop] = carried[strip.start : strip.stop]
                if ends[strip.start] == strip.stop - 1:
                    later = slice(strip.stop, n)
                    outside[later] = np.minimum(outside[later], carried[later] / sizes[strip.start])
                    carried[later] = 0
    results = np.empty((2, n))
    results[:, order] = (own + earlier) / np.maximum(sizes - 1, 1), np.minimum(other, outside)
    return results[0], results[1]
