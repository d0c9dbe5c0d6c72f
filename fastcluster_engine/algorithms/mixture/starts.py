"""The mixtures from which expectation-maximisation starts: one function for each `init_params`.

None of `STARTS` depends on the columns' units, except for spherical components, whose model does.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from fastcluster_engine.algorithms.kmeans import seeding
from fastcluster_engine.algorithms.kmeans.solver import Solver
from fastcluster_engine.algorithms.mixture import scalings, start_sample
from fastcluster_engine.algorithms.mixture.em import EM
from fastcluster_engine.algorithms.mixture.floor import Scales
from fastcluster_engine.algorithms.mixture.model import Mixture, spheres
from fastcluster_engine.algorithms.mixture.start_clusters import StartClusters
from fastcluster_engine.algorithms.mixture.start_sample import SamplePoints
from fastcluster_engine.blocks.protocol import Block
from fastcluster_engine.kernels.draws import uniforms
from fastcluster_engine.kernels.protocol.moments import DOUBLE, Moments

# These change results.
_WIDEST_MATRIX, _ROWS_PER_COLUMN = 64, 4
"""A metric may be a matrix for up to 64 columns, given a sample of 4 rows for each."""
_REFINEMENTS = 3
"""The most runs in the pooled covariance of the best clusters so far."""
_APART, _DISTINCT = 2.5, 2.0
"""The search ends once all `StartClusters.separations` are 2.5.

Another metric's clusters must have a mean of 2: those that only cut the rows in other pieces may
score higher, yet lead EM to a less likely fit.
"""
_LEAST_CHANGE, _MOST_CHANGE = -0.05, 0.1
"""`_DISTINCT` is clipped to the mean separation of the best clusters so far, plus this range."""
_CLEARLY_BETTER, _WORTH_REFINING = 1e-4, 0.02
"""The gains in `StartClusters.score` that replace the best clusters, and that earn another run."""
_EUCLIDEAN_TOLERANCE, _EUCLIDEAN_ITERATIONS = 1e-4, 300
"""The defaults of scikit-learn's `KMeans`."""


def _from_kmeans(em: EM, scales: Scales, k: int, rng: np.random.Generator) -> Mixture:
    """Run k-means on a sample in one metric after another, and let the best label all rows."""
    kernels, plain = em.blocks.kernels, scales.metric(em.family.spherical)
    if k == 1:
        return em.around(spheres(kernels, scales.middle[None], plain))
    points = _sample(em, scales, plain, k, rng)
    best, apart = _search(em, points, plain, k, rng)
    # Where clusters touch, Lloyd's iterations on more rows are far cheaper than EM's on all.
    if not apart and (more := start_sample.larger(em, points, best.centres, rng)):
        best = StartClusters.of(more, best.metric, lambda blocks: blocks.take(np.arange(k))[0])
    return em.around(spheres(kernels, best.centres, best.metric))


def _search(
    em: EM, points: SamplePoints, plain: np.ndarray, k: int, rng: np.random.Generator
) -> tuple[StartClusters, bool]:
    """The best clusters, and whether they all stand apart.

    After `plain` come the stretched metrics, and then the best clusters' own pooled covariance.
    """
    family, n, (sampled, d) = em.family, em.stats.weighted_rows, points.rows.shape
    correlated = not family.diagonal and d <= min(_WIDEST_MATRIX, sampled / _ROWS_PER_COLUMN)
    least_share = (0 if family.tied else 1.5 if family.diagonal else d + 1.5) / n
    if family.spherical:
        guesses = iter([plain] * _REFINEMENTS)
    else:
        guesses = scalings.stretched(points.scales, k, correlated)
    metric, best_score, needed, refinements = plain, -np.inf, 0.0, 0
    while True:
        clusters = StartClusters.of(
            points, metric, lambda rows: seeding.plusplus(rows, k, rng).centres
        )
        pooled = clusters.pooled(family.spherical, correlated)
        score = clusters.score(None if family.spherical else pooled, least_share, n)
        before = best_score
        if score > best_score + _CLEARLY_BETTER:
            separations = np.minimum(clusters.separations(), _APART)
            if separations.min() == _APART:
                return clusters, True
            if (separation := clusters.shares @ separations) >= needed or metric is plain:
                best, best_pooled, best_score = clusters, pooled, score
                needed = min(max(_DISTINCT, separation + _LEAST_CHANGE), separation + _MOST_CHANGE)
        if refinements == _REFINEMENTS or (refinements and best_score < before + _WORTH_REFINING):
            return best, False
        metric = next(guesses, best_pooled)
        refinements += metric is best_pooled


def _sample(
    em: EM, scales: Scales, metric: np.ndarray, k: int, rng: np.random.Generator
) -> SamplePoints:
    n = em.stats.weighted_rows
    size = start_sample.size_for(n, em.blocks.shape[1], k)
    return start_sample.draw(em.blocks, n, scales, metric, k, size, rng)


def _from_plusplus(em: EM, scales: Scales, k: int, rng: np.random.Generator) -> Mixture:
    plain = scales.metric(em.family.spherical)
    return _from_rows(em, _sample(em, scales, plain, k, rng).plusplus(plain, k, rng))


def _from_euclidean_kmeans(em: EM, _: Scales, k: int, rng: np.random.Generator) -> Mixture:
    kernels = em.blocks.kernels
    solver = Solver.of(em.blocks, _EUCLIDEAN_TOLERANCE, _EUCLIDEAN_ITERATIONS)
    centres = kernels.to_host(solver.converge(seeding.plusplus(em.blocks, k, rng).centres).centres)
    return em.around(spheres(kernels, centres, np.ones(centres.shape[1])))


def _from_euclidean_plusplus(em: EM, _: Scales, k: int, rng: np.random.Generator) -> Mixture:
    return _from_rows(em, seeding.plusplus(em.blocks, k, rng).centres)


def _from_random_rows(em: EM, _: Scales, k: int, rng: np.random.Generator) -> Mixture:
    return _from_rows(em, seeding.random_rows(em.blocks, k, rng).centres)


def _from_rows(em: EM, rows: np.ndarray) -> Mixture:
    kernels, (k, d) = em.blocks.kernels, rows.shape
    scatter = kernels.xp.zeros((k, d) if em.family.diagonal else (1 if em.family.tied else k, d, d))
    return em.maximise(Moments(kernels.xp.ones(k), kernels.to_device(rows), scatter))


def _from_random_shares(em: EM, _: Scales, k: int, rng: np.random.Generator) -> Mixture:
    keys = rng.integers(2**63, size=k).tolist()
    step = partial(_random_moments, keys=keys, diagonal=em.family.diagonal)
    return em.maximise(em.blocks.fold(step, Moments.merge))


def _random_moments(block: Block, keys: list[int], diagonal: bool) -> Moments:
    kernels, xp = block.kernels, block.kernels.xp
    numbers = xp.arange(block.first, block.first + block.rows.shape[0], dtype=np.uint64)
    total = sum(uniforms(key, numbers) for key in keys)
    factors = (1 if block.weights is None else block.weights) / total
    shares = (uniforms(key, numbers) * factors for key in keys)
    each = [kernels.moments(block.rows, weights, DOUBLE, diagonal) for weights in shares]
    parts = zip(*((one.weight, one.mean, one.scatter) for one in each), strict=True)
    return Moments(*map(xp.concatenate, parts))


STARTS: dict[str, Callable[[EM, Scales, int, np.random.Generator], Mixture]] = {
    "kmeans": _from_kmeans,
    "k-means++": _from_plusplus,
    "random_from_data": _from_random_rows,
    "random": _from_random_shares,
}
EUCLIDEAN_STARTS = {
    **STARTS,
    "kmeans": _from_euclidean_kmeans,
    "k-means++": _from_euclidean_plusplus,
}
"""scikit-learn's starts, which measure all rows in their own units."""
