import numpy as np
import pytest

from fastcluster_engine.algorithms.lloyd import no_sums
from fastcluster_engine.kernels.fixed_point import FixedPoint
from fastcluster_engine.kernels.protocol.kmeans import Centres
from fastcluster_engine.kernels.reference import ReferenceKernels
from fastcluster_engine.kernels.reference.rows import deciding_distances


@pytest.mark.parametrize(("n", "d", "size"), [(1, 1, 1.0), (700, 3, 1e-160), (9000, 19, 0.1)])
def test_halving_follows_brute_force_as_the_centres_move(kernels, n, d, size):
    """Rows and centres are on a grid whose step is not exact, so that ties hang on the last bit."""
    rng = np.random.default_rng(0)
    X, weights = rng.integers(-2, 3, (n, d)) * size, rng.random(n)
    groups, points = rng.integers(-1, 5, n, np.int32), rng.integers(-2, 3, (12, d)) * size
    scale = FixedPoint.spanning(np.full(d + 1, 2.0), np.full(d + 1, 1e-9), 53, n)
    rows, sums, state, before = kernels.prepare(X), no_sums(kernels, 6, scale), None, None
    for step in (0, 1, 1e-16, 0.02, 0, 0.3):
        points = points + step * size * rng.integers(-1, 2, (12, d)) * (rng.random((12, 1)) < 0.5)
        centres = Centres(kernels.to_device(points), before)
        given = kernels.to_device(weights), kernels.to_device(groups), centres, sums, state
        state, before = kernels.halve(rows, *given), centres.values
        a, b = (deciding_distances(X, points[2 * groups + side]) for side in (0, 1))
        labels = np.where(groups < 0, -1, 2 * groups + (b < a))
        assert np.array_equal(kernels.to_host(state.labels), labels)
        plain = ReferenceKernels()
        plain.add_rows(
            plain.prepare(X),
            weights,
            np.where(b < a, groups, -1),
            fresh := no_sums(plain, 6, scale),
        )
        assert np.array_equal(kernels.to_host(sums.words), fresh.words)
