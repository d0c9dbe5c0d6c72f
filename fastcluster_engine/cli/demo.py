"""The `demo` command: k-means on the pixels of the photographs that scikit-learn ships."""

import time
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from sklearn import cluster
from sklearn.datasets import load_sample_images

from fastcluster_engine.cli.console import Reporter
from fastcluster_engine.estimators.kmeans import KMeans
from fastcluster_engine.kernels.runtime.pool import default_threads
from fastcluster_engine.persistence.atomic import replacing
from fastcluster_engine.persistence.writable import require_writable

_ITERATIONS = 20
_PAUSE_SECONDS = 0.2
"""Seconds for one library's threads to stop spinning before the other is timed."""
_OURS, _THEIRS = "fastcluster-engine", "scikit-learn"


def race(k: int, output: Path | None) -> None:
    if output is not None:
        require_writable(output, "--output")
    photographs = np.hstack(load_sample_images().images)
    X = photographs.reshape(-1, 3).astype(np.float32) / 255
    print(f"Reducing two photographs to {k} colours: k-means on {len(X):,} pixels.")
    print("Warming up.", flush=True)
    with Reporter(quiet=False).listening():
        KMeans(k, random_state=0, backend="cpu").fit(X)
    cluster.KMeans(k, random_state=0, max_iter=2).fit(X[::50])
    print(f"Both libraries run on {default_threads()} thread(s), and are timed after that.")

    start = cluster.kmeans_plusplus(X[::50], k, random_state=0)[0]
    same = {"init": start, "max_iter": _ITERATIONS, "tol": 0}
    _time_both(f"{_ITERATIONS} iterations from the same centres", X, k, same)
    model = _time_both("A default fit: seeding, then iterations until they converge", X, k, {})

    if output is not None:
        reduced = np.rint(255 * model.cluster_centers_).astype(np.uint8)[model.labels_]
        with replacing(output) as file:
            Image.fromarray(np.vstack([photographs, reduced.reshape(photographs.shape)])).save(
                file, "PNG"
            )
        print(f"\nWrote {output}: the photographs above, and in {k} colours below.")
    print("\nNow try your own rows: fastcluster-engine kmeans data.csv -k auto -o labels.csv")


def _time_both(title: str, X: np.ndarray, k: int, settings: dict[str, Any]) -> KMeans:
    """Time both libraries, and return our model."""
    print(f"\n{title}\n  {'':<20}{'seconds':>8}{'inertia':>12}{'iterations':>12}", flush=True)
    ours, seconds = KMeans(k, random_state=0, backend="cpu", **settings), {}
    for name, model in (_OURS, ours), (_THEIRS, cluster.KMeans(k, random_state=0, **settings)):
        time.sleep(_PAUSE_SECONDS)
        began = time.perf_counter()
        model.fit(X)
        seconds[name] = time.perf_counter() - began
        # Measured alike: scikit-learn sums its own inertia in float32.
        inertia = np.square(X - model.cluster_centers_[model.labels_], dtype=np.float64).sum()
        print(f"  {name:<20}{seconds[name]:>8.3f}{inertia:>12,.1f}{model.n_iter_:>12}", flush=True)
    print(f"  {_OURS} is {seconds[_THEIRS] / seconds[_OURS]:.1f} times as fast.")
    return ours
