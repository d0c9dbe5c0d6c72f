"""2-means in many groups of dense rows: `GroupKernels` for k = 2, which bisecting k-means uses.

plane          the screen: a row's side of the plane between two centres, from one product
sides          bounds that skip rows, and the compiled loop that runs a small group
moves          the sums of rows that change sides
centre_update  the means, and momentum
schedule       which groups are large enough for all threads to share each pass

Sparse rows share the last two. Beside the generic loop over the same assignment step, this route
saves 36% of bisecting 500,000 x 32 rows into 64 clusters (0.4 s), and the sparse one 82% of
bisecting 60,000 documents of 30,000 words into 32 (1.1 s).
"""

import numpy as np

from fastcluster_engine.kernels.cpu.rows.prepared import CpuRows, DenseRows, read_cost
from fastcluster_engine.kernels.cpu.two_means.centre_update import (
    fixed_pairs,
    make_pairs,
    pair_weights,
    update_pair,
)
from fastcluster_engine.kernels.cpu.two_means.moves import PairSums
from fastcluster_engine.kernels.cpu.two_means.plane import plain_values
from fastcluster_engine.kernels.cpu.two_means.schedule import TYPICAL_PASSES, by_cost
from fastcluster_engine.kernels.cpu.two_means.sides import (
    Sides,
    SidesArgs,
    add_drift,
    renew_sides,
    scratch_in_arena,
)
from fastcluster_engine.kernels.generic.groups import alternate, starting_points
from fastcluster_engine.kernels.protocol.distance import Centres
from fastcluster_engine.kernels.protocol.groups import GroupClusters, Groups, LloydOptions
from fastcluster_engine.kernels.protocol.kmeans import LloydState, Sums
from fastcluster_engine.kernels.runtime.parallel import parallel_for
from fastcluster_engine.kernels.runtime.spin_scheduler import worker_count

# Speed knobs.
_RENEWAL_COST_RATIO = 1.5
"""The cost of renewing a row's side, over that of reading it."""
_SKIP_CYCLES = 0.3
"""For a row that keeps its side."""
_MAX_IMBALANCE = 1.3
"""For `by_cost`. Above one, since a thread with a group to itself keeps the rows in its cache."""


class CpuTwoMeans(CpuRows):
    """`GroupKernels`, for k = 2."""

    def assign_sides(
        self,
        rows: DenseRows,
        weights: np.ndarray | None,
        groups: np.ndarray,
        centres: Centres,
        sums: Sums | None,
        state: LloydState | None,
    ) -> LloydState:
        points = centres.values
        if isinstance(state, Sides):
            sides, moves = state, (points - centres.previous).reshape(len(points) // 2, -1)
            moving, distances = np.flatnonzero(moves.any(axis=1)), np.linalg.norm(moves, axis=1)
            for g in moving.tolist():
                add_drift(sides, g, 2**0.5 * distances[g])
        else:
            sides, moving = Sides.of(groups, points), np.arange(len(points) // 2)
        args = _make_args(rows, points, sides, PairSums.of(sums, weights), self.threads)
        _run(args, moving, _cost(rows))
        return sides

    def two_means(
        self,
        rows: DenseRows,
        weights: np.ndarray | None,
        groups: Groups,
        starts: np.ndarray,
        options: LloydOptions,
    ) -> GroupClusters:
        points, sums = starting_points(self, rows, weights, groups, starts, options)
        points, cost = points.reshape(-1, rows.shape[1]), _cost(rows)
        pairs = make_pairs(options, sums.words, options.scale.factors, points.copy(), points)
        sides = Sides.of(groups.labels, points)
        step = _make_args(rows, points, sides, PairSums.of(sums, weights), self.threads)
        report = step._replace(labels=groups.labels, squares=groups.squares)

        def share_each_pass(g: int) -> None:
            read = _run(step, group := np.array([g]), cost)

            def assign(distance: float) -> None:
                nonlocal read
                add_drift(sides, g, distance)
                read = _run(step, group, _SKIP_CYCLES + cost * read)

            alternate(lambda iteration: update_pair(pairs, g, iteration), assign, options.max_iter)
            _run(report, group, cost)

        large, small = by_cost(np.diff(sides.starts) * cost, self.threads, _MAX_IMBALANCE)
        for g in large:
            share_each_pass(g)
        _run(report._replace(pairs=pairs), small, cost * TYPICAL_PASSES)
        centres = points.astype(options.dtype, copy=False)
        return GroupClusters(centres, pair_weights(pairs), sums.words)


def _cost(rows: DenseRows) -> float:
    return _RENEWAL_COST_RATIO * read_cost(rows.shape[1])


def _make_args(
    rows: DenseRows, points: np.ndarray, sides: Sides, sums: PairSums, threads: int
) -> SidesArgs:
    """For a pass that moves no centre and reports nothing."""
    workers = worker_count(int(sides.starts[-1]), _cost(rows) * TYPICAL_PASSES, threads)
    return SidesArgs(
        source=rows.source,
        values=plain_values(rows),
        pairs=fixed_pairs(points),
        sides=sides,
        groups=sides.starts[:0],
        sums=sums,
        memory=np.zeros((workers, scratch_in_arena(1, rows.shape[1], None, sums)[1]), np.uint8),
        read=np.zeros(1, np.int64),
        labels=np.empty(0, np.int32),
        squares=np.empty(0),
    )


def _run(args: SidesArgs, groups: np.ndarray, cost: float) -> float:
    """Run `renew_sides` on these groups, and return how often it read each of their rows."""
    starts = args.sides.starts
    count = int((starts[groups + 1] - starts[groups]).sum())
    args.read[0], workers = 0, worker_count(count, cost, len(args.memory))
    parallel_for(renew_sides, range(count), cost, workers, args=args._replace(groups=groups))
    return int(args.read[0]) / max(count, 1)
