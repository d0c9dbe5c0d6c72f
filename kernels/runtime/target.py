"""The processor that Numba compiles for, and the tile shapes that fill its registers."""

from llvmlite import binding
from numba import config


def _features() -> list[str]:
    if config.CPU_FEATURES is not None:
        return config.CPU_FEATURES.split(",")
    return binding.get_host_cpu_features().flatten().split(",") if config.ENABLE_AVX else []


_FEATURES = _features()
AVX512 = all(f"+avx512{part}" in _FEATURES for part in ("f", "bw", "vl", "dq"))
AVX2 = AVX512 or "+avx2" in _FEATURES
VNNI = ("+avx512vnni" if AVX512 else "+avxvnni") in _FEATURES
HALVES = "+f16c" in _FEATURES or "+neon" in _FEATURES
"""Whether the processor converts float16 itself."""

FLOATS = 16 if AVX512 else 8
"""Float32 values in a register. LLVM splits wider vectors, so this is right for any processor."""
DOUBLES = FLOATS // 2
LANES = 2 * FLOATS
"""Rows in a tile."""
PANEL = 8 if AVX512 else 6
"""Points that a tile meets at once: with the tile's rows, they fill the registers."""
LINE = 64
"""Bytes in a cache line."""

DESCRIPTION = ("AVX-512" if AVX512 else "AVX2" if AVX2 else "portable") + " with VNNI" * VNNI
