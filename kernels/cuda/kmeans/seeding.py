"""Launching the kernels of seeding: pairs within a limit, and draws by priority."""

import numpy as np

from fastcluster_engine.kernels.cuda.kmeans.assign import SCREEN_F16
from fastcluster_engine.kernels.cuda.kmeans.packing import (
    DeviceShiftScale,
    HalfRows,
    PackedCentres,
    ScreenVariant,
)
from fastcluster_engine.kernels.cuda.program import Program, blocks_for, record
from fastcluster_engine.kernels.cuda.rows import CudaRows, DeviceRows
from fastcluster_engine.kernels.protocol.distance import Pairs
from fastcluster_engine.kernels.protocol.kmeans import Draw
from fastcluster_engine.kernels.protocol.rows import Array

_PROGRAM = Program("kmeans/seeding.cu")
_THREADS = 256
_PAIRS_PER_ROW = 32
"""The first capacity of a list of pairs: several times what k-means++ is expected to need."""
_SPAN_GROWTH = 8
"""The ratio of each span of a draw to the last. About this multiple of the draw is then listed."""
_MIN_DRAW_CAPACITY = 2**20
"""Rows that a draw's list holds. It bounds the number of spans where scores only rise."""


class RadiusSearch:
    """The pairs of these rows and centres whose distance is below the row's limit."""

    def __init__(self, kernels: CudaRows, rows: DeviceRows, centres: Array, limits: np.ndarray):
        self._kernels, self._rows, self._centres, self._limits = kernels, rows, centres, limits
        self._device_limits = kernels.to_device(limits)
        self._capacity = rows.shape[0] * min(len(centres), _PAIRS_PER_ROW)

    def screened(self, frame: DeviceShiftScale, halves: HalfRows, variant: ScreenVariant) -> Pairs:
        """By tensor cores, unless they rule out too few."""
        kernels = self._kernels
        centres = PackedCentres(kernels, self._centres, variant).fill(frame)
        pairs, count = kernels.xp.empty(self._capacity, np.int64), kernels.xp.zeros(1, np.int64)
        SCREEN_F16.kernel("shortlist", DEPTH=variant.depth)(
            kernels.full_grid,
            variant.threads,
            *(halves.view(), self._rows.shape[0], centres.stages, centres.tiles, centres.k),
            *(None, None, record(self._device_limits, frame.scale, pairs, self._capacity, count)),
        )
        found = count.item()
        return self._measured(pairs[:found]) if found <= self._capacity else self.exact()

    def exact(self) -> Pairs:
        """By the deciding distance alone."""
        xp, k, capacity = self._kernels.xp, len(self._centres), self._capacity
        across = blocks_for(self._rows.shape[0], _THREADS)
        grid = across, min(k, blocks_for(self._kernels.full_grid, across))
        while True:
            pairs, count = xp.empty(capacity, np.int64), xp.zeros(1, np.int64)
            _PROGRAM.kernel("list_within")(
                grid,
                _THREADS,
                self._rows.view,
                self._centres,
                k,
                self._device_limits,
                pairs,
                capacity,
                count,
            )
            if (found := count.item()) <= capacity:
                return self._measured(pairs[:found])
            capacity = found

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


def list_above(
    kernels: CudaRows, scores: Array, first: int, key: int | None, floor: float, capacity: int
) -> tuple[np.ndarray, np.ndarray, int]:
    """The numbers and priorities of up to `capacity` rows above `floor`, and how many there are."""
    found, count = kernels.xp.empty((capacity, 2), np.int64), kernels.xp.zeros(1, np.int64)
    _PROGRAM.kernel("list_above")(
        blocks_for(len(scores), _THREADS),
        _THREADS,
        *(scores, len(scores), int(first), int(key is not None), np.uint64(key or 0)),
        *(floor, found, capacity, count),
    )
    listed = count.item()
    bits, numbers = found[:listed].get().T
    return numbers, bits.view(np.float64), listed


def draw(kernels: CudaRows, scores: Array, first: int, key: int | None, size: int) -> Draw:
    """Take growing spans of rows, fetching only those that beat the draw from the rows before."""
    n = len(scores)
    capacity = min(n, max(_MIN_DRAW_CAPACITY, 2 * _SPAN_GROWTH * size))
    best, start, span = Draw(np.empty(0, np.int64), np.empty(0), size), 0, _SPAN_GROWTH * size
    while start < n:
        part = scores[start : start + span]
        floor = float(best.priorities[-1]) if len(best.rows) == size else 0.0
        numbers, priorities, listed = list_above(kernels, part, first + start, key, floor, capacity)
        if listed > capacity:
            span = capacity
            continue
        best = best.merge(Draw(numbers, priorities, size))
        start, span = start + len(part), span * _SPAN_GROWTH
    return best
