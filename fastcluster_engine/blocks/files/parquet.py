"""Parquet files: plain columns of numbers, or one column of lists of them."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from fastcluster_engine.blocks.ahead import allowed_threads
from fastcluster_engine.blocks.arrays import as_block, numbers
from fastcluster_engine.blocks.embeddings import (
    as_matrix,
    is_list_type,
    is_number_type,
    stored_type,
)
from fastcluster_engine.blocks.files.shard import File, Shard
from fastcluster_engine.blocks.stream import Part, Values

_BLOCK_VALUES = 2**22
"""Decoding a list takes several times its values' memory, so blocks are smaller than for .npy."""
_COLUMN_RUN, _WIDE_BLOCKS = 2**16, 4
"""Many plain columns decode well only in runs this long, so their blocks may be larger."""
_BUFFER_BYTES = 2**16
"""With no buffer, each column of a row group would be read whole, however long it is."""
_ID = re.compile(r"(?i:(.*[_ ])?id)|.*[a-z](Id|ID)")


def open_parquet(file: File, columns: Sequence[Any] | None) -> Shard:
    """The shard of these columns: by default the one list column if there is one, or else all."""
    with file.reading(pa.ArrowException):
        footer = _footer(file)
        schema = footer.schema.to_arrow_schema()
        names = tuple(_default_columns(schema) if columns is None else columns)
        kinds = _kinds(schema, names)
        listed = len(names) == 1 and is_list_type(kinds[0])
        width = _list_width(file, names[0], kinds[0]) if listed else len(names)
    dtypes = {_dtype(stored_type(kind).value_type if listed else kind) for kind in kinds}
    sizes = [footer.row_group(i).num_rows for i in range(footer.num_row_groups)]
    reader = _Reader(file, names, width or 1, listed, tuple(accumulate(sizes, initial=0)))
    parts, start, count = [], 0, 0
    for stop, size in enumerate(sizes, 1):
        count += size
        if stop == len(sizes) or count + sizes[stop] > reader.most_rows:
            parts.append(Part(count, partial(reader.read, range(start, stop), count)))
            start, count = stop, 0
    parts = [part for part in parts if part.rows]
    return Shard(
        file, parts, width, np.result_type(*dtypes), None if listed else names, decoded=True
    )


@lru_cache(maxsize=8)
def _footer(file: File) -> Any:
    return parquet.read_metadata(file.path)


def _open(file: File) -> Any:
    return parquet.ParquetFile(
        file.path,
        metadata=_footer(file),
        buffer_size=_BUFFER_BYTES,
        pre_buffer=False,
        page_checksum_verification=True,
    )


def _dtype(kind: Any) -> np.dtype:
    if pa.types.is_decimal(kind):
        return np.dtype(float)
    return pa.array([], kind).to_numpy(False).dtype


def _default_columns(schema: Any) -> list[str]:
    index = (schema.pandas_metadata or {}).get("index_columns", ())
    lists = [field.name for field in schema if is_list_type(field.type)]
    if len(lists) == 1:
        return lists
    names = [name for name in schema.names if name not in index]
    for name in names:
        if _ID.fullmatch(name) and is_number_type(schema.field(name).type):
            raise ValueError(
                f"column {name!r} looks like an id, which would distort any fit. Pass columns= "
                f"with the features, from {names}."
            )
    return names


def _kinds(schema: Any, names: tuple[Any, ...]) -> list[Any]:
    if not names:
        raise ValueError("it has no columns.")
    for name in names:
        if not isinstance(name, str) or schema.get_field_index(name) < 0:
            how = "more than one column" if name in schema.names else "no column"
            raise ValueError(f"it has {how} named {name!r}. Its columns are {schema.names}.")
    kinds = [schema.field(name).type for name in names]
    others = [f"{n!r} is {k}" for n, k in zip(names, kinds, strict=True) if not is_number_type(k)]
    if others and not (len(names) == 1 and is_list_type(kinds[0])):
        raise ValueError(
            f"column {', '.join(others)}. Pass columns= with columns of numbers, or with one "
            "column of lists of numbers."
        )
    return kinds


def _list_width(file: File, name: str, kind: Any) -> int | None:
    if pa.types.is_fixed_size_list(kind := stored_type(kind)):
        return kind.list_size
    with _open(file) as opened:
        for batch in opened.iter_batches(1, columns=[name], use_threads=False):
            if not (first := batch.column(name)[0].values):
                raise ValueError(f"row 0 has no values in column {name!r}.")
            return len(first)
    return None


@dataclass(frozen=True)
class _Reader:
    file: File
    names: tuple[str, ...]
    width: int
    listed: bool
    firsts: Sequence[int]
    """The number of each row group's first row."""

    @property
    def most_rows(self) -> int:
        run = 1 if self.listed else min(_COLUMN_RUN, _WIDE_BLOCKS * _BLOCK_VALUES // self.width)
        return max(1, run, _BLOCK_VALUES // self.width)

    def read(self, row_groups: range, count: int) -> Iterator[Values]:
        """The `count` rows of these row groups, in blocks of about equal size."""
        done, name = 0, self.names[0]
        with self.file.reading(pa.ArrowException), _open(self.file) as opened:
            first = self.firsts[row_groups.start]
            for batch in self._batches(opened, row_groups, count):
                self.file.require_unchanged()
                if self.listed:
                    lists = batch.column(name)
                    yield numbers(
                        as_matrix(lists, f"column {name!r}", self.width, first + done), name
                    )
                else:
                    yield as_block(batch.select(self.names))
                done += len(batch)
            if done != count:
                raise ValueError(f"{count} rows were promised, and {done} were found.")

    def _batches(self, opened: Any, row_groups: range, count: int) -> Iterable[Any]:
        parallel = not self.listed and allowed_threads.get() >= pa.cpu_count() > 1
        settings = {"columns": list(self.names), "use_threads": parallel}
        blocks = -(-count // self.most_rows)
        # Read whole, columns share a decoder's buffers: it is faster, and takes a third the memory.
        if blocks <= 2 and not self.listed:
            return [opened.read_row_groups(row_groups, **settings)]
        return opened.iter_batches(-(-count // blocks), row_groups, **settings)
