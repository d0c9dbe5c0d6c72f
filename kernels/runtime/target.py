"""The processor that Numba compiles for, and the tile shapes that fill its registers."""

import re

from llvmlite import binding
from numba import config

_BYTE_PRODUCTS = """
declare i32 @llvm.vector.reduce.add.v16i32(<16 x i32>)
define i32 @dot(<16 x i8> %a, <16 x i8> %b) {
  %x = sext <16 x i8> %a to <16 x i32>
  %y = sext <16 x i8> %b to <16 x i32>
  %products = mul <16 x i32> %x, %y
  %total = call i32 @llvm.vector.reduce.add.v16i32(<16 x i32> %products)
  ret i32 %total
}
"""


def _features() -> list[str]:
    if config.CPU_FEATURES is not None:
        return config.CPU_FEATURES.split(",")
    return binding.get_host_cpu_features().flatten().split(",") if config.ENABLE_AVX else []


def _has_sdot(triple: str, name: str, features: list[str]) -> bool:
    """Whether LLVM uses NEON's dot products for a processor. If not, asking for one would abort.

    LLVM lists no host features on macOS, and never this one on Linux: it infers it from the
    processor's name. So see what it compiles.
    """
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_triple(triple).create_target_machine(name, ",".join(features))
    code = machine.emit_assembly(binding.parse_assembly(_BYTE_PRODUCTS))
    return bool(re.search(r"\bsdot\b(?!\tz)", code))  # Registers z are SVE's.


_TRIPLE, _FEATURES = binding.get_process_triple(), _features()
AVX512 = all(f"+avx512{part}" in _FEATURES for part in ("f", "bw", "vl", "dq"))
AVX2 = AVX512 or "+avx2" in _FEATURES
VNNI = ("+avx512vnni" if AVX512 else "+avxvnni") in _FEATURES
NEON = _TRIPLE.startswith(("aarch64", "arm64"))
DOTPROD = NEON and _has_sdot(_TRIPLE, config.CPU_NAME or binding.get_host_cpu_name(), _FEATURES)
HALVES = NEON or "+f16c" in _FEATURES
"""Whether the processor converts float16 itself."""

FLOATS = 16 if AVX512 else 8
"""Float32 values in a register. LLVM splits wider vectors, so this is right for any processor.

On NEON, a register means a pair of its 32 narrow ones, so that it has as many as AVX2.
"""
NATIVE_BITS = 128 if NEON else 32 * FLOATS
"""The width of one instruction's operand."""
DOUBLES = FLOATS // 2
LANES = 2 * FLOATS
"""Rows in a tile."""
PANEL = 8 if AVX512 else 6
"""Points that a tile meets at once: with the tile's rows, they fill the registers."""
LINE = 64
"""Bytes in a cache line."""

_FAMILY = "AVX-512" if AVX512 else "AVX2" if AVX2 else "NEON" if NEON else "portable"
DESCRIPTION = _FAMILY + " with VNNI" * VNNI + " with dot products" * DOTPROD
