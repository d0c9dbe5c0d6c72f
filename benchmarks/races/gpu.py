"""Rows on the GPU, beside the GPU peers that are installed and our CPU backend."""

import time
import warnings
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from benchmarks import gpu_peers, kmeans_peers
from benchmarks.gpu_peers import Jobs, ceilings, waited
from benchmarks.timing import Row, timed
from benchmarks.workloads import gaussians, patches, uniform
from fastcluster_engine import PCA, GaussianMixture, KMeans, available_backends
from fastcluster_engine.gpu.call import FallbackWarning

_ENOUGH = 0.2
_CHECKED = 100
"""Rows whose labels are compared with brute force, which is slow for so many centres."""
_PUBLISHED_STEP = 0.622
"""Seconds for a step of Flash-GMM on an H100, by its authors."""


def _placed(rows: np.ndarray) -> Any:
    return import_module("cupy").asarray(rows)


def _raced(
    name: str, ours: float, jobs: Jobs, target: float, check: str, **known: float
) -> Row | None:
    """A peer that cannot do the job is named, and the race goes on if any other can."""
    for peer, job in jobs.items():
        try:
            known[peer] = timed(waited(job), _ENOUGH).seconds
        except Exception as error:
            check += f"; {peer} failed with {type(error).__name__}"
    if torch := gpu_peers.gpu_torch():
        torch.cuda.empty_cache()
    return Row(name, ours, known, target, check) if known else None


def _check_labels(rows: np.ndarray, centres: np.ndarray, labels: np.ndarray) -> None:
    sample = slice(None, None, len(rows) // _CHECKED)
    assert kmeans_peers.wrong_labels(rows[sample], centres, labels[sample]) == 0


def _once_on_cpu(job: Callable[[np.ndarray], Any], rows: np.ndarray) -> tuple[float, Any]:
    """These take long, so the warm-up has few rows."""
    job(rows[: len(rows) // 16])
    began, result = time.perf_counter(), job(rows)
    return time.perf_counter() - began, result


def _kmeans(n: int, d: int, k: int, dtype: str) -> Row | None:
    rows = np.random.default_rng(0).standard_normal((n, d), np.float32).astype(dtype, copy=False)
    X, start = _placed(rows), kmeans_peers.start_for(rows, k)
    fit = partial(kmeans_peers.iterate, KMeans, start=start)
    ours = timed(lambda: fit(X), _ENOUGH)
    model, known = ours.result, {}
    _check_labels(rows, model.cluster_centers_, model.labels_.get())
    if dtype == "float32":
        known["cpu"], on_cpu = _once_on_cpu(partial(fit, backend="cpu"), rows)
        np.testing.assert_array_equal(model.cluster_centers_, on_cpu.cluster_centers_)
        np.testing.assert_array_equal(model.labels_.get(), on_cpu.labels_)

    card, each = ceilings(), ours.seconds / model.n_iter_
    arithmetic = 2 * n * d * k / (card.half if d > 32 else card.single)
    floor = max(arithmetic, (rows.nbytes + 4 * n) / card.memory)
    check = f"exact; {1e3 * each:.3g} ms an iteration, {each / floor:.1f}x its floor"
    name, target = f"k-means, {n:,} x {d} {dtype}, k {k:,}", 2 if dtype == "float32" else 1
    jobs = gpu_peers.kmeans_jobs(X, start)
    if missing := [peer for peer in ("FlashLib", "FlashLib CuTe") if peer not in jobs]:
        check += f"; {missing[0]}, which may set the target, is not installed"
    return _raced(name, ours.seconds, jobs, target, check, **known)


def _streamed(n: int, d: int, k: int) -> Row:
    rows, ends = uniform(n, d), []
    start, pool = kmeans_peers.start_for(rows, k), import_module("cupy").get_default_memory_pool()
    link = rows.nbytes / ceilings().link
    pool.free_all_blocks()
    pool.set_limit(pool.total_bytes() + rows.nbytes // 2)
    try:
        options = {"init": start, "max_iter": 6, "tol": 0, "backend": "cuda"}
        model = KMeans(k, callback=lambda _: ends.append(time.perf_counter()), **options).fit(rows)
    finally:
        pool.set_limit(0)
    _check_labels(rows, model.cluster_centers_, model.labels_)
    name = f"a streamed iteration, {n:,} x {d}, k {k:,}"
    return Row(name, float(np.median(np.diff(ends))), {"the bare link": link}, 0.8, "exact")


def _mixture_fit(rows: np.ndarray, k: int, kind: str, iterations: int) -> Callable[..., Any]:
    d, variances = rows.shape[1], rows[:10_000].var(axis=0, dtype=np.float64)
    precisions = np.tile(1 / variances, (k, 1))
    options = {
        "covariance_type": kind,
        "means_init": kmeans_peers.start_for(rows, k),
        "weights_init": np.full(k, 1 / k),
        "precisions_init": precisions[..., None] * np.eye(d) if kind == "full" else precisions,
        "reg_covar": 1e-4,
        "max_iter": iterations,
        "tol": 0,
    }
    return lambda X, **more: GaussianMixture(k, **options, **more).fit(X)


def _mixture(make: Callable[[], np.ndarray], k: int, kind: str) -> Row:
    rows, iterations = make(), 10
    X, fit = _placed(rows), _mixture_fit(rows, k, kind, iterations)
    ours = timed(lambda: fit(X), _ENOUGH)
    cpu, model = _once_on_cpu(partial(fit, backend="cpu"), rows)
    np.testing.assert_allclose(ours.result.lower_bound_, model.lower_bound_, 1e-3, 1e-3)
    jobs = gpu_peers.mixture_jobs(X, kmeans_peers.start_for(rows, k), kind, iterations)
    name = f"GMM, {len(rows):,} x {rows.shape[1]} {kind}, k {k}"
    check = f"the likelihood of cpu, which took {cpu:.3g} s"
    alone = Row(name, ours.seconds, {"cpu": cpu}, 1, "the likelihood of cpu; torchgmm did not run")
    return _raced(name, ours.seconds, jobs, 10, check) or alone


def _large_mixture(n: int, d: int, k: int) -> Row:
    rows, ends = gaussians(n, d, k), []
    _mixture_fit(rows, k, "full", 4)(_placed(rows), callback=lambda _: ends.append(time.time()))
    name, step = f"a GMM step, {n:,} x {d} full, k {k:,}", float(np.median(np.diff(ends)))
    return Row(name, step, {"Flash-GMM, published for an H100": _PUBLISHED_STEP}, 2, "not compared")


def _pca(n: int, d: int, components: int) -> Row | None:
    rows = gaussians(n, d, 2 * components)
    X = _placed(rows)
    ours = timed(lambda: PCA(components).fit(X), _ENOUGH)
    cpu, model = _once_on_cpu(PCA(components, backend="cpu").fit, rows)
    np.testing.assert_allclose(ours.result.explained_variance_, model.explained_variance_, 1e-4)
    name, jobs = f"PCA, {n:,} x {d}, {components} components", gpu_peers.pca_jobs(X, components)
    return _raced(name, ours.seconds, jobs, 1, "the variances of cpu", cpu=cpu)


def _threads(n: int, d: int, k: int) -> Row:
    """A GPU's host has more cores than most, so the CPU backend's scaling is measured on it."""
    rows = uniform(n, d)
    fit = partial(kmeans_peers.iterate, KMeans, rows, kmeans_peers.start_for(rows, k))
    times = {
        t: timed(partial(fit, backend="cpu", n_threads=t), 0).seconds for t in (1, 2, 4, 8, 16)
    }
    check = ", ".join(f"{times[1] / seconds:.2f}x on {t}" for t, seconds in times.items())
    return Row("k-means on cpu, 16 threads", times[16], {"1 thread": times[1]}, 12, check)


def _with_gpu(job: Callable[..., Row | None], *arguments: Any) -> Callable[[], Row | None]:
    def race() -> Row | None:
        with warnings.catch_warnings():
            warnings.simplefilter("error", FallbackWarning)  # Or the CPU's time would be reported.
            return job(*arguments) if "cuda" in available_backends() else None

    return race


_WIDE = {"1k": (2**18, 128, 1024), "4k": (2**20, 128, 4096), "16k": (2**19, 256, 16384)}
JOBS = {
    **{f"single-{name}": _with_gpu(_kmeans, *shape, "float32") for name, shape in _WIDE.items()},
    **{f"half-{name}": _with_gpu(_kmeans, *shape, "float16") for name, shape in _WIDE.items()},
    "narrow-3": _with_gpu(_kmeans, 50_000_000, 3, 64, "float32"),
    "narrow-32": _with_gpu(_kmeans, 10_000_000, 32, 8, "float32"),
    "streamed": _with_gpu(_streamed, 2**24, 128, 4096),
    "pca-tall": _with_gpu(_pca, 2_500_000, 384, 50),
    "pca-wide": _with_gpu(_pca, 20_000, 3072, 50),
    "gmm-large": _with_gpu(_large_mixture, 2**20, 128, 1024),
    "gmm-blobs": _with_gpu(_mixture, partial(gaussians, 2_000_000, 16, 16), 16, "full"),
    "gmm-space": _with_gpu(_mixture, partial(gaussians, 10**7, 3, 8, dtype="float64"), 8, "full"),
    "gmm-patches": _with_gpu(_mixture, partial(patches, 500_000), 32, "full"),
    "gmm-diag": _with_gpu(_mixture, partial(patches, 2_000_000), 128, "diag"),
    "threads": _with_gpu(_threads, 400_000, 128, 256),
}
