"""Numbers as people write them: 1,264,000.25 and 1.264.000,25, (12) and 12-, $5 and 5%."""

import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute

_EMPTY = (
    *("", "-", "--", "\N{EN DASH}", "\N{EM DASH}", "?", ".", "\\n"),
    *("na", "n/a", "n.a.", "<na>", "nan", "null", "none", "missing"),
    *("#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"),
)
"""What stands for no value among numbers, in lower case."""
_CURRENCY = "[$€£¥₹]"
_SPACERS = " '\N{RIGHT SINGLE QUOTATION MARK}\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"
_OTHER_MARK = {".": ",", ",": "."}


@dataclass(frozen=True)
class Spelling:
    """How one column writes its numbers."""

    decimal: str = "."
    currency: str = ""
    """The one sign that its cells may carry, since dollars and euros cannot be compared."""


@dataclass(frozen=True)
class Readings:
    """For each cell, whether it has a value, and with which decimal mark it is a number."""

    filled: np.ndarray
    point: np.ndarray
    comma: np.ndarray

    @property
    def number(self) -> np.ndarray:
        return self.point | self.comma

    @property
    def mostly_numbers(self) -> bool:
        return 2 * self.number.sum() >= max(1, self.filled.sum())

    @property
    def decimal(self) -> str | None:
        """The mark that the cells themselves show, if any does."""
        lead = int(self.point.sum()) - int(self.comma.sum())
        return None if (self.point == self.comma).all() else "," if lead < 0 else "."


class BadCellError(ValueError):
    """The cell with this index is neither a number nor empty."""

    def __init__(self, index: int) -> None:
        self.index = index


def read_each_way(cells: Any) -> Readings:
    """Try each cell with a decimal point and with a decimal comma."""
    cells = _signed(_present(cells), _CURRENCY)
    point, comma = (
        np.asarray(compute.match_substring_regex(cells, _pattern(mark)).fill_null(False))
        for mark in ".,"
    )
    return Readings(np.asarray(cells.is_valid()), point, comma)


def bare_mark(cells: Any) -> str | None:
    """The decimal mark with which every cell is a number as it stands, if there is one.

    Most columns are such, and this is many times faster than `read_each_way`.
    """
    for mark in ".,":
        with suppress(pa.ArrowInvalid):
            _plain(cells, mark)
            return mark
    return None


def shown_spelling(cells: Any) -> tuple[str | None, str]:
    """The decimal mark that the cells show, if any does, and their commonest currency sign."""
    if mark := bare_mark(cells):
        other = re.compile(_pattern(_OTHER_MARK[mark]))
        shown = any(mark in cell and not other.match(cell) for cell in cells.to_pylist())
        return mark if shown else None, ""
    signs = compute.extract_regex(cells, f"(?P<sign>{_CURRENCY})").drop_null().to_pylist()
    found = [match["sign"] for match in signs]
    return read_each_way(cells).decimal, max(sorted(set(found)), key=found.count, default="")


def parse(cells: Any, spelling: Spelling) -> Any:
    """The cells as float64, null where they are empty. Raises BadCellError."""
    with suppress(pa.ArrowInvalid):
        return _plain(cells, spelling.decimal)
    cells = _present(cells)
    with suppress(pa.ArrowInvalid):
        return _plain(cells, spelling.decimal)
    cells = _signed(cells, spelling.currency and f"[{spelling.currency}]")
    fits = compute.match_substring_regex(cells, _pattern(spelling.decimal))
    if (index := compute.index(fits, False).as_py()) >= 0:
        raise BadCellError(index)
    bare = compute.replace_substring_regex(
        cells, f"[{_OTHER_MARK[spelling.decimal]}{_SPACERS}%]", ""
    )
    values = _plain(bare, spelling.decimal)
    return compute.if_else(compute.ends_with(cells, "%"), compute.divide(values, 100), values)


def _plain(cells: Any, decimal: str) -> Any:
    if decimal == ",":  # A point can only separate thousands here, so it must not cast.
        cells = compute.replace_substring(compute.replace_substring(cells, ".", "_"), ",", ".")
    return cells.cast(pa.float64())


def _present(cells: Any) -> Any:
    cells = compute.utf8_trim_whitespace(cells)
    empty = compute.is_in(compute.ascii_lower(cells), pa.array(_EMPTY))
    return compute.if_else(empty, None, cells)


def _signed(cells: Any, currency: str) -> Any:
    """The cells without their currency sign, and with any minus as a leading hyphen."""
    cells = compute.replace_substring(cells, "\N{MINUS SIGN}", "-")
    if currency:
        sign = f"[{_SPACERS}]?{currency}[{_SPACERS}]?"
        cells = compute.replace_substring_regex(cells, sign, "", max_replacements=1)
    return compute.replace_substring_regex(cells, r"^\((.*)\)$|^(.*\d)-$", r"-\1\2")


@cache
def _pattern(decimal: str) -> str:
    groups = "|".join(
        rf"([{marks}]\d{{2,3}})*[{marks}]\d{{3}}" for marks in (_OTHER_MARK[decimal], _SPACERS)
    )
    digits = rf"(\d+|[1-9]\d{{0,2}}({groups}))([{decimal}]\d*)?|[{decimal}]\d+"
    return rf"(?i)^[+-]?(({digits})(e[+-]?\d+)?([{_SPACERS}]?%)?|inf|infinity)$"
