"""k-means by brute force."""

import numpy as np

from fastcluster_engine.kernels.draws import uniforms
from fastcluster_engine.kernels.protocol.distance import Centres
from fastcluster_engine.kernels.protocol.kmeans import Draw, Labels, LloydState, Means, Sums
from fastcluster_engine.kernels.protocol.rows import unit_rows
from fastcluster_engine.kernels.reference.distance import ReferencePairs
from fastcluster_engine.kernels.reference.rows import (
    PlainRows,
)


class ReferenceKMeans(ReferencePairs):
    """Implements `KMeansKernels`."""

    def add_rows(
        self, rows: PlainRows, weights: np.ndarray | None, labels: np.ndarray, sums: Sums
    ) -> None:
        for span, x in rows.pieces():
            terms = np.column_stack((x, np.ones(len(x))))
            if weights is not None:
                terms *= weights[span, None]
            named = labels[span] >= 0
            np.add.at(sums.words, labels[span][named], sums.scale.encode(terms[named]))

    def lloyd(
        self,
        rows: PlainRows,
        weights: np.ndarray | None,
        centres: Centres,
        sums: Sums,
        state: LloydState | None,
        cache_bytes_per_row: int,
    ) -> LloydState:
        labels = self.nearest(rows, centres)
        if state is not None:
            negated = np.broadcast_to(-1.0, len(labels)) if weights is None else -weights
            self.add_rows(rows, negated, state.labels, sums)
        self.add_rows(rows, weights, labels, sums)
        return Labels(labels)

    @np.errstate(all="ignore")
    def means(self, sums: Sums, before: np.ndarray, unit: bool) -> Means:
        totals = sums.scale.decode(sums.words)
        means = totals[:, :-1] / totals[:, -1:]
        if unit:
            means = unit_rows(means)
        centres = np.where(np.isfinite(means).all(axis=1, keepdims=True), means, before)
        return Means(
            centres, float(((centres - before) ** 2).sum()), int((totals[:, -1] == 0).sum())
        )

    @np.errstate(over="ignore")
    def draw(self, scores: np.ndarray, first: int, key: int | None, size: int) -> Draw:
        numbers = np.arange(first, first + len(scores))
        priorities = scores if key is None else scores / uniforms(key, numbers.view(np.uint64))
        return Draw.of(numbers, priorities, size)
