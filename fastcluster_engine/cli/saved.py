"""Saving a model with its recipe, and meeting new data with one."""

import logging
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fastcluster_engine.cli import columns, coordinates, features
from fastcluster_engine.cli.dataset import Dataset, log_units, read_dataset, scaled_in_place
from fastcluster_engine.cli.options import Options
from fastcluster_engine.cli.tables.table import Table, counted, listed
from fastcluster_engine.estimators.prepared import PreparedModel
from fastcluster_engine.persistence.preprocessing import Recipe
from fastcluster_engine.persistence.profile import Profile
from fastcluster_engine.persistence.saving import load, save

log = logging.getLogger(__name__)

_STARTS = {"init": "k-means++", "weights_init": None, "means_init": None, "precisions_init": None}


def save_model(model: Any, recipe: Recipe, path: Path, centres: np.ndarray | None = None) -> None:
    """Save what `predict` needs: no start or affinities, and no labels where centres give them."""
    model = copy(model)
    model.set_params(**{name: _STARTS[name] for name in _STARTS.keys() & model.get_params()})
    vars(model).pop("labels_" if hasattr(model, "cluster_centers_") else "affinity_matrix_", None)
    prepared = PreparedModel(model, _preparation(recipe), centres)
    if recipe.profile is not None:
        prepared.profile_ = vars(recipe.profile)
    save(prepared, path)


def _preparation(recipe: Recipe) -> dict[str, Any]:
    """The steps that are taken."""
    fields = vars(replace(recipe, profile=None))
    return {
        name: value for name, value in fields.items() if value is not None and value is not False
    }


def load_model(path: Path) -> PreparedModel:
    """A model that the command line saved, or one from Python, whose rows need no preparation."""
    model = load(path)
    if isinstance(model, PreparedModel):
        return model
    if hasattr(model, "kneighbors"):
        raise ValueError(f"{path} holds a {type(model).__name__}, which gives no clusters.")
    if (metric := getattr(model, "metric", None)) == "precomputed":
        raise ValueError(f"{path} was fitted on a precomputed matrix, so it cannot take a table.")
    if metric == "haversine":
        log.warning("%s was saved from Python, so it takes radians, not degrees.", path)
    names = list(map(str, getattr(model, "feature_names_in_", ())))
    vars(model).pop("feature_names_in_", None)
    width = model.n_features_in_
    recipe = Recipe(names) if names else Recipe(list(map(str, range(width))), table_width=width)
    return PreparedModel(model, _preparation(recipe))


def dataset_for(table: Table, saved: Recipe, reserved: dict[str, str], options: Options) -> Dataset:
    """The table's rows, prepared as those of a saved model were."""
    if options.missing == "median" and saved.fills is None:
        raise ValueError("the model was fitted without --missing median, so it holds no medians.")
    recipe = _matched(table, saved, reserved)
    named = replace(Options(), columns=recipe.columns, categorical=list(recipe.categories))
    selection = columns.select(table, named, reserved)
    left_out = {n: why.replace("--columns", "the model") for n, why in selection.left_out.items()}
    features.warn_of_new_categories(table, recipe)
    selection = replace(selection, left_out=left_out)
    data = coordinates.checked(read_dataset(table, selection, recipe, options))
    if options.save is not None and recipe.profile is not None:  # A fit goes on with these rows.
        data = replace(data, recipe=replace(data.recipe, profile=Profile.of(data.surveyed)))
    return scaled_in_place(data)


def refuse_other_features(data: Dataset) -> None:
    """A fit resumes with its model's features, so options may only repeat what it was given."""
    options, recipe, table = data.options, data.recipe, data.table
    wanted, excluded, categorical = (
        set(columns.named_columns(table, getattr(options, name), f"--{name}"))
        for name in ("columns", "exclude", "categorical")
    )
    logs = replace(recipe, log_units=log_units(data)).log_columns
    same_logs = logs == recipe.log_columns or (options.log == ["auto"] and recipe.log_columns)
    differing = {
        "--columns": wanted and (wanted | categorical) - excluded != set(recipe.columns),
        "--exclude": excluded & set(recipe.columns),
        "--categorical": categorical and categorical != set(recipe.categories),
        "--log": options.log and not same_logs,
        "--standardize": options.standardize and recipe.scales is None,
        "--no-standardize": options.standardize is False and recipe.scales is not None,
        "--pca": options.pca and (recipe.axes is None or len(recipe.axes) != options.pca),
    }
    for option in filter(differing.get, differing):
        raise ValueError(f"{option} differs from how {options.init} was fitted: leave it out.")


def _matched(table: Table, saved: Recipe, reserved: dict[str, str]) -> Recipe:
    """The recipe in this table's names: the same ones, or in order where either side has none."""
    if saved.named and table.named:
        names = {name: table.find(name, "the model") for name in saved.columns}
        categories = {names[name]: values for name, values in saved.categories.items()}
        return replace(saved, columns=list(names.values()), categories=categories)
    if not (saved.named or table.named) and saved.table_width == len(table.names):
        return saved
    if saved.categories:
        raise ValueError(f"{table.title} lacks the model's columns, {listed(saved.columns)}.")
    stored = Options(exclude=list(table.partitions))  # Folders give their columns no place.
    selection = (coordinates if saved.degrees else columns).select(table, stored, reserved)
    # A model without names may have been fitted on a column that now looks like a year or an id.
    numbers = [n for n in table.names if n in selection.features or n in selection.disguised]
    if not saved.degrees and len(numbers) == len(saved.names):
        selection = replace(selection, features=numbers)
    found = features.recipe_for(table, selection)
    if len(found.names) != len(saved.names):
        raise ValueError(
            f"{table.title} has {counted(len(found.names), 'feature')}, but the model was fitted "
            f"on {len(saved.names):,}."
        )
    if not saved.degrees and any(r.named and r.list_width is None for r in (saved, found)):
        log.info("matched the columns of %s to the model's by their order.", table.title)
    where = {name: getattr(found, name) for name in ("columns", "table_width", "list_width")}
    return replace(saved, **where)
