"""What is written: users' text stays text, and no file is lost."""

import datetime
import decimal
import os
import re
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from fastcluster_engine.cli import outputs, report

CELLS = ["=1+1", "@home", "-2+3", "+49 30 1", "-5", "-", 'a "b", c', "two\nlines"]


@pytest.fixture
def risky(sh):
    frame = pd.DataFrame({"=name": CELLS, "x": np.arange(len(CELLS)) * -1.5})
    frame.to_csv("t.csv", index=False)


def test_formulas_get_an_apostrophe_in_csv_and_a_note_says_so(sh, risky):
    assert "formula" in sh.ok("kmeans t.csv -k 2 --keep all -o l.csv").err
    names, numbers, *_ = zip(*sh.cells("l.csv"), strict=True)
    assert list(names) == [f"'{cell}" for cell in ["=name", *CELLS[:4]]] + CELLS[4:]
    assert numbers[2] == "-1.5"


def test_parquet_keeps_text_as_it_is_and_features_as_numbers(sh, risky):
    sh.ok("kmeans t.csv -k 2 --keep all -o l.parquet")
    result = parquet.read_table("l.parquet")
    assert (result["=name"].to_pylist(), result["x"][1].as_py()) == (CELLS, -1.5)


def test_every_type_of_parquet_column_can_be_kept_in_csv(sh):
    kept = {
        "id": [2**63 - 1],
        "day": [datetime.date(2024, 1, 31)],
        "flag": [False],
        "blob": [b"\x00\xff"],
        "tags": [["a"]],
        "kind": pa.array(["k"]).dictionary_encode(),
        "price": [decimal.Decimal("1.10")],
        "cluster": ["old"],
    }
    parquet.write_table(pa.table(kept), "t.parquet")
    sh.ok("kmeans t.parquet -k 1 --keep all -o l.csv")
    assert sh.cells("l.csv") == [
        [*list(kept)[:-1], "input_cluster", "cluster", "distance"],
        [str(2**63 - 1), "2024-01-31", "false", "00ff", "['a']", "k", "1.10", "old", "0", "0"],
    ]


def test_results_stay_beside_their_rows_across_batches(sh, monkeypatch):
    monkeypatch.setattr(outputs, "_ROWS_AT_ONCE", 3)
    X = np.arange(20.0)[:, None] ** 2
    X[[0, 6, 7, 8, 19]] = np.nan
    np.save("t.npy", X)
    sh.ok("pca t.npy --missing drop -o s.tsv --backend reference")
    scores = pd.read_csv("s.tsv", skip_blank_lines=False)
    np.testing.assert_allclose(scores, X - np.nanmean(X))


def test_a_dash_sends_the_table_to_stdout_and_the_summary_to_stderr(sh, people):
    ran = sh.ok("kmeans people.csv -k 3 -o -")
    assert (ran.out.splitlines()[0], len(ran.out.splitlines())) == (
        "customer_id,cluster,distance",
        301,
    )
    assert "3 clusters of 300 rows" in ran.err


@pytest.mark.parametrize(
    "options",
    ["-o people.csv", "--save link.csv", "--report ./people.csv", "-o a.csv --centers a.csv"],
)
def test_no_file_of_the_run_is_overwritten(sh, people, options):
    os.symlink("people.csv", "link.csv")
    assert "would overwrite" in sh.error(f"kmeans people.csv -k 2 {options}")


def test_a_late_failure_replaces_no_file(sh, people, monkeypatch):
    def full_disk(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(report, "report", full_disk)
    sh.write("l.csv", "precious")
    before = sorted(os.listdir())
    sh.error("kmeans people.csv -k 2 --standardize -o l.csv --centers c.csv --report r.html")
    assert (Path("l.csv").read_text(), sorted(os.listdir())) == ("precious", before)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], []
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text.append(data)


def test_names_stay_text_in_the_report_and_the_terminal(sh):
    names = ["<script>go()</script>", "[bold]$title\x1b[2J"]
    frame = pd.DataFrame(np.arange(12.0).reshape(6, 2) ** 2, columns=names)
    frame.assign(group=["<img src=x>", "&amp;"] * 3).to_parquet("t.parquet")
    ran = sh.ok("evaluate t.parquet --labels group --report r.html")
    assert "[bold]$title\\x1b[2J" in ran.out
    assert "\x1b" not in ran.out + ran.err
    page = Page("r.html")
    assert not {"script", "img"} & set(page.tags)
    assert {*names, "<img src=x>", "&amp;"} <= set(page.text)


@pytest.mark.parametrize("command", ["kmeans -k", "gmm -k", "hierarchy -k", "pca -n"])
def test_many_clusters_or_components_are_cut_short_except_in_json(sh, command):
    np.save("t.npy", np.random.default_rng(0).random((200, 30)))
    line = f"{command} 25 t.npy --report r.html --save m.npz --backend reference"
    table = sh.ok(f"{line} -o l.npy").out.split("\n\n")[1]
    assert len(table.splitlines()) == (22 if "pca" in command else 23)  # A line has the rest.
    facts = sh.json("predict m.npz t.npy --report r.html --backend reference")
    assert len(facts.get("clusters") or facts["components"]) == 25


@pytest.mark.parametrize(
    ("command", "titles"),
    [
        ("kmeans -k 3", {"Cluster sizes", "Convergence"}),
        ("kmeans -k 1 --columns age", {"The rows"}),
        ("gmm -k 3", {"Convergence", "mean log-likelihood"}),
        ("choose-k --max-k 4", {"Scree plot", "The score, which chose k"}),
        ("pca", {"Scree plot", "% of the variance"}),
        ("dbscan --eps 0.3", {"Cluster sizes", "% of the rows"}),
        ("hdbscan", {"Cluster sizes"}),
        ("spectral -k 3", {"Cluster sizes"}),
        ("hierarchy -k 3", {"The top of the tree"}),
        ("hierarchy -k 40 --method diameter", {"The top of the tree"}),
    ],
)
def test_the_report_is_self_contained_and_has_the_models_charts(sh, people, command, titles):
    sh.ok(f"{command} people.csv --standardize --report r.html --backend reference")
    page = Page("r.html")
    assert titles <= set(page.text)
    assert not [name for name, _ in page.attributes if name in ("src", "href")]
    paths = [value for name, value in page.attributes if name == "d"]
    assert not re.search("nan|inf", "".join(paths))
    assert sum(path.count("h0") for path in paths) >= len(people)
