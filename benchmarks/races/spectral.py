"""Spectral clustering, beside scikit-learn with pyamg and with ARPACK."""

import warnings
from functools import partial
from typing import Any

import numpy as np
from sklearn import cluster, datasets

from benchmarks.timing import Row, timed
from benchmarks.workloads import gaussians, patches
from fastcluster_engine import SpectralClustering

_NEIGHBOURS = {"affinity": "nearest_neighbors"}
_LUCK = 1.1
"""The most by which another start of k-means may raise the cut."""


def normalised_cut(model: Any) -> float:
    """The share of each cluster's affinity that leaves it, summed."""
    members = np.eye(model.labels_.max() + 1)[model.labels_]
    between = members.T @ (model.affinity_matrix_ @ members)
    return float((1 - between.diagonal() / between.sum(axis=1)).sum())


def _race(name: str, X: np.ndarray, k: int, target: float, *solvers: str, **options: Any) -> Row:
    ours = timed(partial(SpectralClustering(k, random_state=0, **options).fit, X))
    peers, cuts = {}, []
    for solver in solvers:
        model = cluster.SpectralClustering(k, eigen_solver=solver, random_state=0, n_jobs=-1)
        with warnings.catch_warnings(action="ignore"):
            fit = model.set_params(**options).fit
            peer = timed(partial(fit, X), warm_up=partial(fit, X[:1000]))
        peers[f"scikit-learn, {solver}"] = peer.seconds
        cuts.append(normalised_cut(peer.result))
    cut = normalised_cut(ours.result)
    assert cut <= _LUCK * min(cuts), (cut, cuts)
    return Row(
        name, ours.seconds, peers, target, f"normalised cut {cut:.4g}, theirs {min(cuts):.4g}"
    )


def _moons(n: int) -> np.ndarray:
    return datasets.make_moons(n, noise=0.12, random_state=0)[0]


JOBS = {
    "patches": lambda: _race("50k patches, k 20", patches(50_000), 20, 5, "amg", **_NEIGHBOURS),
    "moons": lambda: _race(
        "300k moons, k 2", _moons(300_000), 2, 1, "amg", "arpack", **_NEIGHBOURS
    ),
    "rbf": lambda: _race("rbf, 8k x 8, k 10", gaussians(8_000, 8, 10), 10, 1, "arpack", gamma=0.1),
}
