"""Each backend's kernels of mixtures and PCA, against SciPy and plain NumPy."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special, stats

from fastcluster_engine.algorithms.mixture.model import Mixture
from fastcluster_engine.backends import choose_kernels
from fastcluster_engine.blocks.arrays import as_block
from fastcluster_engine.kernels.generic.lapack import eigenpairs, unthreaded_product
from fastcluster_engine.kernels.protocol.moments import DOUBLE, SINGLE, Moments, MStepOptions

TOLERANCES = {SINGLE: 1e-4, DOUBLE: 1e-11}
few = settings(max_examples=20)
seeds, types = st.integers(0, 2**32), st.sampled_from([SINGLE, DOUBLE])
widths = st.sampled_from([1, 2, 3, 5, 9, 16, 17, 33, 70])
layouts = st.sampled_from(
    [
        np.asarray,
        np.asfortranarray,
        lambda x: np.repeat(x[::-1], 2, axis=0)[::-2],
        lambda x: x.astype(x.dtype.newbyteorder()),
        lambda x: as_block(pd.DataFrame(x)),
    ]
)


def problem(rng, n, d, k, dtype, diagonal=False, spread=1.0):
    """Rows far from zero, a mixture about them, and its (n, k) weighted log densities."""
    means, weights = 1e4 + rng.normal(0, spread, (k, d)), rng.dirichlet(np.ones(k))
    x = (means[rng.integers(k, size=n)] + rng.normal(size=(n, d))).astype(dtype)
    roots = rng.normal(0, d**-0.5, (k, d, d))
    covariances = (roots @ roots.mT + np.eye(d)) * (np.eye(d) if diagonal else 1)
    each = [
        stats.multivariate_normal(*pair).logpdf(x) for pair in zip(means, covariances, strict=True)
    ]
    factors = np.linalg.inv(np.linalg.cholesky(covariances)).mT * np.tri(d).T
    if diagonal:
        covariances, factors = covariances.diagonal(0, 1, 2), factors.diagonal(0, 1, 2)
    logs = np.reshape(each, (k, n)).T + np.log(weights)
    return x, Mixture(weights, means, covariances, factors), logs


def on(kernels, mixture, dtype):
    gaussians = mixture.moved(kernels.to_device).gaussians(kernels.xp, dtype)
    assert gaussians.arithmetic == dtype
    return gaussians


def assert_moments(kernels, found, x, resp, tolerance):
    weight, mean, scatter = map(kernels.to_host, (found.weight, found.mean, found.scatter))
    assert_allclose(weight, resp.sum(axis=0), tolerance, tolerance)
    for c in np.flatnonzero(weight > 1e-2):
        assert_allclose(mean[c], np.average(x, 0, resp[:, c]), 0, 10 * tolerance)
        wanted = np.atleast_2d(np.cov(x.T, aweights=resp[:, c], ddof=0))
        wanted = wanted if scatter.ndim == 3 else wanted.diagonal()
        assert_allclose(scatter[c] / weight[c], wanted, tolerance, tolerance * (1 + wanted.max()))
        assert_array_equal(scatter[c], scatter[c].T)


@few
@given(seeds, widths, st.integers(1, 9), types, st.booleans(), layouts)
def test_posteriors_are_those_of_scipys_densities(kernels, seed, d, k, dtype, diagonal, layout):
    rng = np.random.default_rng(seed)
    x, mixture, logs = problem(rng, rng.integers(1, 300), d, k, dtype, diagonal)
    found = kernels.posterior(kernels.prepare(layout(x)), on(kernels, mixture, dtype), dtype)
    tolerance, resp = TOLERANCES[dtype], kernels.to_host(found.responsibilities)
    assert_allclose(kernels.to_host(found.log_densities), special.logsumexp(logs, 1), 0, tolerance)
    assert_allclose(resp, special.softmax(logs, 1), 2 * tolerance, 1e-30)
    assert_array_equal(kernels.to_host(found.labels), resp.argmax(axis=1))
    assert resp.dtype == dtype


@few
@given(seeds, widths, st.integers(1, 9), types, types, st.booleans(), st.booleans(), layouts)
def test_an_em_step_gathers_the_weighted_moments(
    kernels, seed, d, k, dtype, sums, diagonal, hard, layout
):
    rng = np.random.default_rng(seed)
    n, sums = rng.integers(1, 700), max(dtype, sums)
    x, mixture, logs = problem(rng, n, d, k, dtype, diagonal, rng.choice([0.2, 5]))
    weights = rng.integers(0, 3, n) * 0.7 if seed % 2 else np.ones(n)
    floors = kernels.to_device(np.finfo(dtype).eps * mixture.weights)
    found = kernels.em(
        kernels.prepare(layout(x)),
        kernels.to_device(weights) if seed % 2 else None,
        on(kernels, mixture, dtype),
        MStepOptions(kernels.to_device(mixture.means), floors, diagonal, sums, hard),
    )
    resp = np.eye(k)[logs.argmax(axis=1)] if hard else special.softmax(logs, 1)
    assert_moments(
        kernels, found.moments, x.astype(float), resp * weights[:, None], TOLERANCES[dtype]
    )
    wanted = weights @ special.logsumexp(logs, 1)
    assert found.log_likelihood == pytest.approx(wanted, rel=TOLERANCES[dtype])


@pytest.mark.parametrize("dtype", [SINGLE, DOUBLE])
def test_rare_components_fill_their_queues_many_times(kernels, dtype):
    x, mixture, logs = problem(np.random.default_rng(0), 3000, 18, 9, dtype, spread=9)
    options = MStepOptions(
        kernels.to_device(mixture.means), kernels.xp.full(9, 1e-17), False, dtype
    )
    found = kernels.em(kernels.prepare(x), None, on(kernels, mixture, dtype), options)
    assert_moments(
        kernels, found.moments, x.astype(float), special.softmax(logs, 1), TOLERANCES[dtype]
    )


@pytest.mark.parametrize("d", [1, 7, 16, 17, 40, 300])
def test_precision_choleskys_are_triangles_that_invert_and_flag_what_is_not_definite(kernels, d):
    _, mixture, _ = problem(np.random.default_rng(d), 1, d, 3, DOUBLE)
    mixture.covariances[1, -1, -1] = 0
    factors = kernels.to_host(kernels.precision_cholesky(kernels.to_device(mixture.covariances)))
    assert_allclose(factors[::2], mixture.factors[::2], 1e-12, 1e-15)
    assert np.isnan(factors[1].diagonal()).any()
    assert not np.tril(factors[::2], -1).any()


@pytest.mark.parametrize(("size", "count"), [(1, 1), (40, 3), (40, 40), (260, 2)])
def test_eigenpairs_are_the_largest_even_among_equals(kernels, size, count):
    axes = np.linalg.qr(np.random.default_rng(0).normal(size=(size, size)))[0]
    spectrum = np.r_[3.0, np.full(size, 2.0)][:size]
    matrix = axes * spectrum @ axes.T
    values, vectors = eigenpairs(kernels.to_device(matrix), count, kernels.xp)
    assert_allclose(values, spectrum[:count])
    assert_allclose(vectors @ matrix @ vectors.T, np.diag(values), atol=1e-12)


@pytest.mark.parametrize("scale", [1e-300, 1, 1e300])
@pytest.mark.parametrize(("size", "count"), [(48, 1), (67, 13), (101, 101), (300, 290), (520, 9)])
@pytest.mark.parametrize("kind", ["flat", "graded", "low rank", "blocks", "diagonal", "zero"])
def test_eigenpairs_on_the_host_are_lapacks_on_awkward_matrices(kind, size, count, scale):
    x, numbers = np.random.default_rng(size).normal(size=(size, size)), np.arange(size)
    roots = {
        "flat": x,
        "graded": x * 0.5**numbers,
        "low rank": x[:3],
        "blocks": x * (numbers[:, None] // 9 == numbers // 9),
        "diagonal": np.diag(x[0]),
        "zero": 0 * x,
    }[kind]
    matrix = roots.T @ roots / size
    values, vectors = eigenpairs(matrix * scale, count)
    wanted = np.linalg.eigvalsh(matrix)[::-1][:count]
    assert_allclose(values / scale, wanted, 0, 1e-14 * wanted[0] + 1e-17)
    assert_allclose(vectors @ matrix, wanted[:, None] * vectors, 0, 1e-14 * wanted[0])
    assert_allclose(vectors @ vectors.T, np.eye(count), 0, 1e-13)


@pytest.mark.parametrize("shape", [(3, 4, 5), (1, 300_001, 2), (70, 9001, 7), (130, 131, 129)])
def test_a_product_taken_in_tiles_is_numpys(shape):
    rng = np.random.default_rng(0)
    left, right = rng.normal(size=shape[1::-1]).T, rng.normal(size=shape[1:])
    assert_allclose(unthreaded_product(left, right), left @ right, 0, 1e-9)


@few
@given(seeds, widths, types, st.booleans(), layouts)
def test_moments_are_numpys_however_far_the_rows_are_from_zero(
    kernels, seed, d, dtype, diagonal, layout
):
    rng = np.random.default_rng(seed)
    x = rng.normal(1e4, 1, (rng.integers(1, 900), d)).astype(dtype)
    weights = rng.random(len(x)) + 0.1 if seed % 2 else np.ones(len(x))
    placed = kernels.to_device(weights) if seed % 2 else None
    found = kernels.moments(kernels.prepare(layout(x)), placed, dtype, diagonal)
    assert_moments(kernels, found, x.astype(float), weights[:, None], TOLERANCES[dtype])


@few
@given(seeds, st.one_of(widths, st.just(300)), widths, types, layouts)
def test_products_with_centred_rows_are_numpys(kernels, seed, d, m, dtype, layout):
    rng = np.random.default_rng(seed)
    x, centre = rng.normal(1e4, 1, (rng.integers(1, 400), d)).astype(dtype), rng.normal(1e4, 1, d)
    assert_products(kernels, kernels.prepare(layout(x)), x, centre, m, dtype)


@pytest.mark.parametrize("name", ["reference", "cpu"])
@pytest.mark.parametrize(("dtype", "m"), [("f4", 11), ("i8", 2), ("?", 2)])
def test_sparse_rows_give_the_results_of_dense_ones(name, dtype, m):
    kernels, rng = choose_kernels(name, None), np.random.default_rng(0)
    x = (rng.integers(-9, 9, (9000, 40)) * (rng.random((9000, 40)) < 0.4)).astype(dtype)
    x[5] = x[:, 7] = 0
    order = rng.permutation(40)  # Taking columns leaves their indices unsorted.
    rows, x = kernels.prepare(sparse.csr_array(x)[:, order]), x[:, order].astype(float)
    assert_products(kernels, rows, x, rng.normal(size=40), m, DOUBLE)
    assert_moments(kernels, kernels.moments(rows, None, DOUBLE), x, np.ones((9000, 1)), 1e-12)


def assert_products(kernels, rows, x, centre, m, dtype):
    rng, centred, placed = np.random.default_rng(0), x - centre, kernels.to_device(centre)
    matrix, coefficients = (rng.normal(size=(size, m)).astype(dtype) for size in x.shape[::-1])
    shift = rng.normal(size=m)
    projected = kernels.project(
        rows, placed, kernels.to_device(matrix), dtype, kernels.to_device(shift)
    )
    combined = kernels.rmatmul(rows, placed, kernels.to_device(coefficients))
    triangle = kernels.to_host(kernels.qr_r(rows, placed))
    for found, wanted in (
        (kernels.to_host(projected), centred @ matrix + shift),
        (kernels.to_host(combined), centred.T @ coefficients),
        (triangle.T @ (triangle @ matrix), centred.T @ (centred @ matrix)),
    ):
        assert_allclose(found, wanted, 0, TOLERANCES[dtype] / 10 * (1 + np.abs(wanted).max()))
    assert (projected.dtype, triangle.shape) == (dtype, (min(x.shape), x.shape[1]))


@pytest.mark.parametrize("layout", [np.asarray, lambda x: as_block(pd.DataFrame(x))])
def test_products_with_a_few_very_wide_rows_are_numpys(kernels, layout):
    x = np.random.default_rng(0).normal(size=(20, 2100))
    assert_products(kernels, kernels.prepare(layout(x)), x, x[0] / 2, 3, DOUBLE)


@given(seeds, st.booleans())
def test_merged_moments_are_those_of_all_the_rows_even_if_a_part_has_no_weight(seed, diagonal):
    kernels, rng = choose_kernels("reference", None), np.random.default_rng(seed)
    x = rng.normal(size=(3, 20, 4)) + rng.normal(0, 5, (3, 1, 4))
    weights = rng.random((3, 20))
    x[seed % 3], weights[seed % 3] = 1e30, 0
    parts = zip(map(kernels.prepare, x), weights, strict=True)
    first, second, third = (kernels.moments(*part, DOUBLE, diagonal) for part in parts)
    merged, kept = Moments.merge(first.merge(second), third), weights > 0
    assert_moments(kernels, merged, x[kept], weights[kept][:, None], 1e-12)
