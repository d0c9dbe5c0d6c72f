"""Imports point down, inside `kernels/` too."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGE = "fastcluster_engine."
BACKENDS = ["kernels.reference", "kernels.cpu", "kernels.cuda"]
LAYERS = [
    ["cached", "warning", "memory"],
    ["kernels.runtime"],
    ["kernels.fixed_point", "kernels.draws"],
    ["kernels.protocol"],
    ["kernels.generic"],
    BACKENDS,
    ["blocks", "backends", "gpu"],
    ["algorithms"],
    ["estimators", "metrics", "model_selection", "persistence"],
    ["cli", "accel"],
    ["__main__"],
]
HEIGHT = {name: height for height, names in enumerate(LAYERS) for name in names}


def unit_of(name):
    """The entry of LAYERS that a dotted name below the package belongs to."""
    parts = name.split(".")
    return ".".join(parts[: 1 + (parts[0] == "kernels")])


def imports(unit):
    folder = ROOT if unit.startswith("kernels.") else ROOT / "fastcluster_engine"
    home = folder.joinpath(*unit.split("."))
    for path in home.rglob("*.py") if home.is_dir() else [home.with_suffix(".py")]:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                yield from ((path, f"{node.module}.{alias.name}") for alias in node.names)
            elif isinstance(node, ast.Import):
                yield from ((path, alias.name) for alias in node.names)


def units_imported_by(unit):
    """A public name, which `fastcluster_engine` itself gives, is as high as the estimators."""
    for path, name in imports(unit):
        if name.startswith(PACKAGE):
            other = unit_of(name.removeprefix(PACKAGE))
            yield path, other if other in HEIGHT else "estimators"


def test_every_package_and_module_has_a_layer():
    found = {
        prefix + path.stem
        for prefix, folder in {"": "fastcluster_engine", "kernels.": "kernels"}.items()
        for path in (ROOT / folder).iterdir()
        if path.suffix == ".py" or (path / "__init__.py").exists()
    }
    assert found - {"__init__", "kernels", "kernels.__init__"} == set(HEIGHT)


@pytest.mark.parametrize("unit", HEIGHT)
def test_no_layer_imports_one_above_it(unit):
    assert [i for i in units_imported_by(unit) if HEIGHT[i[1]] > HEIGHT[unit]] == []


@pytest.mark.parametrize("unit", [*BACKENDS, "algorithms", "metrics", "model_selection"])
def test_no_backend_or_algorithm_imports_another_backend(unit):
    imported = list(units_imported_by(unit))
    assert imported
    assert [i for i in imported if i[1] in BACKENDS and i[1] != unit] == []


def test_algorithms_know_no_dispatch_and_no_scikit_learn():
    banned = ("sklearn", "cupy", "dask", "fastcluster_engine.backends")
    assert [i for i in imports("algorithms") if i[1].startswith(banned)] == []
