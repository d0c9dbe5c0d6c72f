"""Fitting on a sample of the rows, and then labelling all of them."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from fastcluster_engine.algorithms.kmeans.assignment import nearest, rounded_costs
from fastcluster_engine.algorithms.kmeans.lloyd import Clustering
from fastcluster_engine.algorithms.kmeans.solver import Solver
from fastcluster_engine.algorithms.sampling import Sample
from fastcluster_engine.algorithms.survey import survey
from fastcluster_engine.blocks.outputs import on_host
from fastcluster_engine.blocks.protocol import Block, Blocks
from fastcluster_engine.kernels.protocol.distance import Centres
from fastcluster_engine.kernels.protocol.rows import Array

Search = Callable[[Solver], Clustering]
"""Finds the best clustering of a solver's rows."""


def fit_on_sample(
    blocks: Blocks,
    weighted: bool,
    size: int,
    solver_of: Callable[[Blocks], Solver],
    search: Search,
    rng: np.random.Generator,
) -> Clustering:
    """Only the sample is surveyed, and one pass labels and validates the rest.

    The clusters' `weights` are those of the sample.
    """
    sample = _draw(blocks, weighted, size, rng)
    try:
        solver = solver_of(sample)
    except ValueError:
        survey(blocks)  # It names a bad row by its number in X.
        raise
    found = search(solver)
    centres = blocks.kernels.prepare_points(found.centres.astype(np.float64))
    labels, costs = blocks.map(partial(_labels_and_costs, centres=centres, unit=blocks.unit))
    with np.errstate(over="ignore"):
        if not math.isfinite(inertia := float(on_host(costs.sum()))):
            survey(blocks)
    return replace(found, labels=labels, inertia=inertia)


def fit_on_sample_of(
    whole: Solver, weighted: bool, size: int, search: Search, rng: np.random.Generator
) -> Clustering:
    """For a solver that trims or limits sizes, which its last assignment does over all rows."""
    if (sizes := whole.sizes) is None:
        sample = _draw(whole.blocks, weighted, size, rng)
    else:  # Sizes count rows, so each that has any weight gets the same chance.
        numbers = rng.choice(sizes.members, min(size, len(sizes.members)), replace=False)
        sample = whole.blocks.subset(np.sort(numbers))
    solver = Solver.of(sample, whole.tolerance.tol, whole.max_iter, whole.trim)
    found = search(replace(solver, sizes=sizes and sizes.for_sample(sample)))
    return replace(whole.start(found.centres).finish(), iterations=found.iterations)


def _draw(blocks: Blocks, weighted: bool, size: int, rng: np.random.Generator) -> Blocks:
    """Without weights, choosing the rows needs no pass."""
    if weighted:
        return Sample.of(blocks, size, rng).blocks
    return blocks.subset(np.sort(rng.choice(blocks.shape[0], size, replace=False)))


def _labels_and_costs(block: Block, centres: Centres, unit: bool) -> tuple[Array, Array]:
    labels = nearest(block, centres, unit)
    return labels, rounded_costs(block, centres, labels)
