import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastcluster_engine import KMeans
from fastcluster_engine.kernels.cuda.kmeans import assign, seeding, sums
from fastcluster_engine.kernels.cuda.kmeans.assign import StageCounts, label
from fastcluster_engine.kernels.cuda.kmeans.packing import DeviceShiftScale, ScreenVariant
from fastcluster_engine.kernels.fixed_point import FixedPoint
from fastcluster_engine.kernels.generic.means import no_sums
from fastcluster_engine.kernels.protocol.distance import Centres
from fastcluster_engine.kernels.reference import ReferenceKernels

pytestmark = pytest.mark.cuda
REFERENCE = ReferenceKernels()
PLAIN = [1, 3, 4, 7, 16, 30, 70]
"""A width for each variant of the float32 screen, and below for the tensor-core one."""
TENSOR = [20, 64, 100, 200, 290]
SCREENS = [*((d, False) for d in PLAIN), *((d, True) for d in TENSOR)]


def checked(cuda, X, centres, tensor):
    """How many rows reached each list, after their labels were found to be the reference's."""
    rows, variant = cuda.prepare(X), ScreenVariant.of(X.shape[1]) if tensor else None
    labels, counts = label(
        cuda, rows, DeviceShiftScale.of(cuda, rows), cuda.to_device(centres), variant
    )
    expected = REFERENCE.nearest(REFERENCE.prepare(X), Centres(centres))
    np.testing.assert_array_equal(labels.get(), expected)
    return StageCounts(*counts.get().sum(axis=0))


def near_ties(rng, centres, n):
    """Rows between two centres, off the middle by shares from nothing to a hundredth."""
    a, b = centres[rng.integers(len(centres), size=(2, n))]
    return (a + b) / 2 + (a - b) * rng.choice([-1, 0, 1], (n, 1)) * 10 ** rng.uniform(
        -17, -2, (n, 1)
    )


@pytest.mark.parametrize(("d", "tensor"), SCREENS)
@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
def test_a_screen_settles_nearly_every_ordinary_row_by_itself(cuda, d, tensor, dtype):
    rng = np.random.default_rng(d)
    X = rng.normal(50, 1, (301, d)).astype(dtype)
    reached = checked(cuda, X, rng.normal(50, 0.5, (137, d)), tensor)
    assert reached.doubted < 0.1 * len(X)
    assert reached.crowded == 0
    assert reached.undecided < 0.02 * len(X)


@pytest.mark.parametrize(("d", "tensor"), SCREENS)
def test_near_ties_go_as_the_deciding_distance_says(cuda, d, tensor):
    rng = np.random.default_rng(d)
    centres = rng.normal(size=(11, d))
    checked(cuda, near_ties(rng, centres, 250), centres, tensor)


@pytest.mark.parametrize("tensor", [False, True])
def test_rounding_that_all_falls_one_way_is_within_the_bound(cuda, tensor):
    # Each column of these rows, and of the centres, is just short of rounding up in float16.
    rng, d, short = np.random.default_rng(0), 64, 1 + 0.49 * 2.0**-10
    signs = rng.choice([-1.0, 1.0], d)
    for row_factor, centre_factor in ((short, 1), (1, short)):
        centres = np.array([signs * centre_factor, np.zeros(d)])
        X = np.zeros((300, d))
        X[1::3] = signs * row_factor / 2 * (1 + rng.uniform(-1, 1, (100, 1)) * 2.0**-11)
        checked(cuda, X, centres, tensor)


def about_zero(rows):
    """The rows among enough zeros that the frame has its origin there."""
    return np.vstack((rows, np.zeros((len(rows) + 9, rows.shape[1]))))


def test_rounding_that_favours_one_centre_and_hides_another_is_within_the_bound(cuda):
    centres = np.array([[1.0], [-1.0]]) * np.ones(65)
    X = np.tile([1 + 0.49 * 2.0**-10] * 32 + [-1 - 0.51 * 2.0**-10] * 32 + [0], (100, 1))
    X[:, -1] = np.linspace(-0.03, 0.03, 100)
    checked(cuda, about_zero(X), centres, tensor=True)


def test_products_that_tensor_cores_cut_off_are_within_the_bound(cuda):
    centres = 1024 * np.array([np.ones(64), np.resize([1, -1], 64) * (1 - 1.5e-6)])
    X = np.vstack((np.geomspace(1e-4, 1e-2, 40)[:, None] * np.ones(64), np.full((60, 64), 6.0)))
    checked(cuda, about_zero(X), centres, tensor=True)


@pytest.mark.parametrize("tensor", [False, True])
def test_float32_rounding_of_long_sums_and_of_far_rows_is_within_the_bound(cuda, tensor):
    rng = np.random.default_rng(0)
    equally_far = rng.permuted(np.tile(rng.normal(size=30), (3, 1)), axis=1)
    checked(cuda, about_zero(rng.normal(0, 1e-7, (100, 30))), equally_far, tensor)
    far = rng.normal(1000, 1, (3, 30))
    checked(
        cuda, about_zero(near_ties(rng, far, 100) + rng.normal(0, 1e-5, (100, 30))), far, tensor
    )


@pytest.mark.parametrize("tensor", [False, True])
@given(
    seed=st.integers(0, 2**32),
    size=st.sampled_from([1, 1e-42, 1e-30, 1e30, 1e-150, 1e150, 1e-170, 1e170]),
    offset=st.sampled_from([0, 4e6]),
    outlier=st.sampled_from([1, 1e3, 1e9, 1e14, 1e30, np.nan, np.inf]),
    dtype=st.sampled_from(["float32", "float64"]),
    k=st.integers(1, 20),
)
def test_labels_are_exact_at_any_scale(cuda, tensor, seed, size, offset, outlier, dtype, k):
    rng = np.random.default_rng(seed)
    centres = rng.integers(-2, 3, (k, 10 if tensor else 3)) + rng.choice([0, 0.1]) * rng.random(
        (k, 1)
    )
    X = np.vstack((near_ties(rng, centres, 20), centres, rng.normal(size=centres.shape)))
    with np.errstate(all="ignore"):
        X[rng.integers(len(X))] *= outlier
        centres[rng.integers(k)] *= outlier if np.isfinite(outlier) else 1
        checked(cuda, ((X + offset) * size).astype(dtype), (centres + offset) * size, tensor)


@pytest.mark.parametrize("many", [False, True])
def test_rows_that_float16_cannot_tell_apart_go_to_float32_if_they_are_many(cuda, many):
    rng, n = np.random.default_rng(0), 50 * cuda.card.processors if many else 3
    X, centres = rng.normal(size=(3 * n + 1, 40)), rng.normal(size=(60, 40))
    X[:n] += 1000
    centres[:40] += 1000
    reached = checked(cuda, X, centres, tensor=True)
    assert reached.crowded == n
    assert reached.undecided < n / 4 if many else reached.undecided == n


def test_turing_cards_run_the_same_screen(cuda, emulated, monkeypatch):
    monkeypatch.setattr(emulated.cuda.cards[0], "capability", 75)
    rng = np.random.default_rng(0)
    assert checked(cuda, rng.normal(size=(99, 64)), rng.normal(size=(70, 64)), True).doubted < 10


def steps(kernels, X, weights, path, unit=False, room=1000):
    """The labels, sums and means after each `lloyd` step along a path of centres."""
    scale = FixedPoint.spanning(np.full(X.shape[1] + 1, 400.0), np.full(1, 1e-3), 53, len(X))
    total, state, previous, seen = no_sums(kernels, len(path[0]), scale), None, None, []
    weights = None if weights is None else kernels.to_device(weights)
    for centres in map(kernels.to_device, path):
        rows = kernels.prepare(X, unit)
        state = kernels.lloyd(rows, weights, Centres(centres, previous), total, state, room)
        means, previous = kernels.means(total, centres, unit), centres
        arrays = (kernels.to_host(a).copy() for a in (state.labels, total.words, means.centres))
        seen.append((*arrays, means.empty, np.float32(means.shift)))
    return seen, state


@pytest.mark.parametrize(("d", "k"), [(3, 20), (12, 9), (40, 70)])
@pytest.mark.parametrize("manner", ["plain", "weighted", "unit", "in batches"])
def test_every_step_has_the_labels_sums_and_means_of_the_reference(cuda, d, k, manner, monkeypatch):
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(700, d)) + 2 * rng.normal(size=(5, d))[np.arange(700) % 5]).astype("f4")
    weights = rng.integers(4, size=len(X)) / 3 if manner != "plain" else None
    path = list(X[:k] + np.cumsum(rng.normal(0, 0.05, (5, k, d)), axis=0))
    path[2][0], path[3][1] = X[-1], 1e20  # A jump, and a centre that leaves and comes back.
    if manner == "in batches":
        monkeypatch.setattr(assign, "_F32_BATCH_ROWS", 257)
        monkeypatch.setattr(assign, "_F16_BATCH_ROWS", 257)
        monkeypatch.setattr(sums, "_MAX_SHARED_BYTES", 0)
    expected = steps(REFERENCE, X, weights, path, manner == "unit")[0]
    for room in (0, 1000) if manner == "in batches" else (0,):
        np.testing.assert_equal(steps(cuda, X, weights, path, manner == "unit", room)[0], expected)


@pytest.mark.parametrize("d", [2, 40])
def test_bounds_skip_most_rows_and_none_that_a_creeping_centre_takes(cuda, d):
    rng = np.random.default_rng(0)
    X = np.zeros((1000, d))
    X[:, 0] = rng.uniform(-10, 10, 1000)
    path = [np.outer([-5 + 0.1 * i, 5 + 0.1 * i], np.eye(d)[0]) for i in range(8)]
    seen, state = steps(cuda, X, None, path)
    np.testing.assert_equal(seen, steps(REFERENCE, X, None, path)[0])
    reached = StageCounts(*state.counts.get()[0])
    assert 0 < reached.moved <= reached.survived < 100


@pytest.mark.parametrize(("d", "k"), [(2, 5), (2, 90), (50, 7), (50, 90)])
def test_radius_lists_the_pairs_of_the_reference(cuda, d, k):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(260, d))
    centres = Centres(X[:k].copy())
    exact = REFERENCE.distance_matrix(REFERENCE.prepare(X), centres.values, np.float64, False)
    third = np.sort(exact)[:, 2]
    for limits in (third, np.nextafter(third, np.inf), 0 * third, np.inf * np.ones(260)):
        expected = REFERENCE.radius(REFERENCE.prepare(X), centres, limits)
        found = cuda.radius(cuda.prepare(X), Centres(cuda.to_device(centres.values)), limits)
        np.testing.assert_equal(vars(found), vars(expected))


@pytest.mark.parametrize("key", [None, 2**63 - 5])
@pytest.mark.parametrize("kind", ["random", "equal", "rising", "mostly zero"])
def test_draws_are_those_of_the_reference(cuda, key, kind, monkeypatch):
    monkeypatch.setattr(seeding, "_MIN_DRAW_CAPACITY", 1)
    random = np.random.default_rng(0).random(3000)
    scores = {"equal": 1 + 0 * random, "rising": np.sort(random), "mostly zero": random // 0.999}
    scores = scores.get(kind, random)
    found = cuda.draw(cuda.to_device(scores), 2**33, key, 9)
    np.testing.assert_equal(vars(found), vars(REFERENCE.draw(scores, 2**33, key, 9)))


@pytest.mark.parametrize(("d", "metric"), [(3, "euclidean"), (48, "euclidean"), (48, "cosine")])
def test_a_seeded_fit_has_the_bits_of_the_reference(cupy, d, metric):
    X = np.random.default_rng(0).normal(size=(500, d)).astype(np.float32)
    ours, theirs = (
        KMeans(12, random_state=0, max_iter=8, metric=metric, backend=name).fit(X)
        for name in ("cuda", "reference")
    )
    np.testing.assert_array_equal(ours.cluster_centers_, theirs.cluster_centers_)
    np.testing.assert_array_equal(ours.labels_, theirs.labels_)
    assert (ours.backend_, ours.n_iter_) == ("cuda", theirs.n_iter_)
