"""Finding each row's nearest centre, by a cascade that the host queues without waiting for it.

Rows whose bounds hold are skipped. Wide rows are screened on tensor cores; those left in doubt get
a shortlist of centres, which float32 and then float64 settle. Narrow rows, and those whose
shortlist is too long, are screened in float32; those left undecided meet every centre in float64.
Each list's length stays on the device, where the next kernel reads it.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastcluster_engine.kernels.cuda.kmeans.packing import (
    DEPTHS,
    PACKING,
    PLAIN_WIDTHS,
    THREADS,
    Drifts,
    Frame,
    HalfRows,
    PackedCentres,
    Shape,
)
from fastcluster_engine.kernels.cuda.program import Program, blocks_for, record
from fastcluster_engine.kernels.cuda.rows import DECIDING_SPACE, CudaRows, DeviceRows
from fastcluster_engine.kernels.protocol.rows import Array

SCREEN = Program("kmeans/screen.cu", DEPTH=(*DEPTHS, 0))
_PLAIN = Program("kmeans/plain.cu", WIDTH=(*PLAIN_WIDTHS, 0))
_RECHECK = Program("kmeans/recheck.cu")

_PLAIN_THREADS = 128
_PLAIN_SPAN = 2**15
"""The most rows for a block: many queues' worth, in a grid that still ends evenly."""
_NARROW_BATCH, _WIDE_BATCH = 2**24, 2**20
"""Rows labelled at a time. Their lists take 12 and 84 bytes each."""
_PACKED_BYTES = 2**28
"""The most for a batch of rows in float16."""
_FEWEST_CROWDED = 8
"""For each multiprocessor. Below it, float64 by all threads ends before float32 by a few."""
_DOUBT_WORDS = 16
NOT_WANTED = record(None, 0.0, None, 0, None)


class Counts(NamedTuple):
    """How many rows reached each list."""

    survived: int
    doubted: int
    crowded: int
    undecided: int
    moved: int


@dataclass(frozen=True)
class Bounds:
    """What lets a row keep its label unsearched."""

    keys: Array
    drifts: Drifts


def batch_rows(shape: Shape | None) -> int:
    """How many rows are labelled at a time."""
    return min(_WIDE_BATCH, _PACKED_BYTES // (2 * shape.width)) if shape else _NARROW_BATCH


class Labelling:
    """One assignment, and the lists that it needs."""

    def __init__(
        self,
        kernels: CudaRows,
        rows: DeviceRows,
        frame: Frame,
        centres: PackedCentres,
        halves: HalfRows | None,
        labelled: bool,
    ) -> None:
        """`halves` has all of the rows, or is None. If they are `labelled`, moves are listed."""
        xp, n, shape = kernels.xp, rows.shape[0], centres.shape
        self._kernels, self._rows, self._frame, self._centres = kernels, rows, frame, centres
        size = min(n, batch_rows(shape))
        self.batches = [(first, min(n, first + size)) for first in range(0, n, size)]
        self.counts = xp.zeros((len(self.batches), len(Counts._fields)), np.int32)
        self.moves = xp.empty((size, 2), np.int32) if labelled else None
        self._undecided = xp.empty(size, np.int32)
        if shape:
            self._repacks = halves is None
            self._halves = halves or HalfRows.empty(kernels, size, shape)
            self._listed = xp.empty(size, np.int32)  # The survivors, and then the crowded.
            self._doubts = xp.empty((size, _DOUBT_WORDS), np.int32)

    def run(self, batch: int, labels: Array, bounds: Bounds | None) -> DeviceRows:
        """Label one batch, and return its rows. The centres must have been filled."""
        (first, stop), centres, full = self.batches[batch], self._centres, self._kernels.full_grid
        rows, n = self._rows.part(first, stop), stop - first
        kept = (None,) * 3
        if bounds:
            kept = bounds.keys.data.ptr + 4 * first, bounds.drifts.each, bounds.drifts.greatest
        counts = self.counts[batch]
        ledger = record(labels.data.ptr + 4 * first, counts, *kept, self.moves)
        crowded = centres.shape and self._screen(rows, first, centres.shape, ledger, counts)
        _PLAIN.kernel("plain", WIDTH=centres.held)(
            max(min(blocks_for(n, _PLAIN_THREADS), 2 * full), n // _PLAIN_SPAN),
            _PLAIN_THREADS,
            *(rows.view, self._frame.view, centres.singles, centres.k, centres.width, ledger),
            *(crowded, _FEWEST_CROWDED * self._kernels.card.processors, self._undecided),
        )
        warps = min(blocks_for(centres.k, 64), THREADS // 32)
        _RECHECK.kernel("decide")(
            min(n, 4 * full // warps),
            32 * warps,
            *(rows.view, centres.values, centres.k, ledger, self._undecided),
            shared=warps * DECIDING_SPACE,
        )
        return rows

    def _screen(
        self, rows: DeviceRows, first: int, shape: Shape, ledger: np.ndarray, counts: Array
    ) -> Array:
        """Settle what the tensor cores can, and return the list of the rest."""
        n, centres, survivors = rows.shape[0], self._centres, None
        if self._repacks:
            self._halves.fill(rows, self._frame)
        halves = self._halves.view(0 if self._repacks else first)
        if self.moves is not None:
            survivors = self._listed
            PACKING.kernel("sift")(blocks_for(n, 8 * THREADS), THREADS, ledger, n, survivors)
        SCREEN.kernel("screen", DEPTH=shape.depth)(
            blocks_for(n, shape.threads),
            shape.threads,
            *(halves, n, survivors, centres.stages, centres.spreads, centres.tiles),
            *(ledger, self._doubts),
        )
        SCREEN.kernel("shortlist", DEPTH=shape.depth)(
            self._kernels.full_grid,
            shape.threads,
            *(
                halves,
                n,
                centres.stages,
                centres.tiles,
                centres.k,
                counts,
                self._doubts,
                NOT_WANTED,
            ),
        )
        _RECHECK.kernel("resolve")(
            min(blocks_for(32 * n, THREADS), self._kernels.full_grid),
            THREADS,
            *(rows.view, self._frame.view, centres.values, centres.singles, centres.width),
            *(ledger, self._doubts, self._listed),
        )
        return self._listed


def label(
    kernels: CudaRows,
    rows: DeviceRows,
    frame: Frame,
    values: Array,
    shape: Shape | None,
    halves: HalfRows | None = None,
) -> tuple[Array, Array]:
    """Each row's nearest centre, and the `Counts` of each batch."""
    centres = PackedCentres(kernels, values, shape).fill(frame)
    labelling = Labelling(kernels, rows, frame, centres, halves, labelled=False)
    labels = kernels.xp.empty(rows.shape[0], np.int32)
    for batch in range(len(labelling.batches)):
        labelling.run(batch, labels, None)
    return labels, labelling.counts
