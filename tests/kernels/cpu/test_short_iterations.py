"""A fit that nobody watches runs many iterations in one kernel. A callback rules that out."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from fastcluster_engine import KMeans
from fastcluster_engine.kernels.cpu.backend import CpuKernels
from tests.kernels.awkward import problems

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def assert_watching_changes_nothing(x, weights=None, **options):
    free, watched = (
        KMeans(backend="cpu", callback=callback, **options).fit(x, sample_weight=weights)
        for callback in (None, lambda _: False)
    )
    assert free.n_iter_ == watched.n_iter_
    assert_array_equal(free.cluster_centers_, watched.cluster_centers_)
    assert_array_equal(free.labels_, watched.labels_)


@settings(max_examples=60)
@given(problems(widths=(1, 3, 9, 37)), st.integers(1, 12), st.sampled_from([0, 1e-4, 0.1]))
def test_awkward_rows_end_alike_at_any_limit(problem, max_iter, tol):
    x, start = problem[0], problem[1][: len(problem[0])]
    assert_watching_changes_nothing(
        x, n_clusters=len(start), init=start, max_iter=max_iter, tol=tol
    )


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(("n", "k", "threads"), [(500, 7, 1), (20_000, 7, 2), (4000, 90, 2)])
def test_most_iterations_of_a_small_fit_run_in_the_kernel(monkeypatch, metric, n, k, threads):
    rounds, iterate = [], CpuKernels.short_iterations

    def counted(*arguments):
        rounds.append((result := iterate(*arguments))[1])
        return result

    monkeypatch.setattr(CpuKernels, "short_iterations", counted)
    rng = np.random.default_rng(0)
    x, weights = rng.standard_normal((n, 5)), rng.random(n)
    options = {"n_clusters": k, "metric": metric, "n_threads": threads, "random_state": 0}
    assert_watching_changes_nothing(x, weights, tol=0, **options)
    assert sum(rounds) > len(rounds)
