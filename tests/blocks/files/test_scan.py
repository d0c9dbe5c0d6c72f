import gc
import os
import pickle
import weakref
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from fastcluster_engine import KMeans, MiniBatchKMeans, memory, scan
from fastcluster_engine.blocks.files import npy
from fastcluster_engine.blocks.files import parquet as parquet_files
from fastcluster_engine.blocks.files import scan as scanning
from fastcluster_engine.blocks.stream import Stream
from tests.blocks.fits import assert_same_fit

CUTS = [0, 130, 130, 131, 600]


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    """Sizes at which the shards here are mapped or read, split, and joined."""
    for module in (npy, scanning):
        monkeypatch.setattr(module, "SMALL_PART", 660)
    monkeypatch.setattr(npy, "_BLOCK_BYTES", 3000)
    monkeypatch.setattr(parquet_files, "_BLOCK_VALUES", 700)
    monkeypatch.setattr(parquet_files, "_WIDE_BLOCKS", 1)


def rows(dtype="float32"):
    rng = np.random.default_rng(0)
    return (rng.normal(size=(600, 5)) + rng.integers(1, 5, size=(600, 1)) * 3).astype(dtype)


def plain(X):
    return pa.table({f"x{j}": np.ascontiguousarray(X[:, j]) for j in range(X.shape[1])})


def embeddings(X, kind=None):
    lists = pa.FixedSizeListArray.from_arrays(pa.array(X.ravel()), X.shape[1])
    ids = pa.array([f"row {i}" for i in range(len(X))], pa.string())
    return pa.table(
        {"id": ids, "vector": lists.cast(kind(lists.type.value_type)) if kind else lists}
    )


WRITERS = {
    "npy": lambda path, X: np.save(f"{path}.npy", X),
    "fortran": lambda path, X: np.save(f"{path}.npy", np.asfortranarray(X)),
    "big-endian": lambda path, X: np.save(f"{path}.npy", X.astype(X.dtype.newbyteorder(">"))),
    "columns": lambda path, X: parquet.write_table(plain(X), f"{path}.parquet", row_group_size=60),
    "fixed lists": lambda path, X: parquet.write_table(embeddings(X), f"{path}.parquet"),
    "lists": lambda path, X: parquet.write_table(embeddings(X, pa.list_), f"{path}.parquet", 200),
}


def shards(folder, X, form):
    for number, start, stop in zip((1, 2, 10, 11), CUTS, CUTS[1:], strict=False):
        WRITERS[form](folder / f"part-{number}", X[start:stop])
    return folder / "part-*"


@pytest.mark.parametrize("form", WRITERS)
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "uint8"])
def test_shards_give_their_rows_in_natural_order(tmp_path, form, dtype):
    X = rows(dtype)
    stream = scan(shards(tmp_path, X, form))
    assert (stream.shape, stream.dtype) == (X.shape, X.dtype)
    np.testing.assert_array_equal(stream.to_numpy(), X)
    numbers = np.array([599, 0, 130, 130, 131, 129, 400])
    np.testing.assert_array_equal(stream.take(numbers), X[numbers])


@pytest.mark.parametrize(
    ("form", "metric", "cache"),
    [
        ("npy", "euclidean", False),
        ("columns", "cosine", False),
        ("lists", "euclidean", True),
        ("fixed lists", "cosine", "auto"),
        ("columns", "euclidean", "auto"),
    ],
)
def test_a_fit_from_files_has_the_bits_of_the_fit_in_memory(tmp_path, backend, form, metric, cache):
    X, weights = rows(), np.random.default_rng(1).random(600)
    stream = scan(shards(tmp_path, X, form), cache=cache)
    ours, theirs = (
        KMeans(6, random_state=0, metric=metric, backend=backend).fit(data, sample_weight=weights)
        for data in (stream, X)
    )
    assert_same_fit(ours, theirs)
    for found, wanted in zip(ours.assign(stream), theirs.assign(X), strict=True):
        np.testing.assert_array_equal(found, wanted)


def test_seeding_from_sampled_candidates_does_not_depend_on_the_shards(tmp_path, monkeypatch):
    monkeypatch.setattr(npy, "_BLOCK_BYTES", 30_000)
    X = np.random.default_rng(0).normal(size=(9000, 2))
    np.save(tmp_path / "x.npy", X)
    fits = (KMeans(5, random_state=3, max_iter=2).fit(x) for x in (scan(tmp_path / "x.npy"), X))
    assert_same_fit(*fits)


def test_columns_are_chosen_by_name_or_number(tmp_path):
    X = rows()
    np.save(tmp_path / "x.npy", X)
    parquet.write_table(plain(X), tmp_path / "x.parquet")
    np.testing.assert_array_equal(scan(tmp_path / "x.npy", [3, 1]).to_numpy(), X[:, [3, 1]])
    chosen = scan(tmp_path / "x.parquet", ["x3", "x1"])
    np.testing.assert_array_equal(chosen.to_numpy(), X[:, [3, 1]])
    model = KMeans(2).fit(chosen)
    assert model.feature_names_in_.tolist() == ["x3", "x1"]
    with pytest.raises(ValueError, match="same order"):
        model.predict(scan(tmp_path / "x.parquet", ["x1", "x3"]))
    for name, column in (("x.npy", 5), ("x.npy", "x1"), ("x.parquet", "y"), ("x.parquet", 0)):
        with pytest.raises(ValueError, match=f"{name}.* no column"):
            scan(tmp_path / name, column)


def test_shards_may_order_and_type_their_columns_differently(tmp_path):
    parquet.write_table(pa.table({"a": [1], "b.c": [True]}), tmp_path / "0.parquet")
    parquet.write_table(pa.table({"b.c": [0.5], "a": [Decimal("2.25")]}), tmp_path / "1.parquet")
    assert scan(tmp_path).to_numpy().tolist() == [[1, 1], [2.25, 0.5]]


def test_a_saved_pandas_index_is_not_a_feature(tmp_path):
    pd.DataFrame({"a": [1.0, 2.0]}, index=pd.Index([7, 3], name="id")).to_parquet(tmp_path / "x.pq")
    assert scan(tmp_path / "x.pq").columns == ("a",)


def test_a_column_of_text_is_refused_not_dropped(tmp_path):
    parquet.write_table(pa.table({"a": [1.0], "price": ["3,5"]}), tmp_path / "x.parquet")
    with pytest.raises(ValueError, match=r"x\.parquet.*'price' is string.*columns="):
        scan(tmp_path / "x.parquet")


def test_a_folder_means_its_shards_and_a_name_need_not_be_a_pattern(tmp_path):
    (tmp_path / "_temporary").mkdir()
    for name, value in (("_temporary/0.npy", 0), ("b[1].npy", 2), ("a.npy", 1)):
        np.save(tmp_path / name, [[value]])
    (tmp_path / "notes.txt").touch()
    assert scan(tmp_path).to_numpy().tolist() == [[1], [2]]
    assert scan([tmp_path / "b[1].npy", tmp_path / "a.npy"]).to_numpy().tolist() == [[2], [1]]
    with pytest.raises(FileNotFoundError, match=r"c\*"):
        scan(tmp_path / "c*")
    with pytest.raises(ValueError, match=r"notes\.txt"):
        scan(tmp_path / "n*")


@pytest.mark.parametrize("form", ["npy", "columns", "lists"])
@pytest.mark.parametrize("kept", [0, 0.01, 0.9])
def test_a_truncated_shard_is_named(tmp_path, form, kept):
    pattern = shards(tmp_path, rows(), form)
    (last,) = tmp_path.glob("part-11.*")
    stream = scan(pattern)
    os.truncate(last, int(last.stat().st_size * kept))
    with pytest.raises(ValueError, match=f"Cannot read .*{last.name}"):
        scan(pattern)
    with pytest.raises(ValueError, match=f"{last.name} has changed"):
        KMeans(2).fit(stream)


def test_a_damaged_page_is_named(tmp_path):
    path = tmp_path / "x.parquet"
    parquet.write_table(plain(rows()), path, write_page_checksum=True)
    data = bytearray(path.read_bytes())
    data[500] ^= 1
    path.write_bytes(data)
    with pytest.raises(ValueError, match=r"Cannot read .*x\.parquet"):
        KMeans(2).fit(scan(path))


@pytest.mark.parametrize("form", ["npy", "columns", "fixed lists", "lists"])
def test_a_shard_of_another_width_is_named(tmp_path, form):
    pattern = shards(tmp_path, rows(), form)
    WRITERS[form](tmp_path / "part-12", rows()[:, :4].copy())
    with pytest.raises(ValueError, match=r"part-12\.\w+ has"):
        scan(pattern)


@pytest.mark.parametrize(("odd", "fault"), [([1.0], "1 values"), (None, "no list")])
def test_a_list_of_another_length_is_named_by_file_and_row(tmp_path, odd, fault):
    table = pa.table({"v": [[1.0, 2.0]] * 900 + [odd, [1.0, 2.0, 3.0]]})
    parquet.write_table(table, tmp_path / "x.parquet", row_group_size=500)
    with pytest.raises(ValueError, match=rf"x\.parquet: row 900 has {fault}"):
        KMeans(2).fit(scan(tmp_path / "x.parquet"))


@pytest.mark.parametrize("form", ["npy", "columns", "lists"])
def test_nan_in_the_last_block_is_named_by_row_and_column(tmp_path, backend, form):
    X = rows()
    X[598, 3] = np.nan
    with pytest.raises(ValueError, match="NaN at row 598, column 3"):
        KMeans(2, backend=backend).fit(scan(shards(tmp_path, X, form)))


@pytest.mark.parametrize("kind", [pa.int8(), pa.bool_(), pa.float32()])
def test_a_null_is_named_like_nan(tmp_path, kind):
    table = pa.table({"a": np.ones(3, "f4"), "b": pa.array([1, 0, None]).cast(kind)})
    parquet.write_table(table, tmp_path / "x.parquet")
    with pytest.raises(ValueError, match="NaN at row 2, column 1"):
        KMeans(2).fit(scan(tmp_path / "x.parquet"))
    assert np.isnan(scan(tmp_path / "x.parquet", "b").to_numpy()[2, 0])


def test_many_small_shards_make_few_blocks(tmp_path):
    for number, row in enumerate(rows()):
        np.save(tmp_path / f"{number}.npy", row[None])
    assert [len(block) for block in scan(tmp_path).blocks()] == [396, 204]
    np.testing.assert_array_equal(scan(tmp_path).to_numpy(), rows())


@pytest.mark.parametrize("array", [np.ones(3), np.ones((2, 2), complex), np.array([[None]])])
def test_a_file_that_is_no_real_matrix_is_named(tmp_path, array):
    np.save(tmp_path / "x.npy", array)
    with pytest.raises(ValueError, match=r"x\.npy"):
        scan(tmp_path / "x.npy")


@pytest.mark.parametrize("form", ["npy", "lists"])
def test_a_cached_scan_reads_its_files_once(tmp_path, form):
    X = rows()
    stream = scan(shards(tmp_path, X, form), cache=True)
    first = KMeans(3, random_state=0).fit(stream)
    for path in tmp_path.iterdir():
        os.truncate(path, 0)
    assert_same_fit(KMeans(3, random_state=0).fit(stream), first)


@pytest.mark.parametrize("form", ["npy", "lists"])
def test_a_scan_can_be_sent_to_another_process(tmp_path, form):
    stream = pickle.loads(pickle.dumps(scan(shards(tmp_path, rows(), form))))
    np.testing.assert_array_equal(stream.to_numpy(), rows())


@pytest.mark.parametrize("name", ["id", "ID", "customer_id", "userId"])
def test_an_id_is_a_feature_only_when_it_is_named(tmp_path, name):
    path = tmp_path / "rows.parquet"
    parquet.write_table(pa.table({name: [1, 2], "humid": [0.5, 0.7]}), path)
    with pytest.raises(ValueError, match=f"'{name}' looks like an id"):
        scan(path)
    assert scan(path, [name, "humid"]).shape == (2, 2)


def test_a_fit_on_many_plain_columns_has_the_bits_of_the_fit_in_memory(tmp_path, backend):
    X = np.random.default_rng(0).normal(size=(150, 37)).astype(np.float32)
    parquet.write_table(plain(X), path := tmp_path / "x.parquet")
    assert_same_fit(*(KMeans(3, random_state=0, backend=backend).fit(x) for x in (scan(path), X)))


@pytest.fixture
def reads(monkeypatch):
    """The rows that each read of a Parquet part was asked for."""
    counts, read = [], parquet_files._Reader.read
    counted = lambda self, groups, count: counts.append(count) or read(self, groups, count)  # noqa: E731
    monkeypatch.setattr(parquet_files._Reader, "read", counted)
    return counts


@pytest.mark.parametrize("estimator", [KMeans, MiniBatchKMeans])
@pytest.mark.parametrize(
    ("options", "available", "once"),
    [({}, 48_000, True), ({}, 47_999, False), ({"cache": False}, 1e9, False)],
)
def test_parquet_that_takes_a_quarter_of_the_memory_is_decoded_once_for_a_fit(
    tmp_path, monkeypatch, reads, estimator, options, available, once
):
    monkeypatch.setattr(memory, "ALWAYS_FITS", 1000)
    monkeypatch.setattr(memory, "available_memory", lambda: available)
    estimator(3, max_iter=2).fit(scan(shards(tmp_path, rows(), "lists"), **options))
    assert (sum(reads) == 600) == once


def test_decoded_rows_are_held_only_by_a_fit_and_only_until_it_ends(tmp_path, monkeypatch):
    held, to_numpy = [], Stream.to_numpy

    def noting(*given):
        held.append(weakref.ref(matrix := to_numpy(*given)))
        return matrix

    monkeypatch.setattr(Stream, "to_numpy", noting)
    stream = scan(shards(tmp_path, rows(), "lists"))
    gc.disable()
    try:
        model = KMeans(3).fit(stream)
        model.predict(stream)
        assert [matrix() for matrix in held] == [None]
    finally:
        gc.enable()
    os.truncate(tmp_path / "part-1.parquet", 9)
    with pytest.raises(ValueError, match="has changed"):
        model.fit(stream)


KEYS = [
    *(np.s_[:100], np.s_[129:132], np.s_[-50:], np.s_[7:590:13], np.s_[::599], np.s_[5:5]),
    *(np.s_[:9999], np.s_[:, :2], np.s_[200::3, [4, 0]], np.s_[::-7], np.s_[3], np.s_[-1, 2]),
    *(np.s_[100:140, 1], [599, 0, 0], [], np.array([[1, -1], [130, 2]]), np.s_[[4, 2], 1:]),
    *(np.s_[[4, 2], [0, 1]], np.arange(600) % 7 == 0),
]


@pytest.mark.parametrize("form", ["npy", "fortran", "columns", "lists"])
@pytest.mark.parametrize("cache", [False, True])
def test_a_scan_is_indexed_as_an_array_is(tmp_path, form, cache):
    stream = scan(shards(tmp_path, X := rows(), form), cache=cache)
    np.testing.assert_array_equal(list(stream), X)
    for key in KEYS:
        np.testing.assert_array_equal(np.asarray(stream[key]), X[key], strict=True)
    twice = pickle.loads(pickle.dumps(stream[10::2, 1:][5:250:3]))
    np.testing.assert_array_equal(twice[[79, 0, 20]], X[10::2, 1:][5:250:3][[79, 0, 20]])
    assert_same_fit(*(KMeans(3, random_state=0).fit(x[50:500:2]) for x in (stream, X)))
    for key in 600, [0, -601], "x1", 1.5, np.s_[:, 5], np.s_[0, 0, 0], [True]:
        with pytest.raises(IndexError):
            stream[key]


def test_a_slice_reads_only_its_own_parts_and_only_when_it_is_used(tmp_path, reads):
    sliced = scan(shards(tmp_path, rows(), "columns"))[-10:, [2, 0]]
    assert (sliced.shape, sliced.columns, reads) == ((10, 2), ("x2", "x0"), [])
    sliced.to_numpy()
    assert 10 <= sum(reads) < 300
