"""Saved models: an .npz of plain arrays, with a JSON manifest that says how they fit together.

The manifest is `{"format": ..., "version": 1, "model": value}`. A value is a JSON scalar, a list of
values, or an object with a key that names its kind. An "array" that was a frame or a series also
has its "labels". What version 1 wrote must load for ever.
"""

import importlib
import importlib.util
import json
import os
import tokenize
import zipfile
import zlib
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from fastcluster_engine.blocks.arrays import as_block
from fastcluster_engine.blocks.outputs import on_host
from fastcluster_engine.blocks.sparse import as_csr
from fastcluster_engine.estimators.checks import column_labels
from fastcluster_engine.persistence.atomic import replacing

FORMAT, VERSION = "fastcluster-engine model", 1
_MANIFEST = "manifest"
_PLAIN_KINDS = "biufU"
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, tokenize.TokenError, SyntaxError, EOFError, OSError),
    *(ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RuntimeError),
)
"""What reading and building can raise when a file's contents are wrong."""


@dataclass(frozen=True)
class _Loadable:
    """Where a class lives, and the arrays that its kernels would trust."""

    module: str
    shapes: dict[str, str] = field(default_factory=dict)
    """A letter for each axis of an attribute. Like letters are equal, and d is `n_features_in_`."""


_LOADABLE = {
    "AgglomerativeClustering": _Loadable("estimators.agglomerative", {"training_rows_": "nd"}),
    "DivisiveClustering": _Loadable("estimators.divisive", {"training_rows_": "nd"}),
    "GaussianMixture": _Loadable("estimators.mixture", {"weights_": "k", "means_": "kd"}),
    "PCA": _Loadable("estimators.pca", {"components_": "kd", "mean_": "d", "scale_": "d"}),
    "DBSCAN": _Loadable("estimators.dbscan", {"labels_": "n", "core_sample_indices_": "c"}),
    "HDBSCAN": _Loadable(
        "estimators.hdbscan", {"labels_": "n", "core_distances_": "n", "training_rows_": "md"}
    ),
    "KNeighborsTransformer": _Loadable("estimators.neighbours", {"_fit_X": "nd"}),
    "NearestNeighbors": _Loadable("estimators.neighbours", {"_fit_X": "nd"}),
    "PreparedModel": _Loadable("estimators.prepared"),
    "SpectralClustering": _Loadable("estimators.spectral", {"training_rows_": "nd"}),
    "BisectingKMeans": _Loadable(
        "estimators.bisecting",
        {"cluster_centers_": "kd", "_node_centres": "md", "_node_labels": "m", "_parents": "s"},
    ),
    "KMeans": _Loadable("estimators.kmeans", {"cluster_centers_": "kd"}),
    "MiniBatchKMeans": _Loadable(
        "estimators.minibatch", {"cluster_centers_": "kd", "_centres": "kd", "_counts": "k"}
    ),
}
"""The only classes that a file can name."""


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator to `path`, replacing any file there only once the new one is whole.

    Parameters
    ----------
    model : a fitted estimator of this package
        `labels_` is moved to the host, or computed if it is lazy. Code is never saved: a
        `callback`, a callable `init`, `metric` or `connectivity`, and a generator given as
        `random_state` load as that parameter's default. A frame keeps its column names, and loads
        as a pandas frame, or without pandas as an Arrow table. A sparse matrix loads as a CSR
        array.
    path : str or path
        Used as it is, with no suffix added. A replaced file keeps its permissions, a symbolic link
        is followed, and a pipe or a device is written to. A folder, or a path through a missing
        one, is an OSError.
    """
    if not _is_loadable(model):
        raise TypeError(f"save takes one of {', '.join(_LOADABLE)}, not {type(model).__name__}.")
    check_is_fitted(model)
    arrays: dict[str, Any] = {}
    manifest = {"format": FORMAT, "version": VERSION, "model": _encode(model, arrays)}
    arrays[_MANIFEST] = np.frombuffer(json.dumps(manifest).encode(), np.uint8)
    with replacing(path) as file:
        np.savez(file, **arrays)


def load(path: str | os.PathLike[str]) -> Any:
    """The estimator that `save` wrote to `path`. Loading runs no code from the file.

    Parameters
    ----------
    path : str or path
        A file from `save`, or from the command line's `--save`.

    Returns
    -------
    estimator
        The fitted model. One from the command line is a `PreparedModel`.

    Raises
    ------
    ValueError
        If the file is damaged, is not a model, or has a newer format.
    """
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                manifest = json.loads(_read(archive, _MANIFEST).tobytes())
                if manifest["format"] != FORMAT or not manifest["version"] >= 1:
                    raise ValueError("it has another format")
                if manifest["version"] <= VERSION:
                    return _decode({"estimator": manifest["model"]["estimator"]}, archive)
        except _DAMAGE as error:
            raise ValueError(
                f"{os.fspath(path)} is damaged, or is not a fastcluster-engine model: {error}"
            ) from error
    raise ValueError(
        f"{os.fspath(path)} has format version {manifest['version']}, and this release reads up to "
        f"version {VERSION}. Load it with a newer release."
    )


def _class(name: str) -> Any:
    if name not in _LOADABLE:
        raise ValueError(f"this release has no estimator named {name!r}")
    return getattr(importlib.import_module(f"fastcluster_engine.{_LOADABLE[name].module}"), name)


def _is_loadable(value: Any) -> bool:
    return type(value).__name__ in _LOADABLE and type(value) is _class(type(value).__name__)


def _is_code(value: Any) -> bool:
    return callable(value) or isinstance(value, np.random.RandomState | np.random.Generator)


def _encode(value: Any, arrays: dict[str, Any]) -> Any:
    """`value` for the manifest. Its arrays are added to `arrays`."""
    value = on_host(value)
    if isinstance(value, np.generic):
        return {"scalar": _encode(np.asarray(value), arrays)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list):
        return [_encode(item, arrays) for item in value]
    if isinstance(value, tuple):
        return {"tuple": _encode(list(value), arrays)}
    if isinstance(value, dict):
        return {"dict": [_encode(list(pair), arrays) for pair in value.items()]}
    if _is_loadable(value):
        return {"estimator": _encode_estimator(value, arrays)}
    if (labels := column_labels(value)) is not None:
        return _encode(as_block(value), arrays) | {"labels": _encode(labels, arrays)}
    if hasattr(value, "iloc") and value.dtype.kind in "biuf":  # A series, as a row of `init` is.
        labels = column_labels(value.to_frame().T)
        return _encode(np.asarray(value), arrays) | {"labels": _encode(labels, arrays)}
    if sparse.issparse(value):
        csr = sparse.csr_array(value)
        return {"sparse": _encode([csr.data, csr.indices, csr.indptr, csr.shape], arrays)}
    array = np.asarray(value)
    if array.dtype.kind in _PLAIN_KINDS:
        arrays[name := f"array{len(arrays)}"] = array
        return {"array": name}
    if array.dtype == object and array.ndim == 1:
        return {"objects": _encode(array.tolist(), arrays)}
    raise TypeError(f"A saved model cannot hold a {type(value).__name__}.")


def _encode_estimator(model: Any, arrays: dict[str, Any]) -> dict[str, Any]:
    parameters = model.get_params(deep=False)
    skipped = {*parameters, "_metadata_request"}
    return {
        "class": type(model).__name__,
        "parameters": {n: _encode(v, arrays) for n, v in parameters.items() if not _is_code(v)},
        "attributes": {n: _encode(v, arrays) for n, v in vars(model).items() if n not in skipped},
    }


def _decode(value: Any, archive: zipfile.ZipFile) -> Any:
    match value:
        case None | bool() | int() | float() | str():
            return value
        case list():
            return [_decode(item, archive) for item in value]
        case {"tuple": items}:
            return tuple(_decode(items, archive))
        case {"dict": pairs}:
            return dict(_decode(pairs, archive))
        case {"array": name, "labels": labels}:
            return _labelled(_read(archive, name), _decode(labels, archive))
        case {"array": name}:
            return _read(archive, name)
        case {"sparse": parts}:
            *compressed, shape = _decode(parts, archive)
            return as_csr(sparse.csr_array(tuple(compressed), shape))
        case {"scalar": array}:
            return _decode(array, archive)[()]
        case {"objects": items}:
            return np.fromiter(_decode(items, archive), object)
        case {"estimator": {"class": name, "parameters": given, "attributes": fitted}}:
            model = _class(name)(**{key: _decode(v, archive) for key, v in given.items()})
            for key in filter(partial(hasattr, type(model)), fitted):
                raise ValueError(f"{key!r} is not an attribute of a fitted {name}")
            model.__setstate__({key: _decode(item, archive) for key, item in fitted.items()})
            _check_shapes(model, _LOADABLE[name].shapes)
            return model
    raise ValueError("its manifest has a value of no known kind")


def _labelled(values: np.ndarray, labels: list[Any]) -> Any:
    """A frame or series again, so that a refit can hold its labels to the columns of X."""
    if importlib.util.find_spec("pandas"):
        import pandas

        if values.ndim == 1:
            return pandas.Series(values, index=labels)
        return pandas.DataFrame(values, columns=labels)
    if values.ndim == 2 and all(isinstance(label, str) for label in labels):
        import pyarrow

        return pyarrow.table(list(values.T), names=labels)
    return values


def _read(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(f"{name}.npy") as member:
        try:
            array = np.lib.format.read_array(member, allow_pickle=False)
        except MemoryError as error:
            raise ValueError(error) from None
        # The checksum is compared only once the member's end has been read.
        if member.read(1) or array.dtype.kind not in _PLAIN_KINDS:
            raise ValueError(f"{name} is not what its header says")
    return array


def _check_shapes(model: Any, shapes: dict[str, str]) -> None:
    sizes = {"d": getattr(model, "n_features_in_", None)}
    for name, axes in shapes.items():
        shape = getattr(model, name).shape
        if shape != tuple(map(sizes.setdefault, axes, shape)) or len(shape) != len(axes):
            raise ValueError(f"{name} has the shape {shape}, which does not fit the rest")
