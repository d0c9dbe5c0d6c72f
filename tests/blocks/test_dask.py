import gc
import os
import pickle
import signal
import time

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from scipy import sparse

from fastcluster_engine import KMeans, MiniBatchKMeans, load, save
from fastcluster_engine.blocks.inputs import as_input
from fastcluster_engine.gpu.cost import ON_HOST
from tests.blocks.fits import assert_same_fit

X = (np.random.default_rng(0).normal(size=(300, 4)) + np.arange(300)[:, None] % 3).astype("f4")
CHUNKS = (0, 100, 1, 0, 119, 80, 0), (3, 1)
WEIGHTS = np.r_[np.zeros(101), np.random.default_rng(1).random(199)]
FRAME = pd.DataFrame(X, columns=list("abcd")).assign(e=np.arange(300) % 2 == 0)


@pytest.fixture(scope="module")
def cluster():
    KMeans(2).fit(X)  # The workers then find the kernels compiled.
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(2, 1, processes=True, scheduler_kwargs=scheduler, **options) as started:
        yield started


@pytest.fixture
def client(cluster):
    with Client(cluster) as connected:
        yield connected


def fit(rows, weights=None, **given):
    return KMeans(4, random_state=0, max_iter=6, **given).fit(rows, sample_weight=weights)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_fit_on_uneven_and_empty_chunks_has_the_bits_of_the_fit_in_memory(backend, metric):
    rows, given = da.from_array(X, CHUNKS), {"backend": backend, "metric": metric}
    ours, theirs = fit(rows, WEIGHTS, **given), fit(X, WEIGHTS, **given)
    assert_same_fit(ours, theirs)
    assert ours.labels_.chunks == CHUNKS[:1]
    np.testing.assert_equal(da.compute(*ours.assign(rows)), theirs.assign(X))
    assert ours.transform(rows).dtype == np.float32
    np.testing.assert_allclose(ours.transform(rows).compute(), theirs.transform(X), 1e-6)


def test_chunks_and_weights_of_unknown_length_fit_as_in_memory():
    rows, kept = da.from_array(X, (70, 4)), (np.arange(300) < 70) | (np.arange(300) > 200)
    chosen, weights = (
        rows[da.from_array(kept, 70)],
        da.from_array(WEIGHTS, 45)[da.from_array(kept, 45)],
    )
    assert_same_fit(fit(chosen, weights), fit(X[kept], WEIGHTS[kept]))
    assert np.isnan(chosen.shape[0])


def test_a_frame_fits_as_in_memory_and_can_take_its_labels():
    whole = FRAME.assign(a=FRAME.a.where(FRAME.index >= 100, -99))
    frame, wanted = (each[each.a > -99] for each in (dd.from_pandas(whole, 4), whole))
    model = fit(frame, frame.a.abs())
    assert_same_fit(model, fit(wanted, wanted.a.abs()))
    labelled = frame.assign(cluster=model.predict(frame)).compute()
    np.testing.assert_array_equal(labelled.cluster, model.predict(wanted))
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[list("edcba")])


def test_sparse_chunks_fit_as_dense():
    thin = X * (X > 1)
    rows = da.from_array(thin, (70, 4)).map_blocks(sparse.csr_array)
    assert_same_fit(fit(rows), fit(thin))


@pytest.mark.cuda
def test_cupy_chunks_and_weights_are_fitted_and_scored_on_the_gpu(cupy):
    rows, weights = (da.from_array(a, 120).map_blocks(cupy.asarray) for a in (X, WEIGHTS))
    ours, theirs = fit(rows, weights), fit(X, WEIGHTS)
    assert ours.backend_ == "cuda"
    np.testing.assert_array_equal(ours.cluster_centers_, theirs.cluster_centers_)
    np.testing.assert_array_equal(ours.labels_.blocks[1].compute().get(), theirs.labels_[120:240])
    states = as_input(rows).open("auto", None, ON_HOST).beside(ours.labels_)
    assert states.summarise(lambda _, share: int(share.sum()), int.__add__) == theirs.labels_.sum()


def test_sampled_seeding_and_a_deep_merge_tree_change_nothing():
    many = np.random.default_rng(0).normal(size=(9000, 2))
    assert_same_fit(fit(da.from_array(many, (130, 2))), fit(many))


def test_summaries_are_merged_in_the_order_of_the_rows(kernels):
    blocks = as_input(da.from_array(X, (15, 4))).blocks(kernels)
    assert blocks.fold(lambda block: [block.first], list.__add__) == list(range(0, 300, 15))


def test_predicting_computes_nothing_until_asked():
    def unreadable(chunk):
        raise OSError("read")

    rows = da.from_array(X, (100, 4)).map_blocks(unreadable, meta=X[:0])
    labels = fit(X).predict(rows)
    with pytest.raises(OSError, match="read"):
        labels.compute()


def test_bad_input_is_named():
    bad = X.copy()
    bad[299, 2] = np.nan
    with pytest.raises(ValueError, match="NaN at row 299, column 2"):
        fit(da.from_array(bad, CHUNKS))
    with pytest.raises(ValueError, match=r"row 7 has -1\.0"):
        fit(da.from_array(X), da.from_array(np.r_[np.ones(7), -np.ones(293)], 5))
    with pytest.raises(ValueError, match="Expected 2D"):
        fit(dd.from_pandas(FRAME, 2).a)
    with pytest.raises(ValueError, match=r"shape \(99, 4\), not \(100, 4\)"):
        fit(da.from_array(X, (100, 4)).map_blocks(lambda chunk: chunk[1:]))
    with pytest.raises(ValueError, match="a block of it has float64"):
        fit(da.from_array(X).map_blocks(lambda chunk: chunk.astype(float), meta=X[:0]))
    with pytest.raises(ValueError, match=r"Ward needs all rows at once.*X\.compute"):
        as_input(da.from_array(X)).whole("Ward")


def test_saving_and_pickling_compute_the_labels(tmp_path):
    model = fit(da.from_array(X, CHUNKS))
    save(model, tmp_path / "model.npz")
    for copy in (load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model))):
        assert isinstance(copy.labels_, np.ndarray)
        np.testing.assert_array_equal(copy.labels_, fit(X).labels_)
    assert isinstance(model.labels_, da.Array)


def test_a_fit_on_a_cluster_has_the_same_bits_and_leaves_nothing_there(client):
    model = fit(dd.from_pandas(FRAME, 5), WEIGHTS)
    gc.collect()
    deadline = time.monotonic() + 60
    while any(client.has_what().values()) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert not any(client.has_what().values())
    with dask.config.set(scheduler="sync"):  # The labels need no cluster.
        assert_same_fit(model, fit(FRAME, WEIGHTS))


def test_lazy_weights_and_labels_line_up_with_the_rows_on_a_cluster(client):
    given = {"random_state": 0, "batch_size": 100, "max_iter": 1}
    inputs = (da.from_array(X, CHUNKS), da.from_array(WEIGHTS, 70)), (X, WEIGHTS)
    assert_same_fit(*(MiniBatchKMeans(3, **given).fit(x, sample_weight=w) for x, w in inputs))


def test_rows_are_read_once_and_states_stay_beside_them_on_the_workers(client, tmp_path):
    def read(chunk):
        (tmp_path / str(time.monotonic_ns())).touch()
        return chunk

    def count(block, state, total):
        return (state or 0) + 1, [(os.getpid(), state)]

    rows = da.from_array(X, (75, 4)).map_blocks(read, meta=X[:0])
    states = as_input(rows).open("cpu", None, 0).states()
    seen = [states.fold(count, list.__add__, None) for _ in range(3)]
    assert len(list(tmp_path.iterdir())) == 4
    assert os.getpid() not in {pid for pid, _ in seen[-1]}
    assert 2 in {state for _, state in seen[-1]}


def test_ending_a_worker_in_the_middle_of_a_fit_changes_nothing(client):
    ended = []

    def end_a_worker(state):
        if state.iteration == 2:
            held = client.has_what()
            worker = max(held, key=lambda address: len(held[address]))
            ended.extend(held[worker])
            os.kill(client.run(os.getpid)[worker], signal.SIGKILL)

    ours = fit(da.from_array(X, (30, 4)), WEIGHTS, callback=end_a_worker)
    assert any("state" in str(key) for key in ended)
    assert ours.n_iter_ > 2
    assert_same_fit(ours, fit(X, WEIGHTS))
