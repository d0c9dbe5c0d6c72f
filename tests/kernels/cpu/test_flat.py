import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastcluster_engine.kernels.cpu.distance.flat import flat_knn, flat_matrix
from fastcluster_engine.kernels.protocol.rows import unit_rows

FLOATS = st.sampled_from(["float32", "float64"])
SHAPES = st.tuples(st.integers(1, 5), st.integers(1, 70), st.integers(1, 70))


def in_order(rows, points):
    return ((rows[:, None].astype(float) - points) ** 2).cumsum(axis=2)[..., -1]


def assert_brute_force(rows, points, m, unit=False, threads=1):
    squares = in_order(unit_rows(rows.astype(float)) if unit else rows, points)
    nearest = squares.argsort(axis=1, kind="stable")[:, :m]
    found, distances = flat_knn(rows, points, unit, m, True, threads)
    np.testing.assert_array_equal(found, nearest)
    np.testing.assert_array_equal(distances, np.take_along_axis(squares, nearest, 1))
    labels, _ = flat_knn(rows, points, unit, None, False, threads)
    np.testing.assert_array_equal(labels, nearest[:, 0])


@given(SHAPES, FLOATS, FLOATS, st.integers(1, 20), st.booleans(), st.sampled_from([1, 1e-22, 1e15]))
def test_lists_are_those_of_brute_force_with_ties_to_the_lowest(shape, a, b, m, unit, scale):
    (n, k, d), rng = shape, np.random.default_rng(shape)
    rows, points = (rng.integers(1, 4, (count, d)) * scale / 3 for count in (n, k))
    points = unit_rows(points) if unit else points
    assert_brute_force(rows.astype(a), points.astype(b), min(m, k), unit)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_points_whose_distances_differ_only_by_rounding_are_told_apart(dtype):
    rng = np.random.default_rng(0)
    point = rng.normal(size=200).astype(dtype)
    points = np.array([rng.permutation(point) for _ in range(3001)])
    assert_brute_force(np.full((7, 200), 0.1, dtype), points, 3, threads=2)


def test_a_row_that_float32_moves_towards_another_point_keeps_its_nearest():
    rng = np.random.default_rng(0)
    points = (2.0**23 + rng.integers(0, 4, (300, 12))).astype(np.float32)
    assert_brute_force(2.0**23 + rng.uniform(0, 3, (16, 12)), points, 1)


@given(SHAPES, FLOATS, FLOATS, st.booleans(), st.sampled_from([1, 1e-22, 1e15]))
def test_a_matrix_is_right_to_rounding_near_and_far(shape, a, b, unit, scale):
    (n, k, d), rng = shape, np.random.default_rng(shape)
    points = (rng.normal(size=(k, d)) + 100) * scale
    points = (unit_rows(points) if unit else points).astype(b)
    rows = (np.resize(points, (n, d)) * (1 + 1e-6 * np.arange(n)[:, None])).astype(a)
    found = flat_matrix(rows, points, unit, np.dtype(a), 1)
    wanted = (
        in_order(unit_rows(rows.astype(float)), points) if unit else in_order(rows, points) ** 0.5
    )
    assert found.dtype == a
    np.testing.assert_allclose(found, wanted.astype(a), 1e-6 if a == "float32" else 1e-13)


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e30])
@pytest.mark.parametrize("where", [0, 1])
def test_a_wild_value_is_left_to_the_other_kernels(value, where):
    both = np.ones((3, 21), np.float32), np.ones((37, 21), np.float32)
    both[where][-1, -1] = value
    assert flat_knn(*both, False, 1, False, 1) is None
    assert flat_matrix(*both, False, both[0].dtype, 1) is None
