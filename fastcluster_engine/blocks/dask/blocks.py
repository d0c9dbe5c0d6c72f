"""Blocks on Dask workers: each pass is a graph of one task for each block, and a tree of merges."""

import operator
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, compress
from typing import Any

import dask.array as da
import numpy as np
from dask.base import get_scheduler
from dask.task_spec import DataNode, Task, TaskRef
from scipy import sparse

from fastcluster_engine.blocks.arrays import common_type, dense, result_type
from fastcluster_engine.blocks.dask import tasks
from fastcluster_engine.blocks.dask.checksum import checksum
from fastcluster_engine.blocks.dask.column import FrameColumn, unchanged
from fastcluster_engine.blocks.dask.order import Graph
from fastcluster_engine.blocks.dask.partitions import (
    Partitions,
    compute,
    graph_of,
    in_host_chunks,
    keyed,
    new_name,
)
from fastcluster_engine.blocks.inputs import as_input, as_values
from fastcluster_engine.blocks.outputs import is_lazy, on_host
from fastcluster_engine.blocks.protocol import Advance, Block, Blocks, Merge, PerRow, Summary
from fastcluster_engine.cached import cached_property
from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.kernels.protocol.rows import Array, arithmetic_type

_FAN_IN = 8
"""Summaries merged by one task."""
_STATE_BYTES = 32
"""Dask is told that a state may take 32 bytes a row, plus half of a dense row's own size."""


@dataclass(frozen=True)
class _Column:
    """Something for each block that has rows: the argument that stands for it, and its graph."""

    graph: Graph
    arguments: Sequence[Any]

    @classmethod
    def of(cls, graph: Graph, keys: Sequence[Hashable]) -> "_Column":
        return cls(graph, [TaskRef(key) for key in keys])


class DaskBlocks:
    """`Blocks` over the partitions of a Dask collection, run by Dask's current scheduler.

    On a cluster the first fold persists the rows, until this object is dropped. Lazy results are
    built on the user's own graph, so that they hold nothing there and outlive the client.

    Dask may compute a block again at any time. The first fold takes each block's checksum, and
    every later task of the fit refuses a block that has another.
    """

    def __init__(
        self, rows: Partitions, kernels: Kernels, weights: Any, unit: bool, n_threads: int | None
    ) -> None:
        n, d = rows.shape
        self.shape, self.kernels, self.unit = (n, d), kernels, unit
        self._rows, self._meta, self._weights = rows, as_values(rows.meta), weights
        stored = common_type(self._meta)
        self.dtype, self._sizes = result_type(stored), [size for size in rows.sizes if size]
        self.arithmetic = arithmetic_type(stored, on_card=kernels.xp is not np)
        self._infos = [
            tasks.BlockInfo(first, (size, d), stored, unit, kernels.name, n_threads)
            for first, size in zip(accumulate(self._sizes, initial=0), self._sizes, strict=False)
        ]
        client = getattr(get_scheduler(), "__self__", None)
        self._client: Any = client if hasattr(client, "scheduler_info") else None

    def resident(self) -> None:
        return None

    def fold(self, step: Callable[[Block], Summary], merge: Merge[Summary]) -> Summary:
        return self.reduce(tasks.run, step, merge)

    def map(self, step: Callable[[Block], Array]) -> PerRow:
        return self.lazily(tasks.run, step, step(self.stand_in()))

    def take(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows, weights = self.fetch(numbers)
        return dense(rows), weights

    def fetch(self, numbers: np.ndarray) -> tuple[Any, np.ndarray]:
        return self._fetch(numbers, self.unit)

    def subset(self, numbers: np.ndarray, weights: np.ndarray | None = None) -> Blocks:
        rows, own = self._fetch(numbers, unit=False)
        weights = own if weights is None and self._weights is not None else weights
        data = as_input(rows.astype(self.dtype, copy=False), allow_sparse=True)
        return data.blocks(self.kernels, weights, self.unit)

    def states(self) -> "DaskStates":
        each = _STATE_BYTES + self.shape[1] * self._infos[0].dtype.itemsize // 2
        state_bytes = [
            size * (_STATE_BYTES if sparse.issparse(self._meta) else each) for size in self._sizes
        ]
        if self._client is None:
            slots = _Column({}, [tasks.Slot() for _ in state_bytes])
        else:
            name, rows = new_name("state"), self._held[0]
            made = [
                Task((name, i), tasks.Slot, nbytes, block)
                for i, (nbytes, block) in enumerate(zip(state_bytes, rows.arguments, strict=True))
            ]
            slots = self._persist(rows.graph | keyed(made), [task.key for task in made])
        return DaskStates(self, slots, self._column(None), None)

    def beside(self, values: PerRow) -> "DaskStates":
        values = values if is_lazy(values) else on_host(values)
        example = self.kernels.xp.zeros((1, *values.shape[1:]), values.dtype)
        return DaskStates(self, self._column(values, held=True), self._column(values), example)

    def reduce(self, task: Callable[..., Any], step: Any, merge: Any, *more: _Column) -> Any:
        """Run `task` on each block, and merge neighbours' results until one is left."""
        graph, level = self._tasks(task, step, self._infos, (*self._held, *more))
        checks = self._checksums()
        while len(level) > 1:
            name, firsts = new_name("merge"), range(0, len(level), _FAN_IN)
            level = [
                Task((name, at), tasks.merged, merge, *(t.ref() for t in level[at : at + _FAN_IN]))
                for at in firsts
            ]
            graph |= keyed(level)
        total, *checksums = compute(graph | checks, [level[0].key, *checks])
        self._expect(checksums)
        return total

    def lazily(self, task: Callable[..., Any], step: Any, example: Any, *more: _Column) -> PerRow:
        """Arrays of what `task` gives for each block, which is like `example` but for length."""
        infos = [replace(info, checksum=None) for info in self._infos]
        columns = self._unheld, self._column(self._weights), *more
        graph, results = self._tasks(task, step, infos, columns)
        several = isinstance(example, tuple)
        examples = example if several else (example,)
        picks: Any = [*map(operator.itemgetter, range(len(examples)))] if several else [unchanged]
        arrays = [self._array(graph, results, *both) for both in zip(picks, examples, strict=True)]
        frame = self._rows.collection
        if not isinstance(frame, da.Array) and not any(column.graph for column in more):
            run = partial(tasks.on_partition, task, tasks.sealed(step), infos[0], len(more))
            arrays = [FrameColumn.of(*both, frame, run) for both in zip(arrays, picks, strict=True)]
        return tuple(arrays) if several else arrays[0]

    def stand_in(self) -> Block:
        """One harmless row, on which a step shows the type and width of its result."""
        row = np.linspace(1, 2, self.shape[1], dtype=self.dtype)[None]
        return Block(self.kernels, self.kernels.prepare(row, self.unit), None, 0, 0)

    @cached_property
    def _held(self) -> tuple[_Column, _Column]:
        """The rows and their weights."""
        rows = self._unheld
        if self._client:
            rows = self._persist(rows.graph, [reference.key for reference in rows.arguments])
        return rows, self._column(self._weights, held=True)

    @property
    def _unheld(self) -> _Column:
        """The rows, on the user's own graph."""
        return _Column.of(self._rows.graph, list(compress(self._rows.keys, self._rows.sizes)))

    def _checksums(self) -> Graph:
        """Tasks that take each block's checksum, unless those are known."""
        if self._infos[0].checksum is not None:
            return {}
        name, (rows, weights) = new_name("checksum"), self._held
        given = enumerate(zip(rows.arguments, weights.arguments, strict=True))
        return keyed([Task((name, i), checksum, *both) for i, both in given])

    def _expect(self, checksums: list[tuple[int, int]]) -> None:
        for i, found in enumerate(checksums):
            self._infos[i] = replace(self._infos[i], checksum=found)

    def _column(self, values: Any, held: bool = False) -> _Column:
        """Each block's share of an array with an entry for each row; if `held`, on the workers."""
        held = held and self._client is not None
        if values is None:
            return _Column({}, [None] * len(self._sizes))
        if is_lazy(values):
            array = in_host_chunks(values)
            array = array.rechunk((tuple(self._sizes), *array.shape[1:]))
            return _Column.of(*graph_of(array.persist() if held else array))
        name, runs = new_name("share"), np.split(values, np.cumsum(self._sizes)[:-1])
        nodes = [DataNode((name, i), run) for i, run in enumerate(runs)]
        graph = keyed(nodes)
        return (self._persist if held else _Column.of)(graph, list(graph))

    def _persist(self, graph: Graph, keys: Sequence[Hashable]) -> _Column:
        futures = self._client.get(graph, keys, sync=False)
        return _Column.of(dict(zip(keys, futures, strict=True)), keys)

    def _tasks(
        self,
        task: Callable[..., Any],
        step: Any,
        infos: Sequence[tasks.BlockInfo],
        columns: Sequence[_Column],
    ) -> tuple[Graph, list[Task]]:
        name, sent = new_name(task.__name__), DataNode(new_name("step"), tasks.sealed(step))
        given = zip(infos, *(column.arguments for column in columns), strict=True)
        made = [Task((name, i), task, sent.ref(), *own) for i, own in enumerate(given)]
        graph = keyed([sent, *made])
        for column in columns:
            graph |= column.graph
        return graph, made

    def _array(self, graph: Graph, results: list[Task], pick: Any, example: Array) -> da.Array:
        """An array with a chunk for each of the input's partitions, even the empty ones."""
        on_device = hasattr(self._meta, "__cuda_array_interface__")
        meta = (example if on_device else on_host(example))[:0]
        name, waiting = new_name("rows"), iter(results)
        keys = [(name, i, *[0] * (meta.ndim - 1)) for i in range(len(self._rows.sizes))]
        chunks = [
            Task(key, _picked, pick, on_device, next(waiting).ref())
            if size
            else DataNode(key, meta)
            for key, size in zip(keys, self._rows.sizes, strict=True)
        ]
        sizes = self._rows.sizes, *((width,) for width in meta.shape[1:])
        return da.Array(graph | keyed(chunks), name, sizes, meta=meta)

    def _fetch(self, numbers: np.ndarray, unit: bool) -> tuple[Any, np.ndarray]:
        if len(numbers) == 0:
            return np.empty((0, self.shape[1])), np.empty(0)
        order, name, (rows, weights) = np.argsort(numbers), new_name("fetch"), self._held
        runs = np.split(numbers[order], numbers[order].searchsorted(np.cumsum(self._sizes)[:-1]))
        infos = (replace(info, unit=unit) for info in self._infos)
        given = zip(runs, infos, rows.arguments, weights.arguments, strict=True)
        made = [
            Task((name, info.first), tasks.fetch, run - info.first, info, *own)
            for run, info, *own in given
            if len(run)
        ]
        graph = rows.graph | weights.graph | keyed(made)
        found, own = zip(*compute(graph, [task.key for task in made]), strict=True)
        joined = sparse.vstack(found, "csr") if sparse.issparse(found[0]) else np.concatenate(found)
        back = np.argsort(order)
        return joined[back], np.concatenate(own)[back]


@dataclass(frozen=True)
class DaskStates:
    """`States`, beside the blocks on their workers."""

    blocks: DaskBlocks
    held: _Column
    unheld: _Column
    """What a lazy result may depend on: no slots, which go when the fit ends."""
    example: Any

    def fold(self, step: Advance[Summary], merge: Merge[Summary], total: Summary | None) -> Summary:
        change = self.blocks.reduce(tasks.advance, step, merge, self.held)
        return change if total is None else merge(total, change)

    def on_resident(self, step: Callable[[Block, Any], tuple[Any, Summary]]) -> None:
        return None

    def summarise(self, step: Callable[[Block, Any], Summary], merge: Merge[Summary]) -> Summary:
        return self.blocks.reduce(tasks.consult, step, merge, self.held)

    def map(self, step: Callable[[Block, Any], Array]) -> PerRow:
        example = step(self.blocks.stand_in(), self.example)
        return self.blocks.lazily(tasks.consult, step, example, self.unheld)


def _picked(pick: Callable[[Any], Array], on_device: bool, result: Any) -> Array:
    return pick(result) if on_device else on_host(pick(result))
