"""Running `sweep` over a block, and the state that the block keeps."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fastcluster_engine.kernels.cpu import crew
from fastcluster_engine.kernels.cpu.frame import Frame
from fastcluster_engine.kernels.cpu.kmeans.bounds import Bounds
from fastcluster_engine.kernels.cpu.kmeans.cache import make_cache
from fastcluster_engine.kernels.cpu.kmeans.choice import (
    CACHED_WORDS,
    drop,
    full_cost,
    pair_cost,
    reconsider,
    row_cost,
    saving,
    unsettled,
)
from fastcluster_engine.kernels.cpu.kmeans.codes import Bytes, pack_bytes
from fastcluster_engine.kernels.cpu.kmeans.drifts import drift_table
from fastcluster_engine.kernels.cpu.kmeans.floats import Floats, pack_floats
from fastcluster_engine.kernels.cpu.kmeans.plan import Layout, Plan, make_layout
from fastcluster_engine.kernels.cpu.kmeans.shorts import Shorts, pack_shorts
from fastcluster_engine.kernels.cpu.kmeans.sums import Books, close_books, make_books, move_rows
from fastcluster_engine.kernels.cpu.kmeans.sweep import Job, sweep
from fastcluster_engine.kernels.cpu.kmeans.work import work_memory
from fastcluster_engine.kernels.cpu.rows import DenseRows
from fastcluster_engine.kernels.cpu.scratch import aligned, round_up
from fastcluster_engine.kernels.cpu.target import LANES
from fastcluster_engine.kernels.fixed_point import FixedPoint
from fastcluster_engine.kernels.protocol.kmeans import Centres, Sums

_PROBE = 8 * LANES
"""Rows on which the 8-bit screen is tried before it is given more."""
_GROWTH = 16
"""An untried screen is reviewed again after this many times the rows."""
_REGROUPING, _HOPELESS = 2, 0.98
"""Starting centres say little of where they will settle. If bounds still spare next to nothing at
this step, nothing is lost by grouping them afresh."""
_LOOSENING = 4
"""Cycles that a row takes when its bounds hold."""
_NO_SUMS = Sums(np.empty((0, 0, 1), np.int64), FixedPoint(np.empty(0), 0, 0))
_NO_CACHE, _NO_LIMITS = np.empty((0, 0), np.int32), np.empty((0, 0, 0), np.float32)
_NO_DRIFTS = np.empty((0, 0), np.float32)
_PACKERS: dict[type, Callable[..., Bytes | Shorts]] = {Bytes: pack_bytes, Shorts: pack_shorts}


@dataclass(slots=True)
class Packed:
    """Centres in a plan's frame."""

    plan: Plan
    floats: Floats
    drifts: np.ndarray
    rounded: Bytes | Shorts | None = None


def packed(centres: Centres, plan: Plan) -> Packed:
    if not isinstance(centres.packed, Packed) or centres.packed.plan is not plan:
        values, previous = centres.values, centres.previous
        drifts = _NO_DRIFTS if previous is None else drift_table(plan, values, previous)
        centres.packed = Packed(plan, pack_floats(plan.layout, values), drifts)
    return centres.packed


@dataclass(slots=True)
class State:
    """Implements `LloydState`."""

    plan: Plan
    layout: Layout
    """The one whose groups the bounds are for."""
    labels: np.ndarray
    bounds: Bounds
    cache: np.ndarray
    """The rounded rows, where the plan keeps them."""
    rounded_for: type | None = None
    steps: int = 0
    unpruned: float = 1.0
    """The share of rows that survived their bounds in the last step."""

    @classmethod
    def new(cls, plan: Plan, n: int, bounded: bool) -> "State":
        labels, limits = np.empty(round_up(n, LANES), np.int32), _NO_LIMITS
        if bounded:
            labels[:n], labels[n:] = -1, 0
            limits = aligned((len(labels) // LANES, len(plan.layout.edges), LANES), np.float32)
        return cls(plan, plan.layout, labels[:n], Bounds(labels, limits), _NO_CACHE)

    def cost(self, rows: DenseRows) -> float:
        """The cycles of the next step, if it is like the last."""
        n, width = rows.shape
        return n * (_LOOSENING + self.unpruned * full_cost(self.plan, width))

    def may_change(self) -> bool:
        """Whether a later step may take other groups or another screen."""
        regrouping = self.steps <= _REGROUPING and len(self.layout.edges) > 2
        return regrouping or unsettled(self.plan, self.unpruned)


def regroup(plan: Plan, centres: Centres) -> None:
    """Group the centres as they now lie, once for all blocks."""
    old = plan.layout
    if len(old.edges) > 2 and centres.packed is None:
        frame = Frame(old.origin, old.scale, old.length)
        plan.layout = make_layout(frame, centres.values, len(old.edges) - 1)


def label(
    rows: DenseRows,
    centres: Centres,
    state: State,
    threads: int,
    sums: Sums = _NO_SUMS,
    weights: np.ndarray | None = None,
) -> None:
    """Bring `state`, and `sums` if it keeps bounds, up to date with `centres`."""
    plan, n = state.plan, rows.shape[0]
    if state.steps == _REGROUPING and state.unpruned > _HOPELESS:
        regroup(plan, centres)
    if state.layout is not plan.layout:
        state.layout, state.bounds.limits[:, 1:] = plan.layout, 0
    seats = crew.seats_for(n, state.cost(rows) / n, threads)
    books = make_books(sums, weights, n, seats)
    if books.copies or seats == 1 or sums is _NO_SUMS:
        unpruned = _sweep_all(rows, centres, state, books)
        close_books(books)
    else:
        before = state.labels[: n if state.steps else 0].copy()
        unpruned = _sweep_all(rows, centres, state, make_books(_NO_SUMS, None, n, seats))
        move_rows(rows, weights, before, state.labels, sums, threads)
    state.steps += 1
    reconsider(plan, state.steps, state.unpruned, unpruned)
    state.unpruned = unpruned


def _sweep_all(rows: DenseRows, centres: Centres, state: State, books: Books) -> float:
    """Return the share of rows that survived their bounds. Drop a screen that does not pay."""
    plan, (n, width), fresh = state.plan, rows.shape, state.steps == 0
    screen, cost = plan.screen, full_cost(plan, width)
    keeping = screen in plan.cached
    cached = keeping and state.rounded_for is screen
    if not cached:
        state.cache = make_cache(n, CACHED_WORDS[screen](width)) if keeping else _NO_CACHE
    # Starting centres are rows, which leave more in doubt than means do: allow for some loss.
    start, unpruned, saved = 0, 0, _PROBE * cost / 2 if fresh else 0.0
    while start < n:
        job = make_job(rows, centres, state, screen, cached, books)
        stop = min(n, max(_PROBE, _GROWTH * start)) if fresh and screen is Bytes else n
        crew.run(sweep, job, range(start, stop), cost, len(books.memory), LANES)
        tally = job.tally.tolist()
        start, unpruned = stop, unpruned + tally[0]
        if screen is not Floats and (saved := saved + saving(screen, plan, rows, tally)) < 0:
            screen, state.cache, cached, saved = drop(plan, screen), _NO_CACHE, False, 0.0
    state.rounded_for = screen if len(state.cache) else None
    return min(1.0, unpruned / n)


def make_job(
    rows: DenseRows, centres: Centres, state: State, screen: type, cached: bool, books: Books
) -> Job:
    layout, pack, width = state.layout, packed(centres, state.plan), rows.shape[1]
    places, groups = len(layout.order), len(layout.edges) - 1
    if screen is not Floats and not isinstance(pack.rounded, screen):
        pack.rounded = _PACKERS[screen](layout, pack.floats, width)
    points = pack.floats if screen is Floats else pack.rounded
    costs = row_cost(screen, rows, cached), places / groups * pair_cost(screen, width)
    kept = pack.drifts, state.bounds, state.cache, cached, state.steps == 0
    scratch = work_memory(len(books.memory), width, places, groups), np.zeros(4, np.int64)
    return Job(rows.source, centres.values, layout, points, *kept, costs, books, *scratch)
