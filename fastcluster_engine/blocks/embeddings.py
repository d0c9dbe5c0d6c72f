"""A column of embeddings, which has a list of numbers in each row, as a matrix."""

from collections.abc import Iterable
from numbers import Number
from typing import Any

import numpy as np

_SEQUENCES = list, tuple, np.ndarray


def stored_type(kind: Any) -> Any:
    """An Arrow type, or if it is a tensor of one axis, the list that stores it."""
    return kind.storage_type if len(getattr(kind, "shape", ())) == 1 else kind


def is_list_type(kind: Any) -> bool:
    """Whether an Arrow type is a list of numbers."""
    from pyarrow import types

    kind = stored_type(kind)
    lists = types.is_list, types.is_large_list, types.is_fixed_size_list
    views = types.is_list_view, types.is_large_list_view
    return any(test(kind) for test in (*lists, *views)) and is_number_type(kind.value_type)


def is_number_type(kind: Any) -> bool:
    """Whether an Arrow type is a real number."""
    from pyarrow import types

    tests = types.is_floating, types.is_integer, types.is_boolean, types.is_decimal
    return any(test(kind) for test in tests)


def as_lists(column: Any) -> Any:
    """A column of embeddings as an Arrow array or a NumPy array of objects. None for other things.

    It may be an Arrow, Polars or pandas column, or a one-dimensional array of objects.
    """
    library, dtype = type(column).__module__.partition(".")[0], getattr(column, "dtype", None)
    if library == "polars":
        listed = type(dtype).__name__ in ("List", "Array", "Extension")
        column = column.to_arrow() if listed else None
    elif hasattr(dtype, "pyarrow_dtype"):
        column = getattr(column, "array", column).__arrow_array__()
    elif library != "pyarrow":
        objects = isinstance(dtype, np.dtype) and dtype.kind == "O" and column.ndim == 1
        known = isinstance(column, np.ndarray) or library == "pandas"
        return array if known and objects and _holds_lists(array := np.asarray(column)) else None
    return column if hasattr(column, "null_count") and is_list_type(column.type) else None


def _holds_lists(objects: Iterable[Any]) -> bool:
    """Judged by the first that is neither missing nor empty."""
    for each in objects:
        if isinstance(each, _SEQUENCES):
            if getattr(each, "ndim", 1) != 1:
                return False
            for value in each:
                if value is not None:
                    return isinstance(value, Number | np.bool_)
        elif not _is_missing(each):
            return False
    return False


def _is_missing(value: Any) -> bool:
    nan = isinstance(value, float) and value != value
    return nan or value is None or type(value).__name__ == "NAType"


def as_matrix(lists: Any, name: str, width: int | None = None, first: int = 0) -> np.ndarray:
    """What `as_lists` gave, as a matrix of `width` columns, or of as many as its first row has.

    One Arrow chunk is not copied, unless it holds booleans or a null value, which becomes NaN.
    Decimals stay objects. An error calls the column `name`, and numbers its rows from `first`.
    """
    if isinstance(lists, np.ndarray):
        lengths = np.fromiter(map(_length, lists), np.int64, len(lists))
        runs = lists.tolist()
    else:
        chunks = [getattr(each, "storage", each) for each in getattr(lists, "chunks", [lists])]
        chunks = [chunk for chunk in chunks if len(chunk)]
        counts = (chunk.value_lengths().to_numpy(zero_copy_only=False) for chunk in chunks)
        lengths = np.nan_to_num(np.concatenate([np.empty(0, np.int32), *counts]), nan=-1)
        runs = [chunk.flatten().to_numpy(zero_copy_only=False) for chunk in chunks]
    if not len(lengths):
        return np.empty((0, 1))
    width = int(lengths[0]) if width is None else width
    for row in np.flatnonzero((lengths != width) | (lengths < 0))[:1]:
        if lengths[row] < 0:
            raise ValueError(
                f"row {first + row} has no list of numbers in {name}. Drop such rows, or fill them."
            )
        raise ValueError(f"row {first + row} has {lengths[row]:.0f} values in {name}, not {width}.")
    values = np.asarray(runs[0]) if len(runs) == 1 else np.concatenate(runs)
    return values.reshape(len(lengths), width)


def _length(value: Any) -> int:
    return len(value) if isinstance(value, _SEQUENCES) and getattr(value, "ndim", 1) == 1 else -1
