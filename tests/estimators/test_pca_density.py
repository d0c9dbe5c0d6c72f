"""The Gaussian of probabilistic PCA, beside SciPy's."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal
from sklearn import datasets

from fastcluster_engine import PCA, load, save
from tests.estimators.test_pca_accuracy import jacobi_svd, table

STORED = Path(__file__).parent / "saved" / "version-1"


def tipping_and_bishop(x, count):
    """The covariance that keeps `count` eigenvalues, and gives all the others their mean."""
    values, vectors = np.linalg.eigh(np.cov(x.T))
    if count < len(values):
        values[: len(values) - count] = values[: len(values) - count].mean()
    return vectors * values @ vectors.T


def test_whitening_leaves_the_score_of_three_columns_as_it_is():
    x = np.random.default_rng(0).normal(size=(2000, 3)) * [10, 3, 0.2]
    assert PCA(whiten=True).fit(x).score(x) == pytest.approx(-6.03, abs=0.03)


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize(
    ("n", "d", "count"), [(90, 8, 8), (90, 8, 3), (90, 8, 0), (20, 60, 4), (20, 140, 4)]
)
def test_the_model_is_that_of_tipping_and_bishop(backend, whiten, n, d, count):
    x, new = np.split(table("plain", n + 9, d), [n])
    model, wanted = PCA(count, whiten=whiten, backend=backend).fit(x), tipping_and_bishop(x, count)
    assert_allclose(model.get_covariance(), wanted, atol=1e-10)
    assert_allclose(model.get_precision(), np.linalg.inv(wanted), atol=1e-10)
    assert_allclose(model.score_samples(new), multivariate_normal(x.mean(0), wanted).logpdf(new))


def test_the_noise_of_wide_rows_is_the_variance_of_a_column():
    x = np.random.default_rng(0).normal(size=(50, 500))
    model = PCA(5).fit(x)
    assert model.noise_variance_ == pytest.approx(0.85, abs=0.05)
    assert model.get_covariance().trace() == pytest.approx(x.var(axis=0, ddof=1).sum())
    assert model.to_sklearn().score(x) == pytest.approx(model.score(x))


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize(("n", "count"), [(90, None), (90, 3), (90, 5), (4, None)])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_singular_model_has_a_pseudo_inverse_and_a_density_on_its_support(
    backend, standardize, n, count, dtype
):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n, 3)) @ rng.normal(size=(3, 7)) * np.arange(1, 8) + 5
    model = PCA(count, standardize=standardize, backend=backend).fit(x.astype(dtype))
    covariance, rows = np.cov(x.T), np.r_[x, 3 * x[:1] - 2 * x[1:2], x[:1] + 0.1]
    assert model.noise_variance_ == 0
    assert_allclose(model.get_precision(), np.linalg.pinv(covariance, 1e-10), 1e-4, 1e-6)
    wanted = multivariate_normal(x.mean(axis=0), covariance, allow_singular=True).logpdf(rows[:-1])
    assert_allclose(model.score_samples(rows.astype(dtype)), [*wanted, -np.inf], 1e-4)


@pytest.mark.parametrize("kind", ["milliseconds", "fill values", "start and end"])
@pytest.mark.parametrize(("shape", "count"), [((90, 8), 8), ((90, 8), 4), ((20, 140), 4)])
def test_the_mean_score_beside_a_huge_column_is_that_of_the_variances(kind, shape, count):
    x, (n, d) = table(kind, *shape), shape
    variances = jacobi_svd(x)[0][: n - 1]
    noise = np.full(d - count, variances[count:].sum() / max(d - count, 1))
    logs = np.log(2 * np.pi * np.r_[variances[:count], noise]).sum()
    assert PCA(count).fit(x).score(x) == pytest.approx(-(logs + d * (n - 1) / n) / 2)


def test_the_precision_beside_a_timestamp_inverts_the_covariance():
    model = PCA(4).fit(x := table("milliseconds", 90, 8))
    units = np.outer(x.std(axis=0), x.std(axis=0))
    product = (model.get_precision() * units) @ (model.get_covariance() / units)
    assert_allclose(product, np.eye(8), atol=1e-9)


def test_constant_columns_leave_the_density_of_the_others():
    x = datasets.load_digits().data
    others = x[:, x.any(axis=0)]
    wanted = multivariate_normal(others.mean(axis=0), np.cov(others.T)).logpdf(others)
    assert_allclose(PCA().fit(x).score_samples(x), wanted, 1e-8)


def test_rows_lie_on_the_support_of_a_model_fitted_to_their_float32_rounding():
    x = np.random.default_rng(0).normal(size=(90, 2)) @ [[1, 2, 3], [3, 1, 2]] + 1e4
    assert np.isfinite(PCA().fit(np.float32(x)).score(x))


def test_a_bad_value_is_refused_by_a_singular_model():
    with pytest.raises(ValueError, match="NaN at row 1, column 2"):
        PCA().fit(np.eye(3)).score([[1, 0, 0], [0, 1, np.nan]])


def copies(model, folder):
    save(model, folder / "model")
    return load(folder / "model"), pickle.loads(pickle.dumps(model))


def test_a_whitened_model_scores_the_same_after_saving(tmp_path):
    x = table("plain", 90, 8)
    wanted = multivariate_normal(x.mean(axis=0), tipping_and_bishop(x, 3)).logpdf(x).mean()
    for model in copies(PCA(3, whiten=True).fit(x), tmp_path):
        assert model.score(x) == pytest.approx(wanted)


def test_a_whitened_model_of_the_first_release_keeps_its_score_until_it_is_fitted_again(tmp_path):
    x = pd.read_csv(STORED / "rows.csv")[["x", "y", "z"]]
    stored = load(STORED / "PCA.npz")
    for model in copies(stored, tmp_path):
        assert model.score(x) == stored.score(x)
        assert model.fit(x).score(x) == pytest.approx(PCA(2, standardize=True).fit(x).score(x))
    assert stored.score(x) != pytest.approx(stored.set_params(whiten=False).score(x))
