import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastcluster_engine.kernels.draws import uniforms


def test_labels_are_looked_up_and_rows_with_none_keep_their_own(kernels):
    table, labels, others = np.array([[7, 8, 9, 5], [2, -1, 0, -1], [1, 2, 3, 4]], np.int32)
    found = kernels.relabel(table, kernels.to_device(others - 1))
    assert kernels.to_host(found).tolist() == [7, 8, 9, 5]
    found = kernels.relabel(table, kernels.to_device(labels), kernels.to_device(others))
    assert (kernels.to_host(found).tolist(), found.dtype) == ([9, 2, 7, 4], np.int32)


@pytest.mark.parametrize("weighted", [False, True])
def test_a_huge_value_under_one_label_costs_the_other_sums_no_digits(kernels, weighted):
    rng = np.random.default_rng(0)
    labels, (values, weights) = rng.integers(-1, 4, 700, np.int32), rng.random((2, 700))
    values *= np.array([1e200, -1, 1e-40, 0, 1e250])[labels]
    terms = values * weights if weighted else values
    placed = kernels.to_device(labels), kernels.to_device(values)
    found = kernels.sum_by_label(*placed, kernels.to_device(weights) if weighted else None, 5)
    right = [(math.fsum(terms[labels == c]), (labels == c).sum()) for c in range(5)]
    np.testing.assert_allclose(found, right, 1e-13)


def test_a_sample_has_the_rows_whose_uniform_is_within_their_chance(kernels):
    rng, first = np.random.default_rng(0), 2**33
    labels, values = (
        rng.integers(3, size=900, dtype=np.int32),
        uniforms(5, first + np.arange(900, dtype="u8")),
    )
    values[::2] = np.nextafter(values[::2], 0)
    given = (
        kernels.to_device(labels),
        kernels.to_device(values),
        None,
        np.array([[0, 1], [0, 0], [1, 0.0]]),
    )
    right = np.flatnonzero((labels == 2) | ((labels == 0) & (np.arange(900) % 2 == 1)))
    assert np.array_equal(kernels.sample_by_label(*given, 5, first, 900), right)
    some = kernels.sample_by_label(*given, 5, first, 20)
    assert len(np.intersect1d(some, right)) == len(some) == 20


@given(st.integers(0, 2**32))
def test_a_quantile_is_that_of_exact_arithmetic(kernels, seed):
    rng = np.random.default_rng(seed)
    n, share = rng.choice([1, 7, 300]), rng.choice([0, rng.random(), rng.random() / 50])
    values = rng.choice([0, 5e-324, 1e-9, 1, 3, 1e300], n) * (
        1 + rng.integers(4, size=n) * 2.0**-51
    )
    weights = rng.integers(3, size=n) * rng.random(n) * rng.choice([1e-290, 1, 1e290])
    weights[0] = weights.max() or 1
    weights, placed = (np.ones(n), None) if seed % 3 == 0 else (weights, kernels.to_device(weights))
    exact = np.array(list(map(Fraction, weights)))
    allowed = Fraction(share) * exact.sum()
    right = min(v for v in set(values[weights > 0]) if exact[values > v].sum() <= allowed)
    assert kernels.upper_quantile(kernels.to_device(values), placed, share) == right
