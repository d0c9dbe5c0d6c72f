"""Rows and centres aimed at the rounding bounds, and the plainest search for the nearest."""

import numpy as np
from hypothesis import strategies as st

KINDS = ["plain", "ties", "ulps", "offset", "scaled", "huge", "tiny", "outliers", "lumps", "zeros"]


def awkward_rows(kind, n, d, dtype, rng):
    x = rng.standard_normal((n, d))
    reach = 30 if dtype == "f4" else 140
    if kind == "ties":
        x = rng.integers(-1, 2, (n, d))
    elif kind == "ulps":
        x = rng.integers(1, 4, (n, d)) * (1 + np.finfo(dtype).eps * rng.integers(-2, 3, (n, d)))
    elif kind == "offset":
        x += 4e6 if dtype == "f4" else 1e14
    elif kind == "scaled":
        x *= 10.0 ** rng.integers(-12, 12, d)
    elif kind in ("huge", "tiny"):
        x *= 10.0 ** (reach if kind == "huge" else -reach)
    elif kind == "outliers":
        x *= 10.0 ** rng.choice([0, 9, 12, reach, -reach], (n, 1), p=[0.8, 0.05, 0.05, 0.05, 0.05])
    elif kind == "lumps":
        x += 1e5 * rng.standard_normal((3, d))[rng.integers(3, size=n)]
    elif kind == "zeros":
        x = np.where(rng.random((n, 1)) < 0.6, 0, x * rng.choice([1, 1e-40], (n, 1)))
    return x.astype(dtype)


@st.composite
def problems(draw, widths=(1, 2, 3, 5, 17, 37, 130), most_rows=300, most_centres=70):
    """Rows, and float64 centres that are rows, midpoints of rows, or copies of each other."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    n, k = draw(st.integers(1, most_rows)), draw(st.integers(1, most_centres))
    kind, d = draw(st.sampled_from(KINDS)), draw(st.sampled_from(widths))
    x = awkward_rows(kind, n, d, draw(st.sampled_from(["f4", "f8"])), rng)
    first, second = rng.integers(n, size=(2, k))
    second = np.where(rng.random(k) < 0.5, first, second)
    return x, (x[first].astype(float) + x[second]) / 2


def brute_distances(x, centres):
    squares = (np.asarray(x, float)[:, None] - np.asarray(centres, float)) ** 2
    return squares.cumsum(axis=2)[..., -1]  # Unlike `sum`, this adds in column order.


def brute_labels(x, centres):
    return brute_distances(x, centres).argmin(axis=1)
