"""The points of a top-k search: packed for a screen, with their terms of the bounds on a key."""

from typing import NamedTuple

import numpy as np

from fastcluster_engine.cached import cached_property
from fastcluster_engine.kernels.cpu.distance.cells import Cells, Partition, lay_out_cells
from fastcluster_engine.kernels.cpu.distance.layout import PointLayout
from fastcluster_engine.kernels.cpu.distance.screens import Screens
from fastcluster_engine.kernels.cpu.distance.shift_scale import shift_scale_of
from fastcluster_engine.kernels.generic.pair_packing import scattered
from fastcluster_engine.kernels.protocol.distance import Points
from fastcluster_engine.kernels.runtime.jit import kernel
from fastcluster_engine.kernels.runtime.simd import item, put

SUM_ERROR = 2.0**-20
KEY_ERROR = 2.0**-20
"""The allowances of the proof in `top_k`."""
_SAMPLED_POINTS = 31
"""Enough to place the origin."""


class KeyTerms(NamedTuple):
    """`Points` without their values: the rows that are meant, and each row's terms of a key."""

    numbers: np.ndarray
    labels: np.ndarray
    half_inverse_size: np.ndarray
    variances: np.ndarray
    floors: np.ndarray

    @classmethod
    def of(cls, points: Points) -> "KeyTerms":
        return cls(*(getattr(points, name) for name in cls._fields))

    @classmethod
    def plain(cls, n: int, label: int) -> "KeyTerms":
        """All of `n` rows, with one label, with keys that are their distances."""
        return cls(
            numbers=np.arange(n),
            labels=np.full(n, label, np.int32),
            half_inverse_size=np.full(n, 0.5),
            variances=np.zeros(n),
            floors=np.full(n, -np.inf),
        )


class PointTerms(NamedTuple):
    """What each place adds to a bound on a key: float32, but for the int32 `labels`."""

    term: np.ndarray
    """To the numerator of the lower bound."""
    span: np.ndarray
    """More, to that of the upper bound."""
    half_inverse_size: np.ndarray
    floors: np.ndarray
    labels: np.ndarray


class KnnPoints:
    """Some rows of a float64 table, packed for each screen when it is first needed."""

    def __init__(
        self,
        table: np.ndarray,
        key_terms: KeyTerms,
        sign: float,
        threads: int,
        partition: Partition | None = None,
    ) -> None:
        """`sign` is -1 to search for the farthest, which takes no `partition`."""
        self.table, self.sign, self._threads, self.partition = table, sign, threads, partition
        self.key_terms = key_terms._replace(numbers=scattered(key_terms.numbers))
        self.in_cells: KnnPoints | None = None
        """The same points with a partition, once a search has wanted one."""
        self.later_queries = 0
        """How many queries of later searches will share the cost of packing."""
        self._terms: dict[type, PointTerms] = {}

    @cached_property
    def layout_and_cells(self) -> tuple[PointLayout, Cells]:
        numbers = self.key_terms.numbers
        shift_scale = shift_scale_of(self.table[numbers[:_SAMPLED_POINTS]])
        return lay_out_cells(shift_scale, numbers, len(self.table), self.partition)

    @cached_property
    def screens(self) -> Screens:
        return Screens(self.table, self.layout_and_cells[0], self._threads)

    @cached_property
    def greatest_half_inverse_size(self) -> float:
        return float(self.key_terms.half_inverse_size.max())

    def terms(self, kind: type) -> PointTerms:
        """The points' terms under the screen of this class."""
        if kind not in self._terms:
            layout, screen = self.screens.layout, self.screens[kind]
            term, span, shares, floors = np.empty((4, places := len(layout.order)), np.float32)
            terms = PointTerms(term, span, shares, floors, labels=np.empty(places, np.int32))
            _fill_terms(self.key_terms, layout, screen.bias, screen.error_bound, self.sign, terms)
            self._terms[kind] = terms
        return self._terms[kind]


@kernel
def _fill_terms(
    points: KeyTerms,
    layout: PointLayout,
    bias: np.ndarray,
    error_bound: np.ndarray,
    sign: float,
    out: PointTerms,
) -> None:
    for place in range(len(layout.order)):
        point = max(item(layout.order, place), 0)
        error = np.float64(item(error_bound, point))
        variance = item(points.variances, point) * layout.scale * (layout.scale / 2)
        margin = 2 * SUM_ERROR * (abs(item(bias, place)) + error) + KEY_ERROR * variance
        term = (variance if sign > 0 else -(variance + 2 * error)) - margin
        put(out.term, place, term if item(layout.order, place) >= 0 else np.inf)
        put(out.span, place, 2 * (error + margin))
        put(out.half_inverse_size, place, item(points.half_inverse_size, point))
        put(out.floors, place, item(points.floors, point) * layout.scale * (layout.scale / 2))
        put(out.labels, place, item(points.labels, point))
