"""Small runs of each family of kernels, written once for any backend.

A trial makes its own rows, and yields results that every backend must agree on. Its sizes are no
multiples of a tile, and take several tiles and blocks. The arguments pick the compiled variant.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fastcluster_engine.kernels.fixed_point import FixedPoint
from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.kernels.protocol.distance import Centres, Metric, Points
from fastcluster_engine.kernels.protocol.kmeans import Sums
from fastcluster_engine.kernels.protocol.minibatch import RunningMeans
from fastcluster_engine.kernels.protocol.moments import (
    DOUBLE,
    SINGLE,
    Gaussians,
    Moments,
    MStepOptions,
)

_ROWS = 530
"""Three blocks or more, for every kernel that gives a block at most 256 rows."""
_MANY_ROWS = 2100
"""Three segments of a scatter, and more than one turn of a kernel that loops over its grid."""
_TOLERANCES = {SINGLE: 2e-4, DOUBLE: 1e-10}
"""Tolerances: far above what these well-conditioned rows lose, and far below a lost term."""
_CROWDED_CENTRES = 16
"""Centres that float16 cannot tell apart: more than a shortlist holds."""
_DRIFT = 0.01
"""How far a pair of centres moves in a step, as a fraction of the distance between them."""


class Outcome(NamedTuple):
    """A result on the host."""

    name: str
    values: Any
    tolerance: float = 0.0
    """The error allowed, as a fraction of the largest magnitude."""


Outcomes = Iterator[Outcome]


def _fetched(kernels: Kernels, name: str, array: Any, tolerance: float = 0.0) -> Outcome:
    return Outcome(name, kernels.to_host(array).copy(), tolerance)


def _no_sums(kernels: Kernels, k: int, d: int) -> Sums:
    scale = FixedPoint.spanning(np.full(d + 1, 1e3), np.full(d + 1, 1e-3), 53, _MANY_ROWS)
    return Sums(kernels.xp.zeros((k, scale.words, d + 1), np.int64), scale)


def reading(kernels: Kernels, dtype: np.dtype, unit: bool) -> Outcomes:
    """Reading rows of one type: gathering, the survey, and distances from given centres."""
    rng, d = np.random.default_rng(0), 37
    x = rng.uniform(0 if dtype.kind in "ub" else -100, 100, (_ROWS, d)).astype(dtype)
    rows = kernels.prepare(x, unit)
    yield Outcome("rows", kernels.take(rows, rng.permutation(_ROWS)[:99]))
    survey = kernels.survey(rows)
    yield Outcome("ranges", [survey.largest, survey.smallest])
    yield Outcome("means", survey.mean, _TOLERANCES[DOUBLE])
    yield Outcome("scatters", survey.scatter + 1, _TOLERANCES[DOUBLE])
    centres = kernels.prepare_points(rng.normal(size=(5, d)))
    labels = kernels.to_device(rng.integers(5, size=_ROWS, dtype=np.int32))
    yield _fetched(kernels, "distances", kernels.distances(rows, centres, labels))


def sums(kernels: Kernels) -> Outcomes:
    """Sums by label and their means, for sums that fit in shared memory and sums that do not."""
    rng, d = np.random.default_rng(0), 35
    for k, n, weighted in ((3, _MANY_ROWS, True), (80, _ROWS, False)):
        rows, total = kernels.prepare(rng.normal(size=(n, d))), _no_sums(kernels, k, d)
        weights = kernels.to_device(rng.uniform(0, 3, n)) if weighted else None
        labels = kernels.to_device(rng.integers(-1, k - 1, n, np.int32))  # The last stays empty.
        kernels.add_rows(rows, weights, labels, total)
        yield _fetched(kernels, "sums", total.words)
        means = kernels.means(total, kernels.to_device(np.ones((k, d))), unit=weighted)
        yield _fetched(kernels, "means", means.centres)
        yield Outcome("shifts", [means.shift, means.empty], _TOLERANCES[DOUBLE])


def _pairs_of_centres(k: int, d: int, dtype: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rows, centres in pairs, and for each centre the vector from its pair's first to its second.

    Rows lie between a pair's centres, from half way to well off the middle, so that every stage of
    a screen has some to settle. Most are on the pair's line, where its drift along that line
    leaves the bounds no slack. One pair's centres are equal, as are some in a tight crowd.
    """
    rng, count = np.random.default_rng(0), (k - _CROWDED_CENTRES) // 2
    middles, axes = rng.normal(size=(count, d)), rng.normal(0, 0.3, (count, d))
    crowd = rng.normal(size=d) + rng.normal(0, 1e-3, (k - 2 * count, d))
    crowd[1:8:2], directions = crowd[:8:2], axes / np.linalg.norm(axes, axis=1, keepdims=True)
    axes[0] = 0
    centres = np.vstack((middles - axes / 2, middles + axes / 2, crowd))
    sizes = [0, 1e-9, 1e-5, _DRIFT, 3 * _DRIFT, 4 * _DRIFT, 0.5]
    offsets = rng.choice(sizes, (_ROWS, 1)) * rng.uniform(-1, 1, (_ROWS, 1))
    owners = np.arange(_ROWS) % count
    x = middles[owners] + offsets * axes[owners]
    aside, along = rng.normal(0, 0.5, x[::3].shape), directions[owners[::3]]
    x[::3] += aside - along * (aside * along).sum(axis=1, keepdims=True)
    x[::17] = crowd[0] + rng.normal(0, 1e-3, x[::17].shape)
    order = rng.permutation(k)
    return x.astype(dtype), centres[order], np.vstack((axes, axes, 0 * crowd))[order]


def lloyd(kernels: Kernels, k: int, d: int, dtype: np.dtype, order: Any) -> Outcomes:
    """Labels from scratch, and then iterations in which bounds spare some rows but not others."""
    x, start, axes = _pairs_of_centres(k, d, dtype)
    rows, total = kernels.prepare(kernels.xp.asarray(x, order=order)), _no_sums(kernels, k, d)
    weights, previous, state = kernels.to_device(np.arange(_ROWS) % 4 / 3), None, None
    for step in range(3):
        values = kernels.to_device(start + step * _DRIFT * axes)
        state = kernels.lloyd(rows, weights, Centres(values, previous), total, state, 0)
        yield _fetched(kernels, "labels", state.labels)
        yield _fetched(kernels, "sums", total.words)
        previous = values
    yield _fetched(kernels, "labels", kernels.nearest(kernels.prepare(x[:70]), Centres(values)))


def radius(kernels: Kernels, k: int, d: int) -> Outcomes:
    """The pairs within each row's limit, as seeding asks for them."""
    x, centres, _ = _pairs_of_centres(k, d, SINGLE)
    placed, limits = kernels.prepare_points(centres), np.resize([0, 0.02, 0.04, 0.3], _ROWS) * d
    # With no limit, the pairs overflow their list and are found again without a screen.
    for rows, within in ((x, limits), (x[:9], np.full(9, np.inf))):
        pairs = kernels.radius(kernels.prepare(rows), placed, within)
        yield from (Outcome("pairs", values) for values in vars(pairs).values())


def draw(kernels: Kernels) -> Outcomes:
    """Draws by priority, over several spans."""
    scores = kernels.to_device(np.random.default_rng(0).uniform(-0.1, 1, _MANY_ROWS).clip(0))
    for key in (None, 2**63 - 5):
        drawn = kernels.draw(scores, 2**33, key, 9)
        yield from (Outcome("draws", drawn.rows), Outcome("priorities", drawn.priorities))


def minibatch(kernels: Kernels, k: int, d: int) -> Outcomes:
    """Two batches added to running sums, of which the second meets the centres that those imply."""
    x, centres, _ = _pairs_of_centres(k, d, SINGLE)
    rng, rows = np.random.default_rng(0), kernels.prepare(x)
    weights = kernels.to_device(rng.uniform(0, 3, _ROWS))
    means = RunningMeans.at(centres, np.arange(k) % 2.0, rng.normal(size=d), False)
    for batch_weight in (1.0, 2.0):
        inertia = kernels.minibatch_update(
            rows, weights, rng.integers(_ROWS, size=70), batch_weight, means
        )
        yield Outcome("running sums", np.column_stack((kernels.to_host(means.sums), means.gained)))
        yield Outcome("inertia", inertia, _TOLERANCES[DOUBLE])


def assign_groups(kernels: Kernels, dtype: np.dtype, order: Any) -> Outcomes:
    """Steps of 2-means in three groups, in which bounds spare some rows and others nearly tie."""
    rng, d = np.random.default_rng(0), 13
    x, values = rng.normal(size=(_ROWS, d)).astype(dtype), rng.normal(size=(6, d))
    rows, total = kernels.prepare(kernels.xp.asarray(x, order=order)), _no_sums(kernels, 6, d)
    groups, previous, state = kernels.to_device(rng.integers(-1, 3, _ROWS, np.int32)), None, None
    for _ in range(3):
        values = values + rng.normal(0, 0.05, values.shape)
        values[5] = values[4] + rng.normal(0, 1e-9, d)
        centres = Centres(kernels.to_device(values), previous)
        state = kernels.assign_groups(rows, None, groups, 2, centres, total, state)
        yield _fetched(kernels, "labels", state.labels)
        yield _fetched(kernels, "sums", total.words)
        previous = centres.values


def by_label(kernels: Kernels) -> Outcomes:
    """Sums of weighted values by label, and a sample at each label's rates."""
    rng = np.random.default_rng(0)
    labels = kernels.to_device(rng.integers(5, size=_ROWS, dtype=np.int32))
    values, weights = map(kernels.to_device, rng.uniform(0, 3, (2, _ROWS)))
    given = labels, values, weights
    yield Outcome("sums", kernels.sum_by_label(*given, 6), _TOLERANCES[DOUBLE])
    yield Outcome("samples", kernels.sample_by_label(*given, rng.random((5, 2)) / 9, 7, 99, _ROWS))


def upper_quantile(kernels: Kernels) -> Outcomes:
    """Quantiles among values that differ in their first bits, and in their last."""
    rng = np.random.default_rng(0)
    values = rng.choice([0.1, 1, 70], _MANY_ROWS) * (1 + 2.0 ** rng.uniform(-52, 0, _MANY_ROWS))
    for share, weights in (0.31, None), (0.52, kernels.to_device(rng.uniform(0, 3, _MANY_ROWS))):
        yield Outcome("quantile", kernels.upper_quantile(kernels.to_device(values), weights, share))


def _moments(kernels: Kernels, found: Moments, arithmetic: np.dtype) -> Outcomes:
    for name, values in vars(found).items():
        yield _fetched(kernels, name, values, _TOLERANCES[arithmetic])


def moments(kernels: Kernels, d: int, arithmetic: np.dtype, diagonal: bool) -> Outcomes:
    """The weighted mean and scatter of correlated rows."""
    rng = np.random.default_rng(0)
    x = rng.normal(3, 1, (_MANY_ROWS, d)) + rng.normal(size=(_MANY_ROWS, 1)) * rng.normal(size=d)
    rows, weights = kernels.prepare(x.astype(arithmetic)), rng.uniform(0, 3, _MANY_ROWS)
    found = kernels.moments(rows, kernels.to_device(weights), arithmetic, diagonal)
    yield from _moments(kernels, found, arithmetic)


def _mixture(
    kernels: Kernels, k: int, d: int, arithmetic: np.dtype, diagonal: bool
) -> tuple[Any, Gaussians]:
    """Rows and components, of which pairs overlap and the pairs lie apart."""
    rng, n = np.random.default_rng(0), _ROWS // 2
    means = rng.normal(0, 3, (k, d))[np.arange(k) // 2] + rng.normal(0, d**-0.5, (k, d))
    upper = rng.uniform(0.7, 1.3, d) + rng.normal(0, 0.1 / d, (k, d))
    if not diagonal:
        upper = upper[:, None] * np.eye(d) + np.triu(rng.normal(0, 0.5 / d, (k, d, d)), 1)
    x = means[np.arange(n) % k] + rng.normal(size=(n, d))
    scales, means, upper = map(kernels.to_device, (rng.normal(0, 0.3, k), means, upper))
    return kernels.prepare(x.astype(arithmetic)), Gaussians(scales, means, upper, arithmetic)


def posterior(kernels: Kernels, k: int, d: int, arithmetic: np.dtype, diagonal: bool) -> Outcomes:
    """Densities and responsibilities."""
    found = kernels.posterior(*_mixture(kernels, k, d, arithmetic, diagonal), arithmetic)
    responsibilities = kernels.to_host(found.responsibilities)
    yield _fetched(kernels, "densities", found.log_densities, _TOLERANCES[arithmetic])
    yield Outcome("responsibilities", responsibilities, 10 * _TOLERANCES[arithmetic])
    # Rounding may decide between two components, so labels are compared by responsibility.
    chosen = np.take_along_axis(responsibilities, kernels.to_host(found.labels)[:, None], axis=1)
    yield Outcome("labels", chosen, 10 * _TOLERANCES[arithmetic])


def em(
    kernels: Kernels, d: int, arithmetic: np.dtype, summed: np.dtype, diagonal: bool
) -> Outcomes:
    """Steps of EM, with soft and with hard responsibilities."""
    rows, gaussians = _mixture(kernels, 3, d, arithmetic, diagonal)
    weights = kernels.to_device(np.arange(rows.shape[0]) % 4 / 3)
    for hard in (False, True):
        options = MStepOptions(gaussians.means, kernels.xp.full(3, 1e-14), diagonal, summed, hard)
        found = kernels.em(rows, weights, gaussians, options)
        yield Outcome("likelihood", found.log_likelihood, _TOLERANCES[arithmetic])
        yield from _moments(kernels, found.moments, arithmetic)


def _covariances(k: int, d: int) -> np.ndarray:
    x = np.random.default_rng(0).normal(size=(k, 2 * d, d))
    return x.transpose(0, 2, 1) @ x


def precision_cholesky(kernels: Kernels, k: int, d: int) -> Outcomes:
    """Inverse Cholesky factors."""
    upper = kernels.precision_cholesky(kernels.to_device(_covariances(k, d)))
    yield _fetched(kernels, "Cholesky factors", upper, _TOLERANCES[DOUBLE])


def products(kernels: Kernels, arithmetic: np.dtype) -> Outcomes:
    """Products of centred rows with a matrix, on each side."""
    rng, tolerance = np.random.default_rng(0), _TOLERANCES[arithmetic]
    rows = kernels.prepare(rng.normal(3, 1, (_ROWS, 37)).astype(arithmetic))
    centre = kernels.to_device(rng.normal(3, 0.1, 37))
    right, left = (rng.normal(size=(size, 5)).astype(arithmetic) for size in (37, _ROWS))
    projected = kernels.project(rows, centre, kernels.to_device(right), arithmetic, 1.0)
    yield _fetched(kernels, "projections", projected, tolerance)
    product = kernels.rmatmul(rows, centre, kernels.to_device(left))
    yield _fetched(kernels, "transposed products", product, tolerance)


def qr_r(kernels: Kernels) -> Outcomes:
    """The R of a QR factorisation, whose rows' signs are free."""
    rows = kernels.prepare(np.random.default_rng(0).normal(3, 1, (_ROWS, 37)))
    found = kernels.to_host(kernels.qr_r(rows, kernels.to_device(np.full(37, 3.0))))
    yield Outcome("R factors", found.T @ found, _TOLERANCES[DOUBLE])


def _values(n: int, d: int) -> np.ndarray:
    """Rows of which some are equal, so that there are ties and zeros among their distances."""
    values = np.random.default_rng(0).normal(3, 1, (n, d))
    values[-20:] = values[:20]
    return values


def distance_matrix(kernels: Kernels, d: int, dtype: np.dtype, root: bool) -> Outcomes:
    """All distances between rows and points."""
    values = _values(_ROWS // 2, d)
    rows, points = kernels.prepare(values), kernels.to_device(values[:137].copy())
    found = kernels.distance_matrix(rows, points, dtype, root)
    yield _fetched(kernels, "distances", found, _TOLERANCES[dtype])


def neighbours(kernels: Kernels, d: int, metric: Metric, farthest: bool) -> Outcomes:
    """The nearest or farthest among weighted points: for a few queries, and enough for a screen."""
    rng, points = np.random.default_rng(0), Points.of(_values(_ROWS, d))
    points.half_inverse_size[20:-20] = rng.uniform(0.4, 0.5, _ROWS - 40)
    points.variances[20:-20] = rng.uniform(0, 0.5, _ROWS - 40)
    if not farthest:
        points.floors[::3] = np.sort(((points.values - points.values[0]) ** 2).sum(axis=1))[4]
    for count in (5, 230):
        found = kernels.neighbours(points.only(np.arange(count)), points, metric, 3, farthest)
        yield from (Outcome("neighbours", values) for values in found)


def mean_distances(kernels: Kernels, d: int, metric: Metric, dtype: np.dtype) -> Outcomes:
    """The two means of the silhouette."""
    labels = np.resize(np.array([0, 1, 0, 2, 0, 1, 3], np.int32), _ROWS)
    for values in kernels.mean_distances(_values(_ROWS, d), labels, metric, dtype):
        yield Outcome("mean distances", values, _TOLERANCES[dtype])


def group_distances(kernels: Kernels, metric: Metric, averaged: bool) -> Outcomes:
    """Distances between groups of one to three rows."""
    starts = np.cumsum([0, *np.repeat([1, 2, 3], 25)])
    shares = np.linspace(0.2, 1, starts[-1]) if averaged else None
    found = kernels.group_distances(_values(starts[-1], 5), starts, shares, metric)
    yield Outcome("distances", found[~np.eye(len(found), dtype=bool)], _TOLERANCES[DOUBLE])
