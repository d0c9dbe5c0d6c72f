import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from fastcluster_engine.algorithms.kmeans.minibatch import origin_of
from fastcluster_engine.kernels.cpu import minibatch
from fastcluster_engine.kernels.cpu.backend import CpuKernels
from fastcluster_engine.kernels.cpu.sparse.minibatch import screen
from fastcluster_engine.kernels.generic.running_means import centres_of
from fastcluster_engine.kernels.protocol.minibatch import RunningMeans
from fastcluster_engine.kernels.reference import ReferenceKernels
from fastcluster_engine.kernels.reference.rows import deciding_distances
from fastcluster_engine.kernels.runtime import spin_scheduler

CPU = CpuKernels(2)


def running(kernels, rows, start, prior, unit=False):
    return RunningMeans.at(start, prior, origin_of(kernels.survey(rows)), unit)


def test_a_centre_is_the_weighted_mean_of_its_start_and_its_rows(kernels):
    rng = np.random.default_rng(0)
    X = np.column_stack((rng.standard_normal((200, 9)), np.full(200, 1.7e18 + 1234)))
    weights, prior, start = rng.random(200), np.array([0, 0, 2.5, 40]), X[:4] + np.eye(4, 10) * 0.1
    start[1, 0] = 1e3  # It gets no rows.
    means, numbers = running(kernels, rows := kernels.prepare(X), start, prior), np.arange(90) % 70
    cost = kernels.minibatch_update(rows, kernels.to_device(weights), numbers, 3.0, means)
    distances = deciding_distances(X[numbers, None], start)
    assert cost == pytest.approx(distances.min(axis=1) @ weights[numbers])
    shares = np.eye(4)[distances.argmin(axis=1)].T * weights[numbers] * 3
    counts = shares.sum(axis=1) + prior
    np.testing.assert_allclose(means.counts, counts)
    expected = (shares @ X[numbers] + prior[:, None] * start)[[0, 2, 3]] / counts[[0, 2, 3], None]
    np.testing.assert_allclose(centres_of(means)[[0, 2, 3]], expected, 1e-11)
    assert np.array_equal(centres_of(means)[1], start[1])
    assert (centres_of(means)[:, -1] == X[0, -1]).all()


@pytest.mark.parametrize(("d", "unit"), [(11, False), (128, False), (200, True)])
def test_every_backend_adds_batches_to_the_same_bits(kernels, d, unit):
    X, found = np.random.default_rng(0).standard_normal((200, d)) + 1e4 * np.eye(1, d), []
    for own in (kernels, ReferenceKernels()):
        rows = own.prepare(X, unit)
        means = running(own, rows, own.take(rows, np.arange(5)), np.arange(5) % 3.0, unit)
        for numbers in (None, np.arange(150)[::-1] % 90, None):
            own.minibatch_update(rows, own.to_device(abs(X[:, 1])), numbers, 3.0, means)
        found.append((own.to_host(means.sums), means.gained))
    np.testing.assert_equal(*found)


@pytest.mark.parametrize("unit", [False, True])
def test_a_card_works_out_the_centres_that_the_host_does(cuda, unit):
    X = np.random.default_rng(0).standard_normal((90, 40))
    X[0], X[1], start = np.eye(1, 40), -np.eye(1, 40), np.eye(6, 40, 1)
    means = RunningMeans.at(start, np.array([0, 2.5, 0, 7, 0, 1]), np.zeros(40), unit)
    for numbers in np.arange(2), np.arange(2, 90):  # The first two rows cancel out.
        cuda.minibatch_update(cuda.prepare(X, unit), None, numbers, 1.0, means)
        assert np.array_equal(means.packed.centres.get(), centres_of(means))


@given(st.integers(0, 2**32), st.booleans(), st.booleans())
def test_dense_and_sparse_batches_go_to_the_nearest_centres_and_leave_the_same_bits(
    seed, unit, big
):
    rng = np.random.default_rng(seed)
    n, d, k = 150, rng.choice([1, 9, 300]), rng.choice([1, 3, 20, 45])
    X = rng.choice([1, 2, -1.1], (n, d)) * (rng.random((n, d)) < rng.choice([0.01, 0.3]))
    X[np.arange(n), rng.integers(d, size=n)] = 1
    X[:, 0] += rng.choice([0, 0, 1e3, 1e9])
    X *= rng.choice([1, 1e-140, 1e100])
    plain, weights = ReferenceKernels(), rng.integers(3, size=n) / 2
    exact = plain.take(plain.prepare(X, unit), np.arange(n))
    sources = [CPU.prepare(block, unit) for block in (X, sparse.csr_array(X))]
    start, prior = exact[rng.integers(n, size=k)], rng.integers(2, size=k) * 5.0
    both = [running(CPU, sources[0], start, prior, unit) for _ in sources]
    with pytest.MonkeyPatch.context() as patch:
        if big:
            patch.setattr(minibatch, "_MIN_SCREENED_CYCLES", 0)
            patch.setattr(spin_scheduler, "_WORTH_A_CLAIM", 300)
            patch.setattr(spin_scheduler, "_WORTH_WAKING", 0)
        for step, numbers in enumerate(rng.integers(n, size=(6, 40)), 1):
            distances = deciding_distances(exact[numbers, None], centres_of(both[0]))
            gained = both[0].gained + step * np.bincount(distances.argmin(1), weights[numbers], k)
            for rows, means in zip(sources, both, strict=True):
                cost = CPU.minibatch_update(rows, weights, numbers, float(step), means)
                np.testing.assert_allclose(
                    cost, distances.min(axis=1) @ weights[numbers], 1e-9, 1e-300
                )
                assert np.array_equal(means.gained, gained)
            assert np.array_equal(both[0].sums, both[1].sums)


@pytest.mark.parametrize("unit", [False, True])
def test_sparse_batches_are_settled_without_working_out_the_centres(unit):
    X = sparse.random_array((600, 2000), density=0.05, format="csr", rng=0)
    rows = CPU.prepare(X, unit)
    means = running(CPU, rows, CPU.take(rows, np.arange(10)), np.zeros(10), unit)
    for numbers in np.arange(500).reshape(5, -1):
        CPU.minibatch_update(rows, None, numbers, 1.0, means)
    assert np.isfinite(screen(rows, np.arange(500, 600), means, 1)[1]).all()
