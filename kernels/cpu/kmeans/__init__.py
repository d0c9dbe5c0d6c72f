"""k-means on the CPU."""

from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np

from fastcluster_engine.kernels.cpu.distance.radius import Found, deal, find_closer
from fastcluster_engine.kernels.cpu.distance.scratch import work_memory
from fastcluster_engine.kernels.cpu.distance.screen_f32 import Float32Points
from fastcluster_engine.kernels.cpu.distance.screens import pair_cost
from fastcluster_engine.kernels.cpu.kmeans.choice import make_plan
from fastcluster_engine.kernels.cpu.kmeans.draw import draw_run
from fastcluster_engine.kernels.cpu.kmeans.labelling import label
from fastcluster_engine.kernels.cpu.kmeans.means import find_means
from fastcluster_engine.kernels.cpu.kmeans.plan import Plan
from fastcluster_engine.kernels.cpu.kmeans.rounds import run_rounds
from fastcluster_engine.kernels.cpu.kmeans.state import Packed, State, packed
from fastcluster_engine.kernels.cpu.kmeans.sums import move_rows
from fastcluster_engine.kernels.cpu.rows.prepared import CpuRows, DenseRows, read_cost
from fastcluster_engine.kernels.protocol.kmeans import (
    Centres,
    Draw,
    LloydState,
    Means,
    Pairs,
    Rounds,
    Sums,
)
from fastcluster_engine.kernels.runtime import pool
from fastcluster_engine.kernels.runtime.parallel import parallel_reduce
from fastcluster_engine.kernels.runtime.target import LANES

_WORTH_DRAWING = 2**17
"""Rows that are worth a thread."""
_PAIRS_AT_ONCE = 2**15


def _plan_for(rows: DenseRows, centres: Centres, room: int = 0) -> Plan:
    """The plan that other blocks have used for these centres, or else a new one."""
    if isinstance(centres.packed, Packed) and centres.packed.plan.room == room:
        return centres.packed.plan
    return make_plan(rows, centres.values, room)


class CpuKMeans(CpuRows):
    """Implements `KMeansKernels`."""

    def nearest(self, rows: DenseRows, centres: Centres) -> np.ndarray:
        state = State.new(_plan_for(rows, centres), rows.shape[0], bounded=False)
        label(rows, centres, state, self.threads)
        return state.labels

    def distances(self, rows: DenseRows, centres: Centres, labels: np.ndarray) -> np.ndarray:
        return self.distances_from(rows, centres.values, labels)

    def rounded_distances(
        self, rows: DenseRows, centres: Centres, labels: np.ndarray
    ) -> np.ndarray:
        return self.distances_from(rows, centres.values, labels, roughly=True)

    def lloyd(
        self,
        rows: DenseRows,
        weights: np.ndarray | None,
        centres: Centres,
        sums: Sums,
        state: LloydState | None,
        room: int,
    ) -> LloydState:
        if not isinstance(state, State):
            state = State.new(_plan_for(rows, centres, room), rows.shape[0], bounded=True)
        label(rows, centres, state, self.threads, sums, weights)
        return state

    def repeat(
        self,
        rows: DenseRows,
        weights: np.ndarray | None,
        centres: Centres,
        sums: Sums,
        state: LloydState,
        rounds: Rounds,
    ) -> tuple[Centres, int]:
        if not isinstance(state, State):  # Sparse rows.
            return centres, 0
        return run_rounds(rows, weights, centres, sums, state, rounds, self.threads)

    def add_rows(
        self, rows: DenseRows, weights: np.ndarray | None, labels: np.ndarray, sums: Sums
    ) -> None:
        move_rows(rows, weights, labels[:0], labels, sums, self.threads)

    def means(self, sums: Sums, before: np.ndarray, unit: bool) -> Means:
        centres, (k, width) = np.empty_like(before), before.shape
        given = sums.words, sums.scale.factors, 2.0**sums.scale.bits, before, unit, centres
        cuts = pool.even_spans(k, 2 * read_cost(width))
        if len(cuts) == 1:
            return Means(centres, *find_means(*given, 0, k))
        parts = parallel_reduce(
            lambda _, start, stop: find_means(*given, start, stop), cuts, self.threads
        )
        shifts, empty = zip(*parts, strict=True)
        return Means(centres, sum(shifts), sum(empty))

    def radius_neighbours(self, rows: DenseRows, centres: Centres, limits: np.ndarray) -> Pairs:
        (n, width), k = rows.shape, len(centres.values)
        pack = packed(centres, _plan_for(rows, centres))
        layout, room = pack.plan.layout, k * LANES + min(n * k, _PAIRS_AT_ONCE)
        given = rows.source, centres.values, layout, pack.floats, limits

        def task(memory: np.ndarray, start: int, stop: int) -> list[tuple[Found, int]]:
            lists = []
            while start < stop:
                found = np.empty(room, np.int32), np.empty(room, np.int32), np.empty(room)
                start, count = find_closer(*given, memory, found, start, stop)
                lists.append((found, count))
            return lists

        cuts = pool.spans(
            n, 4 * read_cost(width) + k * pair_cost(Float32Points, width), self.threads, LANES
        )
        parts = parallel_reduce(
            task, cuts, self.threads, lambda: work_memory(1, width, len(layout.order), 0)
        )
        lists, starts = [found for part in parts for found in part], np.zeros(k + 1, np.int64)
        for found, count in lists:
            deal(found, count, starts[1:], found[1][:0], found[2])
        ends = np.cumsum(starts, out=starts).copy()
        numbers, distances = np.empty(starts[-1], np.int32), np.empty(starts[-1])
        for found, count in lists:
            deal(found, count, ends, numbers, distances)
        return Pairs(starts, numbers, distances)

    def draw(self, scores: np.ndarray, first: int, key: int | None, size: int) -> Draw:
        def task(_: Any, start: int, stop: int) -> Draw:
            return draw_run(scores[start:stop], first + start, key, size)

        parts = max(1, min(self.threads, len(scores) // max(_WORTH_DRAWING, 8 * size)))
        edges = [len(scores) * part // parts for part in range(parts + 1)]
        return reduce(Draw.merge, parallel_reduce(task, list(pairwise(edges)), self.threads))
