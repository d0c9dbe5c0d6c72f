"""A sound card passes every trial. `make test-gpu` also runs this file under the sanitizers."""

import inspect
from itertools import product

import numpy as np
import pytest

from fastcluster_engine.gpu import checked, trials
from fastcluster_engine.kernels.cuda import variants
from fastcluster_engine.kernels.cuda.kmeans.packing import PackedCentres, screen_variant
from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.kernels.protocol.distance import Metric
from fastcluster_engine.kernels.protocol.moments import DOUBLE, SINGLE
from fastcluster_engine.kernels.reference import ReferenceKernels

pytestmark = pytest.mark.cuda
TYPES, BOTH = (SINGLE, DOUBLE), (False, True)
JOBS = [(k, d) for k in (2, 5000) for d in (1, 4, 5, 9, 17, 33, 65, 129, 257, 5000)]
SEARCHES = sorted({variants.of_search(*job) for job in JOBS})
TRIALS = [
    *product([trials.reading], map(np.dtype, ("f2", "f4", "f8", "u1", "i8", "?")), BOTH),
    *((trials.lloyd, *shape, SINGLE, "C") for shape in SEARCHES),
    *((trials.radius, *shape) for shape in SEARCHES),
    *product([trials.lloyd], [31], [3], map(np.dtype, ("f2", "f8")), "CF"),
    (trials.minibatch, 31, 3),
    *((each,) for each in (trials.sums, trials.draw, trials.by_label, trials.upper_quantile)),
    *product([trials.assign_groups], map(np.dtype, ("f2", "f4", "f8")), "CF"),
    *((trials.posterior, 9, d, SINGLE, False) for d in (61, 125, 253)),
    *((trials.posterior, 35, 21, dtype, True) for dtype in TYPES),
    *product([trials.moments], (4, 61, 70), TYPES, BOTH),
    *((trials.em, d, dtype, dtype, d == 4) for d in (4, 16, 70) for dtype in TYPES),
    *((trials.precision_cholesky, *variants.of_cholesky(1, d)) for d in (5, 5000)),
    (trials.qr_r,),
    *product([trials.products], TYPES),
    *product([trials.distance_matrix], (3, 19), TYPES, [True]),
    *product([trials.neighbours], [19], (Metric.SQUARED, Metric.CHEBYSHEV), BOTH),
    *product([trials.mean_distances], [19], (Metric.EUCLIDEAN, Metric.MANHATTAN), TYPES),
    *product([trials.group_distances], [Metric.EUCLIDEAN], BOTH),
]


def name_of(trial):
    return "-".join([trial[0].__name__, *map(str, trial[1:])])


@pytest.mark.parametrize("trial", TRIALS, ids=name_of)
def test_a_sound_card_passes(cuda, trial):
    checked.require(cuda.card, trial)


@pytest.mark.parametrize(("k", "d"), JOBS)
def test_a_search_is_tried_with_the_jobs_own_kernels_and_three_tiles(cuda, k, d):
    def packed(k, d):
        return PackedCentres(cuda, cuda.xp.empty((k, d)), screen_variant(k, d))

    job, small = packed(k, d), packed(*variants.of_search(k, d))
    assert (job.f32_width, job.variant and job.variant.depth) == (
        small.f32_width,
        small.variant and small.variant.depth,
    )
    assert small.variant is None or small.tiles >= 3


@pytest.mark.parametrize(("d", "diagonal"), list(product((4, 16, 70), BOTH)))
def test_no_hard_responsibility_of_a_trial_depends_on_rounding(d, diagonal):
    kernels = ReferenceKernels()
    posterior = kernels.posterior(*trials._mixture(kernels, 3, d, SINGLE, diagonal), DOUBLE)
    assert np.diff(np.sort(posterior.responsibilities)[:, -2:]).min() > 2e-4


def test_every_kernel_of_the_protocol_has_a_trial_before_it():
    tried_with_prepare = {"take", "survey", "distances", "rounded_distances"}
    launch_nothing_new = {"to_device", "prepare_points", "to_host", "lloyd_groups", "join"}
    launch_nothing_new.add("relabel")
    methods = {
        name for name, _ in inspect.getmembers(Kernels, inspect.isfunction) if name[0] != "_"
    }
    unchecked = methods - vars(checked.CheckedKernels).keys()
    assert unchecked == tried_with_prepare | launch_nothing_new
