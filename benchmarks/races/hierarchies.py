"""Hierarchies, beside fastcluster, quitefastmst, genieclust, scikit-learn, and SciPy's `pdist`."""

from functools import partial

import numpy as np
from scipy.spatial.distance import cdist, pdist

from benchmarks.timing import Row, timed
from benchmarks.workloads import gaussians, uniform
from fastcluster_engine import (
    AgglomerativeClustering,
    DivisiveClustering,
    available_backends,
    linkage,
)

_METHODS = ("single", "complete", "average", "weighted", "centroid", "median", "ward")
_H100_BUDGET = 0.15
"""Seconds allowed for the GPU job."""


def _blobs(n: int = 20_000) -> np.ndarray:
    return gaussians(n, 32, 20, dtype="float64")


def _same_tree(ours: np.ndarray, theirs: np.ndarray) -> str:
    np.testing.assert_array_equal(ours[:, [0, 1, 3]], theirs[:, [0, 1, 3]])
    np.testing.assert_allclose(ours[:, 2], theirs[:, 2], 1e-9)
    return "same tree"


def _bottom_up(method: str, target: float) -> Row:
    import fastcluster

    X = _blobs()
    ours, peer = (timed(partial(run, X, method)) for run in (linkage, fastcluster.linkage))
    peers = {"fastcluster": peer.seconds}
    if method == "ward":
        peers["its linkage_vector"] = timed(lambda: fastcluster.linkage_vector(X, method)).seconds
    check = _same_tree(ours.result, peer.result)
    return Row(f"{method}, 20k x 32", ours.seconds, peers, target, check)


def _worst_method_on_distances() -> Row:
    """The method with the lowest ratio, on a condensed matrix."""
    import fastcluster

    X, rows = pdist(gaussians(7000, 3, 5, dtype="float64")), []
    for method in _METHODS:
        ours, peer = (
            timed(partial(run, X, method), 0.05) for run in (linkage, fastcluster.linkage)
        )
        name, check = f"the worst method ({method})", _same_tree(ours.result, peer.result)
        peers = {"fastcluster": peer.seconds}
        rows.append(Row(f"{name}, 7,000 rows, condensed", ours.seconds, peers, 1, check))
    return min(rows, key=lambda row: row.ratio)


def _single(name: str, X: np.ndarray, target: float) -> Row:
    import quitefastmst

    ours, peer = timed(lambda: linkage(X)), timed(lambda: quitefastmst.mst_euclid(X))
    np.testing.assert_allclose(ours.result[:, 2], peer.result[0], 1e-9)
    return Row(
        f"single, {name}", ours.seconds, {"quitefastmst": peer.seconds}, target, "same heights"
    )


def _genie(name: str, X: np.ndarray, target: float) -> Row:
    from genieclust import Genie

    ours = timed(lambda: AgglomerativeClustering(20, linkage="genie").fit_predict(X))
    peer = timed(lambda: Genie(20).fit_predict(X))
    np.testing.assert_equal(len(np.unique(20 * ours.result + peer.result)), 20)
    return Row(f"genie, {name}", ours.seconds, {"genieclust": peer.seconds}, target, "same labels")


def _ward_on_a_photograph() -> Row:
    from skimage.data import astronaut
    from sklearn import cluster
    from sklearn.feature_extraction.image import grid_to_graph

    X, grid = astronaut().reshape(-1, 3), grid_to_graph(512, 512)
    ours = timed(lambda: AgglomerativeClustering(30, connectivity=grid).fit(X))
    peer = timed(
        lambda: cluster.AgglomerativeClustering(30, connectivity=grid).fit(X), warm_up=lambda: None
    )
    np.testing.assert_array_equal(ours.result.children_, peer.result.children_)
    peers = {"scikit-learn": peer.seconds}
    return Row("ward, grid of a 512 x 512 photograph", ours.seconds, peers, 20, "same tree")


def divide_by_pdist(X: np.ndarray, k: int) -> np.ndarray:
    def measured(members: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        if len(members) == 1:
            return 0.0, members, members
        distances = pdist(X[members])
        at, ends = distances.argmax(), np.cumsum(np.arange(len(members) - 1, 0, -1))
        first = np.searchsorted(ends, at, side="right")
        return distances[at], members[[first, len(members) + at - ends[first]]], members

    clusters, labels = [measured(np.arange(len(X)))], np.empty(len(X), int)
    while len(clusters) < k:
        _, founders, members = clusters.pop(np.argmax([cluster[0] for cluster in clusters]))
        sides = cdist(X[members], X[founders]).argmin(axis=1)
        clusters += [measured(members[sides == side]) for side in (0, 1)]
    for label, (*_, members) in enumerate(sorted(clusters, key=lambda cluster: cluster[2][0])):
        labels[members] = label
    return labels


def _divisive() -> Row:
    X = _blobs()
    ours = timed(lambda: DivisiveClustering(50).fit_predict(X))
    peer = timed(lambda: divide_by_pdist(X, 50))
    np.testing.assert_array_equal(ours.result, peer.result)
    peers = {"pdist at each split": peer.seconds}
    return Row("diameter, 20k x 32, 50 clusters", ours.seconds, peers, 20, "same labels")


def _ward_on_gpu() -> Row | None:
    if "cuda" not in available_backends():
        return None
    X = _blobs(100_000)
    ours, cpu = (timed(partial(linkage, X, "ward", backend=name)) for name in ("cuda", "cpu"))
    check = f"{_same_tree(ours.result, cpu.result)} as cpu, which took {cpu.seconds:.3g} s"
    return Row(
        "ward on cuda, 100k x 32", ours.seconds, {"budget on an H100": _H100_BUDGET}, 1, check
    )


JOBS = {
    "ward": partial(_bottom_up, "ward", 20),
    "average": partial(_bottom_up, "average", 8),
    "complete": partial(_bottom_up, "complete", 8),
    "single": lambda: _single("20k x 32", _blobs(), 4),
    "plane": lambda: _single("1M x 2", uniform(1_000_000, 2).astype(np.float64), 1.5),
    "genie": lambda: _genie("20k x 32", _blobs(), 4),
    "genie-plane": lambda: _genie("1M x 2", np.random.default_rng(0).random((10**6, 2)), 1.5),
    "photograph": _ward_on_a_photograph,
    "diameter": _divisive,
    "condensed": _worst_method_on_distances,
    "gpu": _ward_on_gpu,
}
