import threading

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fastcluster_engine import KMeans, scan
from fastcluster_engine.blocks import ahead
from fastcluster_engine.kernels.runtime import blas, pool
from fastcluster_engine.kernels.runtime.workers import Workers
from tests.kernels.runtime.scripts import python

X = np.random.default_rng(0).standard_normal((40_000, 6))


@pytest.fixture
def files(tmp_path):
    for number, rows in enumerate(np.split(X, 4)):
        np.save(tmp_path / f"{number}.npy", rows)
        pq.write_table(pa.table(list(rows.T), list("abcdef")), tmp_path / f"{number}.parquet")
    return [str(tmp_path / "*.npy"), str(tmp_path / "*.parquet")]


def centres(rows):
    model = KMeans(20, max_iter=5, random_state=0, backend="cpu", n_threads=2)
    return model.fit(rows).cluster_centers_


def refuse(_):
    raise RuntimeError("can't start new thread")


@pytest.mark.parametrize(
    "start",
    [
        "import fastcluster_engine; atexit.register(fit)",
        "threading.Thread(target=lambda: [threading.main_thread().join(), fit()]).start()",
        "fit(); atexit.register(fit)",
    ],
    ids=["first use in atexit", "first import after the main thread", "second use in atexit"],
)
def test_a_fit_finishes_while_python_shuts_down(files, start):
    code = f"""
        import atexit, sys, threading

        def fit():
            import numpy as np
            from fastcluster_engine import KMeans, scan
            from fastcluster_engine.kernels.runtime.blas import factorise

            model = KMeans(20, max_iter=5, random_state=0, backend="cpu", n_threads=2)
            for rows in scan(sys.argv[1]).to_numpy(), scan(sys.argv[1]), scan(sys.argv[2]):
                print(model.fit(rows).cluster_centers_.sum())
            assert factorise(np.shape, np.broadcast_to(0.0, (2000, 2000))) == (2000, 2000)

        {start}
    """
    expected = [str(centres(X).sum())] * (6 if start.startswith("fit") else 3)
    assert python(code, *files).split() == expected


def test_a_fit_finishes_where_no_thread_can_start(files, monkeypatch):
    expected = centres(X)
    for workers in pool.workers, ahead._workers, blas._workers:
        workers._renew()
    monkeypatch.setattr(threading.Thread, "start", refuse)
    for rows in X, *map(scan, files):
        np.testing.assert_array_equal(centres(rows), expected)
    assert pool.run(lambda _, start, __: start, [(0, 1), (1, 2)], 2) == [0, 1]
    assert blas.factorise(np.shape, np.broadcast_to(0.0, (2000, 2000))) == (2000, 2000)
    assert ahead.allowed_threads.get() == 1


def test_a_task_that_was_refused_a_thread_runs_once(monkeypatch):
    workers, free, runs = Workers(4, "test"), threading.Event(), []
    busy = workers.submit(free.wait, 300)
    first = workers._executor
    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", refuse)
        assert workers.offer(runs.append, "dropped") is None
        workers.submit(runs.append, "done").result()
        assert isinstance(workers.submit(int, "x").exception(), ValueError)
    free.set()
    first.shutdown()
    assert (busy.result(), runs) == (True, ["done"])
    assert workers.submit(threading.current_thread).result() is not threading.current_thread()
