"""PCA on columns of very unequal scale, and on rows of deficient rank."""

import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.linalg import lapack
from sklearn import datasets, decomposition

from fastcluster_engine import PCA, scan
from fastcluster_engine.algorithms.pca import choice, direct
from fastcluster_engine.algorithms.pca.passes import Centred
from fastcluster_engine.blocks.local import LocalBlocks
from tests.estimators.test_pca import SOLVERS, with_spectrum


def jacobi_svd(x):
    """The variances and axes by LAPACK's Jacobi SVD, which is exact beside any scaling."""
    shifted, wide = x - x[0].astype(float), x.shape[0] < x.shape[1]
    centred = shifted - shifted.mean(axis=0)
    singular, left, right, scale, *_ = lapack.dgejsv(centred.T if wide else centred, joba=2, jobr=0)
    return (singular * scale[0] / scale[1]) ** 2 / (len(x) - 1), (left if wide else right).T


def assert_orthonormal(model):
    axes = model.components_
    assert_allclose(axes @ axes.T, np.eye(len(axes)), 0, 1e-12)


def assert_exact(model, x, tolerance=1e-7):
    (variances, axes), (k, d) = jacobi_svd(x), model.components_.shape
    assert_allclose(model.explained_variance_, variances[:k], tolerance)
    assert_allclose(model.explained_variance_ratio_, variances[:k] / variances.sum(), tolerance)
    rest = variances[k : len(x) - 1].sum()
    assert_allclose(model.noise_variance_, rest / max(d - k, 1), tolerance)
    assert_allclose(abs((model.components_ * axes[:k]).sum(axis=1)), 1, 10 * tolerance)
    scores = model.transform(x.astype(float))
    assert_allclose(scores.var(axis=0, ddof=1), variances[:k], tolerance)
    assert_orthonormal(model)


def table(kind, n, d, seed=0):
    """Correlated columns, some of which are replaced, wherever they fall."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, d)) + rng.normal(size=(n, 6)) @ rng.normal(size=(6, d))
    first, second, third = rng.permutation(d)[:3]
    if kind in ("milliseconds", "start and end"):
        x[:, first] = 1.7e12 + rng.integers(3 * 10**10, size=n)
    if kind == "start and end":
        x[:, second] = x[:, first] + np.round(900 * x[:, third] + rng.normal(0, 300, n))
    if kind == "one second":
        x[:, first] = 1.7e12 + rng.integers(1000, size=n)
    if kind == "fill values":
        x[[3, 8], first], x[[8, 11], second], x[5, third] = 1e20, 9.97e36, -99999
    if kind == "huge constant":
        x[:, first] = np.pi * 1e20
    return x * 10 ** rng.uniform(-12, 12, d) if kind == "every scale" else x


KINDS = ["milliseconds", "start and end", "one second", "fill values", "huge constant"]
KINDS += ["every scale"]


@pytest.fixture
def _every_solver_runs(monkeypatch):
    monkeypatch.setattr(choice, "_CONVERGING_COST", 0)
    monkeypatch.setattr(choice, "_SMALL_SCATTER", 0)
    monkeypatch.setattr(direct, "_WORTH_SINGLE", 0)


def test_variances_beside_a_unix_millisecond_column_are_those_of_an_svd():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(100_000, 10)) * np.arange(1, 11)
    x[:, 6] = 1.7e12 + rng.integers(3 * 10**10, size=len(x))
    assert_exact(PCA(5).fit(x), x)


def test_variances_beside_1e20_in_some_cells_are_those_of_an_svd():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 600))
    x[::97, 250] = 1e20
    model, centred = PCA(10).fit(x), x - x.mean(axis=0)
    large, others = centred[:, 250], np.delete(centred, 250, axis=1)
    others -= np.outer(large, large @ others / (large @ large))
    squares = np.r_[large @ large, np.linalg.eigvalsh(others.T @ others)[::-1]]
    assert_allclose(model.explained_variance_, squares[:10] / 1999, 1e-9)
    assert model.noise_variance_ == pytest.approx(squares[10:].sum() / 1999 / 590, rel=1e-9)


@pytest.mark.usefixtures("_every_solver_runs")
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("shape", [(150, 135), (135, 150)])
def test_every_solver_resolves_columns_of_any_scale(kind, solver, shape):
    x = table(kind, *shape)
    for count, rows in ((5, sparse.csr_array(x)), (1, x), (5, x)):
        model = PCA(count, svd_solver=solver, backend="cpu").fit(rows)
        assert_exact(model, x, 1e-6)
    assert model.svd_solver_ == solver


@pytest.mark.usefixtures("_every_solver_runs")
@pytest.mark.parametrize("solver", SOLVERS)
def test_every_backend_resolves_float32_rows_with_fill_values(backend, solver):
    x = np.float32(table("fill values", 150, 135))
    assert_exact(PCA(5, svd_solver=solver, backend=backend).fit(x), x)


@pytest.mark.parametrize("kind", ["start and end", "fill values"])
@pytest.mark.parametrize("shape", [(300, 12), (12, 300)])
def test_files_and_dask_resolve_them_too(kind, shape, tmp_path):
    x = table(kind, *shape)
    for number, part in enumerate(np.array_split(x, 3)):
        np.save(tmp_path / f"{number}.npy", part)
    for rows in (scan(tmp_path), da.from_array(x, (len(x) // 3, -1))):
        assert_exact(PCA(6, backend="cpu").fit(rows), x, 1e-6)


@pytest.mark.parametrize("kind", ["milliseconds", "fill values", "every scale"])
def test_partial_fit_resolves_them_from_the_scatter_alone(kind):
    x = table(kind, 300, 12)
    assert_exact(PCA().partial_fit(x[:100]).partial_fit(x[100:]), x)


@pytest.mark.parametrize("shape", [(300, 12), (12, 300)])
def test_small_columns_are_restored_beside_a_timestamp(shape):
    x = table("milliseconds", *shape)
    model = PCA().fit(x)
    assert_allclose(model.inverse_transform(model.transform(x)), x, 1e-12, 1e-10)


@pytest.mark.usefixtures("_every_solver_runs")
@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("shape", [(150, 135), (135, 150)])
def test_two_equal_huge_columns_do_not_hide_the_small_ones(solver, shape):
    x = table("plain", *shape)
    x[[4, 9], 7] = 1e20
    model = PCA(5, svd_solver=solver, backend="cpu").fit(np.c_[x, x[:, 7]])
    x[:, 7] *= 2**0.5
    variances = jacobi_svd(x)[0][: len(x) - 1]
    assert_allclose(model.explained_variance_, variances[:5], 1e-7)
    assert_allclose(model.noise_variance_, variances[5:].sum() / (shape[1] + 1 - 5), 1e-7)


@pytest.fixture
def passes(monkeypatch):
    made, fold = [], LocalBlocks.fold
    monkeypatch.setattr(LocalBlocks, "fold", lambda *given: made.append(1) or fold(*given))
    return made


@pytest.mark.parametrize("shape", [(300, 12), (40, 300)])
def test_rows_filled_in_several_columns_leave_the_other_columns_exact(shape):
    x = table("plain", *shape)
    x[[4, 9], :3] = 1e20
    exact = np.c_[3**0.5 * x[:, 0], x[:, 3:]]
    found = PCA(5).fit(x).explained_variance_
    assert_allclose(found, jacobi_svd(exact)[0][:5], 1e-7)
    # Rotating the three columns first keeps their differences, which centring rounds away.
    differences = (x[:, 0] - x[:, 1]) / 2**0.5, (x[:, 0] + x[:, 1] - 2 * x[:, 2]) / 6**0.5
    variances = jacobi_svd(np.column_stack([exact, *differences]))[0][:5]
    theirs = decomposition.PCA(5).fit(x).explained_variance_
    assert abs(found / variances - 1).max() <= abs(theirs / variances - 1).max()


def test_all_components_of_the_breast_cancer_table_are_resolved_in_one_pass(passes):
    model = PCA().fit(x := datasets.load_breast_cancer().data)
    assert len(passes) == 1
    assert_exact(model, x, 1e-8)


@pytest.mark.parametrize(("dtype", "most"), [("f4", 1), ("f8", 2)])
@pytest.mark.parametrize(("kind", "rank"), [("low rank", 4), ("far", 4), ("one-hot", 15)])
def test_null_components_take_at_most_one_projection(monkeypatch, passes, dtype, most, kind, rank):
    monkeypatch.delattr(Centred, "scatter_times_on_host")
    rng = np.random.default_rng(0)
    x = rng.normal(size=(5000, 4)) @ rng.normal(size=(4, 16)) + 100 * (kind == "far")
    if kind == "one-hot":
        x = np.c_[table("plain", 5000, 8), np.eye(8)[rng.integers(8, size=5000)]]
    model = PCA(backend="cpu").fit(x.astype(dtype))
    assert len(passes) <= most
    assert np.count_nonzero(model.explained_variance_) == rank


@pytest.mark.parametrize("others", [0, 3])
def test_a_column_that_repeats_another_in_all_rows_but_one_is_not_null(others):
    x = np.random.default_rng(0).normal(size=(5000, 3))
    x = np.c_[x, x[:, 0], 2 * x[:, :others]]
    x[1234, 3] += 1e-7
    assert_allclose(PCA().fit(x).explained_variance_[3], jacobi_svd(x)[0][3], 1e-6)


def test_the_default_takes_no_extra_steps_on_large_noise_and_is_nearer_than_scikit_learn(passes):
    x = np.random.default_rng(0).standard_normal((2400, 900), np.float32)
    exact = np.linalg.eigvalsh(np.cov(x.T))[:-7:-1]
    ours, theirs = PCA(6, backend="cpu").fit(x), decomposition.PCA(6, random_state=0).fit(x)
    assert (ours.svd_solver_, len(passes)) == ("randomized", 8)
    assert (abs(ours.explained_variance_ - exact) < abs(theirs.explained_variance_ - exact)).all()


def test_the_default_converges_on_a_flat_spectrum():
    x = np.random.default_rng(0).normal(size=(2000, 600))
    model = PCA(10).fit(x)
    assert model.svd_solver_ == "randomized"
    assert_allclose(model.explained_variance_, np.linalg.eigvalsh(np.cov(x.T))[:-11:-1], 1e-4)


@pytest.mark.parametrize(("form", "solver"), [(sparse.csr_array, "auto"), (np.asarray, "gram")])
def test_components_of_wide_one_hot_rows_are_orthonormal(form, solver):
    x = np.eye(500)[np.random.default_rng(0).integers(500, size=300)]
    model = PCA(svd_solver=solver).fit(form(x))
    assert_orthonormal(model)
    singular = np.linalg.svd(x - x.mean(axis=0), compute_uv=False)
    assert_allclose(model.singular_values_, singular[: model.n_components_], 0, 1e-12)


@pytest.mark.usefixtures("_every_solver_runs")
@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("shape", [(150, 140), (140, 150)])
@pytest.mark.parametrize("kind", ["zero", "constant", "copies", "one-hot", "ties", "low rank"])
def test_components_of_degenerate_rows_are_orthonormal(solver, shape, kind):
    (n, d), rng = shape, np.random.default_rng(0)
    x = {
        "zero": np.zeros(shape),
        "constant": np.ones((n, 1)) * rng.normal(size=d),
        "copies": rng.normal(size=(3, d))[np.arange(n) % 3],
        "one-hot": np.eye(d)[rng.integers(4, size=n)] * 1e9 ** (np.arange(d) == 2),
        "ties": np.eye(d)[np.arange(n) % 10],
        "low rank": rng.normal(size=(n, 3)) @ rng.normal(size=(3, d)) * np.geomspace(1, 1e9, d),
    }[kind]
    rank = {"zero": 0, "constant": 0, "copies": 2, "ties": 9}.get(kind, 3)
    for count, rows in ((6, x), (6, sparse.csr_array(x)), (min(shape), x)):
        model = PCA(count, svd_solver=solver, backend="cpu").fit(rows)
        assert_orthonormal(model)
        assert np.count_nonzero(model.explained_variance_) == min(rank, count)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("scale", [1e-150, 1e148])
def test_rows_of_low_rank_are_resolved_at_the_ends_of_the_range(solver, scale):
    x = with_spectrum(200, 150, [190, 170, 150]) * scale
    model = PCA(5, svd_solver=solver).fit(x)
    assert_allclose(model.singular_values_ / scale, [190, 170, 150, 0, 0], 1e-9)
    assert_orthonormal(model)


@pytest.mark.usefixtures("_every_solver_runs")
@pytest.mark.parametrize("copies", [6, 12, 20])
def test_lanczos_finds_every_copy_of_a_repeated_eigenvalue(copies):
    singular = np.r_[np.full(copies, 3.0), np.linspace(2.5, 1.5, 12), np.linspace(1, 0.1, 118)]
    model = PCA(copies + 1, svd_solver="arpack").fit(with_spectrum(300, 200, singular))
    assert model.svd_solver_ == "arpack"
    assert_allclose(model.singular_values_, singular[: copies + 1], 1e-9)
    assert_orthonormal(model)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("scale", [1, 100, 1e-9, 1e15, np.geomspace(1e-5, 1e5, 12)], ids=np.max)
@pytest.mark.parametrize("solver", ["auto", "gram", "full"])
def test_mle_finds_the_rank_of_rows_without_noise(dtype, scale, solver):
    rng = np.random.default_rng(0)
    x = (rng.normal(size=(200, 4)) @ rng.normal(size=(4, 12)) + 30) * scale
    assert PCA("mle", svd_solver=solver).fit(x.astype(dtype)).n_components_ == 4


@pytest.mark.parametrize("scale", [1e-100, 1e-9, 1, 1e100])
@pytest.mark.parametrize("noise", [0.1, 1e-9])
def test_mle_finds_the_rank_beside_noise_at_any_scale(scale, noise):
    x = with_spectrum(200, 12, [90, 30, 30]) + np.random.default_rng(1).normal(0, noise, (200, 12))
    assert PCA("mle").fit(x * scale).n_components_ == 3


@pytest.mark.parametrize("scale", [1e-9, 1, 7])
def test_mle_does_not_part_equal_variances(scale):
    assert PCA("mle").fit(with_spectrum(200, 12, [9, 9, 4] + [1] * 9) * scale).n_components_ == 3


def test_a_share_of_the_variance_takes_no_null_component():
    x = with_spectrum(60, 12, [5, 3, 1])
    for solver in ("auto", "gram", "full"):
        assert PCA(1 - 2**-53, svd_solver=solver).fit(x).n_components_ == 3


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.integers(0, 2**32),
    st.sampled_from(["plain", *KINDS]),
    st.sampled_from([(3000, 10), (700, 40), (90, 60), (30, 200), (520, 150)]),
    st.sampled_from(["f4", "f8"]),
    st.booleans(),
)
def test_the_default_is_no_less_accurate_than_scikit_learns(seed, kind, shape, dtype, repeats):
    x, rng = table(kind, *shape, seed), np.random.default_rng(seed)
    if repeats:  # Groups of equal rows, whose sizes are very unequal.
        x[20:] = x[np.minimum(rng.zipf(1.3, len(x) - 20), len(x) - 1)]
    x, count = x.astype(dtype), int(rng.integers(1, 9))
    variances = jacobi_svd(x)[0][:count]
    ours = abs(PCA(count, backend="cpu").fit(x).explained_variance_ / variances - 1).max()
    with np.errstate(all="ignore"):
        try:
            found = decomposition.PCA(count, random_state=0).fit(x).explained_variance_
        except (ValueError, np.linalg.LinAlgError):  # Its float32 squares overflow.
            found = np.full(count, np.inf)
    theirs = np.nan_to_num(abs(found / variances - 1), nan=np.inf).max()
    assert ours <= min(max(theirs, 1e-8), 1e-6)
