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
from fastcluster_engine.model_selection import rule
from fastcluster_engine.model_selection.choice import Choice
from fastcluster_engine.model_selection.gap import Gap
from fastcluster_engine.model_selection.kmeans_fits import Fits
from fastcluster_engine.model_selection.stability import UNSTABLE
from fastcluster_engine.warning import warn

_CRITERIA = {
    "kmeans": ("calinski_harabasz", "silhouette", "davies_bouldin", "bic", "gap"),
    "gmm": ("bic", "aic"),
}
_LOWER_IS_BETTER = ("davies_bouldin", "bic", "aic")
_RESERVED_PARAMETERS = {
    *("n_clusters", "n_components", "random_state", "n_init", "refine", "warm_start"),
    *("init", "init_params", "weights_init", "means_init", "precisions_init"),
}
_MOST_KS = 10**5
"""Each k is a fit, so a longer `ks` is a mistake."""
_KEPT_COPIES = 2
"""Float64 arrays the size of its centres that are kept for each k, at the least."""
_RUNNERS_UP = 2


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
        The rows, which cannot have weights.
    ks : iterable of int, default=range(1, 21)
        The numbers of clusters to try, at most 100,000 of them. Those above half of the rows, or
        above the different rows, are left out.
    model : {"kmeans", "gmm"}, default="kmeans"
        Whether to fit `KMeans` or `GaussianMixture`.
    criterion : str, default="auto"
        For k-means, "auto" is the highest `score`, which is high where clusters are tight, are
        better parted than slices of one cloud, and come back in resamples. The others are
        "calinski_harabasz", "silhouette", "davies_bouldin", "bic" and "gap". For mixtures, "bic"
        (which "auto" means) or "aic".
    rng : int, Generator or None
        Seeds every random choice.
    backend, n_threads
        As in `KMeans`.
    **parameters
        For the estimator, such as `metric`, `trim` or `covariance_type`. If the last is "auto",
        each k gets the type of lowest BIC. Size limits and options of the start are refused.

    Returns
    -------
    Choice
        With `k`, the fitted `model`, `runners_up`, the `table` of criteria, `notes` and `plot()`.

    Notes
    -----
    For k-means, the table has these columns. Higher is better unless it says otherwise.

    - `score` is `lead` times the square root of Calinski-Harabasz, reduced steeply where
      `stability` is under 0.8.
    - `lead` is the share of the Euclidean silhouette that slices of a uniform cloud do not have.
    - `stability` is the mean adjusted Rand index with fresh fits to five random halves of a sample.
      Under 0.6 is unstable.
    - `calinski_harabasz` is sharp on round clusters. It rises without end in one column, and
      favours 2 where many clusters overlap.
    - `gap`, with `gap_error`, says how much tighter the clusters are than those of a uniform box.
      It keeps rising on heavy tails.
    - `silhouette` favours a few far groups over the clusters within them. It is taken on
      `silhouette_rows` rows: 2,000 to 8,000, by width.
    - `davies_bouldin`, where lower is better, behaves much as the silhouette does.
    - `bic`, where lower is better, is that of round Gaussians of one variance. It gives too large a
      k for other shapes.
    - `inertia` is there for the scree plot, and never decides.

    For mixtures it has `log_likelihood`, `bic`, `aic`, `stability` and `spurious`. The answer is 1
    only if one full Gaussian or a box also has the lowest BIC. So that no component gains by
    collapsing onto one value:

    - A value on a grid, or one that a tenth of the rows share, counts as spread over a width.
      Unless you set `reg_covar`, it is at least that width's variance. The table's likelihood is
      that of the spread values, and so differs from `model.bic(X)`.
    - A fit is `spurious`, and is not chosen, if a component has too few rows for its covariance or
      is flat where the others are not, or if two components touch and differ mostly in columns with
      such a common value.
    - Up to 16,384 rows, BIC may leave those columns to one Gaussian, so that a year or a rating
      costs no cluster.

    Each k starts from the centres of the k before, and is refined. Above about 33,000 rows that
    search runs on a coreset, and the fits then converge on all rows.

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
    return _for_mixtures(X, where, parameters, wanted, criterion, rng)


def _for_kmeans(
    X: Any, kmeans: KMeans, wanted: list[int], criterion: str, rng: np.random.Generator
) -> Choice:
    blocks, possible = _opened(X, kmeans, wanted)
    fits, gap = _fits(blocks, kmeans, possible, rng)
    sampled, threads = fits.sample.shape[0], kmeans.n_threads
    table = {"k": fits.ks, **fits.table(threads), "gap": gap.values, "gap_error": gap.errors}
    evidence = rule.Evidence.of(fits, gap, table["silhouette"], kmeans.tol, threads, rng)
    table |= {"silhouette_rows": np.full(len(fits.ks), sampled), **evidence.table}
    automatic, notes = criterion == "auto", []
    criterion = "score" if automatic else criterion
    ranked = _ranked(table, criterion, evidence.structure)
    if automatic and (whole := rule.uncut(fits, table["stability"], ranked[0])) != ranked[0]:
        notes.append(
            f"{fits.ks[whole]} clusters lie well apart. The k of highest score, "
            f"{fits.ks[ranked[0]]}, only cuts some of them in pieces."
        )
        ranked = list(dict.fromkeys([whole, *ranked]))[: len(ranked)]
    best, *next_best = ranked
    notes += _cautions(fits.ks, wanted, table["stability"], best, evidence.structure)
    if fits.ks[best] > 1 and 2 * (groups := fits.groups(best)) <= fits.ks[best]:
        which = "The clusters are weak: they all" if groups == 1 else "Most of these clusters"
        notes.append(
            f"{which} touch, so they may be slices of something long or skewed. A Gaussian "
            "mixture, or the logarithms of skewed columns, may show more."
        )
    if sampled < blocks.shape[0]:
        notes.append(f"The silhouette is that of a sample of {sampled:,} rows.")
    fitted = kmeans.set_params(n_clusters=int(fits.ks[best]), init=fits.starts[best]).fit(X)
    others = tuple(fits.ks[next_best].tolist())
    return Choice(fitted.n_clusters, fitted, criterion, table, tuple(notes), others)


def _for_mixtures(
    X: Any,
    where: dict[str, Any],
    parameters: dict[str, Any],
    wanted: list[int],
    criterion: str,
    rng: np.random.Generator,
) -> Choice:
    from fastcluster_engine.model_selection.mixture_fits import Mixtures, Scaled, templates_for

    templates, kmeans = templates_for(X, **where, **parameters), KMeans(wanted[0], **where)
    blocks, possible = _opened(X, kmeans, wanted)
    scaled = Scaled.of(blocks, templates[0], possible[-1], rng)
    fits, gap = _fits(scaled.blocks, kmeans, possible, rng)
    mixtures = Mixtures.of(X, blocks, templates, scaled, fits.starts, rng)
    table = {"k": fits.ks, **mixtures.table(rng)}
    criterion = "bic" if criterion == "auto" else criterion
    structure = gap.structure or not mixtures.beaten_by_one()
    best, *next_best = _ranked(table, criterion, structure, table["spurious"])
    notes = _cautions(fits.ks, wanted, table["stability"], best, structure)
    if structure and fits.ks[best] == 1 < fits.ks[-1]:
        notes.append(
            "The rows are not one plain cloud, but they overlap too much or are too few to pay for "
            "such covariances. Try covariance_type='auto', or fewer columns."
        )
    k, others = int(fits.ks[best]), tuple(fits.ks[next_best].tolist())
    return Choice(k, mixtures.fit(best), criterion, table, tuple(notes), others)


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


def _ranked(
    table: dict[str, np.ndarray], criterion: str, structure: bool, barred: np.ndarray | None = None
) -> list[int]:
    """The places of the best k and of its runners-up. One that is `barred` is a last resort."""
    if not structure and table["k"][0] == 1:
        return [0]
    losses = table[criterion] if criterion in _LOWER_IS_BETTER else -table[criterion]
    unfit = np.isnan(losses) if barred is None else np.isnan(losses) | barred
    best, *others = np.lexsort((losses, unfit)).tolist()
    return [best, *(place for place in others[:_RUNNERS_UP] if not unfit[place])]


def _cautions(
    ks: np.ndarray, wanted: list[int], stabilities: np.ndarray, best: int, structure: bool
) -> list[str]:
    """The notes that any model may need."""
    k, notes = int(ks[best]), []
    if ks[-1] < wanted[-1]:
        notes.append(f"X has too few different rows to judge more than {ks[-1]} clusters.")
    if not structure and len(wanted) > 1 and ks[-1] > 1:
        notes.append("The rows have no more structure than one Gaussian or a uniform box.")
    elif len(wanted) > 1 and (k == wanted[-1] or 1 < k == wanted[0]):
        notes.append(f"The best k, {k}, is at the end of the range; a better may lie beyond it.")
        warn(notes[-1])
    if stabilities[best] < UNSTABLE:
        notes.append("The clusters are unstable: refits on half of the rows find others.")
    return notes


def _check_options(model: str, criterion: str, parameters: dict[str, Any]) -> None:
    if model not in _CRITERIA:
        raise ValueError(f"model must be 'kmeans' or 'gmm', not {model!r}.")
    if criterion not in ("auto", *_CRITERIA[model]):
        hint = ""
        if criterion in ("inertia", "elbow"):
            hint = " Inertia always falls with k, and its elbow is not a sound criterion."
        raise ValueError(
            f"criterion must be 'auto' or one of {list(_CRITERIA[model])} for model={model!r}, not "
            f"{criterion!r}.{hint}"
        )
    if unsupported := sorted(parameters.keys() & {"sample_weight", "size_min", "size_max"}):
        raise ValueError(f"choose_k does not support {unsupported[0]}.")
    if taken := sorted(parameters.keys() & _RESERVED_PARAMETERS):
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
