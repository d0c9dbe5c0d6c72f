"""Bisecting dense rows on the CPU."""

from collections.abc import Sequence

import numpy as np

from fastcluster_engine.kernels.cpu.halving.centre_update import (
    advance,
    make_walk,
    standing,
    weights_of,
)
from fastcluster_engine.kernels.cpu.halving.groups import PASSES, by_cost
from fastcluster_engine.kernels.cpu.halving.moves import Books
from fastcluster_engine.kernels.cpu.halving.plane import plain_values
from fastcluster_engine.kernels.cpu.halving.sides import Halves, Job, carve_scratch, sweep, travel
from fastcluster_engine.kernels.cpu.rows.prepared import CpuRows, DenseRows, read_cost
from fastcluster_engine.kernels.generic.halving import ComposedHalving
from fastcluster_engine.kernels.protocol.distance import Centres
from fastcluster_engine.kernels.protocol.halving import Splits, TwoMeansOptions
from fastcluster_engine.kernels.protocol.kmeans import LloydState, Sums
from fastcluster_engine.kernels.runtime.parallel import parallel_for
from fastcluster_engine.kernels.runtime.spin_scheduler import worker_count

_READING = 1.5
"""The cost of renewing a row's side, over that of reading it."""
_SKIPPING = 0.3
"""Cycles for a row that keeps its side."""
_UNEVEN = 1.3
"""A thread that has a group to itself keeps the rows in its own cache."""
_UNREPORTED = np.empty(0, np.int32), np.empty(0)


class CpuHalving(CpuRows, ComposedHalving):
    """Implements `HalvingKernels`."""

    def halve(
        self,
        rows: DenseRows,
        weights: np.ndarray | None,
        groups: np.ndarray,
        centres: Centres,
        sums: Sums | None,
        state: LloydState | None,
    ) -> LloydState:
        points = centres.values
        if isinstance(state, Halves):
            halves, moves = state, (points - centres.previous).reshape(len(points) // 2, -1)
            moving, distances = np.flatnonzero(moves.any(axis=1)), np.linalg.norm(moves, axis=1)
            for g in moving.tolist():
                travel(halves, g, 2**0.5 * distances[g])
        else:
            halves, moving = Halves.of(groups, points), np.arange(len(points) // 2)
        _run(self._job(rows, points, halves, Books.of(sums, weights)), moving, _cost(rows))
        return halves

    def split(
        self,
        rows: DenseRows,
        weights: np.ndarray | None,
        groups: np.ndarray,
        starts: np.ndarray,
        totals: Sequence[np.ndarray | None],
        rule: TwoMeansOptions,
        squares: np.ndarray,
    ) -> Splits:
        points, sums = self._begin(rows, weights, groups, starts, totals, rule)
        cost = _cost(rows)
        walk = make_walk(rule, sums.words, rule.scale.factors, points.copy(), points)
        job = self._job(rows, points, halves := Halves.of(groups, points), Books.of(sums, weights))
        last = job._replace(labels=groups, squares=squares)
        large, rest = by_cost(
            (halves.starts[1:] - halves.starts[:-1]) * cost, self.threads, _UNEVEN
        )
        for g in large:
            one, read, iteration, going = np.array([g]), 1.0, 0, rule.limit > 0
            while going:
                read = _run(job, one, _SKIPPING + cost * read)
                distance, going = advance(walk, g, iteration := iteration + 1)
                travel(halves, g, distance)
            _run(last, one, cost)
        _run(last._replace(walk=walk), rest, cost * PASSES)
        return Splits(points.astype(rule.dtype, copy=False), weights_of(walk), sums.words)

    def _job(self, rows: DenseRows, points: np.ndarray, halves: Halves, books: Books) -> Job:
        workers = worker_count(int(halves.starts[-1]), _cost(rows) * PASSES, self.threads)
        memory = np.zeros((workers, carve_scratch(1, rows.shape[1], None, books)[1]), np.uint8)
        given = rows.source, plain_values(rows), standing(points), halves, halves.starts[:0]
        return Job(*given, books, memory, np.zeros(1, np.int64), *_UNREPORTED)


def _cost(rows: DenseRows) -> float:
    return _READING * read_cost(rows.shape[1])


def _run(job: Job, groups: np.ndarray, cost: float) -> float:
    """Do the job for these groups, and return how often it read each of their rows."""
    starts = job.halves.starts
    count = int(
        starts[-1]
        if len(groups) + 1 == len(starts)
        else (starts[groups + 1] - starts[groups]).sum()
    )
    job.read[0], workers = 0, worker_count(count, cost, len(job.memory))
    parallel_for(sweep, range(count), cost, workers, args=job._replace(groups=groups))
    return int(job.read[0]) / max(count, 1)
