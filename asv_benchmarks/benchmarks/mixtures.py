"""Gaussian mixtures: iterations, a default fit and responsibilities."""

import warnings

import numpy as np

from fastcluster_engine import GaussianMixture

from .common import BACKENDS, THREADS, blobs, skip_unless_useful

SHAPES = [(2_000, 8, 4), (1_000_000, 3, 8), (200_000, 16, 16), (50_000, 64, 32)]


class MixtureSuite:
    params = (BACKENDS, SHAPES, ["full", "tied", "diag"], THREADS)
    param_names = ("backend", "n, d, k", "covariance", "threads")
    timeout = 300

    def setup(self, backend, shape, kind, threads):
        n, d, self.k = shape
        skip_unless_useful(backend, threads, 20 * n * d * d * self.k)
        warnings.filterwarnings("ignore", "Best performing initialization did not converge")
        self.X = blobs(*shape)
        self.given = {"covariance_type": kind, "backend": backend, "n_threads": threads}
        GaussianMixture(self.k, max_iter=1, **self.given).fit_transform(self.X[:2000])
        spreads = {"full": [np.eye(d)] * self.k, "tied": np.eye(d), "diag": np.ones((self.k, d))}
        start = np.full(self.k, 1 / self.k), self.X[: self.k], spreads[kind]
        self.model = GaussianMixture.from_parameters(*start, max_iter=10, tol=0, **self.given)

    def time_10_iterations(self, *_):
        self.model.fit(self.X)

    def time_default_fit(self, *_):
        GaussianMixture(self.k, random_state=0, **self.given).fit(self.X)

    def time_predict_proba(self, *_):
        self.model.predict_proba(self.X)

    peakmem_default_fit = time_default_fit
