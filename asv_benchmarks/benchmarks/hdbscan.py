"""HDBSCAN: a whole fit, and prediction."""

from fastcluster_engine import HDBSCAN

from .common import BACKENDS, THREADS, blobs, skip_unless_useful


class HDBSCANSuite:
    params = (
        BACKENDS,
        [(1_000, 8), (1_000_000, 2), (200_000, 5), (20_000, 32), (5_000, 384)],
        THREADS,
    )
    param_names = ("backend", "n, d", "threads")
    timeout = 300

    def setup(self, backend, shape, threads):
        skip_unless_useful(backend, threads, 3 * shape[0] ** 2 * shape[1])
        self.X = blobs(*shape, 20)
        self.model = HDBSCAN(15, backend=backend, n_threads=threads).fit(self.X)
        self.time_predict()

    def time_fit(self, *_):
        self.model.fit(self.X)

    def time_predict(self, *_):
        self.model.predict(self.X[:10_000])

    peakmem_fit = time_fit
