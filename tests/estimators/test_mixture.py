import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats
from sklearn import datasets, mixture
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import check_estimator

from fastcluster_engine import GaussianMixture, load, save
from fastcluster_engine.kernels.cpu.moments import CpuMoments
from tests.test_guest import peak_bytes

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
every_type = pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])

X, TRUTH = datasets.make_blobs(400, 5, centers=3, cluster_std=[1, 2, 3], random_state=0)
ATTRIBUTES = "weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_"


def start(kind, means, precision=1.0):
    k, d = means.shape
    shapes = {"full": [np.eye(d)] * k, "tied": np.eye(d), "diag": np.ones((k, d))}
    return {
        "n_components": k,
        "covariance_type": kind,
        "weights_init": np.full(k, 1 / k),
        "means_init": means,
        "precisions_init": np.array(shapes.get(kind, np.ones(k))) * precision,
    }


def assert_same_model(one, other, tolerance):
    for name in ATTRIBUTES:
        wanted = getattr(other, name)
        least = tolerance * max(1e-2, 1e-6 * np.abs(wanted).max())
        assert_allclose(getattr(one, name), wanted, tolerance, least, strict=True)


@pytest.mark.filterwarnings("ignore")
def test_it_passes_scikit_learns_checks():
    excused = {"check_sample_weight_equivalence_on_dense_data": "seeds are drawn by row"}
    results = check_estimator(GaussianMixture(2), expected_failed_checks=excused)
    assert sum(result["status"] == "passed" for result in results) > 40


@every_type
def test_it_follows_scikit_learn_from_the_same_start(backend, kind):
    ours = GaussianMixture(reg_covar=1e-6, backend=backend, **start(kind, X[:3])).fit(X)
    theirs = mixture.GaussianMixture(**start(kind, X[:3])).fit(X)
    assert_same_model(ours, theirs, 1e-9)
    bounds = getattr(theirs, "lower_bounds_", [theirs.lower_bound_])  # From scikit-learn 1.7.
    assert_allclose(ours.lower_bounds_[-len(bounds) :], bounds, 1e-12)
    assert len(ours.lower_bounds_) == theirs.n_iter_
    assert (ours.n_iter_, ours.converged_, ours.backend_) == (theirs.n_iter_, True, backend)
    assert_array_equal(ours.labels_, theirs.predict(X), strict=True)
    for method in ("predict", "predict_proba", "score_samples", "score", "bic", "aic"):
        wanted = getattr(theirs, method)(X[:99])
        assert_allclose(getattr(ours, method)(X[:99]), wanted, 1e-9, 1e-200)
        assert_allclose(getattr(ours.to_sklearn(), method)(X[:99]), wanted, 1e-9, 1e-200)


@pytest.mark.parametrize(("dtype", "kind"), [("f4", "diag"), ("f8", "full")])
@pytest.mark.parametrize("gap", [7, 9, 11, 1e3])
def test_a_component_that_starts_far_away_revives_or_fades_as_in_scikit_learn(
    backend, dtype, kind, gap
):
    x = np.random.default_rng(0).normal(3, 1, (300, 2)).astype(dtype)
    given = {"max_iter": 2, "tol": 0, **start(kind, np.array([[3, 3], [3, 3 + gap]]))}
    ours = GaussianMixture(reg_covar=1e-6, backend=backend, **given).fit(x)
    theirs = mixture.GaussianMixture(**given).fit(x.astype(float))
    assert_same_model(ours, theirs, 1e-3 if dtype == "f4" else 1e-7)


@pytest.mark.parametrize(("dtype", "far"), [("f4", 1e4), ("f4", 1e25), ("f8", 1e9)])
def test_a_mean_that_moves_far_keeps_the_digits_of_its_covariance(backend, dtype, far):
    x, given = X.astype(dtype), start("full", np.full((1, 5), far))
    model = GaussianMixture(max_iter=1, reg_covar=0, backend=backend, **given).fit(x)
    assert_allclose(model.covariances_[0], np.cov(x.T.astype(float), ddof=0), 1e-9)


@every_type
def test_the_likelihood_never_falls_without_regularisation(backend, kind):
    model = GaussianMixture(reg_covar=0, max_iter=15, tol=0, backend=backend, **start(kind, X[:4]))
    gains = np.diff(model.fit(X).lower_bounds_)
    assert gains.min() > -1e-12
    assert gains[0] > 0


@pytest.mark.parametrize("kind", ["tied", "diag"])
@pytest.mark.parametrize("init", ["kmeans", "k-means++", "random_from_data", "random"])
def test_every_start_leads_to_the_clusters_and_is_the_same_on_every_backend(backend, kind, init):
    given = {"covariance_type": kind, "init_params": init, "random_state": 1}
    ours, plain = (
        GaussianMixture(3, max_iter=0, backend=name, **given).fit(X)
        for name in (backend, "reference")
    )
    assert_same_model(ours, plain, 1e-9)
    assert (ours.n_iter_, ours.converged_) == (0, False)
    if backend == "cpu" and (kind, init) != ("tied", "random"):  # That one starts on a plateau.
        best = GaussianMixture(3, n_init=5, tol=1e-6, backend=backend, **given)
        assert adjusted_rand_score(TRUTH, best.fit_predict(X)) > 0.85


def test_the_k_means_start_has_the_moments_of_the_clusters(backend):
    x = X + 100 * TRUTH[:, None]
    model = GaussianMixture(3, max_iter=0, reg_covar=0, random_state=0, backend=backend).fit(x)
    for c in range(3):
        assert_allclose(model.covariances_[c], np.cov(x[model.labels_ == c].T, ddof=0))


def test_given_values_replace_only_their_part_of_the_start():
    plain = GaussianMixture(3, max_iter=0, random_state=0).fit(X)
    moved = GaussianMixture(3, max_iter=0, random_state=0, means_init=X[:3]).fit(X)
    assert_array_equal(moved.means_, X[:3])
    assert_array_equal(moved.covariances_, plain.covariances_)


@pytest.mark.parametrize("scale", [1, 1e-50, 1e50])
def test_integer_weights_act_as_repeated_rows_at_any_scale(backend, scale):
    x, counts = X.astype("f4"), np.random.default_rng(0).integers(0, 4, len(X))
    weighted, repeated = (GaussianMixture(backend=backend, **start("full", X[:3])) for _ in "ab")
    weighted.fit(x, sample_weight=counts * scale)
    assert_same_model(weighted, repeated.fit(x.repeat(counts, axis=0)), 1e-3)
    assert weighted.bic(x, counts) == pytest.approx(repeated.bic(x.repeat(counts, axis=0)))


def test_every_attribute_comes_from_the_best_restart():
    states = []
    given = {"n_init": 6, "init_params": "random_from_data", "random_state": 0}
    model = GaussianMixture(6, callback=states.append, **given).fit(X)
    best = max({state.restart: state for state in states}.values(), key=lambda s: s.lower_bound)
    assert 0 < best.restart < 5
    assert (model.lower_bound_, model.n_iter_) == (best.lower_bound, best.iteration)
    assert_array_equal(model.covariances_, best.covariances)
    assert_array_equal(model.labels_, model.predict(X))


@every_type
def test_a_fit_resumes_from_a_callbacks_state_or_by_warm_start(backend, kind, tmp_path):
    given, states = {"tol": 0, "backend": backend}, []
    whole = GaussianMixture(max_iter=4, **start(kind, X[:3]), **given).fit(X)
    half = GaussianMixture(**start(kind, X[:3]), **given)
    half.set_params(callback=lambda state: states.append(state) or state.iteration == 2).fit(X)
    arrays = states[-1].weights, states[-1].means, states[-1].covariances
    save(GaussianMixture.from_parameters(*arrays, covariance_type=kind, **given), tmp_path / "m")
    resumed = load(tmp_path / "m")
    assert_allclose(resumed.score_samples(X), half.score_samples(X))
    assert_same_model(resumed.set_params(max_iter=2).fit(X), whole, 1e-9)
    assert_same_model(half.set_params(warm_start=True).fit(X), whole, 1e-12)


def test_it_warns_only_if_it_runs_out_of_iterations(recwarn):
    GaussianMixture(3, callback=lambda _: True, n_init=3).fit(X)
    assert not recwarn
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        GaussianMixture(3, max_iter=1).fit(X)


@every_type
def test_samples_have_the_models_distribution(kind):
    model = GaussianMixture(random_state=0, **start(kind, X[:3])).fit(X)
    rows, labels = model.sample(30_000)
    assert_allclose(np.bincount(labels) / len(rows), model.weights_, atol=0.01)
    refitted = pickle.loads(pickle.dumps(model)).set_params(warm_start=True).fit(rows)
    assert_allclose(refitted.means_, model.means_, atol=0.15)
    assert_allclose(refitted.covariances_, model.covariances_, atol=0.5)


def test_a_model_filled_in_with_lower_triangles_predicts_rightly(backend):
    fitted, model = GaussianMixture(**start("full", X[:3])).fit(X), GaussianMixture(backend=backend)
    model.weights_, model.means_ = fitted.weights_, fitted.means_
    model.covariances_ = fitted.covariances_
    model.precisions_cholesky_ = np.linalg.cholesky(fitted.precisions_)
    assert_allclose(model.score_samples(X), fitted.score_samples(X))


@every_type
def test_float32_rows_of_9999_and_0_have_the_variance_of_reg_covar(backend, kind):
    x = np.float32([[9999], [0]]).repeat(100, axis=0)
    model = GaussianMixture(2, covariance_type=kind, reg_covar=0.1, backend=backend).fit(x)
    assert_allclose(model.covariances_, 0.1, 1e-9)
    assert sorted(model.means_.ravel()) == [0, 9999]


def photograph_patches():
    grey = datasets.load_sample_image("china.jpg").mean(axis=2, dtype=np.float32) / 255
    return np.lib.stride_tricks.sliding_window_view(grey, (5, 5))[::19, ::19].reshape(-1, 25)


HARD_FOR_FLOAT32 = {
    "patches": photograph_patches,
    "map coordinates": lambda: X + 4e6,
    "a column that sums the others": lambda: np.c_[X, X.sum(axis=1)] * 100,
    "tight beside far": lambda: X * np.where(TRUTH[:, None], 1, 1e-2) + 1e5 * TRUTH[:, None],
    "repeated and thin": lambda: np.tile(np.c_[X, X.sum(axis=1) + 0.2 * X[::-1, 0]][:40], (30, 1)),
    "huge": lambda: X * 1e30,
    "a constant column": lambda: np.c_[X, np.full(len(X), 1e7)],
}


@pytest.mark.parametrize("name", HARD_FOR_FLOAT32)
def test_float32_rows_give_the_fit_of_their_float64_copy(backend, name):
    x = HARD_FOR_FLOAT32[name]().astype(np.float32)
    given = {"max_iter": 4, "tol": 0, "random_state": 0}
    ours = GaussianMixture(3, backend=backend, **given).fit(x)
    exact = GaussianMixture(3, backend="reference", **given).fit(x.astype(float))
    assert ours.lower_bound_ == pytest.approx(exact.lower_bound_, abs=1e-4)
    whitened = exact.precisions_cholesky_.mT @ ours.covariances_ @ exact.precisions_cholesky_
    assert np.abs(whitened - np.eye(x.shape[1])).max() < 2e-3
    assert ours.transform(x).dtype == np.float32


@pytest.mark.parametrize(
    ("dtype", "gap", "offset", "tolerance"),
    [
        ("f8", 1, 0, 1e-11),
        ("f8", 100, 0, 1e-9),
        ("f8", 1e7, 0, 1e-8),
        ("f8", 2, 1e9, 1e-7),
        ("f4", 1, 1e4, 1e-5),
        ("f4", 100, 0, 1e-5),
    ],
)
def test_a_tied_step_keeps_its_digits_however_far_apart_the_components_are(
    backend, dtype, gap, offset, tolerance
):
    rng = np.random.default_rng(0)
    means, weights = rng.normal(offset, gap, (4, 11)), rng.random(500)
    x = (means[np.arange(500) % 4] + rng.normal(size=(500, 11))).astype(dtype)
    model = GaussianMixture(max_iter=1, reg_covar=0, backend=backend, **start("tied", means))
    model.fit(x, sample_weight=weights)
    shares = special.softmax(-((x[:, None] - means) ** 2).sum(axis=2) / 2, 1) * weights[:, None]
    deviations = x[:, None] - model.means_
    wanted = np.einsum("nk,nki,nkj", shares, deviations, deviations) / weights.sum()
    assert_allclose(model.covariances_, wanted, 0, tolerance)
    whitened = deviations @ model.precisions_cholesky_
    logs = np.log(model.weights_) - (whitened**2).sum(axis=2) / 2
    assert_allclose(model.predict_proba(x), special.softmax(logs, 1), 0, tolerance)


def test_far_rows_of_no_weight_do_not_blur_a_tied_covariance(backend):
    x = datasets.make_blobs(200, 9, centers=3, cluster_std=5, random_state=0)[0]
    given = {"max_iter": 2, "backend": backend, **start("tied", x[:3], 0.05)}
    masked = GaussianMixture(**given).fit(np.r_[x + 1e8, x], sample_weight=np.arange(400) >= 200)
    assert_same_model(masked, GaussianMixture(**given).fit(x), 1e-9)


def test_a_tied_fit_gathers_no_components_own_scatter_after_its_start(monkeypatch):
    diagonal, step = [], CpuMoments.em
    monkeypatch.setattr(CpuMoments, "em", lambda *a: diagonal.append(a[-1].diagonal) or step(*a))
    x = datasets.make_blobs(400, 9, centers=3, cluster_std=5, random_state=0)[0]
    given = {"max_iter": 3, "tol": 0, **start("tied", x[:3], 0.05)}
    ours = GaussianMixture(reg_covar=1e-6, backend="cpu", **given).fit(x)
    assert diagonal == [True] * 3
    assert_same_model(ours, mixture.GaussianMixture(**given).fit(x), 1e-9)


def test_a_large_sample_is_the_same_on_any_threads():
    model = GaussianMixture.from_parameters([1], np.zeros((1, 3)), [np.eye(3)], random_state=0)
    one, three = (model.set_params(n_threads=n).sample(100_000)[0] for n in (1, 3))
    assert_array_equal(one, three)
    assert len(np.unique(one)) == one.size


def test_float32_rows_near_underflow_give_the_scaled_fit(backend):
    tiny, plain = (
        GaussianMixture(3, reg_covar=0, random_state=0, backend=backend).fit(np.float32(X * scale))
        for scale in (2.0**-100, 1)
    )
    assert_allclose(tiny.covariances_ * 2.0**200, plain.covariances_, atol=1e-4)


@pytest.mark.parametrize("dtype", ["u1", "f2"])
def test_narrow_types_give_the_fit_of_float64_or_on_a_card_of_float32(backend, dtype):
    x = (X * 5 + 128).astype(dtype)
    ours, exact = (
        GaussianMixture(backend=backend, **start("full", x[:3], 0.01)).fit(rows)
        for rows in (x, x.astype(float))
    )
    assert_same_model(ours, exact, 1e-4 if backend == "cuda" else 1e-12)


def test_a_float32_row_whose_distances_overflow_is_scored_in_float64(backend):
    model = GaussianMixture(backend=backend, **start("full", X[:3])).fit(X)
    x = np.float32([X[0], X[1] * 1e30])
    each = map(stats.multivariate_normal, model.means_, model.covariances_)
    wanted = special.logsumexp([one.logpdf(x) for one in each], 0, model.weights_[:, None])
    assert_allclose(model.score_samples(x), wanted)


@every_type
def test_collapse_gives_a_finite_model_or_names_reg_covar(backend, kind):
    x, model = np.full((20, 2), 3.0), GaussianMixture(2, covariance_type=kind, backend=backend)
    assert np.isfinite(model.fit(x).score(x))
    with pytest.raises(ValueError, match="reg_covar"):
        model.set_params(reg_covar=0).fit(x)


@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
@pytest.mark.parametrize("kind", ["full", "diag"])
def test_a_bad_value_is_named_by_row_and_column(backend, kind, value, word):
    x, model = X.astype("f4"), GaussianMixture(backend=backend, **start(kind, X[:3])).fit(X)
    x[399, 4] = value
    for method in (model.predict, model.predict_proba, model.score, model.fit):
        with pytest.raises(ValueError, match=f"{word} at row 399, column 4"):
            method(x)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"n_components": 401}, "n_components = 401, n_samples = 400"),
        ({"weights_init": [0.5]}, "normalized"),
        ({"n_components": 2, "weights_init": [2, -1]}, r"range \[0, 1\]"),
        ({"means_init": X[:1, :2]}, r"shape of \(1, 5\), but got \(1, 2\)"),
        ({"means_init": X[:1] * np.nan}, "NaN"),
        ({"precisions_init": [np.tri(5)]}, "symmetric"),
        ({"precisions_init": [-np.eye(5)]}, "positive-definite"),
        ({"covariance_type": "spherical", "precisions_init": [0]}, "positive"),
    ],
)
def test_bad_parameters_are_refused(given, message):
    with pytest.raises(ValueError, match=message):
        GaussianMixture(**given).fit(X)


def test_covariances_that_cannot_fit_are_refused_at_once():
    with pytest.raises(MemoryError, match="covariance_type='diag'"):
        GaussianMixture(2).fit(np.zeros((2, 10**6)))


def test_a_fit_holds_no_matrix_of_responsibilities():
    x = np.random.default_rng(0).random((200_000, 4), np.float32)
    model = GaussianMixture(64, max_iter=1, random_state=0, backend="cpu", n_threads=2)
    assert peak_bytes(lambda: model.fit(x)) <= x.nbytes / 2 + 32 * len(x) + 2 * 2**21


@pytest.mark.long
def test_more_than_two_billion_responsibilities_are_all_written():
    x = np.linspace(0, 1023, 2**21 + 9, dtype=np.float32)[:, None]
    means, k = np.arange(1024.0)[:, None], 1024
    model = GaussianMixture.from_parameters(np.full(k, 1 / k), means, np.ones((k, 1, 1)))
    assert_array_equal(model.predict_proba(x)[-99:], model.predict_proba(x[-99:]))
