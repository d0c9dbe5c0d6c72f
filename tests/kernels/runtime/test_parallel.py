import threading
import time

import numpy as np
import pytest

from fastcluster_engine.kernels.runtime.parallel import parallel_reduce
from fastcluster_engine.kernels.runtime.pool import add_in_place


def test_results_are_merged_in_order_while_few_wait():
    started = []

    def task(_, start, stop):
        started.append(start)
        time.sleep(0.05 * (start == 0))
        return [(start, len(started))]

    merged = parallel_reduce(task, [(i, i + 1) for i in range(40)], 2, merge=list.__add__)
    assert [start for start, _ in merged] == list(range(40))
    assert merged[0][1] <= 4


def test_a_task_that_fails_releases_those_that_wait_for_it():
    def task(_, start, stop):
        if start == 0:
            time.sleep(0.05)
            raise KeyboardInterrupt
        return np.ones(1)

    before = threading.active_count()
    with pytest.raises(KeyboardInterrupt):
        parallel_reduce(task, [(i, i + 1) for i in range(40)], 2, merge=add_in_place)
    assert threading.active_count() <= before + 1
