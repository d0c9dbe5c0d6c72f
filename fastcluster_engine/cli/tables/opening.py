"""From the DATA of a command to its `Table`."""

import logging
import os
from collections.abc import Sequence

from fastcluster_engine.blocks.files.scan import PARQUET, find_files
from fastcluster_engine.cli.options import Options
from fastcluster_engine.cli.tables.binary import FeatherFile, NpyFile, ParquetFile
from fastcluster_engine.cli.tables.json_lines import JsonLinesFile
from fastcluster_engine.cli.tables.partitions import partitions_of
from fastcluster_engine.cli.tables.sheet import SheetFile
from fastcluster_engine.cli.tables.spooling import is_pipe, text_source
from fastcluster_engine.cli.tables.table import Table, TableFile, counted
from fastcluster_engine.cli.tables.text import TextFile

log = logging.getLogger(__name__)


def _compressed(*suffixes: str) -> tuple[str, ...]:
    return tuple(suffix + more for suffix in suffixes for more in ("", ".gz", ".bz2", ".zst"))


_SUFFIXES: dict[type, tuple[str, ...]] = {
    TextFile: (*_compressed(".csv", ".tsv", ".txt"), ".zip"),
    SheetFile: (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"),
    JsonLinesFile: _compressed(".jsonl", ".ndjson"),
    ParquetFile: PARQUET,
    FeatherFile: (".feather", ".arrow", ".arrows", ".ipc"),
    NpyFile: (".npy",),
}
_READERS_OF_OPTION: dict[str, set[type]] = {
    "sheet": {SheetFile},
    "separator": {TextFile},
    "encoding": {TextFile},
    "header": {TextFile, SheetFile},
    "skip_rows": {TextFile, SheetFile},
    "decimal": _SUFFIXES.keys() - {NpyFile},
}
_IN_FOLDERS = (".npy", *PARQUET, ".csv", ".tsv", ".csv.gz", ".tsv.gz")
_ELSE_IN_FOLDERS = (
    *(*_compressed(".csv", ".tsv"), ".csv.zip", ".tsv.zip"),
    *(*_SUFFIXES[SheetFile], *_SUFFIXES[JsonLinesFile], *_SUFFIXES[FeatherFile]),
)
"""These count only in a folder with none of the others, beside which they are notes or copies."""


def data_files(patterns: Sequence[str]) -> list[str]:
    """The files that DATA means, in natural order within each pattern or folder."""
    return [path for pattern in patterns for path in _files(pattern)]


def _files(pattern: str) -> list[str]:
    if is_pipe(pattern):
        return [pattern]
    try:
        paths = find_files(pattern, _IN_FOLDERS)
    except FileNotFoundError:
        paths = find_files(pattern, _ELSE_IN_FOLDERS)
    # Excel keeps ~$name.xlsx beside a workbook that it has open.
    return [path for path in paths if not os.path.basename(path).startswith("~$")] or paths


def open_table(
    paths: Sequence[str], options: Options, patterns: Sequence[str] = (), keep_blank: bool = False
) -> Table:
    """Read the headers of binary files, and make a first pass over the others.

    `patterns` are the DATA that gave these paths. `keep_blank` keeps rows that have no value.
    """
    reader = _reader(paths[0])
    for path in paths:
        if _reader(path) is not reader:
            raise ValueError(f"{path} and {paths[0]} are files of different formats.")
    for name, readers in _READERS_OF_OPTION.items():
        if reader not in readers and getattr(options, name) != getattr(Options, name):
            log.warning("--%s has no effect on %s.", name.replace("_", "-"), paths[0])
    files: Sequence[TableFile]
    if reader is TextFile:
        files = _text_files(paths, options, keep_blank)
    elif reader is SheetFile:
        files = [SheetFile(path, options, keep_blank) for path in paths]
    else:
        files = list(map(reader, paths))
    table = Table(files, partitions_of(paths, patterns) if files[0].named else {})
    if isinstance(files[0], TextFile | SheetFile):
        _note_layout(files[0], options)
    return table


def _reader(path: str) -> type:
    if is_pipe(path):
        return TextFile
    for reader, suffixes in _SUFFIXES.items():
        if path.lower().endswith(suffixes):
            return reader
    raise ValueError(
        f"cannot read {path}: DATA must be .csv, .tsv, .txt, .xlsx, .jsonl, .parquet, .feather "
        "or .npy."
    )


def _text_files(paths: Sequence[str], options: Options, keep_blank: bool) -> list[TextFile]:
    memory = options.memory // len(paths)
    files = [TextFile(text_source(path), options, memory, keep_blank) for path in paths]
    for file in files:
        if file.layout.separator != files[0].layout.separator:  # Its 1,500 may be another number.
            raise ValueError(f"{file.path} and {files[0].path} have different separators.")
    return files


def _note_layout(file: TextFile | SheetFile, options: Options) -> None:
    layout, path = file.layout, file.path
    if layout.titles > options.skip_rows:
        above = counted(layout.titles, "line" if isinstance(file, TextFile) else "row")
        log.info("skipped %s above the table in %s.", above, path)
    if options.header is None and not layout.named:
        log.info("%s has no header, so its columns are numbered from 0 (see --header).", path)
    elif options.header is None and file.schema.names[-1].isdecimal():
        log.info("took the numbers on top of %s as column names (see --no-header).", path)
