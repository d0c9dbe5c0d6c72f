"""Scores of a clustering."""

import numpy as np

from fastcluster_engine import metrics

from .common import BACKENDS, THREADS, blobs, skip_unless_useful


class ExternalSuite:
    params = ([(10_000, 10), (5_000_000, 100), (1_000_000, 50_000)],)
    param_names = ("n, k",)

    def setup(self, shape):
        n, k = shape
        rng = np.random.default_rng(0)
        self.true = rng.integers(k, size=n)
        self.pred = np.where(rng.random(n) < 0.7, self.true, rng.integers(k, size=n))
        metrics.compare([0, 0, 1, 1, 1], [0, 1, 1, 0, 0])

    def time_adjusted_rand(self, _):
        metrics.adjusted_rand_score(self.true, self.pred)

    def time_compare(self, _):
        metrics.compare(self.true, self.pred)

    peakmem_compare = time_compare


class InternalSuite:
    params = (BACKENDS, [(2_000, 8, 10), (30_000, 64, 20), (2_000_000, 16, 100)], THREADS)
    param_names = ("backend", "n, d, k", "threads")
    timeout = 300

    def setup(self, backend, shape, threads):
        n, d, k = shape
        skip_unless_useful(backend, threads, n * n * d)
        self.X, self.labels = blobs(*shape), np.arange(n) % k
        self.where = {"backend": backend, "n_threads": threads}
        for score in (metrics.evaluate, metrics.silhouette_score, metrics.describe_clusters):
            score(self.X[: 3 * k], self.labels[: 3 * k], **self.where)

    def time_evaluate(self, *_):
        metrics.evaluate(self.X, self.labels, **self.where)

    def time_silhouette(self, *_):
        options = {"sample_size": 30_000, "random_state": 0, **self.where}
        metrics.silhouette_score(self.X, self.labels, **options)

    def time_describe(self, *_):
        metrics.describe_clusters(self.X, self.labels, **self.where)

    peakmem_evaluate = time_evaluate
    peakmem_silhouette = time_silhouette
