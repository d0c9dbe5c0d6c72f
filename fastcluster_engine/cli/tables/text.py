"""Delimited text, read as text: what a cell means is decided later, and never by the reader."""

import io
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute, csv

from fastcluster_engine.blocks.files.shard import File
from fastcluster_engine.cached import cached_property
from fastcluster_engine.cli.options import Options
from fastcluster_engine.cli.tables.layout import HEAD_ROWS, Record, find_layout, narrow, records
from fastcluster_engine.cli.tables.numbers import read_each_way
from fastcluster_engine.cli.tables.spooling import Spool
from fastcluster_engine.cli.tables.table import counted, samples_of

log = logging.getLogger(__name__)

_BLOCK_BYTES = 2**22
"""What the reader parses at a time, and so the longest row."""
_COLUMN_BYTES, _BATCH_BYTES = 2**20, 2**26
"""A batch's size for each of its columns, and its limit.

Each call on a column gives up the GIL, and may wait 5 ms to get it back from the importing thread.
"""


@dataclass(frozen=True)
class _Contents:
    """What one pass learns."""

    count: int
    samples: dict[str, pa.Array]
    last: pa.Table | None
    batches: list[pa.Table] | None
    """All of the rows, if they fit in memory."""


class TextFile:
    """A `TableFile` whose cells are all strings, and null where they are empty.

    It is read more than once, so each read refuses a file that has changed since it was opened.
    """

    def __init__(
        self, source: str | Spool, options: Options, memory: int, keep_blank: bool = False
    ) -> None:
        """It is held if it fits in `memory` bytes. `keep_blank` keeps rows of bare separators."""
        path, stored = (source, source) if isinstance(source, str) else (source.name, source.path)
        self.path, self._file, self._encoding = path, File.at(stored), options.encoding
        self._source = source  # A spool's file lasts only as long as the spool.
        self._memory, self._keep_blank, self._blank_rows = memory, keep_blank, 0
        with self._lines() as lines:
            head = list(islice(lines, options.skip_rows))
            head += (narrow(path, line, options) for line in islice(lines, HEAD_ROWS))
        self.layout = layout = find_layout(path, head, options)
        self.named = layout.named
        self.schema = pa.schema([(name, pa.string()) for name in layout.names])
        self._has_rows = len(head) > layout.skipped

    @property
    def count(self) -> int:
        return self._contents.count

    @property
    def last_row(self) -> pa.Table | None:
        return self._contents.last

    def batches(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        held = self._contents.batches
        return (batch.select(columns) for batch in (self._read() if held is None else held))

    def samples(self) -> dict[str, pa.Array]:
        return self._contents.samples

    def locate(self, row: int) -> str:
        with self._records() as found:
            whole = (record for record in found if len(record.cells) == len(self.schema))
            record = next(islice(whole, row, None), None)
        return f"row {row + 1}" + (f" (line {record.first})" if record else "") + f" of {self.path}"

    @cached_property
    def _contents(self) -> _Contents:
        count, size, last = 0, 0, None
        held: list[pa.Table] = []
        samples: dict[str, list[pa.Array]] = {name: [] for name in self.schema.names}
        for number, batch in enumerate(self._read(), 1):
            self._refuse_swallowed_rows(batch, count)
            count, size, last = count + len(batch), size + batch.get_total_buffer_size(), batch[-1:]
            held = [*held, batch] if size <= self._memory else []
            for name, cells in samples_of(batch, 1 / number).items():
                samples[name].append(cells)
        if self._blank_rows:
            log.info("skipped %s in %s.", counted(self._blank_rows, "blank row"), self.path)
        joined = {n: pa.chunked_array(p, pa.string()).combine_chunks() for n, p in samples.items()}
        return _Contents(count, joined, last, held if size <= self._memory else None)

    @contextmanager
    def _unchanged(self) -> Iterator[None]:
        """It also names the file in Arrow's errors for damaged compression."""
        try:
            with self._file.unchanged():
                yield
        except OSError as error:
            if error.errno is not None:
                raise
            raise ValueError(f"cannot read {self.path}: {error}") from None

    @contextmanager
    def _lines(self) -> Iterator[Iterator[str]]:
        try:
            with (
                self._unchanged(),
                pa.input_stream(self._file.path) as stream,
                io.TextIOWrapper(stream, self._encoding, newline="") as file,
            ):
                yield chain([file.readline().removeprefix("\N{BYTE ORDER MARK}")], file)
        except UnicodeError:
            raise self._undecodable() from None

    @contextmanager
    def _records(self) -> Iterator[Iterator[Record]]:
        with self._lines() as lines:
            skipped = self.layout.skipped
            body = chain(["\n"] * skipped, islice(lines, skipped, None))
            yield records(body, self.layout.separator)

    def _read(self) -> Iterator[pa.Table]:
        blocks, size, enough = [], 0, min(_BATCH_BYTES, _COLUMN_BYTES * len(self.schema))
        for block in filter(len, map(self._without_blank_rows, self._blocks())):
            blocks.append(block)
            if (size := size + block.get_total_buffer_size()) >= enough:
                yield pa.Table.from_batches(blocks)
                blocks, size = [], 0
        if blocks:
            yield pa.Table.from_batches(blocks)

    def _blocks(self) -> Iterator[pa.RecordBatch]:
        if not self._has_rows:
            return
        layout = self.layout
        reading = csv.ReadOptions(
            block_size=_BLOCK_BYTES,
            skip_rows=layout.skipped,
            column_names=layout.names,
            encoding=self._encoding,
        )
        parsing = csv.ParseOptions(
            delimiter=layout.separator,
            newlines_in_values=True,
            invalid_row_handler=lambda row: (
                "error" if row.text.replace(layout.separator, "").strip() else "skip"
            ),
        )
        converting = csv.ConvertOptions(
            column_types=self.schema, null_values=[""], strings_can_be_null=True
        )
        try:
            with (
                self._unchanged(),
                csv.open_csv(self._file.path, reading, parsing, converting) as reader,
            ):
                for block in reader:
                    self._file.require_unchanged()  # The caller may stop before the end.
                    yield block
        except (pa.ArrowInvalid, UnicodeError) as error:
            self._refuse_ragged_rows()
            raise ValueError(f"cannot read {self.path}: {error}") from None

    def _without_blank_rows(self, block: pa.RecordBatch) -> pa.RecordBatch:
        if self._keep_blank or not all(column.null_count for column in block.itercolumns()):
            return block
        filled = np.any([np.asarray(column.is_valid()) for column in block.columns], axis=0)
        self._blank_rows += int((~filled).sum())
        return block.filter(filled)

    def _undecodable(self) -> ValueError:
        return ValueError(
            f"{self.path} is not {self._encoding} text: name its encoding, as in --encoding cp1252 "
            "or --encoding utf-16."
        )

    def _refuse_ragged_rows(self) -> None:
        with self._records() as found:
            for record in found:
                if len(record.cells) != len(self.schema):
                    spans_lines = record.last > record.first
                    quote = ", or a quote that is never closed" if spans_lines else ""
                    cells, text = len(record.cells), self.layout.separator.join(record.cells)
                    raise ValueError(
                        f"line {record.first} of {self.path} has {counted(cells, 'cell')} where "
                        f"the table has {len(self.schema)}{quote}: {text[:60]!r}."
                    )

    def _refuse_swallowed_rows(self, batch: pa.Table, first: int) -> None:
        """A stray quote makes one cell of the rows after it, and the file is still valid."""
        layout = self.layout
        if not layout.numeric.any():
            return
        for name in layout.names:
            if not any(map(_has_line_feed, batch[name].chunks)):
                continue
            broken = compute.match_substring(batch[name], "\n").fill_null(False)
            rows, cells = np.flatnonzero(broken), batch[name].filter(broken).to_pylist()
            inner = (cell.split("\n")[1].split(layout.separator) for cell in cells)
            whole = {r: c for r, c in zip(rows, inner, strict=True) if len(c) == len(layout.names)}
            flat = pa.array(chain.from_iterable(whole.values()), pa.string())
            numbers = read_each_way(flat).number.reshape(-1, len(layout.names))
            for index in np.flatnonzero(numbers[:, layout.numeric].all(axis=1)):
                place = self.locate(first + int(list(whole)[index]))
                raise ValueError(
                    f"{place} opens a quote in column {name!r} that takes in the rows after it."
                )


def _has_line_feed(chunk: Any) -> bool:
    text = chunk.buffers()[2]
    return text is not None and b"\n" in text.to_pybytes()
