"""The bottom-up methods, and the Lance-Williams formula for the distances of a union.

Lance and Williams, "A general theory of classificatory sorting strategies" (1967).

Under centroid, median and Ward's linkage the formula holds for squared distances.
"""

from typing import Any

from fastcluster_engine.kernels.runtime.jit import inlined
from fastcluster_engine.kernels.runtime.simd import maximum

METHODS = ("single", "complete", "average", "weighted", "centroid", "median", "ward")
SINGLE, COMPLETE, AVERAGE, WEIGHTED, CENTROID, MEDIAN, WARD = range(len(METHODS))
SPANNING = ("single", "genie")
"""The methods that need only a minimum spanning tree."""


@inlined
def weight_in_union(method: int, size: float, other: float) -> float:
    """The weight that a cluster of this `size` has in its union with one of the `other`."""
    return 0.5 if method == WEIGHTED or method == MEDIAN else size / (size + other)  # noqa: SIM109


@inlined
def coefficients_of(method: int, a: float, b: float, height: float) -> tuple[float, float, float]:
    """What `union_distances` needs of a merge at this height between clusters of sizes a and b.

    That is the two weights, and the term to subtract. Ward's depend on the third cluster too, so
    for his method it is the arguments themselves.
    """
    if method == WARD:
        return a, b, height
    mine, theirs = weight_in_union(method, a, b), weight_in_union(method, b, a)
    return mine, theirs, mine * theirs * height if method >= CENTROID else 0.0


@inlined
def union_distances(method: int, coefficients: Any, to_a: Any, to_b: Any, sizes: Any) -> Any:
    """The distances to the union of a and b, from a vector of clusters of these `sizes`.

    `method` is not SINGLE.
    """
    a, b, between = coefficients
    if method == COMPLETE:
        return maximum(to_a, to_b)
    if method == WARD:
        return ((sizes + a) * to_a + (sizes + b) * to_b - sizes * between) / (sizes + a + b)
    return to_a * a + to_b * b - between
