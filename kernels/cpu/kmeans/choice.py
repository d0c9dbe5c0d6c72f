"""Which screen to use, and how many groups: rough costs in cycles, fitted on AVX2 and AVX-512."""

import numpy as np

from fastcluster_engine.kernels.cpu.kmeans.codes import WIDEST, Bytes, byte_words
from fastcluster_engine.kernels.cpu.kmeans.floats import Floats
from fastcluster_engine.kernels.cpu.kmeans.plan import MOST_GROUPS, Plan, make_layout
from fastcluster_engine.kernels.cpu.kmeans.shorts import Shorts, short_words
from fastcluster_engine.kernels.cpu.rows import DenseRows, read_cost
from fastcluster_engine.kernels.cpu.target import AVX2, FLOATS, PANEL, VNNI

CACHED_WORDS = {Bytes: byte_words, Shorts: short_words}
_SPEEDUP = {Floats: 1.0, Shorts: 2.0 if VNNI else 1.0, Bytes: 4.0 if VNNI else 2.5}
_IN_CACHE = 2**24
"""Bytes of rows that are read again from the processor's cache rather than from memory."""
_BYTES_A_CYCLE = 5
"""What one core gets from memory."""
_WORTH_PACKING = 500_000
"""Cycles that it takes to round even a few centres."""
_NARROWEST = 12
_FEW_CENTRES = 32
"""Up to here bytes leave too many rows in doubt, and groups save less than 16-bit rows do."""
_GROUP_COST = 10.0
"""The least that searching a group should take a row, for its bound to be worth keeping."""
_FOR_GAPS = 0.03
"""The share of an unpruned step that measuring the gaps between centres may take."""
_PATIENCE, _UNPRUNED, _STEADY = 3, 0.6, 0.9
"""Rows are rounded to 16 bits once, after so many steps, this share is unpruned, and is still that
share of the step before's. A fit that is settling faster would end before the rounding paid."""


def pair_cost(screen: type, width: int) -> float:
    """To screen one row against one centre, at two vector products a cycle."""
    return (width / _SPEEDUP[screen] + (4 if screen is Floats else 10)) / (2 * FLOATS)


def full_cost(plan: Plan, width: int) -> float:
    """To label a row with no help from bounds or rounding."""
    return read_cost(width) + len(plan.layout.order) * pair_cost(Floats, width)


def row_cost(screen: type, rows: DenseRows, cached: bool) -> float:
    """To bring one row into a tile."""
    n, width = rows.shape
    slowness = (n * rows.row_bytes > _IN_CACHE) / _BYTES_A_CYCLE
    if cached:
        words = CACHED_WORDS[screen](width)
        return words * (4 / FLOATS + 4 * slowness)
    return width * (6 if screen is Floats else 18) / FLOATS + rows.row_bytes * slowness


def saving(
    screen: type, plan: Plan, rows: DenseRows, screened: int, met: int, rechecked: int
) -> float:
    """What a screen saved over the float32 one, given a sweep's tally."""
    pairs = met * len(plan.layout.order) / (len(plan.layout.edges) - 1)
    return _saving(screen, rows, plan.cached, screened, pairs, rechecked)


def _saving(
    screen: type, rows: DenseRows, cached: bool, screened: float, pairs: float, rechecked: float
) -> float:
    width, reading = rows.shape[1], row_cost(Floats, rows, False)
    products = pair_cost(Floats, width) - pair_cost(screen, width)
    rounded = reading - row_cost(screen, rows, cached)
    return pairs * products + screened * rounded - rechecked * (35 + 0.7 * reading)


def _may_pay(screen: type, rows: DenseRows, k: int, cached: bool) -> bool:
    n, width = rows.shape
    if not (AVX2 and _NARROWEST <= width <= WIDEST and n * k * width > _WORTH_PACKING):
        return False
    rechecked = n * min(k / 64, 1) if screen is Bytes else 0
    return _saving(screen, rows, cached, n, n * k, rechecked) > _WORTH_PACKING + 8 * k * width


def make_plan(rows: DenseRows, centres: np.ndarray, room: int = 0) -> Plan:
    """A plan for one pass, or for iterations that may keep `room` bytes a row."""
    (n, width), k = rows.shape, len(centres)
    words = room // 4 - 2  # Beside the label and the upper bound.
    shorts = words > short_words(width) and _may_pay(Shorts, rows, k, True)
    screen: type
    if shorts and k <= _FEW_CENTRES:
        screen, cached, words = Floats, False, words - short_words(width)
    elif words > byte_words(width) + 3 and _may_pay(Bytes, rows, k, True):
        screen, cached, words = Bytes, True, words - byte_words(width)
    else:
        screen, cached = Bytes if _may_pay(Bytes, rows, k, False) else Floats, False
    size = max(_GROUP_COST / pair_cost(screen, width), 1.5 * PANEL)
    groups = max(1, min(MOST_GROUPS, int(k / size), words))
    shorts &= room // 4 - 2 >= groups + short_words(width)
    gaps = k * (width / 8 + 15) < _FOR_GAPS * n * pair_cost(screen, width)
    return Plan(make_layout(rows.frame, centres, groups), room, screen, cached, shorts, gaps)


def reconsider(plan: Plan, steps: int, before: float, unpruned: float) -> None:
    """After a step in floats, move to 16 bits if bounds are not sparing the rows a reading."""
    steady = steps >= _PATIENCE and unpruned > max(_UNPRUNED, _STEADY * before)
    if plan.shorts and plan.screen is Floats and steady:
        plan.screen, plan.cached, plan.shorts = Shorts, True, False
