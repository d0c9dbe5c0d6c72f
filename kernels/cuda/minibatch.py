"""Launching the running sums of mini-batch k-means."""

import numpy as np

from fastcluster_engine.kernels.cuda.program import Program, blocks_for
from fastcluster_engine.kernels.cuda.rows import CudaRows, DeviceRows
from fastcluster_engine.kernels.generic.minibatch import ComposedBatches
from fastcluster_engine.kernels.protocol.minibatch import RunningMeans
from fastcluster_engine.kernels.protocol.rows import Array

_PROGRAM = Program("minibatch.cu")
_THREADS = 128


class CudaBatches(CudaRows, ComposedBatches):
    """Implements `BatchKernels`."""

    def _add_in_order(
        self, rows: DeviceRows, weights: Array, labels: np.ndarray, means: RunningMeans
    ) -> None:
        (k, d), order = means.sums.shape, np.argsort(labels, kind="stable")
        edges = labels[order].searchsorted(np.arange(k + 1))
        lists = self.to_device(order), self.to_device(edges)
        origin, sums, gained = map(self.to_device, (means.origin, means.sums, means.gained))
        grid = blocks_for(k * (d + 1), _THREADS)
        given = rows.view, weights, *lists, k, origin, sums, gained
        _PROGRAM.kernel("add_in_order")(grid, _THREADS, *given)
        means.sums, means.gained = sums.get(), gained.get()
