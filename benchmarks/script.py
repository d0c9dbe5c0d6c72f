"""What each command does with --standardize, as the script that a user would write.

Usage: python script.py pandas|polars COMMAND DATA RESULT [K | EPS | MODEL | LABELS]

Each command imports only what it needs, and a .npy file needs no data frame.
"""

import sys
from importlib import import_module

import numpy as np


def read(path):
    """The ids, if there are any, and the features."""
    if path.endswith(".npy"):
        return None, np.load(path)
    frames = import_module(LIBRARY)
    suffix, pandas = path.partition(".")[2], LIBRARY == "pandas"
    if suffix == "parquet":
        frame = frames.read_parquet(path)
    elif suffix == "feather":
        frame = frames.read_feather(path) if pandas else frames.read_ipc(path)
    elif suffix == "jsonl":
        frame = frames.read_json(path, lines=True) if pandas else frames.read_ndjson(path)
    elif suffix == "xlsx":
        frame = frames.read_excel(path, engine="calamine")
    else:
        frame = frames.read_csv(path)
    return frame["id"], frame[[name for name in frame.columns if name[0] == "x"]].to_numpy()


def write(ids, columns):
    if ids is None:
        np.save(
            RESULT, columns["cluster"] if "cluster" in columns else np.stack([*columns.values()], 1)
        )
    elif LIBRARY == "pandas":
        import_module(LIBRARY).DataFrame({"id": ids, **columns}).to_csv(RESULT, index=False)
    else:
        import_module(LIBRARY).DataFrame({"id": ids, **columns}).write_csv(RESULT)


def standardized(features):
    return (features - features.mean(axis=0)) / features.std(axis=0)


def distances(X, centres, labels):
    gaps = X - centres[labels]
    return np.sqrt(np.einsum("ij,ij->i", gaps, gaps))


def means(X, labels):
    from scipy import sparse

    members = sparse.csc_array((np.ones(len(X)), labels, np.arange(len(X) + 1)))
    return members @ X / np.bincount(labels)[:, None]


def scores(X, labels):
    from sklearn import metrics

    kinds = metrics.silhouette_score, metrics.calinski_harabasz_score, metrics.davies_bouldin_score
    return [float(score(X, labels)) for score in kinds]


def sampled_scores(X, labels):
    sample = np.random.default_rng(0).choice(len(X), min(len(X), 5000), replace=False)
    return scores(X[sample], labels[sample])


def finish(ids, features, X, labels, **columns):
    write(ids, {"cluster": labels, **columns})
    print(np.bincount(labels), means(features, labels), sampled_scores(X, labels), sep="\n")


def kmeans(ids, features, k):
    from sklearn.cluster import KMeans

    model = KMeans(int(k), random_state=0).fit(X := standardized(features))
    labels = model.labels_
    finish(ids, features, X, labels, distance=distances(X, model.cluster_centers_, labels))


def gmm(ids, features, k):
    from sklearn.mixture import GaussianMixture

    X = standardized(features).astype(np.float64, copy=False)  # It fails on wide float32 rows.
    shares = GaussianMixture(int(k), random_state=0).fit(X).predict_proba(X)
    finish(ids, features, X, shares.argmax(axis=1), probability=shares.max(axis=1))


def hierarchy(ids, features, k):
    from fastcluster import linkage_vector
    from scipy.cluster.hierarchy import fcluster

    X = standardized(features)
    labels = fcluster(linkage_vector(X, "ward"), int(k), "maxclust") - 1
    finish(ids, features, X, labels, distance=distances(X, means(X, labels), labels))


def finish_with_noise(ids, features, X, labels, **columns):
    write(ids, {"cluster": labels, **columns})
    print(np.bincount(labels + 1), means(features, labels + 1), sep="\n")
    if labels.max() > 0:
        print(sampled_scores(X[labels >= 0], labels[labels >= 0]))


def dbscan(ids, features, eps):
    from sklearn.cluster import DBSCAN

    X = standardized(features)
    finish_with_noise(ids, features, X, DBSCAN(float(eps), n_jobs=-1).fit_predict(X))


def hdbscan(ids, features, size):
    from sklearn.cluster import HDBSCAN

    model = HDBSCAN(int(size), copy=False, n_jobs=-1).fit(X := standardized(features))
    finish_with_noise(ids, features, X, model.labels_, probability=model.probabilities_)


def spectral(ids, features, k):
    from sklearn.cluster import SpectralClustering

    graph = {"affinity": "nearest_neighbors", "eigen_solver": "amg", "n_jobs": -1}
    model = SpectralClustering(int(k), random_state=0, **graph).fit(X := standardized(features))
    finish(ids, features, X, model.labels_)


def choose_k(ids, features, most):
    from sklearn.cluster import KMeans

    X = standardized(features)
    models = [KMeans(k, random_state=0).fit(X) for k in range(2, int(most) + 1)]
    table = np.array([sampled_scores(X, model.labels_) for model in models])
    model = models[table[:, 1].argmax()]
    labels = model.labels_
    write(ids, {"cluster": labels, "distance": distances(X, model.cluster_centers_, labels)})
    print(table, np.bincount(labels), means(features, labels), sep="\n")


def pca(ids, features, n):
    from sklearn.decomposition import PCA

    model = PCA(int(n), random_state=0)
    found = model.fit_transform(standardized(features))
    write(ids, {f"pc{number}": column for number, column in enumerate(found.T, 1)})
    print(model.explained_variance_ratio_)


def predict(ids, features, saved):
    import joblib

    scaler, model = joblib.load(saved)
    labels = model.predict(X := scaler.transform(features))
    write(ids, {"cluster": labels, "distance": distances(X, model.cluster_centers_, labels)})
    print(np.bincount(labels), means(features, labels), sampled_scores(X, labels), sep="\n")


def evaluate(_, features, path):
    labels = np.load(path)
    print(np.bincount(labels), means(features, labels), sep="\n")
    print(*scores(standardized(features), labels))


def main(library, command, data, result, argument):
    global LIBRARY, RESULT
    LIBRARY, RESULT = library, result
    globals()[command.replace("-", "_")](*read(data), argument)


if __name__ == "__main__":
    main(*sys.argv[1:])
