"""Infinite scores, tables that are too wide, and outputs that are not plain files."""

import io
import os
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fastcluster_engine import AgglomerativeClustering, load, save
from fastcluster_engine.cli import fitting
from fastcluster_engine.cli.tables import layout


def test_an_infinite_score_is_shown_and_explained(sh):
    sh.write("t.csv", "x,y,group\n0,0,a\n1,1,a\n0,1,b\n1,0,b\n")
    ran = sh.ok("evaluate t.csv --labels group --report r.html")
    assert "Davies-Bouldin inf " in " ".join(ran.out.split())
    assert "same mean" in ran.err
    assert ">inf<" in Path("r.html").read_text()
    facts = sh.json("evaluate t.csv --labels group")
    assert facts["scores"]["davies_bouldin"] is None
    assert any("Davies-Bouldin is infinite" in note for note in facts["notes"])


@pytest.mark.parametrize(("name", "separator"), [("t.csv", ","), ("t.tsv", "\t"), ("t.txt", " ")])
def test_a_million_columns_are_refused(sh, name, separator):
    sh.write(name, "A title\n" + (separator.join("1" * 10**6) + "\n") * 3)
    assert "1,000,000 columns, and a table can have at most 100,000" in sh.error(
        f"kmeans {name} -k 2"
    )


def test_the_limit_counts_columns_and_not_separators(sh, people, monkeypatch):
    monkeypatch.setattr(layout, "_MOST_COLUMNS", 5)
    assert "6 columns" in sh.error("kmeans people.parquet -k 2")
    sh.write("t.csv", 'x,note\n1.5,"a,b,c,d,e,f,g"\n2.5,h\n7.5,i\n')
    sh.ok("kmeans t.csv -k 2")


def test_each_output_can_be_a_pipe_and_gets_one_file(sh, people, monkeypatch):
    monkeypatch.setattr(fitting, "CHECKPOINT_SECONDS", 0.0)
    names = "o.parquet", "c.csv", "r.html", "m.npz"
    for name in names:
        os.mkfifo(name)
    held = [os.open(name, os.O_RDWR) for name in names]  # So that no open waits, even on a failure.
    with ThreadPoolExecutor(4) as readers:
        files = [open(name, "rb") for name in names]  # noqa: SIM115
        reads = [readers.submit(file.read) for file in files]
        try:
            sh.ok(
                "kmeans people.csv -k 3 -o o.parquet --centers c.csv --report r.html --save m.npz"
            )
        finally:
            for descriptor in held:
                os.close(descriptor)
    for file in files:
        file.close()
    labels, centres, page, model = (read.result() for read in reads)
    assert len(pd.read_parquet(io.BytesIO(labels))) == 300
    assert centres.count(b"\n") == 4
    assert b"</html>" in page
    assert model.count(b"fastcluster-engine model") == 1
    Path("copy").write_bytes(model)
    assert load("copy").model.n_clusters == 3
    assert all(Path(name).is_fifo() for name in names)


def test_outputs_can_share_a_null_device(sh, people):
    try:
        os.mknod("null", stat.S_IFCHR | 0o666, os.stat(os.devnull).st_rdev)
        Path("null").write_bytes(b"")
    except PermissionError:
        pytest.skip("needs the right to make devices")
    sh.ok("kmeans people.csv -k 3 -o null --centers null --report null --save null")
    assert "cannot write" in sh.error("kmeans people.csv -k 3 --save missing/../null")
    assert Path("null").is_char_device()


def test_distances_are_standardised_as_the_saved_hierarchy_was(sh, people):
    rows = np.load("people.npy")
    save(model := AgglomerativeClustering(3, metric="seuclidean", linkage="average").fit(rows), "m")
    sh.ok("predict m people.npy -o o.csv")
    means = pd.DataFrame(rows).groupby(model.labels_).transform("mean")
    expected = np.linalg.norm((rows - means) / rows.std(axis=0, ddof=1), axis=1)
    np.testing.assert_allclose(pd.read_csv("o.csv")["distance"], expected)


def test_noise_is_left_out_when_pandas_wrote_the_labels_as_floats(sh):
    labels = [0, 0, 1, 1, -1, -1, None]
    pd.DataFrame({"x": [0.5, 1.5, 8.5, 9.5, -70, 90, 3], "found": labels}).to_csv("t.csv")
    assert sh.json("evaluate t.csv --labels found --columns x")["k"] == 2
