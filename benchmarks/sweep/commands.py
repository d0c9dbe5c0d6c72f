"""The commands beside `benchmarks.script`. Both run in this process, so start-up is left out."""

import io
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import script
from benchmarks.races.cli import COMMANDS, prepare
from benchmarks.sweep.case import Call, Jobs
from benchmarks.sweep.graphs import radius
from fastcluster_engine.cli.app import run

_VALUES_A_SECOND = {
    "csv": 1e7,
    "csv.gz": 5e6,
    "parquet": 2e7,
    "feather": 2e7,
    "npy": 2e7,
    "jsonl": 2e6,
    "xlsx": 3e5,
}
"""About how fast each format is read. For .xlsx, writing it beforehand sets the limit."""


def _unheard(command: Callable[..., Any], *given: Any) -> None:
    with redirect_stdout(io.StringIO()):
        assert not command(*given)


def _command(name: str, suffix: str, X: np.ndarray, k: int) -> Jobs:
    data, result = f"rows.{suffix}", "out.npy" if suffix == "npy" else "out.csv"
    argument = {
        "dbscan": radius(script.standardized(X), 10) if name == "dbscan" else None,
        "pca": min(k, X.shape[1]),
        **{other: COMMANDS[other].argument for other in ("predict", "evaluate")},
    }.get(name, k)
    line = f"{prepare(Path(), name, data, X)} {COMMANDS[name].line.format(argument)}"
    line += f" -o {result}" * (name != "evaluate")
    jobs = {
        library: partial(_unheard, script.main, library, name, data, result, argument)
        for library in (["NumPy"] if suffix == "npy" else ["pandas", "polars"])
    }
    return jobs | {"ours": partial(_unheard, run, line.split())}


_FITTING: dict[str, Callable[[int, int, int], float]] = {
    "kmeans": lambda n, d, k: n * k * (d + 8) / 4e8,
    "gmm": lambda n, d, k: n * k * (d + 16) ** 2 / 2e8,
    "hierarchy": lambda n, d, k: n * n * (d + 30) / 2e9,
    "dbscan": lambda n, d, k: n * min(n, 300 * 2 ** min(d, 20)) * (d + 100) / 2e10,
    "hdbscan": lambda n, d, k: n * n * (d + 10) / 2e9,
    "spectral": lambda n, d, k: n * (k + 5) / 2e5 + n * n * d / 1e10,
    "pca": lambda n, d, k: n * d * d / 2e10 + n * min(k, d) / 2e6,
    "choose-k": lambda n, d, k: n * k * k * (d + 8) / 2e8 + k * min(n, 5000) ** 2 / 2e8,
    "predict": lambda n, d, k: 0,
    "evaluate": lambda n, d, k: n * n * (d + 200) / 5e10,
}
"""About the script's seconds, beyond reading and writing."""


def _call(name: str, suffix: str, count: int) -> Call:
    def seconds(n: int, d: int, k: int) -> float:
        return _FITTING[name](n, d, k) + n * (d + 15) / _VALUES_A_SECOND[suffix] + (d < 2)

    return Call(partial(_command, name, suffix), count, seconds, 20, 400, ("float64",))


CALLS = {
    **{f"command {name}, csv": _call(name, "csv", 1) for name in COMMANDS},
    **{f"command kmeans, {suffix}": _call("kmeans", suffix, 1) for suffix in _VALUES_A_SECOND},
    **{
        f"command {name}, parquet": _call(name, "parquet", 1)
        for name in ("dbscan", "pca", "predict")
    },
}
