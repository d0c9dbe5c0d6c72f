"""For a job's sizes and types, small ones that run the same compiled code, for the self-check."""

import numpy as np

from fastcluster_engine.kernels.cuda.kmeans.packing import F16_DEPTHS, F32_WIDTHS, screen_variant
from fastcluster_engine.kernels.cuda.moments import MIN_GEMM_WIDTH
from fastcluster_engine.kernels.cuda.moments.cholesky import suits_cusolver
from fastcluster_engine.kernels.cuda.moments.densities import NARROW_WIDTHS, screen_width
from fastcluster_engine.kernels.cuda.rows import DeviceRows
from fastcluster_engine.kernels.generic.pair_packing import DIRECT_MAX_WIDTH
from fastcluster_engine.kernels.protocol.moments import Gaussians

_WIDE = 70
"""Columns that take two tiles of a scatter or of a density, and are no multiple of four."""


def of_reader(rows: DeviceRows) -> tuple[np.dtype, str]:
    """A type and an order: see `with_reader` in shift_scale.cuh."""
    values = rows.values
    packed = rows.factors is None and values.strides[1] == values.itemsize
    if packed and values.dtype.name in ("float16", "float32", "float64"):
        return values.dtype, "C"
    return np.dtype(np.float32 if rows.fits_single else np.float64), "F"


def of_search(k: int, d: int) -> tuple[int, int]:
    """Centres and columns. There are three tiles of centres or more, and the last is not full."""
    columns = next(
        (width for width in (*F32_WIDTHS, *F16_DEPTHS) if d <= width), F16_DEPTHS[-1] + 5
    )
    if variant := screen_variant(k, d):
        return max(2 * variant.tile, 96) + 25, columns
    return 31, columns


def of_densities(gaussians: Gaussians) -> tuple[int, int]:
    """Components and columns. Kernels take 32 diagonal components at a time, or 8 narrow ones."""
    if gaussians.precision_cholesky.ndim == 2:
        return 35, 21
    if width := screen_width(gaussians):
        return 9, width - 3
    d = of_scatter(gaussians.means.shape[1])
    return 3 if d == _WIDE else 11, d


def of_scatter(d: int) -> int:
    """Columns that take the same kernel as `d` do."""
    return next((width for width in NARROW_WIDTHS if d <= width), _WIDE)


def of_moments(d: int, may_use_gemm: bool = True) -> int:
    """The same for the moments of all rows. Their products may come from cuBLAS, but EM's never."""
    by_gemm = may_use_gemm and d >= MIN_GEMM_WIDTH
    return _WIDE if by_gemm else min(of_scatter(d), MIN_GEMM_WIDTH - 3)


def of_cholesky(k: int, d: int) -> tuple[int, int]:
    """Matrices and their width: just enough for cuSOLVER, or else more than a warp's."""
    return (1, 365) if suits_cusolver(k, d) else (3, 37)


def of_pairs(d: int) -> int:
    """Columns that are measured as `d` are: directly, or by a screen."""
    return 3 if d <= DIRECT_MAX_WIDTH else 19
