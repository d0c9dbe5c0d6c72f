"""What is done to a table's columns before a fit, and how the summary says so."""

import logging
from typing import Any

from fastcluster_engine.cli.dataset import Dataset
from fastcluster_engine.cli.tables.table import counted, listed

log = logging.getLogger(__name__)


def facts(data: Dataset) -> dict[str, Any]:
    recipe, found = data.recipe, data.dominance
    standardized = recipe.scales is not None
    return {
        "missing": recipe.missing,
        "log": recipe.log_columns,
        "standardized": standardized,
        "standardized_because": str(found) if standardized and found else None,
        "dominant_columns": found.columns if found else [],
        "pca": None if recipe.axes is None else len(recipe.axes),
    }


def in_words(summary: dict[str, Any]) -> list[str]:
    """The steps that were taken, from a summary that holds the `facts`."""
    why = summary["standardized_because"]
    reason = f" (since {why}; --no-standardize keeps the units)" if why else ""
    steps = {
        "empty cells filled with medians": summary["missing"] == "median",
        f"logarithm of {listed(summary['log'], 40)}": summary["log"],
        f"standardized{reason}": summary["standardized"],
        f"projected on {counted(summary['pca'] or 0, 'component')}": summary["pca"],
    }
    return list(filter(steps.get, steps))


def warn_of_dominant_column(data: Dataset) -> None:
    """Warn where the units were kept, though some dominate and no option asked for that."""
    if data.dominance is None or data.recipe.scales is not None:
        return
    held = f" The units were kept for {data.options.in_units}." if data.options.in_units else ""
    log.warning(
        "%s, and that scale dominates the distances.%s --standardize gives every column the same "
        "weight, and --no-standardize silences this.",
        *(data.dominance, held),
    )
