"""From the DATA of a command to its `Table`."""

import logging
from collections.abc import Sequence

from fastcluster_engine.blocks.files.scan import PARQUET, find_files
from fastcluster_engine.cli.options import Options
from fastcluster_engine.cli.tables.binary import NpyFile, ParquetFile
from fastcluster_engine.cli.tables.table import Table, counted
from fastcluster_engine.cli.tables.text import TextFile

log = logging.getLogger(__name__)

_COMPRESSIONS = ("", ".gz", ".bz2", ".zst")
_SUFFIXES = {
    "npy": (".npy",),
    "parquet": PARQUET,
    "text": tuple(
        kind + compression for kind in (".csv", ".tsv", ".txt") for compression in _COMPRESSIONS
    ),
}
_FOR_TEXT = ("separator", "header", "skip_rows", "encoding")
"""Options. --decimal is also for the numbers that Parquet holds as text."""


def data_files(patterns: Sequence[str]) -> list[str]:
    """The files that DATA means, in natural order within each pattern or folder."""
    in_folders = (".npy", *PARQUET, ".csv", ".tsv", ".csv.gz", ".tsv.gz")
    return find_files(patterns, in_folders)


def open_table(paths: Sequence[str], options: Options, keep_blank: bool = False) -> Table:
    """Read the headers of binary files, and make a first pass over text."""
    kind = _format(paths[0])
    for path in paths:
        if _format(path) != kind:
            raise ValueError(f"{path} and {paths[0]} are files of different formats.")
    if kind != "text":
        for name in (*_FOR_TEXT, "decimal") if kind == "npy" else _FOR_TEXT:
            if getattr(options, name) != getattr(Options, name):
                log.warning("--%s has no effect on %s.", name.replace("_", "-"), paths[0])
        return Table([(NpyFile if kind == "npy" else ParquetFile)(path) for path in paths])
    files = [TextFile(path, options, options.memory // len(paths), keep_blank) for path in paths]
    table, layout = Table(files), files[0].layout
    for file in files:
        if file.layout.separator != layout.separator:  # Its 1,500 may then mean something else.
            raise ValueError(f"{file.path} and {paths[0]} have different separators.")
    if layout.titles > options.skip_rows:
        log.info("skipped %s above the table in %s.", counted(layout.titles, "line"), paths[0])
    if options.header is None and not layout.named:
        log.info("%s has no header, so its columns are numbered from 0 (see --header).", paths[0])
    elif options.header is None and layout.names[-1].isdecimal():
        log.info("took the numbers on top of %s as column names (see --no-header).", paths[0])
    return table


def _format(path: str) -> str:
    for kind, suffixes in _SUFFIXES.items():
        if path.lower().endswith(suffixes):
            return kind
    raise ValueError(f"cannot read {path}: DATA must be .csv, .tsv, .txt, .parquet or .npy.")
