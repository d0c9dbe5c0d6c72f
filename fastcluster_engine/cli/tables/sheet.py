"""A sheet of a workbook as a table, read by calamine."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from datetime import date, datetime, time
from itertools import chain, islice
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa

from fastcluster_engine.blocks.files.shard import File
from fastcluster_engine.cli.options import Options
from fastcluster_engine.cli.tables.formulas import warn_of_uncalculated
from fastcluster_engine.cli.tables.layout import HEAD_ROWS, Record, column_names, layout_of
from fastcluster_engine.cli.tables.table import (
    EXACT_INTEGERS,
    counted,
    listed,
    samples_of,
    slices,
    warn_of_rounding,
)

log = logging.getLogger(__name__)

_CELLS_AT_ONCE = 2**18
"""How many are Python objects at a time."""


class SheetFile:
    """A `TableFile` that is held in memory. A column whose cells differ in type is text."""

    def __init__(self, path: str, options: Options, keep_blank: bool = False) -> None:
        """`keep_blank` keeps the empty rows within the table."""
        from python_calamine import CalamineError

        with File.at(path).reading(CalamineError):
            sheet, number = _sheet(path, options.sheet)
        self.path = f"sheet {sheet.name!r} of {path}"
        warn_of_uncalculated(path, number, self.path)
        head = list(islice(_records(sheet, options.skip_rows), HEAD_ROWS))
        self.layout = layout = layout_of(self.path, head, "", options)
        self.named = layout.named
        body = islice(sheet.iter_rows(), layout.skipped, None)
        columns = _columns(body, len(layout.names), "," if options.decimal == "comma" else ".")
        above = {record.last: record.cells for record in head}
        rows = _table(columns, above[layout.skipped] if self.named else None)
        wanted = np.full(len(rows), keep_blank)
        for column in rows.columns:
            wanted |= np.asarray(column.is_valid())
        if blank := int((~wanted).sum()):
            log.info("skipped %s in %s.", counted(blank, "blank row"), self.path)
            rows = rows.filter(wanted)
        warn_of_rounding(self.path, rows)
        self.schema, self.count, self.last_row = rows.schema, len(rows), rows[-1:]
        self._rows, self._samples = rows, samples_of(rows)
        self._numbers = layout.skipped + 1 + np.flatnonzero(wanted)

    def batches(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        return (batch.select(columns) for batch in slices(self._rows))

    def samples(self) -> dict[str, pa.Array]:
        return self._samples

    def locate(self, row: int) -> str:
        return f"row {self._numbers[row]} of {self.path}"


def _sheet(path: str, name: str | None) -> tuple[Any, int]:
    """The sheet of this name, or else the only visible one that has cells, and its number."""
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    warnings.filterwarnings("ignore", "The default load_merged_cells")  # Either default will do.
    with CalamineWorkbook.from_path(path) as book:
        sheets = [each for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
        names = [each.name for each in sheets]
        if name is None:
            visible = (each.name for each in sheets if each.visible == SheetVisibleEnum.Visible)
            found = list(islice((s for s in map(book.get_sheet_by_name, visible) if s.height), 2))
            fault = "several sheets with cells" if found else "no visible sheet with cells"
        else:
            alike = [each for each in names if each.strip().casefold() == name.strip().casefold()]
            found = list(map(book.get_sheet_by_name, [name] if name in names else alike))
            fault = f"no sheet {name!r}"
    if len(found) != 1:
        raise ValueError(f"it has {fault}: pass --sheet with one of {listed(names)}.")
    return found[0], names.index(found[0].name) + 1


def _records(sheet: Any, skipped: int) -> Iterator[Record]:
    """The rows that are not blank, as text. calamine begins at row 1, wherever the cells do."""
    for number, row in enumerate(sheet.iter_rows() if sheet.height else (), 1):
        if number > skipped and not all(map(_is_blank, row)):
            yield Record([_text(cell, ".") for cell in row], number, number)


def _columns(rows: Iterator[list[Any]], width: int, mark: str) -> list[pa.ChunkedArray]:
    """Convert some rows at a time, and a column again if its pieces differ in type."""
    pieces: list[list[pa.Array]] = [[] for _ in range(width)]
    while some := list(islice(rows, max(1, _CELLS_AT_ONCE // width))):
        for own, cells in zip(pieces, zip(*some, strict=True), strict=True):
            own.append(_array(cells, mark))
    columns = []
    for own in pieces:
        if len({piece.type for piece in own}) != 1:
            own = [_array(list(chain.from_iterable(piece.to_pylist() for piece in own)), mark)]
        columns.append(pa.chunked_array(own))
    return columns


def _table(columns: list[pa.ChunkedArray], header: list[str] | None) -> pa.Table:
    """The columns that have a name or a cell: a table need not begin under its title."""
    names = [cell.strip() for cell in header or [""] * len(columns)]
    used = [j for j, column in enumerate(columns) if names[j] or column.null_count < len(column)]
    names = column_names([names[j] for j in used]) if header else list(map(str, range(len(used))))
    return pa.table([columns[j] for j in used], names)


def _is_blank(cell: Any) -> bool:
    """calamine gives "" for an empty cell, and for an error such as #DIV/0!."""
    return cell is None or (type(cell) is str and not cell.strip())


def _array(cells: Sequence[Any], mark: str) -> pa.Array:
    """The cells in the type that they share, or else as text."""
    if str in (kinds := set(map(type, cells))):
        cells = [None if _is_blank(cell) else cell for cell in cells]
        kinds = set(map(type, cells))
    kinds.discard(NoneType)
    if kinds and kinds <= {int, float}:
        numbers = np.array(cells, float)
        known = numbers[~(empty := np.isnan(numbers))]
        whole = (abs(known) < EXACT_INTEGERS).all() and (known % 1 == 0).all()
        return pa.array(numbers, mask=empty).cast(pa.int64() if whole else pa.float64())
    if kinds == {date, datetime}:  # calamine gives midnight as a date.
        return pa.array([datetime.combine(c, time()) if type(c) is date else c for c in cells])
    if len(kinds) <= 1:
        return pa.array(cells)
    return pa.array([None if cell is None else _text(cell, mark) for cell in cells], pa.string())


def _text(cell: Any, mark: str) -> str:
    """A cell as text, in which a number has the decimal `mark` and only one reading."""
    if not isinstance(cell, float):
        return str(cell)
    text = repr(cell).removesuffix(".0")
    return (text + "0" * (text[-4:-3] == ".")).replace(".", mark)  # 1.234 might be read as 1234.
