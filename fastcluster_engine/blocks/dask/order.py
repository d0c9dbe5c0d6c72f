"""Dask collections whose rows come in the same order each time, whichever columns are taken.

Two things reorder a shuffled frame. Dask's local shuffle appends pieces to files as its threads
finish. And its optimiser joins more input files the fewer columns are read, which changes the
partitions of a merge. Rows, weights and labels are paired by position, so neither may happen.
"""

from collections import Counter
from collections.abc import Hashable, Mapping
from typing import Any

import dask.array as da
import numpy as np

Graph = dict[Hashable, Any]

_SENDER = "__fastcluster_sending_partition"
"""A temporary column: the number of the partition that sent each row into a shuffle."""


def in_fixed_order(array: da.Array) -> da.Array:
    """The same array, which may have been made from a shuffled frame."""
    graph = dict(array.__dask_graph__())
    if not (stable := _stable_shuffles(graph)):
        return array
    return da.Array(graph | stable, array.name, array.chunks, meta=array._meta)


def frame_graph(frame: Any) -> tuple[Graph, list[Hashable]]:
    """The graph of a frame or series, and its partitions' keys."""
    # The stages of `optimize`, but for the one that joins files.
    plan = frame.expr.simplify().lower_completely().simplify().fuse()
    graph = dict(plan.__dask_graph__())
    return graph | _stable_shuffles(graph), plan.__dask_keys__()


def shuffles(graph: Mapping[Hashable, Any]) -> list[int]:
    """The number of tasks in each stage of a graph's shuffles, in rising order.

    Two graphs of one frame put its rows in the same order if these are equal.
    """
    names = (key[0] for key in graph if isinstance(key, tuple) and isinstance(key[0], str))
    return sorted(Counter(name for name in names if "shuffle" in name).values())


def _stable_shuffles(graph: Graph) -> Graph:
    """Tasks to replace those of each disk shuffle, so that it keeps the order of its input."""
    stable: Graph = {}
    for key, task in graph.items():
        if not (isinstance(key, tuple) and isinstance(task, tuple) and task):
            continue
        name, (function, *arguments) = getattr(task[0], "__qualname__", ""), task
        if name == "DiskShuffle._shuffle_group":
            stable[key] = function, (_marked, arguments[0], key[1]), *arguments[1:]
        elif name == "collect" and function.__module__ == "dask.dataframe.shuffle":
            stable[key] = _by_sender, task
    return stable


def _marked(partition: Any, number: int) -> Any:
    return partition.assign(**{_SENDER: np.int32(number)})


def _by_sender(partition: Any) -> Any:
    if _SENDER not in partition.columns:  # No rows were sent to it.
        return partition
    return partition.sort_values(_SENDER, kind="stable").drop(columns=_SENDER)
