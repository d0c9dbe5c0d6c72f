"""`cupy.RawModule`. Launches are held to the kernel's signature and to the card's limits."""

import ctypes
import math
from functools import cache

import numpy as np

from . import compiler, cuda
from .arrays import addressed, ndarray

_DEFAULT_SHARED = 48 * 1024


class CUDADriverError(RuntimeError):
    pass


class RawModule:
    def __init__(self, *, code, options=()):
        if not isinstance(options, tuple):
            raise TypeError("Argument 'options' has incorrect type (expected tuple)")
        self._code, self._options = code, options

    def get_function(self, name):
        cuda.working_card()
        return RawKernel(self._code, name, self._options)


@cache
def _compiled(code, name, options, capability):
    """A kernel's entry, its most threads, and each parameter's (is a pointer, kind, size)."""
    library, described = compiler.load(code, options, capability), (ctypes.c_int * 256)()
    most_threads = library[f"describe_{name}"](described)
    parameters = [described[1 + 3 * i : 4 + 3 * i] for i in range(described[0])]
    return ctypes.cast(library[f"run_{name}"], ctypes.c_void_p), most_threads, parameters


class RawKernel:
    def __init__(self, code, name, options):
        self.code, self.name, self.options, self._shared = code, name, options, {}

    @property
    def max_dynamic_shared_size_bytes(self):
        return self._shared.get(cuda.Device().id, _DEFAULT_SHARED)

    @max_dynamic_shared_size_bytes.setter
    def max_dynamic_shared_size_bytes(self, size):
        if size > cuda.card().shared_bytes:
            raise CUDADriverError(f"CUDA_ERROR_INVALID_VALUE: {size} bytes of shared memory")
        self._shared[cuda.Device().id] = size

    def __call__(self, grid, block, args, *, shared_mem=0):
        capability = cuda.working_card().capability
        run, most_threads, parameters = _compiled(self.code, self.name, self.options, capability)
        grid, block = (grid + (1, 1))[:3], (block + (1, 1))[:3]  # noqa: RUF005
        if (
            min(grid + block) < 1  # CuPy would raise it to 1, which no launcher means.
            or grid[0] >= 2**31
            or max(grid[1:]) >= 2**16
            or math.prod(block) > most_threads
            or shared_mem > self.max_dynamic_shared_size_bytes
        ):
            raise CUDADriverError(
                f"CUDA_ERROR_INVALID_VALUE: {self.name} on {grid} x {block}, {shared_mem} bytes"
            )
        if len(args) != len(parameters):
            raise TypeError(f"{self.name} takes {len(parameters)} arguments, not {len(args)}")
        values = [self._value(i, argument, *parameters[i]) for i, argument in enumerate(args)]
        arrays = [np.lib.array_utils.byte_bounds(a.values) for a in args if isinstance(a, ndarray)]
        arrays += [each.extent for each in addressed.values() if each.card is cuda.card()]
        ranges = np.array(arrays, np.uintp)
        cuda.card().launch(self.name)
        failure = compiler.launcher()(
            run,
            (ctypes.c_char_p * len(values))(*values),
            (ctypes.c_uint * 6)(*grid, *block),
            shared_mem,
            ranges.ctypes.data,
            len(ranges),
        )
        if failure:
            raise CUDADriverError(f"{self.name}: {failure.decode()}")

    def _value(self, place, argument, pointer, kind, size):
        """The bytes that CuPy would pass, if they are what the kernel expects."""
        where = f"Argument {place} of {self.name}"
        if pointer and argument is None:
            return bytes(8)
        if isinstance(argument, ndarray):
            if argument.device != cuda.Device() or not argument.flags.c_contiguous:
                raise ValueError(f"{where} is on another device, or not in C order")
            given, value = argument.dtype, np.uintp(argument.values.ctypes.data)
        elif type(argument) in (bool, int, float) or isinstance(argument, np.generic | np.ndarray):
            value = np.asarray(argument)
            given = value.dtype
            if value.size != 1:
                raise TypeError(f"{where} is a numpy.ndarray of shape {value.shape}")
        else:
            raise TypeError(f"{where} has the unsupported type {type(argument)}")
        same = (given.kind.replace("u", "i"), given.itemsize) == (chr(kind), size)
        if isinstance(argument, ndarray) != pointer or not (same or (pointer and chr(kind) == "V")):
            raise TypeError(f"{where} must be {chr(kind)}{size}{'*' * pointer}, not {argument!r}")
        return value.tobytes()
