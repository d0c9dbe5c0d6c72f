"""Launching mini-batch steps. The batch, the sums and the centres stay on the card."""

from typing import NamedTuple

import numpy as np

from fastcluster_engine.kernels.cuda.kmeans import CudaKMeans
from fastcluster_engine.kernels.cuda.kmeans.packing import DeviceShiftScale
from fastcluster_engine.kernels.cuda.program import Program, blocks_for, record
from fastcluster_engine.kernels.cuda.rows import DeviceRows
from fastcluster_engine.kernels.generic.running_means import centres_of
from fastcluster_engine.kernels.protocol.distance import Centres
from fastcluster_engine.kernels.protocol.minibatch import RunningMeans
from fastcluster_engine.kernels.protocol.rows import Array

_PROGRAM = Program("minibatch.cu")
_THREADS, _WARP_COLUMNS = 128, 128
"""As in minibatch.cu."""


class _DeviceMeans(NamedTuple):
    """What is kept in `RunningMeans.packed`. The first five are those of the kernels' struct."""

    start: Array
    prior: Array
    origin: Array
    sums: Array
    totals: Array
    """Each centre's gained weight, and then the last batch's inertia, so that one copy has both."""
    centres: Array


class CudaBatches(CudaKMeans):
    """Implements `BatchKernels`."""

    def minibatch_update(
        self,
        rows: DeviceRows,
        weights: Array | None,
        numbers: np.ndarray | None,
        batch_weight: float,
        means: RunningMeans,
    ) -> float:
        if means.packed is None:
            arrays = means.start, means.prior, means.origin, means.sums, np.append(means.gained, 0)
            means.packed = _DeviceMeans(*map(self.to_device, (*arrays, centres_of(means))))
        kept, (k, d) = means.packed, means.start.shape
        if numbers is not None:
            chosen, frame = self.to_device(numbers), self._frame(rows)
            factors = None if rows.factors is None else rows.factors[chosen]
            rows = DeviceRows(rows.values[chosen], factors, {DeviceShiftScale: frame})
            weights = None if weights is None else weights[chosen]
        labels = self.nearest(rows, centres := Centres(kept.centres))
        costs = self.distances(rows, centres, labels)
        kept.totals[-1] = (costs if weights is None else costs * weights).sum()

        view, across = record(*kept[:5], k, d), blocks_for(32 * k, _THREADS)
        grid = across, min(blocks_for(d + 1, _WARP_COLUMNS), self.full_grid)
        add = _PROGRAM.kernel("add_in_order")
        add(grid, _THREADS, rows.view, weights, float(batch_weight), labels, view)
        _PROGRAM.kernel("blend")(across, _THREADS, view, int(means.unit), kept.centres)
        totals = kept.totals.get()
        means.sums, means.gained, means.known = kept.sums, totals[:-1], None
        return float(totals[-1])
