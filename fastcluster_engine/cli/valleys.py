"""Whether rows thin out between neighbouring clusters, of any shape and in any width.

For two clusters, a row's *margin* is its mean distance to its nearest rows of the one, less that to
its nearest rows of the other. It is 0 on their border, however that bends. Where one cloud was cut,
the margins are no sparser there than on both sides, even if the cloud is skewed. A *gap* is a
stretch where they surely are.

It is all NumPy on a few thousand rows, so nothing is compiled for it.
"""

from functools import partial

import numpy as np

from fastcluster_engine.cli import earth, rows
from fastcluster_engine.cli.dataset import Dataset
from fastcluster_engine.cli.labelling import cluster_means
from fastcluster_engine.model_selection.separation import valley_depth

# These change seeded verdicts.
_CLUSTERS, _NEIGHBOURS, _NEAREST_ROWS = 10, 3, 10
"""The most clusters tested, the clusters that each is compared with, and the rows in a margin."""
_SECOND_LOOK_ERRORS = 1
"""A gap is sought midway between two clusters. One found only at their border counts this less."""
_WIDE_GAP, _FEWEST_NEAREST = 3, 4
"""A gap is sure, even among a few rows, if every margin is this many times the usual distance
within the clusters, taken to at least this many rows."""
_LEAST_NEIGHBOUR = 0.1
"""A cluster under this share of another's size has few rows in a draw of both: a last resort."""
_SAMPLED_OF_EACH = 80
"""With fewer rows of most clusters in the summary's sample, rows are drawn from the whole table."""
_MOST_DISTANCES, _MOST_PRODUCTS = 5e6, 1e9
"""The most distances between rows for all pairs together, and the most multiplications for them."""
_NOISE_VALUES = 2**18
"""The most values of noise that are searched for rows between clusters."""
_DITHERED_COLUMNS = 16
_FARTHEST = 1e12
"""In units of a usual row, so that no square overflows float32."""


def between_neighbours(
    data: Dataset,
    labels: np.ndarray,
    sizes: np.ndarray,
    metric: str,
    centres: np.ndarray | None,
    mixture: bool,
) -> dict[int, dict[int, float]]:
    """For a few clusters, the gap to each neighbour: how sure it is in standard errors, or 0.

    A cluster whose size is given as 0 takes no part. `centres` are in the model's space, if known.
    A `mixture` learns its own distance, so its pairs are whitened.
    """
    source: rows.Rows = data.sample
    rng, own = np.random.default_rng(data.options.seed), labels[data.sampled]
    counts = np.bincount(own + 1, minlength=len(sizes) + 1)[1:] * (sizes > 0)
    enough = counts >= np.minimum(sizes, _SAMPLED_OF_EACH)
    if sizes[enough].sum() < sizes.sum() / 2 or np.count_nonzero(counts) < 2:
        source, own, counts = data.raw, labels, sizes
    if centres is None:
        prepared = data.X if source is data.raw else data.recipe.apply(data.sample)
        centres = cluster_means(prepared, own, len(sizes), partial(_space, metric=metric))
    neighbours = _neighbours(centres, counts, rng)
    pairs = sorted({(min(a, b), max(a, b)) for a, near in neighbours.items() for b in near})
    most = min(_MOST_DISTANCES, _MOST_PRODUCTS / source.shape[1]) / len(pairs)
    rates = {pair: min(1, most**0.5 / counts[list(pair)].sum()) for pair in pairs}

    # A row is drawn for each pair whose rate is above its uniform number, so both thin alike.
    limits = np.zeros(len(sizes) + 1, np.float32)
    for pair, rate in rates.items():
        limits[list(pair)] = np.maximum(limits[list(pair)], rate)
    limits[-1] = min(limits.max(), _NOISE_VALUES / source.shape[1] / max(1, (own < 0).sum()))
    uniforms = rng.random(len(own), np.float32)
    drawn = np.flatnonzero(uniforms < limits[own])
    X, own, uniforms = _dithered(data, rows.take(source, drawn), rng), own[drawn], uniforms[drawn]
    X = _space(X, metric)
    with np.errstate(all="ignore"):
        found = {
            pair: _gap([X[(own == n) & (uniforms < rate)] for n in (*pair, -1)], mixture)
            for pair, rate in rates.items()
        }
    return {a: {b: found[min(a, b), max(a, b)] for b in near} for a, near in neighbours.items()}


def _neighbours(
    centres: np.ndarray, counts: np.ndarray, rng: np.random.Generator
) -> dict[int, list[int]]:
    """Some clusters, drawn by size, and those whose centres are nearest to each."""
    count, found = min(_CLUSTERS, int(np.count_nonzero(counts))), {}
    chosen = np.sort(rng.choice(len(counts), count, replace=False, p=counts / counts.sum()))
    for own in chosen.tolist():
        rivals = counts * (np.arange(len(counts)) != own)
        others = np.flatnonzero(rivals >= min(_LEAST_NEIGHBOUR * counts[own], rivals.max()))
        squares = np.einsum("ij,ij->i", offsets := centres - centres[own], offsets)
        found[own] = others[squares[others].argsort(kind="stable")[:_NEIGHBOURS]].tolist()
    return found


def _space(X: np.ndarray, metric: str) -> np.ndarray:
    """Prepared rows, placed so that straight lines stand in for the metric."""
    if metric == "haversine":
        return earth.points(X)
    if metric not in ("cosine", "correlation"):
        return X
    X = X - X.mean(axis=1, keepdims=True) if metric == "correlation" else X
    lengths = np.linalg.norm(X, axis=1, keepdims=True)
    return X / np.where(lengths > 0, lengths, 1)


def _dithered(data: Dataset, raw: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The rows prepared, with each repeated value spread over the step to the nearest other.

    So the steps between counts, ratings or rounded values are not gaps.
    """
    X, scaled = data.recipe.apply(raw).astype(np.float64), data.recipe.scaled(raw)
    if data.recipe.degrees:
        scaled = X
    axes = data.recipe.axes
    for column in np.argsort(-scaled.var(axis=0, dtype=np.float64))[:_DITHERED_COLUMNS]:
        values, places, counts = np.unique(
            scaled[:, column], return_inverse=True, return_counts=True
        )
        if 1 < len(values) < len(X):
            steps = np.diff(values.astype(np.float64), prepend=-np.inf, append=np.inf)
            widths = np.minimum(steps[:-1], steps[1:]) * (counts > 1)
            shifts = widths[places] * rng.uniform(-0.5, 0.5, len(X))
            if axes is None:
                X[:, column] += shifts
            else:
                X += np.outer(shifts, axes[:, column])
    return X


def _gap(parts: list[np.ndarray], whiten: bool) -> float:
    """The gap between two clusters, which any noise that lies between them fills."""
    A, B, noise = parts
    if (nearest := min(_NEAREST_ROWS, len(A) - 1, len(B) - 1)) < 1:
        return 0
    n, middle = len(A) + len(B), (np.median(A[:9], axis=0) + np.median(B[:9], axis=0)) / 2
    closest = np.linalg.norm(noise - middle, axis=1).argsort()[: max(n, 200)]
    X = np.vstack([A, B, noise[closest]]) - middle
    if whiten:
        X = _whitened(X, A, B)
    X = (X / (np.median(abs(X).max(axis=1)) or 1)).clip(-_FARTHEST, _FARTHEST).astype(np.float32)
    first = len(A)
    to_a, to_b = _mean_distances(X, first, n, nearest)
    reach = max(np.median(to_b[:first]), np.median(to_a[first:n]))
    if (between := np.maximum(to_a, to_b)[n:] <= reach).any():  # Each joins the nearer cluster.
        noise, with_a = X[n:][between], (to_a < to_b)[n:][between]
        X, first = np.vstack([noise[with_a], X[:n], noise[~with_a]]), first + with_a.sum()
        to_a, to_b = _mean_distances(X, first, n := len(X), nearest)
    margins = (to_a - to_b)[:n]
    within = max(np.median(to_a[:first]), np.median(to_b[first:n]))
    wide = min(-margins[:first].max(), margins[first:].min()) > _WIDE_GAP * within
    if wide and nearest >= _FEWEST_NEAREST:
        return np.inf
    low, high = np.median(margins[:first]), np.median(margins[first:])
    # Beside a wide cluster, the gap to a tight one is not midway.
    side = min(-low, high)
    at_border = valley_depth(margins, -side, side) - _SECOND_LOOK_ERRORS
    return max(valley_depth(margins, low, high), at_border)


def _whitened(X: np.ndarray, A: np.ndarray, B: np.ndarray) -> np.ndarray:
    """By the covariance within the two clusters, shrunk more where there are few rows a column."""
    within = np.vstack([A - A.mean(axis=0), B - B.mean(axis=0)])
    (n, width), spread = within.shape, X[: len(within)].std(axis=0)
    spread[spread == 0] = 1
    if width**2 > 10 * n:  # Too few rows for a covariance.
        return X / spread
    within /= spread
    factor = np.linalg.cholesky((within.T @ within + width * np.eye(width)) / n)
    return X / spread @ np.linalg.inv(factor).T


def _mean_distances(X: np.ndarray, first: int, both: int, nearest: int) -> np.ndarray:
    """From each row to its `nearest` others in `X[:first]`, and to those in `X[first:both]`."""
    lengths, found = np.einsum("ij,ij->i", X, X), []
    for members in slice(first), slice(first, both):
        squares = X @ (-2 * X[members].T)
        squares += lengths[members]
        np.fill_diagonal(squares[members], np.inf)
        squares.partition(nearest - 1, axis=1)
        found.append(np.sqrt(np.maximum(squares[:, :nearest] + lengths[:, None], 0)).mean(axis=1))
    return np.array(found)
