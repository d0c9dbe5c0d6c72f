"""A Dask collection as a plain graph, with a key for each run of rows."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.task_spec import Alias
from scipy import sparse

from fastcluster_engine.blocks.outputs import on_host
from fastcluster_engine.blocks.sparse import as_csr

Graph = dict[Hashable, Any]


@dataclass(frozen=True)
class Partitions:
    """A Dask array with whole rows in each chunk, or a Dask frame, and the partitions' lengths."""

    collection: Any
    sizes: tuple[int, ...]
    """Some may be zero."""

    @classmethod
    def of(cls, X: Any) -> "Partitions":
        """Lengths that Dask does not know are computed, which costs a pass over the rows."""
        if not isinstance(X, da.Array) and X.ndim == 2:
            X = X.optimize()  # Which may merge partitions, and so must come before counting.
            return cls(X, tuple(dask.compute(*map(dask.delayed(len), X.to_delayed()))))
        X = _with_known_chunks(X)
        if X.ndim == 2 and X.numblocks[1] > 1 and sparse.issparse(X._meta):
            X = X.map_blocks(as_csr, meta=sparse.csr_array(X._meta))  # Joining trusts the indices.
        X = X.rechunk({1: -1}) if X.ndim == 2 else X
        return cls(X, X.chunks[0] if X.ndim else ())

    @property
    def shape(self) -> tuple[int, ...]:
        if isinstance(self.collection, da.Array):
            return self.collection.shape
        return sum(self.sizes), len(self.collection.columns)

    @property
    def meta(self) -> Any:
        """A partition with no rows."""
        return self.collection._meta


def in_host_chunks(values: Any) -> da.Array:
    """A Dask array or series as an array of NumPy chunks whose lengths are known."""
    array = _with_known_chunks(values)
    if isinstance(array._meta, np.ndarray):
        return array
    return array.map_blocks(on_host, meta=on_host(array._meta))


def _with_known_chunks(values: Any) -> da.Array:
    array = values if isinstance(values, da.Array) else values.to_dask_array()
    return array.copy().compute_chunk_sizes() if np.isnan(array.shape).any() else array


def graph_of(collection: Any) -> tuple[Graph, list[Hashable]]:
    """The graph of a collection that is cut only by rows, and its partitions' keys."""
    # Optimising would drop the futures of a persisted array, which are what keeps it alive.
    parts = collection.to_delayed(optimize_graph=False)
    parts = parts.ravel() if isinstance(collection, da.Array) else parts
    graph, keys = dict(parts[0].dask), [part.key for part in parts]
    return graph, [graph[key].target if isinstance(graph[key], Alias) else key for key in keys]
