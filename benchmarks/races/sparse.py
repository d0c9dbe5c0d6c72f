"""k-means on sparse rows, beside scikit-learn."""

from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import cluster
from sklearn.feature_extraction.text import TfidfTransformer

import fastcluster_engine
from benchmarks.timing import Row, timed

_TOPICS, _SEEDS = 50, 3


def documents(n: int, d: int, words: int) -> sparse.csr_array:
    """TF-IDF rows of about `words` words each, of which a third follow the row's topic."""
    rng = np.random.default_rng(0)
    owners = np.arange(n, dtype=np.int32).repeat(1 + rng.geometric(1 / words, n))
    ranks = (20 * (d / 20 + 1) ** rng.random(len(owners)) - 20).astype(np.int64)  # Zipf's law.
    topics = rng.integers(d, size=_TOPICS)[rng.integers(_TOPICS, size=n)]
    ranks += topics[owners] * (rng.random(len(owners)) < 1 / 3)
    columns = rng.permutation(d).astype(np.int32)[ranks % d]
    counts = sparse.csr_array((np.ones(len(owners), np.float32), (owners, columns)), (n, d))
    return sparse.csr_array(TfidfTransformer().fit_transform(counts))


def categories(n: int, fields: int, levels: int) -> sparse.csr_array:
    """One-hot float64 rows."""
    rng = np.random.default_rng(0)
    codes = (levels * rng.random((n, fields)) ** 3).astype(np.int32)
    columns = codes + np.arange(fields, dtype=np.int32) * levels
    starts = np.arange(n + 1, dtype=np.int32) * fields
    return sparse.csr_array((np.ones(codes.size), columns.ravel(), starts), (n, fields * levels))


WORKLOADS = {
    "articles": (partial(documents, 50_000, 50_000, 100), 100),
    "newsgroups": (partial(documents, 11_000, 130_000, 200), 20),
    "titles": (partial(documents, 500_000, 30_000, 10), 16),
    "hashed": (partial(documents, 50_000, 2**20, 100), 8),
    "one-hot": (partial(categories, 500_000, 12, 80), 32),
}


def race(name: str, kind: str, default: bool, **options: Any) -> Row:
    """A fit of the class that both libraries call `kind`, or else 20 iterations.

    The seed decides how long a fit runs, so times and inertias are means over a few.
    """
    make, k = WORKLOADS[name]
    X = make()
    if not default:
        options = {"init": X[:k].toarray(), "max_iter": 20, "tol": 0}

    def mean(make: Any) -> list[float]:
        fits = [
            make(k, random_state=seed, **options).fit for seed in range(_SEEDS if default else 1)
        ]
        runs = [timed(partial(fit, X), 0.3, partial(fit, X[:1000])) for fit in fits]
        return np.mean([(run.seconds, run.result.inertia_) for run in runs], axis=0).tolist()

    ours = mean(partial(getattr(fastcluster_engine, kind), backend="cpu"))
    theirs = mean(getattr(cluster, kind))
    ratio = ours[1] / theirs[1]
    assert ratio < 1.01
    what = kind + " with tol=0" * bool(options) if default else "20 iterations"
    job = f"{name} {X.shape[0]:,} x {X.shape[1]:,}, k {k}, {what}"
    return Row(job, ours[0], {"scikit-learn": theirs[0]}, 2, f"inertia {ratio:.4f}x")


JOBS = {name: partial(race, name, "KMeans", False) for name in WORKLOADS} | {
    f"{name}-{kind}": partial(race, name, kind, True)
    for kind in ("KMeans", "MiniBatchKMeans", "BisectingKMeans")
    for name in ("newsgroups", "titles", "one-hot")
}
JOBS["newsgroups-converged"] = partial(race, "newsgroups", "BisectingKMeans", True, tol=0)
