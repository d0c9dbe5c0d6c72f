"""Running `assign` over a block."""

import numpy as np

from fastcluster_engine.kernels.cpu.distance.quantised_rows import NO_CACHE
from fastcluster_engine.kernels.cpu.distance.screen_f32 import Float32Points
from fastcluster_engine.kernels.cpu.distance.screen_i8 import Int8Points
from fastcluster_engine.kernels.cpu.distance.shift_scale import ShiftScale
from fastcluster_engine.kernels.cpu.kmeans.assign import assign
from fastcluster_engine.kernels.cpu.kmeans.choice import (
    cache_for,
    drop,
    full_cost,
    reconsider,
    saving,
    step_cost,
    unsettled,
)
from fastcluster_engine.kernels.cpu.kmeans.movers import meet_movers
from fastcluster_engine.kernels.cpu.kmeans.plan import AssignCounters, AssignPlan, make_layout
from fastcluster_engine.kernels.cpu.kmeans.state import AssignState, assign_args, movers_args
from fastcluster_engine.kernels.cpu.kmeans.sums import (
    SharedSums,
    gather_sums,
    move_rows,
    share_sums,
)
from fastcluster_engine.kernels.cpu.rows.prepared import DenseRows
from fastcluster_engine.kernels.fixed_point import FixedPoint
from fastcluster_engine.kernels.protocol.distance import Centres
from fastcluster_engine.kernels.protocol.kmeans import Sums
from fastcluster_engine.kernels.runtime.parallel import parallel_for
from fastcluster_engine.kernels.runtime.spin_scheduler import worker_count
from fastcluster_engine.kernels.runtime.target import LANES

_PROBE_ROWS, _PROBE_GROWTH = 8 * LANES, 16
"""The int8 screen is tried on 8 tiles of rows, and then on runs that grow 16-fold."""
_REGROUP_STEP, _REGROUP_MIN_UNPRUNED = 2, 0.98
"""Starting centres say little of where they will settle, so they are grouped afresh after two steps
if over 98% of rows still survive. That discards the lower bounds, which were skipping nothing."""
_NO_SUMS = Sums(np.empty((0, 0, 1), np.int64), FixedPoint(np.empty(0), 0, 0))


def label(
    rows: DenseRows,
    centres: Centres,
    state: AssignState,
    threads: int,
    sums: Sums = _NO_SUMS,
    weights: np.ndarray | None = None,
) -> None:
    """Relabel the rows in `state`. Given `sums`, move each row whose label changes between them."""
    plan, (n, width) = state.plan, rows.shape
    if state.steps == _REGROUP_STEP and state.unpruned > _REGROUP_MIN_UNPRUNED:
        _regroup(plan, centres)
    if state.layout is not plan.layout:
        state.layout, state.bounds.limits[:, 1:] = plan.layout, 0
    workers = worker_count(n, step_cost(plan, width, state.unpruned), threads)
    shared = share_sums(sums, weights, n, workers)
    if shared.copies or workers == 1 or sums is _NO_SUMS:
        unpruned, moved = _assign_all(rows, centres, state, shared)
        gather_sums(shared)
    else:  # Workers cannot share sums, so these take a second pass.
        before = state.labels[: n if state.steps else 0].copy()
        unpruned, moved = _assign_all(rows, centres, state, share_sums(_NO_SUMS, None, n, workers))
        move_rows(rows, weights, before, state.labels, sums, threads)
    state.steps, state.unpruned = state.steps + 1, min(1.0, unpruned / n)
    reconsider(plan, state.steps, state.unpruned, moved, state.moved)
    state.moved = moved


def may_change(state: AssignState) -> bool:
    """Whether a later step may take other groups or another screen."""
    regrouping = state.steps <= _REGROUP_STEP and len(state.layout.edges) > 2
    return regrouping or unsettled(state.plan, state.unpruned)


def _regroup(plan: AssignPlan, centres: Centres) -> None:
    """Group the centres as they now lie, once for all blocks."""
    old = plan.layout
    if len(old.edges) > 2 and centres.packed is None:
        shift_scale = ShiftScale(old.origin, old.scale, old.length)
        plan.layout = make_layout(shift_scale, centres.values, len(old.edges) - 1)


def _assign_all(
    rows: DenseRows, centres: Centres, state: AssignState, shared: SharedSums
) -> tuple[int, int]:
    """Return how many rows survived their bounds, and moved. Drop a screen that does not pay."""
    plan, (n, width), fresh = state.plan, rows.shape, state.steps == 0
    workers = len(shared.memory)
    cost, filled = full_cost(plan, width), plan.cached and state.cached_for is plan.screen
    if not filled:
        state.cache = cache_for(plan, rows) if plan.cached else NO_CACHE
    # `saved` starts in credit: starting centres are rows, which leave more in doubt than means do.
    start, unpruned, moved, saved = 0, 0, 0, _PROBE_ROWS * cost / 2 if fresh else 0.0
    while start < n:
        cache = state.cache if start < len(state.cache) else NO_CACHE
        job, stop = assign_args(rows, centres, state, shared, cache, filled), len(cache) or n
        if fresh and plan.screen is Int8Points:
            stop = min(stop, max(_PROBE_ROWS, _PROBE_GROWTH * start))
        if half_step := movers_args(job, centres.packed):
            share = cost * len(half_step.layout.order) / len(job.layout.order)
            parallel_for(meet_movers, range(start, stop), share, workers, LANES, args=half_step)
        parallel_for(assign, range(start, stop), cost, workers, LANES, args=job)
        counters = AssignCounters(*job.counters.tolist())
        start, unpruned, moved = stop, unpruned + counters.unpruned, moved + counters.moved
        if plan.screen is not Float32Points and (saved := saved + saving(plan, rows, counters)) < 0:
            drop(plan)
            state.cache, saved = NO_CACHE, 0.0
    state.cached_for = plan.screen if plan.cached else None
    return unpruned, moved
