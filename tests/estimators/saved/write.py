"""Stores a file of each estimator in the current format: `python -m tests.estimators.saved.write`.

Run it once for each new format version. Stored files stand for users' files, so never rewrite them.
"""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.base import clone

import fastcluster_engine as fe
from fastcluster_engine.persistence.saving import VERSION

ESTIMATORS = {
    "KMeans": fe.KMeans(3, random_state=0),
    "KMeans-trimmed": fe.KMeans(3, metric="cosine", trim=0.1, random_state=0),
    "MiniBatchKMeans": fe.MiniBatchKMeans(3, batch_size=16, random_state=0),
    "BisectingKMeans": fe.BisectingKMeans(4, random_state=0),
    **{
        f"GaussianMixture-{kind}": fe.GaussianMixture(2, covariance_type=kind, random_state=0)
        for kind in ("full", "tied", "diag", "spherical")
    },
    "PCA": fe.PCA(2, whiten=True, standardize=True, svd_solver="covariance_eigh"),
    "AgglomerativeClustering": fe.AgglomerativeClustering(3),
    "DivisiveClustering": fe.DivisiveClustering(3),
}
_COMMAND = "kmeans rows.csv -k 3 --seed 0 --columns x,y,gappy,colour --categorical colour "
_COMMAND += "--missing median --standardize --pca 3 --save PreparedModel.npz --quiet"


def results(model, rows):
    """What each method that has a result for each row gives."""
    methods = ("predict", "transform", "score_samples")
    return {name: getattr(model, name)(rows) for name in methods if hasattr(model, name)}


def _table(rng, count):
    kinds = np.arange(count) % 3
    table = pd.DataFrame((rng.normal(size=(count, 3)) + 3 * np.eye(3)[kinds]).round(2))
    table.columns = ["x", "y", "z"]
    gappy = table.z.where(np.arange(count) % 5 > 0) * 100
    return table.assign(gappy=gappy.round(), colour=np.array(["red", "green", "blue"])[kinds])


def main():
    (folder := Path(__file__).parent / f"version-{VERSION}").mkdir()
    rng = np.random.default_rng(0)
    fitted, new = _table(rng, 30), _table(rng, 12)
    fitted.to_csv(folder / "rows.csv", index=False)
    command = [sys.executable, "-m", "fastcluster_engine", *_COMMAND.split()]
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    new.to_csv(folder / "rows.csv", index=False)
    found = {"PreparedModel": results(fe.load(folder / "PreparedModel.npz"), new)}
    for name, estimator in ESTIMATORS.items():
        fe.save(model := clone(estimator).fit(fitted[["x", "y", "z"]]), folder / f"{name}.npz")
        found[name] = results(model, new[["x", "y", "z"]])
    text = json.dumps(found, default=lambda values: values.round(9).tolist())
    (folder / "results.json").write_text(text + "\n")


if __name__ == "__main__":
    main()
