"""Long random comparisons with the reference, on rows that lie against unreadable pages.

Vector loads are unchecked, so a read past either end of the rows must crash to be seen. Scratch
arrays are covered by running the same comparisons with bounds checks compiled in.
"""

import ctypes
import mmap
import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.cluster import hierarchy

import fastcluster_engine as fe
from tests.algorithms.hierarchy.routes import as_for_many_rows
from tests.kernels.awkward import KINDS, awkward_rows

pytestmark = [
    pytest.mark.long,
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
]
ROUNDS = int(os.environ.get("ROUNDS", "150"))


def guarded(x, rng):
    """A copy of `x`, in either order, that starts or ends on the edge of readable memory."""
    page = mmap.PAGESIZE
    room = -(-x.nbytes // page) * page
    memory = mmap.mmap(-1, room + 2 * page)
    start = np.frombuffer(memory, np.uint8).ctypes.data
    for guard in (start, start + page + room):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(guard), ctypes.c_size_t(page), 0) == 0
    offset = page + rng.choice([0, room - x.nbytes], p=[0.25, 0.75])
    copy = np.ndarray(x.shape, x.dtype, memory, offset, order=rng.choice(["C", "C", "F"]))
    copy[:] = x
    return copy


def trials(backend, kinds, most_rows, widest):
    if backend == "reference":
        pytest.skip("it is the standard")
    for seed in range(ROUNDS if backend == "cpu" else ROUNDS // 10):
        rng = np.random.default_rng(seed)
        n, d = (
            int(np.exp(rng.uniform(np.log(low), np.log(high))))
            for low, high in ((12, most_rows), (1, widest))
        )
        kind = rng.choice(kinds)
        x = awkward_rows(kind, n, d, rng.choice(["f4", "f8"]), rng)
        if kind == "ties":
            x = (x + 1).astype(rng.choice(["f2", "u1", "i2", ">f4"]))
        print(f"seed {seed}: {kind}, {x.shape} {x.dtype}")
        yield guarded(x, rng), rng, {"backend": backend, "n_threads": int(rng.integers(1, 4))}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("KMeans", {}),
        ("KMeans", {"trim": 0.1}),
        ("KMeans", {"refine": True}),
        ("MiniBatchKMeans", {}),
        ("BisectingKMeans", {}),
    ],
)
def test_the_kmeans_family_gives_the_references_bits(backend, name, options):
    plain = name == "KMeans" and not options
    for x, rng, where in trials(backend, KINDS, 4000 if plain else 400, 300 if plain else 40):
        k = int(np.exp(rng.uniform(0, np.log(min(len(x) // 2, 200 if plain else 12)))))
        weights = (
            rng.choice([0, 0.3, 1, 7], len(x)) + np.eye(1, len(x))[0]
            if rng.random() < 0.3
            else None
        )
        given = {"n_clusters": k, "max_iter": 8, "random_state": 0, **options}
        model, truth = (
            getattr(fe, name)(**given, **place).fit(x, sample_weight=weights)
            for place in (where, {"backend": "reference"})
        )
        assert_array_equal(model.cluster_centers_, truth.cluster_centers_)
        assert_array_equal(model.labels_, truth.labels_)
        assert_array_equal(model.predict(x), truth.labels_)
        if backend == "cpu" and x.dtype.str in ("<f4", "<f8"):
            model.fit(matrix := sparse.csr_array(x), sample_weight=weights)
            assert_array_equal(model.cluster_centers_, truth.cluster_centers_)
            assert_array_equal(model.predict(matrix), truth.labels_)


def test_mixtures_and_pca_agree_with_the_reference(backend):
    for x, rng, where in trials(backend, ["plain", "offset"], 3000, 50):
        places, count = (where, {"backend": "reference"}), int(rng.integers(1, min(x.shape) + 1))
        pca, truth = (fe.PCA(count, random_state=0, **place).fit(x) for place in places)
        assert_allclose(pca.explained_variance_, truth.explained_variance_, rtol=1e-3, atol=1e-4)
        assert_allclose(
            pca.transform(x), pca.set_params(backend="reference").transform(x), atol=1e-3
        )
        kind = str(rng.choice(["full", "tied", "diag", "spherical"]))
        given = {"covariance_type": kind, "max_iter": 2, "reg_covar": 0.1, "random_state": 0}
        k = int(rng.integers(1, 10))
        mixture, truth = (fe.GaussianMixture(k, **given, **place).fit(x) for place in places)
        assert_allclose(mixture.score_samples(x), truth.score_samples(x), rtol=1e-3, atol=2e-2)


def test_trees_and_silhouettes_agree_with_scipy_or_the_reference(backend, monkeypatch):
    methods = ["single", "complete", "average", "weighted", "centroid", "median", "ward"]
    for x, rng, where in trials(backend, ["plain", "huge", "tiny", "scaled"], 700, 40):
        places = where, {"backend": "reference"}
        method = str(rng.choice([*methods, "diameter", "diana"]))
        if method in methods:
            truth = hierarchy.linkage(x, method)
        else:
            truth = fe.linkage(x, method, backend="reference")
        with monkeypatch.context() as patch:
            if rng.random() < 2 / 3:
                as_for_many_rows(patch)
            assert_allclose(fe.linkage(x, method, **where)[:, 2], truth[:, 2], rtol=1e-9)
        labels = np.arange(len(x)) % rng.integers(2, 10)
        found, truth = (fe.metrics.silhouette_samples(x, labels, **place) for place in places)
        assert_allclose(found, truth, atol=1e-4)


def test_the_same_hold_with_bounds_checks(tmp_path):
    checked = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path), "EXAMPLES": "300"}
    screens = os.path.join(os.path.dirname(__file__), "kernels", "cpu", "test_screens.py")
    # A task that Python did not call can only report its IndexError as unraisable.
    chosen = [
        "-W",
        "error::pytest.PytestUnraisableExceptionWarning",
        "-m",
        "not cuda",
        "-k",
        "not bounds_checks and not processors",
        __file__,
        screens,
    ]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-x", "--show-capture=no", *chosen],
        env=os.environ | checked,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
