"""The first half of every command: from DATA to a `Dataset`. It needs no estimator."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path

import pyarrow as pa

from fastcluster_engine.cli import columns, coordinates, features, outputs
from fastcluster_engine.cli.console import Reporter
from fastcluster_engine.cli.dataset import (
    Dataset,
    read_dataset,
    scaled_in_place,
    with_fills_and_scales,
)
from fastcluster_engine.cli.options import Options
from fastcluster_engine.cli.tables.opening import data_files, open_table
from fastcluster_engine.cli.tables.spooling import STDIN, is_pipe
from fastcluster_engine.cli.tables.table import Table
from fastcluster_engine.kernels.runtime.workers import Workers

_importer = Workers(1, "fastcluster-engine-importer")


@dataclass(frozen=True)
class Opened:
    """A command's table, and what its options name in it."""

    table: Table
    options: Options
    reporter: Reporter
    truth: str | None
    labels: str | None
    """The column that `evaluate` judges."""
    keep: list[str] | None
    data: Dataset | None = None
    """None where a saved model says how to prepare the rows."""

    @property
    def reserved(self) -> dict[str, str]:
        uses = {self.truth: "--truth", self.labels: "--labels"}
        return {name: option for name, option in uses.items() if name is not None}


@contextmanager
def opened(
    patterns: Sequence[str],
    options: Options,
    model: Path | None = None,
    labels: str | None = None,
    degrees: bool = False,
) -> Iterator[Opened]:
    """Check the destinations, and read the table while `commands` is imported.

    `model` is that of `predict`. With `degrees`, the rows are places on the Earth.
    """
    with Reporter(options.quiet).listening() as reporter:
        paths = data_files(patterns)
        inputs = [str(path) for path in (*paths, model, labels) if path]
        outputs.check_destinations(options, ["/dev/stdin" if p == STDIN else p for p in inputs])
        with _importing("fastcluster_engine.cli.commands"):
            reporter.stage(f"Reading {paths[0]}")
            table = open_table(paths, options, patterns)
            in_file = labels is not None and (Path(labels).is_file() or is_pipe(labels))
            in_table = labels in table.names or not in_file
            run = Opened(
                table,
                options,
                reporter,
                options.truth and table.find(options.truth, "--truth"),
                table.find(labels, "--labels") if labels and in_table else None,
                _keep(table, options),
            )
            if model is None and options.init is None:
                run = replace(run, data=_dataset(run, degrees))
            width = len(run.data.recipe.names) if run.data else 0
            outputs.check_sizes(options, table.count, len(run.keep or ()), width)
        yield run


@contextmanager
def _importing(module: str) -> Iterator[None]:
    """Import a module on another thread, while the block works mostly without the GIL.

    The block must import nothing that the module does, or it could see that half initialised.
    """
    pa.array([])  # Arrow's first conversion imports pandas, as scikit-learn is about to.
    imported = _importer.submit(import_module, module)
    try:
        yield
    finally:
        imported.result()


def _keep(table: Table, options: Options) -> list[str] | None:
    if options.keep is None:
        return None
    if options.output is None or outputs.is_matrix(options.output):
        raise ValueError("--keep needs -o with a .csv, .tsv, .xlsx or .parquet file.")
    if options.keep == ["all"]:
        return table.names
    return columns.named_columns(table, options.keep, "--keep")


def _dataset(run: Opened, degrees: bool) -> Dataset:
    selection = (coordinates if degrees else columns).select(run.table, run.options, run.reserved)
    recipe = replace(features.recipe_for(run.table, selection), degrees=degrees)
    data = coordinates.checked(read_dataset(run.table, selection, recipe, run.options))
    return scaled_in_place(with_fills_and_scales(data))
