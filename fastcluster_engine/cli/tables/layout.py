"""Finding the header and the first row of a table in text or in a sheet, and text's separator."""

import csv
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from fastcluster_engine.cli.options import Options
from fastcluster_engine.cli.tables.numbers import read_each_way

HEAD_ROWS = 100
"""Those that show the layout."""
_SEPARATORS = "\t;|,"
"""The earlier wins a tie: commas also turn up inside the numbers of the others."""
_LONGEST_CELL = 2**31 - 1
_MOST_COLUMNS = 100_000
"""Telling what each column holds takes a tenth of a millisecond, however few the rows."""


@dataclass(frozen=True)
class Layout:
    """Where a file's table is."""

    separator: str
    """Empty in a sheet."""
    names: list[str]
    named: bool
    """False if there is no header, so that the names are the columns' numbers."""
    titles: int
    """The lines above the table."""
    skipped: int
    """The lines above its first row."""
    numeric: np.ndarray
    """Which columns begin as numbers."""


@dataclass(frozen=True)
class Record:
    """A row that is not blank, and the lines that it spans, counted from 1."""

    cells: list[str]
    first: int
    last: int


def records(lines: Iterable[str], separator: str) -> Iterator[Record]:
    """The rows of these lines that are not blank."""
    csv.field_size_limit(_LONGEST_CELL)
    reader, first = csv.reader(lines, delimiter=separator), 1
    for cells in reader:
        if any(cell.strip() for cell in cells):
            yield Record(cells, first, reader.line_num)
        first = reader.line_num + 1


def narrow(path: str, line: str, options: Options) -> str:
    """One of a file's first lines, unless it has too many cells."""
    for separator in options.separator or _SEPARATORS + " " * path.lower().endswith(".txt"):
        if line.count(separator) >= _MOST_COLUMNS:
            for record in records([line], separator):
                require_width(path, len(record.cells))
    return line


def require_width(path: str, width: int) -> None:
    """Refuse a table with too many columns to take one by one."""
    if width > _MOST_COLUMNS:
        raise ValueError(
            f"{path} has {width:,} columns, and a table can have at most {_MOST_COLUMNS:,}. If "
            "its rows are its columns, transpose it. Otherwise save the numbers as .npy."
        )


def find_layout(path: str, lines: list[str], options: Options) -> Layout:
    """The layout that a file's first lines show, as far as the options leave it open."""
    lines = ["\n"] * min(options.skip_rows, len(lines)) + lines[options.skip_rows :]
    separator = options.separator or _separator(path, lines)
    return layout_of(path, list(records(lines, separator)), separator, options)


def layout_of(path: str, found: list[Record], separator: str, options: Options) -> Layout:
    """The layout that a table's first rows show."""
    if not found:
        raise ValueError(f"{path} is empty.")
    head = _Head(found)
    header = 0 if options.header else head.header() if options.header is None else None
    if header is not None:
        record, names = found[header], column_names(head.cells[header])
        return Layout(separator, names, True, record.first - 1, record.last, head.numeric)
    start = next((row for row, record in enumerate(found) if not _is_comment(record.cells)), 0)
    line = found[start].first
    if options.header is None and not head.is_data(start):
        unit, last = (
            ("line", ", --skip-rows or --separator") if separator else ("row", " or --skip-rows")
        )
        raise ValueError(
            f"cannot tell whether {unit} {line} of {path} is a header, a title or data: pass "
            f"--header, --no-header{last}."
        )
    names = [str(column) for column in range(head.width)]
    return Layout(separator, names, False, line - 1, line - 1, head.numeric)


def _separator(path: str, lines: list[str]) -> str:
    def agreeing_rows(separator: str) -> int:
        found = list(records(lines, separator))
        width = _width(found) if found else 0
        return sum(len(record.cells) == width > 1 for record in found)

    best = max(_SEPARATORS, key=agreeing_rows)
    if agreeing_rows(best):
        return best
    return " " if path.lower().endswith(".txt") and agreeing_rows(" ") else ","


def _width(found: list[Record]) -> int:
    """The commonest number of cells, away from any titles."""
    counts = Counter(len(record.cells) for record in found[len(found) // 2 :])
    return max(counts, key=lambda width: (counts[width], width))


def _is_comment(cells: list[str]) -> bool:
    return cells[0].startswith("# ")


class _Head:
    """A file's first rows. The later half of them shows what a row of data looks like."""

    def __init__(self, found: list[Record]) -> None:
        self.found, self.width = found, _width(found)
        padding = [""] * self.width
        self.cells = [[c.strip() for c in (r.cells + padding)[: self.width]] for r in found]
        readings = read_each_way(pa.array([cell for row in self.cells for cell in row]))
        self.filled = readings.filled.reshape(-1, self.width)
        self.number = readings.number.reshape(-1, self.width)
        later = slice(len(found) // 2, None)
        self.used = np.asarray(self.filled[later].any(axis=0))
        self.usual = np.median(self.filled[later].sum(axis=1))
        self.numeric = self.used & (2 * self.number[later].sum(0) >= self.filled[later].sum(0))

    def header(self) -> int | None:
        """The row with the most different names, of those above the first row of data."""
        rows = range(len(self.found))
        data = next(filter(self.is_data, rows), None)
        if data is None:  # Without numbers, any row could be the names.
            return next(filter(self._fits, rows), 0)
        if worded := [row for row in rows[:data] if self._fits(row) and self._is_words(row)]:
            return max(worded, key=self._merit)
        return data if self._counts(data) and not any(map(self._counts, rows[data + 1 :])) else None

    def is_data(self, row: int) -> bool:
        """Whether a row is as wide and about as full as the others, with numbers where they are."""
        return bool(
            len(self.found[row].cells) == self.width
            and 2 * self.filled[row].sum() > self.usual
            and self.number[row, self.numeric].any()
            and (self.number[row] == self.filled[row])[self.numeric].all()
        )

    def _over(self, row: int, columns: np.ndarray) -> list[str]:
        return [cell for cell, wanted in zip(self.cells[row], columns, strict=True) if wanted]

    def _fits(self, row: int) -> bool:
        """Whether a row spans the columns in use, and names at least half of them."""
        cells = self.found[row].cells
        spans = not (self.used[len(cells) :].any() or "".join(cells[self.width :]).strip())
        return spans and 2 * sum(map(bool, self.cells[row])) >= self.used.sum()

    def _is_words(self, row: int) -> bool:
        """Whether a row has words above the numbers. Beside a fraction, a word is a bad cell."""
        numbers = self._over(row, self.numeric & self.number[row])
        words = (self.filled[row] & ~self.number[row])[self.numeric]
        return bool(words.any()) and all(cell.isdecimal() for cell in numbers)

    def _merit(self, row: int) -> tuple[bool, int]:
        return not _is_comment(self.cells[row]), len(set(self.cells[row]) - {""})

    def _counts(self, row: int) -> bool:
        """Whether a row numbers its columns, as 0,1,2 and 2019,2020,2021 do."""
        cells = list(filter(None, self._over(row, self.numeric)))
        if len(cells) < 2 or not all(cell.isdecimal() for cell in cells):
            return False
        values = [float(cell) for cell in cells]
        steps = set(np.diff(values))
        years = values[0] >= 1800 and values[-1] <= 2100
        among_fractions = not "".join(self._over(-1, self.numeric)).replace("-", "").isdecimal()
        enough = len(cells) >= 4 or (among_fractions and (len(cells) == 3 or values == [0, 1]))
        return bool(len(steps) == 1 and min(steps) > 0 and (years or enough))


def column_names(cells: list[str]) -> list[str]:
    """Names that are trimmed, distinct and not empty, the last two as pandas makes them."""
    names: dict[str, None] = {}
    for column, cell in enumerate([cells[0].removeprefix("# "), *cells[1:]]):
        name = stem = unicodedata.normalize("NFC", cell) or f"Unnamed: {column}"
        repeat = 0
        while name in names:
            repeat += 1
            name = f"{stem}.{repeat}"
        names[name] = None
    return list(names)
