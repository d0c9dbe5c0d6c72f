"""The whole `kmeans` command on a table, without the start-up of its process."""

import tempfile
from pathlib import Path

import pyarrow as pa
from pyarrow import csv, parquet

from fastcluster_engine.cli.app import run

from .common import BACKENDS, THREADS, blobs, skip_unless_useful

_K = 8


class KMeansCommand:
    params = (BACKENDS, [(100_000, 8), (1_000_000, 16)], THREADS, ["csv", "parquet"])
    param_names = ("backend", "shape", "threads", "format")

    def setup(self, backend, shape, threads, form):
        skip_unless_useful(backend, threads, 20 * shape[0] * shape[1] * _K)
        self.folder = tempfile.TemporaryDirectory()
        data, labels = (str(Path(self.folder.name, name)) for name in (f"x.{form}", "labels.csv"))
        table = pa.table({f"x{j}": column for j, column in enumerate(blobs(*shape, _K).T)})
        (csv.write_csv if form == "csv" else parquet.write_table)(table, data)
        options = f"-k {_K} --standardize --backend {backend} --threads {threads} --quiet"
        self.arguments = ["kmeans", data, "-o", labels, *options.split()]
        assert run(self.arguments) == 0

    def teardown(self, *_):
        self.folder.cleanup()

    def time_command(self, *_):
        run(self.arguments)

    def peakmem_command(self, *_):
        run(self.arguments)
