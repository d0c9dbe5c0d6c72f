"""Exact k nearest neighbours by brute force: the cheapest screen that suits the rows, or none.

int8 and then float32 are tried on a probe of the queries. The first whose doubts cost less than it
saves takes the rest, in `top_k`. If neither does, `top_k_direct` measures every pair.
"""

import math

import numpy as np

from fastcluster_engine.kernels.cpu.distance.screen_f32 import Float32Points
from fastcluster_engine.kernels.cpu.distance.screen_i8 import Int8Points
from fastcluster_engine.kernels.cpu.distance.screens import may_pay, pair_cost, recheck_cost
from fastcluster_engine.kernels.cpu.distance.top_k import ADMISSION_CYCLES, Effort, top_k
from fastcluster_engine.kernels.cpu.distance.top_k_direct import top_k_direct
from fastcluster_engine.kernels.cpu.distance.top_k_points import KeyTerms, KnnPoints
from fastcluster_engine.kernels.cpu.rows.prepared import DenseRows
from fastcluster_engine.kernels.generic.pair_packing import DIRECT_MAX_WIDTH, PairPacking, scattered
from fastcluster_engine.kernels.protocol.distance import Metric
from fastcluster_engine.kernels.runtime.target import LANES

_MIN_PROBE_TILES, _PROBE_SHARE = 4, 1 / 100
"""A screen is first tried on these tiles of queries, spread over all of them."""
_MIN_VALUES_PER_NEIGHBOUR, _MANY_QUERIES = 200, 10_000
"""Speed knobs: rechecking a neighbour costs as much as measuring 200 of the points' values. Where
they have fewer for each, a screen can double the time of a large job, such as `KMeans.assign`."""


def knn(
    rows: DenseRows,
    queries: KeyTerms,
    order: np.ndarray,
    points: KnnPoints,
    metric: Metric,
    k: int,
    threads: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Each query's `k` least keys (see `top_k`), and the numbers of their points.

    The queries are searched for in this `order`.
    """
    n, m, width = len(queries.numbers), len(points.key_terms.numbers), rows.shape[1]
    keys, found = _empty_lists(n, k)

    def search(chosen: np.ndarray, kind: type) -> Effort:
        asked = queries._replace(numbers=queries.numbers[chosen])
        out = _empty_lists(len(asked.numbers), k)
        effort = top_k(rows, asked, points, kind, out, threads)
        keys[chosen], found[chosen] = out
        return effort

    tiles = np.zeros(-(-n // LANES), bool)
    tiles[scattered(np.arange(len(tiles)))[: _MIN_PROBE_TILES + int(len(tiles) * _PROBE_SHARE)]] = 1
    probe = tiles.repeat(LANES)[:n]
    few_points = n >= _MANY_QUERIES and m * width < _MIN_VALUES_PER_NEIGHBOUR * k
    for kind, next_cost in [] if few_points else _ladder(rows, metric, n + points.later_queries, m):
        effort, probed = search(order[probe], kind), int(probe.sum())
        if probed == n:
            return keys, found
        scored = effort.scored / probed if kind is Int8Points else m  # Direct search skips nothing.
        if _cost_of_doubts(effort, probed, m, k, rows) < scored * (
            next_cost - pair_cost(kind, width)
        ):
            search(order[~probe], kind)
            return keys, found
    top_k_direct(
        rows, queries, points.table, points.key_terms, metric, points.sign, (keys, found), threads
    )
    return keys, found


def _ladder(rows: DenseRows, metric: Metric, n: int, m: int) -> list[tuple[type, float]]:
    """The screens to try in turn, each with what a pair would cost under the next choice."""
    width = rows.shape[1]
    if metric != Metric.SQUARED or width <= DIRECT_MAX_WIDTH or not (n and m):
        return []
    floats = Float32Points, PairPacking.direct(metric, width).cost
    if may_pay(Int8Points, rows, n, m, False):
        return [(Int8Points, pair_cost(Float32Points, width)), floats]
    return [floats]


def _cost_of_doubts(effort: Effort, n: int, m: int, k: int, rows: DenseRows) -> float:
    """The cycles that each of `n` queries lost to the screen's error.

    With no error, a query would recheck k of `m` points in random order, and a tile would admit
    about c (1 + ln(m / c)) to its reservoir, where c = LANES * k.
    """
    admitted = effort.admitted / n - k * (1 + math.log(max(1, m / (LANES * k))))
    rechecked = effort.rechecked / n - k
    return max(0, admitted) * ADMISSION_CYCLES + max(0, rechecked) * recheck_cost(rows)


def _empty_lists(n: int, k: int) -> tuple[np.ndarray, np.ndarray]:
    return np.full((n, k), np.inf), np.full((n, k), -1, np.int32)
