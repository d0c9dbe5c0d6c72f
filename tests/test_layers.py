"""Imports point down."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = [["kernels"], ["blocks", "backends"], ["algorithms"], ["estimators", "metrics"], ["cli"]]
HEIGHT = {name: height for height, names in enumerate(LAYERS) for name in names}


def imports(layer):
    home = ROOT / "kernels" if layer == "kernels" else ROOT / "fastcluster_engine" / layer
    for path in home.rglob("*.py") if home.is_dir() else [home.with_suffix(".py")]:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                yield from ((path, f"{node.module}.{alias.name}") for alias in node.names)
            elif isinstance(node, ast.Import):
                yield from ((path, alias.name) for alias in node.names)


@pytest.mark.parametrize("layer", HEIGHT)
def test_no_layer_imports_one_above_it(layer):
    ours = [(path, name) for path, name in imports(layer) if name.startswith("fastcluster_engine.")]
    assert ours
    assert [i for i in ours if HEIGHT.get(i[1].split(".")[1], 0) > HEIGHT[layer]] == []


def test_algorithms_know_no_backend_and_no_scikit_learn():
    banned = ("sklearn", "cupy", "dask", "fastcluster_engine.backends")
    banned += tuple(f"fastcluster_engine.kernels.{name}" for name in ("cpu.backend", "cuda"))
    assert [i for i in imports("algorithms") if i[1].startswith(banned)] == []
