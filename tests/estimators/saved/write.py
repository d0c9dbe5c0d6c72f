"""Stores a file of each estimator in the current format: `python -m tests.estimators.saved.write`.

Run it for each new estimator or format version. Stored files stand for users' files, so it only
adds those that are missing.
"""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.base import clone

import fastcluster_engine as fe
from fastcluster_engine.blocks.arrays import dense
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
    "DBSCAN": fe.DBSCAN(1.5, min_samples=3),
    "HDBSCAN": fe.HDBSCAN(4, store_centers="both"),
    "KNeighborsTransformer": fe.KNeighborsTransformer(n_neighbors=2, metric="cosine"),
    "NearestNeighbors": fe.NearestNeighbors(n_neighbors=2, p=3),
    "SpectralClustering": fe.SpectralClustering(3, affinity="nearest_neighbors", random_state=0),
    "DivisiveClustering": fe.DivisiveClustering(3),
}
_COMMAND = "kmeans rows.csv -k 3 --seed 0 --columns x,y,gappy,colour --categorical colour "
_COMMAND += "--missing median --standardize --pca 3 --save PreparedModel.npz --quiet"


def results(model, rows):
    """What each method that has a result for each row gives."""
    methods = ("predict", "transform", "score_samples", "kneighbors")
    return {name: dense(getattr(model, name)(rows)) for name in methods if hasattr(model, name)}


def _table(rng, count):
    kinds = np.arange(count) % 3
    table = pd.DataFrame((rng.normal(size=(count, 3)) + 3 * np.eye(3)[kinds]).round(2))
    table.columns = ["x", "y", "z"]
    gappy = table.z.where(np.arange(count) % 5 > 0) * 100
    return table.assign(gappy=gappy.round(), colour=np.array(["red", "green", "blue"])[kinds])


def _store_results(path, rows):
    found = {path.stem: results(fe.load(path), rows)}
    text = json.dumps(found, default=lambda values: values.round(9).tolist())
    path.with_suffix(".json").write_text(text + "\n")


def main():
    folder, rng = Path(__file__).parent / f"version-{VERSION}", np.random.default_rng(0)
    fitted, new = _table(rng, 30), _table(rng, 12)
    if not folder.exists():
        folder.mkdir()
        fitted.to_csv(folder / "rows.csv", index=False)
        command = [sys.executable, "-m", "fastcluster_engine", *_COMMAND.split()]
        subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
        new.to_csv(folder / "rows.csv", index=False)
        _store_results(folder / "PreparedModel.npz", new)
    for name, estimator in ESTIMATORS.items():
        if not (path := folder / f"{name}.npz").exists():
            fe.save(clone(estimator).fit(fitted[["x", "y", "z"]]), path)
            _store_results(path, new[["x", "y", "z"]])


if __name__ == "__main__":
    main()
