"""`KMeans.transform`, which stores every distance, beside scikit-learn's."""

from functools import partial

import numpy as np

from benchmarks.timing import Row, timed
from benchmarks.workloads import gaussians
from fastcluster_engine import KMeans

_SHAPES = {"narrow": (500_000, 3, 64), "middling": (200_000, 32, 100), "wide": (20_000, 768, 256)}


def _transform(n: int, d: int, k: int, dtype: str) -> Row:
    X = gaussians(n, d, k, dtype=dtype)
    model = KMeans(k, max_iter=1, random_state=0).fit(X[: 10 * k])
    ours, peer = (timed(partial(each.transform, X)) for each in (model, model.to_sklearn()))
    np.testing.assert_allclose(ours.result[:1000], peer.result[:1000], 1e-5, 1e-3)
    job = f"{n:,} x {d} {dtype}, k {k}"
    return Row(job, ours.seconds, {"scikit-learn": peer.seconds}, 2, "same to rounding")


JOBS = {
    f"{name}{dtype[-2:]}": partial(_transform, *shape, dtype)
    for name, shape in _SHAPES.items()
    for dtype in ("float32", "float64")
}
