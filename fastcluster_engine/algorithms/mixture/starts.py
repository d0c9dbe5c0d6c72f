"""The mixtures from which expectation-maximisation starts: one function for each `init_params`.

No start depends on the columns' units, except for spherical components, whose model does.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from fastcluster_engine.algorithms.kmeans import seeding
from fastcluster_engine.algorithms.mixture import scalings, start_sample
from fastcluster_engine.algorithms.mixture.em import EM, Family
from fastcluster_engine.algorithms.mixture.floor import Scales
from fastcluster_engine.algorithms.mixture.model import (
    Mixture,
    log_densities,
    log_likelihood,
    spheres,
)
from fastcluster_engine.algorithms.survey import survey
from fastcluster_engine.blocks.protocol import Block, Blocks
from fastcluster_engine.kernels.draws import uniforms
from fastcluster_engine.kernels.protocol.moments import DOUBLE, Moments, diagonals

# These change results.
_WIDEST_MATRIX = 64
"""Beyond 64 columns, a sample is too small to find the axes of a metric."""
_REFINEMENTS = 3
"""The most runs at the end: in the best clusters' pooled covariance, or if spherical, again."""
_CLEARLY_BETTER, _WORTH_REFINING = 1e-4, 0.02
"""Gains in the sample's mean log-likelihood."""


def _from_kmeans(em: EM, scales: Scales, k: int, rng: np.random.Generator) -> Mixture:
    """Run k-means on a sample in one metric after another, and let the likeliest label all rows."""
    kernels, plain = em.blocks.kernels, _plain_metric(em, scales)
    if k == 1:
        return em.around(spheres(kernels, scales.middle[None], plain))
    sample, points = start_sample.draw(em, scales, plain, k, rng)
    search = _Search(em.family, scales, sample, k)
    for metric in search.metrics(plain):
        centres, apart = points.kmeans(metric, k, rng)
        if search.offer(spheres(kernels, centres, metric)) and apart:
            break
    return em.around(search.best)


class _Search:
    """The likeliest clusters of a sample so far, and the metrics that are left to try."""

    best: Mixture
    """Spheres around their centres."""

    def __init__(self, family: Family, scales: Scales, sample: Blocks, k: int) -> None:
        self._family, self._scales, self._sample, self._k = family, scales, sample, k
        self._score = -np.inf
        (n, d), kind = sample.shape, family.covariance_type
        # Clusters are scored with covariances that the sample can estimate. Full ones serve a tied
        # model too, whose own likelihood prefers a few outlying rows to real clusters.
        if not family.diagonal:
            kind = "full" if n >= 2 * k * d else "tied" if family.tied and n >= 4 * d else "diag"
        self._correlated = kind in ("full", "tied") and d <= _WIDEST_MATRIX
        # Rows are scored as if blurred, so that cutting a discrete column by value earns nothing.
        blur = scales.least(scales.blur) if family.spherical else scales.blur
        blurred = Family(kind, sample.kernels.to_device(blur), automatic=True)
        self._em = EM(sample, survey(sample), blurred)

    def offer(self, clusters: Mixture) -> bool:
        """Keep the clusters if they are the best so far, and say whether they are."""
        fitted = self._em.around(clusters)
        gaussians = fitted.gaussians(self._sample.kernels.xp, DOUBLE)
        total, weight = log_likelihood(self._sample, partial(log_densities, gaussians=gaussians))
        score = total / weight - fitted.loss_from_noise(self._em.family.floor)
        if better := score > self._score + _CLEARLY_BETTER:
            self.best, self._fitted, self._score = clusters, fitted, score
        return better

    def metrics(self, plain: np.ndarray) -> Iterator[np.ndarray]:
        """Some depend on what was offered for those before."""
        yield plain
        if self._family.spherical:
            yield from [plain] * _REFINEMENTS
            return
        yield self._pooled()
        yield scalings.standardised(self._scales)
        yield from scalings.stretched(self._scales, self._k, self._correlated)
        for _ in range(_REFINEMENTS):
            before = self._score
            yield self._pooled()
            if self._score < before + _WORTH_REFINING:
                return

    def _pooled(self) -> np.ndarray:
        """The mean covariance within the best clusters."""
        fitted = self._fitted.moved(self._sample.kernels.to_host)
        covariances = fitted.covariances if self._correlated else diagonals(fitted.covariances)
        return np.einsum("k,k...", fitted.weights, covariances)


def _plain_metric(em: EM, scales: Scales) -> np.ndarray:
    """One in which fill values and far clusters stay far."""
    return (scales.least(scales.spread) if em.family.spherical else scales.spread) ** 2


def _from_plusplus(em: EM, scales: Scales, k: int, rng: np.random.Generator) -> Mixture:
    plain = _plain_metric(em, scales)
    return _from_rows(em, start_sample.draw(em, scales, plain, k, rng)[1].plusplus(plain, k, rng))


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
    scale = (1 if block.weights is None else block.weights) / sum(
        uniforms(key, numbers) for key in keys
    )
    each = [
        kernels.moments(block.rows, uniforms(key, numbers) * scale, DOUBLE, diagonal)
        for key in keys
    ]
    parts = zip(*((one.weight, one.mean, one.scatter) for one in each), strict=True)
    return Moments(*map(xp.concatenate, parts))


STARTS: dict[str, Callable[[EM, Scales, int, np.random.Generator], Mixture]] = {
    "kmeans": _from_kmeans,
    "k-means++": _from_plusplus,
    "random_from_data": _from_random_rows,
    "random": _from_random_shares,
}
