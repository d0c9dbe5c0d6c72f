import dask
import dask.array as da
import numpy as np
import pytest
from scipy import sparse

from fastcluster_engine import PCA, KMeans, metrics

DENSE = np.random.default_rng(0).integers(1, 9, (12, 4)).astype(float)
MESSAGE = "malformed|index pointer|same size"


def setting(name, at, value):
    return lambda X: getattr(X, name).__setitem__(at, value)


def replacing(name, change):
    return lambda X: setattr(X, name, change(getattr(X, name)))


def emptied(X):
    X.indptr[1], X.indptr[2:] = 10**8, 0


COMPRESSED = [
    setting("indices", 1, 10**8),
    setting("indices", 1, -(10**8)),
    setting("indices", -1, 12),
    setting("indptr", 1, 10**8),
    setting("indptr", 1, -5),
    setting("indptr", -1, 10**8),
    setting("indptr", 0, 1),
    replacing("indptr", lambda starts: starts[:-1]),
    replacing("data", lambda values: values[:2]),
    replacing("indices", lambda indices: indices + 0.5),
    emptied,
]
DAMAGE = [
    *((kind, damage) for kind in ("csr", "csc", "bsr") for damage in COMPRESSED),
    ("bsr", replacing("data", lambda values: np.ones((len(values), 5, 3)))),
    *(("coo", setting(name, 1, value)) for name in ("row", "col") for value in (10**8, -1, 12)),
    ("coo", replacing("data", lambda values: values[:2])),
    ("dia", replacing("offsets", lambda offsets: offsets[:2])),
    ("dia", replacing("offsets", lambda offsets: offsets.astype(np.int64) + 2**32)),
    ("lil", lambda X: X.rows[3].__setitem__(0, 10**8)),
    ("lil", lambda X: X.data[3].extend([1.0] * 10**5)),
]


def damaged(kind, damage, dtype=float):
    X = sparse.csr_array(DENSE.astype(dtype))
    X = X.tobsr((2, 2)) if kind == "bsr" else X.asformat(kind)
    damage(X)
    return X


@pytest.mark.parametrize(("kind", "damage"), DAMAGE)
def test_a_malformed_matrix_is_refused_wherever_it_is_given(kind, damage):
    X, fitted = damaged(kind, damage), KMeans.from_centers(DENSE[:2])
    for call in KMeans(2).fit, PCA(1).fit, fitted.predict, KMeans.from_centers:
        with pytest.raises(ValueError, match=MESSAGE):
            call(X)
    with pytest.raises(ValueError, match=MESSAGE):
        metrics.inertia(damaged(kind, damage, np.longdouble), np.arange(12) % 2)


@pytest.mark.parametrize("kind", ["csr", "csc"])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_malformed_dask_chunk_is_refused(kind, axis):
    chunks = sparse.csr_array(DENSE).asformat(kind), damaged(kind, COMPRESSED[0])
    meta = sparse.csr_array((0, 0))
    parts = [da.from_delayed(dask.delayed(chunk), DENSE.shape, meta=meta) for chunk in chunks]
    with pytest.raises(ValueError, match="malformed"):
        KMeans(2).fit(da.concatenate(parts, axis))


@pytest.mark.parametrize("kind", ["csr", "csc", "bsr", "coo", "dia", "lil", "dok"])
def test_sound_matrices_of_every_format_are_taken(kind):
    model = KMeans.from_centers(DENSE[:3])
    for values in DENSE * (DENSE > 4), 0 * DENSE:
        X = sparse.csr_array(values).asformat(kind)
        np.testing.assert_array_equal(model.predict(X), model.predict(values))
