"""The memory promise at full size. Private memory is Linux's RssAnon, sampled from outside."""

import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from fastcluster_engine import KMeans, load

pytestmark = [pytest.mark.long, pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")]

FIT = """
import sys
from fastcluster_engine import KMeans, save, scan
folder, k, iterations = sys.argv[1], *map(int, sys.argv[2:])
model = KMeans(k, max_iter=iterations, random_state=0, backend="cpu", n_threads=2)
save(model.fit(scan(folder, cache=False)), folder + "/model.npz")
"""


@pytest.fixture
def folder(tmp_path):
    yield tmp_path
    shutil.rmtree(tmp_path)


def blobs(n, d, k, dtype):
    rng, X = np.random.default_rng(0), np.empty((n, d), dtype)
    centres = rng.standard_normal((k, d), np.float32)
    for part in np.array_split(X, 200):
        part[:] = (
            rng.standard_normal(part.shape, np.float32) + centres[rng.integers(k, size=len(part))]
        )
    return X


def write(folder, form, X, shards):
    for number, rows in enumerate(np.array_split(X, shards)):
        if form == "npy":
            np.save(folder / f"part-{number}.npy", rows)
        else:
            lists = pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])
            table, path = pa.table({"vector": lists}), folder / f"part-{number}.parquet"
            parquet.write_table(table, path, use_dictionary=False)


def fit_elsewhere(folder, k, iterations):
    """The model that a new process fits to the folder, and that process's peak private bytes."""
    peak = 0
    with subprocess.Popen([sys.executable, "-c", FIT, folder, str(k), str(iterations)]) as child:
        while child.poll() is None:
            status = Path(f"/proc/{child.pid}/status").read_text()
            peak = max([peak, *(1024 * int(kb) for kb in re.findall(r"RssAnon:\s+(\d+)", status))])
            time.sleep(0.005)
    assert child.returncode == 0
    print(f"peak private memory: {peak / 1e9:.2f} GB")
    return load(folder / "model.npz"), peak


@pytest.mark.parametrize("form", ["npy", "parquet"])
def test_4_gb_of_shards_take_under_1_gb_and_give_the_labels_of_the_fit_in_memory(folder, form):
    X = blobs(8_000_000, 128, 64, np.float32)
    write(folder, form, X, shards=16)
    wanted = KMeans(64, max_iter=3, random_state=0, backend="cpu").fit(X)
    model, peak = fit_elsewhere(folder, 64, 3)
    np.testing.assert_array_equal(model.labels_, wanted.labels_)
    np.testing.assert_array_equal(model.cluster_centers_, wanted.cluster_centers_)
    assert peak < 1e9


def test_float16_embeddings_go_into_20_000_clusters_within_the_promise(folder):
    n, d, k = 1_000_000, 256, 20_000
    write(folder, "parquet", X := blobs(n, d, k, np.float16), shards=4)
    KMeans(300, max_iter=2, backend="cpu").fit(X[:20_000])  # Compiling takes memory of its own.
    model, peak = fit_elsewhere(folder, k, 2)
    np.testing.assert_array_equal(model.labels_[::100], model.predict(X[::100]))
    interpreter, blocks, models = 2.5e8, 2.5e8, 12 * k * d * 8
    assert peak < interpreter + blocks + models + 32 * n
