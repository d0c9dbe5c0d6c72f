"""Running `sweep` over a block."""

import numpy as np

from fastcluster_engine.kernels.cpu.distance.screen_f32 import Floats
from fastcluster_engine.kernels.cpu.distance.screen_i8 import Bytes
from fastcluster_engine.kernels.cpu.distance.shift_scale import Frame
from fastcluster_engine.kernels.cpu.kmeans.assign import sweep
from fastcluster_engine.kernels.cpu.kmeans.choice import (
    cache_for,
    drop,
    full_cost,
    reconsider,
    saving,
    step_cost,
    unsettled,
)
from fastcluster_engine.kernels.cpu.kmeans.plan import Plan, Tally, make_layout
from fastcluster_engine.kernels.cpu.kmeans.state import NO_CACHE, State, make_job
from fastcluster_engine.kernels.cpu.kmeans.sums import Books, close_books, make_books, move_rows
from fastcluster_engine.kernels.cpu.rows.prepared import DenseRows
from fastcluster_engine.kernels.fixed_point import FixedPoint
from fastcluster_engine.kernels.protocol.kmeans import Centres, Sums
from fastcluster_engine.kernels.runtime import spin_scheduler
from fastcluster_engine.kernels.runtime.target import LANES

_PROBE, _GROWTH = 8 * LANES, 16
"""The 8-bit screen is tried on so many rows, and then on so many times more."""
_REGROUPING, _HOPELESS = 2, 0.98
"""Starting centres say little of where they will settle. If bounds still spare next to nothing at
this step, nothing is lost by grouping them afresh."""
_NO_SUMS = Sums(np.empty((0, 0, 1), np.int64), FixedPoint(np.empty(0), 0, 0))


def label(
    rows: DenseRows,
    centres: Centres,
    state: State,
    threads: int,
    sums: Sums = _NO_SUMS,
    weights: np.ndarray | None = None,
) -> None:
    """Bring `state`, and `sums` if it keeps bounds, up to date with `centres`."""
    plan, (n, width) = state.plan, rows.shape
    if state.steps == _REGROUPING and state.unpruned > _HOPELESS:
        _regroup(plan, centres)
    if state.layout is not plan.layout:
        state.layout, state.bounds.limits[:, 1:] = plan.layout, 0
    seats = spin_scheduler.seats_for(n, step_cost(plan, width, state.unpruned), threads)
    books = make_books(sums, weights, n, seats)
    if books.copies or seats == 1 or sums is _NO_SUMS:
        unpruned, moved = _sweep_all(rows, centres, state, books)
        close_books(books)
    else:  # Seats cannot share sums, so these take a second pass.
        before = state.labels[: n if state.steps else 0].copy()
        unpruned, moved = _sweep_all(rows, centres, state, make_books(_NO_SUMS, None, n, seats))
        move_rows(rows, weights, before, state.labels, sums, threads)
    state.steps, state.unpruned = state.steps + 1, min(1.0, unpruned / n)
    reconsider(plan, state.steps, state.unpruned, moved, state.moved)
    state.moved = moved


def may_change(state: State) -> bool:
    """Whether a later step may take other groups or another screen."""
    regrouping = state.steps <= _REGROUPING and len(state.layout.edges) > 2
    return regrouping or unsettled(state.plan, state.unpruned)


def _regroup(plan: Plan, centres: Centres) -> None:
    """Group the centres as they now lie, once for all blocks."""
    old = plan.layout
    if len(old.edges) > 2 and centres.packed is None:
        frame = Frame(old.origin, old.scale, old.length)
        plan.layout = make_layout(frame, centres.values, len(old.edges) - 1)


def _sweep_all(rows: DenseRows, centres: Centres, state: State, books: Books) -> tuple[int, int]:
    """Return how many rows survived their bounds, and moved. Drop a screen that does not pay."""
    plan, (n, width), fresh = state.plan, rows.shape, state.steps == 0
    cost, filled = full_cost(plan, width), plan.cached and state.rounded_for is plan.screen
    if not filled:
        state.cache = cache_for(plan, rows) if plan.cached else NO_CACHE
    # Starting centres are rows, which leave more in doubt than means do: allow for some loss.
    start, unpruned, moved, saved = 0, 0, 0, _PROBE * cost / 2 if fresh else 0.0
    while start < n:
        cache = state.cache if start < len(state.cache) else NO_CACHE
        job, stop = make_job(rows, centres, state, books, cache, filled), len(cache) or n
        if fresh and plan.screen is Bytes:
            stop = min(stop, max(_PROBE, _GROWTH * start))
        spin_scheduler.run(sweep, job, range(start, stop), cost, len(books.memory), LANES)
        tally = Tally(*job.tally.tolist())
        start, unpruned, moved = stop, unpruned + tally.unpruned, moved + tally.moved
        if plan.screen is not Floats and (saved := saved + saving(plan, rows, tally)) < 0:
            drop(plan)
            state.cache, saved = NO_CACHE, 0.0
    state.rounded_for = plan.screen if plan.cached else None
    return unpruned, moved
