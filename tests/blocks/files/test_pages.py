"""Our decoder of Parquet's pages, beside the rows that were written and beside Arrow's."""

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import parquet

from fastcluster_engine import scan
from fastcluster_engine.blocks.files import parquet as parquet_files

SMALL_PAGES = {"data_page_size": 500, "write_batch_size": 100, "row_group_size": 700}
USUAL = [
    {},
    {"use_dictionary": False, "compression": "zstd"},
    {"dictionary_pagesize_limit": 300, "compression": "gzip"},  # It turns to plain part way.
    {"data_page_version": "2.0", "write_page_checksum": True},
    {"data_page_version": "2.0", "use_dictionary": False, "compression": "none"},
    {"version": "1.0", "use_compliant_nested_type": False, "compression": "brotli"},
]


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(parquet_files, "_BLOCK_VALUES", 1000)


@pytest.fixture
def without_arrow(monkeypatch):
    monkeypatch.delattr(parquet_files, "as_matrix")


def rows(dtype="float32", width=13):
    X = np.random.default_rng(0).normal(size=(1000, width)).astype(dtype)
    X[300:400] = 0  # A run of one number.
    return X


def table(X, mask=None):
    lists = pa.FixedSizeListArray.from_arrays(pa.array(X.ravel(), mask=mask), X.shape[1])
    return pa.table({"tags": [["a", "b"]] * len(X), "v": lists, "vote": np.arange(len(X))})


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("options", USUAL)
def test_usual_pages_give_the_rows_that_were_written(tmp_path, without_arrow, dtype, options):
    for X in rows(dtype), rows(dtype, 1), np.ones((3, 2), dtype):
        parquet.write_table(table(X), path := tmp_path / f"{X.shape}.pq", **SMALL_PAGES, **options)
        for threads in 1, 3:
            np.testing.assert_array_equal(scan(path).to_numpy(threads), X, strict=True)


def test_the_pages_of_polars_are_usual(tmp_path, without_arrow):
    pl.DataFrame({"v": (X := rows())}).write_parquet(tmp_path / "x.pq", data_page_size=999)
    np.testing.assert_array_equal(scan(tmp_path / "x.pq").to_numpy(), X)


@pytest.mark.parametrize(
    "options", [{"use_dictionary": False, "use_byte_stream_split": True}, {"compression": "lz4"}]
)
def test_other_pages_are_read_by_arrow(tmp_path, options):
    parquet.write_table(table(X := rows()).select(["v"]), tmp_path / "x.pq", **options)
    np.testing.assert_array_equal(scan(tmp_path / "x.pq").to_numpy(), X)


@pytest.mark.parametrize("options", USUAL)
def test_arrow_takes_over_at_a_null(tmp_path, options):
    (X := rows())[555, 4] = np.nan
    parquet.write_table(table(X, np.isnan(X.ravel())), tmp_path / "x.pq", **SMALL_PAGES, **options)
    np.testing.assert_array_equal(scan(tmp_path / "x.pq").to_numpy(), X)


def test_lists_whose_lengths_only_add_up_are_refused(tmp_path):
    parquet.write_table(pa.table({"v": [[1.0, 2], [3.0], [4.0, 5, 6]]}), tmp_path / "x.pq")
    with pytest.raises(ValueError, match="row 1 has 1 values"):
        scan(tmp_path / "x.pq").to_numpy()


@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_a_damaged_byte_gives_an_error_or_a_matrix_of_the_stated_shape(tmp_path, version):
    X, path = rows("float16")[:6], tmp_path / "x.pq"
    parquet.write_table(table(X).select(["v"]), path, compression="none", data_page_version=version)
    sound, refused = path.read_bytes(), 0
    for place in range(4, parquet.read_metadata(path).row_group(0).column(0).total_compressed_size):
        (path := tmp_path / f"{place}.pq").write_bytes(sound[:place] + b"\xff" + sound[place + 1 :])
        try:
            assert scan(path).to_numpy().shape == X.shape
        except ValueError as error:
            refused += f"Cannot read {path}" in str(error)
    assert refused > 20
