import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastcluster_engine.kernels.cpu.backend import CpuKernels
from fastcluster_engine.kernels.cpu.distance import radius
from fastcluster_engine.kernels.cpu.distance.screen_f32 import Float32Points
from fastcluster_engine.kernels.cpu.distance.screen_i8 import Int8Points
from fastcluster_engine.kernels.cpu.distance.screens import SCREENS
from fastcluster_engine.kernels.reference import ReferenceKernels
from tests.kernels.awkward import brute_distances, problems

pytestmark = pytest.mark.skipif(Int8Points not in SCREENS, reason="needs the int8 screen")


def check(x, points, limits):
    found, wanted = (
        vars(kernels.radius(kernels.prepare(x), kernels.prepare_points(points), limits))
        for kernels in (CpuKernels(2), ReferenceKernels())
    )
    np.testing.assert_equal(found, wanted)
    return len(found["rows"])


@given(problems(widths=(6, 17, 130)), st.booleans())
def test_int8_finds_the_reference_pairs_when_one_is_at_the_limit(monkeypatch, problem, inside):
    monkeypatch.setattr(radius, "may_pay", lambda *_: True)
    monkeypatch.setattr(radius, "saving_over_float32", lambda *_: 1.0)
    x, points = problem
    x = x[np.arange(300) % len(x)]
    limits = brute_distances(x, points)[np.arange(300), np.arange(300) % len(points)]
    check(x, points, np.nextafter(limits, np.inf) if inside else limits)


def test_more_pairs_than_a_list_holds_are_all_found_once():
    rng = np.random.default_rng(0)
    assert check(rng.random((700, 3)), rng.random((900, 3)), np.full(700, 1.0)) > 400_000


@pytest.mark.parametrize(("apart", "wanted"), [(0, Int8Points), (100, Float32Points)])
def test_int8_gives_way_to_float32_where_the_rows_defeat_it(monkeypatch, apart, wanted):
    x = np.random.default_rng(0).normal(size=(4000, 64)) + apart * (np.arange(4000) % 2)[:, None]
    used, search = [], radius._search
    monkeypatch.setattr(radius, "_search", lambda *given: used.append(given[3]) or search(*given))
    assert check(x, x[:400], np.full(4000, 70.0)) >= 400
    assert (type(used[0]), type(used[-1])) == (Int8Points, wanted)
