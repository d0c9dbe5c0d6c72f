import numpy as np
import pytest

from fastcluster_engine.algorithms.lloyd import no_sums
from fastcluster_engine.kernels.cpu.backend import CpuKernels
from fastcluster_engine.kernels.cpu.kmeans.plane import TINY
from fastcluster_engine.kernels.fixed_point import FixedPoint
from fastcluster_engine.kernels.host.leaves import move_pairs
from fastcluster_engine.kernels.protocol.kmeans import Centres
from fastcluster_engine.kernels.reference import ReferenceKernels
from fastcluster_engine.kernels.reference.rows import deciding_distances


def summed(X, weights, labels, scale):
    plain = ReferenceKernels()
    plain.add_rows(plain.prepare(X), weights, labels, sums := no_sums(plain, 12, scale))
    return sums.words


@pytest.mark.parametrize(
    ("n", "d", "size", "offset", "dtype", "smallest"),
    [
        (1, 1, 1.0, 0, float, 1),
        (700, 3, 1e-160, 0, float, 1e-9),
        (700, 2, 1e140, 0, float, 1e-20),
        (700, 5, 0.1, 1e12, float, 1e-40),
        (9000, 19, 0.1, 0, float, 1),
        (1500, 37, 0.1, 0, np.float32, 1),
        (700, 32, 0.1, 3e5, np.float32, 1),
        (700, 33, 1e-42, 0, np.float32, 1),
        (700, 33, 1e37, 0, np.float32, 1),
    ],
)
def test_halving_follows_brute_force_as_the_centres_move(
    kernels, n, d, size, offset, dtype, smallest
):
    """Rows and centres are on a grid whose step is not exact, so that ties hang on the last bit."""
    rng = np.random.default_rng(0)
    X, weights = (rng.integers(-2, 3, (n, d)) * size + offset).astype(dtype), rng.random(n)
    groups = rng.integers(-1, 5, n, np.int32)
    points, exact = rng.integers(-2, 3, (12, d)) * size + offset, X.astype(float)
    largest = np.append(np.full(d, 3 * size + offset), 1)
    scale = FixedPoint.spanning(largest, largest * smallest, 53, n)
    rows, sums, state, before = kernels.prepare(X), no_sums(kernels, 12, scale), None, None
    sums.words[:] = kernels.to_device(summed(X, weights, np.maximum(2 * groups, -1), scale))
    for step in (0, 1, 1e-16, 1e-7, 0.02, 0, 0.3):
        points = points + step * size * rng.integers(-1, 2, (12, d)) * (rng.random((12, 1)) < 0.5)
        centres = Centres(kernels.to_device(points), before)
        given = kernels.to_device(weights), kernels.to_device(groups), centres, sums, state
        state, before = kernels.halve(rows, *given), centres.values
        a, b = (deciding_distances(exact, points[2 * groups + side]) for side in (0, 1))
        labels = np.where(groups < 0, -1, 2 * groups + (b < a))
        assert np.array_equal(kernels.to_host(state.labels), labels)
        assert np.array_equal(kernels.to_host(sums.words), summed(X, weights, labels, scale))


@pytest.mark.parametrize(("d", "dtype"), [(1, np.float32), (7, float), (40, np.float32)])
def test_margins_are_below_the_true_ones_and_not_by_much(d, dtype):
    """The deciding distances would hide a screen that is never sure."""
    X = (np.random.default_rng(0).standard_normal((3000, d)) + 50).astype(dtype)
    kernels, points = CpuKernels(1), X[:2].astype(float)
    groups = np.zeros(len(X), np.int32)
    state = kernels.halve(kernels.prepare(X), None, groups, Centres(points), None, None)
    a, b = (np.linalg.norm(X - point, axis=1) for point in points)
    shares = (np.abs(state.limits[: len(X)]) - TINY) / state.scales / np.abs(a - b)
    assert shares.max() <= 1
    assert np.quantile(shares, 0.01) > 0.6


def test_momentum_leaves_each_mean_nearer_to_its_own_centre():
    """So no side is emptied, which would make its cluster look as if it could not be split."""
    rng = np.random.default_rng(0)
    found = rng.standard_normal((2000, 2))
    means = found + rng.standard_normal(found.shape) * rng.lognormal(-1, 2, (2000, 1))
    centres, live = means.copy(), np.arange(1000)
    assert move_pairs(found, 0.0, 0.5, live, means, centres) == 1000
    assert np.array_equal(means, found)
    assert (centres != found).any()
    own, other = (deciding_distances(found, centres[np.arange(2000) ^ side]) for side in (0, 1))
    assert (own < other).all()
