"""What the report leads with, and how it bears outliers and users' names."""

import re
from html import unescape
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastcluster_engine.cli import extremes


def page_of(sh, line):
    sh.ok(f"{line} --report r.html")
    return Path("r.html").read_text("utf-8").partition("<body>")[2]


def card(page, title):
    (found,) = (part for part in page.split("<section") if f"<h2>{title}" in part)
    return found


def dots(page):
    places = re.findall(r"M([\d.]+) ([\d.]+)h0", card(page, "The rows"))
    return np.sort(np.array(places, float), axis=0)


def leaves(page):
    """From the top down."""
    found = re.findall(r'class="end" x="[\d.]+" y="([\d.]+)">([^<]*)', card(page, "The t"))
    return [unescape(name) for _, name in sorted(found, key=lambda leaf: float(leaf[0]))]


@pytest.fixture
def _far_row(people):
    far = people[:1].assign(customer_id="typo", income=1e9)
    pd.concat([people, far]).to_csv("far.csv", index=False)


def test_the_report_leads_with_the_verdict_and_the_clusters(sh, people):
    page = page_of(sh, "kmeans people.csv -k 3 --standardize")
    parts = "<b>Clear.</b>", "<h2>Clusters", "group a 100% (33%)", "<h2>The rows", "Columns used"
    assert sorted(parts, key=page.index) == list(parts)


@pytest.mark.parametrize("score", ["silhouette", "inertia", "Davies-Bouldin"])
@pytest.mark.parametrize("k", ["3", "auto --max-k 4"])
def test_each_score_is_given_once(sh, people, k, score):
    page = page_of(sh, f"kmeans people.csv -k {k} --standardize")
    assert re.sub(r"<svg.*?</svg>|<h2>.*?</h2>|<li>.*?</li>", "", page).count(score) == 1


@pytest.mark.usefixtures("_far_row")
@pytest.mark.parametrize("options", ["", "--standardize", "--columns age,income"])
def test_one_far_row_neither_flattens_nor_turns_the_scatter(sh, options):
    plain, far = (page_of(sh, f"kmeans {name}.csv -k 4 {options}") for name in ("people", "far"))
    np.testing.assert_allclose(dots(far), dots(plain), atol=0.2)
    assert "The rows (1 row outside the frame)" in far


@pytest.mark.usefixtures("_far_row")
def test_one_far_row_does_not_make_every_other_cluster_low(sh, people):
    line = "evaluate {}.csv --labels group"
    plain, far = (card(page_of(sh, line.format(name)), "Profiles") for name in ("people", "far"))
    assert re.search("b</th>.*?</tr>", far)[0].count("214 69 80") >= 1
    assert f"{people['income'].mean():,.0f}*" in far
    assert "*" not in plain
    facts = sh.json(line.format("far"))
    assert facts["means"]["income"] == pytest.approx((people["income"].sum() + 1e9) / 301)
    usual = {"mean": people["income"].mean(), "deviation": people["income"].std(ddof=0)}
    assert facts["without_far_values"] == {"income": pytest.approx(usual)}
    assert "income" in facts["clusters"][1]["set_apart_by"]


@pytest.mark.usefixtures("_far_row")
def test_one_far_row_is_named_and_does_not_flatten_the_tree(sh):
    page = page_of(sh, "hierarchy far.csv -k 4 --columns income")
    assert "#301 typo" in leaves(page)
    levels = re.findall(r'class="branch" [^>]*H([\d.]+)', page)
    assert np.ptp(np.array(levels, float)) > 250
    assert "dashed links lie outside the frame" in page


@given(st.integers(8, 300), st.integers(0, 99), st.floats(1e3, 1e30), st.sampled_from([-1, 1]))
def test_a_planted_value_is_far_and_its_rows_other_values_are_not(n, seed, size, sign):
    X = np.random.default_rng(seed).permuted(np.tile(np.arange(n) / n, (3, 1)), axis=1).T
    X[seed % n, 1] = sign * size
    assert np.argwhere(extremes.far(X)).tolist() == [[seed % n, 1]]


@pytest.mark.parametrize("options", ["-k 3", "-k 50 --method diameter"])
def test_a_small_tree_has_every_rows_name_as_text_beside_its_twin(sh, options):
    names = [f"<b>&{n // 2}{'ab'[n % 2]}" for n in range(50)]
    values = 1.5 ** (np.arange(50) // 2) + np.arange(50) % 2 / 1000
    frame = pd.DataFrame({"name": [*names, "empty"], "x": [*values, None]})
    frame.sample(frac=1, random_state=0).to_csv("t.csv", index=False)
    found = leaves(page_of(sh, f"hierarchy t.csv {options} --missing drop"))
    assert sorted(found) == sorted(names)
    assert [name[:-1] for name in found[::2]] == [name[:-1] for name in found[1::2]]


def test_leaves_with_no_name_are_numbered_as_in_the_table(sh):
    np.save("t.npy", [[0], [np.nan], [50], [1], [52]])
    page = page_of(sh, "hierarchy t.npy -k 2 --missing drop --save m.npz")
    assert leaves(page) == ["#1", "#4", "#3", "#5"]
    assert leaves(page_of(sh, "predict m.npz t.npy")) == ["1 row"] * 4
