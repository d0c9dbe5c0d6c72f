"""Arrays as users have them, good and bad."""

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from fastcluster_engine import KMeans
from tests.kernels.awkward import brute_labels

X = np.random.default_rng(0).integers(0, 100, (203, 11)).astype(float)
COLUMNS = {
    f"c{j}": X[:, j].astype(t)
    for j, t in enumerate(["f8", "f4", "f2", "i8", "i4", "i2", "i1", "u8", "u4", "u2", "u1"])
}


def read_only(x):
    x = x.copy()
    x.flags.writeable = False
    return x


FORMS = {
    "read-only": lambda: read_only(X),
    "Fortran": lambda: np.asfortranarray(X),
    "strided": lambda: X.repeat(2, axis=0).repeat(3, axis=1)[::2, ::3],
    "some columns": lambda: np.hstack((X, X))[:, :11],
    "reversed": lambda: X[::-1].copy()[::-1],
    "unaligned": lambda: np.frombuffer(b"." + X.tobytes(), offset=1).reshape(X.shape),
    "big-endian": lambda: X.astype(">f8"),
    "big-endian int": lambda: X.astype(">i2"),
    "int": lambda: X.astype(int),
    "long double": lambda: X.astype(np.longdouble),
    "list": X.tolist,
    "pandas": lambda: pd.DataFrame(COLUMNS),
    "pandas, one array": lambda: pd.DataFrame(X),
    "nullable": lambda: pd.DataFrame(X).convert_dtypes(),
    "Polars": lambda: pl.DataFrame(COLUMNS),
    "Arrow": lambda: pa.table(COLUMNS),
}


@pytest.mark.parametrize("form", FORMS)
def test_any_form_gives_the_clean_copys_fit_and_is_unchanged(backend, form):
    x, given = FORMS[form](), {"n_clusters": 5, "max_iter": 3, "random_state": 0}
    model, clean = (
        KMeans(backend=backend, **given).fit(x),
        KMeans(backend="reference", **given).fit(X),
    )
    assert_array_equal(model.cluster_centers_, clean.cluster_centers_)
    assert_array_equal(model.predict(x), clean.labels_)
    assert_array_equal(np.asarray(x, float), X)


def test_booleans_are_zeros_and_ones(backend):
    model, clean = (
        KMeans(3, random_state=0, backend=backend).fit(x) for x in (X > 50, (X > 50) * 1.0)
    )
    assert_array_equal(model.cluster_centers_, clean.cluster_centers_)


def test_a_float32_model_loaded_read_only_predicts_float64_rows(backend, tmp_path):
    joblib.dump(KMeans(4, random_state=0, backend=backend).fit(X.astype("f4")), tmp_path / "model")
    model = joblib.load(tmp_path / "model", mmap_mode="r")
    assert_array_equal(model.predict(X + 0.1), brute_labels(X + 0.1, model.cluster_centers_))


@pytest.mark.parametrize("call", ["fit", "predict", "transform", "score", "assign"])
@pytest.mark.parametrize(
    ("value", "name"), [(np.nan, "NaN"), (-np.inf, "infinity"), (1e200, "large")]
)
def test_a_bad_value_is_named_by_row_and_column(backend, call, value, name):
    x = X.copy()
    x[202, 7] = value
    with pytest.raises(ValueError, match=f"{name}.* at row 202, column 7"):
        getattr(KMeans.from_centers(X[:3], backend=backend), call)(x)


@pytest.mark.parametrize("call", ["fit", "predict"])
def test_a_zero_row_under_cosine_is_named(backend, call):
    x = X.copy()
    x[17] = 0
    with pytest.raises(ValueError, match="Row 17 of X has no direction"):
        getattr(KMeans.from_centers(X[:3], metric="cosine", backend=backend), call)(x)


@pytest.mark.parametrize(
    ("x", "weights", "words"),
    [
        (X[:0], None, r"0 sample.*\(0, 11\)"),
        (X[:, :0], None, r"0 feature.*\(203, 0\)"),
        (X[:, 0], None, r"1D array of shape \(203,\)"),
        (X * 1e-200, None, "underflow"),
        (X * 1e150, 1e9, "overflow"),
        (X * 1j, None, "Complex"),
        (np.ma.masked_equal(X, 3), None, "masked"),
        (pd.DataFrame({"a": [1, 2], "town": ["x", "y"]}), None, "Column 'town'"),
        (pd.DataFrame({"a": pd.array([1, None])}), None, "NaN at row 1, column 0"),
        (X, -np.eye(203)[9], "row 9 has -1"),
        (X, np.ma.masked_less(np.arange(203), 3), "sample_weight has masked"),
        (X, np.zeros(203), "zero for every row"),
        (X, np.ones(5), r"\(5,\), expected \(203,\)"),
    ],
)
def test_unusable_input_is_refused_with_its_cause(x, weights, words):
    with pytest.raises(ValueError, match=words):
        KMeans(2).fit(x, sample_weight=weights)


def test_columns_in_another_order_are_named():
    frame = pd.DataFrame(X[:, :3], columns=["age", "height", "income"])
    model = KMeans(2).fit(frame)
    with pytest.raises(ValueError, match=r"(?s)same order.*'age', 'height'.*'height', 'age'"):
        model.predict(frame[["height", "age", "income"]])


@pytest.mark.long
def test_offsets_past_two_to_the_31_are_right():
    x = np.zeros((2**21 + 999, 1024), np.uint8)
    x[-500:] = 200
    model = KMeans(2, random_state=0, backend="cpu").fit(x)
    assert model.inertia_ == 0
    assert np.flatnonzero(model.labels_ == model.labels_[-1])[0] == len(x) - 500


@pytest.mark.long
def test_rows_times_centres_past_two_to_the_31_are_right():
    x = np.arange(2**20, dtype=np.float32)[:, None]
    assert_array_equal(KMeans.from_centers(x[127::256] + 0.5).predict(x), np.arange(2**20) // 256)


@pytest.mark.parametrize("dtype", ["boolean", "Int8", "Float32"])
def test_a_missing_value_in_a_lone_nullable_column_is_named(dtype):
    with pytest.raises(ValueError, match="NaN at row 1, column 0"):
        KMeans(2).fit(pd.DataFrame({"a": pd.array([1, None, 0], dtype)}))


def test_a_callable_init_may_shuffle_the_rows_of_a_frame():
    def shuffled(x, k, random_state):
        random_state.shuffle(x)
        return x[:k]

    frame = pd.DataFrame(X)
    KMeans(3, init=shuffled, n_init=1).fit(frame)
    assert_array_equal(frame, X)
