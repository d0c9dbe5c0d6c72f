"""What a block keeps between steps, and the centres in the forms that `assign` reads."""

from dataclasses import dataclass

import numpy as np

from fastcluster_engine.kernels.cpu.distance.argmin_scratch import band_tiles
from fastcluster_engine.kernels.cpu.distance.layout import PointLayout
from fastcluster_engine.kernels.cpu.distance.quantised_rows import NO_CACHE
from fastcluster_engine.kernels.cpu.distance.screens import (
    Screens,
    pair_cost,
    row_cost,
)
from fastcluster_engine.kernels.cpu.kmeans.assign import AssignArgs, lay_out_scratch
from fastcluster_engine.kernels.cpu.kmeans.bounds import Bounds
from fastcluster_engine.kernels.cpu.kmeans.drifts import drift_table
from fastcluster_engine.kernels.cpu.kmeans.plan import AssignCounters, AssignPlan
from fastcluster_engine.kernels.cpu.kmeans.sums import SharedSums
from fastcluster_engine.kernels.cpu.rows.prepared import DenseRows
from fastcluster_engine.kernels.protocol.distance import Centres
from fastcluster_engine.kernels.runtime.arena import aligned, arena_per_worker, round_up
from fastcluster_engine.kernels.runtime.target import LANES

_NO_LIMITS, _NO_DRIFTS = np.empty((0, 0, 0), np.float32), np.empty((0, 0), np.float32)


@dataclass(slots=True)
class ScreenedCentres:
    """Centres, packed for a plan's screens."""

    plan: AssignPlan
    screens: Screens
    drifts: np.ndarray


def packed(centres: Centres, plan: AssignPlan) -> ScreenedCentres:
    if not isinstance(centres.packed, ScreenedCentres) or centres.packed.plan is not plan:
        values, previous = centres.values, centres.previous
        drifts = _NO_DRIFTS if previous is None else drift_table(plan, values, previous)
        centres.packed = ScreenedCentres(plan, Screens(values, plan.layout), drifts)
    return centres.packed


@dataclass(slots=True)
class AssignState:
    """Implements `LloydState`."""

    plan: AssignPlan
    layout: PointLayout
    """The one whose groups the bounds are for."""
    labels: np.ndarray
    bounds: Bounds
    cache: np.ndarray
    """The quantised rows, where the plan keeps them."""
    cached_for: type | None = None
    """The screen for which `cache` has been filled."""
    steps: int = 0
    unpruned: float = 1.0
    """The share of rows that survived their bounds in the last step."""
    moved: int = 0

    @classmethod
    def new(cls, plan: AssignPlan, n: int, bounded: bool) -> "AssignState":
        labels, limits = np.empty(round_up(n, LANES), np.int32), _NO_LIMITS
        if bounded:
            labels[:n], labels[n:] = -1, 0
            limits = aligned((len(labels) // LANES, len(plan.layout.edges), LANES), np.float32)
        return cls(plan, plan.layout, labels[:n], Bounds(labels, limits), NO_CACHE)


def assign_args(
    rows: DenseRows,
    centres: Centres,
    state: AssignState,
    shared: SharedSums,
    cache: np.ndarray = NO_CACHE,
    filled: bool = False,
) -> AssignArgs:
    """What `assign` needs under the plan's screen. Given a `cache`, only for its rows."""
    screen, cached = state.plan.screen, filled and len(cache) > 0
    layout, pack, width = state.layout, packed(centres, state.plan), rows.shape[1]
    places, groups = len(layout.order), len(layout.edges) - 1
    tiles = band_tiles(points := pack.screens[screen])
    costs = row_cost(screen, rows, cached), places / groups * pair_cost(screen, width)
    return AssignArgs(
        source=rows.source,
        centres=centres.values,
        layout=layout,
        screen=points,
        drifts=pack.drifts,
        bounds=state.bounds,
        cache=cache,
        cached=cached,
        fresh=state.steps == 0,
        costs=costs,
        shared=shared,
        memory=arena_per_worker(len(shared.memory), lay_out_scratch, width, places, groups, tiles),
        band_tiles=tiles,
        counters=np.zeros(len(AssignCounters._fields), np.int64),
    )
