"""A table's usable rows, before and after their preparation."""

import logging
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from fastcluster_engine.blocks.arrays import result_type
from fastcluster_engine.cached import cached_property
from fastcluster_engine.cli import columns, features, rows
from fastcluster_engine.cli.columns import Selection
from fastcluster_engine.cli.options import Options
from fastcluster_engine.cli.rows import Rows
from fastcluster_engine.cli.tables.numbers import Spelling
from fastcluster_engine.cli.tables.table import Table, counted
from fastcluster_engine.cli.tables.totals import totals_rows
from fastcluster_engine.persistence.preprocessing import Recipe

log = logging.getLogger(__name__)

SAMPLE_ROWS = 5000
"""Enough for scores to two decimals, and for a scatter plot."""


@dataclass(frozen=True, eq=False)
class Dataset:
    """The rows of `table` that are `kept`."""

    table: Table
    selection: Selection
    spellings: dict[str, Spelling]
    recipe: Recipe
    raw: Rows
    """Their features in the original units, with NaN where `recipe` fills one in."""
    kept: np.ndarray
    options: Options
    overwritten: np.ndarray | None = None
    """The prepared rows, where they have taken the memory of `raw`, which now follows from them."""

    @property
    def streamed(self) -> bool:
        return self.overwritten is None and not isinstance(self.raw, np.ndarray)

    @cached_property
    def X(self) -> Rows:
        """The rows that a model sees."""
        if self.overwritten is not None:
            return self.overwritten
        if not self.recipe.changes_rows:
            return self.raw
        return rows.settled(rows.changed(self.raw, self.recipe.apply), self.options.memory)

    @cached_property
    def sampled(self) -> np.ndarray:
        """The numbers of the rows that stand for all in scores and pictures."""
        return self.random_rows(SAMPLE_ROWS)

    @cached_property
    def sample(self) -> np.ndarray:
        """Those rows in the original units."""
        return self.recipe.filled(rows.take(self.raw, self.sampled).astype(np.float64, copy=False))

    def random_rows(self, most: int) -> np.ndarray:
        count, rng = len(self.raw), np.random.default_rng(self.options.seed)
        return np.sort(rng.choice(count, min(most, count), replace=False))

    def only(self, wanted: np.ndarray) -> "Dataset":
        """The dataset without those of its rows that are not `wanted`."""
        kept = self.kept.copy()
        kept[self.kept] = wanted
        held = None if self.overwritten is None else self.overwritten[wanted]
        return replace(self, raw=rows.chosen(self.raw, wanted), kept=kept, overwritten=held)

    def place(self, row: int) -> str:
        return self.table.place(int(np.flatnonzero(self.kept)[row]))


def read_dataset(table: Table, selection: Selection, recipe: Recipe, options: Options) -> Dataset:
    """Read the features, and treat empty cells as `options` or else `recipe` says."""
    numbers = [name for name in recipe.columns if name not in recipe.categories]
    spellings = columns.spellings_of(table, numbers, options)
    totals = totals_rows(table, spellings)
    recipe = replace(recipe, missing=options.missing or recipe.missing)
    raw = features.read_features(table, recipe, spellings, totals, options.memory)
    kept = np.ones(table.count, bool)
    kept[totals] = False
    incomplete = _incomplete_rows(table, recipe, raw, kept)
    if count := int(incomplete.sum()):
        verb = "dropped" if recipe.missing == "drop" else "filled in"
        first = table.place(int(incomplete.argmax()))
        log.info(
            "%s %s with an empty cell, the first being %s.", verb, counted(count, "row"), first
        )
    if recipe.missing == "drop":
        kept &= ~incomplete
    if not kept.any():
        raise ValueError(f"every row of {table.title} has an empty cell: see --exclude.")
    return Dataset(table, selection, spellings, recipe, rows.chosen(raw, kept), kept, options)


def with_fills_and_scales(data: Dataset) -> Dataset:
    """The dataset with the medians, means and deviations that its options ask for."""
    recipe = data.recipe
    if recipe.missing == "median":
        recipe = replace(recipe, fills=_medians(data))
    if data.options.standardize and not recipe.degrees:
        means, deviations = _moments(data.raw, recipe)
        plain = recipe.indicators
        recipe = replace(
            recipe,
            offsets=np.where(plain, 0, means),
            scales=np.where(plain | (deviations == 0), 1, deviations),
        )
    return replace(data, recipe=recipe)


def scaled_in_place(data: Dataset) -> Dataset:
    """The same dataset in half the memory, if its rows are to be scaled. It spoils `data`."""
    held, recipe = data.raw, data.recipe
    # A projection or a sample must start from the very values read.
    as_read = recipe.axes is not None or data.options.pca or data.options.fit_sample
    if recipe.scales is None or as_read or not isinstance(held, np.ndarray):
        return data
    if held.dtype != result_type(held.dtype):
        return data
    list(rows.mapped(lambda _, block: np.copyto(block, recipe.scaled(block)), held))
    return replace(data, raw=rows.changed(held, recipe.undo), overwritten=held)


def _incomplete_rows(table: Table, recipe: Recipe, raw: Rows, kept: np.ndarray) -> np.ndarray:
    incomplete = np.zeros(len(raw), bool)
    if raw.dtype.kind != "f":
        return incomplete
    for span, block in rows.blocks(raw):
        if (finite := np.isfinite(block)).all():
            continue
        bad = ~finite & kept[span, None]
        incomplete[span] = bad.any(axis=1)
        refused = bad if recipe.missing == "error" else np.isinf(block)
        if refused.any():
            row, feature = map(int, np.unravel_index(refused.argmax(), refused.shape))
            place, column = table.place(span.start + row), list(recipe.features())[feature][0]
            if np.isinf(block[row, feature]):
                raise ValueError(f"{place} has an infinite value in column {column!r}.")
            raise ValueError(
                f"{place} has no value in column {column!r}: pass --missing drop or --missing "
                "median, or --exclude the column."
                + " If it is a row of units, delete it."
                * (span.start + row == 0 and bool(bad[0].all()))
            )
    return incomplete


def _medians(data: Dataset) -> np.ndarray:
    """Each feature's median; for a category, whether it is the commonest."""
    (count, width), recipe = data.raw.shape, data.recipe
    fills, owners = np.empty(width), np.array([column for column, _ in recipe.features()])
    step, indicators = max(1, data.options.memory // (16 * count)), recipe.indicators
    for first in range(0, width, step):
        some = np.empty((min(step, width - first), count))
        for span, block in rows.blocks(data.raw):
            some[:, span] = block[:, first : first + step].T
        for feature, values in enumerate(some, first):
            if not len(values := values[~np.isnan(values)]):
                raise ValueError(f"column {str(owners[feature])!r} has no values to fill in from.")
            fills[feature] = values.sum() if indicators[feature] else np.median(values)
    for column in recipe.categories:
        counts = fills[owners == column]
        fills[owners == column] = np.arange(len(counts)) == counts.argmax()
    return fills


def _moments(raw: Rows, recipe: Recipe) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's mean and standard deviation, summed about the first row for precision."""
    origin = recipe.filled(rows.take(raw, np.zeros(1, int)).astype(np.float64))[0]

    def totals(_: slice, block: np.ndarray) -> np.ndarray:
        shifted = recipe.filled(block) - origin
        return np.array([np.einsum("ij->j", shifted), np.einsum("ij,ij->j", shifted, shifted)])

    sums, squares = reduce(np.add, rows.mapped(totals, raw))
    shift = sums / len(raw)
    return origin + shift, np.sqrt(np.maximum(squares / len(raw) - shift**2, 0))
