"""Writing a table as the one sheet of an .xlsx workbook, by XlsxWriter."""

import logging
import math
import tempfile
from collections.abc import Callable, Iterable
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa

log = logging.getLogger(__name__)

_MOST_ROWS, _MOST_COLUMNS, _LONGEST_TEXT = 2**20, 2**14, 2**15 - 1
_DIGITS = 15
"""Those that a spreadsheet keeps of a number."""
_FIRST_YEAR = 1901
"""A sheet has no dates before 1900, and programs disagree on that year's."""
_CELLS_AT_ONCE = 2**17
"""How many are Python objects at a time."""
_NUMBERS = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean


def require_room(path: Path, rows: int, columns: int) -> None:
    """Refuse a table that a sheet cannot hold below a header."""
    for count, most, noun in (rows, _MOST_ROWS - 1, "rows"), (columns, _MOST_COLUMNS, "columns"):
        if count > most:
            raise ValueError(
                f"{path} needs {count:,} {noun}, and a sheet holds at most {most:,}: write .csv "
                "or .parquet."
            )


def write_sheet(
    file: BinaryIO, schema: pa.Schema, tables: Iterable[pa.Table], as_text: Callable[[Any], Any]
) -> None:
    """Write the rows one by one. `as_text` converts a column of a type that a sheet lacks."""
    from xlsxwriter import Workbook
    from xlsxwriter.exceptions import FileCreateError

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        book = Workbook(file, {"constant_memory": True, "tmpdir": folder, "use_zip64": True})
        sheet = _Sheet(book, schema)
        for table in tables:
            for batch in table.to_batches(max(1, _CELLS_AT_ONCE // len(schema))):
                columns = (_values(cells, as_text) for cells in batch.columns)
                for values in zip(*columns, strict=True):
                    sheet.append(values)
        try:
            book.close()
        except FileCreateError as error:
            raise error.args[0] from None  # The OSError.


def _date_format(kind: pa.DataType) -> str | None:
    if pa.types.is_timestamp(kind) and kind.tz is None:
        return "yyyy-mm-dd hh:mm:ss"
    return "yyyy-mm-dd" if pa.types.is_date(kind) else None


def _values(cells: pa.Array, as_text: Callable[[Any], Any]) -> list[Any]:
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    if pa.types.is_timestamp(cells.type) and cells.type.tz is None:
        cells = cells.cast(pa.timestamp("us"), safe=False)  # Python has no nanoseconds.
    native = _date_format(cells.type) or any(is_kind(cells.type) for is_kind in _NUMBERS)
    return (cells if native else as_text(cells)).to_pylist()


class _Sheet:
    """Gives each cell its type itself, so that no text is taken for a formula, link or number."""

    def __init__(self, book: Any, schema: pa.Schema) -> None:
        self._sheet, self._names, self._row = book.add_worksheet(), schema.names, 0
        self._formats = {}
        for column, field in enumerate(schema):
            if pattern := _date_format(field.type):
                self._formats[column] = book.add_format({"num_format": pattern})
            width = max(len(pattern or ""), min(len(field.name), 30), 10) + 2
            self._sheet.set_column(column, column, width)
        self._sheet.freeze_panes(1, 0)
        self.append(schema.names)

    def append(self, values: Iterable[Any]) -> None:
        sheet, row = self._sheet, self._row
        for column, value in enumerate(values):
            if value is None or value != value:
                continue
            if isinstance(value, bool):
                sheet.write_boolean(row, column, value)
            elif _is_exact(value):
                sheet.write_number(row, column, value)
            elif isinstance(value, date) and value.year >= _FIRST_YEAR:
                sheet.write_datetime(row, column, value, self._formats[column])
            else:
                self._write_text(column, str(value))
        self._row += 1

    def _write_text(self, column: int, text: str) -> None:
        if (
            len(text) > _LONGEST_TEXT // 2
            and len(units := text.encode("utf-16-le")) > 2 * _LONGEST_TEXT
        ):
            text = units[: 2 * _LONGEST_TEXT].decode("utf-16-le", "ignore")
            message = "text in column %r is cut to the %s characters that a sheet's cell holds."
            log.warning(message, self._names[column][:60], f"{_LONGEST_TEXT:,}")
        if text.startswith("<r>") and text.endswith("</r>"):  # XlsxWriter would copy it as XML.
            self._sheet.write_rich_string(self._row, column, text[0], text[1], text[2:])
        else:
            self._sheet.write_string(self._row, column, text)


def _is_exact(value: Any) -> bool:
    """Whether a value is a number that a sheet can hold without losing a digit that it counts."""
    if isinstance(value, float):
        return math.isfinite(value)
    if isinstance(value, Decimal):
        return Decimal(f"{value:.{_DIGITS}g}") == value
    return isinstance(value, int) and abs(value) < 10**_DIGITS
