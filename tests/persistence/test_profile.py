"""Telling a change of unit from honest new rows."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastcluster_engine.persistence.profile import Profile

DRAWS = {
    "narrow": lambda rng, n: rng.normal(13, 0.8, n),
    "about zero": lambda rng, n: rng.normal(0, 1, n),
    "heavy tail": lambda rng, n: rng.lognormal(8, 1.5, n),
    "mostly zero": lambda rng, n: rng.lognormal(3, 1, n) * (rng.random(n) < 0.05),
    "counts": lambda rng, n: rng.poisson(3, n),
}


def refused(fit, new):
    fit, new = (Profile.of(np.array(values, float)[:, None]) for values in (fit, new))
    return bool(fit.differences(new))


@pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)
def test_a_change_of_unit_is_found_and_honest_batches_pass(draw):
    rng = np.random.default_rng(0)
    fit, new = draw(rng, 2000), draw(rng, 2000)
    assert all(refused(fit, new * factor) for factor in (1e-3, 1e-2, 1e2, 1e3))
    ordered = np.sort(new)
    ends = [end for n in (1, 3, 20, 200) for end in (ordered[:n], ordered[-n:])]
    assert not any(refused(fit, batch) for batch in (*ends, *new[:50, None], new * 2, new / 2))


def test_a_narrow_column_shows_its_unit_in_one_row_or_in_a_part_of_many():
    fit = np.linspace(11, 15, 100)
    assert refused(fit, [0.1261])
    assert refused(fit, fit * 10)
    assert refused(fit, np.where(np.arange(100) % 4, fit, fit / 100))


def test_a_fill_value_in_the_fit_hides_no_change_of_unit():
    assert refused([*range(20, 220), 99999], np.arange(20, 220) * 1000)


def test_a_column_that_said_little_in_the_fit_takes_anything():
    assert not refused([1] * 100, range(1000, 1100))
    assert not refused([0] * 98 + [1, 2], range(1000, 1100))


@given(st.lists(st.floats(-1e30, 1e30), min_size=1, max_size=60), st.data())
def test_rows_of_the_fit_itself_are_never_refused(values, data):
    assert not refused(values, data.draw(st.lists(st.sampled_from(values), min_size=1)))
