"""`.cu` files, compiled on first use by NVRTC and kept in CuPy's disk cache."""

import re
import struct
import threading
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from fastcluster_engine.cached import cached_property
from fastcluster_engine.kernels.cuda.card import load_cupy

_ROOT = Path(__file__).parent
_INCLUDE = re.compile(r'^#include "(.+)"$', re.MULTILINE)
_raising = threading.Lock()


class Kernel:
    """A `__global__` function."""

    def __init__(self, function: Any) -> None:
        self._function = function

    def __call__(
        self,
        grid: int | tuple[int, ...],
        block: int | tuple[int, ...],
        *arguments: Any,
        shared: int = 0,
    ) -> None:
        """Launch on the current stream, with `shared` bytes of dynamic shared memory.

        Nothing is converted: an int is passed as `long long`, a float as `double`, a NumPy scalar
        or record as itself, a device array as a pointer to its first element, and None as null.
        """
        if shared:
            with _raising:
                if self._function.max_dynamic_shared_size_bytes < shared:
                    self._function.max_dynamic_shared_size_bytes = shared
        grid = grid if isinstance(grid, tuple) else (grid,)
        block = block if isinstance(block, tuple) else (block,)
        self._function(grid, block, arguments, shared_mem=shared)


class Program:
    """A `.cu` file, named from this folder, and every value that each of its macros may take."""

    def __init__(self, path: str, **choices: Sequence[int]) -> None:
        self.path = path
        self.variants = [dict(zip(choices, row, strict=True)) for row in product(*choices.values())]
        self._kernels: dict[tuple[Any, ...], Kernel] = {}

    @cached_property
    def source(self) -> str:
        """The file with its includes pasted in, each once, so that CuPy's cache key covers them."""
        return _pasted(self.path, set())

    def options(self, variant: dict[str, int]) -> tuple[str, ...]:
        if variant not in self.variants:
            raise LookupError(f"{self.path} has no variant {variant}.")
        return ("--std=c++17", *(f"-D{name}={int(variant[name])}" for name in sorted(variant)))

    def kernel(self, name: str, **variant: int) -> Kernel:
        key = (name, *variant.items())
        if key not in self._kernels:
            module = load_cupy().RawModule(code=self.source, options=self.options(variant))
            self._kernels[key] = Kernel(module.get_function(name))
        return self._kernels[key]


def _pasted(path: str, seen: set[str]) -> str:
    if path in seen:
        return ""
    seen.add(path)
    text = (_ROOT / path).read_text(encoding="utf-8")
    return _INCLUDE.sub(lambda include: _pasted(include[1], seen), text)


def record(*fields: Any) -> np.ndarray:
    """The argument for a struct of 8-byte fields, which are passed as a launch passes them.

    It holds addresses, so its arrays must live until the launch.
    """
    codes, values = "", []
    for field in fields:
        codes += "d" if isinstance(field, float) else "q"
        values.append(field.data.ptr if hasattr(field, "get") else field or 0)
    return np.frombuffer(struct.pack(codes, *values), f"V{8 * len(values)}")


def blocks_for(count: int, each: int) -> int:
    """How many blocks take `count` items, `each` to a block."""
    return -(-count // each)
