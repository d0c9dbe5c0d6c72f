"""`FixedPoint`'s digits in compiled code: splitting them off a term, and decoding their sums."""

from typing import Any

import numpy as np

from fastcluster_engine.kernels.runtime.jit import inlined
from fastcluster_engine.kernels.runtime.simd import convert, fma, load, reinterpret
from fastcluster_engine.kernels.runtime.target import DOUBLES

_ROUNDER = 1.5 * 2.0**52
"""Adding it rounds to an integer, which then stands in the low bits."""
_ROUNDER_BITS = int(np.float64(_ROUNDER).view(np.int64))


@inlined
def split_digit(terms: Any, factors: Any) -> tuple[Any, Any]:
    """The int64 vector nearest to `terms * factors`, and the remainder.

    The factors are powers of two, so every step is exact whether or not it is fused.
    """
    rounded = fma(terms, factors, _ROUNDER)
    return reinterpret(rounded, np.int64) - _ROUNDER_BITS, fma(terms, factors, _ROUNDER - rounded)


def _decoder(lanes: int) -> Any:
    @inlined
    def decode(words: np.ndarray, base: float, c: int, j: int) -> Any:
        """A vector of sum c from column j, as `FixedPoint.decode` has it before it divides."""
        _, depth, width = words.shape
        at, step = ((c + 1) * depth - 1) * width + j, 1 / base
        value = convert(load(words, at, lanes), np.float64)
        for word in range(1, depth):
            value = value * step + convert(load(words, at - word * width, lanes), np.float64)
        return value

    return decode


decode_vector, decode_one = _decoder(DOUBLES), _decoder(1)
