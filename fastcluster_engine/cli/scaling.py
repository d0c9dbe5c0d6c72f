"""Which columns are skewed, and whether the scale of a few would decide the result.

Both are judged on a sample that does not depend on the seed, with NaN for an empty cell.
"""

import logging
import re
from dataclasses import dataclass

import numpy as np

from fastcluster_engine.cli.columns import MOST_NUMBERED_COLUMNS, Selection, named_columns, words_of
from fastcluster_engine.cli.tables.table import Table, listed
from fastcluster_engine.persistence.preprocessing import Recipe

log = logging.getLogger(__name__)

ROUNDING_SHARE = 1e-13
"""A column whose values differ by less than this share of themselves is constant."""
_DROWNING_RATIO, _DROWNED_SHARE = 5, 0.25
"""A table needs standardising if that share of its columns is this many times narrower than one."""
_ONE_UNIT_RATIO = 100
"""The same ratio, where the columns' names say that they share a unit."""
_ONE_UNIT = r"[xyz]", r"lat(itude)?|lon|lng|long(itude)?", r"pca? ?\d+"
_LEAST_SKEWNESS = 0.75
"""The skewness beyond which --log auto tries a logarithm."""


@dataclass(frozen=True)
class Dominance:
    """The columns that drown the rest, widest first, and their share of the variance."""

    columns: list[str]
    share: float

    def __str__(self) -> str:
        noun, verb = ("column", "has") if len(self.columns) == 1 else ("columns", "have")
        share = min(self.share, 0.99)
        return f"{noun} {listed(self.columns, 3)} {verb} {share:.0%} of the variance"


def dominance(sample: np.ndarray, recipe: Recipe) -> Dominance | None:
    """The columns whose scale would decide the distances, if any would."""
    if recipe.degrees or len(recipe.columns) < 2 or not len(sample):
        return None
    deviations = _deviations(recipe.logged(sample))
    if not deviations.any():
        return None
    # A categorical column counts once, with the variance of all its features.
    variances = np.bincount(recipe.owners, (deviations / deviations.max()) ** 2)
    varying = np.bincount(recipe.owners, deviations) > 0
    ratio = _ONE_UNIT_RATIO if _share_a_unit(recipe.columns) else _DROWNING_RATIO
    wide = variances * ratio**2 >= variances.max()
    if (varying & ~wide).sum() < _DROWNED_SHARE * varying.sum():
        return None
    widest = np.argsort(-variances, kind="stable")[: wide.sum()]
    return Dominance([recipe.columns[j] for j in widest], variances[wide].sum() / variances.sum())


def _deviations(sample: np.ndarray) -> np.ndarray:
    """Standard deviations, winsorised by 1% at each end: a stray value is not a scale."""
    ordered, counts = np.sort(sample, axis=0), (~np.isnan(sample)).sum(axis=0)
    strays = (counts + 80) // 100  # One from 20 values on.
    low, high = np.take_along_axis(ordered, np.array([strays, counts - 1 - strays]), axis=0)
    varying = high - low > ROUNDING_SHARE * np.maximum(abs(low), abs(high))
    low, high, deviations = low[varying], high[varying], np.zeros(len(counts))
    within = (ordered[:, varying].clip(low, high) - low) / (high - low)  # No square overflows.
    deviations[varying] = np.nanstd(within, axis=0) * (high - low)
    return deviations


def _share_a_unit(columns: list[str]) -> bool:
    if len(columns) > MOST_NUMBERED_COLUMNS and len({re.sub(r"\d+", "", n) for n in columns}) == 1:
        return True
    return any(all(re.fullmatch(kind, words_of(n)) for n in columns) for kind in _ONE_UNIT)


def log_units(
    sample: np.ndarray, recipe: Recipe, table: Table, selection: Selection, given: list[str] | None
) -> np.ndarray | None:
    """`Recipe.log_units` for the columns that --log names, or for the skewed ones."""
    if not given:
        return None
    if recipe.list_width is not None:
        raise ValueError("--log takes columns of numbers, not a column of lists.")
    named = [] if given == ["auto"] else named_columns(table, given, "--log")
    for name in named:
        if name in selection.left_out or name in recipe.categories:
            why = selection.left_out.get(name, "--categorical")
            raise ValueError(f"--log names column {name!r}, which is not used as a number ({why}).")
    units = np.zeros(sample.shape[1])
    for feature, (column, _) in enumerate(recipe.features()):
        values = sample[~np.isnan(sample[:, feature]), feature]
        if column in named or (given == ["auto"] and _is_skewed(values)):
            units[feature] = _log_unit(values)
    if not units.any():
        log.info("--log found no skewed column.")
    return units if units.any() else None


def _log_unit(values: np.ndarray) -> float:
    """The size below which the logarithm gives way to a straight line through zero.

    With negative values it is larger, or the two signs would be torn into two clusters.
    """
    if not len(sizes := abs(values[values != 0])):
        return 1.0
    return float(np.quantile(sizes, 0.25 if values.min() < 0 else 0.01, method="lower"))


def _is_skewed(values: np.ndarray) -> bool:
    """Whether there is a long tail, and the logarithm takes away at least half of the skewness."""
    before = _skewness(values)
    return (
        before > _LEAST_SKEWNESS and _skewness(np.arcsinh(values / _log_unit(values))) < before / 2
    )


def _skewness(values: np.ndarray) -> float:
    """Its absolute value."""
    if not len(values) or values.min() == values.max():
        return 0.0
    centred = (values - values.mean()) / np.ptp(values)
    return float(abs(np.mean(centred**3)) / np.mean(centred**2) ** 1.5)
