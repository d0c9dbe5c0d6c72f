"""Good centres for each k of a range, each found from those of the k before."""

from collections.abc import Iterable, Iterator

import numpy as np

from fastcluster_engine.algorithms.kmeans import assignment, breathing, seeding
from fastcluster_engine.algorithms.kmeans.clusters import round_to_24_bits
from fastcluster_engine.algorithms.kmeans.solver import Solver
from fastcluster_engine.algorithms.kmeans.trimmed import trimmed_plusplus
from fastcluster_engine.algorithms.sampling import Emphasis, Sample
from fastcluster_engine.blocks.protocol import Blocks

_MIN_CORESET_ROWS, _CORESET_ROWS_PER_CENTRE = 2**14, 200
"""Enough to rank optima as all of the rows would. They change seeded results."""


def coreset(blocks: Blocks, k: int, rng: np.random.Generator) -> Blocks:
    """Weighted rows that stand for many more, for up to `k` centres, or the rows themselves."""
    size = max(_MIN_CORESET_ROWS, _CORESET_ROWS_PER_CENTRE * k)
    if blocks.shape[0] <= 2 * size:
        return blocks
    rough = blocks.kernels.prepare_points(seeding.plusplus(blocks, k, rng).centres)
    mean_cost = float(round_to_24_bits(assignment.inertia(blocks, rough))) / blocks.shape[0]
    return Sample.of(blocks, size, rng, Emphasis(rough, mean_cost or 1.0)).blocks


def k_path(
    solver: Solver, ks: Iterable[int], rng: np.random.Generator, refine: bool
) -> Iterator[tuple[np.ndarray, float]]:
    """Yield the centres and the inertia for each of the ascending `ks`."""
    blocks, errors = solver.blocks, None
    for k in ks:
        if errors is not None and k <= 2 * len(errors.centres):
            start = breathing.breathe_in(errors, k - len(errors.centres), blocks.unit, rng)
        elif solver.trim:
            start = trimmed_plusplus(blocks, k, solver.trim, rng)
        else:
            start = seeding.plusplus(blocks, k, rng).centres
        run = solver.converge(start)
        best, errors = run.finish(), breathing.ClusterErrors.of(run, blocks.kernels)
        if refine:
            *_, best = best, *breathing.refine(solver, best, errors, rng)
            errors = breathing.ClusterErrors.of(solver.converge(best.centres), blocks.kernels)
        yield best.centres.astype(np.float64), best.inertia
