"""The command at full size, in a process of its own, as a user runs and interrupts it."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

import fastcluster_engine as engine
from tests.blocks.files.test_large import blobs, folder, write  # noqa: F401

pytestmark = [
    pytest.mark.long,
    pytest.mark.skipif(sys.platform != "linux", reason="measures Linux's private memory"),
]


def command(home, line, interrupt_when=bool):
    """The status, output and peak private bytes of a command on the shards in `home`."""
    arguments = [sys.executable, "-m", "fastcluster_engine", *line.split(), "--backend", "cpu"]
    environment = os.environ | {"PYTHONPATH": str(Path(engine.__file__).parents[1])}
    peak, interrupted = 0, False
    with (
        open(home / "out.json", "w+") as out,
        subprocess.Popen(
            [*arguments, "--threads", "2"], cwd=home, env=environment, stdout=out
        ) as child,
    ):
        while child.poll() is None:
            memory = psutil.Process(child.pid).memory_info()
            peak = max(peak, memory.rss - memory.shared)
            if not interrupted and (interrupted := interrupt_when()):
                child.send_signal(signal.SIGTERM)
            time.sleep(0.005)
    print(f"peak private memory: {peak / 1e9:.2f} GB")
    return child.returncode, (home / "out.json").read_text(), peak


@pytest.mark.parametrize("form", ["npy", "parquet"])
def test_4_gb_of_shards_are_streamed_by_default_in_under_1_gb(folder, form):  # noqa: F811
    write(folder, form, X := blobs(8_000_000, 128, 64, np.float32), shards=16)
    wanted = engine.KMeans(64, max_iter=3, random_state=0, backend="cpu").fit(X).labels_
    status, _, peak = command(folder, f"kmeans part-*.{form} -k 64 --max-iter 3 -o labels.npy")
    assert status == 0
    np.testing.assert_array_equal(np.load(folder / "labels.npy"), wanted)
    assert peak < 1e9


def test_an_interrupted_fit_of_20_000_clusters_resumes_from_its_checkpoint(folder):  # noqa: F811
    n, d, k = 500_000, 256, 20_000
    write(folder, "parquet", X := blobs(n, d, k, np.float16), shards=4)
    line, model = (
        f"kmeans part-* -k {k} --tol 0 --memory 100M --save m.npz -o l.npy",
        folder / "m.npz",
    )
    status, _, peak = command(folder, line, interrupt_when=model.exists)
    assert (status, (folder / "l.npy").exists()) == (130, False)
    start = engine.load(model).model.cluster_centers_
    status, out, later = command(folder, f"{line} --init m.npz --max-iter 1 --json")
    assert (status, json.loads(out)["streamed"]) == (0, True)
    wanted = engine.KMeans(k, init=start, max_iter=1, backend="cpu").fit(X)
    np.testing.assert_array_equal(np.load(folder / "l.npy"), wanted.labels_)
    interpreter, blocks, models = 3e8, 2.5e8, 12 * k * d * 8
    assert max(peak, later) < interpreter + blocks + models + 32 * n
