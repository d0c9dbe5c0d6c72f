"""Each screen, forced on inputs that it would not be chosen for, with and without bounds."""

import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from llvmlite import binding
from numpy.testing import assert_array_equal

from fastcluster_engine import KMeans
from fastcluster_engine.kernels.cpu.backend import CpuKernels
from fastcluster_engine.kernels.cpu.distance import argmin_scratch
from fastcluster_engine.kernels.cpu.distance.band import MAX_RUN_PLACES
from fastcluster_engine.kernels.cpu.distance.screen_f32 import Float32Points
from fastcluster_engine.kernels.cpu.distance.screen_i8 import Int8Points
from fastcluster_engine.kernels.cpu.distance.screen_i16 import Int16Points
from fastcluster_engine.kernels.cpu.distance.screens import SCREENS
from fastcluster_engine.kernels.cpu.kmeans import labelling
from fastcluster_engine.kernels.cpu.kmeans import state as kmeans_state
from fastcluster_engine.kernels.cpu.kmeans.assign import assign
from fastcluster_engine.kernels.cpu.kmeans.plan import AssignPlan, make_layout
from fastcluster_engine.kernels.cpu.kmeans.state import AssignState
from fastcluster_engine.kernels.protocol.distance import Centres
from fastcluster_engine.kernels.runtime import spin_scheduler
from fastcluster_engine.kernels.runtime.target import PANEL
from tests.kernels.awkward import brute_distances, brute_labels, problems

EXAMPLES = int(os.environ.get("EXAMPLES", "60"))


def start(x, points, screen, groups, gaps=True, cached=True):
    rows = CpuKernels(1).prepare(x)
    layout = make_layout(rows.shift_scale, points, groups)
    room = 4 * (groups + 2) + 3 * x.shape[1] // 2  # Often for only some of the rows.
    return rows, AssignState.new(
        AssignPlan(
            layout, room, screen, Float32Points, cached and screen is not Float32Points, False, gaps
        ),
        len(x),
        bounded=True,
    )


@pytest.fixture
def stubborn(monkeypatch):
    """A screen is kept however little it saves."""
    monkeypatch.setattr(labelling, "saving", lambda *_: 0.0)


@pytest.mark.parametrize("screen", SCREENS)
@settings(max_examples=EXAMPLES)
@given(problems(widths=(6, 17, 37, 130, 300)), st.integers(1, 16), st.booleans(), st.booleans())
def test_labels_and_bounds_hold_while_centres_wander(
    stubborn, screen, problem, groups, gaps, cached
):
    wander(*problem, screen, groups, gaps, cached)


@pytest.mark.parametrize("screen", SCREENS)
@settings(max_examples=EXAMPLES // 5)
@given(problems(widths=(6, 37)), st.sampled_from([1, 2, 9]), st.sampled_from([0, 1e-7, 0.3]))
def test_bands_of_tiles_hold_too_while_many_centres_wander(
    stubborn, monkeypatch, screen, problem, groups, jitter
):
    monkeypatch.setattr(argmin_scratch, "_CACHED_BYTES", 0)
    (x, points), rng = problem, np.random.default_rng(0)
    many = points[rng.integers(len(points), size=2 * MAX_RUN_PLACES + 45)]
    many = many + jitter * rng.random((len(many), 1)) * (rng.permutation(many) - many)
    wander(x, many, screen, groups, True, True)


@pytest.mark.parametrize("screen", SCREENS)
@settings(max_examples=EXAMPLES // 2)
@given(problems(widths=(6, 37)), st.sampled_from([1, 2, 9]), st.booleans(), st.booleans())
def test_any_choice_of_movers_holds_while_centres_wander(
    stubborn, monkeypatch, screen, problem, groups, banded, cached
):
    (x, points), rng = problem, np.random.default_rng(0)

    def some_panels(layout, *_):
        counts = rng.integers(np.diff(layout.edges) // PANEL + 1) * PANEL
        counts[0] = max(counts[0], PANEL)
        groups = np.split(layout.order, layout.edges[1:-1])
        order = np.concatenate([group[:n] for group, n in zip(groups, counts, strict=True)])
        return layout._replace(order=order, edges=np.append(0, counts.cumsum()))

    monkeypatch.setattr(kmeans_state, "movers_overhead", lambda *_: 1.0)
    monkeypatch.setattr(kmeans_state, "choose_movers", some_panels)
    monkeypatch.setattr(argmin_scratch, "_CACHED_BYTES", 0 if banded else 2**20)
    wander(x, points[rng.integers(len(points), size=70)], screen, groups, True, cached)


def wander(x, points, screen, groups, gaps, cached):
    rng, previous = np.random.default_rng(0), None
    rows, state = start(x, points, screen, groups, gaps, cached)
    n = len(x)
    for pace in (1, 1e-9, 1e-3, 0, 0.03, 1, 1e-3):
        labelling.label(rows, Centres(points, previous), state, 1)
        assert_array_equal(state.labels, brute_labels(x, points))
        layout = state.plan.layout
        with np.errstate(over="ignore"):
            distances = np.sqrt(brute_distances(x, points)) * layout.scale
        upper, *lower = np.concatenate(state.bounds.limits, axis=1)[:, :n]
        assert (upper >= distances[np.arange(n), state.labels]).all()
        distances[np.arange(n), state.labels] = np.inf
        for group, bound in enumerate(lower):
            assert (bound <= distances[:, layout.group == group].min(axis=1)).all()
        pull = (x[rng.integers(n, size=len(points))] - points) * (
            rng.random((len(points), 1)) < 0.3
        )
        previous, points = points, points + pace * pull
    assert state.plan.screen is screen


@pytest.fixture
def tally(monkeypatch):
    """The screen, rows screened and pairs rechecked of each sweep."""
    calls, run = [], spin_scheduler.run

    def counted(task, job, *arguments):
        run(task, job, *arguments)
        if task is assign:
            calls.append((type(job.screen), job.counters[1], job.counters[3]))

    monkeypatch.setattr(spin_scheduler, "run", counted)
    return calls


@pytest.mark.parametrize("screen", SCREENS)
def test_a_screen_settles_most_rows_without_the_recheck(stubborn, tally, screen):
    rng = np.random.default_rng(0)
    points = rng.standard_normal((50, 200)) + 1e4
    x = points[rng.integers(50, size=2000)] + rng.standard_normal((2000, 200))
    x[7] = 1e30
    rows, state = start(x, points, screen, 3)
    labelling.label(rows, Centres(points), state, 1)
    assert sum(rechecked for _, _, rechecked in tally) < 100


def test_bounds_spare_most_rows_once_centres_settle(tally):
    rng = np.random.default_rng(0)
    points = 10 * rng.standard_normal((60, 8))
    x = points[rng.integers(60, size=5000)] + rng.standard_normal((5000, 8))
    KMeans(60, init=points + 0.1, tol=0, backend="cpu", n_threads=1).fit(x)
    assert tally[0][1] == 5000
    assert tally[-1][1] < 50


def test_one_far_move_among_many_centres_sends_few_rows_to_the_others(tally):
    x = np.random.default_rng(0).standard_normal((20_000, 64))
    before, after = x[:2048], x[:2048].copy()
    after[::128] = x[-16:]
    rows, state = start(x, before, Float32Points, 16, gaps=False)
    labelling.label(rows, Centres(before), state, 1)
    labelling.label(rows, Centres(after, before), state, 1)
    assert tally[-1][1] < 1000
    assert_array_equal(state.labels[::20], brute_labels(x[::20], after))


@pytest.mark.skipif(Int16Points not in SCREENS, reason="the int16 screen needs AVX2")
@pytest.mark.parametrize(
    ("n", "d", "k", "spread", "used"),
    [
        (130_000, 33, 3, 0, [Float32Points, Int16Points]),
        (3000, 200, 300, 0, [Int8Points]),
        (3000, 200, 300, 1e3, [Int8Points, Int16Points, Float32Points]),
    ],
)
def test_the_screen_follows_the_data_and_never_changes_a_label(tally, n, d, k, spread, used):
    rng = np.random.default_rng(0)
    x = rng.random((n, d), np.float32) + np.float32(spread) * rng.integers(
        3, size=(n, 1), dtype="i1"
    )
    model = KMeans(k, init=x[:k], max_iter=5, tol=0, backend="cpu").fit(x)
    assert list(dict.fromkeys(screen for screen, _, _ in tally)) == used
    assert_array_equal(model.labels_[::50], brute_labels(x[::50], model.cluster_centers_))


_AVX2 = "+avx,+avx2,+fma,+f16c,+bmi,+bmi2,+popcnt"
_AVX512 = _AVX2 + ",+avx512f,+avx512bw,+avx512vl,+avx512dq"
PROCESSORS = [
    pytest.param("x86-64", "+sse2", id="portable"),
    pytest.param("haswell", _AVX2, id="AVX2"),
    pytest.param("haswell", _AVX2 + ",+avxvnni", id="AVX2 with VNNI", marks=pytest.mark.long),
    pytest.param("skylake-avx512", _AVX512, id="AVX-512", marks=pytest.mark.long),
]


def rerun(selection, **variables):
    command = [sys.executable, "-m", "pytest", "-q", "-x", "-p", "no:cacheprovider", __file__]
    done = subprocess.run(
        [*command, "-k", selection], env=os.environ | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(("name", "features"), PROCESSORS)
def test_other_processors_paths_hold_too(name, features):
    if not set(features.split(",")) <= set(binding.get_host_cpu_features().flatten().split(",")):
        pytest.skip("this processor cannot run that path")
    rerun(
        "wander or settles or halves",
        NUMBA_CPU_NAME=name,
        NUMBA_CPU_FEATURES=features,
        EXAMPLES="25",
    )


def test_all_halves_are_read_as_numpy_reads_them():
    x = np.arange(2**16, dtype=np.uint16).view(np.float16)[:, None]
    kernels = CpuKernels(1)
    squares = kernels.distances(kernels.prepare(x), Centres(np.ones((1, 1))), np.zeros(2**16, "i4"))
    with np.errstate(invalid="ignore"):
        assert_array_equal(squares, (x[:, 0].astype(float) - 1) ** 2)
