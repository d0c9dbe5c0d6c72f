"""What a block keeps between steps, and the centres in the forms that `assign` reads."""

from dataclasses import dataclass

import numpy as np

from fastcluster_engine.kernels.cpu.distance.ahead import NOT_STORED, stored_rows
from fastcluster_engine.kernels.cpu.distance.argmin_scratch import band_tiles
from fastcluster_engine.kernels.cpu.distance.layout import PointLayout
from fastcluster_engine.kernels.cpu.distance.quantised_rows import NO_CACHE
from fastcluster_engine.kernels.cpu.distance.screens import Screens, pair_cost, row_cost
from fastcluster_engine.kernels.cpu.kmeans.assign import AssignArgs, lay_out_scratch
from fastcluster_engine.kernels.cpu.kmeans.bounds import Bounds
from fastcluster_engine.kernels.cpu.kmeans.choice import movers_overhead
from fastcluster_engine.kernels.cpu.kmeans.drifts import drift_table, drifts_of
from fastcluster_engine.kernels.cpu.kmeans.movers import choose_movers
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
    """The `drift_table`, in which movers stand still."""
    movers: Screens | None = None
    movers_drifts: np.ndarray | None = None


def packed(rows: DenseRows, centres: Centres, state: "AssignState") -> ScreenedCentres:
    """The centres for the state's plan. The first block to ask chooses the movers for all."""
    plan, values = state.plan, centres.values
    if isinstance(centres.packed, ScreenedCentres) and centres.packed.plan is plan:
        return centres.packed
    pack = ScreenedCentres(plan, Screens(values, plan.layout), _NO_DRIFTS)
    if centres.previous is not None:
        drifts = drifts_of(plan.layout, values, centres.previous)
        places = movers_overhead(plan, rows) if state.steps else None
        if places and (movers := choose_movers(plan.layout, drifts, state.bounds, places)):
            numbers, own = movers.order[movers.order >= 0], np.zeros_like(drifts)
            own[numbers], drifts[numbers] = drifts[numbers], 0
            pack.movers, pack.movers_drifts = Screens(values, movers), own[:, None]
        pack.drifts = drift_table(plan, values, drifts)
    centres.packed = pack
    return pack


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
    layout, pack, width = state.layout, packed(rows, centres, state), rows.shape[1]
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
        stored=stored_rows(rows.source, cache if cached else None) if tiles == 1 else NOT_STORED,
        fresh=state.steps == 0,
        costs=costs,
        shared=shared,
        memory=arena_per_worker(len(shared.memory), lay_out_scratch, width, places, groups, tiles),
        band_tiles=tiles,
        counters=np.zeros(len(AssignCounters._fields), np.int64),
    )


def movers_args(job: AssignArgs, pack: ScreenedCentres) -> AssignArgs | None:
    """What `meet_movers` needs before this call of `assign`, if there are movers."""
    if pack.movers is None or pack.movers_drifts is None or job.fresh:
        return None
    screen = pack.movers[type(job.screen)]
    return job._replace(
        layout=pack.movers.layout,
        screen=screen,
        drifts=pack.movers_drifts,
        band_tiles=band_tiles(screen),
    )
