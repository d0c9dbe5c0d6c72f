"""Whole iterations in one kernel, where Python between the steps would take as long as they do."""

import numpy as np

from fastcluster_engine.kernels.cpu.distance.screen_f32 import Floats, fill_floats
from fastcluster_engine.kernels.cpu.kmeans.assign import Job, sweep
from fastcluster_engine.kernels.cpu.kmeans.choice import full_cost, step_cost
from fastcluster_engine.kernels.cpu.kmeans.drifts import fill_drifts
from fastcluster_engine.kernels.cpu.kmeans.labelling import may_change
from fastcluster_engine.kernels.cpu.kmeans.means import find_means
from fastcluster_engine.kernels.cpu.kmeans.state import State, make_job
from fastcluster_engine.kernels.cpu.kmeans.sums import gather_copies, make_books
from fastcluster_engine.kernels.cpu.rows.prepared import DenseRows
from fastcluster_engine.kernels.protocol.kmeans import Centres, Rounds, Sums
from fastcluster_engine.kernels.runtime import pool, spin_scheduler
from fastcluster_engine.kernels.runtime.jit import kernel
from fastcluster_engine.kernels.runtime.simd import item, put
from fastcluster_engine.kernels.runtime.target import LANES

_SHORT = 600_000
"""Cycles of a seat's step beside which Python's matter."""


def run_rounds(
    rows: DenseRows,
    weights: np.ndarray | None,
    centres: Centres,
    sums: Sums,
    state: State,
    rounds: Rounds,
    threads: int,
) -> tuple[Centres, int]:
    """`KMeansKernels.repeat`, which is left to the caller unless steps are short and settled."""
    plan, (n, width), k = state.plan, rows.shape, len(centres.values)
    cost, expected = full_cost(plan, width), step_cost(plan, width, state.unpruned)
    seats = spin_scheduler.seats_for(n, expected, threads)
    if plan.screen is not Floats or may_change(state) or n * expected > _SHORT * seats:
        return centres, 0
    books = make_books(sums, weights, n, seats)
    if seats > 1 and not books.copies:
        return centres, 0
    moving = Centres(centres.values.copy(), centres.values)
    job = make_job(rows, moving, state, books)
    teams = (
        spin_scheduler.team_for(sweep, job, n, cost, seats, LANES),
        spin_scheduler.team_for(gather_copies, books, k, 1.0, 1),
    )
    scratch = np.empty_like(moving.values), np.empty(k * plan.gaps)
    limit = min(rounds.limit, int(seats * pool.LONGEST_TASK / (n * cost)))
    done = _rounds(teams, job, n, rounds.unit, float(rounds.tolerance), limit, *scratch)
    if not done:
        return centres, 0
    state.steps, state.unpruned = state.steps + done, min(1.0, job.tally[0].item() / n)
    return Centres(moving.values), done


@kernel
def _rounds(
    teams: tuple[spin_scheduler.Team, spin_scheduler.Team],
    job: Job,
    n: int,
    unit: bool,
    tolerance: float,
    limit: int,
    means: np.ndarray,
    squares: np.ndarray,
) -> int:
    """Overwrite the job's centres and all that was made from them, and return the rounds done."""
    centres, layout, books, (points, facts, slack, _) = (
        job.centres,
        job.layout,
        job.books,
        job.screen,
    )
    for done in range(limit):
        shift, empty = find_means(
            books.words, books.factors, books.base, centres, unit, means, np.int64(0), len(means)
        )
        if empty or shift <= tolerance:
            return done
        fill_drifts(layout, means, centres, job.drifts, squares)
        for at in range(means.size):
            put(centres, at, item(means, at))
        screen = Floats(points, facts, slack, fill_floats(layout, centres, points, facts, slack))
        for seat in range(len(books.begun)):
            put(books.begun, seat, 0)
        put(job.tally, 0, 0)
        spin_scheduler.post(teams[0], (*job[:3], screen, *job[4:]), 0, n)
        spin_scheduler.post(teams[1], books, 0, books.copies)
    return limit
