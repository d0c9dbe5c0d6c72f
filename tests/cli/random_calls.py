"""Public calls with random shapes, types, layouts and options, written apart from `warmup_jobs`.

`python -m tests.cli.random_calls COUNT` prints each function that they compile.
"""

import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from numba.core import event
from scipy import sparse
from scipy.spatial.distance import pdist, squareform

import fastcluster_engine as engine
from fastcluster_engine import metrics

METRICS = "euclidean", "sqeuclidean", "cosine", "manhattan", "chebyshev"


def frozen(array):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


class Call:
    def __init__(self, seed, folder):
        self.rng, self.folder = np.random.default_rng(seed), folder
        self.on = {"backend": "cpu", "n_threads": self.pick(1, 2)}

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def values(self, most_rows, cost):
        """Rows in k clusters, where `cost(n, d, k)` is under a tenth of a second or so."""
        while True:
            n, d, k = map(
                int, np.exp(self.rng.uniform(np.log([40, 2, 2]), np.log([1e5, 800, 600])))
            )
            if 8 * k < n < most_rows and n * d < 2e6 and cost(n, d, k) < 2e8:
                break
        centres = self.rng.normal(0, self.pick(0, 1, 10), (k, d))
        x = centres[self.rng.integers(k, size=n)] + self.rng.normal(size=(n, d))
        x = self.pick(
            x, x, x + 100, np.round(x) + np.linspace(0.1, 0.4, d), x * np.geomspace(1, 1e-3, d)
        )
        return x.astype(self.pick("f2", "f4", "f4", "f8", "f8")), k

    def held(self, x, *others):
        strided = lambda x: x.repeat(2, axis=-1)[..., ::2]  # noqa: E731
        return self.pick(np.asarray, np.asfortranarray, frozen, strided, *others)(x)

    def in_file(self, x):
        if self.pick(True, False):
            np.save(path := self.folder / "rows.npy", x)
        else:
            frame = self.pick(pd.DataFrame(x).rename(columns=str), pd.DataFrame({"v": list(x)}))
            frame.to_parquet(path := self.folder / "rows.parquet")
        return engine.scan(path)

    def sparse(self, x):
        kept = self.rng.random(x.shape) < self.pick(0.02, 0.5)
        kept[:, 0] = True
        return self.csr(x * kept)

    def csr(self, x):
        m = sparse.csr_array(x.astype(np.result_type(x, "f4")))
        index, hold = self.pick("i4", "i8"), self.pick(np.asarray, frozen)
        arrays = m.data, m.indices.astype(index), m.indptr.astype(index)
        return sparse.csr_array(tuple(map(hold, arrays)), m.shape)

    def weights(self, n):
        return self.pick(None, self.held(self.rng.uniform(0.5, 2, n)))

    def labels(self, n, k):
        return self.held((self.rng.permutation(n) % k).astype(self.pick("i4", "i8", "f8", str)))

    def centroids(self):
        x, k = self.values(np.inf, lambda n, d, k: n * (d + 10) * (k + 20))
        X = self.held(x, pd.DataFrame, self.in_file, self.sparse, self.sparse)
        kind, options = self.pick(
            (engine.KMeans, self.pick({}, {"trim": 0.1})),
            (engine.KMeans, self.pick({}, {"refine": True})),
            (engine.KMeans, self.pick({"size_min": 4}, {"size_max": 2 * len(x) // k})),
            (engine.KMeans, {"max_samples": len(x) // 2} | self.pick({}, {"size_min": 4})),
            (engine.MiniBatchKMeans, {}),
            (engine.BisectingKMeans, {}),
        )
        options |= {"metric": self.pick("euclidean", "cosine"), "max_iter": 8, "random_state": 0}
        model = kind(k, init=self.pick("random", "k-means++"), **options, **self.on)
        model.fit(X, sample_weight=self.weights(len(x)))
        few = self.held(x[: self.pick(1, 10, 100)].astype(self.pick("f4", "f8")), pd.DataFrame)
        model.cluster_centers_ = self.held(model.cluster_centers_)
        for rows in X, few:
            for method in model.predict, model.transform, model.score, model.exemplars:
                method(rows)
            model.assign(rows, self.pick(1, 2, k))
        metrics.evaluate(X, self.labels(len(x), k), **self.on)
        engine.hierarchical_centers(X, min(len(x), self.pick(k, 600)), 0, n_repairs=2, **self.on)
        engine.kmeans_batch([x, x[: 3 * k]], k, 4, 0, **self.on)

    def mixture(self):
        x, k = self.values(np.inf, lambda n, d, k: n * (d + 16) ** 2 * k / 8)
        X, shape = self.held(x, pd.DataFrame, self.in_file), self.pick("full", "tied", "diag")
        model = engine.GaussianMixture(
            k, covariance_type=shape, max_iter=4, random_state=0, **self.on
        )
        model.fit(X, sample_weight=self.weights(len(x))).predict_proba(X)

    def pca(self):
        x, k = self.values(np.inf, lambda n, d, _: 3 * n * d * d)
        X = self.held(x, pd.DataFrame, self.in_file, self.sparse)
        solver, whiten = self.pick("auto", "randomized", "arpack"), self.pick(True, False)
        count = min(k, *(side - 1 for side in x.shape))
        model = engine.PCA(count, svd_solver=solver, whiten=whiten, random_state=0, **self.on)
        model.inverse_transform(self.held(model.fit_transform(X)))

    def hierarchy(self):
        x, k = self.values(6000, lambda n, d, _: n * n * (d + 20) / 20)
        method = self.pick("single", "complete", "average", "centroid", "ward", "genie")
        metric = "euclidean" if method in ("centroid", "ward") else self.pick(*METRICS)
        X = self.held(x, pd.DataFrame)
        if self.pick(True, False):
            model = engine.AgglomerativeClustering(k, linkage=method, metric=metric, **self.on)
        else:
            method = self.pick("diameter", "diana")
            model = engine.DivisiveClustering(3, method=method, metric=metric, **self.on)
        model.fit(X).predict(X)
        given = self.held(pdist(x[:200]).astype(x.dtype))
        engine.linkage(given, method, optimal_ordering=True, **self.on)

    def neighbours(self):
        x, k = self.values(20_000, lambda n, d, _: n * n * (d + 20) / 100)
        X, options = self.held(x, pd.DataFrame, self.in_file), {"metric": self.pick(*METRICS)}
        search = engine.NearestNeighbors(n_neighbors=k, **options, **self.on).fit(X)
        queries = self.pick(None, X, self.held(x[:30]))
        eps = np.median(search.kneighbors(queries)[0][:, 1]) + 1e-30
        search.radius_neighbors(self.held(x[:300]), eps)
        model = engine.DBSCAN(eps, **options, **self.on)
        model.fit(X, sample_weight=self.weights(len(x))).predict(X)

    def hdbscan(self):
        x, k = self.values(20_000, lambda n, d, _: n * n * (d + 20) / 100)
        X = self.held(x, pd.DataFrame)
        engine.HDBSCAN(k, metric=self.pick(*METRICS), **self.on).fit(X).predict(X)
        given = self.held(squareform(pdist(x[:200])).astype(x.dtype))
        engine.HDBSCAN(metric="precomputed", **self.on).fit(given)

    def spectral(self):
        x, _ = self.values(2000, lambda n, d, _: n * n * (d + 200) / 2)
        X, affinity = self.held(x, pd.DataFrame), self.pick("nearest_neighbors", "rbf")
        if self.pick(True, False):
            graph = engine.kneighbors_graph(x, 8)
            graph, affinity = (graph + graph.T).toarray().astype(x.dtype), "precomputed"
            X = self.held(graph, self.csr)
        options = {"gamma": 1 / x.astype(float).var(axis=0).sum(), "random_state": 0, **self.on}
        rule = self.pick("kmeans", "discretize", "cluster_qr")
        engine.SpectralClustering(3, affinity=affinity, assign_labels=rule, **options).fit(X)

    def scores(self):
        x, k = self.values(6000, lambda n, d, _: n * n * (d + 20) / 20)
        X, labels = self.held(x, pd.DataFrame, self.sparse), self.labels(len(x), k)
        metric = self.pick("euclidean", "cosine", "manhattan")
        metrics.silhouette_score(X, labels, metric=metric, **self.on)
        metrics.describe_clusters(X, labels, **self.on)
        metrics.compare(labels, self.labels(len(x), 3))
        engine.choose_k(X, range(1, 4), rng=0, **self.on)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    kinds = Call.centroids, Call.centroids, Call.mixture, Call.pca, Call.hierarchy, Call.scores
    kinds += Call.neighbours, Call.hdbscan, Call.spectral
    for seed in range(int(sys.argv[1])):
        kind = kinds[seed % len(kinds)]
        with tempfile.TemporaryDirectory() as folder, event.install_recorder("numba:run_pass") as r:
            kind(Call(seed, Path(folder)))
        for name in {f"{e.data['module']}.{e.data['qualname']}" for _, e in r.buffer}:
            print(f"{kind.__name__} with seed {seed} compiled {name}")
