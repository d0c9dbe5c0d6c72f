"""What is done to a table's columns before a fit, and how the summary says so."""

import logging
from typing import Any

import numpy as np

from fastcluster_engine.cli.dataset import Dataset
from fastcluster_engine.cli.tables.table import counted

log = logging.getLogger(__name__)

_DOMINANT_SHARE, _DOMINANT_RATIO = 0.9, 100
"""A column dominates with 90% of the variance, or with half and 100 times the others' median."""


def facts(data: Dataset) -> dict[str, Any]:
    recipe = data.recipe
    return {
        "missing": recipe.missing,
        "standardized": recipe.scales is not None,
        "pca": None if recipe.axes is None else len(recipe.axes),
    }


def in_words(summary: dict[str, Any]) -> list[str]:
    """The steps that were taken, from a summary that holds the `facts`."""
    steps = {
        "empty cells filled with medians": summary["missing"] == "median",
        "standardized": summary["standardized"],
        f"projected on {counted(summary['pca'] or 0, 'component')}": summary["pca"],
    }
    return list(filter(steps.get, steps))


def warn_of_dominant_column(data: Dataset) -> None:
    if data.recipe.scales is not None or data.recipe.degrees or len(data.recipe.columns) < 2:
        return
    variances = data.sample.var(axis=0)
    top, others = int(variances.argmax()), np.sort(variances[variances > 0])[:-1]
    if len(others):
        share = variances[top] / variances.sum()
        if share >= _DOMINANT_SHARE or (
            share > 0.5 and variances[top] > _DOMINANT_RATIO * np.median(others)
        ):
            log.warning(
                "column %r has %d%% of the variance, so its scale dominates the distances: "
                "--standardize gives every column the same weight.",
                *(data.recipe.names[top], min(99, 100 * share)),
            )
