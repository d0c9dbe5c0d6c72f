"""Launching the assignment of rows within their groups, as in bisecting k-means."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from fastcluster_engine.kernels.cuda.kmeans import CudaKMeans
from fastcluster_engine.kernels.cuda.kmeans.assign import HamerlyBounds, batch_rows
from fastcluster_engine.kernels.cuda.kmeans.packing import DeviceShiftScale, Drifts, PackedCentres
from fastcluster_engine.kernels.cuda.program import Program, blocks_for, record
from fastcluster_engine.kernels.cuda.rows import DeviceRows
from fastcluster_engine.kernels.generic.groups import ComposedGroups
from fastcluster_engine.kernels.protocol.distance import Centres
from fastcluster_engine.kernels.protocol.kmeans import LloydState, Sums
from fastcluster_engine.kernels.protocol.rows import Array

_PROGRAM = Program("kmeans/groups.cu")
_THREADS = 256
_COLUMNS_PER_LANE = 4
"""A row gets one lane for this many columns, up to a whole warp."""


@dataclass(frozen=True)
class _GroupState:
    labels: Array
    bounds: HamerlyBounds
    frame: DeviceShiftScale


class CudaGroups(CudaKMeans, ComposedGroups):
    """Implements `GroupKernels`."""

    def assign_groups(
        self,
        rows: DeviceRows,
        weights: Array | None,
        groups: Array,
        k: int,
        centres: Centres,
        sums: Sums | None,
        state: LloydState | None,
    ) -> LloydState:
        xp, (n, d), groups = self.xp, rows.shape, self.in_order(groups)
        kept = cast(_GroupState | None, state) or _GroupState(
            labels=xp.empty(n, np.int32),
            bounds=HamerlyBounds(xp.empty(n, np.float32), Drifts.none(self, len(centres.values))),
            frame=self._frame(rows),
        )
        size, team = min(n, batch_rows(None)), min(1 << (d // _COLUMNS_PER_LANE).bit_length(), 32)
        moves = None if sums is None else xp.empty((size, 2), np.int32)
        counts = xp.zeros((blocks_for(n, size), 1), np.int32)
        packed, drifts = PackedCentres(self, centres.values, None), kept.bounds.drifts
        packed.fill(kept.frame, None if state is None else centres.previous, drifts)
        points = record(centres.values, packed.singles, drifts.each, k, packed.width)
        for first, moved in zip(range(0, n, size), counts, strict=True):
            span, part = slice(first, first + size), rows.part(first, first + size)
            _PROGRAM.kernel("assign_groups")(
                blocks_for(part.shape[0], _THREADS),
                _THREADS,
                *(part.view, kept.frame.view, groups[span], points, team, int(state is not None)),
                *(kept.labels[span], kept.bounds.keys[span], moves, moved),
            )
            if sums is not None:
                own = None if weights is None else weights[span]
                self._on_device(sums).add(part, own, kept.labels[span], moves, moved)
        return kept
