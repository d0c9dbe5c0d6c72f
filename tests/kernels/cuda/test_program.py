import importlib
import pkgutil
import re
from pathlib import Path

import pytest

from fastcluster_engine.kernels import cuda as package
from fastcluster_engine.kernels.cuda.program import Program
from tests.emulator import nvrtc

pytestmark = pytest.mark.cuda

PROGRAMS = {
    value.path: value
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
    for value in vars(importlib.import_module(module.name)).values()
    if isinstance(value, Program)
}
BUILDS = [
    pytest.param(
        program,
        variant,
        capability,
        id="-".join([path, *map("{0[0]}={0[1]}".format, variant.items()), str(capability)]),
        marks=[] if capability == 90 or (capability, place) == (75, 0) else pytest.mark.long,
    )
    for path, program in sorted(PROGRAMS.items())
    for place, variant in enumerate(program.variants)
    for capability in (75, 80, 86, 89, 90, 120)
]


def test_every_cu_file_belongs_to_a_program():
    root = Path(package.__file__).parent
    assert {path.relative_to(root).as_posix() for path in root.rglob("*.cu")} == set(PROGRAMS)


@pytest.mark.parametrize(("program", "variant", "capability"), BUILDS)
def test_every_variant_compiles_and_stays_in_registers(program, variant, capability):
    ptx, kernels = nvrtc.compile_source(program.source, program.options(variant), capability)
    assert set(kernels) == set(re.findall(r"\.entry (\w+)", ptx)) != set()
    assert {name: used for name, used in kernels.items() if used.spilled or used.stack} == {}


@pytest.mark.parametrize("path", ["rows.cu", "kmeans/sums.cu"])
def test_rows_reach_float64_unflushed_which_emulation_cannot_show(path):
    ptx = nvrtc.compile_source(PROGRAMS[path].source, PROGRAMS[path].options({}), 90)[0]
    assert set(re.findall(r"cvt\S*\.f64\.f32", ptx)) == {"cvt.f64.f32"}


def test_a_variant_that_was_not_declared_is_refused():
    with pytest.raises(LookupError, match="no variant"):
        Program("rows.cu", WIDTH=(4, 8)).options({"WIDTH": 5})
