"""A strict stand-in for the part of CuPy 14 that the engine uses. Kernels run on the CPU.

It refuses what CuPy refuses: host arrays among device arrays, implicit conversion, and arrays of
another device. It also refuses what CuPy lets through to a wrong result: a kernel argument of the
wrong type or width, or sums by float atomics. Add a name only after checking it against CuPy's
source.
"""

from types import SimpleNamespace

import numpy as np

from . import cuda
from .arrays import allocate, ndarray, on_device, placed
from .raw import RawModule  # noqa: F401

__version__ = "14.3.0"

_SHARED = """
    bool_ dtype finfo float16 float32 float64 iinfo inf int8 int16 int32 int64 intp nan newaxis pi
    uint8 uint16 uint32 uint64
"""
_OF_ANYTHING = """
    abs absolute add arange bitwise_and bitwise_or ceil column_stack concatenate divide einsum
    equal exp exp2 eye floor floor_divide fmax fmin frexp full greater greater_equal hstack
    identity isfinite isinf isnan ldexp less less_equal linspace log log1p log2 logical_and
    logical_not logical_or maximum minimum multiply negative not_equal ones power reciprocal rint
    sign sqrt square stack subtract true_divide vstack where zeros
"""
_OF_ARRAYS = """
    all allclose any argmax argmin argpartition argsort array_equal ascontiguousarray
    asfortranarray broadcast_to clip copy copyto count_nonzero cumsum diag diagonal diff
    dot expand_dims fill_diagonal flatnonzero flip full_like matmul max mean min moveaxis
    nan_to_num nonzero ones_like outer partition prod ravel repeat reshape searchsorted sort sum
    swapaxes take take_along_axis tensordot tile trace transpose tril triu unique var zeros_like
"""
globals().update({name: getattr(np, name) for name in _SHARED.split()})
globals().update({name: on_device(getattr(np, name)) for name in _OF_ANYTHING.split()})
globals().update({n: on_device(getattr(np, n), arrays_only=True) for n in _OF_ARRAYS.split()})

empty = allocate


def get_default_memory_pool():
    return cuda.default_pool


def bincount(x, weights=None, minlength=0):
    if weights is not None:
        raise TypeError("CuPy adds weights by float atomics, so the bits would vary between runs.")
    return on_device(np.bincount, arrays_only=True)(x, minlength=minlength)


def empty_like(array, dtype=None):
    return allocate(array.shape, dtype or array.dtype, "F" if array.flags.fnc else "C")


def array(values, dtype=None, order=None):
    copied = isinstance(values, ndarray)
    made = placed(np.asarray(values.values if copied else values, dtype, order))
    cuda.card().call(uploaded=0 if copied else made.nbytes)
    return made


def asarray(values, dtype=None, order=None):
    if isinstance(values, ndarray) and values.device == cuda.Device():
        return on_device(np.asarray)(values, dtype, order)
    return array(values, dtype, order)


def asnumpy(values):
    return values.get() if isinstance(values, ndarray) else np.asarray(values)


def from_dlpack(producer):
    kind, device = producer.__dlpack_device__()
    if kind not in (2, 13):
        raise TypeError("CPU arrays cannot be directly imported to CuPy.")
    with cuda.Device(device):
        stream = cuda.get_current_stream().ptr or 1
        return producer.__dlpack__(stream=stream, max_version=(1, 0), copy=None)


def _silent(function):
    """cuSOLVER's failures raise nothing by default, and leave values that mean nothing."""

    def call(*matrices):
        try:
            return function(*matrices)
        except np.linalg.LinAlgError:
            return np.tril(np.ones_like(matrices[-1]))

    return call


def _qr(matrix, mode="reduced"):
    return on_device(np.linalg.qr, arrays_only=True)(matrix, mode)


linalg = SimpleNamespace(
    LinAlgError=np.linalg.LinAlgError,
    qr=_qr,
    **{
        name: on_device(getattr(np.linalg, name), arrays_only=True)
        for name in ("eigh", "eigvalsh", "norm", "slogdet", "svd")
    },
    **{
        name: on_device(_silent(getattr(np.linalg, name)), arrays_only=True)
        for name in ("cholesky", "inv", "solve")
    },
)
