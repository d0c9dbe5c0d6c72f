"""Writing tables of results: CSV, TSV, .xlsx, Parquet and .npy."""

import csv
import io
import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
from pyarrow import compute, parquet
from pyarrow import csv as arrow_csv

from fastcluster_engine.blocks.ahead import map_ahead
from fastcluster_engine.cli import features, xlsx
from fastcluster_engine.cli.columns import is_text
from fastcluster_engine.cli.dataset import Dataset
from fastcluster_engine.cli.options import Options
from fastcluster_engine.cli.tables.numbers import read_each_way
from fastcluster_engine.kernels.protocol.rows import Columns
from fastcluster_engine.kernels.runtime.pool import default_threads
from fastcluster_engine.persistence.atomic import is_replaceable
from fastcluster_engine.persistence.writable import require_writable

log = logging.getLogger(__name__)

STDOUT = Path("-")
NO_VALUE = -3
"""In .npy, the label of a dropped row where -1 is noise, as in scikit-learn's HDBSCAN."""
_SEPARATORS = {".csv": ",", ".tsv": "\t", "": ","}
_SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet", ".npy")
_TYPED = (".xlsx", ".parquet")
"""Formats in which a feature that was read as text is written as a number."""
_MOST_RESULTS = 3
"""The columns that a clustering adds to a row."""
_ROWS_AT_ONCE = 2**16
_CELLS_AT_ONCE = 2**17
"""What a thread turns into text at a time."""
_NEVER_QUOTED = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean
_FORMULA = r"^\s*[=+\-@]|^[\t\r]"


def check_destinations(options: Options, inputs: Iterable[str | Path]) -> None:
    """Refuse at once what could not be written later, or would destroy another file of the run."""
    taken = {os.path.realpath(path): "an input" for path in inputs}
    for name in ("output", "centers", "report", "save"):
        path, option = getattr(options, name), f"--{name}"
        if path is None or (name == "output" and path == STDOUT):
            continue
        require_writable(path, option)
        known = _SUFFIXES if is_replaceable(path) else (*_SUFFIXES, "")  # A bare pipe gets CSV.
        if name in ("output", "centers") and path.suffix.lower() not in known:
            raise ValueError(
                f"{option} must end in .csv, .tsv, .xlsx, .parquet or .npy, unlike {path}."
            )
        if path.is_char_device():  # Such as /dev/null, which any number of outputs can share.
            continue
        real = os.path.realpath(path)
        if real in taken:
            raise ValueError(f"{option} would overwrite {path}, which is {taken[real]}.")
        if options.init and name != "save" and real == os.path.realpath(options.init):
            raise ValueError(f"{option} would overwrite {path}, which is --init.")
        taken[real] = option


def check_sizes(options: Options, count: int, kept: int, features: int) -> None:
    """Refuse before the fit a sheet too small for `count` rows, `kept` columns or the features."""
    if options.output is not None and _suffix(options.output) == ".xlsx":
        xlsx.require_room(options.output, count, kept + _MOST_RESULTS)
    if options.centers is not None and _suffix(options.centers) == ".xlsx":
        xlsx.require_room(options.centers, 1, 1 + features)


def _suffix(path: Path | None) -> str:
    return "" if path is None else path.suffix.lower()


def is_matrix(path: Path | None) -> bool:
    return _suffix(path) == ".npy"


def by_input_row(
    data: Dataset, keep: Sequence[str], results: Iterable[pa.Table]
) -> Iterator[pa.Table]:
    """The columns to `keep` beside the `results` of the kept rows, null for other rows."""
    waiting = iter(results)
    ready = next(waiting)
    spans = range(0, data.table.count, _ROWS_AT_ONCE)
    bare = ((first, pa.table([data.kept[first : first + spans.step]], ["_"])) for first in spans)
    typed = _suffix(data.options.output) in _TYPED
    names = [_apart(name, ready.column_names, keep) for name in keep] + ready.column_names
    for first, batch in data.table.batches(keep) if keep else bare:
        kept = data.kept[first : first + len(batch)]
        while len(ready) < (count := int(kept.sum())):
            ready = pa.concat_tables([ready, next(waiting)])
        part, ready = ready.slice(0, count), ready.slice(count)
        if count < len(kept):
            part = part.take(pa.array(np.cumsum(kept) - 1, mask=~kept))
        batch = _with_numbers(data, batch, first, kept) if typed else batch
        yield pa.table(batch.select(keep).columns + part.columns, names)


def _with_numbers(data: Dataset, batch: pa.Table, first: int, kept: np.ndarray) -> pa.Table:
    """The batch with its features as numbers. A word among them, in a row of totals, is lost."""
    for name in () if kept.all() else data.spellings.keys() & batch.column_names:
        cells, words = batch[name].cast(pa.string()), ~kept
        words[words] = ~read_each_way(cells.filter(words)).number
        place = batch.schema.get_field_index(name)
        batch = batch.set_column(place, name, compute.if_else(words, None, cells))
    return features.parsed(data.table, batch, first, data.spellings)


def _apart(name: str, results: list[str], keep: Sequence[str]) -> str:
    if name not in results:
        return name
    new = f"input_{name}"
    while new in keep:
        new = f"input_{new}"
    log.info("the input's column %r is written as %r.", name, new)
    return new


def write_table(
    file: BinaryIO, path: Path, tables: Iterable[pa.Table], count: int, no_label: int = -1
) -> None:
    """Write `count` rows in the format that `path` names. .npy has `no_label` for an empty one."""
    tables = iter(tables)
    first, suffix = next(tables), path.suffix.lower()
    every = chain([first], tables)
    if suffix == ".parquet":
        try:
            writer = parquet.ParquetWriter(file, first.schema, use_dictionary=["cluster"])
        except pa.ArrowNotImplementedError as error:
            raise ValueError(f"Parquet cannot hold a kept column ({error}). Write CSV.") from None
        with writer:
            for table in every:
                writer.write_table(table)
    elif suffix == ".xlsx":
        xlsx.require_room(path, count, first.num_columns)
        xlsx.write_sheet(file, first.schema, every, _as_text)
    elif suffix == ".npy":
        _write_matrix(file, (_matrix(table, no_label) for table in every), count)
    else:
        _write_text(file, first.column_names, every, _SEPARATORS[suffix])


def table_of(columns: Mapping[str, Any], names: Sequence[str], matrix: np.ndarray) -> pa.Table:
    """Some columns, and then a matrix's under these names."""
    return pa.table([*columns.values(), *np.ascontiguousarray(matrix.T)], [*columns, *names])


def _matrix(table: pa.Table, no_label: int) -> np.ndarray:
    """Labels are a vector; anything else is a matrix with NaN for none."""
    if table.column_names == ["cluster"] and pa.types.is_integer(table["cluster"].type):
        return table["cluster"].fill_null(no_label).to_numpy()
    return np.asarray(Columns(tuple(column.to_numpy() for column in table.columns)))


def _write_matrix(file: BinaryIO, blocks: Iterator[np.ndarray], count: int) -> None:
    first = next(blocks)
    header = np.lib.format.header_data_from_array_1_0(first)
    np.lib.format.write_array_header_1_0(file, header | {"shape": (count, *first.shape[1:])})
    for block in chain([first], blocks):
        file.write(block.data)


def _write_text(
    file: BinaryIO, names: list[str], tables: Iterable[pa.Table], separator: str
) -> None:
    header = io.StringIO()
    cells = _defused(pa.array(names), "the header").to_pylist()
    csv.writer(header, delimiter=separator, lineterminator="\r\n").writerow(cells)
    file.write(header.getvalue().removesuffix("\r\n").encode() + b"\n")
    step = max(1, _CELLS_AT_ONCE // len(names))
    pieces = ((t.slice(at, step), separator) for t in tables for at in range(0, len(t), step))
    for text in map_ahead(_text, pieces, default_threads()):
        file.write(text)


def _text(table: pa.Table, separator: str) -> pa.Buffer:
    columns, quoted = [], False
    for name, cells in zip(table.column_names, table.columns, strict=True):
        if not any(is_plain(cells.type) for is_plain in _NEVER_QUOTED):
            cells = _as_text(cells)
            # Most ids are letters and digits, which is far quicker to see than to match patterns.
            if not compute.all(compute.ascii_is_alnum(cells)).as_py():
                cells = _defused(cells, f"column {name!r}")
                structural = compute.match_substring_regex(cells, f'["\r\n{separator}]')
                quoted = quoted or bool(compute.any(structural).as_py())
        columns.append(cells)
    sink, style = pa.BufferOutputStream(), "needed" if quoted else "none"
    settings = arrow_csv.WriteOptions(
        include_header=False, delimiter=separator, quoting_style=style
    )
    arrow_csv.write_csv(pa.table(columns, table.column_names), sink, settings)
    return sink.getvalue()


def _as_text(cells: Any) -> Any:
    kind = cells.type
    if pa.types.is_duration(kind):
        return compute.binary_join_element_wise(cells.cast(pa.string()), kind.unit, " ")
    castable = pa.types.is_primitive(kind) and not pa.types.is_interval(kind)
    if castable or is_text(kind) or pa.types.is_decimal(kind):
        return cells.cast(pa.string())
    text = (v.hex() if isinstance(v, bytes) else v and str(v) for v in cells.to_pylist())
    return pa.array([value or None for value in text], pa.string())


def _defused(cells: Any, where: str) -> Any:
    """The cells, with an apostrophe before each that a spreadsheet would run."""
    risky = np.array(compute.match_substring_regex(cells, _FORMULA).fill_null(False))
    if risky.any():
        suspects = cells.filter(risky)
        lone = np.asarray(compute.match_substring_regex(suspects, r"^ *-+ *$"))
        risky[risky] = ~(read_each_way(suspects).number | lone)
    if not risky.any():
        return cells
    log.info("text in %s that a spreadsheet would run as a formula begins with '.", where)
    return compute.if_else(risky, compute.binary_join_element_wise("'", cells, ""), cells)
