"""Parquet, Feather and .npy files as tables."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from fastcluster_engine.blocks.files.scan import scan
from fastcluster_engine.blocks.files.shard import File
from fastcluster_engine.cli.tables.layout import require_width
from fastcluster_engine.cli.tables.table import batch_rows, first_samples, slices

_SAMPLED_ROWS = 2**13
"""Parquet's columns have types, so a few rows tell what else there is to know."""
_BUFFER_BYTES = 2**16
_IPC_FILE, _FEATHER_1 = b"ARROW1", b"FEA1"
"""How such files begin. An IPC stream has no such mark."""


def _locate(path: str, row: int) -> str:
    return f"row {row} (counted from 0) of {path}"


def _require_distinct_names(path: str, names: list[str]) -> None:
    if len(set(names)) < len(names):
        raise ValueError(f"{path} has two columns of the same name.")


def _without_views(schema: pa.Schema) -> pa.Schema:
    """Polars, for one, writes text as views, which few of Arrow's functions take."""

    def plain(kind: pa.DataType) -> pa.DataType:
        if pa.types.is_dictionary(kind):
            return pa.dictionary(kind.index_type, plain(kind.value_type), kind.ordered)
        if pa.types.is_binary_view(kind):
            return pa.large_binary()
        return pa.large_string() if pa.types.is_string_view(kind) else kind

    return pa.schema([field.with_type(plain(field.type)) for field in schema], schema.metadata)


def _selected(batch: pa.RecordBatch, wanted: pa.Schema) -> pa.Table:
    table = pa.Table.from_batches([batch]).select(wanted.names)
    return table if table.schema.equals(wanted) else table.cast(wanted)


class ParquetFile:
    """A `TableFile` whose columns have types."""

    named = True

    def __init__(self, path: str) -> None:
        self.path, self._file = path, File.at(path)
        with self._file.reading(pa.ArrowException):
            footer = parquet.read_metadata(path)
            require_width(path, footer.num_columns)
            self.schema = _without_views(footer.schema.to_arrow_schema())
        self._footer, self.count = footer, footer.num_rows
        _require_distinct_names(path, self.schema.names)
        size = sum(footer.row_group(g).total_byte_size for g in range(footer.num_row_groups))
        self._step = batch_rows(self.count, size)

    def batches(self, columns: Sequence[str], step: int | None = None) -> Iterator[pa.Table]:
        wanted = pa.schema(map(self.schema.field, columns))
        with (
            self._file.reading(pa.ArrowException),
            parquet.ParquetFile(self.path, buffer_size=_BUFFER_BYTES, pre_buffer=False) as file,
        ):
            for batch in file.iter_batches(step or self._step, columns=list(columns)):
                yield _selected(batch, wanted)

    def samples(self) -> dict[str, pa.Array]:
        known = self._fractional()
        fields = [field for field in self.schema if field.name not in known]
        return first_samples(fields, lambda columns: self.batches(columns, _SAMPLED_ROWS))

    def locate(self, row: int) -> str:
        return _locate(self.path, row)

    def _fractional(self) -> set[str]:
        """The columns whose greatest value in the footer is no whole number."""
        if not self._footer.num_row_groups:
            return set()
        chunks = map(self._footer.row_group(0).column, range(self._footer.num_columns))
        tops = {c.path_in_schema: c.statistics.max for c in chunks if _has_top(c)}
        return {name for name, top in tops.items() if top % 1 > 0}


def _has_top(chunk: parquet.ColumnChunkMetaData) -> bool:
    floating = chunk.physical_type in ("FLOAT", "DOUBLE")
    return floating and chunk.is_stats_set and chunk.statistics.has_min_max


class FeatherFile:
    """A `TableFile` in Arrow's IPC format, as a file or as a stream."""

    named = True

    def __init__(self, path: str) -> None:
        self.path, self._file = path, File.at(path)
        with self._opened([]) as (schema, _):
            require_width(path, len(schema))
            self.schema = _without_views(schema)
            names = schema.names
        _require_distinct_names(path, names)
        self.count = sum(map(len, self.batches(names[:1])))

    def batches(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        wanted = pa.schema(map(self.schema.field, columns))
        with self._opened(columns) as (_, stored):
            for batch in stored:
                batch.validate(full=True)  # Arrow's reader trusts the offsets in a file.
                yield from slices(_selected(batch, wanted))

    def samples(self) -> dict[str, pa.Array]:
        return first_samples(self.schema, self.batches)

    def locate(self, row: int) -> str:
        return _locate(self.path, row)

    @contextmanager
    def _opened(self, columns: Sequence[str]) -> Iterator[tuple[pa.Schema, Iterable[Any]]]:
        """The schema and the record batches of these columns, or of all if there are none."""
        numbers = [self.schema.get_field_index(name) for name in columns]
        options = pa.ipc.IpcReadOptions(included_fields=numbers)
        with self._file.reading(pa.ArrowException), pa.OSFile(self.path) as file:
            if (start := file.read(len(_IPC_FILE))).startswith(_FEATHER_1):
                raise ValueError("it is in version 1 of Feather: save it again, in version 2.")
            if start == _IPC_FILE:
                reader = pa.ipc.open_file(file, options=options)
                yield reader.schema, map(reader.get_batch, range(reader.num_record_batches))
            else:
                file.seek(0)
                reader = pa.ipc.open_stream(file, options=options)
                yield reader.schema, reader


class NpyFile:
    """A `TableFile` of numbered columns."""

    named = False

    def __init__(self, path: str) -> None:
        self.path, self._rows = path, scan(path)
        self.count, width = self._rows.shape
        self._dtype = self._rows.dtype.newbyteorder("=")
        self.schema = pa.schema([(str(j), pa.from_numpy_dtype(self._dtype)) for j in range(width)])

    def batches(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        for block in map(np.asarray, self._rows.blocks()):
            yield pa.table({name: block[:, int(name)].astype(self._dtype) for name in columns})

    def samples(self) -> dict[str, pa.Array]:
        return {}

    def locate(self, row: int) -> str:
        return _locate(self.path, row)
