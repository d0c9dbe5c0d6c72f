"""Every command, start-up included, against the script that a user would write."""

import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import joblib
import numpy as np
import pyarrow as pa
from pyarrow import csv, feather, parquet
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import StandardScaler

import fastcluster_engine as engine
from benchmarks import workloads
from benchmarks.timing import Row, timed
from fastcluster_engine.estimators.prepared import PreparedModel

_SCRIPT = Path(__file__).parents[1] / "script.py"
_K = 8
_SEEDS_DIFFER = 1.1
"""One seed's inertia may be this far above another's."""
_ENVIRONMENT = {name: v for name, v in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
"""Every installed package has its bytecode, so a checkout must be allowed to write its own."""


@dataclass(frozen=True)
class Command:
    """How to run a command, and the rows that its script can do in a few seconds."""

    line: str
    argument: object
    """What the script is given, and what stands for {} in the line."""
    large: int
    wide: int


COMMANDS = {
    "kmeans": Command("-k {}", _K, 1_000_000, 50_000),
    "gmm": Command("-k {}", _K, 100_000, 5_000),
    "hierarchy": Command("-k {}", _K, 10_000, 3_000),
    "dbscan": Command("--eps {}", 1.5, 50_000, 20_000),
    "hdbscan": Command("--min-cluster-size {}", 15, 20_000, 3_000),
    "spectral": Command("-k {}", _K, 30_000, 10_000),
    "pca": Command("-n {}", 4, 1_000_000, 50_000),
    "choose-k": Command("--max-k {}", 12, 100_000, 3_000),
    "predict": Command("", "model.joblib", 1_000_000, 50_000),
    "evaluate": Command("--labels {}", "labels.npy", 15_000, 10_000),
}


def write_table(path: Path, rows: np.ndarray) -> None:
    """An id, a column of text and the rows to four decimals, as an export would have them."""
    if path.suffix == ".npy":
        return np.save(path, rows.astype(np.float32))
    numbers = np.arange(len(rows))
    table = pa.table(
        {
            "id": numbers,
            "region": pa.array(["north", "south", "east", "west"]).take(numbers % 4),
            **{f"x{j}": column.round(4) for j, column in enumerate(rows.T)},
        }
    )
    if path.suffix == ".xlsx":
        return table.to_pandas().to_excel(path, index=False)
    if path.suffix == ".jsonl":
        return table.to_pandas().to_json(path, orient="records", lines=True)
    if path.suffix in (".parquet", ".feather"):
        return (parquet.write_table if path.suffix == ".parquet" else feather.write_feather)(
            table, path
        )
    with pa.output_stream(path) as stream:  # It compresses if the name asks for that.
        return csv.write_csv(table, stream)


def run(folder: Path, line: str) -> str:
    """What Python prints when it is given this line."""
    command = [sys.executable, *(str(_SCRIPT) if w == "SCRIPT" else w for w in line.split())]
    settings = {"cwd": folder, "env": _ENVIRONMENT, "capture_output": True, "text": True}
    return subprocess.run(command, check=True, **settings).stdout


def prepare(folder: Path, name: str, data: str, rows: np.ndarray) -> str:
    """Write what a command needs, and return its line up to its own options."""
    write_table(folder / data, rows)
    if name not in ("predict", "evaluate"):
        return f"{name} {data} --standardize"
    some = rows[:5000].astype(np.float32 if data.endswith(".npy") else np.float64)
    scaler = StandardScaler().fit(some)
    model = KMeans(_K, n_init=3, random_state=0).fit(scaler.transform(some))
    if name == "evaluate":
        np.save(folder / "labels.npy", model.predict(scaler.transform(rows.astype(some.dtype))))
        return f"evaluate {data} --standardize"
    joblib.dump((scaler, model), folder / "model.joblib")
    numbered = data.endswith(".npy")
    recipe = {
        "columns": [f"{'' if numbered else 'x'}{j}" for j in range(rows.shape[1])],
        "table_width": rows.shape[1] if numbered else None,
        "offsets": scaler.mean_,
        "scales": scaler.scale_,
    }
    same = engine.KMeans.from_centers(model.cluster_centers_)
    engine.save(PreparedModel(same, recipe), folder / "model.npz")
    return f"predict model.npz {data}"


def _read(path: Path) -> dict[str, np.ndarray]:
    if path.suffix == ".csv":
        table = csv.read_csv(path)
        assert np.array_equal(table["id"], np.arange(len(table)))
        return {name: table[name].to_numpy() for name in table.column_names}
    array = np.load(path)
    return {"cluster": array} if array.ndim == 1 else {"pc1": array[:, 0]}


def _compared(ours: dict[str, np.ndarray], theirs: dict[str, np.ndarray]) -> str:
    if "pc1" in ours:
        np.testing.assert_allclose(abs(ours["pc1"]), abs(theirs["pc1"]), atol=0.01)
        return "the same scores"
    if "distance" in ours and ours["cluster"].max() == theirs["cluster"].max():
        share = np.square(ours["distance"]).sum() / np.square(theirs["distance"]).sum()
        assert share < _SEEDS_DIFFER
        return f"inertia {share:.3f} of the script's"
    return f"adjusted Rand {adjusted_rand_score(ours['cluster'], theirs['cluster']):.2f}"


def _race(name: str, size: str, suffix: str, k: int = _K) -> Row:
    command, data = COMMANDS[name], f"rows.{suffix}"
    n, d = {"large": (command.large, 16), "wide": (command.wide, 384)}[size]
    argument, result = (
        command.argument if k == _K else k,
        "out.npy" if suffix == "npy" else "out.csv",
    )
    with tempfile.TemporaryDirectory() as place:
        folder, peers, judging = Path(place), {}, name == "evaluate"
        line = prepare(folder, name, data, workloads.gaussians(n, d, k, dtype="float64"))
        line += f" {command.line.format(argument)}" + f" -o {result}" * (not judging)
        ours = timed(partial(run, folder, f"-m fastcluster_engine {line}"))
        found = {} if judging else _read(folder / result)
        for library in ["NumPy"] if suffix == "npy" else ["pandas", "polars"]:
            script = partial(run, folder, f"SCRIPT {library} {name} {data} {result} {argument}")
            theirs = timed(script, warm_up=tuple)  # It has nothing to compile.
            peers[library] = theirs.seconds
        if judging:
            silhouette = float(theirs.result.splitlines()[-1].split()[0])
            assert abs(float(ours.result.split("silhouette")[1].split()[0]) - silhouette) < 1e-3
        check = "the same silhouette" if judging else _compared(found, _read(folder / result))
    target = 3 if (name, size) == ("kmeans", "large") and suffix != "npy" else 2
    title = f"{name}, {n:,} x {d} {suffix}" + f", k {k}" * (k != _K)
    return Row(title, ours.seconds, peers, target, check)


JOBS = {
    f"{name}-{size}-{suffix}": partial(_race, name, size, suffix)
    for name in COMMANDS
    for size in ("large", "wide")
    for suffix in ("csv", "parquet", "npy")
} | {f"kmeans-100-{s}": partial(_race, "kmeans", "large", s, 100) for s in ("csv", "parquet")}
