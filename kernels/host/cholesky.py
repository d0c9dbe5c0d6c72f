"""Whiteners of several covariances at once. SciPy's own wrappers of LAPACK would keep the GIL."""

import ctypes
from functools import cache
from typing import Any

import numpy as np
from numba.extending import get_cython_function_address

from fastcluster_engine.kernels.host.blas import serial_blas
from fastcluster_engine.kernels.host.sharing import share_out

NARROWEST = 128
"""The columns from which threads gain more than these slower calls cost."""


@serial_blas()
def whiteners(covariances: np.ndarray, threads: int) -> np.ndarray:
    """Implements `MomentKernels.whiteners`."""
    factors, (k, d, _) = np.zeros(covariances.shape), covariances.shape
    upper = np.tri(d, dtype=bool).T

    def task(start: int, stop: int) -> None:
        for factor, covariance in zip(factors[start:stop], covariances[start:stop], strict=True):
            np.copyto(factor, covariance, where=upper)
            if _fails("dpotrf", factor) or _fails("dtrtri", factor, b"N"):
                factor[:] = np.nan

    share_out(task, k, d**3 / 16, threads)
    return factors


def _fails(name: str, matrix: np.ndarray, *options: bytes) -> bool:
    """Run a routine in place on the upper triangle, which in Fortran's order is the lower."""
    size, status = ctypes.byref(ctypes.c_int(len(matrix))), ctypes.c_int()
    arguments = b"L", *options, size, matrix.ctypes.data, size, ctypes.byref(status)
    _routine(name, len(arguments))(*arguments)
    return status.value != 0


@cache
def _routine(name: str, arguments: int) -> Any:
    address = get_cython_function_address("scipy.linalg.cython_lapack", name)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * arguments)(address)
