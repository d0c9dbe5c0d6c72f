"""A fitted model's answers for a few rows at a time, beside a search of faiss's flat index."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import kmeans_peers as peers
from benchmarks.timing import Row, Timed, timed
from fastcluster_engine import KMeans

_BURST_SECONDS = 0.02
"""Calls are timed in bursts of about this long, since one may take only microseconds."""


def _each(call: Callable[[], Any]) -> Timed:
    call()
    start = time.perf_counter()
    call()
    count = int(_BURST_SECONDS / (time.perf_counter() - start)) + 1
    burst = timed(lambda: [call() for _ in range(count)][-1], enough=0.3)
    return Timed(burst.seconds / count, burst.result)


def race(d: int, k: int, n: int, nearest: int | None = None) -> Row:
    import faiss

    rng = np.random.default_rng(0)
    centres = rng.standard_normal((k, d), np.float32)
    X = centres[rng.integers(k, size=n)] + rng.standard_normal((n, d), np.float32)
    model, index = KMeans.from_centers(centres), faiss.IndexFlatL2(d)
    index.add(centres)
    ours = _each(partial(model.assign, X, nearest) if nearest else partial(model.predict, X))
    labels = ours.result[0][:, 0] if nearest else ours.result
    assert peers.wrong_labels(X[:100], centres, labels[:100]) == 0
    search = partial(index.search, X, nearest or 1)
    seconds = {"faiss": _each(search).seconds}
    with threadpool_limits(1):
        seconds["faiss on one thread"] = _each(search).seconds
    job = f"{n:,} x {d}, k {k:,}" + f", {nearest} nearest" * bool(nearest)
    return Row(job, ours.seconds, seconds, 1, "exact")


JOBS = {
    **{f"one-{d}-{k}": partial(race, d, k, 1) for d in (32, 384, 768) for k in (4096, 65_536)},
    **{f"rows-{n}": partial(race, 384, 4096, n) for n in (10, 100, 1000, 10_000)},
    **{f"nearest-{n}": partial(race, 384, 4096, n, 8) for n in (1, 100, 10_000)},
}
