"""Which screen k-means uses, and how many groups. Every constant here is a speed knob."""

import numpy as np

from fastcluster_engine.kernels.cpu.distance.microkernels import WHOLE_TOTALS
from fastcluster_engine.kernels.cpu.distance.quantised_rows import make_cache
from fastcluster_engine.kernels.cpu.distance.screen_f32 import Float32Points
from fastcluster_engine.kernels.cpu.distance.screen_i8 import Int8Points, i8_words
from fastcluster_engine.kernels.cpu.distance.screen_i16 import Int16Points, i16_words
from fastcluster_engine.kernels.cpu.distance.screens import (
    CACHED_WORDS,
    may_pay,
    pair_cost,
    row_cost,
    saving_over_float32,
)
from fastcluster_engine.kernels.cpu.kmeans.plan import (
    MOST_GROUPS,
    AssignCounters,
    AssignPlan,
    make_layout,
)
from fastcluster_engine.kernels.cpu.rows.prepared import DenseRows, read_cost
from fastcluster_engine.kernels.runtime.target import LANES, PANEL

_INT8_MIN_CENTRES = 33
"""With fewer, int8 leaves too many rows in doubt, and groups save less than an int16 cache."""
_INT8_DOUBT_CYCLES = 90 if WHOLE_TOTALS else 220
"""What its rechecks cost a row at the least, with their queueing."""
_INT16_MIN_CACHED = 0.85
"""Rows are cached as int16 only if there is room for this share of them."""
_MIN_GROUP_CYCLES = 10.0
"""The least that searching a group should take a row, for its bound to be worth keeping."""
_STEP_CYCLES_PER_GROUP = 100_000
"""The cost of forming one group. Forming them all must cost less than an unpruned step."""
_MAX_GAPS_SHARE = 0.03
"""The share of an unpruned step that measuring the distances between centres may take."""
# Cache the rows as int16 only when convergence is slow enough to repay quantising them.
_INT16_MIN_ITERATIONS = 3
_INT16_MIN_UNPRUNED = 0.6  # Rows that the bounds failed to skip, over all rows.
_INT16_MIN_MOVED_RATIO = 0.45  # Rows reassigned in this iteration, over those in the last.
_PRUNED_ROW_CYCLES = 4
_MOVERS_GROUP_CYCLES = 2.0
_MAX_MOVERS_OVERHEAD, _MIN_MOVERS_STEP_CYCLES = 0.2, 2e7
"""Movers are weighed only if an unpruned step takes 5 ms, under a fifth of it in loading rows."""


def full_cost(plan: AssignPlan, width: int) -> float:
    """The cycles to label a row by the float32 screen, with no bounds."""
    return read_cost(width) + len(plan.layout.order) * pair_cost(Float32Points, width)


def step_cost(plan: AssignPlan, width: int, unpruned: float) -> float:
    """The cycles that a step takes for each row, if this share of them survives its bounds."""
    return _PRUNED_ROW_CYCLES + unpruned * full_cost(plan, width)


def movers_overhead(plan: AssignPlan, rows: DenseRows) -> float | None:
    """What a row's half-step costs beside its movers, in places; None where none could pay."""
    (n, width), places = rows.shape, len(plan.layout.order)
    pair, groups = pair_cost(plan.screen, width), len(plan.layout.edges) - 1
    overhead = (row_cost(plan.screen, rows, plan.cached) + _MOVERS_GROUP_CYCLES * groups) / pair
    pays = overhead < _MAX_MOVERS_OVERHEAD * places and n * places * pair > _MIN_MOVERS_STEP_CYCLES
    return overhead if pays else None


def saving(plan: AssignPlan, rows: DenseRows, counters: AssignCounters) -> float:
    """What the plan's screen saved over its fallback, given the counters of a pass."""
    screened, rechecked = counters.screened, counters.rechecked
    pairs = counters.groups_searched * len(plan.layout.order) / (len(plan.layout.edges) - 1)
    saved = saving_over_float32(plan.screen, rows, plan.cached, screened, pairs, rechecked)
    return saved - saving_over_float32(plan.fallback, rows, False, screened, pairs, 0)


def make_plan(
    rows: DenseRows, centres: np.ndarray, cache_bytes_per_row: int = 0, count: int = 0
) -> AssignPlan:
    """A plan for one pass, or for iterations that may keep `cache_bytes_per_row` bytes a row."""
    n, (k, width) = count or rows.shape[0], centres.shape  # `count` rows that are like these.
    words = cache_bytes_per_row // 4 - 2  # Beside the label and the upper bound.
    i16_cache = int(_INT16_MIN_CACHED * i16_words(width))
    may_cache_i16 = words > i16_cache and may_pay(Int16Points, rows, n, k, True)
    plain = Int16Points if may_pay(Int16Points, rows, n, k, False) else Float32Points

    # The screen comes first, with the words of each row that its cache will need.
    screen: type
    if may_cache_i16 and k < _INT8_MIN_CENTRES:
        screen, cached, reserved = plain, False, i16_cache
    elif words > i8_words(width) + 3 and _int8_pays(plain, rows, n, k, True):
        screen, cached, reserved = Int8Points, True, i8_words(width)
    elif _int8_pays(plain, rows, n, k, False):
        screen, cached, reserved = Int8Points, False, 0
    else:
        screen, cached, reserved = plain, False, 0

    # Each group of centres then takes a word, for its lower bound.
    cost = pair_cost(screen, width)
    groups = max(1, min(_useful_groups(n, k, cost), words - reserved))
    return AssignPlan(
        layout=make_layout(rows.shift_scale, centres, groups),
        cache_bytes_per_row=cache_bytes_per_row,
        screen=screen,
        fallback=plain if screen is Int8Points else Float32Points,
        cached=cached,
        may_cache_i16=may_cache_i16 and words >= groups + i16_cache,
        measures_gaps=k * (width / 8 + 15) < _MAX_GAPS_SHARE * n * cost,
    )


def _int8_pays(plain: type, rows: DenseRows, n: int, k: int, cached: bool) -> bool:
    """Whether the int8 screen should beat the `plain` one, which leaves almost no row in doubt."""
    own = saving_over_float32(Int8Points, rows, cached, 1, k, 0)
    gain = own - saving_over_float32(plain, rows, False, 1, k, 0)
    return gain > _INT8_DOUBT_CYCLES and may_pay(Int8Points, rows, n, k, cached)


def _useful_groups(n: int, k: int, cost: float) -> int:
    """The groups whose bounds repay keeping and forming them, where a pair takes `cost` cycles."""
    smallest = max(_MIN_GROUP_CYCLES / cost, 3 * PANEL)
    return int(min(k / smallest, n * k * cost / _STEP_CYCLES_PER_GROUP, MOST_GROUPS))


def cache_for(plan: AssignPlan, rows: DenseRows) -> np.ndarray:
    """Room for as many of the first rows as the plan allows, quantised for its screen."""
    (n, width), spare = rows.shape, plan.cache_bytes_per_row // 4 - 1 - len(plan.layout.edges)
    words = CACHED_WORDS[plan.screen](width)
    return make_cache(n if spare >= words else n * spare // words & -LANES, words)


def drop(plan: AssignPlan) -> None:
    """Give up the plan's screen for good."""
    plan.may_cache_i16 &= plan.screen is not Int16Points
    plan.screen, plan.fallback, plan.cached = plan.fallback, Float32Points, False


def unsettled(plan: AssignPlan, unpruned: float) -> bool:
    """Whether `reconsider` may yet change the screen."""
    return plan.may_cache_i16 and plan.screen is not Int8Points and unpruned > _INT16_MIN_UNPRUNED


def reconsider(plan: AssignPlan, steps: int, unpruned: float, moved: int, before: int) -> None:
    """Start to cache the rows as int16, if bounds skip few of them and convergence is slow."""
    if (
        unsettled(plan, unpruned)
        and steps >= _INT16_MIN_ITERATIONS
        and moved > _INT16_MIN_MOVED_RATIO * before
    ):
        plan.screen, plan.cached, plan.may_cache_i16 = Int16Points, True, False
