import os
import platform
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from fastcluster_engine.algorithms.kmeans.bisecting.bisection import options_of
from fastcluster_engine.algorithms.kmeans.solver import Solver
from fastcluster_engine.algorithms.kmeans.tolerance import Tolerance
from fastcluster_engine.algorithms.survey import survey
from fastcluster_engine.blocks.memory import MemoryBlocks
from fastcluster_engine.kernels.cpu.backend import CpuKernels
from fastcluster_engine.kernels.cpu.sparse import sides as sparse_sides
from fastcluster_engine.kernels.cpu.two_means import schedule
from fastcluster_engine.kernels.cpu.two_means.plane import UNDERFLOW_ERROR
from fastcluster_engine.kernels.fixed_point import FixedPoint
from fastcluster_engine.kernels.generic.means import no_sums
from fastcluster_engine.kernels.protocol.distance import Centres
from fastcluster_engine.kernels.protocol.groups import Groups, LloydOptions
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
def test_two_sides_follow_brute_force_as_the_centres_move(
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
        given = kernels.to_device(weights), kernels.to_device(groups), 2, centres, sums, state
        state, before = kernels.assign_groups(rows, *given), centres.values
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
    state = kernels.assign_groups(kernels.prepare(X), None, groups, 2, Centres(points), None, None)
    a, b = (np.linalg.norm(X - point, axis=1) for point in points)
    shares = (np.abs(state.limits[: len(X)]) - UNDERFLOW_ERROR) / state.scales / np.abs(a - b)
    assert shares.max() <= 1
    assert np.quantile(shares, 0.01) > 0.6


def splitting(seed):
    """Rows with zeros, ties and a constant column, and the other arguments of `lloyd_groups`."""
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
    return X, weights, groups, starts.reshape(count, 2, *starts.shape[1:]), options_of(solver)


@given(st.integers(0, 2**32), st.booleans())
def test_the_cpu_splits_dense_and_sparse_rows_as_the_reference_does(seed, shared):
    X, weights, groups, starts, options = splitting(seed)
    results = []
    with pytest.MonkeyPatch.context() as patch:
        if shared:
            patch.setattr(sparse_sides, "_MIN_NARROWED_WIDTH", 0)
            patch.setattr(schedule, "_MIN_SHARED_CYCLES", 0)
            patch.setattr(spin_scheduler, "_WORTH_A_CLAIM", 2000)
        for kernels, block in [(ReferenceKernels(), X), (CPU, X), (CPU, sparse.csr_array(X))]:
            rows, labels, squares = (
                kernels.prepare(block, options.unit),
                groups.copy(),
                groups * 1.0,
            )
            grouped = Groups(labels, squares, [None] * len(starts))
            splits = kernels.lloyd_groups(rows, weights, grouped, starts, options)
            results.append((splits.centres, splits.weights, labels, squares))
    for *exact, squares in results[1:]:
        np.testing.assert_equal(exact, list(results[0][:3]))
        np.testing.assert_allclose(squares, results[0][3], 1e-11)


@pytest.mark.long
@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="it names an x86 target")
def test_dense_and_sparse_splits_hold_in_the_narrowest_vectors_and_without_fma():
    test = f"{__file__}::test_the_cpu_splits_dense_and_sparse_rows_as_the_reference_does"
    target = {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": "+sse2", "EXAMPLES": "25"}
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", test]
    done = subprocess.run(command, env=os.environ | target, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_momentum_empties_no_side():
    """That would make a cluster look as if it could not be split."""
    X = np.random.default_rng(0).lognormal(0, 2, (6000, 2))
    groups, starts = np.arange(6000, dtype=np.int32) // 6, np.arange(6000).reshape(-1, 6)[:, :2]
    options = options_of(Solver.of(MemoryBlocks(X, CPU), 0, 100))
    grouped = Groups(groups, np.empty(6000), [None] * 1000)
    assert CPU.lloyd_groups(CPU.prepare(X), None, grouped, starts, options).weights.all()


def textbook(X, weights, centres):
    """The labels, the centres and the number of moves of Lloyd's algorithm, run until it rests."""
    for moves in range(100):
        labels = deciding_distances(X[:, None], centres).argmin(axis=1)
        shares = np.eye(len(centres))[labels].T * weights
        means = shares @ X / shares.sum(axis=1, keepdims=True)
        if np.array_equal(means, centres):
            return labels, centres, moves
        centres = means
    raise AssertionError("It never came to rest.")


def whole_numbers():
    """Rows and weights whose sums are exact in float64, and options that wait for rest."""
    rng = np.random.default_rng(0)
    X, weights = rng.integers(-20, 21, (300, 4)).astype(float), rng.integers(1, 4, 300) * 1.0
    blocks = MemoryBlocks(X, ReferenceKernels(), weights)
    return X, weights, LloydOptions(survey(blocks).fixed_point(blocks), False, 0.0, 100)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("k", [1, 2, 5])
def test_each_group_ends_as_the_textbook_does_on_its_rows_alone(kernels, k, form):
    X, weights, options = whole_numbers()
    owners = np.arange(300, dtype=np.int32) % 4 - 1
    groups = Groups(kernels.to_device(owners.copy()), kernels.xp.full(300, -1.0), [None] * 3)
    starts = np.array([np.flatnonzero(owners == g)[:k] for g in range(3)])
    rows, placed = kernels.prepare(form(X)), kernels.to_device(weights)
    found = kernels.lloyd_groups(rows, placed, groups, starts, options)
    groups = Groups(*map(kernels.to_host, groups[:2]), groups.totals)
    for g in range(3):
        own, span = owners == g, slice(k * g, k * g + k)
        labels, centres, _ = textbook(X[own], weights[own], X[starts[g]])
        assert np.array_equal(groups.labels[own], k * g + labels)
        assert np.array_equal(found.centres[span], centres)
        assert np.array_equal(found.weights[span], np.bincount(labels, weights[own]))
        np.testing.assert_allclose(groups.squares[own], ((X[own] - centres[labels]) ** 2).sum(1))
    assert (groups.labels[owners < 0] == -1).all()
    assert (groups.squares[owners < 0] == -1).all()


def test_one_group_of_all_rows_stops_before_its_last_move_or_an_empty_cluster(kernels):
    X, weights, options = whole_numbers()
    run = partial(kernels.lloyd_groups, kernels.prepare(X), kernels.to_device(weights), None)
    labels, centres, moves = textbook(X, weights, X[:6])
    found = run(X[None, :6], options)
    assert np.array_equal(kernels.to_host(found.state.labels), labels)
    assert np.array_equal(found.centres, centres)
    assert found.iterations == moves > 3
    assert run(X[None, :6], options._replace(max_iter=3)).iterations == 2
    assert run(np.array([[0, 1, 1]]), options).iterations == 0
