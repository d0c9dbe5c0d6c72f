"""What stays fixed while centres move: the shift and scale, and the centres' groups."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastcluster_engine.kernels.cpu.distance.layout import PointLayout
from fastcluster_engine.kernels.cpu.distance.shift_scale import ShiftScale
from fastcluster_engine.kernels.runtime.target import PANEL

MOST_GROUPS = 16
"""The groups that a row needs are a mask of two bytes, by which survivors are radix sorted."""
_POWER_STEPS = 4
_STANDING_OUT = 0.1
"""`_split` cuts across the principal axis only if that has this share of the variance."""


@dataclass(eq=False, slots=True)
class AssignPlan:
    """A layout, and the screen that has paid so far. No result depends on either."""

    layout: PointLayout
    cache_bytes_per_row: int
    """The bytes that a row may keep between steps."""
    screen: type
    fallback: type
    """The screen to take if this one does not pay."""
    cached: bool
    """Whether the screen's quantised rows are kept, as far as there is room."""
    may_cache_i16: bool
    """Whether cached int16 rows may yet be tried."""
    measures_gaps: bool
    """Whether each step measures the gaps between all centres."""


class AssignCounters(NamedTuple):
    """What a call of `assign` did."""

    unpruned: int
    """Rows that survived their bounds."""
    screened: int
    groups_searched: int
    """The groups searched, summed over the screened rows."""
    rechecked: int
    """Pairs."""
    moved: int


def make_layout(shift_scale: ShiftScale, centres: np.ndarray, groups: int) -> PointLayout:
    """Sort the centres into at most `groups` groups of neighbours."""
    layout = PointLayout.of(shift_scale, np.arange(k := len(centres)), k)
    if groups <= 1:
        return layout
    scaled = (centres - shift_scale.origin) * shift_scale.scale
    points = np.clip(scaled, -1e6, 1e6).astype(np.float32)
    edges = [0]
    for number, members in enumerate(_split(points, np.arange(k), groups)):
        layout.order[edges[-1] : edges[-1] + len(members)], layout.group[members] = members, number
        edges.append(edges[-1] + len(members))
    return layout._replace(edges=np.array([*edges[:-1], len(layout.order)]))


def _split(points: np.ndarray, members: np.ndarray, groups: int) -> list[np.ndarray]:
    """Halve again and again. Only the last group has a ragged panel.

    The cut is across the principal axis. Where no axis stands out it is by length, since short
    centres are then near every row and long ones near few.
    """
    panels = -(-len(members) // PANEL)
    if (groups := min(groups, panels)) == 1:
        return [members]
    x = points[members]
    lengths = np.einsum("ij,ij->i", x, x)  # Unlike a matrix product, this wakes no BLAS threads.
    x -= x.mean(axis=0)
    squares = np.einsum("ij,ij->i", x, x)
    axis = x[squares.argmax()]
    for _ in range(_POWER_STEPS):
        along = np.einsum("ij,j", x, axis / (np.hypot.reduce(axis) or 1))
        axis = np.einsum("ij,i", x, along)
    order = along if (along * along).sum() > _STANDING_OUT * squares.sum() else lengths
    ranked, cut = members[order.argsort()], panels * (groups // 2) // groups * PANEL
    halves = (ranked[:cut], groups // 2), (ranked[cut:], groups - groups // 2)
    return [group for half, count in halves for group in _split(points, half, count)]
