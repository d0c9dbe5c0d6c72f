"""Spectral clustering, on neighbours and on a kernel."""

from fastcluster_engine import SpectralClustering

from .common import BACKENDS, THREADS, blobs, skip_unless_useful

JOBS = [
    ("nearest_neighbors", 200_000, 2),
    ("nearest_neighbors", 20_000, 32),
    ("rbf", 4_000, 2),
]


class SpectralSuite:
    params = (BACKENDS, JOBS, THREADS)
    param_names = ("backend", "affinity, n, d", "threads")
    timeout = 300

    def setup(self, backend, job, threads):
        affinity, n, d = job
        skip_unless_useful(backend, threads, 3 * n**2 * d)
        self.X, where = blobs(n, d, 10), {"backend": backend, "n_threads": threads}
        self.model = SpectralClustering(20, affinity=affinity, random_state=0, **where).fit(self.X)

    def time_fit(self, *_):
        self.model.fit(self.X)

    peakmem_fit = time_fit
