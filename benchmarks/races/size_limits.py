"""20 iterations of k-means within size limits, from the same start."""

from functools import partial

import numpy as np

from benchmarks.timing import Row, timed
from benchmarks.workloads import patches
from fastcluster_engine import KMeans, kmeans_plusplus

_ROWS, _K = 20_000, 50


def race(least: int, most: int) -> Row:
    from k_means_constrained import KMeansConstrained

    X = patches(_ROWS)
    start = kmeans_plusplus(X, _K, random_state=0)[0]
    same = {"size_min": least, "size_max": most, "init": start, "n_init": 1, "tol": 0}
    mine = timed(partial(KMeans(_K, max_iter=20, backend="cpu", **same).fit, X))
    warm_up = partial(KMeansConstrained(2, n_init=1, max_iter=1).fit, X[:100])
    peer = timed(partial(KMeansConstrained(_K, max_iter=20, **same).fit, X), warm_up=warm_up)
    sizes, share = np.bincount(mine.result.labels_), mine.result.inertia_ / peer.result.inertia_
    assert least <= sizes.min() <= sizes.max() <= most
    assert mine.result.n_iter_ == peer.result.n_iter_
    assert share < 1.002
    job, peers = (
        f"20k patches, k 50, sizes {least} to {most}",
        {"k-means-constrained": peer.seconds},
    )
    return Row(
        job, mine.seconds, peers, 30, f"inertia {share:.4f} of the peer's", f"inertia {share:.3f}"
    )


JOBS = {
    "equal": partial(race, 400, 400),
    "tight": partial(race, 320, 480),
    "loose": partial(race, 200, 800),
}
