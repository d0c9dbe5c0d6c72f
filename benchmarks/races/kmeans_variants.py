"""Mini-batch, bisecting, refining and choosing k. Times and inertias are means over seeds."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn import cluster

import fastcluster_engine as ours
from benchmarks.kmeans_peers import estimators
from benchmarks.timing import Row, timed
from benchmarks.workloads import gaussians, patches, pixels

_SEEDS = 5


def _over_seeds(make: Callable[..., Any], X: np.ndarray) -> tuple[float, float]:
    timed(lambda: make(random_state=0).fit(X[:2000]))
    start = time.perf_counter()
    inertias = [make(random_state=seed).fit(X).inertia_ for seed in range(_SEEDS)]
    return (time.perf_counter() - start) / _SEEDS, float(np.mean(inertias))


def _race(job: str, X: np.ndarray, mine: Callable[..., Any], **peers: Callable[..., Any]) -> Row:
    mine(random_state=0, backend="cpu").fit(X)
    seconds, inertia = _over_seeds(partial(mine, backend="cpu"), X)
    results = {name.replace("_", "-"): _over_seeds(make, X) for name, make in peers.items()}
    share = inertia / min(result[1] for result in results.values())
    assert share < 1.05
    times = {name: result[0] for name, result in results.items()}
    return Row(job, seconds, times, 4, f"inertia {share:.4f} of the peer's", f"inertia {share:.3f}")


def _namesake(name: str, rows: str) -> Row:
    X = patches(200_000) if rows == "patches" else gaussians(200_000, 64, 256)
    mine, peer = (partial(getattr(home, name), 256) for home in (ours, cluster))
    return _race(f"{name}, {rows}, 200k x 64, k 256", X, mine, scikit_learn=peer)


def _refine(rows: str, make: Callable[[], np.ndarray], k: int) -> Row:
    from bkmeans import BKMeans

    X, mine = make(), partial(ours.KMeans, k, refine=True)
    job = f"refine, {rows}, {len(X) // 1000}k x {X.shape[1]}, k {k}"
    return _race(job, X, mine, bkmeans=partial(BKMeans, n_clusters=k))


def choosing() -> Row:
    X, ks = gaussians(1_000_000, 16, 10), range(1, 21)
    mine = timed(partial(ours.choose_k, X, ks, rng=0, backend="cpu"))
    assert mine.result.k == 10
    peers = {}
    for name, kind in estimators().items():
        fits = [kind(k, random_state=0).fit for k in ks]
        run = timed(lambda fits=fits: [fit(X) for fit in fits], 0, partial(fits[-1], X[:2000]))
        peers[f"{name}'s plain fits"] = run.seconds
    return Row("choose_k, 1 to 20, 1M x 16", mine.seconds, peers, 1, "the true k")


JOBS = {
    "minibatch": partial(_namesake, "MiniBatchKMeans", "patches"),
    "minibatch_blobs": partial(_namesake, "MiniBatchKMeans", "blobs"),
    "bisecting": partial(_namesake, "BisectingKMeans", "patches"),
    "bisecting_blobs": partial(_namesake, "BisectingKMeans", "blobs"),
    "refine_small": partial(_refine, "blobs", partial(gaussians, 7_500, 2, 50, 20, "float64"), 50),
    "refine_pixels": partial(_refine, "pixels", partial(pixels, 50_000), 64),
    "refine_blobs": partial(_refine, "blobs", partial(gaussians, 50_000, 16, 100), 100),
    "choosing": choosing,
}
