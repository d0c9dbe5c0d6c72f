import multiprocessing
import threading
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastcluster_engine import KMeans
from fastcluster_engine.blocks.ahead import read_ahead
from fastcluster_engine.blocks.inputs import as_input
from fastcluster_engine.blocks.stream import Stream

X = np.random.default_rng(0).normal(size=(60, 3))


def stream_of(*cuts):
    return Stream.of(lambda: np.split(X, cuts), X.shape, X.dtype)


@given(st.lists(st.lists(st.integers(), max_size=4), max_size=9), st.integers(1, 5))
def test_reading_ahead_keeps_the_order(lists, threads):
    found = read_ahead([partial(iter, items) for items in lists], threads)
    assert list(found) == [item for items in lists for item in items]


def test_the_next_block_is_read_while_one_is_in_use_and_no_more():
    asked, second = [], threading.Event()

    def reader():
        for number in range(9):
            asked.append(number)
            if number == 1:
                second.set()
            yield number

    items = read_ahead([reader], threads=4)
    assert next(items) == 0
    assert second.wait(60)
    items.close()
    assert asked == [0, 1]


@given(st.lists(st.integers(0, 60), max_size=5).map(sorted))
def test_a_fit_does_not_depend_on_where_blocks_end(cuts):
    ours, theirs = (KMeans(4, random_state=0).fit(data) for data in (stream_of(*cuts), X))
    np.testing.assert_array_equal(ours.cluster_centers_, theirs.cluster_centers_)
    np.testing.assert_array_equal(ours.labels_, theirs.labels_)


@pytest.mark.parametrize("later", [[X[:30]], [X, X], [X[:, :2]], [X[:20], X[20:]]])
def test_blocks_that_change_between_passes_are_refused(later):
    passes = iter([[X[:10], X[10:]]])
    stream = Stream.of(lambda: next(passes, later), X.shape, X.dtype)
    with pytest.raises(ValueError, match="changed while it was read"):
        KMeans(2, init=X[:2]).fit(stream)


def test_blocks_wider_than_the_stated_type_are_refused():
    with pytest.raises(ValueError, match="a block of it has float64"):
        KMeans(2).fit(Stream.of(lambda: [X], X.shape, np.float32))


def test_values_beside_the_blocks_line_up_with_their_rows(kernels):
    states = as_input(stream_of(7, 40)).blocks(kernels).beside(np.arange(60))
    assert states.map(lambda block, share: share - block.first).tolist() == [
        *range(7),
        *range(33),
        *range(20),
    ]


def test_a_stream_of_one_block_is_read_once_for_a_fit():
    passes = []
    KMeans(4).fit(Stream.of(lambda: passes.append(1) or [X], X.shape, X.dtype))
    assert passes == [1]


def test_a_child_of_a_fork_can_stream():
    stream_of(7).to_numpy()
    child = multiprocessing.get_context("fork").Process(target=stream_of(7).to_numpy, daemon=True)
    child.start()
    child.join(120)
    assert child.exitcode == 0


def test_an_algorithm_that_needs_all_rows_says_so():
    with pytest.raises(ValueError, match=r"Ward needs all rows at once.*60 x 3.*to_numpy"):
        as_input(stream_of(7)).whole("Ward")
