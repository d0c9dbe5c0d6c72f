"""k-means from files in the page cache, beside the fit in memory plus a bare read for each pass."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from benchmarks.timing import Row, timed
from benchmarks.workloads import KMEANS
from fastcluster_engine import KMeans, scan


def write(form: str, stem: Path, rows: np.ndarray) -> Path:
    """Save a shard as "npy", or as Parquet "columns" or "lists", with the writers' defaults."""
    if form == "npy":
        np.save(path := stem.with_suffix(".npy"), rows)
        return path
    if form == "lists":
        table = {"vector": pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])}
    else:
        table = {f"x{j}": np.ascontiguousarray(column) for j, column in enumerate(rows.T)}
    parquet.write_table(pa.table(table), path := stem.with_suffix(".parquet"))
    return path


def race(name: str, form: str, count: int = 4) -> Row:
    X, k = KMEANS[name].rows(), KMEANS[name].k
    start = X[np.random.default_rng(1).choice(len(X), k, replace=False)]
    fit = partial(KMeans, k, init=start, max_iter=20, tol=0, backend="cpu")
    read: Callable[[Path], object] = np.load if form == "npy" else parquet.read_table
    with tempfile.TemporaryDirectory() as folder:
        shards = enumerate(np.array_split(X, count))
        paths = [write(form, Path(folder, f"part-{number}"), rows) for number, rows in shards]
        bare = timed(lambda: [read(path) is None for path in paths])
        ours = timed(lambda: fit().fit(scan(folder, cache=False)))
    memory = timed(lambda: fit().fit(X))
    np.testing.assert_array_equal(ours.result.cluster_centers_, memory.result.cluster_centers_)
    np.testing.assert_array_equal(ours.result.labels_, memory.result.labels_)
    passes = memory.result.n_iter_ + 2  # One validates the rows, and one labels them at the end.
    baseline = {"memory and reads": memory.seconds + passes * bare.seconds}
    check = f"the same bits; {memory.seconds:.3g} s in memory, and {passes} reads"
    return Row(f"{name}, {form} in {count} shards", ours.seconds, baseline, 0.67, check)


def held(name: str, form: str, count: int) -> Row:
    """Float16 Parquet that fits in memory, with no option given, beside the fit in memory alone."""
    X, k = KMEANS[name].rows().astype(np.float16), KMEANS[name].k
    start = X[np.random.default_rng(1).choice(len(X), k, replace=False)]
    fit = KMeans(k, init=start, max_iter=20, tol=0, backend="cpu").fit
    with tempfile.TemporaryDirectory() as folder:
        for number, rows in enumerate(np.array_split(X, count)):
            write(form, Path(folder, f"part-{number}"), rows)
        ours = timed(lambda: fit(scan(folder)).labels_)
    memory = timed(lambda: fit(X).labels_)
    np.testing.assert_array_equal(ours.result, memory.result)
    job = f"{name} in float16, {form} in {count} shards, held"
    return Row(job, ours.seconds, {"memory": memory.seconds}, 0.67, "the same labels")


JOBS = {
    f"{name}-{form}": partial(race, name, form)
    for name, forms in {
        "pixels": ("npy", "columns"),
        "blobs": ("npy", "columns"),
        "tall": ("npy",),
        "patches": ("npy", "columns", "lists"),
        "uniform": ("npy",),
        "tokens": ("npy", "columns", "lists"),
    }.items()
    for form in forms
} | {f"{name}-tiny": partial(race, name, "npy", 500) for name in ("pixels", "blobs", "patches")}
JOBS |= {
    f"{name}-{form}-held": partial(held, name, form, count)
    for name in ("patches", "tokens")
    for form, count in (("lists", 1), ("columns", 4))
}
