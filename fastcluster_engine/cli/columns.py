"""Telling features from ids, dates and text, and saying why."""

import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from pyarrow import compute

from fastcluster_engine.cli import disguises
from fastcluster_engine.cli.options import Options
from fastcluster_engine.cli.tables.numbers import Spelling, bare_mark, read_each_way, shown_spelling
from fastcluster_engine.cli.tables.table import Table, listed
from fastcluster_engine.cli.tables.text import TextFile

log = logging.getLogger(__name__)

NUMBER, LIST, ID, CODE, DATE, TEXT = "number", "list", "id", "code", "date", "text"
YEAR, FLAG, EMPTY, NESTED, RESULT = "year", "true or false", "empty", "nested", "an earlier result"

# These match a name as lower-case words with spaces between them.
_ID = re.compile(
    r"(.* )?(id|uuid|guid)|id .*|unnamed 0|(index )?level 0|row ?names?"
    r"|(user|customer|client|order|product|item|row|account|record|session|employee|patient)id"
)
_ID_IF_DISTINCT = re.compile(r"(.* )?(no|nr|num|number|key|idx)|index|row|#|")
_CODE = re.compile(r"(.* )?(zip|(zip|post|postal|area) ?code|phone( number)?|sku|ean|isbn|fips)")
_DATE = re.compile(r"(.* )?((?<!to )date|datetime|timestamp|(created|updated) at)")
_CLASSES = re.compile(r"(true )?(label|class|target|cluster|truth)")

_MEASURES = (
    ["distance"],
    ["probability"],
    ["probability", "log_density"],
    ["core"],
    ["probability", "outlier_score"],
)
"""What follows the column `cluster` in a table of results."""
_DATE_CELL = r"^\s*\d{1,4}([-/.]\d{1,2}[-/.]| [A-Za-z]{3,9} )\d{2,4}([ T].*)?$"
_PADDED_CELL = re.compile(r" 0\d\d+ ")
_AMOUNT_CELL = r"^\s*([<>~]|[A-Z]{3} )?\s*[-+]?\d[\d.,]*\s*[^\d\s]{0,4}\s*$"
"""A number, perhaps with a unit or a bound."""
_FIRST_SERIAL_DATE = 20_000
"""1954 in a spreadsheet's count of days. Every other way to number a date gives more."""
_RECENT_DAYS = range(40_179, 49_310)
"""2010 to 2034 in that count."""
_ROW_NUMBER_RUN = 20
"""A column of at least this many whole numbers that count upwards holds row numbers."""
MOST_NUMBERED_COLUMNS = 64
"""More columns, told apart only by numbers, are pixels or an embedding: none means much alone."""
_COUNTING_STEPS = 0.8
"""The share of steps of 1 with which a column such as `Sample Number` counts, and starts again."""


@dataclass(frozen=True)
class Selection:
    """What each column is for."""

    features: list[str]
    categorical: list[str]
    left_out: dict[str, str]
    """The reason for each column that is not a feature."""
    identifying: list[str]
    """What a table of results carries by default."""
    optional: list[str]
    """The features that no option names, which may yet be left out for their empty cells."""
    disguised: list[str]
    """The columns of plain numbers that were taken for ids, codes, dates or years."""

    def without(self, reasons: dict[str, str]) -> "Selection":
        features = [name for name in self.features if name not in reasons]
        return replace(self, features=features, left_out=self.left_out | reasons)


def is_text(kind: pa.DataType) -> bool:
    if pa.types.is_dictionary(kind):
        return is_text(kind.value_type)
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def named_columns(table: Table, given: Sequence[str] | None, option: str) -> list[str]:
    """The columns of an option, which lists them with commas or is repeated."""
    pieces = (
        p for text in given or () for p in ([text] if text in table.names else text.split(","))
    )
    return list(dict.fromkeys(table.find(piece, option) for piece in pieces if piece))


def select(table: Table, options: Options, reserved: dict[str, str]) -> Selection:
    """The columns that the options name, or else the numbers. `reserved` ones have other uses."""
    kinds = kinds_of(table)
    kinds |= (disguised := _disguised(table, kinds))
    categorical = named_columns(table, options.categorical, "--categorical")
    excluded = dict.fromkeys(named_columns(table, options.exclude, "--exclude"), "--exclude")
    named = named_columns(table, options.columns, "--columns")
    for name in (name for name in (*named, *categorical) if name in reserved):
        raise ValueError(f"column {name!r} cannot be both a feature and {reserved[name]}.")
    barred = excluded | reserved
    lists, numbers = (
        [n for n in kinds if kinds[n] == k and n not in barred] for k in (LIST, NUMBER)
    )
    features = [
        n for n in dict.fromkeys([*(named or lists or numbers), *categorical]) if n not in barred
    ]
    _refuse_unusable(table, features, categorical, kinds)
    spare = "not in --columns" if named else "beside the list"
    used = set(features)
    left_out = {
        name: barred.get(name) or (spare if kind in (NUMBER, LIST) else kind)
        for name, kind in kinds.items()
        if name not in used
    }
    if not features:
        found = ", ".join(f"{name!r} ({why})" for name, why in list(left_out.items())[:12])
        raise ValueError(
            f"{table.title} has no column of numbers to use, only {found}: see --columns and "
            "--categorical."
        )
    if not named and table.named:
        _warn_of_doubtful(
            table, [n for n in features if n not in categorical and kinds[n] == NUMBER]
        )
    if not (named or lists):
        _warn_of_amounts(table, [name for name, why in left_out.items() if why == TEXT])
    optional = [] if named or lists else [n for n in features if n not in categorical]
    unnamed = [n for n in disguised if n not in barred and not lists]
    return Selection(features, categorical, left_out, identifying(kinds), optional, unnamed)


def identifying(kinds: dict[str, str]) -> list[str]:
    """The ids, or else the first column of text."""
    ids, words, dates = (
        [name for name, kind in kinds.items() if kind in wanted]
        for wanted in ((ID,), (TEXT, CODE), (DATE,))
    )
    return ids or (words or dates)[:1]


def kinds_of(table: Table) -> dict[str, str]:
    """What each column holds."""
    kinds = {field.name: _kind(table, field) for field in table.schema}
    for name in (table.schema.pandas_metadata or {}).get("index_columns", ()):
        if isinstance(name, str) and name in kinds:
            kinds[name] = ID
    for measures in _MEASURES:
        if (last := table.names[-1 - len(measures) :]) == ["cluster", *measures]:
            kinds |= dict.fromkeys(last, RESULT)
    return kinds


def spellings_of(table: Table, names: Sequence[str], options: Options) -> dict[str, Spelling]:
    """How each of these columns that is stored as text writes its numbers."""
    cells = {
        n: table.samples[n].cast(pa.string()) for n in names if is_text(table.schema.field(n).type)
    }
    shown = {name: shown_spelling(sample) for name, sample in cells.items()}
    marks = {mark for mark, _ in shown.values()} - {None}
    given = options.decimal and {"point": ".", "comma": ","}[options.decimal]
    agreed = marks.pop() if len(marks) == 1 else None
    return {
        name: Spelling(given or mark or agreed or _usual_mark(table, name, cells[name]), currency)
        for name, (mark, currency) in shown.items()
    }


def _usual_mark(table: Table, name: str, cells: pa.Array) -> str:
    """A point, where no cell settles the matter, unless 1.234 could as well be 1234."""
    file = table.files[0]
    separator = file.layout.separator if isinstance(file, TextFile) else None
    marked = cells.filter(compute.match_substring_regex(cells, "[.,]" if separator == ";" else ","))
    if len(marked) and len(doubtful := marked.filter(read_each_way(marked).number)):
        cell = doubtful[0].as_py()
        if separator != ",":
            raise ValueError(
                f"{cell!r} in column {name!r} of {table.title} can be read in two ways: pass "
                "--decimal point or --decimal comma."
            )
        log.info("read the comma of %r in column %r as thousands (see --decimal).", cell, name)
    return "."


def words_of(name: str) -> str:
    """A name as lower-case words with spaces between them."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return " ".join(re.findall(r"[^\W_]+|#", spaced.lower()))


def _kind(table: Table, field: pa.Field) -> str:
    kind, types = field.type, pa.types
    if types.is_nested(kind):
        plain = types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind)
        return LIST if plain and _is_number(kind.value_type) else NESTED
    if (cells := table.samples.get(field.name)) is None:
        return NUMBER
    words = words_of(field.name) if table.named else "?"
    if not len(cells):
        return EMPTY
    if _is_number(kind) or (is_text(kind) and _is_bare(cells)):
        return _kind_of_numbers(table, field.name, words, cells)
    if types.is_temporal(kind) or types.is_boolean(kind):
        return FLAG if types.is_boolean(kind) else DATE
    if is_text(kind):
        cells = compute.utf8_trim_whitespace(cells.cast(pa.string()))
        readings = read_each_way(cells)
        if readings.mostly_numbers:
            return _kind_of_numbers(table, field.name, words, cells.filter(readings.number))
        if not readings.filled.any():
            return EMPTY
        if _share(cells, "(?i)^(true|false)$") == 1:
            return FLAG
        if _share(cells, _DATE_CELL) > 0.5:
            return DATE
    return ID if _ID.fullmatch(words) else TEXT


def _kind_of_numbers(table: Table, name: str, words: str, cells: pa.Array) -> str:
    """Whole numbers may be names rather than amounts."""
    if (values := _whole_numbers(cells)) is None:
        return NUMBER
    distinct = len(set(written := cells.to_pylist())) == len(cells)
    counts_rows = name == table.names[0] and len(table.names) > 1 and _counts(values)
    if _ID.fullmatch(words) or counts_rows or (distinct and _ID_IF_DISTINCT.fullmatch(words)):
        return ID
    if _CODE.fullmatch(words):
        return CODE
    if is_text(cells.type) and _PADDED_CELL.search(f" {' '.join(written)} "):
        return ID if distinct else CODE
    return DATE if _DATE.fullmatch(words) and values.min() >= _FIRST_SERIAL_DATE else NUMBER


def _disguised(table: Table, kinds: dict[str, str]) -> dict[str, str]:
    """The kind of each column of numbers whose name and values together show it is no amount."""
    found = {}
    for name in (name for name, kind in kinds.items() if kind == NUMBER and table.named):
        words = words_of(name)
        numbered, glued = _ID_IF_DISTINCT.fullmatch(words), disguises.ends_in_id(words)
        if not (numbered or glued or disguises.is_code(words) or disguises.may_be_time(words)):
            continue
        if (cells := table.samples.get(name)) is None:  # Fractions, as in a date with its time.
            cells = next(table.batches([name]))[1][name].combine_chunks().drop_null()
        if is_text(cells.type):
            cells = cells.filter(read_each_way(cells.cast(pa.string())).number)
        whole = len(values := _values(cells)) and not (values % 1).any()
        distinct = whole and len(set(cells.to_pylist())) == len(cells)
        counts = len(values) >= _ROW_NUMBER_RUN and np.mean(np.diff(values) == 1) > _COUNTING_STEPS
        if (glued and distinct) or (whole and counts and (glued or numbered)):
            found[name] = ID
        elif whole and disguises.is_code(words):
            found[name] = CODE
        elif disguises.is_date(words, values):
            found[name] = DATE
        elif disguises.is_year(words, values):
            found[name] = YEAR
    return found


def _is_bare(cells: pa.Array) -> bool:
    """Whether text is nothing but numbers. Arrow would count "nan" as one."""
    return cells[0].as_py().lower() != "nan" and bare_mark(cells.cast(pa.string())) is not None


def _values(cells: pa.Array) -> np.ndarray:
    """The cells' values but for NaN, or none unless all are finite numbers as they stand."""
    if is_text(cells.type):
        cells = compute.utf8_trim_whitespace(cells.cast(pa.string()))
    with suppress(pa.ArrowInvalid):
        values = np.asarray(cells.cast(pa.float64(), safe=False))
        if not np.isinf(values).any():
            return values[~np.isnan(values)]
    return np.empty(0)


def _whole_numbers(cells: pa.Array) -> np.ndarray | None:
    """The `_values`, if there are some and all are whole."""
    return values if len(values := _values(cells)) and not (values % 1).any() else None


def _counts(values: np.ndarray) -> bool:
    steps = np.diff(values)
    ones = np.array_equal(steps[: _ROW_NUMBER_RUN - 1], np.ones(_ROW_NUMBER_RUN - 1))
    return ones and values[0] in (0, 1) and bool((steps > 0).all())


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def _share(cells: pa.Array, pattern: str) -> float:
    return float(np.mean(compute.match_substring_regex(cells, pattern)))


def _refuse_unusable(
    table: Table, features: list[str], categorical: list[str], kinds: dict[str, str]
) -> None:
    if len(features) > 1 and (lists := [name for name in features if kinds[name] == LIST]):
        raise ValueError(
            f"a column of lists cannot be used with other columns: name one of {listed(lists)} "
            "alone in --columns."
        )
    for name in features:
        kind = kinds[name]
        if kind == NESTED or (kind == LIST and name in categorical):
            raise ValueError(f"column {name!r} has the type {table.schema.field(name).type}.")
        stored_as_text = is_text(table.schema.field(name).type)
        if name not in categorical and (kind == TEXT or (kind == FLAG and stored_as_text)):
            raise ValueError(f"column {name!r} holds text, so it can only be --categorical.")
        if name not in categorical and pa.types.is_temporal(table.schema.field(name).type):
            raise ValueError(f"column {name!r} holds dates or times, not numbers.")


def _warn_of_doubtful(table: Table, features: list[str]) -> None:
    for name in features:
        if _CLASSES.fullmatch(words_of(name)):
            log.warning("column %r is used as a feature: for classes, pass it as --truth.", name)
        elif name in table.samples and (values := _whole_numbers(table.samples[name])) is not None:
            if len(values) >= _ROW_NUMBER_RUN and values[0] >= 0 and (np.diff(values) > 0).all():
                log.warning("column %r only ever rises: if it is an id, --exclude it.", name)
            elif disguises.ends_in_id(words_of(name)):
                log.warning("column %r is used as a feature: if it is an id, --exclude it.", name)
            elif int(values.min()) in _RECENT_DAYS and int(values.max()) in _RECENT_DAYS:
                log.warning("if column %r holds a spreadsheet's dates, --exclude it.", name)


def _warn_of_amounts(table: Table, names: list[str]) -> None:
    for name in names:
        if is_text((cells := table.samples[name]).type):
            cells = cells.cast(pa.string())
            amounts = cells.filter(compute.match_substring_regex(cells, _AMOUNT_CELL))
            if 4 * len(amounts) >= len(cells):
                message = "column %r is left out as text, though it has cells such as %r."
                log.warning(message, name, amounts[0].as_py())
