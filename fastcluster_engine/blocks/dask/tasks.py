"""What runs on the workers."""

import dataclasses
import io
import pickle
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import cloudpickle
import numpy as np

from fastcluster_engine.backends import choose_kernels, dispatching
from fastcluster_engine.blocks.arrays import require_type
from fastcluster_engine.blocks.dask.checksum import checksum
from fastcluster_engine.blocks.inputs import as_input
from fastcluster_engine.blocks.protocol import Block


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # A model's packed form is a cache for one process, and is often larger than the model.
        if dataclasses.is_dataclass(type(value)) and getattr(value, "packed", None) is not None:
            return replace(value, packed=None).__reduce_ex__(pickle.HIGHEST_PROTOCOL)
        return super().reducer_override(value)


def sealed(step: Callable[..., Any]) -> bytes:
    """A step as it travels. Each task opens a copy of its own, in which it may keep caches."""
    _Pickler(file := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(step)
    return file.getvalue()


@dataclass(frozen=True)
class BlockInfo:
    """What the client knows of a block, and how it is to be opened."""

    first: int
    shape: tuple[int, int]
    dtype: np.dtype
    unit: bool
    backend: str
    n_threads: int | None
    checksum: tuple[int, int] | None = None
    """The checksums of its rows and of its weights on the first pass."""


class Slot:
    """Holds a block's state on its worker. Moved, spilled or computed again, it is empty.

    Were states results, each would depend on the last, and one lost worker would replay the fit.
    """

    def __init__(self, nbytes: int = 0, _: Any = None) -> None:
        """The block is a second argument only so that Dask makes the slot beside it."""
        self.held: dict[None, Any] = {}
        self._nbytes = nbytes

    def __reduce__(self) -> tuple[Any, ...]:
        return Slot, (self._nbytes,)

    def __sizeof__(self) -> int:
        return self._nbytes


def _open(info: BlockInfo, values: Any, weights: Any) -> Any:
    if values.shape != info.shape:
        raise ValueError(
            f"The Dask block at row {info.first} has the shape {values.shape}, not {info.shape}. "
            "Its chunks are misstated or differ from run to run; X.persist() fixes the second."
        )
    if info.checksum is not None and checksum(values, weights) != info.checksum:
        raise ValueError(
            f"X changed while it was read: the Dask block at row {info.first} has other rows or "
            "weights, or another order, than on the first pass. Fit on X.persist() instead."
        )
    data = as_input(values, allow_sparse=True)
    if data.shape != info.shape:
        raise ValueError("A Dask frame's column of lists is not supported. Pass a Dask array.")
    require_type(data.data, info.dtype)
    kernels = choose_kernels(info.backend, info.n_threads, data.data)
    return data.blocks(kernels, weights, info.unit)


def _block(info: BlockInfo, values: Any, weights: Any) -> Block:
    if (block := _open(info, values, weights).resident()) is None:
        raise MemoryError(f"A chunk of shape {info.shape} does not fit on the GPU. Rechunk X.")
    return replace(block, first=info.first)


@dispatching
def run(step: bytes, info: BlockInfo, values: Any, weights: Any) -> Any:
    return pickle.loads(step)(_block(info, values, weights))


@dispatching
def consult(step: bytes, info: BlockInfo, values: Any, weights: Any, kept: Any) -> Any:
    """Run a step that reads what is `kept`: a slot, the block's share of an array, or None."""
    block = _block(info, values, weights)
    return pickle.loads(step)(block, _state(block, kept))


@dispatching
def advance(step: bytes, info: BlockInfo, values: Any, weights: Any, slot: Slot) -> Any:
    # While the state is being changed it is out of the slot, so a failed task leaves none behind.
    block, state = _block(info, values, weights), slot.held.pop(None, None)
    slot.held[None], total = pickle.loads(step)(block, state, None)
    return total


def _state(block: Block, kept: Any) -> Any:
    if isinstance(kept, Slot):
        return kept.held.get(None)
    return None if kept is None else block.kernels.to_device(np.require(kept, None, ["C", "W"]))


def on_partition(
    task: Callable[..., Any], step: bytes, like: BlockInfo, more: int, values: Any
) -> Any:
    """Run a task on a frame's partition of any length, with no weights and `more` empty states."""
    try:
        return task(step, replace(like, shape=values.shape), values, None, *[None] * more)
    except ValueError as error:
        error.add_note("Rows are counted from the start of their partition.")
        raise


def merged(merge: Callable[[Any, Any], Any], *summaries: Any) -> Any:
    return reduce(merge, summaries)


@dispatching
def fetch(
    numbers: np.ndarray, info: BlockInfo, values: Any, weights: Any
) -> tuple[Any, np.ndarray]:
    return _open(info, values, weights).fetch(numbers)
