"""Leaving out the components that cannot matter changes no row's result."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from llvmlite import binding
from numpy.testing import assert_allclose, assert_array_equal

from fastcluster_engine import GaussianMixture
from fastcluster_engine.algorithms.mixture.model import Mixture
from fastcluster_engine.backends import choose_kernels
from fastcluster_engine.kernels.cpu.moments import screening
from fastcluster_engine.kernels.cpu.moments.densities import PackedGaussians
from fastcluster_engine.kernels.cpu.moments.responsibilities import (
    EStep,
    fill_posterior,
    lay_out_chunk,
)
from fastcluster_engine.kernels.cpu.moments.screening import DensityScreen
from fastcluster_engine.kernels.protocol.moments import DOUBLE, SINGLE, MStepOptions
from fastcluster_engine.kernels.runtime.arena import arena_per_worker, worker_arena
from fastcluster_engine.kernels.runtime.jit import kernel
from fastcluster_engine.kernels.runtime.parallel import parallel_for

CPU, REFERENCE = choose_kernels("cpu", 2), choose_kernels("reference", 1)
TOLERANCES = {SINGLE: 2e-4, DOUBLE: 1e-10}
kinds = pytest.mark.parametrize("kind", ["diag", "full", "tied"])
types = pytest.mark.parametrize("dtype", [SINGLE, DOUBLE], ids=str)


@pytest.fixture(autouse=True)
def small_problems_are_screened(monkeypatch):
    monkeypatch.setattr(screening, "_MIN_CYCLES", 0)
    monkeypatch.setattr(screening, "_MIN_ROW_CYCLES", 0)


@kernel
def _front(memory, shape, like):
    """How many components mattered to the last tile."""
    return lay_out_chunk(worker_arena(memory, 0), shape, like.dtype.type)[0].scratch.front[0]


def screen_for(gaussians, count):
    model = PackedGaussians.of(gaussians)
    return model, DensityScreen.of(
        model, count, np.full(model.k, np.finfo(model.means.dtype).eps / 100)
    )


def strung_out(kind, dtype, n=4321, d=27, length=60.0):
    """Rows far from zero, of overlapping clusters of many sizes along a line, and their mixture."""
    rng, k = np.random.default_rng(d), 57 if kind == "diag" else 11
    means = 1e3 + np.outer(rng.uniform(0, length, k), rng.normal(0, d**-0.5, d))
    means += rng.normal(0, 0.1, (k, d))
    scales = np.exp(rng.normal(0, 0.5, (k, 1))) * rng.uniform(0.4, 0.5, (k, d))
    own = rng.integers(k, size=n)
    x = (means[own] + scales[own] * rng.normal(size=(n, d))).astype(dtype)
    covariances, upper = scales**2, 1 / scales
    if kind != "diag":
        roots = scales[:, None] * (np.eye(d) + rng.normal(0, 0.03, (k, d, d)))
        covariances = (roots.mT @ roots)[: 1 if kind == "tied" else k]
        upper = REFERENCE.precision_cholesky(covariances)
    mixture = Mixture(rng.dirichlet(np.ones(k)), means, covariances, upper)
    gaussians = mixture.gaussians(np, dtype)
    # Without a centre, tied components are measured one by one, as they are if very far apart.
    return x, mixture, replace(gaussians, arithmetic=dtype, centre=None)


def assert_as_unscreened(x, gaussians):
    assert len(screen_for(gaussians, len(x))[1].axis)
    assert not len(screen_for(gaussians, 1000)[1].axis)
    for dtype in (None, x.dtype):
        whole = CPU.posterior(CPU.prepare(x), gaussians, dtype)
        for at in range(0, len(x), 1000):
            part = CPU.posterior(CPU.prepare(x[at : at + 1000]), gaussians, dtype)
            for name in ("labels", "log_densities", "responsibilities")[: 2 + (dtype is not None)]:
                assert_array_equal(getattr(whole, name)[at : at + 1000], getattr(part, name))


@kinds
@types
def test_few_components_matter_to_a_tile_of_sorted_rows(kind, dtype):
    x, _, gaussians = strung_out(kind, dtype, length=300.0)
    (model, screen), rows = screen_for(gaussians, len(x)), CPU.prepare(x)
    e = EStep.of(rows.source if dtype == SINGLE else rows.source64, model, screen)
    memory = arena_per_worker(1, lay_out_chunk, e.shape, dtype.type)
    memory.fill(0)
    out = np.empty(len(x), np.int64), np.empty(len(x)), np.empty((0, model.k), dtype)
    parallel_for(fill_posterior, range(4096), 1.0, 1, args=(e, memory, True, *out))
    assert 0 < _front(memory, e.shape, model.means) < model.k / 2


@kinds
@types
def test_screened_rows_have_the_bits_of_unscreened_ones(kind, dtype):
    x, _, gaussians = strung_out(kind, dtype)
    x[::97] += np.geomspace(1, 1e9, len(x[::97]))[:, None]
    assert_as_unscreened(x, gaussians)


@types
@pytest.mark.parametrize("length", [1e2, 3e6, 1e7, 3e7])
def test_the_diagonal_bound_holds_where_it_is_tight_and_coordinates_are_rounded(dtype, length):
    rng, unit = np.random.default_rng(0), np.full(32, 32**-0.5)
    steps = np.arange(20) * 3.0
    means = np.outer(np.r_[steps - length, steps + length], unit)
    # In order already, since the sort cannot tell rows so far out apart.
    x = np.outer(np.sort(rng.uniform(-5, 65, 3000)) + length, unit).astype(dtype)
    mixture = Mixture(np.full(40, 1 / 40), means, np.ones((40, 1)), np.ones((40, 1)))
    assert_as_unscreened(x, mixture.gaussians(np, dtype))


@kinds
@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e30])
def test_a_bad_row_spoils_only_its_own_density(kind, bad):
    x, _, gaussians = strung_out(kind, SINGLE)
    wanted = CPU.posterior(CPU.prepare(x), gaussians, None).log_densities
    x[1234, 5] = bad
    found = CPU.posterior(CPU.prepare(x), gaussians, None).log_densities
    assert not np.isfinite(found[1234])
    assert_array_equal(np.delete(found, 1234), np.delete(wanted, 1234))


@pytest.mark.parametrize(
    ("kind", "d", "dtype", "sums", "hard", "layout"),
    [
        ("diag", 27, SINGLE, SINGLE, False, np.asarray),
        ("diag", 83, SINGLE, SINGLE, False, np.asfortranarray),
        ("diag", 64, SINGLE, DOUBLE, True, np.asarray),
        ("diag", 41, DOUBLE, DOUBLE, False, np.asarray),
        ("full", 27, SINGLE, SINGLE, False, np.asfortranarray),
        ("full", 40, DOUBLE, DOUBLE, True, np.asarray),
        ("tied", 33, SINGLE, DOUBLE, False, np.asarray),
    ],
)
@pytest.mark.parametrize("threads", [1, 3])
def test_a_screened_step_is_the_references_and_repeats(kind, d, dtype, sums, hard, layout, threads):
    x, mixture, gaussians = strung_out(kind, dtype, 9001, d)
    assert len(screen_for(gaussians, len(x))[1].axis)
    weights = np.random.default_rng(0).integers(0, 3, len(x)) * 0.7
    floors = np.finfo(dtype).epsneg * mixture.weights
    options = MStepOptions(mixture.means, floors, kind == "diag", sums, hard)
    kernels = choose_kernels("cpu", threads)
    found, again = (
        kernels.em(kernels.prepare(layout(x)), weights, gaussians, options) for _ in range(2)
    )
    exact = mixture.gaussians(np, DOUBLE)
    wanted = REFERENCE.em(REFERENCE.prepare(x.astype(float)), weights, exact, options)
    tolerance = TOLERANCES[dtype]
    assert found.log_likelihood == again.log_likelihood
    assert found.log_likelihood == pytest.approx(wanted.log_likelihood, rel=tolerance / 100)
    for name in ("weight", "mean", "scatter"):
        assert_array_equal(getattr(found.moments, name), getattr(again.moments, name))
    assert_allclose(found.moments.weight, wanted.moments.weight, tolerance, tolerance)
    assert_allclose(found.moments.scatter, wanted.moments.scatter, tolerance, 10 * tolerance)
    heavy = wanted.moments.weight > 1
    assert_allclose(found.moments.mean[heavy], wanted.moments.mean[heavy], 0, tolerance)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("kind", ["spherical", "full"])
def test_a_screened_fit_is_the_references(kind):
    x, mixture, _ = strung_out("diag" if kind == "spherical" else kind, DOUBLE, 2500)
    given = {"covariance_type": kind, "max_iter": 3, "reg_covar": 1e-2, "random_state": 0}
    found, wanted = (
        GaussianMixture(len(mixture.means), backend=backend, **given).fit(x)
        for backend in ("cpu", "reference")
    )
    assert_allclose(found.covariances_, wanted.covariances_, 1e-7, 1e-9)
    assert_array_equal(found.labels_, wanted.labels_)


def test_narrow_rows_and_diagonal_clusters_that_all_overlap_are_not_screened():
    assert not len(screen_for(strung_out("full", SINGLE, d=8)[2], 10**6)[1].axis)
    means, ones = np.random.default_rng(0).normal(0, 0.5, (64, 32)), np.ones((64, 32))
    overlapping = Mixture(np.full(64, 1 / 64), means, ones, ones).gaussians(np, SINGLE)
    assert not len(screen_for(overlapping, 10**6)[1].axis)


@pytest.mark.parametrize(
    "selection", ["step and 27", pytest.param("not avx2", marks=pytest.mark.long)]
)
def test_the_avx2_path_holds_too(selection):
    if not binding.get_host_cpu_features().get("avx2"):
        pytest.skip("this processor cannot run that path")
    features = "+avx,+avx2,+fma,+f16c,+bmi,+bmi2,+popcnt"  # test_screens.py's, to share its cache.
    target = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": features}
    command = [sys.executable, "-m", "pytest", "-qx", "-p", "no:cacheprovider", __file__]
    done = subprocess.run(
        [*command, "-k", f"({selection}) and not avx2"],
        env=os.environ | target,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
