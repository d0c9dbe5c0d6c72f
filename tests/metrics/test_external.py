import itertools
import math

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import cluster as theirs

from fastcluster_engine import metrics
from fastcluster_engine.metrics.contingency import Contingency, PairCounts

SHARED = (
    "rand_score",
    "adjusted_rand_score",
    "normalized_mutual_info_score",
    "adjusted_mutual_info_score",
)
labellings = st.lists(
    st.tuples(st.integers(-2, 3), st.integers(0, 4)), min_size=1, max_size=40
).map(lambda pairs: np.array(pairs).T)


def from_table(clusters_by_classes):
    table = np.array(clusters_by_classes)
    clusters, classes = np.indices(table.shape).reshape(2, -1).repeat(table.ravel(), axis=1)
    return classes, clusters


def test_the_example_of_manning_raghavan_and_schuetze_has_its_published_scores():
    true, pred = from_table([[5, 1, 0], [1, 4, 1], [2, 0, 3]])
    scores = metrics.compare(true, pred)
    assert Contingency.of(true, pred).pairs == PairCounts(20, 20, 24, 72)
    assert [round(scores[name], 2) for name in ("purity", "nmi")] == [0.71, 0.36]
    paired = [
        round(scores[name], 3) for name in ("rand", "pair_precision", "pair_recall", "pair_f")
    ]
    assert paired == [0.676, 0.5, 0.455, 0.476]
    assert round(metrics.pair_precision_recall_f(true, pred, beta=5).f, 3) == 0.456


@given(labellings)
def test_scores_are_scikit_learns(labels):
    # Two partitions into single rows agree. Their AMI is 0 / 0, which scikit-learn 1.6 may call 0.
    single_rows = all(len(set(each)) == len(each) for each in labels)
    for name in SHARED:
        expected = 1.0 if single_rows else getattr(theirs, name)(*labels)
        assert getattr(metrics, name)(*labels) == pytest.approx(expected, abs=1e-12)
    assert np.array_equal(metrics.contingency_matrix(*labels), theirs.contingency_matrix(*labels))


@pytest.mark.parametrize("average", ["min", "geometric", "arithmetic", "max"])
@pytest.mark.parametrize("classes", [3, 300])
def test_information_is_scikit_learns_under_every_average(average, classes):
    rng = np.random.default_rng(0)
    true = rng.integers(classes, size=3000)
    pred = np.where(rng.random(3000) < 0.5, true, rng.integers(classes + 9, size=3000))
    for name in SHARED[2:]:
        ours, expected = (
            getattr(module, name)(true, pred, average_method=average)
            for module in (metrics, theirs)
        )
        assert ours == pytest.approx(expected, abs=1e-10)


@given(labellings)
def test_accuracy_is_that_of_the_best_matching_and_at_most_the_purity(labels):
    table = theirs.contingency_matrix(*labels)
    best = table[linear_sum_assignment(table, maximize=True)].sum() / table.sum()
    assert metrics.clustering_accuracy(*labels) == best
    assert metrics.purity_score(*labels) == table.max(axis=0).sum() / table.sum() >= best


@given(labellings)
def test_pair_scores_count_the_pairs(labels):
    same = np.array([a == b for a, b in itertools.combinations(labels.T, 2)]).reshape(-1, 2)
    hits, (classes, clusters) = same.all(axis=1).sum(), same.sum(axis=0)
    shares = [(hits, clusters), (hits, classes), (2 * hits, classes + clusters)]
    expected = [
        part / whole if whole else float(classes == clusters == 0) for part, whole in shares
    ]
    assert metrics.pair_precision_recall_f(*labels) == pytest.approx(expected)


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: x.astype(">i2"),
        lambda x: (x * 60 - 120).astype(np.int8),
        lambda x: x.astype(np.uint64) + np.uint64(2**63),
        lambda x: x * 10**17 - 2**62,
        lambda x: x * 40,
        lambda x: x.astype(np.float16),
        lambda x: x.astype("datetime64[D]"),
        lambda x: x.astype(str),
        lambda x: x.astype("S3").repeat(2)[::2],
        lambda x: np.char.add(x.astype(">U1"), "é"),
        lambda x: x.repeat(2)[::2],
        lambda x: [[1, "1", (1,), b"1", 2.5][i] for i in x],
        lambda x: pd.Series(x.astype(str), dtype="category"),
        lambda x: pd.Series(x, dtype="Int32"),
        lambda x: pl.Series(x.astype(str)),
        lambda x: pa.chunked_array([x[:9], x[9:]]),
    ],
)
def test_labels_of_any_type_score_alike(convert):
    true, pred = np.random.default_rng(0).integers(5, size=(2, 200))
    expected = metrics.compare(true, pred)
    assert metrics.compare(convert(true), convert(pred)) == pytest.approx(expected)


def test_millions_of_labels_in_two_clusters_do_not_overflow():
    true, pred = from_table([[1_500_000, 500_000], [500_000, 1_500_000]])
    assert metrics.adjusted_rand_score(true, pred) == pytest.approx(0.25, abs=1e-6)
    huge = Contingency(np.array([0, 1]), np.array([0, 1]), np.array([2**33, 2**33]))
    assert huge.pairs == PairCounts(2 * math.comb(2**33, 2), 0, 0, 2**66)


def test_a_hundred_thousand_classes_need_no_dense_table():
    rows = np.arange(200_000)
    scores = metrics.compare(rows // 2, rows // 4)
    assert (scores["purity"], scores["accuracy"], scores["pair_recall"]) == (0.5, 0.5, 1)


@pytest.mark.parametrize("labels", [[], [7], [1, 1], [1, 2, 3], [True, False, True]])
def test_a_labelling_agrees_fully_with_itself(labels):
    assert set(metrics.compare(labels, labels).values()) == {1.0}


@pytest.mark.parametrize(
    "labels",
    [
        [1, np.nan],
        ["a", None],
        ["a", np.nan],
        pd.Series(["a", None], dtype="string"),
        pl.Series([1, None]),
        np.array(["2020", "NaT"], "datetime64[D]"),
        np.ma.array([1, 2], mask=[False, True]),
    ],
)
def test_a_missing_label_is_an_error_that_names_its_row(labels):
    with pytest.raises(ValueError, match=r"labels_pred contains NaN .* at row 1"):
        metrics.compare([0, 1], labels)


def test_bad_shapes_and_options_are_errors():
    with pytest.raises(ValueError, match=r"inconsistent numbers of samples: \[2, 3\]"):
        metrics.rand_score([0, 1], [0, 1, 2])
    with pytest.raises(ValueError, match="labels_true must be 1D"):
        metrics.rand_score([[0, 1]], [0, 1])
    with pytest.raises(ValueError, match="infinity at row 1"):
        metrics.rand_score([0, np.inf], [0, 1])
    with pytest.raises(ValueError, match="average_method"):
        metrics.normalized_mutual_info_score([0], [0], average_method="median")
    with pytest.warns(UserWarning, match="continuous"):
        metrics.rand_score([0.5, 1], [0, 1])


@pytest.mark.parametrize("labels", [[-1, 2**63, 2**63 + 1, -1], np.array([[0], [1], [2], [0]])])
def test_hashes_beside_a_noise_label_and_a_column_of_labels_keep_their_classes(labels):
    assert metrics.contingency_matrix(labels, [0, 1, 2, 0]).tolist() == np.diag([2, 1, 1]).tolist()


@pytest.mark.parametrize(
    "names", [["b", "", "ab", "a", "é"], [b"b", b"", b"ab"], [7**20, -(7**21), 3]]
)
def test_the_table_follows_the_sorted_labels(names):
    true, pred = np.random.default_rng(0).choice(np.array(names), (2, 300))
    assert np.array_equal(
        metrics.contingency_matrix(true, pred), theirs.contingency_matrix(true, pred)
    )
