"""Rows and centres in the forms that the screens read. No result depends on any of them."""

import math
from dataclasses import dataclass

import numpy as np

from fastcluster_engine.cached import cached_property
from fastcluster_engine.kernels.cuda.program import Program, blocks_for, record
from fastcluster_engine.kernels.cuda.rows import CudaRows, DeviceRows
from fastcluster_engine.kernels.protocol.rows import Array

PACKING = Program("kmeans/packing.cu")
THREADS = 256

_SAMPLE_ROWS = 127
"""Rows whose median is the origin: enough to put it within a ninth of a deviation of the middle."""
_LOG2_TYPICAL_NORM = 6
"""Rows are scaled to a typical length of 2**6. Float16 reaches 2**10 times further."""
_LOG2_SCALE_RANGE = (-440, 480)
"""Part of the proof. Within it, the deciding distance of anything that a screen settles neither
overflows nor underflows by more than UNDERFLOW_ERROR of shift_scale.cuh."""
_MAX_LOG2_SCALE_F32 = 60
"""Part of the proof. Within it, shifting and scaling in float32 loses no more than that error."""

F32_WIDTHS = (3, 4, 8, 16, 32)
F16_DEPTHS = (32, 64, 128, 256)
"""The columns that the variants of each screen hold in registers. Variant 0 takes any number."""
_F16_MIN_WIDTH = 9
"""In fewer columns centres lie so close together that float16 leaves many rows in doubt."""
_F16_MIN_PRODUCTS = 1024
"""k times d. Below it, the float32 screen issues fewer instructions than this and its lists."""
_F16_MAX_WIDTH = 2**16
"""Part of the proof. Beyond it, truncated sums can lose too much for the bounds in float16.cuh."""


@dataclass(frozen=True)
class DeviceShiftScale:
    """Screens see (x - origin) * scale."""

    origin: Array
    single_origin: Array | None
    scale: float

    @classmethod
    def of(cls, kernels: CudaRows, rows: DeviceRows) -> "DeviceShiftScale":
        """A frame centred on the rows, by medians so that outliers cannot spoil it."""
        n = rows.shape[0]
        sample = kernels.take(rows, np.linspace(0, n - 1, min(n, _SAMPLE_ROWS)).astype(np.int64))
        with np.errstate(all="ignore"):
            origin = np.sort(sample, axis=0)[len(sample) // 2]
            origin[~np.isfinite(origin)] = 0
            squares = np.sort(np.square(sample - origin).sum(axis=1))
        squares = squares[(squares > 0) & (squares < np.inf)]
        size = math.sqrt(squares[len(squares) // 2]) if len(squares) else 1.0
        exponent = min(
            max(_LOG2_TYPICAL_NORM - math.frexp(size)[1], _LOG2_SCALE_RANGE[0]),
            _LOG2_SCALE_RANGE[1],
        )
        single = None
        if rows.fits_single and abs(exponent) <= _MAX_LOG2_SCALE_F32:
            single = kernels.to_device(origin.astype(np.float32))  # Exact: it is the rows' values.
        return cls(kernels.to_device(origin), single, math.ldexp(1.0, exponent))

    @cached_property
    def view(self) -> np.ndarray:
        single_scale = np.float32(0 if self.single_origin is None else self.scale)
        return record(self.origin, self.single_origin, self.scale, int(single_scale.view(np.int32)))


@dataclass(frozen=True)
class ScreenVariant:
    """The variant of `screen_f16.cu` for a number of columns, with its derived constants."""

    depth: int
    width: int
    """The columns after padding."""

    @classmethod
    def of(cls, d: int) -> "ScreenVariant":
        depth = next((depth for depth in F16_DEPTHS if d <= depth), 0)
        return cls(depth, depth or 32 * blocks_for(d, 32))

    @property
    def threads(self) -> int:
        """In a block, which has as many rows."""
        return 256 if self.depth in (0, 256) else 192

    @property
    def tile(self) -> int:
        return {0: 128, 256: 32}.get(self.depth, 64)


def screen_variant(k: int, d: int) -> ScreenVariant | None:
    """The tensor-core screen for `k` centres of `d` columns, or None for the float32 one."""
    gains = d > F32_WIDTHS[-1] or (d >= _F16_MIN_WIDTH and k * d >= _F16_MIN_PRODUCTS)
    return ScreenVariant.of(d) if gains and d <= _F16_MAX_WIDTH else None


@dataclass(frozen=True)
class HalfRows:
    """Rows in float16, and what bounds each one's scores."""

    values: Array
    sizes: Array

    @classmethod
    def empty(cls, kernels: CudaRows, n: int, variant: ScreenVariant) -> "HalfRows":
        xp = kernels.xp
        return cls(xp.empty((n, variant.width), np.float16), xp.empty((n, 2), np.float32))

    def fill(self, rows: DeviceRows, frame: DeviceShiftScale) -> "HalfRows":
        grid = blocks_for(16 * rows.shape[0], THREADS)
        PACKING.kernel("pack_rows")(grid, THREADS, rows.view, frame.view, self.view())
        return self

    def view(self, first: int = 0) -> np.ndarray:
        """The argument for a kernel's `HalfRows`, from row `first` on."""
        width = self.values.shape[1]
        values, sizes = self.values.data.ptr, self.sizes.data.ptr
        return record(values + 2 * width * first, sizes + 8 * first, width)


@dataclass(frozen=True)
class Drifts:
    """How far centres have moved in all, in scaled units: see assignment_state.cuh."""

    each: Array
    greatest: Array
    greatest_before: Array

    @classmethod
    def none(cls, kernels: CudaRows, k: int) -> "Drifts":
        zeros = kernels.xp.zeros(k + 2, np.float32)
        return cls(zeros[:k], zeros[k : k + 1], zeros[k + 1 :])

    def swapped(self) -> "Drifts":
        """Ready to be advanced: a kernel cannot raise the total that its other blocks read."""
        return Drifts(self.each, self.greatest_before, self.greatest)


class PackedCentres:
    """Centres in float32, and also in float16 stages if there is a `variant`."""

    def __init__(self, kernels: CudaRows, values: Array, variant: ScreenVariant | None) -> None:
        xp, (self.k, d) = kernels.xp, values.shape
        self.values, self.variant = values, variant
        self.f32_width = next((width for width in F32_WIDTHS if d <= width), 0)
        """The variant of `screen_f32.cu`."""
        self.width = max(4, self.f32_width or 32 * blocks_for(d, 32))
        tile = variant.tile if variant else 32
        self.tiles = blocks_for(self.k, tile)
        self.singles = xp.empty((self.tiles * tile, self.width), np.float32)
        self.stages = self.error_terms = None
        self._staging = (0, 0, 0)
        if variant:
            depth = variant.depth or 32
            self._staging = (variant.width, tile, depth)
            self.stages = xp.empty(
                len(self.singles) * variant.width // depth * (depth + 4), np.float16
            )
            self.error_terms = xp.empty((len(self.singles), 2), np.float32)

    def fill(
        self, frame: DeviceShiftScale, previous: Array | None = None, drifts: Drifts | None = None
    ) -> "PackedCentres":
        """Pack them, and advance `drifts` by their distances from `previous`."""
        places = len(self.singles)
        totals = (drifts.each, drifts.greatest_before, drifts.greatest) if drifts else (None,) * 3
        PACKING.kernel("pack_centres")(
            blocks_for(32 * places, THREADS),
            THREADS,
            *(self.values, *self.values.shape, frame.view, places, self.singles, self.width),
            *(record(self.stages, self.error_terms, *self._staging), previous, *totals),
        )
        return self
