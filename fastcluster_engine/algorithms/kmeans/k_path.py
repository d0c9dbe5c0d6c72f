"""Good centres for each k of a range, each found from those of the k before."""

from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np

from fastcluster_engine.algorithms.kmeans import assignment, breathing, seeding
from fastcluster_engine.algorithms.kmeans.clusters import round_to_24_bits
from fastcluster_engine.algorithms.kmeans.solver import Solver
from fastcluster_engine.algorithms.kmeans.trimmed import trimmed_plusplus
from fastcluster_engine.algorithms.sampling import Sample
from fastcluster_engine.blocks.protocol import Block, Blocks
from fastcluster_engine.kernels.protocol.distance import Centres
from fastcluster_engine.kernels.protocol.rows import Array

_MIN_CORESET_ROWS, _CORESET_ROWS_PER_CENTRE = 2**14, 200
"""Enough to rank optima as all of the rows would. They change seeded results."""


def coreset(blocks: Blocks, k: int, rng: np.random.Generator, size: int | None = None) -> Blocks:
    """Weighted rows that stand for many more, for up to `k` centres, or the rows themselves."""
    size = size or max(_MIN_CORESET_ROWS, _CORESET_ROWS_PER_CENTRE * k)
    if blocks.shape[0] <= 2 * size:
        return blocks
    rough = blocks.kernels.prepare_points(seeding.plusplus(blocks, k, rng).centres)
    mean_cost = float(round_to_24_bits(assignment.inertia(blocks, rough))) / blocks.shape[0]
    return Sample.of(blocks, size, rng, partial(_by_cost, rough, mean_cost or 1.0)).blocks


def _by_cost(centres: Centres, mean_cost: float, block: Block) -> Array:
    """Draws about half of a sample by cost, so that small far clusters are in it."""
    labels = block.kernels.nearest(block.rows, centres)
    return block.kernels.rounded_distances(block.rows, centres, labels) / mean_cost + 1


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
