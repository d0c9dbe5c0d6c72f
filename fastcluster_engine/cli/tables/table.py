"""The rows of one or more files, whatever their format."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from fastcluster_engine.cached import cached_property

_LEADING, _RUNS, _RUN = 100, 40, 10
"""A sample holds a column's first cells, and short runs of them from all over it."""


class TableFile(Protocol):
    """One file."""

    path: str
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

    def place(self, row: int) -> str:
        """Words that lead a person to this row."""


@dataclass(frozen=True)
class Table:
    """Files that have the same columns, one after another."""

    files: Sequence[TableFile]

    def __post_init__(self) -> None:
        first = self.files[0]
        for file in self.files[1:]:
            if differing := sorted(set(file.schema.names) ^ set(self.names)):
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
    def names(self) -> list[str]:
        return self.files[0].schema.names

    @cached_property
    def count(self) -> int:
        return sum(file.count for file in self.files)

    @cached_property
    def schema(self) -> pa.Schema:
        """Types that hold the values of every file."""
        try:
            return pa.unify_schemas([f.schema for f in self.files], promote_options="permissive")
        except pa.ArrowException as error:
            raise ValueError(f"{self.title} have columns of different types: {error}") from None

    @cached_property
    def samples(self) -> dict[str, pa.Array]:
        """Each column's sample from the first file in which it is not empty."""
        found = dict(self.files[0].samples())
        for file in self.files[1:]:
            if not (empty := [name for name, cells in found.items() if not len(cells)]):
                break
            later = file.samples()
            for name in empty:
                del found[name]
            found |= {name: later[name] for name in empty if name in later}
        return found

    def batches(self, columns: Sequence[str]) -> Iterator[tuple[int, pa.Table]]:
        """These columns of every row, with the number of each batch's first row."""
        first, schema = 0, pa.schema([self.schema.field(name) for name in columns])
        for file in self.files:
            for batch in file.batches(columns):
                yield first, batch if batch.schema.equals(schema) else batch.cast(schema)
                first += len(batch)

    def column(self, name: str) -> Any:
        """One whole column."""
        return pa.concat_tables(batch for _, batch in self.batches([name]))[name]

    def place(self, row: int) -> str:
        for file in self.files:
            if row < file.count:
                break
            row -= file.count
        return file.place(row)

    def find(self, name: str, wanted_by: str) -> str:
        """The column that a user means by `name`, in whatever letter case."""
        alike = [each for each in self.names if each.strip().casefold() == name.strip().casefold()]
        if name in self.names or len(alike) == 1:
            return name if name in self.names else alike[0]
        raise ValueError(
            f"{wanted_by} needs a column {name!r}, but {self.title} has only {listed(self.names)}."
        )


def samples_of(batch: pa.Table, share: float = 1.0) -> dict[str, pa.Array]:
    """Each column's first filled cells, and the batch's `share` of those from all over it."""
    runs, leading = 2 + int(_RUNS * share), int(_LEADING * share)

    def spread(rows: pa.Table) -> list[pa.Array]:
        if len(rows) > leading + runs * _RUN:
            starts = np.linspace(leading, len(rows) - _RUN, runs).astype(int).tolist()
            pieces = [rows.slice(0, leading), *(rows.slice(start, _RUN) for start in starts)]
            rows = pa.concat_tables(pieces)
        return [column.combine_chunks() for column in rows.columns]

    found = dict(zip(batch.column_names, spread(batch), strict=True))
    for name, column in zip(found, batch.columns, strict=True):
        if column.null_count:
            (found[name],) = spread(pa.table({name: column.drop_null()}))
    return found


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def listed(names: Sequence[str], most: int = 12) -> str:
    """Quoted names, as many as a sentence can bear."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more
