"""All pairs of rows, by brute force."""

from collections.abc import Iterator

import numpy as np

from fastcluster_engine.kernels.protocol.distance import Centres, Metric, Pairs, Points
from fastcluster_engine.kernels.reference.rows import PlainRows, ReferenceRows, deciding_distances


def metric_distances(x: np.ndarray, y: np.ndarray, metric: Metric) -> np.ndarray:
    """The distance along the last axis; the other axes broadcast."""
    if metric in (Metric.SQUARED, Metric.EUCLIDEAN):
        squares = deciding_distances(x, y)
        return np.sqrt(squares) if metric == Metric.EUCLIDEAN else squares
    fold = np.add if metric == Metric.MANHATTAN else np.maximum
    total = np.zeros(np.broadcast_shapes(x.shape, y.shape)[:-1])
    for column in range(x.shape[-1]):
        fold(total, np.abs(x[..., column] - y[..., column]), out=total)
    return total


def _strips(x: np.ndarray, y: np.ndarray, metric: Metric) -> Iterator[tuple[slice, np.ndarray]]:
    for span, piece in PlainRows(x, unit=False).pieces(len(y)):
        yield span, metric_distances(piece[:, None], y, metric)


class ReferencePairs(ReferenceRows):
    """Implements `DistanceKernels` and `PairKernels`."""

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

    def radius(self, rows: PlainRows, points: Centres, limits: np.ndarray) -> Pairs:
        found = []
        for span, x in rows.pieces(len(points.values)):
            distances = deciding_distances(x[:, None], points.values)
            row, centre = np.nonzero(distances < limits[span, None])
            found.append((centre, row + span.start, distances[row, centre]))
        centre, row, distance = map(np.concatenate, zip(*found, strict=True))
        order = np.argsort(centre, kind="stable")
        starts = np.searchsorted(centre[order], np.arange(len(points.values) + 1))
        return Pairs(starts, row[order].astype(np.int32), distance[order])

    def knn(
        self, rows: PlainRows, points: Centres, k: int, metric: Metric
    ) -> tuple[np.ndarray, np.ndarray]:
        found, m = np.full((rows.shape[0], k), -1, np.int32), len(points.values)
        distances = np.full(found.shape, np.inf)
        for span, x in rows.pieces(m):
            strip = metric_distances(x[:, None], points.values, metric)
            found[span, :m] = best = np.argsort(strip, axis=1, kind="stable")[:, :k]
            distances[span, :m] = np.take_along_axis(strip, best, 1)
        return found, distances

    def distance_matrix(
        self, rows: PlainRows, points: np.ndarray, dtype: np.dtype, root: bool
    ) -> np.ndarray:
        matrix = np.empty((rows.shape[0], len(points)), dtype)
        for span, x in rows.pieces(len(points)):
            matrix[span] = metric_distances(
                x[:, None], points, Metric.EUCLIDEAN if root else Metric.SQUARED
            )
        return matrix

    def neighbours(
        self, queries: Points, points: Points, metric: Metric, count: int, farthest: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        sign, b = -1 if farthest else 1, np.sort(points.numbers)
        found = np.full((len(queries.numbers), count), -1, np.int32)
        keys = np.full(found.shape, np.inf)
        for span, strip in _strips(queries.values[queries.numbers], points.values[b], metric):
            a = queries.numbers[span, None]
            strip += queries.variances[a] + points.variances[b]
            strip /= sign * (queries.half_inverse_size[a] + points.half_inverse_size[b])
            np.maximum(strip, points.floors[b], out=strip)
            strip[queries.labels[a] == points.labels[b]] = np.inf
            best = np.argsort(strip, axis=1, kind="stable")[:, :count]
            found[span, : len(b)], keys[span, : len(b)] = (
                b[best],
                np.take_along_axis(strip, best, 1),
            )
        found[keys == np.inf] = -1
        return found, sign * keys

    def mean_distances(
        self, values: np.ndarray, labels: np.ndarray, metric: Metric, dtype: np.dtype
    ) -> tuple[np.ndarray, np.ndarray]:
        sizes, own, other = np.bincount(labels), np.empty(len(values)), np.empty(len(values))
        for span, strip in _strips(values, values[np.argsort(labels, kind="stable")], metric):
            sums = np.add.reduceat(strip, np.cumsum(sizes) - sizes, axis=1)
            mine = np.arange(len(sums)), labels[span]
            own[span] = sums[mine] / np.maximum(sizes[labels[span]] - 1, 1)
            sums[mine] = np.inf
            other[span] = (sums / sizes).min(axis=1)
        return own, other

    def group_distances(
        self, values: np.ndarray, starts: np.ndarray, shares: np.ndarray | None, metric: Metric
    ) -> np.ndarray:
        fold, m = np.maximum if shares is None else np.add, len(starts) - 1
        matrix, groups = np.zeros((m, m)), np.repeat(np.arange(m), np.diff(starts))
        for span, strip in _strips(values, values, metric):
            if shares is not None:
                strip *= shares[span, None] * shares
            fold.at(matrix, groups[span], fold.reduceat(strip, starts[:-1], axis=1))
        return np.maximum(matrix, matrix.T)
