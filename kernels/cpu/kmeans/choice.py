"""Which screen to use, and how many groups: rough costs in cycles, fitted on AVX2 and AVX-512."""

import numpy as np

from fastcluster_engine.kernels.cpu.distance.quantised_rows import make_cache
from fastcluster_engine.kernels.cpu.distance.screen_f32 import Float32Points
from fastcluster_engine.kernels.cpu.distance.screen_i8 import Int8Points, byte_words
from fastcluster_engine.kernels.cpu.distance.screen_i16 import Int16Points, short_words
from fastcluster_engine.kernels.cpu.distance.screens import (
    CACHED_WORDS,
    may_pay,
    pair_cost,
    saving_over_float32,
)
from fastcluster_engine.kernels.cpu.kmeans.plan import (
    MOST_GROUPS,
    AssignCounters,
    Plan,
    make_layout,
)
from fastcluster_engine.kernels.cpu.rows.prepared import DenseRows, read_cost
from fastcluster_engine.kernels.runtime.target import LANES, PANEL

_FEW_CENTRES = 32
"""Up to here bytes leave too many rows in doubt, and groups save less than 16-bit rows do."""
_MOST = 0.85
"""The share of the 16-bit rows that must fit, for any to be kept."""
_GROUP_COST = 10.0
"""The least that searching a group should take a row, for its bound to be worth keeping."""
_WORTH_A_GROUP = 100_000
"""Cycles of a step for each group, which takes about as long to form."""
_FOR_GAPS = 0.03
"""The share of an unpruned step that measuring the gaps between centres may take."""
_PATIENCE, _UNPRUNED, _STEADY = 3, 0.6, 0.45
"""Rows are kept in 16 bits once, after so many steps, this share is unpruned, and those that moved
are that share of the step before's. A fit that settles faster ends before the rounding pays."""
_LOOSENING = 4
"""Cycles that a row takes when its bounds hold."""


def full_cost(plan: Plan, width: int) -> float:
    """To label a row with no help from bounds or rounding."""
    return read_cost(width) + len(plan.layout.order) * pair_cost(Float32Points, width)


def step_cost(plan: Plan, width: int, unpruned: float) -> float:
    """For each row, if this share survives its bounds."""
    return _LOOSENING + unpruned * full_cost(plan, width)


def saving(plan: Plan, rows: DenseRows, tally: AssignCounters) -> float:
    """What the plan's screen saved over its fallback, given a sweep's tally."""
    _, screened, met, rechecked, _ = tally
    pairs = met * len(plan.layout.order) / (len(plan.layout.edges) - 1)
    saved = saving_over_float32(plan.screen, rows, plan.cached, screened, pairs, rechecked)
    return saved - saving_over_float32(plan.fallback, rows, False, screened, pairs, 0)


def make_plan(rows: DenseRows, centres: np.ndarray, room: int = 0) -> Plan:
    """A plan for one pass, or for iterations that may keep `room` bytes a row."""
    (n, width), k = rows.shape, len(centres)
    words = room // 4 - 2  # Beside the label and the upper bound.
    most_shorts = int(_MOST * short_words(width))
    shorts = words > most_shorts and may_pay(Int16Points, rows, n, k, True)
    plain = Int16Points if may_pay(Int16Points, rows, n, k, False) else Float32Points
    screen: type
    if shorts and k <= _FEW_CENTRES:
        screen, cached, words = plain, False, words - most_shorts
    elif words > byte_words(width) + 3 and may_pay(Int8Points, rows, n, k, True):
        screen, cached, words = Int8Points, True, words - byte_words(width)
    else:
        screen, cached = Int8Points if may_pay(Int8Points, rows, n, k, False) else plain, False
    cost = pair_cost(screen, width)
    most = min(k / max(_GROUP_COST / cost, 1.5 * PANEL), n * k * cost / _WORTH_A_GROUP)
    groups = max(1, min(MOST_GROUPS, int(most), words))
    shorts &= room // 4 - 2 >= groups + most_shorts
    gaps = k * (width / 8 + 15) < _FOR_GAPS * n * cost
    layout, fallback = (
        make_layout(rows.frame, centres, groups),
        plain if screen is Int8Points else Float32Points,
    )
    return Plan(layout, room, screen, fallback, cached, shorts, gaps)


def cache_for(plan: Plan, rows: DenseRows) -> np.ndarray:
    """Room for as many of the first rows as the plan allows, rounded for its screen."""
    (n, width), spare = rows.shape, plan.room // 4 - 1 - len(plan.layout.edges)
    words = CACHED_WORDS[plan.screen](width)
    return make_cache(n if spare >= words else n * spare // words & -LANES, words)


def drop(plan: Plan) -> None:
    """Give up the plan's screen for good."""
    plan.shorts &= plan.screen is not Int16Points
    plan.screen, plan.fallback, plan.cached = plan.fallback, Float32Points, False


def unsettled(plan: Plan, unpruned: float) -> bool:
    """Whether `reconsider` may yet change the screen."""
    return plan.shorts and plan.screen is not Int8Points and unpruned > _UNPRUNED


def reconsider(plan: Plan, steps: int, unpruned: float, moved: int, before: int) -> None:
    """Keep the rows in 16 bits, if bounds are not sparing them a reading."""
    if unsettled(plan, unpruned) and steps >= _PATIENCE and moved > _STEADY * before:
        plan.screen, plan.cached, plan.shorts = Int16Points, True, False
