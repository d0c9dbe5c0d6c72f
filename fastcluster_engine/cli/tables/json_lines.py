"""JSON lines as a table: an object on each line, with a key for each column."""

import re
from collections.abc import Iterator, Sequence

import pyarrow as pa
from pyarrow import json

from fastcluster_engine.blocks.files.shard import File
from fastcluster_engine.cli.tables.layout import require_width
from fastcluster_engine.cli.tables.table import first_samples, slices, warn_of_rounding

_BLOCK_BYTES = 2**22
"""What the reader parses at a time, and so the longest line."""


class JsonLinesFile:
    """A `TableFile` that is held in memory, since its last line can change a column's type."""

    named = True

    def __init__(self, path: str) -> None:
        self.path = path
        with File.at(path).reading(pa.ArrowException):
            rows = _read(path, [])
            # Arrow takes "2024-01-31" for a timestamp, which would be written back with a time.
            if dates := [f.name for f in rows.schema if pa.types.is_timestamp(f.type)]:
                names, rows = rows.column_names, None
                rows = _read(path, dates).select(names)
        require_width(path, rows.num_columns)
        warn_of_rounding(path, rows)
        self._rows, self.schema, self.count = rows, rows.schema, len(rows)

    def batches(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        return (batch.select(columns) for batch in slices(self._rows))

    def samples(self) -> dict[str, pa.Array]:
        return first_samples(self.schema, self.batches)

    def place(self, row: int) -> str:
        return f"row {row + 1} of {self.path}"


def _read(path: str, as_text: list[str]) -> pa.Table:
    parsing = json.ParseOptions(pa.schema([(name, pa.string()) for name in as_text]))
    try:
        return json.read_json(path, json.ReadOptions(block_size=_BLOCK_BYTES), parsing)
    except pa.ArrowInvalid as error:  # Arrow counts rows from the start of a block, not the file.
        cause = re.sub(r"\.? in row \d+$", "", str(error))
        raise ValueError(
            f"{cause}. Each line must be an object, and each key keep one type."
        ) from None
