"""Imports point down."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = [
    ["kernels"],
    ["blocks", "backends", "gpu"],
    ["algorithms"],
    ["estimators", "metrics"],
    ["cli"],
]
KERNELS = "fastcluster_engine.kernels."
SHARED = ("protocol.", "host.", "draws.", "fixed_point.")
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
    assert [i for i in imports("algorithms") if i[1].startswith(banned)] == []


@pytest.mark.parametrize("layer", ["algorithms", "metrics"])
def test_algorithms_and_metrics_use_only_the_kernels_that_every_backend_shares(layer):
    inside = [
        (path, name.removeprefix(KERNELS)) for path, name in imports(layer) if KERNELS in name
    ]
    assert inside
    assert [i for i in inside if not i[1].startswith(SHARED)] == []
