"""The commands that join rows to their neighbours, their noise, and places on the Earth."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn import cluster, metrics
from sklearn.datasets import make_circles
from sklearn.metrics.pairwise import haversine_distances

import fastcluster_engine as engine
from fastcluster_engine import memory
from fastcluster_engine.cli import console, rows
from fastcluster_engine.estimators import dbscan

KM = 6371.0088
NOISE = [0, 1, 2]
GREY = 'class="dots" stroke="#9aa3ad"'


@pytest.fixture
def rings(sh):
    """Two rings and three rows of `NOISE`, in t.csv, t.parquet and t.npy."""
    X, ring = make_circles(300, factor=0.4, noise=0.02, random_state=0, shuffle=False)
    X[NOISE] = [[1.6, 1.6], [-1.6, 1.6], [0, -1.9]]
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "ring": np.array(["out", "in"])[ring]})
    frame.to_csv("t.csv", index=False)
    frame.to_parquet("t.parquet")
    np.save("t.npy", X)
    return X


@pytest.fixture
def places(sh):
    """Towns around 17 S on the date line and around 60 N 10 E, and one alone, in p.csv."""
    rng = np.random.default_rng(0)
    spots = np.repeat([[-17, 180], [60, 10], [0, 70]], [40, 40, 1], axis=0)
    north, east = (spots + rng.normal(0, 0.1, (81, 2))).T.astype(np.float32)
    east[east > 180] -= 360
    frame = pd.DataFrame({"Lng": east, "people": rng.integers(9, 10**6, 81), "homeLat": north})
    frame.to_csv("p.csv", index=False)
    frame.to_parquet("p.parquet")
    return frame


def test_dbscan_finds_scikit_learns_clusters_and_scores_them_without_the_noise(sh, rings):
    facts = sh.json("dbscan t.csv --eps 0.2 --truth ring -o l.csv --centers c.npy")
    theirs, found = cluster.DBSCAN(0.2).fit(rings), pd.read_csv("l.csv")
    np.testing.assert_array_equal(found["cluster"], labels := theirs.labels_)
    np.testing.assert_array_equal(np.flatnonzero(found["core"]), theirs.core_sample_indices_)
    assert (facts["k"], facts["noise"], facts["noise_share"]) == (2, 3, 0.01)
    assert [each["size"] for each in facts["clusters"]] == [147, 150]
    np.testing.assert_allclose(np.load("c.npy"), [rings[labels == c].mean(axis=0) for c in (0, 1)])
    silhouette = metrics.silhouette_score(rings[3:], labels[3:])
    assert facts["scores"]["silhouette"] == pytest.approx(silhouette)
    assert facts["agreement"]["adjusted_rand"] == 1


def test_hdbscan_writes_each_rows_probability_and_outlier_score(sh, rings):
    sh.ok("hdbscan t.csv --min-cluster-size 20 --min-samples 4 -o l.parquet")
    found, model = (
        pd.read_parquet("l.parquet"),
        engine.HDBSCAN(20, 4).fit(pd.read_csv("t.csv")[["a", "b"]]),
    )
    np.testing.assert_array_equal(found["cluster"], model.labels_)
    np.testing.assert_allclose(found["probability"], model.probabilities_, atol=1e-9)
    np.testing.assert_allclose(found["outlier_score"], model.outlier_scores_, atol=1e-9)


@pytest.mark.parametrize("options", ["", "--affinity rbf --gamma 50"])
def test_spectral_parts_two_rings_and_its_small_model_predicts_them(sh, rings, options):
    np.save("t.npy", rings[3:])
    facts = sh.json(f"spectral t.npy -k 2 {options} --save m.npz -o l.npy")
    assert ("10 neighbours" in facts["method"]) == (not options)
    assert metrics.adjusted_rand_score(np.arange(3, 300) < 150, np.load("l.npy")) == 1
    assert Path("m.npz").stat().st_size < 20_000
    sh.ok("predict m.npz t.npy -o p.npy")
    np.testing.assert_array_equal(np.load("p.npy"), np.load("l.npy"))


@pytest.mark.parametrize("command", ["dbscan --eps 0.2", "hdbscan --min-cluster-size 20"])
def test_noise_is_told_from_a_dropped_row_and_evaluate_reads_both_back(sh, rings, command):
    rings[7, 1] = np.nan
    np.save("t.npy", rings)
    fitted = sh.json(f"{command} t.npy --missing drop -o l.csv")
    assert [sh.cells("l.csv")[1 + row][0] for row in (0, 7)] == ["-1", ""]
    sh.ok(f"{command} t.npy --missing drop -o l.npy")
    assert np.load("l.npy")[[0, 7]].tolist() == [-1, -3]
    np.save("whole.npy", np.nan_to_num(rings))
    sh.ok(f"{command} t.npy --missing drop -o all.csv --keep all")
    for source in (
        "whole.npy --labels l.npy",
        "all.csv --labels cluster --columns 0,1 --missing drop",
    ):
        facts = sh.json(f"evaluate {source}")
        assert (facts["rows_used"], facts["noise"], facts["k"]) == (299, fitted["noise"], 2)
        assert facts["scores"]["silhouette"] == pytest.approx(fitted["scores"]["silhouette"])


@pytest.mark.parametrize("command", ["dbscan --eps 0.2", "kmeans -k 2 --trim 0.01"])
def test_noise_has_its_own_line_and_is_grey(sh, rings, command):
    out = sh.ok(f"{command} t.csv --report r.html").out
    assert re.search(r"noise +3 +1\.0%", out)
    assert "Quality, without the noise" in out
    (dots,) = re.findall(f'{GREY}[^>]* d="(.*?)"', Path("r.html").read_text("utf-8"))
    assert dots.count("M") == 3


@pytest.mark.parametrize("memory", ["1G", "1K"])
def test_the_hint_for_eps_is_the_distance_to_the_neighbours(sh, rings, monkeypatch, memory):
    monkeypatch.setattr(rows, "_BLOCK_VALUES", 198)  # The last block has fewer rows than are asked.
    half, most = np.percentile(np.sort(cdist(rings, rings))[:, 5], [50, 90])
    hint = f"5 neighbours within {half:.4g}, and nine in ten within {most:.4g}."
    line = f"dbscan t.parquet --min-samples 6 --memory {memory}"
    assert sh.error(line).endswith(hint)
    ran = sh.ok(f"{line} --eps 1e-6 --truth ring --report r.html --centers c.csv --save m.npz")
    assert "every row is noise" in ran.err
    assert hint in ran.err
    assert sh.cells("c.csv") == [["cluster", "a", "b"]]
    assert sh.json("predict m.npz t.csv")["noise"] == 300


def test_a_cluster_for_each_row_gives_a_short_summary_and_whole_json(sh, rings, monkeypatch):
    monkeypatch.setattr(rows, "_BLOCK_VALUES", 64)
    line = "dbscan t.npy --eps 1e-9 --min-samples 1"
    out = sh.ok(f"{line} --report r.html").out
    assert re.search(r"280 more +280", out)
    assert out.count("\n") < 35
    means = [list(each["means"].values()) for each in sh.json(line)["clusters"]]
    np.testing.assert_array_equal(means, rings)


@pytest.mark.parametrize("data", ["t.npy", "t.parquet"])
def test_streamed_dbscan_gives_the_same_labels_and_a_model_that_predicts(
    sh, rings, monkeypatch, data
):
    monkeypatch.setattr(dbscan, "slab_rows_for", lambda _: 70)
    assert sh.json(f"dbscan {data} --eps 0.2 --memory 1K -o l.npy --save m.npz")["streamed"]
    sh.ok(f"predict m.npz {data} --memory 1K -o p.npy")
    for name in "l.npy", "p.npy":
        np.testing.assert_array_equal(np.load(name), cluster.DBSCAN(0.2).fit_predict(rings))


def test_haversine_takes_degrees_by_name_and_gives_kilometres(sh, places):
    facts = sh.json("dbscan p.parquet --metric haversine --eps 9 --standardize -o l.csv")
    radians = np.radians(places[["homeLat", "Lng"]].to_numpy(float))
    theirs, found = cluster.DBSCAN(9 / KM, metric="haversine").fit(radians), pd.read_csv("l.csv")
    assert (facts["columns"], facts["standardized"]) == (["homeLat", "Lng"], False)
    assert 1 < facts["noise"] == (theirs.labels_ < 0).sum() < 40
    np.testing.assert_array_equal(np.flatnonzero(found["core"]), theirs.core_sample_indices_)


@pytest.mark.parametrize("command", ["dbscan --eps 40", "hdbscan --min-cluster-size 20"])
def test_a_centre_is_right_across_the_date_line(sh, places, command):
    line = f"{command} p.csv --metric haversine --centers c.csv --report r.html -o l.npy"
    label = sh.json(line)["clusters"][own := np.load("l.npy")[0]]
    centre = pd.read_csv("c.csv").loc[own, ["homeLat", "Lng"]].to_numpy()
    np.testing.assert_allclose(centre % 360, [343, 180], atol=0.05)
    np.testing.assert_allclose(list(label["means"].values()), centre)
    members = np.radians(places[["homeLat", "Lng"]][np.load("l.npy") == own].to_numpy(float))
    farthest = KM * haversine_distances(members, np.radians([centre])).max()
    assert label["radius_km"] == pytest.approx(farthest, abs=0.01)


@pytest.mark.parametrize("command", ["dbscan --eps 9", "hdbscan"])
def test_a_saved_model_of_places_gives_the_fits_labels(sh, places, command):
    sh.ok(f"{command} p.parquet --metric haversine --save m.npz -o l.npy")
    np.save("p.npy", places[["homeLat", "Lng"]])
    for data in "p.parquet", "p.npy":
        sh.ok(f"predict m.npz {data} -o again.npy")
        np.testing.assert_array_equal(np.load("again.npy"), np.load("l.npy"))
    np.testing.assert_array_equal((model := engine.load("m.npz")).predict(places), np.load("l.npy"))
    (swapped := places.assign(homeLat=places.Lng)).to_csv("bad.csv", index=False)
    assert "row 1 (line 2) of bad.csv has the latitude" in sh.error("predict m.npz bad.csv")
    with pytest.raises(ValueError, match="Row 0 of X has the latitude"):
        model.predict(swapped)


def test_models_from_python_predict_or_say_why_not(sh, rings):
    engine.save(model := engine.DBSCAN(0.2).fit(rings), "m.npz")
    sh.ok("predict m.npz t.npy -o l.npy")
    np.testing.assert_array_equal(np.load("l.npy"), model.labels_)
    engine.save(engine.NearestNeighbors().fit(rings), "m.npz")
    assert "no clusters" in sh.error("predict m.npz t.npy")
    engine.save(engine.DBSCAN(0.2, metric="haversine").fit(rings), "m.npz")
    assert "takes radians" in sh.ok("predict m.npz t.npy").err


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("dbscan t.csv --eps nan", "--eps must be"),
        ("dbscan t.csv --eps 1 --min-samples 301", "there are 300"),
        ("hdbscan t.csv --min-cluster-size 301", "there are 300"),
        ("spectral t.csv -k 2 --neighbors 301", "there are 300"),
        ("hdbscan t.csv --memory 1K", "--fit-sample"),
        ("hdbscan p.csv --metric haversine --columns Lng,homeLat,people", "two columns"),
        ("hdbscan p.csv --metric haversine --columns people,homeLat", "the longitude"),
        ("hdbscan p.csv --metric haversine --pca 2", "--pca"),
        ("hdbscan p.csv --metric haversine --missing median", "median"),
    ],
)
def test_bad_input_gets_one_line(sh, rings, places, line, words):
    assert words in sh.error(line)


@pytest.mark.parametrize(
    ("command", "remedy"),
    [("dbscan --eps 1", "--memory"), ("spectral -k 2 --affinity rbf", "leave out --affinity")],
)
def test_a_job_that_cannot_fit_is_refused_with_its_size(sh, rings, monkeypatch, command, remedy):
    monkeypatch.setattr(memory, "ALWAYS_FITS", 0)
    monkeypatch.setattr(memory, "available_memory", lambda: 10_000)
    assert re.search(f"needs .* GB is available.* {remedy}", sh.error(f"{command} t.npy"))


def test_the_stages_of_a_fit_are_shown(sh, rings, monkeypatch):
    shown = []
    monkeypatch.setattr(console.Reporter, "_show", lambda _, title, *__: shown.append(title))
    sh.ok("dbscan t.npy --eps 0.2")
    assert "Finding core rows" in shown
