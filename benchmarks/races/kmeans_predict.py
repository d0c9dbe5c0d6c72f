"""Labelling rows with a fitted model."""

from functools import partial

import numpy as np

from benchmarks import kmeans_peers as peers
from benchmarks.timing import Row, timed
from benchmarks.workloads import KMEANS
from fastcluster_engine import KMeans


def race(name: str) -> Row:
    import faiss

    X, k = KMEANS[name].rows(), KMEANS[name].k
    centres = peers.iterate(KMeans, X, peers.start_for(X, k)).cluster_centers_
    ours = timed(partial(KMeans.from_centers(centres, backend="cpu").predict, X))
    assert peers.wrong_labels(X, centres, ours.result) == 0
    runs = {}
    for peer, kind in peers.estimators().items():
        model = kind(k, init=centres, n_init=1, max_iter=1).fit(centres.repeat(2, axis=0))
        runs[peer] = timed(partial(model.predict, X))
    index, floats = faiss.IndexFlatL2(X.shape[1]), X.astype(np.float32, copy=False)
    index.add(centres.astype(np.float32))
    runs["faiss"] = timed(lambda: index.search(floats, 1)[1][:, 0])
    wrong = ", ".join(f"{peer} {(run.result != ours.result).sum()}" for peer, run in runs.items())
    seconds = {peer: run.seconds for peer, run in runs.items()}
    return Row(name, ours.seconds, seconds, 2, f"exact; labels that differ: {wrong}")


JOBS = {name: partial(race, name) for name in KMEANS}
