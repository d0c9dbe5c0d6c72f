"""Running the sparse kernels over a block."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from fastcluster_engine.kernels.cpu.moments import sparse as products
from fastcluster_engine.kernels.cpu.sparse import distances, minibatch, search, two_means
from fastcluster_engine.kernels.cpu.sparse.points import PackedPoints, listed_points
from fastcluster_engine.kernels.cpu.sparse.rows import ALL, SparseRows, Stored
from fastcluster_engine.kernels.cpu.sparse.sums import SlottedSums, move_rows, survey
from fastcluster_engine.kernels.generic.running_means import centres_of
from fastcluster_engine.kernels.protocol.distance import Centres, Pairs
from fastcluster_engine.kernels.protocol.groups import GroupClusters, Groups, LloydOptions
from fastcluster_engine.kernels.protocol.kmeans import Labels, LloydState, Sums
from fastcluster_engine.kernels.protocol.minibatch import RunningMeans
from fastcluster_engine.kernels.protocol.moments import Moments
from fastcluster_engine.kernels.protocol.rows import ONES, ColumnStats
from fastcluster_engine.kernels.runtime import pool
from fastcluster_engine.kernels.runtime.arena import aligned
from fastcluster_engine.kernels.runtime.parallel import parallel_for, parallel_reduce
from fastcluster_engine.kernels.runtime.spin_scheduler import worker_count
from fastcluster_engine.kernels.runtime.target import LANES

# Speed knobs.
_TRIALS_AT_ONCE = 128
"""Sparse points share a dense table of the columns that any uses, which grows as their square."""
_PAIRS_AT_ONCE = 2**15

_UNLISTED = Stored(np.empty(0, np.int64), np.empty(0, np.int32), np.empty(0), ONES)
_ORIGIN = _UNLISTED._replace(starts=np.zeros(2, np.int64))

_Found = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Pairs as their points, rows and distances."""


@dataclass(frozen=True)
class SparseKernels:
    """The kernels for `SparseRows`. Those of k-means give the bits that the dense ones give."""

    threads: int

    def prepare(self, block: Any, unit: bool = False) -> SparseRows:
        rows = SparseRows(block)
        if not unit:
            return rows
        squares = self._decide(rows, _ORIGIN, np.zeros(block.shape[0], np.int32), 0)
        with np.errstate(all="ignore"):
            factors = 1 / np.sqrt(squares)
        if len(bad := np.flatnonzero(~np.isfinite(factors))):  # Such a row must read as NaN.
            block = block + sparse.csr_array((factors[bad] * np.nan, (bad, bad * 0)), block.shape)
        return SparseRows(block, factors)

    def take(self, rows: SparseRows, numbers: np.ndarray) -> np.ndarray:
        return rows.take(numbers)

    def survey(self, rows: SparseRows) -> ColumnStats:
        return survey(rows, self.threads)

    def nearest(self, rows: SparseRows, centres: Centres) -> np.ndarray:
        points, labels = self._points(centres), np.empty(rows.shape[0], np.int32)
        dense, screen = points.screen(rows.stored.columns)

        def find(stored: Stored, listed: Stored, cost: float, out: np.ndarray) -> np.ndarray:
            workers = worker_count(len(out), cost, self.threads)
            scratch = search.make_scratch(workers, len(screen.half_squares))
            job = search.NearestArgs(
                stored, dense, screen, listed=listed, scratch=scratch, labels=out
            )
            parallel_for(search.find_nearest, range(len(out)), cost, workers, args=job)
            return out

        find(rows.stored, _UNLISTED, cost := search.screen_cost(rows, len(dense.high)), labels)
        if labels.min() == search.UNDECIDED:
            tied = (labels == search.UNDECIDED).nonzero()[0]
            cost += distances.MERGE_COST * (rows.row_length + dense.counts.mean()) * len(dense.high)
            for span, run in rows.chosen(tied, ordered=True):
                labels[tied[span]] = find(run, points.listed(), cost, labels[tied[span]])
        return labels

    def lloyd(
        self,
        rows: SparseRows,
        weights: np.ndarray | None,
        centres: Centres,
        sums: Sums,
        state: LloydState | None,
        cache_bytes_per_row: int,
    ) -> LloydState:
        labels = self.nearest(rows, centres)
        self._move(rows, weights, None if state is None else state.labels, labels, sums)
        return Labels(labels)

    def add_rows(
        self, rows: SparseRows, weights: np.ndarray | None, labels: np.ndarray, sums: Sums
    ) -> None:
        self._move(rows, weights, None, labels, sums)

    def short_iterations(
        self, rows: SparseRows, weights: np.ndarray | None, centres: Centres, *_: Any
    ) -> tuple[Centres, int]:
        return centres, 0

    def assign_sides(
        self,
        rows: SparseRows,
        weights: np.ndarray | None,
        groups: np.ndarray,
        centres: Centres,
        sums: Sums | None,
        state: LloydState | None,
    ) -> LloydState:
        labels = two_means.sides(rows, groups, centres.values, self.threads)
        if sums is not None:
            old = np.maximum(2 * groups, -1) if state is None else state.labels
            self._move(rows, weights, old, labels, sums)
        return Labels(labels)

    def two_means(
        self,
        rows: SparseRows,
        weights: np.ndarray | None,
        groups: Groups,
        starts: np.ndarray,
        options: LloydOptions,
    ) -> GroupClusters:
        return two_means.two_means(rows, weights, groups, starts, options, self.threads)

    def minibatch_update(
        self,
        rows: SparseRows,
        weights: np.ndarray | None,
        numbers: np.ndarray | None,
        batch_weight: float,
        means: RunningMeans,
    ) -> float:
        def measured(some: SparseRows) -> tuple[np.ndarray, np.ndarray]:
            labels = self.nearest(some, centres := Centres(centres_of(means)))
            return labels, self.rounded_distances(some, centres, labels)

        if numbers is None:  # No more batches may come to pay for a table of numerators.
            numbers, (labels, costs) = np.arange(rows.shape[0]), measured(rows)
        else:
            labels, costs = minibatch.screen(rows, numbers, means, self.threads)
            if len(doubtful := np.isnan(costs).nonzero()[0]):
                labels[doubtful], costs[doubtful] = measured(rows.subset(numbers[doubtful]))
        minibatch.add(rows, weights, numbers, labels, batch_weight, means, self.threads)
        return float((costs if weights is None else costs * weights[numbers]).sum())

    def rounded_distances(
        self, rows: SparseRows, centres: Centres, labels: np.ndarray
    ) -> np.ndarray:
        if sparse.issparse(centres.values):
            return self.distances(rows, centres, labels)
        out = np.empty(len(labels))
        distances.measure_rows(rows, ALL, self._points(centres).dense, labels, out, self.threads)
        return out

    def distances(self, rows: SparseRows, centres: Centres, labels: np.ndarray) -> np.ndarray:
        if sparse.issparse(values := centres.values):
            return self._decide(rows, listed_points(values), labels, values.nnz / values.shape[0])
        points, (n, width) = self._points(centres), rows.shape
        length = points.dense.counts[labels].mean()
        tiling = distances.TILE_COLUMN_COST * width * (1 + LANES * len(points.dense.values) / n)
        tiling += distances.TILE_VALUE_COST * rows.row_length
        merging = distances.MERGE_COST * (rows.row_length + length)
        if tiling < merging:
            return self._decide_by_centre(rows, centres.values, labels, tiling)
        return self._decide(rows, points.listed(), labels, length)

    def radius(self, rows: SparseRows, centres: Centres, limits: np.ndarray) -> Pairs:
        k = centres.values.shape[0]
        found = [
            lists
            for first in range(0, k, _TRIALS_AT_ONCE)
            for lists in self._closer(rows, centres.values[first:][:_TRIALS_AT_ONCE], first, limits)
        ]
        centre, row, distance = map(np.concatenate, zip(*found, strict=True))
        order = np.argsort(centre, kind="stable")
        return Pairs(centre[order].searchsorted(np.arange(k + 1)), row[order], distance[order])

    def distance_matrix(
        self, rows: SparseRows, points: np.ndarray, dtype: np.dtype, root: bool
    ) -> np.ndarray:
        packed, n, k = PackedPoints(points, self.threads), rows.shape[0], len(points)
        out, cost = np.empty((n, k), dtype), search.screen_cost(rows, 2 * k) + 2 * k
        scratch = search.worker_rows(worker_count(n, cost, self.threads), k, np.float64)
        job = search.MatrixArgs(
            rows.stored, packed.dense, table=packed.table(), scratch=scratch, root=root, out=out
        )
        parallel_for(search.fill_matrix, range(n), cost, len(scratch), args=job)
        return out

    def moments(self, rows: SparseRows, *_: Any, **__: Any) -> Moments:
        return products.moments(rows, self.threads)

    def project(
        self,
        rows: SparseRows,
        centre: np.ndarray,
        matrix: np.ndarray,
        dtype: np.dtype,
        shift: Any = 0.0,
    ) -> np.ndarray:
        out = np.empty((rows.shape[0], matrix.shape[1]), dtype)
        products.project(rows, centre, matrix, shift, out, self.threads)
        return out

    def rmatmul(self, rows: SparseRows, centre: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        return products.rmatmul(rows, centre, coefficients, self.threads)

    def _points(self, centres: Centres) -> PackedPoints:
        if not isinstance(centres.packed, PackedPoints):
            centres.packed = PackedPoints(centres.values, self.threads)
        return centres.packed

    def _in_order(
        self, rows: SparseRows, cost: float, task: Callable[[slice, Stored], Any]
    ) -> list[Any]:
        """`task(span, run)` for runs of all rows, of `cost` cycles each."""
        parts = parallel_reduce(
            lambda _, start, stop: [task(*run) for run in rows.in_order(start, stop)],
            pool.spans(rows.shape[0], cost, self.threads),
            self.threads,
        )
        return [result for part in parts for result in part]

    def _move(
        self,
        rows: SparseRows,
        weights: np.ndarray | None,
        old: np.ndarray | None,
        new: np.ndarray,
        sums: Sums,
    ) -> None:
        moves = np.count_nonzero(new >= 0 if old is None else new != old)
        slotted = SlottedSums(sums.words, ALL, sums.scale.factors, 2.0**sums.scale.bits)
        labels = new[:0] if old is None else old, new
        move_rows(rows, weights, labels, slotted, int(moves), self.threads)

    def _decide(
        self, rows: SparseRows, listed: Stored, labels: np.ndarray, length: float
    ) -> np.ndarray:
        """The deciding distances from listed points, which have about `length` values each."""
        out, cost = np.empty(len(labels)), distances.MERGE_COST * (rows.row_length + length + 4)
        self._in_order(
            rows, cost, lambda at, run: distances.decide_each(run, listed, labels[at], out[at])
        )
        return out

    def _closer(
        self, rows: SparseRows, values: Any, first: int, limits: np.ndarray
    ) -> list[_Found]:
        points = PackedPoints(values, self.threads)
        packed, k = (*points.screen(rows.stored.columns), points.listed()), values.shape[0]

        def task(span: slice, run: Stored) -> list[_Found]:
            given = run, *packed, search.make_scratch(1, k)
            pairs = tuple(np.empty(_PAIRS_AT_ONCE, kind) for kind in (np.int32, np.int32, float))
            lists, row = [], 0
            while row < span.stop - span.start:
                row, count = search.find_closer(*given, limits[span], pairs, row)
                centre, number, distance = (array[:count] for array in pairs)
                lists.append((centre + first, number + span.start, distance.copy()))
            return lists

        parts = self._in_order(rows, 4 * search.screen_cost(rows, k), task)
        return [lists for part in parts for lists in part]

    def _decide_by_centre(
        self, rows: SparseRows, centres: np.ndarray, labels: np.ndarray, cost: float
    ) -> np.ndarray:
        order, out = np.argsort(labels, kind="stable"), np.empty(len(labels))

        def task(scratch: tuple[np.ndarray, np.ndarray], start: int, stop: int) -> None:
            for span, run in rows.chosen(order[start:stop], ordered=True):
                numbers = order[start:stop][span]
                own, found = labels[numbers], np.empty(len(numbers))
                for low, high in pairwise([0, *np.flatnonzero(np.diff(own)) + 1, len(own)]):
                    some = run._replace(
                        starts=run.starts[low : high + 1], factors=run.factors[low:high]
                    )
                    distances.decide_together(some, centres[own[low]], scratch, found[low:high])
                out[numbers] = found

        def scratch() -> tuple[np.ndarray, np.ndarray]:
            return aligned((distances.TILE_COLUMNS, LANES), np.float64), np.empty(LANES, np.int64)

        spans = pool.spans(len(order), cost + LANES, self.threads, LANES)
        parallel_reduce(task, spans, self.threads, scratch)
        return out
