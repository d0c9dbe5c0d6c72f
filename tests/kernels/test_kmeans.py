from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_allclose, assert_array_equal

from fastcluster_engine.kernels.draws import uniforms
from fastcluster_engine.kernels.fixed_point import FixedPoint
from fastcluster_engine.kernels.generic.means import no_sums
from fastcluster_engine.kernels.protocol.distance import Centres
from tests.kernels.awkward import brute_distances, brute_labels, problems


@given(problems())
def test_nearest_and_distances_are_those_of_brute_force(kernels, problem):
    x, points = problem
    rows, centres = kernels.prepare(x), Centres(kernels.to_device(points))
    labels = kernels.nearest(rows, centres)
    assert_array_equal(kernels.to_host(labels), brute_labels(x, points))
    distances = kernels.to_host(kernels.distances(rows, centres, labels))
    assert_array_equal(distances, brute_distances(x, points).min(axis=1))


@given(problems(widths=(1, 3, 21)))
def test_closer_lists_exactly_the_pairs_below_their_limit(kernels, problem):
    x, points = problem
    distances = brute_distances(x, points)
    limits = distances[:, 0].copy()
    limits[::2] = np.nextafter(limits[::2], np.inf)
    pairs = kernels.radius(kernels.prepare(x), Centres(kernels.to_device(points)), limits)
    centre, row = np.nonzero(limits > distances.T)
    assert_array_equal(pairs.starts, np.searchsorted(centre, np.arange(len(points) + 1)))
    assert_array_equal(pairs.rows, row)
    assert_array_equal(pairs.distances, distances[row, centre])


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_row_midway_or_one_ulp_aside_follows_the_deciding_formula(kernels, dtype):
    middle = np.dtype(dtype).type(3)
    x = np.array([[np.nextafter(middle, 0)], [middle], [np.nextafter(middle, 9)]], dtype)
    for points, expected in (([[2.0], [4.0]], [0, 0, 1]), ([[4.0], [2.0]], [1, 0, 0])):
        labels = kernels.nearest(kernels.prepare(x), Centres(kernels.to_device(np.array(points))))
        assert kernels.to_host(labels).tolist() == expected


def test_a_row_with_no_finite_distance_has_no_label(kernels):
    x = np.ones((40, 3))
    x[5, 1], x[39, 2] = np.nan, -np.inf
    labels = kernels.nearest(kernels.prepare(x), Centres(kernels.to_device(np.eye(3))))
    assert np.flatnonzero(kernels.to_host(labels) < 0).tolist() == [5, 39]


def test_means_are_those_of_exact_arithmetic_after_a_huge_row_has_left(kernels):
    rng = np.random.default_rng(0)
    x = (rng.standard_normal((50, 13)) * 10.0 ** rng.integers(-5, 5, (50, 13))).astype("f4")
    x[0] = 1e30
    sizes = np.column_stack((np.abs(x), np.ones(50)))
    sums = no_sums(kernels, 3, FixedPoint.spanning(sizes.max(0), sizes.min(0), 24, 50))
    rows, labels = kernels.prepare(x), kernels.to_device(np.arange(50, dtype="i4") % 2)
    kernels.add_rows(rows, None, labels, sums)
    kernels.add_rows(rows, kernels.to_device(-np.eye(50)[0]), labels, sums)
    means = kernels.means(sums, kernels.to_device(np.full((3, 13), 7.0)), False)
    exact = [[sum(map(Fraction, c.tolist())) / len(c) for c in x[i::2].T] for i in (2, 1)]
    assert_allclose(kernels.to_host(means.centres), np.array([*exact, [7] * 13], float), rtol=1e-15)
    assert means.empty == 1


@pytest.mark.parametrize("key", [None, 12345])
def test_a_draw_holds_the_highest_priorities_with_ties_to_the_lowest_row(kernels, key):
    scores = np.random.default_rng(0).integers(0, 4, 270_000).astype(float)
    numbers = np.arange(270_000) + 2**33
    priorities = scores if key is None else scores / uniforms(key, numbers.astype(np.uint64))
    draw = kernels.draw(kernels.to_device(scores), 2**33, key, 300)
    assert_array_equal(draw.rows, numbers[np.argsort(-priorities, kind="stable")[:300]])


def test_uniforms_are_splitmix64():
    # The generator's published first outputs from the seed 1234567.
    published = np.array([6457827717110365317, 3203168211198807973, 9817491932198370423]) / 2**64
    assert_allclose(uniforms(1234567, np.arange(1, 4, dtype=np.uint64)), published, rtol=1e-14)
