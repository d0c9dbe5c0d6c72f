"""The whole command, start-up included, against a pandas and scikit-learn script."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet

from benchmarks import workloads
from benchmarks.timing import Row, timed

_SCRIPT = Path(__file__).parents[1] / "script.py"
_ROWS, _COLUMNS = 1_000_000, 16
_SEEDS_DIFFER = 1.1
"""One seed's inertia may be this far above another's."""


def write_table(path: Path, rows: np.ndarray) -> None:
    """An id, a column of text and the rows to four decimals, as an export would have them."""
    numbers = np.arange(len(rows))
    table = pa.table(
        {
            "id": numbers,
            "region": pa.array(["north", "south", "east", "west"]).take(numbers % 4),
            **{f"x{j}": column.round(4) for j, column in enumerate(rows.T)},
        }
    )
    (csv.write_csv if path.suffix == ".csv" else parquet.write_table)(table, path)


def _race(suffix: str, k: int) -> Row:
    with tempfile.TemporaryDirectory() as folder:
        data, labels = Path(folder, f"rows{suffix}"), Path(folder, "labels.csv")
        write_table(data, workloads.gaussians(_ROWS, _COLUMNS, k, dtype="float64"))

        def measure(*arguments: object) -> tuple[float, float]:
            command = [sys.executable, *map(str, arguments)]
            seconds = timed(
                partial(subprocess.run, command, check=True, capture_output=True), enough=5
            ).seconds
            result = csv.read_csv(labels)
            assert np.array_equal(result["id"], np.arange(_ROWS))
            return seconds, float(np.square(result["distance"]).sum())

        options = "-k", k, "--standardize", "-o", labels
        ours, inertia = measure("-m", "fastcluster_engine", "kmeans", data, *options)
        theirs, their_inertia = measure(_SCRIPT, data, k, labels)
    assert inertia < _SEEDS_DIFFER * their_inertia
    check = f"inertia {inertia / their_inertia:.3f} of the script's"
    return Row(f"1M x 16 {suffix}, k {k}", ours, {"script": theirs}, 3, check)


JOBS = {
    f"{suffix[1:]}{k}": partial(_race, suffix, k)
    for k in (8, 100)
    for suffix in (".parquet", ".csv")
}
