"""A call, a case of it, and what the families of calls share."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import fastcluster_engine as ours
from benchmarks.workloads import gaussians

Jobs = dict[str, Callable[[], Any]]
"""Ours, under "ours", and the peers'."""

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
    """Clusters, components or neighbours."""
    form: str = "float32"

    def __str__(self) -> str:
        return f"{self.call}, {self.n:,} x {self.d} {self.form}, k {self.k}"

    def rows(self) -> Any:
        """Clusters that overlap, so that bounds are not simply a gift."""
        rows = gaussians(self.n, self.d, max(self.k, 4), 4 / self.d**0.5)
        return FORMS[self.form](rows)


@dataclass(frozen=True)
class Call:
    """How to race a call, and what cases to draw for it."""

    jobs: Callable[[Any, int], Jobs]
    """From the rows and k."""
    count: int
    seconds: Callable[[int, int, int], float]
    """About what the peers take for n, d and k. It is 1 or more for a shape that makes no sense."""
    most_k: int = 1000
    widest: int = 4096
    forms: tuple[str, ...] = (*FORMS, *("float32", "float64") * 4)


def namesakes(module: str, name: str) -> dict[str, Any]:
    """Our class or function, and those of scikit-learn and oneDAL."""
    found = {"ours": getattr(ours.metrics if module.startswith("metrics") else ours, name)}
    found["scikit-learn"] = getattr(importlib.import_module(f"sklearn.{module}"), name)
    if name in ("KMeans", "PCA") and importlib.util.find_spec("sklearnex"):
        found["oneDAL"] = getattr(importlib.import_module(f"sklearnex.{module}"), name)
    return found


def functions(module: str, name: str, *given: Any, **options: Any) -> Jobs:
    return {who: partial(f, *given, **options) for who, f in namesakes(module, name).items()}


def fitted(module: str, name: str, X: Any, k: int, **options: Any) -> dict[str, Any]:
    """The namesakes, fitted on the first rows."""
    few = X[: max(2000, 3 * k)]
    return {who: kind(k, **options).fit(few) for who, kind in namesakes(module, name).items()}


def methods(module: str, name: str, method: str, X: Any, k: int, **options: Any) -> Jobs:
    if method.startswith("fit"):
        models = {who: kind(k, **options) for who, kind in namesakes(module, name).items()}
    else:
        models = fitted(module, name, X, k, **options)
    return {who: partial(getattr(model, method), X) for who, model in models.items()}


def floats(X: Any, dtype: str = "float32") -> np.ndarray:
    """For the peers that take nothing else. Converting is not counted in their time."""
    return np.ascontiguousarray(X, dtype)
