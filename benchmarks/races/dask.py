"""k-means on two Dask workers of one thread, beside two threads in one process, and dask-ml."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest.mock import patch

import dask.array as da
import numpy as np
from distributed import Client, wait

from benchmarks.timing import Row, Timed, timed
from fastcluster_engine import KMeans

_WIDTH, _K, _CHUNKS, _ITERATIONS = 128, 4096, 8, 3


def uniform(n: int) -> da.Array:
    return da.random.default_rng(0).random((n, _WIDTH), "float32", chunks=(n // _CHUNKS, -1))


def title(X: da.Array) -> str:
    return f"uniform {len(X):,} x {_WIDTH}, k {_K}, {_ITERATIONS} iterations"


def fit(kind: Callable[..., Any], X: Any, **given: Any) -> Callable[[], Any]:
    """A job that fits from fixed centres, and returns the centres and the labels."""
    start = np.random.default_rng(1).random((_K, _WIDTH), np.float32)

    def job() -> tuple[np.ndarray, np.ndarray]:
        model = kind(_K, init=start, max_iter=_ITERATIONS, tol=0, **given).fit(X)
        return model.cluster_centers_, model.labels_

    return job


def on_workers(kind: Callable[..., Any], rows: da.Array) -> Timed:
    local = {"host": "127.0.0.1", "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    # Dask sets OMP_NUM_THREADS to 1 in this process too, which would hold back every later race.
    with (
        patch.dict(os.environ),
        Client(n_workers=2, threads_per_worker=1, dashboard_address=None, **local),
    ):
        wait(X := rows.persist())
        run = timed(fit(kind, X))
        return Timed(run.seconds, (run.result[0], np.asarray(run.result[1])))


def against_threads() -> Row:
    X = uniform(1_600_000)
    ours, threads = on_workers(KMeans, X), timed(fit(partial(KMeans, n_threads=2), X.compute()))
    np.testing.assert_equal(ours.result, threads.result)
    return Row(title(X), ours.seconds, {"two threads": threads.seconds}, 0.67, "the same bits")


def against_dask_ml() -> Row:
    from dask_ml import cluster

    X = uniform(400_000)
    ours, theirs = on_workers(KMeans, X), on_workers(cluster.KMeans, X)
    gap = np.median(np.abs(ours.result[0] - theirs.result[0]))
    assert gap < 1e-2
    return Row(
        title(X), ours.seconds, {"dask-ml": theirs.seconds}, 5, f"centres differ by {gap:.0e}"
    )


JOBS = {"threads": against_threads, "dask-ml": against_dask_ml}
