"""Faults planted in the CUDA source are caught before they reach a result."""

import gc
from functools import partial

import numpy as np
import pytest

from fastcluster_engine import (
    PCA,
    BisectingKMeans,
    GaussianMixture,
    KMeans,
    MiniBatchKMeans,
    linkage,
    metrics,
)
from fastcluster_engine.backends import choose_kernels
from fastcluster_engine.gpu import checked, trials
from fastcluster_engine.gpu.call import FallbackWarning
from fastcluster_engine.kernels.cuda import program
from fastcluster_engine.kernels.cuda.card import NoCardError, WrongResultError

pytestmark = pytest.mark.cuda
X = np.random.default_rng(0).normal(size=(60, 40)).astype(np.float32)


def fit(kind, d, result, backend, k=3, **options):
    return getattr(kind(k, random_state=0, backend=backend, **options).fit(X[:, :d]), result)


narrow, wide = (partial(fit, KMeans, d, "cluster_centers_") for d in (3, 40))
minibatch = partial(fit, MiniBatchKMeans, 3, "cluster_centers_")
bisecting = partial(fit, BisectingKMeans, 3, "cluster_centers_")
mixture = partial(fit, GaussianMixture, 5, "covariances_")
diagonal = partial(mixture, covariance_type="diag")
pca = partial(fit, PCA, 5, "components_")


def screened(backend):
    model = GaussianMixture.from_parameters(np.full(8, 1 / 8), X[:8], [np.eye(40)] * 8)
    return model.set_params(backend=backend).score_samples(X)


def single_scatter(backend):
    kernels = choose_kernels(backend, None)
    return kernels.moments(kernels.prepare(X), None, X.dtype)


def silhouette(backend):
    return metrics.silhouette_samples(X, np.arange(60) % 3, backend=backend)


def tree(method, backend):
    return linkage(np.random.default_rng(0).normal(size=(2600, 5)), method, backend=backend)


FETCH = "if (number + 1 < stop * chunks)"
HOLDS = "keys[row] > __fadd_ru(drifts[labels[row]], *greatest)"
QUICK = [
    ("kmeans/screen_f16.cu", FETCH, "if (number + 1 < stop * chunks && number != 1)", wide),
    ("kmeans/assignment_state.cuh", HOLDS, "true", narrow),
    ("moments/scatter.cu", "x.at[at / 4] * y.at[at % 4]", "x.at[at / 4] * x.at[at % 4]", mixture),
    ("moments/scatter.cu", "x.at[at / 4] * y.at[at % 4]", "x.at[at / 4] * x.at[at % 4]", pca),
    ("minibatch.cu", "totals[u] = *out(j)", "totals[u] = 0", minibatch),
]
MORE = [
    ("minibatch.cu", "means.prior[c], weight)", "0, weight)", minibatch),
    ("kmeans/groups.cu", "keys[row] > drift_above", "keys[row] > 0", bisecting),
    ("kmeans/groups.cu", "label = margin > 0 ?", "label = true ?", bisecting),
    ("quantile.cu", "left = allowed - above", "left = allowed", partial(narrow, trim=0.1)),
    ("pairs/pairs.cu", "carried + part.head", "part.head", silhouette),
    ("hardware.cuh", "{%8, %9}", "{%9, %7}", wide),
    ("rows.cuh", "__dmul_rn(diff, diff)", "__dmul_rn(diff, diff) * (1 + 0x1p-52)", bisecting),
    ("rows.cu", "column.squares - column.sum * step", "column.squares", narrow),
    ("rows.cu", "part < count && j < d", "part < 1 && j < d", narrow),
    ("kmeans/assignment_state.cuh", HOLDS, "true", wide),
    ("kmeans/assignment_state.cuh", HOLDS, "keys[row] > *greatest", narrow),
    ("kmeans/assignment_state.cuh", "fminf(next, places[i])", "next", narrow),
    ("kmeans/assignment_state.cuh", "at[i] += first", "at[i] += 0", narrow),
    ("kmeans/packing.cu", "sqrt(warp_sum(moved))", "sqrt(warp_sum(moved)) / 2", wide),
    ("kmeans/packing.cu", "grid_thread() / 32 * 256", "grid_thread() / 32 * 512", wide),
    ("kmeans/screen_f32.cu", "- four.z", "- four.y", narrow),
    ("kmeans/screen_f32.cu", "base < k;", "base < min(k, 16);", narrow),
    ("kmeans/screen_f32.cu", "crowded ? crowded[at] : at", "at", wide),
    ("kmeans/screen_f16.cu", "b[i / 2].z, b[i / 2].w", "b[i / 2].w, b[i / 2].z", wide),
    ("kmeans/screen_f16.cu", "sure = next > limit", "sure = true", wide),
    ("kmeans/screen_f16.cu", "blockIdx.x * THREADS;", "min((int)blockIdx.x, 1) * THREADS;", wide),
    ("kmeans/screen_f16.cu", "> limit[r]) << i", "> limit[r]) << i % 7", wide),
    ("kmeans/recheck.cu", "theirs < centre", "theirs > centre", narrow),
    ("kmeans/recheck.cu", "sum += diff * diff", "sum += diff * x", wide),
    ("hardware.cuh", "(x >> 32) + carry", "x >> 32", bisecting),
    ("kmeans/sums.cu", "else atomicAdd(sums.words + at, digit)", "else {}", narrow),
    ("kmeans/sums.cu", "__dmul_rn(total, lower)", "0", narrow),
    ("kmeans/seeding.cu", ">> 11) + 1", ">> 11)", partial(narrow, init="random")),
    ("moments/densities.cu", "squares += y * y", "squares += 1.01f * y * y", mixture),
    ("moments/densities.cu", "first < model.k; first += TOG", "first < 1; first += TOG", mixture),
    ("moments/densities.cu", "left < d; left += DEPTH", "left < 1; left += DEPTH", diagonal),
    ("moments/densities.cu", "responsibility * (real)weight", "responsibility", mixture),
    ("moments/densities.cu", "top = other, best = c", "top = other, best = 1", mixture),
    (
        "moments/densities.cu",
        "outputs < d;",
        "outputs < 1;",
        partial(fit, GaussianMixture, 17, "means_"),
    ),
    (
        "moments/scatter.cu",
        "if (crossing) out[(2 + j) * d + i] += total;",
        "",
        partial(fit, GaussianMixture, 17, "means_"),
    ),
    (
        "moments/scatter.cu",
        "+= recent[at], recent[at] = 0",
        "+= recent[at]",
        single_scatter,
    ),
    ("moments/screen.cu", "fmaxf(distance - error, 0.f)", "2 * distance", screened),
    ("moments/cholesky.cu", "- row[i] * row[t]", "+ row[i] * row[t]", mixture),
    ("pairs/pairs.cu", "run[r] += dists[p][r]", "run[r] += 1.01 * dists[p][r]", silhouette),
    (
        "pairs/pairs.cu",
        "slice = 1; slice < slices",
        "slice = 2; slice < slices",
        partial(tree, "ward"),
    ),
    (
        "pairs/pairs.cu",
        "shares[a] * shares[b] * dist",
        "shares[a] * shares[a] * dist",
        partial(tree, "average"),
    ),
]


@pytest.fixture
def plant(cupy, monkeypatch):
    """Breaks a CUDA file for the length of a test, on a card of which nothing is known yet."""

    def plant(path, right, wrong):
        pasted = program._pasted
        assert right in pasted(path, set())

        def broken(name, seen):
            return pasted(name, seen).replace(*((right, wrong) if name == path else ("", "")))

        programs = [each for each in gc.get_objects() if type(each) is program.Program]
        sources = [each.source for each in programs]
        monkeypatch.setattr(program, "_pasted", broken)
        for each, source in zip(programs, sources, strict=True):
            if (changed := broken(each.path, set())) != source:
                monkeypatch.setattr(each, "source", changed)
                monkeypatch.setattr(each, "_kernels", {})
        monkeypatch.setattr(checked, "_passed", set())

    return plant


@pytest.mark.parametrize(
    ("path", "right", "wrong", "job"),
    [*QUICK, *(pytest.param(*fault, marks=pytest.mark.long) for fault in MORE)],
)
def test_a_planted_fault_fails_the_self_check(plant, path, right, wrong, job):
    plant(path, right, wrong)
    # The emulator stops a kernel that reads out of bounds, where a card would go on.
    with pytest.raises(NoCardError, match=r"failed its self-check|out of bounds"):
        job("cuda")


@pytest.mark.parametrize(("path", "right", "wrong", "job"), QUICK[:3])
def test_auto_warns_of_a_planted_fault_and_gives_the_cpus_result(
    plant, eager, path, right, wrong, job
):
    plant(path, right, wrong)
    with pytest.warns(FallbackWarning, match="self-check.*CPU is used instead") as caught:
        found = job("auto")
    assert [warning.filename for warning in caught] == [__file__]
    np.testing.assert_array_equal(found, job("cpu"))


def test_a_card_that_was_wrong_once_is_not_used_again(plant, emulated):
    plant(*QUICK[1][:3])
    with pytest.raises(WrongResultError):
        narrow("cuda")
    emulated.cuda.cards[0].launches.clear()
    with pytest.raises(WrongResultError, match="labels in the trial of lloyd"):
        pca("cuda")
    assert not emulated.cuda.cards[0].launches


def test_each_trial_runs_once_on_each_card(emulated, monkeypatch):
    runs, draw = [], trials.draw
    monkeypatch.setattr(trials, "draw", lambda kernels: runs.append(kernels.name) or draw(kernels))
    for backend in ("cuda", "cuda", "cuda:1", "cuda:1"):
        narrow(backend, init="random")
    assert runs == ["cuda", "reference", "cuda:1", "reference"]


def test_a_library_that_cupy_cannot_load_leaves_auto_on_the_cpu(eager, cupy, monkeypatch):
    def missing(*_, **__):
        raise ImportError("libcusolver.so.12: cannot open shared object file")

    monkeypatch.setattr(checked, "_passed", set())
    monkeypatch.setattr(cupy.linalg, "qr", missing)
    with pytest.warns(FallbackWarning, match="libcusolver"):
        assert fit(PCA, 5, "backend_", "auto", svd_solver="full") == "cpu"
    monkeypatch.setattr(cupy.linalg, "eigh", missing)  # No trial calls it.
    wide_rows = np.random.default_rng(0).normal(size=(300, 260))
    with pytest.warns(FallbackWarning, match="libcusolver"):
        assert PCA(2, svd_solver="covariance_eigh").fit(wide_rows).backend_ == "cpu"
