"""Running the sparse kernels over a block, on the pool's threads."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from fastcluster_engine.kernels.cpu import pool
from fastcluster_engine.kernels.cpu.scratch import aligned
from fastcluster_engine.kernels.cpu.sparse import distances, halving, minibatch, search
from fastcluster_engine.kernels.cpu.sparse.points import Points
from fastcluster_engine.kernels.cpu.sparse.rows import ALL, Piece, SparseRows
from fastcluster_engine.kernels.cpu.sparse.sums import move_rows, survey
from fastcluster_engine.kernels.cpu.target import LANES
from fastcluster_engine.kernels.host.running import RunningMeans
from fastcluster_engine.kernels.protocol.halving import Rule, Splits
from fastcluster_engine.kernels.protocol.kmeans import Centres, LloydState, Pairs, Sums
from fastcluster_engine.kernels.protocol.rows import Survey
from fastcluster_engine.kernels.reference.halving import ComposedHalving, Labels

_ROW_COST, _MISS_COST = 50.0, 10.0
"""Cycles for each row, and for each stored value that leads to a line outside the core's caches."""
_TRIALS_AT_ONCE = 128
"""Sparse points share a dense table of the columns that any uses, which grows as their square."""
_PAIRS_AT_ONCE = 2**15
_UNLISTED = Piece(np.empty(0, np.int64), np.empty(0, np.int32), np.empty(0))
_ORIGIN = _UNLISTED._replace(starts=np.zeros(2, np.int64))

_Found = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Pairs as their points, rows and distances."""


@dataclass(frozen=True)
class SparseKernels(ComposedHalving):
    """The kernels of k-means for `SparseRows`. They give the bits that the dense ones give."""

    threads: int
    xp = np

    def prepare(self, block: Any, unit: bool = False) -> SparseRows:
        rows = SparseRows(block)
        if not unit:
            return rows
        with np.errstate(all="ignore"):
            factors = 1 / np.sqrt(
                self._decide(rows, _ORIGIN, np.zeros(block.shape[0], np.int32), 0)
            )
        if len(bad := np.flatnonzero(~np.isfinite(factors))):  # Such a row must read as NaN.
            block = block + sparse.csr_array((factors[bad] * np.nan, (bad, bad * 0)), block.shape)
        return SparseRows(block, factors)

    def take(self, rows: SparseRows, numbers: np.ndarray) -> np.ndarray:
        return rows.take(numbers)

    def survey(self, rows: SparseRows) -> Survey:
        return survey(rows, self.threads)

    def nearest(self, rows: SparseRows, centres: Centres) -> np.ndarray:
        points, labels = self._points(centres), np.empty(rows.shape[0], np.int32)
        screen, places = points.screen(), len(points.screen().halves)

        def find(piece: Piece, listed: Piece, out: np.ndarray) -> np.ndarray:
            given = piece, points.slots(piece), points.dense, screen, listed
            search.find_nearest(*given, search.make_scratch(piece, places), out)
            return out

        def settle(_: Any, start: int, stop: int) -> None:
            for span, piece in rows.chosen(some := tied[start:stop], ordered=True):
                labels[some[span]] = find(piece, listed, labels[some[span]])

        self._each(
            rows, search.screen_cost(places), lambda at, piece: find(piece, _UNLISTED, labels[at])
        )
        if len(tied := np.flatnonzero(labels == search.UNDECIDED)):
            listed, cost = points.listed(), 2 * distances.MERGE_COST * places
            pool.run(settle, self._spans(rows, len(tied), cost), self.threads)
        return labels

    def lloyd(
        self,
        rows: SparseRows,
        weights: np.ndarray | None,
        centres: Centres,
        sums: Sums,
        state: LloydState | None,
        room: int,
    ) -> LloydState:
        labels = self.nearest(rows, centres)
        self._move(rows, weights, None if state is None else state.labels, labels, sums)
        return Labels(labels)

    def add_rows(
        self, rows: SparseRows, weights: np.ndarray | None, labels: np.ndarray, sums: Sums
    ) -> None:
        self._move(rows, weights, None, labels, sums)

    def split(
        self,
        rows: SparseRows,
        weights: np.ndarray | None,
        groups: np.ndarray,
        starts: np.ndarray,
        totals: Sequence[np.ndarray | None],
        rule: Rule,
        squares: np.ndarray,
    ) -> Splits:
        return halving.split(rows, weights, groups, starts, totals, rule, squares, self.threads)

    def absorb(
        self,
        rows: SparseRows,
        weights: np.ndarray | None,
        numbers: np.ndarray | None,
        emphasis: float,
        means: RunningMeans,
    ) -> float:
        def measured(some: SparseRows) -> tuple[np.ndarray, np.ndarray]:
            labels = self.nearest(some, centres := Centres(means.centres))
            return labels, self.rounded_distances(some, centres, labels)

        if numbers is None:  # No more batches may come to pay for a table of numerators.
            numbers, (labels, costs) = np.arange(rows.shape[0]), measured(rows)
        else:
            labels, costs = minibatch.screen(rows, numbers, means, self.threads)
            if len(doubtful := np.isnan(costs).nonzero()[0]):
                labels[doubtful], costs[doubtful] = measured(rows.subset(numbers[doubtful]))
        minibatch.add(rows, weights, numbers, labels, emphasis, means, self.threads)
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
        points, (n, width) = self._points(centres), rows.shape
        length = points.dense.counts[labels].mean()
        spreading = distances.SPREAD_COST * width * (1 + LANES * len(points.dense.values) / n)
        spreading += 2 * _MISS_COST * rows.row_length
        merging = distances.MERGE_COST * (rows.row_length + length)
        if spreading < merging and not sparse.issparse(centres.values):
            return self._decide_by_centre(rows, centres.values, labels, spreading)
        return self._decide(rows, points.listed(), labels, length)

    def distances_within(
        self, rows: SparseRows, numbers: np.ndarray, groups: np.ndarray
    ) -> np.ndarray:
        return self._decide(rows, rows.piece(numbers, ordered=True), groups, rows.row_length)

    def closer(self, rows: SparseRows, centres: Centres, limits: np.ndarray) -> Pairs:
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
        packed, k = Points(points, self.threads), len(points)
        table, out = packed.table(np.float64, 1.0), np.empty((rows.shape[0], k), dtype)

        @np.errstate(all="ignore")
        def task(span: slice, piece: Piece) -> None:
            products = np.empty(search.product_room(k))
            part = out[span] if dtype == np.float64 else np.empty(out[span].shape)
            search.fill_matrix(piece, packed.dense, table, products, part)
            out[span] = np.sqrt(part, out=part) if root else part

        self._each(rows, 2 * search.screen_cost(k), task)
        return out

    def _points(self, centres: Centres) -> Points:
        if not isinstance(centres.packed, Points):
            centres.packed = Points(centres.values, self.threads)
        return centres.packed

    def _sides(self, rows: SparseRows, groups: np.ndarray, centres: Centres) -> np.ndarray:
        return halving.sides(rows, groups, centres.values, self.threads)

    def _spans(self, rows: SparseRows, count: int, value_cost: float) -> list[tuple[int, int]]:
        return pool.spans(count, _ROW_COST + value_cost * (rows.row_length + 1), self.threads)

    def _each(
        self,
        rows: SparseRows,
        value_cost: float,
        task: Callable[[slice, Piece], Any],
        ordered: bool = False,
    ) -> list[Any]:
        """`task(span, piece)` for every piece, in order."""
        parts = pool.run(
            lambda _, start, stop: [task(*run) for run in rows.pieces(start, stop, ordered)],
            self._spans(rows, rows.shape[0], value_cost),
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
        ledger = sums.words, ALL, sums.scale.factors, 2.0**sums.scale.bits
        labels = new[:0] if old is None else old, new
        move_rows(rows, weights, labels, ledger, int(moves), self.threads)

    def _decide(
        self, rows: SparseRows, listed: Piece, labels: np.ndarray, length: float
    ) -> np.ndarray:
        """The deciding distances from listed points, which have about `length` values each."""

        def task(span: slice, piece: Piece) -> None:
            distances.decide_each(piece, listed, labels[span], out[span])

        out, cost = np.empty(len(labels)), 1 + length / (rows.row_length + 1)
        self._each(rows, distances.MERGE_COST * cost, task, ordered=True)
        return out

    def _closer(
        self, rows: SparseRows, values: Any, first: int, limits: np.ndarray
    ) -> list[_Found]:
        points = Points(values, self.threads)
        screen = points.screen()
        packed, places = (points.dense, screen, points.listed()), len(screen.halves)

        def task(span: slice, piece: Piece) -> list[_Found]:
            given = piece, points.slots(piece), *packed, search.make_scratch(piece, places)
            pairs = tuple(np.empty(_PAIRS_AT_ONCE, kind) for kind in (np.int32, np.int32, float))
            lists, row = [], 0
            while row < span.stop - span.start:
                row, count = search.find_closer(*given, limits[span], pairs, row)
                centre, number, distance = (array[:count] for array in pairs)
                lists.append((centre + first, number + span.start, distance.copy()))
            return lists

        parts = self._each(rows, 4 * search.screen_cost(places), task, ordered=True)
        return [lists for part in parts for lists in part]

    def _decide_by_centre(
        self, rows: SparseRows, centres: np.ndarray, labels: np.ndarray, cost: float
    ) -> np.ndarray:
        order, out = np.argsort(labels, kind="stable"), np.empty(len(labels))

        def task(scratch: tuple[np.ndarray, np.ndarray], start: int, stop: int) -> None:
            for span, piece in rows.chosen(order[start:stop], ordered=True):
                numbers = order[start:stop][span]
                own, found = labels[numbers], np.empty(len(numbers))
                for low, high in pairwise([0, *np.flatnonzero(np.diff(own)) + 1, len(own)]):
                    run = piece._replace(starts=piece.starts[low : high + 1])
                    distances.decide_together(run, centres[own[low]], scratch, found[low:high])
                out[numbers] = found

        pool.run(
            task,
            pool.spans(len(order), _ROW_COST + cost, self.threads, LANES),
            self.threads,
            lambda: (aligned((distances.SPREAD, LANES), np.float64), np.empty(LANES, np.int64)),
        )
        return out
