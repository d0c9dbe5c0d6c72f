"""What a move of the centres does to the bounds of a row, by the row's label.

A *drift* is how far a centre moved, and a *gap* is a distance between centres. A centre's
*neighbours* are those nearly as close as its nearest (_NEIGHBOURLY); the rest are *strangers*.
Three things bound the distance from a row to another centre c, and the best is kept:

- the old bound, less the most that any centre of c's group has drifted;
- the gap from the row's own centre to that group, less the row's upper bound;
- the lesser of two: the old bound less the most that the own centre's neighbours have drifted,
  which covers those; and the gap to its nearest stranger less the upper bound, for the rest.
"""

import math

import numpy as np

from fastcluster_engine.kernels.cpu.distance.layout import PointLayout
from fastcluster_engine.kernels.cpu.distance.screen_f32 import MAX_SQNORM, UNDERFLOW_ERROR
from fastcluster_engine.kernels.cpu.distance.shift_scale import rough_sqdist
from fastcluster_engine.kernels.cpu.kmeans.plan import MOST_GROUPS, AssignPlan
from fastcluster_engine.kernels.runtime.jit import kernel
from fastcluster_engine.kernels.runtime.simd import item, put

# Columns of the table. There is a gap for each group, or none where they would cost too much.
DRIFT, NEIGHBOURS_DRIFT, STRANGERS_GAP, GAPS = range(4)
_NEIGHBOURLY = 3.0
"""A neighbour is within this multiple of the least squared gap: about six, in 3 dimensions."""


def drifts_of(layout: PointLayout, centres: np.ndarray, previous: np.ndarray) -> np.ndarray:
    """Each centre's drift in float32, rounded up."""
    measure_drifts(layout, centres, previous, drifts := np.empty(len(centres), np.float32))
    return drifts


@kernel
def measure_drifts(
    layout: PointLayout, centres: np.ndarray, previous: np.ndarray, drifts: np.ndarray
) -> None:
    width, scale = centres.shape[1], layout.scale * layout.scale
    for c in range(len(drifts)):
        square = rough_sqdist(centres, c * width, previous, c * width, width) * scale
        put(drifts, c, math.sqrt(square + UNDERFLOW_ERROR) * (1 + 2.0**-22))


def drift_table(plan: AssignPlan, centres: np.ndarray, drifts: np.ndarray) -> np.ndarray:
    """A float32 row for each centre, rounded outwards; then each group's greatest drift."""
    columns = (len(plan.layout.edges) - 1 + GAPS + 3) & -4 if plan.measures_gaps else 4
    table = np.empty((len(centres) + MOST_GROUPS // 4, columns), np.float32)
    fill_drifts(plan.layout, centres, drifts, table, np.empty(len(centres) * plan.measures_gaps))
    return table


@kernel
def fill_drifts(
    layout: PointLayout,
    centres: np.ndarray,
    drifts: np.ndarray,
    table: np.ndarray,
    squares: np.ndarray,
) -> None:
    """Overwrite a `drift_table`. `squares` is scratch for the gaps, or empty for none."""
    (k, width), columns, scale = centres.shape, table.shape[1], layout.scale * layout.scale
    for at in range(table.size):
        put(table, at, 0.0)
    for c in range(k):
        drift, at = item(drifts, c), k * columns + item(layout.group, c)
        put(table, c * columns + DRIFT, drift)
        put(table, at, drift if drift > item(table, at) else item(table, at))
    for own in range(len(squares)):
        row, least, drift, stranger = own * columns, MAX_SQNORM, 0.0, MAX_SQNORM
        for at in range(row + GAPS, row + columns):
            put(table, at, MAX_SQNORM)
        for c in range(k):
            square = rough_sqdist(centres, own * width, centres, c * width, width) * scale
            square = square * (1 - 2.0**-20) - UNDERFLOW_ERROR if c != own else np.inf
            put(squares, c, square)
            at, least = row + GAPS + item(layout.group, c), square if square < least else least
            put(table, at, square if square < item(table, at) else item(table, at))
        for c in range(k):
            square, moved = item(squares, c), item(table, c * columns + DRIFT)
            if square <= _NEIGHBOURLY * least:
                drift = moved if moved > drift else drift
            elif square < stranger:
                stranger = square
        put(table, row + NEIGHBOURS_DRIFT, drift)
        put(table, row + STRANGERS_GAP, stranger)
        for at in range(row + STRANGERS_GAP, row + columns):
            put(table, at, math.sqrt(item(table, at)) if item(table, at) > 0 else 0.0)
