"""Workbooks in and out."""

import csv
import io
import os
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import openpyxl
import pyarrow as pa
import pytest
import xlsxwriter
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from openpyxl.utils.escape import unescape
from pyarrow import parquet

from fastcluster_engine.cli import fitting, xlsx
from fastcluster_engine.cli.options import Options
from fastcluster_engine.cli.tables import sheet
from fastcluster_engine.cli.tables.opening import open_table

HEADER = ["customer_id", "signup", "age", "income"]
BODY = [
    ["007", date(2021, 3, 4), 34, 520.125],
    ["008", datetime(2021, 11, 24, 9, 30), 51, 1264.25],
    ["009", date(2022, 1, 13), 29, 310.75],
    ["010", date(2020, 7, 30), 45, 870.1],
    ["011", date(2019, 2, 15), 38, 640.3],
]
CLEAN = [HEADER, *BODY]


def with_income(cell):
    return [*CLEAN[:3], [*BODY[2][:3], cell], *CLEAN[4:]]


SPELLINGS = {
    "clean": CLEAN,
    "titles": [["Customers"], [], ["Rows", None, 5], *CLEAN],
    "far from A1": [[], [], *([None, None, *row] for row in CLEAN)],
    "right of its title": [["Customers"], *([None, None, *row] for row in CLEAN)],
    "no header": BODY,
    "blank rows": [*CLEAN[:3], [], [" "], *CLEAN[3:]],
    "numbers as text": [[*row[:2], *map(str, row[2:])] for row in CLEAN],
    "one amount as text": with_income("$310.75"),
    "totals": [*CLEAN, ["Total", None, 197, 3605.525]],
    "totals with no label": [*CLEAN, [None, None, 197, 3605.525]],
}


def save(rows, name="t.xlsx", hidden=(), **others):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, own in {**others, "Data": rows}.items():
        page = book.create_sheet(title)
        page.sheet_state = "hidden" if title in hidden else "visible"
        for row in own:
            page.append(row)
    book.active = len(others)
    book.save(name)


def written(name):
    """Each row's values, none of which may be a formula or a link."""
    rows = list(openpyxl.load_workbook(name).active.rows)
    assert not [cell for row in rows for cell in row if cell.data_type == "f" or cell.hyperlink]
    return [[cell.value for cell in row] for row in rows]


def centres(sh, options=""):
    sh.ok(f"kmeans t.xlsx -k 5 --centers c.npy -o l.csv --backend reference {options}")
    return sorted(np.load("c.npy").tolist())


@pytest.mark.parametrize("name", SPELLINGS)
@pytest.mark.parametrize("cells_at_once", [1000, 8])
def test_every_spelling_gives_the_clean_numbers_and_ids(sh, monkeypatch, name, cells_at_once):
    monkeypatch.setattr(sheet, "_CELLS_AT_ONCE", cells_at_once)
    save(SPELLINGS[name])
    assert centres(sh) == sorted(row[2:] for row in BODY)
    assert [row[0] for row in sh.cells("l.csv")[1:6]] == [row[0] for row in BODY]


def test_formats_and_a_merged_title_change_no_value(sh):
    with xlsxwriter.Workbook("t.xlsx") as book:
        page = book.add_worksheet()
        page.merge_range("B2:C2", "Report")
        page.write_row("B3", ["share", "price"])
        page.write_column("B4", [0.05, 0.25], book.add_format({"num_format": "0%"}))
        page.write_column("C4", [-1.239, 2000], book.add_format({"num_format": "$#,##0;($#,##0)"}))
    sh.ok("kmeans t.xlsx -k 2 --centers c.npy --backend reference")
    assert sorted(np.load("c.npy").tolist()) == [[0.05, -1.239], [0.25, 2000]]


@pytest.mark.parametrize(
    ("cell", "words"),
    [("#DIV/0!", "no value"), ("n/a", "no value"), ("about 5", "'about 5'")],
)
def test_a_bad_cell_is_named_by_its_row_in_the_sheet(sh, cell, words):
    rows = with_income(cell)
    save([[], [], [None, "Title"], *([None, *row] for row in [*rows[:2], [], *rows[2:]])])
    message = sh.error("kmeans t.xlsx -k 2 --missing error")
    assert f"row 8 of sheet 'Data' of t.xlsx has {words} in column 'income'" in message


def test_a_number_is_never_read_by_the_decimal_mark_of_text(sh):
    save([["a", "b", "c"], [1.234, 1.234, "0,5"], [2.125, "n/a", "1,5"]])
    for option in "", "--decimal comma":
        facts = sh.json(f"kmeans t.xlsx -k 1 --missing median --backend reference {option}")
        assert facts["means"] == pytest.approx({"a": 1.6795, "b": 1.234, "c": 1})


def test_several_sheets_with_cells_need_a_choice(sh):
    save(CLEAN, Other=[["x"], [1], [2]])
    assert "--sheet with one of 'Other', 'Data'" in sh.error("kmeans t.xlsx -k 1")
    assert "no sheet 'Dat'" in sh.error("kmeans t.xlsx -k 1 --sheet Dat")
    assert sh.json("kmeans t.xlsx -k 1 --sheet other --backend reference")["means"] == {"x": 1.5}


def test_empty_and_hidden_sheets_are_passed_over_unless_named(sh):
    save(CLEAN, hidden=["Lookup"], Blank=[], Lookup=[["x"], [1], [2]])
    assert sh.json("kmeans t.xlsx -k 1 --backend reference")["data"] == "sheet 'Data' of t.xlsx"
    assert sh.json("kmeans t.xlsx -k 1 --sheet Lookup --backend reference")["rows"] == 2
    assert "sheet 'Blank' of t.xlsx is empty" in sh.error("kmeans t.xlsx -k 1 --sheet Blank")


def test_skipped_rows_are_counted_from_the_top_of_the_sheet(sh):
    save([[], ["a", "b"], ["kg", "m"], [1, 2], [3, 6]])
    facts = sh.json("kmeans t.xlsx -k 1 --skip-rows 2 --backend reference")
    assert facts["means"] == {"kg": 2, "m": 4}


def test_formulas_that_were_never_calculated_get_a_warning(sh):
    rows = [["x", "twice"], [1, "=A2*2"], [2, "=A3*2"]]
    save(rows, Blank=[])
    with xlsxwriter.Workbook("zeros.xlsx") as book:
        page = book.add_worksheet()
        for number, row in enumerate(rows):
            page.write_row(number, 0, row)
    for name in "t.xlsx", "zeros.xlsx":
        said = sh.ok(f"kmeans {name} -k 1 -q --backend reference").err
        assert "never calculated, the first in cell B2" in said


def test_a_long_id_stays_whole_as_text_and_gets_a_warning_as_a_number(sh):
    save([["id", "card_id", "x"], ["12345678901234567891", 12345678901234567, 1.5]])
    said = sh.ok("kmeans t.xlsx -k 1 -q -o l.csv --backend reference").err
    assert "column 'card_id' of sheet 'Data' of t.xlsx has numbers that are rounded" in said
    assert sh.cells("l.csv")[1][0] == "12345678901234567891"


def test_a_sheet_comes_back_with_its_types_and_its_labels_can_be_judged(sh):
    save(SPELLINGS["totals"])
    sh.ok("kmeans t.xlsx -k 1 --keep all -o l.xlsx --centers c.xlsx --backend reference")
    header, first, *_, last = written("l.xlsx")
    assert header == [*HEADER, "cluster", "distance"]
    assert first[:5] == ["007", datetime(2021, 3, 4), 34, 520.125, 0]
    assert last == ["Total", None, 197, 3605.525, None, None]
    assert written("c.xlsx") == [["cluster", "age", "income"], pytest.approx([0, 39.4, 721.105])]
    assert sh.json("evaluate t.xlsx --labels l.xlsx --backend reference")["rows_used"] == 5


@pytest.mark.parametrize("name", ["l.xlsx", "l.parquet"])
def test_the_label_of_totals_among_numbers_does_not_stop_the_output(sh, name):
    sh.write("t.csv", "x,y\n1.5,1\n7,2\n3,4\nTotal,7\n")
    sh.ok(f"kmeans t.csv -k 1 --keep all -o {name} --backend reference")
    assert open_table([name], Options()).column("x").to_pylist() == [1.5, 7, 3, None]


def test_written_text_stays_text(sh):
    cells = ["=1+1", "{=A1}", "007", "1e5", "https://example.com", " a ", "<r><t>&</t></r>", "a\nb"]
    text = io.StringIO()
    csv.writer(text).writerows([["=name", "x"], *([cell, 0.5] for cell in cells)])
    sh.write("t.csv", text.getvalue())
    sh.ok("kmeans t.csv -k 1 --keep all -o l.xlsx --backend reference")
    assert [row[:2] for row in written("l.xlsx")] == [["=name", "x"], *([c, 0.5] for c in cells)]


def test_what_a_sheet_would_round_or_cannot_hold_is_written_as_text(sh):
    kept = {
        "big": ([2**63 - 1], str(2**63 - 1)),
        "small": ([10**15 - 1], 10**15 - 1),
        "long": ([Decimal("1234567890.1234567")], "1234567890.1234567"),
        "price": ([Decimal("1.10")], 1.1),
        "old": ([date(1850, 1, 2)], "1850-01-02"),
        "zoned": (pa.array([datetime(2024, 1, 2, tzinfo=UTC)], pa.timestamp("s", "UTC")), None),
        "fine": (pa.array([86_400 * 10**9 + 1], pa.timestamp("ns")), datetime(1970, 1, 2)),
        "far": ([-np.inf], "-inf"),
        "flag": ([False], False),
        "tags": ([["a"]], "['a']"),
        "kind": (pa.array(["k"]).dictionary_encode(), "k"),
    }
    parquet.write_table(pa.table({name: cells for name, (cells, _) in kept.items()}), "t.parquet")
    sh.ok("kmeans t.parquet -k 1 --columns price --keep all -o l.xlsx --backend reference")
    expected = {name: value for name, (_, value) in kept.items()}
    expected |= {"zoned": "2024-01-02 00:00:00.000Z", "cluster": 0, "distance": 0}
    assert dict(zip(*written("l.xlsx"), strict=True)) == expected


def test_text_too_long_for_a_cell_is_cut_with_a_warning(sh):
    sh.write("t.csv", f"note,x\n{'a' * 32_766}\N{GRINNING FACE},1.5\n")
    said = sh.ok("kmeans t.csv -k 1 -q -o l.xlsx --backend reference").err
    assert "column 'note' is cut to the 32,767 characters" in said
    assert written("l.xlsx")[1][0] == "a" * 32_766


@pytest.mark.parametrize(
    ("shape", "option", "words"),
    [((2**20, 1), "-o", "1,048,576 rows"), ((2, 2**14), "--centers", "16,385 columns")],
)
def test_more_than_a_sheet_holds_is_refused_before_the_fit(sh, monkeypatch, shape, option, words):
    monkeypatch.setattr(fitting, "kmeans", pytest.fail)
    np.save("t.npy", np.ones(shape, np.float32))
    assert f"l.xlsx needs {words}" in sh.error(f"kmeans t.npy -k 1 {option} l.xlsx")
    assert os.listdir() == ["t.npy"]


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.text(min_size=1), min_size=1, max_size=8))
def test_any_text_is_written_whole(sh, cells):
    table = pa.table({"text": cells})
    with open("l.xlsx", "wb") as file:
        xlsx.write_sheet(file, table.schema, [table], lambda cells: cells)
    assert [unescape(row[0]) for row in written("l.xlsx")[1:]] == cells
