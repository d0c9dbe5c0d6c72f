"""Rows for a backend with memory of its own, and arrays that are on a GPU already."""

import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from fastcluster_engine.backends import gpu_of, use_gpu
from fastcluster_engine.blocks.arrays import common_type, result_type
from fastcluster_engine.blocks.local import LocalBlocks, LocalStates
from fastcluster_engine.blocks.protocol import Advance, Block, Blocks, Merge, PerRow, Summary
from fastcluster_engine.blocks.sparse import SparseBlocks
from fastcluster_engine.cached import cached_property
from fastcluster_engine.gpu.call import FallbackWarning, current
from fastcluster_engine.kernels.cuda.card import CardFullError
from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.kernels.protocol.rows import Array, Columns, arithmetic_type
from fastcluster_engine.warning import warn

Home: TypeAlias = Callable[[Array], PerRow]
"""Turns a result into the kind of array that the input was, ready for use."""

_SPAN_BYTES = 2**28
"""The size of a block when not all rows fit. Its upload takes far longer than a step's launches."""
_PACKED_BYTES = 2**20
"""A strided matrix goes to the host 1 MB at a time, since the card must first pack it."""
_FEWEST_ROWS = 64
"""If a block this short does not fit, it is not the rows that fill the memory."""


@dataclass(frozen=True)
class _TorchStream:
    """The CUDA stream protocol, which PyTorch's own streams speak only in recent versions."""

    handle: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle


def from_gpu(X: Any) -> tuple[Array, Home]:
    """A GPU array as a CuPy array, uncopied. The rest of this call runs on its card and stream."""
    torch = sys.modules["torch"] if hasattr(X, "detach") else None
    stream = torch and _TorchStream(torch.cuda.current_stream(X.device).cuda_stream)
    cupy = use_gpu(gpu_of(X), stream, holds_rows=True)
    array = X if isinstance(X, cupy.ndarray) else cupy.from_dlpack(X.detach() if torch else X)
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: X has the type {array.dtype}.")

    def home(result: Array) -> PerRow:
        try:
            result = cupy.asarray(result)
        except MemoryError:
            if (call := current.get()) is None or not call.cpu_only:
                raise
            warn("The GPU has no room for the result, which is a NumPy array.", FallbackWarning)
            return result
        cupy.cuda.get_current_stream().synchronize()
        return torch.from_dlpack(result) if torch else result

    return array, home


def download(array: Array) -> np.ndarray:
    """A CuPy matrix on the host, even from a full card: `get` packs a strided one there first."""
    if array.flags.c_contiguous or array.flags.f_contiguous:
        return array.get(order="A")
    values = np.empty(array.shape, array.dtype)
    step = max(1, _PACKED_BYTES // values[0].nbytes)
    for first in range(0, len(values), step):
        values[first : first + step] = array[first : first + step].get()
    return values


def beside_input(X: Any, result: np.ndarray) -> PerRow:
    """A result for each row that was made on the host, moved to the GPU if `X` is there."""
    return result if gpu_of(X) is None else from_gpu(X)[1](result)


class _RetriedStates(LocalStates):
    """Each step starts a total of its own, so one that fails half way has added nothing."""

    def fold(self, step: Advance[Summary], merge: Merge[Summary], total: Summary | None) -> Summary:
        def apart(block: Block, state: Any, before: Summary | None) -> tuple[Any, Summary]:
            state, change = step(block, state, None)
            return state, change if before is None else merge(before, change)

        return super().fold(apart, merge, total)

    def on_resident(self, step: Callable[[Block, Any], tuple[Any, Summary]]) -> Summary | None:
        with suppress(MemoryError):  # The caller's next `fold` cuts the rows, if it must.
            return super().on_resident(step)
        return None


class DeviceBlocks(LocalBlocks):
    """`Blocks` that are one block on the device for as long as that fits.

    When memory runs out, the rows are cut into spans that are prepared anew on each pass, and these
    are halved until a step succeeds. A block that was cut has lost its state.
    """

    def __init__(
        self,
        data: Any,
        kernels: Kernels,
        weights: np.ndarray | None = None,
        unit: bool = False,
        home: Home | None = None,
    ) -> None:
        self.shape, self.kernels, self.unit = data.shape, kernels, unit
        self._data, self._weights, self._home = data, weights, home
        self.dtype = result_type(common_type(data))
        self.arithmetic = arithmetic_type(common_type(data), on_card=kernels.xp is not np)
        self._row_bytes = common_type(data).itemsize * self.shape[1]
        self._cuts = [0, self.shape[0]]

    @cached_property
    def _whole(self) -> Block | None:
        """Uploaded on first use, since the silhouette and the like only take the rows."""
        with suppress(MemoryError):
            return self._prepared(self._data, self._weights, 0, self._row_bytes // 2)
        self._shrink(0)
        return None

    def resident(self) -> Block | None:
        return self._whole

    def visit(self, step: Callable[[Block], Summary]) -> Iterator[Summary]:
        at = 0
        while at < len(self._cuts) - 1:
            try:
                results = [step(self._block(at))]
            except MemoryError as error:
                if self.kernels.xp is np:  # Rows from a GPU, but it is the host that is full.
                    raise
                if self._cuts[at + 1] - self._cuts[at] <= _FEWEST_ROWS:
                    raise CardFullError(
                        f"The model, and what is kept for each of {self.shape[0]:,} rows, do not "
                        f"fit on {self.kernels.name} ({error}). They need backend='cpu'."
                    ) from None
                self._shrink(at)
            else:
                at += 1
                yield results.pop()  # So that no name here keeps it alive during the next step.

    def map(self, step: Callable[[Block], Array]) -> PerRow:
        result = super().map(step)
        if self._home is None:
            return result
        return tuple(map(self._home, result)) if isinstance(result, tuple) else self._home(result)

    def states(self) -> LocalStates:
        return _RetriedStates(self, lambda block: None)

    def deliver(self, result: Array) -> PerRow:
        return result if self._home else self.kernels.to_host(result)

    def room_for(self, part: Array) -> PerRow:
        if self._home is None or self.kernels.xp is np:
            return super().room_for(part)
        try:
            return self.kernels.xp.empty((self.shape[0], *part.shape[1:]), part.dtype)
        except MemoryError:
            size = part.nbytes // len(part) * self.shape[0]
            raise CardFullError(
                f"The result takes {size:,} bytes, which do not fit on {self.kernels.name}. Pass "
                "fewer rows at a time, or pass them as a NumPy array to get it on the host."
            ) from None

    def take(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        weights = self._weights_of(numbers)
        if isinstance(self._data, np.ndarray | Columns) and not self.unit:
            return np.ascontiguousarray(self._data[numbers], np.float64), weights
        if self._whole is not None:
            return self.kernels.take(self._whole.rows, numbers), weights
        if not len(numbers):
            return np.empty((0, self.shape[1])), weights
        rows = self.kernels.prepare(self._data[numbers], self.unit)
        return self.kernels.take(rows, np.arange(len(numbers))), weights

    def subset(self, numbers: np.ndarray, weights: np.ndarray | None = None) -> Blocks:
        weights = self._subset_weights(numbers, weights)
        return type(self)(self._data[numbers], self.kernels, weights, self.unit)

    def _block(self, at: int) -> Block:
        if self._whole is not None:
            return self._whole
        span = slice(*self._cuts[at : at + 2])
        weights = None if self._weights is None else self._weights[span]
        return self._prepared(self._data[span], weights, span.start, 0)

    def _prepared(self, data: Any, weights: np.ndarray | None, first: int, spare: int) -> Block:
        rows = self.kernels.prepare(data, self.unit)
        placed = None if weights is None else self.kernels.to_device(weights)
        return Block(self.kernels, rows, placed, first, spare)

    def _shrink(self, at: int) -> None:
        """Cut the rows from block `at` on into spans of at most half of its length."""
        (first, stop), n = self._cuts[at : at + 2], self.shape[0]
        size = max(1, min((stop - first + 1) // 2, _SPAN_BYTES // self._row_bytes))
        self._cuts[at:], self._whole = [*range(first, n, size), n], None


class SparseDeviceBlocks(DeviceBlocks):
    """The same over CSR rows, which the device holds as dense ones."""

    fetch = SparseBlocks.fetch
