"""Rows packed for the pair kernels, in the packings that the CPU's kernels use."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastcluster_engine.kernels.cuda.program import Kernel, Program, blocks_for, record
from fastcluster_engine.kernels.cuda.rows import DeviceRows
from fastcluster_engine.kernels.generic.pair_packing import PairPacking
from fastcluster_engine.kernels.protocol.rows import Array
from fastcluster_engine.kernels.runtime.arena import round_up

_PROGRAM = Program("pairs/pairs.cu", SINGLE=(0, 1))
THREADS, PANEL = 128, 16
"""As in tiles.cuh."""
WARPS = THREADS // 32
LAUNCH_WORK = 2**36
"""Multiply-adds between chances for Ctrl-C: well under a second, even where float64 is slow."""


def packing_for(values: np.ndarray, metric: int, dtype: Any) -> PairPacking:
    """Expanded if float32 will do and is faster, and otherwise direct."""
    if dtype == np.float32:
        return PairPacking.around(values, np.arange(len(values)), metric, dtype)
    return PairPacking.direct(metric, values.shape[1])


def kernel(name: str, packing: PairPacking) -> Kernel:
    """A kernel of pairs.cu, for this packing's type."""
    return _PROGRAM.kernel(name, SINGLE=int(packing.expanded))


def tile_of(packing: PairPacking) -> int:
    """Rows that a warp holds."""
    return 32 * 16 // packing.zeros.itemsize


def packing_view(packing: PairPacking) -> np.ndarray:
    """The argument for a kernel's `PairPacking`."""
    return record(*map(float, (packing.metric, packing.scale, packing.share, packing.floor)))


@dataclass(frozen=True)
class Packed:
    """Rows by column, the last repeated to fill a tile, and their squared lengths."""

    columns: Array
    norms: Array
    count: int

    @classmethod
    def of(cls, xp: Any, rows: DeviceRows, packing: PairPacking) -> "Packed":
        """Pack rows as `packing` says."""
        (n, d), real = rows.shape, packing.zeros.dtype
        stride = round_up(n, tile_of(packing))
        columns, norms = xp.empty((d, stride), real), xp.empty(stride, real)
        arguments = rows.view, xp.asarray(packing.origin), packing.scale, stride, columns, norms
        kernel("pack", packing)(blocks_for(stride, THREADS), THREADS, *arguments)
        return cls(columns, norms, n)

    @property
    def view(self) -> np.ndarray:
        """The argument for a kernel's `Packed`. Valid while this object lives."""
        return record(self.columns, self.norms, self.count, *self.columns.shape[::-1])
