"""The sum-by-label reducer, which is all that the silhouette needs.

Rows are sorted by cluster, and a task measures a *strip* of them against later rows. A strip inside
one cluster also sums down its columns, so each such pair is measured once. Clusters too small to
fill tiles come last, and their strips are measured against all of them.

Where bounds leave each row only a few rival clusters, a strip meets just its own cluster and the
rows that have it for a rival.
"""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from fastcluster_engine.kernels.cpu.distance.measure import (
    across,
    careful_square,
    expand,
    filled,
    lanes_of,
    measure,
    pack_lane,
    pack_row,
)
from fastcluster_engine.kernels.cpu.distance.silhouette_pruning import find_rivals
from fastcluster_engine.kernels.generic.exact_distance import EUCLIDEAN
from fastcluster_engine.kernels.generic.pair_packing import PairPacking
from fastcluster_engine.kernels.runtime.arena import round_up
from fastcluster_engine.kernels.runtime.jit import inlined, kernel
from fastcluster_engine.kernels.runtime.parallel import parallel_reduce
from fastcluster_engine.kernels.runtime.simd import (
    bits,
    fma,
    item,
    lowest_bit,
    put,
    sqrt,
    store,
    total,
)
from fastcluster_engine.kernels.runtime.target import LANES, PANEL

_CHUNK = 6 * PANEL
"""Points packed at a time. With their column sums and a tile they fit the first-level cache."""
_TALLEST = 1024
"""Rows in a strip: enough to repay packing every point about the strip's own origin."""
_SHORTEST = 128
"""Rows in a strip that repay setting it up."""
_MIN_EXPANDED_CYCLES = 500_000
"""Cycles of direct distances from which expanding them pays."""
_STRIP_CYCLES = 4e8
"""Keeps Ctrl-C answered when rows are many or wide."""
_SMALL = 2 * LANES
"""A cluster with fewer rows wastes more on empty lanes than symmetry saves."""


class _Strip(NamedTuple):
    start: int
    stop: int
    first: int
    """With `end`, the rows that it meets in its own cluster, or among the small ones."""
    end: int
    cluster: int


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
    packing: PairPacking,
    values: np.ndarray,
    clusters: tuple[np.ndarray, np.ndarray],
    strip: _Strip,
    met: tuple[np.ndarray, int],
    scratch: tuple[np.ndarray, ...],
    out: tuple[np.ndarray, np.ndarray],
    columns: np.ndarray,
) -> None:
    """Set the strip's rows of `out`, and `columns` to each point's sum over the strip.

    `clusters` holds, for each row, the last row of its cluster and the cluster's size. `met` is the
    points, and how many come first in runs that end their clusters. Among those, `out` gets the sum
    over the row's own cluster, and the least mean over another.
    """
    points, whole = met
    tiles, tile_norms, present, sums, packed, norms, down, panel, along = scratch
    lanes, root, height = lanes_of(tiles), packing.metric == EUCLIDEAN, strip.stop - strip.start
    unscale = 1 / packing.scale if root else 1 / packing.scale**2
    for i in range(-(-height // lanes) * lanes):
        row = min(strip.start + i, strip.stop - 1)
        norm = pack_lane(packing, values, row, tiles[i // lanes], i % lanes)
        put(tile_norms, i, norm if i < height else 2 * norm + 1)  # Empty lanes stay positive.
        put(present, i, i < height)
        put(sums, i, 0.0)
    for first in range(0, len(points), _CHUNK):
        count = min(_CHUNK, len(points) - first)
        for p in range(count):
            put(norms, p, pack_row(packing, values, item(points, first + p), packed, p))
            store(down, p * lanes, filled(down, 0.0))
        for top in range(0, height, lanes):
            tile, run, rows = tiles[top // lanes], filled(down, 0.0), min(lanes, height - top)
            own_norms, weights = across(tile_norms, top), across(present, top)
            for base in range(0, count, PANEL):
                measure(packing, tile, packed, base, panel)
                for p in range(base, min(base + PANEL, count)):
                    distances, point = across(panel, (p - base) * lanes), item(points, first + p)
                    if packing.expanded:
                        distances, trusted = expand(packing, distances, own_norms + item(norms, p))
                        doubtful = ~bits(trusted) & ((1 << rows) - 1)
                        if doubtful:
                            store(along, 0, distances)
                            while doubtful:
                                lane = lowest_bit(doubtful)
                                row = strip.start + top + lane
                                square = careful_square(values, row, values, point)
                                put(along, lane, square * packing.scale**2)
                                doubtful &= doubtful - 1
                            distances = across(along, 0)
                    distances = sqrt(distances) if root else distances
                    store(down, p * lanes, fma(distances, weights, across(down, p * lanes)))
                    run += distances
                    last = item(clusters[0], point) == point and first + p < whole
                    if last or p == count - 1:
                        store(along, 0, run)
                        run = filled(down, 0.0)
                        for i in range(lanes):
                            put(sums, top + i, item(sums, top + i) + item(along, i) * unscale)
                        if last:
                            _close(clusters, point, strip.start + top, rows, sums[top:], out)
        for p in range(count):
            put(columns, first + p, total(across(down, p * lanes)) * unscale)


def _strips(sizes: np.ndarray, large: int, tallest: int) -> list[_Strip]:
    """Those of the first `large` clusters, and then of the rest together."""
    edges = [0, *sizes[:large].cumsum().tolist(), int(sizes.sum())]
    strips = []
    for cluster, (start, stop) in enumerate(pairwise(edges)):
        if start < stop:
            step = round_up(-(-(stop - start) // -(-(stop - start) // tallest)), LANES)
            for at in range(start, stop, step):
                first = at if cluster < large else start
                strips.append(_Strip(at, min(at + step, stop), first, stop, cluster))
    return strips


def _scratch(packing: PairPacking, height: int) -> tuple[np.ndarray, ...]:
    d, lanes, height = len(packing.origin), packing.lanes, round_up(height, packing.lanes)
    rows = packing.empty(height // lanes, d, lanes), packing.empty(height), packing.empty(height)
    points = packing.empty(_CHUNK, d), packing.empty(_CHUNK), packing.empty(_CHUNK, lanes)
    return *rows, np.empty(height), *points, packing.empty(PANEL, lanes), packing.empty(lanes)


def mean_distances(
    values: np.ndarray, labels: np.ndarray, metric: int, dtype: np.dtype, threads: int
) -> tuple[np.ndarray, np.ndarray]:
    """`PairKernels.mean_distances`."""
    (n, d), counts = values.shape, np.bincount(labels)
    order = np.lexsort((labels, counts[labels] < _SMALL))
    counts = counts[np.argsort(counts < _SMALL, kind="stable")]
    values, numbers = values.take(order, axis=0), np.arange(n)
    clusters = (counts.cumsum() - 1).repeat(counts), counts.repeat(counts)
    own, other = np.zeros(n), np.full(n, np.inf)
    direct, reach = PairPacking.direct(metric, d), values.max() - values.min()
    rivals = find_rivals(values, counts, threads) if metric == EUCLIDEAN else None
    large = len(counts) if rivals else int(np.count_nonzero(counts >= _SMALL))
    tallest = min(_TALLEST, max(n // 8, _SHORTEST), _STRIP_CYCLES / (n * direct.cost))
    strips = _strips(counts, large, round_up(int(tallest) + 1, LANES))

    def outsiders(strip: _Strip) -> Any:
        return rivals[strip.cluster] if rivals else slice(strip.end, n)

    def task(_: Any, index: int, __: int) -> np.ndarray:
        strip, packing = strips[index], direct
        if n * n * direct.cost > _MIN_EXPANDED_CYCLES:
            members = numbers[strip.start : strip.stop]
            packing = PairPacking.around(values, members, metric, dtype).if_within(reach)
        points = np.concatenate((numbers[strip.first : strip.end], numbers[outsiders(strip)]))
        whole, columns = strip.end - strip.first if rivals else len(points), np.empty(len(points))
        scratch = _scratch(packing, strip.stop - strip.start)
        _sum_strip(
            packing, values, clusters, strip, (points, whole), scratch, (own, other), columns
        )
        return columns

    earlier, outside, carried = np.zeros(n), np.full(n, np.inf), 0.0
    for first in range(0, len(strips), wave := 16 * threads):
        cuts = [(index, index) for index in range(len(strips))[first : first + wave]]
        for (index, _), columns in zip(cuts, parallel_reduce(task, cuts, threads), strict=True):
            if (strip := strips[index]).cluster < large:
                start, stop, _, end, cluster = strip
                earlier[stop:end] += columns[stop - start : end - start]
                carried = carried + columns[end - start :]
                if stop == end:
                    means, carried = carried / counts[cluster], 0.0
                    outside[outsiders(strip)] = np.minimum(outside[outsiders(strip)], means)
    results = np.empty((2, n))
    results[:, order] = (own + earlier) / np.maximum(clusters[1] - 1, 1), np.minimum(other, outside)
    return results[0], results[1]
