"""Saved models carry their preparation, and unfinished fits resume."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fastcluster_engine as engine
from fastcluster_engine.cli import console, fitting

STORED = Path(__file__).with_name("prepared_v1.npz")
PREPARED = "--standardize --categorical region --missing median --pca 3 --backend reference"


@pytest.mark.parametrize("command", ["kmeans -k 5", "gmm -k 3", "hierarchy -k 5", "pca -n 2"])
def test_predict_treats_new_rows_as_the_fit_did(sh, people, command):
    people.loc[3, "age"] = np.nan
    people.to_csv("all.csv", index=False)
    options = PREPARED.replace("--pca 3", "") if "pca" in command else PREPARED
    sh.ok(f"{command} all.csv {options} --save m.npz -o fitted.csv")
    people[:5].iloc[:, ::-1].assign(extra=1.5).to_parquet("few.parquet")
    sh.ok("predict m.npz few.parquet -o predicted.csv --backend reference")
    pd.testing.assert_frame_equal(pd.read_csv("predicted.csv"), pd.read_csv("fitted.csv")[:5])


def test_a_model_of_format_version_1_still_predicts(sh):
    # Fitted on x = 0, 2, 10, 12 of kinds a, a, b, b: the median is 6, and the deviation 26 ** 0.5.
    sh.write("t.csv", "kind,x\na,1\nb,11\nb,\nc,1\n")
    ran = sh.ok(f"predict {STORED} t.csv -o l.csv")
    result = pd.read_csv("l.csv")
    assert (result["cluster"] == result["cluster"][0]).tolist() == [True, False, False, True]
    np.testing.assert_allclose(result["distance"][:3], [0, 0, 5 / 26**0.5], atol=1e-12)
    assert "has not seen, and ignores: 'c'" in ran.err


def test_python_applies_the_saved_preparation(sh, people):
    sh.ok(f"kmeans people.csv -k 5 {PREPARED} --save m.npz -o l.npy")
    model = engine.load("m.npz")
    np.testing.assert_array_equal(model.predict(people.iloc[:, ::-1]), np.load("l.npy"))
    with pytest.raises(ValueError, match="income"):
        model.predict(people.drop(columns="income"))
    with pytest.raises(ValueError, match="region"):
        model.predict(np.zeros((2, 6)))


@pytest.mark.parametrize("fitted_on", ["frame", "matrix"])
@pytest.mark.parametrize("data", ["people.csv", "people.npy"])
def test_a_model_from_python_predicts_from_the_command_line(sh, people, fitted_on, data):
    X = people[["age", "income", "visits"]] if fitted_on == "frame" else np.load("people.npy")
    engine.save(model := engine.KMeans(4, random_state=0).fit(X), "m.npz")
    sh.ok(f"predict m.npz {data} -o l.npy")
    np.testing.assert_array_equal(np.load("l.npy"), model.labels_)


def test_data_that_does_not_fit_the_model_is_refused(sh, people):
    sh.ok("kmeans people.csv -k 3 --save m.npz")
    people.drop(columns="income").to_csv("less.csv", index=False)
    np.save("wide.npy", np.ones((3, 4)))
    assert "'income'" in sh.error("predict m.npz less.csv")
    assert "4 features" in sh.error("predict m.npz wide.npy")
    assert "no medians" in sh.error("predict m.npz people.csv --missing median")
    assert "3 clusters, not 4" in sh.error("kmeans people.csv -k 4 --init m.npz")
    for option in "--no-standardize", "--log income":
        assert f"{option.split()[0]} differs" in sh.error(
            f"kmeans people.csv --init m.npz {option}"
        )
    sh.ok("kmeans people.csv -k 3 --save m.npz --no-standardize")
    assert "--standardize differs" in sh.error("kmeans people.csv --init m.npz --standardize")
    assert "not a mixture" in sh.error("gmm people.csv --init m.npz")


@pytest.mark.parametrize(
    ("column", "change", "words"),
    [
        ("age", lambda age: age.astype(str) + "%", "has values of size 0."),
        ("income", lambda income: income / 1000, "18.3 to 97.66 (median 50.16), where"),
        ("income", lambda income: income * 100, "where the fit had 18,302 to 97,657"),
        ("income", lambda income: income * 0, "has values of size 0, "),
        ("visits", lambda _: np.nan, "is empty in 100% of the rows, and was in 0%"),
        ("region", lambda _: None, "is empty in 100% of the rows, and was in 0%"),
    ],
)
def test_a_column_on_another_scale_is_refused_until_overridden(sh, people, column, change, words):
    sh.ok("kmeans people.csv -k 3 --missing median --categorical region --save m.npz")
    people.assign(**{column: change(people[column])}).to_csv("new.csv", index=False)
    for line in "predict m.npz new.csv", "kmeans new.csv --init m.npz":
        message = sh.error(line)
        assert message.startswith(f"error: column {column!r} of new.csv")
        assert words in message
        assert sh.json(f"{line} --any-scale")["rows_used"] == 300


def test_one_row_one_cluster_and_drift_are_not_refused(sh, people):
    sh.ok("kmeans people.csv -k 3 --missing median --categorical region --save m.npz")
    drifted = people.assign(income=people.income * 2, region="north")
    for new in people[:1].assign(age=np.nan), people[people.group == "b"], drifted:
        new.to_csv("new.csv", index=False)
        assert sh.json("predict m.npz new.csv")["rows_used"] == len(new)


def test_python_refuses_another_scale_too(sh, people):
    sh.ok("kmeans people.csv -k 3 --save m.npz")
    model, cents = engine.load("m.npz"), people.assign(income=people.income * 100)
    for method in model.predict, model.transform:
        with pytest.raises(ValueError, match=r"'income' of X .* any_scale=True"):
            method(cents)
        assert len(method(cents, any_scale=True)) == 300
    np.testing.assert_array_equal(model.fit(cents).predict(cents), model.model.labels_)


def test_the_length_of_a_vector_is_no_scale_under_cosine(sh, people):
    sh.ok("kmeans people.npy -k 3 --metric cosine --save m.npz -o l.npy")
    np.save("long.npy", np.load("people.npy") * 1024)
    sh.ok("predict m.npz long.npy -o p.npy")
    np.testing.assert_array_equal(np.load("p.npy"), np.load("l.npy"))


def test_a_model_without_a_profile_takes_any_scale(sh):
    sh.write("t.csv", "kind,x\n" + "".join(f"a,{n}000\n" for n in range(1, 30)))
    assert sh.json(f"predict {STORED} t.csv")["rows_used"] == 29


def test_a_model_without_names_still_takes_a_year_by_its_place(sh):
    frame = pd.DataFrame({"x": [0.5, 1.5, 2.5, 3.5], "year": [1990, 2020, 1991, 2021]})
    engine.save(model := engine.KMeans(2, random_state=0).fit(frame.to_numpy()), "m.npz")
    frame.to_csv("t.csv", index=False)
    sh.ok("predict m.npz t.csv -o l.npy")
    np.testing.assert_array_equal(np.load("l.npy"), model.labels_)


def test_a_file_names_only_the_steps_that_were_taken(sh, people):
    sh.ok("kmeans people.csv -k 3 --save m.npz")
    steps = {"columns", "categories", "missing", "offsets", "scales"}
    assert set(engine.load("m.npz").preparation) == steps


def stop_after(monkeypatch, iteration, fault):
    watch = fitting._Monitor.__call__

    def watch_and_stop(self, state):
        watch(self, state)
        if state.iteration == iteration:
            raise fault

    monkeypatch.setattr(fitting._Monitor, "__call__", watch_and_stop)


@pytest.mark.parametrize(
    ("command", "fault"),
    [
        ("kmeans --tol 0", KeyboardInterrupt),
        ("kmeans --tol 0 --trim 0.05", KeyboardInterrupt),
        ("kmeans --tol 0 --min-size 50", KeyboardInterrupt),
        ("kmeans --tol 0", MemoryError),
        ("gmm --covariance diag", KeyboardInterrupt),
    ],
)
def test_an_interrupted_fit_resumes_to_the_same_result(sh, monkeypatch, command, fault):
    np.save("t.npy", np.random.default_rng(0).random((500, 2)) * [1, 50])
    line = f"{command} t.npy -k 9 --standardize --backend reference"
    whole = sh.json(f"{line} -o whole.npy")
    with monkeypatch.context() as patch:
        stop_after(patch, 2, fault)
        if fault is MemoryError:  # Nothing is saved at the end, so a checkpoint must serve.
            patch.setattr(fitting, "CHECKPOINT_SECONDS", 0)
            patch.setattr(fitting, "_CHECKPOINT_SHARE", np.inf)
        status = sh(f"{line} --save m.npz -o resumed.npy").status
    assert (status, Path("resumed.npy").exists()) == (2 if fault is MemoryError else 130, False)
    resumed = sh.json(f"{line} --init m.npz --save m.npz -o resumed.npy")
    np.testing.assert_array_equal(np.load("resumed.npy"), np.load("whole.npy"))
    assert resumed["iterations"] == whole["iterations"] - 2


@pytest.mark.parametrize("terminal", [False, True])
def test_progress_shows_the_time_left(sh, monkeypatch, terminal):
    np.save("t.npy", np.random.default_rng(0).random((500, 2)))
    monkeypatch.setattr(console, "_LOG_SECONDS", 0)
    monkeypatch.setattr("sys.stderr.isatty", lambda: terminal)
    monkeypatch.setenv("TERM", "xterm")
    ran = sh.ok("kmeans t.npy -k 9")
    assert "at most 0:" in ran.err
    assert "at most" not in ran.out
