"""Checks on what users give to an estimator beside X, or leave in its attributes."""

from numbers import Integral
from typing import Any

import numpy as np

from fastcluster_engine.backends import as_python, gpu_of
from fastcluster_engine.blocks.outputs import is_lazy
from fastcluster_engine.blocks.protocol import Blocks
from fastcluster_engine.memory import ALWAYS_FITS, require_memory

_NAMES_SHOWN = 10
_MOST_STARTS = 10**6


def column_names(table: Any) -> list[Any] | None:
    """The column names of a pandas, Polars, Arrow or Dask frame. None for anything else."""
    names = getattr(table, "column_names", None) if not hasattr(table, "iloc") else None
    names = getattr(table, "columns", None) if names is None else names
    return None if names is None else list(names)


def column_labels(table: Any) -> list[Any] | None:
    """`column_names`, in types that a saved model can hold. A date, say, becomes its text."""
    return None if (names := column_names(table)) is None else list(map(_storable, names))


def _storable(name: Any) -> Any:
    if isinstance(name, tuple):
        return tuple(map(_storable, name))
    name = as_python(name)
    return name if isinstance(name, int | float) and name == name else str(name)


def differences(wanted: list[Any], given: list[Any]) -> tuple[list[Any], list[Any]]:
    """The first few labels of each list, at the places where the two differ."""
    places = [i for i in range(len(wanted)) if wanted[i] != given[i]][:_NAMES_SHOWN]
    return [wanted[i] for i in places], [given[i] for i in places]


def require_columns(table: Any, expected: Any, what: str) -> None:
    """Refuse a frame whose columns are not those `expected`, in order. An array has no names.

    Nor has a frame whose columns are numbered, unless those expected are the same numbers.
    """
    if isinstance(table, list | tuple):  # Perhaps of a frame's rows.
        for row in (row for row in table if hasattr(row, "to_frame") and hasattr(row, "iloc")):
            require_columns(row.to_frame().T, expected, what)
    if (given := column_names(table)) is None or expected is None:
        return
    wanted = list(expected)
    named = all(any(isinstance(name, str) for name in names) for names in (given, wanted))
    given, wanted = list(map(_storable, given)), list(map(_storable, wanted))
    if len(given) == len(wanted) and given != wanted and (named or set(given) == set(wanted)):
        ours, theirs = differences(wanted, given)
        raise ValueError(
            f"The feature names of {what} should match those of the model's columns, in the same "
            f"order. Where those are {ours}, {what} has {theirs}."
        )


def require_finite(**attributes: Any) -> None:
    """Refuse NaN or infinity in fitted attributes, which an edit or a file may have put there."""
    for name, values in attributes.items():
        finite = np.isfinite(values)
        if np.count_nonzero(finite) < finite.size:  # `all` takes twice as long on a few values.
            raise ValueError(f"The model's {name} contains NaN or infinity.")


def require_starts(n_init: int | str, callback: Any) -> None:
    """Refuse an `n_init` with which the fit would never end, unless a callback is to end it."""
    if callback is None and not isinstance(n_init, str) and n_init > _MOST_STARTS:
        raise ValueError(
            f"n_init={n_init:,} asks for that many fits, and at most {_MOST_STARTS:,} are run "
            "without a callback to end them."
        )


def require_count(name: str, value: Any, most: int | None = None, of: str = "") -> None:
    """Refuse an argument that is not a positive integer, or is above the `most` that there are."""
    if not isinstance(value, Integral) or int(value) < 1:
        raise ValueError(f"{name} must be a positive integer, not {value!r}.")
    if most is not None and int(value) > most:
        raise ValueError(f"{name} is {value:,}, but there are only {most:,} {of}.")


def require_result_memory(X: Any, blocks: Blocks, width: int, item_bytes: int = 0) -> None:
    """Raise MemoryError unless `width` results for each row can fit, if they go to this memory."""
    size = blocks.shape[0] * width * (item_bytes or blocks.dtype.itemsize)
    if size > ALWAYS_FITS and not is_lazy(X) and gpu_of(X) is None:
        what = f"A result of {blocks.shape[0]:,} x {width:,} values"
        require_memory(size, what, "Pass fewer rows at a time.")
