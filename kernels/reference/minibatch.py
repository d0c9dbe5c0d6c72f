"""One step of mini-batch k-means."""

import numpy as np

from fastcluster_engine.kernels.generic.running_means import centres_of
from fastcluster_engine.kernels.protocol.minibatch import RunningMeans
from fastcluster_engine.kernels.reference.distance import ReferencePairs
from fastcluster_engine.kernels.reference.rows import PlainRows


class ReferenceBatches(ReferencePairs):
    """Implements `BatchKernels`."""

    def minibatch_update(
        self,
        rows: PlainRows,
        weights: np.ndarray | None,
        numbers: np.ndarray | None,
        batch_weight: float,
        means: RunningMeans,
    ) -> float:
        weights = np.ones(rows.shape[0]) if weights is None else weights
        if numbers is not None:
            rows, weights = self.prepare(self.take(rows, numbers)), weights[numbers]
        centres, shares = self.prepare_points(centres_of(means)), weights * batch_weight
        labels = self.nearest(rows, centres)
        np.add.at(means.gained, labels, shares)
        for span, x in rows.pieces():
            np.add.at(means.sums, labels[span], (x - means.origin) * shares[span, None])
        means.known = None
        return float((self.distances(rows, centres, labels) * weights).sum())
