"""k-means on the CPU: the distance core's argmin, with bounds before it and sums after it.

labelling  one pass over a block, which drops a screen that does not pay
assign     its kernel: bounds, search and sums, fused a tile at a time
choice     which screen to use, and how many groups of centres
plan       what stays fixed while the centres move
state      what a block keeps between passes
bounds     Yinyang's bounds; drifts has what the centres' moves do to them
movers     the half-step that keeps the centres that moved most from loosening the bounds
sums       fixed-point sums of the rows that moved; means decodes them
draw       priority sampling

short_iterations runs whole iterations in one kernel, for `lloyd_groups`.

A *step* is one pass that labels the rows. A *group* is some neighbouring centres, for which a row
keeps one lower bound. A row *survives*, or is *unpruned*, if its bounds cannot prove its label.
"""

from dataclasses import replace
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np

from fastcluster_engine.kernels.cpu.kmeans.choice import make_plan
from fastcluster_engine.kernels.cpu.kmeans.draw import draw_run
from fastcluster_engine.kernels.cpu.kmeans.labelling import label
from fastcluster_engine.kernels.cpu.kmeans.means import find_means
from fastcluster_engine.kernels.cpu.kmeans.plan import AssignPlan
from fastcluster_engine.kernels.cpu.kmeans.state import AssignState, ScreenedCentres
from fastcluster_engine.kernels.cpu.kmeans.sums import move_rows
from fastcluster_engine.kernels.cpu.rows.prepared import CpuRows, DenseRows, read_cost
from fastcluster_engine.kernels.protocol.distance import LASTING_ROWS, Centres
from fastcluster_engine.kernels.protocol.kmeans import Draw, LloydState, Means, Sums
from fastcluster_engine.kernels.runtime import pool
from fastcluster_engine.kernels.runtime.parallel import parallel_reduce

_WORTH_DRAWING = 2**17
"""Rows that are worth a thread."""


def _plan_for(rows: DenseRows, centres: Centres, cache_bytes_per_row: int = 0) -> AssignPlan:
    """The plan that other blocks have used for these centres, or else a new one."""
    if (
        isinstance(centres.packed, ScreenedCentres)
        and centres.packed.plan.cache_bytes_per_row == cache_bytes_per_row
    ):
        return centres.packed.plan
    if centres.lasting:  # The first rows may be few, or unlike the rest.
        return make_plan(DenseRows(centres.values), centres.values, count=LASTING_ROWS)
    return make_plan(rows, centres.values, cache_bytes_per_row)


def _private(centres: Centres) -> Centres:
    """The same packed points with a plan of their own, which a pass may change."""
    packed = centres.packed
    return Centres(
        centres.values, None, packed and replace(packed, plan=replace(packed.plan)), True
    )


class CpuKMeans(CpuRows):
    """Implements `KMeansKernels`, with `nearest` as the first step of Lloyd's algorithm."""

    def nearest(self, rows: DenseRows, centres: Centres) -> np.ndarray:
        own = _private(centres) if centres.lasting else centres
        state = AssignState.new(_plan_for(rows, own), rows.shape[0], bounded=False)
        label(rows, own, state, self.threads)
        centres.packed = own.packed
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
        cache_bytes_per_row: int,
    ) -> LloydState:
        if not isinstance(state, AssignState):
            plan = _plan_for(rows, centres, cache_bytes_per_row)
            state = AssignState.new(plan, rows.shape[0], bounded=True)
        label(rows, centres, state, self.threads, sums, weights)
        return state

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

    def draw(self, scores: np.ndarray, first: int, key: int | None, size: int) -> Draw:
        def task(_: Any, start: int, stop: int) -> Draw:
            return draw_run(scores[start:stop], first + start, key, size)

        parts = max(1, min(self.threads, len(scores) // max(_WORTH_DRAWING, 8 * size)))
        edges = [len(scores) * part // parts for part in range(parts + 1)]
        return reduce(Draw.merge, parallel_reduce(task, list(pairwise(edges)), self.threads))
