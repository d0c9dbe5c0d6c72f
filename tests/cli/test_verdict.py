"""The verdict that opens a summary, and the unused categories that describe its clusters."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm
from sklearn import datasets

from fastcluster_engine.cli import categories, dataset

CLOUDS = {
    "gaussian": lambda rng, shape: rng.normal(size=shape),
    "uniform": lambda rng, shape: rng.random(shape),
    "log-normal": lambda rng, shape: rng.lognormal(size=shape),
    "exponential": lambda rng, shape: rng.exponential(size=shape),
    "pareto": lambda rng, shape: rng.pareto(3, shape),
    "poisson": lambda rng, shape: rng.poisson(3, shape),
    "ratings": lambda rng, shape: rng.integers(1, 6, shape),
}


def judged(sh, command, X):
    np.save("t.npy", np.asarray(X, float))
    return sh.json(f"{command} t.npy")


def blobs(centres, sizes):
    centres = np.repeat(centres, sizes, axis=0)
    return centres + np.random.default_rng(0).normal(size=centres.shape)


@given(
    st.sampled_from(list(CLOUDS)), st.sampled_from([1, 2, 6]), st.integers(2, 5), st.integers(0, 2)
)
def test_slices_of_one_cloud_are_never_clear(sh, cloud, width, k, seed):
    X = CLOUDS[cloud](np.random.default_rng(seed), (1000, width))
    assert "clear" not in judged(sh, f"kmeans -k {k}", X)["verdict"]


def test_a_skewed_cloud_is_weak_whatever_its_silhouette(sh):
    facts = judged(sh, "kmeans -k 2", np.random.default_rng(0).exponential(size=(2000, 1)))
    assert facts["scores"]["silhouette"] > 0.6
    assert (facts["verdict"], facts["stability"] > 0.8) == ("weak", True)


def test_a_few_far_rows_are_outliers_whatever_their_silhouette(sh):
    X = blobs([[0, 0], [30, 0], [0, 30], [-30, 0]], [1372, 4, 2, 1])
    facts = judged(sh, "hierarchy -k 4 --method average", X)
    assert facts["scores"]["silhouette"] > 0.9
    assert facts["verdict"] == "one cluster and a few outliers"
    assert facts["evidence"].endswith("holds 99.5% of the rows: all but 7.")
    assert "--method ward" in facts["advice"]


@pytest.mark.parametrize("method", ["kmeans", "hierarchy"])
def test_a_cut_that_could_as_well_lie_elsewhere_is_unstable(sh, method):
    facts = judged(sh, f"{method} -k 2", blobs(20 * np.eye(6), 100))
    assert (facts["verdict"], facts["stability"] < 0.6) == ("unstable", True)


@pytest.mark.parametrize(
    "command",
    [
        "dbscan --eps 0.15",
        "hdbscan --min-cluster-size 20",
        "spectral -k 2",
        "hierarchy -k 2 --method single",
    ],
)
def test_well_found_rings_are_clear(sh, command):
    X, _ = datasets.make_circles(600, noise=0.03, factor=0.5, random_state=0)
    facts = judged(sh, command, X)
    assert facts["scores"]["silhouette"] < 0.2
    assert (facts["verdict"], facts["stability"]) == ("clear", None)
    assert facts["evidence"].endswith("stability was not measured.")


def test_small_groups_far_apart_are_clear(sh):
    X = blobs(50 * np.arange(60).reshape(30, 2), 6)
    assert judged(sh, "dbscan --eps 6", X)["verdict"] == "clear"


def test_long_parallel_clusters_of_a_mixture_are_clear_in_any_units(sh):
    X = blobs([[0, 0], [0, 8]], 300) * [30, 1] @ [[1, 1], [-1, 1]] * [1000, 1]
    assert judged(sh, "gmm -k 2", X)["verdict"] == "clear"


def test_topics_in_wide_rows_are_clear_despite_a_silhouette_near_zero(sh):
    facts = judged(sh, "kmeans -k 4 --metric cosine --n-init 3", blobs(5 * np.eye(4, 300), 200))
    assert (facts["verdict"], facts["scores"]["silhouette"] < 0.1) == ("clear", True)


def test_standardised_wine_is_clear(sh):
    assert judged(sh, "kmeans -k 3 --standardize", datasets.load_wine().data)["verdict"] == "clear"


def test_clusters_that_touch_beside_one_that_stands_apart_are_named(sh):
    X = blobs([[0, 0], [20, 0]], [200, 400])
    names = np.where(X[:, 0] < 10, "far", np.where(X[:, 1] < 0, "low", "top"))
    pd.DataFrame(X, columns=["x", "y"]).assign(name=names).to_csv("t.csv", index=False)
    facts = sh.json("evaluate t.csv --labels name")
    assert (facts["verdict"], facts["stability"]) == ("partly clear", None)
    assert facts["evidence"].endswith("but clusters low and top touch.")


@pytest.mark.parametrize(("between", "verdict"), [(0, "clear"), (1, "weak")])
def test_noise_between_clusters_fills_their_gap(sh, between, verdict):
    X = np.random.default_rng(0).random((1500, 2))
    labels = np.select([X[:, 0] < 0.4, X[:, 0] > 0.6], [0, 1], -1)
    np.save("l.npy", labels[kept := labels >= -between])
    assert judged(sh, "evaluate --labels l.npy", X[kept])["verdict"] == verdict


@pytest.mark.parametrize("memory", ["1G", "1K"])
@pytest.mark.parametrize(("spread", "verdict"), [(0.2, "clear"), (1, "weak")])
def test_clusters_too_many_for_the_sample_are_judged_from_the_table(
    sh, monkeypatch, memory, spread, verdict
):
    monkeypatch.setattr(dataset, "SAMPLE_ROWS", 100)
    np.save("l.npy", labels := np.arange(12_000) % 200)
    X = np.column_stack(divmod(labels, 20)) + spread * np.random.default_rng(0).random((12_000, 2))
    assert judged(sh, f"evaluate --labels l.npy --memory {memory}", X)["verdict"] == verdict


@pytest.mark.parametrize(
    ("command", "verdict"),
    [
        ("kmeans -k 1", "one cluster"),
        ("dbscan --eps 1e-9", "all noise"),
        ("dbscan --eps 1e-9 --min-samples 1", "weak"),
    ],
)
def test_results_with_nothing_to_compare_get_plain_words(sh, command, verdict):
    assert judged(sh, command, blobs([[0, 0]], 50))["verdict"] == verdict


def test_the_verdict_opens_the_text_and_the_json_and_repeats(sh, people):
    line = "kmeans people.csv -k 5 --standardize --save m.npz"
    first, again = sh.json(line), sh.json(line)
    assert list(first.items())[:4] == list(again.items())[:4]
    assert list(first)[:4] == ["verdict", "evidence", "advice", "stability"]
    assert sh.ok(line).out.splitlines()[1].startswith(f"{first['verdict'].capitalize()}. ")
    assert sh.json("predict m.npz people.csv")["stability"] is None


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_unused_categories_describe_each_cluster_but_ids_and_free_text_do_not(sh, people, suffix):
    frame = people.assign(
        old=people["age"] > 55,
        name=[f"person {n}" for n in range(300)],
        remark=people["group"] + " was what the caller said to us that day",
        shop_id=people["group"],
        rank=np.arange(300) % 3,
        group=people["group"].astype("category"),
    )
    frame.loc[0, "age"] = np.nan
    getattr(frame, f"to_{suffix}")(f"t.{suffix}", index=False)
    line = f"kmeans t.{suffix} -k 3 --standardize --missing drop --truth rank --exclude group"
    facts = sh.json(line)
    assert set(facts["category_shares"]) == {"region", "group", "old", "rank"}
    assert facts["category_shares"]["group"] == pytest.approx(
        {"a": 99 / 299, "b": 100 / 299, "c": 100 / 299}
    )
    oldest = max(facts["clusters"], key=lambda cluster: cluster["means"]["age"])["category_shares"]
    assert (oldest["group"], oldest["rank"]) == ({"c": 1}, {"2": 1})
    regions = frame["region"][frame["old"]].value_counts(normalize=True)
    assert oldest["region"] == pytest.approx(regions.to_dict())
    table = sh.ok(line).out.split("\n\n")[1]
    assert "rank 2 100% (33%)" in table
    assert "region" not in table


def test_a_large_table_is_counted_from_a_sample_but_its_small_clusters_in_full(sh, monkeypatch):
    monkeypatch.setattr(categories, "_COUNTED_ROWS", 2000)
    kinds = ["a", "b", "b", "b"] * 2000 + ["a"] * 49 + ["b"]
    pd.DataFrame({"x": blobs([0, 50], [8000, 50]), "kind": kinds}).to_parquet("t.parquet")
    facts = sh.json("kmeans t.parquet -k 2")
    small, large = sorted(facts["clusters"], key=lambda cluster: cluster["size"])
    assert small["category_shares"]["kind"] == {"a": 0.98, "b": 0.02}
    for shares in large, facts:
        assert shares["category_shares"]["kind"]["a"] == pytest.approx(0.25, abs=0.04)


def test_a_mixture_writes_each_rows_log_density_in_the_prepared_space(sh):
    pd.DataFrame({"x": (x := 100 * blobs([5], 200))}).to_csv("t.csv", index=False)
    sh.ok("gmm t.csv -k 1 --standardize --save m.npz -o fit.csv --keep all")
    sh.ok("predict m.npz t.csv -o new.csv --keep all")
    for table in map(pd.read_csv, ("fit.csv", "new.csv")):
        assert list(table) == ["x", "cluster", "probability", "log_density"]
        expected = norm.logpdf((x - x.mean()) / x.std())
        np.testing.assert_allclose(table["log_density"], expected, atol=1e-3)
    assert sh.json("kmeans fit.csv -k 2")["columns"] == ["x"]
