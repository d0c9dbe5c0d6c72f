"""A Dask collection as a plain graph, with a key for each run of rows."""

import uuid
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
from dask.delayed import Delayed
from dask.task_spec import Alias, List, Task, TaskRef
from scipy import sparse

from fastcluster_engine.blocks.dask.order import Graph, frame_graph, in_fixed_order, shuffles
from fastcluster_engine.blocks.outputs import on_host
from fastcluster_engine.blocks.sparse import as_csr


@dataclass(frozen=True)
class Partitions:
    """A Dask array with whole rows in each chunk, or a Dask frame, and the partitions' lengths."""

    collection: Any
    sizes: tuple[int, ...]
    """Some may be zero."""
    graph: Graph
    keys: list[Hashable]

    @classmethod
    def of(cls, X: Any) -> "Partitions":
        """Lengths that Dask does not know are computed, which costs a pass over the rows."""
        if not isinstance(X, da.Array) and X.ndim == 2:
            graph, keys = frame_graph(X)
            name = new_name("length")
            lengths = keyed([Task((name, i), len, TaskRef(key)) for i, key in enumerate(keys)])
            return cls(X, tuple(compute(graph | lengths, list(lengths))), graph, keys)
        X = _with_known_chunks(X)
        if X.ndim == 2 and X.numblocks[1] > 1 and sparse.issparse(X._meta):
            X = X.map_blocks(as_csr, meta=sparse.csr_array(X._meta))  # Joining trusts the indices.
        X = X.rechunk({1: -1}) if X.ndim == 2 else X
        return cls(X, X.chunks[0] if X.ndim else (), *graph_of(X))

    @property
    def shape(self) -> tuple[int, ...]:
        if isinstance(self.collection, da.Array):
            return self.collection.shape
        return sum(self.sizes), len(self.collection.columns)

    def require_same_order(self, values: Any, name: str) -> None:
        """Refuse a Dask collection of a value for each row, if its order may be another."""
        arrays = [isinstance(each, da.Array) for each in (self.collection, values)]
        if not any(arrays):
            return
        theirs = shuffles(values.dask if arrays[1] else frame_graph(values)[0])
        if theirs and (ours := shuffles(self.graph)) and theirs != ours:
            raise ValueError(
                f"X and {name} were shuffled apart, so their rows may be in different orders. Pass "
                "both as columns of the frame rather than as arrays, or persist the frame first."
            )

    @property
    def meta(self) -> Any:
        """A partition with no rows."""
        return self.collection._meta


def new_name(what: str) -> str:
    return f"fastcluster-{what}-{uuid.uuid4().hex}"


def keyed(nodes: Sequence[Any]) -> Graph:
    return {node.key: node for node in nodes}


def compute(graph: Graph, keys: Sequence[Hashable]) -> list[Any]:
    """The values of these keys, by Dask's current scheduler."""
    last = Task(new_name("gather"), list, List(*map(TaskRef, keys)))
    return Delayed(last.key, graph | keyed([last])).compute()


def computed(collection: Any) -> Any:
    """`collection.compute()`, with the rows in the order that `Partitions` has them."""
    if isinstance(collection, da.Array):
        return in_fixed_order(collection).compute()
    from dask.dataframe.dispatch import concat

    return concat(compute(*frame_graph(collection)))


def in_host_chunks(values: Any) -> da.Array:
    """A Dask array or series as an array of NumPy chunks whose lengths are known."""
    array = _with_known_chunks(values)
    if isinstance(array._meta, np.ndarray):
        return array
    return array.map_blocks(on_host, meta=on_host(array._meta))


def graph_of(array: da.Array) -> tuple[Graph, list[Hashable]]:
    """The graph of an array that is cut only by rows, and its chunks' keys."""
    # Optimising would drop the futures of a persisted array, which are what keeps it alive.
    parts = array.to_delayed(optimize_graph=False).ravel()
    graph, keys = dict(parts[0].dask), [part.key for part in parts]
    return graph, [graph[key].target if isinstance(graph[key], Alias) else key for key in keys]


def _with_known_chunks(values: Any) -> da.Array:
    array = in_fixed_order(values) if isinstance(values, da.Array) else _as_array(values)
    return array.copy().compute_chunk_sizes() if np.isnan(array.shape).any() else array


def _as_array(series: Any) -> da.Array:
    (graph, keys), name = frame_graph(series), new_name("values")
    chunks = [Task((name, i), np.asarray, TaskRef(key)) for i, key in enumerate(keys)]
    unknown = ((np.nan,) * len(keys),)
    return da.Array(graph | keyed(chunks), name, unknown, meta=np.asarray(series._meta))
