"""A default mixture does not depend on the columns' units, and is as likely as scikit-learn's."""

from contextlib import suppress

import dask.array
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import datasets, mixture
from sklearn.metrics import adjusted_rand_score

from fastcluster_engine import GaussianMixture, choose_k, load, save, scan

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
by_column = pytest.mark.parametrize("kind", ["full", "tied", "diag"])
every_type = pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])

X, TRUTH = datasets.make_blobs(600, centers=12 * np.eye(3), random_state=0)


def fit(k, x, kind="full", weights=None, **given):
    model = GaussianMixture(k, covariance_type=kind, **{"random_state": 0} | given)
    return model.fit(x, sample_weight=weights)


def variances(model):
    values = model.covariances_
    return values.diagonal(0, -2, -1) if model.covariance_type in ("full", "tied") else values


def parallel_clusters(k, d, length=30):
    """Each is `length` times as long as wide, and 8 widths from the next."""
    rng = np.random.default_rng(k + d)
    truth, x = rng.integers(k, size=400 * k), rng.normal(size=(400 * k, d))
    x[:, 0] += 8 * truth
    x[:, 1] *= length
    return x, truth


def awkward_table(seed, n=500):
    """Clusters of unequal sizes in columns of mixed scales, some with repeats or fill values."""
    rng = np.random.default_rng(seed)
    k, d = rng.integers(2, 6, size=2)
    shares = rng.uniform(0.1, 1, k)
    truth = rng.choice(k, n, p=shares / shares.sum())
    x = (
        rng.normal(0, 4, (k, d))[truth]
        + rng.normal(size=(n, d)) * rng.uniform(0.5, 2, (k, d))[truth]
    )
    x *= 10 ** rng.uniform(-3, 3, d)
    if seed % 2:
        x = x[rng.integers(n // 2, size=n)]
    if filled := seed % 3 == 0:
        x[rng.random(n) < 0.1, 0] = -99999
    return x, int(k + filled)


@by_column
@pytest.mark.parametrize(("k", "d", "n_init"), [(2, 2, 10), (2, 2, 1), (3, 8, 1), (6, 2, 1)])
def test_long_parallel_clusters_are_told_apart(kind, k, d, n_init):
    x, truth = parallel_clusters(k, d)
    assert adjusted_rand_score(truth, fit(k, x, kind, n_init=n_init).labels_) > 0.99


@pytest.mark.parametrize("kind", ["full", "tied"])
@pytest.mark.parametrize(("k", "d", "length"), [(2, 2, 30), (4, 5, 30), (2, 2, 1e6)])
def test_long_parallel_clusters_are_told_apart_when_turned_or_sheared(kind, k, d, length):
    x, truth = parallel_clusters(k, d, length)
    shear = np.random.default_rng(0).normal(size=(d, d))
    for matrix in shear, np.linalg.qr(shear)[0]:
        model, back = fit(k, x @ matrix, kind), np.linalg.inv(matrix)
        assert adjusted_rand_score(truth, model.labels_) > 0.99
        if length == 30:
            assert_allclose((back.T @ model.covariances_ @ back)[..., 0, 0], 1, 0.25)


@every_type
@pytest.mark.parametrize("init", ["kmeans", "k-means++", "random_from_data", "random"])
def test_a_change_of_units_changes_the_model_likewise(kind, init):
    for seed in range(6):
        x, k = awkward_table(seed, 5000 if seed == 3 else 300)
        rng = np.random.default_rng(seed)
        if seed > 3:
            x = np.c_[x, rng.integers(5, size=len(x)), rng.random(len(x)) < 0.1]
        scale = 10 ** rng.uniform(-8, 8, 1 if kind == "spherical" else x.shape[1])
        shift = scale * rng.normal(0, 10, x.shape[1])
        given = {"init_params": init, "max_iter": 10}
        plain, moved = fit(k, x, kind, **given), fit(k, x * scale + shift, kind, **given)
        assert_array_equal(moved.labels_, plain.labels_)
        assert_allclose((moved.means_ - shift) / scale, plain.means_, 1e-5, 1e-9)
        assert_allclose(variances(moved) / scale**2, variances(plain), 1e-5)


@every_type
def test_the_mean_likelihood_is_no_worse_than_scikit_learns(kind):
    gains = []
    for seed in range(24):
        x, k = awkward_table(seed)
        ours = fit(k, x, kind).score(x)
        with suppress(ValueError):  # scikit-learn's variances can cancel beside a fill value.
            theirs = mixture.GaussianMixture(k, covariance_type=kind, random_state=0).fit(x)
            gains.append(ours - theirs.score(x))
    assert len(gains) > 18
    assert np.mean(gains) > -0.01
    assert np.median(gains) > -0.01


@every_type
@pytest.mark.parametrize(("scale", "dtype"), [(1e-4, "f8"), (1e-8, "f4"), (1e-100, "f8")])
def test_tiny_units_keep_the_clusters_and_their_variances(backend, kind, scale, dtype):
    model = fit(3, (X * scale).astype(dtype), kind, backend=backend)
    assert adjusted_rand_score(TRUTH, model.labels_) == 1
    assert_allclose(variances(model) / scale**2, 1, 0.3)


@pytest.mark.parametrize("kind", ["full", "tied"])
@pytest.mark.parametrize(
    ("spread", "dtype"), [(1e5, "f8"), (1e5, "f4"), (1e12, "f8"), (1e-9, "f4")]
)
def test_columns_that_depend_on_others_give_a_fit(backend, kind, spread, dtype):
    a, b = X.T[:2] * spread
    for columns in (a, b, a + b), (a, b, a, 0 * a + spread, 3 * b - a):
        x = np.stack(columns, axis=1).astype(dtype)
        model = fit(3, x, kind, backend=backend)
        assert model.converged_
        assert adjusted_rand_score(TRUTH, model.labels_) == 1


def test_a_component_far_wider_than_the_rest_is_definite_and_can_be_resumed():
    a, b = np.r_[X[:, :2], np.random.default_rng(0).normal(0, 1e9, (100, 2))].T
    x = np.c_[a, b, a + b]
    model = fit(2, x)
    copy = GaussianMixture.from_parameters(model.weights_, model.means_, model.covariances_)
    assert copy.score(x) == pytest.approx(model.score(x), abs=1e-3)
    assert copy.fit(x).score(x) == pytest.approx(model.score(x), abs=1e-2)
    assert np.isfinite(model.sample(9)[0]).all()


@by_column
@pytest.mark.parametrize(("fill", "dtype"), [(-99999, "f8"), (1e20, "f8"), (1e20, "f4")])
@pytest.mark.parametrize("share", [0.02, 0.7])
def test_a_fill_value_does_not_widen_the_other_clusters(kind, fill, dtype, share):
    x, filled = X.astype(dtype), np.random.default_rng(0).random(len(X)) < share
    x[filled] = fill
    model = fit(4, x, kind)
    assert adjusted_rand_score(np.where(filled, 3, TRUTH), model.labels_) == 1
    wanted = [x[model.labels_ == c].astype(float) for c in range(4)]
    wanted = np.array([(rows - rows[0]).var(axis=0) for rows in wanted])
    assert_allclose(
        variances(model), model.weights_ @ wanted if kind == "tied" else wanted, 0, 1e-4
    )


@every_type
@pytest.mark.parametrize("gap", [1e4, 1e9])
def test_far_clusters_keep_their_own_variances(kind, gap):
    rng, truth = np.random.default_rng(0), np.arange(4000) % 20
    model = fit(20, rng.normal(0, gap, (20, 2))[truth] + rng.normal(size=(4000, 2)), kind)
    assert adjusted_rand_score(truth, model.labels_) == 1
    assert variances(model).mean() == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("fills", [0, 100])
def test_five_far_rows_among_many_get_a_component_in_any_units(fills):
    x = datasets.make_blobs(100_000, centers=12 * np.eye(3), random_state=0)[0]
    x[:5, 0] += 10_000
    x[5 : 5 + fills] = -99999
    for seed in range(3):
        labels = fit(4 + bool(fills), x * [1e-6, 1, 1e6], random_state=seed).labels_
        assert_array_equal(np.flatnonzero(labels == labels[0]), np.arange(5))


@by_column
def test_constant_and_two_valued_columns_have_a_floor_no_higher_than_scikit_learns(kind):
    rng = np.random.default_rng(0)
    x, truth = datasets.make_blobs(9000, centers=12 * np.eye(3), random_state=0)
    coin, ones = rng.integers(2, size=len(x)), np.ones(len(x))
    others = np.c_[7 * ones, coin, 2 * coin - 1, np.arange(len(x)) == 9, 0 * ones]
    floor = fit(3, np.c_[x, others], kind).reg_covar_
    assert (floor > 0).all()
    assert (floor <= 1e-6).all()
    others[:, 3] *= 1e-9
    assert fit(3, np.c_[x, others], kind).reg_covar_[6] == pytest.approx(
        floor[6] * 1e-18, abs=0, rel=1e-6
    )
    assert adjusted_rand_score(truth, fit(3, np.c_[x, 7 * ones, coin], kind).labels_) == 1


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_column_that_is_constant_but_for_rounding_decides_nothing(dtype):
    shares = np.random.default_rng(0).random((len(X), 5)).astype(dtype)
    total = (shares / shares.sum(axis=1, keepdims=True)).sum(axis=1)
    assert np.ptp(total) > 0
    plain, beside = fit(3, (X / 4).astype(dtype)), fit(3, np.c_[X / 4, total].astype(dtype))
    assert beside.score(np.c_[X / 4, total]) - plain.score(X / 4) == pytest.approx(5.99, abs=0.01)


@every_type
def test_the_floor_takes_weights_as_repeats_and_is_the_same_for_any_seed(kind):
    counts = np.random.default_rng(0).integers(4, size=len(X))
    weighted = fit(3, np.where(counts[:, None], X, 1e9 * X), kind, counts)
    repeated = fit(2, X.repeat(counts, axis=0), kind, random_state=1)
    assert_allclose(weighted.reg_covar_, repeated.reg_covar_, 1e-9)


@by_column
def test_a_component_with_no_rows_stays_among_them(kind):
    x = np.repeat([[0.0, 1], [1, 0]], 10, axis=0) + 1e9
    model = fit(3, x, kind)
    assert_allclose(model.means_, 1e9, 0, 1)
    assert variances(model).max() < 1e-5


@every_type
def test_a_given_floor_is_an_absolute_amount(kind):
    model = fit(3, X * 1e-8, kind, reg_covar=1e-6)
    assert_allclose(variances(model), 1e-6, 1e-6)
    assert_array_equal(model.reg_covar_, [1e-6] * 3)
    assert model.to_sklearn().reg_covar == 1e-6


def test_an_automatic_floor_survives_saving_and_gives_scikit_learn_a_number(tmp_path):
    x = X * 1e-6
    save(model := fit(3, x, warm_start=True), tmp_path / "model")
    assert_allclose(load(tmp_path / "model").fit(x).covariances_, model.covariances_, 1e-6)
    assert_allclose(model.to_sklearn().fit(x).covariances_, model.covariances_, 1e-6)


@pytest.mark.parametrize("scale", [1e-4, 1e6])
def test_choose_k_finds_the_components_at_any_scale(scale):
    assert choose_k(X * scale, range(1, 7), model="gmm", rng=0).k == 3
    assert choose_k(np.c_[X, X.sum(axis=1)] * scale, range(1, 7), model="gmm", rng=0).k == 3


@pytest.mark.parametrize(("kind", "n"), [("full", 600), ("tied", 600), ("diag", 40_000)])
def test_choose_k_fits_the_same_mixtures_in_any_units(kind, n):
    x = datasets.make_blobs(n, 3, centers=4, cluster_std=1.5, random_state=1)[0]
    scale, given = np.array([1e-6, 1, 1e5]), {"model": "gmm", "covariance_type": kind, "rng": 0}
    plain, scaled = (choose_k(rows, range(1, 7), **given) for rows in (x, x * scale))
    assert plain.k == scaled.k == 4
    shifted = scaled.table["log_likelihood"] + n * np.log(scale).sum()
    assert_allclose(shifted, plain.table["log_likelihood"], 1e-9)


@by_column
@pytest.mark.parametrize("noise", ["lognormal", "exponential"])
def test_skewed_noise_columns_do_not_hide_clusters(kind, noise):
    x, truth = datasets.make_blobs(2000, 2, centers=5, cluster_std=0.6, random_state=3)
    x = np.c_[x, getattr(np.random.default_rng(0), noise)(size=(2000, 3))]
    found = [fit(5, x, kind, random_state=seed).labels_ for seed in range(4)]
    assert np.mean([adjusted_rand_score(truth, labels) for labels in found]) > 0.9


def test_restarts_do_not_cut_a_discrete_column_by_value():
    x, truth = datasets.load_iris(return_X_y=True)
    for seed in range(3):
        years = np.random.default_rng(seed).integers(2007, 2010, len(x))
        assert adjusted_rand_score(truth, fit(3, np.c_[x, years], n_init=10).labels_) > 0.8


def test_bic_is_not_misled_by_starts_with_clusters_of_a_row_or_two():
    for seed in range(10):
        x = datasets.make_blobs(60, centers=12 * np.eye(3, 2), random_state=seed)[0]
        assert np.argmin([fit(k, x).bic(x) for k in range(1, 9)]) == 2


def test_measurements_on_a_fine_grid_have_a_floor_that_follows_it():
    rng = np.random.default_rng(0)
    levels = rng.integers(1500, size=(3000, 1)) + rng.integers(3, size=(3000, 3))
    for step in 1e-3, 50:
        assert_allclose(fit(1, levels * step).reg_covar_, step**2 / 12, 1e-6)


def test_a_start_among_touching_clusters_is_closer_than_a_small_sample_allows():
    rng = np.random.default_rng(0)
    centres = rng.normal(0, 0.5, (8, 16))
    x = centres[rng.integers(8, size=100_000)] + rng.normal(size=(100_000, 16))
    means = fit(8, x, "diag", max_iter=0).means_
    assert np.linalg.norm(means[:, None] - centres, axis=2).min(axis=0).mean() < 0.45


@pytest.mark.parametrize("d", [3, 70])
def test_given_precisions_are_kept_whatever_their_units(backend, d):
    rng, scales = np.random.default_rng(0), 10 ** np.linspace(-6, 6, d)
    x, squares = rng.normal(size=(200, d)) @ rng.normal(size=(d, d)), np.outer(scales, scales)
    precision = np.linalg.inv(np.cov(x.T))
    given = {"weights_init": [1], "means_init": x[:1], "precisions_init": [precision / squares]}
    model = fit(1, x * scales, max_iter=0, backend=backend, **given)
    assert_allclose(model.precisions_[0] * squares, precision, 0, 1e-8 * precision.max())
    assert_allclose(model.covariances_[0] / squares, np.cov(x.T), 0, 1e-6)


def test_wide_precisions_invert_their_covariances_in_any_units(backend):
    scales = 10 ** np.linspace(-6, 6, 70)
    model = fit(1, np.random.default_rng(0).normal(size=(200, 70)) * scales, backend=backend)
    inverse = model.precisions_[0] * np.outer(scales, scales)
    assert_allclose(
        inverse @ (model.covariances_[0] / np.outer(scales, scales)), np.eye(70), 0, 1e-12
    )


def test_an_asymmetric_precision_is_refused_in_any_units():
    with pytest.raises(ValueError, match="symmetric"):
        GaussianMixture(precisions_init=[np.tri(3) * 1e-12]).fit(X)


@pytest.mark.parametrize("kind", ["full", "diag"])
def test_a_start_from_a_sample_is_the_same_on_every_backend_and_source(backend, kind, tmp_path):
    x, _ = parallel_clusters(6, 2)
    weights = np.random.default_rng(0).random(len(x))
    wanted = fit(6, x, kind, weights, max_iter=0, backend="reference")
    np.save(tmp_path / "x.npy", x)
    for rows in x, scan(tmp_path / "x.npy"), dask.array.from_array(x, (700, 2)):
        model = fit(6, rows, kind, weights, max_iter=0, backend=backend)
        assert_allclose(model.means_, wanted.means_, 1e-9)
        assert_allclose(model.reg_covar_, wanted.reg_covar_, 1e-9)


@pytest.mark.parametrize("kind", ["full", "tied", "diag"])
def test_an_array_gives_each_column_its_floor(kind, tmp_path):
    floors = [0.5, 2, 30]
    model = GaussianMixture(covariance_type=kind, reg_covar=floors).fit(X)
    variances = model.covariances_ if kind == "diag" else np.diagonal(model.covariances_, 0, -2, -1)
    assert_allclose(variances.ravel(), X.var(axis=0) + floors)
    save(model, tmp_path / "model")
    assert_allclose(load(tmp_path / "model").fit(X).covariances_, model.covariances_)
    assert model.to_sklearn().reg_covar == 0.5
    for bad in [1, 1], [1, 0, 1], [1, np.nan, 1]:
        with pytest.raises(ValueError, match="reg_covar"):
            model.set_params(reg_covar=bad).fit(X)
