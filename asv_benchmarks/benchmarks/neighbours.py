"""Nearest neighbours and DBSCAN, on the k-d tree and on the screens."""

import numpy as np

from fastcluster_engine import DBSCAN, NearestNeighbors

from .common import BACKENDS, THREADS, blobs, skip_unless_useful

SHAPES = [(1_000, 8), (500_000, 2), (100_000, 5), (30_000, 32), (10_000, 384)]


class _Suite:
    params = (BACKENDS, SHAPES, THREADS)
    param_names = ("backend", "n, d", "threads")
    timeout = 300

    def setup(self, backend, shape, threads):
        skip_unless_useful(backend, threads, 3 * shape[0] ** 2 * shape[1])
        self.X, self.where = blobs(*shape, 20), {"backend": backend, "n_threads": threads}
        self.queries = self.X[:5000] + np.float32(0.01)
        self.index = NearestNeighbors(n_neighbors=15, **self.where).fit(self.X)
        self.radius = float(np.median(self.index.kneighbors(self.queries)[0][:, -1]))


class NeighboursSuite(_Suite):
    def setup(self, *given):
        super().setup(*given)
        self.index.kneighbors()
        self.time_radius_graph()

    def time_fit_and_own_neighbours(self, *_):
        NearestNeighbors(n_neighbors=15, **self.where).fit(self.X).kneighbors()

    def time_queries(self, *_):
        self.index.kneighbors(self.queries)

    def time_one_query(self, *_):
        self.index.kneighbors(self.queries[:1])

    def time_radius_graph(self, *_):
        self.index.radius_neighbors_graph(self.queries, self.radius)

    peakmem_fit_and_own_neighbours = time_fit_and_own_neighbours


class DBSCANSuite(_Suite):
    def setup(self, *given):
        super().setup(*given)
        del self.index
        self.model = DBSCAN(self.radius, min_samples=15, **self.where).fit(self.X)
        self.time_predict()

    def time_fit(self, *_):
        self.model.fit(self.X)

    def time_predict(self, *_):
        self.model.predict(self.queries)

    def time_fit_when_eps_reaches_most_rows(self, *_):
        DBSCAN(100 * self.radius, min_samples=15, **self.where).fit(self.X)

    peakmem_fit = time_fit
    peakmem_fit_when_eps_reaches_most_rows = time_fit_when_eps_reaches_most_rows
