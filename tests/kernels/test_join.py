from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastcluster_engine.kernels.cpu.backend import CpuKernels
from fastcluster_engine.kernels.cpu.distance import join, partition
from fastcluster_engine.kernels.generic import join as composed
from fastcluster_engine.kernels.protocol.distance import Points
from tests.kernels.awkward import KINDS, awkward_rows, brute_distances


def assert_joins(kernels, x, share, own):
    rng, squares = np.random.default_rng(0), brute_distances(x, x)
    limit = np.quantile(squares, share, method="lower")
    table = replace(Points.of(x), labels=rng.integers(40, size=len(x), dtype=np.int32))
    queries = table.only(np.flatnonzero(rng.random(len(x)) < 0.9))
    points = queries if own else table.only(rng.permutation(len(x))[9:])
    counts = np.zeros(squares.shape, int)
    for first, second, distances in kernels.join(queries, None if own else points, limit):
        np.add.at(counts, (first, second), 1)
        np.testing.assert_array_equal(distances, squares[first, second])
    wanted = np.zeros(squares.shape, bool)
    wanted[np.ix_(queries.numbers, points.numbers)] = True
    wanted &= (squares <= limit) & (table.labels[:, None] != table.labels)
    np.testing.assert_array_equal(counts + counts.T if own else counts, wanted)


@pytest.mark.parametrize("own", [False, True])
def test_each_pair_within_the_limit_is_listed_once(kernels, own, monkeypatch):
    monkeypatch.setattr(composed, "_SIDE", 70)
    assert_joins(kernels, awkward_rows("ties", 200, 9, "f8", np.random.default_rng(0)), 0.2, own)


@given(
    st.sampled_from(KINDS),
    st.sampled_from([5, 17]),
    st.sampled_from([0.0, 0.02, 0.5, 1.0]),
    st.booleans(),
    st.booleans(),
    st.integers(0, 2**32),
)
def test_cells_screens_and_pauses_lose_no_pair(kind, d, share, own, int8, seed):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {"_MIN_POINTS": 0, "_MIN_QUERIES": 0, "_CELL_POINTS": 30}.items():
            patch.setattr(partition, name, value)
        for name, value in {"_MIN_CAPACITY": 1, "_PROBE_CYCLES": 1}.items():
            patch.setattr(join, name, value)
        may_pay = join.may_pay
        patch.setattr(
            join, "may_pay", lambda kind, rows, *_: may_pay(kind, rows, 10**6, int8 << 20, 0)
        )
        x = awkward_rows(kind, 330, d, "f8", np.random.default_rng(seed))
        assert_joins(CpuKernels(3), x, share, own)


def test_pairs_whose_labels_have_become_equal_are_left_out(kernels, monkeypatch):
    monkeypatch.setattr(composed, "_SIDE", 100)
    points, listed = Points.of(np.random.default_rng(0).random((2000, 6))), 0
    for edges in kernels.join(points, None, 6.0):
        listed += len(edges.first)
        points.labels[:] = 0
    assert 0 < listed < 2000**2 / 4
