"""Each row's few clusters of least *key*, or cost plus price. Every backend gives the same bits."""

import operator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fastcluster_engine.algorithms.distances.listed import listed_distances
from fastcluster_engine.algorithms.kmeans.constrained.supplies import host_pieces
from fastcluster_engine.blocks.protocol import Block, Blocks
from fastcluster_engine.kernels.generic.exact_distance import (
    SQUARED,
    accumulate_metric,
    lanewise_enlist,
)
from fastcluster_engine.kernels.protocol.distance import Metric, Points
from fastcluster_engine.kernels.runtime.arena import aligned
from fastcluster_engine.kernels.runtime.jit import kernel
from fastcluster_engine.kernels.runtime.parallel import parallel_for
from fastcluster_engine.kernels.runtime.simd import item, load, put, splat
from fastcluster_engine.kernels.runtime.target import DOUBLES

_DIRECT_CENTRES, _DIRECT_VALUES = 64, 2**14
"""Up to either, in the centres, measuring every pair is faster than a search. Beyond both, the
search saves a quarter of a fit of 20,000 x 128 rows with 500 clusters."""

_LARGEST_PATH = 1e305

_enlist = lanewise_enlist(DOUBLES)


class Candidates(NamedTuple):
    """Clusters listed by row: those of row i are at `starts[i]:starts[i + 1]`."""

    starts: np.ndarray
    clusters: np.ndarray
    """int32."""
    costs: np.ndarray
    """The row's weight times its deciding distance."""

    def cheapest(self, prices: np.ndarray) -> np.ndarray:
        """The place of each row's least key. The lowest cluster wins a tie."""
        places = np.empty(len(self.starts) - 1, np.int64)
        _find_cheapest(self, prices, places)
        return places

    def keys(self, places: np.ndarray, prices: np.ndarray) -> np.ndarray:
        """The keys at these places."""
        return self.costs[places] + prices[self.clusters[places]]

    def joined(self, rows: np.ndarray, more: "Candidates", k: int) -> "Candidates":
        """With any new clusters in `more`, whose lists are for these ascending `rows`."""
        room = len(self.costs) + len(more.costs)
        both = Candidates(np.zeros_like(self.starts), np.empty(room, np.int32), np.empty(room))
        _join(self, rows, more, np.full(k, -1), both)
        return Candidates(
            both.starts, both.clusters[: both.starts[-1]], both.costs[: both.starts[-1]]
        )


@dataclass(frozen=True)
class Costs:
    """What the rows cost at float64 `centres`. Each method is one pass, for ascending `numbers`."""

    blocks: Blocks
    centres: np.ndarray

    def cheapest(self, numbers: np.ndarray, widths: np.ndarray, prices: np.ndarray) -> Candidates:
        """For each row, as many clusters as its width, by rising key."""
        step = partial(_search, numbers=numbers, widths=widths, centres=self.centres, prices=prices)
        clusters, costs = map(
            np.concatenate, zip(*self.blocks.fold(step, operator.add), strict=True)
        )
        return Candidates(np.append(0, widths.cumsum()), clusters, self._checked(costs))

    def at(self, numbers: np.ndarray, clusters: np.ndarray) -> Candidates:
        """One given int32 cluster for each row. A row may be named more than once."""
        step = partial(_price_given, numbers=numbers, clusters=clusters, centres=self.centres)
        costs = np.concatenate(self.blocks.fold(step, operator.add))
        return Candidates(np.arange(len(numbers) + 1), clusters, self._checked(costs))

    def _checked(self, costs: np.ndarray) -> np.ndarray:
        """A path adds a cost for each cluster, and one that overflowed could never be taken."""
        if not costs.max() < _LARGEST_PATH / len(self.centres):
            raise ValueError(
                "Squared distances from the centres would overflow float64. Rescale X."
            )
        return costs


def power_of_two(counts: np.ndarray) -> np.ndarray:
    """The least that each positive count is within."""
    return 1 << np.frexp(counts - 1)[1].astype(np.int64)


def _share(block: Block, numbers: np.ndarray) -> slice:
    """Where the block's rows are among the ascending `numbers`."""
    return slice(*numbers.searchsorted([block.first, block.first + block.rows.shape[0]]))


def _search(
    block: Block, numbers: np.ndarray, widths: np.ndarray, centres: np.ndarray, prices: np.ndarray
) -> list[tuple[np.ndarray, np.ndarray]]:
    share, k = _share(block, numbers), len(centres)
    numbers, widths = numbers[share] - block.first, widths[share]
    starts = widths.cumsum() - widths
    clusters, costs = np.empty(widths.sum(), np.int32), np.empty(widths.sum())
    direct = block.weights is not None or k <= _DIRECT_CENTRES or centres.size <= _DIRECT_VALUES
    for width in np.flatnonzero(np.bincount(widths)).tolist():
        chosen = np.flatnonzero(widths == width)
        for span, values, weights in host_pieces(block, numbers[chosen], width):
            if direct:
                found = _rank_directly(block, values, weights, centres, prices, width)
            else:
                found = _rank_by_search(block, values, centres, prices, width)
            places = starts[chosen[span], None] + np.arange(width)
            clusters[places] = found
            costs[places] = _measure(block, values, weights, centres, found)
    return [(clusters, costs)]


def _rank_by_search(
    block: Block, values: np.ndarray, centres: np.ndarray, prices: np.ndarray, width: int
) -> np.ndarray:
    """Each row's cheapest clusters. `neighbours` adds a point's variance to its distances."""
    others = np.full(len(centres), -1, np.int32)
    points = replace(Points.of(centres), labels=others, variances=prices - prices.min())
    return block.kernels.neighbours(Points.of(values), points, Metric.SQUARED, width)[0]


def _rank_directly(
    block: Block,
    values: np.ndarray,
    weights: np.ndarray | None,
    centres: np.ndarray,
    prices: np.ndarray,
    width: int,
) -> np.ndarray:
    """The same from every pair. A price counts for more with a light row, as no search allows."""
    found = np.empty((len(values), width), np.int32)
    factors = np.ones(len(values)) if weights is None else weights

    def task(start: int, stop: int) -> None:
        tile, lists = aligned((values.shape[1] + 1, DOUBLES), np.float64), (width, DOUBLES)
        scratch = tile, aligned(lists, np.float64), aligned(lists, np.int32)
        run = slice(start, stop)
        _rank_rows(values[run], factors[run], centres, prices, scratch, found[run])

    parallel_for(task, range(len(values)), centres.size / 8, _threads(block), DOUBLES)
    return found


def _threads(block: Block) -> int:
    return getattr(block.kernels, "threads", 1)


def _price_given(
    block: Block, numbers: np.ndarray, clusters: np.ndarray, centres: np.ndarray
) -> list[np.ndarray]:
    share = _share(block, numbers)
    return [
        _measure(block, values, weights, centres, clusters[share][span].reshape(-1, 1)).ravel()
        for span, values, weights in host_pieces(block, numbers[share] - block.first)
    ]


def _measure(
    block: Block,
    values: np.ndarray,
    weights: np.ndarray | None,
    centres: np.ndarray,
    clusters: np.ndarray,
) -> np.ndarray:
    """Each row's cost at each of its `clusters`. A key less a large price would have lost bits."""
    starts = np.arange(len(values) + 1) * clusters.shape[1]
    costs = listed_distances(values, centres, starts, clusters.ravel(), SQUARED, _threads(block))
    costs = costs.reshape(clusters.shape)
    return costs if weights is None else np.multiply(costs, weights[:, None], out=costs)


@kernel
def _rank_rows(
    values: np.ndarray,
    weights: np.ndarray,
    centres: np.ndarray,
    prices: np.ndarray,
    scratch: tuple[np.ndarray, np.ndarray, np.ndarray],
    out: np.ndarray,
) -> None:
    """Rows have the lanes, and meet four centres at once. The tile's last line is their weights."""
    (tile, keys, found), (n, d), k = scratch, values.shape, len(centres)
    for first in range(0, n, DOUBLES):
        for lane in range(DOUBLES):
            row = min(first + lane, n - 1)
            for j in range(d):
                put(tile, j * DOUBLES + lane, item(values, row * d + j))
            put(tile, d * DOUBLES + lane, item(weights, row))
        for at in range(keys.size):
            put(keys, at, np.inf)
            put(found, at, k)
        for a in range(0, k, 4):
            b, c, e = min(a + 1, k - 1), min(a + 2, k - 1), min(a + 3, k - 1)
            to_a = to_b = to_c = to_e = splat(0.0, DOUBLES)
            for j in range(d):
                x = load(tile, j * DOUBLES, DOUBLES)
                to_a = accumulate_metric(SQUARED, to_a, x - item(centres, a * d + j))
                to_b = accumulate_metric(SQUARED, to_b, x - item(centres, b * d + j))
                to_c = accumulate_metric(SQUARED, to_c, x - item(centres, c * d + j))
                to_e = accumulate_metric(SQUARED, to_e, x - item(centres, e * d + j))
            squares, weight = (to_a, to_b, to_c, to_e), load(tile, d * DOUBLES, DOUBLES)
            for i in range(4):
                if a + i < k:
                    _enlist(keys, found, squares[i] * weight + item(prices, a + i), a + i)
        for lane in range(min(DOUBLES, n - first)):
            for rank in range(len(found)):
                out[first + lane, rank] = found[rank, lane]


@kernel
def _find_cheapest(candidates: Candidates, prices: np.ndarray, places: np.ndarray) -> None:
    for row in range(len(places)):
        least, best = np.inf, len(prices)
        for at in range(candidates.starts[row], candidates.starts[row + 1]):
            cluster = candidates.clusters[at]
            key = candidates.costs[at] + prices[cluster]
            if key < least or (key == least and cluster < best):
                least, best, places[row] = key, cluster, at


@kernel
def _join(
    old: Candidates, rows: np.ndarray, more: Candidates, last_row: np.ndarray, both: Candidates
) -> None:
    """`last_row` has, for each cluster, the last row that listed it."""
    end = taken = 0
    for row in range(len(old.starts) - 1):
        first = taken
        while taken < len(rows) and rows[taken] == row:
            taken += 1
        for part, start, stop in (old, row, row + 1), (more, first, taken):
            for at in range(part.starts[start], part.starts[stop]):
                cluster = part.clusters[at]
                if last_row[cluster] != row:
                    last_row[cluster] = row
                    both.clusters[end], both.costs[end] = cluster, part.costs[at]
                    end += 1
        both.starts[row + 1] = end
