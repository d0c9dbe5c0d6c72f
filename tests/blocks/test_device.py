import inspect
import itertools
import pickle
import sys
from contextlib import contextmanager

import ml_dtypes
import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import fastcluster_engine as engine
from fastcluster_engine import BisectingKMeans, KMeans, metrics
from fastcluster_engine.backends import choose_kernels
from fastcluster_engine.blocks import device
from fastcluster_engine.blocks.outputs import on_host
from fastcluster_engine.kernels.cuda import upload
from tests import emulator
from tests.emulator import tensors

pytestmark = pytest.mark.cuda

_rng = np.random.default_rng(0)
X = (_rng.normal(size=(120, 5)) + 4 * np.eye(5)[np.arange(120) % 3]).astype(np.float32)
CLASSES = np.arange(120) % 3
NOT_CALLS = "metrics", "FallbackWarning"
PUBLIC = [getattr(engine, name) for name in engine.__all__ if name not in NOT_CALLS]
PUBLIC += [getattr(metrics, name) for name in metrics.__all__]
PUBLIC = [each for each in PUBLIC if not (inspect.isclass(each) and issubclass(each, Warning))]
DISPATCHED = [each for each in PUBLIC if "backend" in inspect.signature(each).parameters]


@pytest.fixture
def torch(cupy, monkeypatch):
    if emulator.has_gpu():
        return pytest.importorskip("torch")
    monkeypatch.setitem(sys.modules, "torch", tensors)
    return tensors


@contextmanager
def memory_cap(cupy, size):
    """Leave this thread `size` more bytes, in a new pool: an old one has split blocks to spare."""
    pool = cupy.cuda.MemoryPool()
    pool.set_limit(size)
    with cupy.cuda.using_allocator(pool.malloc):
        yield


def fitted(rows, backend="auto", k=3, weights=None, **options):
    return KMeans(k, random_state=0, backend=backend, **options).fit(rows, sample_weight=weights)


def assert_same_fit(ours, theirs):
    np.testing.assert_array_equal(ours.cluster_centers_, theirs.cluster_centers_, strict=True)
    np.testing.assert_array_equal(on_host(ours.labels_), theirs.labels_, strict=True)


@pytest.mark.parametrize("name", ["auto", "cuda", "cpu", "reference"])
def test_results_for_cupy_rows_are_cupy_arrays(cupy, name):
    rows, weights = cupy.asarray(X), CLASSES + 1.0
    model = fitted(rows, name, weights=cupy.asarray(weights), init=rows[:3])
    assert model.backend_ == name.replace("auto", "cuda")
    assert_same_fit(model, fitted(X, "reference", weights=weights, init=X[:3]))
    for result in (model.labels_, model.predict(rows), *model.assign(rows), model.transform(rows)):
        assert isinstance(result, cupy.ndarray)
    assert isinstance(model.predict(X), np.ndarray)
    assert isinstance(pickle.loads(pickle.dumps(model)).labels_, np.ndarray)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.uint8])
@pytest.mark.parametrize("name", ["cuda", "cpu"])
def test_short_types_are_read_as_they_are(cupy, dtype, name):
    values = np.tile(np.abs(X), 8).astype(dtype)
    assert_same_fit(fitted(cupy.asarray(values), name), fitted(values.astype(float), "reference"))


def test_tensors_are_read_in_place_on_their_own_stream(cupy, torch):
    streams = []
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        rows = torch.from_dlpack(placed := cupy.asarray(X)).requires_grad_()
        assert device.from_gpu(rows)[0].data.ptr == placed.data.ptr
        model = fitted(rows, callback=lambda _: streams.append(cupy.cuda.get_current_stream().ptr))
    assert set(streams) == {stream.cuda_stream}
    assert cupy.cuda.get_current_stream().ptr == 0
    assert isinstance(model.labels_, torch.Tensor)
    assert_same_fit(model, fitted(X, "reference"))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (X.astype(complex), "Complex"),
        (X[0], "Expected 2D"),
        (np.where(np.arange(5) == 2, np.nan, X), "NaN at row 0, column 2"),
    ],
)
def test_bad_gpu_rows_are_refused_as_host_rows_are(cupy, values, message):
    with pytest.raises(ValueError, match=message):
        fitted(cupy.asarray(values))


def results(entry, rows, backend):
    """Everything that a public class or function gives for these rows."""
    parameters = inspect.signature(entry).parameters
    known = {"random_state": 0, "rng": 0, "n_clusters": 3, "n_components": 3, "ks": [2, 3]}
    known |= {"n_neighbors": 3, "eps": 1.5}
    options = {name: value for name, value in known.items() if name in parameters}
    if entry.__name__ == "kmeans_batch":
        return entry([rows, rows], backend=backend, **options).labels
    if not inspect.isclass(entry):
        labels = [CLASSES] * ("labels" in parameters)
        return [entry(rows, *labels, backend=backend, **options)]
    model = entry(backend=backend, **options).fit(rows)
    methods = ("predict", "transform", "score", "predict_proba", "score_samples")
    found = [getattr(model, name)(rows) for name in methods if hasattr(model, name)]
    found += model.kneighbors(rows) if hasattr(model, "kneighbors") else ()
    fresh = ("fit_predict", "fit_transform")
    return found + [getattr(clone(model), name)(rows) for name in fresh if hasattr(model, name)]


@pytest.mark.parametrize("entry", DISPATCHED, ids=lambda entry: entry.__name__)
def test_every_public_call_follows_its_tensors_to_the_last_card(cupy, torch, entry):
    last = cupy.cuda.runtime.getDeviceCount() - 1
    with cupy.cuda.Device(last):
        rows = torch.from_dlpack(cupy.asarray(X))
    first_launches = [] if emulator.has_gpu() else cupy.cuda.cards[0].launches
    first_launches.clear()
    found = results(entry, rows, "auto")
    assert (cupy.cuda.runtime.getDevice(), list(first_launches)) == (0, [])
    for ours, theirs in zip(found, results(entry, X, "reference"), strict=True):
        if np.shape(theirs if isinstance(theirs, np.ndarray) else 0)[:1] == (len(X),):
            assert isinstance(ours, torch.Tensor)
            assert ours.__dlpack_device__()[1] == last
        if isinstance(theirs, np.ndarray | float):
            np.testing.assert_allclose(on_host(ours), theirs, 1e-3, 1e-3)


def test_a_card_is_picked_by_number(emulated):
    emulated.cuda.cards[0].launches.clear()
    assert fitted(X, "cuda:1").backend_ == "cuda:1"
    assert not emulated.cuda.cards[0].launches
    with pytest.raises(ValueError, match="X is on GPU 0"):
        fitted(emulated.asarray(X), "cuda:1")
    with pytest.raises(RuntimeError, match="current first"):
        choose_kernels("cuda:1", None)


def test_a_warning_points_at_the_caller():
    with pytest.warns(ConvergenceWarning) as caught:
        fitted(np.zeros((9, 2)), "reference")
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("form", "share"), [(np.array, 0.8), (np.array, 1.5), (sparse.csr_array, 0.8)]
)
def test_rows_that_do_not_fit_are_streamed_to_the_same_bits(cupy, form, share, monkeypatch):
    monkeypatch.setattr(upload, "_BUFFER_BYTES", 2**15)
    monkeypatch.setattr(upload, "_SLICE_BYTES", 2**13)
    rng = np.random.default_rng(0)
    rows, weights = rng.normal(size=(3000, 40)).astype(np.float32), rng.integers(3, size=3000)
    options = {"k": 5, "weights": weights, "max_iter": 3, "init": "random", "n_init": 1}
    expected = fitted(rows, "reference", **options)
    fitted(rows[:99], "cuda", **options | {"weights": None})  # The self-check takes memory too.
    with memory_cap(cupy, int(share * rows.nbytes)):
        model = fitted(form(rows), "cuda", **options)
        assert_same_fit(model, expected)
        np.testing.assert_array_equal(model.predict(form(rows)), expected.labels_)


def test_memory_that_runs_out_between_iterations_changes_no_result(cupy):
    rows, taken = np.random.default_rng(0).normal(size=(3000, 40)), []
    options = {"k": 5, "max_iter": 4, "init": rows[:5]}

    def take_memory(state):
        while state.iteration == 2:
            try:
                taken.append(cupy.empty(50_000, np.uint8))
            except MemoryError:
                taken.pop()
                break

    fitted(rows[:99], "cuda", **options)  # The self-check takes memory too.
    with memory_cap(cupy, 3 * rows.nbytes):
        model = fitted(rows, "cuda", callback=take_memory, **options)
    assert_same_fit(model, fitted(rows, "reference", **options))


@pytest.mark.parametrize("failing", [1, 3])
def test_a_step_that_runs_out_after_adding_its_rows_adds_them_once(cuda, failing, monkeypatch):
    rows, calls = np.random.default_rng(0).normal(size=(400, 3)), itertools.count(1)
    options, distances = {"init": rows[:3], "trim": 0.1, "max_iter": 6}, type(cuda).distances

    def running_out(*arguments):
        if next(calls) == failing:
            raise MemoryError
        return distances(*arguments)

    fitted(rows, "cuda", **options)  # So that no call of the self-check is counted.
    monkeypatch.setattr(type(cuda), "distances", running_out)
    assert_same_fit(fitted(rows, "cuda", **options), fitted(rows, "reference", **options))


@pytest.mark.parametrize("kind", [KMeans, BisectingKMeans])
def test_a_whole_run_that_runs_out_is_made_again_pass_by_pass(cuda, kind, monkeypatch):
    rows, failed = np.random.default_rng(0).normal(size=(200, 3)), []
    lloyd_groups = cuda.lloyd_groups

    def running_out(_, prepared, *arguments):
        found = lloyd_groups(prepared, *arguments)
        if prepared.shape == rows.shape:
            failed.append(True)
            raise MemoryError
        return found

    monkeypatch.setattr(type(cuda), "lloyd_groups", running_out)
    ours, right = (
        kind(3, max_iter=4, random_state=0, backend=name).fit(rows)
        for name in ("cuda", "reference")
    )
    assert failed
    np.testing.assert_array_equal(ours.cluster_centers_, right.cluster_centers_)
    np.testing.assert_array_equal(ours.labels_, right.labels_)


def test_what_cannot_fit_is_refused_with_its_size_and_a_remedy(cupy):
    rows = np.random.default_rng(0).normal(size=(4000, 2))
    model, placed = KMeans.from_centers(rows[:100], backend="cuda"), cupy.asarray(rows)
    clone(model).fit(rows[:100]).transform(rows[:9])  # The self-check takes memory too.
    with memory_cap(cupy, 10**6):
        with pytest.raises(MemoryError, match=r"3,200,000 bytes.*NumPy array"):
            model.transform(placed)
        assert model.transform(rows).shape == (4000, 100)
    with memory_cap(cupy, 12_000), pytest.raises(MemoryError, match="backend='cpu'"):
        model.fit(rows)


def test_dask_chunks_on_the_gpu_stay_there(cupy):
    dask = pytest.importorskip("dask.array")
    rows = dask.from_array(cupy.asarray(X), chunks=(50, 5), asarray=False, name=False)
    model = fitted(rows, init=X[:3])
    assert model.backend_ == "cuda"
    np.testing.assert_array_equal(model.cluster_centers_, fitted(X, init=X[:3]).cluster_centers_)
