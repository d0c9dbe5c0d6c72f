"""k-means by brute force."""

import numpy as np

from fastcluster_engine.kernels.draws import uniforms
from fastcluster_engine.kernels.protocol.kmeans import (
    Centres,
    Draw,
    Labels,
    LloydState,
    Means,
    Pairs,
    Rounds,
    Sums,
)
from fastcluster_engine.kernels.protocol.rows import unit_rows
from fastcluster_engine.kernels.reference.rows import (
    PlainRows,
    ReferenceRows,
    deciding_distances,
)


class ReferenceKMeans(ReferenceRows):
    """Implements `KMeansKernels`."""

    def nearest(self, rows: PlainRows, centres: Centres) -> np.ndarray:
        labels = np.empty(rows.shape[0], np.int32)
        for span, x in rows.pieces(len(centres.values)):
            distances = deciding_distances(x[:, None], centres.values)
            finite = np.isfinite(distances.min(axis=1))
            labels[span] = np.where(finite, distances.argmin(axis=1), -1)
        return labels

    def distances(self, rows: PlainRows, centres: Centres, labels: np.ndarray) -> np.ndarray:
        distances = np.empty(rows.shape[0])
        for span, x in rows.pieces():
            distances[span] = deciding_distances(x, centres.values[labels[span]])
        return distances

    rounded_distances = distances

    def radius_neighbours(self, rows: PlainRows, centres: Centres, limits: np.ndarray) -> Pairs:
        found = []
        for span, x in rows.pieces(len(centres.values)):
            distances = deciding_distances(x[:, None], centres.values)
            row, centre = np.nonzero(distances < limits[span, None])
            found.append((centre, row + span.start, distances[row, centre]))
        centre, row, distance = map(np.concatenate, zip(*found, strict=True))
        order = np.argsort(centre, kind="stable")
        starts = np.searchsorted(centre[order], np.arange(len(centres.values) + 1))
        return Pairs(starts, row[order].astype(np.int32), distance[order])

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
        room: int,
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

    def repeat(
        self,
        rows: PlainRows,
        weights: np.ndarray | None,
        centres: Centres,
        sums: Sums,
        state: LloydState,
        rounds: Rounds,
    ) -> tuple[Centres, int]:
        return centres, 0

    @np.errstate(over="ignore")
    def draw(self, scores: np.ndarray, first: int, key: int | None, size: int) -> Draw:
        numbers = np.arange(first, first + len(scores))
        priorities = scores if key is None else scores / uniforms(key, numbers.view(np.uint64))
        return Draw.of(numbers, priorities, size)
