"""Draw docs/images/soft-and-hard.png: `python docs/soft_and_hard.py`."""

from pathlib import Path

import numpy as np
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse

from fastcluster_engine import GaussianMixture, KMeans

COLOURS = np.array([to_rgb(colour) for colour in ("#0072b2", "#e69f00", "#009e73")])
TRUTH = GaussianMixture.from_parameters(
    weights=[0.45, 0.35, 0.2],
    means=[[-2.5, 0.0], [1.2, 0.6], [3.6, -1.6]],
    covariances=[[[3.2, 1.3], [1.3, 0.9]], [[0.5, -0.3], [-0.3, 1.9]], [[0.5, 0.1], [0.1, 0.25]]],
    random_state=0,
)


def main() -> None:
    X, _ = TRUTH.sample(4000)
    hard = KMeans(3, init=TRUTH.means_).fit(X)
    soft = GaussianMixture(**TRUTH.get_params()).fit(X)

    figure = Figure(figsize=(10, 3.3), layout="constrained")
    left, right = figure.subplots(1, 2, sharex=True, sharey=True)
    left.scatter(*X.T, s=6, linewidths=0, color=COLOURS[hard.labels_])
    left.scatter(*hard.cluster_centers_.T, marker="x", color="black")
    left.set_title("Hard: k-means gives each row to its nearest centre")
    right.scatter(*X.T, s=6, linewidths=0, color=(soft.predict_proba(X) @ COLOURS).clip(0, 1))
    for mean, covariance in zip(soft.means_, soft.covariances_, strict=True):
        variances, axes = np.linalg.eigh(covariance)
        angle = np.degrees(np.arctan2(axes[1, 0], axes[0, 0]))
        right.add_patch(Ellipse(mean, *4 * np.sqrt(variances), angle=angle, fill=False))
    right.set_title("Soft: a mixture shares each row among its components")
    for panel in (left, right):
        panel.set(xticks=[], yticks=[], aspect="equal")
    figure.savefig(Path(__file__).with_name("images") / "soft-and-hard.png", dpi=110)


if __name__ == "__main__":
    main()
