"""Tables as people save them."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from pyarrow import csv as arrow_csv
from pyarrow import parquet

from fastcluster_engine.cli.options import Options
from fastcluster_engine.cli.tables import numbers, text
from fastcluster_engine.cli.tables.opening import open_table

CLEAN = """\
customer_id,name,signup,age,income,score
007,Ann Lee,2021-03-04,34,52000.5,0.25
008,José,2021-11-24,51,1264000.25,-0.75
009,Bo,2022-01-13,29,31000.75,0.5
010,Cy,2020-07-30,45,87000.1,-0.125
011,Di,2019-02-15,38,64000.3,0.625
"""
VALUES = [
    [34, 52000.5, 0.25],
    [51, 1264000.25, -0.75],
    [29, 31000.75, 0.5],
    [45, 87000.1, -0.125],
    [38, 64000.3, 0.625],
]
HEADER, BODY = CLEAN.split("\n", 1)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
SPELLINGS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": EUROPEAN,
    "thousands points": EUROPEAN.replace("1264000", "1.264.000").replace("52000", "52.000"),
    "thousands spaces": EUROPEAN.replace("1264000", "1\N{NO-BREAK SPACE}264\N{NO-BREAK SPACE}000"),
    "thousands commas": CLEAN.replace("1264000.25", '"1,264,000.25"'),
    "currency": CLEAN.replace("52000.5", '"$52,000.50"').replace("87000.1", "$87000.10"),
    "percent": CLEAN.replace(",0.25", ",25%"),
    "other minuses": CLEAN.replace("-0.75", "(0.75)").replace("-0.125", "\N{MINUS SIGN}0.125"),
    "byte-order mark and CRLF": "\N{BYTE ORDER MARK}" + CLEAN.replace("\n", "\r\n"),
    "blank rows": CLEAN.replace("\n009", "\n\n,,,,,\n   \n009") + ",,,,,\n\n",
    "title": "Customers, 2024\n\n" + CLEAN,
    "padded title": "Customers,,,,,\nRows,,,5,,\n,,,,,\n" + CLEAN,
    "sep line": "sep=;\n" + EUROPEAN,
    "group names": "Who,,,Numbers,,\n" + CLEAN,
    "no header": BODY,
    "no header, decimal commas": EUROPEAN.split("\n", 1)[1],
    "spaces": CLEAN.replace(",", ", "),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "line break in a cell": CLEAN.replace("Ann Lee", '"Ann\nLee, Jr"'),
    "totals": CLEAN + "Total,,,197,1498001.9,0.5\n",
    "totals with no label": CLEAN + ",,,197,1498001.9,0.5\n",
}


def read(sh, contents, options="", k=5):
    """The rows that the command saw: with a cluster for each, they are the centres."""
    sh.write("t.csv", contents)
    sh.ok(f"kmeans t.csv -k {k} --centers c.npy -o l.csv --backend reference {options}")
    return sorted(np.load("c.npy").tolist())


def columns(sh, path):
    facts = sh.json(f"kmeans {path} -k 1 --backend reference")
    return facts["columns"], facts["left_out"]


@pytest.mark.parametrize("name", SPELLINGS)
def test_every_spelling_gives_the_clean_files_numbers_and_ids(sh, name):
    assert read(sh, SPELLINGS[name]) == sorted(VALUES)
    assert [row[0] for row in sh.cells("l.csv")[-5 - ("totals" in name) :][:5]] == [
        *("007", "008", "009", "010", "011")
    ]


def test_a_totals_row_gets_a_warning_and_no_cluster(sh):
    sh.write("t.csv", SPELLINGS["totals"])
    assert (
        "row 6 (line 7) of t.csv, which holds the totals" in sh.ok("kmeans t.csv -k 2 -o l.csv").err
    )
    assert sh.cells("l.csv")[-1] == ["Total", "", ""]


def test_a_last_row_that_is_only_named_total_is_kept(sh):
    sh.write("t.csv", CLEAN.replace("Di", "Total"))
    facts = sh.json("kmeans t.csv -k 2")
    assert facts["rows_used"] == 5
    assert any("says 'Total'" in note for note in facts["notes"])


@pytest.mark.parametrize("cell", ["", "n/a", "NaN", "#DIV/0!", " - "])
def test_an_empty_cell_is_named_with_the_option_for_it(sh, cell):
    sh.write("t.csv", "Title\n\n" + CLEAN.replace("31000.75", cell))
    message = sh.error("kmeans t.csv -k 2")
    assert "row 3 (line 6) of t.csv has no value in column 'income': pass --missing" in message


def test_a_row_of_dashes_under_the_header_is_suspected_of_being_units(sh):
    sh.write("t.csv", f"{HEADER}\n,,,-,-,-\n{BODY}")
    assert "row of units" in sh.error("kmeans t.csv -k 2")


@pytest.mark.parametrize(
    ("contents", "words"),
    [
        (CLEAN.replace("31000.75", "about 5"), "row 3 (line 4) of t.csv has 'about 5' in column"),
        (CLEAN.replace("31000.75", '"31,00.7"'), "'31,00.7'"),
        (CLEAN.replace("31000.75", "$3").replace("87000.1", "€4"), "'€4'"),
        (EUROPEAN.replace("31000,75", "31000.75"), "'31000.75'"),
        (f"{HEADER}\n,,,years,USD,points\n{BODY}", "row of units"),
        (CLEAN + CLEAN, "row 6 (line 7) of t.csv has 'age'"),
        (CLEAN.replace("31000.75", "inf"), "infinite value in column 'income'"),
        (CLEAN.replace("31000.75", "31,000.75"), "line 4 of t.csv has 7 cells"),
        ('x,note\n1,"a\n2,b\n3,c"\n4,d\n5,e\n', "row 1 (line 2) of t.csv opens a quote"),
        ("a;b\n1.234;5\n2.500;6\n", "--decimal"),
        ("height\n1,5\n2,5\n3,75\n", "cannot tell whether line 1"),
        ("1.5,oops,2.5\n1,2,4\n4,5,9\n", "cannot tell whether line 1"),
        ("name,town\nAnn,Rome\nBo,Oslo\n", "no column of numbers"),
        (HEADER, "no rows"),
        ("", "empty"),
    ],
)
def test_what_cannot_be_read_rightly_is_refused_with_its_place(sh, contents, words):
    sh.write("t.csv", contents)
    assert words in sh.error("kmeans t.csv -k 2 --missing median")


@pytest.mark.parametrize(
    ("contents", "options", "values"),
    [
        ("a;b\n1.234;5\n2.500;6\n", "--decimal comma", [[1234, 5], [2500, 6]]),
        ("a;b\n1.234;5\n2.500;6\n", "--decimal point", [[1.234, 5], [2.5, 6]]),
        ("a;b\n1.234;5,5\n2.500;6\n", "", [[1234, 5.5], [2500, 6]]),
        ("height\n1,5\n2,5\n", "--separator ';'", [[1.5], [2.5]]),
        ("0,1\n0.5,7\n2.5,3\n", "", [[0.5, 7], [2.5, 3]]),
        ("country,2019,2020\nA,5,7\nB,9,3\n", "", [[5, 7], [9, 3]]),
        ("400.5,401.5\n5,7\n9,3\n", "--header", [[5, 7], [9, 3]]),
        ("0,1\n2.5,3\n", "--no-header", [[0, 1], [2.5, 3]]),
        ("1,2,3\n7,1,9\n", "", [[1, 2, 3], [7, 1, 9]]),
        ("# a,b\n5,7\n9,3\n", "", [[5, 7], [9, 3]]),
        ("a,b\nkg,m\n5,7\n9,3\n", "--skip-rows 1", [[5, 7], [9, 3]]),
        ("a,a,\n5,7,1\n9,3,0\n", "", [[5, 7, 1], [9, 3, 0]]),
    ],
)
def test_doubtful_files_are_read_by_their_evidence_or_the_options(sh, contents, options, values):
    assert read(sh, contents, options, k=2) == values


def test_another_encoding_is_refused_until_it_is_named(sh):
    for encoding in "cp1252", "utf-16":
        sh.write("t.csv", CLEAN, encoding)
        assert "--encoding" in sh.error("kmeans t.csv -k 2")
        sh.ok(f"kmeans t.csv -k 2 --encoding {encoding} --keep name -o l.csv")
        assert sh.cells("l.csv")[2][0] == "José"


def test_compressed_text_is_read(sh):
    Path("t.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    assert columns(sh, "t.csv.gz")[0] == ["age", "income", "score"]


@pytest.mark.parametrize("memory", ["1G", "1K"])
def test_late_cells_of_a_long_file_count_as_much_as_early_ones(sh, monkeypatch, memory):
    monkeypatch.setattr(text, "_BLOCK_BYTES", 2000)
    monkeypatch.setattr(text, "_BATCH_BYTES", 5000)
    lines = [f"{n % 7}.5,{n % 5 if n > 1500 else ''}\n" for n in range(2000)]
    sh.write("t.csv", "early,late\n" + "".join(lines))
    facts = sh.json(f"kmeans t.csv -k 2 --missing drop --memory {memory} --columns early,late")
    assert (facts["columns"], facts["rows_used"]) == (["early", "late"], 499)
    sh.write("t.csv", "early,late\n" + "".join(lines) + "1.5,x\n")
    assert "row 2001 (line 2002)" in sh.error(f"kmeans t.csv -k 2 --missing drop --memory {memory}")


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_ids_codes_dates_and_text_are_not_features(sh, suffix):
    rng, n = np.random.default_rng(0), 30
    whole = rng.permutation(1000)[:n]
    expected = {
        **dict.fromkeys(["id", "customerID", "Order No"], "id"),
        **{"zip": "code", "order_date": "date", "seen": "date", "town": "text"},
        **{"active": "true or false", "nothing": "empty"},
    }
    frame = pd.DataFrame(
        {
            **dict.fromkeys(["id", "customerID", "Order No", "zip", "paid", "phone_calls"], whole),
            **{"order_date": 20240101 + whole % 28, "seen": pd.date_range("2024", periods=n)},
            **{"town": "Rome", "active": whole > 500, "nothing": np.nan, "index": rng.random(n)},
        },
        index=whole,
    )
    getattr(frame, f"to_{suffix}")(f"t.{suffix}")
    used, left_out = columns(sh, f"t.{suffix}")
    assert used == ["paid", "phone_calls", "index"]
    assert left_out == expected | {"Unnamed: 0" if suffix == "csv" else "__index_level_0__": "id"}


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_nan_makes_no_amount_of_an_id_or_of_an_empty_column(sh, suffix):
    table = pa.table({"id": [7, np.nan, 9], "nothing": ["nan"] * 3, "x": [1, 2.5, 3]})
    (arrow_csv.write_csv if suffix == "csv" else parquet.write_table)(table, f"t.{suffix}")
    assert columns(sh, f"t.{suffix}") == (["x"], {"id": "id", "nothing": "empty"})


def test_a_first_column_that_counts_the_rows_is_an_id_whatever_its_name(sh):
    sh.write("t.csv", "".join(f"{n + 1},{n % 3}.5\n" for n in range(25)))
    assert columns(sh, "t.csv") == (["1"], {"0": "id"})


def test_features_that_may_be_something_else_get_a_warning(sh):
    rows = (f"{n * n},{44000 + n * 7 % 25},{n % 2}\n" for n in range(25))
    sh.write("t.csv", "ticket,signup,label\n" + "".join(rows))
    warnings = sh.ok("kmeans t.csv -k 2 --standardize -q").err.splitlines()
    for warning, words in zip(warnings, ["is an id", "dates", "--truth"], strict=True):
        assert words in warning


def test_amounts_with_units_are_not_left_out_in_silence(sh):
    sh.write("t.csv", "x,weight\n1,12 kg\n3,900 g\n9,15 kg\n")
    assert "'weight' is left out as text" in sh.ok("kmeans t.csv -k 2 --quiet").err


def test_parquet_text_that_is_mostly_numbers_is_read_as_numbers(sh):
    table = pa.table({"x": [1, 2, 6], "price": ["1,200.5", "n/a", "3"]})
    parquet.write_table(table, "t.parquet")
    assert "row 1 (counted from 0)" in sh.error("kmeans t.parquet -k 1")
    assert sh.json("kmeans t.parquet -k 1 --missing drop")["means"] == {"x": 3.5, "price": 601.75}


def test_a_column_that_is_empty_in_only_some_shards_is_a_feature(sh):
    nothing = pa.nulls(2, pa.float64())
    parquet.write_table(pa.table({"a": [0.5, 1.5], "b": nothing, "c": nothing}), "1.parquet")
    parquet.write_table(pa.table({"a": nothing, "b": [0.5, 2.5], "c": nothing}), "2.parquet")
    facts = sh.json("kmeans '*.parquet' -k 1 --missing median --backend reference")
    assert (facts["means"], facts["left_out"]) == ({"a": 1, "b": 1.5}, {"c": "empty"})


def test_a_null_among_whole_numbers_in_parquet_is_an_empty_cell(sh):
    parquet.write_table(pa.table({"x": [1, None, 6], "y": [1, 2, 3]}), "t.parquet")
    assert "no value in column 'x'" in sh.error("kmeans t.parquet -k 1")


def test_shards_are_joined_in_natural_order_by_column_name(sh):
    sh.write("p-10.csv", "x,id\n9,c\n")
    sh.write("p-2.csv", "id,x\na,1\nb,2\n")
    sh.write("p-3.csv", "id,x\n")
    sh.ok("kmeans 'p-*.csv' -k 1 -o l.csv")
    assert sh.cells("l.csv")[1:] == [["a", "0", "3"], ["b", "0", "2"], ["c", "0", "5"]]
    for unlike in "id,y\nd,1\n", "id;x\nd;1,500\n":
        sh.write("p-4.csv", unlike)
        assert "p-4.csv" in sh.error("kmeans 'p-*.csv' -k 1")


@pytest.mark.parametrize("name", ["t.parquet", "t.npy", "t.xlsx"])
def test_a_file_that_is_not_what_it_should_be_is_named(sh, name):
    sh.write(name, CLEAN)
    assert name in sh.error(f"kmeans {name} -k 2")


@given(
    st.lists(st.integers(-(10**12), 10**12), min_size=1, max_size=5),
    st.sampled_from([(",", "."), (".", ","), (" ", ","), ("'", "."), ("", ",")]),
)
def test_formatted_amounts_parse_to_their_values(cents, marks):
    spelled = [f"{c / 100:,.2f}".translate({44: marks[0], 46: marks[1]}) for c in cents]
    cells = pa.array(spelled)
    assert numbers.read_each_way(cells).decimal == marks[1]
    assert numbers.parse(cells, numbers.Spelling(marks[1])).to_pylist() == [c / 100 for c in cents]


@given(st.lists(st.text("0123456789.,-e", min_size=1, max_size=6), min_size=1, max_size=3))
@example(["1.234", "5"])
@example(["1,234", "0,5"])
def test_the_quick_look_at_bare_numbers_finds_the_mark_that_the_patterns_do(spelled):
    cells = pa.array(spelled)
    assert numbers.shown_spelling(cells)[0] == numbers.read_each_way(cells).decimal


@pytest.mark.parametrize("edit", ["same size", "longer", "ragged", "not text"])
def test_text_that_changes_between_two_passes_is_refused(sh, people, monkeypatch, edit):
    header, *lines = Path("people.csv").read_bytes().splitlines(keepends=True)
    more = {"same size": b"", "longer": lines[0], "ragged": b"1,2\n", "not text": b"\xff\n"}[edit]

    def open_then_edit(*arguments):
        table = open_table(*arguments)
        Path("people.csv").write_bytes(b"".join([header, *lines[::-1], more]))
        return table

    monkeypatch.setattr("fastcluster_engine.cli.reading.open_table", open_then_edit)
    assert "people.csv has changed" in sh.error("kmeans people.csv -k 3 --memory 1K -o out.csv")
    assert not Path("out.csv").exists()


def test_text_that_changes_during_a_pass_is_refused(sh, monkeypatch):
    monkeypatch.setattr("fastcluster_engine.cli.tables.text._BLOCK_BYTES", 1000)
    monkeypatch.setattr("fastcluster_engine.cli.tables.text._BATCH_BYTES", 1)
    sh.write("t.csv", "a,b\n" + "1,2\n" * 2000)
    batches = open_table(["t.csv"], Options(memory=0)).batches(["a"])
    next(batches)
    sh.write("t.csv", "a,b\n" + "3,4\n" * 2001)
    with pytest.raises(ValueError, match="has changed"):
        next(batches)
