"""k-means on the GPU. Each Python module launches the `.cu` files that are named beside it.

- `assign`: the cascade by which a row finds its centre. Read this first. Its stages are
  screen_f16.cu (tensor cores), screen_f32.cu and recheck.cu.
- `packing` (packing.cu): rows and centres in the forms that the screens read.
- `groups` (groups.cu): the assignment of rows within their groups, for bisecting.
- `sums` (sums.cu): fixed-point sums by label, and their means.
- `seeding` (seeding.cu): pairs within a radius, and draws by priority.

The headers hold what the stages share: assignment_state.cuh the labels, bounds and lists, and
shift_scale.cuh and float16.cuh the error bounds of the two screens.

Sizes and thresholds here set only speed and memory, unless they are said to belong to a proof.
They are estimates: none has been tuned on a card.
"""

from dataclasses import dataclass
from typing import cast

import numpy as np

from fastcluster_engine.kernels.cuda.kmeans import seeding
from fastcluster_engine.kernels.cuda.kmeans.assign import (
    BatchedAssignment,
    HamerlyBounds,
    batch_rows,
    label,
)
from fastcluster_engine.kernels.cuda.kmeans.packing import (
    DeviceShiftScale,
    Drifts,
    HalfRows,
    PackedCentres,
    ScreenVariant,
    screen_variant,
)
from fastcluster_engine.kernels.cuda.kmeans.sums import DeviceSums
from fastcluster_engine.kernels.cuda.rows import CudaRows, DeviceRows
from fastcluster_engine.kernels.fixed_point import FixedPoint
from fastcluster_engine.kernels.protocol.distance import Centres, Pairs
from fastcluster_engine.kernels.protocol.kmeans import Draw, LloydState, Means, Sums
from fastcluster_engine.kernels.protocol.rows import Array

_STATE_BYTES = 8
"""A label and a key."""
_RESERVED_ROW_BYTES = 24
"""Left free for each row when deciding to keep a float16 copy: what later steps may need."""
_WORKING_BYTES = 2**28
"""Also left free: more than the lists of a batch take."""


@dataclass(frozen=True)
class DeviceLloydState:
    """A block's `LloydState`."""

    labels: Array
    bounds: HamerlyBounds
    frame: DeviceShiftScale
    """The bounds' units, which rows that are prepared anew must share."""
    counts: Array
    """The `StageCounts` of each batch in the step that left this."""


class CudaKMeans(CudaRows):
    """Implements `KMeansKernels`."""

    _factors: tuple[FixedPoint, Array] | None = None

    def nearest(self, rows: DeviceRows, centres: Centres) -> Array:
        frame, variant = self._frame(rows), screen_variant(*centres.values.shape)
        return label(
            self, rows, frame, centres.values, variant, self._halves(rows, frame, variant)
        )[0]

    def distances(self, rows: DeviceRows, centres: Centres, labels: Array) -> Array:
        return self.distances_from(rows, centres.values, self.in_order(labels))

    rounded_distances = distances

    def radius(self, rows: DeviceRows, centres: Centres, limits: np.ndarray) -> Pairs:
        search = seeding.RadiusSearch(self, rows, centres.values, limits)
        if variant := screen_variant(*centres.values.shape):
            frame = self._frame(rows)
            if halves := self._halves(rows, frame, variant, room=np.inf):
                return search.screened(frame, halves, variant)
        return search.exact()

    def add_rows(self, rows: DeviceRows, weights: Array | None, labels: Array, sums: Sums) -> None:
        placed, labels, n = self._on_device(sums), self.in_order(labels), rows.shape[0]
        weights, size = None if weights is None else self.in_order(weights), batch_rows(None)
        for first in range(0, n, size):
            span = slice(first, first + size)
            placed.add(rows.part(first, span.stop), _sliced(weights, span), labels[span])

    def lloyd(
        self,
        rows: DeviceRows,
        weights: Array | None,
        centres: Centres,
        sums: Sums,
        state: LloydState | None,
        cache_bytes_per_row: int,
    ) -> LloydState:
        xp, n, (k, d) = self.xp, rows.shape[0], centres.values.shape
        last = cast(DeviceLloydState | None, state)
        if last is None:
            frame, labels = self._frame(rows), xp.empty(n, np.int32)
            bounds = HamerlyBounds(xp.empty(n, np.float32), Drifts.none(self, k))
        else:
            frame, labels = last.frame, last.labels
            bounds = HamerlyBounds(last.bounds.keys, last.bounds.drifts.swapped())
        packed = PackedCentres(self, centres.values, screen_variant(k, d))
        placed = self._on_device(sums)
        halves = self._halves(rows, frame, packed.variant, cache_bytes_per_row - _STATE_BYTES)
        assignment = BatchedAssignment(self, rows, frame, packed, halves, labelled=last is not None)

        packed.fill(frame, None if last is None else centres.previous, bounds.drifts)
        for batch, (first, stop) in enumerate(assignment.batches):
            part, span = assignment.run(batch, labels, bounds), slice(first, stop)
            moved = assignment.counts[batch, -1:]
            placed.add(part, _sliced(weights, span), labels[span], assignment.moves, moved)
        return DeviceLloydState(labels, bounds, frame, assignment.counts)

    def means(self, sums: Sums, before: Array, unit: bool) -> Means:
        return self._on_device(sums).means(self.in_order(before), unit)

    def draw(self, scores: Array, first: int, key: int | None, size: int) -> Draw:
        return seeding.draw(self, self.in_order(scores), first, key, int(size))

    def _frame(self, rows: DeviceRows) -> DeviceShiftScale:
        if DeviceShiftScale not in rows.derived:
            rows.derived[DeviceShiftScale] = DeviceShiftScale.of(self, rows)
        return rows.derived[DeviceShiftScale]

    def _halves(
        self,
        rows: DeviceRows,
        frame: DeviceShiftScale,
        variant: ScreenVariant | None,
        room: float = 0,
    ) -> HalfRows | None:
        """All rows in float16, kept with them, if they are one batch or fit `room` bytes each."""
        if variant is None:
            return None
        kept_frame, halves = rows.derived.get(HalfRows, (None, None))
        if kept_frame is frame:
            return halves
        n, each = rows.shape[0], 2 * variant.width + 8
        if n > batch_rows(variant) and each > room:
            return None
        try:
            if n > batch_rows(variant):  # They must not take what the fit cannot do without.
                self.xp.empty(n * (each + _RESERVED_ROW_BYTES) + _WORKING_BYTES, np.uint8)
            halves = HalfRows.empty(self, n, variant).fill(rows, frame)
        except MemoryError:
            halves = None
        rows.derived[HalfRows] = frame, halves
        return halves

    def _on_device(self, sums: Sums) -> DeviceSums:
        kept = self._factors
        if kept is None or kept[0] is not sums.scale:
            kept = self._factors = sums.scale, self.to_device(sums.scale.factors)
        return DeviceSums(self, sums, kept[1])


def _sliced(values: Array | None, span: slice) -> Array | None:
    return None if values is None else values[span]
