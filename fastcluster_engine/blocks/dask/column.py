"""A lazy result for each row of a Dask frame, which that frame can take as a column."""

from collections.abc import Callable
from functools import partial
from typing import Any

import dask.array as da

from fastcluster_engine.blocks.dask.order import shuffles
from fastcluster_engine.blocks.outputs import is_lazy, on_host


class FrameColumn(da.Array):
    """A Dask array that `frame.assign(name=array)` and `frame[name] = array` put on the right rows.

    Dask would pair an array with the frame by position, after computing each in its own partitions
    and order. But `assign` calls a callable with the frame, and this one then computes its values
    again from the frame's own partitions.
    """

    _rows: Any
    _values_of: Callable[[Any, Any], Any]

    @classmethod
    def of(
        cls, array: da.Array, pick: Callable[[Any], Any], rows: Any, run: Callable[[Any], Any]
    ) -> da.Array:
        """`array` holds `pick(run(partition))` for each partition of the frame `rows`."""
        if array.ndim > 1:
            return array
        column = cls(array.dask, array.name, array.chunks, meta=array._meta)
        column._rows, column._values_of = rows, partial(_series, run, pick, array._meta)
        return column

    def __call__(self, frame: Any) -> Any:
        from dask.dataframe import map_partitions
        from dask.dataframe.dask_expr._expr import are_co_aligned

        if not (is_lazy(frame) and are_co_aligned(frame.expr, self._rows.expr)):
            if shuffles(self.dask):
                raise ValueError(
                    "These results are for a shuffled frame, whose rows have no fixed positions. "
                    "Assign them to that frame, or persist it before you compute them."
                )
            plain = da.Array(self.dask, self.name, self.chunks, meta=self._meta)
            return frame.assign(column=plain)["column"]
        meta = self._values_of(self._rows._meta, self._rows._meta)
        rows = _sharing_shuffles(self._rows)
        rows = rows if frame.known_divisions else rows.clear_divisions()  # As after `reset_index`.
        return map_partitions(self._values_of, rows, frame, meta=meta)


def _sharing_shuffles(rows: Any) -> Any:
    """The same frame, whose columns are taken only after any shuffle.

    Dask's optimiser would shuffle just those columns, apart from the rest and so in another order.
    """
    from dask.dataframe.dask_expr import new_collection
    from dask.dataframe.dask_expr._expr import Blockwise

    expr, waiting, shuffled = rows.expr, [rows.expr], {}
    while waiting:
        if isinstance(node := waiting.pop(), Blockwise):
            waiting += node.dependencies()
        elif node.ndim == 2 and node.dependencies():
            shuffled[node._name] = node
    for node in shuffled.values():
        opaque = new_collection(node).map_partitions(unchanged, meta=node._meta)
        expr = expr.substitute(node, opaque.expr)
    return new_collection(expr)


def unchanged(value: Any) -> Any:
    return value


def _series(
    run: Callable[[Any], Any], pick: Callable[[Any], Any], empty: Any, rows: Any, frame: Any
) -> Any:
    import pandas as pd

    if len(rows) != len(frame):  # The frame or the rows were filtered apart, so indices must do.
        frame = rows
    return pd.Series(on_host(pick(run(rows))) if len(rows) else empty, frame.index)
