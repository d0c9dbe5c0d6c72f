"""Twenty iterations of k-means from the same centres, on all rows."""

from functools import partial

from benchmarks import kmeans_peers as peers
from benchmarks.timing import Row, timed
from benchmarks.workloads import KMEANS
from fastcluster_engine import KMeans


def race(name: str) -> Row:
    X = KMEANS[name].rows()
    start = peers.start_for(X, KMEANS[name].k)
    ours = timed(lambda: peers.iterate(KMeans, X, start, backend="cpu"))
    theirs = {peer: timed(job) for peer, job in peers.iterating_peers(X, start).items()}
    model = ours.result
    share = model.inertia_ / peers.inertia(X, theirs["scikit-learn"].result)
    assert peers.wrong_labels(X, model.cluster_centers_, model.labels_) == 0
    assert share < 1.01
    seconds = {peer: run.seconds for peer, run in theirs.items()}
    check = f"exact; inertia {share:.4f} of scikit-learn's"
    return Row(name, ours.seconds, seconds, 1 if name == "small" else 3, check)


JOBS = {name: partial(race, name) for name in KMEANS}
