"""Launching the fixed-point sums and their means."""

from dataclasses import dataclass

import numpy as np

from fastcluster_engine.kernels.cuda.program import Program, blocks_for, record
from fastcluster_engine.kernels.cuda.rows import CudaRows, DeviceRows
from fastcluster_engine.kernels.protocol.kmeans import Means, Sums
from fastcluster_engine.kernels.protocol.rows import Array

_PROGRAM = Program("kmeans/sums.cu")
_THREADS = 256
_MAX_SHARED_BYTES = 40 * 1024
"""Each block keeps its own copy of smaller sums, on which global atomics would contend."""


@dataclass(frozen=True)
class DeviceSums:
    """`Sums`, with their scale's factors on the device."""

    kernels: CudaRows
    sums: Sums
    factors: Array

    @property
    def view(self) -> np.ndarray:
        words = self.sums.words
        return record(words, self.factors, *words.shape[:2], 2.0**self.sums.scale.bits)

    def add(
        self,
        rows: DeviceRows,
        weights: Array | None,
        labels: Array,
        moves: Array | None = None,
        count: Array | None = None,
    ) -> None:
        """Add every row, or move the `count` listed (row, old label)."""
        size = self.sums.words.nbytes
        shared = size if size <= _MAX_SHARED_BYTES else 0
        _PROGRAM.kernel("add_rows")(
            min(blocks_for(rows.shape[0], _THREADS), self.kernels.full_grid),
            _THREADS,
            *(rows.view, weights, labels, moves, count, self.view, shared),
            shared=shared,
        )

    def means(self, before: Array, unit: bool) -> Means:
        """The one place where an iteration waits for the device."""
        xp, (k, d) = self.kernels.xp, before.shape
        centres, shifts = xp.empty((k, d)), xp.empty(k)
        grid = blocks_for(32 * k, _THREADS)
        _PROGRAM.kernel("means")(grid, _THREADS, self.view, d, before, int(unit), centres, shifts)
        shifts = shifts.get()
        return Means(centres, float(np.maximum(shifts, 0).sum()), int(np.count_nonzero(shifts < 0)))
