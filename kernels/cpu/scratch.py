"""Working memory for kernels, which do not allocate."""

import math
from typing import Any

import numpy as np

_LINE = 64


def aligned(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Zeros that start on a cache line, so that no vector load straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + _LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % _LINE)


def round_up(count: int, multiple: int) -> int:
    """The least `multiple` that is at least `count`."""
    return -(-count // multiple) * multiple
