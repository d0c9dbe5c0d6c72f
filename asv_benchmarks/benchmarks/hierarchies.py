"""Hierarchies: whole trees, trees on a graph, a few splits, and prediction."""

import numpy as np
from scipy.spatial.distance import pdist
from sklearn.feature_extraction.image import grid_to_graph

from fastcluster_engine import AgglomerativeClustering, DivisiveClustering, linkage

from .common import BACKENDS, THREADS, blobs, skip_unless_useful

SHAPES = [(100, 3), (1_000, 8), (20_000, 2), (20_000, 32), (5_000, 384)]
METHODS = [
    "single",
    "genie",
    "complete",
    "average",
    "average cosine",
    "centroid",
    "ward",
    "diameter",
    "diana",
]


class LinkageSuite:
    params = (BACKENDS, SHAPES, METHODS, THREADS)
    param_names = ("backend", "n, d", "method", "threads")
    timeout = 300

    def setup(self, backend, shape, method, threads):
        skip_unless_useful(backend, threads, 3 * shape[0] ** 2 * shape[1])
        self.X, self.where = blobs(*shape, 20), {"backend": backend, "n_threads": threads}
        linkage(self.X[:3000], *method.split(), **self.where)

    def time_linkage(self, _, __, method, ___):
        linkage(self.X, *method.split(), **self.where)

    peakmem_linkage = time_linkage


class GivenDistancesSuite:
    params = ([100, 1_000, 7_000], ["single", "average", "centroid", "ward"])
    param_names = ("n", "method")

    def setup(self, n, method):
        self.distances = pdist(blobs(n, 3, 20))
        linkage(self.distances, method)

    def time_linkage(self, _, method):
        linkage(self.distances, method)

    peakmem_linkage = time_linkage


class ConnectivitySuite:
    """Pixels on their grid. Where few differ from the background, it has most of the edges."""

    params = ([256, 1024], [1.0, 0.1], ["ward", "average", "single"])
    param_names = ("side", "share of noisy pixels", "method")

    def setup(self, side, share, method):
        rng = np.random.default_rng(0)
        self.X = rng.integers(256, size=(side**2, 3)) * (rng.random((side**2, 1)) < share)
        graph = grid_to_graph(side, side)
        self.model = AgglomerativeClustering(connectivity=graph, linkage=method).fit(self.X)

    def time_fit(self, *_):
        self.model.fit(self.X)

    peakmem_fit = time_fit


class DivisiveSuite:
    params = (BACKENDS, [*SHAPES, (200_000, 32)], THREADS)
    param_names = ("backend", "n, d", "threads")
    timeout = 300

    def setup(self, backend, shape, threads):
        skip_unless_useful(backend, threads, 3 * shape[0] ** 2 * shape[1])
        self.X = blobs(*shape, 20)
        self.model = DivisiveClustering(50, backend=backend, n_threads=threads).fit(self.X)

    def time_fit(self, *_):
        self.model.fit(self.X)

    def time_predict(self, *_):
        self.model.predict(self.X[:10_000])

    peakmem_fit = time_fit
