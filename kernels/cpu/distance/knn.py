"""Exact k nearest neighbours by brute force: the cheapest screen that suits the rows, or none."""

import math

import numpy as np

from fastcluster_engine.kernels.cpu.distance.layout import PointLayout
from fastcluster_engine.kernels.cpu.distance.screen_f32 import Float32Points, pack_floats
from fastcluster_engine.kernels.cpu.distance.screen_i8 import Int8Points
from fastcluster_engine.kernels.cpu.distance.screens import (
    ScreenPoints,
    may_pay,
    pair_cost,
    quantised,
    recheck_cost,
)
from fastcluster_engine.kernels.cpu.distance.top_k import ADMISSION_CYCLES, Effort, top_k
from fastcluster_engine.kernels.cpu.distance.top_k_direct import top_k_direct
from fastcluster_engine.kernels.cpu.rows.prepared import DenseRows
from fastcluster_engine.kernels.generic.pair_frame import DIRECT_MAX_WIDTH, Frame, scattered
from fastcluster_engine.kernels.protocol.pairs import Metric, Points
from fastcluster_engine.kernels.runtime.target import LANES

_PROBE_QUERIES = 4 * LANES
"""A screen is first tried on this many queries, spread over all of them."""


def knn(
    queries: Points, points: Points, metric: Metric, k: int, sign: float, threads: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each query's `k` least keys (see `top_k`), and the numbers of their points."""
    n, m, width = len(queries.numbers), len(points.numbers), queries.values.shape[1]
    points, (keys, found) = points.only(scattered(points.numbers)), _empty_lists(n, k)
    if metric != Metric.SQUARED or width <= DIRECT_MAX_WIDTH or not n:
        top_k_direct(queries, points, metric, sign, (keys, found), threads)
        return keys, found
    rows = DenseRows(queries.values)
    layout = PointLayout.of(DenseRows(points.values).frame, points.numbers, len(points.values))
    floats = pack_floats(layout, points.values, threads)

    def search(chosen: np.ndarray, screen: ScreenPoints) -> Effort:
        asked, out = queries.only(queries.numbers[chosen]), _empty_lists(chosen.sum(), k)
        effort = top_k(rows, asked, points, layout, screen, sign, out, threads)
        keys[chosen], found[chosen] = out
        return effort

    probe = np.zeros(n, bool)
    probe[:: -(-n // _PROBE_QUERIES)] = True
    # Each screen, with what a pair would cost under the next choice.
    ladder: list[tuple[type, float]] = [(Float32Points, Frame.direct(metric, width).cost)]
    if may_pay(Int8Points, rows, n, m, False):
        ladder.insert(0, (Int8Points, pair_cost(Float32Points, width)))
    for kind, next_cost in ladder:
        effort = search(probe, screen := quantised(kind, layout, floats))
        if probe.all():
            return keys, found
        saving = m * (next_cost - pair_cost(kind, width))
        if _cost_of_doubts(effort, int(probe.sum()), m, k, rows) < saving:
            search(~probe, screen)
            return keys, found
    top_k_direct(queries, points, metric, sign, (keys, found), threads)
    return keys, found


def _cost_of_doubts(effort: Effort, n: int, m: int, k: int, rows: DenseRows) -> float:
    """The cycles that each of `n` queries lost beside a screen with no error.

    That would admit about k (1 + ln(m / k)) of `m` points in random order, and recheck k.
    """
    admitted = effort.admitted / n - k * (1 + math.log(max(1, m / k)))
    rechecked = effort.rechecked / n - k
    return max(0, admitted) * ADMISSION_CYCLES + max(0, rechecked) * recheck_cost(rows)


def _empty_lists(n: int, k: int) -> tuple[np.ndarray, np.ndarray]:
    return np.full((n, k), np.inf), np.full((n, k), -1, np.int32)
