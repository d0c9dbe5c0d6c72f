"""Finding each row's nearest centre, by a cascade that the host queues without waiting for it.

Rows whose bounds hold are skipped (Hamerly, 2010), and the others *survive*. Wide rows are screened
in float16 on tensor cores. Those left in *doubt* get a shortlist of centres, which float32 and then
float64 settle. Narrow rows, and *crowded* ones whose shortlist is too long, are screened in
float32. Those still *undecided* meet every centre in float64. Each list's length stays on the
device, where the next kernel reads it.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastcluster_engine.kernels.cuda.kmeans.packing import (
    F16_DEPTHS,
    F32_WIDTHS,
    PACKING,
    THREADS,
    DeviceShiftScale,
    Drifts,
    HalfRows,
    PackedCentres,
    ScreenVariant,
)
from fastcluster_engine.kernels.cuda.program import Program, blocks_for, record
from fastcluster_engine.kernels.cuda.rows import SQDIST_SCRATCH_BYTES, CudaRows, DeviceRows
from fastcluster_engine.kernels.protocol.rows import Array

SCREEN_F16 = Program("kmeans/screen_f16.cu", DEPTH=(*F16_DEPTHS, 0))
_SCREEN_F32 = Program("kmeans/screen_f32.cu", WIDTH=(*F32_WIDTHS, 0))
_RECHECK = Program("kmeans/recheck.cu")

_F32_THREADS = 128
_F32_MAX_BLOCK_ROWS = 2**15
"""The most rows for a block: many queues' worth, in a grid that still ends evenly."""
_F32_BATCH_ROWS, _F16_BATCH_ROWS = 2**24, 2**20
"""Rows labelled at a time. Their lists take 12 and 84 bytes each."""
_MAX_F16_BATCH_BYTES = 2**28
_MIN_CROWDED_ROWS = 8
"""For each multiprocessor. Fewer would leave the float32 screen idle, so they go to float64."""
_DOUBT_WORDS = 16
"""The size of a `Doubt` of assignment_state.cuh, in int32."""
_NO_RADIUS_QUERY = record(None, 0.0, None, 0, None)


class StageCounts(NamedTuple):
    """How many rows reached each list."""

    survived: int
    doubted: int
    crowded: int
    undecided: int
    moved: int


@dataclass(frozen=True)
class HamerlyBounds:
    """What lets a row keep its label unsearched."""

    keys: Array
    drifts: Drifts


def batch_rows(variant: ScreenVariant | None) -> int:
    """How many rows are labelled at a time."""
    return (
        min(_F16_BATCH_ROWS, _MAX_F16_BATCH_BYTES // (2 * variant.width))
        if variant
        else _F32_BATCH_ROWS
    )


class BatchedAssignment:
    """One assignment, and the lists that it needs."""

    def __init__(
        self,
        kernels: CudaRows,
        rows: DeviceRows,
        frame: DeviceShiftScale,
        centres: PackedCentres,
        halves: HalfRows | None,
        labelled: bool,
    ) -> None:
        """`halves` has all of the rows, or is None. If they are `labelled`, moves are listed."""
        xp, n, variant = kernels.xp, rows.shape[0], centres.variant
        self._kernels, self._rows, self._frame, self._centres = kernels, rows, frame, centres
        size = min(n, batch_rows(variant))
        self.batches = [(first, min(n, first + size)) for first in range(0, n, size)]
        self.counts = xp.zeros((len(self.batches), len(StageCounts._fields)), np.int32)
        self.moves = xp.empty((size, 2), np.int32) if labelled else None
        self._undecided = xp.empty(size, np.int32)
        if variant:
            self._repacks = halves is None
            self._halves = halves or HalfRows.empty(kernels, size, variant)
            self._listed = xp.empty(size, np.int32)  # The survivors, and then the crowded.
            self._doubts = xp.empty((size, _DOUBT_WORDS), np.int32)

    def run(self, batch: int, labels: Array, bounds: HamerlyBounds | None) -> DeviceRows:
        """Label one batch, and return its rows. The centres must have been filled."""
        (first, stop), centres, full = self.batches[batch], self._centres, self._kernels.full_grid
        rows, n = self._rows.part(first, stop), stop - first
        kept = (None,) * 3
        if bounds:
            kept = bounds.keys.data.ptr + 4 * first, bounds.drifts.each, bounds.drifts.greatest
        counts = self.counts[batch]
        state = record(labels.data.ptr + 4 * first, counts, *kept, self.moves)
        crowded = centres.variant and self._screen(rows, first, centres.variant, state, counts)
        _SCREEN_F32.kernel("screen", WIDTH=centres.f32_width)(
            max(min(blocks_for(n, _F32_THREADS), 2 * full), n // _F32_MAX_BLOCK_ROWS),
            _F32_THREADS,
            *(rows.view, self._frame.view, centres.singles, centres.k, centres.width, state),
            *(crowded, _MIN_CROWDED_ROWS * self._kernels.card.processors, self._undecided),
        )
        warps = min(blocks_for(centres.k, 64), THREADS // 32)
        _RECHECK.kernel("decide")(
            min(n, 4 * full // warps),
            32 * warps,
            *(rows.view, centres.values, centres.k, state, self._undecided),
            shared=warps * SQDIST_SCRATCH_BYTES,
        )
        return rows

    def _screen(
        self, rows: DeviceRows, first: int, variant: ScreenVariant, state: np.ndarray, counts: Array
    ) -> Array:
        """Settle what the tensor cores can, and return the list of the rest."""
        n, centres, survivors = rows.shape[0], self._centres, None
        if self._repacks:
            self._halves.fill(rows, self._frame)
        halves = self._halves.view(0 if self._repacks else first)
        if self.moves is not None:
            survivors = self._listed
            PACKING.kernel("list_survivors")(
                blocks_for(n, 8 * THREADS), THREADS, state, n, survivors
            )
        SCREEN_F16.kernel("screen", DEPTH=variant.depth)(
            blocks_for(n, variant.threads),
            variant.threads,
            *(halves, n, survivors, centres.stages, centres.error_terms, centres.tiles),
            *(state, self._doubts),
        )
        SCREEN_F16.kernel("shortlist", DEPTH=variant.depth)(
            self._kernels.full_grid,
            variant.threads,
            *(halves, n, centres.stages, centres.tiles, centres.k),
            *(counts, self._doubts, _NO_RADIUS_QUERY),
        )
        _RECHECK.kernel("resolve")(
            min(blocks_for(32 * n, THREADS), self._kernels.full_grid),
            THREADS,
            *(rows.view, self._frame.view, centres.values, centres.singles, centres.width),
            *(state, self._doubts, self._listed),
        )
        return self._listed


def label(
    kernels: CudaRows,
    rows: DeviceRows,
    frame: DeviceShiftScale,
    values: Array,
    variant: ScreenVariant | None,
    halves: HalfRows | None = None,
) -> tuple[Array, Array]:
    """Each row's nearest centre, and the `StageCounts` of each batch."""
    centres = PackedCentres(kernels, values, variant).fill(frame)
    assignment = BatchedAssignment(kernels, rows, frame, centres, halves, labelled=False)
    labels = kernels.xp.empty(rows.shape[0], np.int32)
    for batch in range(len(assignment.batches)):
        assignment.run(batch, labels, None)
    return labels, assignment.counts
