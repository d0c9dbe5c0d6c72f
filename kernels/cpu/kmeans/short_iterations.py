"""Whole iterations in one kernel, where Python between the steps would take as long as they do.

This second route saves a quarter of `choose_k` on 10,000 to 50,000 rows of 8 columns (0.6 s), and a
third of 50 restarts on 10,000 rows (0.3 s).
"""

import numpy as np

from fastcluster_engine.kernels.cpu.distance.screen_f32 import Float32Points, fill_f32
from fastcluster_engine.kernels.cpu.kmeans.assign import AssignArgs, assign
from fastcluster_engine.kernels.cpu.kmeans.choice import full_cost, step_cost
from fastcluster_engine.kernels.cpu.kmeans.drifts import fill_drifts, measure_drifts
from fastcluster_engine.kernels.cpu.kmeans.labelling import may_change
from fastcluster_engine.kernels.cpu.kmeans.means import find_means
from fastcluster_engine.kernels.cpu.kmeans.state import AssignState, assign_args
from fastcluster_engine.kernels.cpu.kmeans.sums import gather_copies, share_sums
from fastcluster_engine.kernels.cpu.rows.prepared import DenseRows
from fastcluster_engine.kernels.protocol.distance import Centres
from fastcluster_engine.kernels.protocol.groups import LloydOptions
from fastcluster_engine.kernels.protocol.kmeans import Sums
from fastcluster_engine.kernels.runtime import pool, spin_scheduler
from fastcluster_engine.kernels.runtime.jit import kernel
from fastcluster_engine.kernels.runtime.simd import item, put
from fastcluster_engine.kernels.runtime.spin_scheduler import worker_count
from fastcluster_engine.kernels.runtime.target import LANES

_MAX_STEP_CYCLES = 600_000
"""Speed knob: Python's overhead is lost beside a step that takes each worker longer than this."""


def short_iterations(
    rows: DenseRows,
    weights: np.ndarray | None,
    centres: Centres,
    sums: Sums,
    state: AssignState,
    options: LloydOptions,
    limit: int,
    threads: int,
) -> tuple[Centres, int]:
    """`ComposedGroups.short_iterations`. It makes none if steps are long, or may change screen."""
    plan, (n, width), k = state.plan, rows.shape, len(centres.values)
    cost, expected = full_cost(plan, width), step_cost(plan, width, state.unpruned)
    workers = worker_count(n, expected, threads)
    if (
        plan.screen is not Float32Points
        or may_change(state)
        or n * expected > _MAX_STEP_CYCLES * workers
    ):
        return centres, 0
    shared = share_sums(sums, weights, n, workers)
    if workers > 1 and not shared.copies:
        return centres, 0
    moving = Centres(centres.values.copy(), centres.values)
    job = assign_args(rows, moving, state, shared)
    launches = (
        spin_scheduler.launch_for(assign, job, n, cost, workers, LANES),
        spin_scheduler.launch_for(gather_copies, shared, k, 1.0, 1),
    )
    scratch = (
        np.empty_like(moving.values),
        np.empty(k, np.float32),
        np.empty(k * plan.measures_gaps),
    )
    limit = min(limit, int(workers * pool.LONGEST_TASK / (n * cost)))
    done = _iterate(launches, job, n, options.unit, float(options.tolerance), limit, *scratch)
    if not done:
        return centres, 0
    state.steps, state.unpruned = state.steps + done, min(1.0, job.counters[0].item() / n)
    return Centres(moving.values), done


@kernel
def _iterate(
    launches: tuple[spin_scheduler.Launch, spin_scheduler.Launch],
    job: AssignArgs,
    n: int,
    unit: bool,
    tolerance: float,
    limit: int,
    means: np.ndarray,
    drifts: np.ndarray,
    squares: np.ndarray,
) -> int:
    """Overwrite the job's centres and all that was made from them, and return the count."""
    centres, layout, shared = job.centres, job.layout, job.shared
    for done in range(limit):
        shift, empty = find_means(
            shared.words, shared.factors, shared.base, centres, unit, means, np.int64(0), len(means)
        )
        if empty or shift <= tolerance:
            return done
        measure_drifts(layout, means, centres, drifts)
        fill_drifts(layout, means, drifts, job.drifts, squares)
        for at in range(means.size):
            put(centres, at, item(means, at))
        fill_f32(layout, centres, job.screen, np.int64(0), len(layout.order))
        for worker in range(len(shared.begun)):
            put(shared.begun, worker, 0)
        put(job.counters, 0, 0)
        spin_scheduler.post(launches[0], job, 0, n)
        spin_scheduler.post(launches[1], shared, 0, shared.copies)
    return limit
