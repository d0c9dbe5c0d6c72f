"""Look for slow spots: every public call beside its best peer, over awkward shapes and data.

    python -m benchmarks.sweep [--seed N] [WORD ...]

Runs the cases whose names hold any of the words, and prints them from the worst ratio up. With a
seed, the shapes and forms are drawn at random, so that nothing can have been tuned on them.
"""

import argparse
import importlib
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.cluster import hierarchy
from sklearn.preprocessing import normalize

import fastcluster_engine as ours
from benchmarks.kmeans_peers import iterating_peers
from benchmarks.timing import timed
from benchmarks.workloads import gaussians

_ENOUGH = 0.05
"""Seconds of repeats."""
_MOST_VALUES = 4e7
_DRAWN = {
    "KMeans.fit": (30, 10_000, 4096, lambda n, d, k: n * k * (d + 8) / 2e9),
    "KMeans.fit default": (20, 1000, 4096, lambda n, d, k: n * k * (d + 8) / 4e8),
    "KMeans.fit weights": (5, 1000, 4096, lambda n, d, k: n * k * (d + 8) / 1e9),
    "KMeans.fit cosine": (5, 1000, 4096, lambda n, d, k: n * k * (d + 8) / 1e9 + (d < 2)),
    "KMeans.fit restarts": (5, 1000, 4096, lambda n, d, k: n * k * (d + 8) / 1e8),
    "KMeans.predict": (15, 10_000, 4096, lambda n, d, k: n * k * (d + 8) / 1e10 + k * k * d / 1e9),
    "KMeans.score": (5, 1000, 4096, lambda n, d, k: n * k * (d + 8) / 1e10),
    "KMeans.transform": (5, 1000, 4096, lambda n, d, k: n * k * (d + 100) / 5e9),
    "kmeans_plusplus": (5, 1000, 4096, lambda n, d, k: n * k * (d + 8) / 4e8),
    "MiniBatchKMeans.fit": (10, 1000, 4096, lambda n, d, k: n * k * (d + 8) / 1e9),
    "BisectingKMeans.fit": (10, 1000, 4096, lambda n, d, k: n * (d + 8) / 2e7 + k / 1000),
    "GaussianMixture.fit": (8, 200, 300, lambda n, d, k: n * k * (d + 16) ** 2 / 2e9),
    "GaussianMixture.fit diag": (5, 200, 1000, lambda n, d, k: n * k * (d + 30) / 2e8),
    "GaussianMixture.predict_proba": (5, 200, 300, lambda n, d, k: n * k * (d + 16) ** 2 / 4e9),
    "PCA.fit": (10, 200, 4096, lambda n, d, k: n * d * d / 2e10 + (k > d)),
    "PCA.transform": (5, 200, 4096, lambda n, d, k: n * k / 5e7 + (k > d)),
    **{
        f"linkage.{method}": (3, 20, 1000, lambda n, d, _: n * n * (d + 30) / 4e9)
        for method in ("single", "average", "ward")
    },
    "silhouette_score": (5, 200, 1000, lambda n, d, _: n * n * (d + 200) / 5e10),
    "davies_bouldin_score": (3, 1000, 4096, lambda n, _, k: n * k / 5e8),
}
"""For each call: how many cases, the most clusters and columns, and about the peers' seconds."""

Jobs = dict[str, Callable[[], Any]]
"""Ours first, then the peers'."""

FORMS: dict[str, Callable[[np.ndarray], Any]] = {
    "float32": lambda x: x,
    "float64": lambda x: x.astype(float),
    "float16": lambda x: x.astype(np.float16),
    "uint8": lambda x: np.clip(x * 24 + 128, 0, 255).astype(np.uint8),
    "int64": lambda x: (x * 1000).astype(int),
    "Fortran": np.asfortranarray,
    "frame": lambda x: pd.DataFrame(x.astype(float)),
    "sorted": lambda x: x[x[:, 0].argsort()],
    "duplicated": lambda x: x[np.arange(len(x)) % (len(x) // 100)],
    "heavy-tailed": lambda x: x * np.random.default_rng(0).pareto(1.5, (len(x), 1)).astype("f4"),
}


@dataclass(frozen=True)
class Case:
    call: str
    n: int
    d: int
    k: int
    form: str = "float32"

    def __str__(self) -> str:
        return f"{self.call}, {self.n:,} x {self.d} {self.form}, k {self.k}"

    def rows(self) -> Any:
        """Clusters that overlap, so that bounds are not simply a gift."""
        return FORMS[self.form](gaussians(self.n, self.d, max(self.k, 4), 4 / self.d**0.5))


def _contestants(module: str, name: str) -> dict[str, Any]:
    found = {"ours": getattr(ours.metrics if module == "metrics" else ours, name)}
    found["scikit-learn"] = getattr(importlib.import_module(f"sklearn.{module}"), name)
    if name in ("KMeans", "PCA") and importlib.util.find_spec("sklearnex"):
        found["oneDAL"] = getattr(importlib.import_module(f"sklearnex.{module}"), name)
    return found


def _methods(module: str, name: str, method: str, X: Any, *given: Any, **options: Any) -> Jobs:
    models = {who: kind(*given, **options) for who, kind in _contestants(module, name).items()}
    if not method.startswith("fit"):
        few = X[: max(2000, 3 * given[0])]
        models = {who: model.fit(few) for who, model in models.items()}
    return {who: partial(getattr(model, method), X) for who, model in models.items()}


def jobs(case: Case) -> Jobs:
    X, k, (name, _, method) = case.rows(), case.k, case.call.partition(".")
    method, _, variant = method.partition(" ")
    if name == "KMeans":
        start = np.asarray(X[:: case.n // k][:k])
        options = {
            "default": {},
            "restarts": {"n_init": 5, "max_iter": 20},
        }.get(variant, {"init": start, "max_iter": 20 if method == "fit" else 1, "tol": 0})
        found = _methods("cluster", name, method, X, k, random_state=0, **options)
        if (method, variant) == ("fit", "") and case.form not in ("Fortran", "frame"):
            others = iterating_peers(X, start)
            found |= {who: others[who] for who in ("faiss", "SuperKMeans")}
        if variant == "weights":
            weights = np.random.default_rng(0).random(case.n)
            return {who: partial(job, sample_weight=weights) for who, job in found.items()}
        if variant == "cosine":
            found = {who: lambda job=job: job.func(normalize(X)) for who, job in found.items()}
            found["ours"] = partial(ours.KMeans(k, metric="cosine", **options).fit, X)
        return found
    if name in ("MiniBatchKMeans", "BisectingKMeans"):
        return _methods("cluster", name, method, X, k, random_state=0)
    if name == "GaussianMixture":
        options = {"covariance_type": variant or "full", "max_iter": 5, "tol": 0, "reg_covar": 1e-3}
        return _methods("mixture", name, method, X, k, random_state=0, **options)
    if name == "PCA":
        return _methods("decomposition", name, method, X, k, random_state=0)
    if name == "AgglomerativeClustering":
        return _methods("cluster", name, method, X, k, linkage=variant)
    if name == "linkage":
        import fastcluster

        kinds = {
            "ours": ours.linkage,
            "fastcluster": fastcluster.linkage,
            "SciPy": hierarchy.linkage,
        }
        return {who: partial(kind, X, method) for who, kind in kinds.items()}
    if name == "kmeans_plusplus":
        return {
            who: partial(f, X, k, random_state=0)
            for who, f in _contestants("cluster", name).items()
        }
    labels, others = np.random.default_rng(0).integers(k, size=(2, case.n))
    first = others if method == "labels" else X
    return {who: partial(f, first, labels) for who, f in _contestants("metrics", name).items()}


def cases() -> Iterator[Case]:
    shapes = [(100, 3, 2), (5000, 1, 7), (30_000, 13, 5), (10_000_000, 1, 3), (700_000, 27, 3)]
    shapes += [(150_000, 75, 40), (4000, 4096, 12), (12_000, 700, 90), (30_000, 5, 10_000)]
    for call in ("fit", "fit default", "predict", "transform", "score"):
        most = 1000 if call in ("fit default", "transform") else np.inf  # Or peers take minutes.
        yield from (Case(f"KMeans.{call}", *s) for s in shapes if s[2] < most)
    for form in FORMS:
        yield from (Case(f"KMeans.{call}", 200_000, 45, 24, form) for call in ("fit", "predict"))
        yield Case("PCA.fit", 200_000, 45, 5, form)
        yield Case("GaussianMixture.fit", 30_000, 11, 6, form)
        yield Case("linkage.ward", 4000, 11, 6, form)
    for variant in ("weights", "cosine", "restarts"):
        yield from (Case(f"KMeans.fit {variant}", *shape) for shape in shapes[2:6:3])
    for shape in (shapes[0], shapes[2], shapes[5], shapes[6]):
        for call in ("kmeans_plusplus", "MiniBatchKMeans.fit", "BisectingKMeans.fit"):
            yield Case(call, *shape)
        for call in ("BisectingKMeans.predict", "PCA.fit", "PCA.transform", "PCA.fit_transform"):
            yield Case(call, *shape)
        yield from (
            Case(f"{name}_score", *shape) for name in ("calinski_harabasz", "davies_bouldin")
        )
    for shape in [(100, 3, 2), (200_000, 1, 3), (20_000, 41, 7), (3000, 300, 3), (20_000, 5, 150)]:
        for call in ("fit", "fit diag", "fit tied", "predict", "predict_proba", "score_samples"):
            yield Case(f"GaussianMixture.{call}", *shape)
    for shape in [(100, 3, 2), (4000, 1, 5), (4000, 3, 5), (1500, 900, 5)]:
        for method in ("single", "complete", "average", "weighted", "centroid", "median", "ward"):
            yield Case(f"linkage.{method}", *shape)
        yield Case("AgglomerativeClustering.fit ward", *shape)
        yield Case("silhouette_score", *shape)
    for n, k in [(100, 2), (300_000, 7), (300_000, 5000)]:
        for name in ("adjusted_rand", "normalized_mutual_info", "rand"):
            yield Case(f"{name}_score.labels", n, 1, k)
    yield Case("adjusted_mutual_info_score.labels", 30_000, 1, 60)


def drawn_cases(seed: int) -> Iterator[Case]:
    rng = np.random.default_rng(seed)
    for call, (count, most_clusters, widest, seconds) in _DRAWN.items():
        while count:
            sizes = np.exp(rng.uniform(np.log([100, 1, 2]), np.log([1e7, widest, most_clusters])))
            n, d, k = map(int, sizes)
            form = str(rng.choice([*FORMS, *["float32", "float64"] * 4]))
            few = n // (1000 if form == "duplicated" else 10)
            if k <= few and n * d <= _MOST_VALUES and seconds(n, d, k) < 1:
                count -= 1
                yield Case(call, n, d, k, form)


def main(words: list[str], seed: int | None) -> None:
    warnings.simplefilter("ignore")
    lines = []
    for case in cases() if seed is None else drawn_cases(seed):
        if words and not any(word in str(case) for word in words):
            continue
        found, seconds = jobs(case), {}
        mine = timed(found.pop("ours"), _ENOUGH).seconds
        for who, job in found.items():
            with suppress(Exception):  # Peers fail on some forms, each in its own way.
                seconds[who] = timed(job, _ENOUGH).seconds
        if not seconds:
            continue
        peer = min(seconds, key=seconds.__getitem__)
        ratio = seconds[peer] / mine
        lines.append(
            (ratio, f"| {case} | {mine:.3g} | {peer} {seconds[peer]:.3g} | {ratio:.2f}x |")
        )
        print(lines[-1][1], file=sys.stderr, flush=True)
    print("| case | ours, s | best peer, s | ratio |\n| --- | --- | --- | --- |")
    print("\n".join(line for _, line in sorted(lines)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--seed", type=int)
    main(**vars(parser.parse_args()))
