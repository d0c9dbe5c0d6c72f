"""Choosing the number of clusters."""

import reprlib
from collections.abc import Iterable
from itertools import islice
from numbers import Integral
from typing import Any

import numpy as np

from fastcluster_engine.algorithms.kmeans.solver import Solver
from fastcluster_engine.backends import choose_kernels, dispatching, limit_blas
from fastcluster_engine.blocks.protocol import Blocks
from fastcluster_engine.estimators.base import generator
from fastcluster_engine.estimators.kmeans import KMeans
from fastcluster_engine.memory import require_memory
from fastcluster_engine.metrics.criteria import Fits
from fastcluster_engine.metrics.gap import Gap
from fastcluster_engine.metrics.separation import count_components
from fastcluster_engine.model_selection.choice import TITLES, Choice
from fastcluster_engine.warning import warn

_CRITERIA = {
    "kmeans": ("calinski_harabasz", "silhouette", "davies_bouldin", "bic", "gap"),
    "gmm": ("bic", "aic"),
}
_LOWER_IS_BETTER = ("davies_bouldin", "bic", "aic")
_OURS_TO_SET = {
    *("n_clusters", "n_components", "random_state", "n_init", "refine", "warm_start"),
    *("init", "init_params", "weights_init", "means_init", "precisions_init"),
}
_MOST_KS = 10**5
"""Each k is a fit, so a longer `ks` is a mistake."""
_KEPT_COPIES = 2
"""Float64 arrays the size of its centres that are kept for each k, at the least."""

# The rules of criterion="auto". Changing any of these changes the k that is chosen.
_GAP_SLACK = 0.2
"""The share of the highest gap that Calinski-Harabasz's choice may lack, beyond two errors."""
_APART, _FAR_APART = 2.2, 3.0
"""The separation that fewer clusters need to overrule a criterion. One fewer needs the second,
since a single pair that touches may well be two clusters that overlap."""
_ROWS_PER_CLUSTER = 8
"""With fewer rows for each cluster, criteria rise by chance, and separation alone decides."""
_MOST_K_FOR_VALLEYS = 10
"""The largest k whose fit is searched for valleys. Finer fits would find some by chance."""
_ROWS_FOR_VALLEYS = 150
"""Fewer rows can hide a real valley."""


def choose_k(
    X: Any,
    ks: Iterable[int] = range(1, 21),
    *,
    model: str = "kmeans",
    criterion: str = "auto",
    rng: Any = None,
    backend: str = "auto",
    n_threads: int | None = None,
    **parameters: Any,
) -> Choice:
    """Fit each of `ks`, score the fits, and choose one.

    The answer is 1 where the rows have no more structure than one Gaussian or a uniform box. A best
    k at an end of the range gives a `UserWarning`, since a better one may lie beyond.

    Parameters
    ----------
    X : anything that the model's `fit` takes
    ks : iterable of int, default=range(1, 21)
        Those above half of the rows, or above the different rows, are left out.
    model : {"kmeans", "gmm"}, default="kmeans"
    criterion : str, default="auto"
        For k-means, "calinski_harabasz", "silhouette", "davies_bouldin", "bic" or "gap"; "auto" is
        Calinski-Harabasz, unless the gap has a clear peak at another k, or fewer clusters lie well
        apart and the rest are only pieces of those, or the rows have one peak, however skewed. For
        mixtures, "bic" (which "auto" means) or "aic".
    rng : int, Generator or None
    backend, n_threads, **parameters
        For the estimator, such as `metric`, `trim` or `covariance_type`.

    Returns
    -------
    Choice
        With `k`, the fitted `model`, the `table` of criteria, `notes` and `plot()`.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(300, 2)) + rng.integers(3, size=(300, 1)) * 8
    >>> choose_k(X, range(1, 8), rng=0).k
    3
    """
    _check_options(model, criterion, parameters)
    wanted = _checked_ks(ks)  # Before `dispatching`, whose second attempt would find `ks` used up.
    return _choose(X, wanted, model, criterion, rng, backend, n_threads, **parameters)


@dispatching
def _choose(
    X: Any,
    wanted: list[int],
    model: str,
    criterion: str,
    seed: Any,
    backend: str,
    n_threads: int | None,
    /,
    **parameters: Any,
) -> Choice:
    limit_blas(n_threads)
    rng = generator(seed)
    where: dict[str, Any] = {"backend": backend, "n_threads": n_threads}
    if model == "kmeans":
        return _for_kmeans(X, KMeans(wanted[0], **where, **parameters), wanted, criterion, rng)
    from fastcluster_engine.model_selection.choosing_mixtures import Mixtures, Scaled, template_for

    template, kmeans = template_for(X, **where, **parameters), KMeans(wanted[0], **where)
    blocks, possible = _opened(X, kmeans, wanted)
    scaled = Scaled.of(blocks, template, possible[-1], rng)
    fits, gap = _fits(scaled.blocks, kmeans, possible, rng)
    mixtures = Mixtures.of(X, blocks.shape[0], template, scaled, fits)
    criterion = "bic" if criterion == "auto" else criterion
    structure = gap.structure or not mixtures.beaten_by_one(X, blocks, rng)
    best = _best(mixtures.table, criterion) if structure or fits.ks[0] > 1 else 0
    notes = _cautions(fits, wanted, best, structure)
    if structure and fits.ks[best] == 1 < fits.ks[-1]:
        notes.append(
            "k-means finds clusters, but the rows are too few to pay for such covariances. Try "
            "covariance_type='diag', or fewer columns."
        )
    return Choice(
        int(fits.ks[best]), mixtures.fit(X, best), criterion, mixtures.table, tuple(notes)
    )


def _for_kmeans(
    X: Any, kmeans: KMeans, wanted: list[int], asked: str, rng: np.random.Generator
) -> Choice:
    blocks, possible = _opened(X, kmeans, wanted)
    fits, gap = _fits(blocks, kmeans, possible, rng)
    sampled = fits.sample.shape[0]
    table = {
        "k": fits.ks,
        **fits.table(kmeans.n_threads),
        "gap": gap.values,
        "gap_error": gap.errors,
        "silhouette_rows": np.full(len(fits.ks), sampled),
    }
    criterion = _trusted(table) if asked == "auto" else asked
    notes: list[str] = []
    best = _best(table, criterion) if gap.structure or fits.ks[0] > 1 else 0
    if asked == "auto" and gap.structure:
        best, notes = _one_peak(fits, best, criterion) or _uncut(fits, best, criterion)
    if sampled < fits.blocks.shape[0]:
        notes.append(f"The silhouette is that of a sample of {sampled:,} rows.")
    notes += _cautions(fits, wanted, best, gap.structure)
    fitted = kmeans.set_params(n_clusters=int(fits.ks[best]), init=fits.starts[best]).fit(X)
    return Choice(fitted.n_clusters, fitted, criterion, table, tuple(notes))


def _opened(X: Any, kmeans: KMeans, wanted: list[int]) -> tuple[Blocks, list[int]]:
    """The rows, and the ks that they are enough for."""
    blocks = kmeans._open_to_fit(X, None, work=sum(wanted))
    possible = [k for k in wanted if k == 1 or 2 * k <= blocks.shape[0] * (1 - kmeans.trim)]
    if not possible:
        raise ValueError(f"X has {blocks.shape[0]} rows, too few to judge {wanted[0]} clusters.")
    require_memory(
        8 * _KEPT_COPIES * sum(possible) * blocks.shape[1],
        f"Keeping {len(possible):,} fits of up to {possible[-1]:,} dense centres",
        "Pass fewer ks, or fewer columns.",
    )
    return blocks, possible


def _fits(
    blocks: Blocks, kmeans: KMeans, ks: list[int], rng: np.random.Generator
) -> tuple[Fits, Gap]:
    solver = Solver.of(blocks, kmeans.tol, kmeans.max_iter, kmeans.trim)
    fits = Fits.of(solver, kmeans.tol, ks, rng)
    return fits, fits.gap(choose_kernels("auto", kmeans.n_threads), rng)


def _cautions(fits: Fits, wanted: list[int], best: int, structure: bool) -> list[str]:
    """The notes that any model may need."""
    k, notes = int(fits.ks[best]), []
    if fits.ks[-1] < wanted[-1]:
        notes.append(f"X has too few different rows to judge more than {fits.ks[-1]} clusters.")
    if not structure and fits.ks[-1] > 1:
        notes.append("The rows have no more structure than one Gaussian or a uniform box.")
    elif len(wanted) > 1 and (k == wanted[-1] or 1 < k == wanted[0]):
        notes.append(f"The best k, {k}, is at the end of the range; a better may lie beyond it.")
        warn(notes[-1])
    return notes


def _best(table: dict[str, np.ndarray], criterion: str) -> int:
    """The place of the best k."""
    scores = -table[criterion] if criterion in _LOWER_IS_BETTER else table[criterion]
    return int(np.where(np.isnan(scores), -np.inf, scores).argmax())


def _trusted(table: dict[str, np.ndarray]) -> str:
    """Calinski-Harabasz, unless the gap has a clear peak at another k.

    Alone, it rises without end in one column, and favours 2 where many clusters overlap.
    """
    gaps, errors, peak = table["gap"], table["gap_error"], _best(table, "gap")
    clear = all(
        gaps[place] < gaps[peak] * (1 - slack) - 2 * max(errors[place], errors[peak])
        for place, slack in ((_best(table, "calinski_harabasz"), _GAP_SLACK), (-1, 0))
    )
    return "gap" if clear else "calinski_harabasz"


def _one_peak(fits: Fits, best: int, criterion: str) -> tuple[int, list[str]] | None:
    """The place of k = 1 and a note, if neither the best fit nor a coarse one shows a second peak.

    A skewed cluster is divided better than a box is, so the gap takes it for structure.
    """
    if fits.ks[0] > 1 or best == 0 or fits.coreset.shape[0] < _ROWS_FOR_VALLEYS:
        return None
    places = dict.fromkeys([best, *np.flatnonzero(fits.ks <= _MOST_K_FOR_VALLEYS)[1:].tolist()])
    if not all(fits.partition(place).has_one_peak() for place in places):
        return None
    return 0, [
        f"The rows have one peak. The best k by {TITLES[criterion]} alone, {fits.ks[best]}, only "
        "cuts its slopes in pieces. If columns are skewed, their logarithms may show more."
    ]


def _uncut(fits: Fits, best: int, criterion: str) -> tuple[int, list[str]]:
    """The place of a smaller k, if the best one only cuts its clusters in pieces; and any note.

    Criteria of inertia gain by cutting a cluster that is larger, wider or longer than the rest.
    """
    k, components = int(fits.ks[best]), count_components(fits.partition(best).separations())
    if components == k:
        return best, []
    in_pieces = 2 * components <= k
    if fits.coreset.shape[0] < _ROWS_PER_CLUSTER * k:
        fewer = fits.ks < k
    else:  # Among many pieces, chance parts some, so the components may still be too many.
        fewer = fits.ks <= components if in_pieces else fits.ks == components
    for place in np.flatnonzero(fewer & (fits.ks > 1))[::-1].tolist():
        needed = _FAR_APART if fits.ks[place] == k - 1 else _APART
        if fits.partition(place).separations().min() > needed:
            return place, [
                f"{fits.ks[place]} clusters lie well apart. The best k by {TITLES[criterion]} "
                f"alone, {k}, only cuts some of them in pieces."
            ]
    pieces = (
        "Most of these clusters touch, so they may be pieces of a few long or skewed ones, which "
        "a Gaussian mixture would suit better."
    )
    return best, [pieces] * (in_pieces and k > 2)


def _check_options(model: str, criterion: str, parameters: dict[str, Any]) -> None:
    if model not in _CRITERIA:
        raise ValueError(f"model must be 'kmeans' or 'gmm', not {model!r}.")
    if criterion not in ("auto", *_CRITERIA[model]):
        elbow = " Inertia always falls with k, and its elbow is not a sound criterion."
        raise ValueError(
            f"criterion must be 'auto' or one of {list(_CRITERIA[model])} for model={model!r}, not "
            f"{criterion!r}.{elbow * (criterion in ('inertia', 'elbow'))}"
        )
    for name in sorted(parameters.keys() & {"sample_weight", "size_min", "size_max"}):
        raise ValueError(f"choose_k does not support {name}.")
    if taken := sorted(parameters.keys() & _OURS_TO_SET):
        raise ValueError(
            f"choose_k does not take {taken[0]}: it starts and refines each fit. Seed it with rng."
        )


def _checked_ks(ks: Iterable[int]) -> list[int]:
    listed = list(islice(ks, _MOST_KS + 1)) if isinstance(ks, Iterable) else []
    if len(listed) > _MOST_KS:
        raise ValueError(
            f"Each k is a fit, and at most {_MOST_KS:,} can be asked for. Try a shorter range, "
            "such as range(1, 21), or one with a step."
        )
    if not listed or not all(isinstance(k, Integral) and k >= 1 for k in listed):
        raise ValueError(
            f"ks must hold integers of at least 1, such as range(1, 21), not {reprlib.repr(ks)}."
        )
    return sorted(set(map(int, listed)))
