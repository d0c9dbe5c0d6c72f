"""Running the sparse kernels over a block, on the pool's threads."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from fastcluster_engine.kernels.cpu import pool
from fastcluster_engine.kernels.cpu.scratch import aligned
from fastcluster_engine.kernels.cpu.sparse import distances, halving, search
from fastcluster_engine.kernels.cpu.sparse.points import Points
from fastcluster_engine.kernels.cpu.sparse.rows import Piece, SparseRows
from fastcluster_engine.kernels.cpu.sparse.sums import FACTS, Ledger, move_rows, tallied, tally
from fastcluster_engine.kernels.cpu.target import FLOATS, LANES
from fastcluster_engine.kernels.protocol.kmeans import Centres, LloydState, Pairs, Sums
from fastcluster_engine.kernels.protocol.rows import Survey

_ROW_COST, _MISS_COST = 50.0, 10.0
"""Cycles for each row, and for each stored value that leads to a line outside the core's caches."""
_TRIALS_AT_ONCE = 128
"""Sparse points share a dense table of the columns that any uses, which grows as their square."""
_PAIRS_AT_ONCE = 2**15
_MOST_TALLIES = 16
_NO_WEIGHTS, _NO_LABELS = np.empty(0), np.empty(0, np.int32)
_UNLISTED = Piece(np.empty(0, np.int64), _NO_LABELS, _NO_WEIGHTS)

Numbers = slice | np.ndarray
_Found = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Pairs as their points, rows and distances."""


@dataclass(frozen=True)
class _Labels:
    labels: np.ndarray


@dataclass(frozen=True)
class SparseKernels:
    """The kernels of k-means for `SparseRows`. They give the bits that the dense ones give."""

    threads: int

    def prepare(self, block: Any, unit: bool = False) -> SparseRows:
        rows = SparseRows(block)
        if not unit:
            return rows
        origin = Centres(sparse.csr_array((1, block.shape[1])))
        with np.errstate(all="ignore"):
            factors = 1 / np.sqrt(self.distances(rows, origin, np.zeros(block.shape[0], np.int32)))
        if len(bad := np.flatnonzero(~np.isfinite(factors))):  # Such a row must read as NaN.
            block = block + sparse.csr_array((factors[bad] * np.nan, (bad, bad * 0)), block.shape)
        return SparseRows(block, factors)

    def take(self, rows: SparseRows, numbers: np.ndarray) -> np.ndarray:
        return rows.take(numbers)

    def survey(self, rows: SparseRows) -> Survey:
        def task(_: Any, start: int, stop: int) -> Survey:
            facts = np.zeros((width, FACTS))
            for _, piece in rows.pieces(start, stop):
                tally(piece, facts)
            return tallied(facts, stop - start)

        # Each tally costs some passes over the columns. Their number must not follow the threads.
        n, width = rows.shape
        tallies = min(max(rows.matrix.nnz // (16 * width + 2**16), 1), _MOST_TALLIES, n)
        cuts = list(pairwise(n * part // tallies for part in range(tallies + 1)))
        return reduce(Survey.merge, pool.run(task, cuts, self.threads))

    def nearest(self, rows: SparseRows, centres: Centres) -> np.ndarray:
        return self._label(rows, self._points(centres), lambda *_: None)

    def lloyd(
        self,
        rows: SparseRows,
        weights: np.ndarray | None,
        centres: Centres,
        sums: Sums,
        state: LloydState | None,
        room: int,
    ) -> LloydState:
        move = _mover(weights, None if state is None else state.labels, sums)
        return _Labels(self._label(rows, self._points(centres), move))

    def add_rows(
        self, rows: SparseRows, weights: np.ndarray | None, labels: np.ndarray, sums: Sums
    ) -> None:
        move = _mover(weights, None, sums)
        self._each(rows, _MISS_COST, lambda span, piece: move(span, piece, labels[span]))

    def halve(
        self,
        rows: SparseRows,
        weights: np.ndarray | None,
        groups: np.ndarray,
        centres: Centres,
        sums: Sums | None,
        state: LloydState | None,
    ) -> LloydState:
        if isinstance(state, halving.Halves):
            kept, before = state, centres.previous
        else:
            kept, before = halving.Halves.new(len(groups), len(centres.values) // 2), centres.values
        numbers, new = halving.changes(rows, groups, centres.values, before, kept, self.threads)
        old = np.maximum(kept.labels[numbers], 2 * groups[numbers])
        kept.labels[numbers] = new
        if len(tied := numbers[new == search.UNDECIDED]):
            points = self._points(centres)
            listed = points.listed()

            def settle(run: np.ndarray, piece: Piece) -> None:
                found = np.empty(len(run), np.int32)
                halving.decide_halves(piece, points.dense, listed, groups[run], found)
                kept.labels[run] = found

            self._some(rows, tied, 4 * _MISS_COST, settle, ordered=True)
        if sums is not None:
            ledger = _ledger(sums)

            def flip(run: np.ndarray, piece: Piece) -> None:
                own, labels = _NO_WEIGHTS if weights is None else weights[run], kept.labels[run]
                move_rows(piece, own, labels ^ 1, labels, ledger)

            self._some(rows, numbers[kept.labels[numbers] != old], 2 * _MISS_COST, flip)
        return kept

    def rounded_distances(
        self, rows: SparseRows, centres: Centres, labels: np.ndarray
    ) -> np.ndarray:
        points, out = self._points(centres), np.empty(len(labels))

        def task(span: slice, piece: Piece) -> None:
            slots = points.slots(piece)
            distances.measure_each(piece, slots, points.dense, labels[span], out[span])

        self._each(rows, _MISS_COST, task)
        return out

    def distances(self, rows: SparseRows, centres: Centres, labels: np.ndarray) -> np.ndarray:
        points, out, (n, width) = self._points(centres), np.empty(len(labels)), rows.shape
        merging = distances.MERGE_COST * (rows.row_length + points.dense.counts[labels].mean())
        spreading = distances.SPREAD_COST * width * (1 + LANES * len(points.dense.values) / n)
        spreading += 2 * _MISS_COST * rows.row_length
        if spreading < merging and not sparse.issparse(centres.values):
            self._decide_by_centre(rows, centres.values, labels, out, spreading)
            return out
        listed = points.listed()

        def task(span: slice, piece: Piece) -> None:
            distances.decide_each(piece, listed, labels[span], out[span])

        self._each(rows, merging / (rows.row_length + 1), task, ordered=True)
        return out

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
            products = search.make_products(table.shape[1], np.float64)
            part = out[span] if dtype == np.float64 else np.empty(out[span].shape)
            search.fill_matrix(piece, piece.columns, packed.dense, table, products, part)
            out[span] = np.sqrt(part, out=part) if root else part

        self._each(rows, 2 * _screen_cost(k), task)
        return out

    def _points(self, centres: Centres) -> Points:
        if not isinstance(centres.packed, Points):
            centres.packed = Points(centres.values, self.threads)
        return centres.packed

    def _each(
        self,
        rows: SparseRows,
        value_cost: float,
        task: Callable[[slice, Piece], Any],
        ordered: bool = False,
    ) -> list[Any]:
        """`task(span, piece)` for every piece, in order."""
        cost = _ROW_COST + value_cost * (rows.row_length + 1)
        parts = pool.run(
            lambda _, start, stop: [task(*run) for run in rows.pieces(start, stop, ordered)],
            pool.spans(rows.shape[0], cost, self.threads),
            self.threads,
        )
        return [result for part in parts for result in part]

    def _some(
        self,
        rows: SparseRows,
        numbers: np.ndarray,
        value_cost: float,
        task: Callable[[np.ndarray, Piece], None],
        ordered: bool = False,
    ) -> None:
        """`task(run, piece)` for runs of the rows with these numbers."""

        def work(_: Any, start: int, stop: int) -> None:
            for run in rows.chosen(numbers[start:stop], ordered):
                task(*run)

        cost = _ROW_COST + value_cost * (rows.row_length + 1)
        pool.run(work, pool.spans(len(numbers), cost, self.threads), self.threads)

    def _label(
        self, rows: SparseRows, points: Points, then: Callable[[Numbers, Piece, np.ndarray], None]
    ) -> np.ndarray:
        """Each row's nearest point. `then` sees each piece with its labels while it is at hand."""
        screen, labels, listed = points.screen(), np.empty(rows.shape[0], np.int32), _UNLISTED

        def task(numbers: Numbers, piece: Piece) -> None:
            found, scratch = labels[numbers], search.make_scratch(piece, len(screen.halves))
            given = piece, points.slots(piece), points.dense, screen, listed
            search.find_nearest(*given, scratch, found)
            labels[numbers] = found
            then(numbers, piece, found)

        self._each(rows, _screen_cost(len(screen.halves)), task)
        if len(tied := np.flatnonzero(labels == search.UNDECIDED)):
            listed, cost = points.listed(), 2 * distances.MERGE_COST * len(screen.halves)
            self._some(rows, tied, cost, task, ordered=True)
        return labels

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

        parts = self._each(rows, 4 * _screen_cost(places), task, ordered=True)
        return [lists for part in parts for lists in part]

    def _decide_by_centre(
        self,
        rows: SparseRows,
        centres: np.ndarray,
        labels: np.ndarray,
        out: np.ndarray,
        cost: float,
    ) -> None:
        order = np.argsort(labels, kind="stable")

        def task(scratch: tuple[np.ndarray, np.ndarray], start: int, stop: int) -> None:
            for numbers, piece in rows.chosen(order[start:stop], ordered=True):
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


def _screen_cost(k: int) -> float:
    """Cycles for each stored value."""
    return _MISS_COST / 2 * (1 + k / FLOATS)


def _ledger(sums: Sums) -> Ledger:
    return sums.words, np.zeros(len(sums.words), np.int32), sums.scale.factors, 2.0**sums.scale.bits


def _mover(
    weights: np.ndarray | None, old: np.ndarray | None, sums: Sums
) -> Callable[[Numbers, Piece, np.ndarray], None]:
    """What moves a piece's rows from their `old` labels' sums to those of given labels."""
    ledger = _ledger(sums)

    def move(numbers: Numbers, piece: Piece, new: np.ndarray) -> None:
        own = _NO_WEIGHTS if weights is None else weights[numbers]
        move_rows(piece, own, _NO_LABELS if old is None else old[numbers], new, ledger)

    return move
