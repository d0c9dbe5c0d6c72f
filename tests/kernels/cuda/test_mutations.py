"""The tests notice broken arithmetic in every CUDA file, and bounds that are too tight."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from fastcluster_engine.kernels import cuda as package

pytestmark = [pytest.mark.cuda, pytest.mark.long]

SOURCES, ROOT = Path(package.__file__).parent, Path(__file__).parents[3]
ROWS, KMEANS = "tests/kernels/cuda/test_rows.py", "tests/kernels/cuda/test_kmeans.py"
MOMENTS, SCREENED = "tests/kernels/test_moments.py", "tests/kernels/cuda/test_moments.py"
MUTATIONS = [
    ("hardware.cuh", "{%8, %9}", "{%9, %7}", KMEANS),
    ("rows.cuh", "__dmul_rn(diff, diff)", "__dmul_rn(diff, diff) * (1 + 0x1p-52)", ROWS),
    ("rows.cu", "column.squares - column.sum * step", "column.squares", ROWS),
    ("kmeans/shift_scale.cuh", "(depth + 16) * 0x1p-24f", "0", KMEANS),
    ("kmeans/shift_scale.cuh", "0x1p-22f * length", "0", KMEANS),
    ("kmeans/float16.cuh", "width * 0x1p-22f", "0", KMEANS),
    (
        "kmeans/assignment_state.cuh",
        "__fadd_ru(drifts[labels[row]], *greatest)",
        "*greatest",
        KMEANS,
    ),
    ("kmeans/assignment_state.cuh", "fminf(next, places[i])", "next", KMEANS),
    ("kmeans/packing.cu", "(off + (F16_REL_ERROR", "((F16_REL_ERROR", KMEANS),
    ("kmeans/packing.cu", "warp_sum(lost) /", "0 * warp_sum(lost) /", KMEANS),
    ("kmeans/packing.cu", "sqrt(warp_sum(moved))", "sqrt(warp_sum(moved)) / 2", KMEANS),
    ("kmeans/screen_f32.cu", "- four.z", "- four.y", KMEANS),
    ("kmeans/screen_f16.cu", "2 * size.x * terms.x", "size.x * terms.x", KMEANS),
    (
        "kmeans/screen_f16.cu",
        "!(scores[i] > limit[r]) << i",
        "!(scores[i] > limit[r]) << i % 7",
        KMEANS,
    ),
    ("kmeans/recheck.cu", "theirs < centre", "theirs > centre", KMEANS),
    ("kmeans/recheck.cu", "sum += diff * diff", "sum += diff * x", KMEANS),
    ("hardware.cuh", "(x >> 32) + carry", "x >> 32", KMEANS),
    ("kmeans/sums.cu", "__dmul_rn(total, lower)", "0", KMEANS),
    (
        "kmeans/groups.cu",
        "keys[row] > drift_above",
        "keys[row] > 0",
        "tests/kernels/test_groups.py",
    ),
    ("quantile.cu", "left = allowed - above", "left = allowed", "tests/kernels/test_labels.py"),
    ("minibatch.cu", "totals[u] = *out(j)", "totals[u] = 0", "tests/kernels/test_minibatch.py"),
    ("kmeans/seeding.cu", ">> 11) + 1", ">> 11)", KMEANS),
    (
        "pairs/pairs.cu",
        "run[r] += dists[p][r]",
        "run[r] += 1.01 * dists[p][r]",
        "tests/kernels/test_pairs.py",
    ),
    ("moments/densities.cu", "squares += y * y", "squares += 1.01f * y * y", MOMENTS),
    ("moments/scatter.cu", "x.at[at / 4] * y.at[at % 4]", "x.at[at / 4] * x.at[at % 4]", MOMENTS),
    ("moments/screen.cu", "fmaxf(distance - error, 0.f)", "2 * distance", SCREENED),
    ("moments/cholesky.cu", "- row[i] * row[t]", "+ row[i] * row[t]", MOMENTS),
]


def test_every_cu_file_has_a_mutation():
    files = {path.relative_to(SOURCES).as_posix() for path in SOURCES.rglob("*.cu")}
    assert files <= {path for path, *_ in MUTATIONS}


@pytest.mark.parametrize(("path", "right", "wrong", "tests"), MUTATIONS)
def test_a_broken_file_fails_its_tests(path, right, wrong, tests):
    assert right in (SOURCES / path).read_text()
    options = ["-qx", "-m", "cuda", "-p", "tests.emulator.mutate", "-p", "no:cacheprovider"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *options, tests],
        cwd=ROOT,
        env={**os.environ, "MUTATION": json.dumps([path, right, wrong])},
        capture_output=True,
        text=True,
    )
    assert done.returncode == pytest.ExitCode.TESTS_FAILED
    assert "CompileException" not in done.stdout
