"""The rows of one or more files, whatever their format."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
from pyarrow import compute

from fastcluster_engine.blocks.files.scan import PARQUET
from fastcluster_engine.cached import cached_property

log = logging.getLogger(__name__)

EXACT_INTEGERS = 2**53
"""float64 holds every whole number below this."""
_GREATEST_ID = 1e20
"""Ids have up to 20 digits. A greater number is an amount or a fill value."""
_LEADING_CELLS, _RUNS, _RUN_CELLS = 100, 40, 10
"""A sample holds a column's first cells, and short runs of them from all over it."""
_POOLED_FILES = 8
_MOST_ROWS, _BATCH_BYTES = 2**18, 2**26
"""The limits of a batch."""


class TableFile(Protocol):
    """One file."""

    path: str
    """What messages call it."""
    schema: pa.Schema
    named: bool
    """False where the names are only the columns' numbers."""

    @property
    def count(self) -> int:
        """Its rows."""

    def batches(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        """These columns of every row, cut in the same places each time."""

    def samples(self) -> dict[str, pa.Array]:
        """Some filled cells of each column, in order, unless it is known to hold amounts.

        A column with none is empty.
        """

    def locate(self, row: int) -> str:
        """Words that lead a person to this row."""


@dataclass(frozen=True)
class Table:
    """Files that have the same columns, one after another."""

    files: Sequence[TableFile]
    folders: Mapping[str, pa.Array] = field(default_factory=dict)
    """For each key in the names of folders, as in year=2024, each file's value."""

    def __post_init__(self) -> None:
        first = self.files[0]
        for file in self.files[1:]:
            if differing := sorted(set(file.schema.names) ^ set(first.schema.names)):
                raise ValueError(
                    f"{file.path} and {first.path} have different columns: only one has "
                    f"{listed(differing)}."
                )
        if not self.count:
            raise ValueError(f"{self.title} has no rows.")

    @property
    def title(self) -> str:
        more = len(self.files) - 1
        return self.files[0].path + (f" and {counted(more, 'more file')}" if more else "")

    @property
    def paths(self) -> list[str]:
        return [file.path for file in self.files]

    @property
    def named(self) -> bool:
        return self.files[0].named

    @cached_property
    def partitions(self) -> dict[str, pa.Array]:
        """The last columns: the `folders` that are not in the files too, as those of Polars are."""
        stored = self.files[0].schema.names
        return {name: values for name, values in self.folders.items() if name not in stored}

    @cached_property
    def names(self) -> list[str]:
        return [*self.files[0].schema.names, *self.partitions]

    @cached_property
    def count(self) -> int:
        return sum(file.count for file in self.files)

    @cached_property
    def schema(self) -> pa.Schema:
        """Types that hold the values of every file."""
        added = pa.schema([(name, values.type) for name, values in self.partitions.items()])
        schemas = [*(file.schema for file in self.files), added]
        try:
            return pa.unify_schemas(schemas, promote_options="permissive")
        except pa.ArrowException as error:
            raise ValueError(f"{self.title} have columns of different types: {error}") from None

    @cached_property
    def samples(self) -> dict[str, pa.Array]:
        """Each column's sample from the first file in which it is not empty.

        One partition is no sample of the others, so the cells of several are pooled.
        """
        rows = np.linspace(0, self.count - 1, min(self.count, _LEADING_CELLS + _RUNS * _RUN_CELLS))
        owners = np.searchsorted(np.cumsum([file.count for file in self.files]), rows, "right")
        pooled = set(owners[:: max(1, len(owners) // _POOLED_FILES)]) if self.folders else set()
        found = dict(self.files[0].samples())
        for number, file in enumerate(self.files[1:], 1):
            wanted = [name for name, cells in found.items() if number in pooled or not len(cells)]
            later = file.samples() if wanted else {}
            for name in wanted:
                cells, kind = found.pop(name), self.schema.field(name).type
                if name in later:
                    found[name] = pa.concat_arrays([cells.cast(kind), later[name].cast(kind)])
        return found | {n: values.take(owners).drop_null() for n, values in self.partitions.items()}

    def scannable(self, columns: Sequence[str]) -> bool:
        """Whether `scan` can read these columns from `paths`."""
        stored = self.partitions.keys().isdisjoint(columns)
        return stored and self.files[0].path.lower().endswith((".npy", *PARQUET))

    def batches(self, columns: Sequence[str]) -> Iterator[tuple[int, pa.Table]]:
        """These columns of every row, with the number of each batch's first row."""
        first, schema = 0, pa.schema([self.schema.field(name) for name in columns])
        for number in range(len(self.files)):
            for batch in self._batches_of(number, columns):
                yield first, batch if batch.schema.equals(schema) else batch.cast(schema)
                first += len(batch)

    def column(self, name: str) -> Any:
        """One whole column."""
        return pa.concat_tables(batch for _, batch in self.batches([name]))[name]

    def locate(self, row: int) -> str:
        for file in self.files:
            if row < file.count:
                break
            row -= file.count
        return file.locate(row)

    def find(self, name: str, wanted_by: str) -> str:
        """The column that a user means by `name`, in whatever letter case."""
        alike = [each for each in self.names if each.strip().casefold() == name.strip().casefold()]
        if name in self.names or len(alike) == 1:
            return name if name in self.names else alike[0]
        raise ValueError(
            f"{wanted_by} needs a column {name!r}, but {self.title} has only {listed(self.names)}."
        )

    def _batches_of(self, number: int, columns: Sequence[str]) -> Iterator[pa.Table]:
        """Those of one file, with the values of its folders."""
        file, stored = self.files[number], [n for n in columns if n not in self.partitions]
        added = {n: values[number] for n, values in self.partitions.items() if n in columns}
        batches = file.batches(stored) if stored else slices(pa.table({"": pa.nulls(file.count)}))
        for batch in batches:
            for name, value in added.items():
                batch = batch.append_column(name, pa.repeat(value, len(batch)))
            yield batch.select(columns)


def samples_of(batch: pa.Table, share: float = 1.0) -> dict[str, pa.Array]:
    """Each column's first filled cells, and the batch's `share` of those from all over it."""
    runs, leading = 2 + int(_RUNS * share), int(_LEADING_CELLS * share)

    def spread(rows: pa.Table) -> list[pa.Array]:
        if len(rows) > leading + runs * _RUN_CELLS:
            starts = np.linspace(leading, len(rows) - _RUN_CELLS, runs).astype(int).tolist()
            pieces = [rows.slice(0, leading), *(rows.slice(start, _RUN_CELLS) for start in starts)]
            rows = pa.concat_tables(pieces)
        return [column.combine_chunks() for column in rows.columns]

    found = dict(zip(batch.column_names, spread(batch), strict=True))
    for name, column in zip(found, batch.columns, strict=True):
        if column.null_count:
            (found[name],) = spread(pa.table({name: column.drop_null()}))
    return found


def first_samples(
    fields: Iterable[pa.Field], batches: Callable[[list[str]], Iterator[pa.Table]]
) -> dict[str, pa.Array]:
    """The sample of each plain column, from the first of the `batches` in which it has cells."""
    found = {f.name: pa.nulls(0, f.type) for f in fields if not pa.types.is_nested(f.type)}
    for batch in batches(list(found)) if found else ():
        found |= samples_of(batch.select([name for name in found if not len(found[name])]))
        if all(map(len, found.values())):
            break
    return found


def batch_rows(count: int, size: int) -> int:
    """The rows in a batch, where `count` rows take `size` bytes."""
    return max(1, min(_MOST_ROWS, _BATCH_BYTES * count // max(1, size)))


def slices(rows: pa.Table) -> Iterator[pa.Table]:
    """Rows in memory as batches."""
    step = batch_rows(len(rows), rows.get_total_buffer_size())
    return (rows.slice(first, step) for first in range(0, len(rows), step))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def listed(names: Sequence[str], most: int = 12) -> str:
    """Quoted names, as many as a sentence can bear."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more


def warn_of_rounding(path: str, rows: pa.Table) -> None:
    """A sheet's numbers, and JSON's beyond 64 bits, are read as float64, which spoils a long id."""
    for name, cells in zip(rows.column_names, rows.columns, strict=True):
        if (
            cells.type == pa.float64()
            and EXACT_INTEGERS <= (compute.max(cells).as_py() or 0) < _GREATEST_ID
        ):
            message = (
                "column %r of %s has numbers that are rounded to 16 digits: store ids as text."
            )
            log.warning(message, name, path)
