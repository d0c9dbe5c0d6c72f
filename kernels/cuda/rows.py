"""Rows on the device, and the kernels that read each of them once."""

from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

import numpy as np
from scipy import sparse

from fastcluster_engine.cached import cached_property
from fastcluster_engine.kernels.cuda.card import INSTALL, Card, NoCardError, load_cupy
from fastcluster_engine.kernels.cuda.program import Program, blocks_for, record
from fastcluster_engine.kernels.cuda.upload import Uploader
from fastcluster_engine.kernels.generic.points import PreparesPoints
from fastcluster_engine.kernels.protocol.rows import Array, ColumnStats
from fastcluster_engine.kernels.runtime.pool import default_threads

_PROGRAM = Program("rows.cu")
_THREADS = 256
_BLOCKS_PER_PROCESSOR = 8
"""Of `_THREADS` each, which fills the largest multiprocessor."""
_MIN_ROWS_PER_THREAD = 16
"""In the survey of the columns."""
_FLOATS = ("float32", "float64", "float16", "bfloat16")
_KINDS = (*_FLOATS, *(f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("u", "")))
_DEVICE_ERRORS = "CUDARuntimeError", "CUDADriverError"
"""CuPy's errors for a card that is busy or full, among others: no fault of the compiler's."""

SQDIST_SCRATCH_BYTES = 32 * 19 * 8
"""The bytes of a `SqdistScratch`."""


@dataclass(frozen=True, eq=False)
class DeviceRows:
    """A matrix on the device, of any real type and strides."""

    values: Array
    factors: Array | None = None
    """(n,) float64: what scales each row to length one, if that was asked for."""
    derived: dict[Any, Any] = field(default_factory=dict, repr=False)
    """Forms of these rows that a family of kernels has made, and keeps with them."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape

    @cached_property
    def view(self) -> np.ndarray:
        """The argument for a kernel's `Rows`. Valid while this object lives."""
        values = self.values
        steps = [stride // values.itemsize for stride in values.strides]
        kind = _KINDS.index("uint8" if values.dtype == bool else values.dtype.name)
        return record(values, self.factors, *values.shape, *steps, kind)

    @property
    def fits_single(self) -> bool:
        """Whether float32 holds every value that kernels see."""
        return self.factors is None and (self.values.itemsize < 4 or self.values.dtype == "float32")

    def part(self, start: int, stop: int) -> "DeviceRows":
        """A run of the rows, uncopied."""
        if start == 0 and stop >= len(self.values):
            return self
        factors = None if self.factors is None else self.factors[start:stop]
        return DeviceRows(self.values[start:stop], factors)


class CudaRows(PreparesPoints):
    """Implements `RowKernels`. Its card must be the current one: see `backends.dispatching`."""

    def __init__(self, card: Card, threads: int | None = None) -> None:
        self.card = card
        self.threads = default_threads() if threads is None else threads
        try:
            _PROGRAM.kernel("gather")
        except Exception as error:  # Each missing library or header has its own kind.
            if isinstance(error, MemoryError) or type(error).__name__ in _DEVICE_ERRORS:
                raise
            raise NoCardError(
                f"CuPy cannot compile for {card.name} ({error}). {INSTALL}"
            ) from error

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.card, self.threads)

    @property
    def name(self) -> str:
        return f"cuda:{self.card.number}" if self.card.number else "cuda"

    @cached_property
    def xp(self) -> ModuleType:
        return load_cupy()

    def to_device(self, array: Any) -> Array:
        return self.in_order(array.toarray() if sparse.issparse(array) else array)

    def in_order(self, array: Any) -> Array:
        """`array` on this card in C order, which is all that a kernel's pointer can describe."""
        return self.xp.asarray(array, order="C")

    def to_host(self, array: Array) -> np.ndarray:
        return array.get()

    def prepare(self, block: Any, unit: bool = False) -> DeviceRows:
        rows = DeviceRows(block if isinstance(block, self.xp.ndarray) else self._upload(block))
        return DeviceRows(rows.values, self.distances_from(rows, None, None)) if unit else rows

    def take(self, rows: DeviceRows, numbers: np.ndarray) -> np.ndarray:
        return self.gather(rows, self.to_device(numbers.astype(np.int64, copy=False))).get()

    def survey(self, rows: DeviceRows) -> ColumnStats:
        n, d = rows.shape
        width = min(d, 32)
        across, block = blocks_for(d, width), (width, _THREADS // width)
        down = min(
            blocks_for(n, _MIN_ROWS_PER_THREAD * block[1]), blocks_for(self.full_grid, across)
        )
        parts, out = self.xp.empty((down, d, 4)), self.xp.empty((4, d))
        _PROGRAM.kernel("survey")((across, down), block, rows.view, parts)
        _PROGRAM.kernel("finish_survey")(across, block, rows.view, parts, down, out)
        return ColumnStats(n, *out.get())

    @property
    def full_grid(self) -> int:
        """Enough blocks of 256 threads to fill the card, for a kernel that loops over its items."""
        return _BLOCKS_PER_PROCESSOR * self.card.processors

    def gather(self, rows: DeviceRows, numbers: Array) -> Array:
        """The rows with these int64 numbers, as a float64 matrix on the device."""
        out = self.xp.empty((len(numbers), rows.shape[1]))
        if out.size:
            grid = blocks_for(out.size, _THREADS)
            _PROGRAM.kernel("gather")(grid, _THREADS, rows.view, numbers, len(numbers), out)
        return out

    def distances_from(self, rows: DeviceRows, points: Array, labels: Array) -> Array:
        """Each row's deciding distance from the float64 point that its int32 label names."""
        out = self.xp.empty(rows.shape[0])
        grid = blocks_for(len(out), _THREADS)
        _PROGRAM.kernel("distances")(grid, _THREADS, rows.view, points, labels, out)
        return out

    @cached_property
    def _upload(self) -> Uploader:
        return Uploader(self.xp, self.threads)
