import numpy as np
import pytest
from numba import njit

from fastcluster_engine.algorithms.neighbours import bitset


@njit
def through(held, numbers):
    for number in numbers:
        bitset.add(held, number)
    found = []
    while not bitset.is_empty(held):
        found.append(bitset.pop_least(held))
    return found


@pytest.mark.parametrize("n", [1, 2, 32, 33, 64, 65, 2048, 4096, 4097, 2**18 + 1])
def test_numbers_come_back_once_each_in_order_and_leave_it_empty(n):
    numbers, held = (
        np.r_[n - 1, np.random.default_rng(0).integers(n, size=300), 0],
        bitset.Bitset.empty(n),
    )
    assert through(held, numbers) == np.unique(numbers).tolist()
    assert not held.words.any()
