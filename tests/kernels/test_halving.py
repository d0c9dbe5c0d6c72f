import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from fastcluster_engine.algorithms.kmeans.bisecting.bisection import rule_of
from fastcluster_engine.algorithms.kmeans.lloyd import no_sums
from fastcluster_engine.algorithms.kmeans.solver import Solver
from fastcluster_engine.algorithms.kmeans.tolerance import Tolerance
from fastcluster_engine.algorithms.survey import survey
from fastcluster_engine.blocks.memory import MemoryBlocks
from fastcluster_engine.kernels.cpu.backend import CpuKernels
from fastcluster_engine.kernels.cpu.halving import centre_update
from fastcluster_engine.kernels.cpu.halving import groups as listing
from fastcluster_engine.kernels.cpu.halving.plane import TINY
from fastcluster_engine.kernels.cpu.sparse import group
from fastcluster_engine.kernels.fixed_point import FixedPoint
from fastcluster_engine.kernels.protocol.distance import Centres
from fastcluster_engine.kernels.reference import ReferenceKernels
from fastcluster_engine.kernels.reference.rows import deciding_distances
from fastcluster_engine.kernels.runtime import spin_scheduler

CPU = CpuKernels(2)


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


def splitting(seed):
    """Rows with zeros, ties and a constant column, and the other arguments of `split`."""
    rng = np.random.default_rng(seed)
    n, d, count = rng.choice([5, 300, 2500]), rng.choice([1, 3, 21, 70]), rng.choice([1, 4])
    n, d = (12, 4101) if seed % 7 == 0 else (n, d)
    X = rng.integers(-2, 3, (n, d)) if seed % 2 else rng.standard_normal((n, d))
    X = (X * (rng.random((n, d)) < rng.choice([0.05, 1]))).astype(rng.choice(["f4", "f8"]))
    X[:, 0] = 0.7 if (unit := seed % 3 == 0) or seed % 5 == 0 else X[:, 0]
    X *= rng.choice([1, 1e-25, 1e25]).astype(X.dtype)
    weights = rng.integers(3, size=n) / 3 if rng.random() < 0.5 else None
    blocks = MemoryBlocks(X, ReferenceKernels(), weights, unit)
    groups = rng.integers(-1, count, n, np.int32)
    groups[:count] = np.arange(count)
    starts = rng.integers(n, size=2 * count)
    if rng.random() < 0.5:
        starts = (X[starts] + abs(X).max() * (rng.random((2 * count, d)) < 0.1)).astype(float)
    tolerance, limit = rng.choice([0, 1e-3]) * X.astype(float).var(), rng.choice([1, 2, 100])
    solver = Solver(blocks, survey(blocks).fixed_point(blocks), Tolerance(tolerance), limit, 0)
    return X, weights, groups, starts, rule_of(solver)


@given(st.integers(0, 2**32), st.booleans())
def test_the_cpu_splits_dense_and_sparse_rows_as_the_reference_does(seed, shared):
    X, weights, groups, starts, rule = splitting(seed)
    results = []
    with pytest.MonkeyPatch.context() as patch:
        if shared:
            patch.setattr(centre_update, "_FEWEST_STRIPS", 1)
            patch.setattr(group, "_NARROW", 0)
            patch.setattr(listing, "_WORTH_SHARING", 0)
            patch.setattr(spin_scheduler, "_WORTH_A_CLAIM", 2000)
        for kernels, block in [(ReferenceKernels(), X), (CPU, X), (CPU, sparse.csr_array(X))]:
            rows, labels, squares = kernels.prepare(block, rule.unit), groups.copy(), groups * 1.0
            splits = kernels.split(rows, weights, labels, starts, [None] * 4, rule, squares)
            results.append((splits.centres, splits.weights, labels, squares))
    for *exact, squares in results[1:]:
        np.testing.assert_equal(exact, list(results[0][:3]))
        np.testing.assert_allclose(squares, results[0][3], 1e-11)


def test_momentum_empties_no_side():
    """That would make a cluster look as if it could not be split."""
    X = np.random.default_rng(0).lognormal(0, 2, (6000, 2))
    groups, starts = np.arange(6000, dtype=np.int32) // 6, np.arange(6000).reshape(-1, 6)[:, :2]
    rule = rule_of(Solver.of(MemoryBlocks(X, CPU), 0, 100))
    splits = CPU.split(
        CPU.prepare(X), None, groups, starts.ravel(), [None] * 1000, rule, np.empty(6000)
    )
    assert splits.weights.all()
