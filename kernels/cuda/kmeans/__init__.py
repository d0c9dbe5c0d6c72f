"""k-means on the GPU: see labelling.py for how a row finds its centre."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from fastcluster_engine.kernels.cuda.kmeans import seeding
from fastcluster_engine.kernels.cuda.kmeans.labelling import Bounds, Labelling, batch_rows, label
from fastcluster_engine.kernels.cuda.kmeans.packing import (
    Drifts,
    Frame,
    HalfRows,
    PackedCentres,
    Shape,
    screen_shape,
)
from fastcluster_engine.kernels.cuda.kmeans.sums import DeviceSums
from fastcluster_engine.kernels.cuda.rows import CudaRows, DeviceRows
from fastcluster_engine.kernels.fixed_point import FixedPoint
from fastcluster_engine.kernels.protocol.distance import Centres, Pairs
from fastcluster_engine.kernels.protocol.kmeans import Draw, LloydState, Means, Rounds, Sums
from fastcluster_engine.kernels.protocol.rows import Array

_STATE_BYTES = 8
"""A label and a key."""
_LATER_BYTES = 24
"""What else a fit may come to need for each row."""
_WORKING_BYTES = 2**28
"""More than the lists of a batch take."""


@dataclass(frozen=True)
class State:
    """A block's `LloydState`."""

    labels: Array
    bounds: Bounds
    frame: Frame
    """The bounds' units, which rows that are prepared anew must share."""
    counts: Array
    """The `Counts` of each batch in the step that left this."""


class CudaKMeans(CudaRows):
    """Implements `KMeansKernels`."""

    _factors: tuple[FixedPoint, Array] | None = None

    def nearest(self, rows: DeviceRows, centres: Centres) -> Array:
        frame, shape = self._frame(rows), screen_shape(*centres.values.shape)
        return label(self, rows, frame, centres.values, shape, self._halves(rows, frame, shape))[0]

    def distances(self, rows: DeviceRows, centres: Centres, labels: Array) -> Array:
        return self.distances_from(rows, centres.values, self.in_order(labels))

    rounded_distances = distances

    def radius(self, rows: DeviceRows, centres: Centres, limits: np.ndarray) -> Pairs:
        closer = seeding.Closer(self, rows, centres.values, limits)
        if shape := screen_shape(*centres.values.shape):
            frame = self._frame(rows)
            if halves := self._halves(rows, frame, shape, room=np.inf):
                return closer.screened(frame, halves, shape)
        return closer.exact()

    def add_rows(self, rows: DeviceRows, weights: Array | None, labels: Array, sums: Sums) -> None:
        placed, labels, n = self._placed(sums), self.in_order(labels), rows.shape[0]
        weights, size = None if weights is None else self.in_order(weights), batch_rows(None)
        for first in range(0, n, size):
            span = slice(first, first + size)
            placed.add(rows.part(first, span.stop), _share(weights, span), labels[span])

    def lloyd(
        self,
        rows: DeviceRows,
        weights: Array | None,
        centres: Centres,
        sums: Sums,
        state: LloydState | None,
        room: int,
    ) -> LloydState:
        xp, n, (k, d) = self.xp, rows.shape[0], centres.values.shape
        last = cast(State | None, state)
        if last is None:
            frame, labels = self._frame(rows), xp.empty(n, np.int32)
            bounds = Bounds(xp.empty(n, np.float32), Drifts.none(self, k))
        else:
            frame, labels = last.frame, last.labels
            bounds = Bounds(last.bounds.keys, last.bounds.drifts.turned())
        packed = PackedCentres(self, centres.values, screen_shape(k, d))
        placed = self._placed(sums)
        halves = self._halves(rows, frame, packed.shape, room - _STATE_BYTES)
        labelling = Labelling(self, rows, frame, packed, halves, labelled=last is not None)

        packed.fill(frame, None if last is None else centres.previous, bounds.drifts)
        for batch, (first, stop) in enumerate(labelling.batches):
            part, span = labelling.run(batch, labels, bounds), slice(first, stop)
            moved = labelling.counts[batch, -1:]
            placed.add(part, _share(weights, span), labels[span], labelling.moves, moved)
        return State(labels, bounds, frame, labelling.counts)

    def repeat(
        self,
        rows: DeviceRows,
        weights: Array | None,
        centres: Centres,
        sums: Sums,
        state: LloydState,
        rounds: Rounds,
    ) -> tuple[Centres, int]:
        return centres, 0  # Each round waits for its shift in any case.

    def means(self, sums: Sums, before: Array, unit: bool) -> Means:
        return self._placed(sums).means(self.in_order(before), unit)

    def draw(self, scores: Array, first: int, key: int | None, size: int) -> Draw:
        return seeding.draw(self, self.in_order(scores), first, key, int(size))

    def _frame(self, rows: DeviceRows) -> Frame:
        if Frame not in rows.derived:
            rows.derived[Frame] = Frame.of(self, rows)
        return rows.derived[Frame]

    def _halves(
        self, rows: DeviceRows, frame: Frame, shape: Shape | None, room: float = 0
    ) -> HalfRows | None:
        """All rows in float16, kept with them, if they are one batch or fit `room` bytes each."""
        if shape is None:
            return None
        kept_frame, halves = rows.derived.get(HalfRows, (None, None))
        if kept_frame is frame:
            return halves
        n, each = rows.shape[0], 2 * shape.width + 8
        if n > batch_rows(shape) and each > room:
            return None
        try:
            if n > batch_rows(shape):  # They must not take what the fit cannot do without.
                self.xp.empty(n * (each + _LATER_BYTES) + _WORKING_BYTES, np.uint8)
            halves = HalfRows.empty(self, n, shape).fill(rows, frame)
        except MemoryError:
            halves = None
        rows.derived[HalfRows] = frame, halves
        return halves

    def _placed(self, sums: Sums) -> DeviceSums:
        kept = self._factors
        if kept is None or kept[0] is not sums.scale:
            kept = self._factors = sums.scale, self.to_device(sums.scale.factors)
        return DeviceSums(self, sums, kept[1])


def _share(values: Array | None, span: slice) -> Array | None:
    return None if values is None else values[span]
