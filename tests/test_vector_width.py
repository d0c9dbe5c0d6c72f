"""Pairs and trees, compiled for narrower registers than this processor's."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = [
    "kernels/test_pairs.py::test_neighbours_are_scipys",
    "kernels/test_pairs.py::test_mean_distances_are_right_for_clusters_of_any_size",
    "algorithms/hierarchy/test_agglomerative.py::test_the_tree_is_scipys",
    "algorithms/hierarchy/test_agglomerative.py::test_a_kd_tree_of_any_depth_gives_scipys_tree",
]


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="needs an x86 processor")
@pytest.mark.parametrize(
    "selection", ["test_pairs or (ward and many)", pytest.param("test", marks=pytest.mark.long)]
)
def test_pairs_and_trees_are_right_with_only_sse2(selection):
    chosen = [str(Path(__file__).parent / name) for name in TESTS]
    on_the_cpu = f"({selection}) and not cuda and not reference"
    options = ["-q", "-x", "-p", "no:cacheprovider", "-k", on_the_cpu]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *options, *chosen],
        env=os.environ | {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": "+sse2"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
