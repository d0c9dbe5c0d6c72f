"""The exponential and the logarithm of a vector, to a few units in the last place."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir

from fastcluster_engine.kernels.cpu.moments.registers import fused
from fastcluster_engine.kernels.runtime.emit import broadcast, instruction

_LN2_HIGH, _LN2_LOW = 0.693145751953125, 1.4286068203094173e-06
"""The first has 16 bits, so that its product with an exponent is exact."""


@dataclass(frozen=True)
class _Format:
    fraction: int
    bias: int
    least: float
    """The exponential of anything lower must be zero, so that no subnormal slows what follows."""
    exp_terms: int
    log_terms: int


_FORMATS = {32: _Format(23, 127, -72.0, 8, 5), 64: _Format(52, 1023, -680.0, 13, 10)}


def _every(vector: Any, value: float) -> Any:
    return ir.Constant(vector, [value] * vector.count)


def _horner(builder: Any, x: Any, coefficients: list[float]) -> Any:
    result = _every(x.type, coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        result = fused(builder, result, x, _every(x.type, coefficient))
    return result


def least_exponent(dtype: np.dtype) -> float:
    """The lowest cutoff that `exp` takes."""
    return _FORMATS[8 * dtype.itemsize].least


@instruction
def exp(vector: Any, cutoff: Any) -> Any:
    """e^x for x <= 0, as 2^n times Taylor's series of what is left. NaN stays NaN.

    It is zero under `cutoff`, a scalar of the lanes' type.
    """
    bits, form = vector.dtype.bitwidth, _FORMATS[vector.dtype.bitwidth]

    def emit(_: Any, builder: Any, x: Any, least: Any) -> Any:
        floats, words = x.type, ir.VectorType(ir.IntType(bits), vector.lanes)
        least = broadcast(builder, least, vector.lanes)
        vanishes = builder.fcmp_ordered("<", x, least)
        x = builder.select(vanishes, least, x)
        # Adding this rounds to a whole number, and leaves its biased exponent in the lowest bits.
        magic = _every(floats, 1.5 * 2**form.fraction + form.bias)
        rounded = fused(builder, x, _every(floats, 1 / math.log(2)), magic)
        n = builder.fsub(rounded, magic)
        for part in (_LN2_HIGH, _LN2_LOW):
            x = fused(builder, n, _every(floats, -part), x)
        series = _horner(builder, x, [1 / math.factorial(i) for i in range(form.exp_terms)])
        power = builder.shl(builder.bitcast(rounded, words), _every(words, form.fraction))
        result = builder.fmul(series, builder.bitcast(power, floats))
        return builder.select(vanishes, _every(floats, 0.0), result)

    return vector, emit


@instruction
def log(vector: Any) -> Any:
    """ln x for finite x >= 1, as n ln 2 plus the series of 2 atanh. NaN stays NaN."""
    bits, form = vector.dtype.bitwidth, _FORMATS[vector.dtype.bitwidth]
    root_half = int(np.array(0.5**0.5, f"f{bits // 8}").view(f"i{bits // 8}"))

    def emit(_: Any, builder: Any, x: Any) -> Any:
        floats, words = x.type, ir.VectorType(ir.IntType(bits), vector.lanes)
        raw, shift, one = (
            builder.bitcast(x, words),
            _every(words, form.fraction),
            _every(floats, 1.0),
        )
        n = builder.ashr(builder.sub(raw, _every(words, root_half)), shift)
        near_one = builder.bitcast(builder.sub(raw, builder.shl(n, shift)), floats)
        s = builder.fdiv(builder.fsub(near_one, one), builder.fadd(near_one, one))
        terms = [2 / (2 * i + 1) for i in range(form.log_terms)]
        rest = fused(builder, s, _horner(builder, builder.fmul(s, s), terms), builder.fsub(x, x))
        return fused(builder, builder.sitofp(n, floats), _every(floats, math.log(2)), rest)

    return vector, emit
