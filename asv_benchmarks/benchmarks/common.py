"""The parameters and data that the suites share."""

import os

import numpy as np

from fastcluster_engine import available_backends

BACKENDS = ["cpu", "cuda", "reference"]
THREADS = sorted({1, os.cpu_count() or 1})


def skip_unless_useful(backend: str, threads: int, work: float) -> None:
    """Skip a backend that is absent, or `reference` on more than a second's multiply-adds."""
    absent = backend not in available_backends()
    if absent or (backend != "cpu" and threads > 1) or (backend == "reference" and work > 3e8):
        raise NotImplementedError


def blobs(n: int, d: int, k: int) -> np.ndarray:
    """Float32 rows around `k` centres, made in place so that peak memory is the job's."""
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((n, d), np.float32)
    for label, centre in enumerate(rng.normal(0, 2, (k, d))):
        rows[label::k] += centre
    return rows
