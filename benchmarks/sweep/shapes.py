"""The cases: a fixed list of awkward ones, and others that are drawn at random."""

import zlib
from collections.abc import Iterator

import numpy as np

from benchmarks.sweep import commands, graphs, kmeans, models, scores
from benchmarks.sweep.case import FORMS, Case

CALLS = kmeans.CALLS | models.CALLS | graphs.CALLS | scores.CALLS | commands.CALLS
_MOST_VALUES = 4e7
_SECONDS = 0.05, 1.0
"""The range of the peers' estimated time."""


def fixed() -> Iterator[Case]:
    shapes = [(100, 3, 2), (5000, 1, 7), (30_000, 13, 5), (10_000_000, 1, 3), (700_000, 27, 3)]
    shapes += [(150_000, 75, 40), (4000, 4096, 12), (12_000, 700, 90), (30_000, 5, 10_000)]
    for call in ("fit", "fit default", "predict", "transform", "score"):
        most = 1000 if call in ("fit default", "transform") else np.inf  # Or peers take minutes.
        yield from (Case(f"KMeans.{call}", *s) for s in shapes if s[2] < most)
    for form in FORMS:
        yield from (Case(f"KMeans.{call}", 200_000, 45, 24, form) for call in ("fit", "predict"))
        yield Case("PCA.fit", 200_000, 45, 5, form)
        yield Case("GaussianMixture.fit", 30_000, 11, 6, form)
        yield Case("linkage.ward", 4000, 11, 6, form)
    for variant in ("weights", "cosine", "restarts"):
        yield from (Case(f"KMeans.fit {variant}", *shape) for shape in shapes[2:6:3])
    for shape in (shapes[0], shapes[2], shapes[5], shapes[6]):
        for call in ("kmeans_plusplus", "MiniBatchKMeans.fit", "BisectingKMeans.fit"):
            yield Case(call, *shape)
        for call in ("BisectingKMeans.predict", "PCA.fit", "PCA.transform", "PCA.fit_transform"):
            yield Case(call, *shape)
        yield from (
            Case(f"metrics.{name}_score", *shape)
            for name in ("calinski_harabasz", "davies_bouldin")
        )
    for shape in [(100, 3, 2), (200_000, 1, 3), (20_000, 41, 7), (3000, 300, 3), (20_000, 5, 150)]:
        for call in ("fit", "fit diag", "fit tied", "predict", "predict_proba", "score_samples"):
            yield Case(f"GaussianMixture.{call}", *shape)
    for shape in [(100, 3, 2), (4000, 1, 5), (4000, 3, 5), (1500, 900, 5)]:
        for method in ("single", "complete", "average", "weighted", "centroid", "median", "ward"):
            yield Case(f"linkage.{method}", *shape)
        yield Case("AgglomerativeClustering.fit ward", *shape)
        yield Case("metrics.silhouette_score", *shape)
    for shape in [
        (300_000, 1, 5),
        (200_000, 2, 40),
        (60_000, 4, 3),
        (15_000, 9, 10),
        (3000, 900, 5),
    ]:
        for call in ("NearestNeighbors.kneighbors", "DBSCAN.fit", "DBSCAN.fit from a file"):
            yield Case(call, *shape)
        yield from (
            Case(call, *shape) for call in ("HDBSCAN.fit", "AgglomerativeClustering.fit genie")
        )
    for n, k in [(100, 2), (300_000, 7), (300_000, 5000)]:
        for name in ("adjusted_rand", "normalized_mutual_info", "rand"):
            yield Case(f"metrics.{name}_score", n, 1, k)
    yield Case("metrics.adjusted_mutual_info_score", 30_000, 1, 60)


def drawn(seed: int) -> Iterator[Case]:
    """Each call draws on its own, so that a new call changes no other's cases."""
    for name, call in CALLS.items():
        rng, count = np.random.default_rng([seed, zlib.crc32(name.encode())]), call.count
        least, most = np.log([100, 1, 2]), np.log([1e7, call.widest + 1, call.most_k])
        while count:
            n, d, k = map(int, np.exp(rng.uniform(least, most)))
            form = str(rng.choice(call.forms))
            few = n // (1000 if form == "duplicated" else 10)
            if (
                k <= few
                and n * d <= _MOST_VALUES
                and _SECONDS[0] < call.seconds(n, d, k) < _SECONDS[1]
            ):
                count -= 1
                yield Case(name, n, d, k, form)
