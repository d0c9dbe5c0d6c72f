"""The exponential and the logarithm of a vector, to a few units in the last place."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir

from fastcluster_engine.kernels.cpu.moments.registers import fused
from fastcluster_engine.kernels.runtime.emit import broadcast, instruction
from fastcluster_engine.kernels.runtime.target import AVX512


@dataclass(frozen=True)
class _Format:
    fraction: int
    bias: int
    least: float
    """The exponential of anything lower must be zero, so that no subnormal slows what follows."""
    exp_terms: int
    log_terms: int


_FORMATS = {32: _Format(23, 127, -72.0, 6, 5), 64: _Format(52, 1023, -680.0, 11, 10)}


def _every(vector: Any, value: float) -> Any:
    return ir.Constant(vector, [value] * vector.count)


def _polynomial(builder: Any, x: Any, coefficients: list[float]) -> Any:
    """Horner's rule on the even and the odd terms apart, which halves the latency."""
    square, halves = builder.fmul(x, x), []
    for terms in coefficients[1::2], coefficients[2::2]:
        halves.append(_every(x.type, terms[-1]))
        for coefficient in terms[-2::-1]:
            halves[-1] = fused(builder, halves[-1], square, _every(x.type, coefficient))
    return fused(
        builder, fused(builder, halves[1], x, halves[0]), x, _every(x.type, coefficients[0])
    )


def _exp_coefficients(terms: int) -> list[float]:
    """Taylor's series by Chebyshev economisation, for |x| <= ln(2) / 2. It is still one at zero."""
    polynomials, reach = np.polynomial, math.log(2) / 2
    tail = polynomials.Polynomial([1 / math.factorial(i + 1) for i in range(terms + 3)])
    short = tail.convert([-reach, reach], polynomials.Chebyshev).truncate(terms - 1)
    return [1.0, *map(float, short.convert(kind=polynomials.Polynomial).coef)]


def least_exponent(dtype: np.dtype) -> float:
    """The lowest cutoff that `exp` takes."""
    return _FORMATS[8 * dtype.itemsize].least


@instruction
def exp(vector: Any, cutoff: Any) -> Any:
    """e^x for x <= 0, as 2^n times a polynomial of what is left. NaN stays NaN.

    It is zero under `cutoff`, a scalar of the lanes' type. Beside a few units in the last place,
    it errs by as much as rounding x would cause.
    """
    bits, form = vector.dtype.bitwidth, _FORMATS[vector.dtype.bitwidth]

    def emit(_: Any, builder: Any, x: Any, least: Any) -> Any:
        floats, words = x.type, ir.VectorType(ir.IntType(bits), vector.lanes)
        least = broadcast(builder, least, vector.lanes)
        vanishes = builder.fcmp_ordered("<", x, least)
        if not AVX512:  # Whose last product is masked, and so is never slowed by a subnormal.
            x = builder.select(vanishes, least, x)
        # Adding this rounds to a whole number, and leaves its biased exponent in the lowest bits.
        magic = _every(floats, 1.5 * 2**form.fraction + form.bias)
        rounded = fused(builder, x, _every(floats, 1 / math.log(2)), magic)
        n = builder.fsub(rounded, magic)
        x = fused(builder, n, _every(floats, -math.log(2)), x)
        series = _polynomial(builder, x, _exp_coefficients(form.exp_terms))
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
        raw = builder.bitcast(x, words)
        shift = _every(words, form.fraction)
        one = _every(floats, 1.0)
        n = builder.ashr(builder.sub(raw, _every(words, root_half)), shift)
        near_one = builder.bitcast(builder.sub(raw, builder.shl(n, shift)), floats)
        s = builder.fdiv(builder.fsub(near_one, one), builder.fadd(near_one, one))
        terms = [2 / (2 * i + 1) for i in range(form.log_terms)]
        rest = fused(
            builder, s, _polynomial(builder, builder.fmul(s, s), terms), builder.fsub(x, x)
        )
        return fused(builder, builder.sitofp(n, floats), _every(floats, math.log(2)), rest)

    return vector, emit
