"""Every format ends in the same table: JSON lines, Feather, zip, pipes and partitioned folders."""

import gc
import gzip
import io
import os
import sys
import tempfile
import threading
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import feather, parquet

from fastcluster_engine import scan
from fastcluster_engine.cli.tables import json_lines
from fastcluster_engine.cli.tables.partitions import partitions_of

FIT = "-k 3 --standardize --backend reference"


def write_lines(frame, name):
    frame.to_json(name, orient="records", lines=True)


def write_polars(frame, name, method="write_ipc"):
    typed = pl.from_pandas(frame).with_columns(pl.col("region").cast(pl.Categorical))
    getattr(typed, method)(name)


def write_mac_zip(frame, name):
    with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("export/", "")
        archive.writestr("export/t.csv", frame.to_csv(index=False))
        archive.writestr("__MACOSX/export/._t.csv", b"\x00\x05\x16\x07")


WRITERS = {
    "t.xlsx": lambda frame, name: frame.to_excel(name, index=False),
    "t.jsonl": write_lines,
    "t.ndjson.gz": write_lines,
    "t.feather": lambda frame, name: frame.to_feather(name, chunksize=70),
    "polars.arrow": write_polars,
    "stream.arrow": lambda frame, name: write_polars(frame, name, "write_ipc_stream"),
    "t.csv.gz": lambda frame, name: frame.to_csv(name, index=False),
    "t.csv.zip": lambda frame, name: frame.to_csv(name, index=False),
    "mac.zip": write_mac_zip,
}


@pytest.fixture
def pipe_in(monkeypatch):
    def feed(name):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(Path(name).read_bytes())))

    return feed


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("memory", ["1G", "1K"])
def test_every_format_gives_the_output_of_the_csv_file(sh, people, name, memory):
    WRITERS[name](people, name)
    options = f"{FIT} --keep customer_id,region --truth group --memory {memory}"
    clean, found = (sh.json(f"kmeans {n} {options} -o {n}.csv") for n in ("people.csv", name))
    assert (found["columns"], found["left_out"]) == (["age", "income", "visits"], clean["left_out"])
    ours, theirs = (pd.read_csv(f"{n}.csv", converters={0: str}) for n in (name, "people.csv"))
    pd.testing.assert_frame_equal(ours, theirs, rtol=1e-12)


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("share", [0, 0.5])
def test_a_truncated_file_is_refused_by_name(sh, people, name, share):
    WRITERS[name](people, name)
    os.truncate(name, int(os.path.getsize(name) * share))
    assert name in sh.error(f"kmeans {name} {FIT}")


@pytest.mark.parametrize("name", ["t.jsonl", "t.feather"])
def test_a_column_of_lists_is_an_embedding(sh, name):
    frame = pd.DataFrame({"id": ["a", "b", "c"], "n": 1, "vector": [[0, 1], [0, 3], [9, 8.5]]})
    WRITERS[name](frame, name)
    sh.ok(f"kmeans {name} -k 2 --centers c.npy --backend reference")
    assert sorted(np.load("c.npy").tolist()) == [[0, 2], [9, 8.5]]
    WRITERS[name](frame.assign(vector=[[0, 1], [0, 3], [9.5]]), name)
    assert f"of {name} has 1 values in 'vector', not 2" in sh.error(f"kmeans {name} -k 2")


@pytest.mark.parametrize("name", ["t.parquet", "t.feather"])
@pytest.mark.parametrize("kind", [pa.string_view(), pa.binary_view()], ids=str)
def test_a_column_of_views_may_have_empty_cells(sh, name, kind):
    table = pa.table({"x": [0.5, 1.5, 9.5], "note": pa.array(["a", None, "b"], kind)})
    try:
        (parquet.write_table if name == "t.parquet" else feather.write_feather)(table, name)
    except pa.ArrowNotImplementedError:
        pytest.skip("This Arrow writes no views to Parquet.")
    sh.ok(f"kmeans {name} -k 2 --keep note -o l.csv --backend reference")
    notes = ["a", "", "b"] if kind == pa.string_view() else ["61", "", "62"]
    assert [row[0] for row in sh.cells("l.csv")] == ["note", *notes]


def test_json_keeps_dates_as_written_and_takes_types_from_its_last_line_too(sh, monkeypatch):
    monkeypatch.setattr(json_lines, "_BLOCK_BYTES", 200)
    line = '{"x": 1, "day": "2024-01-31", "id": 9007199254740993}\n'
    sh.write("t.jsonl", line * 30 + '{"late": "a", "x": 0.5}\n')
    sh.ok("kmeans t.jsonl -k 1 --keep all -o l.csv --backend reference")
    header, first, *_, last = (row[:4] for row in sh.cells("l.csv"))
    assert header == ["x", "day", "id", "late"]
    assert (first, last) == (["1", "2024-01-31", "9007199254740993", ""], ["0.5", "", "", "a"])


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('{"size": "n/a"}', "has text in 'size', where others have a number"),
        ('{"size": 1', "is not JSON"),
        ('{"name": NaN}', "is not JSON: write null in place of NaN"),
        ("[1]", "is not an object"),
    ],
)
def test_a_bad_line_of_json_is_named(sh, line, words):
    sh.write("t.jsonl", f'{{"size": 1, "name": "a"}}\n\n{line}\n')
    assert f"t.jsonl: line 3 {words}" in sh.error("kmeans t.jsonl -k 1")


def test_a_zip_of_several_files_is_refused_with_their_names(sh):
    with zipfile.ZipFile("t.csv.zip", "w") as archive:
        for name in "train.csv", "test.csv":
            archive.writestr(name, "x\n1\n")
    assert "holds 2 files, 'train.csv', 'test.csv'" in sh.error("kmeans t.csv.zip -k 1")


def test_standard_input_serves_fit_predict_and_evaluate(sh, people, pipe_in, monkeypatch):
    os.mkdir("temporary")
    monkeypatch.setattr(tempfile, "tempdir", os.path.abspath("temporary"))
    expected = sh.ok(f"kmeans people.csv {FIT} -o - --save m.npz").out
    for line in f"kmeans - {FIT}", "predict m.npz - --backend reference":
        pipe_in("people.csv")
        assert sh.ok(f"{line} -o -").out == expected
    pipe_in("people.csv")
    facts = sh.json("evaluate - --labels group --backend reference")
    assert (facts["data"], facts["rows"]) == ("standard input", 300)
    gc.collect()
    assert os.listdir("temporary") == []


def test_a_bad_cell_on_standard_input_is_named_by_its_line(sh, pipe_in):
    sh.write("t.csv", "Title\n\nx,y\n1,2\n3,oops\n5,6\n7,9\n")
    pipe_in("t.csv")
    assert "row 2 (line 5) of standard input has 'oops'" in sh.error("kmeans - -k 2")
    assert "standard input is empty" in sh.error("kmeans - -k 2")


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX's pipes")
def test_a_named_pipe_is_read_as_text(sh):
    os.mkfifo("pipe")
    threading.Thread(target=sh.write, args=("pipe", "x\n1\n4\n"), daemon=True).start()
    assert sh.json("kmeans pipe -k 1 --backend reference")["means"] == {"x": 2.5}


@pytest.mark.parametrize(
    ("name", "option"),
    [("people.csv", "--sheet a"), ("t.xlsx", "--encoding cp1252"), ("t.jsonl", "--skip-rows 1")],
)
def test_an_option_of_another_format_gets_a_warning(sh, people, name, option):
    WRITERS.get(name, lambda *_: None)(people, name)
    said = sh.ok(f"kmeans {name} {FIT} {option}").err
    assert f"{option.split()[0]} has no effect on {name}" in said


def test_a_folder_means_its_other_formats_only_if_it_has_no_csv(sh):
    os.mkdir("d")
    Path("d/a.jsonl.gz").write_bytes(gzip.compress(b'{"x": 1}\n'))
    sh.write("d/~$open.xlsx", "")
    assert sh.json("kmeans d -k 1 --backend reference")["means"] == {"x": 1}
    sh.write("d/b.csv", "x\n5\n")
    assert sh.json("kmeans d -k 1 --backend reference")["means"] == {"x": 5}


@pytest.fixture
def sales(sh):
    table = pa.table(
        {
            "x": [0.5, 1.5, 10.5, 11.5],
            "year": [2023, 2023, 2024, 2024],
            "shop": ["007", "012", "007", "012"],
            "town": ["a/b=c", "São Paulo", None, "São Paulo"],
        }
    )
    parquet.write_to_dataset(table, "run=1/sales", partition_cols=["year", "shop", "town"])
    for name in "_SUCCESS", "year=2023/.part-0.parquet.crc":
        sh.write(f"run=1/sales/{name}", "")
    return table


@pytest.mark.parametrize("data", ["run=1/sales", "'run=1/sales/**/*.parquet'"])
@pytest.mark.parametrize("memory", ["1G", "1"])
def test_partition_columns_are_columns(sh, sales, data, memory):
    line = f"kmeans {data} -k 2 --backend reference --memory {memory}"
    assert sh.json(f"{line} --keep all -o l.parquet")["left_out"].keys() >= {"year", "shop"}
    assert sh.json(f"{line} --columns x,year")["means"] == {"x": 6, "year": 2023.5}
    assert parquet.read_table("l.parquet").select(range(4)).equals(sales)
    facts = sh.json(f"{line} --truth year --categorical shop --keep town -o l.csv")
    assert (facts["columns"], facts["categories"]) == (["x", "shop"], {"shop": ["007", "012"]})
    assert [row[0] for row in sh.cells("l.csv")] == ["town", "a/b=c", "São Paulo", "", "São Paulo"]


def test_a_partition_column_that_the_files_also_hold_is_one_column(sh):
    pl.DataFrame({"year": [1, 3], "x": [0.5, 2.5]}).write_parquet("d", partition_by="year")
    assert sh.json("kmeans d -k 1 --backend reference")["means"] == {"year": 2, "x": 1.5}


def test_what_a_column_holds_is_not_judged_by_the_first_partition_alone(sh):
    table = pa.table({"room_no": [4, 2, 4, 4], "day": ["a", "a", "b", "b"]})
    parquet.write_to_dataset(table, "d", partition_cols=["day"])
    assert sh.json("kmeans d -k 1 --backend reference")["means"] == {"room_no": 3.5}


def test_partitioned_text_has_the_columns_too(sh):
    for dose in 20, 22:
        os.makedirs(f"d/dose={dose}")
        sh.write(f"d/dose={dose}/t.csv", "x\n1\n2\n6\n")
    assert sh.json("kmeans d -k 1 --backend reference")["means"] == {"x": 3, "dose": 21}


def test_scan_and_a_model_without_names_pass_over_partition_columns(sh, sales):
    np.save("x.npy", scan("run=1/sales").to_numpy())
    assert np.load("x.npy").tolist() == [[0.5], [1.5], [10.5], [11.5]]
    sh.ok("kmeans x.npy -k 2 --save m.npz -o fit.npy --backend reference")
    sh.ok("predict m.npz run=1/sales -o new.npy --backend reference")
    assert np.load("new.npy").tolist() == np.load("fit.npy").tolist()


@pytest.mark.parametrize(
    ("written", "values"),
    [
        (["-3", "__HIVE_DEFAULT_PARTITION__"], [-3, None]),
        (["1", "2.5"], [1.0, 2.5]),
        (["01", "12"], ["01", "12"]),
        (["1", "9" * 19], ["1", "9" * 19]),
        (["a+b", "10%3A30"], ["a+b", "10:30"]),
    ],
)
def test_a_partition_is_a_number_only_where_nothing_is_lost(written, values):
    found = partitions_of([f"d/k={each}/t.parquet" for each in written], ["d"])
    assert found["k"].equals(pa.array(values))
