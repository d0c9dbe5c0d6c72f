"""What is done to a table's columns by default, and by --log."""

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets, metrics
from sklearn.preprocessing import scale

import fastcluster_engine as engine
from fastcluster_engine.blocks.stream import Stream
from fastcluster_engine.cli import rows
from fastcluster_engine.persistence import profile

FEATURES = ["age", "income", "visits"]
QUICK = "-k 1 --backend reference"


def normal(spreads, count=200):
    """A frame with these standard deviations, by column."""
    values = np.random.default_rng(0).normal(size=(count, len(spreads))) * list(spreads.values())
    return pd.DataFrame(values, columns=list(spreads))


def facts_of(sh, frame, options="", suffix="csv"):
    getattr(frame, f"to_{suffix}")(f"t.{suffix}", index=False)
    return sh.json(f"kmeans t.{suffix} {QUICK} {options}")


def test_wine_gives_its_cultivars_and_the_summary_says_why_it_was_standardized(sh):
    X, y = datasets.load_wine(return_X_y=True, as_frame=True)
    X.to_csv("wine.csv", index=False)
    facts = sh.json("kmeans wine.csv -k 3 -o l.npy")
    assert metrics.adjusted_rand_score(y, np.load("l.npy")) > 0.85
    assert facts["standardized_because"] == "column 'proline' has 99% of the variance"
    kept = sh.json("kmeans wine.csv -k 3 -o l.npy --no-standardize")
    assert (kept["standardized"], kept["notes"]) == (False, [])
    assert metrics.adjusted_rand_score(y, np.load("l.npy")) < 0.4


@pytest.mark.parametrize(
    ("spreads", "dominant"),
    [
        ({"a": 6, "b": 1}, "a"),
        ({"a": 900, "b": 1200, "c": 1}, "ba"),
        ({"a": 30, "b": 20, "c": 25, "d": 1}, "acb"),
        ({"a": 1e100, "b": 1e-100}, "a"),
        ({"x": 1000, "y": 1}, "x"),
        ({"a": 4, "b": 1, "constant": 0}, ""),
        ({"x": 10, "y": 1}, ""),
        ({"pc1": 20, "pc2": 3, "pc3": 1}, ""),
        ({f"e{n}": 1 + 40 * (n == 7) for n in range(100)}, ""),
    ],
)
def test_a_table_is_standardized_where_a_few_columns_drown_the_rest(sh, spreads, dominant):
    facts = facts_of(sh, normal(spreads))
    assert (facts["standardized"], facts["dominant_columns"]) == (bool(dominant), list(dominant))


@pytest.mark.parametrize("load", [datasets.load_iris, datasets.load_digits])
def test_measurements_in_one_unit_keep_it(sh, load):
    assert not facts_of(sh, load(as_frame=True).data)["standardized"]


def test_neither_a_stray_value_nor_rounding_is_a_scale(sh):
    frame = normal({"a": 1, "b": 1}).assign(c=[0.3, 0.1 + 0.2] * 100)
    frame.loc[5, "a"] = -99999
    assert not facts_of(sh, frame)["standardized"]
    assert facts_of(sh, frame, "--standardize")["inertia"] == pytest.approx(2 * 200)


def test_a_categorical_column_counts_as_one(sh):
    frame = normal({"a": 1, "b": 1}).assign(kind=[f"k{n % 50}" for n in range(200)])
    assert not facts_of(sh, frame, "--categorical kind")["standardized"]
    assert facts_of(sh, frame.assign(a=frame.a * 99, b=frame.b * 99), "--categorical kind")[
        "standardized"
    ]


def test_a_matrix_gets_a_warning_and_an_embedding_not_even_that(sh, people):
    facts = sh.json(f"kmeans people.npy {QUICK}")
    assert not facts["standardized"]
    assert "column '1' has 99% of the variance" in facts["notes"][0]
    facts = facts_of(sh, pd.DataFrame({"e": list(np.load("people.npy"))}), "-o l.npy", "parquet")
    assert (facts["standardized"], facts["notes"]) == (False, [])


@pytest.mark.parametrize(
    "line",
    [
        "dbscan --eps 900",
        "hdbscan --eps 900",
        "hierarchy --threshold 90000",
        "spectral -k 3 --affinity rbf --gamma 1e-8",
        "kmeans -k 3 --metric cosine",
        "evaluate --labels group --metric correlation",
    ],
)
def test_an_option_in_the_columns_units_keeps_them_with_a_warning(sh, people, line):
    ran = sh.ok(line := f"{line} people.csv --backend reference")
    assert "standardized" not in ran.out
    assert "The units were kept for --" in ran.err
    assert "dominates" not in sh.ok(f"{line} --no-standardize").err


def test_a_mixtures_floor_keeps_its_units(sh, people):
    sh.ok(f"gmm people.csv {QUICK} --covariance diag --reg-covar 100 --save m.npz")
    variances = engine.load("m.npz").model.covariances_[0]
    np.testing.assert_allclose(variances, people[FEATURES].var(ddof=0) + 100)


@pytest.mark.parametrize("command", ["kmeans", "gmm", "hierarchy"])
def test_evaluate_judges_in_the_space_of_the_fit(sh, people, command):
    fitted = sh.json(f"{command} people.csv -k 3 -o l.csv --backend reference")
    judged = sh.json("evaluate people.csv --labels l.csv --backend reference")
    expected = metrics.silhouette_score(scale(people[FEATURES]), people.group)
    for facts in fitted, judged:
        assert facts["scores"]["silhouette"] == pytest.approx(expected)


def test_the_decision_depends_on_neither_the_seed_nor_streaming(sh, monkeypatch):
    monkeypatch.setattr(profile, "_SAMPLE_ROWS", (20, 20))
    monkeypatch.setattr(rows, "_BLOCK_VALUES", 64)
    lines = "", "--seed 5", "--memory 1K"
    found = {facts_of(sh, normal({"a": 9, "b": 1}), o)["standardized_because"] for o in lines}
    assert len(found - {None}) == len(found) == 1


def test_deciding_costs_a_streamed_table_no_pass(sh, monkeypatch):
    reads = []
    for name in "blocks", "take":
        method = getattr(Stream, name)
        monkeypatch.setattr(Stream, name, lambda *a, m=method, **k: reads.append(1) or m(*a, **k))
    counts = []
    for option in "--save m.npz", "--no-standardize":
        facts_of(sh, normal({"a": 1, "b": 1}), f"--memory 1K {option}", "parquet")
        counts.append(len(reads) - sum(counts))
    assert counts[0] == counts[1]


def test_a_zero_comes_back_from_standardizing_as_zero(sh):
    sh.write("t.csv", "a,b\n0,0.1\n0,0.1\n7001.7,0.3\n")
    sh.ok("kmeans t.csv -k 2 --centers c.npy --backend reference")
    assert sorted(np.load("c.npy").tolist()) == [[0, 0.1], [7001.7, 0.3]]


@pytest.fixture
def shops(sh):
    """Three groups whose spending differs tenfold, in shops.csv."""
    rng, group = np.random.default_rng(0), np.arange(300) % 3
    frame = pd.DataFrame({"spend": 10.0**group * rng.lognormal(3, 0.3, 300)})
    frame["rating"] = rng.normal(4, 0.45, 300)
    frame.to_csv("shops.csv", index=False)
    return frame


@pytest.mark.parametrize("options", ["spend", "auto", "auto --memory 1K"])
def test_log_finds_groups_that_differ_by_a_factor_and_reports_in_the_units(sh, shops, options):
    facts = sh.json(f"kmeans shops.csv -k 3 --log {options} -o l.npy --centers c.csv --save m.npz")
    labels = np.load("l.npy")
    assert (facts["log"], metrics.rand_score(np.arange(300) % 3, labels)) == (["spend"], 1)
    centres = np.exp(np.log(shops.spend).groupby(labels).mean())
    np.testing.assert_allclose(pd.read_csv("c.csv").spend, centres, rtol=0.02)
    shops.iloc[:, ::-1].to_parquet("new.parquet")
    assert "logarithm of 'spend'" in sh.ok("predict m.npz new.parquet -o p.npy").out
    for again in np.load("p.npy"), engine.load("m.npz").predict(shops):
        np.testing.assert_array_equal(again, labels)
    assert sh.json(f"kmeans shops.csv --log {options} --init m.npz")["log"] == ["spend"]


def test_means_stay_arithmetic_under_log_and_standardize(sh, shops):
    facts = sh.json("kmeans shops.csv -k 3 --log spend --standardize -o l.npy --save m.npz")
    means = shops.groupby(np.load("l.npy")).mean()
    np.testing.assert_allclose([list(c["means"].values()) for c in facts["clusters"]], means)
    np.testing.assert_allclose(engine.load("m.npz").prepare(shops).std(axis=0), 1)


def test_log_takes_zeros_and_negatives_and_does_not_depend_on_the_unit(sh, shops):
    shops.loc[:30, "spend"], shops.loc[31:40, "spend"] = 0, -5
    prepared = []
    for frame in shops, shops.assign(spend=shops.spend / 1000):
        facts_of(sh, frame, "--log spend --no-standardize --save m.npz")
        prepared.append(engine.load("m.npz").prepare(frame)[:, 0])
    np.testing.assert_allclose(*prepared)
    np.testing.assert_array_equal(np.sign(prepared[0]), np.sign(shops.spend))


def test_log_auto_passes_over_what_a_logarithm_cannot_help(sh):
    frame = normal({"even": 1, "rare": 1, "debit": 1})
    frame = frame.assign(rare=(frame.rare > 1.5) * 1, debit=-np.exp(frame.debit))
    assert facts_of(sh, frame, "--log auto")["log"] == ["debit"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--log region", "not used as a number (text)"),
        ("--log region --categorical region", "(--categorical)"),
        ("--log age --exclude age", "(--exclude)"),
        ("--log height", "'height'"),
    ],
)
def test_log_needs_a_feature(sh, people, options, words):
    assert words in sh.error(f"kmeans people.csv -k 2 {options}")


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("options", ["", "--missing drop --memory 1K", "--missing median"])
def test_a_mostly_empty_column_is_left_out_and_costs_no_rows(sh, suffix, options):
    frame = normal({"a": 1, "speed": 1, "b": 1})
    frame.loc[10:, "speed"] = np.nan
    facts = facts_of(sh, frame, f"{options} --save m.npz", suffix)
    assert (facts["left_out"], facts["rows_used"]) == ({"speed": "95% empty"}, 200)
    assert facts["means"] == pytest.approx(frame[["a", "b"]].mean().to_dict())
    assert sh.json(f"predict m.npz t.{suffix}")["rows_used"] == 200


def test_naming_a_mostly_empty_column_keeps_it_and_says_the_cost(sh):
    frame = normal({"a": 1, "speed": 1})
    frame.loc[10:, "speed"] = np.nan
    notes = facts_of(sh, frame, "--columns a,speed --missing drop")["notes"]
    assert "column 'speed' is 95% empty, so --missing drop leaves 10 of 200 rows." in notes
    assert "'speed', which is 95% empty" in sh.error("kmeans t.csv -k 1 --columns a,speed")


def test_half_empty_columns_go_until_most_rows_are_whole(sh):
    frame = normal(dict.fromkeys("abcd", 1))
    for name, first, count in ("b", 0, 90), ("c", 60, 80), ("d", 130, 70):
        frame.loc[first : first + count - 1, name] = np.nan
    facts = facts_of(sh, frame, "--missing drop")
    assert (facts["left_out"], facts["rows_used"]) == ({"b": "45% empty", "c": "40% empty"}, 130)
    assert facts_of(sh, frame, "--missing median")["left_out"] == {}
    assert "no value in column 'b'" in sh.error("kmeans t.csv -k 1")


def test_no_column_is_blamed_for_empty_rows_or_for_scattered_gaps(sh):
    frame = normal(dict.fromkeys("abcdefghij", 1)).assign(name="n")
    scattered = frame.mask((np.arange(200)[:, None] % 12) == np.arange(11))
    frame.iloc[50:, :10] = np.nan
    for table in frame, scattered:
        facts = facts_of(sh, table, "--missing drop")
        assert facts["features"] == 10
        assert any("--missing median would keep them" in note for note in facts["notes"])


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_ids_dates_and_years_that_are_stored_as_numbers_are_left_out(sh, suffix):
    n = np.random.default_rng(0).permutation(60)
    disguised = {
        "geonameid": ("id", n * 977),
        "PHOTOID": ("id", n * 3),
        "Sample Number": ("id", np.arange(60) % 25),
        "admin1code": ("code", n % 9),
        "Date Egg": ("date", 39400 + n),
        "orderdate": ("date", 45000.25 + n),
        "dob": ("date", 19800101 + n % 28),
        "event_time": ("date", 1_700_000_000_000 + n),
        "year": ("year", np.where(n > 3, 2007 + n % 3, np.nan)),
        "YrSold": ("year", 1990 + n % 9),
    }
    amounts = {
        **dict.fromkeys(["paid", "amountpaid", "valid", "humid", "acid", "lipid", "max_bid"], n),
        **dict.fromkeys(["candidate", "time", "sales_to_date", "steps per day"], 39400 + n),
        **{"years": n, "cost_per_year": 1990 + n, "day": n % 28, "lines of code": n},
    }
    frame = pd.DataFrame(amounts | {name: values for name, (_, values) in disguised.items()})
    facts = facts_of(sh, frame, suffix=suffix)
    assert facts["left_out"] == {name: kind for name, (kind, _) in disguised.items()}
    assert facts_of(sh, frame, "--columns YrSold", suffix)["means"] == {"YrSold": 1993.85}


def test_a_year_is_known_among_cells_that_say_na(sh):
    sh.write("t.csv", "x,year\n1.5,2007\n2.5,NA\n3.5,2009\n")
    assert sh.json(f"kmeans t.csv {QUICK}")["left_out"] == {"year": "year"}
