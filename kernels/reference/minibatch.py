"""Mini-batch steps, composed from the k-means kernels, so that they serve any backend."""

from typing import Any

import numpy as np

from fastcluster_engine.kernels.fixed_point import FixedPoint
from fastcluster_engine.kernels.host.running import RunningMeans
from fastcluster_engine.kernels.protocol.kmeans import Centres, Sums
from fastcluster_engine.kernels.protocol.rows import Array, Rows


class ComposedBatches:
    """Implements `BatchKernels` in a class that has `KMeansKernels`."""

    def absorb(
        self: Any,
        rows: Rows,
        weights: Array | None,
        numbers: np.ndarray | None,
        emphasis: float,
        means: RunningMeans,
    ) -> float:
        if numbers is not None:
            rows = self.prepare(self.take(rows, numbers))
            weights = None if weights is None else weights[self.to_device(numbers)]
        centres = Centres(self.to_device(means.centres))
        labels, extent = self.nearest(rows, centres), self.survey(rows)
        costs = self.rounded_distances(rows, centres, labels)
        # Float sums would vary from run to run on a GPU.
        heaviest = 1.0 if weights is None else float(weights.max())
        largest, smallest = (np.append(a, 1) * heaviest for a in (extent.largest, extent.smallest))
        scale = FixedPoint.spanning(largest, np.fmax(smallest, 5e-324), 106, rows.shape[0])
        words = self.xp.zeros((len(means.start), scale.words, len(largest)), np.int64)
        self.add_rows(rows, weights, labels, Sums(words, scale))
        totals = scale.decode(self.to_host(words))
        sums = totals[:, :-1] - totals[:, -1:] * means.origin
        sums[:, (means.origin != 0) & (extent.smallest == abs(means.origin))] = 0  # Constants.
        means.sums += emphasis * sums
        means.gained += emphasis * totals[:, -1]
        means.known = None
        return float((costs if weights is None else costs * weights).sum())
