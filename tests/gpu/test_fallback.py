"""On a card that is busy, full or wrong, "auto" gives what the CPU alone would have given."""

import gc

import numpy as np
import pytest
from scipy import sparse

from fastcluster_engine import (
    PCA,
    AgglomerativeClustering,
    BisectingKMeans,
    GaussianMixture,
    KMeans,
    MiniBatchKMeans,
    choose_k,
    kmeans_plusplus,
    linkage,
    metrics,
    scan,
)
from fastcluster_engine.blocks.outputs import on_host
from fastcluster_engine.gpu import call, checked
from fastcluster_engine.gpu.call import FallbackWarning
from fastcluster_engine.kernels.cuda.card import WrongResultError
from fastcluster_engine.kernels.cuda.rows import CudaRows

pytestmark = pytest.mark.cuda
CLASSES = np.arange(150) % 3
X = np.random.default_rng(0).normal(size=(150, 5)) + 6 * np.eye(5)[CLASSES]


def fitted(kind, result, **options):
    def job(rows, backend):
        model = kind(3, random_state=np.random.RandomState(0), backend=backend, **options)
        return getattr(model.fit(rows), result)

    return job


def chosen(rows, backend):
    rng = np.random.default_rng(0)
    return choose_k(rows, (k for k in (1, 3, 4)), rng=rng, backend=backend).model.cluster_centers_


def sampled_silhouette(rows, backend):
    rng = np.random.RandomState(0)
    return metrics.silhouette_score(
        rows, CLASSES, sample_size=50, random_state=rng, backend=backend
    )


JOBS = {
    "kmeans": fitted(KMeans, "cluster_centers_"),
    "trimmed": fitted(KMeans, "labels_", trim=0.1, max_iter=2),
    "minibatch": fitted(MiniBatchKMeans, "cluster_centers_", batch_size=50, max_iter=1),
    "bisecting": fitted(BisectingKMeans, "cluster_centers_"),
    "mixture": fitted(GaussianMixture, "covariances_"),
    "pca": fitted(PCA, "components_"),
    "seeding": lambda rows, backend: kmeans_plusplus(
        rows, 9, random_state=np.random.default_rng(0), backend=backend
    )[1],
    "ward": lambda rows, backend: linkage(rows, "ward", backend=backend),
    "silhouette": sampled_silhouette,
    "choose_k": chosen,
}
every_job = pytest.mark.parametrize("job", JOBS.values(), ids=JOBS)


class Filling:
    """An allocator for a card that is full from its `limit`-th allocation on."""

    def __init__(self, cupy, limit=np.inf):
        self.count, self._limit, self.pool = 0, limit, cupy.cuda.MemoryPool()

    def __call__(self, size):
        self.count += 1
        if self.count == self._limit:
            self.pool.free_all_blocks()
            self.pool.set_limit(1)
        if self.count >= self._limit:
            self.pool.malloc(2**40)
        return self.pool.malloc(size)


def allocations(cupy, work):
    """How many `work` makes, once its self-checks are done."""
    work()
    with cupy.cuda.using_allocator(allocator := Filling(cupy)):
        work()
    return allocator.count


@every_job
@pytest.mark.parametrize("share", [0, 0.5, 0.9])
def test_a_card_that_fills_at_any_point_leaves_the_cpus_result(cupy, eager, job, share):
    limit = 1 + int(share * allocations(cupy, lambda: job(X, "cuda")))
    warned = pytest.warns(FallbackWarning, match="memory.*CPU is used instead")
    with cupy.cuda.using_allocator(Filling(cupy, limit)), warned:
        found = job(X, "auto")
    np.testing.assert_array_equal(found, job(X, "cpu"))
    with cupy.cuda.using_allocator(Filling(cupy, limit)), pytest.raises(MemoryError) as raised:
        job(X, "cuda")
    assert raised.type.__name__ == "CardFullError"


@every_job
def test_a_busy_card_leaves_the_cpus_result(emulated, eager, job, monkeypatch):
    monkeypatch.setattr(emulated.cuda.cards[0], "busy", True)
    with pytest.warns(FallbackWarning, match="busy"):
        np.testing.assert_array_equal(job(X, "auto"), job(X, "cpu"))
    with pytest.raises(RuntimeError, match="Emulated card is busy: another process"):
        job(X, "cuda")


def test_a_busy_first_card_does_not_spoil_a_fit_on_the_second(emulated, monkeypatch):
    monkeypatch.setattr(emulated.cuda.cards[0], "busy", True)
    try:
        assert KMeans(3, backend="cuda:1").fit(X).backend_ == "cuda:1"
    finally:
        monkeypatch.undo()
        emulated.cuda.runtime.setDevice(0)


def test_a_cards_warning_can_be_an_error_that_leaves_the_model_unfitted(
    emulated, eager, monkeypatch
):
    monkeypatch.setattr(emulated.cuda.cards[0], "busy", True)
    with pytest.raises(FallbackWarning):
        (model := KMeans(3)).fit(X)
    assert not hasattr(model, "n_features_in_")


def test_the_global_generator_is_drawn_from_once(cupy, eager):
    def draws(backend):
        np.random.seed(0)  # noqa: NPY002
        model = KMeans(9, backend=backend).fit(X)
        return model.inertia_, model.backend_, np.random.random()  # noqa: NPY002

    limit = allocations(cupy, lambda: draws("cuda"))
    with cupy.cuda.using_allocator(Filling(cupy, limit)), pytest.warns(FallbackWarning):
        assert draws("auto") == draws("cpu")


@pytest.mark.parametrize(("kind", "result"), [(MiniBatchKMeans, "_centres"), (PCA, "scatter_")])
def test_a_batch_that_is_done_again_counts_once(cupy, eager, kind, result):
    def after(backend):
        model = kind(3, random_state=0, backend="cpu").partial_fit(X[:70])
        return getattr(model.set_params(backend=backend).partial_fit(X[70:]), result)

    limit = allocations(cupy, lambda: after("cuda"))
    with cupy.cuda.using_allocator(Filling(cupy, limit)), pytest.warns(FallbackWarning):
        np.testing.assert_array_equal(after("auto"), after("cpu"))


def test_an_error_that_is_not_the_cards_is_not_tried_again(eager):
    calls = []

    def full_host(state):
        calls.append(state)
        raise MemoryError("on the host")

    with pytest.raises(MemoryError, match=r"^on the host$"):
        KMeans(3, callback=full_host).fit(X)
    assert len(calls) == 1


@pytest.mark.parametrize("kind", [KMeans, AgglomerativeClustering])
def test_rows_on_a_full_card_are_fitted_on_the_host_and_get_host_labels(cupy, kind):
    rows, options = cupy.asarray(X), {"random_state": 0} if kind is KMeans else {}
    with cupy.cuda.using_allocator(Filling(cupy, 1)), pytest.warns(FallbackWarning) as caught:
        model = kind(3, **options).fit(rows)
    assert "which is a NumPy array" in str(caught[-1].message)
    assert model.backend_ == "cpu"
    np.testing.assert_array_equal(model.labels_, kind(3, **options).fit(X).labels_, strict=True)


def test_a_worker_whose_card_fills_sends_the_whole_fit_to_the_cpu(cupy):
    dask = pytest.importorskip("dask")
    rows = pytest.importorskip("dask.array").from_array(
        cupy.asarray(X), chunks=(50, 5), asarray=False, name=False
    )
    with dask.config.set(scheduler="synchronous"):
        rows, model = rows.persist(), KMeans(3, init=X[:3])
        limit = allocations(cupy, lambda: model.fit(rows)) // 2
        with cupy.cuda.using_allocator(Filling(cupy, limit)), pytest.warns(FallbackWarning):
            model.fit(rows)
        assert model.backend_ == "cpu"
        np.testing.assert_array_equal(on_host(model.labels_), KMeans(3, init=X[:3]).fit_predict(X))


@pytest.fixture
def misread(cupy, monkeypatch):
    """A card that gets the second half of our rows in reverse, though it passes every trial."""
    prepare = CudaRows.prepare

    def reversing(kernels, block, unit=False):
        if block.shape[0] != len(X):
            return prepare(kernels, block, unit)
        values = prepare(kernels, block).values
        return prepare(kernels, cupy.concatenate((values[:75], values[75:][::-1])), unit)

    monkeypatch.setattr(checked.CheckedKernels, "prepare", reversing)


MODELS = [
    (KMeans, {}),
    (KMeans, {"metric": "cosine"}),
    (KMeans, {"trim": 0.2}),
    (MiniBatchKMeans, {"max_iter": 1}),
    (BisectingKMeans, {}),
    (GaussianMixture, {}),
]


@pytest.mark.parametrize(("kind", "options"), MODELS)
def test_labels_that_the_host_disagrees_with_are_not_returned(misread, eager, kind, options):
    with pytest.raises(WrongResultError, match=r"gave row \d+ another label"):
        (model := kind(3, random_state=0, backend="cuda", **options)).fit(X)
    assert not hasattr(model, "labels_")
    checked._faults.clear()
    with pytest.warns(FallbackWarning, match="another label"):
        model.set_params(backend="auto").fit(X=X)
    expected = kind(3, random_state=0, backend="cpu", **options).fit_predict(X)
    np.testing.assert_array_equal(model.labels_, expected)


@pytest.mark.parametrize("source", ["gpu", "sparse", "frame", "file"])
def test_labels_are_rechecked_for_every_source(misread, cupy, source, tmp_path):
    np.save(tmp_path / "rows.npy", X)
    rows = {
        "gpu": lambda: cupy.asarray(X),
        "sparse": lambda: sparse.csr_array(X),
        "frame": lambda: pytest.importorskip("pyarrow").table(dict(zip("abcde", X.T, strict=True))),
        "file": lambda: scan(tmp_path / "rows.npy"),
    }[source]()
    with pytest.raises(WrongResultError):
        KMeans(3, init=X[:3], backend="cuda").fit(rows)


@pytest.mark.parametrize(
    ("kind", "options"), [*MODELS, (GaussianMixture, {"covariance_type": "tied"})]
)
@pytest.mark.parametrize("form", ["ties", "far from the origin", "a fill value"])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_recheck_passes_right_labels_of_awkward_rows(cupy, kind, options, form):
    rows = {"ties": np.sign(X[:48, :2]), "far from the origin": X[:48] + 1e6}.get(
        form, X[:48].copy()
    )
    rows[::7, 0] = 1e9 if form == "a fill value" else rows[::7, 0]
    model = kind(3, random_state=0, backend="cuda", **options)
    assert model.fit(rows.astype(np.float32)).backend_ == "cuda"


def test_a_subclass_that_changes_its_rows_passes_the_recheck(cupy):
    class Negated(KMeans):
        def fit(self, X, y=None, sample_weight=None):
            return super().fit(-X)

        def predict(self, X):
            return super().predict(-X)

    assert Negated(3, backend="cuda").fit(X).backend_ == "cuda"


@pytest.fixture
def pool(cupy):
    """CuPy's pool with nothing idle, and no collector to break cycles that hold arrays."""
    gc.collect()
    (pool := cupy.get_default_memory_pool()).free_all_blocks()
    gc.disable()
    yield pool
    gc.enable()


@every_job
def test_nothing_stays_on_the_card_after_a_call_on_host_rows(cupy, pool, job):
    mine = cupy.arange(1000)
    before, allocator = pool.total_bytes(), cupy.cuda.get_allocator()
    job(X, "cuda")
    assert (pool.total_bytes(), cupy.cuda.get_allocator()) == (before, allocator)
    assert mine.get().tolist() == list(range(1000))


def test_nothing_stays_on_the_card_after_it_failed(misread, pool):
    before = pool.total_bytes()
    with pytest.raises(WrongResultError) as raised:
        KMeans(3, backend="cuda").fit(X)
    assert (pool.total_bytes(), raised.value.__context__) == (before, None)


def test_nothing_stays_on_the_card_after_an_inner_call_fell_back(cupy, eager, pool):
    allocator = Filling(cupy, allocations(cupy, lambda: chosen(X, "cuda")))
    with cupy.cuda.using_allocator(allocator), pytest.warns(FallbackWarning):
        chosen(X, "auto")
    assert allocator.pool.used_bytes() == 0


def test_idle_blocks_stay_if_we_took_no_more_or_few_for_rows_on_the_card(
    emulated, pool, monkeypatch
):
    emulated.empty(10**7, np.uint8)
    before = pool.total_bytes()
    KMeans(3, backend="cuda").fit(X)
    assert pool.total_bytes() == before
    pool.free_all_blocks()
    model = KMeans(3).fit(rows := emulated.asarray(X))
    assert pool.free_bytes() > 0
    pool.free_all_blocks()
    monkeypatch.setattr(call, "_KEPT_BYTES", 100)
    model.fit(rows)
    assert pool.free_bytes() <= 1024  # The labels of the first fit.


@pytest.mark.parametrize("options", [{"trim": 0.1}, {"refine": True}])
def test_weighted_sums_by_label_have_the_cpus_bits(cupy, options):
    weights = np.random.default_rng(0).random(len(X))
    ours, theirs = (
        KMeans(5, random_state=0, backend=name, **options).fit(X, sample_weight=weights)
        for name in ("cuda", "reference")
    )
    np.testing.assert_array_equal(ours.cluster_centers_, theirs.cluster_centers_)
