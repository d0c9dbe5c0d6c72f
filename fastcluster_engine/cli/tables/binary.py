"""Parquet and .npy files as tables."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from fastcluster_engine.blocks.files.scan import scan
from fastcluster_engine.blocks.files.shard import File
from fastcluster_engine.cli.tables.layout import require_width
from fastcluster_engine.cli.tables.table import samples_of

_MOST_ROWS, _BATCH_BYTES = 2**18, 2**26
_SAMPLED_ROWS = 2**13
"""Parquet's columns have types, so a few rows tell what else there is to know."""
_BUFFER_BYTES = 2**16


def _place(path: str, row: int) -> str:
    return f"row {row} (counted from 0) of {path}"


class ParquetFile:
    """A `TableFile` whose columns have types."""

    named = True

    def __init__(self, path: str) -> None:
        self.path, self._file = path, File.at(path)
        with self._file.reading(pa.ArrowException):
            footer = parquet.read_metadata(path)
            require_width(path, footer.num_columns)
            self.schema, self.count = footer.schema.to_arrow_schema(), footer.num_rows
        self._footer = footer
        if len(set(self.schema.names)) < len(self.schema.names):
            raise ValueError(f"{path} has two columns of the same name.")
        size = sum(footer.row_group(g).total_byte_size for g in range(footer.num_row_groups))
        self._step = max(1, min(_MOST_ROWS, _BATCH_BYTES * self.count // max(1, size)))

    def batches(self, columns: Sequence[str], step: int | None = None) -> Iterator[pa.Table]:
        with (
            self._file.reading(pa.ArrowException),
            parquet.ParquetFile(self.path, buffer_size=_BUFFER_BYTES, pre_buffer=False) as file,
        ):
            for batch in file.iter_batches(step or self._step, columns=list(columns)):
                yield pa.Table.from_batches([batch]).select(columns)

    def samples(self) -> dict[str, pa.Array]:
        known = self._fractional()
        found = {
            field.name: pa.nulls(0, field.type)
            for field in self.schema
            if not (field.name in known or pa.types.is_nested(field.type))
        }
        if not found:
            return found
        for batch in self.batches(list(found), _SAMPLED_ROWS):
            found |= samples_of(batch.select([name for name in found if not len(found[name])]))
            if all(map(len, found.values())):
                break
        return found

    def place(self, row: int) -> str:
        return _place(self.path, row)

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

    def place(self, row: int) -> str:
        return _place(self.path, row)
