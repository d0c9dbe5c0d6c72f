"""k-means from files, sparse rows and Dask; and saving a model."""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet
from scipy import sparse

from fastcluster_engine import KMeans, load, save, scan

from .common import BACKENDS, THREADS, blobs, skip_unless_useful

SHAPES = [(20_000, 8, 10), (1_000_000, 16, 100), (100_000, 384, 256)]
_ITERATIONS = 10


class _Fits:
    """What the suites measure, on the `X` and `model` of a subclass's `setup`."""

    timeout = 300

    def start(self, centres, backend, threads):
        given = {"max_iter": _ITERATIONS, "tol": 0, "backend": backend, "n_threads": threads}
        self.model = KMeans.from_centers(centres, **given)
        KMeans.from_centers(centres, **{**given, "max_iter": 2}).fit(self.X)

    def time_10_iterations(self, *_):
        self.model.fit(self.X)

    def time_predict(self, *_):
        np.asarray(self.model.predict(self.X))

    peakmem_10_iterations = time_10_iterations


class FilesSuite(_Fits):
    params = (BACKENDS, SHAPES, THREADS, ["npy", "columns", "lists"])
    param_names = ("backend", "n, d, k", "threads", "files")

    def setup(self, backend, shape, threads, form):
        n, d, k = shape
        skip_unless_useful(backend, threads, _ITERATIONS * n * d * k)
        self.folder = tempfile.TemporaryDirectory()
        rows = blobs(n // 8, d, k)  # One shard at a time, so that peak memory is the fit's.
        for number in range(8):
            stem, shard = Path(self.folder.name, f"part-{number}"), rows + number / 8
            if form == "npy":
                np.save(stem, shard)
            elif form == "lists":
                lists = pa.FixedSizeListArray.from_arrays(shard.ravel(), d)
                parquet.write_table(pa.table({"vector": lists}), f"{stem}.parquet")
            else:
                columns = {f"x{j}": shard[:, j].copy() for j in range(d)}
                parquet.write_table(pa.table(columns), f"{stem}.parquet")
        self.X = scan(self.folder.name, cache=False)
        self.start(rows[: 2 * k : 2], backend, threads)

    def teardown(self, *_):
        self.folder.cleanup()


class SparseSuite(_Fits):
    params = (BACKENDS, [(2_000, 1_000, 10), (500_000, 1_000, 32), (50_000, 50_000, 100)], THREADS)
    param_names = ("backend", "n, d, k", "threads")

    def setup(self, backend, shape, threads):
        n, d, k = shape
        skip_unless_useful(backend, threads, _ITERATIONS * n * d * k)
        density = 0.3 / d**0.5
        self.X = sparse.random_array((n, d), density=density, format="csr", dtype="f4", rng=0)
        self.start(self.X[:k].toarray(), backend, threads)


class DaskSuite(_Fits):
    params = (BACKENDS, SHAPES, THREADS)
    param_names = ("backend", "n, d, k", "workers")

    def setup(self, backend, shape, workers):
        n, d, k = shape
        skip_unless_useful(backend, workers, _ITERATIONS * n * d * k)
        try:
            import dask.array as da
            from distributed import Client
        except ImportError:
            raise NotImplementedError from None
        local = {"host": "127.0.0.1", "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
        self.client = Client(
            n_workers=workers, threads_per_worker=1, dashboard_address=None, **local
        )
        rows = da.random.default_rng(0).random((n, d), "f4", chunks=(-(-n // (2 * workers)), d))
        self.X = rows.persist()
        self.start(self.X[:k].compute(), backend, 1)

    def teardown(self, *_):
        self.client.close()


class SavingSuite:
    params = ([(10, 8), (20_000, 384)],)
    param_names = ("k, d",)

    def setup(self, shape):
        self.folder, self.model = (
            tempfile.TemporaryDirectory(),
            KMeans.from_centers(blobs(*shape, 1)),
        )
        self.path = Path(self.folder.name, "model.npz")
        save(self.model, self.path)

    def teardown(self, _):
        self.folder.cleanup()

    def time_save(self, _):
        save(self.model, self.path)

    def time_load(self, _):
        load(self.path)

    peakmem_load = time_load
