"""PCA: each solver on a shape that suits it, and projection."""

from fastcluster_engine import PCA

from .common import BACKENDS, THREADS, blobs, skip_unless_useful

SHAPES = [
    (2_000, 8, "covariance_eigh"),
    (1_000_000, 32, "covariance_eigh"),
    (100_000, 384, "covariance_eigh"),
    (200_000, 32, "full"),
    (20_000, 3072, "randomized"),
    (500, 20_000, "gram"),
]


class PCASuite:
    params = (BACKENDS, SHAPES, THREADS)
    param_names = ("backend", "n, d, solver", "threads")
    timeout = 300

    def setup(self, backend, shape, threads):
        n, d, solver = shape
        skip_unless_useful(backend, threads, n * d * min(n, d) / 10)
        self.X = blobs(n, d, 20)
        self.model = PCA(min(d // 4, 50), svd_solver=solver, backend=backend, n_threads=threads)
        self.scores = self.model.fit_transform(self.X)

    def time_fit(self, *_):
        self.model.fit(self.X)

    def time_transform(self, *_):
        self.model.transform(self.X)

    def time_inverse_transform(self, *_):
        self.model.inverse_transform(self.scores)

    peakmem_fit = time_fit
    peakmem_transform = time_transform
