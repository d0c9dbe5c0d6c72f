"""JSON lines as a table: an object on each line, with a key for each column."""

import io
import json
from collections.abc import Iterator, Sequence

import pyarrow as pa
from pyarrow import json as arrow_json

from fastcluster_engine.blocks.files.shard import File
from fastcluster_engine.cli.tables.layout import require_width
from fastcluster_engine.cli.tables.table import first_samples, slices, warn_of_rounding

_BLOCK_BYTES = 2**22
"""What the reader parses at a time, and so the longest line."""
_KINDS = {
    int: "a number",
    float: "a number",
    bool: "true or false",
    str: "text",
    list: "a list",
    dict: "an object",
}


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

    def locate(self, row: int) -> str:
        return f"row {row + 1} of {self.path}"


def _read(path: str, as_text: list[str]) -> pa.Table:
    parsing = arrow_json.ParseOptions(pa.schema([(name, pa.string()) for name in as_text]))
    try:
        rows = arrow_json.read_json(path, arrow_json.ReadOptions(block_size=_BLOCK_BYTES), parsing)
        rows.validate(full=True)  # Not every release of Arrow checks that text is UTF-8.
    except pa.ArrowInvalid:
        _refuse_first_bad_line(path)
        raise
    return rows


def _refuse_first_bad_line(path: str) -> None:
    """Arrow's errors give no line."""
    kinds: dict[str, str] = {}
    for number, line in enumerate(io.BufferedReader(pa.input_stream(path)), 1):
        if len(line) > _BLOCK_BYTES:
            raise ValueError(f"line {number} is longer than {_BLOCK_BYTES >> 20} MB.")
        try:
            row = json.loads(line, parse_constant=_refuse_constant) if line.strip() else {}
        except (ValueError, RecursionError) as error:
            raise ValueError(
                f"line {number} is not JSON: {getattr(error, 'msg', error)}."
            ) from None
        if not isinstance(row, dict):
            raise ValueError(f"line {number} is not an object with a key for each column.")
        for key, value in row.items():
            if (kind := _KINDS.get(type(value))) and kinds.setdefault(key, kind) != kind:
                raise ValueError(
                    f"line {number} has {kind} in {key!r}, where others have {kinds[key]}."
                )


def _refuse_constant(name: str) -> None:
    raise ValueError(f"write null in place of {name}")
