"""Draw the manual's pictures of the methods, in docs/images/: `make pictures`."""

import warnings
from io import BytesIO
from pathlib import Path

import numpy as np
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse
from PIL import Image
from sklearn.datasets import make_blobs, make_circles, make_moons
from sklearn.preprocessing import scale

from fastcluster_engine import (
    DBSCAN,
    HDBSCAN,
    AgglomerativeClustering,
    BisectingKMeans,
    DivisiveClustering,
    GaussianMixture,
    KMeans,
    MiniBatchKMeans,
    SpectralClustering,
)

IMAGES = Path(__file__).parents[1] / "docs" / "images"
COLOURS = np.array([to_rgb(c) for c in ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9")])
NOISE = to_rgb("0.7")
ROWS = 900


def shapes() -> dict[str, tuple[np.ndarray, int]]:
    """Each shape's rows, and its number of clusters."""
    blobs = make_blobs(ROWS, centers=[[0, 0], [7, 1], [3, 7]], random_state=0)[0]
    uneven = make_blobs(
        [500, 250, 150],
        centers=[[0, 0], [7, 3], [6, -4]],
        cluster_std=[2, 0.5, 0.7],
        random_state=0,
    )[0]
    strips = make_blobs(ROWS, centers=[[0, 0], [0, 8], [0, 16]], random_state=0)[0]
    outliers = np.random.default_rng(0).uniform(-12, 19, (40, 2))
    return {
        "uneven": (uneven, 3),
        "stretched": (strips @ [[3, 2], [-0.1, 0.5]], 3),
        "outliers": (np.vstack((blobs, outliers)), 3),
        "moons": (make_moons(ROWS, noise=0.07, random_state=0)[0], 2),
        "rings": (make_circles(ROWS, noise=0.05, factor=0.45, random_state=0)[0], 2),
    }


def methods(k: int) -> dict[str, object]:
    """Every method, with the same options for all shapes."""
    return {
        "k-means": KMeans(k, random_state=0),
        "trimmed\nk-means": KMeans(k, trim=0.05, random_state=0),
        "mini-batch\nk-means": MiniBatchKMeans(k, random_state=0),
        "bisecting\nk-means": BisectingKMeans(k, random_state=0),
        "Gaussian\nmixture": GaussianMixture(k, random_state=0),
        "Ward": AgglomerativeClustering(k),
        "single\nlinkage": AgglomerativeClustering(k, linkage="single"),
        "Genie": AgglomerativeClustering(k, linkage="genie"),
        "divisive": DivisiveClustering(k),
        "spectral": SpectralClustering(k, affinity="nearest_neighbors", random_state=0),
        "DBSCAN": DBSCAN(0.2, min_samples=10),
        "HDBSCAN": HDBSCAN(40, min_samples=10),
    }


def colours_of(labels: np.ndarray) -> np.ndarray:
    """Colours go by a cluster's first row, so that methods which agree look the same."""
    ranks = {label: rank for rank, label in enumerate(dict.fromkeys(labels[labels >= 0]))}
    return np.array([NOISE if c < 0 else COLOURS[ranks[c] % len(COLOURS)] for c in labels])


def every_method() -> Figure:
    figure = Figure(figsize=(13, 5.9), layout="constrained")
    grid = figure.subplots(len(shapes()), len(methods(2)))
    for panels, (shape, (X, k)) in zip(grid, shapes().items(), strict=True):
        X = scale(X)
        panels[0].set_ylabel(shape, fontsize=14)
        for panel, (name, model) in zip(panels, methods(k).items(), strict=True):
            panel.scatter(*X.T, s=4, linewidths=0, color=colours_of(model.fit_predict(X)))
            panel.set(xticks=[], yticks=[])
            panel.spines[:].set_color(NOISE)
            if panel in grid[0]:
                panel.set_title(name, fontsize=13)
    return figure


def soft_and_hard() -> Figure:
    truth = GaussianMixture.from_parameters(
        weights=[0.45, 0.35, 0.2],
        means=[[-2.5, 0.0], [1.2, 0.6], [3.6, -1.6]],
        covariances=[
            [[3.2, 1.3], [1.3, 0.9]],
            [[0.5, -0.3], [-0.3, 1.9]],
            [[0.5, 0.1], [0.1, 0.25]],
        ],
        random_state=0,
    )
    X, _ = truth.sample(4000)
    hard = KMeans(3, init=truth.means_).fit(X)
    soft = GaussianMixture(**truth.get_params()).fit(X)

    figure = Figure(figsize=(10, 3.3), layout="constrained")
    left, right = figure.subplots(1, 2, sharex=True, sharey=True)
    left.scatter(*X.T, s=6, linewidths=0, color=COLOURS[hard.labels_])
    left.scatter(*hard.cluster_centers_.T, marker="x", color="black")
    left.set_title("Hard: k-means gives each row to its nearest centre")
    right.scatter(*X.T, s=6, linewidths=0, color=(soft.predict_proba(X) @ COLOURS[:3]).clip(0, 1))
    for mean, covariance in zip(soft.means_, soft.covariances_, strict=True):
        variances, axes = np.linalg.eigh(covariance)
        angle = np.degrees(np.arctan2(axes[1, 0], axes[0, 0]))
        right.add_patch(Ellipse(mean, *4 * np.sqrt(variances), angle=angle, fill=False))
    right.set_title("Soft: a mixture shares each row among its components")
    for panel in (left, right):
        panel.set(xticks=[], yticks=[], aspect="equal")
    return figure


def save(figure: Figure, name: str) -> None:
    """A PNG with a small palette, which is a fraction of the size."""
    figure.savefig(drawn := BytesIO(), dpi=110)
    picture = Image.open(drawn).convert("RGB").quantize(64, Image.Quantize.MAXCOVERAGE)
    picture.save(IMAGES / name, optimize=True)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Graph is not fully connected")  # As the rings are not.
    save(every_method(), "methods.png")
    save(soft_and_hard(), "soft-and-hard.png")
