"""What each command does with --standardize, as the script that a user would write.

Usage: python script.py pandas|polars COMMAND DATA RESULT [K | MODEL | LABELS]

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
    frame = frames.read_csv(path) if path.endswith(".csv") else frames.read_parquet(path)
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


if __name__ == "__main__":
    LIBRARY, command, data, RESULT, argument = sys.argv[1:]
    globals()[command.replace("-", "_")](*read(data), argument)
