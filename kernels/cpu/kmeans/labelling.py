"""Running `sweep` over a block: which screen, which bounds, and each thread's share."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from fastcluster_engine.kernels.cpu import pool
from fastcluster_engine.kernels.cpu.kmeans.bounds import Bounds
from fastcluster_engine.kernels.cpu.kmeans.codes import FACT_WORDS, WIDEST, Bytes, pack_bytes
from fastcluster_engine.kernels.cpu.kmeans.floats import Floats, pack_floats
from fastcluster_engine.kernels.cpu.kmeans.plan import MOST_GROUPS, Plan, make_layout
from fastcluster_engine.kernels.cpu.kmeans.sums import CAPACITY, Ledger
from fastcluster_engine.kernels.cpu.kmeans.sweep import sweep
from fastcluster_engine.kernels.cpu.kmeans.work import Work, code_words, make_work
from fastcluster_engine.kernels.cpu.rows import DenseRows, read_cost
from fastcluster_engine.kernels.cpu.scratch import aligned, round_up
from fastcluster_engine.kernels.cpu.target import AVX2, DOUBLES, FLOATS, LANES, PANEL, VNNI
from fastcluster_engine.kernels.protocol.kmeans import Centres, Sums

_SAMPLE = 255
"""Rows from which the frame is set."""
_PROBE = 8 * LANES
"""Rows on which the 8-bit screen is tried before it is given more."""
_GROUP_COST = 10.0
"""The least cycles that searching a group should take a row, for its bound to be worth keeping."""
_PRIVATE_SUMS = 2**19
"""Bytes of sums up to which each thread has its own copy. Larger ones are shared, under locks."""
_NO_WEIGHTS, _NO_LOCKS = np.empty(0), np.empty(0, np.int32)
_NO_CACHE, _NO_LIMITS = np.empty((0, 0), np.int32), np.empty((0, 0, 0), np.float32)


def pair_cost(width: int, in_bytes: bool) -> float:
    """Cycles to screen one row against one centre, at two vector products a cycle."""
    return ((width / (4 if VNNI else 2.5) + 7) if in_bytes else width + 4) / (2 * FLOATS)


def _byte_saving(width: int, rows: float, pairs: float, decided: float, cached: bool) -> float:
    """The cycles that the 8-bit screen saves over the float32 one."""
    products = pairs * (pair_cost(width, False) - pair_cost(width, True))
    reading = rows * width * (0.4 if cached else -12 / FLOATS)
    return products + reading - decided * (30 + width * 10 / FLOATS)


def _bytes_may_pay(width: int, k: int, cached: bool) -> bool:
    return AVX2 and 24 <= width <= WIDEST and k >= 24 and _byte_saving(width, 1, k, 1, cached) > 0


def make_plan(rows: DenseRows, centres: np.ndarray, room: int | None = None) -> Plan:
    """A plan for one pass, or for iterations that may keep `room` bytes a row."""
    (n, width), k = rows.shape, len(centres)
    sample = rows.take(slice(None, None, n // min(_SAMPLE, n // 64 + 7) + 1))
    left = 0 if room is None else room - 8
    row_bytes = 4 * (code_words(width) + FACT_WORDS)
    cached = left >= row_bytes + 16 and _bytes_may_pay(width, k, True)
    in_bytes = cached or _bytes_may_pay(width, k, False)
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


def make_ledger(
    words: np.ndarray, locks: np.ndarray, sums: Sums, weights: np.ndarray | None
) -> Ledger:
    factors, base = sums.scale.factors, 2.0**sums.scale.bits
    moves, batch = np.empty((3, CAPACITY), np.int64), np.ones((DOUBLES, len(factors)))
    return Ledger(
        words, locks, factors, base, _NO_WEIGHTS if weights is None else weights, moves, batch
    )


class Ledgers:
    """A ledger for each thread that asks. `close` leaves all that they added in the sums."""

    def __init__(self, sums: Sums, weights: np.ndarray | None, alone: bool) -> None:
        self._sums, self._weights, self._copies = sums, weights, []
        self._private = not alone and sums.words.nbytes <= _PRIVATE_SUMS
        self._locks = _NO_LOCKS if alone or self._private else np.zeros(len(sums.words), np.int32)

    def open(self) -> Ledger:
        words = self._sums.words
        if self._private:
            self._copies.append(words := aligned(words.shape, np.int64))
        return make_ledger(words, self._locks, self._sums, self._weights)

    def close(self) -> None:
        for words in self._copies:
            np.add(self._sums.words, words, out=self._sums.words)


@cache
def _no_ledger() -> Ledger:
    empty = np.empty((0, 0, 0), np.int64)
    return Ledger(
        empty, _NO_LOCKS, _NO_WEIGHTS, 0.0, _NO_WEIGHTS, empty.reshape(0, 0), np.empty((0, 0))
    )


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
        labels = np.zeros(round_up(n, LANES), np.int32)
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
    sums: Sums | None = None,
    weights: np.ndarray | None = None,
) -> None:
    """Bring `state`, and `sums` if there are any, up to date with `centres`."""
    plan, (n, width), source = state.plan, rows.shape, rows.source
    layout, pack = plan.layout, packed(centres, plan)
    places, groups, cached = len(layout.order), len(layout.edges) - 1, len(state.cache) > 0
    if plan.in_bytes and pack.bytes is None:
        pack.bytes = pack_bytes(layout, pack.floats, width)
    plan.saving = 0.0

    def task(own: tuple[Work, Ledger], start: int, stop: int) -> None:
        in_bytes = plan.in_bytes
        screen = pack.bytes if in_bytes else pack.floats
        group_cost = pair_cost(width, in_bytes) * places / groups
        kept = pack.floats.facts, state.bounds, state.cache, state.fresh, group_cost
        screened, met, decided = sweep(
            source, centres.values, layout, screen, *kept, *own, start, stop
        )
        if in_bytes:
            plan.saving += _byte_saving(width, screened, met * places / groups, decided, cached)
            if plan.saving < 0:  # For good: the cache may now be incomplete.
                plan.in_bytes = False

    cost = read_cost(width) + places * pair_cost(width, plan.in_bytes)
    cuts = pool.spans(n, cost, threads, LANES)
    if plan.in_bytes and state.fresh and cuts[0][1] > _PROBE:
        cuts[:1] = (0, _PROBE), (_PROBE, cuts[0][1])
    ledgers = None if sums is None else Ledgers(sums, weights, threads == 1 or len(cuts) == 1)

    def scratch() -> tuple[Work, Ledger]:
        return make_work(n, width, places, groups), ledgers.open() if ledgers else _no_ledger()

    if plan.in_bytes and state.fresh:
        pool.run(task, [cuts.pop(0)], 1, scratch)
    pool.run(task, cuts, threads, scratch)
    if ledgers:
        ledgers.close()
    state.fresh = False
    if not plan.in_bytes:
        state.cache = _NO_CACHE
