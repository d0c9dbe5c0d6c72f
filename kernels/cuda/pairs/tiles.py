"""Rows packed for the pair kernels, in the frames that the CPU's kernels use."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastcluster_engine.kernels.cuda.program import Kernel, Program, blocks_for
from fastcluster_engine.kernels.cuda.rows import DeviceRows
from fastcluster_engine.kernels.generic.pair_frame import Frame
from fastcluster_engine.kernels.protocol.rows import Array
from fastcluster_engine.kernels.runtime.arena import round_up

_PROGRAM = Program("pairs/pairs.cu", SINGLE=(0, 1))
THREADS, PANEL = 128, 16
"""As in tiles.cuh."""
WARPS = THREADS // 32
LAUNCH_WORK = 2**36
"""Multiply-adds between chances for Ctrl-C: well under a second, even where float64 is slow."""


def frame_for(values: np.ndarray, metric: int, dtype: Any) -> Frame:
    """Expanded if float32 will do and is faster, and otherwise direct."""
    if dtype == np.float32:
        return Frame.around(values, np.arange(len(values)), metric, dtype)
    return Frame.direct(metric, values.shape[1])


def kernel(name: str, frame: Frame) -> Kernel:
    """A kernel of pairs.cu, for this frame's type."""
    return _PROGRAM.kernel(name, SINGLE=int(frame.expanded))


def tile_of(frame: Frame) -> int:
    """Rows that a warp holds."""
    return 32 * 16 // frame.zeros.itemsize


def record(fields: list[Any], dtype: type = np.int64) -> np.ndarray:
    """The argument for a struct whose fields are all eight bytes."""
    return np.array([(fields,)], [("fields", dtype, len(fields))])


def frame_view(frame: Frame) -> np.ndarray:
    """The argument for a kernel's `Frame`."""
    return record([frame.metric, frame.scale, frame.share, frame.floor], np.float64)


@dataclass(frozen=True)
class Packed:
    """Rows by column, the last repeated to fill a tile, and their squared lengths."""

    columns: Array
    norms: Array
    count: int

    @classmethod
    def of(cls, xp: Any, rows: DeviceRows, frame: Frame) -> "Packed":
        """Pack rows as `frame` says."""
        (n, d), real = rows.shape, frame.zeros.dtype
        stride = round_up(n, tile_of(frame))
        columns, norms = xp.empty((d, stride), real), xp.empty(stride, real)
        arguments = rows.view, xp.asarray(frame.origin), frame.scale, stride, columns, norms
        kernel("pack", frame)(blocks_for(stride, THREADS), THREADS, *arguments)
        return cls(columns, norms, n)

    @property
    def view(self) -> np.ndarray:
        """The argument for a kernel's `Packed`. Valid while this object lives."""
        addresses = self.columns.data.ptr, self.norms.data.ptr
        return record([*addresses, self.count, *self.columns.shape[::-1]])
