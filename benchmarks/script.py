"""What `fastcluster-engine kmeans --standardize` does, as a pandas and scikit-learn script.

Usage: python script.py DATA K LABELS.csv
"""

import sys

import numpy as np
import pandas as pd
from sklearn import metrics
from sklearn.cluster import KMeans
from sklearn.preprocessing import StandardScaler

if __name__ == "__main__":
    path, k, output = sys.argv[1:]
    frame = pd.read_csv(path) if path.endswith(".csv") else pd.read_parquet(path)
    features = frame.drop(columns="id").select_dtypes("number")
    X = StandardScaler().fit_transform(features)
    model = KMeans(int(k), random_state=0).fit(X)
    labels = model.labels_
    distances = np.linalg.norm(X - model.cluster_centers_[labels], axis=1)
    result = pd.DataFrame({"id": frame["id"], "cluster": labels, "distance": distances})
    result.to_csv(output, index=False)

    print(model.inertia_, np.bincount(labels), features.groupby(labels).mean(), sep="\n")
    sample = np.random.default_rng(0).choice(len(X), 5000, replace=False)
    scores = metrics.silhouette_score, metrics.calinski_harabasz_score, metrics.davies_bouldin_score
    print([score(X[sample], labels[sample]) for score in scores])
