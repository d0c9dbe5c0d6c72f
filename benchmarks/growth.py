"""Time and peak memory at a usual n and at ten times that, beside what the algorithm predicts.

    python -m benchmarks.growth [WORD ...]

Runs the cases whose names hold any of the words. Memory is what the process gains beyond its input,
as Linux counts it. Iterations are fixed where they can be, and a command's start-up is left out.
"""

import ctypes
import gc
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import chdir
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from matplotlib.figure import Figure

import fastcluster_engine as ours
from benchmarks.races.cli import write_table
from benchmarks.sweep.graphs import radius
from benchmarks.timing import timed
from benchmarks.workloads import gaussians
from fastcluster_engine.cli.app import run

CONSTANT, LINEAR, N_LOG_N, QUADRATIC = 1, 10, 12, 100
"""Growth at ten times the rows."""
_K, _ENOUGH = 16, 0.1
_LEEWAY = 1.5
"""The smaller input may fit in a cache, and the larger not."""
_NOISE = 8
"""Megabytes that allocators keep or give back as they please."""

Job = Callable[[], Any]


@dataclass(frozen=True)
class Case:
    name: str
    job: Callable[[np.ndarray], Job]
    """Given the rows, it gets ready what is to be measured."""
    n: int = 200_000
    time: int = LINEAR
    memory: int = LINEAR
    d: int = 16


def _call(function: Callable[..., Any], *given: Any, **options: Any) -> Callable[..., Job]:
    return lambda X: partial(function, X, *given, **options)


def _fitted(model: Any, method: str, X: np.ndarray) -> Job:
    return partial(getattr(model.fit(X[:2000]), method), X)


def _scored(name: str, external: bool, X: np.ndarray) -> Job:
    labels, others = np.random.default_rng(0).integers(_K, size=(2, len(X)))
    return partial(getattr(ours.metrics, name), others if external else X, labels)


def _command(name: str, suffix: str, options: str, X: np.ndarray) -> Job:
    def quietly(line: str) -> None:
        assert run([*line.split(), "--quiet"]) == 0

    if not (data := Path(f"{len(X)}.{suffix}")).exists():
        write_table(data, X.astype(float))
    if name == "predict":
        quietly(f"kmeans {data} -k {_K} --standardize --fit-sample 2000 --save model.npz")
        name += " model.npz"
    return partial(quietly, f"{name} {data} {options}")


def _connected(linkage: str, X: np.ndarray) -> Job:
    graph = ours.kneighbors_graph(X, 10)
    return partial(ours.AgglomerativeClustering(_K, linkage=linkage, connectivity=graph).fit, X)


def _within(X: np.ndarray) -> Job:
    search = ours.NearestNeighbors(radius=radius(X, 15))
    return lambda: search.fit(X).radius_neighbors_graph()


def _from_file(model: Any, X: np.ndarray) -> Job:
    np.save("rows.npy", X)
    return lambda: model.fit(ours.scan("rows.npy", cache=False))


def _saved(X: np.ndarray) -> Job:
    model = ours.AgglomerativeClustering(_K, linkage="single").fit(X)
    return lambda: (ours.save(model, "tree.npz"), ours.load("tree.npz"))


def _drawn(X: np.ndarray) -> Job:
    tree = ours.linkage(X)
    return lambda: ours.plot_dendrogram(tree, _K, ax=Figure().subplots())


def _kmeans_cases(seeded: dict[str, Any], fixed: dict[str, Any]) -> Iterator[Case]:
    def balanced(X: np.ndarray) -> Any:
        return ours.KMeans(_K, size_max=len(X) // (_K - 1), **fixed).fit(X)

    def batch(X: np.ndarray) -> Any:
        return ours.kmeans_batch(X.reshape(-1, 1000, X.shape[1]), _K, 10, 0, tol=0)

    yield Case("KMeans, size limits: fit", _call(balanced), 20_000, N_LOG_N)
    yield Case("KMeans, max_samples: fit", _call(ours.KMeans(_K, max_samples=5000, **fixed).fit))
    yield Case("KMeans, from a file: fit", partial(_from_file, ours.KMeans(_K, **fixed)))
    yield Case(
        "MiniBatchKMeans: partial_fit", _call(ours.MiniBatchKMeans(_K, **seeded).partial_fit)
    )
    yield Case("k_means", _call(ours.k_means, _K, **fixed))
    yield Case("kmeans_batch", _call(batch))
    yield Case("hierarchical_centers", _call(ours.hierarchical_centers, 1024, 0))


def cases() -> Iterator[Case]:
    seeded, fixed = {"random_state": 0}, {"random_state": 0, "max_iter": 10, "tol": 0}
    models = {
        "KMeans": (ours.KMeans(_K, **fixed), "predict transform score assign exemplars"),
        "KMeans, trim": (ours.KMeans(_K, trim=0.01, **fixed), ""),
        "KMeans, refine": (ours.KMeans(_K, refine=True, **fixed), ""),
        "MiniBatchKMeans": (ours.MiniBatchKMeans(_K, **seeded), ""),
        "BisectingKMeans": (ours.BisectingKMeans(_K, **fixed), "predict"),
        "GaussianMixture": (ours.GaussianMixture(_K, **fixed), "predict_proba score_samples"),
        "GaussianMixture, diag": (ours.GaussianMixture(_K, covariance_type="diag", **fixed), ""),
    }
    for name, (model, methods) in models.items():
        yield Case(f"{name}: fit", _call(model.fit))
        for method in methods.split():  # These are bound by memory, so no cache must hold the rows.
            yield Case(f"{name}: {method}", partial(_fitted, model, method), 800_000)
    yield from _kmeans_cases(seeded, fixed)
    yield Case("PCA: partial_fit", _call(ours.PCA(4).partial_fit), memory=CONSTANT)
    yield Case("PCA: score_samples", partial(_fitted, ours.PCA(4), "score_samples"))
    yield Case("PCA: inverse_transform", partial(_fitted, ours.PCA(16), "inverse_transform"))
    yield Case("PCA: fit", _call(ours.PCA(4).fit), memory=CONSTANT)
    yield Case("PCA: transform", partial(_fitted, ours.PCA(4), "transform"))
    yield Case("kmeans_plusplus", _call(ours.kmeans_plusplus, _K, **seeded))
    yield Case("choose_k", _call(ours.choose_k, range(1, 9), rng=0), 100_000)
    yield Case("choose_k, gmm", _call(ours.choose_k, range(1, 5), model="gmm", rng=0), 30_000)

    for method in ("ward", "single", "centroid", "median", "average", "complete", "weighted"):
        memory = QUADRATIC if method in ("average", "complete", "weighted") else LINEAR
        fit = ours.AgglomerativeClustering(_K, linkage=method).fit
        yield Case(f"AgglomerativeClustering, {method}", _call(fit), 2000, QUADRATIC, memory)
    yield Case("linkage, single in the plane", _call(ours.linkage), 100_000, N_LOG_N, d=2)
    for method, memory in ("diameter", LINEAR), ("diana", QUADRATIC):
        fit = ours.DivisiveClustering(_K, method=method).fit
        yield Case(f"DivisiveClustering, {method}", _call(fit), 2000, QUADRATIC, memory)
    for linkage in ("ward", "average", "single"):
        name = f"AgglomerativeClustering, {linkage} with connectivity"
        yield Case(name, partial(_connected, linkage), 30_000, N_LOG_N, d=2)
    for model in (
        ours.AgglomerativeClustering(_K),
        ours.DivisiveClustering(_K),
        ours.DBSCAN(4.0),
        ours.HDBSCAN(15),
        ours.SpectralClustering(_K, affinity="nearest_neighbors", **seeded),
    ):
        yield Case(f"{type(model).__name__}: predict", partial(_fitted, model, "predict"), 50_000)
    yield Case("save and load", _saved, 100_000, d=2)
    yield Case("plot_dendrogram", _drawn, 100_000, d=2)
    yield Case("DBSCAN, from a file", partial(_from_file, ours.DBSCAN(0.02)), 600_000, N_LOG_N, d=2)
    yield Case("radius_neighbors_graph: 2 columns", _within, 100_000, N_LOG_N, d=2)
    yield Case("radius_neighbors_graph: 16 columns", _within, 10_000, QUADRATIC)

    def neighbours(X: np.ndarray) -> Any:
        return ours.NearestNeighbors(n_neighbors=15).fit(X).kneighbors()

    genie = ours.AgglomerativeClustering(_K, linkage="genie").fit
    spectral = ours.SpectralClustering(_K, affinity="nearest_neighbors", **seeded).fit
    for name, job, eps in (
        ("NearestNeighbors", neighbours, None),
        ("kneighbors_graph", partial(ours.kneighbors_graph, n_neighbors=15), None),
        ("KNeighborsTransformer", ours.KNeighborsTransformer().fit_transform, None),
        ("DBSCAN", ours.DBSCAN, (0.05, 3.0)),
        ("DBSCAN, eps reaching all rows", ours.DBSCAN, (99.0, 99.0)),
        ("HDBSCAN", ours.HDBSCAN(15).fit, None),
        ("Genie", genie, None),
        ("SpectralClustering", spectral, None),
    ):
        narrow, wide = (job, job) if eps is None else (job(value).fit for value in eps)
        yield Case(f"{name}: 2 columns", _call(narrow), 100_000, N_LOG_N, d=2)
        yield Case(f"{name}: 16 columns", _call(wide), 10_000, QUADRATIC)

    for name in ours.metrics.__all__:
        external = getattr(ours.metrics, name).__module__.endswith(".external")
        sizes = (4000, QUADRATIC) if "silhouette" in name else (500_000 if external else 200_000,)
        yield Case(
            f"metrics.{name}", partial(_scored, name, external), *sizes, d=1 if external else 16
        )

    ten = "--max-iter 10 --tol 0 -o out.csv"
    for name, suffix, options, *sizes in (
        ("kmeans", "csv", f"-k {_K} {ten}", 100_000),
        ("kmeans", "parquet", f"-k {_K} --standardize --missing median {ten}", 100_000),
        ("gmm", "parquet", f"-k 4 {ten}", 100_000),
        ("pca", "parquet", "-n 4 -o out.csv", 100_000),
        ("choose-k", "parquet", "--max-k 8 -o out.csv", 100_000),
        ("predict", "parquet", "-o out.csv", 100_000),
        ("evaluate", "parquet", "--labels region", 100_000),
        ("hierarchy", "csv", f"-k {_K} -o out.csv", 3000, QUADRATIC),
        ("dbscan", "csv", "--eps 3 -o out.csv", 10_000, QUADRATIC),
        ("hdbscan", "csv", "-o out.csv", 5000, QUADRATIC),
        ("spectral", "csv", f"-k {_K} -o out.csv", 5000, QUADRATIC),
        *(
            ("kmeans", suffix, f"-k {_K} {ten}", 30_000)
            for suffix in ("csv.gz", "feather", "jsonl", "npy")
        ),
        ("kmeans", "xlsx", f"-k {_K} {ten}", 3000),
    ):
        yield Case(f"command {name}, {suffix}", partial(_command, name, suffix, options), *sizes)


def _status(field: str) -> float:
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) / 1e3


def _peak(job: Job) -> float:
    """The most megabytes that the process gains during the job."""
    gc.collect()
    pa.default_memory_pool().release_unused()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = _status("VmRSS")
    job()
    return _status("VmHWM") - before


@lru_cache(maxsize=2)
def _rows(n: int, d: int) -> np.ndarray:
    return gaussians(n, d, _K, 1.0)


def _measured(case: Case) -> str:
    seconds, peaks = [], []
    for n in case.n, 10 * case.n:
        job = case.job(_rows(n, case.d))
        if n == case.n:
            job()  # It compiles.
        seconds.append(timed(job, _ENOUGH, lambda job=job: peaks.append(_peak(job))).seconds)
    longer, larger = seconds[1] / seconds[0], max(peaks[1], _NOISE) / max(peaks[0], _NOISE)
    cells = [
        *(case.name, f"{case.n:,} x {case.d}", "{:.3g}, {:.3g}".format(*seconds)),
        f"{longer:.1f} ({case.time})" + " (miss)" * (longer > _LEEWAY * case.time),
        "{:.0f}, {:.0f}".format(*peaks),
        f"{larger:.1f} ({case.memory})" + " (miss)" * (larger > _LEEWAY * case.memory),
    ]
    return f"| {' | '.join(cells)} |"


def main(words: list[str]) -> None:
    warnings.simplefilter("ignore")
    print("| case | rows | seconds | growth (predicted) | MB | growth (predicted) |")
    print("| --- " * 6 + "|")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for case in cases():
            if not words or any(word in case.name for word in words):
                print(_measured(case), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
