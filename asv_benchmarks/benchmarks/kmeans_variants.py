"""Mini-batch, bisecting, refined and trimmed k-means, and choosing k."""

from functools import partial

from scipy import sparse

from fastcluster_engine import BisectingKMeans, KMeans, MiniBatchKMeans, choose_k

from .common import BACKENDS, THREADS, blobs, skip_unless_useful

VARIANTS = {
    "mini-batch": MiniBatchKMeans,
    "bisecting": BisectingKMeans,
    "refine": partial(KMeans, refine=True),
    "trim": partial(KMeans, trim=0.05),
}


class VariantSuite:
    params = (list(VARIANTS), BACKENDS, [(2_000, 8, 10), (200_000, 64, 256)], THREADS)
    param_names = ("variant", "backend", "n, d, k", "threads")
    timeout = 300

    def setup(self, variant, backend, shape, threads):
        n, d, k = shape
        skip_unless_useful(backend, threads, 100 * n * d * k)
        self.X = blobs(*shape)
        self.model = VARIANTS[variant](k, random_state=0, backend=backend, n_threads=threads)
        self.model.fit(self.X[: 4 * k])

    def time_fit(self, *_):
        self.model.fit(self.X)

    peakmem_fit = time_fit


class SparseVariantSuite:
    params = (["mini-batch", "bisecting"], [(2_000, 1_000, 10), (10_000, 100_000, 20)], THREADS)
    param_names = ("variant", "n, d, k", "threads")

    def setup(self, variant, shape, threads):
        n, d, k = shape
        skip_unless_useful("cpu", threads, n * d * k)
        density = 0.3 / d**0.5
        self.X = sparse.random_array((n, d), density=density, format="csr", dtype="f4", rng=0)
        self.model = VARIANTS[variant](k, random_state=0, backend="cpu", n_threads=threads)
        self.model.fit(self.X)

    def time_fit(self, *_):
        self.model.fit(self.X)

    peakmem_fit = time_fit


class ChoosingSuite:
    params = (BACKENDS, [(2_000, 8, 10), (1_000_000, 16, 10)], THREADS)
    param_names = ("backend", "n, d, k", "threads")
    timeout = 300

    def setup(self, backend, shape, threads):
        skip_unless_useful(backend, threads, 4e4 * shape[0] * shape[1])
        self.X, self.where = blobs(*shape), {"backend": backend, "n_threads": threads}
        choose_k(self.X[:200], rng=0, **self.where)

    def time_choose_k(self, *_):
        choose_k(self.X, rng=0, **self.where)

    peakmem_choose_k = time_choose_k
