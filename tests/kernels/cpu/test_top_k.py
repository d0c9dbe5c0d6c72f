from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fastcluster_engine.kernels.cpu.backend import CpuKernels
from fastcluster_engine.kernels.cpu.distance import knn, screens
from fastcluster_engine.kernels.cpu.distance.cells import Partition
from fastcluster_engine.kernels.cpu.distance.screen_f32 import Float32Points
from fastcluster_engine.kernels.cpu.distance.screen_i8 import Int8Points
from fastcluster_engine.kernels.cpu.distance.top_k import top_k
from fastcluster_engine.kernels.cpu.distance.top_k_points import KeyTerms
from fastcluster_engine.kernels.cpu.rows.prepared import DenseRows
from fastcluster_engine.kernels.protocol.distance import Centres, Metric, Points
from fastcluster_engine.kernels.reference import ReferenceKernels
from tests.kernels.awkward import problems

SCREENS = [screen for screen in (Float32Points, Int8Points) if screen in screens.SCREENS]


def search(queries, points, screen, k, sign=1.0, cells=None):
    packed = knn.KnnPoints(points.values, KeyTerms.of(points), sign, 2, cells)
    n = len(queries.numbers)
    keys, found = out = np.full((n, k), np.inf), np.full((n, k), -1, np.int32)
    effort = top_k(DenseRows(queries.values), KeyTerms.of(queries), packed, screen, out, 2)
    return (found, sign * keys), effort


def cells_about(centres, x):
    reference = ReferenceKernels()
    found, squares = reference.knn(reference.prepare(x), Centres(centres), 1, Metric.SQUARED)
    return Partition(centres, found[:, 0], squares[:, 0])


@pytest.mark.parametrize("screen", SCREENS)
@settings(max_examples=150)
@given(problems(widths=(6, 17, 37, 130)), st.integers(1, 9), st.booleans(), st.booleans())
def test_every_screen_gives_the_reference_bits(screen, problem, k, farthest, clusters):
    rng, x = np.random.default_rng(k), np.ascontiguousarray(np.vstack(problem), np.float64)
    table = Points.of(x)
    if clusters:
        table = replace(
            table,
            labels=rng.integers(7, size=len(x), dtype=np.int32),
            half_inverse_size=0.5 / rng.choice([1, 3, 10**6], len(x)),
            variances=rng.integers(3, size=len(x)) * np.median(abs(x - x[0])) ** 2,
        )
    elif not farthest and k % 2:
        floors = ReferenceKernels().neighbours(table, table, Metric.SQUARED, 1)[1][:, 0]
        table = replace(table, floors=floors * rng.integers(3, size=len(x)))
    queries, points = table, table.only(rng.permutation(len(x))[len(x) // 4 :])
    cells = None if farthest or k > 6 else cells_about(x[:: len(x) // 5 + 1].copy(), x)
    found, _ = search(queries, points, screen, k, -1.0 if farthest else 1.0, cells)
    wanted = ReferenceKernels().neighbours(queries, points, Metric.SQUARED, k, farthest)
    np.testing.assert_equal(found, wanted)


@pytest.mark.parametrize("screen", SCREENS)
def test_more_ties_than_a_reservoir_holds_go_to_the_lowest_numbers(screen):
    table = Points.of(np.eye(20)[np.arange(3000) % 2])
    (found, _), _ = search(table.only([0, 1]), table.only(np.arange(2999, 1, -1)), screen, 3)
    assert found.tolist() == [[2, 4, 6], [3, 5, 7]]


@pytest.mark.parametrize(("screen", "most"), list(zip(SCREENS, [4.1, 12], strict=False)))
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1, 4e6), (1e30, 0), (1e-30, 0)])
def test_a_screen_leaves_few_pairs_to_recheck(screen, most, scale, offset):
    points = Points.of(np.random.default_rng(0).normal(size=(1000, 40)) * scale + offset)
    assert search(points, points, screen, 4)[1].rechecked < most * 1000


@pytest.mark.skipif(Int8Points not in SCREENS, reason="needs the int8 screen")
@pytest.mark.parametrize(("apart", "wanted"), [(0, Int8Points), (100, Float32Points), (1e7, None)])
def test_a_screen_that_the_rows_defeat_gives_way_to_the_next(monkeypatch, apart, wanted):
    x = np.random.default_rng(0).normal(size=(3000, 64)) + apart * (np.arange(3000) % 2)[:, None]
    used, direct = [], knn.top_k_direct
    monkeypatch.setattr(knn, "top_k", lambda *given: used.append(given[3]) or top_k(*given))
    monkeypatch.setattr(knn, "top_k_direct", lambda *given: used.append(None) or direct(*given))
    found, keys = CpuKernels(2).neighbours(points := Points.of(x), points, Metric.SQUARED, 2)
    assert used[-1] is wanted
    right = ReferenceKernels().neighbours(points.only(np.arange(40)), points, Metric.SQUARED, 2)
    np.testing.assert_equal((found[:40], keys[:40]), right)


@pytest.mark.parametrize("scale", [1, 1e30, 1e-30])
def test_far_cells_are_skipped_even_among_noise(monkeypatch, scale):
    rng, efforts = np.random.default_rng(0), []
    x = rng.normal(size=(20_000, 12)) + rng.normal(0, 10, (20, 12))[np.arange(20_000) % 20]
    x[::51] = rng.uniform(-30, 30, x[::51].shape)
    monkeypatch.setattr(knn, "top_k", lambda *given: efforts.append(top_k(*given)) or efforts[-1])
    found, keys = CpuKernels(2).neighbours(
        points := Points.of(x * scale), points, Metric.SQUARED, 5
    )
    assert sum(effort.scored for effort in efforts) < 0.2 * len(x) ** 2
    right = ReferenceKernels().neighbours(points.only(np.arange(110)), points, Metric.SQUARED, 5)
    np.testing.assert_equal((found[:110], keys[:110]), right)
