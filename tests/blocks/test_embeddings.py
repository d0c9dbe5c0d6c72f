"""A table's column of embeddings as X."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import parquet

import fastcluster_engine as engine
from fastcluster_engine import KMeans, metrics
from fastcluster_engine.blocks.inputs import as_input

X = (np.random.default_rng(0).normal(size=(60, 4)) + np.arange(60)[:, None] % 3 * 9).astype("f4")
LABELS = np.arange(60) % 3
FIXED = pa.FixedSizeListArray.from_arrays(X.ravel(), 4)
LISTS = pa.ListArray.from_arrays(np.arange(0, 241, 4, np.int32), X.ravel())
OTHERS = {"id": np.arange(60), "text": ["a"] * 60, "tags": [["a"]] * 60}


def arrow_series(lists):
    return pd.Series(lists, dtype=pd.ArrowDtype(lists.type))


UNCOPIED = {
    "fixed": FIXED,
    "list": LISTS,
    "large list": LISTS.cast(pa.large_list(pa.float32())),
    "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(X),
    "one chunk": pa.chunked_array([FIXED[:0], FIXED]),
    "table": pa.table({**OTHERS, "v": LISTS}),
    "batch": pa.record_batch({"v": FIXED}),
    "polars array": pl.Series("v", FIXED),
    "polars list": pl.Series("v", LISTS),
    "polars frame": pl.DataFrame({**OTHERS, "v": pl.Series(FIXED)}),
    "pandas arrow": arrow_series(LISTS),
    "pandas arrow frame": pd.DataFrame({**OTHERS, "v": arrow_series(FIXED)}),
}
COLUMNS = UNCOPIED | {
    "chunks": pa.chunked_array([LISTS[:7], LISTS[7:]]),
    "polars chunks": pl.concat([pl.Series(FIXED[:7]), pl.Series(FIXED[7:])], rechunk=False),
    "pandas objects": pd.Series(list(X), np.arange(60)[::-1]),
    "pandas frame": pd.DataFrame({"v": list(X)}),
    "pandas wide frame": pd.DataFrame({**OTHERS, "v": list(X)}),
    "objects": pd.Series(list(X)).to_numpy(),
}


@pytest.mark.parametrize("kind", COLUMNS)
@pytest.mark.parametrize("rows", [slice(None), slice(5, 41)])
def test_a_column_is_its_matrix_and_is_copied_only_if_it_must_be(kind, rows):
    given = COLUMNS[kind]
    matrix = as_input(getattr(given, "iloc", given)[rows]).data
    np.testing.assert_array_equal(matrix, X[rows], strict=True)
    assert np.shares_memory(matrix, X) or kind not in UNCOPIED


CALLS = {
    **{
        kind.__name__: lambda x, kind=kind: kind(3, random_state=0).fit(x).transform(x)
        for kind in (KMeans, engine.MiniBatchKMeans, engine.BisectingKMeans, engine.GaussianMixture)
    },
    **{
        type(model).__name__: lambda x, model=model: model.fit(x).predict(x)
        for model in (
            engine.AgglomerativeClustering(3),
            engine.DivisiveClustering(3),
            engine.DBSCAN(2),
            engine.HDBSCAN(),
            engine.SpectralClustering(3, gamma=0.01, random_state=0),
        )
    },
    "PCA": lambda x: engine.PCA(4).fit(x).inverse_transform(x),
    "set_output": lambda x: engine.PCA(2).set_output(transform="pandas").fit_transform(x),
    "NearestNeighbors": lambda x: engine.NearestNeighbors().fit(x).kneighbors(x),
    "kneighbors_graph": lambda x: engine.kneighbors_graph(x, 3).toarray(),
    "linkage": engine.linkage,
    "k_means": lambda x: engine.k_means(x, 3, random_state=0)[0],
    "kmeans_plusplus": lambda x: engine.kmeans_plusplus(x, 3, random_state=0)[0],
    "choose_k": lambda x: engine.choose_k(x, range(2, 5), rng=0).model.cluster_centers_,
    "evaluate": lambda x: list(metrics.evaluate(x, LABELS).values()),
    "silhouette": lambda x: metrics.silhouette_samples(x, LABELS),
    "describe_clusters": lambda x: repr(metrics.describe_clusters(x, LABELS)),
}


@pytest.mark.parametrize("name", CALLS)
def test_every_call_takes_a_column_as_it_takes_the_matrix(name):
    wanted = CALLS[name](X)
    for kind in "chunks", "table", "polars list", "polars frame", "pandas objects", "pandas frame":
        np.testing.assert_array_equal(CALLS[name](COLUMNS[kind]), wanted, kind)


@pytest.mark.parametrize("kind", ["chunks", "polars list", "pandas objects"])
def test_a_column_may_be_the_centres(kind):
    assert KMeans.from_centers(COLUMNS[kind]).predict(X).tolist() == [*range(60)]


def test_a_model_of_a_table_has_the_width_of_its_embeddings_and_no_names():
    model = KMeans(3).fit(COLUMNS["pandas wide frame"])
    assert (model.n_features_in_, hasattr(model, "feature_names_in_")) == (4, False)
    with pytest.raises(ValueError, match="X has 2 features"):
        model.predict(pl.Series([[1.0, 2.0]]))


@pytest.mark.parametrize(
    "make",
    [
        pa.array,
        lambda rows: pa.table(
            {"v": pa.chunked_array([rows[:1], rows[1:]], pa.list_(pa.float64()))}
        ),
        pl.Series,
        pd.Series,
        lambda rows: pd.DataFrame({"v": arrow_series(pa.array(rows))}),
    ],
)
@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([None, [1.0, 2.0], [1.0, 2.0]], "row 0 has no list"),
        ([[1.0, 2.0], [1.0, 2.0], None], "row 2 has no list"),
        ([[1.0, 2.0], [1.0], [1.0, 2.0, 3.0]], "row 1 has 1 values in .*, not 2"),
        ([[1.0, 2.0], [1.0, 2.0], [1.0, None]], "NaN at row 2, column 1"),
    ],
)
def test_a_null_or_ragged_row_is_named(make, rows, message):
    with pytest.raises(ValueError, match=message):
        KMeans(2).fit(make(rows))


def test_a_table_of_two_such_columns_and_a_dask_frame_are_refused():
    with pytest.raises(ValueError, match=r"several columns of lists, \['a', 'b'\]"):
        KMeans(2).fit(pa.table({"a": FIXED, "b": LISTS}))
    with pytest.raises(ValueError, match="Pass a Dask array"):
        KMeans(2).fit(dd.from_pandas(pd.DataFrame({"v": arrow_series(LISTS)}), 2))


@pytest.mark.parametrize("kind", ["fixed", "list", "large list", "tensor"])
def test_scan_takes_the_same_column_from_parquet(tmp_path, kind):
    parquet.write_table(pa.table({**OTHERS, "v": COLUMNS[kind]}), tmp_path / "x.parquet")
    np.testing.assert_array_equal(engine.scan(tmp_path / "x.parquet").to_numpy(), X, strict=True)
