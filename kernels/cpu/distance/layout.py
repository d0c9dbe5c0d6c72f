"""The order in which a screen meets its points."""

from typing import NamedTuple

import numpy as np

from fastcluster_engine.kernels.cpu.distance.shift_scale import ShiftScale
from fastcluster_engine.kernels.runtime.arena import round_up
from fastcluster_engine.kernels.runtime.target import PANEL


class PointLayout(NamedTuple):
    """A `ShiftScale`, and the *places* of some rows of a table of points, in groups of panels."""

    origin: np.ndarray
    scale: float
    length: float
    order: np.ndarray
    """int32: the number of the point at each place, then -1 up to a multiple of PANEL."""
    edges: np.ndarray
    """Group g has the places `edges[g]:edges[g + 1]`. A search may skip groups."""
    group: np.ndarray
    """int32: the group of the point with each number."""

    @classmethod
    def of(cls, shift_scale: ShiftScale, numbers: np.ndarray, table_rows: int) -> "PointLayout":
        """The points with these numbers, in this order and in one group."""
        order = np.full(round_up(len(numbers), PANEL), -1, np.int32)
        order[: len(numbers)] = numbers
        edges, group = np.array([0, len(order)]), np.zeros(table_rows, np.int32)
        return cls(order=order, edges=edges, group=group, **shift_scale._asdict())
