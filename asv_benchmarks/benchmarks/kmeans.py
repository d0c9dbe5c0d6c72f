"""k-means: iterations, a default fit, seeding and prediction."""

import numpy as np

from fastcluster_engine import KMeans, hierarchical_centers, kmeans_batch, kmeans_plusplus

from .common import BACKENDS, THREADS, blobs, skip_unless_useful

SHAPES = [(2_000, 8, 10), (2_000_000, 3, 64), (1_000_000, 16, 100), (100_000, 384, 1024)]


class KMeansSuite:
    params = (BACKENDS, SHAPES, THREADS)
    param_names = ("backend", "n, d, k", "threads")
    timeout = 300

    def setup(self, backend, shape, threads):
        n, d, self.k = shape
        skip_unless_useful(backend, threads, 20 * n * d * self.k)
        self.X, self.where = blobs(*shape), {"backend": backend, "n_threads": threads}
        start = self.X[np.random.default_rng(1).choice(n, self.k, replace=False)]
        KMeans(self.k, max_iter=1, **self.where).fit(self.X[: 4 * self.k])
        self.model = KMeans.from_centers(start, max_iter=20, tol=0, **self.where)

    def time_20_iterations(self, *_):
        self.model.fit(self.X)

    def time_default_fit(self, *_):
        KMeans(self.k, random_state=0, **self.where).fit(self.X)

    def time_seeding(self, *_):
        kmeans_plusplus(self.X, self.k, random_state=0, **self.where)

    def time_predict(self, *_):
        self.model.predict(self.X)

    peakmem_default_fit = time_default_fit
    peakmem_predict = time_predict


class IndexSuite:
    params = (THREADS,)
    param_names = ("threads",)
    timeout = 300

    def setup(self, threads):
        self.X, self.where = blobs(65_536, 128, 1000), {"backend": "cpu", "n_threads": threads}
        self.time_centres()
        self.time_codebooks()

    def time_centres(self, *_):
        hierarchical_centers(self.X, 4096, 0, **self.where)

    def time_codebooks(self, *_):
        kmeans_batch(self.X.reshape(-1, 16, 8).swapaxes(0, 1), 256, 25, 0, **self.where)

    peakmem_centres = time_centres
