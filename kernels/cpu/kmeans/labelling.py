"""Running `sweep` over a block: its state, and each thread's share."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fastcluster_engine.kernels.cpu import pool
from fastcluster_engine.kernels.cpu.frame import Frame
from fastcluster_engine.kernels.cpu.kmeans.bounds import Bounds
from fastcluster_engine.kernels.cpu.kmeans.cache import make_cache
from fastcluster_engine.kernels.cpu.kmeans.choice import (
    CACHED_WORDS,
    pair_cost,
    reconsider,
    row_cost,
    saving,
)
from fastcluster_engine.kernels.cpu.kmeans.codes import Bytes, pack_bytes
from fastcluster_engine.kernels.cpu.kmeans.drifts import drift_table
from fastcluster_engine.kernels.cpu.kmeans.floats import Floats, pack_floats
from fastcluster_engine.kernels.cpu.kmeans.plan import Layout, Plan, make_layout
from fastcluster_engine.kernels.cpu.kmeans.shorts import Shorts, pack_shorts
from fastcluster_engine.kernels.cpu.kmeans.sums import (
    Ledger,
    Moves,
    ledger_scratch,
    make_ledger,
    move_rows,
)
from fastcluster_engine.kernels.cpu.kmeans.sweep import sweep
from fastcluster_engine.kernels.cpu.kmeans.work import CHUNK, Work, make_work
from fastcluster_engine.kernels.cpu.rows import DenseRows, read_cost
from fastcluster_engine.kernels.cpu.scratch import aligned, round_up
from fastcluster_engine.kernels.cpu.target import LANES
from fastcluster_engine.kernels.fixed_point import FixedPoint
from fastcluster_engine.kernels.protocol.kmeans import Centres, Sums

_PROBE = 8 * LANES
"""Rows on which the 8-bit screen is tried before it is given more."""
_REGROUPING, _HOPELESS = 2, 0.98
"""Starting centres say little of where they will settle. If bounds still spare next to nothing at
this step, nothing is lost by grouping them afresh."""
_LOOSENING = 4
"""Cycles that a row takes when its bounds hold."""
_PRIVATE_SUMS = 2**20
"""Bytes of sums up to which each thread adds to its own copy. Larger ones take a second pass."""
_NO_SUMS = Sums(np.empty((0, 0, 0), np.int64), FixedPoint(np.empty(0), 0, 0))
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
    small_costs: tuple[float, float] | None = None
    """Set once the block has proved to be one short task in float32."""

    @classmethod
    def new(cls, plan: Plan, n: int, bounded: bool) -> "State":
        labels, limits = np.empty(round_up(n, LANES), np.int32), _NO_LIMITS
        if bounded:
            labels[:n], labels[n:] = -1, 0
            limits = aligned((len(labels) // LANES, len(plan.layout.edges), LANES), np.float32)
        return cls(plan, plan.layout, labels[:n], Bounds(labels, limits), _NO_CACHE)


def regroup(plan: Plan, centres: Centres) -> None:
    """Group the centres as they now lie, once for all blocks."""
    old = plan.layout
    if len(old.edges) > 2 and centres.packed is None:
        frame = Frame(old.origin, old.scale, old.length)
        plan.layout = make_layout(frame, centres.values, len(old.edges) - 1)


def _costs(screen: type, rows: DenseRows, layout: Layout, cached: bool) -> tuple[float, float]:
    """Of reading a row, and of searching a group for it."""
    size = len(layout.order) / (len(layout.edges) - 1)
    return row_cost(screen, rows, cached), size * pair_cost(screen, rows.shape[1])


def _borrow(plan: Plan, width: int) -> tuple[Work, Moves]:
    try:
        return plan.idle.pop()
    except IndexError:
        places, groups = len(plan.layout.order), len(plan.layout.edges) - 1
        return make_work(CHUNK, width, places, groups), ledger_scratch(width)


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
    if state.small_costs and state.layout is plan.layout:
        # Arranging such a step would take longer than the step.
        pack, (work, moves) = packed(centres, plan), _borrow(plan, width)
        kept = pack.drifts, state.bounds, _NO_CACHE, False, False, state.small_costs
        ledger = make_ledger(sums.words, sums, weights, moves)
        sweep(rows.source, centres.values, plan.layout, pack.floats, *kept, work, ledger, 0, n)
        plan.idle.append((work, moves))
        return

    if state.steps == _REGROUPING and state.unpruned > _HOPELESS:
        regroup(plan, centres)
    if state.layout is not plan.layout:
        state.layout, state.bounds.limits[:, 1:] = plan.layout, 0
    cost = read_cost(width) + len(plan.layout.order) * pair_cost(Floats, width)
    if n * (_LOOSENING + state.unpruned * cost) < pool.WORTH_SHARING:
        threads = 1
    cuts, fresh = pool.spans(n, cost, threads, LANES), state.steps == 0
    # Starting centres are rows, which leave more in doubt than means do: allow for some loss.
    plan.saving = _PROBE * cost / 2 if fresh else 0.0
    task, alone = _task(rows, centres, state), threads == 1 or len(cuts) == 1
    fused = alone or sums.words.nbytes <= _PRIVATE_SUMS
    before = state.labels[:0] if fused or fresh else state.labels.copy()
    borrowed, copies = [], []

    def scratch() -> tuple[Work, Ledger]:
        borrowed.append(own := _borrow(plan, width))
        words = sums.words if fused else _NO_SUMS.words
        if not alone:
            copies.append(words := aligned(words.shape, np.int64))
        return own[0], make_ledger(words, sums, weights, own[1])

    if plan.screen is Bytes and fresh and cuts[0][1] > _PROBE:
        task(scratch(), 0, _PROBE)
        plan.idle.append(borrowed.pop())
        cuts[0] = _PROBE, cuts[0][1]
    unpruned = sum(pool.run(task, cuts, threads, scratch)) / n
    if fused:
        for words in copies:
            np.add(sums.words, words, out=sums.words)
    else:
        move_rows(rows, weights, before, state.labels, sums, threads)
    plan.idle += borrowed
    state.steps += 1
    if plan.screen is Floats:
        state.cache, state.rounded_for = _NO_CACHE, None
        if len(cuts) == 1 and n <= CHUNK and not plan.shorts:
            state.small_costs = _costs(Floats, rows, plan.layout, False)
        reconsider(plan, state.steps, state.unpruned, unpruned)
    state.unpruned = unpruned


def _task(rows: DenseRows, centres: Centres, state: State) -> Callable[..., int]:
    """Ready the plan's screen. The task returns its unpruned rows, and may drop that screen."""
    plan, (n, width), source = state.plan, rows.shape, rows.source
    layout, pack, screen = plan.layout, packed(centres, plan), plan.screen
    cached = state.rounded_for is screen
    if screen is not Floats and not isinstance(pack.rounded, screen):
        pack.rounded = _PACKERS[screen](layout, pack.floats, width)
    if screen is not Floats and plan.cached and not cached:
        state.cache, state.rounded_for = make_cache(n, CACHED_WORDS[screen](width)), screen

    def task(own: tuple[Work, Ledger], start: int, stop: int) -> int:
        now = plan.screen
        points, cache = (pack.floats, _NO_CACHE) if now is Floats else (pack.rounded, state.cache)
        ready = cached and now is not Floats
        kept = pack.drifts, state.bounds, cache, state.steps == 0, ready
        costs = _costs(now, rows, layout, ready)
        unpruned, screened, met, rechecked = sweep(
            source, centres.values, layout, points, *kept, costs, *own, start, stop
        )
        if now is not Floats:
            pairs = met * len(layout.order) / (len(layout.edges) - 1)
            plan.saving += saving(now, rows, len(cache) > 0, screened, pairs, rechecked)
            if plan.saving < 0:  # For good: the cache may now be incomplete.
                plan.screen = Floats
        return unpruned

    return task
