"""Arrays, lists and data frames as a block, copied only where they are not plain numbers."""

from typing import Any

import numpy as np

from fastcluster_engine.blocks.embeddings import as_lists, as_matrix
from fastcluster_engine.kernels.protocol.rows import Columns


def as_block(X: Any) -> np.ndarray | Columns:
    """`X` as a matrix or as columns of real numbers. Its shape is not checked.

    A table that has one column of embeddings stands for that column.
    """
    library = type(X).__module__.partition(".")[0]
    if library == "pyarrow" and hasattr(X, "column_names"):
        named = list(zip(X.column_names, X.columns, strict=True))
    elif library == "polars" and hasattr(X, "get_columns"):
        named = [(column.name, column) for column in X.get_columns()]
    elif hasattr(X, "iloc") and X.ndim == 2:
        if _is_one_matrix(X) and _is_plain(matrix := X.to_numpy()):
            return matrix
        named = [(name, _without_na(column)) for name, column in X.items()]
    else:
        return numbers(X if (lists := as_lists(X)) is None else as_matrix(lists, "X"), "X")
    listed = [(name, lists) for name, each in named if (lists := as_lists(each)) is not None]
    if len(listed) > 1:
        names = [name for name, _ in listed]
        raise ValueError(f"X has several columns of lists, {names}. Pass one of them.")
    for name, lists in listed:
        return numbers(as_matrix(lists, f"column {name!r}"), f"Column {name!r}")
    if not named:
        return np.empty((len(X), 0))
    return Columns(tuple(_column(column, f"Column {name!r}") for name, column in named))


def dense(rows: Any) -> np.ndarray:
    """Rows that `Blocks.fetch` gave, as an array."""
    return rows.toarray() if hasattr(rows, "toarray") else rows


def distinct(rows: Any) -> np.ndarray:
    """The place of the first of each set of equal rows, among those that `Blocks.fetch` gave."""
    if isinstance(rows, np.ndarray):
        return np.unique(rows, axis=0, return_index=True)[1]
    lists = zip(*(np.split(a, rows.indptr[1:-1]) for a in (rows.indices, rows.data)), strict=True)
    keys = np.array([columns.tobytes() + values.tobytes() for columns, values in lists], object)
    return np.unique(keys, return_index=True)[1]


def common_type(block: np.ndarray | Columns) -> np.dtype:
    """The type of the block as one matrix."""
    if isinstance(block, Columns):
        return np.result_type(*{array.dtype for array in block.arrays})
    return block.dtype


def result_type(values: np.dtype) -> np.dtype:
    """The type of centres, and of other results that follow rows of this type."""
    return np.dtype(np.float32 if values.type is np.float32 else np.float64)


def require_type(block: Any, stated: np.dtype) -> None:
    """Refuse a block that has more precision than the type stated for all of X."""
    found = common_type(block)
    if result_type(stated) != np.float32 or np.can_cast(found, np.float32):
        return
    # Integers with nulls arrive as float64 with NaN, which the survey names by row and column.
    if hasattr(block, "toarray") or bool(np.isfinite(block).all()):
        raise ValueError(f"X has the type {stated}, but a block of it has {found}.")


def _is_one_matrix(frame: Any) -> bool:
    """Whether pandas holds one array, as it has if it twice gives the same row."""
    top = frame.iloc[:1]
    return np.may_share_memory(top.to_numpy(), top.to_numpy())


def _is_plain(array: np.ndarray) -> bool:
    return array.dtype.kind in "biuf" and array.itemsize <= 8


def _without_na(column: Any) -> Any:
    nullable = not isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf"
    return column.to_numpy(float, na_value=np.nan) if nullable and column.hasnans else column


def _column(values: Any, name: str) -> np.ndarray:
    array = numbers(values, name)
    if array.ndim != 1:
        raise ValueError(f"{name} holds nested values, not numbers.")
    return array


def numbers(values: Any, name: str) -> np.ndarray:
    """`values` as an array of real numbers. An error calls them `name`."""
    if np.ma.is_masked(values):
        raise ValueError(f"{name} has masked values. Fill them in, or drop their rows.")
    array = np.asarray(values)
    if _is_plain(array):
        return array
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} has the type {array.dtype}.")
    if array.dtype.kind in "mMV":
        raise ValueError(f"{name} has the type {array.dtype}, not numbers.")
    try:
        return array.astype(np.float64)
    except (ValueError, TypeError) as error:
        raise type(error)(f"{name} must hold only numbers: {error}") from None
