"""`cupy.ndarray`: a NumPy array behind a wall, which refuses what CuPy refuses."""

import operator
import os
import sys
import weakref
from types import SimpleNamespace

import numpy as np

from . import cuda

addressed = weakref.WeakValueDictionary()
"""Allocations whose address was asked for, and that a kernel may therefore reach."""
_ALIGNMENT = 256
_POISONED = 2**26
"""Bytes of an allocation that are filled. The rest take no memory until they are touched."""
_SIZED_BY_VALUES = {"nonzero", "flatnonzero", "unique", "bincount"}
"""CuPy must wait for the card before it can allocate their results."""
_UNSUPPORTED = {"where", "initial", "stable", "sorter", "mode"}


class _Allocation(np.ndarray):
    """Bytes that count against their card's memory for as long as any view of them lives."""

    card = memory = None


def allocate(shape, dtype=float, order="C"):
    """An array whose bytes are all 0xFF: NaN, or -1."""
    dtype, shape = np.dtype(dtype), np.broadcast_shapes(shape)
    if not dtype.isnative or (dtype.kind not in "biufc" and dtype.name != "bfloat16"):
        raise ValueError(f"Unsupported dtype {dtype}")
    size = dtype.itemsize * int(np.prod(shape, dtype=object))
    memory = cuda.get_allocator()(size)
    raw = _Allocation(size + _ALIGNMENT, np.uint8)
    raw.card, raw.memory = cuda.card(), memory
    start = -raw.ctypes.data % _ALIGNMENT
    raw.extent = raw.ctypes.data + start, raw.ctypes.data + start + size
    np.ndarray(min(size, _POISONED), np.uint8, raw, start).fill(0xFF)
    return ndarray(np.ndarray(shape, dtype, raw, start, order=order), raw, cuda.Device().id)


def placed(values):
    """A copy of host values on the current card."""
    values = np.asarray(values)
    made = allocate(values.shape, values.dtype.newbyteorder("="), "F" if values.flags.fnc else "C")
    made.values[...] = values
    return made


def _inside(argument, seen, check=True):
    if isinstance(argument, ndarray):
        if check and argument.device != cuda.Device():
            raise ValueError(
                f"The device where the array resides ({argument.device.id}) is different from "
                f"the current device ({cuda.Device().id})."
            )
        seen.append(argument)
        return argument.values
    if isinstance(argument, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if isinstance(argument, tuple | list):
        return type(argument)(_inside(each, seen, check) for each in argument)
    return argument


def _outside(result, seen):
    if isinstance(result, tuple | list):
        return tuple(_outside(each, seen) for each in result)
    if not isinstance(result, np.ndarray | np.generic):
        return result
    for given in seen:
        if result is given.values:
            return given
        if isinstance(result, np.ndarray) and np.may_share_memory(result, given.allocation):
            return ndarray(result, given.allocation, given.device.id)
    return placed(result)


def on_device(function, launches=True, arrays_only=False):
    """A NumPy function that takes and gives device arrays, and raises no floating-point warning."""

    def call(*arguments, **options):
        if unsupported := _UNSUPPORTED & options.keys():
            raise TypeError(f"Wrong arguments {unsupported}")
        if arrays_only and not isinstance(arguments[0], ndarray):
            raise TypeError(f"Unsupported type {type(arguments[0])}")
        seen = []
        arguments = _inside(arguments, seen, launches)
        options = {name: _inside(value, seen, launches) for name, value in options.items()}
        if function.__name__ in ("matmul", "__matmul__", "dot"):
            arguments = _as_multiplied(*arguments)
        with np.errstate(all="ignore"):
            result = _outside(function(*arguments, **options), seen)
        if launches and not _is_view(result, seen, function, options):
            cuda.card().call()
        if function.__name__ in _SIZED_BY_VALUES:
            cuda.card().wait()
        return result

    return call


def _is_view(result, seen, function, options):
    shared = isinstance(result, ndarray) and any(result.allocation is a.allocation for a in seen)
    return shared and not (function.__name__.startswith("__i") or "out" in options)


def _as_multiplied(*factors):
    """Under CUPY_TF32, float32 matrices lose 13 bits in a product. Stacks of them do not."""
    lossy = all(factor.dtype == np.float32 and factor.ndim <= 2 for factor in factors)
    if not (lossy and os.environ.get("CUPY_TF32") == "1"):
        return factors
    return [(factor.view(np.int32) & -(2**13)).view(np.float32) for factor in factors]


def _index(index):
    """An index in NumPy's terms. CuPy uploads an array of the host's, and waits to count a mask."""
    parts = index if isinstance(index, tuple) else (index,)
    for part in parts:
        if isinstance(part, np.ndarray | list):
            cuda.card().call(uploaded=np.asarray(part).nbytes)
        if isinstance(part, ndarray | np.ndarray) and part.dtype == bool:
            cuda.card().call()
            cuda.card().wait()
    return tuple(part.values if isinstance(part, ndarray) else part for part in parts)


class ndarray:
    __array_priority__ = 100
    __hash__ = None

    def __init__(self, values, allocation, device):
        self.values, self.allocation, self.device = values, allocation, cuda.Device(device)

    @property
    def data(self):
        addressed[id(self.allocation)] = self.allocation
        return SimpleNamespace(ptr=self.values.ctypes.data)

    @property
    def __cuda_array_interface__(self):
        return {**self.values.__array_interface__, "stream": cuda.get_current_stream().ptr or 1}

    @property
    def T(self):
        return self.transpose()

    def get(self, stream=None, order="C"):
        if not self.flags.forc:
            with self.device:
                allocate(self.shape, self.dtype)  # CuPy packs it on the card first.
                cuda.card().call()
        cuda.cards[self.device.id].download(self.nbytes)
        return np.array(self.values, order=order)

    def set(self, array, stream=None):
        if not isinstance(array, np.ndarray) or array.dtype != self.dtype:
            raise TypeError("Only a numpy.ndarray of the same type can be set to cupy.ndarray")
        if array.shape != self.shape or not self.flags.forc:
            raise ValueError("Shape mismatch, or cannot set to a non-contiguous array")
        cuda.cards[self.device.id].call(uploaded=self.nbytes)
        if stream is None:
            np.copyto(self.values, array)
        else:
            stream.defer(lambda: np.copyto(self.values, array))

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        if not hasattr(sys.modules[__package__], ufunc.__name__):
            return NotImplemented
        return on_device(getattr(ufunc, method))(*inputs, **options)

    def __array_function__(self, function, types, arguments, options):
        module = sys.modules[__package__]
        for name in [*function.__module__.split(".")[1:], function.__name__]:
            module = getattr(module, name, None)
        return NotImplemented if module is None else module(*arguments, **options)

    def __dlpack_device__(self):
        return 2, self.device.id

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        return ndarray(self.values, self.allocation, self.device.id)

    def __reduce__(self):
        return placed, (self.get(),)

    def __getitem__(self, index):
        parts = _index(index)
        fancy = any(isinstance(part, np.ndarray | list) for part in parts)
        if not fancy and not any(part is ... for part in parts):
            parts += (...,)  # An element is a view too.
        return on_device(lambda values: values[parts], launches=fancy)(self)

    def __setitem__(self, index, value):
        parts = _index(index)
        on_device(lambda values, new: values.__setitem__(parts, new))(self, value)

    def __len__(self):
        return len(self.values)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __repr__(self):
        return repr(self.values)

    def __format__(self, specification):
        return format(self.get(), specification)


def _forward():
    for name in ("shape", "dtype", "ndim", "size", "nbytes", "itemsize", "strides", "flags"):
        setattr(ndarray, name, property(operator.attrgetter(f"values.{name}")))
    for name in ("__bool__", "__int__", "__float__", "item", "tolist"):
        setattr(ndarray, name, lambda self, name=name: getattr(self.get(), name)())
    for name in ("reshape", "ravel", "view", "transpose", "swapaxes", "squeeze", "diagonal"):
        setattr(ndarray, name, on_device(getattr(np.ndarray, name), launches=False))
    methods = """all any argmax argmin argsort astype clip copy cumsum dot fill flatten max mean min
        nonzero prod repeat round searchsorted sort std sum take trace var""".split()  # noqa: SIM905
    binary = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift".split()  # noqa: SIM905
    special = [side + name for name in binary for side in ("", "r", "i")]
    special += ["lt", "le", "gt", "ge", "eq", "ne", "neg", "pos", "abs", "invert"]
    for name in methods + [f"__{name}__" for name in special]:
        setattr(ndarray, name, on_device(getattr(np.ndarray, name)))


_forward()
