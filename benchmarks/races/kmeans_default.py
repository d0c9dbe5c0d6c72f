"""A default fit: seeding, then iterations until convergence."""

from functools import partial

from benchmarks import kmeans_peers as peers
from benchmarks.timing import Row, timed
from benchmarks.workloads import KMEANS
from fastcluster_engine import KMeans

_ENOUGH = 10.0
"""Seconds of the peers' time after which no further seed is raced."""
_MOST_SEEDS = 5


def race(name: str) -> Row:
    X, k = KMEANS[name].rows(), KMEANS[name].k
    kinds = {"ours": partial(KMeans, backend="cpu"), **peers.estimators()}
    seconds, inertias = dict.fromkeys(kinds, 0.0), dict.fromkeys(kinds, 0.0)
    for seed in range(_MOST_SEEDS):
        for who, kind in kinds.items():
            fit = kind(k, random_state=seed).fit
            run = timed(partial(fit, X), warm_up=partial(fit, X if who == "ours" else X[: 5 * k]))
            seconds[who] += run.seconds
            inertias[who] += peers.inertia(X, run.result.cluster_centers_)
        if seconds["scikit-learn"] > _ENOUGH:
            break
    means = {who: total / (seed + 1) for who, total in seconds.items()}
    share = inertias["ours"] / inertias["scikit-learn"]
    check = f"inertia {share:.4f} of scikit-learn's over {seed + 1} seed{'s' * (seed > 0)}"
    return Row(
        name, means.pop("ours"), means, 2 if name == "small" else 4, check, f"inertia {share:.3f}"
    )


JOBS = {name: partial(race, name) for name in KMEANS}
