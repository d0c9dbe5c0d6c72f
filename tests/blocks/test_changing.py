"""Sources that give other rows, or another order, on each pass."""

import os
import threading
import time

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from fastcluster_engine import (
    PCA,
    BisectingKMeans,
    GaussianMixture,
    KMeans,
    MiniBatchKMeans,
    metrics,
    scan,
)
from fastcluster_engine.blocks.files import lease, npy
from fastcluster_engine.blocks.files import scan as scanning
from fastcluster_engine.blocks.inputs import as_input
from tests.blocks.fits import assert_same_fit

RNG = np.random.default_rng(0)
KINDS = RNG.integers(4, size=1200)
X = RNG.normal(size=(1200, 2)) + 3 * KINDS[:, None]
TABLE = pd.DataFrame(RNG.random((1200, 8)), columns=list("cdefghij")).assign(
    a=X[:, 0], b=X[:, 1], kind=KINDS, key=RNG.integers(40, size=1200)
)
COLUMNS = ["a", "b"]


def out_of_turn(partition):
    """Holds a thread back, so that partitions reach a shuffle in another order each time."""
    time.sleep(np.random.default_rng().choice([0, 0.004]))
    return partition


FRAMES = {
    "filter": lambda frame: frame[frame.c > 0.3],
    "set_index": lambda frame: frame.map_partitions(out_of_turn).set_index("key"),
    "sort_values": lambda frame: frame[frame.c > 0.3].sort_values("key"),
    "merge": lambda frame: frame.merge(
        dd.from_pandas(pd.DataFrame({"key": range(40), "z": 1}), 2), on="key", broadcast=False
    ),
}


@pytest.fixture(params=FRAMES)
def frame(request, tmp_path):
    dd.from_pandas(TABLE, 4).to_parquet(tmp_path)
    with dask.config.set(num_workers=4):
        yield FRAMES[request.param](dd.read_parquet(tmp_path))


def fit(rows, weights=None, **given):
    return KMeans(4, init=X[:4], max_iter=3, **given).fit(rows, sample_weight=weights)


def test_a_shuffled_frame_and_its_weights_fit_as_in_memory(frame):
    whole, ours = frame.compute(), fit(frame[COLUMNS], frame.d)
    theirs = fit(whole[COLUMNS], whole.d)
    np.testing.assert_array_equal(ours.cluster_centers_, theirs.cluster_centers_)
    assert ours.inertia_ == pytest.approx(theirs.inertia_, rel=1e-12)
    assert metrics.adjusted_rand_score(frame.kind, ours.labels_) == pytest.approx(
        metrics.adjusted_rand_score(whole.kind, theirs.labels_)
    )
    assert metrics.davies_bouldin_score(frame[COLUMNS], frame.kind) == pytest.approx(
        metrics.davies_bouldin_score(whole[COLUMNS], whole.kind)
    )


def test_a_frame_takes_each_label_on_its_own_row(frame):
    model = fit(frame[COLUMNS])
    labelled = frame.assign(fitted=model.labels_, predicted=model.predict(frame[COLUMNS] + 0))
    labelled["distance"] = model.assign(frame[COLUMNS])[1]
    for rows in (
        labelled.compute(),
        labelled[[*COLUMNS, "fitted", "predicted", "distance"]].compute(),
    ):
        assert len(rows) == len(model.labels_)
        labels, distances = model.assign(rows[COLUMNS])
        np.testing.assert_array_equal(rows.fitted, labels)
        np.testing.assert_array_equal(rows.predicted, labels)
        np.testing.assert_array_equal(rows.distance, distances)


def test_labels_go_by_position_on_an_unrelated_frame():
    labels, wanted = fit(dd.from_pandas(TABLE[COLUMNS], 3)).labels_, fit(X).labels_
    other = dd.from_pandas(TABLE[["key"]], 3).assign(cluster=labels).compute()
    np.testing.assert_array_equal(other.cluster, wanted)
    np.testing.assert_array_equal(TABLE.assign(cluster=labels).cluster, wanted)


def test_an_array_from_a_shuffled_frame_fits_as_in_memory():
    rows = FRAMES["set_index"](dd.from_pandas(TABLE, 4))[COLUMNS].to_dask_array()
    with dask.config.set(num_workers=4):
        np.testing.assert_array_equal(fit(rows).cluster_centers_, fit(X).cluster_centers_)


@pytest.mark.parametrize(
    "model",
    [
        KMeans(4),
        MiniBatchKMeans(4),
        BisectingKMeans(4),
        GaussianMixture(4),
        PCA(2, svd_solver="full"),
    ],
    ids=lambda model: type(model).__name__,
)
@pytest.mark.parametrize("change", ["permutation", "normal"])
def test_dask_blocks_that_differ_on_each_pass_are_refused(model, change):
    def anew(chunk):
        return getattr(np.random.default_rng(), change)(chunk)

    with pytest.raises(ValueError, match=r"X changed while it was read.*persist"):
        model.fit(da.from_array(X, (400, 2)).map_blocks(anew, meta=X[:0]))


def test_dask_weights_that_differ_on_each_pass_are_refused():
    weights = da.ones(1200, chunks=400).map_blocks(
        lambda chunk: np.random.default_rng().random(len(chunk)), meta=X[:0, 0]
    )
    with pytest.raises(ValueError, match="X changed while it was read"):
        fit(da.from_array(X, (400, 2)), weights)


def write(path, rows):
    if path.suffix == ".parquet":
        parquet.write_table(pa.table(dict(zip(COLUMNS, rows.T, strict=True))), path)
    else:
        np.save(path, rows)


def overwrite(path):
    write(path, X[::-1] * 1000)


def overwrite_and_backdate(path):
    before = path.stat()
    overwrite(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def rename_over(path):
    before, other = path.stat(), path.with_stem("other")
    overwrite(other)
    os.utime(other, ns=(before.st_atime_ns, before.st_mtime_ns))
    other.replace(path)


def truncate(path):
    os.truncate(path, 200)


@pytest.fixture(params=["one block", "mapped", "read"])
def blocks(request, monkeypatch):
    if request.param != "one block":
        for module in npy, scanning:
            monkeypatch.setattr(module, "SMALL_PART", 100)
        monkeypatch.setattr(npy, "_BLOCK_BYTES", 5000)
    if request.param == "read":
        monkeypatch.setattr(npy, "leased_map", lambda *_: None)


@pytest.mark.parametrize("name", ["rows.npy", "rows.parquet"])
@pytest.mark.parametrize("change", [overwrite, overwrite_and_backdate, rename_over, truncate])
def test_a_file_that_changes_between_iterations_is_refused(tmp_path, blocks, name, change):
    write(path := tmp_path / name, X)
    time.sleep(0.011)  # A tick of the file system's clock.
    with pytest.raises(ValueError, match=f"{name} has changed"):
        fit(scan(path), callback=lambda state: change(path))


@pytest.mark.parametrize("order", "CF")
def test_a_file_cut_short_while_its_block_is_in_use_is_refused(tmp_path, blocks, order):
    np.save(path := tmp_path / "rows.npy", np.asarray(X, order=order))
    rows, writer = (
        as_input(scan(path)).open("cpu", 1, 0),
        threading.Thread(None, truncate, args=[path]),
    )

    def first_value(block):
        if writer.ident is None:
            writer.start()
            writer.join(0.05)
        return [block.kernels.take(block.rows, np.arange(block.rows.shape[0]))]

    try:
        np.testing.assert_array_equal(np.vstack(rows.fold(first_value, list.__add__)), X)
    except ValueError as error:
        assert "has changed" in str(error)  # noqa: PT017 - the writer may or may not get in first.
    writer.join()
    with pytest.raises(ValueError, match="has changed"):
        rows.fold(first_value, list.__add__)


def test_a_failed_fit_keeps_no_writer_waiting(tmp_path, blocks):
    np.save(path := tmp_path / "rows.npy", np.where(X > 10, np.nan, X))
    with pytest.raises(ValueError, match="NaN") as held:
        fit(scan(path))
    os.close(os.open(path, os.O_WRONLY | getattr(os, "O_NONBLOCK", 0)))
    assert held.traceback


@pytest.mark.parametrize("order", "CF")
def test_a_file_that_is_open_for_writing_is_read_and_not_mapped(tmp_path, blocks, order):
    np.save(path := tmp_path / "rows.npy", np.asarray(X, order=order))
    with open(path, "r+b"):
        assert lease.leased_map(str(path), 0, 100, False) is None
        assert_same_fit(*(KMeans(4, random_state=0).fit(rows) for rows in (scan(path), X)))
        np.testing.assert_array_equal(scan(path).take(np.array([700])), X[[700]])


@pytest.mark.parametrize("closed", [False, True])
def test_writes_through_a_map_that_was_open_before_the_scan_are_refused(
    tmp_path, monkeypatch, closed
):
    monkeypatch.setattr(npy, "_BLOCK_BYTES", 5000)
    for module in npy, scanning:
        monkeypatch.setattr(module, "SMALL_PART", 100)
    writers = [np.lib.format.open_memmap(path := tmp_path / "rows.npy", "w+", X.dtype, X.shape)]
    writers[0][:] = X

    def rewrite(state):
        for rows in writers:
            rows[:] = X[::-1]
        if closed:
            writers.clear()

    with pytest.raises(ValueError, match="changed"):
        fit(scan(path), callback=rewrite)


@pytest.mark.parametrize(
    "step",
    [lambda f: f.rename(columns={"c": "C"}), lambda f: f.reset_index(), lambda f: f[COLUMNS]],
)
def test_labels_follow_their_rows_through_a_step_that_keeps_them(frame, step):
    model = fit(TABLE[COLUMNS])
    rows = step(frame).assign(cluster=model.predict(frame[COLUMNS])).compute()
    np.testing.assert_array_equal(rows.cluster, model.predict(rows[COLUMNS]))


def test_labels_of_a_shuffled_frame_are_never_placed_by_position():
    labels = fit(FRAMES["set_index"](dd.from_pandas(TABLE, 4))[COLUMNS]).labels_
    with pytest.raises(ValueError, match="no fixed positions"):
        dd.from_pandas(TABLE, 4).assign(cluster=labels)


def test_arrays_of_a_shuffled_frame_line_up_or_are_refused(tmp_path):
    dd.from_pandas(TABLE, 6).to_parquet(tmp_path)
    wanted, frame = fit(X, TABLE.d).inertia_, dd.from_pandas(TABLE, 4).set_index("key")
    assert fit(frame[COLUMNS].values, frame.d.values).inertia_ == pytest.approx(wanted)
    frame = dd.read_parquet(tmp_path).set_index("key").repartition(npartitions=2)
    with pytest.raises(ValueError, match="X and sample_weight were shuffled apart"):
        fit(frame[COLUMNS], frame.d.values)
    with pytest.raises(ValueError, match="X and labels were shuffled apart"):
        metrics.davies_bouldin_score(frame[COLUMNS], frame.kind.values)
