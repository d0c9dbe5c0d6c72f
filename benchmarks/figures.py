"""Run a fixed list of the races' jobs, and write them to docs/performance.md and its chart.

    python -m benchmarks.figures [--resume] [RACE[:JOB] ...]

It takes about a quarter of an hour on two cores. Each finished job is kept in build/figures/.
With --resume, only those that are not there yet are run; with names, only those named.
"""

import argparse
import importlib
import json
import math
import os
import platform
import re
import shutil
import sys
import textwrap
import time
import traceback
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from benchmarks import chart
from benchmarks.timing import Row
from fastcluster_engine.kernels.runtime.pool import default_threads
from fastcluster_engine.kernels.runtime.target import DESCRIPTION

_ROOT = Path(__file__).parents[1]
PAGE, CHART = _ROOT / "docs" / "performance.md", _ROOT / "docs" / "images" / "lead.svg"
_KEPT = _ROOT / "build" / "figures"
_WORKLOADS = "pixels", "blobs", "tall", "patches", "uniform", "tokens"
_BESIDE_OURSELVES = "files"
"""This table has no peers, so the chart leaves it out."""

TABLES: dict[str, dict[str, dict[str, str]]] = {
    "kmeans": {
        "k-means, 20 iterations": {f"kmeans:{name}": name for name in _WORKLOADS},
    },
    "variants": {
        "k-means, default fit": {
            "kmeans_default:blobs": "default fit, blobs",
            "kmeans_default:tall": "default fit, tall",
        },
        "k-means variants": {
            "kmeans_variants:minibatch": "mini-batch, 200k patches",
            "kmeans_variants:bisecting": "bisecting, 200k patches",
            "kmeans_variants:refine_pixels": "`refine`, 50k pixels",
        },
        "k-means, size limits": {"size_limits:tight": "size limits, 20k patches"},
        "choosing k": {"kmeans_variants:choosing": "`choose_k` to 20, 1Mx16"},
        "vector indexes": {
            "index:centres-4k": "4,096 index centres",
            "index:centres-64k": "65,536 index centres",
            "index:codebooks": "16 codebooks",
        },
    },
    "predict": {
        "k-means, predict": {
            "kmeans_predict:pixels": "pixels",
            "kmeans_predict:tokens": "tokens",
        },
        "k-means, one row": {
            "kmeans_serving:one-384-4096": "1x384, k 4,096",
            "kmeans_serving:one-768-4096": "1x768, k 4,096",
        },
    },
    "models": {
        "Gaussian mixtures": {
            "mixtures:blobs": "mixture, 200kx16, k 16",
            "mixtures:pixels": "mixture, 1M pixels, k 16",
            "mixtures:patches": "mixture, 50k patches, k 32",
        },
        "PCA": {
            "pca:tall": "PCA, tall",
            "pca:tokens": "PCA, 250k tokens",
            "pca:digits": "PCA, 20kx784",
            "pca:images": "PCA, 20kx3,072",
            "pca:patches-transform": "`PCA.transform`, patches",
        },
    },
    "hierarchies": {
        "hierarchies": {
            "hierarchies:ward": "Ward, 20kx32",
            "hierarchies:average": "average, 20kx32",
            "hierarchies:plane": "single, 1Mx2",
            "hierarchies:genie": "Genie, 20kx32",
            "hierarchies:photograph": "Ward on a 512x512 grid",
            "hierarchies:diameter": "divisive, 20kx32",
        },
    },
    "graphs": {
        "nearest neighbours": {
            "neighbours:tokens": "15 neighbours, 50k tokens",
            "neighbours:narrow": "15 neighbours, 1Mx3",
        },
        "DBSCAN": {
            "dbscan:1M x 2": "DBSCAN, 1Mx2",
            "dbscan:50k x 32": "DBSCAN, 50kx32",
        },
        "HDBSCAN": {
            "hdbscan:narrow": "HDBSCAN, 300kx5",
            "hdbscan:wide": "HDBSCAN, 50kx32",
        },
        "spectral clustering": {
            "spectral:patches": "spectral, 50k patches",
            "spectral:rbf": "spectral by `rbf`, 8kx8",
        },
    },
    "metrics": {
        "metrics": {
            "metrics:silhouette": "silhouette, 30kx64",
            "metrics:shuffled-float64": "the same, float64, shuffled labels",
            "metrics:ari": "adjusted Rand, 5M labels",
            "metrics:davies": "Davies-Bouldin, 1Mx16",
        },
    },
    "data": {
        "sparse rows": {
            "sparse:articles": "sparse k-means, 50kx50k",
            "sparse:titles": "sparse k-means, 500kx30k",
            "sparse:newsgroups-BisectingKMeans": "sparse bisecting, 11kx130k",
        },
        "Dask": {"dask:dask-ml": "k-means on Dask, 400kx128"},
    },
    _BESIDE_OURSELVES: {
        "files": {
            "files:patches-npy": "patches, .npy, streamed",
            "files:patches-columns": "patches, Parquet, streamed",
            "files:patches-lists-held": "patches, float16 Parquet, cached",
        },
    },
    "commands": {
        "command line": {
            "cli:kmeans-large-csv": "`kmeans`, 1Mx16 CSV",
            "cli:kmeans-wide-npy": "`kmeans`, 50kx384 .npy",
            "cli:gmm-large-parquet": "`gmm`, 100kx16 Parquet",
            "cli:hdbscan-large-csv": "`hdbscan`, 20kx16 CSV",
        },
    },
}
"""For each table of the page and each method of the chart: its jobs, and what they are called."""

_PEERS = {
    "scikit-learn": "scikit-learn",
    "oneDAL": "scikit-learn-intelex",
    "faiss": "faiss-cpu",
    "SuperKMeans": "superkmeans",
    "SciPy": "scipy",
    **{
        name: name
        for name in (
            *("bkmeans", "k-means-constrained", "fastcluster", "genieclust", "quitefastmst"),
            *("dbscan", "fast_hdbscan", "pyamg", "dask-ml", "pandas", "polars"),
        )
    },
}
"""Their names on the page, and as packages."""


def jobs(table: str) -> Iterator[tuple[str, str, str]]:
    """The method, the job and its label."""
    for method, labels in TABLES[table].items():
        yield from ((method, job, label) for job, label in labels.items())


def _file(job: str) -> Path:
    return _KEPT / f"{re.sub(r'[: ]', '_', job)}.json"


def _finished(table: str) -> list[tuple[str, str, Row]]:
    return [
        (method, label, Row(**json.loads(_file(job).read_text())))
        for method, job, label in jobs(table)
        if _file(job).exists()
    ]


def _run(job: str) -> None:
    race, _, name = job.partition(":")
    start = time.perf_counter()
    _file(job).unlink(missing_ok=True)
    try:
        row = importlib.import_module(f"benchmarks.races.{race}").JOBS[name]()
    except Exception:
        traceback.print_exc()
        return
    _file(job).write_text(json.dumps(asdict(row)))
    print(f"{job} ({time.perf_counter() - start:.0f} s) {row}", flush=True)


def _seconds(value: float) -> str:
    """Three digits, or two below a tenth."""
    return f"{value:.{max(0, (value >= 0.1) + 1 - math.floor(math.log10(value)))}f}"


def _table(name: str) -> str:
    rows = [(label, row) for _, label, row in _finished(name)]
    beside = "beside" if name == _BESIDE_OURSELVES else "fastest peer"
    lines = [["job", "ours, s", f"{beside}, s", "ratio", "quality"], ["---"] * 5]
    for label, row in rows:
        peer = f"{row.fastest} {_seconds(row.peers[row.fastest])}"
        label = re.sub(r"(?<=[\dkM])x(?=\d)", "\N{MULTIPLICATION SIGN}", label)
        lines.append([label, _seconds(row.ours), peer, chart.times(row.ratio), row.quality])
    width = 5 if any(row.quality for _, row in rows) else 4
    return "\n".join(f"| {' | '.join(cells[:width])} |" for cells in lines)


def _hardware() -> str:
    name = platform.processor() or platform.machine()
    with suppress(OSError, IndexError):
        name = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    return f"{default_threads()} cores of {name} ({DESCRIPTION})"


def _setting() -> str:
    versions = []
    for name, package in _PEERS.items():
        with suppress(PackageNotFoundError):
            versions.append(f"{name} {version(package)}")
    return textwrap.fill(
        f"The machine has {_hardware()}. The peers are {', '.join(versions)}.",
        100,
        break_on_hyphens=False,
    )


def write() -> None:
    """Each part of the page lies between `<!-- NAME -->` and `<!-- end -->`."""
    page = PAGE.read_text(encoding="utf-8")
    for name, text in ({"setting": _setting()} | {name: _table(name) for name in TABLES}).items():
        before, opening, rest = page.partition(f"<!-- {name} -->")
        page = f"{before}{opening}\n\n{text}\n\n{rest[rest.index('<!-- end -->') :]}"
    PAGE.write_text(page, encoding="utf-8")
    ratios: dict[str, list[float]] = {}
    for table in TABLES:
        for method, _, row in _finished(table) if table != _BESIDE_OURSELVES else ():
            ratios.setdefault(method, []).append(row.ratio)
    chart.draw_lead(ratios, f"On {_hardware()}.", CHART)


def main(names: list[str], resume: bool) -> None:
    every = [job for table in TABLES for _, job, _ in jobs(table)]
    wanted = [job for job in every if not names or {job, job.partition(":")[0]} & {*names}]
    if not wanted:
        sys.exit(f"The jobs are {', '.join(every)}.")
    if not names and not resume:
        shutil.rmtree(_KEPT, ignore_errors=True)
    _KEPT.mkdir(parents=True, exist_ok=True)
    for job in wanted:
        if not (resume and _file(job).exists()):
            _run(job)
    if missing := [job for job in every if not _file(job).exists()]:
        sys.exit(f"The page is unchanged. --resume runs what is missing: {', '.join(missing)}.")
    write()


if __name__ == "__main__":
    if {"OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"} & {*os.environ}:
        sys.exit("Unset OPENBLAS_CORETYPE and OPENBLAS_L2_SIZE, which can slow the peers.")
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--resume", action="store_true")
    main(**vars(parser.parse_args()))
