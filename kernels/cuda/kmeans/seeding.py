"""Launching the kernels of seeding: pairs within a limit, and draws by priority."""

import numpy as np

from fastcluster_engine.kernels.cuda.kmeans.labelling import SCREEN
from fastcluster_engine.kernels.cuda.kmeans.packing import Frame, HalfRows, PackedCentres, Shape
from fastcluster_engine.kernels.cuda.program import Program, blocks_for, record
from fastcluster_engine.kernels.cuda.rows import CudaRows, DeviceRows
from fastcluster_engine.kernels.protocol.distance import Pairs
from fastcluster_engine.kernels.protocol.kmeans import Draw
from fastcluster_engine.kernels.protocol.rows import Array

_PROGRAM = Program("kmeans/seeding.cu")
_THREADS = 256
_PAIRS_PER_ROW = 32
"""Room for several times what a batch of trials is expected to list."""
_GROWTH = 8
"""Each span of a draw is this many times the rows before it, and lists as many times its size."""
_DRAW_ROOM = 2**20
"""Bounds the number of spans where scores only rise."""


class Closer:
    """The pairs of these rows and centres whose distance is below the row's limit."""

    def __init__(self, kernels: CudaRows, rows: DeviceRows, centres: Array, limits: np.ndarray):
        self._kernels, self._rows, self._centres, self._limits = kernels, rows, centres, limits
        self._placed = kernels.to_device(limits)
        self._room = rows.shape[0] * min(len(centres), _PAIRS_PER_ROW)

    def screened(self, frame: Frame, halves: HalfRows, shape: Shape) -> Pairs:
        """By tensor cores, unless they rule out too few."""
        kernels = self._kernels
        centres = PackedCentres(kernels, self._centres, shape).fill(frame)
        pairs, count = kernels.xp.empty(self._room, np.int64), kernels.xp.zeros(1, np.int64)
        SCREEN.kernel("shortlist", DEPTH=shape.depth)(
            kernels.full_grid,
            shape.threads,
            *(halves.view(), self._rows.shape[0], centres.stages, centres.tiles, centres.k),
            *(None, None, record(self._placed, frame.scale, pairs, self._room, count)),
        )
        found = count.item()
        return self._measured(pairs[:found]) if found <= self._room else self.exact()

    def exact(self) -> Pairs:
        """By the deciding distance alone."""
        xp, k, room = self._kernels.xp, len(self._centres), self._room
        across = blocks_for(self._rows.shape[0], _THREADS)
        grid = across, min(k, blocks_for(self._kernels.full_grid, across))
        while True:
            pairs, count = xp.empty(room, np.int64), xp.zeros(1, np.int64)
            _PROGRAM.kernel("list_closer")(
                grid, _THREADS, self._rows.view, self._centres, k, self._placed, pairs, room, count
            )
            if (found := count.item()) <= room:
                return self._measured(pairs[:found])
            room = found

    def _measured(self, pairs: Array) -> Pairs:
        distances = self._kernels.xp.empty(len(pairs))
        if len(pairs):
            pairs.sort()
            _PROGRAM.kernel("measure")(
                blocks_for(len(pairs), _THREADS),
                _THREADS,
                *(self._rows.view, self._centres, pairs, len(pairs), distances),
            )
        listed, distances = pairs.get(), distances.get()
        kept = distances < self._limits[listed & 0xFFFFFFFF]
        starts = listed[kept].searchsorted(np.arange(len(self._centres) + 1) << 32)
        return Pairs(starts, listed[kept].astype(np.int32), distances[kept])


def draw(kernels: CudaRows, scores: Array, first: int, key: int | None, size: int) -> Draw:
    """Take growing spans of rows, fetching only those that beat the draw from the rows before."""
    xp, n = kernels.xp, len(scores)
    room = min(n, max(_DRAW_ROOM, 2 * _GROWTH * size))
    found = xp.empty((room, 2), np.int64)
    best, start, span = Draw(np.empty(0, np.int64), np.empty(0), size), 0, _GROWTH * size
    while start < n:
        part, count = scores[start : start + span], xp.zeros(1, np.int64)
        floor = float(best.priorities[-1]) if len(best.rows) == size else 0.0
        _PROGRAM.kernel("list_above")(
            blocks_for(len(part), _THREADS),
            _THREADS,
            *(part, len(part), int(first + start), int(key is not None), np.uint64(key or 0)),
            *(floor, found, room, count),
        )
        if (listed := count.item()) > room:
            span = room
            continue
        bits, numbers = found[:listed].get().T
        best = best.merge(Draw(numbers, bits.view(np.float64), size))
        start, span = start + len(part), span * _GROWTH
    return best
