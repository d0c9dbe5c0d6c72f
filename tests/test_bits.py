"""A seeded k-means fit has the same bits on every processor and system, and with every NumPy."""

from hashlib import sha256

import numpy as np
import pytest

from fastcluster_engine import KMeans, kmeans_batch
from fastcluster_engine.kernels.cpu.distance.screen_f32 import Float32Points
from fastcluster_engine.kernels.cpu.distance.screen_i8 import Int8Points
from fastcluster_engine.kernels.cpu.distance.screen_i16 import Int16Points
from fastcluster_engine.kernels.cpu.distance.screens import SCREENS
from fastcluster_engine.kernels.cpu.kmeans import labelling

CASES = {
    "float32 screen": (Float32Points, 5000, 5, 12, "f8", "4f509d028d9cb503"),
    "int16 screen": (Int16Points, 130_000, 33, 3, "f4", "cc46e9335e647e8d"),
    "int8 screen": (Int8Points, 3000, 200, 300, "f4", "70729b6c3f5ec229"),
}
"""The screen that AVX2 comes to use, n, d, k, the rows' type, and the digest of the fit."""


def rows(n, d, dtype):
    # RandomState's stream is frozen, and a division is correctly rounded everywhere.
    return (np.random.RandomState(0).randint(10**6, size=(n, d), dtype="i4") / 999).astype(dtype)


def digest_of(*parts):
    return sha256(b"".join(np.asarray(part, "<f8").tobytes() for part in parts)).hexdigest()[:16]


def fit(n, d, k, dtype, backend, **more):
    model = KMeans(k, max_iter=12, tol=0, random_state=0, backend=backend, **more)
    return digest_of(model.fit(rows(n, d, dtype)).labels_, model.cluster_centers_)


@pytest.mark.parametrize("case", CASES)
def test_a_fit_has_the_pinned_bits(monkeypatch, case):
    (screen, *problem, digest), used, pack = CASES[case], set(), labelling.assign_args

    def noted(*arguments):
        job = pack(*arguments)
        used.add(type(job.screen))
        return job

    monkeypatch.setattr(labelling, "assign_args", noted)
    assert fit(*problem, "cpu") == digest
    assert screen in used or screen not in SCREENS


@pytest.mark.parametrize(
    ("more", "digest"),
    [
        ({"max_samples": 500}, "8130ef937cdd4746"),
        ({"size_min": 400, "size_max": 420}, "b5429a6ddeeb276f"),
    ],
)
def test_a_sampled_or_limited_fit_has_the_pinned_bits(more, digest):
    assert fit(5000, 5, 12, "f8", "cpu", **more) == digest


def test_a_hierarchical_start_has_the_pinned_bits():
    assert fit(5000, 5, 600, "f4", "cpu", init="hierarchical") == "7f9aa0e44801e7ed"


@pytest.mark.parametrize(("n", "digest"), [(50, "5c7374b67b773dce"), (10_000, "3f434ab303475b66")])
def test_a_batch_has_the_pinned_bits(n, digest):
    found = kmeans_batch(rows(2 * n, 5, "f4").reshape(2, n, 5), 20, 12, 0, backend="cpu")
    assert digest_of(found.labels, found.centers) == digest


@pytest.mark.long
@pytest.mark.parametrize("case", CASES)
def test_the_pinned_bits_are_the_references(case):
    _, *problem, digest = CASES[case]
    assert fit(*problem, "reference") == digest
