"""The GPU peers that are installed, set to do the same work as ours, and the card's ceilings.

Arrays come in and go out as CuPy's, and every job has finished on the device when it returns.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from benchmarks.kmeans_peers import ITERATIONS
from benchmarks.timing import timed

Jobs = dict[str, Callable[[], Any]]
_SCORES = 2**28
"""Distances that the plain loop holds at a time."""


def waited(job: Callable[[], Any]) -> Callable[[], Any]:
    def run() -> Any:
        result = job()
        import_module("cupy").cuda.Device().synchronize()
        return result

    return run


def gpu_torch() -> Any:
    """PyTorch, if it is installed with CUDA."""
    torch = find_spec("torch") and import_module("torch")
    return torch if torch and torch.cuda.is_available() else None


@dataclass(frozen=True)
class Ceilings:
    """Measured rates, in bytes and operations a second."""

    memory: float
    link: float
    half: float
    single: float


@cache
def ceilings() -> Ceilings:
    import cupy

    def rate(amount: float, job: Callable[[], Any]) -> float:
        return amount / timed(waited(job), 0.1).seconds

    size, side = 2**28, 8192
    source, target = cupy.ones(size, np.uint8), cupy.empty(size, np.uint8)
    pinned = np.frombuffer(cupy.cuda.alloc_pinned_memory(size), np.uint8, size)
    singles = cupy.asarray(np.random.default_rng(0).standard_normal((side, side), np.float32))
    halves = singles.astype(np.float16)
    return Ceilings(
        rate(20 * size, lambda: [cupy.copyto(target, source) for _ in range(10)]),
        rate(size, lambda: target.set(pinned)),
        rate(2 * side**3, lambda: halves @ halves),
        rate(2 * side**3, lambda: singles @ singles),
    )


def plain_loop(torch: Any, x: Any, centres: Any) -> Any:
    """Lloyd's algorithm as one would write it in PyTorch."""
    for _ in range(ITERATIONS):
        halves = (centres * centres).sum(1) / 2
        parts = x.split(max(1, _SCORES // len(centres)))
        labels = torch.cat([halves.addmm(part, centres.T, alpha=-1).argmin(1) for part in parts])
        sums = torch.zeros_like(centres, dtype=torch.float32).index_add_(0, labels, x.float())
        counts = labels.bincount(minlength=len(centres))[:, None]
        centres = torch.where(counts > 0, (sums / counts).to(x.dtype), centres)
    return centres


def kmeans_jobs(X: Any, start: np.ndarray) -> Jobs:
    """Twenty iterations from `start`."""
    jobs: Jobs = {}
    (n, d), k = X.shape, len(start)
    if torch := gpu_torch():
        x, first = torch.from_dlpack(X), torch.from_numpy(start).cuda()
        jobs["PyTorch"] = lambda: plain_loop(torch, x, first)

        def flash(backend: str) -> Any:
            options = {"max_iters": ITERATIONS, "tol": 0.0, "init_centroids": first.clone()}
            return import_module("flashlib").flash_kmeans(x, k, backend=backend, **options)

        # Its CuTe kernel is the faster one for many wide centres, but needs CUTLASS.
        if find_spec("flashlib"):
            jobs["FlashLib"] = lambda: flash("triton")
            if find_spec("cutlass"):
                jobs["FlashLib CuTe"] = lambda: flash("cutedsl")
    if X.dtype == np.float32 and find_spec("cuml"):
        kind = import_module("cuml.cluster").KMeans
        options = {"init": start, "n_init": 1, "max_iter": ITERATIONS, "tol": 0}
        jobs["cuML"] = lambda: kind(n_clusters=k, **options).fit(X)
    if X.dtype == np.float32 and find_spec("faiss") and import_module("faiss").get_num_gpus():
        kind_of_faiss, rows = import_module("faiss").Kmeans, X.get()  # It takes host rows only.
        whole = {"max_points_per_centroid": n, "min_points_per_centroid": 1}
        jobs["faiss"] = lambda: kind_of_faiss(d, k, niter=ITERATIONS, gpu=1, **whole).train(
            rows, init_centroids=start
        )
    return jobs


def mixture_jobs(X: Any, means: np.ndarray, kind: str, iterations: int) -> Jobs:
    """EM from `means`."""
    if not ((torch := gpu_torch()) and find_spec("torchgmm")):
        return {}
    x = torch.from_dlpack(X)
    quiet = dict.fromkeys(("enable_progress_bar", "logger", "enable_checkpointing"), False)
    precision = 8 * X.itemsize
    trainer = {"max_epochs": iterations, "accelerator": "gpu", "devices": 1, "precision": precision}
    return {
        "torchgmm": lambda: (
            import_module("torchgmm.bayes")
            .GaussianMixture(
                len(means),
                covariance_type=kind,
                init_means=torch.from_numpy(means),
                convergence_tolerance=0,
                batch_size=min(len(X), 2**30 // means.size),
                trainer_params=trainer | quiet,
            )
            .fit(x)
        )
    }


def pca_jobs(X: Any, components: int) -> Jobs:
    if not (torch := gpu_torch()):
        return {}
    x = torch.from_dlpack(X)
    jobs: Jobs = {"pca_lowrank": lambda: torch.pca_lowrank(x, components)}
    if find_spec("flashlib"):
        jobs["FlashLib"] = lambda: import_module("flashlib").flash_pca(x - x.mean(0), components)
    return jobs
