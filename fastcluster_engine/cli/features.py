"""Reading a table's features as numbers."""

import logging
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
from pyarrow import compute

from fastcluster_engine.blocks.ahead import map_ahead
from fastcluster_engine.blocks.files.scan import scan
from fastcluster_engine.blocks.stream import Stream
from fastcluster_engine.cli import rows
from fastcluster_engine.cli.columns import Selection
from fastcluster_engine.cli.rows import Rows
from fastcluster_engine.cli.tables.numbers import BadCellError, Spelling, parse
from fastcluster_engine.cli.tables.table import Table, counted, listed
from fastcluster_engine.cli.tables.text import TextFile
from fastcluster_engine.kernels.protocol.rows import Columns
from fastcluster_engine.kernels.runtime.pool import default_threads
from fastcluster_engine.persistence.preprocessing import Recipe, categories_of

log = logging.getLogger(__name__)

_MOST_CATEGORIES = 1000
"""Each is a feature. A column with more is an id or free text."""


def recipe_for(table: Table, selection: Selection) -> Recipe:
    """How to encode the selected columns."""
    names = selection.features
    if pa.types.is_nested(table.schema.field(names[0]).type):
        return Recipe(names, list_width=_list_width(table, names[0]))
    categories = {name: _categories(table, name) for name in selection.categorical if name in names}
    return Recipe(names, None if table.named else len(table.names), categories=categories)


def warn_of_new_categories(table: Table, recipe: Recipe) -> None:
    for name, known in recipe.categories.items():
        if new := sorted(_values(table, name) - set(known)):
            message = "column %r has values that the model has not seen, and ignores: %s."
            log.warning(message, name, listed(new, 5))


def read_features(
    table: Table, recipe: Recipe, spellings: Mapping[str, Spelling], totals: list[int], memory: int
) -> Rows:
    """Every row's features, with NaN for an empty cell and in the rows of `totals`."""
    scannable = table.scannable(recipe.columns)
    if recipe.list_width is not None and not (scannable and recipe.missing == "error"):
        return rows.held_if_fits(_lists(table, recipe.columns[0], recipe.list_width), memory)
    if scannable and not (spellings or recipe.categories):
        return rows.held_if_fits(_scanned(table, recipe), memory)

    def encode(first: int, batch: pa.Table) -> Columns:
        if skipped := [row - first for row in totals if first <= row < first + len(batch)]:
            numbers = np.arange(len(batch))
            batch = batch.take(pa.array(numbers, mask=np.isin(numbers, skipped)))
        return recipe.encode(parsed(table, batch, first, spellings))

    def read() -> Iterator[Columns]:
        return map_ahead(encode, table.batches(recipe.columns), default_threads())

    stream = Stream.of(read, (table.count, len(recipe.names)), np.float64)
    if isinstance(table.files[0], TextFile) and not rows.fits(stream, memory):
        return rows.streamed(rows.spilled(stream))  # Or it would be parsed on every pass.
    return rows.held_if_fits(stream, memory)


def parsed(
    table: Table, batch: pa.Table, first: int, spellings: Mapping[str, Spelling]
) -> pa.Table:
    """The batch with numbers in place of the text of these columns."""
    columns = dict(zip(batch.column_names, batch.columns, strict=True))
    for name in filter(spellings.__contains__, batch.column_names):
        try:
            columns[name] = parse(columns[name].cast(pa.string()), spellings[name])
        except BadCellError as error:
            row, cell = first + error.index, columns[name][error.index].as_py()
            advice = "mend or empty the cell, or --exclude the column"
            if row == 0:
                advice = f"delete a second header or a row of units, or {advice}"
            raise ValueError(
                f"{table.locate(row)} has {cell[:60]!r} in column {name!r}, which is not a number "
                f"like the rest: {advice}."
            ) from None
    return pa.table(columns)


def _scanned(table: Table, recipe: Recipe) -> Stream:
    if table.named:
        stream = scan(table.paths, recipe.columns, cache=False)  # --memory decides what is kept.
        if recipe.list_width not in (None, stream.shape[1]):
            raise ValueError(
                f"{table.title} has lists of {counted(stream.shape[1], 'value')}, but the model "
                f"was fitted on {recipe.list_width}."
            )
        # Whole numbers become floats in a block that has an empty cell.
        dtype = stream.dtype if stream.dtype.kind == "f" else np.dtype(np.float64)
        return replace(stream, dtype=dtype, columns=None)
    every = recipe.columns == table.names
    stream = scan(table.paths, None if every else list(map(int, recipe.columns)))
    return replace(stream, dtype=stream.dtype.newbyteorder("="))


def _list_width(table: Table, name: str) -> int:
    for _, batch in table.batches([name]):
        if width := next(filter(None, compute.list_value_length(batch[name]).to_pylist()), None):
            return width
    raise ValueError(f"column {name!r} of {table.title} has only empty lists: see --exclude.")


def _lists(table: Table, name: str, width: int) -> Stream:
    """A column of lists that `scan` cannot read, or would refuse for a row that has none."""
    kind = table.schema.field(name).type.value_type
    kind = kind if pa.types.is_floating(kind) else pa.float64()
    dtype = np.dtype(f"f{kind.byte_width}")

    def read() -> Iterator[np.ndarray]:
        for first, batch in table.batches([name]):
            lengths = compute.list_value_length(batch[name]).fill_null(0).to_numpy()
            for row in np.flatnonzero((lengths != 0) & (lengths != width)):
                place = table.locate(first + int(row))
                raise ValueError(f"{place} has {lengths[row]} values in {name!r}, not {width}.")
            block = np.full((len(batch), width), np.nan, dtype)
            values = compute.list_flatten(batch[name]).cast(kind, safe=False)
            block[lengths != 0] = values.to_numpy().reshape(-1, width)
            yield block

    return Stream.of(read, (table.count, width), dtype)


def _values(table: Table, name: str) -> set[str]:
    values: set[str] = set()
    for _, batch in table.batches([name]):
        values.update(filter(None, categories_of(batch[name])[0]))
        if len(values) > _MOST_CATEGORIES:
            break
    return values


def _categories(table: Table, name: str) -> list[str]:
    values = sorted(_values(table, name))
    if not 0 < len(values) <= _MOST_CATEGORIES:
        found = f"more than {_MOST_CATEGORIES:,}" if values else "no"
        raise ValueError(
            f"column {name!r} has {found} different values, so it is not --categorical."
        )
    seen: dict[str, str] = {}
    for value in values:
        folded = unicodedata.normalize("NFKC", value).casefold().rstrip(".")
        if (twin := seen.setdefault(folded, value)) != value:
            log.warning("%r and %r are different categories in column %r.", twin, value, name)
    return values
