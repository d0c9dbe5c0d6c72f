"""Breathing k-means (Fritzke, 2020): add centres where error is high, remove those of least use.

A breath adds some centres, runs Lloyd's algorithm, removes as many, and runs it again. A breath
that finds nothing better makes the next shallower, and one that does makes it deeper.
"""

import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fastcluster_engine.algorithms.kmeans.clusters import neighbours, round_to_24_bits, sum_by_label
from fastcluster_engine.algorithms.kmeans.hartigan import swap_randomly
from fastcluster_engine.algorithms.kmeans.lloyd import Clustering, Kept, Lloyd, Step
from fastcluster_engine.algorithms.kmeans.solver import CLEARLY_BETTER, Solver
from fastcluster_engine.algorithms.kmeans.trimmed import TrimmedLloyd
from fastcluster_engine.blocks.protocol import Block
from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.kernels.protocol.rows import Array, unit_rows

# All of these change results. The first six were fitted to match bkmeans on uniform rows, digits,
# pixels and image patches.
_LEVELS = 5
"""The failures in a row that end the search, and the centres in the deepest breath for small k."""
_DEEPEST_SHARE = 1 / 7
_LEVELS_PER_SUCCESS = 2
"""The levels that a success restores."""
_INHALE_ITERATIONS = 6
"""Iterations with the added centres: enough to show which are of use."""
_NOISE_SIGMA = 0.3
"""Errors are multiplied by log-normal factors of this sigma, to vary which clusters are split."""
_NEIGHBOURS = 6
"""The nearest other centres, among which a row's second choice is looked for."""
_MAX_SUCCESS_RATIO = 1 - 1e-4
"""A breath that lowers the inertia by under 0.01% is kept, but counts as a failure."""
_OFFSET_SHARE = 0.01
"""A new centre's distance from the old, as a share of the cluster's root mean square radius."""
_MAX_SWAP_CLUSTER_ROWS = 64
"""The mean size of a cluster up to which moving single rows gains."""
_SWAP_WORK = 2**20
"""The budget for random swaps: their number times the multiply-adds of one sweep."""


@dataclass(frozen=True)
class ClusterErrors:
    """A run's centres, with the error and the weight of each one's rows at its last assignment."""

    centres: np.ndarray
    errors: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, run: Lloyd, kernels: Kernels) -> "ClusterErrors":
        return cls(kernels.to_host(run.centres), *run.summarise(_errors_and_weights, operator.add))


def refine(
    solver: Solver, best: Clustering, last: ClusterErrors, rng: np.random.Generator
) -> Iterator[Clustering]:
    """Yield the best clustering so far after each attempt to beat `best`, whose run is `last`.

    Rivals keep no labels, for which a run leaves no room. `labelled` gives them back.
    """
    (n, d), k = solver.blocks.shape, len(best.centres)
    if k == 1:
        return
    swaps = 0 if solver.trim or n > _MAX_SWAP_CLUSTER_ROWS * k else _SWAP_WORK // (n * k * d)
    level = 0 if swaps >= k * k else _LEVELS  # That many swaps find all that breathing would.
    deepest = min(k, max(_LEVELS, k * _DEEPEST_SHARE))
    while level > 0 and best.inertia > 0:
        run = _breath(solver, last, math.ceil(deepest * level / _LEVELS), rng)
        last = ClusterErrors.of(run, solver.blocks.kernels)
        gained = last.errors.sum() < best.inertia * _MAX_SUCCESS_RATIO
        before = best
        if last.errors.sum() < best.inertia * CLEARLY_BETTER:
            best = _better(best, run.finish())
        succeeded = gained and best is not before
        level = min(_LEVELS, level + _LEVELS_PER_SUCCESS) if succeeded else level - 1
        del run  # Its bounds would otherwise outlive the next run.
        yield best
    if swaps and best.inertia > 0:
        yield _better(best, _swapped(solver, best.centres, min(swaps, 3 * k * k + 20), rng))


def unlabelled(result: Clustering) -> Clustering:
    return replace(result, labels=None)


def labelled(solver: Solver, result: Clustering) -> Clustering:
    return replace(result, labels=solver.start(result.centres).finish().labels)


def _better(best: Clustering, rival: Clustering) -> Clustering:
    return unlabelled(rival) if rival.inertia < best.inertia * CLEARLY_BETTER else best


def _breath(solver: Solver, last: ClusterErrors, depth: int, rng: np.random.Generator) -> Lloyd:
    brief = replace(solver, max_iter=min(solver.max_iter, _INHALE_ITERATIONS))
    more = breathe_in(last, depth, solver.blocks.unit, rng)
    return solver.converge(_breathe_out(brief, more, depth))


def breathe_in(last: ClusterErrors, count: int, unit: bool, rng: np.random.Generator) -> np.ndarray:
    """The centres, and a new one beside each of at most `count` that have much error."""
    sizes = round_to_24_bits(last.errors)
    split = np.argsort(-sizes * rng.lognormal(0, _NOISE_SIGMA, len(sizes)), kind="stable")[:count]
    width, weights = last.centres.shape[1], round_to_24_bits(last.weights[split])
    steps = _OFFSET_SHARE * np.sqrt(sizes[split] / np.where(weights > 0, weights, 1) / width)
    added = last.centres[split] + steps[:, None] * rng.standard_normal((len(split), width))
    return np.concatenate((last.centres, unit_rows(added) if unit else added))


def _breathe_out(solver: Solver, start: np.ndarray, count: int) -> np.ndarray:
    """The centres of a run from `start`, without the `count` that would be missed least."""
    run, kernels = solver.converge(start), solver.blocks.kernels
    centres, labels = kernels.to_host(run.centres), run.labels()
    limit = run.limit if isinstance(run, TrimmedLloyd) else math.inf
    del run  # The utilities need the room of its bounds.
    nearest = neighbours(centres, np.arange(len(centres)), _NEIGHBOURS, kernels)[0]
    step = partial(_utilities, centres=centres, nearest=nearest, limit=limit)
    utilities = solver.blocks.beside(labels).summarise(step, operator.add)
    removed: list[int] = []
    frozen: set[int] = set()  # Of two close centres either is of little use, but not both.
    for centre in np.argsort(round_to_24_bits(utilities), kind="stable").tolist():
        if centre not in frozen and len(removed) < count:
            removed.append(centre)
            frozen.add(int(nearest[0, centre]))
    return np.delete(centres, removed, axis=0)


def _errors_and_weights(step: Step, block: Block, kept: Kept) -> np.ndarray:
    labels, k = step.labels(block, kept), len(step.centres.values)
    errors = sum_by_label(block, labels, step.squares(block, kept), k)
    return np.stack((errors, sum_by_label(block, labels, None, k)))


def _utilities(
    block: Block, labels: Array, centres: np.ndarray, nearest: np.ndarray, limit: float
) -> np.ndarray:
    """How much the inertia would rise without each centre, if no row can cost over `limit`."""
    kernels = block.kernels
    own = labels if limit == math.inf else kernels.xp.maximum(labels, 0)
    rises = kernels.xp.full(len(labels), limit)
    for others in nearest:
        choices = kernels.prepare_points(centres[others])
        kernels.xp.minimum(rises, kernels.rounded_distances(block.rows, choices, own), out=rises)
    rises -= kernels.rounded_distances(block.rows, kernels.prepare_points(centres), own)
    return sum_by_label(block, labels, rises, nearest.shape[1])


def _swapped(
    solver: Solver, centres: np.ndarray, swaps: int, rng: np.random.Generator
) -> Clustering:
    """Random swaps (Fränti, 2018) under Hartigan's method: a thorough search for a few rows."""
    rows, weights = solver.blocks.take(np.arange(solver.blocks.shape[0]))
    rows, weights, best = rows[weights > 0], weights[weights > 0], centres.astype(np.float64)
    draws = rng.integers((len(best), len(rows)), size=(swaps, 2))
    scratch = np.empty(len(rows), np.int64), np.empty(best.shape), np.empty(best.shape[0])
    swap_randomly(rows, weights, draws, scratch, best)
    best = unit_rows(best) if solver.blocks.unit else best
    return solver.converge(best if np.isfinite(best).all() else centres).finish()
