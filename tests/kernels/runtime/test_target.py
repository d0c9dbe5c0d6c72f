"""ARM processors are recognised from what LLVM says of them, which any processor can rehearse."""

import runpy

import pytest
from llvmlite import binding
from numba import config

from fastcluster_engine.kernels.runtime import target

MACOS, LINUX = "arm64-apple-darwin23.1.0", "aarch64-unknown-linux-gnu"
LISTED = {"neon": True, "fp-armv8": True, "crc": True}
"""What LLVM lists on Linux, with or without dot products."""


@pytest.mark.parametrize(
    ("triple", "name", "listed", "asked", "dots"),
    [
        pytest.param(MACOS, "apple-m1", {}, None, True, id="Apple silicon"),
        pytest.param(LINUX, "cortex-a72", LISTED, None, False, id="Graviton 1"),
        pytest.param(LINUX, "neoverse-n1", LISTED, None, True, id="Graviton 2"),
        pytest.param(LINUX, "neoverse-v1", LISTED | {"sve": True}, None, True, id="Graviton 3"),
        pytest.param(LINUX, "a64fx", LISTED | {"sve": True}, None, False, id="only SVE's"),
        pytest.param(LINUX, "generic", LISTED, None, False, id="unknown"),
        pytest.param(LINUX, "generic", LISTED, "+dotprod", True, id="turned on"),
        pytest.param(MACOS, "apple-m1", {}, "-dotprod", False, id="turned off"),
    ],
)
def test_dot_products_are_used_where_llvm_has_them(monkeypatch, triple, name, listed, asked, dots):
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    try:
        binding.Target.from_triple(triple)
    except RuntimeError:
        pytest.skip("this LLVM cannot compile for ARM")
    monkeypatch.setattr(binding, "get_process_triple", lambda: triple)
    monkeypatch.setattr(binding, "get_host_cpu_name", lambda: name)
    monkeypatch.setattr(binding, "get_host_cpu_features", lambda: binding.FeatureMap(listed))
    monkeypatch.setattr(config, "CPU_NAME", None)
    monkeypatch.setattr(config, "CPU_FEATURES", asked)
    found = runpy.run_path(target.__file__)
    assert (found["NEON"], found["HALVES"], found["DOTPROD"]) == (True, True, dots)
