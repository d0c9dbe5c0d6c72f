import numpy as np
import pytest

from fastcluster_engine.blocks.outputs import on_host


def assert_same_fit(ours, theirs):
    """Centres and labels to the bit, and the inertia to rounding."""
    np.testing.assert_array_equal(ours.cluster_centers_, theirs.cluster_centers_, strict=True)
    np.testing.assert_array_equal(on_host(ours.labels_), theirs.labels_, strict=True)
    assert getattr(ours, "n_iter_", None) == getattr(theirs, "n_iter_", None)
    assert ours.inertia_ == pytest.approx(theirs.inertia_, rel=1e-11)
