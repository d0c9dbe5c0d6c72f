"""Mini-batch steps, composed from the k-means kernels."""

from typing import Any

import numpy as np

from fastcluster_engine.kernels.generic.running_means import centres_of
from fastcluster_engine.kernels.protocol.minibatch import RunningMeans
from fastcluster_engine.kernels.protocol.rows import Array, Rows


class ComposedBatches:
    """Implements `BatchKernels` in a class that has `KMeansKernels`."""

    def minibatch_update(
        self: Any,
        rows: Rows,
        weights: Array | None,
        numbers: np.ndarray | None,
        batch_weight: float,
        means: RunningMeans,
    ) -> float:
        if numbers is not None:
            rows = self.prepare(self.take(rows, numbers))
            weights = None if weights is None else weights[self.to_device(numbers)]
        weights = self.xp.ones(rows.shape[0]) if weights is None else weights
        centres = self.prepare_points(centres_of(means))
        labels = self.nearest(rows, centres)
        self._add_in_order(rows, weights * batch_weight, self.to_host(labels), means)
        means.known = None
        return float((self.rounded_distances(rows, centres, labels) * weights).sum())

    def _add_in_order(
        self, rows: Rows, weights: Array, labels: np.ndarray, means: RunningMeans
    ) -> None:
        np.add.at(means.gained, labels, weights)
        for span, x in rows.pieces():
            np.add.at(means.sums, labels[span], (x - means.origin) * weights[span, None])
