"""Training a vector index on sentence embeddings, beside the peers' defaults."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.kmeans_peers import inertia
from benchmarks.timing import Row, timed
from benchmarks.workloads import sentences
from fastcluster_engine import KMeans, NearestNeighbors, hierarchical_centers, kmeans_batch

_ROWS, _QUERIES, _NEIGHBOURS, _SCANNED = 200_000, 5_000, 10, 0.003
_REFINING = 1
"""Exact iterations after the hierarchical start."""


@cache
def _workload() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows, queries that are not among them, and each query's nearest rows."""
    X, queries = np.split(sentences(_ROWS + _QUERIES), [_ROWS])
    return X, queries, NearestNeighbors(n_neighbors=_NEIGHBOURS).fit(X).kneighbors(queries)[1]


def quality(
    X: np.ndarray, queries: np.ndarray, truth: np.ndarray, centres: np.ndarray
) -> tuple[float, float, float]:
    """The inertia a row, recall@10 with 0.3% of the rows scanned, and faiss's imbalance factor."""
    model, k = KMeans.from_centers(centres), len(centres)
    lists = model.predict(X)
    sizes = np.bincount(lists, minlength=k)
    probed = model.assign(queries, n_nearest=min(k, int(8 * _SCANNED * k) + 8))[0]
    scanned = sizes[probed].mean(axis=0).cumsum() / len(X)
    found = (lists[truth][:, :, None] == probed[:, None]).mean(axis=(0, 1)).cumsum()
    recall = np.interp(_SCANNED, np.append(0, scanned), np.append(0, found))
    imbalance = k * np.square(sizes / len(X)).sum()
    return inertia(X, centres) / len(X), float(recall), imbalance


def _race(
    job: str, ours: Callable[[], np.ndarray], name: str, peer: Callable[[], np.ndarray], aim: float
) -> Row:
    judge = partial(quality, *_workload())
    mine, theirs = timed(ours, enough=4), timed(peer, enough=4, warm_up=tuple)
    found, other, shown = judge(mine.result), judge(theirs.result), "{:.4f}, {:.3f}, {:.2f}".format
    check = f"inertia, recall, imbalance: {shown(*found)}; the peer's {shown(*other)}"
    recall = f"recall {found[1] / other[1]:.3f}"
    return Row(job, mine.seconds, {name: theirs.seconds}, aim, check, recall)


def centres(k: int, threads: int) -> Row:
    from superkmeans import SuperKMeans

    X = _workload()[0]
    ours = partial(hierarchical_centers, X, k, 0, backend="cpu", n_threads=threads)

    def peer() -> np.ndarray:
        with threadpool_limits(threads):  # Its own option leaves BLAS's threads alone.
            return SuperKMeans(k, X.shape[1], n_threads=threads).train(X)

    return _race(f"centres alone, k {k:,}, threads {threads}", ours, "SuperKMeans", peer, 2)


def whole_fit(k: int, threads: int) -> Row:
    import faiss

    X, start = _workload()[0], {"init": "hierarchical", "random_state": 0}
    model = KMeans(k, max_iter=_REFINING, backend="cpu", n_threads=threads, **start)

    def peer() -> np.ndarray:
        with threadpool_limits(threads):
            (fitted := faiss.Kmeans(X.shape[1], k)).train(X)
        return fitted.centroids

    job = f"a fit with max_iter={_REFINING}, k {k:,}, threads {threads}"
    return _race(job, lambda: model.fit(X).cluster_centers_, "faiss", peer, 2)


def codebooks(width: int, count: int = 16, k: int = 256) -> Row:
    import faiss

    X = np.ascontiguousarray(_workload()[0][: 256 * k, :width])
    subspaces = X.reshape(len(X), count, -1).swapaxes(0, 1)

    def peer() -> np.ndarray:
        (quantiser := faiss.ProductQuantizer(width, count, 8)).train(X)
        return faiss.vector_to_array(quantiser.centroids).reshape(count, k, -1)

    mine, theirs = timed(partial(kmeans_batch, subspaces, k, 25, 0, backend="cpu")), timed(peer)
    share = mine.result.inertia.sum() / sum(map(inertia, subspaces, theirs.result))
    job = f"{count} codebooks of {k}, {width // count} columns each"
    check = f"error {share:.4f} of the peer's"
    return Row(job, mine.seconds, {"faiss": theirs.seconds}, 3, check, f"inertia {share:.3f}")


JOBS = {
    "centres-4k-serial": partial(centres, 4_096, 1),
    "centres-4k": partial(centres, 4_096, 2),
    "centres-16k": partial(centres, 16_384, 2),
    "centres-64k": partial(centres, 65_536, 2),
    "fit-serial": partial(whole_fit, 4_096, 1),
    "codebooks": partial(codebooks, 384),
    "codebooks-narrow": partial(codebooks, 128),
}
