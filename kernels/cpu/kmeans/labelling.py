"""Running `sweep` over a block: which screen, which bounds, and each thread's share."""

from dataclasses import dataclass

import numpy as np

from fastcluster_engine.kernels.cpu import pool
from fastcluster_engine.kernels.cpu.kmeans.bounds import Bounds
from fastcluster_engine.kernels.cpu.kmeans.codes import FACT_WORDS, WIDEST, Bytes, pack_bytes
from fastcluster_engine.kernels.cpu.kmeans.floats import Floats, pack_floats
from fastcluster_engine.kernels.cpu.kmeans.plan import MOST_GROUPS, Plan, make_layout
from fastcluster_engine.kernels.cpu.kmeans.sums import (
    Ledger,
    ledger_scratch,
    make_ledger,
    move_rows,
)
from fastcluster_engine.kernels.cpu.kmeans.sweep import sweep
from fastcluster_engine.kernels.cpu.kmeans.work import CHUNK, Work, code_words, make_work
from fastcluster_engine.kernels.cpu.rows import DenseRows, read_cost
from fastcluster_engine.kernels.cpu.scratch import aligned, round_up
from fastcluster_engine.kernels.cpu.target import AVX2, FLOATS, LANES, PANEL, VNNI
from fastcluster_engine.kernels.fixed_point import FixedPoint
from fastcluster_engine.kernels.protocol.kmeans import Centres, Sums

_SAMPLE = 255
"""Rows from which the frame is set."""
_PROBE = 8 * LANES
"""Rows on which the 8-bit screen is tried before it is given more."""
_NARROWEST = 24
_WORTH_PACKING = 500_000
"""Cycles that it takes to pack even a few centres in bytes."""
_GROUP_COST = 10.0
"""The least cycles that searching a group should take a row, for its bound to be worth keeping."""
_PRIVATE_SUMS = 2**18
"""Bytes of sums up to which each thread adds to a copy as it goes. Larger ones take a second pass."""
_IN_CACHE = 2**24
"""Bytes of rows that are read again from the processor's cache rather than from memory."""
_NO_SUMS = Sums(np.empty((0, 0, 0), np.int64), FixedPoint(np.empty(0), 0, 0))
_NO_CACHE, _NO_LIMITS = np.empty((0, 0), np.int32), np.empty((0, 0, 0), np.float32)


def pair_cost(width: int, in_bytes: bool) -> float:
    """Cycles to screen one row against one centre, at two vector products a cycle."""
    return ((width / (4 if VNNI else 2.5) + 7) if in_bytes else width + 4) / (2 * FLOATS)


def _byte_saving(
    rows: DenseRows, screened: float, pairs: float, rechecked: float, cached: bool
) -> float:
    """The cycles that the 8-bit screen saves over the float32 one."""
    n, width = rows.shape
    fetch = rows.row_bytes / 5 if n * rows.row_bytes > _IN_CACHE else 0
    reading = width * 6 / FLOATS + fetch - (width + 16) / 5 if cached else -width * 12 / FLOATS
    products = pair_cost(width, False) - pair_cost(width, True)
    return (
        pairs * products + screened * reading - rechecked * (25 + (width * 4 / FLOATS + fetch) / 2)
    )


def _bytes_may_pay(rows: DenseRows, k: int, cached: bool) -> bool:
    n, width = rows.shape
    saving = _byte_saving(rows, n, n * k, n * min(k / 64, 1), cached)
    return AVX2 and _NARROWEST <= width <= WIDEST and saving > _WORTH_PACKING + 8 * k * width


def make_plan(rows: DenseRows, centres: np.ndarray, room: int | None = None) -> Plan:
    """A plan for one pass, or for iterations that may keep `room` bytes a row."""
    (n, width), k = rows.shape, len(centres)
    sample = rows.take(slice(None, None, n // min(_SAMPLE, n // 64 + 7) + 1))
    left = 0 if room is None else room - 8
    row_bytes = 4 * (code_words(width) + FACT_WORDS)
    cached = left >= row_bytes + 16 and _bytes_may_pay(rows, k, True)
    in_bytes = cached or _bytes_may_pay(rows, k, False)
    size = max(_GROUP_COST / pair_cost(width, in_bytes), 1.5 * PANEL)
    groups = min(MOST_GROUPS, int(k / size), (left - cached * row_bytes) // 4)
    return Plan(make_layout(sample, centres, groups), in_bytes, cached)


@dataclass(slots=True)
class Packed:
    """Centres in a plan's frame."""

    plan: Plan
    floats: Floats
    bytes: Bytes | None = None


def packed(centres: Centres, plan: Plan) -> Packed:
    if not isinstance(centres.packed, Packed) or centres.packed.plan is not plan:
        centres.packed = Packed(plan, pack_floats(plan.layout, centres.values, centres.previous))
    return centres.packed


@dataclass(slots=True)
class State:
    """Implements `LloydState`."""

    plan: Plan
    labels: np.ndarray
    bounds: Bounds
    cache: np.ndarray
    """Each row in bytes, while the 8-bit screen is in use and there is room."""
    fresh: bool = True

    @classmethod
    def new(cls, plan: Plan, shape: tuple[int, ...], bounded: bool) -> "State":
        n, width = shape
        labels = np.empty(round_up(n, LANES), np.int32)
        if bounded:
            labels[:n], labels[n:] = -1, 0
        limits, cache = _NO_LIMITS, _NO_CACHE
        if bounded:
            limits = aligned((len(labels) // LANES, len(plan.layout.edges), LANES), np.float32)
        if bounded and plan.in_bytes and plan.cached:
            cache = np.empty((n, code_words(width) + FACT_WORDS), np.int32)
        return cls(plan, labels[:n], Bounds(labels, limits), cache)


def label(
    rows: DenseRows,
    centres: Centres,
    state: State,
    threads: int,
    sums: Sums = _NO_SUMS,
    weights: np.ndarray | None = None,
) -> None:
    """Bring `state`, and `sums` if it keeps bounds, up to date with `centres`."""
    plan, (n, width), source = state.plan, rows.shape, rows.source
    layout, pack = plan.layout, packed(centres, plan)
    places, groups, cached = len(layout.order), len(layout.edges) - 1, len(state.cache) > 0
    if plan.in_bytes and pack.bytes is None:
        pack.bytes = pack_bytes(layout, pack.floats, width)
    floats_cost = read_cost(width) + places * pair_cost(width, False)
    # Starting centres are rows, which leave more in doubt than means do: allow for some loss.
    plan.saving = _PROBE * floats_cost / 2 if state.fresh else 0.0

    def task(own: tuple[Work, Ledger], start: int, stop: int) -> None:
        in_bytes = plan.in_bytes
        screen = pack.bytes if in_bytes else pack.floats
        group_cost = pair_cost(width, in_bytes) * places / groups
        kept = pack.floats.facts, state.bounds, state.cache, state.fresh, group_cost
        screened, met, rechecked = sweep(
            source, centres.values, layout, screen, *kept, *own, start, stop
        )
        if in_bytes:
            plan.saving += _byte_saving(rows, screened, met * places / groups, rechecked, cached)
            if plan.saving < 0:  # For good: the cache may now be incomplete.
                plan.in_bytes = False

    cuts = pool.spans(n, floats_cost, threads, LANES)
    alone = threads == 1 or len(cuts) == 1
    fused = alone or sums.words.nbytes <= _PRIVATE_SUMS
    before = state.labels[:0] if fused or state.fresh else state.labels.copy()
    borrowed, copies = [], []

    def scratch() -> tuple[Work, Ledger]:
        try:
            own = plan.idle.pop()
        except IndexError:
            own = make_work(CHUNK, width, places, groups), ledger_scratch(width)
        borrowed.append(own)
        words = sums.words if fused else _NO_SUMS.words
        if not alone:
            copies.append(words := aligned(words.shape, np.int64))
        return own[0], make_ledger(words, sums, weights, own[1])

    if plan.in_bytes and state.fresh and cuts[0][1] > _PROBE:
        task(scratch(), 0, _PROBE)
        plan.idle.append(borrowed.pop())
        cuts[0] = _PROBE, cuts[0][1]
    pool.run(task, cuts, threads, scratch)
    if fused:
        for words in copies:
            np.add(sums.words, words, out=sums.words)
    else:
        move_rows(rows, weights, before, state.labels, sums, threads)
    plan.idle += borrowed
    state.fresh = False
    if not plan.in_bytes:
        state.cache = _NO_CACHE
