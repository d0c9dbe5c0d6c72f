import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import datasets, decomposition
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from fastcluster_engine import PCA, load, memory, save
from fastcluster_engine.algorithms.pca import choice, direct, matrices
from fastcluster_engine.blocks.local import LocalBlocks
from tests.test_guest import peak_bytes

SOLVERS = ["covariance_eigh", "gram", "full", "randomized", "arpack"]
ATTRIBUTES = (
    *("components_", "explained_variance_", "explained_variance_ratio_", "singular_values_"),
    *("mean_", "noise_variance_", "n_components_", "n_samples_"),
)


def with_spectrum(n, d, singular, seed=0):
    """Rows of mean zero that have these singular values."""
    rng = np.random.default_rng(seed)
    left = np.linalg.qr(np.c_[np.ones(n), rng.normal(size=(n, len(singular)))])[0][:, 1:]
    return left * singular @ np.linalg.qr(rng.normal(size=(d, len(singular))))[0].T


X = with_spectrum(150, 135, 50 * 0.8 ** np.arange(100)) + np.arange(135)
IRIS = datasets.load_iris().data


def assert_same_model(one, other, tolerance):
    for name in ATTRIBUTES:
        assert_allclose(
            getattr(one, name), getattr(other, name), tolerance, tolerance, err_msg=name
        )


@pytest.fixture(autouse=True)
def _arpack_never_gives_way(monkeypatch):
    monkeypatch.setattr(choice, "_CONVERGING_COST", 0)
    monkeypatch.setattr(choice, "_SMALL_SCATTER", 0)


@pytest.fixture
def _single_on_small_rows(monkeypatch):
    monkeypatch.setattr(direct, "_WORTH_SINGLE", 0)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("model", [PCA(), PCA(1, whiten=True, standardize=True)], ids=str)
def test_it_passes_scikit_learns_checks(model):
    assert sum(result["status"] == "passed" for result in check_estimator(model)) > 40


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("whiten", [False, True])
def test_every_solver_gives_scikit_learns_exact_result(backend, solver, whiten):
    ours = PCA(4, svd_solver=solver, whiten=whiten, backend=backend).fit(X)
    theirs = decomposition.PCA(4, svd_solver="full", whiten=whiten).fit(X)
    assert (ours.svd_solver_, ours.backend_) == (solver, backend)
    assert_same_model(ours, theirs, 1e-9)
    scores = theirs.transform(X)
    assert_allclose(ours.transform(X), scores, atol=1e-9)
    assert_allclose(ours.to_sklearn().transform(X), scores, atol=1e-9)
    assert_allclose(ours.inverse_transform(scores), theirs.inverse_transform(scores), atol=1e-9)
    theirs.set_params(whiten=False)  # Whitening changes scikit-learn's density, and should not.
    assert_allclose(ours.score_samples(X), theirs.score_samples(X), atol=1e-7)
    assert_allclose(ours.get_precision(), theirs.get_precision(), atol=1e-7)


@pytest.mark.parametrize("wanted", [None, 0, 0.5, 0.99, "mle"])
@pytest.mark.parametrize("solver", ["auto", "gram", "full"])
def test_the_number_of_components_is_chosen_as_in_scikit_learn(wanted, solver):
    x = with_spectrum(90, 12, np.r_[30, 20, 9, 5, np.linspace(1.1, 1, 8)])
    ours, theirs = PCA(wanted, svd_solver=solver), decomposition.PCA(wanted, svd_solver="full")
    assert_allclose(ours.fit_transform(x), theirs.fit_transform(x), atol=1e-9, strict=True)
    assert_same_model(ours, theirs, 1e-9)
    assert ours.score(x) == pytest.approx(theirs.score(x))


@pytest.mark.parametrize(
    ("shape", "count", "solver"),
    [
        ((5000, 40), 3, "covariance_eigh"),
        ((40, 5000), 3, "gram"),
        ((1500, 1500), 3, "randomized"),
        ((500, 400), 3, "covariance_eigh"),
    ],
)
def test_auto_chooses_by_shape(shape, count, solver):
    x = np.random.default_rng(0).random(shape, np.float32)
    assert PCA(count, backend="cpu").fit(x).svd_solver_ == solver


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_arpack_gives_way_to_a_cheaper_solver_in_float64(monkeypatch, form):
    monkeypatch.undo()
    x = np.random.default_rng(0).random((2000, 135), np.float32)
    model = PCA(3, svd_solver="arpack").fit(form(x))
    assert model.svd_solver_ == "covariance_eigh"
    assert_same_model(model, decomposition.PCA(3).fit(x.astype(float)), 1e-9)


@pytest.mark.parametrize("count", [3, 12])
def test_the_precision_inverts_the_covariance_in_the_units_of_the_rows(count):
    model = PCA(count, standardize=True).fit(X[:, :12] * np.geomspace(1, 50, 12))
    assert_allclose(model.get_precision() @ model.get_covariance(), np.eye(12), atol=1e-9)


def test_very_wide_rows_are_scored_without_their_covariance():
    x = np.random.default_rng(0).normal(size=(6, 200_000))
    model = PCA(2).fit(x)
    variances, noise = model.explained_variance_, model.noise_variance_
    rest = ((x - model.inverse_transform(scores := model.transform(x))) ** 2).sum(axis=1)
    logs = np.log(2 * np.pi * np.r_[variances, np.full(200_000 - 2, noise)]).sum()
    wanted = -(logs + (scores**2 / variances).sum(axis=1) + rest / noise) / 2
    assert_allclose(model.score_samples(x), wanted, 1e-12)


@pytest.mark.parametrize("offset", [0, 1e6])
def test_float32_scores_restore_float32_rows_to_their_rounding(backend, offset):
    x = np.float32(X[:, :70] + offset)
    model = PCA(backend=backend).fit(x)
    assert_allclose(model.inverse_transform(model.transform(x)), x, 2e-7, 1e-5, strict=True)


@pytest.mark.parametrize("decay", [0, 0.3, 1, 3])
@pytest.mark.parametrize(("power", "n"), [("auto", 900), ("auto", 500), (0, 900)])
def test_randomized_is_at_least_as_accurate_as_scikit_learns(decay, power, n):
    rng = np.random.default_rng(0)
    x = (rng.normal(size=(n, 600)) / np.arange(1, 601) ** decay).astype(np.float32)
    exact = np.linalg.svd(x - x.mean(axis=0, dtype=float), compute_uv=False)[:22]
    given = {"svd_solver": "randomized", "iterated_power": power, "random_state": 0}
    ours, theirs = (
        np.abs(kind(22, **given).fit(x).singular_values_ / exact - 1).max()
        for kind in (PCA, decomposition.PCA)
    )
    assert ours <= max(theirs, 1e-6)


def test_a_few_eigenpairs_of_a_large_flat_scatter_are_lapacks(monkeypatch):
    monkeypatch.setattr(matrices, "_RESTARTED_FROM", 200)
    x = np.random.default_rng(0).normal(size=(400, 200))
    assert_same_model(PCA(5).fit(x), decomposition.PCA(5, svd_solver="full").fit(x), 1e-7)


@pytest.mark.parametrize("count", [1, 24])
def test_a_few_eigenpairs_of_a_large_scatter_include_every_copy(count):
    singular = np.r_[np.full(11, 2.0), np.arange(1, 50) ** -0.3]
    model = PCA(count, svd_solver="covariance_eigh").fit(with_spectrum(90, 770, singular))
    assert_allclose(model.singular_values_, singular[:count], 1e-9)
    assert_allclose(model.components_ @ model.components_.T, np.eye(count), 0, 1e-12)


@pytest.mark.parametrize("solver", ["auto", "full", "randomized", "arpack"])
@pytest.mark.parametrize("d", [140, 160])
def test_small_singular_values_are_kept(backend, solver, d):
    singular = 10.0 ** -np.array([0, 3, 6, 9, 11])
    x = with_spectrum(150, d, singular)
    model = PCA(5, svd_solver=solver, backend=backend).fit(x)
    assert_allclose(model.singular_values_, singular, 1e-6, 1e-14)
    assert_allclose(model.components_ @ model.components_.T, np.eye(5), atol=1e-9)
    assert_allclose(np.linalg.norm(model.transform(x), axis=0), singular, 1e-3)


@pytest.mark.parametrize("x", [X[:9], np.ones((9, 30)), X[:1]], ids=["plain", "equal", "one"])
def test_all_components_of_wide_rows_are_orthonormal_and_restore_them(backend, x):
    model = PCA(svd_solver="gram", backend=backend).fit(x)
    assert_allclose(model.components_ @ model.components_.T, np.eye(len(x)), atol=1e-12)
    assert_allclose(model.inverse_transform(model.transform(x)), x, atol=1e-11)
    assert np.isfinite([model.score(x), *model.explained_variance_ratio_]).all()


@pytest.mark.parametrize("solver", ["auto", *SOLVERS])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.usefixtures("_single_on_small_rows")
def test_whitening_rows_of_low_rank_gives_unit_variances_and_then_zeros(backend, solver, dtype):
    x = (with_spectrum(150, 135, [900, 30, 1]) + 20).astype(dtype)
    scores = PCA(6, whiten=True, svd_solver=solver, backend=backend).fit_transform(x)
    assert_allclose(scores.var(axis=0, ddof=1), [1, 1, 1, 0, 0, 0], atol=1e-4)
    assert scores.dtype == dtype


def test_whitening_keeps_a_column_a_billion_times_smaller_than_another(backend):
    x = np.random.default_rng(0).normal(size=(200, 3)) * [1e9, 1, 1]
    assert_allclose(
        np.cov(PCA(whiten=True, backend=backend).fit_transform(x).T), np.eye(3), 0, 1e-6
    )


@pytest.mark.usefixtures("_single_on_small_rows")
@pytest.mark.parametrize("solver", SOLVERS[:3])
def test_two_float32_rows_far_from_zero_give_the_diagonal_axis(backend, solver):
    model = PCA(1, svd_solver=solver, backend=backend)
    model.fit(np.float32([[10001, 10000], [10000, 10001]]))
    assert_allclose(model.components_ * np.sign(model.components_[0, 0]), [[0.5**0.5, -(0.5**0.5)]])


@pytest.mark.usefixtures("_single_on_small_rows")
@pytest.mark.parametrize("solver", ["covariance_eigh", "randomized"])
@pytest.mark.parametrize(
    "x",
    [
        np.float32(X * 30 + 4e6),
        np.float32(X * 1e30),
        np.float32(X * 1e-30),
        np.float32(X * 1e4 ** (np.arange(135) == 7) + 1e4 * X[:, :1]),
        np.uint8(X * 30 % 256),
        np.float16(X * 400),
    ],
    ids=["far", "huge", "tiny", "steep", "uint8", "float16"],
)
def test_narrow_types_give_the_result_of_float64(backend, solver, x):
    ours, exact = (
        PCA(3, svd_solver=solver, backend=name).fit(rows)
        for name, rows in ((backend, x), ("reference", x.astype(float)))
    )
    assert_allclose(ours.explained_variance_, exact.explained_variance_, 1e-5)
    sizes = np.sqrt(exact.explained_variance_)
    assert_allclose(ours.transform(x) / sizes, exact.transform(x) / sizes, atol=1e-3)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("n", [150, 120])
def test_standardize_is_a_standard_scaler_in_front(backend, solver, n):
    x = np.c_[X[:n] * np.geomspace(1e-6, 1e6, 135), np.full(n, 0.1)]
    scaler = StandardScaler().fit(x)
    ours = PCA(3, standardize=True, svd_solver=solver, backend=backend).fit(x)
    theirs = decomposition.PCA(3, svd_solver="full").fit(scaled := scaler.transform(x))
    assert_allclose(scores := ours.transform(x), theirs.transform(scaled), atol=1e-7)
    assert_allclose(ours.explained_variance_ratio_, theirs.explained_variance_ratio_)
    restored = scaler.transform(ours.inverse_transform(scores))
    assert_allclose(restored, theirs.inverse_transform(scores), atol=1e-7)
    theirs.noise_variance_ *= (min(x.shape) - 3) / (x.shape[1] - 3)
    assert ours.score(x) == pytest.approx(theirs.score(scaled) - np.log(scaler.scale_).sum())


@pytest.mark.parametrize("standardize", [False, True])
def test_partial_fits_equal_one_fit_even_across_a_save(backend, standardize, tmp_path):
    given, x = {"standardize": standardize, "backend": backend}, IRIS + 1e5
    model = PCA(3, **given).partial_fit(x[:1])
    assert model.n_components_ == 1
    save(model.partial_fit(x[1:70]), tmp_path / "model")
    whole = PCA(3, **given).fit(x)
    assert_same_model(load(tmp_path / "model").partial_fit(x[70:]), whole, 1e-8)
    assert_same_model(PCA(3, **given).fit(x[:70]).partial_fit(x[70:]), whole, 1e-8)


def test_partial_fit_refuses_to_forget_rows_whose_scatter_it_lacks():
    with pytest.raises(ValueError, match="covariance_eigh"):
        PCA(2).fit(X[:9]).partial_fit(X)


@pytest.mark.parametrize("solver", ["auto", *SOLVERS])
@pytest.mark.parametrize("form", [sparse.csr_array, sparse.csc_matrix])
def test_sparse_rows_give_the_result_of_dense_ones(solver, form):
    x = (X - X.mean(axis=0)).clip(0.2) - 0.2
    ours = PCA(4, svd_solver=solver, iterated_power=5).fit(form(x))
    theirs = decomposition.PCA(4, svd_solver="full").fit(x)
    assert_same_model(ours, theirs, 1e-7)
    assert_allclose(ours.transform(form(x)), theirs.transform(x), atol=1e-7)


def test_wide_sparse_rows_converge_to_arpacks_result_without_being_made_dense():
    x = sparse.random_array((3000, 6000), density=0.003, format="csr", rng=0)
    model = PCA(5, n_threads=2)
    assert peak_bytes(lambda: model.fit(x)) < 3000 * 6000 * 8 / 10
    theirs = decomposition.PCA(5, random_state=0).fit(x)
    theirs.noise_variance_ *= (3000 - 5) / (
        6000 - 5
    )  # It leaves out the directions of no variance.
    assert_same_model(model, theirs, 1e-7)


@pytest.mark.parametrize(
    ("shape", "solver"),
    [
        ((100_000, 64), "covariance_eigh"),
        ((100_000, 32), "full"),
        ((20_000, 400), "randomized"),
        ((256, 30_000), "gram"),
    ],
)
def test_no_solver_copies_the_rows(shape, solver):
    x = np.random.default_rng(0).random(shape)
    model, before = PCA(2, svd_solver=solver, backend="cpu", n_threads=2), x[::97].copy()
    assert peak_bytes(lambda: model.fit(x)) <= x.nbytes / 2
    assert_array_equal(x[::97], before)


@pytest.mark.parametrize(
    ("model", "shape", "form"),
    [
        (PCA(), (40_000, 50), np.float32),
        (PCA(), (400, 300), np.asfortranarray),
        (PCA(svd_solver="full"), (20_000, 20), np.float64),
        (PCA(3, svd_solver="randomized"), (8_000, 200), np.float32),
        (PCA(3, svd_solver="arpack"), (20_000, 120), lambda x: sparse.csr_array(x * (x > 0.8))),
    ],
)
@pytest.mark.usefixtures("threaded_blas")
def test_thread_counts_agree_to_rounding(model, shape, form):
    x = form(np.random.default_rng(0).random(shape))
    one, three = (
        model.set_params(backend="cpu", n_threads=threads).fit_transform(x) for threads in (1, 3)
    )
    assert_allclose(one, three, 0, 1e-6 if x.dtype == np.float32 else 1e-9)


def test_tall_float32_rows_are_read_once(monkeypatch):
    passes, fold = [], LocalBlocks.fold
    monkeypatch.setattr(LocalBlocks, "fold", lambda *given: passes.append(1) or fold(*given))
    PCA().fit(np.random.default_rng(0).normal(1e4, 1, (30_000, 32)).astype(np.float32))
    assert len(passes) == 1


@pytest.mark.usefixtures("_single_on_small_rows")
@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (np.inf, "infinity")])
def test_a_bad_value_is_named_by_row_and_column(backend, solver, value, word):
    x, model = X.astype("f4"), PCA(2, svd_solver=solver, backend=backend).fit(X)
    x[149, 134] = value
    for method in (model.transform, model.score, model.fit):
        with pytest.raises(ValueError, match=f"{word} at row 149, column 134"):
            method(x)


@pytest.mark.parametrize(
    ("model", "x", "message"),
    [
        (PCA(5), IRIS, "between 0 and min"),
        (PCA("mle"), IRIS.T, "n_samples >= n_features"),
        (PCA(), IRIS * 1e200, "too large"),
        (PCA(), IRIS * 1e-200, "underflow"),
    ],
)
def test_what_cannot_be_fitted_is_refused(model, x, message):
    with pytest.raises(ValueError, match=message):
        model.fit(x)


@pytest.mark.parametrize("model", [PCA(0.9), PCA(svd_solver="gram"), PCA(svd_solver="full")])
def test_a_matrix_that_cannot_fit_is_refused_at_once(model):
    with pytest.raises(MemoryError, match=r"1,000,000 x 1,000,000 .* GB"):
        model.fit(sparse.eye_array(10**6, format="csr"))


def test_a_share_of_the_variance_whose_components_cannot_fit_is_refused(monkeypatch):
    monkeypatch.setattr(memory, "available_memory", lambda: 2**26)
    with pytest.raises(MemoryError, match="x 100,000 dense components"):
        PCA(0.9).fit(sparse.random_array((100, 100_000), density=1e-3, format="csr", rng=0))
