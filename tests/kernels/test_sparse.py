"""The CPU's sparse kernels against the reference on the same rows made dense."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from fastcluster_engine.kernels.cpu.backend import CpuKernels
from fastcluster_engine.kernels.cpu.sparse import family, search
from fastcluster_engine.kernels.cpu.sparse import rows as sparse_rows
from fastcluster_engine.kernels.cpu.sparse.points import PackedPoints
from fastcluster_engine.kernels.fixed_point import FixedPoint
from fastcluster_engine.kernels.protocol.distance import Centres
from fastcluster_engine.kernels.protocol.kmeans import Sums
from fastcluster_engine.kernels.reference import ReferenceKernels
from fastcluster_engine.kernels.runtime import pool, spin_scheduler

CPU, REFERENCE = CpuKernels(2), ReferenceKernels()


@pytest.fixture(autouse=True, scope="module")
def many_pieces_and_tasks():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sparse_rows, "_COPIED_VALUES", 300)
        patch.setattr(pool, "_WORTH_A_THREAD", 10_000)
        patch.setattr(spin_scheduler, "_WORTH_A_CLAIM", 2000)
        yield


def shuffled(X, rng):
    matrix = sparse.csr_array(X)
    owners = np.arange(len(X)).repeat(np.diff(matrix.indptr))
    order = np.lexsort((rng.random(matrix.nnz), owners))
    return sparse.csr_array((matrix.data[order], matrix.indices[order], matrix.indptr), X.shape)


@st.composite
def problems(draw):
    """Dense rows, the same as CSR, and centres: with ties, near ties, offsets and extremes."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    n, d, k = rng.integers(1, 120), rng.choice([1, 7, 40, 300]), rng.choice([1, 3, 17, 40, 140])
    X = rng.normal(size=(n, d)) * (rng.random((n, d)) < rng.choice([0.02, 0.2, 1]))
    match draw(st.sampled_from(["plain", "binary", "unit", "offset", "spread"])):
        case "binary":
            X = np.sign(X)
        case "unit":
            X /= np.maximum(np.linalg.norm(X, axis=1, keepdims=True), 1e-9)
        case "offset":
            X[:, 0] += rng.choice([1e3, 1e9])
        case "spread":
            X *= 10.0 ** rng.integers(-25, 25, (n, 1))
    X *= rng.choice([1, 1, 1e-30, 1e30, 1e-160, 1e120])
    centres = X[rng.integers(n, size=(k, rng.choice([1, 1, 2, 30])))].mean(axis=1)
    if rng.random() < 0.3:
        centres[1::2] = centres[:-1:2] * (1 + rng.normal(size=d) * rng.choice([1e-16, 1e-8]))
    matrix = shuffled(X, rng) if rng.random() < 0.5 else sparse.csr_array(X)
    return X, matrix, centres, rng


def both(X, matrix, unit=False):
    return (CPU, CPU.prepare(matrix, unit)), (REFERENCE, REFERENCE.prepare(X, unit))


@given(problems(), st.booleans(), st.booleans())
def test_labels_and_distances_have_the_dense_bits(problem, unit, listed):
    X, matrix, centres, rng = problem
    labels = rng.integers(len(centres), size=len(X), dtype=np.int32)
    results = []
    for kernels, rows in both(X, matrix, unit):
        points = Centres(kernels.to_device(sparse.csr_array(centres) if listed else centres))
        distances, rounded = (
            np.fmin(measure(rows, points, labels), np.inf)  # A bad row may give NaN or infinity.
            for measure in (kernels.distances, kernels.rounded_distances)
        )
        np.testing.assert_allclose(rounded, distances, 1e-9)
        results.append((kernels.nearest(rows, points), distances))
    np.testing.assert_equal(*results)


@given(problems())
def test_closer_lists_the_dense_pairs(problem):
    X, matrix, centres, rng = problem
    labels = rng.integers(len(centres), size=len(X), dtype=np.int32)
    limits = REFERENCE.distances(REFERENCE.prepare(X), Centres(centres), labels)
    limits[::2] = np.nextafter(limits[::2], np.inf)
    found = [
        vars(kernels.radius(rows, Centres(kernels.to_device(sparse.csr_array(centres))), limits))
        for kernels, rows in both(X, matrix)
    ]
    np.testing.assert_equal(*found)


@given(problems(), st.booleans())
def test_sums_have_the_dense_bits_after_rows_move(problem, weighted):
    X, matrix, centres, rng = problem
    weights = rng.random(len(X)) if weighted else None
    largest = np.append(np.abs(X).max(axis=0), 1)
    scale, results = FixedPoint.spanning(largest, largest / 1e9, 53, len(X)), []
    labels = rng.integers(-1, len(centres), size=len(X), dtype=np.int32)
    for kernels, rows in both(X, matrix):
        sums = Sums(np.zeros((len(centres), scale.words, X.shape[1] + 1), np.int64), scale)
        state = kernels.lloyd(rows, weights, Centres(centres), sums, None, 20)
        moved = Centres(np.roll(centres, 1, axis=0) / 2, centres)
        state = kernels.lloyd(rows, weights, moved, sums, state, 20)
        kernels.add_rows(rows, weights, labels, sums)
        results.append((state.labels, sums.words))
    np.testing.assert_equal(*results)


@given(problems(), st.booleans(), st.booleans())
def test_sides_and_their_sums_have_the_dense_bits_as_centres_creep(problem, weighted, unit):
    X, matrix, centres, rng = problem
    unit &= bool((np.abs(X).max(axis=1) > 1e-150).all())
    start, weights = (
        np.vstack((centres, centres[::-1] / 2)),
        rng.random(len(X)) if weighted else None,
    )
    groups = rng.integers(-1, len(centres), size=len(X), dtype=np.int32)
    path = [start + share * np.roll(start, 1, axis=0) for share in (0, 0, 1e-12, 0.01, 0.1, 0.3, 2)]
    largest = np.append(np.ones(X.shape[1]) if unit else np.abs(X).max(axis=0), 1)
    scale, results = FixedPoint.spanning(largest, largest / 1e9, 53, len(X)), []
    for kernels, rows in both(X, matrix, unit):
        sums = Sums(np.zeros((len(start), scale.words, X.shape[1] + 1), np.int64), scale)
        state, seen = None, []
        for before, now in zip([None, *path], path, strict=False):
            state = kernels.assign_groups(
                rows, weights, groups, 2, Centres(now, before), sums, state
            )
            seen.append(state.labels.copy())
        results.append((seen, sums.words))
    np.testing.assert_equal(*results)


@given(problems(), st.booleans())
def test_the_survey_and_the_distance_matrix_agree_to_rounding(problem, root):
    X, matrix, centres, _ = problem
    ours, theirs = (kernels.survey(rows) for kernels, rows in both(X, matrix))
    np.testing.assert_equal((ours.largest, ours.smallest), (theirs.largest, theirs.smallest))
    np.testing.assert_allclose(ours.mean, theirs.mean, 0, 1e-14 * theirs.largest.max())
    floor = 1e-27 * theirs.largest.max() ** 2 + 1e-300
    np.testing.assert_allclose(ours.scatter, theirs.scatter, 1e-9, floor)
    matrices = (k.distance_matrix(r, centres, np.dtype(float), root) for k, r in both(X, matrix))
    np.testing.assert_allclose(*matrices, 1e-9, floor**0.5 if root else floor)


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e160])
@pytest.mark.parametrize("k", [1, 3])
def test_a_row_with_no_finite_distance_has_no_label(bad, k):
    rows = CPU.prepare(sparse.csr_array([[0, bad], [0, 0]]))
    assert CPU.nearest(rows, Centres(np.full((k, 2), 1e151))).tolist() == [-1, 0]


def test_the_screen_alone_settles_nearly_all_rows():
    rng = np.random.default_rng(0)
    X = sparse.random_array((500, 2000), density=0.02, format="csr", rng=rng)
    points = PackedPoints(X.toarray().reshape(20, 25, -1)[:, :, ::-1].mean(axis=1), threads=1)
    rows, labels = CPU.prepare(X).stored, np.empty(500, np.int32)
    dense, screen = points.screen(rows.columns)
    blind = dense._replace(high=dense.high * np.nan)  # Nothing can be measured.
    scratch = search.make_scratch(1, 20)
    job = search.NearestArgs(rows, blind, screen, family._UNLISTED, scratch, labels)
    spin_scheduler.run(search.find_nearest, job, range(500), 1, 1)
    assert (labels == search.UNDECIDED).mean() < 0.01
