"""The mixtures from which expectation-maximisation starts: one function for each `init_params`."""

from collections.abc import Callable
from functools import partial

import numpy as np

from fastcluster_engine.algorithms import seeding
from fastcluster_engine.algorithms.em import EM
from fastcluster_engine.algorithms.lloyd import Lloyd
from fastcluster_engine.algorithms.mixture import Mixture
from fastcluster_engine.algorithms.tolerance import Tolerance
from fastcluster_engine.blocks.protocol import Block
from fastcluster_engine.kernels.draws import uniforms
from fastcluster_engine.kernels.protocol.moments import DOUBLE, Moments

_LLOYD_ITERATIONS, _LLOYD_TOLERANCE = 300, 1e-4
"""The defaults of `KMeans`."""


def _from_kmeans(em: EM, k: int, rng: np.random.Generator) -> Mixture:
    blocks, extent = em.blocks, em.extent
    start, tolerance = (
        seeding.plusplus(blocks, k, rng).centres,
        Tolerance(_LLOYD_TOLERANCE, extent.variance),
    )
    run = Lloyd(blocks, start, extent.fixed_point(blocks), tolerance)
    run.converge(_LLOYD_ITERATIONS)
    return em.around(run.centres)


def _from_rows(
    seed: Callable[..., seeding.Seeds], em: EM, k: int, rng: np.random.Generator
) -> Mixture:
    kernels, d = em.blocks.kernels, em.blocks.shape[1]
    rows = kernels.to_device(seed(em.blocks, k, rng).centres)
    scatter = kernels.xp.zeros((k, d) if em.family.diagonal else (1 if em.family.tied else k, d, d))
    return em.maximise(Moments(kernels.xp.ones(k), rows, scatter))


def _from_random_shares(em: EM, k: int, rng: np.random.Generator) -> Mixture:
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


STARTS: dict[str, Callable[[EM, int, np.random.Generator], Mixture]] = {
    "kmeans": _from_kmeans,
    "k-means++": partial(_from_rows, seeding.plusplus),
    "random_from_data": partial(_from_rows, seeding.random_rows),
    "random": _from_random_shares,
}
