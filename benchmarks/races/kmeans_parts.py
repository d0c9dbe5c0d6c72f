"""Seeding alone, scaling with threads, and starting up."""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial

from sklearn import cluster

from benchmarks import kmeans_peers as peers
from benchmarks.timing import Row, timed
from benchmarks.workloads import KMEANS, patches
from fastcluster_engine import KMeans, kmeans_plusplus
from fastcluster_engine.kernels.runtime.pool import default_threads

_FIT = """from fastcluster_engine import KMeans
import numpy as np
KMeans({}).fit(np.random.default_rng(0).random({}, np.float32))"""


def seeding() -> Row:
    X = patches(200_000)
    ours, theirs = (
        timed(partial(seed, X, 256, random_state=0))
        for seed in (partial(kmeans_plusplus, backend="cpu"), cluster.kmeans_plusplus)
    )
    share = peers.inertia(X, ours.result[0]) / peers.inertia(X, theirs.result[0])
    check = f"inertia {share:.3f} of scikit-learn's"
    job, seconds = "k-means++, 200k x 64, k 256", {"scikit-learn": theirs.seconds}
    return Row(job, ours.seconds, seconds, 10, check, f"inertia {share:.3f}")


def threads() -> Row:
    X, count = KMEANS["tokens"].rows(), default_threads()
    job = partial(peers.iterate, KMeans, X, peers.start_for(X, 1024), backend="cpu")
    many, one = timed(job), timed(partial(job, n_threads=1))
    assert (many.result.cluster_centers_ == one.result.cluster_centers_).all()
    target = 1.85 if count == 2 else 0.75 * count
    return Row(
        f"tokens, {count} threads", many.seconds, {"one thread": one.seconds}, target, "same bits"
    )


def _python(code: str, **variables: str) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", code], env=os.environ | variables, check=True)
    return time.perf_counter() - start


def first_fit() -> Row:
    with tempfile.TemporaryDirectory() as empty:
        seconds = _python(_FIT.format(256, (20_000, 128)), NUMBA_CACHE_DIR=empty)
    return Row("first fit, compiling two screens", seconds, {"limit": 15.0}, 1, "")


def later_start() -> Row:
    ours, theirs = (
        min(_python(code) for _ in range(3))
        for code in (_FIT.format(10, (2000, 8)), "import sklearn.cluster")
    )
    limit = {"importing sklearn.cluster, plus 1": theirs + 1}
    return Row("import and a small fit, later", ours, limit, 1, "")


JOBS = {job.__name__: job for job in (seeding, threads, first_fit, later_start)}
