"""Each command gives what the library, or an independent calculation, gives."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist
from sklearn import decomposition, metrics
from sklearn.preprocessing import scale

import fastcluster_engine as engine
from fastcluster_engine.blocks.stream import Stream

FEATURES = ["age", "income", "visits"]


def same_partition(ours, theirs):
    return metrics.adjusted_rand_score(ours, theirs) == 1


@pytest.mark.parametrize("data", ["people.npy", "people.csv", "people.parquet"])
def test_kmeans_gives_the_estimators_labels_from_every_format(sh, people, data):
    sh.ok(f"kmeans {data} -k 5 --seed 3 --no-standardize -o l.csv")
    model = engine.KMeans(5, random_state=3).fit(X := people[FEATURES].to_numpy())
    result = pd.read_csv("l.csv", dtype={"customer_id": str})
    assert list(result) == ["customer_id"] * (data != "people.npy") + ["cluster", "distance"]
    np.testing.assert_array_equal(result["cluster"], model.labels_)
    distances = np.linalg.norm(X - model.cluster_centers_[model.labels_], axis=1)
    np.testing.assert_allclose(result["distance"], distances)


def test_the_named_backend_does_the_work(sh, people, backend):
    facts = sh.json(f"kmeans people.csv -k 3 --standardize --truth group --backend {backend}")
    assert (facts["backend"], facts["agreement"]["accuracy"]) == (backend, 1)


def test_the_summary_is_in_the_original_units(sh, people):
    facts = sh.json("kmeans people.csv -k 3 --standardize --pca 2 --centers c.csv -o l.npy")
    means = people[FEATURES].groupby(np.load("l.npy")).mean()
    np.testing.assert_allclose([list(c["means"].values()) for c in facts["clusters"]], means)
    np.testing.assert_allclose(pd.read_csv("c.csv")[FEATURES], means, rtol=0.05)
    X = decomposition.PCA(2).fit_transform(scale(people[FEATURES]))
    assert facts["scores"]["silhouette"] == pytest.approx(metrics.silhouette_score(X, people.group))
    richest = facts["clusters"][means["income"].argmax()]
    assert richest["set_apart_by"][0] == "income"


def test_standardized_clusters_are_described_and_judged_in_the_original_units(sh, people):
    people.loc[:9, "group"] = None
    people.to_csv("t.csv", index=False)
    facts = sh.json("evaluate t.csv --labels group --standardize")
    means = people.groupby("group")[FEATURES].mean()
    np.testing.assert_allclose([list(c["means"].values()) for c in facts["clusters"]], means)
    expected = metrics.silhouette_score(scale(people[FEATURES])[10:], people.group[10:])
    assert facts["scores"]["silhouette"] == pytest.approx(expected)


def test_the_printed_summary_says_which_columns_were_used_and_which_dominates(sh, people):
    ran = sh.ok("kmeans people.csv -k 30 --exclude visits -o l.csv")
    assert "Columns used  age, income\n" in ran.out
    assert "customer_id (id), visits (--exclude), region (text)" in ran.out
    assert "The 20 largest clusters" in ran.out
    assert "standardized (since column 'income' has 99% of the variance" in ran.out
    assert ran.err == ""


def test_quiet_prints_nothing(sh, people):
    ran = sh.ok("kmeans people.csv -k 3 --standardize --quiet")
    assert ran.out == ran.err == ""


def test_dropped_rows_keep_their_place_and_filled_ones_get_the_median(sh):
    sh.write("t.csv", "id,x,kind\na,1,p\nb,,q\nc,2,\nd,9,q\n")
    sh.ok("kmeans t.csv -k 1 --missing drop -o l.csv")
    assert sh.cells("l.csv")[1:] == [
        ["a", "0", "3"],
        ["b", "", ""],
        ["c", "0", "2"],
        ["d", "0", "5"],
    ]
    sh.ok("kmeans t.csv -k 1 --missing drop -o l.npy")
    assert np.load("l.npy").tolist() == [0, -1, 0, 0]
    facts = sh.json("kmeans t.csv -k 1 --missing median --categorical kind")
    assert facts["means"] == {"x": 3.5, "kind=p": 0.25, "kind=q": 0.75}


def test_trim_labels_the_far_rows_minus_one(sh, people):
    np.save("t.npy", np.vstack([np.load("people.npy"), np.full((3, 3), 1e7)]))
    facts = sh.json("kmeans t.npy -k 3 --trim 0.01 --refine -o l.npy")
    assert np.flatnonzero(np.load("l.npy") == -1).tolist() == [300, 301, 302]
    assert facts["trimmed"] == 3
    assert sh.json("evaluate t.npy --labels l.npy")["scores"]["inertia"] == pytest.approx(
        facts["inertia"]
    )


@pytest.mark.parametrize("more", ["", "--max-samples 100", "--memory 1K", "--metric cosine"])
def test_size_limits_hold_for_every_row_and_distances_are_to_its_own_centre(sh, people, more):
    facts = sh.json(f"kmeans people.npy -k 4 --min-size 70 --max-size 80 {more} -o l.csv --save m")
    found, X = pd.read_csv("l.csv"), np.load("people.npy")
    assert found.cluster.value_counts().between(70, 80).all()
    model = engine.load("m").model
    distances = cdist(X, model.cluster_centers_, model.metric)
    assert found.distance.to_numpy() == pytest.approx(distances[np.arange(300), found.cluster])
    assert facts["inertia"] == pytest.approx(model.inertia_)
    sh.ok("predict m people.npy -o p.npy")
    assert (np.load("p.npy") == distances.argmin(axis=1)).all()


def test_a_hierarchical_start_is_the_estimators_also_from_a_streamed_file(sh):
    np.save("rows.npy", X := np.random.default_rng(0).random((2000, 3)))
    model = engine.KMeans(520, init="hierarchical", max_iter=1, random_state=5).fit(X)
    for more in "", "--memory 1K":
        sh.ok(f"kmeans rows.npy -k 520 --init hierarchical --max-iter 1 --seed 5 -o l.npy {more}")
        assert (np.load("l.npy") == model.labels_).all()


def test_size_limits_that_cannot_be_met_are_refused(sh, people):
    line = "kmeans people.npy -k"
    assert "--min-size 80 need 320 rows, and there are 300" in sh.error(f"{line} 4 --min-size 80")
    assert "--max-size 70 hold 280 rows, and there are 300" in sh.error(f"{line} 4 --max-size 70")
    for rest in "auto", "4 --refine", "4 --trim 0.1":
        assert "do not go with" in sh.error(f"{line} {rest} --min-size 9")


def test_n_init_restarts_as_the_estimator_does(sh, people):
    X = scale(people[FEATURES])
    once, often = (engine.KMeans(15, n_init=n, random_state=0).fit(X).inertia_ for n in (1, 20))
    assert sh.json("kmeans people.csv -k 15 --n-init 20")["inertia"] == pytest.approx(often)
    assert often < once


def test_fit_sample_fits_on_few_rows_and_labels_all(sh, people):
    facts = sh.json("kmeans people.csv -k 5 --fit-sample 5 -o l.csv")
    distances = pd.read_csv("l.csv")["distance"]
    assert (len(distances), (distances == 0).sum(), facts["fitted_rows"]) == (300, 5, 5)


def test_embeddings_are_clustered_by_direction(sh):
    rows = np.float16([[1, 0], [50, 1], [0, 1], [1, 50], [0, 0]])
    table = pa.table({"title": list("abcde"), "year": [1, 9, 1, 9, 5], "embedding": list(rows)})
    parquet.write_table(table[:4], "t.parquet")
    facts = sh.json("kmeans t.parquet -k 2 --metric cosine -o l.parquet")
    result = parquet.read_table("l.parquet")
    assert (facts["columns"], result["title"].to_pylist()) == (["embedding"], list("abcd"))
    assert same_partition(result["cluster"].to_numpy(), [0, 0, 1, 1])
    parquet.write_table(table, "t.parquet")
    message = sh.error("kmeans t.parquet -k 2 --metric cosine")
    assert "row 4 (counted from 0) of t.parquet is all zeros" in message


def test_rows_with_no_embedding_can_be_dropped(sh):
    parquet.write_table(pa.table({"e": [None, [0, 1], [], [2, None], [0, 3]]}), "t.parquet")
    assert "row 0" in sh.error("kmeans t.parquet -k 1")
    sh.ok("kmeans t.parquet -k 1 --missing drop -o l.npy --centers c.npy")
    assert (np.load("l.npy").tolist(), np.load("c.npy").tolist()) == ([-1, 0, -1, -1, 0], [[0, 2]])
    parquet.write_table(pa.table({"e": [[0, 1], [1, 2, 3]]}), "t.parquet")
    assert "has 3 values" in sh.error("kmeans t.parquet -k 1 --missing drop")


@pytest.mark.parametrize("data", ["people.npy", "people.csv", "people.parquet"])
@pytest.mark.parametrize("options", ["", "--no-standardize", "--standardize --missing median"])
def test_streaming_changes_no_label(sh, people, data, options):
    held = sh.json(f"kmeans {data} -k 7 {options} -o held.csv")
    streamed = sh.json(f"kmeans {data} -k 7 {options} -o streamed.csv --memory 1K")
    assert (held["streamed"], streamed["streamed"]) == (False, True)
    pd.testing.assert_frame_equal(pd.read_csv("held.csv"), pd.read_csv("streamed.csv"))


def test_streamed_shards_drop_the_same_rows(sh, people):
    people.loc[[0, 150, 299], "age"] = np.nan
    for part in range(3):
        people[100 * part : 100 * part + 100].to_parquet(f"part-{part}.parquet", index=False)
    sh.ok("kmeans 'part-*' -k 4 --missing drop --memory 1K -o l.csv")
    labels = pd.read_csv("l.csv")["cluster"]
    assert np.flatnonzero(labels.isna()).tolist() == [0, 150, 299]
    model = engine.KMeans(4, random_state=0).fit(scale(people[FEATURES].dropna()))
    np.testing.assert_array_equal(labels.dropna(), model.labels_)


def test_gmm_gives_each_rows_probability(sh, people):
    sh.ok("gmm people.csv -k 4 --covariance diag -o l.parquet --backend reference")
    model = engine.GaussianMixture(4, covariance_type="diag", random_state=0, backend="reference")
    shares = model.fit(people[FEATURES]).predict_proba(people[FEATURES])
    result = pd.read_parquet("l.parquet")
    np.testing.assert_array_equal(result["cluster"], shares.argmax(axis=1))
    np.testing.assert_allclose(result["probability"], shares.max(axis=1))


@pytest.mark.parametrize("cut", ["-k 6", "--threshold 2.5"])
def test_hierarchy_cuts_scipys_tree(sh, people, cut):
    sh.ok(f"hierarchy people.csv {cut} --standardize -o l.csv --backend reference")
    tree, result = hierarchy.linkage(X := scale(people[FEATURES]), "ward"), pd.read_csv("l.csv")
    at = (6, "maxclust") if cut == "-k 6" else (2.5, "distance")
    assert same_partition(result["cluster"], hierarchy.fcluster(tree, *at))
    means = pd.DataFrame(X).groupby(result["cluster"]).transform("mean")
    np.testing.assert_allclose(result["distance"], np.linalg.norm(X - means, axis=1))


def test_hierarchy_gives_the_estimators_genie_clusters(sh, people):
    sh.ok("hierarchy people.csv -k 6 --method genie --standardize -o l.csv --backend reference")
    wanted = engine.AgglomerativeClustering(6, linkage="genie").fit_predict(scale(people[FEATURES]))
    assert same_partition(pd.read_csv("l.csv")["cluster"], wanted)


@pytest.mark.parametrize("n", [2, 0.95])
def test_pca_gives_scikit_learns_scores(sh, people, n):
    sh.ok(f"pca people.csv -n {n} --standardize -o s.npy --centers c.npy --backend reference")
    theirs = decomposition.PCA(n)
    np.testing.assert_allclose(np.load("s.npy"), theirs.fit_transform(scale(people[FEATURES])))
    np.testing.assert_allclose(np.load("c.npy"), theirs.components_)


@pytest.mark.parametrize(
    "command", ["choose-k", "kmeans -k auto", "gmm -k auto", "choose-k --model gmm --criterion aic"]
)
def test_the_true_k_is_chosen(sh, people, command):
    facts = sh.json(f"{command} people.csv --max-k 4 --standardize --backend reference")
    assert (facts["k"], facts["choice"]["table"]["k"]) == (3, [1, 2, 3, 4])


def test_evaluate_agrees_with_scikit_learn(sh, people):
    facts = sh.json("evaluate people.csv --labels group --truth region")
    X, scores = scale(people[FEATURES]), facts["scores"]
    assert scores["silhouette"] == pytest.approx(metrics.silhouette_score(X, people.group))
    assert scores["davies_bouldin"] == pytest.approx(metrics.davies_bouldin_score(X, people.group))
    expected = metrics.normalized_mutual_info_score(people.region, people.group)
    assert facts["agreement"]["nmi"] == pytest.approx(expected)
    assert [cluster["cluster"] for cluster in facts["clusters"]] == ["a", "b", "c"]


def test_evaluate_reads_back_what_kmeans_wrote(sh):
    sh.write("t.csv", "x,y\n1,1\n2,\n2,1\n8,9\n9,9\n")
    fitted = sh.json("kmeans t.csv -k 2 --missing drop -o l.csv")
    sh.ok("kmeans t.csv -k 2 --missing drop -o all.csv --keep all")
    for source in "t.csv --labels l.csv", "all.csv --labels cluster":
        facts = sh.json(f"evaluate {source} --missing drop")
        assert facts["columns"] == ["x", "y"]
        assert facts["scores"] == pytest.approx(fitted["scores"] | {"inertia": 1})


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("kmeans absent.csv -k 2", "absent.csv"),
        ("kmeans people.csv", "-k"),
        ("kmeans people.csv -k two", "'two'"),
        ("kmeans people.csv -k 301", "there are 300"),
        ("kmeans people.csv -k 2 --colums age", "--columns"),
        ("kmeans people.csv -k 2 --columns age,height", "'height'"),
        ("kmeans people.csv -k 2 --columns region", "--categorical"),
        ("kmeans people.csv -k 2 --columns age --truth age", "both"),
        ("kmeans people.csv -k 2 --pca 4", "4 components"),
        ("kmeans people.csv -k 2 --backend gpu", "'gpu'"),
        ("kmeans people.csv -k 2 --backend cuda:99", ""),
        ("kmeans people.csv -k auto --n-init 3", "--n-init"),
        ("kmeans people.csv people.npy -k 2", "different formats"),
        ("kmeans people.csv -k 2 --init people.npy", "not a fastcluster-engine model"),
        ("kmeans people.csv -k 2 --report absent/r.html", "folder"),
        ("hierarchy people.csv -k 2 --threshold 1", "either"),
        ("hierarchy people.csv -k 2 --memory 1K", "--fit-sample"),
        ("hierarchy people.csv -k 2 --max-iter 5", "--max-iter"),
        ("pca people.csv -n 1.5", "1.5"),
        ("choose-k people.csv --covariance diag", "--covariance"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_the_output_alone(sh, people, line, words):
    sh.write("l.csv", "precious")
    before = sorted(os.listdir())
    assert words in sh.error(f"{line} -o l.csv")
    assert (Path("l.csv").read_text(), sorted(os.listdir())) == ("precious", before)


@pytest.mark.parametrize(
    ("line", "option"),
    [
        ("kmeans people.csv -k 3", "--max-k 5"),
        ("gmm people.csv -k 3", "--max-k 5"),
        ("kmeans people.parquet -k 3", "--skip-rows 1"),
        ("kmeans people.parquet -k 3", "--no-header"),
        ("kmeans people.npy -k 3", "--decimal comma"),
        ("kmeans people.csv --init m.npz", "--n-init 3"),
        ("gmm people.csv --init m.npz", "--n-init 3"),
    ],
)
def test_an_option_that_cannot_matter_gets_a_warning(sh, people, line, option):
    usual = "--standardize --backend reference --quiet"
    sh.ok(f"{line.split()[0]} people.csv -k 3 {usual} --save m.npz")
    assert sh.ok(f"{line} {usual} -o without.csv").err == ""
    (warning,) = sh.ok(f"{line} {usual} {option} -o with.csv").err.splitlines()
    assert f"{option.split()[0].replace('no-', '')} has no effect" in warning
    assert sh.cells("with.csv") == sh.cells("without.csv")


def test_threads_limits_the_readers_too_and_only_during_the_run(sh, people, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    asked, blocks = [], Stream.blocks
    monkeypatch.setattr(Stream, "blocks", lambda s, n, **_: asked.append(n) or blocks(s))
    sh.ok("kmeans people.csv -k 3 --threads 1 --backend reference")
    assert (set(asked), os.environ.get("OMP_NUM_THREADS")) == ({1}, None)


def test_info_lists_the_backends(sh):
    ready = [each["name"] for each in sh.json("info")["backends"] if each["available"]]
    assert {"cpu", "reference"} <= set(ready)
    assert np.__version__ in sh.ok("info").out


def test_the_demo_gets_scikit_learns_inertia_from_the_same_start(sh):
    lines = sh.ok("demo -k 3 -o picture.png").out.splitlines()
    first = next(n for n, line in enumerate(lines) if line.split()[:1] == ["seconds"])
    ours, theirs = (
        float(line.split()[2].replace(",", "")) for line in lines[first + 1 : first + 3]
    )
    assert ours == pytest.approx(theirs, rel=1e-3)
    assert Path("picture.png").read_bytes().startswith(b"\x89PNG")


def test_the_demo_names_the_package_that_it_lacks(sh, monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL", None)
    ran = sh("demo")
    assert (ran.status, "pip install pillow" in ran.err) == (2, True)


def python(*arguments, **own):
    environment = os.environ | {"PYTHONPATH": str(Path(engine.__file__).parents[1])}
    return subprocess.check_output([sys.executable, *arguments], text=True, env=environment, **own)


def loaded_by(*arguments):
    """The modules that a real process has loaded when it exits."""
    program = (
        "import atexit, json, runpy, sys;"
        "atexit.register(lambda: print(json.dumps(list(sys.modules))));"
        "runpy.run_module('fastcluster_engine')"
    )
    return set(json.loads(python("-c", program, *arguments).splitlines()[-1]))


def test_help_imports_nothing_heavy():
    assert not loaded_by("kmeans", "--help") & {"numpy", "pyarrow", "numba", "sklearn"}


@pytest.mark.parametrize("command", ["kmeans", "hierarchy"])
def test_a_fit_imports_nothing_that_is_slow_and_unused(people, command):
    loaded = loaded_by(
        command, "people.parquet", "-k", "2", "--backend", "reference", "-o", "l.csv"
    )
    assert "sklearn" in loaded
    assert not loaded & {"matplotlib", "dask", "cupy"}


def test_a_command_turns_the_collector_on_again(people):
    program = (
        "import atexit, gc, runpy; atexit.register(lambda: print(gc.isenabled()));"
        "runpy.run_module('fastcluster_engine')"
    )
    line = "kmeans people.npy -k 2 --backend reference --quiet"
    assert python("-c", program, *line.split()) == "True\n"


def test_reading_can_begin_before_the_slow_imports():
    program = "import sys, fastcluster_engine.cli.reading; print(*sys.modules)"
    assert not set(python("-c", program).split()) & {"scipy", "numba", "sklearn"}


def test_a_bad_table_gets_one_line_while_the_estimators_are_being_imported(people):
    Path("ragged.csv").write_text("a,b\n1,2\n3,4,5\n")
    line = "-m fastcluster_engine kmeans ragged.csv -k 2"
    with pytest.raises(subprocess.CalledProcessError) as failure:
        python(*line.split(), stderr=subprocess.STDOUT)
    assert failure.value.returncode == 2
    assert failure.value.output.startswith("error:")
    assert failure.value.output.count("\n") == 1
