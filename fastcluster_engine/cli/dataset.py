"""A table's usable rows, before and after their preparation."""

import logging
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from fastcluster_engine.blocks.arrays import result_type
from fastcluster_engine.cached import cached_property
from fastcluster_engine.cli import columns, empty_cells, features, rows, scaling
from fastcluster_engine.cli.columns import Selection
from fastcluster_engine.cli.options import Options
from fastcluster_engine.cli.rows import Rows
from fastcluster_engine.cli.tables.binary import NpyFile
from fastcluster_engine.cli.tables.numbers import Spelling
from fastcluster_engine.cli.tables.table import Table, counted, listed
from fastcluster_engine.cli.tables.totals import totals_rows
from fastcluster_engine.persistence.preprocessing import Recipe
from fastcluster_engine.persistence.profile import Profile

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
    surveyed: np.ndarray
    """The sample that decides the preparation: alike for any seed, with NaN for an empty cell."""
    dominance: scaling.Dominance | None = None
    """The columns whose scale would decide the result, where no option settled the matter."""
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
        return rows.held_if_fits(rows.transformed(self.raw, self.recipe.apply), self.options.memory)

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
        return replace(self, raw=rows.select_rows(self.raw, wanted), kept=kept, overwritten=held)

    def locate(self, row: int) -> str:
        return self.table.locate(int(np.flatnonzero(self.kept)[row]))


def read_dataset(table: Table, selection: Selection, recipe: Recipe, options: Options) -> Dataset:
    """Read the features, and treat empty cells as `options` or else `recipe` says."""
    numbers = [name for name in recipe.columns if name not in recipe.categories]
    spellings = columns.spellings_of(table, numbers, options)
    totals = totals_rows(table, dict.fromkeys(numbers, Spelling()) | spellings)
    recipe = replace(recipe, missing=options.missing or recipe.missing)
    raw = features.read_features(table, recipe, spellings, totals, options.memory)
    kept = np.ones(table.count, bool)
    kept[totals] = False
    found = empty_cells.survey(raw, kept, recipe.missing)
    if spared := empty_cells.too_empty(found.sample, recipe, selection.optional):
        log.info("left out %s, with too many empty cells (see --columns).", listed(list(spared)))
        wanted = np.array([column not in spared for column, _ in recipe.features()])
        raw = rows.select_columns(raw, wanted, options.memory)
        selection = selection.without(spared)
        recipe = replace(recipe, columns=selection.features)
        found = empty_cells.survey(raw, kept, recipe.missing)
    empty_cells.refuse_bad_cell(table, recipe, found)
    if not options.any_scale:
        recipe.require_same_scale(found.sample, table.title, "--any-scale")
    if count := int(found.incomplete.sum()):
        verb = "dropped" if recipe.missing == "drop" else "filled in"
        first = table.locate(int(found.incomplete.argmax()))
        log.info(
            "%s %s with an empty cell, the first being %s.", verb, counted(count, "row"), first
        )
        if recipe.missing == "drop":
            kept &= ~found.incomplete
        if not kept.any():
            blank = recipe.columns[recipe.owners[np.isnan(found.sample).sum(axis=0).argmax()]]
            raise ValueError(
                f"every row of {table.title} has an empty cell, most often in column {blank!r}: "
                "see --exclude and --missing median."
            )
        empty_cells.warn_of_cost(found.sample, recipe, kept)
    raw = rows.select_rows(raw, kept)
    return Dataset(table, selection, spellings, recipe, raw, kept, options, found.sample)


def with_fills_and_scales(data: Dataset) -> Dataset:
    """The dataset with the medians, logarithms and scales that its options or columns call for."""
    options, recipe = data.options, replace(data.recipe, log_units=log_units(data))
    if recipe.missing == "median":
        recipe = replace(recipe, fills=_medians(data))
    found = scaling.dominance(data.surveyed, recipe) if options.standardize is None else None
    is_matrix = isinstance(data.table.files[0], NpyFile)
    needed = found is not None and not (is_matrix or options.in_units)
    if (options.standardize or needed) and not recipe.degrees:
        with np.errstate(over="ignore", invalid="ignore"):
            means, deviations = _moments(data.raw, recipe)
        for feature in np.flatnonzero(~np.isfinite(deviations)):
            raise ValueError(f"column {recipe.names[feature]!r} has values too large to square.")
        plain = recipe.indicators
        recipe = replace(
            recipe,
            offsets=np.where(plain, 0, means),
            scales=np.where(
                plain | (deviations <= scaling.ROUNDING_SHARE * abs(means)), 1, deviations
            ),
        )
    # Places have a check of their own, and the length of an embedding is no part of a cosine.
    is_embedding = is_matrix or recipe.list_width is not None
    scale_free = is_embedding and options.in_units == "--metric cosine" and not recipe.changes_rows
    if options.save is not None and not (recipe.degrees or scale_free):
        recipe = replace(recipe, profile=Profile.of(data.surveyed))
    return replace(data, recipe=recipe, dominance=found)


def log_units(data: Dataset) -> np.ndarray | None:
    """What --log asks of these rows."""
    return scaling.log_units(
        data.surveyed, data.recipe, data.table, data.selection, data.options.log
    )


def scaled_in_place(data: Dataset) -> Dataset:
    """The same dataset in half the memory, if its rows are to be scaled. It spoils `data`."""
    held, recipe = data.raw, data.recipe
    # A projection or a sample must start from the very values read.
    as_read = recipe.axes is not None or data.options.pca or data.options.fit_sample
    if recipe.scales is None or as_read or not isinstance(held, np.ndarray):
        return data
    # Means in the original units follow from those of the prepared rows only by linear steps.
    if recipe.log_units is not None or held.dtype != result_type(held.dtype):
        return data
    list(rows.mapped(lambda _, block: np.copyto(block, recipe.scaled(block)), held))
    return replace(data, raw=rows.transformed(held, recipe.undo), overwritten=held)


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
    """The means and standard deviations of the features, as `recipe` leaves them so far.

    They are summed about the first row, for precision.
    """
    origin = recipe.scaled(rows.take(raw, np.zeros(1, int)).astype(np.float64))[0]

    def totals(_: slice, block: np.ndarray) -> np.ndarray:
        shifted = recipe.scaled(block) - origin
        return np.array([np.einsum("ij->j", shifted), np.einsum("ij,ij->j", shifted, shifted)])

    sums, squares = reduce(np.add, rows.mapped(totals, raw))
    shift = sums / len(raw)
    return origin + shift, np.sqrt(np.maximum(squares / len(raw) - shift**2, 0))
