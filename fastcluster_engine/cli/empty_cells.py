"""Empty cells: where they are, and which columns have too many."""

import logging
from dataclasses import dataclass

import numpy as np

from fastcluster_engine.cli import rows
from fastcluster_engine.cli.rows import Rows
from fastcluster_engine.cli.tables.table import Table
from fastcluster_engine.persistence.preprocessing import Recipe
from fastcluster_engine.persistence.profile import sampled_rows

log = logging.getLogger(__name__)

_OFTEN_EMPTY = 0.2
"""The least share of empty cells for which a column is given up to save rows from being dropped."""
_NOTABLE_CELLS = 5
"""Fewer empty cells than this are worth no warning, whatever their share."""


@dataclass(frozen=True)
class Survey:
    """What one pass over the features finds."""

    incomplete: np.ndarray
    """Whether each row has a cell that is empty or infinite."""
    sample: np.ndarray
    """The `sampled_rows` in float64, with NaN for such a cell."""
    refusal: tuple[int, np.ndarray] | None
    """The number and values of the first row that `Recipe.missing` does not allow."""


def survey(raw: Rows, kept: np.ndarray, missing: str) -> Survey:
    """Look at the rows that are `kept`. The sample is taken on the way, to spare another pass."""
    incomplete, numbers = np.zeros(len(raw), bool), sampled_rows(*raw.shape)
    numbers = numbers[kept[numbers]]
    if raw.dtype.kind != "f":
        return Survey(incomplete, rows.take(raw, numbers).astype(np.float64), None)
    sample, refusal = np.empty((len(numbers), raw.shape[1])), None
    for span, block in rows.blocks(raw):
        own = slice(*numbers.searchsorted([span.start, span.stop]))
        sample[own] = block[numbers[own] - span.start]
        if (finite := np.isfinite(block)).all():
            continue
        incomplete[span] = ~finite.all(axis=1) & kept[span]
        refused = incomplete[span] if missing == "error" else np.isinf(block).any(axis=1)
        if refusal is None and refused.any():
            refusal = span.start + int(refused.argmax()), block[refused.argmax()].copy()
    sample[np.isinf(sample)] = np.nan
    return Survey(incomplete, sample, refusal)


def refuse_bad_cell(table: Table, recipe: Recipe, found: Survey) -> None:
    if found.refusal is None:
        return
    row, values = found.refusal
    feature = int(
        (~np.isfinite(values) if recipe.missing == "error" else np.isinf(values)).argmax()
    )
    place, column = table.locate(row), recipe.columns[recipe.owners[feature]]
    if np.isinf(values[feature]):
        raise ValueError(f"{place} has an infinite value in column {column!r}.")
    share = _mostly_empty(found.sample, recipe).get(column)
    raise ValueError(
        f"{place} has no value in column {column!r}"
        + (f", which is {_percent(share)} empty" if share else "")
        + ": pass --missing drop or --missing median, or --exclude the column."
        + " If it is a row of units, delete it." * (row == 0 and bool(np.isnan(values).all()))
    )


def too_empty(sample: np.ndarray, recipe: Recipe, optional: list[str]) -> dict[str, str]:
    """Those of the `optional` columns that are better left out, each with the reason.

    They are the mostly empty ones and, while most rows would still be dropped, the next emptiest.
    """
    if not (optional and (empty := _empty_cells(sample, recipe)).any()):
        return {}
    shares, used = empty.mean(axis=0), np.ones(len(recipe.columns), bool)
    spare = np.isin(recipe.columns, optional)
    if (spare & (shares > 0.5)).all():  # There is no fuller column to fall back on.
        return {}
    gaps, reasons = empty.sum(axis=1), {}
    for j in np.argsort(-shares, kind="stable"):
        costly = recipe.missing == "drop" and shares[j] >= _OFTEN_EMPTY and np.mean(gaps > 0) > 0.5
        if spare[j] and (shares[j] > 0.5 or costly) and used.sum() > 1:
            used[j], gaps = False, gaps - empty[:, j]
            reasons[recipe.columns[j]] = f"{_percent(shares[j])} empty"
    return reasons


def warn_of_cost(sample: np.ndarray, recipe: Recipe, kept: np.ndarray) -> None:
    """Say what the empty cells of the columns that are still used have cost, where it is much."""
    left = f"--missing drop leaves {kept.sum():,} of {len(kept):,} rows"
    cost = left if recipe.missing == "drop" else "most of its values are filled in"
    shares = _mostly_empty(sample, recipe)
    if shares:
        column = max(shares, key=shares.__getitem__)
        others = f" ({len(shares) - 1:,} more are over half empty)" if len(shares) > 1 else ""
        log.warning(
            "column %r is %s empty%s, so %s.", column, _percent(shares[column]), others, cost
        )
    elif (~kept).sum() >= max(_NOTABLE_CELLS, kept.sum() + 1):
        log.warning("%s: --missing median would keep them all.", left)


def _empty_cells(sample: np.ndarray, recipe: Recipe) -> np.ndarray:
    """(rows, columns), without the rows that have no value at all: no column is to blame there."""
    empty = np.isnan(sample)[:, np.unique(recipe.owners, return_index=True)[1]]
    return empty[~empty.all(axis=1)]


def _mostly_empty(sample: np.ndarray, recipe: Recipe) -> dict[str, float]:
    counts = (empty := _empty_cells(sample, recipe)).sum(axis=0)
    mostly = (2 * counts > len(empty)) & (counts >= _NOTABLE_CELLS)
    return {recipe.columns[j]: counts[j] / len(empty) for j in np.flatnonzero(mostly)}


def _percent(share: float) -> str:
    return f"{min(share, 0.99):.0%}" if share < 1 else "100%"
